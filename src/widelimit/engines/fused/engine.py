"""Feeds images to the machine."""

import functools
import math
import threading
from dataclasses import dataclass

import numpy as np

from widelimit.engines.fused import machine
from widelimit.engines.fused.graph import build_graph
from widelimit.engines.fused.lanes import lane_count
from widelimit.engines.fused.program import Plan, profile_places
from widelimit.engines.task import Task
from widelimit.runtime import map_on_threads

CYCLES_PER_SECOND = 2e9  # of useful work, as `program` counts it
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
        self.task, self.lanes = task, lane_count(task.dtype)
        self._nodes = build_graph(task)
        places, self._profile_size = profile_places(self._nodes, task)
        self._pairs, self._variances = Plan(self._nodes, task, selves=False), None
        if places:
            until_last_activation = self._nodes[: self._nodes.index(list(places)[-1]) + 1]
            self._variances = Plan(until_last_activation, task, selves=True, results=False)
        self._per_thread = threading.local()

        itemsize = np.dtype(task.dtype).itemsize
        self.seconds_per_pair = self._pairs.cycles * (1.6 if task.kind == "ntk" else 1) / CYCLES_PER_SECOND / self.lanes
        self.bytes_per_image = self._profile_size * itemsize
        self.bytes_per_thread = itemsize * max(plan.arena_size for plan in (self._pairs, self._variances) if plan)
        pairs = int(min(TILE_SECONDS / self.seconds_per_pair, TILE_BYTES / (task.entries * itemsize)))
        columns = max(math.isqrt(pairs) // self.lanes, 1) * self.lanes
        self.tile_shape = (max(min(pairs // columns, columns), 1), columns)

    def prepare(self, images: np.ndarray, threads: int) -> Panel:
        profiles = self._pixel_profiles(images)
        if self._variances:
            self._meet_selves(self._variances, profiles, threads)
        return Panel(profiles)

    def tile(self, left: Panel, rows: slice, right: Panel, columns: slice, stop: np.ndarray) -> np.ndarray:
        lefts = left.by_image[rows]
        rights = right.profiles[columns.start // self.lanes : -(-columns.stop // self.lanes)]
        out = np.empty((len(rights), len(lefts), self.task.entries, self.lanes), self.task.dtype)
        machine.run_pairs(self._pairs.program, self._arena(self._pairs), lefts, rights, out, stop)
        return out.transpose(1, 0, 3, 2).reshape(len(lefts), -1, self.task.entries)[:, : columns.stop - columns.start]

    def diagonal(self, images: np.ndarray, threads: int) -> np.ndarray:
        out = self._meet_selves(self._selves, self._pixel_profiles(images), threads)
        return out.transpose(0, 2, 1).reshape(-1, self.task.entries)[: len(images)]

    @functools.cached_property
    def _selves(self) -> Plan:
        return Plan(self._nodes, self.task, selves=True)

    @np.errstate(over="ignore")
    def _pixel_profiles(self, images: np.ndarray) -> np.ndarray:
        profiles = _aligned_zeros((-(-len(images) // self.lanes), self._profile_size, self.lanes), self.task.dtype)
        pixels = images.reshape(len(images), -1)
        for vector, start in zip(profiles, range(0, len(images), self.lanes)):
            part = pixels[start : start + self.lanes]
            vector[: part.shape[1], : len(part)] = part.T
        return profiles

    def _meet_selves(self, plan: Plan, profiles: np.ndarray, threads: int) -> np.ndarray:
        out = np.empty((len(profiles), len(plan.program.results), self.lanes), self.task.dtype)
        batch = max(min(int(TILE_SECONDS * CYCLES_PER_SECOND / plan.cycles), -(-len(profiles) // threads)), 1)
        stop = np.zeros(1, bool)

        def run(start: int) -> None:
            part = slice(start, start + batch)
            machine.run_selves(plan.program, self._arena(plan), profiles[part], out[part], stop)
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
