"""Before the work: what is too large is refused from the images' shape, and the rest gets an estimate of its time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widelimit.engines.choice import ENGINES, choose_engine
from widelimit.engines.task import INVARIANCES, NO_POSITIONS, Engine, Task, checked_precision, one_kind
from widelimit.errors import one_of, warn
from widelimit.gram.problem import engine_for_images
from widelimit.gram.tiles import estimated_seconds, usable_threads
from widelimit.model.correlations import Correlation
from widelimit.model.network import Network
from widelimit.model.shapes import Shape
from widelimit.model.steps import Convolve, mixes_offsets, walk
from widelimit.runtime import thread_count

FEWER = "fewer images (`limit=`)"
SMALLER = "smaller ones (`resize=`)"


class Work(NamedTuple):
    kernels: Sequence[tuple[int, int | None]]  # the rows and columns of each; a symmetric one has None for columns
    solving_seconds: float = 0.0


class Estimate(NamedTuple):
    seconds: float
    threads: int
    remedies: list[str]  # what would cut it


@dataclass
class Forecast:
    """For work on one network's kernel. Shapes are (n, channels, *spatial)."""

    net: Network
    kind: str
    dtype: str
    threads: int | None
    engine: str = "auto"
    readouts: Sequence[Correlation] = ()
    readout_was_chosen: bool = False
    invariance: str | None = None

    def __post_init__(self) -> None:
        """Before any data is read, so that no file takes the blame for an option."""
        one_kind(self.kind)
        one_of("engine", self.engine, ENGINES)
        checked_precision(self.dtype)
        if self.invariance is not None:
            one_of("invariance", self.invariance, INVARIANCES)
        thread_count(self.threads)

    def engine_for(self, images: np.ndarray) -> Engine:
        return engine_for_images(self._task(images.shape), self.engine, images)

    def check(self, shape: Shape) -> None:
        engine = choose_engine(self._task(shape), self.engine)
        usable_threads(engine, self.threads)
        last = engine.task.steps[-1]
        if self.readout_was_chosen and isinstance(last, Convolve) and last.window.inputs == 1:
            warn(f"`readout=`: {NO_POSITIONS}")

    def estimate(self, images: np.ndarray, work: Work, workers: int | None = None) -> Estimate:
        engine = self.engine_for(images)
        threads = max(workers or usable_threads(engine, self.threads), 1)
        seconds = sum(estimated_seconds(engine, rows, columns, threads) for rows, columns in work.kernels)
        remedies = [FEWER]
        if seconds > work.solving_seconds:
            remedies += self._cheaper_kernels(engine.task)
        return Estimate(seconds + work.solving_seconds, threads, remedies)

    def _task(self, shape: Shape) -> Task:
        return Task.checked(self.net, shape[1:], self.kind, self.dtype, self.readouts, invariance=self.invariance)

    def _cheaper_kernels(self, task: Task) -> list[str]:
        remedies = [SMALLER] if len(task.shape) == 3 else []
        if task.dtype == "float64":
            remedies.append("`dtype='float32'`")
        last = task.steps[-1]
        only_the_readout_mixes = list(filter(mixes_offsets, walk(task.steps))) == [last] and isinstance(last, Convolve)
        if only_the_readout_mixes and not self.readouts:
            remedies.append("`readout='independent'`")
        return remedies
