"""Activations without a closed form: each route against outside truth, and the choice between the routes."""

import warnings

import numpy as np
import pytest
import torch

import widelimit as wl
from widelimit.kernels.exact import ExactKernel, SlowEngineWarning
from widelimit.kernels.task import KINDS
from widelimit.model import gaussian
from widelimit.model.arrays import namespace

from networks import random_case, relative_error

SINE = wl.Activation(lambda x: namespace(x).sin(x), name="sine", derivative=lambda x: namespace(x).cos(x))
COSINE = wl.Activation(lambda x: namespace(x).cos(x), name="cosine", derivative=lambda x: -namespace(x).sin(x))
WAVE = wl.Activation(lambda x: SINE(x) + COSINE(x), derivative=lambda x: COSINE(x) - SINE(x))
CUBE = wl.Activation(lambda x: x**3, derivative=lambda x: 3 * x**2)
RAMP = wl.Activation(lambda x: x * (x > 0), derivative=lambda x: (x > 0) + 0 * x)
RAISED_ELU = wl.Activation(
    lambda x: x * (x > 0) + namespace(x).exp(x * (x < 0)), derivative=lambda x: namespace(x).exp(x * (x < 0))
)
HARD_TANH = wl.Activation(lambda x: namespace(x).clip(x, -1, 1), name="hardtanh")


def around(activation):
    return wl.Network(wl.Dense(), activation, wl.Dense())


def points(variance):
    """Bright and faint ones, a blank, a copy and an opposite. The largest has about that variance."""
    x = np.random.default_rng(0).normal(size=(8, 6)) * np.array([1, 1, 1, 0.2, 1e-3, 0, 0, 0])[:, None]
    x[6], x[7] = x[0], -x[0]
    return x * np.sqrt(variance / (x**2).mean(1).max())


def route(net, x):
    return ExactKernel(net).cost(x.shape[1:], x).reason


def assert_close_for_each_pair(actual, expected, tolerance):
    """Relative to the pair's own two variances, so that faint points count as much as bright ones."""
    scale = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    assert (np.abs(actual - expected) <= tolerance * scale).all()


def sine_moments(k, v1, v2):
    above, below = np.exp(k - (v1 + v2) / 2), np.exp(-k - (v1 + v2) / 2)
    return -above * np.expm1(-2 * k) / 2, (above + below) / 2


CLOSED_FORMS = {
    "sine": (SINE, sine_moments),
    "cosine": (COSINE, lambda *pair: sine_moments(*pair)[::-1]),
    "wave": (WAVE, lambda *pair: (sum(sine_moments(*pair)),) * 2),
    "cube": (CUBE, lambda k, v1, v2: (9 * k * v1 * v2 + 6 * k**3, 9 * (v1 * v2 + 2 * k**2))),
    "ramp": (RAMP, lambda *pair: (wl.ReLU().moment(*pair), wl.ReLU().slope_moment(*pair))),
}


@pytest.mark.slow
@pytest.mark.parametrize("variance", [1e-4, 1, 100])
@pytest.mark.parametrize(("activation", "moments"), CLOSED_FORMS.values(), ids=CLOSED_FORMS)
def test_closed_forms(activation, moments, variance):
    x = points(variance)
    k = x @ x.T / 6
    moment, slope = moments(k, k.diagonal()[:, None], k.diagonal())
    for dtype, tolerance in [("float64", 1e-11), ("float32", 1e-4)]:
        both = wl.kernel(around(activation), x, kind=KINDS, dtype=dtype, engine="fused")
        assert_close_for_each_pair(both.nngp, moment, tolerance)
        assert_close_for_each_pair(both.ntk, moment + k * slope, 10 * tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("activation", "variance", "expected_route"),
    [
        (wl.Tanh(), 0.1, "Hermite"),
        (wl.Tanh(), 10, "Hermite"),
        (wl.Tanh(), 60, "mixture"),
        (wl.Activation(np.tanh, derivative=lambda x: 1 - np.tanh(x) ** 2), 30, "angle"),
        (RAISED_ELU, 1, "angle"),
        (RAISED_ELU, 30, "angle"),
    ],
)
def test_each_route_against_a_finer_quadrature(activation, variance, expected_route, monkeypatch):
    x = points(variance)
    assert expected_route in route(around(activation), x)
    both = wl.kernel(around(activation), x, kind=KINDS)
    monkeypatch.setattr(gaussian, "NODES", 200)
    k = x @ x.T / 6
    rows, columns = np.triu_indices(len(x))  # each pair once
    pair = k[rows, columns], k[rows, rows], k[columns, columns]
    slope_at = (lambda x: 1 - np.tanh(x) ** 2) if activation == wl.Tanh() else activation.slope_at
    moment, slope = np.empty((2, *k.shape))
    for out, function in [(moment, activation), (slope, slope_at)]:
        out[rows, columns] = out[columns, rows] = gaussian.product_expectation(function, *pair)
    tolerance = 1e-12 if expected_route == "angle" else 2e-11
    assert_close_for_each_pair(both.nngp, moment, tolerance)
    assert_close_for_each_pair(both.ntk, moment + k * slope, 10 * tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "tolerance"), [("nngp", 1e-9), ("ntk", 1e-6)])
