"""The fused reverse pass over a whole matrix: from its entries' adjoints to those of the images and the weights.

Tiles run on threads, but their results are added in a fixed order, so the number of threads changes nothing.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from widelimit.engines.fused.engine import FusedEngine, Panel
from widelimit.engines.fused.planning.program import Purpose
from widelimit.engines.fused.reverse import FusedReverse, StepAdjoints
from widelimit.gram.problem import prefers_swapping
from widelimit.gram.tiles import Tile, pair_count, panel_pairs, panel_size, swapped, threads_within_memory, tiles
from widelimit.model.steps import Convolve
from widelimit.runtime import map_on_threads, one_blas_thread, progress_counter, slices


class Pullback(NamedTuple):
    """In float64. Where the matrix has one set of images, all its gradient is in `x1`."""

    x1: np.ndarray | None
    x2: np.ndarray | None
    steps: dict[Convolve, StepAdjoints]


@np.errstate(all="ignore")
def pull_back(
    engine: Any,
    x1: np.ndarray,
    x2: np.ndarray | None,
    cotangent: np.ndarray,
    differentiated: Collection[Convolve],
    threads: int | None,
    wanted: tuple[bool, bool] = (True, True),
) -> Pullback:
    """`cotangent` has the kernel's shape. `wanted` says which of the two sets of images need their gradient."""
    task = engine.task
    if x2 is not None and prefers_swapping(x1, x2):
        mirrored = swapped(cotangent, task.steps[-1].positions)
        of_x2, of_x1, steps = pull_back(engine, x2, x1, mirrored, differentiated, threads, wanted[::-1])
        return Pullback(of_x1, of_x2, steps)
    # The weights' gradient needs that of every variance, and in a symmetric matrix both sides are one set.
    wants_left = wanted[0] or bool(differentiated)
    wants_right = wants_left if x2 is None else wanted[1] or bool(differentiated)
    job = _Job(engine, differentiated, threads, Purpose.PAIRS, sides=(wants_left, wants_right))
    of_x1 = np.zeros(x1.shape)
    of_x2 = of_x1 if x2 is None else np.zeros(x2.shape)
    pairs = pair_count(len(x1), None if x2 is None else len(x2))
    tile_shape = job.reverse.tile_shape(pairs)
    advance = progress_counter("gradient", pairs)
    cotangent = cotangent.reshape(*cotangent.shape[:2], task.entries)
    with one_blas_thread:
        for rows, left, columns, right in panel_pairs(engine, x1, x2, job.threads):
            mirror = cotangent[columns, rows] if x2 is None else None
            of_left, of_right = job.across(left, right, cotangent[rows, columns], mirror, tile_shape, advance)
            if wants_left:
                # With dropout, the diagonal comes from the program of each image with itself.
                on_diagonal = cotangent[np.r_[rows], np.r_[rows]] if engine.has_dropout and left is right else None
                job.add_to_pixels(of_x1[rows], left, of_left, on_diagonal)
            if left is not right and wants_right:
                job.add_to_pixels(of_x2[columns], right, of_right)
            del left, right, of_left, of_right  # before the next are prepared
    return Pullback(of_x1 if wanted[0] else None, of_x2 if x2 is not None and wanted[1] else None, job.by_step())


@np.errstate(all="ignore")
def pull_back_diagonal(
    engine: Any, x: np.ndarray, cotangent: np.ndarray, differentiated: Collection[Convolve], threads: int | None
) -> Pullback:
    job = _Job(engine, differentiated, threads, Purpose.DIAGONAL, sides=(True, True))
    of_x = np.zeros(x.shape)
    with one_blas_thread:
        for part in slices(len(x), panel_size(engine)):
            panel = engine.prepare(x[part], job.threads)
            job.add_to_pixels(of_x[part], panel, job.zeros_for(panel), cotangent[part].reshape(panel.count, -1))
    return Pullback(of_x, None, job.by_step())


@functools.lru_cache(maxsize=4)
def _planned_before(engine: FusedEngine, differentiated: frozenset[Convolve]) -> FusedReverse:
    return FusedReverse(engine, differentiated)


class _Job:
    def __init__(
        self,
        engine: FusedEngine,
        steps: Collection[Convolve],
        threads: int | None,
        purpose: Purpose,
        sides: tuple[bool, bool],
    ) -> None:
        self._sides = sides
        self.reverse = _planned_before(engine, frozenset(steps))
        self.threads = threads_within_memory(self.reverse.bytes_per_thread(purpose), threads, "the gradient")
        self._positions = engine.task.steps[-1].positions
        self._totals: defaultdict[Any, Any] = defaultdict(float)

    def zeros_for(self, panel: Panel) -> np.ndarray:
        return np.zeros((panel.count, self.reverse.adjoint_size))

    def across(
        self,
        left: Panel,
        right: Panel,
        cotangent: np.ndarray,
        mirror: np.ndarray | None,
        tile_shape: tuple[int, int],
        advance: Callable[[float], None],
    ) -> tuple[np.ndarray, np.ndarray]:
        """The adjoints of two panels. In a symmetric matrix, an entry below the diagonal takes its mirror's too."""
        of_left = self.zeros_for(left)
        of_right = of_left if left is right else self.zeros_for(right)
        stop = np.zeros(1, bool)

        def run(tile: Tile) -> tuple:
            rows, columns = tile
            seeds = cotangent[tile]
            pairs = seeds.shape[0] * seeds.shape[1]
            if mirror is not None:
                own_share = mirror_share = 1
                if left is right:
                    below = np.subtract.outer(np.r_[rows], np.r_[columns])[..., None]
                    mirror_share = below > 0
                    own_share = mirror_share if self.reverse.engine.has_dropout else below >= 0
                    pairs = int(np.sum(below >= 0))
                seeds = seeds * own_share + swapped(mirror[columns, rows], self._positions) * mirror_share
            return tile, pairs, *self.reverse.tile(left, rows, right, columns, seeds, stop, self._sides)

        jobs = tiles((left.count, right.count), tile_shape, symmetric=left is right)
        results = map_on_threads(run, jobs, self.threads, lambda: stop.fill(True))
        for (rows, columns), pairs, of_rows, of_columns, (plan, of_weights) in results:
            if self._sides[0]:
                of_left[rows] += of_rows
            if self._sides[1]:
                of_right[columns] += of_columns
            self._totals[plan] += of_weights
            advance(pairs)
        return of_left, of_right

    def add_to_pixels(
        self, out: np.ndarray, panel: Panel, adjoints: np.ndarray, seeds: np.ndarray | None = None
    ) -> None:
        for plan, of_weights in self.reverse.to_pixels(panel, adjoints, self.threads, seeds):
            self._totals[plan] += of_weights
        out += adjoints[:, : self.reverse.pixels].reshape(out.shape)

    def by_step(self) -> dict[Convolve, StepAdjoints]:
        return self.reverse.by_step(self._totals)
