"""Repeated rows and bootstrap samples."""

import numpy as np
import pytest
from sklearn.datasets import load_diabetes

import widelimit as wl
from widelimit.inference.solvers.inducing import InducingPoints
from widelimit.inference.solvers.spectrum import Spectrum

MLP = wl.Network(wl.Dense(weight_var=2, bias_var=0.1), wl.ReLU(), wl.Dense(weight_var=2, bias_var=0.1))
X, Y = load_diabetes(return_X_y=True)
X = 21 * X
REPEATS = {
    "fifteen": np.r_[:300, :15],
    "twice": np.r_[:300, :300],
    "bootstrap": np.random.default_rng(0).integers(300, size=300),
}


@pytest.mark.parametrize("rows", REPEATS.values(), ids=REPEATS)
@pytest.mark.parametrize("rounding", [0, 1e-8])
def test_repeated_rows_leave_the_noise_as_it_is(rows, rounding):
    x = X[rows] * (1 + rounding * np.random.default_rng(0).normal(size=(len(rows), 1)))
    repeated = wl.GPRegressor(MLP).fit(x, Y[rows])
    plain = wl.GPRegressor(MLP).fit(X[np.unique(rows)], Y[np.unique(rows)])
    assert repeated.noise_ == pytest.approx(plain.noise_, rel=0.03)
    assert repeated.output_scale_ == pytest.approx(plain.output_scale_, rel=0.03)
    assert repeated.score(X[300:], Y[300:]) == pytest.approx(plain.score(X[300:], Y[300:]), abs=0.05)


def test_repeats_under_the_iterative_solver(tmp_path):
    rows = REPEATS["twice"]
    model = wl.GPRegressor(MLP, store=tmp_path / "k.zarr", memory=8e6).fit(X[rows], Y[rows])
    assert model.log_marginal_likelihood_ is None and 0.2 < model.noise_ < 0.8


def test_repeated_measurements_still_tell_the_noise():
    x = np.linspace(-1, 1, 5).repeat(40)[:, None]
    model = wl.GPRegressor(MLP).fit(x, np.sin(3 * x[:, 0]) + 0.1 * np.random.default_rng(0).normal(size=200))
    assert model.predict(x[:1], return_std=True)[1] == pytest.approx(0.1, rel=0.15)


@pytest.mark.parametrize("copies", [2, "random"])
def test_confidence_matches_accuracy(copies):
    rng = np.random.default_rng(0)
    y = rng.integers(10, size=2400)
    x = rng.normal(size=(2400, 30)) + 0.25 * rng.normal(size=(10, 30))[y]
    rows = np.arange(400).repeat(rng.integers(1, 5, 400) if copies == "random" else copies)
    model = wl.GPClassifier(MLP).fit(x[rows], y[rows])
    assert model.predict_proba(x[400:]).max(1).mean() == pytest.approx(model.score(x[400:], y[400:]), abs=0.05)


def test_leaving_out_a_group_matches_refitting():
    groups = np.array([0, 1, 2, 0, 3, 4, 0, 2, 5])
    gram, y = wl.kernel(MLP, X[groups]), Y[:9]
    predicted = Spectrum(gram).leave_one_out(y[:, None], np.array([0.01]), groups).ravel()
    for group, prediction in enumerate(predicted):
        rest = groups != group
        noisy = gram[np.ix_(rest, rest)] + 0.01 * gram.diagonal().mean() * np.eye(rest.sum())
        assert prediction == pytest.approx(gram[rest.argmin(), rest] @ np.linalg.solve(noisy, y[rest]))


@pytest.mark.parametrize("basis", [None, np.array([0, 1, 4])])
def test_leaving_out_parts_matches_refitting(basis):
    groups = np.array([0, 1, 2, 0, 3, 4, 0, 2, 5])
    parts = [np.array([4, 0]), np.array([1, 5, 2]), np.array([3])]
    gram, y = wl.kernel(MLP, X[groups]), Y[:9]
    solver = Spectrum(gram)
    if basis is not None:
        solver = InducingPoints.of_kernel(gram[:, basis].__getitem__, 9, basis)
        gram = gram[:, basis] @ np.linalg.solve(gram[np.ix_(basis, basis)], gram[basis])
    predicted = solver.leave_parts_out(y[:, None], 0.01, groups, parts)[groups, 0]
    for part in parts:
        out = np.isin(groups, part)
        noisy = gram[np.ix_(~out, ~out)] + 0.01 * solver.unit * np.eye((~out).sum())
        np.testing.assert_allclose(predicted[out], gram[np.ix_(out, ~out)] @ np.linalg.solve(noisy, y[~out]))


def test_copies_do_not_shrink_the_output_scale_at_a_given_noise(digits):
    x, y = digits[0][:60], np.random.default_rng(0).normal(size=60)
    once, often = (wl.GPRegressor(MLP, noise=0.01).fit(x.repeat(n, 0), y.repeat(n)) for n in (1, 10))
    np.testing.assert_allclose(often.output_scale_, once.output_scale_, rtol=1e-6)


def test_near_copies_get_a_warning(digits, recwarn):
    x, y = digits[0][:60].repeat(3, 0), digits[1][:60].repeat(3)
    wl.GPClassifier(MLP).fit(x, y)
    wl.GPRegressor(MLP).fit(np.random.default_rng(0).normal(size=(500, 1)), np.arange(500))
    assert not recwarn
    with pytest.warns(UserWarning, match="100% of the images have a near copy"):
        wl.GPClassifier(MLP).fit(x + 1e-5 * np.random.default_rng(0).normal(size=x.shape), y)
