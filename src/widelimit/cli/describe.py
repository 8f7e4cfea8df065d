"""`widelimit describe`."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
from typer import Option

from widelimit.cli.display import Report, table
from widelimit.cli.flags import with_flags
from widelimit.cli.forecast import LONG_SECONDS, approximation_text, check_with_rank, workload
from widelimit.cli.loading import Loading
from widelimit.cli.options import Approximating, Computing, Engine, Model, OptionalData, Readout, load_model
from widelimit.errors import whole_number
from widelimit.kernels.exact import ExactKernel
from widelimit.kernels.speed import expected_seconds
from widelimit.model.items import brightest_item
from widelimit.model.layers.base import Layer, Site, output_shape
from widelimit.model.layers.convolution import RandomLayer
from widelimit.model.network import steps_on
from widelimit.model.shapes import Shape, shape_text
from widelimit.support.memory import byte_size
from widelimit.support.progress import duration
from widelimit.support.threads import thread_count

ASSUMPTION = " Without DATA, pixels are taken to lie in [0, 1]."
DEFAULT_IMAGES = 1000
DEFAULT_SHAPE = (3, 32, 32)


def describe(
    model: Model,
    data: OptionalData = None,
    *,
    images: Annotated[
        int | None, Option("--images", "-n", help="Estimate for this many images.", show_default="DATA's, or 1000")
    ] = None,
    readout: Readout = None,
    engine: Engine = "auto",
    approximating: Approximating,
    computing: Computing,
    loading: Loading,
) -> Report:
    """Show a network's layers, its engine and its kernel's cost, on DATA, --shape, its input_shape or else 3x32x32."""
    net = load_model(model, readout)
    loading = loading.suited_to(net)
    kernel = computing.kernel(net, engine=engine)
    check = check_with_rank(kernel, readout, approximating.rank)
    if data:
        examples = loading.load(data, check).data.images
        count, *shape = examples.shape
    else:
        count = whole_number("images", DEFAULT_IMAGES if images is None else images)
        shape = list(loading.image_shape(net, DEFAULT_SHAPE))
        check((count, *shape))
        examples = brightest_item(steps_on(net, tuple(shape)), tuple(shape))
    if images is not None:
        count = whole_number("images", images)
    layers = list(_placed(net.layers, "layers", examples.shape[2:]))
    result = {
        "input_shape": shape,
        "layers": [{"path": path, "layer": _brief(layer), "spatial": spatial} for path, layer, spatial in layers],
        "images": count,
    }
    rows = [("input", f"{shape[0]} channel(s)", shape_text(shape[1:] or [1]))]
    rows += [(path, _brief(layer), shape_text(spatial or [1])) for path, layer, spatial in layers]
    if approximating.rank is None:
        costs, lines = _exact_costs(kernel, examples, count, "" if data else ASSUMPTION)
    else:
        costs, lines = _projected_costs(kernel, (count, *shape), approximating)
    return Report(result | costs, [table(["place", "layer", "positions"], rows, text_columns=2), *lines])


def _exact_costs(kernel: ExactKernel, examples: np.ndarray, count: int, assumption: str) -> tuple[dict, list[str]]:
    task = kernel.task(examples.shape[1:])
    cost = kernel.cost(task.shape, examples)
    modelled = cost.seconds(count, None)
    seconds = expected_seconds(modelled, task.dtype)
    sizes = {"output": count**2 * task.entries * task.itemsize, "working": cost.working_bytes(count)}
    result = {
        "engine": cost.chosen.name,
        "reason": cost.reason,
        "threads": cost.threads,
        "seconds": seconds,
        "bytes": sizes,
    }
    lines = [
        f"Engine: {cost.chosen.name} ({cost.reason}).{assumption}",
        f"The {task.kind.upper()} of {count:,} images in {task.dtype} takes roughly "
        f"{duration(seconds)} on {cost.threads} thread(s), {byte_size(sizes['output'])} for the result and "
        f"{byte_size(sizes['working'])} of working memory.",
    ]
    if seconds >= LONG_SECONDS and (advice := workload(kernel, (count, *task.shape)).advice(modelled)):
        lines.append(with_flags(f"To cut that, use {advice}."))
    return result, lines


def _projected_costs(kernel: ExactKernel, shape: Shape, approximating: Approximating) -> tuple[dict, list[str]]:
    forecast = workload(kernel, shape).forecast(**approximating.options)
    projection = forecast.projection
    threads = thread_count(kernel.threads)
    seconds = expected_seconds(forecast.seconds(threads), kernel.dtype)
    tail = projection.tail if projection else len(kernel.net.layers)
    result: dict = {"rank": approximating.rank, "tail": tail, "threads": threads, "seconds": seconds, "anchors": {}}
    lines = [f"At rank {approximating.rank}: {approximation_text(kernel.net, tail)}."]
    if projection and (anchors := projection.anchors):
        result["anchors"] = anchors
        lines.append(f"Anchors: {', '.join(f'{count} at {path}' for path, count in anchors.items())}.")
    what = f"The {kernel.unpaired_task(shape[1:]).kind.upper()} of {shape[0]:,} images"
    if projection and forecast.has_features:
        result["features"] = projection.modelled_widths[0]
        what = f"Making about {result['features']:,} features of {what[0].lower()}{what[1:]}"
    lines.append(
        f"{what} in {kernel.dtype} takes roughly {duration(seconds)} on {threads} thread(s), before any solve."
    )
    return result, lines


def _placed(layers: Sequence[Layer], place: str, spatial: Shape) -> Iterator[tuple[str, Layer, Shape]]:
    """Each layer, depth first, with its path and its output's shape."""
    for index, layer in enumerate(layers):
        path = f"{place}[{index}]"
        output = output_shape(layer.to_steps(Site(path, spatial, overrides={})), spatial)
        yield path, layer, output
        for name, branch in layer.chains.items():
            yield from _placed(branch, f"{path}.{name}", spatial)
        spatial = output


def _brief(layer: Layer) -> str:
    if isinstance(layer, RandomLayer) and layer.covariance is not None:
        return repr(layer).replace(repr(layer.covariance), f"<{shape_text(np.shape(layer.covariance))}>")
    return type(layer).__name__ if layer.chains else repr(layer)
