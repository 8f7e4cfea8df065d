"""The forward pass: plans a task once, and feeds images to the machine."""

import functools
import math
import threading
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numba
import numpy as np

from widelimit.kernels.engines.base import Engine, Obstacle, planned
from widelimit.kernels.engines.fused import products
from widelimit.kernels.engines.fused.planning.addresses import Profile
from widelimit.kernels.engines.fused.planning.costs import CYCLES_PER_SECOND
from widelimit.kernels.engines.fused.planning.graph import Activations, build_graph
from widelimit.kernels.engines.fused.planning.inputs import InputRoute, input_route
from widelimit.kernels.engines.fused.planning.nodes import Filter, has_variances
from widelimit.kernels.engines.fused.planning.program import Plan, Purpose, make_plan
from widelimit.kernels.engines.fused.running import machine
from widelimit.kernels.engines.fused.running.lanes import lane_count
from widelimit.kernels.engines.fused.schema import SUMMARIES, Products
from widelimit.kernels.engines.fused.scope import for_patches_of, fused_activations, guesses
from widelimit.kernels.engines.tiles import panel_size
from widelimit.kernels.task import Task
from widelimit.model.items import unpacked
from widelimit.model.steps import Step, Weigh, has_dropout
from widelimit.support.threads import map_on_threads, slices

TILE_SECONDS = 0.02
TILE_BYTES = 2**20
PRODUCTS_BYTES = 2**24  # of one tile
BLAS_TILE_SIDE = 320  # at which a product repays the copies that BLAS makes
FEWEST_JOBS = 16
CACHE_LINE = 64
VALUES_PER_PAIR = 160_000  # of working memory, in the kernel on which a machine is timed


@dataclass
class Panel:
    count: int  # of images
    profiles: np.ndarray  # (vectors of images, profile, lanes)
    wide_images: np.ndarray  # as `products` arranges them, if BLAS multiplies them

    @functools.cached_property
    def by_image(self) -> np.ndarray:
        return np.ascontiguousarray(self.profiles.transpose(0, 2, 1)).reshape(-1, self.profiles.shape[1])

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        return np.sqrt(np.vecdot(self.wide_images, self.wide_images).sum(0))


