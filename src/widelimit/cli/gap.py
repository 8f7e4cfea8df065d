"""`widelimit gap`."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from rich.table import Table
from typer import Option

import widelimit as wl
from widelimit.cli.display import Report, table
from widelimit.cli.flags import with_flags
from widelimit.cli.forecast import FEWER, SMALLER, announce, size_check
from widelimit.cli.loading import Loading
from widelimit.cli.options import Data, Model, Plot, Readout, Threads, load_model, numbers
from widelimit.cli.outputs import FIGURE_SUFFIXES, check_output
from widelimit.errors import InputError, whole_number
from widelimit.kernels.exact import ExactKernel
from widelimit.support.threads import thread_count
from widelimit.width.bounds.result import WassersteinBound
from widelimit.width.bracket.result import WassersteinGap

DEFAULT_IMAGES = 2
BOUND_FIELDS = ("theorem", "certified", "trivial", "vacuous", "reason")
WIDTH_FIELDS = ("width", "estimated_width", "certified_width", "theorem_width")
LEGEND = (
    "The Wasserstein-2 distance lies between lower and upper, with approximate confidence (99%), and relative gives "
    "those as shares of the output's scale. The estimate is a heuristic. Theorem (Alesma's 2.1) and certified (a "
    "sharper one) are proved upper bounds. Trivial holds for any network of that scale."
)


def gap(
    model: Model,
    data: Data,
    *,
    width: Annotated[
        list[str] | None, Option(help="Channels in each hidden layer: one number, or such as 16,64,256.")
    ] = None,
    tolerance: Annotated[
        float | None, Option(help="Find the width at which the distance is this share of the scale.")
    ] = None,
    outputs: Annotated[int, Option(help="Output channels.")] = 1,
    centred: Annotated[bool, Option("--centred", help="Measure the outputs less their mean over the images.")] = False,
    draws: Annotated[int | None, Option(help="Finite networks to draw.", show_default="by a pilot run")] = None,
    seed: Annotated[int, Option(help="Of the random draws.")] = 0,
    plot: Plot = None,
    readout: Readout = None,
    threads: Threads = None,
    loading: Loading,
) -> Report:
    """Measure and bound how far a finite network is from its limit, on 2 images unless --limit says otherwise."""
    from widelimit.width.comparison import bounds_beside, bracket_seconds

    if bool(width) == (tolerance is not None):
        raise InputError("give either --width (such as 16,64,256) or --tolerance (such as 0.01)")
    check_output(plot, FIGURE_SUFFIXES, data)
    widths = sorted({whole_number("--width", each) for each in numbers("--width", width or None) or []})
    net = load_model(model, readout)
    loading = loading.suited_to(net)
    limit = DEFAULT_IMAGES if loading.limit is None else loading.limit
    x = loading.load(data, size_check(ExactKernel(net, engine="reference")), limit=limit).data.images
    threads = thread_count(threads)
    announce(bracket_seconds(net, x, widths, outputs, draws, threads), threads, ["fewer `draws=`", FEWER, SMALLER])
    options: dict[str, Any] = {"outputs": outputs, "centred": centred, "seed": seed, "draws": draws, "threads": threads}
    result: dict[str, Any] = {"images": len(x), "outputs": outputs, "centred": centred}
    if tolerance is None:
        gaps = {each: wl.wasserstein_gap(net, x, width=each, **options) for each in widths}
        findings = [f"At width {each:,} {gap.advice}." for each, gap in gaps.items() if gap.advice]
    else:
        needed = wl.required_width(net, x, tolerance=tolerance, **options)
        gaps = {needed.width: needed.gap}
        result |= {"tolerance": tolerance} | {name: getattr(needed, name) for name in WIDTH_FIELDS}
        findings = str(needed).splitlines()
    bounds = bounds_beside(net, x, gaps, outputs, centred)
    result["rows"] = gap_rows(gaps, bounds)
    notes = []
    if reason := bounds[min(gaps)].reason:
        notes.append(f"A dash: {reason}.")
    notes += map(with_flags, findings)
    if plot:
        from widelimit.plots.curves import gap_figure
        from widelimit.support.plotting import save

        save(gap_figure(gaps, bounds, Path(model).stem, tolerance), plot)
        notes.append(f"The figure is in {plot}.")
    legend = f"The {'centred ' if centred else ''}output's scale is {gaps[min(gaps)].scale:.3g}. {LEGEND}"
    return Report(result, [gap_table(result["rows"]), legend, *notes])


def gap_rows(gaps: dict[int, WassersteinGap], bounds: dict[int, WassersteinBound]) -> list[dict[str, Any]]:
    """For JSON, which has no infinity."""
    return [
        {"width": width, **asdict(gap)}
        | {"upper": gap.upper if math.isfinite(gap.upper) else None, "advice": gap.advice and with_flags(gap.advice)}
        | {name: getattr(bounds[width], name) for name in BOUND_FIELDS}
        for width, gap in gaps.items()
    ]


def gap_table(rows: list[dict]) -> Table:
    def cell(row: dict, name: str) -> Any:
        if name == "relative":
            has_shares = row["scale"] and row["upper"] is not None
            return f"{row['lower'] / row['scale']:.2%} to {row['upper'] / row['scale']:.2%}" if has_shares else None
        if name == "estimate" and not row["trusted"]:
            return f"{row[name]:.3g} (not trusted)"
        vacuous = name in ("certified", "theorem") and row[name] and row[name] >= row["trivial"]
        return f"{row[name]:.3g} (vacuous)" if vacuous else row[name]

    names = ["width", "lower", "upper", "relative", "estimate", "certified", "theorem", "trivial"]
    return table(names, [[cell(row, name) for name in names] for row in rows], text_columns=0)
