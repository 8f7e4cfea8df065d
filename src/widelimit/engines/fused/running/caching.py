"""Keeps compiled code between runs. The cache only saves time, so nothing that goes wrong with it stops a kernel."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache

from widelimit.engines.fused import schema
from widelimit.engines.fused.running import lanes
from widelimit.model import gaussian


def code_version() -> int:
    """All that shapes the compiled code and that Numba's own key leaves out.

    That includes the lane width: under NUMBA_CPU_NAME=generic, machines of every width share one cache.
    """
    files = [*sorted(Path(__file__).parent.glob("*.py")), Path(schema.__file__), Path(gaussian.__file__)]
    sources = b"".join(file.read_bytes() for file in files)
    return int.from_bytes(hashlib.sha256(sources + str(lanes.BITS).encode()).digest()[:7])


def compiled_and_cached(function: Callable) -> Callable:
    dispatcher = njit(nogil=True, _nrt=False)(function)  # like the routines, it counts no references
    with contextlib.suppress(RuntimeError):  # there is no writable place for the cache
        dispatcher._cache = _ForgivingCache(function)
    return dispatcher


class _ForgivingCache(FunctionCache):
    """After a failure its index is emptied, since that may point to a file that is cut or stale."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # unpickling a damaged file can raise nearly anything
            self._forget()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except Exception:
            self._forget()

    def _forget(self) -> None:
        with contextlib.suppress(OSError):
            self.flush()
