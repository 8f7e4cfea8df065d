"""The kernel under JAX's transformations, against NumPy's values, `kernel_vjp` and differences."""

import functools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import widelimit as wl
from widelimit.kernels import jax_arrays
from widelimit.model.parameters import parameter_values

from networks import TABLE, every_network, relative_error

pytestmark = pytest.mark.usefixtures("jax_in_float64")
CASE = TABLE["pooled"]
X1, X2 = CASE.images(3), CASE.images(2, seed=1)


@pytest.fixture
def by_callback(monkeypatch):
    monkeypatch.setattr(jax_arrays, "SMALL_JOB", 0)


@pytest.mark.slow
@every_network
@pytest.mark.filterwarnings("ignore::widelimit.kernels.exact.SlowEngineWarning")
def test_the_traced_recursion(case):
    x = case.images(2)
    with jax.numpy_rank_promotion("raise"):
        found = wl.kernel(case.net, jnp.asarray(x), kind=("nngp", "ntk"), engine="reference")
    assert relative_error(found, np.array(wl.kernel(case.net, x, kind=("nngp", "ntk")))) < 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("name", ["correlated", "explicit", "masked", "graphs"])
@pytest.mark.filterwarnings("ignore::widelimit.kernels.exact.SlowEngineWarning")
def test_gradients_under_jit(name, by_callback):
    net, x1, x2 = TABLE[name].net, TABLE[name].images(3), TABLE[name].images(2, seed=1)
    cotangent = np.random.default_rng(0).normal(size=(3, 2))

    def loss(x1, x2, params):
        return (wl.kernel(net, x1, x2, kind="ntk", params=params) * cotangent).sum()

    params = {path: jnp.asarray(value) for path, value in parameter_values(net).items() if np.any(value)}
    of_x1, of_x2, of_params = jax.jit(jax.grad(loss, (0, 1, 2)))(x1, x2, params)
    expected = wl.kernel_vjp(net, x1, x2, cotangent=cotangent, kind="ntk", params=list(params))
    assert relative_error(of_x1, expected.x1) < 1e-9 and relative_error(of_x2, expected.x2) < 1e-9
    for path, value in of_params.items():
        assert relative_error(value, expected.params[path]) < 1e-9


def total(x, engine="auto"):
    return jnp.sin(wl.kernel(CASE.net, x, X2, engine=engine)).sum()


@pytest.mark.slow
def test_reverse_mode_never_traces_the_recursion(by_callback, monkeypatch):
    expected = jax.vmap(jax.grad(lambda x: total(x, "reference")))(np.stack([X1, 2 * X1]))
    monkeypatch.setattr(jax_arrays, "traced_kernel", lambda *_: None)
    for transformed in (jax.vmap(jax.grad(total)), jax.jit(jax.grad(lambda xs: jax.vmap(jax.jit(total))(xs).sum()))):
        assert relative_error(transformed(np.stack([X1, 2 * X1])), expected) < 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("outer", [jax.jacfwd, jax.grad])
@pytest.mark.parametrize("inner", [jax.jacfwd, jax.grad])
def test_second_derivatives(outer, inner, by_callback):
    def along(t):
        return total(X1 + t * X1[::-1])

    expected = (along(jnp.array(1e-4)) - 2 * along(jnp.array(0.0)) + along(jnp.array(-1e-4))) / 1e-8
    assert jax.jit(outer(inner(along)))(0.0) == pytest.approx(float(expected), rel=1e-4)


@pytest.mark.slow
def test_tiles_flips_dropout_and_the_diagonal(monkeypatch):
    monkeypatch.setattr("widelimit.kernels.engines.reference.traced.CPU_TILE", 700)
    net, x = TABLE["dropout"].net, TABLE["dropout"].images(7)
    for function in (wl.kernel, wl.kernel_diagonal):
        found = function(net, jnp.asarray(x), invariance="flip", engine="reference")
        assert relative_error(found, function(net, x, invariance="flip")) < 1e-12


