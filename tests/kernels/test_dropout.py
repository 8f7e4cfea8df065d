"""With dropout the diagonal is special, wherever tiles, panels and stores cut the matrix."""

import numpy as np
import pytest
import torch

import widelimit as wl
from widelimit.kernels.engines import tiles
from widelimit.kernels.engines.fused import engine, reverse

from networks import TABLE, case, relative_error

WIDE = case((40,), wl.Dense(), wl.ReLU(), wl.Dropout(0.5), wl.Dense(), wl.ReLU(), wl.Dense())
both_routes = pytest.mark.parametrize("chosen", [TABLE["dropout"], WIDE], ids=["lanes", "BLAS"])


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(engine.FusedEngine, "shape_of_tile", lambda self, pairs: (3, self.lanes))
    monkeypatch.setattr(tiles, "PANEL_BYTES", 8000)
    monkeypatch.setattr("widelimit.kernels.engines.base._planned_before", lambda cls, task: cls(task))
    monkeypatch.setattr(reverse, "TILE_SECONDS", 1e-9)


@both_routes
def test_only_the_diagonal_differs_from_two_passes(chosen, small_pieces, tmp_path):
    x = chosen.images(37)
    expected = wl.kernel(chosen.net, x, x, kind="ntk", engine="reference")
    diagonal = wl.kernel_diagonal(chosen.net, x, kind="ntk", engine="reference")
    assert (diagonal > 1.2 * expected.diagonal()).all()
    assert relative_error(wl.kernel(chosen.net, x, x, kind="ntk"), expected) < 1e-7
    np.fill_diagonal(expected, diagonal)
    assert relative_error(wl.kernel(chosen.net, x, kind="ntk"), expected) < 1e-7
    assert relative_error(wl.store_gram(tmp_path / "k.zarr", chosen.net, x, kind="ntk", tile=10)[:], expected) < 1e-7


@both_routes
def test_the_gradient_follows(chosen, small_pieces):
    x, direction = chosen.images(21), chosen.images(21, seed=1)
    cotangent = np.random.default_rng(0).normal(size=(21, 21))
    ahead, behind = (wl.kernel(chosen.net, x + step * direction) for step in (1e-6, -1e-6))
    slope = (wl.kernel_vjp(chosen.net, x, cotangent=cotangent).x1 * direction).sum()
    assert slope == pytest.approx((cotangent * (ahead - behind)).sum() / 2e-6, rel=1e-6)


@pytest.mark.slow
def test_dropout_alone_keeps_a_finite_network_from_being_gaussian():
    gap = wl.wasserstein_gap(wl.Network(wl.Dropout(0.5), wl.Dense()), [[1.0]], width=1, draws=4000, seed=0)
    assert 0.3 < gap.lower < gap.upper


MASK = wl.Dropout(0.5)
ONES = np.ones((1, 1, 8, 8))
SIGNS = np.random.default_rng(0).choice([-1.0, 1.0], size=ONES.shape)


@pytest.mark.parametrize(
    ("first", "x"),
    [
        ([MASK, wl.Dense()], [[1.0]]),
        ([MASK, wl.Conv(3)], ONES),
        ([MASK, wl.Dense()], np.eye(500)[:2]),  # many inputs, of which one counts
        ([MASK, wl.Dense(correlation=wl.MeanPool())], SIGNS),  # one sum, however many terms it has
        ([MASK, wl.GlobalAvgPool(), wl.Dense()], SIGNS),
        ([wl.Concat([MASK], [MASK]), wl.Dense()], [[1.0]]),
        ([MASK, wl.Sum([wl.Dense()], [wl.Dense()])], [[1.0]]),
    ],
)
def test_a_mask_on_few_inputs_is_refused(first, x, tmp_path):
    wl.Network(*first, wl.Erf(), wl.Dense()).save(tmp_path / "net.toml")
    net = wl.Network.load(tmp_path / "net.toml")
    for route in (
        lambda: wl.kernel(net, x),
        lambda: wl.kernel(net, np.zeros_like(x), x),
        lambda: wl.kernel(net, torch.tensor(x), engine="reference"),
        lambda: wl.GPRegressor(net).fit(np.repeat(x, 4, axis=0), np.arange(4.0 * len(x))),
    ):
        with pytest.raises(wl.InputError, match=r"layers\[\d\]: Dropout on the images.* for image 0"):
            route()


@pytest.mark.parametrize(
    ("first", "x", "tolerance"),
    [
        ([MASK, wl.Dense()], np.ones((1, 26)), 0.015),
        ([MASK, wl.Flatten(), wl.Dense()], ONES, 0.015),
        ([wl.Dropout(0.3), wl.Dense(correlation=wl.MeanPool())], ONES, 0.015),
        ([wl.Dropout(0.038), wl.Dense()], [[1.0]], 0.03),
        ([wl.Dense(), wl.Erf(), MASK, wl.Dense()], [[1.0]], 0.015),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_mask_that_is_taken_agrees_with_finite_networks(first, x, tolerance):
    net = wl.Network(*first, wl.Erf(), wl.Dense())
    outputs = wl.sample(net, x, width=128, draws=4000, outputs=64, seed=0)
    assert np.mean(outputs**2) == pytest.approx(wl.kernel(net, x).item(), rel=tolerance)
