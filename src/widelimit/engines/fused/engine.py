"""Plans a task once, and feeds images to the machine."""

import functools
import math
import threading
from dataclasses import dataclass

import numpy as np

from widelimit.engines.fused.planning.addresses import Profile
from widelimit.engines.fused.planning.costs import CYCLES_PER_SECOND, NTK_FACTOR
from widelimit.engines.fused.planning.graph import build_graph
from widelimit.engines.fused.planning.nodes import is_activated
from widelimit.engines.fused.planning.program import Plan, Purpose, make_plan
from widelimit.engines.fused.running import machine
from widelimit.engines.fused.running.lanes import lane_count
from widelimit.engines.task import Task
from widelimit.runtime import map_on_threads

TILE_SECONDS = 0.02
TILE_BYTES = 2**20
CACHE_LINE = 64


@dataclass
class Panel:
    profiles: np.ndarray  # (vectors of images, profile, lanes)

    @functools.cached_property
    def by_image(self) -> np.ndarray:
        return np.ascontiguousarray(self.profiles.transpose(0, 2, 1)).reshape(-1, self.profiles.shape[1])


class FusedEngine:
    name = "fused"

    def __init__(self, task: Task) -> None:
        self.task = task
        self.lanes = lane_count(task.dtype)
        self._nodes = build_graph(task)
        self._profile_size = Profile(self._nodes, task.shape).size
        self._pair_plan = self._plan(Purpose.PAIRS)
        self._variance_plan = self._plan(Purpose.VARIANCES) if any(map(is_activated, self._nodes)) else None
        self._per_thread = threading.local()

        cycles = self._pair_plan.cycles * (NTK_FACTOR if task.kind == "ntk" else 1)
        self.seconds_per_pair = cycles / CYCLES_PER_SECOND / self.lanes
        self.bytes_per_image = self._profile_size * task.itemsize
        plans = filter(None, [self._pair_plan, self._variance_plan])
        self.bytes_per_thread = max(plan.arena_size for plan in plans) * task.itemsize
        self.tile_shape = self._tile_shape()

    def prepare(self, images: np.ndarray, threads: int) -> Panel:
        profiles = self._pixel_profiles(images)
        if self._variance_plan:
            self._run_each_with_itself(self._variance_plan, profiles, threads)
        return Panel(profiles)

    def tile(self, left: Panel, rows: slice, right: Panel, columns: slice, stop: np.ndarray) -> np.ndarray:
        lefts = left.by_image[rows]
        rights = right.profiles[columns.start // self.lanes : math.ceil(columns.stop / self.lanes)]
        out = np.empty((len(rights), len(lefts), self.task.entries, self.lanes), self.task.dtype)
        machine.run_pairs(self._pair_plan.program, self._arena(self._pair_plan), lefts, rights, out, stop)
        by_pair = out.transpose(1, 0, 3, 2).reshape(len(lefts), -1, self.task.entries)
        return by_pair[:, : columns.stop - columns.start]

    def diagonal(self, images: np.ndarray, threads: int) -> np.ndarray:
        out = self._run_each_with_itself(self._diagonal_plan, self._pixel_profiles(images), threads)
        return out.transpose(0, 2, 1).reshape(-1, self.task.entries)[: len(images)]

    def _plan(self, purpose: Purpose) -> Plan:
        return make_plan(self._nodes, self.task, purpose, self.lanes)

    @functools.cached_property
    def _diagonal_plan(self) -> Plan:
        return self._plan(Purpose.DIAGONAL)

    def _tile_shape(self) -> tuple[int, int]:
        """About square, with whole vectors of columns."""
        pairs = int(min(TILE_SECONDS / self.seconds_per_pair, TILE_BYTES / (self.task.entries * self.task.itemsize)))
        columns = max(math.isqrt(pairs) // self.lanes, 1) * self.lanes
        return max(min(pairs // columns, columns), 1), columns

    @np.errstate(over="ignore")
    def _pixel_profiles(self, images: np.ndarray) -> np.ndarray:
        vectors = math.ceil(len(images) / self.lanes)
        profiles = _aligned_zeros((vectors, self._profile_size, self.lanes), self.task.dtype)
        pixels = images.reshape(len(images), -1)
        for vector, start in zip(profiles, range(0, len(images), self.lanes)):
            part = pixels[start : start + self.lanes]
            vector[: part.shape[1], : len(part)] = part.T
        return profiles

    def _run_each_with_itself(self, plan: Plan, profiles: np.ndarray, threads: int) -> np.ndarray:
        """Completes the profiles in place, and returns the plan's results."""
        out = np.empty((len(profiles), len(plan.program.results), self.lanes), self.task.dtype)
        in_one_tile = int(TILE_SECONDS * CYCLES_PER_SECOND / plan.cycles)
        batch = max(min(in_one_tile, math.ceil(len(profiles) / threads)), 1)
        stop = np.zeros(1, bool)

        def run(start: int) -> None:
            part = slice(start, start + batch)
            machine.run_each_with_itself(plan.program, self._arena(plan), profiles[part], out[part], stop)
            self.task.check_finite(profiles[part])

        list(map_on_threads(run, range(0, len(profiles), batch), threads, lambda: stop.fill(True)))
        return out

    def _arena(self, plan: Plan) -> np.ndarray:
        """This thread's working memory for a plan. It goes when the thread ends."""
        arenas = vars(self._per_thread).setdefault("arenas", {})
        if plan not in arenas:
            arenas[plan] = _aligned_zeros((plan.arena_size,), self.task.dtype)
        return arenas[plan]


def _aligned_zeros(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)
