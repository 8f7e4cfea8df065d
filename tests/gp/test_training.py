import numpy as np
import pytest
import scipy.linalg

import widelimit as wl

from networks import TABLE, relative_error

CASE = TABLE["correlated"]
X, NEW = CASE.images(6), CASE.images(3, seed=1)
Y, Y_NEW = np.split(np.random.default_rng(0).normal(size=(9, 2)), [6])


@pytest.mark.parametrize("kind", ["ntk", "nngp"])
@pytest.mark.parametrize("time", [0.0, 40.0, np.inf])
def test_against_the_exponential_of_the_whole_system(kind, time):
    """The outputs on both sets, less (y, 0), follow one linear equation."""
    both = np.concatenate([X, NEW])
    drift = wl.kernel(CASE.net, both, kind=kind) * (np.arange(9) < 6)
    flow = scipy.linalg.expm(-0.7 * min(time, 1e6) / Y.size * drift)
    offset = np.concatenate([Y, 0 * Y_NEW])
    mean = offset - flow @ offset
    covariance = flow @ wl.kernel(CASE.net, both) @ flow.T

    training = wl.GradientFlow(CASE.net, X, Y, learning_rate=0.7, kind=kind)
    curves = training.learning_curves([time], NEW, Y_NEW)
    for x, y, rows, name in [(None, Y, slice(6), "train"), (NEW, Y_NEW, slice(6, 9), "test")]:
        found = training.predict(x, time)
        np.testing.assert_allclose(found.mean, mean[rows], atol=1e-8)
        np.testing.assert_allclose(found.covariance, covariance[rows, rows], atol=1e-8)
        of_mean = np.mean((mean[rows] - y) ** 2) / 2
        np.testing.assert_allclose(getattr(curves, f"{name}_of_mean"), of_mean, atol=1e-8)
        np.testing.assert_allclose(getattr(curves, name), of_mean + covariance.diagonal()[rows].mean() / 2, atol=1e-8)


def test_the_end_of_training_with_the_nngp_is_the_posterior():
    posterior = wl.GPRegressor(CASE.net, noise=0).fit(X, Y[:, 0])
    mean, covariance = posterior.predict(NEW, return_cov=True)
    found = wl.GradientFlow(CASE.net, X, Y[:, 0], kind="nngp").predict(NEW)
    assert relative_error(found.mean, mean) < 1e-8
    assert relative_error(found.covariance * posterior.output_scale_, covariance) < 1e-8


def test_the_largest_learning_rate_is_where_steps_stop_contracting():
    rate = wl.GradientFlow(CASE.net, X, Y).largest_learning_rate
    step = np.eye(6) - rate / Y.size * wl.kernel(CASE.net, X, kind="ntk")
    assert np.linalg.norm(step, 2) == pytest.approx(1)
    with pytest.warns(UserWarning, match="real steps diverge"):
        wl.GradientFlow(CASE.net, X, Y, learning_rate=1.01 * rate).predict(times=1)


@pytest.mark.slow
def test_the_default_times_span_the_training_and_plot(tmp_path):
    curves = wl.GradientFlow(CASE.net, X, Y).learning_curves(x_test=NEW, y_test=Y_NEW)
    assert (
        curves.train[0] > 0.97 * (np.mean(Y**2) + wl.kernel_diagonal(CASE.net, X).mean()) / 2 > 1e3 * curves.train[-1]
    )
    assert len(curves.plot(tmp_path / "curves.svg").axes[0].lines) == 4
    assert (tmp_path / "curves.svg").read_text().startswith("<?xml")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wl.GradientFlow(CASE.net, X, Y[:5]), r"y: expected shape \(6,\)"),
        (lambda: wl.GradientFlow(CASE.net, X, list("abcdef")), "one-hot"),
        (lambda: wl.GradientFlow(CASE.net, X, Y, learning_rate=0), "learning_rate"),
        (lambda: wl.GradientFlow(wl.Network(wl.Conv(1)), X, Y), "positions"),
        (lambda: wl.GradientFlow(CASE.net, X, Y).predict(NEW, [1, np.nan]), "times"),
        (lambda: wl.GradientFlow(CASE.net, X, Y).predict(NEW[:, :1]), "training ones"),
        (lambda: wl.GradientFlow(CASE.net, X, Y).learning_curves([1], NEW), "give both"),
        (lambda: wl.GradientFlow(CASE.net, X, Y).learning_curves([1], NEW, Y_NEW[:, 0]), "1 outputs"),
        (lambda: wl.GradientFlow(CASE.net, X, Y).learning_curves([0]).plot(), "a plot needs"),
        (lambda: wl.GradientFlow(CASE.net, X, Y).learning_curves([1]).plot("curves.txt"), "suffix"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(wl.InputError, match=message):
        call()
