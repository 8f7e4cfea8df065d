"""Kinks and jumps away from zero: finding them, and the moments and gradients of functions that have them."""

import warnings

import numpy as np
import pytest
import torch
from scipy import integrate, special, stats

import widelimit as wl
from widelimit.model.breaks import break_distances

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore::widelimit.kernels.exact.SlowEngineWarning")
STEP = wl.Activation(lambda x: (x > 0.5) * 1.0, name="step")
HARD_TANH = wl.Activation(lambda x: x.clip(-1, 1), derivative=lambda x: (abs(x) < 1) * 1.0)
POINTS = np.array([[1, 0.2], [0.5, 1]])


def around(activation):
    return wl.Network(wl.Dense(), activation, wl.Dense())


@pytest.mark.parametrize(
    "function, expected",
    [
        (np.tanh, []),
        (np.exp, []),
        (np.abs, []),
        (special.expit, []),
        (lambda x: np.clip(x, 0, 6), [6]),
        (lambda x: x * np.clip(x / 6 + 0.5, 0, 1), [3]),
        (lambda x: x * (x > 0.003), [0.003]),
        (lambda x: np.clip(x, -700, 0.1), [0.1, 700]),
    ],
)
def test_breaks_are_found_and_none_is_invented(function, expected):
    assert break_distances(function) == pytest.approx(expected, rel=1e-10)


def ramp(mean, deviation):
    """E max(a, 0)."""
    return mean * stats.norm.cdf(mean / deviation) + deviation * stats.norm.pdf(mean / deviation)


@pytest.mark.slow
@pytest.mark.parametrize("variance, tolerance", [(1, 1e-10), (100, 1e-5)])
@pytest.mark.parametrize("correlation", [-0.6, 0.3, 0.999])
@pytest.mark.parametrize(
    "activation, mean_of",
    [
        (STEP, lambda mean, deviation: stats.norm.cdf((mean - 0.5) / deviation)),
        (HARD_TANH, lambda mean, deviation: ramp(mean + 1, deviation) - ramp(mean - 1, deviation) - 1),
        (wl.Activation(lambda x: x.clip(-1, 0.5)), lambda mean, sd: ramp(mean + 1, sd) - ramp(mean - 0.5, sd) - 1),
    ],
)
def test_moments_equal_an_integral_of_conditional_means(activation, mean_of, correlation, variance, tolerance):
    other = 1.5 * variance
    k = correlation * np.sqrt(variance * other)
    rest = np.sqrt(other - k * k / variance)

    def given(a):
        return activation(np.array(a)) * mean_of(k / variance * a, rest) * stats.norm.pdf(a, scale=variance**0.5)

    reach = 12 * variance**0.5
    expected = integrate.quad(given, -reach, reach, points=[-1, 0.5, 1], epsabs=1e-13, epsrel=1e-13, limit=200)[0]
    found = activation.moment(*np.array([[k], [variance], [other]]))
    assert found[0] == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_a_jump_has_its_share_of_the_gradient(dtype):
    """The kernel is P(x z > 0.5)."""
    x = torch.ones(1, 1, dtype=dtype, requires_grad=True)
    wl.kernel(around(STEP), x).backward()
    assert x.grad.item() == pytest.approx(0.5 * stats.norm.pdf(0.5), rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("activation, kind", [(STEP, "nngp"), (HARD_TANH, "ntk")])
def test_gradients_equal_differences(activation, kind):
    def total(x):
        return wl.kernel(around(activation), x, kind=kind).sum()

    moves = 1e-5 * np.eye(4).reshape(4, 2, 2)
    expected = [(total(POINTS + move) - total(POINTS - move)) / 2e-5 for move in moves]
    found = wl.kernel_vjp(around(activation), POINTS, cotangent=np.ones((2, 2)), kind=kind)
    assert found.x1.ravel() == pytest.approx(expected, rel=1e-6)


def test_gradients_are_finite_at_blanks_and_copies():
    x = np.array([[1, 0.2], [0, 0], [1, 0.2], [-1, -0.2]])
    assert np.isfinite(wl.kernel_vjp(around(STEP), x, cotangent=np.ones((4, 4))).x1).all()


def test_too_many_jumps_for_a_gradient_are_refused():
    stairs = wl.Activation(lambda x: x + (x > 1) * 1e-3 + (x > 2) * 1e-3 + (x > 3) * 1e-3)
    with warnings.catch_warnings(action="ignore"), pytest.raises(wl.InputError, match="gradient would lack their"):
        wl.kernel_vjp(around(stairs), POINTS, cotangent=np.eye(2))


def test_rough_quadrature_is_refused_on_every_route():
    net = around(wl.Activation(lambda x: x - x % 1, name="floor"))
    for x in (np.ones((1, 1)), torch.ones(1, 1, dtype=torch.float64)):
        with pytest.raises(wl.InputError, match="quadrature of 'floor' is off"):
            wl.kernel(net, x, engine="reference")


def test_the_slopes_quadrature_is_judged_too():
    kinks = np.array([0.5, 1.0, 2.0])
    zigzag = wl.Activation(
        lambda x: np.abs(x[..., None] - kinks) @ [1, -1, 1],
        derivative=lambda x: np.sign(x[..., None] - kinks) @ [1, -1, 1],
    )
    with pytest.warns(UserWarning, match="accurate to a share of the order of"):
        wl.kernel(around(zigzag), [[1.0]])
    with pytest.raises(wl.InputError, match="is off by"):
        wl.kernel(around(zigzag), [[1.0]], kind="ntk")
