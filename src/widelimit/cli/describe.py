"""`widelimit describe`."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
from typer import Option

from widelimit.cli.display import Report, table
from widelimit.cli.forecast import size_check
from widelimit.cli.loading import Loading
from widelimit.cli.options import Computing, Engine, Model, OptionalData, Readout, load_model
from widelimit.errors import whole_number
from widelimit.kernels.speed import expected_seconds
from widelimit.model.layers.base import Layer, Site, output_shape
from widelimit.model.layers.convolution import RandomLayer
from widelimit.model.shapes import Shape, shape_text
from widelimit.support.memory import byte_size
from widelimit.support.progress import duration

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
    computing: Computing,
    loading: Loading,
) -> Report:
    """Show a network's layers, its engine and its kernel's cost, on DATA, --shape, its input_shape or else 3x32x32."""
    net = load_model(model, readout)
    loading = loading.suited_to(net)
    kernel = computing.kernel(net, engine=engine)
    check = size_check(kernel, readout)
    if data:
        examples = loading.load(data, check).data.images
        count, *shape = examples.shape
    else:
        count = DEFAULT_IMAGES
        shape = list(loading.image_shape(net, DEFAULT_SHAPE))
        check((count, *shape))
        examples = np.broadcast_to(1.0, (1, *shape))  # as bright as pixels in [0, 1] can be
    if images is not None:
        count = whole_number("images", images)
    task = kernel.task(examples.shape[1:])
    cost = kernel.cost(task.shape, examples)
    seconds = expected_seconds(cost.seconds(count, None), task.dtype)
    sizes = {"output": count**2 * task.entries * task.itemsize, "working": cost.working_bytes(count)}
    layers = list(_placed(net.layers, "layers", task.shape[1:]))

    result = {
        "input_shape": shape,
        "layers": [{"path": path, "layer": _brief(layer), "spatial": spatial} for path, layer, spatial in layers],
        "engine": cost.chosen.name,
        "reason": cost.reason,
        "images": count,
        "threads": cost.threads,
        "seconds": seconds,
        "bytes": sizes,
    }
    rows = [("input", f"{shape[0]} channel(s)", shape_text(shape[1:] or [1]))]
    rows += [(path, _brief(layer), shape_text(spatial or [1])) for path, layer, spatial in layers]
    assumption = "" if data else " Without DATA, pixels are taken to lie in [0, 1]."
    return Report(
        result,
        [
            table(["place", "layer", "positions"], rows, text_columns=2),
            f"Engine: {cost.chosen.name} ({cost.reason}).{assumption}",
            f"The {task.kind.upper()} of {count:,} images in {task.dtype} takes roughly "
            f"{duration(seconds)} on {cost.threads} thread(s), {byte_size(sizes['output'])} for the result and "
            f"{byte_size(sizes['working'])} of working memory.",
        ],
    )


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
