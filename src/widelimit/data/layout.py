"""From pixels as stored to (n, channels, *spatial) on the usual scale."""

import math

import numpy as np

from widelimit.errors import InputError
from widelimit.model.images import CHANNEL_COUNTS
from widelimit.model.shapes import shape_text

LAYOUTS = {"first": "channels first", "last": "channels last", "none": "no channel axis"}


def may_be_square(count: int) -> bool:
    """Whether so many values are a grey square, or a coloured one that is not tiny."""
    return math.isqrt(count) ** 2 == count or (count > 27 and 3 * math.isqrt(count // 3) ** 2 == count)


def is_image(count: int, shape: tuple[int, ...] | None) -> bool:
    """Whether so many values are an image of the shape, or without one a square."""
    return count == math.prod(shape) if shape else count >= 4 and may_be_square(count)


def unflattened(pixels: np.ndarray, shape: tuple[int, ...] | None, may_stay_flat: bool) -> np.ndarray:
    """Flat rows as images of the given shape, or as squares."""
    count = math.prod(pixels.shape[1:])
    if shape is not None:
        if math.prod(shape) != count:
            raise InputError(
                f"`shape='{shape_text(shape)}'` takes {math.prod(shape)} values, and each image has {count}"
            )
        return pixels.reshape(len(pixels), *shape)
    if pixels.ndim > 2:
        return pixels
    side = math.isqrt(count)
    colour_side = math.isqrt(count // 3)
    if side**2 == count and (side > 3 or not may_stay_flat):
        return pixels.reshape(len(pixels), side, side)
    if side**2 != count and may_be_square(count):
        square = f"{colour_side}x{colour_side}"
        raise InputError(
            f"rows of {count} values may be 3x{square} or {square}x3; say which with `shape=`, "
            f"or give it {count} to keep them flat"
        )
    if not may_stay_flat:
        raise InputError(
            f"rows of {count} values are no square image; give `shape=` as height x width, 1x{count} for a signal, "
            f"or {count} for features"
        )
    return pixels


def guess_layout(shape: tuple[int, ...]) -> str:
    """Of one image's shape. A channel axis has at most four entries."""
    if len(shape) == 1 or (len(shape) == 2 and shape[0] == 1 < shape[1]):
        return "first"
    first = shape[0] in CHANNEL_COUNTS
    last = shape[-1] in CHANNEL_COUNTS
    if len(shape) == 2 and (shape[0] == shape[1] or not (first or last)):
        return "none"
    if first and last:  # a tiny image: it is taken to be square
        first = len(set(shape[1:])) == 1
        last = len(set(shape[:-1])) == 1
    if first == last:
        raise InputError(
            f"in images of {shape_text(shape)} the channel axis is unclear; give `layout=` as first, last or none"
        )
    return "first" if first else "last"


def channels_first(pixels: np.ndarray, layout: str) -> np.ndarray:
    if layout == "none":
        return pixels[:, None]
    return np.moveaxis(pixels, -1, 1) if layout == "last" else pixels


def bit_depth(pixels: np.ndarray) -> int:
    """8 or 16 for integers that are pixels of that depth, and 0 for values that stay as they are."""
    if pixels.dtype.kind not in "iu" or (largest := pixels.max()) <= 1:  # zeros and ones are truths, and not dark
        return 0
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize <= 2:
        return 8 * pixels.dtype.itemsize
    return next((bits for bits in (8, 16) if largest < 2**bits), 0) if pixels.min() >= 0 else 0


def scaled(pixels: np.ndarray, bits: int) -> np.ndarray:
    if bits:
        return np.divide(pixels, 2**bits - 1, dtype=float, order="C")
    return np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("=") if pixels.dtype.kind == "f" else float)
