"""A subclass that overrides a method is never computed as its parent."""

import numpy as np
import pytest

import widelimit as wl
from widelimit.model.activations import Pointwise

X = np.random.default_rng(0).normal(size=(3, 2, 4))
PARENTS = [wl.ReLU, wl.Abs, wl.Identity, wl.Erf, wl.GELU, wl.Tanh]


def around(activation):
    return wl.Network(wl.Conv(2), activation, wl.Dense())


def doubled(parent):
    class Doubled(parent):
        def __call__(self, x):
            return 2 * super().__call__(x)

    return Doubled


class DoubledErf(wl.Erf):
    def __call__(self, x):
        return 2 * super().__call__(x)

    def moment(self, k, v1, v2):
        return 4 * super().moment(k, v1, v2)


def test_four_times_the_moment_is_four_times_the_kernel():
    np.testing.assert_allclose(wl.kernel(around(DoubledErf()), X), 4 * wl.kernel(around(wl.Erf()), X), rtol=1e-12)
    with pytest.raises(wl.InputError, match=r"layers\[1\] is DoubledErf"):
        wl.kernel(around(DoubledErf()), X, engine="fused")


@pytest.mark.parametrize("parent", PARENTS)
def test_a_new_function_inherits_no_formula(parent):
    net, expected = around(doubled(parent)()), 4 * wl.kernel(around(parent()), X)
    np.testing.assert_allclose(wl.kernel(net, X), expected, rtol=1e-8)
    np.testing.assert_allclose(wl.netsor.from_network(net, X).limit().covariance, expected, rtol=1e-6)
    ours, theirs = (wl.sample(each, X, width=3, draws=2, seed=0) for each in (net, around(parent())))
    np.testing.assert_allclose(ours, 2 * theirs)
    assert "no Lipschitz constant" in wl.wasserstein_bound(net, X, width=8).reason
    with pytest.raises(wl.InputError, match="needs the derivative of Doubled"):
        wl.kernel(net, X, kind="ntk")


def test_a_function_and_its_slope_are_enough():
    class Square(Pointwise):
        def __call__(self, x):
            return x**2

        def slope_at(self, x):
            return 2 * x

    net = wl.Network(wl.Dense(), Square(), wl.Dense())
    assert wl.kernel(net, [[1.0]], kind="ntk")[0, 0] == pytest.approx(3 + 4)


def test_a_subclass_takes_neither_its_parents_file_nor_its_store(tmp_path):
    with pytest.raises(wl.InputError, match="'DoubledErf' is Python code"):
        around(DoubledErf()).save(tmp_path / "net.toml")
    wl.store_gram(tmp_path / "k.zarr", around(wl.Erf()), X)
    with pytest.raises(wl.InputError, match="differs in model"):
        wl.store_gram(tmp_path / "k.zarr", around(DoubledErf()), X)


def test_a_subclass_that_overrides_nothing_is_saved_as_its_parent():
    class Renamed(wl.ReLU):
        pass

    assert wl.Network.from_dict(around(Renamed()).to_dict()) == around(wl.ReLU())


@pytest.mark.parametrize("engine", ["fused", "reference"])
def test_a_subclass_of_a_correlation(engine):
    class Equal(wl.Independent):
        def profile(self, distance):
            return np.ones_like(distance)

    ours, theirs = (around(wl.ReLU()).with_readout(each) for each in (Equal(), wl.MeanPool()))
    np.testing.assert_allclose(wl.kernel(ours, X, engine=engine), wl.kernel(theirs, X))
