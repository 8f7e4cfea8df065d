"""`widelimit describe`."""

from typing import Annotated

import numpy as np
from typer import Option

from widelimit.cli.display import Report, table
from widelimit.cli.loading import Loading
from widelimit.cli.options import Computing, Engine, Model, OptionalData, Readout, load_model
from widelimit.errors import whole_number
from widelimit.model.layers.base import Layer
from widelimit.model.layers.convolution import RandomLayer
from widelimit.model.shapes import shape_text
from widelimit.runtime import byte_size, duration
from widelimit.workflows.description import describe_kernel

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
    forecast = computing.forecast(net, engine=engine, readout_was_chosen=readout is not None)
    if data:
        examples = loading.load(data, forecast.check).data.images
        count, *shape = examples.shape
    else:
        count = DEFAULT_IMAGES
        shape = list(loading.image_shape(net, DEFAULT_SHAPE))
        forecast.check((count, *shape))
        examples = np.broadcast_to(1.0, (1, *shape))  # as bright as pixels in [0, 1] can be
    if images is not None:
        count = whole_number("images", images)
    found = describe_kernel(forecast, examples, count)

    seconds, threads, _ = found.estimate
    result = {
        "input_shape": shape,
        "layers": [{"path": path, "layer": _brief(layer), "spatial": spatial} for path, layer, spatial in found.layers],
        "engine": found.engine,
        "reason": found.reason,
        "images": count,
        "threads": threads,
        "seconds": seconds,
        "bytes": {"output": found.output_bytes, "working": found.working_bytes},
    }
    rows = [("input", f"{shape[0]} channel(s)", shape_text(shape[1:] or [1]))]
    rows += [(path, _brief(layer), shape_text(spatial or [1])) for path, layer, spatial in found.layers]
    assumption = "" if data else " Without DATA, pixels are taken to lie in [0, 1]."
    return Report(
        result,
        [
            table(["place", "layer", "positions"], rows, text_columns=2),
            f"Engine: {found.engine} ({found.reason}).{assumption}",
            f"The {found.task.kind.upper()} of {count:,} images in {found.task.dtype} takes roughly "
            f"{duration(seconds)} on {threads} thread(s), {byte_size(found.output_bytes)} for the result and "
            f"{byte_size(found.working_bytes)} of working memory.",
        ],
    )


def _brief(layer: Layer) -> str:
    if isinstance(layer, RandomLayer) and layer.covariance is not None:
        return repr(layer).replace(repr(layer.covariance), f"<{shape_text(np.shape(layer.covariance))}>")
    return type(layer).__name__ if layer.chains else repr(layer)
