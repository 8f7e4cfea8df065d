"""The GPU's engine against the reference. Without a GPU its source runs on an emulator, and on fewer cases."""

import importlib.util
import shutil
import sys

import numpy as np
import pytest
import torch

import widelimit as wl

import emulated_cupy
from networks import TABLE, case, random_case, relative_error

HAS_GPU = torch.cuda.is_available() and importlib.util.find_spec("cupy") is not None
pytestmark = pytest.mark.skipif(not HAS_GPU and not shutil.which("g++"), reason="needs a GPU, or g++ to emulate one")
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="too large to emulate")
VARIANTS = [("nngp", "float64"), ("ntk", "float64"), ("nngp", "float32"), ("ntk", "float32")]
ELU = wl.Activation(
    lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))), derivative=lambda x: np.exp(np.minimum(x, 0))
)
SOFTPLUS = wl.Activation(lambda x: np.logaddexp(x, 0), derivative=lambda x: (1 + np.tanh(x / 2)) / 2)


@pytest.fixture(autouse=True)
def cupy(monkeypatch):
    if not HAS_GPU:
        monkeypatch.setitem(sys.modules, "cupy", emulated_cupy)


def in_variants(cases):
    """Every case in every kind and precision on a GPU, and otherwise in one after the other."""
    chosen = [
        pytest.param(each, *variant, id="-".join([name, *variant]))
        for index, (name, each) in enumerate(cases.items())
        for variant in (VARIANTS if HAS_GPU else [VARIANTS[index % len(VARIANTS)]])
    ]
    return pytest.mark.parametrize("case, kind, dtype", chosen)


def check(case, kind, dtype, scale=1):
    """With a blank image and a copy among them."""
    x = scale * case.images(5)
    x[2], x[3] = 0, x[1]
    tolerance = {"float64": {"nngp": 1e-9, "ntk": 1e-7}, "float32": {"nngp": 2e-5, "ntk": 1e-3}}[dtype][kind]
    expected = wl.kernel(case.net, x, kind=kind, engine="reference")
    found = wl.kernel(case.net, x, kind=kind, dtype=dtype, engine="cuda")
    assert found.dtype == dtype and relative_error(found, expected) < tolerance
    assert (
        relative_error(wl.kernel(case.net, x[:2], x[2:], kind=kind, dtype=dtype, engine="cuda"), expected[:2, 2:])
        < tolerance
    )


@in_variants(TABLE)
def test_the_table(case, kind, dtype):
    check(case, kind, dtype)


@pytest.mark.parametrize("seed", range(60 if HAS_GPU else 8))
def test_random_networks(seed):
    drawn = random_case(seed, largest=7, axes=(0, 1, 2, 2, 2, 3), every_layer=seed % 3 > 0)
    check(drawn, *VARIANTS[seed % len(VARIANTS)])


CONV = wl.Conv(3, weight_var=2.0, bias_var=0.1)
POOLED = wl.Dense(correlation=wl.MeanPool())
ROUTES = {
    "two stages": case((1, 5, 4), *[wl.Conv((5, 3), padding=(2, 1)), wl.ReLU(), CONV, wl.ReLU()] * 2, POOLED),
    "wide features": case((40,), wl.Dense(weight_var=2.0), wl.ReLU(), wl.Dense(), wl.ReLU(), wl.Dense()),
    "late shortcut": case((1, 6, 5), CONV, wl.Residual([wl.ReLU(), CONV, wl.ReLU(), CONV], [wl.Conv(2)]), POOLED),
    "several groups": case((1, 3, 20), CONV, wl.ReLU(), wl.Conv(3, correlation=wl.RBF(1.0)), wl.ReLU(), POOLED),
    "kink": case((2, 4, 3), CONV, ELU, POOLED),
    "series": case((2, 4, 3), CONV, SOFTPLUS, wl.Conv(2, dilation=2), wl.Tanh(), POOLED),
    "whole warps": case((1, 4, 16), CONV, wl.ReLU(), CONV, wl.ReLU(), wl.AvgPool(2), CONV, wl.ReLU(), POOLED),
    "uneven pool": case((1, 7, 13), CONV, wl.ReLU(), wl.AvgPool((2, 3)), CONV, wl.ReLU(), POOLED),
    "guessed range": case((2, 4, 3), CONV, wl.LayerNorm("image"), wl.Tanh(), POOLED),
    "volume": case((1, 4, 4, 4), CONV, wl.ReLU(), CONV, wl.ReLU(), POOLED),
    "long signal": case((1, 300), CONV, wl.ReLU(), CONV, wl.ReLU(), wl.Dense()),
}


@in_variants(ROUTES)
def test_each_route(case, kind, dtype):
    check(case, kind, dtype)


def test_tanh_of_bytes():
    check(case((2, 3, 2), wl.Conv(2), wl.Tanh(), POOLED), "ntk", "float64", scale=255)


