"""Any kernel can predict: against scikit-learn's own Gaussian process, and against the same network's images."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.model_selection import cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

import widelimit as wl

NET = wl.Network(wl.Dense(weight_var=2, bias_var=1), wl.ReLU(), wl.Dense(bias_var=0.1))
X, NEW = np.split(np.random.default_rng(0).normal(size=(46, 3)), [40])
Y = np.sin(X @ [1, -1, 0.5]) + 0.2 * np.random.default_rng(1).normal(size=40)
GRAM, CROSS, OWN = RBF()(X), RBF()(NEW, X), RBF()(NEW)


NO_KERNELS = {  # what these checks give as X is refused, and rightly
    "check_positive_only_tag_during_fit": "a kernel less its mean has negative eigenvalues",
    "check_estimators_dtypes": "so has one that is rounded to whole numbers",
    "check_decision_proba_consistency": "it gives features",
}


@pytest.mark.slow
@parametrize_with_checks(
    [wl.GPClassifier("precomputed"), wl.GPRegressor("precomputed")], expected_failed_checks=lambda _: NO_KERNELS
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_a_foreign_kernel_gives_scikit_learns_posterior(tmp_path):
    mean, covariance = (
        GaussianProcessRegressor(RBF(), alpha=0.1, optimizer=None).fit(X, Y).predict(NEW, return_cov=True)
    )
    fitted = wl.GPRegressor("precomputed", noise=0.1, output_scale=1).fit(GRAM, Y)
    fitted.save(tmp_path / "model.npz")
    for model in (fitted, wl.GPRegressor.load(tmp_path / "model.npz")):
        np.testing.assert_allclose(model.predict(CROSS), mean)
        deviation = model.predict(CROSS, return_std=True, include_noise=False, diagonal=1.0)[1]
        np.testing.assert_allclose(deviation**2, covariance.diagonal())
        found = model.predict(CROSS, return_cov=True, include_noise=False, test_kernel=OWN)[1]
        np.testing.assert_allclose(found, covariance, atol=1e-12)
    with pytest.raises(wl.InputError, match=r"precomputed.*GPRegressor\.load"):
        wl.AutoGP.load(tmp_path / "model.npz")


@pytest.mark.parametrize("options", [{}, {"inducing": 12}, {"intercept": True}])
def test_a_networks_matrix_regresses_as_its_images_do(options):
    extra = {"groups": np.arange(40) // 2, "noise_variance": np.linspace(0.01, 0.1, 40)}
    given = wl.GPRegressor("precomputed", **options).fit(wl.kernel(NET, X), Y, **extra)
    own = wl.GPRegressor(NET, **options).fit(X, Y, **extra)
    cross = wl.kernel(NET, NEW, X)
    found = given.predict(cross, return_std=True, diagonal=wl.kernel_diagonal(NET, NEW))
    np.testing.assert_allclose(found, own.predict(NEW, return_std=True), rtol=1e-6)
    draws = given.sample_y(cross, 3, test_kernel=wl.kernel(NET, NEW))
    np.testing.assert_allclose(draws, own.sample_y(NEW, 3), rtol=1e-5)


def test_a_networks_matrix_classifies_as_its_images_do(tmp_path):
    x, labels = np.concatenate([X, X[:4]]), np.where(np.r_[Y, Y[:4]] > 0, "up", "down")
    given = wl.GPClassifier("precomputed").fit(wl.store_gram(tmp_path / "k.zarr", NET, x), labels)
    own = wl.GPClassifier(NET).fit(x, labels)
    assert (given.copies_, given.noise_) == (4, own.noise_)
    np.testing.assert_allclose(given.predict_proba(wl.kernel(NET, X[:9], x)), own.predict_proba(X[:9]), rtol=1e-6)
    folds = cross_val_predict(wl.GPClassifier("precomputed"), wl.kernel(NET, x), labels, cv=3)
    np.testing.assert_array_equal(folds, cross_val_predict(wl.GPClassifier(NET), x, labels, cv=3))


@pytest.mark.parametrize("kind", ["nngp", "ntk"])
def test_gradient_flow_on_matrices(kind):
    def second(*images):
        return {"nngp": wl.kernel(NET, *images)} if kind == "ntk" else {}

    given = wl.GradientFlow("precomputed", wl.kernel(NET, X, kind=kind), Y, kind=kind, learning_rate=0.1, **second(X))
    own = wl.GradientFlow(NET, X, Y, kind=kind, learning_rate=0.1)
    cross, times = wl.kernel(NET, NEW, X, kind=kind), [1.0, 30.0]
    found = given.predict(cross, times, test_kernel=wl.kernel(NET, NEW), **second(NEW, X))
    expected = own.predict(NEW, times)
    np.testing.assert_allclose(found.mean, expected.mean, rtol=1e-6)
    np.testing.assert_allclose(found.covariance, expected.covariance, rtol=1e-6)
    curves = given.learning_curves(times, cross, NEW[:, 0], diagonal=wl.kernel_diagonal(NET, NEW), **second(NEW, X))
    for name, losses in vars(own.learning_curves(times, NEW, NEW[:, 0])).items():
        np.testing.assert_allclose(getattr(curves, name), losses, rtol=1e-6)


def test_one_matrix_gives_the_mean_and_no_covariance():
    flow = wl.GradientFlow("precomputed", GRAM, Y)
    assert flow.predict(CROSS).covariance is None and flow.predict().covariance is None
    np.testing.assert_allclose(flow.predict(CROSS).mean, CROSS @ np.linalg.solve(GRAM, Y), rtol=1e-6)
    curves = flow.learning_curves([1, 2], CROSS, NEW[:, 0])
    assert curves.train is curves.test is None and len(curves.plot().axes[0].lines) == 2


@pytest.mark.parametrize(
    "names", [np.arange(40)[::-1], [f"item {each}" for each in range(40)]], ids=["numbers", "text"]
)
def test_a_data_frames_columns_are_never_read_in_another_order(names):
    gram, cross = (pd.DataFrame(each, columns=names) for each in (GRAM, CROSS))
    model, flow = wl.GPRegressor("precomputed").fit(gram, Y), wl.GradientFlow("precomputed", gram, Y)
    np.testing.assert_allclose(model.predict(cross), regressor().predict(CROSS))
    np.testing.assert_allclose(flow.predict(cross).mean, flow.predict(CROSS).mean)
    for predict, unclear in itertools.product(
        [model.predict, flow.predict], [cross.iloc[:, ::-1], pd.DataFrame(CROSS)]
    ):
        with pytest.raises(wl.InputError, match="put them in that order"):
            predict(unclear)


def regressor(**options):
    return wl.GPRegressor("precomputed", **options).fit(GRAM, Y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wl.GPRegressor("precomputed").fit(X, Y), r"square kernel matrix.*\(40, 40\), got \(40, 3\)"),
        (lambda: wl.GPRegressor("precomputed").fit(1 - GRAM, Y), "distances are none"),
        (lambda: wl.GPRegressor("precomputed").fit(np.tril(GRAM), Y), "not symmetric"),
        (lambda: wl.GPRegressor("precomputed").fit(GRAM * np.nan, Y), "NaN"),
        (lambda: wl.GPRegressor("precompute").fit(GRAM, Y), "did you mean 'precomputed'"),
        (lambda: wl.GPRegressor("precomputed").fit(GRAM.diagonal(), Y), r"^[^\n]*np\.ix_[^\n]*$"),
        (lambda: wl.GPRegressor(RBF()).fit(X, Y), "takes 'precomputed' here"),
        (lambda: regressor(invariance="flip"), "invariance: it needs images"),
        (lambda: regressor().predict(CROSS.T), r"new items \(rows\).*expecting 40 features"),
        (lambda: regressor().predict(CROSS, return_std=True), "give `diagonal=`"),
        (lambda: regressor().predict(CROSS, return_std=True, diagonal=np.ones(5)), r"of shape \(6,\), got \(5,\)"),
        (lambda: regressor().predict(CROSS, return_std=True, diagonal=np.full(6, 0.01)), "of one kernel"),
        (lambda: regressor().predict(CROSS, return_cov=True, test_kernel=OWN / 100), "of one kernel"),
        (lambda: regressor().sample_y(CROSS), "give `test_kernel=`"),
        (lambda: regressor().unfamiliar(CROSS), "compares the items themselves"),
        (lambda: wl.GPRegressor(NET).fit(X, Y).predict(NEW, diagonal=np.ones(6)), "leave it out"),
        (lambda: wl.GradientFlow(NET, X, Y, nngp=GRAM), "leave it out"),
        (lambda: wl.GradientFlow("precomputed", GRAM, Y).predict(CROSS.T), r"\(40, 40\), got \(40, 6\)"),
        (lambda: wl.GradientFlow("precomputed", GRAM, Y).predict(CROSS, test_kernel=OWN), "give it to GradientFlow"),
        (lambda: wl.GradientFlow("precomputed", GRAM, Y, nngp=GRAM).predict(CROSS, nngp=CROSS), "`test_kernel=`"),
        (lambda: wl.AutoGP("precomputed").fit(GRAM, Y), "GPClassifier"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
