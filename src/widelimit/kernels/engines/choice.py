"""Which engine runs a task. A new engine needs its own file and a line in `ENGINES`."""

import dataclasses
import pkgutil
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from widelimit.errors import InputError
from widelimit.kernels.engines.base import Engine, Obstacle
from widelimit.kernels.engines.flips import FlipEngine
from widelimit.kernels.task import Task
from widelimit.model.mirror import flipped

AUTO = "auto"  # the first that applies
ENGINES = {  # each is imported only when it is tried
    "fused": "widelimit.kernels.engines.fused.engine:FusedEngine",
    "reference": "widelimit.kernels.engines.reference.engine:ReferenceEngine",
}


class Chosen(NamedTuple):
    engine: Engine
    name: str
    obstacle: str | None  # to the engine before it


def choose_engine(
    task: Task, name: str = AUTO, images: Sequence[np.ndarray] = (), fields: Collection[str] | None = None
) -> Chosen:
    """For these sets of images. With `fields`, it must also differentiate in those and in the images."""
    if task.invariance:
        plain = dataclasses.replace(task, invariance=None)
        chosen = choose_engine(plain, name, [*images, *map(flipped, images)], fields)
        return chosen._replace(engine=FlipEngine(chosen.engine, task))
    obstacle = None
    for tried in ENGINES if name == AUTO else [name]:
        try:
            engine = pkgutil.resolve_name(ENGINES[tried]).for_images(task, images)
            if fields is not None:
                engine.check_reverse(fields)
            return Chosen(engine, tried, obstacle)
        except Obstacle as error:
            obstacle = str(error)
    raise InputError(f"`engine='{name}'` does not apply: {obstacle}; use `engine='auto'`")
