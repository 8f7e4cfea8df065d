"""The fused reverse pass, against the reference recursion under PyTorch's autograd."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch

import widelimit as wl
from widelimit.kernels.engines import tiles
from widelimit.kernels.engines.fused import reverse
from widelimit.kernels.engines.reference import autograd
from widelimit.kernels.exact import SlowEngineWarning
from widelimit.kernels.task import KINDS
from widelimit.model.parameters import parameter_values

from networks import TABLE, WITHOUT_FUSED_GRADIENT, case, every_network, random_case, relative_error

TOLERANCES = {"nngp": 1e-9, "ntk": 1e-6}
both_kinds = pytest.mark.parametrize("kind", KINDS)


def by_autograd(net, images, cotangent, function=wl.kernel, **options):
    """The gradients in each set of images, and then in all fields as one array."""
    tensors = [torch.tensor(x, requires_grad=True) for x in images]
    params = {path: torch.tensor(np.array(value), requires_grad=True) for path, value in parameter_values(net).items()}
    result = function(net, *tensors, params=params, **options)
    (torch.stack(result) if isinstance(result, tuple) else result).backward(torch.tensor(cotangent))
    return [x.grad.numpy() for x in tensors] + [np.hstack([0, *(value.grad.ravel() for value in params.values())])]


def by_vjp(net, images, cotangent, **options):
    found = wl.kernel_vjp(net, *images, cotangent=cotangent, params="all", **options)
    return [*[found.x1, found.x2][: len(images)], np.hstack([0, *map(np.ravel, found.params.values())])]


def random_cotangent(kernel):
    return np.random.default_rng(0).normal(size=np.shape(kernel))


def assert_all_close(actual, expected, tolerance):
    assert max(relative_error(*pair) for pair in zip(actual, expected, strict=True)) < tolerance


def check_against_reference(net, images, kind):
    cotangent = random_cotangent(wl.kernel(net, *images, kind=kind))
    expected = by_autograd(net, images, cotangent, kind=kind, engine="reference")
    assert_all_close(by_vjp(net, images, cotangent, kind=kind), expected, TOLERANCES.get(kind, 1e-6))
    return cotangent, expected


@pytest.mark.slow
@every_network
@both_kinds
def test_the_table_of_networks(case, kind, monkeypatch):
    for images in [(case.images(3),), (case.images(2), case.images(3, seed=1)), (case.images(3), case.images(2, 1))]:
        cotangent, expected = check_against_reference(case.net, images, kind)
        with monkeypatch.context() as patch:
            if case not in map(TABLE.get, WITHOUT_FUSED_GRADIENT):
                patch.delattr(autograd.Recursion, "backward")
            assert_all_close(by_autograd(case.net, images, cotangent, kind=kind), expected, TOLERANCES[kind])


@pytest.mark.parametrize("name", ["dense", "pooled", "correlated", "residual"])
@both_kinds
def test_float32(name, kind):
    net, images = TABLE[name].net, (TABLE[name].images(20),)
    cotangent = random_cotangent(np.eye(20))
    single = by_vjp(net, images, cotangent, kind=kind, dtype="float32")
    assert single[0].dtype == np.float32
    assert_all_close(single, by_vjp(net, images, cotangent, kind=kind), 1e-4 if kind == "nngp" else 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(112))
def test_random_networks(seed):
    varieties = [{"largest": 6}, {"largest": 13}, {"largest": 3, "axes": [3]}, {"largest": 4, "channels": [64]}]
    more = [wl.Tanh()] * (seed % 4 != 1)
    random = random_case(seed, **varieties[seed % 4], more_activations=more, every_layer=seed >= 60, gates=seed >= 92)
    for kind in KINDS if seed >= 60 else [KINDS[seed // 8 % 2]]:  # the commoner layers come up often enough in each
        images = [random.images(2, seed), random.images(1, seed + 1)][: 1 + (seed // 4) % 2]
        check_against_reference(random.net, images, kind)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["myrtle5", "myrtle10-correlated"])
def test_presets(name):
    check_against_reference(wl.preset(name), np.random.default_rng(0).random((2, 1, 3, 12, 16)), "nngp")


@pytest.mark.parametrize("name", ["pooled", "positions"])
def test_both_kinds_and_the_diagonal(name):
    net, images = TABLE[name].net, (TABLE[name].images(),)
    check_against_reference(net, images, KINDS)
    cotangent = random_cotangent(wl.kernel_diagonal(net, *images, kind=KINDS))
    expected = by_autograd(net, images, cotangent, wl.kernel_diagonal, kind=KINDS, engine="reference")
    assert_all_close(by_vjp(net, images, cotangent, kind=KINDS, diagonal=True), expected, 1e-9)
    assert_all_close(by_autograd(net, images, cotangent, wl.kernel_diagonal, kind=KINDS), expected, 1e-9)


@pytest.mark.slow
@every_network
@both_kinds
def test_blank_and_duplicate_images(case, kind):
    x = case.blanked(case.images(4))
    cotangent = random_cotangent(wl.kernel(case.net, x))
    fields = [path for path, value in parameter_values(case.net).items() if np.any(value)]  # no bias that is 0
    found = wl.kernel_vjp(case.net, x, cotangent=cotangent, params=fields, kind=kind)
    assert all(np.isfinite(each).all() for each in (found.x1, *found.params.values()))
    tensor = torch.tensor(x, requires_grad=True)
    wl.kernel(case.net, tensor, kind=kind, engine="reference").backward(torch.tensor(cotangent))
    assert relative_error(found.x1, tensor.grad.numpy()) < TOLERANCES[kind]


@pytest.mark.parametrize("engine", ["fused", "reference"])
def test_a_bias_that_moves_parallel_inputs_apart(engine):
    """For erf, k(1, 2) = (2 / pi) arcsin((2 + b) / sqrt((1.5 + b) (4.5 + b)))."""
    net = wl.Network(wl.Dense(), wl.Erf())
    r = 2 / np.sqrt(1.5 * 4.5)
    slope = 2 / np.pi * r * (1 / 2 - 1 / 3 - 1 / 9) / np.sqrt(1 - r**2)
    assert by_autograd(net, [[[1.0]], [[2.0]]], [[1.0]], engine=engine, dtype="float64")[2][1] == pytest.approx(slope)


def test_weights_of_zero_have_gradients():
    net = wl.Network(
        wl.Conv(2, covariance=np.eye(2)), wl.Residual([wl.Conv(2, weight_var=0)]), wl.Dense(covariance=np.eye(3))
    )
    _, expected = check_against_reference(net, [np.random.default_rng(0).normal(size=(2, 1, 3))], "nngp")
    assert expected[-1][1:].all()


@pytest.mark.parametrize("chosen", [TABLE["residual"], TABLE["positions"], case((40,), wl.Dense(), wl.ReLU())])
def test_tiles_panels_and_threads(chosen, monkeypatch):
    for images in [(chosen.images(37),), (chosen.images(21), chosen.images(70, seed=1))]:
        cotangent, expected = check_against_reference(chosen.net, images, "nngp")
        with monkeypatch.context() as patch:
            patch.setattr(reverse.FusedReverse, "tile_shape", lambda self, pairs: (5, self.engine.lanes))
            patch.setattr(tiles, "panel_size", lambda engine: 16)
            alone, together = (by_vjp(chosen.net, images, cotangent, threads=threads) for threads in (1, 3))
        assert_all_close(alone, expected, 1e-9)
        np.testing.assert_equal(alone, together)


@pytest.mark.parametrize("chosen", [TABLE["pooled"], case((40,), wl.Dense(), wl.ReLU())])
@pytest.mark.parametrize("counts", [(2, 3), (3, 2)])
@pytest.mark.parametrize("learnt", [0, 1])
def test_one_set_of_images_alone(chosen, counts, learnt):
    images = [chosen.images(count, seed=count) for count in counts]
    cotangent, expected = check_against_reference(chosen.net, images, "nngp")
    tensors = [torch.tensor(x, requires_grad=index == learnt) for index, x in enumerate(images)]
    wl.kernel(chosen.net, *tensors).backward(torch.tensor(cotangent))
    assert relative_error(tensors[learnt].grad, expected[learnt]) < 1e-9


@pytest.mark.slow
def test_memory_does_not_grow_with_the_pairs(monkeypatch):
    monkeypatch.setattr(reverse, "TILE_SECONDS", 0.005)  # so that both jobs have tiles of the full size

    def peak(count):
        x = np.random.default_rng(0).random((count, 1, 8, 8))
        cotangent = np.ones((count, count))
        tracemalloc.start()
        wl.kernel_vjp(wl.preset("digits").with_readout(wl.Independent()), x, cotangent=cotangent, threads=2)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(2)
    assert peak(2000) < 4.5 * peak(500)  # as the images do, where the pairs grow 16 times


@pytest.mark.slow
def test_it_needs_no_pytorch_and_is_compiled_only_when_asked_for():
    script = """
