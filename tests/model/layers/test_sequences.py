"""Masks, graphs and attention, against networks that need none of them."""

import numpy as np
import pytest
import torch

import widelimit as wl

from commands import run
from networks import TABLE, relative_error

pytestmark = pytest.mark.filterwarnings("ignore::widelimit.kernels.exact.SlowEngineWarning")
rng = np.random.default_rng(0)
BOTH = ("nngp", "ntk")
TEXT = wl.Conv(3, bias_var=0.3), wl.LayerNorm("image", eps=0.1), wl.Erf(), wl.Conv(3, bias_var=0.1)
GATE = wl.Product([], [wl.GlobalAvgPool(), wl.Dense(), wl.Erf()])
GRAPH = wl.Network(wl.Aggregate(), wl.Conv(1, bias_var=0.1), wl.ReLU(), wl.Aggregate(), wl.GlobalSumPool(), wl.Dense())


@pytest.mark.parametrize("engine", ["auto", "reference"])
@pytest.mark.parametrize("middle", [wl.ReLU(), wl.Attention(bias_var=0.2, embedding=0.5), GATE])
def test_padding_changes_nothing(middle, engine):
    layers = *TEXT, middle, wl.GlobalAvgPool(), wl.Dense()
    x = rng.normal(size=(3, 2, 4))
    padded = np.pad(x, [(0, 0), (0, 0), (0, 3)], constant_values=-7.1)
    found = wl.kernel(wl.Network(wl.Mask(-7.1), *layers), padded, kind=BOTH, engine=engine)
    assert relative_error(found, np.array(wl.kernel(wl.Network(*layers), x, kind=BOTH))) < 1e-7


def test_items_of_unequal_length():
    x = np.array([[[1.0, 3.0, 0.0]], [[5.0, 0.0, 0.0]], [[0.0, 0.0, 0.0]]])
    np.testing.assert_allclose(wl.kernel(wl.Network(wl.Mask(), wl.GlobalAvgPool()), x), np.outer([2, 5, 0], [2, 5, 0]))


def test_the_order_of_a_graphs_nodes_does_not_matter():
    x, graphs, order = rng.normal(size=(3, 2, 5)), rng.random((3, 5, 5)), [3, 0, 4, 1, 2]
    items, shuffled = wl.with_graphs(x, graphs), wl.with_graphs(x[..., order], graphs[:, order][..., order])
    assert relative_error(wl.kernel(GRAPH, shuffled, items), wl.kernel(GRAPH, items)) < 1e-12


def test_a_ring_is_a_circular_window():
    x, ring = rng.normal(size=(2, 2, 5)), sum(np.roll(np.eye(5), shift, 0) for shift in (-1, 0, 1))
    window = wl.SumPool(3, stride=1, padding="same", padding_mode="circular")
    expected = wl.kernel(wl.Network(*TEXT, window), x, kind="ntk")
    for layer, items in [(wl.Aggregate(ring), x), (wl.Aggregate(), wl.with_graphs(x, [ring] * 2))]:
        assert relative_error(wl.kernel(wl.Network(*TEXT, layer), items, kind="ntk"), expected) < 1e-12


@pytest.mark.parametrize("name", ["masked", "graphs", "attention"])
def test_estimators_and_stores(name, tmp_path):
    net, x, y = TABLE[name].net, TABLE[name].images(7), rng.normal(size=5)
    matrix = wl.kernel(net, x)
    wl.store_gram(tmp_path / "gram", net, x)
    assert relative_error(np.asarray(wl.open_gram(tmp_path / "gram")), matrix) < 1e-12
    wl.GPRegressor(net, noise=0.1).fit(x[:5], y).save(tmp_path / "model.npz")
    expected = wl.GPRegressor("precomputed", noise=0.1).fit(matrix[:5, :5], y).predict(matrix[5:, :5])
    assert relative_error(wl.GPRegressor.load(tmp_path / "model.npz").predict(x[5:]), expected) < 1e-8


def test_fit_pads_with_the_masks_value():
    net, signals = wl.Network(wl.Mask(9.0), wl.GlobalAvgPool(), wl.Dense()), [np.full(n, n / 10) for n in range(2, 22)]
    model = wl.AutoGP(net, task="regression").fit(signals, np.arange(2, 22) / 10)
    assert model.predict([np.full(3, 1.5), np.full(20, 0.5)]) == pytest.approx([1.5, 0.5], abs=0.01)


X = rng.normal(size=(2, 3, 4))
PADDED = np.pad(X, [(0, 0), (0, 0), (0, 1)], constant_values=-9999)
MASKED = wl.Network(wl.Mask(-9999), wl.Dense())


@pytest.mark.parametrize(
    ("net", "x"), [(MASKED, np.tile(PADDED, (1, 2, 2))), (GRAPH, wl.with_graphs(X, [np.eye(4)] * 2))]
)
def test_the_command_reads_them_as_they_are(net, x, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net.save("net.toml")
    np.save("x.npy", x)
    run("kernel net.toml x.npy -o gram.npy")
    assert relative_error(np.load("gram.npy"), wl.kernel(net, x)) < 1e-12
    assert run(f"describe net.toml --shape {x.shape[1]}x{x.shape[2]} --json")["engine"] == "fused"
    for flag in ("--rescale", "--zca", "--whiten"):
        assert "would destroy" in run(f"kernel net.toml x.npy -o gram.npy {flag}", code=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wl.Network(wl.Conv(1), wl.Mask()), "first"),
        (lambda: wl.Mask(np.nan), "value"),
        (lambda: wl.kernel(MASKED, PADDED.astype("float16")), "some have -10000"),
        (lambda: wl.kernel(MASKED, torch.tensor(PADDED).bfloat16()), "some have -9984"),
        (lambda: wl.kernel(MASKED, PADDED / 255), "some have -39.2"),
        (lambda: wl.AutoGP(MASKED, whiten=True).fit(PADDED, [0.5, 1.5]), "would destroy"),
        (lambda: wl.kernel(wl.Network(wl.Dense()), wl.with_graphs(X, np.ones((2, 4, 4)))), "no Aggregate"),
        (lambda: wl.kernel(GRAPH, rng.normal(size=(2, 8, 4))), "with_graphs"),
        (lambda: wl.kernel(GRAPH, 2 * wl.with_graphs(X, np.ones((2, 4, 4)))), "do not rescale"),
        (lambda: wl.kernel(GRAPH, wl.with_graphs(X, np.ones((2, 5, 5)))), "4 nodes"),
        (lambda: wl.with_graphs(X, np.ones((3, 4, 4))), r"expected \(n, nodes, nodes\)"),
        (lambda: wl.kernel(wl.Network(wl.Aggregate(np.eye(3))), X), r"layers\[0\].graph: it is 3.3, but must be 4.4"),
        (lambda: wl.kernel(wl.Network(wl.Index(4)), X), "none at 4"),
        (lambda: wl.LinearMap([[np.inf]]), "finite"),
        (lambda: wl.Attention(embedding=[[1, 2], [2, 1]]), "embedding"),
        (lambda: wl.Attention(mechanism="sofmax"), "did you mean 'softmax'"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(wl.InputError, match=message):
        call()
