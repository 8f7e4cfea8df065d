"""The exact variances that activations and normalisations read, at a cost that is linear in the positions."""

import contextlib
import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from array_api_compat import is_torch_array

from widelimit.kernels.engines.base import Obstacle
from widelimit.kernels.engines.fused.variances import FusedVariances
from widelimit.kernels.engines.reference.engine import ReferenceEngine
from widelimit.kernels.engines.reference.recursion import with_own
from widelimit.kernels.features.bands import has_bands, signal_variances
from widelimit.kernels.features.moments import Moments
from widelimit.kernels.features.shallow import is_shallow, shallow_variances
from widelimit.kernels.features.vectors import joined, largest_of
from widelimit.kernels.task import Task
from widelimit.model.arrays import Array, namespace
from widelimit.model.layers.base import Site, output_shape
from widelimit.model.layers.convolution import Dense
from widelimit.model.network import Network
from widelimit.model.steps import Step, variance_readers, walk
from widelimit.support.threads import slices

LONG_SIGNAL = 256  # samples, beyond which the fused engine's plan is slow to make
QUICKLY_PLANNED = 2**16  # positions
SECONDS_PER_BAND_BYTE = 1.5e-9
SECONDS_PER_SHALLOW_VALUE = 3e-8  # of the input; each position's share is counted with its activation
PART_VALUES = 2**16  # positions of the images that are worked on together, so that they stay in the cache

Finder = Callable[[Array], list[Array]]  # from images to the variances of each step that reads them: (n, positions)


def variance_finder(task: Task, moments: Mapping[Step, Moments], images: np.ndarray) -> Finder:
    """For some of these images at a time, as an array of any library."""
    if is_shallow(task.steps):
        return lambda x: _in_parts(task, partial(shallow_variances, task.steps), x, dense_positions(task))
    if _goes_by_bands(task):
        return lambda x: _in_parts(task, partial(signal_variances, task.steps, moments), x, task.shape[1])
    shortened = _shortened(task)
    try:
        engine = FusedVariances.for_images(shortened, [images])
    except Obstacle:
        engine = None

    def of_images(x: Array) -> list[Array]:
        if engine and isinstance(x, np.ndarray):
            return engine.of(x)
        if engine and is_torch_array(x):
            from widelimit.kernels.features.tensors import Differentiable

            return list(Differentiable.apply(engine, x))
        if isinstance(x, np.ndarray):
            found = ReferenceEngine(shortened).prepare(x, threads=1).own
        else:
            found = with_own(shortened.steps, namespace(x).reshape(x, (*x.shape[:2], -1))).own
        return [found[step] for step in variance_readers(shortened.steps)]

    return of_images


def variance_seconds(task: Task) -> float:
    """Of one image on one core, roughly."""
    positions = [step.positions for step in variance_readers(task.steps)]
    if is_shallow(task.steps):
        return math.prod(task.shape) * SECONDS_PER_SHALLOW_VALUE
    if not _goes_by_bands(task) and math.prod(task.shape[1:]) <= QUICKLY_PLANNED:
        with contextlib.suppress(Obstacle):
            engine = FusedVariances.for_images(_shortened(task), [])
            return engine.slowing_by_memory**2 * engine.seconds_per_pair
    return sum(each**2 / min(positions) for each in positions) * task.itemsize * SECONDS_PER_BAND_BYTE


def most_positions(task: Task) -> int:
    """Of the input, or of any step's result."""
    return max(math.prod(task.shape[1:]), *(step.positions for step in walk(task.steps)))


def dense_positions(task: Task) -> int:
    """Of one image, that size a batch. After a long stride the input counts for less, as its vectors are short."""
    most = most_positions(task)
    return max(max((step.positions for step in variance_readers(task.steps)), default=most), most // 16)


def _goes_by_bands(task: Task) -> bool:
    return len(task.shape) == 2 and task.shape[1] > LONG_SIGNAL and has_bands(task.steps)


def _in_parts(task: Task, find: Finder, x: Array, positions: int) -> list[Array]:
    parts = slices(x.shape[0], max(PART_VALUES // positions, 1))
    found = [joined(each, axis=0) for each in zip(*(find(x[part, ...]) for part in parts))]
    for variances in found:
        task.check_finite(largest_of(variances))
    return found


def _shortened(task: Task) -> Task:
    """Up to the last step that reads variances, with a readout that reads only the diagonal."""
    spatial, count = task.shape[1:], 0
    for index, layer in enumerate(task.net.layers):
        steps = layer.to_steps(Site("", spatial, {}))
        spatial = output_shape(steps, spatial)
        count = index + 1 if variance_readers(steps) else count
    return Task(Network(*task.net.layers[:count], Dense()), task.shape, "nngp", task.dtype)
