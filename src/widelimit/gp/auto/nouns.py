"""What messages call the items of a set."""

from widelimit.model.shapes import Shape


def noun_of(shape: Shape) -> str:
    """For items of that shape. The plural adds an s."""
    return "row" if len(shape) == 1 else "image"
