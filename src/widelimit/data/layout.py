"""From pixels as stored to (n, channels, *spatial) on the usual scale."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from widelimit.data.contents import Contents, Ready, Request, check_extent, naming
from widelimit.data.headings import are_named
from widelimit.data.items import noun_of, shape_of
from widelimit.data.pictures.stack import FEWER_OR_SMALLER, resized, scale_note
from widelimit.errors import InputError, lengths, one_of
from widelimit.model.images import CHANNEL_COUNTS
from widelimit.model.shapes import shape_text

LAYOUTS = {"first": "channels first", "last": "channels last", "none": "no channel axis"}
AUTO = "auto"
MEDIAN = "median"
AUTO_POSITIONS = 64 * 64
MEDIAN_POSITIONS = 512 * 512
MEDIAN_SET_POSITIONS = 2**25  # of all the pictures together, which in colour take 0.8 GB

ShapeCheck = Callable[[tuple[int, ...]], object]


def images_of(
    contents: Contents, rows: np.ndarray, request: Request, check_shape: ShapeCheck
) -> tuple[Any, float | None]:
    """The images in those rows, and their divisor if it had to be guessed."""
    stored, size = contents.pixels, request.size
    if isinstance(stored, Ready):
        return _as_they_are(stored.take(rows), request, check_shape), None
    if not isinstance(stored, np.ndarray):
        if request.chooses_size:
            stored.size = _common_size(
                [stored.shape_of(index)[1:] for index in rows], request.chooses_size, contents.notes
            )
        check_shape((len(rows), *stored.shape_of(rows[0])))
        images, divisor = stored.decode(rows, contents.notes)
        return _arranged(images, contents, request), divisor

    are_first = rows[-1] == len(rows) - 1  # and then need no copy
    pixels = _arranged(stored[: len(rows)] if are_first else stored[rows], contents, request)
    are_features = pixels.ndim == 2 and are_named(contents.headings)
    if bits := 0 if are_features else _bit_depth(stored):
        contents.notes.append(scale_note(2**bits - 1))
    if request.chooses_size and pixels.ndim == 4:
        size = _common_size([pixels.shape[2:]] * len(pixels), request.chooses_size, contents.notes)
        size = None if size == pixels.shape[2:] else size
    if size and pixels.ndim != 4:
        check_shape(pixels.shape)  # whose refusal may say more
        raise InputError(f"`resize=` needs images with two spatial axes, and these are {shape_text(pixels.shape[1:])}")
    shape = (*pixels.shape[:2], *(size or pixels.shape[2:]))
    check_extent(shape, 8, FEWER_OR_SMALLER)
    check_shape(shape)
    images = np.array([resized(_scaled(each, bits), size) for each in pixels]) if size else _scaled(pixels, bits)
    are_pixels = bits and images.ndim > 2 and not contents.headings
    depth_is_stated = are_pixels and stored.dtype.kind == "u" and stored.itemsize <= 2
    is_guessed = stored.dtype.kind in "iu" and not depth_is_stated and not are_features
    return images, (2**bits - 1 or 1) if is_guessed else None


def _as_they_are(items: Any, request: Request, check_shape: ShapeCheck) -> Any:
    shape = shape_of(items)
    check_shape(shape)
    if request.size:
        raise InputError(f"`resize=` needs images with two spatial axes, and these are {noun_of(shape[1:])}s")
    if request.shape is None or len(shape) == 2:
        return items
    if isinstance(items, list):
        raise InputError("its signals have unequal lengths, so no one shape fits them; leave out `shape=`")
    shaped = _unflattened(items, request.shape, may_stay_flat=True)
    return _channels_first(shaped, request.layout or _guess_layout(request.shape))


def _arranged(pixels: np.ndarray, contents: Contents, request: Request) -> np.ndarray:
    """As (n, channels, *spatial)."""
    was_flat = pixels.ndim == 2
    pixels = _unflattened(pixels, request.shape, may_stay_flat=not contents.headings)
    layout = request.layout or (None if request.shape else contents.layout) or _guess_layout(pixels.shape[1:])
    if contents.layout is None:
        contents.notes.append("flat rows" if was_flat else f"stored with {LAYOUTS[layout]}")
    return _channels_first(pixels, layout)


def stated_shape(shape: str | Sequence[int], layout: str | None, resize: str | None) -> tuple[int, ...]:
    """That of one image as those arguments would make it, with the channels first."""
    stored = lengths("shape", shape)
    check_extent((1, *stored), remedy="give a smaller `shape=`, as `resize=` would make it")
    layout = one_of("layout", layout, LAYOUTS) if layout else _guess_layout(stored)
    channels, *spatial = _channels_first(np.broadcast_to(0, (1, *stored)), layout).shape[1:]
    if not resize or len(spatial) != 2:
        return channels, *spatial
    return channels, *(_common_size([spatial], resize, []) if resize in (AUTO, MEDIAN) else picture_size(resize))


def picture_size(resize: str | int | Sequence[int]) -> tuple[int, int]:
    size = lengths("resize", resize)
    if len(size) not in (1, 2):
        raise InputError(f"resize: expected a side, or a height and a width, got {shape_text(size)}")
    with naming("resize"):
        check_extent((1, size[0], size[-1]), remedy="choose a smaller size")
    return size[0], size[-1]


def _common_size(sizes: Sequence[Sequence[int]], rule: str, notes: list[str]) -> tuple[int, int]:
    """The median height and width, shrunk in proportion if they make too many positions."""
    middle = np.median(sizes, axis=0)
    affordable = min(MEDIAN_SET_POSITIONS / len(sizes), MEDIAN_POSITIONS) if rule == MEDIAN else 0
    factor = min(math.sqrt(max(affordable, AUTO_POSITIONS) / middle.prod()), 1)
    height, width = (max(int(length * factor + 1e-9), 1) for length in middle)
    if (np.array(sizes) != (height, width)).any():
        notes.append(f"resized to {height}x{width}")
    return height, width


def may_be_square(count: int) -> bool:
    """Whether so many values are a grey square, or a coloured one that is not tiny."""
    return math.isqrt(count) ** 2 == count or (count > 27 and 3 * math.isqrt(count // 3) ** 2 == count)


def is_image(count: int, shape: tuple[int, ...] | None) -> bool:
    """Whether so many values are an image of the shape, or without one a square."""
    return count == math.prod(shape) if shape else count >= 4 and may_be_square(count)


def _unflattened(pixels: np.ndarray, shape: tuple[int, ...] | None, may_stay_flat: bool) -> np.ndarray:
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


def _guess_layout(shape: tuple[int, ...]) -> str:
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


def _channels_first(pixels: np.ndarray, layout: str) -> np.ndarray:
    if layout == "none":
        return pixels[:, None]
    return np.moveaxis(pixels, -1, 1) if layout == "last" else pixels


def _bit_depth(pixels: np.ndarray) -> int:
    """8 or 16 for integers that are pixels of that depth, and 0 for values that stay as they are."""
    if pixels.dtype.kind not in "iu" or (largest := pixels.max()) <= 1:  # zeros and ones are truths, and not dark
        return 0
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize <= 2:
        return 8 * pixels.dtype.itemsize
    return next((bits for bits in (8, 16) if largest < 2**bits), 0) if pixels.min() >= 0 else 0


def _scaled(pixels: np.ndarray, bits: int) -> np.ndarray:
    if bits:
        return np.divide(pixels, 2**bits - 1, dtype=float, order="C")
    return np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("=") if pixels.dtype.kind == "f" else float)
