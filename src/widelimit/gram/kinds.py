"""Both kinds of kernel as a named pair, in the order that the caller asked for."""

from typing import Any, NamedTuple

from widelimit.engines.task import KINDS, Task
from widelimit.model.arrays import Array, copy_of


class Kernels(NamedTuple):
    nngp: Array
    ntk: Array


class ReversedKernels(NamedTuple):
    ntk: Array
    nngp: Array


def by_kind(task: Task, values: Array, axis: int) -> Any:
    """`values` itself for one kind. Of two, which lie along `axis`, each gets an array of its own."""
    if not task.both_kinds:
        return values
    first, second = (copy_of(values[(slice(None),) * axis + (index,)]) for index in range(2))
    return Kernels(first, second) if task.both_kinds == KINDS else ReversedKernels(first, second)
