"""Runs the recursion in tiles of bounded size."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from widelimit.engines.reference import costs
from widelimit.engines.reference.recursion import Batch, cross_kernel, paired_kernel, with_variances
from widelimit.engines.task import Task
from widelimit.errors import InputError, order_of_magnitude, warn
from widelimit.model.gaussian import MOST_BREAKS
from widelimit.model.nonlinearity import by_quadrature, quadrature_error
from widelimit.model.steps import Activate, reads_variances, walk
from widelimit.runtime import slices

TILE_WORK = 2**22  # array elements touched in one step of a tile, which bounds both its time and its memory
QUADRATURE_TOLERANCE = 1e-8
LARGEST_QUADRATURE_ERROR = 1e-3


class ReferenceEngine:
    name = "reference"
    lanes = 1
    panel_scale = 1

    def __init__(self, task: Task, reason: str = "it was asked for") -> None:
        self.task = task
        self.reason = reason
        footprints = costs.footprints(task)
        self.work_per_pair = sum(each.touched for each in footprints) * (2 if task.kind == "ntk" else 1)
        self.seconds_per_pair = self.work_per_pair * costs.SECONDS_PER_ELEMENT
        side = max(1, math.isqrt(TILE_WORK * len(footprints) // self.work_per_pair))
        self.tile_shape = (side, side)
        largest_array = max(each.largest_array for each in footprints) * side**2
        self.bytes_per_thread = costs.LIVE_ARRAYS * largest_array * task.itemsize
        variances = sum(step.positions for step in walk(task.steps) if reads_variances(step))
        self.bytes_per_image = (math.prod(task.shape) + variances) * task.itemsize

    @np.errstate(all="ignore")
    def prepare(self, images: np.ndarray, threads: int) -> Batch:
        x = images.reshape(*images.shape[:2], -1).astype(self.task.dtype)
        batches = slices(len(x), math.prod(self.tile_shape))
        parts = [with_variances(self.task.steps, x[batch]).variances for batch in batches]
        variances = {step: np.concatenate([part[step] for part in parts]) for step in parts[0]}
        for values in variances.values():
            self.task.check_finite(values)
        check_quadrature(self.task, {step: float(values.max()) for step, values in variances.items()})
        return Batch(x, variances)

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


def check_quadrature(task: Task, largest_variances: Mapping[Any, float]) -> None:
    """Refuses a kernel that has under three digits, and says how many it has if that is under eight."""
    for step, variance in largest_variances.items():
        if not isinstance(step, Activate):
            continue
        needed = ("moment", "slope_moment") if task.kind == "ntk" else ("moment",)
        rough = [name for name in needed if by_quadrature(step.activation, name)]
        error = max((quadrature_error(step.activation, variance, name) for name in rough), default=0.0)
        place = f"{step.path}: quadrature of {step.activation.name!r}"
        if error > LARGEST_QUADRATURE_ERROR:
            raise InputError(
                f"{place} is off by a share of {error:.1g} at a variance of {variance:.3g}; it needs moderate "
                f"variances, and jumps and kinks at no more than {MOST_BREAKS} distances from zero, so scale down the "
                "images or the weights, or smooth the function"
            )
        if error > QUADRATURE_TOLERANCE:
            warn(f"{place} is accurate to a share of the order of {order_of_magnitude(error)}, and not to all digits")
