"""Between plain matrices and the arrays of neural-tangents, whose kernels have their two points' axes in turns.

Whatever holds numbers is NumPy's float64 within, for the sake of its factorisations. Only what JAX traces stays JAX's.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from widelimit.errors import InputError, real_number, shown, true_or_false, whole_number
from widelimit.gp.dynamics import Dynamics, checked_times
from widelimit.model.arrays import Array, common_namespace, is_traced
from widelimit.model.shapes import Shape
from widelimit.neural_tangents.arguments import check_finite, numbers


def finite_array(name: str, values: Any) -> Array:
    array = numbers(name, values, "solve with torch.linalg")
    check_finite(name, array)
    return array * 1.0 if is_traced(array) else np.asarray(array, float)


def checked_number(name: str, value: Any, **limits: float) -> Any:
    """It may be traced."""
    return value if is_traced(value) else real_number(name, np.asarray(value).tolist(), **limits)


def times_of(t: Any) -> Array:
    return t * 1.0 if is_traced(t) else checked_times("t", t)


def part_of(name: str, kernels: Any, kind: str) -> Any:
    """A plain array stands for either kind."""
    if not any(hasattr(kernels, each) for each in ("nngp", "ntk")):
        return kernels
    if getattr(kernels, kind, None) is None:
        raise InputError(f"{name}: it lacks the {kind}; compute it with get=('nngp', 'ntk')")
    return getattr(kernels, kind)


def as_matrix(name: str, kernel: Any) -> Array:
    if hasattr(kernel, "ntk") or hasattr(kernel, "nngp"):
        raise InputError(f"{name}: expected one array, got {shown(kernel)}; take its .ntk or its .nngp")
    array = finite_array(name, kernel)
    if not array.size or array.ndim % 2:
        raise InputError(f"{name}: expected a kernel (n1, n2) or (n1, n2, H, H, ...), got shape {array.shape}")
    return array.transpose((*range(0, array.ndim, 2), *range(1, array.ndim, 2))).reshape(
        math.prod(array.shape[::2]), -1
    )


def _ridges(diag_reg: Any, points: int) -> Array:
    """One for each point. neural-tangents multiplies the identity by `diag_reg`, so it is whatever broadcasts."""
    ridges = finite_array("diag_reg", diag_reg)
    if ridges.ndim > 2 or not set(ridges.shape) <= {1, points} or (not is_traced(ridges) and ridges.min() < 0):
        raise InputError(
            f"diag_reg: expected a number of at least 0, or one for each of the {points:,} training points, got "
            f"{shown(diag_reg)}"
        )
    return common_namespace(ridges).broadcast_to(ridges, (points, points)).diagonal()


class TargetMatrix:
    """`matrix` has a row for each point that the kernel tells apart, and a column for each along the traced axes.

    A `shape` is that of the rows: (n,), or (n, *spatial). By default it is the training set's. A matrix that goes out
    may have leading axes, those of the times.
    """

    def __init__(self, y_train: Any, trace_axes: Any, diag_reg: Any = 0.0, is_absolute: bool = False) -> None:
        y = finite_array("y_train", y_train)
        axes = trace_axes if isinstance(trace_axes, Sequence) else [trace_axes]
        self._traced = sorted({whole_number("trace_axes", axis, -y.ndim, y.ndim - 1) % y.ndim for axis in axes})
        self._kept = [axis for axis in range(y.ndim) if axis not in self._traced]
        if not y.size or (y.ndim < 2 and not self._kept):
            raise InputError(f"y_train: expected shape (n, outputs), got {y.shape}; for one output, pass y[:, None]")
        self._shape = tuple(y.shape[axis] for axis in self._kept)
        self._columns = tuple(y.shape[axis] for axis in self._traced)
        self._ridge = _ridges(diag_reg, math.prod(self._shape))
        self._is_absolute = true_or_false("diag_reg_absolute_scale", is_absolute)
        self.matrix = self.from_outputs("y_train", y)

    def dynamics(self, training_matrix: Array) -> Dynamics:
        ridge = self._ridge * (1.0 if self._is_absolute else training_matrix.diagonal().mean())
        if is_traced(training_matrix, ridge):
            from widelimit.neural_tangents.traced_dynamics import TracedDynamics

            return TracedDynamics(training_matrix, ridge)
        return Dynamics(training_matrix, ridge)

    def training_matrix(self, kernel: Any) -> Array:
        matrix, shape = self.cross_matrix(kernel, "k_train_train")
        if shape != self._shape or not (is_traced(matrix) or abs(matrix - matrix.T).max() <= 1e-3 * abs(matrix).max()):
            raise InputError(f"k_train_train: expected the symmetric kernel of the training set, of {self._shape}")
        return matrix

    def cross_matrix(self, kernel: Any, name: str = "k_test_train") -> tuple[Array, Shape]:
        matrix = as_matrix(name, kernel)
        shape = np.shape(kernel)
        if shape[1::2] != self._shape:
            raise InputError(
                f"{name}: it has shape {shape}, but its second points must be the training set's, {self._shape}, as "
                "y_train has them without its trace_axes"
            )
        return matrix, shape[::2]

    def from_outputs(self, name: str, outputs: Any, shape: Shape | None = None) -> Array:
        """A number stands for every output."""
        array = finite_array(name, outputs)
        rows = self._shape if shape is None else shape
        expected = self.as_outputs(np.empty((math.prod(rows), math.prod(self._columns))), rows).shape
        if array.ndim and array.shape != expected:
            raise InputError(f"{name}: expected one number, or shape {expected}, got {array.shape}")
        whole = common_namespace(array).broadcast_to(array, expected)
        return whole.transpose((*self._kept, *self._traced)).reshape(math.prod(rows), -1)

    def as_outputs(self, matrix: Array, shape: Shape | None = None) -> Array:
        axes = (*(self._shape if shape is None else shape), *self._columns)
        return _unfolded(matrix, axes, np.argsort([*self._kept, *self._traced]))

    def as_kernel(self, matrix: Array, shape: Shape | None = None) -> Array:
        rows = self._shape if shape is None else shape
        return _unfolded(matrix, rows * 2, np.arange(2 * len(rows)).reshape(2, -1).T.ravel())


def _unfolded(matrices: Array, shape: Shape, order: np.ndarray) -> Array:
    leading = matrices.shape[:-2]
    return matrices.reshape((*leading, *shape)).transpose((*range(len(leading)), *(len(leading) + order).tolist()))
