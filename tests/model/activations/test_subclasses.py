"""A subclass that overrides a method is never computed as its parent."""

import numpy as np
import pytest

import widelimit as wl
from widelimit.model.activations import Pointwise
from widelimit.model.record import record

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


@pytest.mark.slow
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


def test_a_new_slope_inherits_no_slope_moment():
    class Surrogate(wl.ReLU):
        def slope_at(self, x):
            return 0 * x + 3

    assert wl.kernel(wl.Network(wl.Dense(), Surrogate(), wl.Dense()), [[1.0]], kind="ntk") == pytest.approx(0.5 + 9)


def test_netsor_uses_an_own_moment_and_tells_instances_apart():
    class Scaled(wl.ReLU):
        def __init__(self, gain):
            self.gain = gain

        def __call__(self, x):
            return self.gain * x * (x > 0)

    program = wl.netsor.Program()
    (g,), v = program.inputs(1.0), program.readout()
    program.output(*(v @ wl.netsor.nonlin(Scaled(gain), g) for gain in (1, 2)))
    np.testing.assert_allclose(program.limit().covariance, [[0.5, 1], [1, 2]])
    net = around(DoubledErf())
    np.testing.assert_allclose(wl.netsor.from_network(net, X).limit().covariance, wl.kernel(net, X), rtol=1e-12)


def test_attributes_beyond_the_fields_reach_neither_cache_nor_store_unseen(tmp_path):
    class Gained(wl.Dense):
        def __init__(self, gain):
            super().__init__()
            self.gain = gain

        def to_steps(self, site):
            return wl.Dense(weight_var=self.gain).to_steps(site)

    layer = Gained(1.0)
    assert wl.store_gram(tmp_path / "k.zarr", wl.Network(layer), [[1.0]])[0, 0] == 1
    layer.gain = 2.0
    assert wl.kernel(wl.Network(layer), [[1.0]]) == 2
    with pytest.raises(wl.InputError, match="differs in code"):
        wl.store_gram(tmp_path / "k.zarr", wl.Network(layer), [[1.0]])


def test_a_bound_does_not_trust_the_default_lipschitz_constant():
    class Steep(Pointwise):
        def __call__(self, x):
            return 3 * x

    assert "steeper than its Lipschitz constant" in wl.wasserstein_bound(around(Steep()), X, width=8).reason


def test_a_field_that_no_step_reads_gets_no_silent_gradient():
    @record
    class Scaled(Pointwise):
        continuous = ("gain",)
        gain: float

        def __call__(self, x):
            return self.gain * x

    with pytest.raises(wl.InputError, match=r"layers\[1\].gain can have no gradient"):
        wl.kernel(around(Scaled(1.0)), X, params={"layers[1].gain": 2.0})