import sys
import widelimit as wl
net = wl.Network(wl.Dense(), wl.ReLU())
wl.kernel(net, [[3.0]])
assert "widelimit.kernels.engines.fused.running.reverse_machine" not in sys.modules
print(wl.kernel_vjp(net, [[3.0]], cotangent=[[1.0]]).x1.round(9))
assert "torch" not in sys.modules
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[[3.]]\n"


def test_a_field_of_ones_own_layer_goes_by_autograd():
    class Squared(wl.Dense):
        def to_steps(self, site):
            overrides = {f"{site.path}.weight_var": site.value("weight_var", self.weight_var) ** 2}
            return super().to_steps(site._replace(overrides=overrides))

    with pytest.warns(SlowEngineWarning, match="your own layer"):
        found = wl.kernel_vjp(
            wl.Network(Squared(weight_var=3.0)), [[2.0]], cotangent=[[1]], params="layers[0].weight_var"
        )
    assert found.params == {"layers[0].weight_var": pytest.approx(24)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cotangent": np.ones(3)}, r"cotangent.*\(3, 3\), got shape \(3,\)"),
        ({"cotangent": "ones"}, "cotangent"),
        ({"cotangent": np.full((3, 3), np.nan)}, "cotangent.*NaN"),
        ({"cotangent": np.full((3, 3), 1e60), "dtype": "float32"}, "overflows float32"),
        ({"kind": KINDS}, r"cotangent.*\(2, 3, 3\)"),
        ({"params": ["layers[0].wieght_var"]}, r"it has .*layers\[0\].weight_var"),
        ({"params": {"layers[0].weight_var": 2.0}}, "params: expected a list"),
        ({"diagonal": True, "x2": np.ones((3, 4))}, "leave x2 out"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(wl.InputError, match=message):
        wl.kernel_vjp(TABLE["dense"].net, TABLE["dense"].images(), **{"cotangent": np.eye(3)} | options)


def test_a_named_cotangent_is_read_by_its_names():
    net, x = wl.preset("digits"), np.random.default_rng(0).random((3, 1, 4, 4))
    named = wl.kernel(net, x, kind=("ntk", "nngp"))
    expected = wl.kernel_vjp(net, x, cotangent=(named.nngp, named.ntk), kind=KINDS, params=None)
    assert np.array_equal(wl.kernel_vjp(net, x, cotangent=named, kind=KINDS).x1, expected.x1)


def test_a_bias_of_0_on_blank_patches_is_refused():
    def routes(bias_var, x):
        net = wl.Network(wl.Conv(1, bias_var=bias_var), wl.Erf(), wl.Conv(1), wl.ReLU(), wl.Dense(bias_var=0.1))
        yield lambda: wl.kernel_vjp(net, x, cotangent=np.eye(1), params=["layers[0].bias_var"])
        yield lambda: by_autograd(net, [x], np.eye(1))

    for route in (*routes(0.1, np.array([[[0.0, 1.0]]])), *routes(0.0, np.array([[[2.0, 1.0]]]))):
        route()
    for route in routes(0.0, np.array([[[0.0, 1.0]]])):
        with pytest.raises(wl.InputError, match=r"layers\[0\].bias_var: it is 0 and some patches are blank"):
            route()


@pytest.mark.parametrize("activation", [wl.Erf(shift=0.5), wl.GELU(), wl.Sigmoid(), wl.Tanh()], ids=repr)
@pytest.mark.filterwarnings("error")
def test_a_bias_of_0_has_its_slope_before_a_smooth_activation(activation):
    x = np.array([[[0.0, 1.0, 0.0]], [[2.0, 1.0, 0.0]]])
    net, moved = (wl.Network(wl.Conv(1, bias_var=each), activation, wl.Dense()) for each in (0.0, 1e-6))
    found = wl.kernel_vjp(net, x, cotangent=np.ones((2, 2)), params="all").params["layers[0].bias_var"]
    assert found == pytest.approx((wl.kernel(moved, x) - wl.kernel(net, x)).sum() / 1e-6, rel=1e-3)


@pytest.mark.filterwarnings("ignore")
def test_slips_with_tensors_name_their_remedy():
    net = wl.Network(wl.Dense(), wl.Activation(lambda x: np.clip(np.tanh(x), -0.5, 0.5)), wl.Dense())
    x = torch.ones(2, 3, requires_grad=True)
    with pytest.raises(wl.InputError, match=r"torch\.stack"):
        wl.kernel(net, list(x))
    with pytest.raises(wl.InputError, match="write it with PyTorch's functions"):
        wl.kernel_vjp(net, x[:1], cotangent=[[1.0]])
    with pytest.raises(wl.InputError, match="in params"):
        wl.Dense(weight_var=x.sum())
    with pytest.raises(wl.InputError, match="wrap a function in Activation"):
        wl.Network(wl.Dense(), torch.tanh, wl.Dense())
