"""The reference recursion in JAX, which can compile it for any device and differentiate it to any order."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from widelimit.kernels.engines.reference.costs import footprints
from widelimit.kernels.engines.reference.recursion import Batch, paired_kernel, with_own
from widelimit.kernels.task import Task
from widelimit.model.arrays import Array, jax_defaults
from widelimit.model.network import steps_of
from widelimit.model.steps import Steps, walk

# Elements of a tile's largest array.
CPU_TILE = 2**19
DEVICE_TILE = 2**26


def traced_kernel(task: Task, paths: tuple[str, ...], diagonal: bool, sets: int) -> Callable[..., Array]:
    """A function of one or two `sets` of images, and then of the values of the fields at `paths`."""
    return (_compiled if task.is_built_in else _compiled.__wrapped__)(task, paths, diagonal, sets)


@functools.lru_cache(maxsize=32)
def _compiled(task: Task, paths: tuple[str, ...], diagonal: bool, sets: int) -> Callable[..., Array]:
    @jax.jit
    def widelimit_kernel(*inputs: Array) -> Array:
        with jax_defaults():
            # No error can be raised here, so a negative variance or length must not give a plausible number.
            fields = (each if each.ndim else each * jnp.where(each < 0, jnp.nan, 1) for each in inputs[sets:])
            steps = steps_of(task.net, task.shape[1:], dict(zip(paths, fields)))
            return _Recursion(task, steps).values(inputs[:sets], diagonal)

    return widelimit_kernel


class _Recursion:
    """An *item* is a list of one image's views, each of which is its pixels and what it has of its own, by number."""

    def __init__(self, task: Task, steps: Steps) -> None:
        self._task = task
        self._steps = steps
        self._numbered = list(walk(steps))  # as JAX's trees cannot have steps for keys
        largest = max(each.largest_array for each in footprints(task))
        self._pairs = max((CPU_TILE if jax.default_backend() == "cpu" else DEVICE_TILE) // largest, 1)

    def values(self, sets: Sequence[Array], diagonal: bool) -> Array:
        left, *others = (_in_batches(self._item, x, self._pairs) for x in sets)
        if not others:
            on_diagonal = _in_batches(lambda item: self._pair(item, item, same=True), left, self._pairs)
            if diagonal:
                return on_diagonal.reshape(-1, *self._task.entry_shape)
        right = others[0] if others else left
        columns = min(max(math.isqrt(self._pairs), self._pairs // len(sets[0])), len(sets[-1]))

        def row(first: Any) -> Array:
            return _in_batches(lambda second: self._pair(first, second, same=False), right, columns)

        matrix = _in_batches(row, left, self._pairs // columns)
        if not others:  # which has dropout's share, and the roundings on which the NTK's cusp depends
            matrix = jnp.where(jnp.eye(len(matrix), dtype=bool)[..., None], on_diagonal, matrix)
        return matrix.reshape(*matrix.shape[:2], *self._task.entry_shape)

    def _item(self, image: Array) -> list:
        views = [image, jnp.flip(image, -1)] if self._task.invariance else [image]
        batches = (with_own(self._steps, view.reshape(len(view), -1)) for view in views)
        return [(pixels, {self._numbered.index(step): each for step, each in own.items()}) for pixels, own in batches]

    def _pair(self, first: list, second: list, same: bool) -> Array:
        lefts, rights = (
            [Batch(pixels, {self._numbered[number]: each for number, each in own.items()}) for pixels, own in item]
            for item in (first, second)
        )
        terms = [
            paired_kernel(self._steps, left, right, same and left_view == right_view, self._task.kinds)
            for left_view, left in enumerate(lefts)
            for right_view, right in enumerate(rights)
        ]
        return sum(terms) / len(terms)


def _in_batches(function: Callable, items: Any, size: int) -> Any:
    """In reverse, a batch is computed again and not kept."""
    if size >= len(jax.tree.leaves(items)[0]):
        return jax.vmap(function)(items)
    return jax.lax.map(jax.checkpoint(function), items, batch_size=size)
