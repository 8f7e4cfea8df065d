"""Small helpers on the array API, so that one formula serves NumPy, PyTorch and JAX."""

import contextlib
import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device, is_jax_array, is_torch_array

Array = Any  # an array of any library that follows the array API standard


def namespace(array: Array) -> Any:
    return np if isinstance(array, (np.ndarray, np.generic)) else array_namespace(array)


def common_namespace(*values: Any) -> Any:
    """That of the first which is another library's array, or else NumPy."""
    return next((namespace(each) for each in values if is_jax_array(each) or is_torch_array(each)), np)


def is_traced(*values: Any) -> bool:
    """Whether JAX is transforming any of them, so that its numbers cannot be read."""
    jax = sys.modules.get("jax")
    return jax is not None and any(isinstance(each, jax.core.Tracer) for each in values)


def in_jax(values: Array, dtype: str | None = None) -> Array:
    """As JAX's array, which holds its numbers even within `jit` if `values` does."""
    jax = sys.modules["jax"]
    with jax.ensure_compile_time_eval():
        return jax.numpy.asarray(values, dtype)


@contextlib.contextmanager
def jax_defaults(precise: bool = True) -> Iterator[None]:
    """Our formulas broadcast, and the `precise` ones need every digit, whatever the caller has told JAX."""
    with contextlib.ExitStack() as stack:
        if jax := sys.modules.get("jax"):
            stack.enter_context(jax.numpy_rank_promotion("allow"))
        if jax and precise:
            stack.enter_context(jax.default_matmul_precision("highest"))
        yield


def like(values: Any, model: Array) -> Array:
    """`values` in the library, precision and device of `model`. Tensors and tracers keep their gradients."""
    if is_torch_array(values):
        return values.to(model)
    if is_jax_array(model):  # JAX moves a constant to wherever it is used
        return namespace(model).asarray(values if is_jax_array(values) else np.array(values), dtype=model.dtype)
    return namespace(model).asarray(np.array(values), dtype=model.dtype, device=device(model))


def copy_of(array: Array) -> Array:
    """Tensors keep their gradients."""
    return array.clone() if is_torch_array(array) else namespace(array).asarray(array, copy=True)


def without_gradient(array: Array) -> Array:
    if is_jax_array(array):
        return sys.modules["jax"].lax.stop_gradient(array)
    return array.detach() if is_torch_array(array) else array


def take(array: Array, indices: np.ndarray, axis: int) -> Array:
    """Entries along a negative `axis`, which takes the shape of `indices`. One past the end reads as zero."""
    xp = namespace(array)
    shape = tuple(array.shape)
    before = shape[:axis]
    after = shape[len(shape) + axis + 1 :]

    def zeros(count: int) -> list[Array]:
        return [xp.zeros((*before, count, *after), dtype=array.dtype, device=device(array))] if count else []

    if indices.ndim == 1 and (run := _as_slice(indices, shape[axis])):  # far quicker, above all in reverse
        ahead, part, behind = run
        parts = [*zeros(ahead), array[(..., part, *[slice(None)] * len(after))], *zeros(behind)]
        return xp.concat(parts, axis=axis) if len(parts) > 1 else parts[0]
    if indices.max() == shape[axis]:
        array = xp.concat([array, *zeros(1)], axis=axis)
    flat = xp.asarray(indices.flatten(), device=device(array))
    return xp.reshape(xp.take(array, flat, axis=len(before)), (*before, *indices.shape, *after))


def _as_slice(indices: np.ndarray, length: int) -> tuple[int, slice, int] | None:
    """If they rise evenly between stretches of zeros: the zeros ahead, the slice, and the zeros behind."""
    inside = np.flatnonzero(indices < length)
    if not len(inside):
        return None
    run = indices[inside[0] : inside[-1] + 1]
    start, stop, step = int(run[0]), int(run[-1]) + 1, int(run[1] - run[0]) if len(run) > 1 else 1
    if step < 1 or not np.array_equal(run, np.arange(start, stop, step)):
        return None
    return int(inside[0]), slice(start, stop, step), len(indices) - int(inside[-1]) - 1


def safe_sqrt(x: Array) -> Array:
    """sqrt(max(x, 0)), with gradient 0 at 0. The input is masked too, or the unused branch would yield NaN."""
    xp = namespace(x)
    positive = x > 0
    return xp.where(positive, xp.sqrt(xp.where(positive, x, xp.ones_like(x))), xp.abs(x) * 0)


def erf(x: Array) -> Array:
    if is_torch_array(x):
        return x.erf()
    if is_jax_array(x):
        return sys.modules["jax"].lax.erf(x)
    from scipy import special

    return special.erf(x)


def largest_magnitude(values: np.ndarray) -> float:
    """Without the copy that `abs` would make."""
    return max(float(values.max()), -float(values.min()))


def matrix_root(covariance: np.ndarray) -> np.ndarray:
    """R with R R^T = covariance, one column for each direction that is not null (supplement, Lemma B.9)."""
    values, vectors = np.linalg.eigh(covariance)
    kept = values > values[-1] * len(values) * np.finfo(float).eps
    kept[-1] = True
    return vectors[:, kept] * np.sqrt(np.maximum(values[kept], 0))


def square_roots(covariances: np.ndarray) -> np.ndarray:
    """A square R with R R^T = covariance, for each of a stack."""
    try:
        return np.linalg.cholesky(covariances)
    except np.linalg.LinAlgError:  # singular, as for duplicate images or few channels
        if not np.isfinite(covariances).all():
            return covariances
        values, vectors = np.linalg.eigh(covariances)
        rounding = values.shape[-1] * np.finfo(float).eps * values[..., -1:]
        return vectors * np.sqrt(np.where(values > rounding, values, 0))[..., None, :]


def by_images(matrix: np.ndarray, spatial: tuple[int, ...]) -> np.ndarray:
    """A kernel as users get it, (n1, n2, *spatial, *spatial), from rows and columns of image * positions + position."""
    positions = math.prod(spatial)
    counts = [length // positions for length in matrix.shape]
    return matrix.reshape(counts[0], positions, counts[1], positions).swapaxes(1, 2).reshape(*counts, *spatial * 2)


def as_one_matrix(blocks: np.ndarray, positions: int) -> np.ndarray:
    """The inverse of `by_images`."""
    rows, columns = blocks.shape[:2]
    return blocks.reshape(rows, columns, positions, positions).swapaxes(1, 2).reshape(rows * positions, -1)
