"""Against values of neural-tangents 0.6.5, and against its own finite networks."""

import importlib
import pickle

import numpy as np
import pytest
import torch

import widelimit as wl
import widelimit.neural_tangents as nt
from widelimit.neural_tangents import stax

from networks import fixture, relative_error, stax_program

PROGRAMS = fixture("stax_programs.json")["kernels"]
every_program = pytest.mark.parametrize("known", PROGRAMS, ids=lambda known: known["name"])
X = np.random.default_rng(0).normal(size=(3, 4, 5, 2))


def conv(width=3, **options):
    return stax.Conv(width, (2, 3), padding="SAME", **options)


@pytest.mark.slow
@every_program
@pytest.mark.filterwarnings("error")  # so each runs on the fused engine
def test_the_peers_values(known):
    kernel_fn = stax_program(known["program"])[2]
    nngp, ntk = kernel_fn(known["x1"], known["x2"], ("nngp", "ntk"))
    assert relative_error(nngp, known["nngp"]) < 1e-10
    assert relative_error(ntk, known["ntk"]) < 1e-7


@every_program
def test_the_network_behind_it_is_saved_and_runs_on_the_reference_engine(known, tmp_path):
    nt.to_network(stax_program(known["program"]), np.shape(known["x1"])).net.save(tmp_path / "net.toml")
    images = [np.moveaxis(x, -1, 1) for x in (known["x1"], known["x2"]) if x is not None]
    found = wl.kernel(wl.Network.load(tmp_path / "net.toml"), *images, kind=("nngp", "ntk"), engine="reference")
    for kernel, expected, tolerance in zip(found, (known["nngp"], known["ntk"]), (1e-10, 1e-7)):
        in_turns = kernel.transpose(0, 1, 2, 4, 3, 5) if kernel.ndim > 2 else kernel
        assert relative_error(in_turns, expected) < tolerance


def widened(program):
    if not isinstance(program, dict):
        return program
    arguments = [widened(each) for each in program["args"]]
    if program["layer"].startswith(("Conv", "Dense")):
        arguments[0] *= 32
    return program | {"args": arguments}


@every_program
@pytest.mark.slow
def test_the_finite_network_tends_to_the_kernel(known):
    init_fn, apply_fn, kernel_fn = stax_program(widened(known["program"]))
    x = np.array(known["x1"])[:2]
    products = []
    for seed in range(20):
        shape, params = init_fn(seed, x.shape)
        z = apply_fn(params, x, rng=seed + 100)
        assert z.shape == shape
        products.append(np.einsum("i...c,j...c->ij...", z, z) / shape[-1])
    error = np.std(products, axis=0, ddof=1) / len(products) ** 0.5
    expected = kernel_fn(x, None, "nngp", diagonal_spatial=True)
    assert (np.abs(np.mean(products, axis=0) - expected) < 5 * error + 0.01 * expected.max()).all()


@pytest.mark.parametrize("layer", [stax.Conv, stax.ConvLocal, stax.ConvTranspose])
@pytest.mark.parametrize("parameterization", ["ntk", "standard"])
def test_correlated_filters(layer, parameterization):
    correlated = layer(40_000, (3,), (2,), "SAME", 1.5, 0.3, None, parameterization, correlation=wl.Exponential(2.0))
    init_fn, apply_fn, kernel_fn = correlated
    x = X[:1, 0] + 1
    (z,) = apply_fn(init_fn(0, x.shape)[1], x)
    (expected,) = kernel_fn(x, None, "nngp", diagonal_spatial=False)[0]
    assert relative_error(z @ z.T / 40_000, expected) < 0.03
    assert nt.to_network(kernel_fn, x.shape).net.layers[0].correlation == wl.Exponential(2.0)


def test_parameters_have_the_peers_shapes_and_order():
    init_fn, apply_fn, _ = stax.ConvLocal(1, (2,))
    assert init_fn(0, (-1, 2, 2))[1][0].shape == (1, 4, 1)
    assert apply_fn((np.arange(4.0).reshape(1, 4, 1), None), [[[1, 10], [100, 1000]]]) == pytest.approx(3120 / 2)
    spread = stax.ConvTranspose(1, (5,), (2,), "CIRCULAR")[1](
        (np.arange(1.0, 6).reshape(5, 1, 1), None), np.eye(4, 1)[None]
    )
    np.testing.assert_allclose(spread.ravel() * 5**0.5, [4, 3, 2, 1, 0, 0, 0, 5])
    shape, (weights, bias) = stax.Dense(200, b_std=0.5, parameterization="standard", s=(4, 2))[0](0, (-1, 100))
    assert shape == (-1, 400) and bias.shape == (1, 400)
    assert (weights.std(), bias.std()) == pytest.approx((0.2, 0.5), rel=0.1)
    key = np.array([0, 7], np.uint32)
    np.testing.assert_array_equal(init_fn(key, (1, 2, 2))[1][0], init_fn(key.copy(), (1, 2, 2))[1][0])


