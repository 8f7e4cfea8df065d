"""Figures of accuracy against the readout, and of the distance against the width."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import NullLocator, PercentFormatter

from widelimit.errors import InputError, printable, shown
from widelimit.gp.sweeps import Sweep
from widelimit.model.correlations import Correlation, Decaying
from widelimit.model.prior import Stationary
from widelimit.support.disk import PathLike
from widelimit.support.plotting import BLUE, COLOURS, GREEN, GREY, ORANGE, RED, Figure, saved, tidy
from widelimit.width.bounds.result import WassersteinBound
from widelimit.width.bracket.result import WassersteinGap

READOUT_LABEL = "lengthscale of the readout's correlation"

Gaps = Mapping[int, WassersteinGap]  # by rising width
Bounds = Mapping[int, WassersteinBound]


def sweep(result: Sweep | Mapping[str, Sweep], path: PathLike | None = None) -> Figure:
    """Accuracy against the readout's lengthscale, as `widelimit sweep` draws it.

    Args:
        result: What `sweep` returned, or several of them by title.
        path: A .png, .pdf or .svg file to save it in.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> x = np.random.default_rng(0).random((8, 1, 4, 4))
    >>> figure = wl.plots.sweep(wl.sweep(wl.preset("digits"), x, [0, 1] * 4, lengthscales=[2]))
    """
    sweeps = result if isinstance(result, Mapping) else {"": result}
    _check_values("result", sweeps, Sweep, "what sweep returned")
    figure = Figure((6 * len(sweeps), 4), layout="constrained")
    for axes, (name, swept) in zip(figure.subplots(1, len(sweeps), squeeze=False, sharey=True)[0], sweeps.items()):
        for index, size in enumerate(swept.sizes):
            scores = swept.at(size)
            colour = COLOURS[index % len(COLOURS)]
            accuracies, errors = np.array([(each.accuracy, each.standard_error or 0) for each in scores]).T
            places = _readout_axis(axes, [each.readout for each in scores])
            _readout_curve(axes, places, accuracies, errors, colour, f"{size:,} images")
            best = places[accuracies.argmax()], accuracies.max()
            axes.plot(*best, "*", color=colour, markersize=11, markeredgecolor="white", markeredgewidth=0.5)
        tidy(axes, printable(name), READOUT_LABEL, "cross-validated accuracy")
        axes.legend(frameon=False, fontsize=9, reverse=True, loc="upper left", bbox_to_anchor=(1, 1))
    return saved(figure, path)


def gap(
    gaps: Mapping[int, WassersteinGap],
    path: PathLike | None = None,
    *,
    bounds: Mapping[int, WassersteinBound] | None = None,
) -> Figure:
    """The bracket against the width, as `widelimit gap` draws it.

    Args:
        gaps: What `wasserstein_gap` returned, by width.
        path: A .png, .pdf or .svg file to save it in.
        bounds: What `wasserstein_bound` returned, by width, to draw above it.

    >>> import widelimit as wl
    >>> net = wl.Network(wl.Dense(), wl.ReLU(), wl.Dense())
    >>> figure = wl.plots.gap({width: wl.wasserstein_gap(net, [[1.0]], width=width, seed=0) for width in (16, 64)})
    """
    _check_values("gaps", gaps, WassersteinGap, "{width: wasserstein_gap(...)}")
    return saved(gap_figure(dict(sorted(gaps.items())), bounds or {}), path)


def gap_figure(gaps: Gaps, bounds: Bounds, title: str = "", tolerance: float | None = None) -> Figure:
    figure = Figure((6.4, 4), layout="constrained")
    axes = figure.subplots()
    if tolerance and (scale := gaps[min(gaps)].scale):
        axes.axhline(tolerance * scale, color=GREEN, linewidth=1, label="tolerance")
    _draw_gap(axes, gaps, bounds, title)
    return figure


def demo_figure(
    accuracies: Mapping[Correlation, float], compared: Sequence[Correlation], tested: int, gaps: Gaps, bounds: Bounds
) -> Figure:
    figure = Figure((13, 4.4), layout=ConstrainedLayoutEngine(w_pad=0.18, h_pad=0.06))
    mosaic = [[index, "accuracy", "gap"] for index in ("independent", "correlated", "mean pooling")]
    panels = figure.subplot_mosaic(mosaic, width_ratios=(1, 4, 3.4))  # type: ignore[arg-type]
    noise = np.random.default_rng(3).standard_normal(64)
    for (name, *_), correlation in zip(mosaic, compared):
        prior = Stationary((8, 8), 1.0, correlation, getattr(correlation, "lengthscale", 1.0))
        values, vectors = np.linalg.eigh(prior.matrix(noise))
        weights = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T @ noise
        reach = np.abs(weights).max() * (2 if name == "mean pooling" else 1.1)
        panels[name].imshow(weights.reshape(8, 8), cmap="RdBu", vmin=-reach, vmax=reach)
        panels[name].set(xticks=[], yticks=[])
        panels[name].set_xlabel(name, fontsize=9)
    panels["independent"].set_title("Readout weights", fontsize=11)
    values = np.array(list(accuracies.values()))
    axes = panels["accuracy"]
    _readout_curve(
        axes, _readout_axis(axes, list(accuracies)), values, np.sqrt(values * (1 - values) / tested), BLUE, ""
    )
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
    tidy(axes, "The infinite network on held-out digits", READOUT_LABEL, "accuracy ± standard error")
    axes.yaxis.labelpad = 10
    _draw_gap(panels["gap"], gaps, bounds, "The finite network's distance from it")
    return figure


def _check_values(place: str, mapping: object, cls: type, expected: str) -> None:
    if not (isinstance(mapping, Mapping) and mapping and all(isinstance(each, cls) for each in mapping.values())):
        raise InputError(f"{place}: expected {expected}, got {shown(mapping)}")


def _readout_axis(axes: Axes, readouts: Sequence[Correlation]) -> np.ndarray:
    """Lengthscales on a logarithmic axis, with the two limits set apart at its ends. Returns each readout's place."""
    logs = [math.log10(each.lengthscale) for each in readouts if isinstance(each, Decaying)]
    low, high = (logs[0], logs[-1]) if logs else (0, 0)
    margin = max(high - low, 1) * 0.22
    decades = list(range(math.ceil(low - 1e-9), math.floor(high + 1e-9) + 1))
    decades = decades[:: math.ceil(len(decades) / 6) or 1]
    ticks: dict[float, str] = {each: f"$10^{{{each}}}$" for each in decades}
    if len(decades) < 2:
        ticks = {each: f"{10**each:.3g}" for each in logs}
    axes.set_xticks([low - margin, *ticks, high + margin], ["indep.", *ticks.values(), "mean\npooling"])
    return np.array([low - margin, *logs, high + margin])


