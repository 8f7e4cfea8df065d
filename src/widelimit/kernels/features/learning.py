"""Learns a projection from some of the images, and measures its error on others."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from widelimit.errors import InputError
from widelimit.kernels.exact import ExactKernel
from widelimit.kernels.features.kernel import UNMEASURED, Measurement, ProjectedKernel
from widelimit.kernels.features.projection import Projection
from widelimit.model.shapes import Shape
from widelimit.model.steps import mixes_offsets, walk
from widelimit.support.progress import showing

HELD_SHARE = 0.2
HELD_COUNTS = (256, 128, 64, 32, 16)  # the first that is quick; the last is the fewest that tell the error
QUICK_SECONDS = 1.0  # on one core, by the cost model
LONGEST_SECONDS = 120.0
MOST_POSITIONS = 1600  # at which the exact kernel is quick to plan and to compute
LONGEST_AXIS = 512
FEWEST_REMAINDERS = 40
MOST_REMAINDERS = 400
AMPLE_PATCHES = 4  # for each anchor


def learnt_kernel(exact: ExactKernel, blank: Projection, x: np.ndarray, rng: np.random.Generator) -> ProjectedKernel:
    """The held-out images give anchors after all where patches are scarce, and then the error is that of a trial."""
    blank.task.check_images(x)
    order = rng.permutation(len(x))
    wanted = blank.budget.sampled_images(math.prod(x.shape[2:]))
    measurement = UNMEASURED
    if found := next(_measurable(exact, blank, x), None):
        trial, crops, count = found
        held = min(count, max(round(HELD_SHARE * len(x)), 2))
        sample = crops[order[held : held + wanted]]
        kernel = ProjectedKernel(exact, trial.learnt(sample, rng, exact.threads))
        is_cropped = crops.shape != x.shape
        measurement = measured(kernel, crops[order[:held]])._replace(crop=crops.shape[2:] if is_cropped else ())
        budget = blank.budget
        is_ample = all(
            len(sample) * each.positions >= AMPLE_PATCHES * budget.anchors(each.positions)
            for each in budget.activations
        )
        if not is_cropped and (len(sample) == wanted or (is_ample and len(sample) >= HELD_COUNTS[-1])):
            return dataclasses.replace(kernel, measurement=measurement)
    return ProjectedKernel(exact, blank.learnt(x[order[::-1][:wanted]], rng, exact.threads), measurement)


def affordable_remainders(kernel: ProjectedKernel, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Of the first of those rows of `x`: as many as are quick, or the fewest that tell, or none."""
    spatial = x.shape[2:]
    try:
        if max(math.prod(spatial[:-1]), *spatial, 1) > 4 * LONGEST_AXIS and not is_quick_to_plan(kernel.projection):
            return np.zeros(0)
        seconds = kernel.exact.cost(x.shape[1:], x[rows[:1]]).seconds(1, MOST_REMAINDERS, 1) / MOST_REMAINDERS
    except InputError:  # then there will be no error bars either
        return np.zeros(0)
    if seconds * FEWEST_REMAINDERS > LONGEST_SECONDS:
        return np.zeros(0)
    chosen = x[rows[: int(np.clip(4 * QUICK_SECONDS / seconds, FEWEST_REMAINDERS, MOST_REMAINDERS))]]
    with showing(False):
        return kernel.diagonal(chosen) - kernel.matrix(chosen).diagonal()


def is_quick_to_plan(blank: Projection) -> bool:
    """Of the exact kernel, whose plan grows with the square of an axis."""
    return _is_small(blank.task.shape[1:]) or not any(map(mixes_offsets, walk(blank.task.steps)))


def _is_small(spatial: Shape) -> bool:
    return math.prod(spatial) <= MOST_POSITIONS and max(math.prod(spatial[:-1]), *spatial, 1) <= LONGEST_AXIS


def _measurable(exact: ExactKernel, blank: Projection, x: np.ndarray) -> Iterator[tuple[Projection, np.ndarray, int]]:
    """The images, or central crops of them, whose exact kernel is affordable; with how many to hold out."""
    sizes = [x.shape[2:]]
    while not _is_small(sizes[0]) and not is_quick_to_plan(blank):
        sizes.insert(0, tuple(math.ceil(each / 2) if 2 * each > max(sizes[0]) else each for each in sizes[0]))
    for spatial in sizes[:3] if len(x) > 2 else []:
        centre = (slice((whole - part) // 2, (whole + part) // 2) for whole, part in zip(x.shape[2:], spatial))
        crops = x[:, :, *centre]
        try:
            cost = exact.cost(crops.shape[1:], crops[: HELD_COUNTS[0]])
        except InputError:  # the network does not fit these crops, or they are too large
            continue
        count = next((n for n in HELD_COUNTS if cost.seconds(n, None, 1) <= QUICK_SECONDS), HELD_COUNTS[-1])
        if cost.seconds(count, None, 1) <= LONGEST_SECONDS:
            yield dataclasses.replace(blank, task=exact.task(crops.shape[1:])), crops, count


def measured(kernel: ProjectedKernel, x: np.ndarray) -> Measurement:
    """On images that gave no anchors."""
    with showing(False):
        exact, projected = (
            each.matrix(x)[~np.eye(len(x), dtype=bool)].astype(float) for each in (kernel.exact, kernel)
        )
    size = np.abs(exact).max()  # so that squares stay in range
    error = float(np.linalg.norm((exact - projected) / size) / np.linalg.norm(exact / size)) if size else 0.0
    return Measurement(error, len(x))
