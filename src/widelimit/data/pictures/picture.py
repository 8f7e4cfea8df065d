"""One decoded picture, and what its header says of its values."""

from typing import NamedTuple

import numpy as np

ORIENTATION_TAG = 0x0112


class Picture(NamedTuple):
    values: np.ndarray  # (height, width, channels), upright
    full_scale: int | None  # the value of white, or None where the format names none: floats, signed and 32-bit values
    has_opacity: bool = False  # in the last channel
    note: str | None = None


def upright(values: np.ndarray, orientation: int | None) -> np.ndarray:
    """By the orientation of TIFF and EXIF. `values` is (height, width, ...)."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    return values


def upright_size(height: int, width: int, orientation: int | None) -> tuple[int, int]:
    return (width, height) if orientation in (5, 6, 7, 8) else (height, width)
