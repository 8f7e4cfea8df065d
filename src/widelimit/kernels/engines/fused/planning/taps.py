"""From windows over any number of axes to the taps of a table's two."""

import math
from collections.abc import Sequence

import numpy as np

from widelimit.kernels.engines.fused.planning.nodes import Taps
from widelimit.kernels.engines.fused.schema import TAPS
from widelimit.model.patches import Window
from widelimit.model.shapes import Shape


def planar(window: Window) -> tuple[Window, Window]:
    """Its vertical and horizontal parts. A signal is an image of one row, and a vector of features one of one pixel."""
    return Window(window.axes[:-1]), Window(window.axes[-1:])


def separated(window: Window) -> list[Window]:
    """A small box over three or more axes as direct filters in turn: one for each leading axis, then the last two."""
    if len(window.axes) < 3 or max(window.size) > TAPS or planar(window)[0].offsets <= TAPS:
        return [window]
    done = Window.unchanging(window.output_shape).axes
    waiting = Window.unchanging(tuple(axis.length for axis in window.axes)).axes
    leading = [Window((*done[:at], axis, *waiting[at + 1 :])) for at, axis in enumerate(window.axes[:-2])]
    return [*leading, Window((*done[:-2], *window.axes[-2:]))]


def aligned_taps(window: Window) -> tuple[Taps, Taps]:
    vertical, horizontal = planar(window)
    return Taps.aligned(vertical), Taps.aligned(horizontal)


def paired_taps(window: Window, classes: np.ndarray, kept: Sequence[int] | np.ndarray) -> Taps:
    """Every pair of patch offsets whose class is among the `kept`, which are numbered afresh."""
    classes = classes.ravel()
    order = np.argsort(classes, kind="stable")
    order = order[np.isin(classes[order], kept)]
    first, second = np.divmod(order, window.offsets)
    return Taps(window, first, second, np.searchsorted(kept, classes[order]))


def one_pair_for_each_offset(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """The pairs that are (0, d) or (d, 0) along each axis, and the index of each one's lags d."""
    first = second = np.zeros(1, int)
    for length in shape:
        offsets = np.arange(1 - length, length)
        first = np.add.outer(first * length, np.maximum(-offsets, 0)).ravel()
        second = np.add.outer(second * length, np.maximum(offsets, 0)).ravel()
    return first * math.prod(shape) + second, first + second


def entries_by_axis(height: int, width: int) -> np.ndarray:
    """The indices of a whole Sigma's entries, with rows (py, py') and columns (px, px')."""
    indices = np.arange((height * width) ** 2).reshape(height, width, height, width)
    return indices.transpose(0, 2, 1, 3).reshape(height**2, width**2)


def taps_by_gain(gains: np.ndarray) -> tuple[Taps, np.ndarray]:
    """One tap for each product of two positions' gains, which only the pairs with that product read."""
    products = np.unique(np.outer(np.unique(gains), np.unique(gains)))
    offsets = np.zeros(len(products), int)

    def mask(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return gains[left] * gains[right] == products

    return Taps(Window.unchanging(gains.shape), offsets, offsets, np.arange(len(products)), mask), products
