"""Intercepts, noises, scales and inducing points, against the textbook's formulas."""

import warnings

import numpy as np
import pytest
import scipy.stats
from sklearn.base import clone

import widelimit as wl

NET = wl.Network(wl.Dense(weight_var=2, bias_var=1), wl.ReLU(), wl.Dense(bias_var=0.1))
RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3))
NEW = RNG.normal(size=(5, 3))
Y = np.column_stack([np.sin(X[:, 0]) + 5, X[:, 1] * X[:, 2]]) + [0.05, 0.5] * RNG.normal(size=(60, 2))
VARIANCES = RNG.uniform(0.001, 0.3, 60)
FLAT = 1e6  # a prior variance that stands for a flat prior


def textbook(model, target, variances):
    """Rasmussen and Williams's (2.23), (2.24) and (2.30), with the Nyström kernel where there are inducing points."""
    scale = model.output_scale_[target]
    points = np.concatenate([X, NEW])
    exact = scale * wl.kernel(NET, points)
    basis = model.X_train_
    prior = exact
    if model.inducing:
        cross = wl.kernel(NET, points, basis)
        prior = scale * cross @ np.linalg.solve(wl.kernel(NET, basis), cross.T)
    noise = np.broadcast_to(model.noise_, 2)[target] * scale * wl.kernel_diagonal(NET, basis).mean()
    offset = FLAT if model.intercept else 0.0
    noisy = prior[:60, :60] + offset + np.diag(np.broadcast_to(noise if variances is None else variances, 60))
    gain = np.linalg.solve(noisy, prior[:60, 60:] + offset).T
    covariance = exact[60:, 60:] + offset - gain @ (prior[:60, 60:] + offset) + noise * np.eye(5)
    quadratic = Y[:, target] @ np.linalg.solve(noisy, Y[:, target])
    evidence = -(quadratic + np.linalg.slogdet(2 * np.pi * noisy)[1]) / 2
    return gain @ Y[:, target], covariance, evidence + (np.log(2 * np.pi * FLAT) / 2 if model.intercept else 0)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:y. its mean")
@pytest.mark.parametrize("inducing", [None, 20])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(
    ("options", "variances"),
    [
        ({}, None),
        ({"noise": "each"}, None),
        ({"noise": [0.01, 0.2], "output_scale": [2.0, 0.5]}, None),
        ({}, VARIANCES),
        ({"output_scale": 3.0}, VARIANCES),
    ],
)
def test_against_the_textbook(options, variances, intercept, inducing, tmp_path):
    fitted = wl.GPRegressor(NET, intercept=intercept, inducing=inducing, **options).fit(X, Y, noise_variance=variances)
    fitted.save(tmp_path / "model.npz")
    means, covariances, evidences = zip(*(textbook(fitted, target, variances) for target in range(2)))
    for model in (fitted, wl.GPRegressor.load(tmp_path / "model.npz")):
        mean, covariance = model.predict(NEW, return_cov=True)
        np.testing.assert_allclose(mean.T, means, atol=1e-4)
        np.testing.assert_allclose(np.moveaxis(covariance, -1, 0), covariances, atol=1e-5)
        np.testing.assert_allclose(model.predict(NEW), mean)
        np.testing.assert_allclose(model.predict(NEW, return_std=True)[1].T ** 2, covariance.diagonal(), rtol=1e-8)
        assert model.log_marginal_likelihood_ == pytest.approx(sum(evidences), abs=1e-3)
    if variances is not None:
        unit = wl.kernel_diagonal(NET, fitted.X_train_).mean()
        np.testing.assert_allclose(fitted.noise_ * fitted.output_scale_ * unit, variances.mean())


@pytest.mark.parametrize("inducing", [None, 20])
@pytest.mark.parametrize("variances", [None, VARIANCES], ids=["fitted noise", "known noise"])
def test_what_is_fitted_is_likeliest(variances, inducing):
    model = wl.GPRegressor(NET, intercept=True, inducing=inducing).fit(X, Y[:, 1], noise_variance=variances)
    for factor in (0.9, 1.1):
        changes = [{"output_scale": factor * model.output_scale_}]
        if variances is None:
            changes.append({"noise": factor * model.noise_})
        for change in changes:
            other = clone(model).set_params(**change).fit(X, Y[:, 1], noise_variance=variances)
            assert other.log_marginal_likelihood_ < model.log_marginal_likelihood_


def test_known_noise_under_the_iterative_solver(tmp_path):
    options = {"output_scale": 2.0, "intercept": True}
    exact = wl.GPRegressor(NET, **options).fit(X, Y, noise_variance=VARIANCES)
    stored = wl.GPRegressor(NET, store=tmp_path / "k", memory=5e4, **options).fit(X, Y, noise_variance=VARIANCES)
    assert stored.log_marginal_likelihood_ is None
    np.testing.assert_allclose(stored.predict(NEW, return_std=True), exact.predict(NEW, return_std=True), rtol=1e-7)


def test_a_noisy_target_leaves_a_clean_one_alone():
    together = wl.GPRegressor(NET, noise="each", intercept=True).fit(X, Y)
    alone = wl.GPRegressor(NET, intercept=True).fit(X, Y[:, 0])
    np.testing.assert_allclose(together.predict(NEW)[:, 0], alone.predict(NEW), rtol=1e-7)
    assert together.noise_[0] != together.noise_[1]


