"""Small helpers on the array API, so that one formula serves NumPy and PyTorch."""

import math
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device, is_torch_array

Array = Any  # an array of any library that follows the array API standard


def namespace(array: Array) -> Any:
    return np if isinstance(array, (np.ndarray, np.generic)) else array_namespace(array)


def like(values: Any, model: Array) -> Array:
    """`values` in the library, precision and device of `model`. Tensors keep their gradients."""
    if is_torch_array(values):
        return values.to(model)
    return namespace(model).asarray(np.array(values), dtype=model.dtype, device=device(model))


def copy_of(array: Array) -> Array:
    """Tensors keep their gradients."""
    return array.clone() if is_torch_array(array) else namespace(array).asarray(array, copy=True)


def without_gradient(array: Array) -> Array:
    return array.detach() if is_torch_array(array) else array


def take(array: Array, indices: np.ndarray, axis: int) -> Array:
    """Entries along a negative `axis`, which takes the shape of `indices`. One past the end reads as zero."""
    xp = namespace(array)
    shape = tuple(array.shape)
    before = shape[:axis]
    after = shape[len(shape) + axis + 1 :]
    if indices.max() == shape[axis]:
        zero = xp.zeros((*before, 1, *after), dtype=array.dtype, device=device(array))
        array = xp.concat([array, zero], axis=axis)
    flat = xp.asarray(indices.flatten(), device=device(array))
    return xp.reshape(xp.take(array, flat, axis=len(before)), (*before, *indices.shape, *after))


def safe_sqrt(x: Array) -> Array:
    """sqrt(max(x, 0)), with gradient 0 at 0. The input is masked too, or the unused branch would yield NaN."""
    xp = namespace(x)
    positive = x > 0
    return xp.where(positive, xp.sqrt(xp.where(positive, x, xp.ones_like(x))), xp.abs(x) * 0)


def erf(x: Array) -> Array:
    if is_torch_array(x):
        return x.erf()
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
