"""`nt.batch`."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from array_api_compat import is_jax_array

from widelimit.errors import InputError, shown, true_or_false, whole_number
from widelimit.model.arrays import Array, common_namespace
from widelimit.neural_tangents.arguments import ready
from widelimit.neural_tangents.kernel_record import Kernel
from widelimit.neural_tangents.kernels import KernelFn
from widelimit.neural_tangents.refusals import UnsupportedError
from widelimit.support.threads import slices


def batch(kernel_fn: Callable, batch_size: int = 0, device_count: int = -1, store_on_device: bool = True) -> Callable:
    """A function with the same results whose working memory is bounded.

    It calls `kernel_fn` on blocks, unless that is one of `stax` whose engine works in tiles already. An empirical
    kernel is compiled too.

    Args:
        kernel_fn: From `x1`, `x2` and other arguments to an array, a `Kernel`, or a tuple of those.
        batch_size: The side of a block, which need not divide the number of images. With 0 there is one block.
        device_count: It has no effect: one device does the work, and the processor does with all its cores.
        store_on_device: With False, JAX's blocks move to the main memory as they are made.

    >>> import widelimit.neural_tangents as nt
    >>> nt.batch(nt.stax.Dense(1)[2], batch_size=2)([[1.0], [2.0], [3.0]], None, "nngp")[2]
    array([3., 6., 9.])
    """
    size = whole_number("batch_size", batch_size, least=0)
    true_or_false("store_on_device", store_on_device)
    whole_number("device_count", device_count, least=-1)
    if not callable(kernel_fn):
        raise InputError(f"kernel_fn: expected a function, got {shown(kernel_fn)}; it is the third of a layer's three")
    of_block = _compiled(kernel_fn) if getattr(kernel_fn, "is_empirical", False) else kernel_fn
    exact = inspect.unwrap(kernel_fn)

    def batched(x1: Any, x2: Any = None, *arguments: Any, **keywords: Any) -> Any:
        if not size or isinstance(x1, Kernel) or (isinstance(exact, KernelFn) and exact.is_tiled(x1, keywords)):
            return of_block(x1, x2, *arguments, **keywords)
        others = x1 if x2 is None else x2

        def block(rows: slice, columns: slice) -> Any:
            second = None if x2 is None and rows == columns else _part(others, columns)
            pairs = {name: each for name, each in keywords.items() if name != "rng" and _is_pair(each)}
            parts = {name: (_part(left, rows), _part(right, columns)) for name, (left, right) in pairs.items()}
            if is_jax_array(key := keywords.get("rng")):  # so that an image has one dropout mask in all its blocks
                fold_in = sys.modules["jax"].random.fold_in
                parts["rng"] = fold_in(key, rows.start), fold_in(key, columns.start + (x2 is not None) * _count(x1))
            found = of_block(_part(x1, rows), second, *arguments, **keywords | parts)
            jax = sys.modules.get("jax")
            return found if store_on_device or not jax or jax.default_backend() == "cpu" else jax.device_get(found)

        by_rows, by_columns = (slices(_count(each), size) for each in (x1, others))
        return _joined([[block(rows, columns) for columns in by_columns] for rows in by_rows], x2 is None)

    return functools.update_wrapper(batched, kernel_fn, updated=())


def _compiled(function: Callable) -> Callable:
    """By `jit`, with all arguments that are not arrays as static ones."""
    import jax

    @functools.partial(jax.jit, static_argnums=(1, 2))
    def run(arrays: list, others: tuple, structure: Any) -> Any:
        arguments, keywords = structure.unflatten(b if a is None else a for a, b in zip(arrays, others))
        return function(*arguments, **keywords)

    def call(*arguments: Any, **keywords: Any) -> Any:
        leaves, structure = jax.tree.flatten((arguments, keywords))
        arrays = [each if isinstance(each, jax.Array | np.ndarray) else None for each in leaves]
        return run(arrays, tuple(each if array is None else None for each, array in zip(leaves, arrays)), structure)

    return call


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and all(each is None or np.ndim(each) for each in value)


def _branches(x: Any) -> list | None:
    """Of several inputs. A list of rows is one."""
    if isinstance(x, dict):
        return list(x.values())
    is_several = isinstance(x, tuple | list) and (np.ndim(x[0]) > 1 if hasattr(x[0], "shape") else _branches(x[0]))
    return list(x) if isinstance(x, tuple) or is_several else None


def _count(x: Any) -> int:
    return _count(branches[0]) if (branches := _branches(x)) else len(x)


def _part(x: Any, items: slice) -> Any:
    if isinstance(x, dict):
        return {name: _part(each, items) for name, each in x.items()}
    return x if x is None else type(x)(_part(each, items) for each in x) if _branches(x) else x[items]


def _joined(blocks: Sequence[Sequence[Any]], is_symmetric: bool) -> Any:
    first = blocks[0][0]

    def inner(pick: Callable[[Any], Any]) -> Any:
        return _joined([[pick(block) for block in row] for row in blocks], is_symmetric)

    if isinstance(first, Kernel):
        return _joined_kernels(blocks, is_symmetric).replace(nngp=inner(lambda k: k.nngp), ntk=inner(lambda k: k.ntk))
    if isinstance(first, dict):
        return {name: inner(lambda block: block[name]) for name in first}  # noqa: B023
    if isinstance(first, tuple | list):
        parts = [inner(lambda block: block[index]) for index in range(len(first))]  # noqa: B023
        return type(first)(*parts) if hasattr(first, "_fields") else type(first)(parts)
    if first is not None and np.ndim(first) < 2:
        raise UnsupportedError(f"batch: expected blocks of a matrix, got {shown(first)}; ask for 'nngp' or 'ntk'")
    return _side_by_side([_side_by_side(row, axis=1) for row in blocks], axis=0)


def _joined_kernels(blocks: Sequence[Sequence[Kernel]], is_symmetric: bool) -> Kernel:
    """But for its two matrices."""
    first = blocks[0][0]
    if not first.diagonal_batch:
        raise UnsupportedError("batch: blocks lack whole matrices in cov1 and cov2; ask for 'nngp' or 'ntk'")
    fields: dict[str, Any] = {"x1_is_x2": is_symmetric}
    for number, line in (("1", [row[0] for row in blocks]), ("2", blocks[0])):
        source = "1" if is_symmetric else number
        line = [row[0] for row in blocks] if is_symmetric else line
        own, masks = ([getattr(block, name + source) for block in line] for name in ("cov", "mask"))
        shape = list(getattr(first, f"shape{number}"))
        shape[first.batch_axis] = sum(map(len, own))
        is_kept = number == source
        fields[f"cov{number}"] = _side_by_side(own, axis=0) if is_kept else None
        fields[f"mask{number}"] = _side_by_side(masks, axis=first.batch_axis) if is_kept else None
        fields[f"shape{number}"] = tuple(shape)
    return first.replace(**fields)


def _side_by_side(parts: Sequence[Array], axis: int) -> Array:
    return None if parts[0] is None else ready(common_namespace(*parts).concat(list(parts), axis=axis))
