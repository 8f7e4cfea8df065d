"""Compiles a task's kernels, and feeds images to them."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import cupy
import numpy as np

from widelimit.engines.fused.cuda.entries import ENTRY_BYTES, MOST_PAIRS, Bundle
from widelimit.engines.fused.cuda.plan import Plan, Table
from widelimit.engines.fused.cuda.source import Source, is_multiplied
from widelimit.engines.fused.planning.graph import build_graph
from widelimit.engines.fused.planning.nodes import Node, is_activated
from widelimit.engines.fused.planning.program import Purpose, result_pairs
from widelimit.engines.fused.scope import Obstacle, activations_summary, fused_activations
from widelimit.engines.task import Task
from widelimit.errors import InputError
from widelimit.runtime import byte_size, slices

BATCH_BYTES = 2**31  # of the arenas of one launch, and at most a quarter of the GPU's memory
BATCH_SECONDS = 0.01
TILE_SECONDS = 0.2
TILE_BYTES = 2**24
# Measured on an H100, in the cycles that `FusedActivation` counts, for a bundle.
CYCLES_PER_SECOND = 3e12
FILTER_CYCLES = 4
TABLE_CYCLES = 32
# The compiler must not fuse products on its own, or an image and its copy would not round alike.
COMPILER_OPTIONS = ("--std=c++17", "--fmad=false")


class Panel(NamedTuple):
    """On the GPU, with blank images up to a whole bundle."""

    pixels: Any
    profiles: Any

    def part(self, images: slice) -> "Panel":
        stop = _rounded_up(images.stop)
        return Panel(self.pixels[images.start : stop], self.profiles[images.start : stop])


class _Program:
    """A plan's kernels on the current GPU."""

    def __init__(self, plan: Plan, task: Task) -> None:
        self.plan = plan
        self._task = task
        self._bundle = Bundle.of(task)
        self._source = Source(plan, task)
        self._module = _compiled(self._source.text)
        self._arrays = {name: cupy.asarray(values) for name, values in self._source.arrays.items()}

    def run(self, left: Panel, right: Panel) -> Any:
        """Returns the arenas, as (bundles, entries, parts, pairs). The work is only queued."""
        bundle = self._bundle
        across = len(right.pixels) // bundle.rights
        count = len(left.pixels) // bundle.pairs if self.plan.with_itself else len(left.pixels) // bundle.lefts * across
        arenas = cupy.empty((count, self.plan.arena_size, bundle.parts, bundle.pairs), self._task.dtype)
        arrays = self._arrays | {"arenas": arenas, "left_pixels": left.pixels, "right_pixels": right.pixels}
        arrays |= {"left_profiles": left.profiles, "right_profiles": right.profiles}
        if is_multiplied(self.plan.stages[0].first) and not self.plan.with_itself:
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
        return arenas

    def results(self, left: Panel, right: Panel) -> Any:
        """Shape (bundles, pairs, entries)."""
        found = self.run(left, right).take(self._result_addresses, axis=1).transpose(0, 3, 2, 1)
        parts = {("nngp",): slice(1), ("ntk",): slice(1, 2), ("ntk", "nngp"): slice(None, None, -1)}
        return found[:, :, parts.get(self._task.kinds, slice(None))].reshape(*found.shape[:2], -1)

    @functools.cached_property
    def _result_addresses(self) -> Any:
        node = self.plan.result.node
        rows, columns = result_pairs(node, self._task)
        return cupy.asarray(
            (self.plan.row_addresses(Table(node), rows) + self.plan.places_in_row(node, columns)).ravel()
        )


