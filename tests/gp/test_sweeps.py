import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import cross_val_predict

import widelimit as wl
from widelimit.gp.folds import stratified_order
from widelimit.gp.solvers.decomposition import NOISE_GRID

NET = wl.preset("digits")


@pytest.mark.slow
def test_sweep_matches_kernel_ridge_regression():
    rng = np.random.default_rng(0)
    y = np.tile(np.arange(4), 20)
    x = rng.normal(size=(80, 1, 3, 3)) + 0.6 * rng.normal(size=(4, 1, 3, 3))[y]
    result = wl.sweep(NET, x, y, lengthscales=[2], sizes=[80, 16], shuffle=False)
    assert [score.readout for score in result.at(80)] == [wl.Independent(), wl.Matern(2), wl.MeanPool()]
    for score in result.at(80):
        gram = wl.kernel(NET.with_readout(score.readout), x)
        ridges = (KernelRidge(noise * gram.diagonal().mean(), kernel="precomputed") for noise in NOISE_GRID)
        best = max((cross_val_predict(each, gram, np.eye(4)[y] - 0.25, cv=4).argmax(1) == y).mean() for each in ridges)
        assert score.accuracy == pytest.approx(best, abs=1.1 / 80) and score.standard_error is None
    parts = [
        wl.sweep(NET, x[at : at + 16], y[at : at + 16], lengthscales=[], shuffle=False).at(16)[0].accuracy
        for at in range(0, 80, 16)
    ]
    small = result.at(16)[0]
    assert (small.subsets, small.accuracy) == (5, pytest.approx(np.mean(parts)))
    assert small.standard_error == pytest.approx(np.std(parts, ddof=1) / 5**0.5)


def test_a_stored_sweep_is_the_same(digits, tmp_path):
    x, y = digits[0][:60], digits[1][:60]
    options = {"lengthscales": [1], "sizes": [30]}
    assert wl.sweep(NET, x, y, store=tmp_path / "sweep", **options) == wl.sweep(NET, x, y, **options)
    assert wl.open_gram(tmp_path / "sweep" / "1.zarr").shape == (30, 30, 3)


def test_every_stretch_is_stratified():
    labels = np.repeat(["a", "b"], [30, 10])
    assert ((labels[stratified_order(labels)].reshape(10, 4) == "b").sum(1) == 1).all()


def test_a_readout_without_positions():
    x, readouts = np.random.default_rng(0).normal(size=(8, 1, 2, 2)), [wl.Independent(), wl.Matern(2)]
    pooled = wl.Network(wl.Conv(3), wl.ReLU(), wl.GlobalAvgPool(), wl.Dense())
    with pytest.raises(wl.InputError, match=r"no positions left.*remove the GlobalAvgPool"):
        wl.readout_kernels(pooled, x, readouts=readouts)
    with pytest.raises(wl.InputError, match="no positions left"):
        wl.sweep(pooled, x, np.arange(8) % 2)
    with pytest.warns(UserWarning, match="no positions left"):
        wl.readout_kernels(wl.preset("myrtle5"), np.ones((1, 1, 4, 4)), readouts=readouts)
