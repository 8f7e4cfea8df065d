"""The interface under `jit`, `grad` and `vmap`, against NumPy's values, differences and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.linalg

import widelimit as wl
import widelimit.neural_tangents as nt
from widelimit.neural_tangents import predict, stax

from networks import relative_error

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("jax_in_float64")]
rng = np.random.default_rng(0)
X1, X2, Y = rng.normal(size=(4, 3, 4, 2)), rng.normal(size=(2, 3, 4, 2)), rng.normal(size=(4, 2))


def pooled(W_std=1.3, b_std=0.2):
    return stax.serial(stax.Conv(8, (2, 2), W_std=W_std, b_std=b_std), stax.Erf(), stax.GlobalAvgPool(), stax.Dense(2))


def dense(W_std=1.3, b_std=0.2, width=8):
    return stax.serial(stax.Dense(width, W_std, b_std), stax.Erf(), stax.Dense(2, W_std, b_std))


def slope(function, step=1e-5):
    return (function(step) - function(-step)) / (2 * step)


def test_a_kernel_leaves_and_enters_jit():
    kernel_fn = pooled()[2]
    found = jax.jit(stax.Dense(1)[2])(jax.jit(kernel_fn)(X1, X2))
    assert isinstance(found, nt.Kernel) and isinstance(found.ntk, jax.Array)
    assert relative_error(found.ntk, sum(kernel_fn(X1, X2, ("nngp", "ntk")))) < 1e-12
    assert kernel_fn(X1, X2, "nngp").block_until_ready().shape == (4, 2)


@pytest.mark.parametrize(("network", "x"), [(pooled, X1), (dense, X1[:, 0, 0])])
def test_traced_deviations(network, x):
    def total(W_std, b_std):
        return network(W_std, b_std)[2](x, None, "ntk").sum()

    found = jax.jit(jax.vmap(jax.grad(total, (0, 1)), (0, None)))(jnp.array([0.7, 1.3]), 0.2)
    expected = slope(lambda t: total(1.3 + t, 0.2)), slope(lambda t: total(1.3, 0.2 + t))
    np.testing.assert_allclose(np.array(found)[:, 1], expected, rtol=1e-7)


def test_equal_sets_each_have_their_own_gradient():
    kernel_fn, weights = pooled()[2], rng.normal(size=(4, 4))
    found = jax.grad(lambda x: (kernel_fn(x, X1, "nngp") * weights).sum())(X1)
    expected = slope(lambda t: (kernel_fn(X1 + t * X1[::-1], X1, "nngp") * weights).sum())
    assert (found * X1[::-1]).sum() == pytest.approx(expected, rel=1e-7)


def test_equal_tracers_share_their_dropout_masks():
    kernel_fn = stax.serial(dense(), stax.Dropout(0.5))[2]
    x = X1[:, 0, 0]
    assert relative_error(jax.jit(kernel_fn, static_argnums=2)(x, x.copy(), "nngp"), kernel_fn(x, None, "nngp")) < 1e-12


def test_masks_and_graphs_under_jit():
    kernel_fn = stax.serial(stax.Aggregate(1), pooled())[2]
    x, graphs = np.where(X1[..., :1] > 1, np.nan, X1), rng.random((4, 3, 3))
    options = {"mask_constant": np.nan, "pattern": (graphs, graphs)}
    found = jax.jit(kernel_fn, static_argnums=2)(x, None, "ntk", **options)
    assert relative_error(found, kernel_fn(x, None, "ntk", **options)) < 1e-12


@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
def test_an_ensemble_of_finite_networks(make_key):
    init_fn, apply_fn, kernel_fn = pooled()
    keys = jax.random.split(make_key(0), 20_000)
    outputs = jax.jit(jax.vmap(lambda key: apply_fn(init_fn(key, X1.shape)[1], X1)))(keys)
    assert relative_error(jnp.einsum("dic,djc->ij", outputs, outputs) / 40_000, kernel_fn(X1, None, "nngp")) < 0.03


def test_a_wide_network_trains_as_predicted():
    init_fn, apply_fn, kernel_fn = dense(width=8192)
    x, optimiser = X1[:, 0, 0], optax.sgd(0.05)
    start = init_fn(jax.random.key(0), x.shape)[1]

    def step(_, params):
        gradient = jax.grad(lambda params: ((apply_fn(params, x) - Y) ** 2).mean() / 2)(params)
        return optax.apply_updates(params, optimiser.update(gradient, optimiser.init(params))[0])

    expected = predict.gradient_descent_mse(kernel_fn(x, None, "ntk"), Y, 0.05)(200, apply_fn(start, x))
    assert relative_error(apply_fn(jax.lax.fori_loop(0, 200, step, start), x), expected) < 0.03
    assert relative_error(apply_fn(start, x), expected) > 0.5


@pytest.mark.parametrize("t", [None, 3.0])
def test_the_gradient_of_a_prediction(t):
    def loss(x, ridge):
        predict_fn = predict.gradient_descent_mse_ensemble(dense()[2], x, Y, diag_reg=ridge)
        mean, covariance = predict_fn(t, X2[:, 0, 0], "ntk", compute_cov=True)
        return (mean**2).sum() + covariance.sum()

    x, direction = X1[:, 0, 0], X1[:, 1, 1]
    value, (of_x, of_ridge) = jax.jit(jax.value_and_grad(loss, (0, 1)))(x, 0.1)
    assert value == pytest.approx(loss(x, 0.1), rel=1e-10)
    assert (of_x * direction).sum() == pytest.approx(slope(lambda s: loss(x + s * direction, 0.1)), rel=1e-6)
    assert of_ridge == pytest.approx(slope(lambda s: loss(x, 0.1 + s)), rel=1e-6)


def squared_error(outputs, targets):
    return ((outputs - targets) ** 2).mean() / 2


def test_the_ode_meets_the_closed_form():
    train, cross = pooled()[2](X1, None, "ntk"), pooled()[2](X2, X1, "ntk")
    arguments = np.array([[30.0, 0.0], [2.0, 30.0]]), Y[::-1], 0.5, cross
    found = predict.gradient_descent(squared_error, train, Y, 0.7)(*arguments)
    for each, expected in zip(found, predict.gradient_descent_mse(train, Y, 0.7)(*arguments), strict=True):
        assert relative_error(each, expected) < 1e-7
    with pytest.raises(wl.InputError, match="finite time"):
        predict.gradient_descent(squared_error, train, Y)()


def test_momentum_is_a_damped_oscillator():
    kernel, rate, momentum = pooled()[2](X1, None, "ntk"), 0.5, 0.9
    predict_fn = predict.gradient_descent(squared_error, kernel, Y, rate, momentum)
    system = np.block([[np.zeros((4, 4)), np.eye(4)], [-rate * kernel / Y.size, (momentum - 1) * np.eye(4)]])
    expected = Y - scipy.linalg.expm(20 * system)[:4, :4] @ Y
    assert relative_error(predict_fn(20.0), expected) < 1e-7
    assert relative_error(predict_fn(12.0, predict_fn(8.0, predict.ODEState(0.0))).fx_train, expected) < 1e-7


def test_an_activation_by_its_expectation():
    def expectation(covariance, first, second):
        return jnp.exp(-(first + second) / 2) * jnp.sinh(covariance)

    own, same = (stax.serial(pooled(), each) for each in (stax.Elementwise(jnp.sin, expectation), stax.Sin()))
    assert relative_error(jax.jit(own[2], static_argnums=2)(X1, X2, "ntk"), same[2](X1, X2, "ntk")) < 1e-12
    params = same[0](0, X1.shape)[1]
    assert relative_error(jax.jit(own[1])(params, X1), same[1](params, X1)) < 1e-12


@pytest.mark.parametrize(("method", "antialias"), [("nearest", True), ("linear", True), ("linear", False)])
@pytest.mark.parametrize("size", [(2, 3), (7, 9), (1, 6)])
def test_resizing_is_that_of_jax(method, antialias, size):
    found = stax.ImageResize((-1, *size, -1), method, antialias)[1]((), X1)
    assert relative_error(found, np.asarray(jax.image.resize(X1, (4, *size, 2), method, antialias))) < 1e-12


@pytest.mark.parametrize("diag_reg", [0.0, 0.1])
@pytest.mark.parametrize("x", [np.eye(4), np.eye(4)[[0, 0, 1, 1]], np.eye(4)[[0, 0, 0, 0]]])
def test_gradients_in_time_where_eigenvalues_are_equal(x, diag_reg):
    """Orthogonal points, and copies with different targets, against the matrix exponential."""
    x_test, direction = np.random.default_rng(1).normal(size=(2, 4, 4))
    kernel_fn = dense()[2]

    def ours(step):
        moved = x + step * direction
        predict_fn = predict.gradient_descent_mse_ensemble(kernel_fn, moved, Y, 8.0, diag_reg, True)
        return jnp.stack([predict_fn(np.array([0.5, 20]), each, "ntk") for each in (None, x_test)])

    def exact(step):
        moved = x + step * direction
        training = kernel_fn(moved, None, "ntk") + diag_reg * np.eye(4)
        flow = np.block([[-training, np.eye(4)], [np.zeros((4, 8))]])
        gains = np.stack([scipy.linalg.expm(time * flow)[:4, 4:] for time in (0.5, 20)])
        return np.stack([each @ gains @ Y for each in (training, kernel_fn(x_test, moved, "ntk"))])

    assert relative_error(jax.jit(ours)(0.0), exact(0.0)) < 1e-10
    assert relative_error(jax.jit(jax.jacrev(ours))(0.0), slope(exact)) < 1e-6


def test_derivatives_at_several_times_of_which_one_is_infinite():
    def predicted(variance):
        predict_fn = predict.gradient_descent_mse(variance * jnp.eye(1), np.ones((1, 1)))
        return predict_fn(np.array([1.0, np.inf]), None, 0.0, np.ones((1, 1))).ravel()  # (1 - exp(-v t)) / v

    decay = np.exp(-2)
    assert relative_error(jax.jacrev(predicted)(2.0), [(3 * decay - 1) / 4, -1 / 4]) < 1e-12
    assert relative_error(jax.hessian(predicted)(2.0), [(1 - 5 * decay) / 4, 1 / 4]) < 1e-12