def _readout_curve(
    axes: Axes, places: np.ndarray, values: np.ndarray, errors: np.ndarray, colour: str, label: str
) -> None:
    inner = slice(1, -1)
    ends = [0, -1]
    axes.plot(places, values, ":", color=colour, linewidth=1)
    axes.plot(places[inner], values[inner], ".-", color=colour, markersize=4, label=label)
    axes.fill_between(
        places[inner], (values - errors)[inner], (values + errors)[inner], color=colour, alpha=0.15, linewidth=0
    )
    axes.errorbar(places[ends], values[ends], errors[ends], fmt="o", color=colour, markersize=4, linewidth=1)


def _draw_gap(axes: Axes, gaps: Gaps, bounds: Bounds, title: str) -> None:
    def column(name: str, results: Gaps | Bounds = gaps) -> np.ndarray:
        values = np.array([getattr(results.get(width), name, None) for width in gaps], float)
        return np.where((values > 0) & (values < np.inf), values, np.nan)  # all that a logarithmic axis can show

    widths = np.array(list(gaps), float)
    upper = column("upper")
    for name, label, colour in (("theorem", "Theorem 2.1", RED), ("certified", "certified bound", ORANGE)):
        if np.isfinite(column(name, bounds)).any():
            axes.plot(widths, column(name, bounds), "o-", color=colour, markersize=4, label=label)
    axes.axhline(math.sqrt(2) * gaps[min(gaps)].scale or 1, color=GREY, linestyle="--", linewidth=1, label="trivial")
    if np.isfinite(upper).any():
        lower = np.where(np.isnan(column("lower")), np.nanmin(upper) / 100, column("lower"))
        axes.fill_between(widths, lower, upper, color=BLUE, alpha=0.25, linewidth=0)
        axes.plot(np.tile(widths, (2, 1)), [lower, upper], "_-", color=BLUE, markersize=8)
        axes.fill_between([], [], [], facecolor=(BLUE, 0.25), edgecolor=BLUE, label="measured bracket")
        trusted = column("estimate") * column("trusted")  # NaN where it is not
        axes.plot(widths, trusted, ".:", color="black", markersize=3, linewidth=0.8, label="estimate")
        if (doubtful := np.isnan(trusted)).any():
            axes.plot(widths[doubtful], column("estimate")[doubtful], "x", color=GREY, label="estimate, not trusted")
    elif not any(each.upper for each in gaps.values()):
        axes.text(0.5, 0.25, "The distance is exactly 0.", ha="center", transform=axes.transAxes)
    axes.set(xscale="log", yscale="log", xlim=(widths[0] / 1.4, widths[-1] * 1.4))
    axes.set_xticks(widths, [f"{width:,.0f}" for width in widths])
    axes.xaxis.set_minor_locator(NullLocator())
    tidy(axes, printable(title), "width (channels)", "Wasserstein-2 distance")
    axes.legend(frameon=False, fontsize=9, loc="upper left", bbox_to_anchor=(1, 1))
