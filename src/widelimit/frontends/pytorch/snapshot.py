"""Puts a module back as it was, since a forward may set attributes, fill lists, move statistics and draw numbers."""

import argparse
import contextlib
import functools
import operator
import pickle
import random
import sys
import types
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

GENERATORS = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)


class Snapshot:
    """The state of all that a module holds, however deep, and of the global random generators."""

    def __init__(self, module: nn.Module) -> None:
        held = _held(module)
        generators = [random, np.random, torch.default_generator, *(each for each in held if type(each) in GENERATORS)]
        self._states = [(read, write, read()) for read, write in map(_state_accessors, generators)]
        self._restorers = [restorer for each in held if (restorer := _restorer(each))]

    @property
    def has_drawn(self) -> bool:
        """Whether any of the generators has moved."""
        return any(not _is_same(read(), state) for read, _, state in self._states)

    def restore_module(self) -> None:
        """The generators go on."""
        for restorer in self._restorers:
            restorer()

    def restore(self) -> None:
        self.restore_module()
        for _, write, state in self._states:
            write(state)


@contextlib.contextmanager
def preserved(module: nn.Module) -> Iterator[Snapshot]:
    snapshot = Snapshot(module)
    try:
        yield snapshot
    finally:
        snapshot.restore()


def _state_accessors(generator: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    if isinstance(generator, np.random.Generator):
        return lambda: generator.bit_generator.state, functools.partial(setattr, generator.bit_generator, "state")
    if hasattr(generator, "getstate"):
        return generator.getstate, generator.setstate
    return generator.get_state, generator.set_state


def _is_same(state: Any, other: Any) -> bool:
    return state.equal(other) if torch.is_tensor(state) else pickle.dumps(state) == pickle.dumps(other)


def _held(module: nn.Module) -> list[Any]:
    found: dict[int, Any] = {}
    waiting: list[Any] = [module]
    while waiting:
        current = waiting.pop()
        if id(current) in found:
            continue
        found[id(current)] = current
        if isinstance(current, dict):
            waiting += current.values()
        elif isinstance(current, list | tuple | set | deque):
            waiting += current
        elif _is_record(current):
            waiting.append(vars(current))
    return list(found.values())


def _is_record(value: Any) -> bool:
    """The standard library's loggers, queues and files are shared with other code, which may change them meanwhile."""
    if isinstance(value, nn.Module | types.SimpleNamespace | argparse.Namespace):
        return True
    package = type(value).__module__.partition(".")[0]
    return package not in sys.stdlib_module_names and isinstance(getattr(value, "__dict__", None), dict)


def _restorer(value: Any) -> Callable[[], None] | None:
    if isinstance(value, Tensor):
        return _tensor_restorer(value) if value.layout == torch.strided and not nn.parameter.is_lazy(value) else None
    if isinstance(value, np.ndarray) and value.flags.writeable and not isinstance(value, np.memmap):
        entries = value.copy()
        return lambda: np.copyto(value, entries)
    if not isinstance(value, dict | list | set | deque):
        return None

    def contents() -> list[Any]:
        return [*value, *value.values()] if isinstance(value, dict) else [*value]

    before = contents()

    def restore() -> None:
        now = contents()
        if len(now) == len(before) and all(map(operator.is_, now, before)):
            return
        value.clear()
        if isinstance(value, dict):
            for key, entry in zip(before, before[len(before) // 2 :]):
                value[key] = entry
        else:
            (value.update if isinstance(value, set) else value.extend)(before)

    return restore


def _tensor_restorer(tensor: Tensor) -> Callable[[], None]:
    """It writes only what has changed, so as not to spoil a backward pass that is still to come."""
    data, entries, requires_grad = tensor.data, tensor.detach().clone(), tensor.requires_grad

    def restore() -> None:
        if not data.equal(entries):
            data.copy_(entries)
        if (tensor.data_ptr(), tensor.shape) != (data.data_ptr(), data.shape):
            tensor.data = data
        if tensor.requires_grad != requires_grad:
            tensor.requires_grad_(requires_grad)

    return restore
