"""Figures of accuracy against the readout, and of the distance against the width."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import NullLocator, PercentFormatter

from widelimit.errors import printable
from widelimit.gp.sweeps import Sweep
from widelimit.model.correlations import Correlation, Decaying
from widelimit.model.prior import Stationary
from widelimit.support.plotting import BLUE, COLOURS, GREEN, GREY, ORANGE, RED, Figure, tidy

READOUT_LABEL = "lengthscale of the readout's correlation"


def sweep_figure(sweeps: Mapping[str, Sweep]) -> Figure:
    """One panel for each named sweep."""
    figure = Figure((6 * len(sweeps), 4), layout="constrained")
    for axes, (name, sweep) in zip(figure.subplots(1, len(sweeps), squeeze=False, sharey=True)[0], sweeps.items()):
        for index, size in enumerate(sweep.sizes):
            scores = sweep.at(size)
            colour = COLOURS[index % len(COLOURS)]
            accuracies, errors = np.array([(each.accuracy, each.standard_error or 0) for each in scores]).T
            places = _readout_axis(axes, [each.readout for each in scores])
            _readout_curve(axes, places, accuracies, errors, colour, f"{size:,} images")
            best = places[accuracies.argmax()], accuracies.max()
            axes.plot(*best, "*", color=colour, markersize=11, markeredgecolor="white", markeredgewidth=0.5)
        tidy(axes, printable(name), READOUT_LABEL, "cross-validated accuracy")
        axes.legend(frameon=False, fontsize=9, reverse=True, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def gap_figure(rows: Sequence[Mapping[str, Any]], title: str, tolerance: float | None = None) -> Figure:
    figure = Figure((6.4, 4), layout="constrained")
    axes = figure.subplots()
    if tolerance and rows[0]["scale"]:
        axes.axhline(tolerance * rows[0]["scale"], color=GREEN, linewidth=1, label="tolerance")
    _draw_gap(axes, rows, title)
    return figure


def demo_figure(
    accuracies: Mapping[Correlation, float],
    compared: Sequence[Correlation],
    tested: int,
    rows: Sequence[Mapping[str, Any]],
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
    _draw_gap(panels["gap"], rows, "The finite network's distance from it")
    return figure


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


def _draw_gap(axes: Axes, rows: Sequence[Mapping[str, Any]], title: str) -> None:
    def column(name: str) -> np.ndarray:
        return np.array([row[name] or np.nan for row in rows], float)  # a logarithmic axis has no place for 0

    widths = column("width")
    upper = column("upper")
    for name, label, colour in (("theorem", "Theorem 2.1", RED), ("certified", "certified bound", ORANGE)):
        if np.isfinite(column(name)).any():
            axes.plot(widths, column(name), "o-", color=colour, markersize=4, label=label)
    axes.axhline(rows[0]["trivial"] or 1, color=GREY, linestyle="--", linewidth=1, label="trivial")
    if np.isfinite(upper).any():
        lower = np.where(np.isnan(column("lower")), np.nanmin(upper) / 100, column("lower"))
        axes.fill_between(widths, lower, upper, color=BLUE, alpha=0.25, linewidth=0)
        axes.plot(np.tile(widths, (2, 1)), [lower, upper], "_-", color=BLUE, markersize=8)
        axes.fill_between([], [], [], facecolor=(BLUE, 0.25), edgecolor=BLUE, label="measured bracket")
        trusted = column("estimate") * column("trusted")  # NaN where it is not
        axes.plot(widths, trusted, ".:", color="black", markersize=3, linewidth=0.8, label="estimate")
        if (doubtful := np.isnan(trusted)).any():
            axes.plot(widths[doubtful], column("estimate")[doubtful], "x", color=GREY, label="estimate, not trusted")
    elif all(row["upper"] == 0 for row in rows):
        axes.text(0.5, 0.25, "The distance is exactly 0.", ha="center", transform=axes.transAxes)
    axes.set(xscale="log", yscale="log", xlim=(widths[0] / 1.4, widths[-1] * 1.4))
    axes.set_xticks(widths, [f"{width:,.0f}" for width in widths])
    axes.xaxis.set_minor_locator(NullLocator())
    tidy(axes, printable(title), "width (channels)", "Wasserstein-2 distance")
    axes.legend(frameon=False, fontsize=9, loc="upper left", bbox_to_anchor=(1, 1))
