"""What the machine offers: threads, memory, optional packages, and a place to report progress."""

import contextlib
import functools
import importlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from widelimit.errors import InputError, shown, whole_number
from widelimit.notebook import ProgressLine, in_notebook

Job = TypeVar("Job")
Result = TypeVar("Result")

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
THREAD_LIMITS = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")  # joblib sets them in its workers

# Called with the name of the work in hand and the fraction of it that is done.
progress_listener: ContextVar[Callable[[str, float], None] | None] = ContextVar("progress_listener", default=None)


def progress_counter(name: str, total: float) -> Callable[[float], None]:
    """A function that adds finished work to a count, and tells whoever listens."""
    listener = progress_listener.get() or (ProgressLine() if in_notebook() else None)
    done = 0.0

    def advance(amount: float) -> None:
        nonlocal done
        done += amount
        if listener and total:
            listener(name, min(done / total, 1.0))

    return advance


def thread_count(threads: int | None = None) -> int:
    """By default, the cores that this process may use, or its share of them as a worker."""
    if threads is not None:
        return whole_number("threads", threads, most=4096)
    import joblib

    settings = [os.environ.get(name, "").partition(",")[0].strip() for name in THREAD_LIMITS]
    limits = [int(setting) for setting in settings if setting.isdecimal() and int(setting) > 0]
    return min([joblib.cpu_count(), *limits])  # which allows for affinity and a container's quota


def slices(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def map_on_threads(
    work: Callable[[Job], Result], jobs: Iterable[Job], threads: int, on_abort: Callable[[], None] = lambda: None
) -> Iterator[Result]:
    """Results in order. Few jobs are queued at a time, so memory stays flat and Ctrl-C is prompt."""
    with ThreadPoolExecutor(threads) as pool:
        pending = []
        try:
            for job in jobs:
                pending.append(pool.submit(work, job))
                if len(pending) > 4 * threads:
                    yield pending.pop(0).result()
            while pending:
                yield pending.pop(0).result()
        except BaseException:
            on_abort()
            pool.shutdown(cancel_futures=True)
            raise


class _OneBlasThread:
    """While any of our jobs is inside, BLAS starts no threads of its own, which would fight ours for the cores."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    @functools.cached_property
    def _libraries(self) -> Any:
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController()  # finding them takes longer than a small kernel

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit = self._libraries.limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.restore_original_limits()


one_blas_thread = _OneBlasThread()


def random_generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(
            f"seed: expected None, a whole number of at least 0 or a Generator, got {shown(seed)}"
        ) from None


def total_memory() -> int:
    """Bytes of memory, or the share of this container, job or service where that is smaller."""
    import psutil

    return min([psutil.virtual_memory().total, *_cgroup_limits()])


def _cgroup_limits() -> Iterator[int]:
    """Of this process's control group and of each above it, in versions 1 and 2."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []:
        _, controllers, name = line.split(":", 2)
        if not controllers:
            hierarchy = CGROUPS
            setting = "memory.max"
        elif "memory" in controllers.split(","):
            hierarchy = CGROUPS / "memory"
            setting = "memory.limit_in_bytes"
        else:
            continue
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # it is absent, or "max"
                yield int((hierarchy / folder / setting).read_text())


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuse, before allocating, what would take more than three quarters of the machine's memory."""
    if size > 2**27 and size > 0.75 * total_memory():
        raise InputError(
            f"{what} needs about {byte_size(size)}, and this machine has {byte_size(total_memory())}; {remedy}"
        )


def byte_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.2g} s"


def optional_package(name: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs the '{extra}' extra; in widelimit's checkout, run: pip install \".[{extra}]\""
        ) from error
