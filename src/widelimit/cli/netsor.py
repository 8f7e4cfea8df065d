"""`widelimit netsor`."""

from typing import Annotated

import numpy as np
from typer import Option

import widelimit as wl
from widelimit.cli.display import Report
from widelimit.cli.loading import Loading
from widelimit.cli.options import Model, OptionalData, Readout, load_model
from widelimit.errors import whole_number
from widelimit.model.network import steps_on
from widelimit.model.shapes import shape_text


def netsor(
    model: Model,
    data: OptionalData = None,
    *,
    images: Annotated[int, Option("--images", "-n", help="How many inputs the program has.")] = 1,
    full: Annotated[
        bool, Option("--full", help="Show every line, and not just the first of each run of like lines.")
    ] = False,
    readout: Readout = None,
    loading: Loading,
) -> Report:
    """Show a network as a NETSOR program. Without DATA, the inputs are ones, of --shape, its input_shape or 1x8x8."""
    from widelimit.netsor.sizes import checked_roots

    net = load_model(model, readout)
    loading = loading.suited_to(net)
    count = whole_number("--images", loading.limit or images, most=10**6)
    if data:
        loaded = loading.load(data, lambda shape: checked_roots(steps_on(net, shape[1:]), shape), limit=count)
        x = loaded.data.images
    else:
        x = np.broadcast_to(np.True_, (count, *loading.image_shape(net, (1, 8, 8))))
    program = wl.netsor.from_network(net, x)
    lines = list(program.lines())
    counts = program.counts()
    summary = f"{len(lines):,} lines for {len(x)} input(s) of {shape_text(x.shape[1:])}: "
    summary += ", ".join(f"{number:,} {kind}" for kind, number in counts.items())
    return Report(
        {"input_shape": x.shape, "counts": counts, "lines": lines},
        [*(lines if full else _abridged(lines)), "", summary],
    )


def _abridged(lines: list[str]) -> list[str]:
    """The first two lines of each rule between one layer's nonlinearities and the next's."""
    shown: list[str] = []
    seen: dict[str, int] = {}
    hidden = 0
    for line in lines:
        rule = line.split()[0] + line.partition(" : ")[2][:1]
        if rule == "NonlinH" and ("MatMulG" in seen or "NonlinH" not in seen):
            seen = {}
        seen[rule] = seen.get(rule, 0) + 1
        if seen[rule] > 2:
            hidden += 1
        else:
            shown += [*_ellipsis(hidden), line]
            hidden = 0
    return shown + _ellipsis(hidden)


def _ellipsis(hidden: int) -> list[str]:
    return [f"         ... {hidden:,} more"] if hidden else []
