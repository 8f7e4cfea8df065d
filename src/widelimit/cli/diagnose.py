"""`widelimit diagnose`."""

import math
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import widelimit as wl
from widelimit.cli.display import Report, table
from widelimit.cli.forecast import size_check
from widelimit.cli.loading import Loading
from widelimit.cli.options import Data, Model, Plot, Readout, Threads, load_model, numbers
from widelimit.cli.outputs import FIGURE_SUFFIXES, check_output
from widelimit.kernels.exact import ExactKernel

DEFAULT_IMAGES = 16
WIDTH_HELP = "Channels of the hidden layers, as 64 or 16,32,64: adds each one's share of the distance from the limit."


def diagnose(
    model: Model,
    data: Data,
    *,
    width: Annotated[list[str] | None, Option(help=WIDTH_HELP)] = None,
    rescaled: Annotated[
        Path | None, Option(help="Write the network with rescaled variances to this new TOML file.")
    ] = None,
    seed: Annotated[int, Option(help="Of the random draws.")] = 0,
    plot: Plot = None,
    readout: Readout = None,
    threads: Threads = None,
    loading: Loading,
) -> Report:
    """Follow the signal and the gradient through each layer, on 16 images unless --limit says otherwise."""
    from widelimit.width.diagnosis.result import cells_of, sentences_of

    check_output(plot, FIGURE_SUFFIXES, data)
    check_output(rescaled, (".toml",), data, Path(model))
    widths = numbers("--width", width or None)
    net = load_model(model, readout)
    loading = loading.suited_to(net)
    limit = DEFAULT_IMAGES if loading.limit is None else loading.limit
    x = loading.load(data, size_check(ExactKernel(net, engine="reference")), limit=limit).data.images
    found = wl.diagnose(net, x, width=widths[0] if widths and len(widths) == 1 else widths, seed=seed, threads=threads)
    headings, *rows = cells_of(found)
    lines = [each.replace("rescaled(net, x)", "--rescaled FILE") for each in sentences_of(found)]
    if plot:
        found.plot(plot)
        lines.append(f"The figure is in {plot}.")
    if rescaled:
        wl.rescaled(net, x).save(rescaled)
        lines.append(f"The rescaled network is in {rescaled}.")
    layers = [{"layer": name} | _for_json(row) for name, row in found.table.iterrows()]
    result = {"images": found.images, "layers": layers, "findings": found.findings, "notes": found.notes}
    return Report(result, [table(headings, rows), *lines])


def _for_json(row: Any) -> dict[str, float | None]:
    """Which has neither NaN nor infinity."""
    return {name: value if math.isfinite(value) else None for name, value in row.items()}
