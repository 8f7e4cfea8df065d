"""The kernel as an estimator sees it. Whatever changes that kernel belongs here, and so reaches every prediction."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from widelimit.disk import PathLike
from widelimit.engines.task import Task
from widelimit.errors import InputError
from widelimit.gram.problem import compute_kernel, engine_for_images, engine_for_job
from widelimit.gram.tiles import gram_diagonal
from widelimit.model.shapes import shape_text
from widelimit.model.steps import Steps
from widelimit.model.underflow import check_underflow
from widelimit.runtime import progress_counter

if TYPE_CHECKING:
    from widelimit.gram.store import StoredGram


def check_one_output(steps: Steps) -> None:
    last = steps[-1]
    if last.positions > 1:
        raise InputError(
            f"{last.path}: the output keeps {shape_text(last.spatial)} positions, and prediction needs one; "
            "end the network in Dense"
        )


class NetworkKernel:
    """One number for a pair of images; or with `readouts`, a last axis with one for each."""

    def __init__(self, task: Task, threads: int | None) -> None:
        self.task = task
        self._threads = threads
        self._entry_shape = task.entry_shape if task.readouts else ()
        check_one_output(task.steps)

    def check(self, x: np.ndarray) -> None:
        check_underflow(self.task.steps, x, self.task.dtype)

    def gram(self, x: np.ndarray, store: PathLike | None = None, client: Any = None) -> np.ndarray:
        """In memory, by way of the store if there is one."""
        if store is None:
            values = compute_kernel(engine_for_job(self.task, "auto", x, None, self._threads), x, None, self._threads)
        else:
            values = np.asarray(self.stored(x, store, client))
        return values.reshape(len(x), len(x), *self._entry_shape)

    def rows_against(
        self, x1: np.ndarray, x2: np.ndarray, store: PathLike | None = None, client: Any = None
    ) -> Callable[[slice], np.ndarray]:
        """A function that gives some rows of the kernel. Its calls share one engine, and one count of progress."""
        if store is None:
            engine = engine_for_job(self.task, "auto", x1, x2, self._threads)
            advance = progress_counter("kernel", len(x1) * len(x2))
        else:
            stored = self.stored(x1, store, client, x2)

        def rows(part: slice) -> np.ndarray:
            values = compute_kernel(engine, x1[part], x2, self._threads, advance) if store is None else stored[part]
            return values.reshape(-1, len(x2), *self._entry_shape)

        return rows

    def cross(self, x1: np.ndarray, x2: np.ndarray) -> np.ndarray:
        return self.rows_against(x1, x2)(slice(None))

    def training_matrix(
        self, x: np.ndarray, basis: np.ndarray | None, store: PathLike | None = None, client: Any = None
    ) -> np.ndarray:
        """With a column for each image of the basis, by default all."""
        if basis is None:
            return self.gram(x, store, client)
        return self.rows_against(x, x[basis], store, client)(slice(None))

    def diagonal(self, x: np.ndarray) -> np.ndarray:
        values = gram_diagonal(engine_for_images(self.task, "auto", x), x, self._threads)
        return values.reshape(len(x), *self._entry_shape)

    def stored(self, x: np.ndarray, store: PathLike, client: Any = None, x2: np.ndarray | None = None) -> "StoredGram":
        from widelimit.gram.resume import store_gram  # which loads Zarr

        task = self.task
        options: dict[str, Any] = {"kind": task.kind, "dtype": task.dtype, "readouts": task.readouts}
        options |= {"invariance": task.invariance, "threads": self._threads, "client": client}
        return store_gram(store, task.net, x, x2, **options)
