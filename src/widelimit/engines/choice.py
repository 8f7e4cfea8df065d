"""Which engine runs a task, and why."""

import functools
import warnings

from widelimit.engines.fused.scope import fused_obstacle
from widelimit.engines.reference.engine import ReferenceEngine
from widelimit.engines.task import Engine, Task
from widelimit.errors import InputError, one_of

ENGINES = ("auto", "fused", "reference")


def choose_engine(task: Task, name: str = "auto") -> Engine:
    name = one_of("engine", name, ENGINES)
    obstacle = fused_obstacle(task)
    if name == "fused" and obstacle:
        raise InputError(f"`engine='fused'` does not apply: {obstacle}; use `engine='auto'`")
    if name == "reference" or obstacle:
        return ReferenceEngine(task)
    if _compiler_is_off():
        warnings.warn("NUMBA_DISABLE_JIT is set, so the far slower reference engine runs; unset it", stacklevel=2)
        return ReferenceEngine(task)
    return _planned_before(task) if task.is_built_in else _fused_engine(task)


def _compiler_is_off() -> bool:
    from numba import config

    return bool(config.DISABLE_JIT)


def _fused_engine(task: Task) -> Engine:
    from widelimit.engines.fused.engine import FusedEngine

    return FusedEngine(task)


_planned_before = functools.lru_cache(maxsize=8)(_fused_engine)
