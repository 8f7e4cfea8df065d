"""The machine's measured speed, which turns the cost models' seconds into real ones.

Plans that a seed must repeat rest on the models alone. Every time that a user is told goes through `expected_seconds`.
"""

import contextlib
import functools
import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from widelimit.kernels.engines.base import Obstacle
from widelimit.kernels.engines.choice import choose_engine
from widelimit.kernels.engines.tiles import gram_matrix, modelled_seconds
from widelimit.kernels.task import Task
from widelimit.model.activations.exponentials import ExpNormalised
from widelimit.model.activations.rectifiers import ReLU
from widelimit.model.correlations import Matern
from widelimit.model.layers.convolution import Conv, Dense
from widelimit.model.layers.pooling import AvgPool
from widelimit.model.network import Network
from widelimit.support.disk import replacing
from widelimit.support.progress import say
from widelimit.support.threads import thread_count

FORMAT = 1  # raise it when the cost model or the measurement changes
WORTH_TIMING = 10  # seconds of work; for less, timing a new machine would take longer than the work
SHAPE = (3, 24, 24)
ROWS_PER_THREAD = 12
COLUMNS = 64
REPEATS = 3
PLAUSIBLE = (1e-2, 1e4)


def expected_seconds(modelled: float, dtype: str = "float64", may_time: bool = True) -> float:
    """On this machine. If it has not been timed yet, only long work that `may_time` has that done."""
    is_worth_it = may_time and modelled >= WORTH_TIMING
    return modelled * (time_factor(dtype) if is_worth_it or read_factor(_file(dtype)) else 1.0)


def time_factor(dtype: str) -> float:
    """Seconds here for one of the cost models'. It is measured once and kept, so that a plan repeats."""
    try:
        return kept_factor(_file(dtype), lambda: _measured(dtype))
    except Obstacle:  # without the compiler there is nothing to time, and so nothing to keep
        return 1.0


def kept_factor(file: Path, find: Callable[[], float]) -> float:
    if (factor := read_factor(file)) is None:
        factor = find()
        with contextlib.suppress(OSError):  # then it is found again
            file.parent.mkdir(parents=True, exist_ok=True)
            with replacing(file) as out:
                out.write(f"{factor}\n".encode())
    return factor


def read_factor(file: Path) -> float | None:
    try:
        factor = float(file.read_bytes())
    except (OSError, ValueError):
        return None
    return factor if PLAUSIBLE[0] <= factor <= PLAUSIBLE[1] else None


def _file(dtype: str) -> Path:
    from llvmlite.binding import get_host_cpu_name

    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "widelimit")
    return cache / f"pace-{FORMAT}-{get_host_cpu_name()}-{dtype}.txt"


@functools.cache
def _measured(dtype: str) -> float:
    """In processor time, which other programs hardly change; and on all cores, as those may share their circuits."""
    say(f"Timing this machine in {dtype}, once. If the engine is not yet compiled, that takes up to a minute.")
    conv, pool = Conv(3, weight_var=2.0), AvgPool(4, stride=2, padding=1)
    sharp, soft = ExpNormalised(gamma=3.0), ExpNormalised(gamma=2.0)
    net = Network(conv, ReLU(), pool, conv, sharp, pool, conv, soft, conv, soft, Dense())
    threads = thread_count()
    x = np.random.default_rng(0).standard_normal((ROWS_PER_THREAD * threads + COLUMNS, *SHAPE))
    task = Task.checked(net, SHAPE, "nngp", dtype, [Matern(1.0), Matern(2.5), Matern(6.0)])
    engine, _, obstacle = choose_engine(task, images=[x])
    if engine.is_slow:
        raise Obstacle(obstacle)
    times = []
    for _ in range(REPEATS + 1):  # the first may compile
        start = time.process_time()
        gram_matrix(engine, x[COLUMNS:], x[:COLUMNS], threads)
        times.append(time.process_time() - start)
    return float(f"{min(times) / modelled_seconds(engine, len(x) - COLUMNS, COLUMNS, threads=1):.2g}")
