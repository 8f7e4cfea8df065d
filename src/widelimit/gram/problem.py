"""From a caller's arguments to a checked task, and from that to its matrix."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from widelimit.engines.choice import choose_engine
from widelimit.engines.task import Task
from widelimit.errors import InputError, shown
from widelimit.gram.tiles import gram_matrix, pair_count, swapped
from widelimit.model.arrays import Array
from widelimit.model.correlations import Correlation
from widelimit.model.images import checked_images
from widelimit.model.network import Network, checked_network
from widelimit.model.underflow import check_underflow
from widelimit.runtime import progress_counter

FEW_IMAGES = 64  # fewer would leave a share of the SIMD lanes idle


def checked_problem(
    net: Network, x1: Array, x2: Array | None, kind: str, dtype: Any, readouts: Sequence[Correlation] = ()
) -> tuple[Task, np.ndarray, np.ndarray | None]:
    checked_network(net)
    if isinstance(x2, str):
        raise InputError(f"x2: expected images, got {shown(x2)}; options go by name, as in kind='ntk'")
    x1 = checked_images("x" if x2 is None else "x1", x1)
    if x2 is not None:
        x2 = checked_images("x2", x2)
        if x1.shape[1:] != x2.shape[1:]:
            raise InputError(
                f"x2: its images have shape {x2.shape[1:]}, and those of x1 {x1.shape[1:]}; they must agree"
            )
    task = Task.checked(net, x1.shape[1:], kind, dtype, readouts)
    for images in (x1,) if x2 is None else (x1, x2):
        check_underflow(task.steps, images, task.dtype)
    return task, x1, x2


def compute_kernel(task: Task, x1: np.ndarray, x2: np.ndarray | None, engine: str, threads: int | None) -> np.ndarray:
    chosen = choose_engine(task, engine)
    advance = progress_counter("kernel", pair_count(len(x1), None if x2 is None else len(x2)))
    if x2 is not None and len(x2) < min(len(x1), FEW_IMAGES):
        out = np.ascontiguousarray(swapped(gram_matrix(chosen, x2, x1, threads, advance), task.steps[-1].positions))
    else:
        out = gram_matrix(chosen, x1, x2, threads, advance)
    task.check_scale(out)
    # Filters with negative covariances can cancel more than `check_underflow` foresees.
    if task.dtype == "float32" and x2 is None and not out.any() and x1.any():
        warnings.warn("the kernel is 0 although the images are not; it may have underflowed float32", stacklevel=3)
    return out
