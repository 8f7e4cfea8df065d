"""The flip kernel is the mean of four, on every network, and takes two only where those are equal."""

import numpy as np
import pytest

import widelimit as wl
from widelimit.kernels.engines.choice import choose_engine
from widelimit.kernels.task import Task

X = np.random.default_rng(0).normal(size=(21, 2, 6, 6))
SKEWED = np.diag([1.0, 2, 3] * 3)


def ending(*layers):
    return wl.Network(*layers, wl.ReLU(), wl.Dense(correlation=wl.Matern(2.0)))


NETWORKS = {
    "odd filters and pooling": (2, ending(wl.Conv(3), wl.ReLU(), wl.AvgPool(2), wl.Conv(3, bias_var=0.1))),
    "a centred stride": (2, ending(wl.Conv(4, stride=2, padding=1))),
    "residual": (2, ending(wl.Conv(3), wl.Residual([wl.ReLU(), wl.Conv(3, correlation=wl.Exponential(1.0))]))),
    "a covariance that is skewed downwards": (2, ending(wl.Conv(3, covariance=np.diag(np.repeat([1.0, 2, 3], 3))))),
    "a stride on an even size": (4, ending(wl.Conv(3, stride=2))),
    "an even filter": (4, ending(wl.Conv(2))),
    "pooling that leaves a rest": (4, ending(wl.Conv(3), wl.AvgPool(4))),
    "a covariance that is skewed sideways": (4, ending(wl.Conv(3, covariance=SKEWED))),
    "a skewed branch": (4, ending(wl.Conv(3), wl.Residual([wl.ReLU(), wl.Conv(2)]))),
    "positions in the output": (4, wl.Network(wl.Conv(3), wl.AvgPool(3))),
}


def by_definition(net, x1, x2, **options):
    return sum(wl.kernel(net, a, b, **options) for a in (x1, x1[..., ::-1]) for b in (x2, x2[..., ::-1])) / 4


@pytest.mark.parametrize(("terms", "net"), NETWORKS.values(), ids=NETWORKS)
def test_against_the_four_terms(terms, net):
    assert len(choose_engine(Task.checked(net, X.shape[1:], "nngp", None, invariance="flip")).engine.terms) == terms
    expected = by_definition(net, X, X)
    np.testing.assert_allclose(wl.kernel(net, X, invariance="flip"), expected, rtol=1e-11, atol=1e-14)
    diagonal = wl.kernel_diagonal(net, X, invariance="flip")
    np.testing.assert_allclose(diagonal, expected[np.diag_indices(len(X))], rtol=1e-11, atol=1e-14)
    crossed = wl.kernel(net, X[:3], X[3:5], invariance="flip", engine="reference")
    np.testing.assert_allclose(crossed, expected[:3, 3:5], rtol=1e-10, atol=1e-14)


def test_a_strided_network_on_an_even_size_is_a_kernel_and_invariant():
    net = NETWORKS["a stride on an even size"][1]
    both = np.concatenate([X, X[..., ::-1]])
    gram = wl.kernel(net, both, invariance="flip")
    assert np.linalg.eigvalsh(gram)[0] > -1e-14
    np.testing.assert_allclose(gram[: len(X)], gram[len(X) :], rtol=1e-12)
    two_terms = wl.kernel(net, both) + wl.kernel(net, both, both[..., ::-1])
    assert np.abs(two_terms - two_terms.T).max() > 1e-3


@pytest.mark.parametrize("shape", [(1, 9), (1, 3, 3, 4)], ids=["signals", "volumes"])
def test_estimators_ignore_a_flip_and_keep_that_when_saved(shape, tmp_path):
    x = np.random.default_rng(0).normal(size=(20, *shape))
    model = wl.GPRegressor(ending(wl.Conv(2)), invariance="flip", noise=0.01).fit(
        x[:15], x[:15].sum((1, 2)).ravel()[:15]
    )
    model.save(tmp_path / "model.npz")
    flipped = wl.GPRegressor.load(tmp_path / "model.npz").predict(x[15:, ..., ::-1], return_std=True)
    np.testing.assert_allclose(flipped, model.predict(x[15:], return_std=True), rtol=1e-8)


def test_a_store_knows_whether_it_has_flips(tmp_path):
    net = NETWORKS["an even filter"][1]
    stored = wl.store_gram(tmp_path / "k.zarr", net, X, invariance="flip", tile=16)
    np.testing.assert_allclose(np.asarray(stored), by_definition(net, X, X), rtol=1e-11)
    with pytest.raises(wl.InputError, match=r"differs in model.*invariance"):
        wl.store_gram(tmp_path / "k.zarr", net, X)


def test_what_cannot_be_flipped_is_refused():
    with pytest.raises(wl.InputError, match="needs a spatial axis"):
        wl.kernel(wl.Network(wl.Dense()), np.ones((2, 3)), invariance="flip")
    with pytest.raises(wl.InputError, match="did you mean 'flip'"):
        wl.kernel(wl.Network(wl.Dense()), X, invariance="flips")
