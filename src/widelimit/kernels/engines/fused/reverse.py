"""Feeds images to the machine in reverse: from the adjoints of kernel entries to those of pixels and weights.

Pairs come first, and leave adjoints in each image's profile. Those of the variances then go back to the pixels through
the pass of each image against itself, once for an image and not once for a pair.
"""

import functools
import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from widelimit.kernels.engines.fused import products
from widelimit.kernels.engines.fused.forward import FusedForward, Panel, aligned_zeros, shared_out
from widelimit.kernels.engines.fused.planning.costs import CYCLES_PER_SECOND
from widelimit.kernels.engines.fused.planning.graph import FLOAT64, build_graph
from widelimit.kernels.engines.fused.planning.nodes import Filter, has_variances
from widelimit.kernels.engines.fused.planning.program import Plan, Purpose, make_plan
from widelimit.kernels.engines.fused.running import reverse_machine
from widelimit.kernels.engines.fused.running.reverse_filters import Adjoints
from widelimit.kernels.engines.fused.schema import Products
from widelimit.model.steps import Convolve
from widelimit.support.threads import map_on_threads

TILE_SECONDS = 0.2  # longer than a forward tile, since each adds to its images' whole adjoints


class WeightAdjoints(NamedTuple):
    """As one plan's machine adds them up."""

    plan: Plan
    values: np.ndarray


class StepAdjoints(NamedTuple):
    entries: np.ndarray  # of the prior's
    bias_var: np.ndarray


