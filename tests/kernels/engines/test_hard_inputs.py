import signal
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pytest
import torch

import widelimit as wl
from widelimit.kernels.engines import tiles
from widelimit.kernels.engines.choice import choose_engine
from widelimit.kernels.task import Task

from damage import ends_cleanly
from networks import TABLE, as_matrix, mlp, relative_error

pytestmark = pytest.mark.parametrize("engine", ["fused", "reference"])
both_kinds = pytest.mark.parametrize("kind", ["nngp", "ntk"])
both_precisions = pytest.mark.parametrize("dtype", ["float64", "float32"])


@both_kinds
@pytest.mark.parametrize("activation", [wl.ReLU(), wl.Abs(), wl.Erf(), wl.GELU()], ids=repr)
def test_an_all_zero_image_has_a_zero_row(engine, kind, activation):
    x = np.random.default_rng(0).normal(size=(3, 1, 4, 4))
    x[1] = 0
    net = wl.Network(wl.Conv(3), activation, wl.AvgPool(2), wl.Conv(3), activation, wl.Dense())
    kernel = wl.kernel(net, x, kind=kind, engine=engine)
    assert np.isfinite(kernel).all() and kernel[0, 2] and not kernel[1].any()


@both_precisions
@pytest.mark.parametrize("scale", [1e-10, 1e-5, 1, 1e5, 1e10])
def test_every_scale(engine, dtype, scale):
    x = scale * np.array([[1.0, 1.0], [1.0, -1.0]])
    for kind, expected in {"nngp": [2, 1.2096514], "ntk": [8, 2.1207762]}.items():
        row = wl.kernel(mlp(3), x, kind=kind, dtype=dtype, engine=engine)[0].astype(float)
        np.testing.assert_allclose(row / scale**2, expected, rtol=1e-7 if dtype == "float64" else 2e-6)


@both_kinds
@pytest.mark.parametrize("activation", [wl.Erf(), wl.GELU()], ids=repr)
@pytest.mark.parametrize("scale", [1e-10, 1e10])
def test_smooth_activations_at_extreme_scales(engine, kind, activation, scale):
    net, x = wl.Network(wl.Dense(), activation, wl.Dense()), scale * np.array([[1.0, 1.0], [1.0, -0.5]])
    single = wl.kernel(net, x, kind=kind, dtype="float32", engine=engine)
    np.testing.assert_allclose(single, wl.kernel(net, x, kind=kind, engine="reference"), rtol=1e-5)


@pytest.mark.parametrize(("dtype", "scale"), [("float32", 1e20), ("float32", 1e100), ("float64", 1e160)])
@pytest.mark.parametrize("net", [mlp(3), wl.Network(wl.Dense()), wl.Network(wl.Dense(), wl.Erf(), wl.Dense())])
def test_overflow_is_an_error(engine, dtype, scale, net):
    for compute in (wl.kernel, wl.kernel_diagonal):
        with pytest.raises(wl.InputError, match=f"overflows {dtype}"):
            compute(net, [[scale, scale], [1, 1]], dtype=dtype, engine=engine)


def test_underflow_is_not_silent(engine):
    for scale in (1e-20, 1e-30):
        with pytest.raises(wl.InputError, match="underflows float32"):
            wl.kernel(mlp(3), [[scale, scale]], dtype="float32", engine=engine)


@pytest.mark.slow
def test_tiles_and_threads_change_nothing(engine, monkeypatch):
    case = TABLE["pooled"]
    x1, x2 = case.images(7), case.images(5, seed=1)
    np.testing.assert_allclose(wl.kernel(case.net, x1, x2, engine=engine), wl.kernel(case.net, x2, x1).T, rtol=1e-13)
    chosen, many = choose_engine(Task.checked(case.net, case.shape, "nngp", None), engine).engine, case.images(37)
    expected = [tiles.gram_matrix(chosen, *pair, threads=1) for pair in [(x1, x2), (many, None)]]
    monkeypatch.setattr(tiles, "PANEL_BYTES", 1)
    for rows, threads in [(1, 3), (3, 2)]:
        monkeypatch.setattr(chosen, "tile_shape", (rows, 8 if engine == "fused" else 2))
        np.testing.assert_array_equal(tiles.gram_matrix(chosen, x1, x2, threads), expected[0])
        np.testing.assert_array_equal(tiles.gram_matrix(chosen, many, None, threads), expected[1])


