"""MATLAB's habit of counting images along the last axis."""

import contextlib
from pathlib import Path

import numpy as np

from widelimit.data.contents import Contents, Request
from widelimit.data.converter import as_archive
from widelimit.errors import InputError
from widelimit.model.shapes import shape_text


def read_mat(path: Path, request: Request) -> Contents:
    archive = as_archive(path, request, is_matlab=True)
    contents = archive.images()
    assert isinstance(contents.pixels, np.ndarray)
    count = None
    if contents.read_labels:
        with contextlib.suppress(InputError):
            count = len(contents.read_labels())
    if contents.pixels.ndim > 1 and _images_come_last(contents.pixels.shape, count):
        contents.pixels = np.moveaxis(contents.pixels, -1, 0)
        contents.notes.append("one image along each index of the last axis")
        if contents.pixels.ndim == 4 and contents.pixels.shape[3] in (1, 3):
            contents.layout = "last"
    if contents.pixels.ndim == 2:
        contents.notes.append("flat images read row by row, so transposed if MATLAB's reshape flattened them")
    return contents


def _images_come_last(shape: tuple[int, ...], count: int | None) -> bool:
    """By the number of labels, or else by where the channels lie or a square does."""
    if count in (shape[0], shape[-1]) and shape[0] != shape[-1]:
        return count == shape[-1]
    if len(shape) == 4 and shape[2] in (1, 3):
        return True
    if len(shape) == 2 or (len(shape) == 4 and shape[1] != shape[0] and {shape[1], shape[3]} & {1, 3}):
        return False
    if shape[0] == shape[1] or shape[1] == shape[2]:
        return shape[0] == shape[1]
    raise InputError(
        f"in an array of {shape_text(shape)} the axis that counts the images is unclear; save their labels beside them "
        "as y, or the array as height x width x channels x images"
    )
