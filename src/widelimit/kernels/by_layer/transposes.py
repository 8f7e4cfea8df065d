"""The transposes of what the linear steps do to second moments. They carry a gradient's second moments backwards."""

import functools

import numpy as np
from scipy import sparse

from widelimit.model.patches import Axis, Window
from widelimit.model.prior import Stationary
from widelimit.model.steps import Average, Convolve, Resample


def through_convolution(step: Convolve, moments: np.ndarray) -> np.ndarray:
    """`moments` are tables (n, positions, positions), or for independent weights perhaps diagonals (n, positions)."""
    window = step.window
    if step.local and moments.ndim == 3:
        moments = moments * np.eye(step.positions)
    if isinstance(step.prior, Stationary) and step.prior.independent:
        return _spread(window, moments * (step.prior.weight_var / window.offsets))
    sigma = step.prior.matrix(moments)
    if window.covers_input:
        return sigma * moments
    reads = window.patches.T
    total = np.zeros((len(moments), window.inputs, window.inputs))
    for one, row in zip(np.eye(window.offsets), sigma):
        total += _between(_reading(reads, one, window.inputs), moments, _reading(reads, row, window.inputs))
    return total


def through_mean(step: Average | Resample, tables: np.ndarray) -> np.ndarray:
    if isinstance(step, Average):
        matrix = _reading(step.window.patches.T, 1 / step.window.offsets, step.window.inputs)
    else:
        matrix = _reading(step.whole.sources.T, step.whole.weights.T, step.whole.length)
    return _between(matrix, tables, matrix)


def _reading(sources: np.ndarray, weights: np.ndarray | float, inputs: int) -> sparse.csr_array:
    """(outputs, inputs): each output weighs its row of `sources`, of which those outside the input are zeros."""
    weights = np.broadcast_to(weights, sources.shape)
    rows, taps = np.nonzero((sources >= 0) & (sources < inputs) & (weights != 0))
    return sparse.csr_array((weights[rows, taps], (rows, sources[rows, taps])), shape=(len(sources), inputs))


def _between(left: sparse.csr_array, tables: np.ndarray, right: sparse.csr_array) -> np.ndarray:
    return np.stack([left.T @ (table @ right) for table in tables])


def _spread(window: Window, moments: np.ndarray) -> np.ndarray:
    """The transpose of `Window.sums`, one axis at a time."""
    sides = moments.ndim - 1
    grid = moments.reshape(len(moments), *window.output_shape * sides)
    for index, axis in enumerate(window.axes):
        places = [1 + index + side * len(window.axes) for side in range(sides)]
        in_front = np.moveaxis(grid, places, range(sides))
        spread = _spreading(axis, sides) @ in_front.reshape(axis.outputs**sides, -1)
        grid = np.moveaxis(spread.reshape(*[axis.length] * sides, *in_front.shape[sides:]), range(sides), places)
    return grid.reshape(len(moments), *[window.inputs] * sides)


@functools.lru_cache(maxsize=16)
def _spreading(axis: Axis, sides: int) -> sparse.csr_array:
    """From positions, or from pairs of them, to those that they read at any one offset."""
    sources = axis.sources().T
    if sides == 2:
        first, second = sources[:, None], sources[None]
        sources = np.where((first < 0) | (second < 0), -1, first * axis.length + second).reshape(-1, axis.size)
    return _reading(sources, 1.0, axis.length**sides).T.tocsr()