def test_get():
    kernel_fn = stax.serial(conv(), stax.Relu(), stax.Flatten(), stax.Dense(7))[2]
    whole = kernel_fn(X, X[:2])
    assert isinstance(whole, nt.Kernel) and (whole.shape1, whole.shape2) == ((3, 7), (2, 7))
    pair = kernel_fn(X, X[:2], ("NTK", "nngp"))
    assert pair._fields == ("ntk", "nngp") and kernel_fn(X, get=["ntk"])._fields == ("ntk",)
    np.testing.assert_allclose([pair.nngp, kernel_fn(X, X[:2], "ntk")], [whole.nngp, whole.ntk])
    np.testing.assert_allclose(whole.cov1, kernel_fn(X, None, "nngp").diagonal())
    np.testing.assert_allclose(kernel_fn(X, X[:2], "cov2", diagonal_batch=False), whole.nngp[:2])
    part = kernel_fn(X).slice(slice(None), slice(2))
    assert part.shape2 == (2, 7) and part.replace(ntk=None).ntk is None
    np.testing.assert_allclose([*part.ntk, part.cov2], [*whole.ntk, whole.cov2])
    assert kernel_fn(X).cov2 is None and kernel_fn(X, None, "nngp", dtype="float32").dtype == np.float32


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        ([conv()], (5, 5, 4, 4)),
        ([conv(), conv()], (4, 4, 5, 5)),
        ([stax.Dense(1)], (4, 4, 5, 5)),
        ([stax.ConvLocal(1, (1, 1))], (4, 5)),
        ([conv(), stax.ConvLocal(1, (1, 1)), stax.Relu()], (5, 5, 4, 4)),
        ([conv(), stax.FanOut(2), stax.parallel(conv(), stax.Identity()), stax.FanInSum()], (4, 4, 5, 5)),
    ],
)
def test_positions_are_arranged_as_the_peer_has_them(layers, shape):
    assert stax.serial(*layers)[2](X, None, "ntk").shape == (3, 3, *shape)


def test_equal_sets_share_their_dropout_masks():
    kernel_fn = stax.serial(stax.Dropout(0.5), stax.Dense(1))[2]
    x = np.ones((2, 1))
    np.testing.assert_array_equal(kernel_fn(x, x.copy(), "nngp"), [[2, 1], [1, 2]])
    np.testing.assert_array_equal(kernel_fn(x, x[:1], "nngp"), [[1], [1]])
    np.testing.assert_array_equal(stax.Dropout(0.5, "test")[2](x, None, "nngp"), np.ones((2, 2)))


@pytest.mark.parametrize(("ours", "same"), [(np.tanh, wl.Tanh()), (np.sin, wl.Sin())])
def test_a_function_of_ones_own(ours, same):
    kernel_fn = stax.serial(stax.Dense(1), stax.ElementwiseNumerical(ours, 25), stax.Dense(1))[2]
    expected = wl.kernel(wl.Network(wl.Dense(), same, wl.Dense()), X[0, 0], kind="ntk")
    assert relative_error(kernel_fn(X[0, 0], None, "ntk"), expected) < 1e-9


def test_hermite_polynomials_are_orthonormal():
    normalised = stax.serial(stax.Dense(1), stax.LayerNorm())
    cubic = stax.serial(normalised, stax.Hermite(3))
    np.testing.assert_allclose(cubic[2](X[0, 0], None, "nngp"), normalised[2](X[0, 0], None, "nngp") ** 3, atol=1e-10)


def test_widths_come_out_with_the_network():
    branches = stax.parallel(stax.serial(conv(2), stax.Relu()), conv(6))
    layers = stax.serial(conv(4), stax.FanOut(2), branches, stax.FanInConcat(3), stax.Flatten(), stax.Dense(5))
    found = nt.to_network(layers[2], X.shape)
    assert (found.width, found.outputs) == ([4, 2, 6], 5)
    assert wl.sample(found.net, np.moveaxis(X, -1, 1), width=found.width, outputs=5, draws=2).shape == (2, 3, 5)


