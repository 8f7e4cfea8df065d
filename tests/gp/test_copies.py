"""Repeated rows, bootstrap samples, altered copies, and declared groups."""

import itertools

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_diabetes, load_wine, make_blobs

import widelimit as wl
from widelimit.gp import copies, neighbours
from widelimit.gp.solvers.choice import solver_for_matrix

from photographs import ALTERATIONS, people, photographs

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


@pytest.mark.slow
@pytest.mark.parametrize("copies", [2, "random"])
def test_confidence_matches_accuracy(copies):
    rng = np.random.default_rng(0)
    y = rng.integers(10, size=2400)
    x = rng.normal(size=(2400, 30)) + 0.25 * rng.normal(size=(10, 30))[y]
    rows = np.arange(400).repeat(rng.integers(1, 5, 400) if copies == "random" else copies)
    model = wl.GPClassifier(MLP).fit(x[rows], y[rows])
    assert model.predict_proba(x[400:]).max(1).mean() == pytest.approx(model.score(x[400:], y[400:]), abs=0.05)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("basis", [None, np.arange(0, 90, 2), np.arange(4)], ids=["exact", "inducing", "few inducing"])
def test_holding_out_a_group_matches_refitting(basis, intercept):
    groups = np.random.default_rng(0).permutation(np.repeat(np.arange(9), [1, 1, 2, 2, 3, 5, 6, 35, 35]))
    gram, y, noises = wl.kernel(MLP, X[:90]), np.c_[Y[:90], X[90:180, 0]] / 100, np.array([0.01, 1.0])
    solver = solver_for_matrix(gram if basis is None else gram[:, basis], basis)
    if basis is not None:
        gram = gram[:, basis] @ np.linalg.solve(gram[np.ix_(basis, basis)], gram[basis])
    found = solver.held_out(y, noises, groups, np.ones(90) if intercept else None)
    for (index, noise), group in itertools.product(enumerate(noises), range(9)):
        out = groups == group
        prior = gram + noise * solver.unit * np.eye(90) + 1e6 * intercept
        weights = np.linalg.solve(prior[np.ix_(~out, ~out)], prior[np.ix_(~out, out)]).T
        variances = (prior[np.ix_(out, out)] - weights @ prior[np.ix_(~out, out)]).diagonal()
        np.testing.assert_allclose(found.errors[out, index], y[out] - weights @ y[~out], atol=1e-5)
        np.testing.assert_allclose(found.variances[out, index] * solver.unit, variances, rtol=1e-5)


def test_copies_do_not_shrink_the_output_scale_at_a_given_noise(digits):
    x, y = digits[0][:60], np.random.default_rng(0).normal(size=60)
    once, often = (wl.GPRegressor(MLP, noise=0.01).fit(x.repeat(n, 0), y.repeat(n)) for n in (1, 10))
    np.testing.assert_allclose(often.output_scale_, once.output_scale_, rtol=1e-6)


every_alteration = pytest.mark.parametrize("alter", ALTERATIONS.values(), ids=ALTERATIONS)


@every_alteration
def test_altered_copies_are_found(alter):
    x, y = photographs(100)
    originals = copies.originals_of(np.concatenate([x, alter(x)]), np.tile(y, 2), True)
    assert np.mean(originals[:100] == originals[100:]) >= 0.95 and len(set(originals[:100])) >= 97


def test_copies_are_found_across_the_cells_of_a_large_set(monkeypatch):
    monkeypatch.setattr(neighbours, "LARGEST_WHOLE", 0)
    monkeypatch.setattr(neighbours, "LARGEST_CELL", 128)
    x, y = photographs(600)
    altered = ALTERATIONS["noisier"](ALTERATIONS["mirrored"](x))
    originals = copies.originals_of(np.concatenate([x, altered]), np.tile(y, 2), True)
    assert np.mean(originals[:600] == originals[600:]) > 0.98


def test_many_copies_of_each_original_are_found():
    x, y = photographs(12)
    originals = copies.originals_of(ALTERATIONS["noisier"](x.repeat(40, 0)), y.repeat(40) % 2, True)
    np.testing.assert_array_equal(originals, np.arange(12).repeat(40))


