"""The figures of a diagnosis and of a critical point."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.ndimage import zoom

from widelimit.support import plotting
from widelimit.support.disk import PathLike

LEAST_RANGE = 10  # of a logarithmic axis, so that rounding does not look like a trend
SHOWN = (1e-100, 1e100)
GRID = 24
ZOOM = 12
DEPTHS = (1, 300)
SIGNS = {"ordered": -1, "critical": 0, "chaotic": 1, "unbounded": 0}


def layers_figure(table: Any, path: PathLike | None) -> plotting.Figure:
    figure = plotting.Figure((9.6, 6.2), layout="constrained")
    of_variance, of_gradient, of_correlations, of_shares = figure.subplots(2, 2, sharex=True).ravel()
    depth = np.arange(1, len(table) + 1)
    for axes, name in ((of_variance, "variance"), (of_gradient, "gradient")):
        values = table[name].where(table[name].between(*SHOWN))
        axes.plot(depth, values, ".-", color=plotting.BLUE)
        if values.notna().any():
            axes.set_yscale("log")
            margin = max(LEAST_RANGE * values.min() / values.max(), 2) ** 0.5
            axes.set_ylim(values.min() / margin, values.max() * margin)
    of_correlations.plot(depth, table["correlation"], ".-", color=plotting.BLUE, label="between images")
    of_correlations.plot(depth, table["position_correlation"], ".-", color=plotting.ORANGE, label="between positions")
    of_correlations.set_ylim(min(of_correlations.get_ylim()[0], -0.05), 1.05)
    shares = {"ntk_share": "of the NTK", "width_share": "of the distance from the limit (heuristic)"}
    shown = [name for name in shares if name in table]
    for index, (name, colour) in enumerate(zip(shown, (plotting.GREEN, plotting.RED))):
        width, errors = 0.8 / len(shown), table.get(f"{name}_error")
        places = depth - 0.4 + (index + 0.5) * width
        of_shares.bar(places, table[name], width, yerr=errors, color=colour, ecolor="0.7", label=shares[name])
    of_shares.yaxis.set_major_formatter(PercentFormatter(1))
    of_shares.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    of_shares.set_ylim(0, 1.25 * of_shares.get_ylim()[1])
    plotting.tidy(of_variance, "The signal", "", "variance")
    plotting.tidy(of_gradient, "The gradient", "", "squared length")
    plotting.tidy(of_correlations, "Correlations", "layer, as a row of the table", "mean correlation")
    plotting.tidy(of_shares, "Each layer's share", "layer, as a row of the table", "share")
    for axes in (of_correlations, of_shares):
        axes.legend(frameon=False, fontsize=9)
    return plotting.saved(figure, path)


def phase_figure(
    name: str, point: tuple[float, float], phase_at: Callable[[float, float], Any], path: PathLike | None
) -> plotting.Figure:
    """`point` and the arguments of `phase_at` are a weight_var and a bias_var."""
    weight_var, bias_var = point
    weights = np.linspace(0, 2 * weight_var, GRID + 1)[1:]
    biases = max(3 * bias_var, 0.3) * np.linspace(0, 1, GRID // 2) ** 3  # the critical line starts as a cube root
    phases = [[phase_at(weight, bias) for weight in weights] for bias in biases]
    # The depth's inverse, with a sign for the phase, is smooth enough to interpolate.
    rates = [[SIGNS[each.name] / (each.correlation_depth or 1) for each in row] for row in phases]
    bounded = [[each.name != "unbounded" for each in row] for row in phases]
    x, y, fine, shown = (zoom(np.array(each, float), ZOOM, order=1) for each in (weights, biases, rates, bounded))
    depths = np.ma.masked_where(shown == 0, 1 / np.abs(fine).clip(1 / DEPTHS[1], 1 / DEPTHS[0]))
    figure = plotting.Figure((6.4, 4.4), layout="constrained")
    axes = figure.subplots()
    mesh = axes.pcolormesh(x, y, depths, norm=LogNorm(*DEPTHS), cmap="YlGnBu", shading="gouraud", rasterized=True)
    figure.colorbar(mesh, label="depth scale of the correlation, in layers")
    axes.plot(*point, "o", color=plotting.RED, clip_on=False, label=f"critical: weight_var={weight_var:.4g}")
    for column, side in ((1, "left"), (-2, "right")):
        axes.text(weights[column], biases[-3], phases[-3][column].name, ha=side)
    plotting.tidy(axes, f"The phases of {name}", "weight_var", "bias_var")
    axes.grid(False)
    axes.set_xlim(weights[0], weights[-1])
    axes.legend(fontsize=9, loc="upper left")
    return plotting.saved(figure, path)
