"""Every output replaces its file whole, or not at all."""

import errno
import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import widelimit as wl

from commands import run

resource = pytest.importorskip("resource")
NET = wl.preset("digits")

WRITERS = {
    "k.npy": lambda name: run(f"kernel digits d.npz -o {name}"),
    "p.csv": lambda name: run(f"classify digits d.npz --predictions {name}"),
    "s.png": lambda name: run(f"sweep digits d.npz --lengthscales 1 --plot {name}"),
    "net.toml": NET.save,
    "model.npz": lambda name: wl.GPRegressor(NET).fit(np.eye(4).reshape(4, 1, 2, 2), range(4)).save(name),
}


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch, digits):
    monkeypatch.chdir(tmp_path)
    np.savez("d.npz", x=digits[0][:20], y=np.arange(20) % 2)


@pytest.mark.parametrize("name", WRITERS)
def test_a_link_and_a_mode_are_kept(name):
    real = Path("private", name)
    real.parent.mkdir()
    WRITERS[name](real)
    old = real.stat().st_ino
    real.chmod(0o600)
    Path(name).symlink_to(real)
    WRITERS[name](name)
    assert Path(name).is_symlink() and real.stat().st_ino != old and stat.S_IMODE(real.stat().st_mode) == 0o600
    assert os.listdir("private") == [name]


@pytest.mark.parametrize("name", WRITERS)
def test_the_home_folder(name, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    WRITERS[name](f"~/{name}")
    assert os.listdir(home) == [name]


@pytest.mark.slow
@pytest.mark.parametrize("images", [20, 200])  # NumPy hands a small array to the C library's buffer, and a large one on
def test_a_write_that_fails_names_its_cause_and_keeps_the_old_file(images, digits):
    np.save("x.npy", digits[0][:images])
    np.save("k.npy", np.eye(2))
    result = subprocess.run(
        [
            sys.executable,
            "-B",
            "-m",
            "widelimit",
            "kernel",
            "digits",
            "x.npy",
            "-o",
            "k.npy",
            "--engine",
            "reference",
            "--readout",
            "independent",
        ],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1 and f"error: k.npy: {os.strerror(errno.EFBIG)}" in result.stderr
    assert np.array_equal(np.load("k.npy"), np.eye(2)) and sorted(os.listdir()) == ["d.npz", "k.npy", "x.npy"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "write", ["net.save('out/net.toml')", "wl.store_gram('out/k.zarr', net, [[1.0]], engine='reference')"]
)
def test_the_draft_of_a_killed_run_is_removed_by_the_next(write):
    Path("out").mkdir()
    script = f"import os, widelimit as wl; net = wl.Network(wl.Dense()); {{}}; {write}"
    kill = "os.rename = os.replace = lambda *_: os._exit(9)"
    assert subprocess.run([sys.executable, "-c", script.format(kill)]).returncode == 9
    assert list(Path("out").rglob(".*"))
    subprocess.run([sys.executable, "-c", script.format("pass")], check=True)
    assert not list(Path("out").rglob(".*"))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("line", ["sweep {} d.npz --lengthscales 1", "gap {} d.npz --width 4 --draws 64"])
def test_a_plot_of_a_model_whose_name_is_not_utf_8(line):
    NET.save(name := os.fsdecode(b"caf\xe9.toml"))
    run(f"{line.format(name)} --plot figure.png")
    assert Path("figure.png").stat().st_size > 1000
