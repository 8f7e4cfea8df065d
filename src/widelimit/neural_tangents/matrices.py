"""Between plain matrices and the arrays of neural-tangents, whose kernels have their two points' axes in turns."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from widelimit.errors import InputError, shown, true_or_false, whole_number
from widelimit.gp.dynamics import Dynamics
from widelimit.model.images import check_no_gradient
from widelimit.model.shapes import Shape


def _finite(name: str, values: Any) -> np.ndarray:
    check_no_gradient(name, values, "solve with torch.linalg")
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError):
        raise InputError(f"{name}: expected an array of numbers, got {shown(values)}") from None
    if not np.isfinite(array).all():
        raise InputError(f"{name}: it holds NaN or infinity; every entry must be finite")
    return array


def part_of(name: str, kernels: Any, kind: str) -> Any:
    """A plain array stands for either kind."""
    if not any(hasattr(kernels, each) for each in ("nngp", "ntk")):
        return kernels
    if getattr(kernels, kind, None) is None:
        raise InputError(f"{name}: it lacks the {kind}; compute it with get=('nngp', 'ntk')")
    return getattr(kernels, kind)


def as_matrix(name: str, kernel: Any) -> np.ndarray:
    if hasattr(kernel, "ntk") or hasattr(kernel, "nngp"):
        raise InputError(f"{name}: expected one array, got {shown(kernel)}; take its .ntk or its .nngp")
    array = _finite(name, kernel)
    if not array.size or not array.ndim or array.ndim % 2:
        raise InputError(f"{name}: expected a kernel (n1, n2) or (n1, n2, H, H, ...), got shape {array.shape}")
    return array.transpose(*range(0, array.ndim, 2), *range(1, array.ndim, 2)).reshape(math.prod(array.shape[::2]), -1)


def _ridges(diag_reg: Any, points: int) -> np.ndarray:
    """One for each point. neural-tangents multiplies the identity by `diag_reg`, so it is whatever broadcasts."""
    ridges = _finite("diag_reg", diag_reg)
    if ridges.ndim > 2 or not set(ridges.shape) <= {1, points} or ridges.min() < 0:
        raise InputError(
            f"diag_reg: expected a number of at least 0, or one for each of the {points:,} training points, got "
            f"{shown(diag_reg)}"
        )
    return np.broadcast_to(ridges, (points, points)).diagonal().copy()


class TargetMatrix:
    """`matrix` has a row for each point that the kernel tells apart, and a column for each along the traced axes.

    A `shape` is that of the rows: (n,), or (n, *spatial). By default it is the training set's.
    """

    def __init__(self, y_train: Any, trace_axes: Any, diag_reg: Any, is_absolute: bool) -> None:
        y = _finite("y_train", y_train)
        axes = trace_axes if isinstance(trace_axes, Sequence) else [trace_axes]
        self._traced = sorted({whole_number("trace_axes", axis, -y.ndim, y.ndim - 1) % y.ndim for axis in axes})
        self._kept = [axis for axis in range(y.ndim) if axis not in self._traced]
        if not y.size or not self._kept:
            raise InputError(f"y_train: expected shape (n, outputs), got {y.shape}; for one output, pass y[:, None]")
        self._shape = tuple(y.shape[axis] for axis in self._kept)
        self._columns = tuple(y.shape[axis] for axis in self._traced)
        self._ridge = _ridges(diag_reg, math.prod(self._shape))
        self._is_absolute = true_or_false("diag_reg_absolute_scale", is_absolute)
        self.matrix = self.from_outputs("y_train", y)

    def dynamics(self, training_matrix: np.ndarray) -> Dynamics:
        unit = 1.0 if self._is_absolute else training_matrix.diagonal().mean()
        return Dynamics(training_matrix, self._ridge * unit)

    def training_matrix(self, kernel: Any) -> np.ndarray:
        matrix, shape = self.cross_matrix(kernel, "k_train_train")
        if shape != self._shape or np.abs(matrix - matrix.T).max() > 1e-4 * np.abs(matrix).max():
            raise InputError(f"k_train_train: expected the symmetric kernel of the training set, of {self._shape}")
        return matrix

    def cross_matrix(self, kernel: Any, name: str = "k_test_train") -> tuple[np.ndarray, Shape]:
        matrix = as_matrix(name, kernel)
        shape = np.shape(kernel)
        if shape[1::2] != self._shape:
            raise InputError(
                f"{name}: it has shape {shape}, but its second points must be the training set's, {self._shape}, as "
                "y_train has them without its trace_axes"
            )
        return matrix, shape[::2]

    def from_outputs(self, name: str, outputs: Any, shape: Shape | None = None) -> np.ndarray:
        """A number stands for every output."""
        array = _finite(name, outputs)
        rows = shape or self._shape
        expected = self.as_outputs(np.empty((math.prod(rows), math.prod(self._columns))), rows).shape
        if array.ndim and array.shape != expected:
            raise InputError(f"{name}: expected one number, or shape {expected}, got {array.shape}")
        return np.broadcast_to(array, expected).transpose(*self._kept, *self._traced).reshape(math.prod(rows), -1)

    def as_outputs(self, matrix: np.ndarray, shape: Shape | None = None) -> np.ndarray:
        array = matrix.reshape(*(shape or self._shape), *self._columns)
        return array.transpose(np.argsort([*self._kept, *self._traced]))

    def as_kernel(self, matrix: np.ndarray, shape: Shape | None = None) -> np.ndarray:
        rows = shape or self._shape
        return matrix.reshape(rows * 2).transpose(np.arange(2 * len(rows)).reshape(2, -1).T.ravel())
