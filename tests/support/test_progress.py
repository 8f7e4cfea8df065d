"""`progress=` means the same on every call that can be long."""

import io
import sys
import types

import numpy as np
import pytest
import torch
from PIL import Image

import widelimit as wl
from widelimit.support import progress

NET = wl.Network(wl.Conv(2), wl.ReLU(), wl.Dense())
X, Y = np.random.default_rng(0).normal(size=(8, 1, 3)), np.arange(8) % 2


def pictures():
    Image.new("L", (4, 4)).save("a.png")
    Image.new("L", (4, 4), 9).save("b.png")
    return "."


CALLS = {
    "kernel": lambda **shown: wl.kernel(NET, X, **shown),
    "backward": lambda **shown: wl.kernel(NET, torch.tensor(X, requires_grad=True), **shown).sum().backward(),
    "on tensors": lambda **shown: wl.kernel(NET, torch.tensor(X), engine="reference", **shown),
    "kernel_diagonal": lambda **shown: wl.kernel_diagonal(NET, X, **shown),
    "readout_kernels": lambda **shown: wl.readout_kernels(NET, X, readouts=[wl.MeanPool()], **shown),
    "kernel_vjp": lambda **shown: wl.kernel_vjp(NET, X, cotangent=np.eye(8), **shown),
    "store_gram": lambda **shown: wl.store_gram(f"{shown['progress']}.zarr", NET, X, **shown),
    "GPClassifier": lambda **shown: wl.GPClassifier(NET, **shown).fit(X, Y).predict(X),
    "GPRegressor": lambda **shown: wl.GPRegressor(NET, **shown).fit(X, Y).predict(X, return_std=True),
    "AutoGP": lambda **shown: wl.AutoGP(NET, **shown).fit(X, Y).predict(X),
    "GradientFlow": lambda **shown: wl.GradientFlow(NET, X, Y, **shown).predict(X),
    "sweep": lambda **shown: wl.sweep(NET, X, Y, lengthscales=[1], **shown),
    "tune": lambda **shown: wl.tune(NET, X, Y, steps=1, **shown),
    "sample": lambda **shown: wl.sample(NET, X, width=4, draws=2, **shown),
    "wasserstein_gap": lambda **shown: wl.wasserstein_gap(NET, X[:1], width=4, draws=64, seed=0, **shown),
    "prediction_gap": lambda **shown: wl.prediction_gap(NET, X, Y, X[:1], width=4, draws=128, seed=0, **shown),
    "sampled_kernel": lambda **shown: wl.sampled_kernel(lambda: torch.nn.Linear(3, 1), X[:, 0], draws=2, **shown),
    "load_images": lambda **shown: wl.load_images(pictures(), **shown),
}


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.filterwarnings("ignore")
def test_true_shows_and_false_hides(call, monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    call(progress=None)
    assert capsys.readouterr() == ("", "")
    call(progress=True)
    out, err = capsys.readouterr()
    assert ": done in " in err and "\r" not in err and not out
    with pytest.raises(wl.InputError, match="progress: expected true or false"):
        call(progress="yes")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    call(progress=False)
    assert not terminal.getvalue()


def test_by_default_a_terminal_shows_only_long_work(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(progress, "QUIET_SECONDS", 1000)
    wl.kernel(NET, X)
    assert not terminal.getvalue()
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    wl.kernel(NET, X)
    assert terminal.getvalue().startswith("\rkernel:") and not terminal.getvalue().split("\r")[-2].strip()


def test_a_log_gets_whole_lines(monkeypatch, capsys):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0)
    with progress.showing(True):
        advance = progress.progress_counter("work", 4)
    for _ in range(5):
        advance(1)
    lines = capsys.readouterr().err.splitlines()
    assert lines[2].startswith("work: 50%, ") and [line.startswith("work: done in ") for line in lines[-2:]] == [0, 1]


def test_a_notebook_shows_it_as_output(monkeypatch, capsys):
    shell = types.SimpleNamespace(kernel=object())
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    wl.kernel(NET, X)
    out, err = capsys.readouterr()
    assert "kernel:" in out and not err
