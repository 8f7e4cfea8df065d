"""A network's shapes on given images, its engine, and what its kernel will cost."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from widelimit.engines.task import Task
from widelimit.gram.tiles import working_bytes
from widelimit.model.layers.base import Layer, Site, output_shape
from widelimit.model.shapes import Shape
from widelimit.workflows.forecast import Estimate, Forecast, Work


class PlacedLayer(NamedTuple):
    path: str
    layer: Layer
    spatial: Shape  # of its output


class Description(NamedTuple):
    task: Task
    layers: list[PlacedLayer]  # depth first
    engine: str
    reason: str  # for that engine
    estimate: Estimate
    output_bytes: int
    working_bytes: int


def describe_kernel(forecast: Forecast, examples: np.ndarray, images: int) -> Description:
    """For the symmetric kernel of that many images, of the shape and brightness of the examples."""
    engine = forecast.engine_for(examples)
    task = engine.task
    estimate = forecast.estimate(examples, Work([(images, None)]))
    return Description(
        task,
        list(_placed(task.net.layers, "layers", task.shape[1:])),
        engine.name,
        engine.reason,
        estimate,
        output_bytes=images**2 * task.entries * task.itemsize,
        working_bytes=working_bytes(engine, images, estimate.threads),
    )


def _placed(layers: Sequence[Layer], place: str, spatial: Shape) -> Iterator[PlacedLayer]:
    for index, layer in enumerate(layers):
        path = f"{place}[{index}]"
        output = output_shape(layer.to_steps(Site(path, spatial, overrides={})), spatial)
        yield PlacedLayer(path, layer, output)
        for name, branch in layer.chains.items():
            yield from _placed(branch, f"{path}.{name}", spatial)
        spatial = output
