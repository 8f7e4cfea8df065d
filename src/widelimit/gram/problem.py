"""From a caller's arguments to a checked task, and from that to its matrix."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from widelimit.engines.choice import choose_engine
from widelimit.engines.fused.scope import guesses, with_brightness
from widelimit.engines.task import KINDS, Engine, Task
from widelimit.errors import InputError, shown, warn
from widelimit.gram.masks import check_masks
from widelimit.gram.tiles import estimated_seconds, gram_matrix, pair_count, panel_size, swapped, usable_threads
from widelimit.model.arrays import Array
from widelimit.model.correlations import Correlation
from widelimit.model.images import checked_images
from widelimit.model.mirror import flipped
from widelimit.model.network import Network, checked_network
from widelimit.model.underflow import check_underflow
from widelimit.runtime import duration, progress_counter, slices

FEW_IMAGES = 64  # fewer would leave a share of the SIMD lanes idle
GRADIENT_FACTOR = 5  # of the reference engine's value with its gradient, to its value alone
Kind = str | tuple[str, ...] | list[str]


class SlowEngineWarning(UserWarning):
    """A job runs on the reference engine, although the user did not ask for it."""


def checked_problem(
    net: Network,
    x1: Array,
    x2: Array | None,
    kind: Kind,
    dtype: Any,
    readouts: Sequence[Correlation] = (),
    *,
    invariance: str | None = None,
) -> tuple[Task, np.ndarray, np.ndarray | None]:
    check_layout = checked_network(net).input_shape is None  # or else the network has stated it
    if isinstance(x2, str):
        raise InputError(f"x2: expected images, got {shown(x2)}; options go by name, as in kind='ntk'")
    x1 = checked_images("x" if x2 is None else "x1", x1, check_layout=check_layout)
    if x2 is not None:
        x2 = checked_images("x2", x2, check_layout=check_layout)
        if x1.shape[1:] != x2.shape[1:]:
            raise InputError(
                f"x2: its images have shape {x2.shape[1:]}, and those of x1 {x1.shape[1:]}; they must agree"
            )
    if isinstance(kind, tuple | list) or (isinstance(kind, str) and kind == "both"):
        if tuple(kind) not in (KINDS, KINDS[::-1]):
            raise InputError(f"kind: expected 'nngp', 'ntk' or the pair ('nngp', 'ntk'), got {shown(kind)}")
        task = Task.checked(net, x1.shape[1:], "ntk", dtype, readouts, both_kinds=tuple(kind), invariance=invariance)
    else:
        task = Task.checked(net, x1.shape[1:], kind, dtype, readouts, invariance=invariance)
    for images in (x1,) if x2 is None else (x1, x2):
        check_underflow(task.steps, images, task.dtype)
    return task, x1, x2


def engine_for_images(task: Task, name: str, x1: np.ndarray, x2: np.ndarray | None = None) -> Engine:
    flips = [flipped(x) for x in (x1, x2) if x is not None and task.invariance]
    for images in (x1,) if x2 is None else (x1, x2):
        check_masks(task.steps, images)
        for check in task.net.image_checks:
            check(images, task.kind)
    task = with_brightness(task, x1, x2, *flips)
    for guess in guesses(task) if name != "reference" else ():
        engine: Any = choose_engine(guess, name)
        panels = (x[part] for x in (x1, x2) if x is not None for part in slices(len(x), panel_size(engine)))
        if engine.name != "fused" or all(engine.is_in_range(images, 1) for images in panels):
            return engine
    return choose_engine(task, name)


def engine_for_job(
    task: Task,
    name: str,
    x1: np.ndarray,
    x2: np.ndarray | None,
    threads: int | None,
    *,
    diagonal: bool = False,
    with_gradient: bool = False,
) -> Engine:
    """As `engine_for_images`, and it tells the user if that is the slow one."""
    engine = engine_for_images(task, name, x1, x2)
    if engine.name == "reference" and name != "reference":
        threads = 1 if diagonal else usable_threads(engine, threads)
        seconds = estimated_seconds(engine, len(x1), 1 if diagonal else None if x2 is None else len(x2), threads)
        warn_of_slow_engine(engine.reason, seconds, with_gradient)
    return engine


def warn_of_slow_engine(reason: str, seconds: float, with_gradient: bool) -> None:
    seconds *= GRADIENT_FACTOR if with_gradient else 1
    time = "under a second" if seconds < 1 else f"roughly {duration(seconds)}"
    warn(f"{reason}, so the far slower reference engine runs; expect {time}", SlowEngineWarning)


def prefers_swapping(x1: np.ndarray, x2: np.ndarray | None) -> bool:
    return x2 is not None and len(x2) < min(len(x1), FEW_IMAGES)


def compute_kernel(
    engine: Engine,
    x1: np.ndarray,
    x2: np.ndarray | None,
    threads: int | None,
    advance: Callable[[float], None] | None = None,
) -> np.ndarray:
    """`advance` counts its pairs, where it is a part of a larger job."""
    task = engine.task
    advance = advance or progress_counter("kernel", pair_count(len(x1), None if x2 is None else len(x2)))
    if x2 is not None and prefers_swapping(x1, x2):
        out = np.ascontiguousarray(swapped(gram_matrix(engine, x2, x1, threads, advance), task.steps[-1].positions))
    else:
        out = gram_matrix(engine, x1, x2, threads, advance)
    task.check_scale(out)
    # Filters with negative covariances can cancel more than `check_underflow` foresees. Only float64 can tell.
    if task.dtype == "float32" and not out.any() and x1.any():
        finer = engine_for_images(dataclasses.replace(task, dtype="float64"), "auto", x1, x2)
        task.check_scale(gram_matrix(finer, x1, x2, threads))
    return out
