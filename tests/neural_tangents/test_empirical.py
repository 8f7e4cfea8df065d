"""The kernels of finite networks, against explicit Jacobians, closed forms and the limit."""

import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
import pytest

import widelimit as wl
import widelimit.neural_tangents as nt
from widelimit.neural_tangents import empirical, stax

from networks import relative_error

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("jax_in_float64")]
rng = np.random.default_rng(0)
X1, X2 = rng.normal(size=(3, 3, 2)), rng.normal(size=(2, 3, 2))
init_fn, apply_fn, _ = stax.serial(
    stax.Conv(40, (2,), b_std=0.3), stax.Erf(), stax.Dense(30), stax.Erf(), stax.Dense(4)
)
PARAMS = init_fn(0, X1.shape)[1]


def explicit_ntk(f, params, x1, x2):
    """With the axes of the first output, and then those of the second."""
    flat, unravel = jax.flatten_util.ravel_pytree(params)
    first, second = (jax.jit(jax.jacrev(lambda flat, x: f(unravel(flat), x)))(flat, x) for x in (x1, x2))
    return np.tensordot(first, second, (-1, -1))


@pytest.mark.parametrize(("implementation", "vmap_axes"), [(1, None), (2, None), (3, 0)])
@pytest.mark.parametrize(
    ("trace_axes", "diagonal_axes", "subscripts", "terms"),
    [((), (), "ipcjqd->ijpqcd", 1), ((-1,), (), "ipcjqc->ijpq", 4), ((2,), (1,), "ipcjpc->ijp", 4)],
)
def test_axes(trace_axes, diagonal_axes, subscripts, terms, implementation, vmap_axes):
    kernel_fn = nt.empirical_kernel_fn(apply_fn, trace_axes, diagonal_axes, vmap_axes, implementation)
    found = nt.batch(kernel_fn)(X1, X2, None, PARAMS)
    products = np.multiply.outer(apply_fn(PARAMS, X1), apply_fn(PARAMS, X2))
    assert relative_error(found.nngp, np.einsum(subscripts, products) / terms) < 1e-12
    assert relative_error(found.ntk, np.einsum(subscripts, explicit_ntk(apply_fn, PARAMS, X1, X2)) / terms) < 1e-12


FUNCTIONS = {  # whose weights' gradients are no single outer product, or are rearranged
    "tied": lambda w, x: jnp.tanh(jnp.tanh(x @ w) @ w.T),
    "scaled": lambda w, x: jnp.tanh(x @ (w * jnp.arange(30.0) / 30)),
    "reshaped": lambda w, x: jnp.tanh(jnp.tile(x, 2) @ (w.T.reshape(40, 15) / 3)),
    "normalised": lambda w, x: jax.jit(jnp.matmul)(x, w / jnp.linalg.norm(w)),
    "convolved": lambda w, x: jax.lax.conv(x.reshape(-1, 2, 2, 5), w.reshape(50, 2, 2, 3), (1, 2), "SAME")[:, :2, 0, 0],
    "across items": lambda w, x: jax.nn.softmax(x @ w, axis=0),
}


@pytest.mark.parametrize("implementation", [1, 2])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_any_function(name, implementation, monkeypatch):
    monkeypatch.setattr(empirical, "PRODUCT_BYTES", 1)
    w, x = rng.normal(size=(20, 30)) / 5, rng.normal(size=(3, 20))
    found = jax.jit(nt.empirical_ntk_fn(FUNCTIONS[name], (), implementation=implementation))(x[:1], x[1:], w)
    assert relative_error(found, explicit_ntk(FUNCTIONS[name], w, x[:1], x[1:]).transpose(0, 2, 1, 3)) < 1e-12


def test_trees_and_keywords():
    def f(params, x, *, gain):
        return {"plain": x["x"] @ params["w"], "gained": gain * x["x"] @ params["w"]}

    x, params = X1[:, 0], {"w": np.ones((2, 1)), "count": 3}
    gains = np.arange(3.0)[:, None], np.ones((3, 1))
    found = nt.empirical_ntk_fn(f, vmap_axes=(0, 0, {"gain": 0}))({"x": x}, {"x": x}, params, gain=gains)
    np.testing.assert_allclose([found["plain"], found["gained"]], [x @ x.T, gains[0] * x @ x.T])


def test_products_stand_in_for_jacobians_that_do_not_fit(monkeypatch):
    expected = np.einsum("ipcjqc->ijpq", explicit_ntk(apply_fn, PARAMS, X1, X1)) / 4
    monkeypatch.setattr(empirical, "total_memory", lambda: 1000)
    monkeypatch.setattr(empirical._Tangents, "by_contraction", None)
    assert relative_error(nt.batch(nt.empirical_ntk_fn(apply_fn), 2)(X1, None, PARAMS), expected) < 1e-12


def test_a_product_with_the_ntk():
    vector = rng.normal(size=(2, 2, 4))
    expected = np.tensordot(explicit_ntk(apply_fn, PARAMS, X1, X2), vector, 3)
    assert relative_error(jax.jit(nt.empirical_ntk_vp_fn(apply_fn, X1, X2, PARAMS))(vector), expected) < 1e-12


@pytest.mark.parametrize(("degree", "expected"), [(0, 1.0), (1, 3.0), (3, 1 + 2 + 2 + 8 / 6)])
def test_the_series_of_an_exponential(degree, expected):
    series = nt.taylor_expand(lambda params, x: jnp.exp(params["a"] * x), {"a": 0.0}, degree)
    assert series({"a": 0.5}, 4.0) == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::widelimit.kernels.exact.SlowEngineWarning")
def test_monte_carlo_tends_to_the_limit():
    attention = stax.GlobalSelfAttention(64, 256, 64, 4, pos_emb_type="CONCAT", b_std=0.2)
    layers = stax.serial(
        stax.Dense(256), attention, stax.Relu(), stax.Dropout(0.8), stax.GlobalAvgPool(), stax.Dense(1)
    )
    x = np.where(X1[..., :1] > 0.5, 9.0, X1)
    sampled_fn = nt.monte_carlo_kernel_fn(*layers[:2], jax.random.key(0), [2, 150], vmap_axes=0)
    expected = layers[2](x, None, "ntk", mask_constant=9.0)
    few, many = (relative_error(each, expected) for each in sampled_fn(x, None, "ntk", mask_constant=9.0))
    assert many < 0.05 < few


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trace_axes": (1,), "diagonal_axes": (1,)}, "must be different axes"),
        ({"trace_axes": (0,)}, "agree"),
        ({"trace_axes": (3,)}, "trace_axes"),
        ({"implementation": 4}, "implementation"),
        ({"vmap_axis": 0}, "no such argument"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(wl.InputError, match=message):
        nt.empirical_ntk_fn(apply_fn, **options)(X1, X2, PARAMS)
