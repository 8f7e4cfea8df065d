"""Every example in the manual and in examples/ runs, and the tutorials find what their text says."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch  # noqa: F401  (loaded before its threads are limited)
from typer.testing import CliRunner

import widelimit as wl
from widelimit.cli import app

ROOT = Path(__file__).parents[1]
PAGES = {page.relative_to(ROOT).as_posix(): page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
every_page = pytest.mark.parametrize("name", PAGES)

# What a page's text concludes, in terms of the variables that its code leaves.
CONCLUSIONS = {
    "docs/ideas.md": ["np.allclose([K2, Theta2], [nngp[0, 1], ntk[0, 1]], rtol=1e-12, atol=0)"],
    "docs/tutorials/correlated-readout.md": [
        "centred.best(80).readout == wl.Matern(4.0)",
        "centred.best(80).accuracy > centred.at(80)[0].accuracy + 0.03",
        "shifted.at(80)[-1].accuracy > shifted.best(80).accuracy - 0.012 > shifted.at(80)[0].accuracy + 0.3",
    ],
    "docs/tutorials/how-wide.md": [
        "np.isclose(slopes['Theorem 2.1'], -0.5)",
        "slopes['upper limit'] < -0.75 and slopes['lower limit'] < -0.75",
        "predictions.trusted and abs(predictions.shift).max() < 0.2",
    ],
    "docs/tutorials/regression.md": ["best is models[-1]", "0.92 < coverage < 0.98"],
    "docs/tutorials/training.md": ["0.8 < ratios.min() and ratios.max() < 1.2"],
    "docs/tutorials/gradients.md": [
        "tuned.log_marginal_likelihood > tuned.initial_log_marginal_likelihood",
        "accuracies[60] > accuracies[0] + 0.25",
    ],
    "docs/tutorials/resnet.md": [
        "not limit.exact and limit.of_the_batch and gap.against_limit and gap.upper < 0.3 * gap.scale",
        "distances['before training'] < 0.25 and distances['after training'] > 0.5",
        "alignments['after training'] > alignments['before training'] + 0.1",
    ],
    "docs/tutorials/deep-tanh.md": [
        "'untrainable' in diagnosis.findings[0] and after.findings == []",
        "max(curves['default, rate 0.1'] + curves['default, rate 0.001']) < 0.15 and curves['rescaled'][-1] > 0.75",
    ],
    "docs/tutorials/any-kernel.md": [
        "all(error < 3 * stated for error, stated in errors)",
        "0.88 < min(scores.values()) and max(scores.values()) < min(scores.values()) + 0.04",
    ],
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.slow
@every_page
def test_examples_on_the_page_run(name):
    text, variables = PAGES[name].read_text(), {}
    for language, code in re.findall(r"(?<!<!-- not run -->\n)^```(\w+)\n(.*?)^```", text, re.M | re.S):
        if language == "python":
            exec(compile(code, name, "exec"), variables)
        elif language == "toml":
            Path("model.toml").write_text(code)
        else:
            for line in re.findall(r"^widelimit (.*)", code, re.M):
                result = CliRunner().invoke(app, shlex.split(line, comments=True), catch_exceptions=False)
                assert result.exit_code == 0, result.output
    if name in CONCLUSIONS:
        assert [claim for claim in CONCLUSIONS[name] if not eval(claim, variables)] == []
        assert [figure for figure in re.findall(r"figures/(\w+\.png)", text) if not Path(figure).exists()] == []


@every_page
def test_links_and_paths_exist(name):
    text = PAGES[name].read_text()
    links = re.findall(r"\]\(([^)#]+)[^)]*\)", text)
    assert [link for link in links if not (PAGES[name].parent / link).exists()] == []
    for path in re.findall(r"`(\w+/[\w/]+\.py)`", text):
        assert any((ROOT / folder / path).exists() for folder in ("", "tests", "src/widelimit")), path


def test_every_tutorial_is_in_the_gallery_and_has_its_conclusions_checked():
    gallery = PAGES["docs/tutorials/index.md"].read_text()
    listed = {f"docs/tutorials/{page}" for page in re.findall(r"\.png\)\]\((.+?)\)", gallery)}
    assert listed == {name for name in PAGES if "tutorials" in name} - {"docs/tutorials/index.md"}
    assert listed | {"docs/ideas.md"} == set(CONCLUSIONS)


def test_remaking_a_page_renews_its_output_and_its_figures(tmp_path):
    script = tmp_path / "figures/remake.py"
    script.parent.mkdir()
    script.write_text((ROOT / "docs/figures/remake.py").read_text())
    code = "print(6 * 7)\nopen('shown.png', 'w').close()\nopen('other.png', 'w').close()"
    text = f"```python\n{code}\n```\n\n```text\nstale\n```\n\n![](figures/shown.png)\n"
    page = tmp_path / "page.md"
    page.write_text(text)
    runpy.run_path(str(script))["remake"](page)
    assert page.read_text() == text.replace("stale", "42")
    assert [figure.name for figure in script.parent.glob("*.png")] == ["shown.png"]


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(name, arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments.split()])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.slow
def test_distilling_colour_images(run_example):
    rng = np.random.default_rng(0)
    labels = np.arange(100) % 2
    images = rng.normal(size=(100, 3, 4, 4)) + labels[:, None, None, None] * rng.normal(size=(3, 4, 4))
    np.savez("colour.npz", images=images, labels=labels)
    real, distilled = map(
        float, re.findall(r"accuracy (\S+)", run_example("distil_cifar10.py", "colour.npz --steps 40"))
    )
    assert distilled > real and Path("distilled_cifar10.png").exists()


@pytest.mark.slow
def test_the_full_set_s_experiment_on_a_tiny_stand_in(run_example, digits):
    np.savez("stand-in.npz", images=digits[0][:200], labels=digits[1][:200])
    output = run_example("full_cifar10.py", "stand-in.npz --rank 128")
    assert float(re.search(r"Independent\(\) \| \d+ \| (\S+)", output)[1]) > 0.8
    assert Path("full_cifar10.png").exists()


@pytest.mark.slow
def test_tied_weights(run_example):
    slopes = re.findall(r"slope (\S+)", run_example("tied_weights.py", "--widths 64 256 --runs 200"))
    assert len(slopes) == 2 and all(-0.7 < float(slope) < -0.3 for slope in slopes)


@pytest.mark.slow
def test_finite_width(run_example):
    assert run_example("finite_width.py", "--widths 4 8 --draws 512").count(" to ") == 9
    assert Path("finite_width.png").exists()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*the readout has no positions left")
def test_published_cifar10_on_a_tiny_stand_in(run_example, digits, monkeypatch):
    sweep = wl.sweep  # three readouts show as much as its 25
    monkeypatch.setattr(wl, "sweep", lambda *data, **options: sweep(*data, **{"lengthscales": [2.0]} | options))
    np.savez("stand-in.npz", images=digits[0][:, :, 2:6, 2:6], labels=digits[1])
    output = run_example("published_cifar10.py", "stand-in.npz --limit 320")
    assert float(re.search(r"myrtle5, raw: (\S+)", output)[1]) > 0.7
    assert Path("results/published_cifar10.png").exists()
