import pickle

import numpy as np
import pytest

import widelimit as wl
from widelimit.neural_tangents import predict, stax

from networks import fixture, relative_error, stax_program

KNOWN = fixture("stax_programs.json")["predictions"]
X, Y, X_TEST = (np.array(KNOWN[name]) for name in ("x_train", "y_train", "x_test"))
KERNEL_FN = stax_program(KNOWN["program"])[2]


def prediction(name):
    options = KNOWN["learning_rate"], KNOWN["diag_reg"]
    match name.split():
        case "ensemble", get, when, where, part:
            predict_fn = predict.gradient_descent_mse_ensemble(KERNEL_FN, X, Y, *options)
            times = KNOWN["times"] if when == "times" else None
            return getattr(predict_fn(times, X_TEST if where == "test" else None, get, compute_cov=True), part)
        case "gradient_descent_mse", where:
            predict_fn = predict.gradient_descent_mse(KERNEL_FN(X, None, "ntk"), Y, *options)
            return predict_fn(KNOWN["times"], 0.0, 0.0, KERNEL_FN(X_TEST, X, "ntk"))[where == "test"]
        case "gp_inference", _, part:
            predict_fn = predict.gp_inference(KERNEL_FN(X), Y, KNOWN["diag_reg"], diag_reg_absolute_scale=True)
            return getattr(predict_fn("nngp", KERNEL_FN(X_TEST, X), KERNEL_FN(X_TEST)), part)
    return predict.max_learning_rate(KERNEL_FN(X, None, "ntk"), Y.size)


@pytest.mark.parametrize("name", KNOWN["values"])
def test_the_peers_values(name):
    assert relative_error(prediction(name), KNOWN["values"][name]) < 1e-7


def test_the_three_posteriors():
    train, across, test = KERNEL_FN(X), KERNEL_FN(X_TEST, X), KERNEL_FN(X_TEST)
    found = predict.gp_inference(train, Y)(("ntk", "ntkgp"), across, test)
    weights = np.linalg.solve(train.ntk, across.ntk.T)
    trained = test.nngp + weights.T @ train.nngp @ weights - across.nngp @ weights - (across.nngp @ weights).T
    assert relative_error(found.ntk.covariance, trained) < 1e-10
    assert relative_error(found.ntkgp.covariance, test.ntk - across.ntk @ weights) < 1e-10
    assert relative_error(found.ntk.mean, weights.T @ Y) < 1e-10
    assert predict.gp_inference(train, Y)()._fields == ("nngp", "ntk")


def test_targets_that_keep_positions():
    kernel_fn = stax.serial(stax.Dense(4, b_std=0.1), stax.Relu(), stax.Conv(2, (1, 2)), stax.Conv(2, (1, 1)))[2]
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 3, 3, 3)), rng.normal(size=(2, 3, 2, 2))
    mean, covariance = predict.gradient_descent_mse_ensemble(kernel_fn, x, y)([0, np.inf], x[::-1], "ntk", True)
    np.testing.assert_allclose(mean, [0 * y, y[::-1]], atol=1e-6)
    np.testing.assert_allclose(covariance[0], kernel_fn(x[::-1], None, "nngp"))
    assert np.abs(covariance[1]).max() < 1e-6


def test_no_traced_axes():
    kernel = KERNEL_FN(X, None, "ntk")
    whole = np.multiply.outer(kernel, np.eye(2))
    expected = predict.gradient_descent_mse(kernel, Y)(3.0)
    np.testing.assert_allclose(predict.gradient_descent_mse(whole, Y, trace_axes=())(3.0), expected)


@pytest.mark.parametrize("get", ["nngp", "ntk", ("nngp", "ntk")])
@pytest.mark.parametrize("compute_cov", [False, True])
def test_a_kernel_fn_that_gives_arrays(get, compute_cov):
    def own(x1, x2, get):
        return KERNEL_FN(x1, x2, "ntk" if get == "ntk" else "nngp")

    ours, expected = (
        predict.gradient_descent_mse_ensemble(each, X, Y)(2.0, X_TEST, get, compute_cov) for each in (own, KERNEL_FN)
    )
    flat = [np.concatenate([np.ravel(each) for each in leaves(result)]) for result in (ours, expected)]
    assert relative_error(*flat) < 1e-10


def leaves(result):
    return [leaf for each in result for leaf in leaves(each)] if isinstance(result, tuple) else [result]


def test_predictions_can_be_pickled():
    found = predict.gradient_descent_mse_ensemble(KERNEL_FN, X, Y)(x_test=X_TEST, compute_cov=True)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(found)).ntk.mean, found.ntk.mean)


@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_ridge_for_each_point(is_absolute):
    kernel, across = KERNEL_FN(X, None, "nngp"), KERNEL_FN(X_TEST, X, "nngp")
    ridges = np.linspace(0.1, 2, len(X))
    expected = across @ np.linalg.solve(kernel + np.diag(ridges) * (1 if is_absolute else kernel.diagonal().mean()), Y)
    for given in (ridges, ridges[:, None]):
        assert relative_error(predict.gp_inference(kernel, Y, given, is_absolute)("nngp", across), expected) < 1e-10


def test_repeated_images_end_at_their_mean_target():
    x, y = X[[0, 0, 1]], np.array([[1.0], [3.0], [5.0]])
    with pytest.warns(UserWarning, match="singular"):
        found = predict.gradient_descent_mse_ensemble(KERNEL_FN, x, y)(x_test=x[1:], get="nngp")
    np.testing.assert_allclose(found, [[2], [5]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda k: predict.gp_inference(k.nngp, Y[:, 0]), r"y\[:, None\]"),
        (lambda k: predict.gradient_descent_mse(k.ntk, Y[:4]), "training set"),
        (lambda k: predict.gradient_descent_mse(k, Y), "take its .ntk"),
        (lambda k: predict.gradient_descent_mse(-k.ntk, Y)(1.0), "eigenvalue"),
        (lambda k: predict.gradient_descent_mse(k.ntk, Y)(-1.0), "from 0 to infinity"),
        (lambda k: predict.gradient_descent_mse(k.ntk, Y)(1.0, fx_test_0=0.0), "k_test_train"),
        (lambda k: predict.gp_inference(k.ntk, Y)("ntk", k.ntk, k.nngp), "both kinds"),
        (lambda k: predict.gp_inference(KERNEL_FN(X, None, ("nngp",)), Y)("ntk", k), "lacks the ntk"),
        (lambda k: predict.gp_inference(k, Y * np.nan), "NaN"),
        (lambda k: predict.gp_inference(k, Y, [0.1] * (len(Y) + 1)), "diag_reg: .* one for each"),
        (lambda k: predict.gp_inference(k, Y, -0.1), "diag_reg: .* at least 0"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(wl.InputError, match=message):
        call(KERNEL_FN(X))


@pytest.mark.parametrize("get", ["nngp", "ntk"])
def test_rounding_makes_no_variance_negative(get):
    """At the training points the variances are 0, and scripts take their roots."""
    x = np.linspace(-3, 3, 8)[:, None]
    kernel_fn = stax.serial(stax.Dense(1, 1.5, 0.5), stax.Erf(), stax.Dense(1))[2]
    found = predict.gradient_descent_mse_ensemble(kernel_fn, x, np.sin(x))(None, x.copy(), get, compute_cov=True)
    assert (np.sqrt(np.diag(found.covariance)) < 1e-6).all()


def test_kernels_that_contradict_each_other_still_show_it():
    assert predict.gp_inference([[1.0]], [[0.0]])("nngp", [[2.0]], [[1.0]]).covariance == [[-3.0]]