class CudaEngine:
    name = "cuda"
    lanes = 1
    panel_scale = 8
    most_threads = 1

    def __init__(self, task: Task, gpu: int) -> None:
        self.task = task
        self._device = cupy.cuda.Device(gpu)
        self._bundle = Bundle.of(task)
        self._activations = fused_activations(task)
        self._nodes = build_graph(task, self._activations)
        self._plan = functools.cache(lambda purpose: Plan(self._nodes, task, purpose))
        self._program = functools.cache(lambda purpose: _Program(self._plan(purpose), task))

        plan = self._plan(Purpose.PAIRS)
        self._memory = self._device.mem_info[1]
        if (smallest := self._bytes_per_pair(plan) * MOST_PAIRS**2) > self._memory / 2:
            raise Obstacle(f"its tables would take {byte_size(smallest)}, and the GPU has {byte_size(self._memory)}")
        self.seconds_per_pair = _cycles(plan) / CYCLES_PER_SECOND / self._bundle.pairs
        self.bytes_per_image = (plan.profile.size + math.prod(task.shape)) * task.itemsize
        self.bytes_per_thread = TILE_BYTES
        in_one_tile = min(TILE_SECONDS / self.seconds_per_pair, TILE_BYTES / (task.entries * task.itemsize))
        self._batch_side = _side(min(self._fitting_pairs(plan), BATCH_SECONDS / self.seconds_per_pair, in_one_tile))
        side = max(math.isqrt(int(in_one_tile)) // self._batch_side, 1) * self._batch_side
        self.tile_shape = side, side

    @property
    def reason(self) -> str:
        return f"on GPU {self._device.id}; {activations_summary(self._activations)}"

    def prepare(self, images: np.ndarray, threads: int) -> Panel:
        with self._on_gpu():
            panel = self._unfinished_panel(images)
            if any(map(is_activated, self._nodes)):
                program = self._program(Purpose.VARIANCES)
                for part in self._batches(program.plan, panel):
                    program.run(part, part)
                self.task.check_finite(float(abs(panel.profiles).max()))
            return panel

    def tile(self, left: Panel, rows: slice, right: Panel, columns: slice, stop: np.ndarray) -> np.ndarray:
        height = rows.stop - rows.start
        width = columns.stop - columns.start
        lefts = left.part(rows)
        rights = right.part(columns)
        with self._on_gpu():
            out = cupy.zeros((len(lefts.pixels), len(rights.pixels), self.task.entries), self.task.dtype)
            for down in slices(len(lefts.pixels), self._batch_side):
                for across in slices(len(rights.pixels), self._batch_side):
                    is_mirrored = left is right and rows.start + down.stop <= columns.start + across.start
                    if not is_mirrored:
                        out[down, across] = self._batch(lefts.part(down), rights.part(across))
            return cupy.asnumpy(out[:height, :width])

    def diagonal(self, images: np.ndarray, threads: int) -> np.ndarray:
        with self._on_gpu():
            panel = self._unfinished_panel(images)
            program = self._program(Purpose.DIAGONAL)
            parts = [cupy.asnumpy(program.results(part, part)) for part in self._batches(program.plan, panel)]
            self.task.check_finite(float(abs(panel.profiles).max()))
            return np.concatenate(parts).reshape(-1, self.task.entries)[: len(images)]

    def _batch(self, left: Panel, right: Panel) -> Any:
        lefts, rights, _ = self._bundle
        found = self._program(Purpose.PAIRS).results(left, right)
        by_bundle = found.reshape(len(left.pixels) // lefts, -1, lefts, rights, self.task.entries)
        return by_bundle.swapaxes(1, 2).reshape(len(left.pixels), len(right.pixels), -1)

    @np.errstate(over="ignore")
    def _unfinished_panel(self, images: np.ndarray) -> Panel:
        count = _rounded_up(len(images))
        pixels = cupy.zeros((count, math.prod(self.task.shape)), self.task.dtype)
        pixels[: len(images)].set(np.ascontiguousarray(images.reshape(len(images), -1), self.task.dtype))
        return Panel(pixels, cupy.zeros((count, self._plan(Purpose.PAIRS).profile.size), self.task.dtype))

    def _batches(self, plan: Plan, panel: Panel) -> list[Panel]:
        size = max(self._fitting_pairs(plan) // MOST_PAIRS, 1) * MOST_PAIRS
        return [panel.part(images) for images in slices(len(panel.pixels), size)]

    def _bytes_per_pair(self, plan: Plan) -> int:
        return plan.arena_size * ENTRY_BYTES // self._bundle.pairs

    def _fitting_pairs(self, plan: Plan) -> int:
        return min(BATCH_BYTES, self._memory // 4) // self._bytes_per_pair(plan)

    @contextlib.contextmanager
    def _on_gpu(self) -> Iterator[None]:
        try:
            with cupy.cuda.Device(self._device.id):
                yield
        except cupy.cuda.memory.OutOfMemoryError as error:
            raise InputError(f"GPU {self._device.id} is full ({error}); free some of it, or use the CPU") from None


@functools.lru_cache(maxsize=32)
def _compiled(text: str) -> Any:
    """CuPy compiles it at its first use on each GPU, and keeps the result on disk."""
    return cupy.RawModule(code=text, options=COMPILER_OPTIONS)


def _rounded_up(images: int) -> int:
    return images + -images % MOST_PAIRS


def _side(pairs: float) -> int:
    return max(math.isqrt(int(pairs)) // MOST_PAIRS, 1) * MOST_PAIRS


def _cycles(plan: Plan) -> float:
    def of_entry(node: Node) -> float:
        return FILTER_CYCLES + node.activation.cycles + TABLE_CYCLES * (Table(node) in plan.addresses)

    return sum(
        len(plan.rows[stage].layout.pairs) * plan.width(node) * of_entry(node)
        for stage in plan.stages
        for node in stage.nodes
    )
