"""Predicted errors against those of real subsets."""

import numpy as np
import pytest

import widelimit as wl

NET = wl.Network(wl.Dense(weight_var=2), wl.ReLU(), wl.Dense())


@pytest.fixture(scope="module")
def task(digits):
    return wl.kernel(NET, digits[0]), np.eye(10)[digits[1]] - 0.1


@pytest.mark.parametrize("noise", [1e-6, 0.1])
def test_the_predicted_error_is_that_of_the_regressor(task, noise):
    kernel, y = task
    rng = np.random.default_rng(0)

    def measured(size):
        known, new = np.split(rng.permutation(len(y)), [size])
        model = wl.GPRegressor("precomputed", noise=noise, intercept=False).fit(kernel[np.ix_(known, known)], y[known])
        return np.mean((model.predict(kernel[np.ix_(new, known)]) - y[new]) ** 2)

    sizes = [30, 120, 500, 1000]
    expected = [np.mean([measured(size) for _ in range(1000 // size)]) for size in sizes]
    assert wl.spectrum(kernel[:500, :500], y[:500]).error_at(sizes, noise=noise) == pytest.approx(expected, rel=0.15)


def test_least_squares_has_its_closed_form():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 40))
    found = wl.spectrum(x @ x.T, x.sum(1) / 40**0.5 + rng.normal(size=1000))
    below, above = 1 + 1 / 2 + 20 / (40 - 20 - 1), 1 + 40 / (100 - 40 - 1)  # on either side of the double descent
    assert found.error_at([20, 100], noise=0) == pytest.approx([below, above], rel=0.1)


def test_eigenvalues_and_alignment():
    found = wl.spectrum(np.diag([4.0, 16.0, 8.0, 0.0]), [1.0, 2.0, 0.0, -1.0])
    assert found.eigenvalues == pytest.approx([4, 2, 1, 0])
    assert found.alignment == pytest.approx([4 / 6, 4 / 6, 5 / 6, 1])
    assert np.ndim(found.error_at(2)) == 0


def test_labels_become_one_hot_targets(task, digits):
    kernel, y, labels = task[0][:60, :60], task[1][:60], digits[1][:60]
    expected = wl.spectrum(kernel, y).error_at(30)
    assert wl.spectrum(kernel, labels.astype(str)).error_at(30) == pytest.approx(expected)
    assert wl.spectrum(kernel, labels, task="classification").error_at(30) == pytest.approx(expected)


def test_copies_do_not_flatter(task):
    rows = np.repeat(np.arange(60), 2)
    once, twice = (wl.spectrum(task[0][np.ix_(each, each)], task[1][each]) for each in (rows[::2], rows))
    assert twice.error_at(120, noise=1e-6) == pytest.approx(once.error_at(60, noise=1e-6), rel=1e-3)
    assert twice.error_at(120) == pytest.approx(once.error_at(60), rel=0.1)


def test_it_says_where_it_is_not_trusted(task):
    found = wl.spectrum(task[0][:60, :60], task[1][:60])
    with pytest.warns(UserWarning, match="beyond 120"):
        assert found.error_at(1000) < found.error_at(120)
    with pytest.raises(wl.InputError, match="sizes"):
        found.error_at([0])


@pytest.mark.parametrize(
    ("kernel", "y", "message"),
    [
        (NET, np.ones(4), "square matrix"),
        (np.ones((4, 5)), np.ones(4), "square matrix"),
        (1 - np.eye(4), np.ones(4), "negative eigenvalues"),
        (np.eye(4), np.ones(5), "expected shape"),
        (np.eye(4), np.zeros(4), "nothing to learn"),
    ],
)
def test_bad_input(kernel, y, message):
    with pytest.raises(wl.InputError, match=message):
        wl.spectrum(kernel, y)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["classification", "regression"])
def test_fit_foresees_what_twice_the_data_gains(digits, kind):
    x, y = digits

    def fitted(rows):
        return wl.AutoGP(NET, task=kind, whiten=False, invariance=None).fit(x[rows], y[rows])

    def error(value):
        return 1 - value if kind == "classification" else value

    halves = [fitted(slice(start, start + 200)).expected_ for start in range(0, 1600, 200)]
    now, foreseen = (
        np.mean([error(getattr(each, name)) for each in halves]) for name in ("value", "with_twice_the_data")
    )
    real = np.mean([error(fitted(slice(start, start + 400)).expected_.value) for start in range(0, 1600, 400)])
    assert abs(foreseen - real) < 0.4 * (now - real)


def test_fit_foresees_nothing_with_groups_and_keeps_the_figure_in_its_file(digits, tmp_path):
    x, y = digits[0][:80], digits[1][:80] % 2
    assert wl.AutoGP(NET).fit(x, y, groups=np.arange(80) // 4).expected_.with_twice_the_data is None
    model = wl.AutoGP(NET).fit(x, y)
    model.save(tmp_path / "model.npz")
    assert wl.AutoGP.load(tmp_path / "model.npz").expected_.with_twice_the_data > model.expected_.value
