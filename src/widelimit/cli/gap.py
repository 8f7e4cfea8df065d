"""`widelimit gap`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from rich.table import Table
from typer import Option

import widelimit as wl
from widelimit.cli.display import Report, table
from widelimit.cli.forecast import announce
from widelimit.cli.loading import Loading
from widelimit.cli.options import (
    FIGURE_SUFFIXES,
    Data,
    Model,
    Plot,
    Readout,
    Threads,
    check_output,
    load_model,
    numbers,
)
from widelimit.errors import InputError, whole_number
from widelimit.model.lowering import lower
from widelimit.runtime import thread_count

DEFAULT_IMAGES = 2
USUAL_ATTEMPTS = 3  # at finding the width for a tolerance
LEGEND = (
    "The Wasserstein-2 distance lies between lower and upper (measured, 99% confidence); estimate is a heuristic. "
    "Certified and theorem are proved upper bounds; * marks one that is vacuous, being above the trivial value."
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
    draws: Annotated[int | None, Option(help="Finite networks to draw.", show_default="by a pilot run")] = None,
    seed: Annotated[int, Option(help="Of the random draws.")] = 0,
    plot: Plot = None,
    readout: Readout = None,
    threads: Threads = None,
    loading: Loading,
) -> Report:
    """Measure and bound how far a finite network is from its limit, on 2 images unless --limit says otherwise."""
    from widelimit.convergence.gap import check_images, longest_seconds
    from widelimit.convergence.stages import stage_seconds
    from widelimit.convergence.width import PILOT_WIDTH

    if bool(width) == (tolerance is not None):
        raise InputError("give either --width (such as 16,64,256) or --tolerance (such as 0.01)")
    check_output(plot, FIGURE_SUFFIXES, data)
    widths = sorted({whole_number("--width", each) for each in numbers("--width", width or None) or []})
    net = load_model(model, readout)
    limit = DEFAULT_IMAGES if loading.limit is None else loading.limit
    x = loading.load(data, lambda shape: check_images(net, shape), limit=limit).data.images
    brackets = widths or USUAL_ATTEMPTS * [PILOT_WIDTH]
    seconds = sum(longest_seconds(net, x, each, outputs, draws) for each in brackets) / thread_count(threads)
    seconds += stage_seconds(lower(net.layers, x.shape[2:]), x)
    announce(seconds, ["fewer --draws", "fewer images (--limit)", "smaller ones (--resize)"])
    options: dict[str, Any] = {"outputs": outputs, "seed": seed, "draws": draws, "threads": threads}
    result: dict[str, Any] = {"images": len(x), "outputs": outputs}
    conclusion = []
    if tolerance is None:
        gaps = [wl.wasserstein_gap(net, x, width=each, **options) for each in widths]
    else:
        needed = wl.required_width(net, x, tolerance=tolerance, **options)
        widths, gaps = [needed.width], [needed.gap]
        proved = {"certified_width": needed.certified_width, "theorem_width": needed.theorem_width}
        result |= {"tolerance": tolerance, "width": needed.width} | proved
        names = "the certified bound", "Theorem 2.1"
        demands = [f"{name} would demand {float(each):.3g}" for name, each in zip(names, proved.values()) if each]
        conclusion = ["; ".join([f"Width {needed.width:,} suffices for a tolerance of {tolerance:g}", *demands]) + "."]
    result["rows"] = rows = gap_rows(net, x, widths, gaps, outputs)
    notes = [f"At width {row['width']:,} {row['advice']}." for row in rows if row["advice"]]
    notes += [f"A dash: {rows[0]['reason']}."] if rows[0]["reason"] else []
    if plot:
        from widelimit.cli.figures import gap_figure, save

        save(gap_figure(rows, Path(model).stem, tolerance), plot)
        conclusion.append(f"The figure is in {plot}.")
    return Report(
        result, [gap_table(rows), f"The output's scale is {gaps[0].scale:.3g}. {LEGEND}", *notes, *conclusion]
    )


def gap_rows(net: wl.Network, x: np.ndarray, widths: Sequence[int], gaps: Sequence[Any], outputs: int) -> list[dict]:
    """Each bracket with the proved bounds beside it."""
    from widelimit.convergence.bounds import Bounds, WassersteinBound

    try:
        bounds = list(map(Bounds(net, x, outputs).at, widths))
    except InputError as error:  # too large for the bounds, which must not cost the measured answer
        bounds = [WassersteinBound(None, None, 2**0.5 * each.scale, reason=str(error)) for each in gaps]
    names = ("theorem", "certified", "trivial", "vacuous", "reason")
    return [
        {"width": width} | asdict(measured) | {name: getattr(bound, name) for name in names}
        for width, measured, bound in zip(widths, gaps, bounds)
    ]


def gap_table(rows: Sequence[dict]) -> Table:
    def cell(row: dict, name: str) -> Any:
        vacuous = name in ("certified", "theorem") and row[name] and row[name] >= row["trivial"]
        return f"* {row[name]:.3g}" if vacuous else row[name]

    names = ["width", "lower", "upper", "estimate", "certified", "theorem", "trivial"]
    return table(names, [[cell(row, name) for name in names] for row in rows], text_columns=0)
