"""What the machine offers: threads, memory, optional packages, safe writing, and a place to report progress."""

import importlib
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO, TypeVar

import numpy as np

from widelimit.errors import InputError, shown, whole_number

Job = TypeVar("Job")
Result = TypeVar("Result")
PathLike = str | os.PathLike[str]

# Called with the name of the work in hand and the fraction of it that is done.
progress_listener: ContextVar[Callable[[str, float], None] | None] = ContextVar("progress_listener", default=None)


def progress_counter(name: str, total: float) -> Callable[[float], None]:
    """A function that adds finished work to a count, and tells whoever listens."""
    listener, done = progress_listener.get(), 0.0

    def advance(amount: float) -> None:
        nonlocal done
        done += amount
        if listener and total:
            listener(name, min(done / total, 1.0))

    return advance


def thread_count(threads: int | None = None) -> int:
    if threads is not None:
        return whole_number("threads", threads, most=4096)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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


def random_generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(
            f"seed: expected None, a whole number of at least 0 or a Generator, got {shown(seed)}"
        ) from None


def total_memory() -> int:
    """Bytes of memory, or the container's share where that is smaller."""
    import psutil

    limit = Path("/sys/fs/cgroup/memory.max")
    share = limit.read_text().strip() if limit.exists() else ""
    return min(psutil.virtual_memory().total, int(share) if share.isdigit() else 2**63)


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


def optional_package(name: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs the '{extra}' extra; in widelimit's checkout, run: pip install \".[{extra}]\""
        ) from error


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole."""
    path = Path(path)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)
