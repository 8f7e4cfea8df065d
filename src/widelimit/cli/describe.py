"""`widelimit describe`."""

from typing import Annotated

import numpy as np
from typer import Option

from widelimit.cli.display import Report, duration, table
from widelimit.cli.forecast import Forecast
from widelimit.cli.loading import Loading
from widelimit.cli.options import Computing, Engine, Model, OptionalData, Readout, load_model
from widelimit.engines.choice import choose_engine, fused_obstacle
from widelimit.engines.task import Task
from widelimit.errors import whole_number
from widelimit.gram.tiles import estimated_seconds, usable_threads, working_bytes
from widelimit.model.layers import RandomLayer, Residual
from widelimit.model.lowering import shape_text
from widelimit.model.network import named_layers
from widelimit.model.record import Layer
from widelimit.model.steps import walk
from widelimit.runtime import byte_size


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
    """Show a network's layers and shapes, its engine, and what its kernel will cost."""
    net = load_model(model, readout)
    forecast = Forecast(net, computing, engine, readout_was_chosen=readout is not None)
    if data:
        count, *shape = loading.load(data, forecast.check).data.images.shape
    else:
        count, *shape = 1000, *loading.image_shape((3, 32, 32))
        forecast.check((count, *shape))
    count = count if images is None else whole_number("--images", images)
    task = Task.checked(net, shape, computing.kind, computing.dtype)
    chosen, spatial = choose_engine(task, engine), {step.path: step.spatial for step in walk(task.steps)}
    fits = "at most 2 spatial axes, and every activation has a closed form"
    reason = fits if chosen.name == "fused" else fused_obstacle(task) or "it was asked for, or Numba is off"
    threads = usable_threads(chosen, computing.threads)
    seconds = estimated_seconds(chosen, count, None, threads)
    itemsize = np.dtype(task.dtype).itemsize
    memory = {"output": count**2 * task.entries * itemsize, "working": working_bytes(chosen, count, threads)}
    layers = [
        {"path": path, "layer": _brief(layer), "spatial": spatial[path]} for path, layer in named_layers(net.layers)
    ]
    rows = [(path, _brief(layer), shape_text(spatial[path] or (1,))) for path, layer in named_layers(net.layers)]
    result = {"input_shape": shape, "layers": layers, "engine": chosen.name, "reason": reason, "images": count}
    return Report(
        result | {"threads": threads, "seconds": seconds, "bytes": memory},
        [
            table(
                ["place", "layer", "positions"],
                [("input", f"{shape[0]} channel(s)", shape_text(shape[1:] or [1])), *rows],
                2,
            ),
            f"Engine: {chosen.name} ({reason}).",
            f"The {task.kind.upper()} of {count:,} images in {task.dtype} takes roughly {duration(seconds)} "
            f"on {threads} thread(s), {byte_size(memory['output'])} for the result and "
            f"{byte_size(memory['working'])} of working memory.",
        ],
    )


def _brief(layer: Layer) -> str:
    if isinstance(layer, RandomLayer) and layer.covariance is not None:
        return repr(layer).replace(repr(layer.covariance), f"<{shape_text(np.shape(layer.covariance))}>")
    return "Residual" if isinstance(layer, Residual) else repr(layer)
