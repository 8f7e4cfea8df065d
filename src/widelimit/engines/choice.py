"""Which engine runs a task, and why."""

import functools

from widelimit.engines.flips import FlipEngine
from widelimit.engines.fused.scope import Obstacle
from widelimit.engines.reference.engine import ReferenceEngine
from widelimit.engines.task import Engine, Task
from widelimit.errors import InputError, one_of

ENGINES = ("auto", "fused", "reference")


def choose_engine(task: Task, name: str = "auto") -> Engine:
    """The task's `brightness` must hold for all the images that the engine will see."""
    engine = _plain_engine(task, one_of("engine", name, ENGINES))
    return FlipEngine(engine) if task.invariance else engine


def _plain_engine(task: Task, name: str) -> Engine:
    if name == "reference":
        return ReferenceEngine(task)
    if _compiler_is_off():
        return ReferenceEngine(task, reason="NUMBA_DISABLE_JIT is set")
    try:
        return _planned_before(task) if task.is_built_in else _fused_engine(task)
    except Obstacle as obstacle:
        if name == "fused":
            raise InputError(f"`engine='fused'` does not apply: {obstacle}; use `engine='auto'`") from None
        return ReferenceEngine(task, reason=str(obstacle))


def _compiler_is_off() -> bool:
    from numba import config

    return bool(config.DISABLE_JIT)


def _fused_engine(task: Task) -> Engine:
    from widelimit.engines.fused.engine import FusedEngine

    return FusedEngine(task)


_planned_before = functools.lru_cache(maxsize=8)(_fused_engine)
