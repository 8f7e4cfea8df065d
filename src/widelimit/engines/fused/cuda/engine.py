"""Compiles a task's kernels, and feeds images to them."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import cupy
import numpy as np

from widelimit.engines.fused.cuda.bundles import CHUNK_BYTES, MOST_IMAGES
from widelimit.engines.fused.cuda.plan import Plan, Table
from widelimit.engines.fused.cuda.source import Source, is_multiplied
from widelimit.engines.fused.planning.graph import build_graph
from widelimit.engines.fused.planning.program import Purpose, result_pairs
from widelimit.engines.fused.schema import SUMMARIES
from widelimit.engines.fused.scope import Obstacle, activations_summary, fused_activations
from widelimit.engines.task import Task
from widelimit.errors import InputError
from widelimit.model.steps import has_dropout
from widelimit.runtime import byte_size, slices

BATCH_BYTES = 2**32  # of the arenas of one launch, and at most a quarter of the GPU's memory
BATCH_SECONDS = 0.02
TILE_SECONDS = 0.2
TILE_BYTES = 2**24
# In the cycles that `FusedActivation` counts, for one chunk of an entry.
CYCLES_PER_SECOND = 3e12
FILTER_CYCLES = 4
TABLE_CYCLES = 32
# The compiler must not fuse products on its own, or an image and its copy would not round alike.
COMPILER_OPTIONS = ("--std=c++17", "--fmad=false")


class Panel(NamedTuple):
    """On the GPU, with enough blank images at the end to fill any last bundle."""

    pixels: Any
    profiles: Any

    def part(self, images: slice) -> "Panel":
        whole = slice(images.start, images.stop + (images.start - images.stop) % MOST_IMAGES)
        return Panel(self.pixels[whole], self.profiles[whole])


class _Program:
    """A plan's kernels on the current GPU."""

    def __init__(self, plan: Plan, task: Task) -> None:
        self.plan = plan
        self._task = task
        self._source = Source(plan, task)
        self._module = _compiled(self._source.text)
        with cupy.cuda.using_allocator(None):  # in a pool, these would keep a whole freed arena from the GPU
            self._arrays = {name: cupy.asarray(values) for name, values in self._source.arrays.items()}

    def run(self, left: Panel, right: Panel) -> Any:
        """Returns the arenas, as (bundles, chunks, addresses, numbers). The work is only queued."""
        plan = self.plan
        bundle = plan.bundle
        across = len(right.pixels) // bundle.rights
        count = len(left.pixels) // bundle.pairs if plan.with_itself else len(left.pixels) // bundle.lefts * across
        shape = count, bundle.chunks, plan.arena_size, CHUNK_BYTES // self._task.itemsize
        arrays = self._arrays | {"arenas": cupy.empty(shape, self._task.dtype)}
        arrays |= {"left_pixels": left.pixels, "right_pixels": right.pixels}
        arrays |= {"left_profiles": left.profiles, "right_profiles": right.profiles}
        if is_multiplied(plan.stages[0].first) and not plan.with_itself:
            arrays["products"] = left.pixels @ right.pixels.T
        for kernel in self._source.kernels:
            arguments = kernel.arguments.copy()
            arguments["bundles"] = count
            arguments["bundles_across"] = across
            for name, array in arrays.items():
                arguments[name] = array.data.ptr
            blocks = kernel.blocks * math.ceil(count / kernel.threads[1])
            for _ in range(kernel.runs):
                self._module.get_function(kernel.name)((blocks,), kernel.threads, (arguments,))
        return arrays["arenas"]

    def results(self, left: Panel, right: Panel) -> Any:
        """Shape (bundles, pairs, entries)."""
        bundle = self.plan.bundle
        addresses = self._result_addresses
        found = self.run(left, right).take(addresses, axis=2).swapaxes(1, 2)
        found = found.reshape(len(found), len(addresses), bundle.parts, bundle.pairs).transpose(0, 3, 2, 1)
        parts = {("nngp",): slice(1), ("ntk",): slice(1, 2), ("ntk", "nngp"): slice(None, None, -1)}
        return found[:, :, parts.get(self._task.kinds, slice(None))].reshape(*found.shape[:2], -1)

    @functools.cached_property
    def _result_addresses(self) -> Any:
        node = self.plan.result.node
        rows, columns = result_pairs(node, self._task)
        with cupy.cuda.using_allocator(None):
            return cupy.asarray((self.plan.row_addresses(node, rows) + self.plan.places_in_row(node, columns)).ravel())


