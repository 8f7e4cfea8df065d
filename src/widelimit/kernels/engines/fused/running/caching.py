"""Keeps compiled code between runs. The cache only saves time, so nothing that goes wrong with it stops a kernel."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit

from widelimit.kernels.engines.fused import schema
from widelimit.kernels.engines.fused.running import lanes
from widelimit.model import gaussian


def code_version() -> int:
    """All that shapes the compiled code and that Numba's own key leaves out.

    That includes the lane width: under NUMBA_CPU_NAME=generic, machines of every width share one cache.
    """
    files = [*sorted(Path(__file__).parent.glob("*.py")), Path(schema.__file__), Path(gaussian.__file__)]
    sources = b"".join(file.read_bytes() for file in files)
    return int.from_bytes(hashlib.sha256(sources + str(lanes.BITS).encode()).digest()[:7])


def compiled_and_cached(function: Callable) -> Callable:
    """Numba reads and writes its cache before the function runs, so a call that fails there can be made again."""
    compiled = functools.partial(njit, function, nogil=True, _nrt=False)  # like the routines, it counts no references
    uncached = compiled()
    try:
        cached = compiled(cache=True)
    except RuntimeError:  # there is no writable place for the cache
        return uncached

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        for _ in range(3):  # reading may fail, and then writing; after that the code is in memory
            try:
                return cached(*arguments)
            except Exception:  # unpickling a damaged file can raise nearly anything
                with contextlib.suppress(OSError):
                    compiled(cache=True).recompile()  # which empties the index, as it may name a cut or stale file
        return uncached(*arguments)

    return call