@pytest.mark.parametrize("each", [3, 4, 9, 14])
def test_noisy_copies_are_found_in_a_set_of_few_originals(each):
    x, _ = photographs(30)
    noisy = x.repeat(each, 0) + np.random.default_rng(0).normal(0, 0.08, (30 * each, *x.shape[1:]))
    originals = copies.originals_of(noisy, np.arange(30).repeat(each) % 10, True)
    assert 30 <= originals.max() + 1 <= 33


def test_copies_whose_targets_were_jittered_are_found():
    rng = np.random.default_rng(0)
    x, y = X[:100].repeat(3, 0) + rng.normal(0, 0.02, (300, 10)), Y[:100].repeat(3) + rng.normal(0, 1, 300)
    originals = copies.originals_of(x, y)
    assert len(np.unique(originals[::3])) == 100  # no two patients are joined
    assert len(x) - len(np.unique(originals)) >= 0.95 * 200


def test_rows_that_share_a_dominant_column_are_no_copies():
    rng = np.random.default_rng(0)
    x = np.column_stack([100 * rng.integers(10, size=1000), rng.normal(size=(1000, 3))])
    assert copies.found_groups(x, x[:, 0] + x[:, 1], False).copies <= 10


def test_clean_sets_have_hardly_any_copies(digits):
    line = np.random.default_rng(0).normal(size=(500, 1))
    tight_classes = make_blobs(60, 50, centers=10, cluster_std=0.01, random_state=0)
    blobs = [make_blobs(200, 10, centers=5, cluster_std=spread, random_state=0) for spread in (0.5, 0.7, 1)]
    for x, y in [digits, photographs(500), load_wine(return_X_y=True), (line, line[:, 0] > 0), tight_classes, *blobs]:
        assert copies.found_groups(x, y, True).copies <= 0.01 * len(x)


@pytest.mark.slow
@every_alteration
@pytest.mark.parametrize("invariance", [None, "flip"])
@pytest.mark.filterwarnings("ignore:the model is not clearly better")
def test_copies_do_not_inflate_the_stated_accuracy(alter, invariance):
    x, y = photographs(700)
    plain = wl.AutoGP(MLP, invariance=invariance).fit(x[:100], y[:100])
    model = wl.AutoGP(MLP, invariance=invariance).fit(np.concatenate([x[:100], alter(x[:100])]), np.tile(y[:100], 2))
    accuracy = model.score(x[100:], y[100:])
    assert accuracy < 0.7 and abs(model.expected_.value - accuracy) < 2 * model.expected_.standard_error
    assert accuracy > plain.score(x[100:], y[100:]) - 0.05


@pytest.mark.slow
def test_a_search_trains_on_one_sharp_copy_that_faces_each_way():
    x, y = photographs(50)
    blurred = gaussian_filter(x, (0, 0, 1.6, 1.6))
    everything = np.concatenate([blurred, x, ALTERATIONS["brighter"](x), x[..., ::-1]])
    originals = np.tile(np.arange(50), 4)
    assert copies.without_spare_copies(everything, np.tile(y, 4), originals).tolist() == [
        *range(50, 100),
        *range(150, 200),
    ]
    assert len(copies.without_spare_copies(everything, np.arange(200), originals)) == 200
    plain, doubled = (wl.AutoGP(seconds=1).fit(*each) for each in [(x, y), (everything[50:150], np.tile(y, 2))])
    assert (doubled.choice_, doubled.expected_, doubled.copies_) == (plain.choice_, plain.expected_, 50)


def test_mirror_images_leave_the_classifiers_noise_and_confidence():
    x, y = photographs(400)
    plain = wl.GPClassifier(MLP, invariance="flip").fit(x[:100], y[:100])
    both = wl.GPClassifier(MLP, invariance="flip").fit(
        np.concatenate([x[:100], x[:100, ..., ::-1]]), np.tile(y[:100], 2)
    )
    assert both.noise_ == pytest.approx(2 * plain.noise_, rel=0.2)  # as each image now counts twice
    confidence = plain.predict_proba(x[100:]).max(1).mean()
    assert both.predict_proba(x[100:]).max(1).mean() == pytest.approx(confidence, abs=0.02)


