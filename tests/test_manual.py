"""Every example in the manual and in examples/ runs."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import widelimit as wl
from widelimit.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@every_page
def test_examples_on_the_page_run(page):
    names = {}
    for language, code in re.findall(r"(?<!<!-- not run -->\n)^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "toml":
            Path("model.toml").write_text(code)
        else:
            for line in re.findall(r"^widelimit (.*)", code, re.M):
                result = CliRunner().invoke(app, shlex.split(line, comments=True), catch_exceptions=False)
                assert result.exit_code == 0, result.output


@every_page
def test_links_and_paths_exist(page):
    text = page.read_text()
    assert all((page.parent / link).exists() for link in re.findall(r"\]\(([^)#]+)[^)]*\)", text))
    for path in re.findall(r"`(\w+/[\w/]+\.py)`", text):
        assert any((ROOT / folder / path).exists() for folder in ("", "tests", "src/widelimit")), path


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(name, arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments.split()])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_learning_lengthscales_raises_the_likelihood(run_example):
    values = re.findall(r"likelihood (\S+),", run_example("learn_lengthscales.py", "--images 20 --steps 4"))
    assert float(values[-1]) > float(values[0])


def test_distilled_digits_beat_real_ones(run_example):
    real, distilled = map(float, re.findall(r"accuracy (\S+)", run_example("distil_digits.py", "--steps 25")))
    assert distilled > real + 0.1


def test_distilling_colour_images(run_example):
    rng = np.random.default_rng(0)
    labels = np.arange(100) % 2
    images = rng.normal(size=(100, 3, 4, 4)) + labels[:, None, None, None] * rng.normal(size=(3, 4, 4))
    np.savez("colour.npz", images=images, labels=labels)
    real, distilled = map(
        float, re.findall(r"accuracy (\S+)", run_example("distil_cifar10.py", "colour.npz --steps 40"))
    )
    assert distilled > real and Path("distilled_cifar10.png").exists()


def test_real_networks_follow_the_predicted_curve(run_example):
    output = run_example("training_in_time.py", "--images 30 --steps 100 --networks 8")
    ratios = [float(each) for line in re.findall(r"(\S+) to (\S+) early", output) for each in line]
    assert len(ratios) == 4 and all(0.8 < ratio < 1.2 for ratio in ratios)
    assert Path("training_in_time.png").exists()


def test_tied_weights(run_example):
    slopes = re.findall(r"slope (\S+)", run_example("tied_weights.py", "--widths 64 256 --runs 200"))
    assert len(slopes) == 2 and all(-0.7 < float(slope) < -0.3 for slope in slopes)


def test_finite_width(run_example):
    assert run_example("finite_width.py", "--widths 4 8 --draws 512").count(" to ") == 9
    assert Path("finite_width.png").exists()


@pytest.mark.filterwarnings("ignore:neither importance")
def test_how_wide(run_example):
    output = run_example("how_wide.py", "--images 4 --widths 2 32 --draws 512")
    assert output.count("suffices") == 2 and "importance sampling" in output and Path("how_wide.png").exists()


def test_published_cifar10_on_a_tiny_stand_in(run_example, digits, monkeypatch):
    sweep = wl.sweep  # its 25 readouts at 1,280 images would take a minute
    monkeypatch.setattr(wl, "sweep", lambda *data, **options: sweep(*data, **{"lengthscales": [2.0]} | options))
    np.savez("stand-in.npz", images=digits[0][:, :, 2:6, 2:6], labels=digits[1])
    output = run_example("published_cifar10.py", "stand-in.npz")
    assert float(re.search(r"myrtle5, raw: (\S+)", output)[1]) > 0.7
    assert Path("results/published_cifar10.png").exists()
