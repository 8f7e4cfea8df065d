"""`AutoGP` among scikit-learn's tools, on data frames, and on data whose fault it must name."""

import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_iris, load_wine
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import widelimit as wl

MLP = wl.Network(wl.Dense(weight_var=2, bias_var=0.1), wl.ReLU(), wl.Dense())
every_estimator = pytest.mark.parametrize(
    "estimator", [wl.AutoGP(seconds=1), wl.GPClassifier(MLP), wl.GPRegressor(MLP)]
)


@pytest.mark.slow
@parametrize_with_checks([wl.AutoGP(seconds=0.5, task=task) for task in (None, "classification", "regression")])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("scoring", [None, "accuracy"])
def test_cross_validation_on_sorted_classes(scoring):
    assert cross_val_score(wl.AutoGP(seconds=1), *load_iris(return_X_y=True), cv=3, scoring=scoring).mean() > 0.96


def test_cross_validation_of_a_regression():
    x, y = load_diabetes(return_X_y=True)
    assert cross_val_score(wl.AutoGP(seconds=1), x, y + 0.5, cv=3, scoring="r2").mean() > 0.45


@every_estimator
def test_a_data_frame_is_matched_by_name(estimator, tmp_path):
    x, y = load_wine(return_X_y=True, as_frame=True)
    expected = estimator.fit(x, y).predict(x)
    estimator.save(tmp_path / "model.npz")
    reordered = x[x.columns[::-1]].rename(columns=str.upper).assign(note="none")
    for model in (estimator, type(estimator).load(tmp_path / "model.npz"), wl.AutoGP.load(tmp_path / "model.npz")):
        assert model.n_features_in_ == 13 and list(model.feature_names_in_) == list(x.columns)
        np.testing.assert_allclose(model.predict(reordered), expected)
        with pytest.raises(wl.InputError, match=r"lacks the training columns \['hue'\].*'colour'"):
            model.predict(x.rename(columns={"hue": "colour"}))


def test_a_stand_in_for_a_missing_value_is_named():
    x, y = load_wine(return_X_y=True, as_frame=True)
    x.loc[7, "hue"] = -99999
    with pytest.warns(UserWarning, match=r"number 7 \(from 0\) holds -99999 in column 'hue'"):
        wl.AutoGP(seconds=1).fit(x, y)


@pytest.mark.slow
def test_detail_that_was_averaged_away_is_named():
    rng = np.random.default_rng(0)
    y = np.arange(60) % 2
    x = np.sin((2.0 + 0.3 * y[:, None, None]) * np.arange(8000) + rng.uniform(0, 7, (60, 1, 1)))
    with pytest.warns(UserWarning, match="not clearly better.*1x8000 values were averaged to"):
        wl.AutoGP(seconds=1).fit(x + rng.normal(size=x.shape), y)


@pytest.mark.slow
@every_estimator
@pytest.mark.parametrize("first", [0, 400])
def test_numbered_columns_are_matched_by_name(estimator, first, tmp_path):
    named, y = load_wine(return_X_y=True, as_frame=True)
    x = named.set_axis(range(first, first + 13), axis=1)
    expected = estimator.fit(x, y).predict(x)
    estimator.save(tmp_path / "model.npz")
    for model in (estimator, type(estimator).load(tmp_path / "model.npz"), wl.AutoGP.load(tmp_path / "model.npz")):
        for new in (x[x.columns[::-1]], x.to_numpy(), x if first else named):
            np.testing.assert_allclose(model.predict(new), expected)
        with pytest.raises(wl.InputError, match="lacks the training columns"):
            model.predict(x.rename(columns={first: 99}))


@pytest.mark.slow
@every_estimator
@pytest.mark.parametrize("shape", [(12,), (1, 6, 6)])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_booleans_are_zeros_and_ones(estimator, shape, tmp_path):
    x = np.random.default_rng(0).random((80, *shape)) > 0.5
    estimator.fit(x, x.reshape(80, -1)[:, 0].astype(int)).save(tmp_path / "model.npz")
    for model in (estimator, type(estimator).load(tmp_path / "model.npz"), wl.AutoGP.load(tmp_path / "model.npz")):
        for new in (x, np.ones_like(x[:2])):
            np.testing.assert_allclose(model.predict(new), estimator.predict(new.astype(float)), atol=1e-9)
            np.testing.assert_array_equal(model.unfamiliar(new), estimator.unfamiliar(new.astype(float)))


@every_estimator
def test_saving_replaces_only_a_model(estimator, tmp_path):
    x, y = load_iris(return_X_y=True)
    np.savez(tmp_path / "mine.npz", x=x)
    with pytest.raises(wl.InputError, match="left as it is"):
        estimator.fit(x, y).save(tmp_path / "mine.npz")
    assert list(np.load(tmp_path / "mine.npz")) == ["x"]
    for _ in range(2):
        estimator.save(tmp_path / "model.npz")


def test_groups_of_one_claim_no_more_than_no_groups():
    x, y = load_iris(return_X_y=True)  # two of its rows are equal
    model = wl.AutoGP(net=MLP)
    assert model.fit(x, y, groups=np.arange(150)).expected_.holds_for == model.fit(x, y).expected_.holds_for
    assert "new groups" in model.fit(x, y, groups=np.arange(150) // 2).expected_.holds_for


def test_constant_rows_are_refused():
    with pytest.raises(wl.InputError, match="every column is constant"):
        wl.AutoGP(seconds=1).fit(np.ones((30, 4)), np.arange(30) % 2)