@pytest.mark.parametrize("kind", [("nngp", "ntk"), ("ntk", "nngp")])
def test_readouts_and_diagonals_of_both_kinds(kind):
    net, x = TABLE["independent"].net, TABLE["independent"].images(5)
    readouts = [wl.Independent(), wl.Triangular(2), wl.MeanPool()]
    for compute in (
        lambda engine: wl.readout_kernels(net, x, readouts=readouts, kind=kind, engine=engine),
        lambda engine: wl.kernel_diagonal(
            TABLE["positions"].net, TABLE["positions"].images(5), kind=kind, engine=engine
        ),
    ):
        for found, expected in zip(compute("cuda"), compute("reference")):
            assert relative_error(found, expected) < 1e-9


def test_batches_tiles_and_panels_change_nothing(monkeypatch):
    from widelimit.engines.fused.cuda import engine
    from widelimit.gram import tiles

    x = TABLE["pooled"].images(21)
    expected = wl.kernel(TABLE["pooled"].net, x, engine="cuda")
    monkeypatch.setattr(engine, "BATCH_BYTES", 1)
    monkeypatch.setattr(engine, "TILE_BYTES", 8 * 8**2)
    monkeypatch.setattr(tiles, "PANEL_BYTES", 1)
    planned_afresh = engine.CudaEngine(engine.Task.checked(TABLE["pooled"].net, x.shape[1:], "nngp", None), 0)
    assert planned_afresh.tile_shape == (8, 8)
    np.testing.assert_array_equal(tiles.gram_matrix(planned_afresh, x, None, None), expected)


def test_flips():
    net, x = TABLE["pooled"].net, TABLE["pooled"].images(19)
    for function in (wl.kernel, wl.kernel_diagonal):
        expected = function(net, x, invariance="flip", engine="reference")
        assert relative_error(function(net, x, invariance="flip", engine="cuda"), expected) < 1e-12


def test_a_copy_is_exactly_parallel_after_pooling():
    """The NTK's cusp would make 1e-8 of one differing rounding."""
    net = wl.Network(CONV, wl.ReLU(), wl.AvgPool(2), CONV, wl.ReLU(), CONV, wl.ReLU(), POOLED)
    x = np.random.default_rng(0).normal(size=(2, 1, 4, 16))
    expected = wl.kernel_diagonal(net, x, kind="ntk", engine="reference")
    assert relative_error(wl.kernel(net, x, x.copy(), kind="ntk", engine="cuda").diagonal(), expected) < 1e-14


@pytest.mark.parametrize(
    ("name", "field"), [("pools", "mask"), ("normalised", "borrowed"), ("standard", "tangent_terms")]
)
def test_what_the_source_does_not_know_is_refused(name, field, monkeypatch):
    from widelimit.engines.fused.cuda import scope

    monkeypatch.setattr(
        scope, "KNOWN_FIELDS", {key: each.replace(field, "") for key, each in scope.KNOWN_FIELDS.items()}
    )
    net = wl.Network(*TABLE[name].net.layers, wl.Scale(3))  # which no earlier test has planned
    with pytest.raises(wl.InputError, match=f"no rule for .*{field}"):
        wl.kernel(net, TABLE[name].images(), engine="cuda")


def test_a_missing_gpu_or_package_is_named(monkeypatch):
    net, x = wl.Network(wl.Dense(weight_var=7.0)), [[1.0]]
    with pytest.raises(wl.InputError, match="CuPy finds .* numbered from 0"):
        wl.kernel(net, x, engine="cuda:99")
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(wl.InputError, match=r"needs CuPy.*pip install"):
        wl.kernel(net, x, engine="cuda")


def test_a_store_is_filled(tmp_path):
    net, x = TABLE["pooled"].net, TABLE["pooled"].images(7)
    stored = wl.store_gram(tmp_path / "kernel.zarr", net, x, engine="cuda", tile=3)
    assert relative_error(np.asarray(stored), wl.kernel(net, x, engine="reference")) < 1e-12


@needs_gpu
@pytest.mark.parametrize("name", ["myrtle5", "myrtle10-correlated", "cnngp14"])
@pytest.mark.parametrize("kind, dtype", VARIANTS)
def test_presets_at_full_size(name, kind, dtype):
    x = np.random.default_rng(0).random((2, 3, 32, 32))
    expected = wl.kernel(wl.preset(name), torch.tensor(x).cuda(), kind=kind, engine="reference").cpu().numpy()
    found = wl.kernel(wl.preset(name), np.tile(x, (15, 1, 1, 1)), kind=kind, dtype=dtype, engine="cuda")
    assert relative_error(found, np.tile(expected, (15, 15))) < (1e-10 if dtype == "float64" else 1e-4)
    np.testing.assert_array_equal(found[2:, 2:], found[:-2, :-2])  # which a race would spoil
