"""Which engine runs a task, and why."""

import functools
import warnings

from widelimit.engines.reference import ReferenceEngine
from widelimit.engines.task import Engine, Task
from widelimit.errors import InputError, one_of
from widelimit.model.activations import GELU, Erf, Rectifier
from widelimit.model.steps import Activate, walk

ENGINES = ("auto", "fused", "reference")


def fused_obstacle(task: Task) -> str | None:
    """Why the fused engine cannot run this task, or None if it can."""
    if len(task.shape) > 3:
        return f"the images have {len(task.shape) - 1} spatial axes, and the fused engine takes at most 2"
    for step in walk(task.steps):
        if isinstance(step, Activate) and not isinstance(step.activation, Rectifier | Erf | GELU):
            return f"{step.path} is {step.activation.name}, which needs quadrature"
    return None


def choose_engine(task: Task, name: str = "auto") -> Engine:
    name = one_of("engine", name, ENGINES)
    obstacle = fused_obstacle(task)
    if name == "fused" and obstacle:
        raise InputError(f"engine='fused' does not apply: {obstacle}; use engine='auto'")
    if name == "reference" or obstacle:
        return ReferenceEngine(task)
    if _compiler_is_off():
        warnings.warn("NUMBA_DISABLE_JIT is set, so the far slower reference engine runs; unset it", stacklevel=2)
        return ReferenceEngine(task)
    return _fused_engine(task)


def _compiler_is_off() -> bool:
    from numba import config

    return bool(config.DISABLE_JIT)


@functools.lru_cache(maxsize=8)
def _fused_engine(task: Task) -> Engine:
    from widelimit.engines.fused.engine import FusedEngine

    return FusedEngine(task)
