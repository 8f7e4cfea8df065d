"""MATLAB's variables, and its habit of counting images along the last axis."""

import contextlib
import math
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from widelimit.data import hdf5
from widelimit.data.contents import Contents, Request, check_extent
from widelimit.data.named_arrays import Archive, Arrays, from_cells, from_text, unread_object
from widelimit.errors import InputError
from widelimit.model.shapes import shape_text


def read_mat(path: Path, request: Request) -> Contents:
    archive = Archive(arrays(path), request)
    pixels, count = archive.pixels(), None
    if archive.labels:
        with contextlib.suppress(InputError):
            count = len(archive.vector(archive.labels))
    come_last = pixels.ndim > 1 and _images_come_last(pixels.shape, count)
    contents = archive.contents(np.moveaxis(pixels, -1, 0) if come_last else pixels)
    if come_last:
        contents.notes.append("one image along each index of the last axis")
        contents.layout = "last" if pixels.ndim == 4 and pixels.shape[2] in (1, 3) else None
    if pixels.ndim == 2:
        contents.notes.append("flat images read row by row, so transposed if MATLAB's reshape flattened them")
    return contents


def arrays(path: Path) -> Arrays:
    from scipy.io import matlab  # which other formats need not wait for

    with path.open("rb") as file:
        if (version := matlab.matfile_version(file)[0]) == 2:
            return hdf5.arrays(path)
        check_extent([path.stat().st_size], 2)
        if version == 0:
            return {name: partial(_plain, name, value) for name, value in matlab.loadmat(file).items()}
        parts = matlab.varmats_from_mat(file)  # so that one variable has no bearing on another

    def load(part: IO[bytes], name: str, as_its_class: bool) -> Any:
        if name != "None":
            check_extent([math.prod(shape) for _, shape, kind in matlab.whosmat(part) if kind != "sparse"], 8)
        with warnings.catch_warnings(action="ignore"):  # of a complex field beside the wanted one
            return matlab.loadmat(part, mat_dtype=as_its_class)[name]

    found: Arrays = {}
    for name, part in parts:
        if name == "None":  # a string, table or other object, which has its name within, and no shape
            name = load(part, name, False).item()[0].decode("latin1")
            found[name] = partial(_plain, name, None)
        elif name:
            variable = cache(partial(load, part, name))
            found.update(_fields(name, variable, matlab.whosmat(part)[0][2] == "struct"))
    return found


def _fields(name: str, load: Callable[[bool], Any], may_be_struct: bool = True) -> Arrays:
    """A struct's fields count as arrays of their own. Whole doubles are stored as bytes, which `load(True)` undoes."""
    value = load(False) if may_be_struct else None
    if not (type(value) is np.ndarray and value.dtype.names and value.size == 1):
        return {name: lambda: _plain(name, load(load(False).dtype.kind in "iu"))}
    fields = {f"{name}/{key}": partial(lambda key, typed: load(typed)[key].item(), key) for key in value.dtype.names}
    return {inner: read for field in fields.items() for inner, read in _fields(*field).items()}


def _plain(name: str, value: Any) -> np.ndarray:
    if hasattr(value, "toarray"):
        check_extent(value.shape, 8)
        value = value.toarray()
    if type(value) is not np.ndarray or value.dtype.names:
        raise unread_object(name)
    if value.dtype.hasobject:
        return from_cells(name, (_plain(name, cell) for cell in value.flat))
    if value.dtype.kind == "U":
        return from_text(value.ravel().tolist())
    return value.astype(np.uint8) if value.dtype == bool else value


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