class FusedReverse:
    """An image's adjoint is one row of `adjoint_size` numbers: its pixels' first, and then its variances'."""

    def __init__(self, engine: FusedForward, differentiated: Collection[Convolve]) -> None:
        self.engine = engine
        self._task = engine.task
        self._lanes = engine.lanes
        self._differentiated = differentiated
        self.pixels = math.prod(self._task.shape)
        self._in_profile = engine.profile.adjoint_size
        self.adjoint_size = self._in_profile + self.pixels - engine.profile.pixels
        self._plan = functools.cache(self._make_plan)

    def bytes_per_thread(self, purpose: Purpose) -> int:
        plan = self._plan(purpose)
        return plan.batch * (2 * plan.arena_size + self._in_profile * self._lanes) * self._task.itemsize

    def tile_shape(self, pairs: int) -> tuple[int, int]:
        """It depends on the job alone, so the order of every sum does too."""
        seconds_per_pair = self._plan(Purpose.PAIRS).cycles / CYCLES_PER_SECOND / self._lanes
        return self.engine.shape_of_tile(shared_out(pairs, TILE_SECONDS / seconds_per_pair))

    @np.errstate(all="ignore")
    def tile(
        self,
        left: Panel,
        rows: slice,
        right: Panel,
        columns: slice,
        seeds: np.ndarray,
        stop: np.ndarray,
        sides: tuple[bool, bool] = (True, True),
    ) -> tuple[np.ndarray, np.ndarray, WeightAdjoints]:
        """From the adjoints of a tile's entries, (rows, columns, entries), to those of its two sets of images.

        A set for which `sides` is false gets no numbers, which saves work.
        """
        engine = self.engine
        plan = self._plan(Purpose.PAIRS)
        lefts = left.by_image[rows]
        rights = right.profiles[engine.vectors_of(columns)]
        table = engine.products_across(left, rows, right, columns)
        scratch = self._scratch(plan, table, sides)
        left_size, right_size = (self._in_profile if is_wanted else 0 for is_wanted in sides)
        of_lefts = np.empty((len(lefts), left_size), self._task.dtype)
        of_rights = aligned_zeros((len(rights), right_size, self._lanes), self._task.dtype)
        in_lanes = self._in_lanes(seeds)
        # Above the diagonal of a symmetric matrix the seeds are 0, and there is nothing to do.
        wanted = np.maximum.accumulate((in_lanes.any((2, 3)) * np.arange(1, len(rights) + 1)).max(1))
        arguments = engine.arenas(plan), lefts, rights, table, in_lanes, wanted, scratch, of_lefts, of_rights, stop
        reverse_machine.reverse_pairs(plan.program, *arguments)
        of_columns = _by_image(of_rights)
        if engine.uses_blas:
            images = left.wide_images[:, rows], engine.wide_vectors(right, columns)
            of_left, of_right = products.across_in_reverse(scratch.products, *images, engine.route)
            of_lefts = np.hstack([of_left, of_lefts])
            of_columns = np.hstack([of_right, of_columns])
        return of_lefts, of_columns[: seeds.shape[1]], WeightAdjoints(plan, scratch.gradient)

    def to_pixels(
        self, panel: Panel, adjoints: np.ndarray, threads: int, diagonal_seeds: np.ndarray | None = None
    ) -> list[WeightAdjoints]:
        """Takes the variances' adjoints to the pixels', in place; and those of the diagonal's entries, if given."""
        if diagonal_seeds is None and not any(map(has_variances, self.engine.profile.summaries)):
            return []
        engine = self.engine
        plan = self._plan(Purpose.VARIANCES if diagonal_seeds is None else Purpose.DIAGONAL)
        seeds = np.zeros((panel.count, 0)) if diagonal_seeds is None else diagonal_seeds
        in_profile = slice(self.adjoint_size - self._in_profile, None)
        stop = np.zeros(1, bool)

        @np.errstate(all="ignore")
        def run(images: slice) -> np.ndarray:
            count = images.stop - images.start
            profiles = panel.profiles[engine.vectors_of(images)]
            table = engine.products_of_each(panel, images)
            scratch = self._scratch(plan, table, (True, True))
            of_profiles = self._in_lanes(adjoints[images, in_profile])
            arguments = engine.arenas(plan), profiles, table, self._in_lanes(seeds[images]), scratch, of_profiles, stop
            reverse_machine.reverse_each_with_itself(plan.program, *arguments)
            adjoints[images, in_profile] = _by_image(of_profiles)[:count]
            if engine.uses_blas:
                vectors = engine.wide_vectors(panel, images)
                of_pixels = products.paired_in_reverse(scratch.products, vectors, engine.route)
                adjoints[images, : self.pixels] += of_pixels[:count]
            return scratch.gradient

        parts = map_on_threads(run, engine.batches(plan, panel), threads, lambda: stop.fill(True))
        return [WeightAdjoints(plan, sum(parts, np.zeros(plan.gradient_size)))]

    def by_step(self, totals: dict[Plan, np.ndarray]) -> dict[Convolve, StepAdjoints]:
        found = {
            step: StepAdjoints(np.zeros_like(step.prior.entries(FLOAT64)), np.zeros(()))
            for step in self._differentiated
        }
        for plan, values in totals.items():
            for node, bias, weights in plan.gradient_slots:
                assert node.weights.step is not None
                adjoints = found[node.weights.step]
                gain = node.activation.gain
                if node.weights.entries is not None:
                    np.add.at(adjoints.entries, node.weights.entries, gain * values[weights])
                if isinstance(node, Filter):
                    adjoints.bias_var[...] += gain * values[bias]
        return found

    def _make_plan(self, purpose: Purpose) -> Plan:
        nodes = build_graph(self._task, self.engine.activations, purpose is not Purpose.PAIRS, self._differentiated)
        return make_plan(nodes, self._task, purpose, self._lanes, self._differentiated)

    def _scratch(self, plan: Plan, table: Products, sides: tuple[bool, bool]) -> Adjoints:
        """The machine leaves the first two as it finds them, all zeros, and puts each image's own in for the third."""
        arenas = self.engine.scratch((plan, "adjoints"), (plan.batch, plan.arena_size))
        lefts = self.engine.scratch((plan, "left adjoints"), (plan.batch, self._in_profile, self._lanes))
        return Adjoints(arenas, lefts, lefts[0], np.zeros_like(table.values), np.zeros(plan.gradient_size), *sides)

    def _in_lanes(self, values: np.ndarray) -> np.ndarray:
        """From (..., images, numbers) to (..., vectors of images, numbers, lanes)."""
        *leading, images, numbers = values.shape
        vectors = math.ceil(images / self._lanes)
        padded = np.pad(values, [*[(0, 0)] * len(leading), (0, vectors * self._lanes - images), (0, 0)])
        out = aligned_zeros((*leading, vectors, numbers, self._lanes), self._task.dtype)
        out[...] = padded.reshape(*leading, vectors, self._lanes, numbers).mT
        return out


def _by_image(in_lanes: np.ndarray) -> np.ndarray:
    vectors, numbers, lanes = in_lanes.shape
    return in_lanes.mT.reshape(vectors * lanes, numbers)
