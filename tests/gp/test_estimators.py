import numpy as np
import pytest
import scipy.linalg
from scipy import stats
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import widelimit as wl
from widelimit.gp.solvers import spectrum
from widelimit.gp.solvers.spectrum import Spectrum

from damage import ends_cleanly, spoilt
from networks import FIXTURES, TABLE, mlp, relative_error

DENSE = wl.Network(wl.Dense(weight_var=2, bias_var=1), wl.ReLU(), wl.Dense(bias_var=0.1))
CNN = wl.preset("digits").with_readout(wl.Independent())


def noisy_wave(count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 3))
    return x, np.sin(x @ [1, -1, 0.5]) + 0.2 * rng.normal(size=count)


@pytest.mark.slow
@parametrize_with_checks([wl.GPClassifier(DENSE), wl.GPRegressor(DENSE), wl.ZCA(), wl.Whiten()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", ["nngp", "ntk"])
def test_regression_matches_the_textbook_formulas(kind):
    (x, y), new = noisy_wave(30), noisy_wave(5, seed=1)[0]
    model = wl.GPRegressor(DENSE, noise=0.1, kind=kind).fit(x, y)
    gram, cross = wl.kernel(DENSE, x, kind=kind), wl.kernel(DENSE, new, x, kind=kind)
    ridge = 0.1 * gram.diagonal().mean()
    inverse = np.linalg.inv(gram + ridge * np.eye(30))
    scale = y @ inverse @ y / 30
    latent = scale * (wl.kernel(DENSE, new, kind=kind) - cross @ inverse @ cross.T)
    mean, covariance = model.predict(new, return_cov=True, include_noise=False)
    np.testing.assert_allclose(mean, cross @ inverse @ y)
    np.testing.assert_allclose(covariance, latent, atol=1e-12)
    np.testing.assert_allclose(model.predict(new, return_std=True)[1] ** 2, latent.diagonal() + scale * ridge)
    prior = stats.multivariate_normal(cov=scale * (gram + ridge * np.eye(30)))
    assert model.log_marginal_likelihood_ == pytest.approx(prior.logpdf(y))
    draws = model.sample_y(new, 40_000, include_noise=False)
    assert relative_error(np.cov(draws), latent) < 0.03 and relative_error(draws.mean(1), mean) < 0.01


def test_the_fitted_noise_maximises_the_likelihood():
    x, y = noisy_wave(100)
    best = wl.GPRegressor(DENSE).fit(x, y)
    for factor in (0.9, 1.1):
        other = wl.GPRegressor(DENSE, noise=best.noise_ * factor).fit(x, y)
        assert other.log_marginal_likelihood_ < best.log_marginal_likelihood_


def test_ninety_percent_intervals_cover():
    model, (x, y) = wl.GPRegressor(DENSE).fit(*noisy_wave(500)), noisy_wave(2000, seed=1)
    mean, deviation = model.predict(x, return_std=True)
    assert 0.85 < np.mean(np.abs(y - mean) < stats.norm.ppf(0.95) * deviation) < 0.95


def test_leave_one_out_matches_refitting():
    x, y = noisy_wave(12)
    gram = wl.kernel(DENSE, x)
    predicted = y - Spectrum(gram).held_out(y[:, None], np.array([0.01]), np.arange(12)).errors.ravel()
    for i, rest in enumerate(~np.eye(12, dtype=bool)):
        noisy = gram[np.ix_(rest, rest)] + 0.01 * gram.diagonal().mean() * np.eye(11)
        assert predicted[i] == pytest.approx(gram[i, rest] @ np.linalg.solve(noisy, y[rest]))


def test_a_singular_kernel_without_noise():
    t = np.linspace(-1, 1, 200)
    with pytest.warns(UserWarning, match="jitter"):
        model = wl.GPRegressor(mlp(3), noise=0).fit(t[:, None], np.abs(t))
    mean, deviation = model.predict(t[:, None], return_std=True)
    assert 0 < model.jitter_ < 1e-9 and (deviation >= 0).all()
    np.testing.assert_allclose(mean, np.abs(t), atol=1e-6)


def test_interpolation_has_no_negative_variance():
    x, y = noisy_wave(40)
    model = wl.GPRegressor(DENSE, noise=0).fit(x, y)
    mean, deviation = model.predict(x, return_std=True)
    assert model.jitter_ == 0 and (deviation >= 0).all() and deviation.max() < 1e-4
    np.testing.assert_allclose(mean, y, atol=1e-7)


def test_scaling_the_targets_scales_the_prediction():
    (x, y), new = noisy_wave(50), noisy_wave(9, seed=1)[0]
    small, large = (wl.GPRegressor(DENSE).fit(x, factor * y).predict(new, return_std=True) for factor in (1, 1000))
    np.testing.assert_allclose(large, 1000 * np.array(small), rtol=1e-6)


def test_classifies_digits_with_any_labels_and_calibrated_probabilities(digits):
    x, labels = digits[0], np.array([f"={digit}" for digit in digits[1]])
    model = wl.GPClassifier(CNN).fit(x[:200], labels[:200])
    accuracy = model.score(x[200:], labels[200:])
    assert accuracy > 0.93
    assert model.predict_proba(x[200:]).max(1).mean() == pytest.approx(accuracy, abs=0.03)


@pytest.mark.slow
def test_pipeline_and_grid_search_on_flat_rows(digits):
    pipeline = make_pipeline(wl.ZCA(regularization=1), wl.GPClassifier(CNN, input_shape=(1, 8, 8)))
    blind = wl.Network(wl.GlobalAvgPool(), wl.Dense())
    search = GridSearchCV(pipeline, {"gpclassifier__net": [blind, CNN], "gpclassifier__kind": ["nngp", "ntk"]}, cv=3)
    search.fit(digits[0][:300].reshape(300, 64), digits[1][:300])
    assert search.best_params_["gpclassifier__net"] == CNN and search.best_score_ > 0.9


def test_predictions_keep_to_the_fitted_kernel():
    x, y = noisy_wave(10)
    model = wl.GPRegressor(DENSE).fit(x, y)
    expected = model.predict(x, return_std=True)
    np.testing.assert_array_equal(model.set_params(kind="ntk", net=mlp(2)).predict(x, return_std=True), expected)


def test_mismatches_are_explained(digits):
    x, y = digits[0][:20], digits[1][:20]
    with pytest.raises(wl.InputError, match=r"\(1, 4, 4\).*\(1, 8, 8\)"):
        wl.GPClassifier(CNN).fit(x, y).predict(x[:, :, :4, :4])
    with pytest.raises(wl.InputError, match="end the network in Dense"):
        wl.GPRegressor(TABLE["positions"].net).fit(TABLE["positions"].images(), [1, 2, 3])
    with pytest.raises(wl.InputError, match="give a store"):
        wl.GPClassifier(CNN, memory=1000).fit(x, y)


@pytest.mark.slow
def test_the_iterative_solver_agrees_with_cholesky(digits, tmp_path):
    x, y = digits[0][:600], digits[1][:600].astype(float)
    gram = wl.kernel(CNN, x)
    options = {"store": tmp_path / "k.zarr", "memory": gram.nbytes / 10}
    model = wl.GPRegressor(CNN, noise=1e-3, **options).fit(x, y)
    factor = scipy.linalg.cho_factor(gram + 1e-3 * gram.diagonal().mean() * np.eye(600))
    assert model.log_marginal_likelihood_ is None
    assert relative_error(model.weights_, scipy.linalg.cho_solve(factor, y[:, None])) < 1e-6
    exact = wl.GPRegressor(CNN, noise=1e-3).fit(x, y).predict(digits[0][-5:], return_std=True)
    np.testing.assert_allclose(model.predict(digits[0][-5:], return_std=True), exact, rtol=1e-6)
    assert wl.GPClassifier(CNN, **options).fit(x, digits[1][:600]).score(digits[0][600:], digits[1][600:]) > 0.96


@pytest.mark.parametrize("dtype", [str, object, int])
def test_save_and_load(dtype, digits, tmp_path):
    x, y = digits[0][:40], digits[1][:40].astype(str).astype(dtype)
    model = wl.GPClassifier(CNN, input_shape=(1, 8, 8), dtype=np.float32).fit(x, y)
    model.save(tmp_path / "model.npz")
    loaded = wl.GPClassifier.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.predict_proba(x), model.predict_proba(x))
    np.testing.assert_array_equal(loaded.predict(x), model.predict(x))
    with pytest.raises(wl.InputError, match="holds a GPClassifier"):
        wl.GPRegressor.load(tmp_path / "model.npz")
    (tmp_path / "model.npz").write_bytes((tmp_path / "model.npz").read_bytes()[:-500])
    with pytest.raises(wl.InputError, match="damaged"):
        wl.GPClassifier.load(tmp_path / "model.npz")


def test_format_1_loads():
    x, y = np.array([[0.0], [1.0], [3.0]]), np.array([1.0, -1.0, 2.0])
    regressor = wl.GPRegressor.load(FIXTURES / "regressor-format-1.npz")
    expected = wl.GPRegressor(DENSE, noise=0.1).fit(x, y).predict([[2.0]], return_std=True)
    np.testing.assert_allclose(regressor.predict([[2.0]], return_std=True), expected)
    assert wl.GPClassifier.load(FIXTURES / "classifier-format-1.npz").predict(x).tolist() == ["a", "b", "b"]


@pytest.mark.parametrize("repeated", [[], [0]])
def test_lone_classes_do_not_drive_the_noise_up(digits, repeated):
    firsts = np.unique(digits[1], return_index=True)[1]
    chosen = [*firsts, *(np.flatnonzero(digits[1] == label)[1] for label in repeated)]
    x, y = digits[0][chosen], digits[1][chosen]
    model = wl.GPClassifier(wl.preset("digits")).fit(x, y)
    assert model.noise_ < 0.01 and model.score(x, y) == 1


def test_targets_of_zero_keep_the_priors_scale():
    (x, y), far = noisy_wave(20), np.full((1, 3), 50.0)
    with pytest.warns(UserWarning, match="prior's stays"):
        model = wl.GPRegressor(DENSE, noise=1e-3).fit(x, 0 * y)
    gram, cross = wl.kernel(DENSE, x), wl.kernel(DENSE, far, x)
    explained = cross @ np.linalg.solve(gram + 1e-3 * gram.diagonal().mean() * np.eye(20), cross.T)
    deviation = model.predict(far, return_std=True, include_noise=False)[1]
    assert deviation**2 == pytest.approx((wl.kernel(DENSE, far) - explained).item())
    with pytest.warns(UserWarning, match="prior's stays"):
        both = wl.GPRegressor(DENSE).fit(x, np.column_stack([y, 0 * y]))
    assert both.noise_ == pytest.approx(wl.GPRegressor(DENSE).fit(x, y).noise_)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_targets_whose_variance_is_out_of_range(scale):
    x, y = noisy_wave(20)
    with pytest.raises(wl.InputError, match="closer to 1"):
        wl.GPRegressor(DENSE).fit(x, scale * y)


@pytest.mark.parametrize("cls", [wl.GPClassifier, wl.GPRegressor])
def test_a_fit_that_is_refused_or_interrupted_changes_nothing(cls, digits, on_progress):
    def interrupt(*_):
        raise KeyboardInterrupt

    x, y = digits
    model = cls(CNN, memory=32 * 100**2).fit(x[:100], y[:100])
    expected = model.predict(x[-20:])
    with pytest.raises(wl.InputError, match="budget"):
        model.fit(x[100:300, :, :4], y[100:300] % 2)
    with on_progress(interrupt), pytest.raises(KeyboardInterrupt):
        model.fit(x[100:200], y[100:200])
    np.testing.assert_array_equal(model.predict(x[-20:]), expected)


def test_a_refused_whitening_changes_nothing(monkeypatch):
    x = noisy_wave(20)[0]
    expected = (zca := wl.ZCA().fit(x)).transform(x)
    monkeypatch.setattr(np.linalg, "eigh", None)
    with pytest.raises(TypeError):
        zca.fit(x + 1)
    np.testing.assert_array_equal(zca.transform(x), expected)


@pytest.mark.slow
@pytest.mark.parametrize("cls", [wl.GPClassifier, wl.GPRegressor])
def test_a_damaged_estimator_is_refused_or_whole(cls, tmp_path):
    x, y = noisy_wave(6)
    (model := cls(DENSE).fit(x, y > 0)).save(path := tmp_path / "model.npz")
    for raw in spoilt(path.read_bytes(), 800):
        path.write_bytes(raw)
        if loaded := ends_cleanly(lambda: cls.load(path)):
            np.testing.assert_array_equal(loaded.predict(x), model.predict(x))


def test_the_decomposition_keeps_within_lapacks_32_bits(monkeypatch):
    assert (spectrum.eigh_driver(32_766), spectrum.eigh_driver(32_767)) == ("evd", "evr")
    assert 0 < max(scipy.linalg.lapack.dsyevr_lwork(100_000)) < 2**31
    x, y = noisy_wave(50)
    expected = wl.GPRegressor(DENSE).fit(x, y).predict(x, return_std=True)
    monkeypatch.setattr(spectrum, "eigh_driver", lambda size: "evr")
    np.testing.assert_allclose(wl.GPRegressor(DENSE).fit(x, y).predict(x, return_std=True), expected, rtol=1e-5)


def test_float32_says_when_it_cannot_resolve_the_images(digits, recwarn):
    x, y = digits[0][:200], digits[1][:200]
    wl.GPClassifier(CNN, dtype="float32").fit(x, y)
    assert not recwarn
    with pytest.warns(UserWarning, match="below what float32 resolves"):
        wl.GPClassifier(CNN, dtype="float32").fit(x + 1000, y)


def test_a_fixed_output_scale(tmp_path):
    rng = np.random.default_rng(0)
    net, x = wl.Network(wl.Dense(bias_var=1.0), wl.Erf(), wl.Dense()), rng.normal(size=(30, 2))
    y, gram = np.sin(x[:, 0]) + 0.1 * rng.normal(size=30), wl.kernel(net, x)
    model = wl.GPRegressor(net, output_scale=40).fit(x, y)

    def evidence(noise):
        covariance = 40 * (gram + noise * gram.diagonal().mean() * np.eye(30))
        return -(y @ np.linalg.solve(covariance, y) + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2

    assert model.log_marginal_likelihood_ == pytest.approx(evidence(model.noise_))
    assert evidence(model.noise_) > max(evidence(0.95 * model.noise_), evidence(1.05 * model.noise_))
    model.save(tmp_path / "model.npz")
    assert wl.GPRegressor.load(tmp_path / "model.npz").output_scale == model.output_scale_[0] == 40