@both_kinds
@pytest.mark.parametrize("name", ["pooled", "residual", "positions"])
def test_copies_and_duplicates(engine, kind, name):
    net, x = TABLE[name].net, TABLE[name].images(4)
    x[3] = x[0]
    kernel = wl.kernel(net, x, kind=kind, engine=engine)
    np.testing.assert_array_equal(as_matrix(kernel), as_matrix(kernel).T)
    assert relative_error(wl.kernel(net, x, x.copy(), kind=kind, engine=engine), kernel) < 1e-14
    assert relative_error(kernel[3], kernel[0]) < 1e-14


@pytest.mark.parametrize(("mode", "expected"), [("zeros", [14, 25]), ("circular", [14, 26])])
def test_padding_of_a_strided_filter(engine, mode, expected):
    kernel = wl.kernel(wl.Network(wl.Conv(3, stride=2, padding_mode=mode)), [[[1, 2, 3, 4]]], engine=engine)
    np.testing.assert_allclose(3 * kernel[0, 0].diagonal(), expected)


@pytest.mark.parametrize("shape", [(2, 32, 32, 3), (2, 28, 28)])
def test_unusual_layouts_warn(engine, shape):
    with pytest.warns(UserWarning, match=r"\(n, channels, \*spatial\)"):
        assert wl.kernel(mlp(1), np.ones(shape), engine=engine).shape == (2, 2)


def test_bytes_do_not_overflow(engine):
    x = np.full((2, 3, 2, 2), 255, np.uint8)
    np.testing.assert_allclose(wl.kernel(wl.Network(wl.Dense()), x, engine=engine), 255.0**2)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_an_image_that_is_not_finite_is_named(engine, bad):
    with pytest.raises(wl.InputError, match=r"x2\[1\]"):
        wl.kernel(mlp(1), [[1.0, 2.0]], [[1.0, 2.0], [bad, 0.0]], engine=engine)


@pytest.mark.parametrize(
    ("covariance", "message"),
    [
        ([[1, 0.5], [0, 1]], "symmetric"),
        ([[1, 2], [2, 1]], "semidefinite"),
        (np.eye(3), "needs 2"),
        ([[1, 1]], "square"),
    ],
)
def test_a_bad_covariance_names_its_layer(engine, covariance, message):
    with pytest.raises(wl.InputError, match=rf"layers\[1\].covariance.*{message}"):
        wl.kernel(wl.Network(wl.Conv(1), wl.Conv(2, covariance=covariance)), np.ones((1, 1, 4)), engine=engine)


def test_a_singular_covariance_is_fine(engine):
    net = wl.Network(wl.Dense(covariance=np.ones((2, 2))))
    assert wl.kernel(net, [[[1, 2]]], engine=engine).item() == pytest.approx(9)


