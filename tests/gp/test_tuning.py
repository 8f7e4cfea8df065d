import subprocess
import sys

import numpy as np
import pytest

import widelimit as wl
from widelimit.gp.targets import checked_targets
from widelimit.gp.tuning import _Problem
from widelimit.kernels.exact import ExactKernel

X = np.random.default_rng(0).normal(size=(120, 1, 12))


def signal_net(lengthscale, weight_var=1.0):
    return wl.Network(wl.Conv(3), wl.ReLU(), wl.Dense(weight_var=weight_var, correlation=wl.Matern(lengthscale)))


@pytest.mark.slow
@pytest.mark.parametrize("start", [0.01, 3000.0])
def test_the_prior_is_recovered_from_its_draws(start):
    y = wl.GPRegressor(signal_net(3.0, weight_var=50.0), noise=0.01).sample_y(X, n_samples=20)
    result = wl.tune(signal_net(start), X, y, params=["layers[2].lengthscale", "layers[2].weight_var"])
    readout = result.net.layers[-1]
    assert readout.correlation.lengthscale == pytest.approx(3.0, rel=0.15)
    assert readout.weight_var == pytest.approx(50.0, rel=0.25)
    assert result.converged and result.net.layers[0] == wl.Conv(3)
    before, after = (wl.GPRegressor(net).fit(X, y).log_marginal_likelihood_ for net in (signal_net(start), result.net))
    assert (result.initial_log_marginal_likelihood, result.log_marginal_likelihood) == pytest.approx((before, after))
    assert after > before + 100


@pytest.mark.parametrize(("invariance", "noise", "intercept"), [(None, 0.1, False), ("flip", None, True)])
def test_the_gradient_against_differences(invariance, noise, intercept):
    net = wl.Network(wl.Conv(2, bias_var=0.3), wl.ReLU(), wl.Dense(correlation=wl.Matern(2.0)))
    kernel = ExactKernel(net, invariance=invariance, predicts=True)
    problem = _Problem(kernel, X[:30], np.abs(X[:30, 0, :2]), noise, intercept)
    values = {"layers[0].bias_var": 0.3, "layers[2].correlation.lengthscale": 2.0}
    for path, slope in zip(values, problem.gradient(values, problem.fit(values))):
        up, down = (problem.fit(values | {path: values[path] * np.exp(step)}).evidence for step in (1e-4, -1e-4))
        assert slope == pytest.approx((up - down) / 2e-4, rel=1e-4)


@pytest.mark.slow
def test_a_poor_start_on_digits_gains_evidence(digits):
    x, y = digits
    poor = wl.Network(wl.Conv(3, bias_var=30.0), wl.ReLU(), wl.Dense(correlation=wl.Matern(300.0)))
    result = wl.tune(poor, x[:100], y[:100])
    assert result.log_marginal_likelihood > result.initial_log_marginal_likelihood + 100
    assert len(repr(result)) < 100


@pytest.mark.slow
def test_it_needs_no_pytorch():
    script = (
        "import sys; import widelimit as wl;"
        "wl.tune(wl.Network(wl.Dense(bias_var=1), wl.ReLU(), wl.Dense()), [[1], [2], [3], [5]], [1.5, 2, 3.1, 4]);"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_running_out_of_steps_is_said():
    net = wl.Network(wl.Conv(3, bias_var=100.0), wl.ReLU(), wl.Dense(correlation=wl.Matern(2.0)))
    with pytest.warns(UserWarning, match="still rising"):
        assert not wl.tune(net, X, np.abs(X).mean((1, 2)), steps=1).converged


def test_refusals():
    with pytest.raises(wl.InputError, match=r"layers\[0\].bias_var must be one number above 0"):
        wl.tune(signal_net(1.0), X, X[:, 0, 0], params="layers[0].bias_var")
    with pytest.raises(wl.InputError, match="the same for every image"):
        wl.tune(signal_net(1.0), X, np.full(120, 2.5), task="regression", intercept=True)


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (["cat", "dog", "bird"] * 20, "classification"),
        (np.arange(60) % 10, "classification"),
        (np.arange(60) % 10 * 1.0, "classification"),
        (np.arange(60) % 30, "classification"),
        (np.arange(60).astype(str), "classification"),
        ([0.5, -0.5] * 30, "classification"),
        (np.arange(60) % 30 + 18, "regression"),
        (np.arange(60), "regression"),
        (np.arange(60) % 4 / 2, "regression"),
        (["1,5", "2", "2,25"] * 20, "regression"),
        (np.eye(60)[:, :2], "regression"),
    ],
)
def test_classes_are_told_from_numbers(labels, task):
    assert checked_targets(labels, 60, None).task == task