@pytest.mark.parametrize(
    ("activation", "variance"),
    [(wl.Tanh(), 3), (wl.Tanh(), 1e5), (WAVE, 3), (COSINE, 3), (CUBE, 3), (RAMP, 3), (RAISED_ELU, 1)],
)
def test_each_route_has_gradients(activation, variance, kind, tolerance):
    net = wl.Network(wl.Dense(bias_var=0.01), activation, wl.Dense())
    x, cotangent = points(variance)[:7], np.random.default_rng(1).normal(size=(7, 7))
    tensor = torch.tensor(x, requires_grad=True)
    wl.kernel(net, tensor, kind=kind, engine="reference").backward(torch.tensor(cotangent))
    with warnings.catch_warnings(action="error"):
        found = wl.kernel_vjp(net, x, cotangent=cotangent, kind=kind)
    assert relative_error(found.x1, tensor.grad.numpy()) < tolerance


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_tanh_in_random_networks(seed):
    case = random_case(seed, largest=5, more_activations=[wl.Tanh()] * 14)
    x = case.images(2, seed) * [0.5, 1, 2, 6][seed % 4]
    actual, expected = (wl.kernel(case.net, x, kind=KINDS, engine=engine) for engine in ("fused", "reference"))
    assert relative_error(actual.nngp, expected.nngp) < 1e-10 and relative_error(actual.ntk, expected.ntk) < 1e-9


def test_copies_stay_parallel_for_a_later_rectifier():
    net = wl.Network(wl.Conv(3), wl.Tanh(), wl.AvgPool(2), wl.Conv(3), wl.ReLU(), wl.Dense())
    x = np.random.default_rng(0).normal(size=(20, 2, 4, 4)) * np.linspace(0.1, 2, 20)[:, None, None, None]
    diagonal = wl.kernel(net, x, x[::-1], kind="ntk")[:, ::-1].diagonal()
    np.testing.assert_allclose(diagonal, wl.kernel_diagonal(net, x, kind="ntk"), rtol=1e-14)


def test_the_brighter_of_two_sets_decides():
    net, faint, bright = around(wl.Tanh()), points(0.1), points(9)
    for x1, x2 in [(faint, bright), (bright, faint)]:
        assert relative_error(wl.kernel(net, x1, x2), wl.kernel(net, x1, x2, engine="reference")) < 1e-10
    fitted = wl.GPRegressor(net, noise=0.1).fit(faint, np.arange(8.0))
    assert np.isfinite(fitted.predict(bright, return_std=True)).all()


def test_a_function_that_changes_between_calls_is_expanded_again():
    gain = [1.0]
    net, x = around(wl.Activation(lambda x: gain[0] * np.tanh(x))), points(1)
    before = wl.kernel(net, x)
    gain[0] = 2.0
    np.testing.assert_allclose(wl.kernel(net, x), 4 * before, rtol=1e-10, atol=1e-15)


def test_formulas_that_contradict_the_function_are_kept():
    class Tripled(wl.Erf):
        def moment(self, k, v1, v2):
            return 3 * super().moment(k, v1, v2)

    with pytest.warns(SlowEngineWarning, match="whose moment does not follow"):
        np.testing.assert_allclose(wl.kernel(around(Tripled()), points(1)), 3 * wl.kernel(around(wl.Erf()), points(1)))
    nearly = wl.Activation(np.sin, derivative=lambda x: 1.002 * np.cos(x))
    with pytest.raises(wl.InputError, match="whose derivative does not follow"):
        wl.kernel(around(nearly), points(1), kind="ntk", engine="fused")


def notices(job):
    with warnings.catch_warnings(record=True, action="always") as caught:
        job()
    return [str(each.message) for each in caught if each.category is SlowEngineWarning]


@pytest.mark.slow
def test_each_job_on_the_slow_engine_says_so_once(tmp_path):
    net, x = around(HARD_TANH), points(1)
    fitted = wl.GPRegressor(net, noise=0.1)
    jobs = [
        lambda: wl.kernel(net, x),
        lambda: wl.kernel_diagonal(net, x),
        lambda: wl.kernel(net, torch.tensor(x, requires_grad=True)).sum().backward(),
        lambda: wl.kernel_vjp(net, x, cotangent=np.eye(8)),
        lambda: wl.store_gram(tmp_path / "k.zarr", net, x, tile=2),
        lambda: fitted.fit(x, np.arange(8.0)),
        lambda: fitted.predict(x, return_std=True),
    ]
    for job in jobs:
        (notice,) = notices(job)
        assert "layers[1] is hardtanh" in notice and "kink" in notice and "expect under a second" in notice
    assert not notices(lambda: wl.kernel(net, x, engine="reference"))
    with pytest.raises(wl.InputError, match=r"layers\[1\] is hardtanh"):
        wl.kernel(net, x, engine="fused")


def test_a_long_job_says_how_long_before_it_starts():
    with warnings.catch_warnings(action="error"), pytest.raises(SlowEngineWarning, match=r"expect roughly .* (h|days)"):
        wl.kernel(wl.Network(wl.Conv(3), HARD_TANH, wl.Dense()), np.ones((2000, 1, 32, 32)))


def test_a_loop_hears_of_the_slow_engine_once_and_at_its_own_line():
    net = around(HARD_TANH)
    with warnings.catch_warnings(record=True, action="default") as caught:
        for scale in (1, 1.2, 1.5):
            wl.kernel(net, scale * points(1)[:2])
    (notice,) = caught
    assert notice.filename == __file__ and "a kink or a jump at |x| = 1" in str(notice.message)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("peak", [1, 12, 300])
def test_a_normalised_image_keeps_its_series_while_its_variances_allow(peak):
    """One bright pixel takes nearly all the variance, which is then up to the number of positions."""
    x = np.random.default_rng(0).uniform(0.5, 1, size=(3, 1, 16, 16))
    x[2, 0, 3, 3] *= peak
    net = wl.Network(wl.Conv(1), wl.LayerNorm("image"), wl.Tanh(), wl.Dense())
    engine = ExactKernel(net).job(x[:2], x).engine
    assert ("Hermite" in engine.reason) == (peak == 1)
    assert relative_error(wl.kernel(net, x[:2], x), wl.kernel(net, x[:2], x, engine="reference")) < 1e-10