def test_batch():
    kernel_fn = stax.serial(conv(), stax.Relu(), stax.Dropout(0.5), stax.Flatten())[2]
    expected = kernel_fn(X, None, ("nngp", "ntk"))
    for function in (kernel_fn, lambda x1, x2, get: kernel_fn(x1, x2, get)):
        found = nt.batch(function, batch_size=2, device_count=0, store_on_device=False)(X, None, ("nngp", "ntk"))
        np.testing.assert_allclose([found.nngp, found.ntk], expected)


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda: stax.GlobalSelfAttention(1, 1, 1, 1, linear_scaling=False)[2](X), "linear_scaling"),
        (lambda: stax.ImageResize((-1, 2, 2, -1), "cubic"), "cubic"),
        (lambda: stax.serial(conv(), stax.LayerNorm((0, -1)))[2](X), "axis"),
        (lambda: stax.serial(conv(), stax.LayerNorm((1, 2)))[2](X), r"serial\[1\].LayerNorm: axis"),
        (lambda: stax.Index(stax.Slice[..., 0])[2](X), "all the channels"),
        (lambda: conv()[2](X, mask=0.0), "mask_constant"),
        (lambda: stax.Diagonal(), "Diagonal"),
        (lambda: nt.to_network(stax.serial(conv(), stax.FanOut(2)), X.shape), "several outputs"),
    ],
)
def test_what_is_lacking_is_refused_by_name(build, name):
    with pytest.raises(NotImplementedError, match=name) as caught:
        build()
    assert isinstance(caught.value, wl.InputError)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: stax.serial(stax.Relu), "call it"),
        (lambda: stax.Conv(1, 3), "tuple"),
        (lambda: stax.Aggregate()[2](X, pattern=X), "expected a pair"),
        (lambda: stax.Aggregate()[2](X, pattern=(X, X)), r"must be \(3, 4, 5, 4, 5\)"),
        (lambda: conv()[2](conv()[2](X), X), "a Kernel holds both sets"),
        (lambda: stax.Dropout(0), "rate"),
        (lambda: stax.serial(stax.Relu(), conv())[2](X), r"serial\[0\].Relu: relu needs a Gaussian input"),
        (lambda: stax.serial(conv(), stax.FanOut(2), stax.FanInSum())[2](X), "correlated"),
        (lambda: stax.serial(stax.FanOut(2), conv())[2](X), "takes one input"),
        (lambda: stax.serial(stax.FanOut(2), stax.Dropout(0.5))[2](X), "takes one input"),
        (lambda: stax.serial(stax.FanOut(2), stax.parallel(conv(2), conv(3)), stax.FanInSum())[2](X), "must agree"),
        (lambda: conv()[2](X, "ntk"), "write kernel_fn"),
        (lambda: conv()[2](X, None, "nnpg"), "did you mean 'nngp'"),
        (lambda: conv()[1](conv()[0](0, (1, 4, 5, 3))[1], X), "init_fn"),
        (lambda: stax.Dropout(0.5)[1]((), X), "rng"),
    ],
)
def test_mistakes(build, message):
    with pytest.raises(wl.InputError, match=message):
        build()


@pytest.mark.parametrize("name", ["utils", "_src"])
def test_private_modules_say_so(name):
    for reach in (lambda: getattr(nt, name), lambda: importlib.import_module(f"{nt.__name__}.{name}.kernel")):
        with pytest.raises(ImportError, match=f"{name} is a private module"):
            reach()


def test_results_can_be_pickled():
    kernel_fn = stax.serial(conv(), stax.Gelu(approximate=True), stax.Flatten())[2]  # which itself cannot
    for kernel in (kernel_fn(X), kernel_fn(X, X[:2]), kernel_fn(X).slice(slice(2), slice(1, 3))):
        copy = pickle.loads(pickle.dumps(kernel))
        for name in ("nngp", "ntk", "cov1", "cov2", "shape2"):
            np.testing.assert_array_equal(getattr(copy, name), getattr(kernel, name))
        np.testing.assert_array_equal(copy.slice(slice(1), slice(1)).cov1, kernel.cov1[:1])
    pair = kernel_fn(X, None, ("ntk", "nngp"))
    copy = pickle.loads(pickle.dumps(pair))
    assert type(copy) is type(pair) and np.array_equal(copy, pair)


def test_a_gradient_is_never_dropped_in_silence():
    init_fn, apply_fn, kernel_fn = stax.Dense(1)
    x = torch.ones(2, 1, requires_grad=True)
    for call in (
        lambda: kernel_fn(x, None, "nngp"),
        lambda: kernel_fn(x.detach(), x, "nngp"),
        lambda: apply_fn(init_fn(0, (2, 1))[1], x),
        lambda: nt.predict.gp_inference(np.eye(2), x),
        lambda: wl.readout_kernels(wl.Network(wl.Dense()), x[:, None], readouts=[wl.MeanPool()]),
    ):
        with pytest.raises(wl.InputError, match="it requires a gradient"):
            call()
    with torch.no_grad():
        np.testing.assert_array_equal(kernel_fn(x, None, "nngp"), np.ones((2, 2)))