class CudaEngine:
    lanes = 16  # images; with flips, a diagonal comes from tiles of this side
    panel_scale = 8
    most_threads = 1

    def __init__(self, task: Task, gpu: int) -> None:
        self.name = f"cuda:{gpu}"
        self.task = task
        self._gpu = gpu
        self._activations = fused_activations(task)
        self._plans: dict[Purpose, Plan] = {}
        self._programs: dict[Purpose, _Program] = {}

        plan = self._plan(Purpose.PAIRS)
        self._memory = cupy.cuda.Device(gpu).mem_info[1]
        if (least := plan.arena_bytes / plan.bundle.pairs * MOST_IMAGES**2) > self._memory / 2:
            raise Obstacle(f"its tables would take {byte_size(least)}, and the GPU has {byte_size(self._memory)}")
        self.seconds_per_pair = _cycles(plan) / CYCLES_PER_SECOND
        self.bytes_per_image = (plan.profile.size + math.prod(task.shape)) * task.itemsize
        self.bytes_per_thread = TILE_BYTES
        in_one_tile = min(TILE_SECONDS / self.seconds_per_pair, TILE_BYTES / (task.entries * task.itemsize))
        in_one_batch = min(self._fitting_pairs(plan), BATCH_SECONDS / self.seconds_per_pair, in_one_tile)
        self._batch_side = _whole_bundles(math.sqrt(in_one_batch))
        side = max(math.isqrt(int(in_one_tile)) // self._batch_side, 1) * self._batch_side
        self.tile_shape = side, side

    @property
    def reason(self) -> str:
        return activations_summary(self._activations)

    def prepare(self, images: np.ndarray, threads: int) -> Panel:
        with self._on_gpu():
            panel = self._with_variances(images)
            self.task.check_finite(float(abs(panel.profiles).max()))
            return panel

    def tile(self, left: Panel, rows: slice, right: Panel, columns: slice, stop: np.ndarray) -> np.ndarray:
        lefts = left.part(rows)
        rights = right.part(columns)
        with self._on_gpu():
            out = cupy.zeros((len(lefts.pixels), len(rights.pixels), self.task.entries), self.task.dtype)
            for down in slices(len(lefts.pixels), self._batch_side):
                for across in slices(len(rights.pixels), self._batch_side):
                    is_mirrored = left is right and rows.start + down.stop <= columns.start + across.start
                    if not is_mirrored:
                        out[down, across] = self._batch(lefts.part(down), rights.part(across))
            block = cupy.asnumpy(out[: rows.stop - rows.start, : columns.stop - columns.start])
            # The pairs' program takes every pair for two passes, each with its own mask.
            shared = np.intersect1d(np.r_[rows], np.r_[columns])
            if left is right and has_dropout(self.task.steps) and len(shared):
                diagonal = self._diagonal(left.part(slice(shared[0], shared[-1] + 1)))
                block[shared - rows.start, shared - columns.start] = diagonal[: len(shared)]
            return block

    def diagonal(self, images: np.ndarray, threads: int) -> np.ndarray:
        with self._on_gpu():
            panel = self._unfinished_panel(images)
            found = self._diagonal(panel)
            self.task.check_finite(float(abs(panel.profiles).max()))
            return found[: len(images)]

    def is_in_range(self, images: np.ndarray, threads: int) -> bool:
        """Whether each series covers the variances that it meets. The first that does not still records its own."""
        with self._on_gpu():
            profiles = self._with_variances(images).profiles
            for node, start in self._plan(Purpose.PAIRS).profile.starts.items():
                if expansion := node.activation.expansion:
                    deviations = profiles[:, start : start + SUMMARIES * math.prod(node.shape) : SUMMARIES]
                    if not deviations.max() <= max(piece.upper for piece in expansion.pieces):
                        return False
            return True

    def _plan(self, purpose: Purpose) -> Plan:
        if purpose not in self._plans:
            nodes = build_graph(self.task, self._activations, with_itself=purpose is not Purpose.PAIRS)
            self._plans[purpose] = Plan(nodes, self.task, purpose)
        return self._plans[purpose]

    def _program(self, purpose: Purpose) -> _Program:
        if purpose not in self._programs:
            self._programs[purpose] = _Program(self._plan(purpose), self.task)
        return self._programs[purpose]

    def _batch(self, left: Panel, right: Panel) -> Any:
        program = self._program(Purpose.PAIRS)
        lefts, rights, *_ = program.plan.bundle
        by_bundle = program.results(left, right).reshape(
            len(left.pixels) // lefts, -1, lefts, rights, self.task.entries
        )
        return by_bundle.swapaxes(1, 2).reshape(len(left.pixels), len(right.pixels), -1)

    def _diagonal(self, panel: Panel) -> np.ndarray:
        program = self._program(Purpose.DIAGONAL)
        parts = [cupy.asnumpy(program.results(part, part)) for part in self._batches(program.plan, panel)]
        return np.concatenate(parts).reshape(-1, self.task.entries)

    def _with_variances(self, images: np.ndarray) -> Panel:
        panel = self._unfinished_panel(images)
        if self._plan(Purpose.PAIRS).profile.starts:
            program = self._program(Purpose.VARIANCES)
            for part in self._batches(program.plan, panel):
                program.run(part, part)
        return panel

    @np.errstate(over="ignore")
    def _unfinished_panel(self, images: np.ndarray) -> Panel:
        count = _whole_bundles(len(images) + 2 * (MOST_IMAGES - 1))
        pixels = cupy.zeros((count, math.prod(self.task.shape)), self.task.dtype)
        pixels[: len(images)].set(np.ascontiguousarray(images.reshape(len(images), -1), self.task.dtype))
        return Panel(pixels, cupy.zeros((count, self._plan(Purpose.PAIRS).profile.size), self.task.dtype))

    def _batches(self, plan: Plan, panel: Panel) -> list[Panel]:
        return [panel.part(images) for images in slices(len(panel.pixels), _whole_bundles(self._fitting_pairs(plan)))]

    def _fitting_pairs(self, plan: Plan) -> float:
        return min(BATCH_BYTES, self._memory // 4) / plan.arena_bytes * plan.bundle.pairs

    @contextlib.contextmanager
    def _on_gpu(self) -> Iterator[None]:
        """With a pool that ends with the work, as CuPy's own would keep the arenas' memory from PyTorch."""
        try:
            with cupy.cuda.Device(self._gpu), cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
                yield
        except cupy.cuda.memory.OutOfMemoryError as error:
            raise InputError(f"GPU {self._gpu} is full ({error}); free some of it, or use the CPU") from None


@functools.lru_cache(maxsize=32)
def _compiled(text: str) -> Any:
    """CuPy compiles it at its first use on each GPU, and keeps the result on disk."""
    return cupy.RawModule(code=text, options=COMPILER_OPTIONS)


def _whole_bundles(images: float) -> int:
    """Rounded down, but not to 0."""
    return max(int(images) // MOST_IMAGES, 1) * MOST_IMAGES


def _cycles(plan: Plan) -> float:
    """For one pair."""
    nodes = [node for stage in plan.stages for node in stage.nodes]
    computed = sum(math.prod(plan.shape(Table(node))) * (FILTER_CYCLES + node.activation.cycles) for node in nodes)
    stored = sum(math.prod(plan.shape(table)) for table in plan.addresses) * TABLE_CYCLES
    return (computed + stored) * plan.bundle.chunks / plan.bundle.pairs
