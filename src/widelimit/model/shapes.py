"""Shapes as messages show them."""

from collections.abc import Sequence

Shape = tuple[int, ...]
SMALLER_IMAGES = "shrink the images, as `resize=` does on loading"


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"
