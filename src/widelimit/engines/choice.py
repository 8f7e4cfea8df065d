"""Which engine runs a task, and why."""

import functools
import re

from widelimit.engines.flips import FlipEngine
from widelimit.engines.fused.scope import Obstacle
from widelimit.engines.reference.engine import ReferenceEngine
from widelimit.engines.task import Engine, Task
from widelimit.errors import InputError, counted, one_of

ENGINES = ("auto", "fused", "reference", "cuda")


class EngineRefusal(InputError):
    """The engine that was asked for by name cannot run the task."""


def checked_engine(name: str) -> str:
    """A GPU is named with its number, as in "cuda:0"."""
    if isinstance(name, str) and re.fullmatch(r"cuda:[0-9]{1,4}", name):
        return name
    name = one_of("engine", name, ENGINES)
    return "cuda:0" if name == "cuda" else name


def choose_engine(task: Task, name: str = "auto") -> Engine:
    """The task's `brightness` must hold for all the images that the engine will see."""
    engine = _plain_engine(task, checked_engine(name))
    return FlipEngine(engine) if task.invariance else engine


def _plain_engine(task: Task, name: str) -> Engine:
    if name == "reference":
        return ReferenceEngine(task)
    gpu = int(name.removeprefix("cuda:")) if name.startswith("cuda:") else None
    if gpu is None and _compiler_is_off():
        return ReferenceEngine(task, reason="NUMBA_DISABLE_JIT is set")
    try:
        return _planned_before(task, gpu) if task.is_built_in else _fused_engine(task, gpu)
    except Obstacle as obstacle:
        if name != "auto":
            raise EngineRefusal(f"`engine='{name}'` does not apply: {obstacle}; use `engine='auto'`") from obstacle
        return ReferenceEngine(task, reason=str(obstacle))


def _compiler_is_off() -> bool:
    from numba import config

    return bool(config.DISABLE_JIT)


def _fused_engine(task: Task, gpu: int | None) -> Engine:
    if gpu is not None:
        return _cuda_engine(task, gpu)
    from widelimit.engines.fused.engine import FusedEngine

    return FusedEngine(task)


def _cuda_engine(task: Task, gpu: int) -> Engine:
    try:
        import cupy
    except ImportError:
        install = 'in widelimit\'s checkout, run: pip install ".[cuda13]", or ".[cuda12]" for an older driver'
        raise Obstacle(f"the GPU's engine needs CuPy ({install})") from None
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise Obstacle(f"CuPy finds no GPU ({error})") from None
    if gpu >= count:
        raise Obstacle(f"CuPy finds {counted(count, 'GPU', 'GPUs')}, numbered from 0")
    from widelimit.engines.fused.cuda.engine import CudaEngine

    return CudaEngine(task, gpu)


_planned_before = functools.lru_cache(maxsize=8)(_fused_engine)
