"""Work on several cores."""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from widelimit.errors import whole_number

Job = TypeVar("Job")
Result = TypeVar("Result")

THREAD_LIMITS = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")  # joblib sets them in its workers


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