class FusedForward(Engine):
    def __init__(self, task: Task) -> None:
        if numba.config.DISABLE_JIT:
            raise Obstacle("NUMBA_DISABLE_JIT is set")
        super().__init__(task)
        self.lanes = lane_count(task.dtype)
        self.activations = self._routines()
        self.route = input_route(task)
        self.uses_blas = self.route is not InputRoute.LANES
        self.has_dropout = has_dropout(task.steps)
        self._nodes = build_graph(task, self.activations, with_itself=False)
        self.profile = Profile(self._nodes, task.pixel_shape)
        self._pair_plan = self._plan(Purpose.PAIRS)
        self._variance_plan = self._plan(Purpose.VARIANCES) if any(map(has_variances, self._nodes)) else None
        self._per_thread = threading.local()

        self.products_per_pair = products.per_pair(self.route, positions=math.prod(task.pixel_shape[1:]))
        self.seconds_per_pair = self._pair_plan.cycles / CYCLES_PER_SECOND / self.lanes
        self.bytes_per_image = (self.profile.size + math.prod(task.pixel_shape) - self.profile.pixels) * task.itemsize
        # Factors are large and dear, and a panel is prepared again for each other that it meets.
        self.panel_scale = 4 if self.profile.factors else 1
        self.tile_shape = self.shape_of_tile(TILE_SECONDS / self.seconds_per_pair)
        arena_size = max(plan.batch * plan.arena_size for plan in (self._pair_plan, self._variance_plan) if plan)
        self.bytes_per_thread = (arena_size + math.prod(self.tile_shape) * self.products_per_pair) * task.itemsize
        # More working memory misses the caches more often. The power is measured.
        self.slowing_by_memory = max(self.bytes_per_thread / self.lanes / task.itemsize / VALUES_PER_PAIR, 1) ** 0.25
        self.reason = self._method()

    @classmethod
    def for_images(cls, task: Task, images: Sequence[np.ndarray]) -> Self:
        task = for_patches_of(task, images)
        for guess in guesses(task):
            engine = planned(cls, guess)
            if all(engine.is_in_range(x[part]) for x in images for part in slices(len(x), panel_size(engine))):
                return engine
        return planned(cls, task)

    def _routines(self) -> Activations:
        return fused_activations(self.task)

    def _method(self) -> str:
        general = {step: each for step, each in self.activations.items() if each.summary}
        activations = "every activation has a closed form"
        if general:
            step = max(general, key=lambda each: general[each].cycles)
            activations = f"the dearest activation is {step.activation.name} at {step.path}, as {general[step].summary}"
        return activations + (", and the input's products come from BLAS" if self.uses_blas else "")

    def prepare(self, images: np.ndarray, threads: int) -> Panel:
        panel = self._unfinished_panel(images)
        if self._variance_plan:
            self._run_each_with_itself(self._variance_plan, panel, threads)
        return panel

    def tile(self, left: Panel, rows: slice, right: Panel, columns: slice, stop: np.ndarray) -> np.ndarray:
        lefts = left.by_image[rows]
        rights = right.profiles[self.vectors_of(columns)]
        out = np.empty((len(lefts), len(rights), self.task.entries, self.lanes), self.task.dtype)
        plan = self._pair_plan
        table = self.products_across(left, rows, right, columns)
        machine.run_pairs(plan.program, self.arenas(plan), lefts, rights, table, out, stop)
        block = out.swapaxes(2, 3).reshape(len(lefts), -1, self.task.entries)[:, : columns.stop - columns.start]
        if self.has_dropout and left is right:
            self._put_diagonal(block, left, rows, columns)
        return block

    def diagonal(self, images: np.ndarray, threads: int) -> np.ndarray:
        out = self._run_each_with_itself(self._diagonal_plan, self._unfinished_panel(images), threads)
        return out.swapaxes(1, 2).reshape(-1, self.task.entries)[: len(images)]

    def is_in_range(self, images: np.ndarray) -> bool:
        """Whether each series covers the variances that it meets. The first that does not still records its own."""
        panel = self._unfinished_panel(images)
        if self._variance_plan:
            self._run_each_with_itself(self._variance_plan, panel, threads=1, checked=False)
        for node, start in self.profile.summaries.items():
            if expansion := node.activation.expansion:
                deviations = panel.profiles[:, start : start + SUMMARIES * math.prod(node.shape) : SUMMARIES]
                if not deviations.max() <= max(piece.upper for piece in expansion.pieces):
                    return False
        return True

    # What the reverse pass and the subclasses share.

    def vectors_of(self, images: slice) -> slice:
        return slice(images.start // self.lanes, math.ceil(images.stop / self.lanes))

    def shape_of_tile(self, pairs: float) -> tuple[int, int]:
        """About square, with whole vectors of columns."""
        if self.route is InputRoute.FLATTENED:
            pairs = max(pairs, BLAS_TILE_SIDE**2)
        if self.uses_blas:
            pairs = min(pairs, PRODUCTS_BYTES / (self.products_per_pair * self.task.itemsize))
        pairs = int(min(pairs, TILE_BYTES / (self.task.entries * self.task.itemsize)))
        columns = max(math.isqrt(pairs) // self.lanes, 1) * self.lanes
        return max(min(pairs // columns, columns), 1), columns

    def arenas(self, plan: Plan) -> np.ndarray:
        return self.scratch(plan, (plan.batch, plan.arena_size))

    def scratch(self, key: Hashable, shape: tuple[int, ...]) -> np.ndarray:
        """Working memory of this thread's own, which starts as zeros. It goes when the thread ends."""
        arrays = vars(self._per_thread).setdefault("arrays", {})
        if key not in arrays:
            arrays[key] = aligned_zeros(shape, self.task.dtype)
        return arrays[key]

    def wide_vectors(self, panel: Panel, images: slice) -> np.ndarray:
        return products.in_whole_vectors(panel.wide_images[:, images], self.lanes)

    @np.errstate(all="ignore")
    def products_across(self, left: Panel, rows: slice, right: Panel, columns: slice) -> Products:
        if not self.uses_blas:
            return products.no_products(self.task.dtype)
        images = left.wide_images[:, rows], self.wide_vectors(right, columns)
        table = products.across(*images, self.route)
        if self.task.kind == "ntk":
            products.repair_parallel(table, images, (left.lengths[rows], right.lengths[columns]), self.route)
        return products.for_machine(table)

    @np.errstate(all="ignore")
    def products_of_each(self, panel: Panel, images: slice) -> Products:
        if not self.uses_blas:
            return products.no_products(self.task.dtype)
        vectors = self.wide_vectors(panel, images)
        return products.for_machine(products.paired(vectors, vectors, self.route))

    def batches(self, plan: Plan, panel: Panel) -> list[slice]:
        """Of images, in whole vectors, for the work of each against itself. They do not depend on the threads."""
        in_one_tile = TILE_SECONDS * CYCLES_PER_SECOND / plan.cycles
        in_memory = PRODUCTS_BYTES / (max(self.products_per_pair, 1) * self.lanes * self.task.itemsize)
        vectors = min(shared_out(len(panel.profiles), in_one_tile), in_memory)
        return slices(panel.count, max(int(vectors), 1) * self.lanes)

    def each_with_itself(self, plan: Plan, profiles: np.ndarray, table: Products) -> np.ndarray:
        """On the caller's thread. Completes the profiles in place, and returns the plan's results."""
        out = np.empty((len(profiles), len(plan.program.results), self.lanes), self.task.dtype)
        machine.run_each_with_itself(plan.program, self.arenas(plan), profiles, table, out, np.zeros(1, bool))
        return out

    def _plan(self, purpose: Purpose) -> Plan:
        differs = self.has_dropout and purpose is not Purpose.PAIRS
        nodes = build_graph(self.task, self.activations, with_itself=True) if differs else self._nodes
        return make_plan(nodes, self.task, purpose, self.lanes)

    def _put_diagonal(self, block: np.ndarray, panel: Panel, rows: slice, columns: slice) -> None:
        """The pairs' program takes every pair for two passes, each with its own mask."""
        images = np.intersect1d(np.r_[rows], np.r_[columns])
        if not len(images):
            return
        span = slice(images[0] - images[0] % self.lanes, images[-1] + 1)
        profiles = panel.profiles[self.vectors_of(span)].copy()  # the run writes to them, and other threads read
        out = self.each_with_itself(self._diagonal_plan, profiles, self.products_of_each(panel, span))
        by_image = out.swapaxes(1, 2).reshape(-1, self.task.entries)
        block[images - rows.start, images - columns.start] = by_image[images - span.start]

    @functools.cached_property
    def _diagonal_plan(self) -> Plan:
        return self._plan(Purpose.DIAGONAL)

    @np.errstate(over="ignore")
    def _unfinished_panel(self, images: np.ndarray) -> Panel:
        """With the pixels, and as yet without variances."""
        dtype = self.task.dtype
        profiles = aligned_zeros((math.ceil(len(images) / self.lanes), self.profile.size, self.lanes), dtype)
        pixels, weights, _ = unpacked(self.task.steps, images.reshape(*images.shape[:2], -1))
        for start, values in self._given(weights, len(images)):
            self._put(profiles, start, values)
        if self.uses_blas:
            return Panel(len(images), profiles, products.arranged(pixels, self.route, dtype))
        self._put(profiles, 0, pixels)
        return Panel(len(images), profiles, np.zeros(0))

    def _given(self, weights: Mapping[Step, np.ndarray], count: int) -> Iterator[tuple[int, np.ndarray]]:
        """Each image's gains and matrices, with their places in the profile."""
        for node, start in self.profile.summaries.items():
            if isinstance(node, Filter) and isinstance(node.reader, Weigh):
                yield start, weights[node.reader].repeat(SUMMARIES, axis=-1)
        for start, node in {start: node for node, start in self.profile.matrices.items()}.items():
            matrix = weights[node.step] if node.step.matrix is None else node.step.matrix
            squares = np.zeros((count, node.side, node.side), self.task.dtype)
            squares[:, : matrix.shape[-2], : matrix.shape[-1]] = matrix
            yield start, squares

    def _put(self, profiles: np.ndarray, start: int, values: np.ndarray) -> None:
        flat = values.reshape(len(values), -1)
        for vector, part in zip(profiles, slices(len(flat), self.lanes)):
            vector[start : start + flat.shape[1], : part.stop - part.start] = flat[part].T

    def _run_each_with_itself(self, plan: Plan, panel: Panel, threads: int, checked: bool = True) -> np.ndarray:
        """Completes the profiles in place, and returns the plan's results."""
        out = np.empty((len(panel.profiles), len(plan.program.results), self.lanes), self.task.dtype)
        stop = np.zeros(1, bool)

        def run(images: slice) -> None:
            part = self.vectors_of(images)
            table = self.products_of_each(panel, images)
            machine.run_each_with_itself(plan.program, self.arenas(plan), panel.profiles[part], table, out[part], stop)
            if checked:
                self.task.check_finite(panel.profiles[part, : self.profile.adjoint_size])

        list(map_on_threads(run, self.batches(plan, panel), threads, lambda: stop.fill(True)))
        return out


def shared_out(work: float, in_one_job: float) -> float:
    """The size of a job: smaller where threads would otherwise lack work, but not so small that starting it shows."""
    return min(in_one_job, max(work / FEWEST_JOBS, in_one_job / 100))


def aligned_zeros(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)
