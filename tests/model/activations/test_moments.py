import math

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from scipy import integrate

import widelimit as wl
from widelimit.neural_tangents import stax

from networks import relative_error

BUILT_IN = [wl.ReLU(), wl.LeakyReLU(0.3), wl.LeakyReLU(-2), wl.Abs(), wl.Identity(), wl.Erf(), wl.GELU(), wl.Tanh()]
BUILT_IN += [wl.Sigmoid(), wl.Erf(amplitude=1.2, rate=-0.7, shift=0.3), wl.RectifiedMonomial(1), wl.Polynomial([1, -2])]
BY_QUADRATURE = [wl.SiLU(), wl.Softplus(0.7), wl.ELU(1.5)]
WAVES_AND_BUMPS = [wl.Sin(amplitude=1.5, rate=0.6, phase=0.4), wl.Gaussian(amplitude=2, rate=-0.1), wl.Gabor()]
STEEP = [wl.Exp(amplitude=0.5, rate=0.2), wl.Gaussian(rate=0.005), wl.Polynomial([1, -2, 0.5, 0.3]), wl.Sign()]
STEEP += map(wl.RectifiedMonomial, [0, 2, 3, 4])
PAIRS = [(0.3, 1.0, 0.5), (-9.0, 10.0, 9.0), (9.99, 10.0, 10.0), (0.0, 2.0, 0.1), (6.0, 4.0, 9.0)]


def integral(function, k, v1, v2):
    """E f(a) f(b), adaptively over a and by a fine rule on each side of b = 0."""
    slope, rest = k / math.sqrt(v1), math.sqrt(max(v2 - k * k / v1, 0))
    nodes, weights = np.polynomial.legendre.leggauss(200)

    def given(z):
        cut = np.clip(-slope * z / rest, -10, 10) if rest else 0.0
        halves = np.array([[cut + 10], [10 - cut]]) / 2
        w = np.array([[-10], [cut]]) + halves * (nodes + 1)
        inner = (function(slope * z + rest * w) * np.exp(-w * w / 2) * weights * halves).sum()
        return float(function(np.array(math.sqrt(v1) * z))) * inner * math.exp(-z * z / 2) / (2 * math.pi)

    return integrate.quad(given, -10, 10, points=[-0.1, 0, 0.1], epsabs=1e-12, epsrel=1e-12, limit=200)[0]


@pytest.mark.slow
@pytest.mark.parametrize("activation", BUILT_IN, ids=repr)
@pytest.mark.parametrize("pair", PAIRS, ids=str)
def test_moments_match_integrals(activation, pair):
    arrays = [np.array([value]) for value in pair]
    assert activation.moment(*arrays)[0] == pytest.approx(integral(activation, *pair), rel=1e-10, abs=1e-10)
    squares = integral(lambda x: activation(x) ** 2, *pair)
    assert activation.square_moment(*arrays)[0] == pytest.approx(squares, rel=1e-9, abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("activation", BY_QUADRATURE + WAVES_AND_BUMPS + STEEP, ids=repr)
@pytest.mark.parametrize("pair", PAIRS[:2] + PAIRS[3:], ids=str)
def test_moments_and_slopes_match_integrals(activation, pair):
    arrays = [np.array([value]) for value in pair]
    slope = np.zeros_like if activation == wl.Sign() else activation.slope_at
    assert activation.moment(*arrays)[0] == pytest.approx(integral(activation, *pair), rel=1e-9, abs=1e-9)
    assert activation.slope_moment(*arrays)[0] == pytest.approx(integral(slope, *pair), rel=1e-9, abs=1e-9)
    x = np.linspace(-3, 3, 20)
    np.testing.assert_allclose(slope(x), (activation(x + 1e-6) - activation(x - 1e-6)) / 2e-6, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (wl.Sigmoid(), torch.nn.Sigmoid()),
        (wl.SiLU(), torch.nn.SiLU()),
        (wl.Softplus(), torch.nn.Softplus()),
        (wl.Softplus(3), torch.nn.Softplus(3)),
        (wl.ELU(), torch.nn.ELU()),
        (wl.ELU(0.3), torch.nn.ELU(0.3)),
    ],
    ids=repr,
)
def test_activations_are_pytorchs(ours, theirs):
    x = torch.tensor([-1e4, -3, -0.1, 0, 0.5, 4, 1e4], dtype=torch.float64)
    for values in (ours(x), ours(x.numpy())):
        np.testing.assert_allclose(values, theirs(x), rtol=1e-14, atol=1e-15)


