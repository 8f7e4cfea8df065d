"""How this machine compares with the cost model. It is measured once and kept, so that a plan repeats."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from widelimit.automatic.designs import pooled
from widelimit.automatic.workspace import Workspace
from widelimit.disk import replacing
from widelimit.engines.task import Task
from widelimit.gram.problem import engine_for_images
from widelimit.gram.tiles import estimated_seconds, gram_matrix
from widelimit.runtime import thread_count

FORMAT = 1  # raise it when the cost model or the measurement changes
SHAPE = (3, 24, 24)
ROWS_PER_THREAD = 12
COLUMNS = 64
REPEATS = 3
PLAUSIBLE = (1e-2, 1e4)


def machine_pace(dtype: str, store: Workspace | None, say: Callable[[str], None]) -> float:
    """Seconds here for one of the cost model. An unfinished search keeps its own in its `store`."""
    from llvmlite.binding import get_host_cpu_name

    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "widelimit")
    files = [cache / f"pace-{FORMAT}-{get_host_cpu_name()}-{dtype}.txt"]
    if store is not None and (_read(kept := store.folder / f"pace-{dtype}.txt") or not kept.exists()):
        files.insert(0, kept)
        store.used.add(kept)
    known = [_read(file) for file in files]
    pace = next(filter(None, known), None)
    if pace is None:
        say(f"Timing this machine in {dtype}, once. If the engine is not yet compiled, that takes up to a minute.")
        pace = _measured(dtype)
    for file, value in zip(files, known):
        if value is None:
            with contextlib.suppress(OSError):  # then it is measured again
                file.parent.mkdir(parents=True, exist_ok=True)
                with replacing(file) as out:
                    out.write(f"{pace}\n".encode())
    return pace


def _read(file: Path) -> float | None:
    try:
        pace = float(file.read_bytes())
    except (OSError, ValueError):
        return None
    return pace if PLAUSIBLE[0] <= pace <= PLAUSIBLE[1] else None


def _measured(dtype: str) -> float:
    """In processor time, which other programs hardly change; and on all cores, as those may share their circuits."""
    design = pooled(SHAPE)
    threads = thread_count()
    x = np.random.default_rng(0).standard_normal((ROWS_PER_THREAD * threads + COLUMNS, *SHAPE))
    engine = engine_for_images(Task.checked(design.net, SHAPE, "nngp", dtype, design.readouts), "auto", x)
    if engine.name != "fused":
        return 1.0
    times = []
    for _ in range(REPEATS + 1):  # the first may compile
        start = time.process_time()
        gram_matrix(engine, x[COLUMNS:], x[:COLUMNS], threads)
        times.append(time.process_time() - start)
    return float(f"{min(times) / estimated_seconds(engine, len(x) - COLUMNS, COLUMNS, threads=1):.2g}")
