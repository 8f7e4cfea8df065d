"""`nt.batch`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from widelimit.errors import InputError, shown, true_or_false, whole_number
from widelimit.neural_tangents.kernels import KernelFn
from widelimit.neural_tangents.refusals import UnsupportedError
from widelimit.support.threads import slices


def batch(kernel_fn: Callable, batch_size: int = 0, device_count: int = -1, store_on_device: bool = True) -> Callable:
    """A function with the same results whose working memory is bounded.

    A `kernel_fn` of `stax` works in tiles already, and comes back as it is. Any other function is called on blocks.

    Args:
        kernel_fn: From `x1`, `x2` and other arguments to an array, or to a named tuple of arrays.
        batch_size: The side of a block, which need not divide the number of images. With 0 there is one block.
        device_count: -1, 0 or 1, since the one device is the processor with all its cores.
        store_on_device: Either way the result is in the main memory.

    >>> import widelimit.neural_tangents as nt
    >>> nt.batch(nt.stax.Dense(1)[2], batch_size=2)([[1.0], [2.0], [3.0]], None, "nngp")[2]
    array([3., 6., 9.])
    """
    size = whole_number("batch_size", batch_size, least=0)
    true_or_false("store_on_device", store_on_device)
    if whole_number("device_count", device_count, least=-1) > 1:
        raise UnsupportedError(f"batch(device_count={device_count}): there is one device; store_gram takes a cluster")
    if not callable(kernel_fn):
        raise InputError(f"kernel_fn: expected a function, got {shown(kernel_fn)}; it is the third of a layer's three")
    if isinstance(kernel_fn, KernelFn) or not size:
        return kernel_fn

    def batched(x1: Any, x2: Any = None, *arguments: Any, **keywords: Any) -> Any:
        others = x1 if x2 is None else x2

        def block(rows: slice, columns: slice) -> Any:
            second = None if x2 is None and rows == columns else others[columns]
            return kernel_fn(x1[rows], second, *arguments, **keywords)

        rows = [[block(rows, columns) for columns in slices(len(others), size)] for rows in slices(len(x1), size)]
        return _joined([_joined(row, axis=1) for row in rows], axis=0)

    return batched


def _joined(blocks: list, axis: int) -> Any:
    if hasattr(blocks[0], "_fields"):
        return type(blocks[0])(*(_joined(list(each), axis) for each in zip(*blocks)))
    if np.ndim(blocks[0]) < 2:
        raise UnsupportedError(f"batch: expected blocks of a matrix, got {shown(blocks[0])}; ask for 'nngp' or 'ntk'")
    return np.concatenate(blocks, axis)
