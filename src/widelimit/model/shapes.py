"""Shapes as users give them and as messages show them."""

from collections.abc import Sequence

from widelimit.errors import InputError, lengths, shown

Shape = tuple[int, ...]
SMALLER_IMAGES = "shrink the images, as `resize=` does on loading"


def checked_input_shape(input_shape: object) -> Shape:
    shape = lengths("input_shape", input_shape)
    if not shape:
        raise InputError(f"input_shape: expected (channels, *spatial), got {shown(input_shape)}")
    return shape


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"
