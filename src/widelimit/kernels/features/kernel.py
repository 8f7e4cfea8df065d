"""The kernel of a projection: the products of features, or the exact tail on what the first layers give."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from widelimit.errors import InputError
from widelimit.kernels.engines import tiles
from widelimit.kernels.engines.base import Engine, Obstacle
from widelimit.kernels.engines.flips import FlipEngine
from widelimit.kernels.engines.fused.tail import FusedTail
from widelimit.kernels.exact import ExactKernel, Rows
from widelimit.kernels.features.projection import Projection
from widelimit.model.arrays import by_images
from widelimit.model.patches import Window
from widelimit.model.shapes import shape_text
from widelimit.model.steps import Average, variance_readers
from widelimit.support.disk import PathLike
from widelimit.support.memory import TooLarge, require_memory
from widelimit.support.progress import progress_counter, showing
from widelimit.support.threads import slices

if TYPE_CHECKING:
    from widelimit.kernels.store.reading import StoredGram

STORED_ROWS = 512
DIAGONAL_BLOCK = 128


class Measurement(NamedTuple):
    """The relative Frobenius error off the diagonal, on items that gave no anchors."""

    error: float | None
    items: int = 0
    crop: Sequence[int] = ()  # to which they were cut, if their exact kernel was too dear

    def __str__(self) -> str:
        if self.error is None:
            return "error not measured"
        crops = f"crops of {shape_text(tuple(self.crop))} from " if self.crop else ""
        return f"error {100 * self.error:.2g}% on {crops}{self.items} held-out items"


UNMEASURED = Measurement(None)


@dataclass(eq=False)
class Remembered:
    """Training images, which go through the first layers only once."""

    images: np.ndarray
    projected: np.ndarray | None = None


@dataclass(frozen=True)
class ProjectedKernel:
    """It has the methods of the `exact` one, and lies below that.

    Its `diagonal` is exact, so that error bars add back the remainder, unless it `stands_alone` as the model's kernel.
    """

    exact: ExactKernel
    projection: Projection
    measurement: Measurement = UNMEASURED
    remembered: Remembered | None = None
    stands_alone: bool = False

    def on_threads(self, threads: int | None) -> "ProjectedKernel":
        return dataclasses.replace(self, exact=dataclasses.replace(self.exact, threads=threads))

    def features(self, x: np.ndarray, store: PathLike | None = None, client: Any = None) -> Iterator[np.ndarray]:
        """Some rows at a time, where there is no tail and one output."""
        if store is None:
            self._check(x)
            return (each.reshape(len(each), -1) for each in self.projection.parts(x, self.exact.threads))
        return map(self.feature_store(store, x, client).__getitem__, slices(len(x), STORED_ROWS))

    def feature_store(self, path: PathLike, x: np.ndarray, client: Any = None) -> "StoredGram":
        from widelimit.kernels.features.storing import stored_features  # which loads Zarr

        self._check(x)
        return stored_features(path, self.projection, x, self.exact.threads, client)

    def matrix(
        self, x1: np.ndarray, x2: np.ndarray | None = None, store: PathLike | None = None, client: Any = None
    ) -> np.ndarray:
        if store is not None:
            return self._shaped(np.asarray(self.store(store, x1, x2, client)))
        shape = (len(x1), len(x1 if x2 is None else x2), *self.projection.task.entry_shape)
        remedy = "use fewer images, or write it to a store (a .zarr)"
        require_memory(math.prod(shape) * self.projection.task.itemsize, f"a kernel of shape {shape}", remedy)
        sets = self._projected(x1, x2)
        if not self.projection.tail:
            return self._shaped(_products(sets[0], sets[-1]))
        advance = progress_counter("kernel", tiles.pair_count(len(x1), None if x2 is None else len(x2)))
        engine = tail_engine(self.projection, sets)
        return self._shaped(
            tiles.gram_matrix(engine, sets[0], None if x2 is None else sets[1], self.exact.threads, advance)
        )

    def rows(self, x1: np.ndarray, x2: np.ndarray, store: PathLike | None = None) -> Rows:
        if store is not None:
            return self.store(store, x1, x2).__getitem__
        return lambda part: self.matrix(x1[part], x2)

    def diagonal(self, x: np.ndarray) -> np.ndarray:
        if self.stands_alone:
            with showing(False):
                return np.concatenate([self.matrix(x[part]).diagonal() for part in slices(len(x), DIAGONAL_BLOCK)])
        try:
            return self.exact.diagonal(x)
        except TooLarge as error:
            raise InputError(f"error bars need each item's exact variance, though means do not, and {error}") from None

    def store(
        self, path: PathLike, x1: np.ndarray, x2: np.ndarray | None = None, client: Any = None, tile: int | None = None
    ) -> "StoredGram":
        from widelimit.kernels.store.filling import filled_store  # which loads Zarr

        sets = self._projected(x1, x2)
        sets = sets if self.projection.tail else [each.reshape(len(each), -1, 1) for each in sets]
        engine = tail_engine(self.projection, sets)
        return filled_store(path, engine, sets[0], None if x2 is None else sets[1], self.exact.threads, tile, client)

    def seconds(self, n1: int, n2: int, threads: int) -> float:
        """By the cost model, for `n1` new images against `n2` that are remembered."""
        if not self.projection.tail:
            return self.projection.seconds(n1) / threads
        return self.projection.seconds(n1 + n2) / threads + tiles.modelled_seconds(self._modelled_tail, n1, n2, threads)

    def training_seconds(self, images: int, learning_from: int, threads: int) -> float:
        """Likewise, to learn the projection and then to make the features, or with a tail the symmetric matrix."""
        seconds = (self.projection.seconds(images) + self.projection.learning_seconds(learning_from)) / threads
        return seconds + (
            tiles.modelled_seconds(self._modelled_tail, images, None, threads) if self.projection.tail else 0
        )

    @functools.cached_property
    def _modelled_tail(self) -> Engine:
        return tail_engine(self.projection)

    def _projected(self, *sets: np.ndarray | None) -> list[np.ndarray]:
        return [self._project(x) for x in sets if x is not None]

    def _project(self, x: np.ndarray) -> np.ndarray:
        known = self.remembered if self.remembered and x is self.remembered.images else Remembered(x)
        if known.projected is None:
            self._check(x)
            known.projected = self.projection.of(x, self.exact.threads)
        return known.projected

    def _check(self, x: np.ndarray) -> None:
        self.exact.unpaired_task(x.shape[1:]).check_images(x)

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(values.shape[:2]) if self.exact.predicts else values


def _products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(n1, n2, *spatial, *spatial), from features (n, *spatial, width)."""
    spatial = first.shape[1:-1]
    left, right = (each.reshape(math.prod(each.shape[:-1]), -1) for each in (first, second))
    return by_images(left @ right.T, spatial)


def tail_engine(projection: Projection, sets: Sequence[np.ndarray] = ()) -> Engine:
    """For these sets of projected images; or without any, for its cost alone."""
    whole, spatial = projection.task, projection.spatial
    task = dataclasses.replace(whole, shape=(1, *spatial), invariance=None, part=projection.tail_steps)
    if not projection.tail:  # the products are the kernel, whatever its kind
        task = dataclasses.replace(task, kind="nngp", part=(Average("", spatial, Window.unchanging(spatial)),))
    try:
        if projection.cuts_a_mean_off:
            raise Obstacle("it would start between an activation and the LayerNorm that subtracts its mean")
        if sets:
            engine = FusedTail.covering(task, projection.widths, sets)
        else:
            engine = FusedTail(task, projection.modelled_widths, [1.0] * len(variance_readers(task.steps)))
    except Obstacle as error:
        raise InputError(
            f"tail: the fused engine cannot finish the kernel, as {error}; use a shorter one, or `tail='auto'`"
        ) from None
    return FlipEngine(engine, whole) if whole.invariance and projection.tail else engine
