"""`widelimit gap`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from rich.table import Table
from typer import Option

import widelimit as wl
from widelimit.cli.display import Report, table
from widelimit.cli.flags import with_flags
from widelimit.cli.forecast import FEWER, SMALLER, announce
from widelimit.cli.loading import Loading
from widelimit.cli.options import Data, Model, Plot, Readout, Threads, load_model, numbers
from widelimit.cli.outputs import FIGURE_SUFFIXES, check_output
from widelimit.errors import InputError, whole_number
from widelimit.support.threads import thread_count

DEFAULT_IMAGES = 2
LEGEND = (
    "The Wasserstein-2 distance lies between lower and upper, with approximate confidence (99%). The estimate is a "
    "heuristic, and ? marks one that is not trusted. Certified and theorem are proved upper bounds; * marks one that "
    "is vacuous, being above the trivial value."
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
    from widelimit.width.bracket.networks import check_images
    from widelimit.width.bracket.result import limits_in_words
    from widelimit.width.comparison import bracket_seconds, with_bounds

    if bool(width) == (tolerance is not None):
        raise InputError("give either --width (such as 16,64,256) or --tolerance (such as 0.01)")
    check_output(plot, FIGURE_SUFFIXES, data)
    widths = sorted({whole_number("--width", each) for each in numbers("--width", width or None) or []})
    net = load_model(model, readout)
    loading = loading.suited_to(net)
    limit = DEFAULT_IMAGES if loading.limit is None else loading.limit
    x = loading.load(data, lambda shape: check_images(net, shape), limit=limit).data.images
    threads = thread_count(threads)
    announce(bracket_seconds(net, x, widths, outputs, draws, threads), threads, ["fewer `draws=`", FEWER, SMALLER])
    options: dict[str, Any] = {"outputs": outputs, "seed": seed, "draws": draws, "threads": threads}
    options["centred"] = centred
    result: dict[str, Any] = {"images": len(x), "outputs": outputs, "centred": centred}
    conclusion = []
    if tolerance is None:
        gaps = {each: wl.wasserstein_gap(net, x, width=each, **options) for each in widths}
    else:
        needed = wl.required_width(net, x, tolerance=tolerance, **options)
        gaps = {needed.width: needed.gap}
        result |= {"tolerance": tolerance, "width": needed.width, "estimated_width": needed.estimated_width}
        result |= {"certified_width": needed.certified_width, "theorem_width": needed.theorem_width}
        proved = {"the certified bound": needed.certified_width, "Theorem 2.1": needed.theorem_width}
        demands = [f"{name} would demand {float(each):.3g}" for name, each in proved.items() if each]
        if needed.estimated_width:
            demands.insert(0, f"by the estimate, about {needed.estimated_width:,} is the least")
        conclusion = [
            "; ".join([f"Width {needed.width:,} suffices for a tolerance of {tolerance:g} times the scale", *demands])
            + "."
        ]
    rows = with_bounds(net, x, gaps, outputs)
    result["rows"] = [row | {"advice": row["advice"] and with_flags(row["advice"])} for row in rows]
    notes = [f"At width {width:,} the limits are {limits_in_words(gap)}." for width, gap in gaps.items() if gap.draws]
    notes += [f"At width {row['width']:,} {row['advice']}." for row in result["rows"] if row["advice"]]
    if rows[0]["reason"]:
        notes.append(f"A dash: {rows[0]['reason']}.")
    if plot:
        from widelimit.plots.curves import gap_figure
        from widelimit.support.plotting import save

        save(gap_figure(rows, Path(model).stem, tolerance), plot)
        conclusion.append(f"The figure is in {plot}.")
    legend = f"The {'centred ' if centred else ''}output's scale is {rows[0]['scale']:.3g}. {LEGEND}"
    return Report(result, [gap_table(rows), legend, *notes, *conclusion])


def gap_table(rows: Sequence[dict]) -> Table:
    def cell(row: dict, name: str) -> Any:
        if name == "estimate" and not row["trusted"]:
            return f"? {row[name]:.3g}"
        vacuous = name in ("certified", "theorem") and row[name] and row[name] >= row["trivial"]
        return f"* {row[name]:.3g}" if vacuous else row[name]

    names = ["width", "lower", "upper", "estimate", "certified", "theorem", "trivial"]
    return table(names, [[cell(row, name) for name in names] for row in rows], text_columns=0)
