import math

import numpy as np
import pytest

import widelimit as wl
from widelimit.model.patches import Axis
from widelimit.netsor import from_network
from widelimit.netsor.translation import supplement_axis

from networks import TABLE, WITHOUT_PROGRAM, as_matrix, random_case, relative_error


@pytest.mark.parametrize(("name", "layer"), WITHOUT_PROGRAM.items())
def test_a_layer_without_a_rule_is_named(name, layer):
    with pytest.raises(wl.InputError, match=rf"layers\[\d\].*: NETSOR has no rule for {layer}"):
        from_network(TABLE[name].net, TABLE[name].images())


@pytest.mark.parametrize("name", [name for name in TABLE if name not in WITHOUT_PROGRAM])
def test_the_limit_is_the_kernel(name):
    case = TABLE[name]
    x = case.images()
    assert relative_error(from_network(case.net, x).limit().covariance, as_matrix(wl.kernel(case.net, x))) < 1e-8


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_the_limit_is_the_kernel_on_random_networks(seed):
    case = random_case(seed, largest=5)
    net, x = wl.Network(*case.net.layers, wl.Conv(1)), case.images(2, seed)
    assert relative_error(from_network(net, x).limit().covariance, as_matrix(wl.kernel(net, x))) < 1e-8


def test_three_layers_on_four_digits(digits):
    layer = wl.Conv(3, weight_var=2, bias_var=0.1, correlation=wl.Exponential(1)), wl.ReLU()
    net, x = wl.Network(*layer * 3, wl.Dense(correlation=wl.Matern(2))), digits[0][:4]
    program = from_network(net, x)
    assert (program.counts()["A-vars"], program.counts()["H-vars"]) == (18, 3 * 256)
    assert relative_error(program.limit().covariance, wl.kernel(net, x)) < 1e-8


@pytest.mark.slow
def test_a_finite_run_is_a_finite_network():
    net, x = wl.Network(wl.Conv(2, correlation=wl.RBF(1)), wl.ReLU(), wl.Dense(bias_var=0.1)), [[[1.0, -2.0]]]
    program = from_network(net, x)
    runs = np.array([program.run(width=2, seed=seed).outputs for seed in range(4000)]).ravel()
    from scipy.stats import ks_2samp

    assert ks_2samp(runs**2, wl.sample(net, x, width=2, draws=20_000, seed=0).ravel() ** 2).pvalue > 1e-3


@pytest.mark.parametrize(("size", "stride", "dilation"), [(3, 1, 1), (4, 2, 1), (5, 3, 2)])
def test_definition_a_2(size, stride, dilation):
    p, q = np.meshgrid(np.arange(1, size + 1), np.arange(1, 4), indexing="ij")
    actual = supplement_axis(Axis(9, size, 3, stride, dilation)).patch_function() + 1
    np.testing.assert_array_equal(actual, stride * q - dilation * (p - math.ceil(size / 2)))


def test_remark_1_6():
    whole = Axis(length=3, size=3)
    assert (whole.patch_function().ravel() + 1).tolist() == [1, 2, 3]
    assert (supplement_axis(whole).patch_function().ravel() + 1).tolist() == [2, 1, 0]
    # For an odd size at stride 1, the supplement's convolution is the thesis's with the filter flipped.
    sigma, x = np.diag([1.0, 2, 5]), np.random.default_rng(0).normal(size=(2, 2, 5))
    net, flipped = (
        wl.Network(wl.Conv(1), wl.ReLU(), wl.Conv(3, covariance=each)) for each in (sigma, sigma[::-1, ::-1])
    )
    centred = from_network(net, x, patch_function="supplement").limit().covariance
    assert relative_error(centred, as_matrix(wl.kernel(flipped, x))) < 1e-12
    assert relative_error(centred, as_matrix(wl.kernel(net, x))) > 0.1


def test_refusals():
    with pytest.raises(wl.InputError, match="`kernel`"):
        from_network(wl.preset("cnngp14"), np.ones((100, 3, 32, 32)))
    with pytest.raises(wl.InputError, match="random layer"):
        from_network(wl.Network(wl.Dense(), wl.ReLU()), [[1.0]])


@pytest.mark.parametrize("readout", [wl.Independent(), wl.MeanPool()], ids=repr)
def test_a_large_image_needs_no_decomposition(readout, monkeypatch):
    monkeypatch.setattr(np.linalg, "eigvalsh", None)
    monkeypatch.setattr(np.linalg, "eigh", None)
    net = wl.Network(wl.Conv(3), wl.ReLU(), wl.Dense(correlation=readout))
    assert wl.netsor.from_network(net, np.ones((1, 1, 90, 90))).counts()["H-vars"] == 8100
    with pytest.raises(wl.InputError, match="lines"):
        wl.netsor.from_network(net.with_readout(wl.Matern(3)), np.ones((1, 1, 90, 90)))


@pytest.mark.slow
def test_inputs_and_readouts_that_are_kept_as_factors():
    net = wl.Network(wl.Conv(3, bias_var=0.1), wl.ReLU(), wl.Dense(correlation=wl.RBF(60.0)))
    x = np.random.default_rng(0).normal(size=(1, 2, 33, 33))
    program = wl.netsor.from_network(net, x)
    np.testing.assert_allclose(program.limit().covariance, wl.kernel(net, x), rtol=1e-10)
    assert np.isfinite(program.run(width=2, seed=0).outputs).all()
