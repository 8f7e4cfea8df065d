"""A `Kernel` as the input, other layouts, several inputs, and layers of one's own."""

import numpy as np
import pytest

import widelimit as wl
import widelimit.neural_tangents as nt
from widelimit.neural_tangents import stax

from networks import fixture, relative_error, stax_program

rng = np.random.default_rng(0)
X1, X2 = rng.normal(size=(3, 4, 5, 2)), rng.normal(size=(2, 4, 5, 2))
SEQUENCES = fixture("stax_sequences.json")["kernels"]
STEM = stax.serial(stax.Conv(3, (2, 3), padding="SAME", b_std=0.2), stax.Relu())
HEAD = stax.serial(stax.Conv(3, (2, 2)), stax.Erf(), stax.GlobalAvgPool(), stax.Dense(1))


def inputs_of(known):
    pattern = known.get("pattern") and tuple(map(np.array, known["pattern"]))
    sets = [None if known[name] is None else np.array(known[name]) for name in ("x1", "x2")]
    return sets, {"mask_constant": known.get("mask_constant"), "pattern": pattern}


def assert_same_kernels(found, expected, names=("nngp", "ntk", "cov1", "cov2")):
    for name in names:
        assert relative_error(getattr(found, name), getattr(expected, name)) < 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("known", SEQUENCES)
@pytest.mark.filterwarnings("ignore::widelimit.kernels.exact.SlowEngineWarning")
def test_the_peers_values_with_masks_graphs_and_attention(known):
    sets, options = inputs_of(known)
    nngp, ntk = stax_program(known["program"])[2](*sets, ("nngp", "ntk"), **options)
    assert relative_error(nngp, known["nngp"]) < 1e-10
    assert relative_error(ntk, known["ntk"]) < 1e-7


@pytest.mark.parametrize("known", SEQUENCES + fixture("stax_programs.json")["kernels"])
def test_the_peers_values_from_a_kernel(known):
    sets, options = inputs_of(known)
    of_inputs = stax.Identity()[2](*sets, **options)
    found = stax_program(known["program"])[2](of_inputs, **options)
    assert relative_error(found.nngp, known["nngp"]) < 1e-10
    assert relative_error(found.ntk, known["ntk"]) < 1e-7


def test_a_kernel_made_by_hand_with_the_peers_order_of_fields():
    nngp = np.array([[2.0, 0.5], [0.5, 1.0]])
    fields = (nngp, None, np.diag(nngp), None, True, True, False, True, True, False, (2, 9), (2, 9), 0, 1, None, None)
    made = nt.Kernel(*fields)
    assert made.is_input and made.astuple()[4:] == fields[4:]
    spread = np.sqrt(1 + 2 * np.diag(nngp))
    assert relative_error(stax.Erf()[2](made).nngp, 2 / np.pi * np.arcsin(2 * nngp / np.outer(spread, spread))) < 1e-12


def test_the_peers_masks_and_order_of_axes():
    x = np.where(np.eye(4)[..., None], 9.0, 1.0)
    spreading = stax.ConvTranspose(1, (2,), padding="CIRCULAR")
    product = stax.serial(stax.FanOut(2), stax.parallel(stax.Dense(1), spreading), stax.FanInProd())
    for (init_fn, apply_fn, kernel_fn), expected in [(spreading, np.eye(4) + np.eye(4, k=1)), (product, np.eye(4))]:
        of_kernel = kernel_fn(stax.Identity()[2](x, mask_constant=9.0))
        finite = apply_fn(init_fn(0, x.shape)[1], x, mask_constant=9.0)
        for mask in (finite.mask, kernel_fn(x, mask_constant=9.0).mask1, of_kernel.mask1):
            np.testing.assert_array_equal(mask[..., 0], expected)
    resizing = stax.ImageResize((-1, 2, 6, -1), "linear")
    for kernel in (stax.serial(STEM, resizing)[2](X1), resizing[2](STEM[2](X1))):
        assert kernel.nngp.shape == (3, 3, 6, 6, 2, 2) and kernel.is_reversed


def test_a_network_in_two_halves():
    assert_same_kernels(HEAD[2](STEM[2](X1, X2)), stax.serial(STEM, HEAD)[2](X1, X2))
    with pytest.raises(wl.InputError, match="diagonal_spatial"):
        HEAD[2](STEM[2](X1, X2, diagonal_spatial=True))


