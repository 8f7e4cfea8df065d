"""What messages call the items of a set."""

from widelimit.model.shapes import Shape


def noun_of(shape: Shape) -> str:
    """For items of that shape. The plural adds an s."""
    return {1: "row", 2: "signal"}.get(len(shape), "image")
