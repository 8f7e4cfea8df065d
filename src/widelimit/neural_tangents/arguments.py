"""What the interface's functions take and give: arrays of either library, seeds, trees of inputs, and `get`."""

import functools
import sys
from collections import namedtuple
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from array_api_compat import is_jax_array

from widelimit.errors import InputError, one_of, random_generator, shown
from widelimit.kernels.task import KINDS
from widelimit.model.arrays import Array, in_jax, is_traced
from widelimit.model.images import check_no_gradient


def is_tree(value: Any) -> bool:
    """Between `FanOut` and a fan-in, and in a network of several inputs or outputs, values travel in these."""
    return type(value) in (list, tuple)


def tree_map(function: Callable, tree: Any, *others: Any) -> Any:
    if not is_tree(tree):
        return function(tree, *others)
    return type(tree)(tree_map(function, *each) for each in zip(tree, *others, strict=True))


def leaves(tree: Any) -> Iterator[Any]:
    if is_tree(tree):
        for each in tree:
            yield from leaves(each)
    else:
        yield tree


def numbers(name: str, values: Any, remedy: str) -> Array:
    """An array of real numbers. JAX's stays what it is."""
    if is_jax_array(values):
        return values
    check_no_gradient(name, values, remedy)
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError):
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name}: expected an array of real numbers, got {shown(values)}")
    return array


def check_finite(name: str, values: Array) -> None:
    if not is_traced(values) and not np.isfinite(np.asarray(values)).all():
        raise InputError(f"{name}: it holds NaN or infinity; every entry must be finite")


def as_floats(values: Array, precision: str | None) -> Array:
    """In JAX with that precision, or without one in NumPy's float64."""
    return np.asarray(values, float) if precision is None else in_jax(values, precision)


def jax_precision(*trees: Any, dtype: Any = None) -> str | None:
    """In which JAX's arrays among them are answered, or None if there are none."""
    jax = sys.modules.get("jax")
    arrays = [each for each in jax.tree.leaves(trees) if isinstance(each, jax.Array)] if jax else []
    if not arrays:
        return None
    from widelimit.kernels.jax_arrays import precision_of

    return precision_of(arrays, dtype)


class Ready(np.ndarray):
    """NumPy's array, with the one method of JAX's that scripts call on results."""

    def block_until_ready(self) -> "Ready":
        return self

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(Ready)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def ready(values: Any) -> Any:
    """A script that has loaded JAX expects that method even if its data are NumPy's."""
    return values.view(Ready) if "jax" in sys.modules and isinstance(values, np.ndarray) else values


class Seed:
    """NumPy's generator, or JAX's key, which is split as in `jax.example_libraries.stax`."""

    def __init__(self, rng: Any) -> None:
        self._random = sys.modules["jax"].random if is_jax_array(rng) else None
        self.source = (
            rng if self._random else random_generator(np.asarray(rng).tolist() if hasattr(rng, "shape") else rng)
        )

    def split(self, count: int) -> list["Seed"]:
        return list(map(Seed, self._random.split(self.source, count))) if self._random else [self] * count

    def in_turn(self, count: int) -> Iterator["Seed"]:
        rest = self
        for _ in range(count):
            rest, own = rest.split(2)
            yield own

    def normal(self, shape: Sequence[int]) -> Array:
        return self._random.normal(self.source, shape) if self._random else self.source.standard_normal(shape)

    def uniform(self, shape: Sequence[int]) -> Array:
        return self._random.uniform(self.source, shape) if self._random else self.source.random(shape)


def wanted_names(get: Any, choices: Sequence[str]) -> tuple[str, ...]:
    """Those of a `get` that is a string or a tuple. None stands for both kernels."""
    if get is None:
        return KINDS
    names = tuple(one_of("get", each, choices) for each in (get if isinstance(get, list | tuple) else [get]))
    if not names or len(set(names)) < len(names):
        raise InputError(f"get: expected None, a name, or a tuple of different names, got {shown(get)}")
    return names


@functools.cache
def _record_type(name: str, fields: tuple[str, ...]) -> Any:
    def reduce(self: Any) -> tuple:  # pickle cannot import the class, so it makes it again
        return as_asked, (fields, name, self._asdict())

    return type(name, (namedtuple(name, fields),), {"__slots__": (), "__reduce__": reduce})


def as_asked(get: Any, name: str, values: dict[str, Any]) -> Any:
    """The one value for a string, and otherwise a named tuple."""
    return next(iter(values.values())) if isinstance(get, str) else _record_type(name, tuple(values))(**values)
