"""The reference engine: the recursion in tiles of bounded size. It takes every network."""

import math
import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from widelimit.engines.recursion import Variances, cross_kernel, needs_full, paired_kernel, variances_of
from widelimit.engines.task import Task
from widelimit.model.activations import Activation
from widelimit.model.steps import Activate, Add, Average, Convolve, Step, walk

TILE_WORK = 2**22  # array elements touched in one tile, which bounds both its time and its memory
SECONDS_PER_ELEMENT = 1.5e-9
ELEMENTS_PER_MOMENT = 24
PRODUCTS_PER_ELEMENT = 16  # that a matrix product does in the time of one element
LIVE_ARRAYS = 10
QUADRATURE_TOLERANCE = 1e-8

Panel = tuple[np.ndarray, Variances]


class ReferenceEngine:
    name = "reference"
    lanes = 1

    def __init__(self, task: Task) -> None:
        self.task = task
        steps = task.steps[:-1] + task.readout_steps if task.readouts else task.steps
        positions, full = math.prod(task.shape[1:]), task.steps[-1].positions > 1
        pixels = task.shape[0] * positions ** (2 if needs_full(steps, full)[0] else 1)
        sizes, works = zip((pixels, pixels), *_footprints(steps, full))
        self.work_per_pair = sum(works) * (2 if task.kind == "ntk" else 1)
        self.seconds_per_pair = self.work_per_pair * SECONDS_PER_ELEMENT
        side = max(1, math.isqrt(TILE_WORK * len(sizes) // self.work_per_pair))
        self.tile_shape = (side, side)
        itemsize = np.dtype(task.dtype).itemsize
        self.bytes_per_thread = LIVE_ARRAYS * max(sizes) * side**2 * itemsize
        self.activations = [step for step in walk(task.steps) if isinstance(step, Activate)]
        self.bytes_per_image = itemsize * (math.prod(task.shape) + sum(step.positions for step in self.activations))

    @np.errstate(all="ignore")
    def prepare(self, images: np.ndarray, threads: int) -> Panel:
        x = images.reshape(*images.shape[:2], -1).astype(self.task.dtype)
        batch = math.prod(self.tile_shape)
        parts = [variances_of(self.task.steps, x[at : at + batch]) for at in range(0, len(x), batch)]
        variances = {path: np.concatenate([part[path] for part in parts]) for path in parts[0]}
        for step in self.activations:
            self.task.check_finite(variances[step.path])
            _warn_of_rough_quadrature(step, float(variances[step.path].max()))
        return x, variances

    @np.errstate(all="ignore")
    def tile(self, left: Panel, rows: slice, right: Panel, columns: slice, stop: np.ndarray) -> np.ndarray:
        (x1, variances1), (x2, variances2) = _part(left, rows), _part(right, columns)
        task = self.task
        return cross_kernel(task.steps, x1, x2, variances1, variances2, task.kind == "ntk", task.readout_steps)

    @np.errstate(all="ignore")
    def diagonal(self, images: np.ndarray, threads: int) -> np.ndarray:
        task, panel, batch = self.task, self.prepare(images, threads), math.prod(self.tile_shape)
        parts = (_part(panel, slice(at, at + batch)) for at in range(0, len(images), batch))
        ntk = task.kind == "ntk"
        return np.concatenate([paired_kernel(task.steps, x, x, v, v, ntk, task.readout_steps) for x, v in parts])


def _part(panel: Panel, images: slice) -> Panel:
    return panel[0][images], {path: variance[images] for path, variance in panel[1].items()}


def _footprints(steps: Sequence[Step], full_output: bool) -> Iterator[tuple[int, int]]:
    """For one pair of images and each step: the size of its largest array, and the elements that it touches."""
    needs = needs_full(steps, full_output)
    for step, full_in, full_out in zip(steps, needs, needs[1:]):
        match step:
            case Add():
                yield from _footprints(step.body, full_out)
                yield from _footprints(step.shortcut, full_out)
            case Activate():
                size = step.positions ** (2 if full_in else 1)
                yield size, size * ELEMENTS_PER_MOMENT * step.activation.cost
            case Convolve() | Average():
                window = step.window
                side = max(window.inputs, window.outputs) if full_in else 1
                gathered = side * window.outputs * window.offsets
                multiplies = isinstance(step, Convolve) and step.mixes_offsets and not window.covers_input
                size = max(side**2, gathered if step.mixes_offsets or not full_in else 0)
                yield size, gathered * (6 + window.offsets // PRODUCTS_PER_ELEMENT if multiplies else 3)


def _warn_of_rough_quadrature(step: Activate, variance: float) -> None:
    if (
        isinstance(step.activation, Activation)
        and (error := step.activation.quadrature_error(variance)) > QUADRATURE_TOLERANCE
    ):
        warnings.warn(
            f"{step.path}: quadrature of {step.activation.name!r} is off by about "
            f"{error:.0e} of the value at variance {variance:.2g}; it is accurate for "
            "functions that are smooth on each side of zero, at moderate variances",
            stacklevel=2,
        )
