"""A fit deletes only what it made."""

import numpy as np
import pytest

import widelimit as wl
from widelimit.gp.auto import search, trials

NET = wl.Network(wl.Dense(bias_var=1), wl.ReLU(), wl.Dense())
X, Y = np.random.default_rng(0).normal(size=(30, 2)), np.arange(30) % 2
X[:, 0] += 4 * Y


@pytest.fixture(autouse=True)
def every_kernel_is_stored(monkeypatch, tmp_path):
    monkeypatch.setattr(search, "WORTH_STORING", 0)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_the_users_files_stay_whatever_their_names(tmp_path):
    store = tmp_path / "s"
    for name in ("trial-1.zarr", "trial-0123456789abcdef.zarr"):
        wl.store_gram(store / name, NET, X[:5])
    for name in ("pace-float64.txt", "pace-float32.txt"):
        (store / name).write_text("my notes")
    before = contents(store)
    wl.AutoGP(NET, seconds=5, store=store).fit(X, Y)
    assert contents(store) == before


@pytest.mark.parametrize("existed", [False, True])
def test_the_folder_goes_only_if_the_fit_made_it(tmp_path, existed):
    if existed:
        (tmp_path / "s").mkdir()
    wl.AutoGP(NET, seconds=5, store=tmp_path / "s").fit(X, Y)
    assert (tmp_path / "s").exists() == existed and not contents(tmp_path / "s")


def test_a_second_fit_in_one_folder_is_refused(tmp_path, monkeypatch):
    judge = trials.Trials._fit_and_judge

    def with_a_rival(*arguments):
        monkeypatch.setattr(trials.Trials, "_fit_and_judge", judge)
        judged = judge(*arguments)
        before = contents(tmp_path / "s")
        with pytest.raises(wl.InputError, match="another fit is at work"):
            wl.AutoGP(NET, store=tmp_path / "s").fit(X[1:], Y[1:])
        assert contents(tmp_path / "s") == before and any(path.suffix == ".zarr" for path in before)
        return judged

    monkeypatch.setattr(trials.Trials, "_fit_and_judge", with_a_rival)
    assert wl.AutoGP(NET, store=tmp_path / "s").fit(X, Y).score(X, Y) > 0.9


def test_a_store_leaves_its_neighbours(tmp_path):
    (neighbour := tmp_path / f".{32 * 'a'}.partial").mkdir()
    wl.store_gram(tmp_path / "k.zarr", NET, X[:5])
    assert neighbour.exists()
