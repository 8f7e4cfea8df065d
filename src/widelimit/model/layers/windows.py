"""From a size, stride, dilation and padding, as users write them, to a window on an input of a known shape."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from widelimit.errors import InputError, one_of, whole_number
from widelimit.model.layers.base import Site
from widelimit.model.patches import Axis, Window
from widelimit.model.shapes import SMALLER_IMAGES, shape_text

PerAxis = int | Sequence[int]
MAX_EXTENT = 2**20  # of a size, stride, dilation or padding
MAX_PATCH_ENTRIES = 2**28  # patch offsets times output positions, in one layer


def checked_extent(place: str, value: Any, least: int = 1) -> PerAxis:
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return tuple(whole_number(place, entry, least, MAX_EXTENT) for entry in value)
    return whole_number(place, value, least, MAX_EXTENT)


def checked_padding(value: Any) -> str | PerAxis:
    if not isinstance(value, str):
        return checked_extent("padding", value, least=0)
    if value.casefold() == "circular":
        raise InputError("padding: it says how much to pad; to wrap around, give padding_mode='circular'")
    return one_of("padding", value, ("same", "valid"))


def checked_padding_mode(value: Any) -> str:
    return one_of("padding_mode", value, ("zeros", "circular"))


def sliding_window(
    site: Site, size: PerAxis, stride: PerAxis, padding: str | PerAxis, dilation: PerAxis = 1, circular: bool = False
) -> Window:
    sizes = _sizes(site, size)
    strides = for_each_axis(site, "stride", stride)
    dilations = for_each_axis(site, "dilation", dilation)
    pads = for_each_axis(site, "padding", 0 if isinstance(padding, str) else padding)
    spans = [gap * (taps - 1) + 1 for taps, gap in zip(sizes, dilations)]
    axes = []
    for axis, length in enumerate(site.spatial):
        if padding == "same":
            outputs = math.ceil(length / strides[axis])
            before = max((outputs - 1) * strides[axis] + spans[axis] - length, 0) // 2
        else:
            before = pads[axis]
            outputs = (length + 2 * before - spans[axis]) // strides[axis] + 1
        if outputs < 1:
            raise InputError(
                f"{site.path}: a window spanning {shape_text(spans)} does not fit an input of "
                f"{shape_text(site.spatial)} positions; use padding='same', or a smaller size"
            )
        axes.append(Axis(length, sizes[axis], outputs, strides[axis], dilations[axis], before, circular))
    return _checked_window(site, axes)


def transposed_window(
    site: Site,
    size: PerAxis,
    stride: PerAxis,
    padding: str | PerAxis,
    dilation: PerAxis,
    circular: bool,
    output_padding: PerAxis,
) -> Window:
    """Offset p of input i reaches output i * stride + p * dilation - cropped, as in PyTorch."""
    sizes = _sizes(site, size)
    strides = for_each_axis(site, "stride", stride)
    dilations = for_each_axis(site, "dilation", dilation)
    pads = for_each_axis(site, "padding", 0 if isinstance(padding, str) else padding)
    extras = for_each_axis(site, "output_padding", output_padding)
    axes = []
    for length, taps, step, gap, cropped, extra in zip(site.spatial, sizes, strides, dilations, pads, extras):
        span = gap * (taps - 1) + 1
        overlap = max(span - step, 0)
        if padding == "same":
            cropped = overlap // 2
            outputs = length * step + extra
        elif padding == "valid":
            outputs = length * step + overlap + extra
        else:
            outputs = (length - 1) * step + span - 2 * cropped + extra
        if outputs < 1:
            raise InputError(
                f"{site.path}: a padding of {cropped} crops all the output of {shape_text(site.spatial)} positions; "
                "reduce it"
            )
        axes.append(Axis(length, taps, outputs, dilation=-gap, before=-cropped, circular=circular, spacing=step))
    return _checked_window(site, axes)


def _sizes(site: Site, size: PerAxis) -> Sequence[int]:
    sizes = for_each_axis(site, "size", size)
    if not site.spatial and size not in (1, ()):
        raise InputError(
            f"{site.path}: a window of size {size} needs spatial axes, and its input has none; use Dense here, or pass "
            "images shaped (n, channels, *spatial), or give an estimator input_shape"
        )
    return sizes


def _checked_window(site: Site, axes: Sequence[Axis]) -> Window:
    window = Window(tuple(axes))
    check_patch_entries(site, window.offsets, window.outputs)
    return window


def check_patch_entries(site: Site, offsets: int, outputs: int) -> None:
    if offsets * outputs > MAX_PATCH_ENTRIES:
        raise InputError(
            f"{site.path}: {offsets:,} patch offsets at {outputs:,} positions pass the limit of "
            f"{MAX_PATCH_ENTRIES:,} in all; reduce the size or the padding, or {SMALLER_IMAGES}"
        )


def for_each_axis(site: Site, name: str, value: Any) -> Sequence[Any]:
    axes = len(site.spatial)
    values = value if isinstance(value, Sequence) else [value] * axes
    if len(values) != axes:
        raise InputError(
            f"{site.path}.{name}: {list(values)} has {len(values)} entries, but the input ({shape_text(site.spatial)}) "
            f"has {axes} spatial axes; give one integer, or one per axis"
        )
    return values
