"""Runs the recursion in tiles of bounded size."""

import math
from collections.abc import Collection

import numpy as np

from widelimit.errors import optional_package
from widelimit.kernels.engines.base import Engine, KernelGradients, Wanted
from widelimit.kernels.engines.reference import costs
from widelimit.kernels.engines.reference.quadrature import check_breaks, check_quadrature
from widelimit.kernels.engines.reference.recursion import Batch, cross_kernel, paired_kernel, with_own
from widelimit.kernels.task import Task
from widelimit.model.steps import SequenceStep, Step, mixes_offsets, reads_variances, walk
from widelimit.support.threads import slices

TILE_WORK = 2**22  # array elements touched in one step of a tile, which bounds both its time and its memory


def _may_have_own(step: Step) -> bool:
    return reads_variances(step) or isinstance(step, SequenceStep)


class ReferenceEngine(Engine):
    reason = "it was asked for"
    is_slow = True

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        footprints = costs.footprints(task)
        work_per_pair = costs.work_per_pair(task)
        self.seconds_per_pair = work_per_pair * costs.SECONDS_PER_ELEMENT
        side = max(1, math.isqrt(TILE_WORK * len(footprints) // work_per_pair))
        self.tile_shape = (side, side)
        largest_array = max(each.largest_array for each in footprints) * side**2
        self.bytes_per_thread = costs.LIVE_ARRAYS * largest_array * task.itemsize
        own = sum(step.positions ** (1 + mixes_offsets(step)) for step in walk(task.steps) if _may_have_own(step))
        self.bytes_per_image = (math.prod(task.shape) + own) * task.itemsize

    @np.errstate(all="ignore")
    def prepare(self, images: np.ndarray, threads: int) -> Batch:
        x = images.reshape(*images.shape[:2], -1).astype(self.task.dtype)
        batches = slices(len(x), math.prod(self.tile_shape))
        parts = [with_own(self.task.steps, x[batch]) for batch in batches]
        own = {step: np.concatenate([part.own[step] for part in parts]) for step in parts[0].own}
        for values in own.values():
            self.task.check_finite(values)
        check_quadrature(self.task, {step: float(values.max()) for step, values in own.items()})
        return Batch(np.concatenate([part.pixels for part in parts]), own)

    @np.errstate(all="ignore")
    def tile(self, left: Batch, rows: slice, right: Batch, columns: slice, stop: np.ndarray) -> np.ndarray:
        same = left is right and np.equal.outer(range(rows.start, rows.stop), range(columns.start, columns.stop))
        task = self.task
        return cross_kernel(
            task.steps, left.indexed(rows), right.indexed(columns), same, task.kinds, task.readout_steps
        )

    @np.errstate(all="ignore")
    def diagonal(self, images: np.ndarray, threads: int) -> np.ndarray:
        panel = self.prepare(images, threads)
        task = self.task
        parts = map(panel.indexed, slices(len(images), math.prod(self.tile_shape)))
        return np.concatenate([paired_kernel(task.steps, x, x, True, task.kinds, task.readout_steps) for x in parts])

    def check_reverse(self, fields: Collection[str]) -> None:
        optional_package("torch", "torch", "a gradient on the reference engine")
        check_breaks(self.task.steps)

    def pull_back(
        self, x1: np.ndarray, x2: np.ndarray | None, cotangent: np.ndarray, wanted: Wanted, threads: int | None
    ) -> KernelGradients:
        from widelimit.kernels.engines.reference.autograd import pull_back_arrays

        return pull_back_arrays(self.task, x1, x2, cotangent, wanted)

    def pull_back_diagonal(
        self, x: np.ndarray, cotangent: np.ndarray, wanted: Wanted, threads: int | None
    ) -> KernelGradients:
        return self.pull_back(x, None, cotangent, wanted, threads)  # the cotangent's shape tells the two apart