def test_the_methods_of_a_kernel():
    kernel = STEM[2](X1, X2)
    assert_same_kernels(HEAD[2](kernel.reverse()), HEAD[2](kernel))
    assert_same_kernels(kernel.slice(slice(1, 3), slice(1)), STEM[2](X1[1:], X2[:1]))
    assert_same_kernels(kernel * 3, stax.serial(STEM, stax.DotGeneral(lhs=3.0))[2](X1, X2).reverse())
    np.testing.assert_allclose((kernel + 2).nngp, kernel.nngp + 4)
    masked = stax.Identity()[2](X1, X2).mask(X1[..., :1] > 1, X2[..., :1] > 1)
    zeroed = [np.where(x[..., :1] > 1, 0, x) for x in (X1, X2)]
    assert_same_kernels(masked, stax.Identity()[2](*zeroed), ("nngp", "cov1", "cov2"))


def test_channels_first():
    first = stax.serial(
        stax.Conv(3, (2, 3), padding="SAME", b_std=0.2, dimension_numbers=("NCHW", "HWIO", "NCHW")),
        stax.Relu(),
        stax.GlobalAvgPool(channel_axis=1),
    )
    last = stax.serial(STEM, stax.GlobalAvgPool())
    moved = [np.moveaxis(x, -1, 1) for x in (X1, X2)]
    assert_same_kernels(first[2](*moved), last[2](X1, X2))
    outputs = first[1](first[0](0, moved[0].shape)[1], moved[0])
    np.testing.assert_allclose(outputs, last[1](last[0](0, X1.shape)[1], X1))


def test_several_inputs_and_outputs():
    both = stax.parallel(stax.serial(STEM, HEAD), stax.Dense(1, 2.0))
    flat = X1[:, 0, 0]
    apart = both[2]((X1, flat), None, "ntk")
    np.testing.assert_allclose(apart, [stax.serial(STEM, HEAD)[2](X1, None, "ntk"), 2 * flat @ flat.T])
    np.testing.assert_allclose(stax.serial(both, stax.FanInSum())[2]((X1, flat), None, "ntk"), sum(apart))


def test_a_layer_of_ones_own():
    @stax.layer
    def Tripled():
        return lambda rng, shape: (shape, ()), lambda params, x, **_: 3 * x, lambda kernel, **_: kernel * 3

    own, same = (stax.serial(STEM, each, HEAD) for each in (Tripled(), stax.DotGeneral(lhs=3.0)))
    assert_same_kernels(own[2](X1, X2), same[2](X1, X2))
    params = same[0](0, X1.shape)[1]
    np.testing.assert_allclose(own[1](params, X1), same[1](params, X1))


def test_batches_of_graphs_give_a_whole_kernel():
    kernel_fn = stax.serial(stax.Aggregate(1), STEM, stax.GlobalSumPool())[2]
    pattern = rng.random((3, 4, 4)), rng.random((2, 4, 4))
    in_blocks = nt.batch(lambda *sets, **options: kernel_fn(*sets, **options), batch_size=2)
    assert_same_kernels(in_blocks(X1, X2, pattern=pattern), kernel_fn(X1, X2, pattern=pattern))


def test_one_set_with_two_patterns():
    kernel_fn = stax.serial(stax.Aggregate(1), STEM, stax.GlobalSumPool())[2]
    pattern = tuple(rng.random((2, 3, 4, 4)))
    expected = kernel_fn(np.concat([X1, X1]), None, "ntk", pattern=(np.concat(pattern),) * 2)[:3, 3:]
    np.testing.assert_allclose(kernel_fn(X1, None, "ntk", pattern=pattern), expected)


def test_predictions_on_graphs_need_those_of_the_test_set():
    kernel_fn = stax.serial(stax.Aggregate(1), STEM, stax.GlobalSumPool())[2]
    train, test, y = rng.random((3, 4, 4)), rng.random((2, 4, 4)), rng.normal(size=(3, 1))
    predict_fn = nt.predict.gradient_descent_mse_ensemble(kernel_fn, X1, y, pattern=(train, train))
    weights = np.linalg.solve(kernel_fn(X1, None, "nngp", pattern=(train, train)), y)
    expected = kernel_fn(X2, X1, "nngp", pattern=(test, train)) @ weights
    np.testing.assert_allclose(predict_fn(x_test=X2, get="nngp", pattern=(test, test)), expected)
    with pytest.raises(wl.InputError, match="give the test set's too"):
        predict_fn(x_test=X2)
