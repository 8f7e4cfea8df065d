from pathlib import Path

import numpy as np
import pytest

import widelimit as wl

from commands import run


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, digits):
    monkeypatch.chdir(tmp_path)
    np.savez("digits.npz", images=digits[0][:40], labels=digits[1][:40])
    wl.Network(*[wl.Dense(weight_var=3), wl.ReLU()] * 10, wl.Dense()).save("growing.toml")


def test_the_remedy_of_a_finding_mends_it():
    output = run("diagnose growing.toml digits.npz --rescaled mended.toml --plot layers.png")
    assert "grows 1.5 times" in output and "--rescaled" in output and Path("layers.png").exists()
    result = run("diagnose mended.toml digits.npz --json")
    assert result["findings"] == [] and result["images"] == 16
    assert [layer["variance"] for layer in result["layers"]] == pytest.approx([1] * 11)


def test_a_model_file_is_never_overwritten():
    before = Path("growing.toml").read_text()
    run("diagnose digits digits.npz --rescaled growing.toml", code=1)
    assert Path("growing.toml").read_text() == before


def test_widths(monkeypatch):
    monkeypatch.setattr("widelimit.width.diagnosis.shares.SECONDS", 0)
    layers = run("diagnose digits digits.npz --width 4,256 --limit 2 --json")["layers"]
    assert [layer["width"] for layer in layers] == [4, 256, None] and layers[0]["width_share"] > 0.9
    assert "--width: expected one number, or 2" in run("diagnose digits digits.npz --width 4,4,4", code=1)


def test_overflow_gives_valid_json():
    wl.Network(*[wl.Dense(weight_var=1e100), wl.ReLU()] * 5, wl.Dense()).save("huge.toml")
    result = run("diagnose huge.toml digits.npz --json")
    assert result["layers"][-1]["variance"] is None and "overflows" in result["findings"][0]