@pytest.mark.slow
@pytest.mark.parametrize("library", [np, jnp])
def test_an_activation_in_either_library(library):
    own, same = (wl.Network(wl.Dense(), each, wl.Dense()) for each in (wl.Activation(library.sin), wl.Sin()))
    x = X1[:, 0, 0]
    found = jax.jit(jax.grad(lambda x: wl.kernel(own, x, x[:1] + 1).sum()))(x)
    assert relative_error(found, jax.grad(lambda x: wl.kernel(same, x, x[:1] + 1).sum())(x)) < 1e-8


def test_it_answers_in_kind():
    assert wl.kernel(CASE.net, jnp.asarray(X1)).dtype == np.float64
    jax.config.update("jax_enable_x64", False)
    for dtype in (jnp.float32, jnp.bfloat16, jnp.int32):
        found = wl.kernel(CASE.net, jnp.asarray(X1, dtype), X2)
        assert isinstance(found, jax.Array) and found.dtype == np.float32
    with pytest.raises(wl.InputError, match="jax_enable_x64"):
        wl.kernel(CASE.net, jnp.asarray(X1), dtype="float64")


@pytest.mark.slow
def test_float64_that_the_callbacks_thread_does_not_see(by_callback, monkeypatch):
    """As under `with jax.enable_x64()`. JAX chooses when a callback gets another thread, so here it always does."""
    expected = jax.value_and_grad(total)(X1, "reference")
    call = jax._src.callback.pure_callback_impl

    def elsewhere(*arguments, **keywords):
        with ThreadPoolExecutor() as pool:
            return pool.submit(call, *arguments, **keywords).result()

    monkeypatch.setattr(jax._src.callback, "pure_callback_impl", elsewhere)
    jax.config.update("jax_enable_x64", False)
    with jax.enable_x64(True):
        found = jax.jit(jax.value_and_grad(total))(X1)
        assert all(relative_error(*pair) < 1e-12 for pair in zip(found, expected))


def test_mistakes():
    with pytest.raises(wl.InputError, match=r"x\[1\]: this image holds NaN"):
        wl.kernel(CASE.net, jnp.asarray(X1).at[1].set(np.nan))
    with pytest.raises(wl.InputError, match="they must agree"):
        jax.jit(lambda x: wl.kernel(CASE.net, x, x[..., 1:]))(X1)
    with pytest.raises(wl.InputError, match="must have the shape"):
        wl.kernel(CASE.net, X1, params={"layers[0].weight_var": jnp.ones(2)})
    with pytest.raises(wl.InputError, match="JAX cannot transform this function"):
        jax.jit(lambda x: wl.sample(CASE.net, x, width=2, draws=1))(X1)


@pytest.mark.slow
def test_what_a_traced_program_cannot_refuse_is_not_a_number():
    net = wl.Network(wl.Dense())
    assert np.isnan(jax.grad(lambda v: wl.kernel(net, [[1.0]], params={"layers[0].weight_var": v}).sum())(-1.0))
    of_graphs = functools.partial(wl.kernel, wl.Network(wl.Aggregate()), engine="reference")
    assert np.isnan(jax.jit(of_graphs)(jnp.ones((1, 4, 2)))).all()
    with pytest.raises(wl.InputError, match="with_graphs"):
        of_graphs(jnp.ones((1, 4, 2)))


@pytest.mark.slow
def test_the_numpy_route_loads_no_jax():
    code = """
import sys, widelimit as wl, widelimit.neural_tangents as nt
wl.kernel(wl.Network(wl.Dense()), [[1.0]])
init_fn, apply_fn, kernel_fn = nt.stax.serial(nt.stax.Dense(2), nt.stax.Relu())
apply_fn(init_fn(0, (1, 1))[1], [[1.0]]), nt.stax.Dense(1)[2](kernel_fn([[1.0]]))
nt.predict.gradient_descent_mse_ensemble(kernel_fn, [[1.0]], [[1.0]])(1.0, [[2.0]], compute_cov=True)
assert not {"jax", "torch", "sklearn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
