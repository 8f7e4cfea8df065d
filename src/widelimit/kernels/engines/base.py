"""What an engine is: the one protocol through which everything above reaches a kernel's values and gradients."""

import abc
import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from widelimit.kernels.task import Task
from widelimit.support.threads import map_on_threads, slices


class Obstacle(Exception):
    """Why an engine cannot do a job, which then passes to the next."""


@dataclass(frozen=True, repr=False)
class KernelGradients:
    """The gradient of a kernel's weighted sum, as `kernel_vjp` gives it.

    Attributes:
        x1: In the first images, of their shape. Without `x2`, it counts them as rows and as columns.
        x2: In the second images, or None.
        params: In each field that was asked for, by the same key: a number, or for a `covariance` a matrix.
    """

    x1: np.ndarray
    x2: np.ndarray | None
    params: dict[str, Any]

    def __repr__(self) -> str:
        second = None if self.x2 is None else f"<{self.x2.shape}>"
        return f"KernelGradients(x1=<{self.x1.shape}>, x2={second}, params=<{len(self.params)}>)"


@dataclass(frozen=True)
class Wanted:
    """The gradients to compute. One that is not wanted may come back with any values."""

    fields: Collection[str] = ()  # of the network, by their paths
    x1: bool = True
    x2: bool = True


class Engine(abc.ABC):
    """Work on one image (`prepare`) is done once for a panel of images, and work on pairs (`tile`) reuses it.

    Only those two are required. The constructor raises `Obstacle` for a task that the engine does not know.
    """

    reason = "it applies"  # why it runs, or how, for the user
    is_slow = False  # if so, falling back on it gives a warning
    seconds_per_pair = 1e-6  # on one core, by the cost model
    slowing_by_memory = 1.0  # a further factor of that, which sizes no tile
    lanes = 1  # pairs that are computed together
    tile_shape = (64, 64)  # that takes a fraction of a second
    bytes_per_image = 2**16  # in a prepared panel
    panel_scale = 1  # times the usual memory, for a panel
    bytes_per_thread = 2**24

    def __init__(self, task: Task) -> None:
        self.task = task

    def __reduce__(self) -> tuple:
        """A cluster's workers plan it for themselves."""
        return planned, (type(self), self.task)

    @classmethod
    def for_images(cls, task: Task, images: Sequence[np.ndarray]) -> Self:
        """One that is exact on these sets of images. An engine that holds only in some range checks that here."""
        return planned(cls, task)

    @abc.abstractmethod
    def prepare(self, images: np.ndarray, threads: int) -> Any: ...

    @abc.abstractmethod
    def tile(self, left: Any, rows: slice, right: Any, columns: slice, stop: np.ndarray) -> np.ndarray:
        """Shape (rows, columns, entries). Gives up early once another thread sets stop[0].

        Where `left is right`, the panel meets itself, and a row and a column of one index are one image.
        """

    def diagonal(self, images: np.ndarray, threads: int) -> np.ndarray:
        """Shape (images, entries). By default it comes from the smallest tiles."""
        panel = self.prepare(images, threads)
        stop = np.zeros(1, bool)

        def of_vector(part: slice) -> np.ndarray:
            return self.tile(panel, part, panel, part, stop).diagonal().T

        vectors = slices(len(images), self.lanes)
        return np.concatenate(list(map_on_threads(of_vector, vectors, threads, lambda: stop.fill(True))))

    def check_reverse(self, fields: Collection[str]) -> None:
        """Raises `Obstacle` unless `pull_back` can differentiate in the images and in these fields."""
        raise Obstacle(f"{type(self).__name__} has no reverse pass")

    def pull_back(
        self, x1: np.ndarray, x2: np.ndarray | None, cotangent: np.ndarray, wanted: Wanted, threads: int | None
    ) -> KernelGradients:
        """The gradient of the matrix's sum, weighted by `cotangent`, which is (n1, n2, entries)."""
        raise NotImplementedError

    def pull_back_diagonal(
        self, x: np.ndarray, cotangent: np.ndarray, wanted: Wanted, threads: int | None
    ) -> KernelGradients:
        """The same for the diagonal, with `cotangent` (n, entries). By default it comes from small matrices."""
        parts = []
        for part in slices(len(x), self.lanes):
            on_diagonal = np.eye(len(x[part]), dtype=cotangent.dtype)[..., None] * cotangent[part]
            parts.append(self.pull_back(x[part], None, on_diagonal, wanted, threads))
        of_fields = {path: sum(each.params[path] for each in parts) for path in wanted.fields}
        return KernelGradients(np.concatenate([each.x1 for each in parts]), None, of_fields)


def planned(cls: Any, task: Task) -> Any:
    """Plans are kept, but for a user's own classes, whose fields need not say all about them."""
    return _planned_before(cls, task) if task.is_built_in else cls(task)


@functools.lru_cache(maxsize=8)
def _planned_before(cls: Any, task: Task) -> Engine:
    return cls(task)
