"""Which engine runs a task, and why."""

import functools

from widelimit.engines.fused.scope import Obstacle
from widelimit.engines.reference.engine import ReferenceEngine
from widelimit.engines.task import Engine, Task
from widelimit.errors import InputError, one_of

ENGINES = ("auto", "fused", "reference", "cuda")


def choose_engine(task: Task, name: str = "auto", gpu: int | None = None) -> Engine:
    """The task's `brightness` must hold for all the images that the engine will see. `gpu` is where they lie."""
    name = one_of("engine", name, ENGINES)
    if name == "reference":
        return ReferenceEngine(task)
    if name == "cuda" and gpu is None:
        gpu = 0
    if gpu is None and _compiler_is_off():
        return ReferenceEngine(task, reason="NUMBA_DISABLE_JIT is set")
    try:
        return _planned_before(task, gpu) if task.is_built_in else _fused_engine(task, gpu)
    except Obstacle as obstacle:
        if name != "auto":
            raise InputError(f"`engine='{name}'` does not apply: {obstacle}; use `engine='auto'`") from None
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
        raise Obstacle(
            'the GPU\'s engine needs CuPy (in widelimit\'s checkout, run: pip install ".[cuda13]", or ".[cuda12]")'
        ) from None
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise Obstacle(f"CuPy finds no GPU ({error})") from None
    from widelimit.engines.fused.cuda.engine import CudaEngine

    return CudaEngine(task, gpu)


_planned_before = functools.lru_cache(maxsize=8)(_fused_engine)
