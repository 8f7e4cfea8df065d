"""The whole engine. To the forward pass it adds the gradient of a matrix, in the images and in the network's fields.

Tiles run on threads, but their results are added in a fixed order, so the number of threads changes nothing.
"""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np

from widelimit.kernels.engines.base import KernelGradients, Obstacle, Wanted
from widelimit.kernels.engines.fused import chain_rule
from widelimit.kernels.engines.fused.forward import FusedForward, Panel
from widelimit.kernels.engines.fused.planning.program import Purpose
from widelimit.kernels.engines.tiles import (
    Tile,
    pair_count,
    panel_pairs,
    panel_size,
    prefers_swapping,
    swapped,
    threads_within_memory,
    tiles,
)
from widelimit.model.items import unpacked
from widelimit.model.steps import Convolve, Mix, walk
from widelimit.support.progress import Advance, progress_counter
from widelimit.support.threads import map_on_threads, one_blas_thread, slices


class FusedEngine(FusedForward):
    def check_reverse(self, fields: Collection[str]) -> None:
        if path := next((path for path in fields if not chain_rule.is_of_built_in_layer(self.task, path)), None):
            raise Obstacle(f"{path} is a field of your own layer, which only PyTorch can differentiate")
        if step := next((step for step in walk(self.task.steps) if isinstance(step, Mix)), None):
            raise Obstacle(f"{step.path} is a graph or a linear map, which the fused engine does not differentiate")

    @np.errstate(all="ignore")
    def pull_back(
        self, x1: np.ndarray, x2: np.ndarray | None, cotangent: np.ndarray, wanted: Wanted, threads: int | None
    ) -> KernelGradients:
        if x2 is not None and prefers_swapping(x1, x2):
            mirrored = swapped(cotangent, self.task.steps[-1].positions)
            found = self.pull_back(x2, x1, mirrored, Wanted(wanted.fields, wanted.x2, wanted.x1), threads)
            return dataclasses.replace(found, x1=found.x2, x2=found.x1)  # type: ignore[arg-type]
        # The weights' gradient needs that of every variance, and in a symmetric matrix both sides are one set.
        wants_left = wanted.x1 or bool(wanted.fields)
        wants_right = wants_left if x2 is None else wanted.x2 or bool(wanted.fields)
        job = _Job(self, wanted.fields, threads, Purpose.PAIRS, sides=(wants_left, wants_right))
        of_x1 = np.zeros(x1.shape)
        of_x2 = of_x1 if x2 is None else np.zeros(x2.shape)
        pairs = pair_count(len(x1), None if x2 is None else len(x2))
        tile_shape = job.reverse.tile_shape(pairs)
        advance = progress_counter("gradient", pairs)
        with one_blas_thread:
            for rows, left, columns, right in panel_pairs(self, x1, x2, job.threads):
                mirror = cotangent[columns, rows] if x2 is None else None
                of_left, of_right = job.across(left, right, cotangent[rows, columns], mirror, tile_shape, advance)
                if wants_left:
                    # With dropout, the diagonal comes from the program of each image with itself.
                    on_diagonal = cotangent[np.r_[rows], np.r_[rows]] if self.has_dropout and left is right else None
                    job.add_to_pixels(of_x1[rows], left, of_left, on_diagonal)
                if left is not right and wants_right:
                    job.add_to_pixels(of_x2[columns], right, of_right)
                del left, right, of_left, of_right  # before the next are prepared
        of_x1 = self._where_visible(of_x1, x1)
        return KernelGradients(of_x1, None if x2 is None else self._where_visible(of_x2, x2), job.by_field())

    @np.errstate(all="ignore")
    def pull_back_diagonal(
        self, x: np.ndarray, cotangent: np.ndarray, wanted: Wanted, threads: int | None
    ) -> KernelGradients:
        job = _Job(self, wanted.fields, threads, Purpose.DIAGONAL, sides=(True, True))
        of_x = np.zeros(x.shape)
        with one_blas_thread:
            for part in slices(len(x), panel_size(self)):
                panel = self.prepare(x[part], job.threads)
                job.add_to_pixels(of_x[part], panel, job.zeros_for(panel), cotangent[part])
        return KernelGradients(self._where_visible(of_x, x), None, job.by_field())

    def _where_visible(self, gradient: np.ndarray, x: np.ndarray) -> np.ndarray:
        visible = unpacked(self.task.steps[:1], x.reshape(*x.shape[:2], -1)).visible
        return gradient if visible is None else gradient * visible.reshape(len(x), 1, *x.shape[2:])


@functools.lru_cache(maxsize=4)
def _planned_before(engine: FusedEngine, differentiated: frozenset[Convolve]) -> Any:
    from widelimit.kernels.engines.fused.reverse import FusedReverse  # which a kernel alone need not load

    return FusedReverse(engine, differentiated)


class _Job:
    def __init__(
        self,
        engine: FusedEngine,
        paths: Collection[str],
        threads: int | None,
        purpose: Purpose,
        sides: tuple[bool, bool],
    ) -> None:
        self._sides = sides
        self._steps = {path: chain_rule.step_of(engine.task.steps, path) for path in paths}
        self.reverse = _planned_before(engine, frozenset(self._steps.values()))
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
        advance: Advance,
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

    def by_field(self) -> dict[str, Any]:
        adjoints = self.reverse.by_step(self._totals)
        task = self.reverse.engine.task
        return {path: chain_rule.gradient(task, path, *adjoints[step]) for path, step in self._steps.items()}