@pytest.mark.parametrize("estimator", [wl.GPRegressor, wl.AutoGP])
def test_a_regression_with_mirror_images_is_as_without_them(estimator):
    x, y = photographs(500)
    y = y + np.random.default_rng(0).normal(size=500)
    plain = estimator(MLP, invariance="flip").fit(x[:100], y[:100])
    both = estimator(MLP, invariance="flip").fit(np.concatenate([x[:100], x[:100, ..., ::-1]]), np.tile(y[:100], 2))
    mean, deviation = both.predict(x[100:], return_std=True)
    np.testing.assert_allclose((mean, deviation), plain.predict(x[100:], return_std=True), rtol=1e-3)
    assert np.mean(abs(mean - y[100:]) < 1.96 * deviation) > 0.9
    if estimator is wl.AutoGP:
        assert both.expected_.value == pytest.approx(plain.expected_.value, rel=1e-3)


def test_a_sweep_holds_copies_and_groups_together():
    x, y = photographs(60)
    net = wl.Network(wl.Conv(3), wl.ReLU(), wl.Dense())
    options = {"lengthscales": [2], "sizes": [120]}
    result = wl.sweep(net, np.concatenate([x, ALTERATIONS["noisier"](x)]), np.tile(y, 2), **options)
    assert result.best(120).accuracy < 0.7 and result.copies == 60
    x, y, person = people(20, 6)
    plain, grouped = (wl.sweep(net, x, y, groups=each, **options).best(120).accuracy for each in (None, person))
    assert grouped < plain - 0.1


@pytest.mark.parametrize("inducing", [None, 100])
def test_with_groups_the_stated_accuracy_holds_for_new_people(inducing):
    x, y, person = people(232, 6)
    old = person < 32
    plain = wl.AutoGP(MLP, inducing=inducing).fit(x[old], y[old])
    model = wl.AutoGP(MLP, inducing=inducing).fit(x[old], y[old], groups=[f"p{each}" for each in person[old]])
    accuracy = model.score(x[~old], y[~old])
    assert plain.expected_.value > accuracy + 0.1 and "same people" in plain.expected_.holds_for
    assert abs(model.expected_.value - accuracy) < min(2 * model.expected_.standard_error, 0.1)
    assert "new groups" in model.expected_.holds_for and model.unfamiliar(x[~old]).mean() < 0.03
    assert model.predict_proba(x[~old]).max(1).mean() == pytest.approx(accuracy, abs=0.1)


@pytest.mark.slow
def test_with_groups_the_intervals_hold_for_new_people():
    x, y, person = people(240, 6)
    y = y + np.random.default_rng(0).normal(size=240)[person] + 0.01 * np.random.default_rng(1).normal(size=len(y))

    def coverage(old, are_declared):
        model = wl.GPRegressor(MLP).fit(x[old], y[old], groups=person[old] if are_declared else None)
        mean, deviation = model.predict(x[~old], return_std=True)
        return np.mean(abs(mean - y[~old]) < 1.96 * deviation)

    plain, grouped = (np.mean([coverage(person // 40 == part, each) for part in range(6)]) for each in (False, True))
    assert plain < 0.85 and 0.92 < grouped < 0.98


@pytest.mark.parametrize(
    ("groups", "message"),
    [([1, 2], "each of the 12 items"), ([1] * 12, "one group"), ([1, 2, None] * 4, r"groups\[2\]: it is missing")],
)
@pytest.mark.parametrize("estimator", [wl.GPClassifier, wl.GPRegressor, wl.AutoGP])
def test_bad_groups(estimator, groups, message):
    with pytest.raises(wl.InputError, match=message):
        estimator(MLP).fit(X[:12], [0, 1] * 6, groups=groups)