@pytest.mark.parametrize("pair", PAIRS, ids=str)
def test_tanh_slope_moment_matches_its_integral(pair):
    expected = integral(lambda x: 1 - np.tanh(x) ** 2, *pair)
    assert wl.Tanh().slope_moment(*[np.array([value]) for value in pair])[0] == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("activation", BUILT_IN, ids=repr)
def test_slope_moment_is_the_derivative_in_the_covariance(activation):
    k, v1, v2, step = np.array([-1.2, 0.1, 1.5]), np.array([2.0]), np.array([1.5]), 1e-5
    by_price = (activation.moment(k + step, v1, v2) - activation.moment(k - step, v1, v2)) / (2 * step)
    np.testing.assert_allclose(activation.slope_moment(k, v1, v2), by_price, atol=1e-8)


@pytest.mark.parametrize("activation", BUILT_IN + BY_QUADRATURE[::2] + WAVES_AND_BUMPS, ids=repr)
def test_lipschitz_constant_is_the_steepest_slope(activation):
    x = np.linspace(-5, 5, 100_001) if activation != wl.ELU(1.5) else np.linspace(-1e-6, 1e-6, 101)
    assert np.abs(np.diff(activation(x)) / np.diff(x)).max() == pytest.approx(activation.lipschitz, rel=1e-6)


def test_opposite_inputs_have_no_relu_moment():
    assert wl.ReLU().moment(np.array([-1.0]), np.array([1.0]), np.array([1.0]))[0] == 0


@pytest.mark.parametrize(
    ("own", "built_in"),
    [
        (wl.Activation(np.tanh, derivative=lambda x: 1 - np.tanh(x) ** 2), wl.Tanh()),
        (wl.Activation(lambda x: np.maximum(x, 0), derivative=lambda x: x > 0), wl.ReLU()),
    ],
)
@pytest.mark.parametrize("kind", ["nngp", "ntk"])
def test_own_activation(own, built_in, kind):
    x = np.random.default_rng(0).normal(size=(3, 2, 3))
    ours, theirs = (wl.Network(wl.Conv(2, weight_var=4), each, wl.Dense()) for each in (own, built_in))
    assert relative_error(wl.kernel(ours, x, kind=kind), wl.kernel(theirs, x, kind=kind)) < 1e-9


def test_own_activation_says_what_it_cannot_do():
    clipped = wl.Network(wl.Dense(), wl.Activation(lambda x: np.clip(x, -1, 1), name="clip"), wl.Dense())
    with pytest.raises(wl.InputError, match="quadrature of 'floor' is off"):
        wl.kernel(wl.Network(wl.Dense(), wl.Activation(np.floor), wl.Dense()), [[1.0]])
    with pytest.raises(wl.InputError, match=r"off by a share of 0\.\d at a variance of 25"):
        wl.kernel(wl.Network(wl.Dense(), wl.Activation(np.exp), wl.Dense()), [[5.0]])
    with pytest.raises(wl.InputError, match="does not match the slope"):
        wl.Activation(np.tanh, derivative=np.tanh)
    with pytest.raises(wl.InputError, match="derivative"):
        wl.kernel(wl.Network(wl.Dense(), wl.Activation(np.sin), wl.Dense()), [[1.0]], kind="ntk")
    with pytest.raises(wl.InputError, match="never hold code"):
        clipped.to_dict()
    with pytest.raises(wl.InputError, match="whole arrays"):
        wl.Activation(math.tanh)
    with pytest.raises(wl.InputError, match="each entry alone"):
        wl.Activation(lambda x: np.exp(x) / np.exp(x).sum())
    with pytest.raises(wl.InputError, match="lipschitz"):
        wl.Activation(lambda x: 3 * x, lipschitz=1)


def test_a_function_of_jaxs_runs_in_float64():
    own = stax.ElementwiseNumerical(jnp.tanh, deg=25)
    x = np.random.default_rng(0).normal(size=(3, 2))
    found = stax.serial(stax.Dense(1), own, stax.Dense(1))[2](x, None, "ntk")
    assert relative_error(found, wl.kernel(wl.Network(wl.Dense(), wl.Tanh(), wl.Dense()), x, kind="ntk")) < 1e-9
    assert jnp.ones(1).dtype == np.float32
