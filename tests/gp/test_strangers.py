"""Items that are unlike the training data."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.model_selection import KFold

import widelimit as wl
from widelimit.gp.auto.preparation import resampled
from widelimit.gp.familiarity import faded

from photographs import ALTERATIONS, photographs

MLP = wl.Network(wl.Dense(weight_var=2, bias_var=0.1), wl.ReLU(), wl.Dense())
pytestmark = pytest.mark.filterwarnings("ignore:most of these images are unlike")
CLASSIFIERS = {
    "exact": lambda: wl.GPClassifier(MLP),
    "inducing": lambda: wl.GPClassifier(MLP, inducing=150),
    "automatic": lambda: wl.AutoGP(MLP),
    "whitened": lambda: wl.AutoGP(MLP, whiten=True),
}


def strangers():
    return {
        "black": np.zeros((1, 1, 8, 8)),
        "white": np.ones((1, 1, 8, 8)),
        "noise": np.random.default_rng(0).random((100, 1, 8, 8)),
        "another set": resampled(photographs(100)[0][:, :1], (8, 8)),
    }


@pytest.mark.slow
@pytest.mark.parametrize("make", CLASSIFIERS.values(), ids=CLASSIFIERS)
def test_strangers_are_marked_and_not_believed(make, digits, tmp_path):
    x, y = digits
    make().fit(x[:300], y[:300]).save(tmp_path / "model.npz")
    model = type(make()).load(tmp_path / "model.npz")
    for name, images in strangers().items():
        assert model.predict_proba(images).max(1).mean() < 0.2, name
        assert model.unfamiliar(images).mean() >= 0.9, name
    probabilities = model.predict_proba(x[300:])
    assert model.unfamiliar(x[300:]).mean() <= 0.03
    assert probabilities.max(1).mean() == pytest.approx(model.score(x[300:], y[300:]), abs=0.025)
    np.testing.assert_array_equal(probabilities.argmax(1), model.predict(x[300:]))


def test_images_on_another_scale(digits):
    x, y = digits
    plain, whitened = (wl.AutoGP(MLP, whiten=each).fit(x[:300], y[:300]) for each in (False, True))
    with pytest.warns(UserWarning, match="unlike the training ones.*reach about 0.0625"):
        assert plain.predict_proba(x[300:400] / 16).max() < 0.2
    np.testing.assert_allclose(whitened.predict_proba(x[300:400] / 16), whitened.predict_proba(x[300:400]))
    np.testing.assert_allclose(plain.predict_proba(x[300:400] * 255), plain.predict_proba(x[300:400]))


@pytest.mark.slow
@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
@pytest.mark.parametrize("estimator", [wl.GPRegressor, wl.AutoGP])
def test_any_column_in_other_units_is_marked(load, estimator):
    x, y = load(return_X_y=True)
    gains = np.vstack([np.ones(x.shape[1]), np.where(np.eye(x.shape[1]), 1 / 18, 1)])
    marked = []
    for train, test in KFold(4, shuffle=True, random_state=0).split(x):
        model = estimator(MLP).fit(x[train], y[train])
        marked.append([model.unfamiliar(x[test] * each).mean() for each in gains])
    unchanged, *by_column = np.mean(marked, axis=0)
    assert unchanged <= 0.03 and np.mean(by_column) >= 0.95
    assert min(np.compress(x.max(0) < 12 * x.min(0), by_column)) >= 0.9  # wider ones still overlap with what they were


def test_the_warning_names_the_column():
    x, y = load_wine(return_X_y=True, as_frame=True)
    with pytest.warns(UserWarning, match="column 'magnesium'"):
        wl.AutoGP(seconds=1).fit(x, y).predict(x.assign(magnesium=x.magnesium / 18))


def test_copies_do_not_make_new_images_strange():
    x, y = photographs(500)
    model = wl.GPClassifier(MLP).fit(ALTERATIONS["noisier"](x[:100].repeat(5, 0)), y[:100].repeat(5))
    assert model.unfamiliar(ALTERATIONS["noisier"](x[100:])).mean() <= 0.03


def test_probabilities_fall_to_the_shares_but_keep_their_class():
    sure = np.array([[0.99, 0.01], [0.99, 0.01], [0.01, 0.99]])
    found = faded(sure, np.array([1.0, 50, 50]), np.array([0.8, 0.2]))
    np.testing.assert_allclose(found, [[0.99, 0.01], [0.8, 0.2], [0.5, 0.5]], atol=1e-3)
    np.testing.assert_array_equal(found.argmax(1), [0, 0, 1])