@pytest.mark.slow
@pytest.mark.parametrize("count", [8, 100])
def test_an_offset_gets_an_intercept_unless_the_prior_is_fixed(digits, count):
    x = digits[0][:150]
    y = x[:, 0, :4].sum((1, 2)) + 1000

    def score(**options):
        model = wl.GPRegressor(wl.preset("myrtle5"), **options).fit(x[:count], y[:count])
        return model.score(x[100:], y[100:])

    assert score() == score(intercept=True) > (0.99 if count == 100 else 0)
    assert max(score(intercept=False), score(output_scale=1e6)) < -100


@pytest.mark.filterwarnings("ignore:the likelihood was still rising")
def test_tune_takes_an_intercept_where_the_regressor_would():
    found = [wl.tune(NET, X, Y[:, 0] + 1000, steps=3, **options) for options in ({}, {"intercept": True})]
    assert found[0].net == found[1].net


@pytest.mark.slow
def test_an_intercept_absorbs_any_offset_and_is_not_added_without_need(digits):
    x = digits[0][:150]
    y = x[:, 0, :4].sum((1, 2))
    with warnings.catch_warnings(action="error"):
        centred = wl.GPRegressor(wl.preset("myrtle5")).fit(x[:100], y[:100] - y.mean())
        biased = wl.GPRegressor(NET.with_readout(wl.Independent())).fit(X, Y[:, 0])  # whose biases hold the offset
        near, far = (wl.GPRegressor(wl.preset("myrtle5"), intercept=True).fit(x[:100], y[:100] + by) for by in (0, 1e9))
    assert not hasattr(centred, "intercept_") and not hasattr(biased, "intercept_")
    assert near.score(x[100:], y[100:]) > 0.8
    np.testing.assert_allclose(far.predict(x[100:]) - 1e9, near.predict(x[100:]), atol=1e-4)


def test_samples_before_a_fit_follow_the_prior():
    gram = wl.kernel(NET, NEW)
    draws = wl.GPRegressor(NET, output_scale=4.0, noise=0.5).sample_y(NEW, 40_000)
    expected = 4 * (gram + 0.5 * gram.diagonal().mean() * np.eye(5))
    np.testing.assert_allclose(np.cov(draws), expected, atol=0.03 * expected.max())
    standard = wl.GPRegressor(NET).sample_y(NEW, 2000)[0] / np.sqrt(gram[0, 0])
    assert scipy.stats.kstest(standard, "norm").pvalue > 0.01


def test_posterior_samples_follow_each_targets_own_covariance():
    model = wl.GPRegressor(NET, noise="each", intercept=True).fit(X, Y)
    mean, deviation = model.predict(NEW, return_std=True)
    draws = model.sample_y(NEW, 20_000)
    np.testing.assert_allclose((draws.mean(-1) - mean) / deviation, 0, atol=0.03)
    np.testing.assert_allclose(draws.std(-1), deviation, rtol=0.03)


@pytest.mark.slow
def test_300_inducing_points_of_900_digits_lose_little_and_stay_calibrated(digits):
    x, y = digits
    net = wl.preset("digits").with_readout(wl.Triangular(2))
    exact = wl.GPClassifier(net).fit(x[:900], y[:900]).score(x[900:], y[900:])
    model = wl.GPClassifier(net, inducing=300).fit(x[:900], y[:900])
    probabilities = model.predict_proba(x[900:])
    accuracy = np.mean(probabilities.argmax(1) == y[900:])
    assert len(model.X_train_) == 300 and accuracy >= exact - 0.015
    assert probabilities.max(1).mean() == pytest.approx(accuracy, abs=0.02)


def test_inducing_points_resume_from_a_store(tmp_path):
    expected = wl.GPRegressor(NET, inducing=20).fit(X, Y[:, 1]).predict(NEW)
    stored = wl.GPRegressor(NET, inducing=20, store=tmp_path / "k").fit(X, Y[:, 1])
    assert wl.open_gram(tmp_path / "k").shape == (60, 20)
    np.testing.assert_allclose(stored.predict(NEW), expected)


@pytest.mark.parametrize(
    ("options", "variances", "message"),
    [
        ({"noise": "all"}, None, "'each' or None"),
        ({"noise": VARIANCES}, None, "each of the 2 target.*noise_variance="),
        ({"output_scale": [1, 0]}, None, r"output_scale\[1\]"),
        ({"noise": 0.1}, VARIANCES, "only one of the two"),
        ({}, VARIANCES[1:], "each of the 60 images"),
        ({}, np.r_[VARIANCES[1:], 0], r"noise_variance\[59\]"),
        ({"intercept": "yes"}, None, "true or false"),
        ({"inducing": 0}, None, "inducing: expected a whole number"),
        ({"inducing": 50, "memory": 1e4}, None, "inducing: 50 for 60 images needs"),
    ],
)
def test_refusals(options, variances, message):
    with pytest.raises(wl.InputError, match=message):
        wl.GPRegressor(NET, **options).fit(X, Y, noise_variance=variances)
