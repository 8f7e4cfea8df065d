"""The kernel object. Functions, estimators, `fit` and the front ends reach the engines through it alone."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from widelimit.errors import one_of, warn
from widelimit.kernels.engines import tiles
from widelimit.kernels.engines.base import Engine, KernelGradients, Wanted
from widelimit.kernels.engines.choice import AUTO, ENGINES, Chosen, choose_engine
from widelimit.kernels.speed import expected_seconds
from widelimit.kernels.task import INVARIANCES, Kind, Task, check_one_output, checked_kinds, checked_precision
from widelimit.kernels.zero_bias import check_bias_at_zero
from widelimit.model.correlations import Correlation
from widelimit.model.network import Network
from widelimit.model.shapes import Shape
from widelimit.support.disk import PathLike
from widelimit.support.progress import Advance, duration, progress_counter
from widelimit.support.threads import thread_count

if TYPE_CHECKING:
    from widelimit.kernels.store.reading import StoredGram

GRADIENT_FACTOR = 5  # of the reference engine's value with its gradient, to its value alone
Rows = Callable[[slice], np.ndarray]  # gives some rows of a matrix


class SlowEngineWarning(UserWarning):
    """A job runs on the reference engine, although the user did not ask for it."""


@dataclass(frozen=True)
class ExactKernel:
    """A network's kernel with all its options. Its methods take images that are checked, (n, channels, *spatial).

    Results end in the axes of `Task.entry_shape`. A kernel that `predicts` must have one output, and has no axes
    for its positions.
    """

    net: Network
    kind: Kind = "nngp"
    dtype: Any = None
    engine: str = AUTO
    threads: int | None = None
    invariance: str | None = None
    readouts: Sequence[Correlation] = ()
    predicts: bool = False

    def __post_init__(self) -> None:
        """What can be refused without images is refused now."""
        checked_kinds(self.kind)
        object.__setattr__(self, "dtype", checked_precision(self.dtype))
        object.__setattr__(self, "engine", one_of("engine", self.engine, [AUTO, *ENGINES]))
        if self.invariance is not None:
            one_of("invariance", self.invariance, INVARIANCES)
        if self.threads is not None:
            thread_count(self.threads)

    def matrix(
        self, x1: np.ndarray, x2: np.ndarray | None = None, store: PathLike | None = None, client: Any = None
    ) -> np.ndarray:
        """Without `x2`, it is symmetric. With a `store`, it goes through that, and so resumes."""
        values = self.job(x1, x2).values() if store is None else np.asarray(self.store(store, x1, x2, client))
        return self._shaped(values, 2)

    def rows(self, x1: np.ndarray, x2: np.ndarray, store: PathLike | None = None) -> Rows:
        """The matrix in parts, which share one engine and one count of progress."""
        if store is not None:
            stored = self.store(store, x1, x2)
            return lambda part: self._shaped(stored[part], 2)
        job = self.job(x1, x2)
        advance = progress_counter("kernel", len(x1) * len(x2))
        return lambda part: self._shaped(dataclasses.replace(job, x1=x1[part]).values(advance), 2)

    def diagonal(self, x: np.ndarray) -> np.ndarray:
        return self._shaped(self.job(x, diagonal=True).values(), 1)

    def vjp(
        self,
        x1: np.ndarray,
        x2: np.ndarray | None,
        cotangent: np.ndarray,
        fields: Collection[str],
        diagonal: bool = False,
        sides: tuple[bool, bool] = (True, True),
    ) -> KernelGradients:
        """The gradient of the values' sum, weighted by `cotangent`, in the network's `fields` and in the images.

        A set of images for which `sides` is false may get any numbers.
        """
        found = self.job(x1, x2, diagonal, fields).pull_back(cotangent, Wanted(fields, *sides))
        with np.errstate(over="ignore"):
            images = [each.astype(self.dtype, copy=False) for each in (found.x1, found.x2) if each is not None]
        for each in (*images, *found.params.values()):
            self.task(x1.shape[1:]).check_gradient(each)
        return KernelGradients(images[0], None if x2 is None else images[1], found.params)

    def store(
        self, path: PathLike, x1: np.ndarray, x2: np.ndarray | None = None, client: Any = None, tile: int | None = None
    ) -> "StoredGram":
        from widelimit.kernels.store.filling import filled_store  # which loads Zarr

        return filled_store(path, self.job(x1, x2).engine, x1, x2, self.threads, tile, client)

    def cost(self, shape: Shape, examples: np.ndarray | None = None) -> "Cost":
        """For images of that shape, whose values are like the `examples`. What is too large is refused."""
        task = self.task(shape)
        if examples is not None:
            task.check_images(examples)
        chosen = choose_engine(task, self.engine, [] if examples is None else [examples])
        return Cost(chosen, tiles.usable_threads(chosen.engine, self.threads))

    def task(self, shape: Shape) -> Task:
        """For images of shape (channels, *spatial)."""
        task = self.unpaired_task(shape)
        task.check_positions()
        return task

    def unpaired_task(self, shape: Shape) -> Task:
        """The same at any size, for work that makes no table of all pairs of positions."""
        if shape not in self._tasks:
            task = Task.checked(self.net, shape, self.kind, self.dtype, self.readouts, self.invariance)
            if self.predicts:
                check_one_output(task.steps)
            self._tasks[shape] = task
        return self._tasks[shape]

    def job(
        self,
        x1: np.ndarray,
        x2: np.ndarray | None = None,
        diagonal: bool = False,
        fields: Collection[str] | None = None,
    ) -> "Job":
        """For values now and their gradient later, from one engine. Without `fields`, there will be no gradient."""
        task = self.checked_task(x1, x2, fields)
        chosen = choose_engine(task, self.engine, [x1] if x2 is None else [x1, x2], fields)
        is_slight = diagonal and self.predicts  # beside the matrix that goes with it
        if chosen.engine.is_slow and chosen.obstacle and not is_slight:
            threads = 1 if diagonal else tiles.usable_threads(chosen.engine, self.threads)
            modelled = Cost(chosen, threads).seconds(len(x1), 1 if diagonal else None if x2 is None else len(x2))
            seconds = expected_seconds(modelled * (1 if fields is None else GRADIENT_FACTOR), task.dtype)
            time = "under a second" if seconds < 1 else f"roughly {duration(seconds)}"
            warn(f"{chosen.obstacle}, so the far slower {chosen.name} engine runs; expect {time}", SlowEngineWarning)
        return Job(chosen.engine, x1, x2, diagonal, self.threads)

    def checked_task(self, x1: np.ndarray, x2: np.ndarray | None, fields: Collection[str] | None = None) -> Task:
        """After all the checks that need the images, and no engine."""
        task = self.task(x1.shape[1:])
        sets = [x1] if x2 is None else [x1, x2]
        for images in sets:
            task.check_images(images)
        if fields:
            check_bias_at_zero(task.steps, fields, sets)
        return task

    @functools.cached_property
    def _tasks(self) -> dict[Shape, Task]:
        return {}

    def _shaped(self, values: np.ndarray, leading: int) -> np.ndarray:
        if not self.predicts or self.readouts:
            return values
        return values.reshape(values.shape[: leading + len(checked_kinds(self.kind)) - 1])


@dataclass(frozen=True)
class Cost:
    chosen: Chosen
    threads: int

    @property
    def reason(self) -> str:
        """Why that engine runs, or how."""
        return self.chosen.obstacle or self.chosen.engine.reason

    def seconds(self, n1: int, n2: int | None, threads: int | None = None) -> float:
        """By the cost model, for a matrix that is symmetric without `n2`."""
        return tiles.modelled_seconds(self.chosen.engine, n1, n2, threads or self.threads)

    def working_bytes(self, images: int) -> int:
        engine = self.chosen.engine
        return (
            3 * min(tiles.panel_size(engine), images) * engine.bytes_per_image + self.threads * engine.bytes_per_thread
        )


@dataclass(frozen=True)
class Job:
    engine: Engine
    x1: np.ndarray
    x2: np.ndarray | None
    diagonal: bool
    threads: int | None

    def values(self, advance: Advance | None = None) -> np.ndarray:
        """`advance` counts the pairs, where they are part of a larger matrix."""
        engine, x1, x2 = self.engine, self.x1, self.x2
        if self.diagonal:
            return tiles.gram_diagonal(engine, x1, self.threads)
        task = engine.task
        advance = advance or progress_counter("kernel", tiles.pair_count(len(x1), None if x2 is None else len(x2)))
        if x2 is not None and tiles.prefers_swapping(x1, x2):
            out = tiles.gram_matrix(engine, x2, x1, self.threads, advance)
            out = np.ascontiguousarray(tiles.swapped(out, task.steps[-1].positions))
        else:
            out = tiles.gram_matrix(engine, x1, x2, self.threads, advance)
        task.check_scale(out)
        # Filters with negative covariances can cancel more than `check_underflow` foresees. Only float64 can tell.
        if task.dtype == "float32" and not out.any() and x1.any():
            finer = choose_engine(dataclasses.replace(task, dtype="float64"), images=[x1] if x2 is None else [x1, x2])
            task.check_scale(tiles.gram_matrix(finer.engine, x1, x2, self.threads))
        return out

    def pull_back(self, cotangent: np.ndarray, wanted: Wanted) -> KernelGradients:
        """`cotangent` has the shape of the values."""
        by_entry = cotangent.reshape(*cotangent.shape[: 1 if self.diagonal else 2], self.engine.task.entries)
        if self.diagonal:
            return self.engine.pull_back_diagonal(self.x1, by_entry, wanted, self.threads)
        return self.engine.pull_back(self.x1, self.x2, by_entry, wanted, self.threads)