@pytest.mark.slow
def test_pooled_images_take_little_memory(engine):
    net = wl.Network(wl.Conv(3), wl.ReLU(), wl.AvgPool(4), wl.Dense(correlation=wl.MeanPool()))
    x = np.random.default_rng(0).random((40 if engine == "fused" else 4, 3, 32, 32))
    wl.kernel(net, x[:1], engine=engine)
    tracemalloc.start()
    kernel = wl.kernel(net, x, engine=engine, threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300e6 and np.linalg.eigvalsh(kernel)[0] > 0


def test_a_result_too_large_is_refused(engine):
    with pytest.raises(wl.InputError, match=r"needs about 8 TB.*store"):
        wl.kernel(mlp(1), np.ones((10**6, 1)), engine=engine)


@pytest.mark.slow
def test_ctrl_c_stops_hours_of_work(engine):
    script = f"""
import signal, numpy as np, widelimit as wl
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with it ignored
x = np.ones((3000, 3, 32, 32))
wl.kernel(wl.preset("digits"), x[:1, :, :4, :4], engine="{engine}")
print("ready", flush=True)
wl.kernel(wl.preset("cnngp14"), x, engine="{engine}")
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]
        finally:
            process.kill()


SINKING = {
    "deep": wl.Network(*[wl.Conv(3), wl.ReLU()] * 140, wl.Dense()),
    "deep and correlated": wl.Network(
        *[wl.Conv(3, weight_var=2, correlation=wl.MeanPool()), wl.ReLU()] * 140, wl.Dense()
    ),
    "and rising": wl.Network(wl.Conv(3, weight_var=1e-40), wl.ReLU(), wl.Dense(weight_var=1e30)),
    "between activations": wl.Network(*(wl.Conv(1, weight_var=each) for each in (1e-30, 1e-30, 1e30)), wl.Dense()),
}


@pytest.mark.slow
@pytest.mark.parametrize("net", SINKING.values(), ids=SINKING)
def test_underflow_is_caught_on_every_route(engine, net, tmp_path):
    x, options = np.random.default_rng(0).random((2, 1, 3, 3)), {"dtype": "float32", "engine": engine}
    routes = [
        lambda: wl.kernel(net, x, x + 1, **options),
        lambda: wl.kernel_diagonal(net, x, **options),
        lambda: wl.readout_kernels(net, x, readouts=[wl.MeanPool()], **options),
        lambda: wl.store_gram(tmp_path / "k.zarr", net, x, **options),
        lambda: wl.kernel(net, torch.tensor(x, dtype=torch.float32), engine=engine),
        lambda: wl.GPRegressor(net, dtype="float32").fit(x, [0, 1]),
    ]
    for route in routes:
        with pytest.raises(wl.InputError, match=r"underflows float32 at layers\[\d+\]"):
            route()
    assert wl.kernel(net, x, engine=engine).min() > 0


def test_underflow_of_one_image_and_of_float64(engine):
    with pytest.raises(wl.InputError, match="at the input, for image 1"):
        wl.kernel(mlp(2), [[1.0]], [[1.0], [1e-25], [0.0]], dtype="float32", engine=engine)
    net = wl.Network(*(wl.Dense(weight_var=each) for each in (1e-200, 1e-200, 1e300)))
    for route in (wl.kernel, wl.netsor.from_network, lambda *both: wl.wasserstein_bound(*both, width=8)):
        with pytest.raises(wl.InputError, match="underflows float64"):
            route(net, [[1.0]])


def test_harmless_underflow_and_true_zeros_pass(engine):
    options = {"dtype": "float32", "engine": engine}
    biased = wl.Network(wl.Dense(weight_var=1e-40), wl.ReLU(), wl.Dense(bias_var=2))
    assert wl.kernel(biased, [[1.0]], **options) == 2
    skipping = wl.Network(wl.Conv(1, stride=2), wl.Dense())
    assert wl.kernel(skipping, [[[0, 1e-30]], [[1, 0]]], **options).tolist() == [[0, 0], [0, 1]]


def test_a_very_deep_ntk_in_float32_is_refused(engine):
    with pytest.raises(wl.InputError, match="up to 400 activations, and the network has 401"):
        wl.kernel(mlp(401), np.eye(2), kind="ntk", dtype="float32", engine=engine)


@pytest.mark.filterwarnings("error")
def test_a_kernel_of_zeros_in_float32_is_true_or_refused(engine):
    difference = wl.Dense(covariance=[[1, -1], [-1, 1]])
    options = {"dtype": "float32", "engine": engine}
    assert wl.kernel(wl.Network(difference), [[[1.0, 1.0]]], **options) == 0
    with pytest.raises(wl.InputError, match="underflows float32"):
        wl.kernel(wl.Network(difference, wl.Dense(weight_var=1e-32)), [[[1.0, 1.0 + 2**-23]]], **options)


@pytest.mark.filterwarnings("error")
def test_a_stated_shape_settles_the_layout(engine):
    net = wl.Network(wl.Dense(), input_shape=(12, 12))
    assert wl.kernel(net, np.ones((1, 12, 12)), engine=engine) == pytest.approx(1)


def test_a_pooled_signal_that_is_too_long_is_refused_before_allocating(engine):
    net = wl.Network(wl.Conv(3), wl.ReLU(), wl.Dense(correlation=wl.MeanPool()))
    assert ends_cleanly(lambda: wl.kernel(net, np.ones((1, 1, 250_000)), engine=engine)) is None
