"""The IDX files of MNIST and its kin."""

import math
import re
from pathlib import Path
from typing import IO

import numpy as np

from widelimit.data.columns import label_vector
from widelimit.data.contents import Contents, Request, check_extent, naming, opened, vector_annotation
from widelimit.data.npy import read_values
from widelimit.errors import InputError

TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def is_idx(start: bytes) -> bool:
    return len(start) >= 4 and start[:2] == b"\0\0" and start[2] in TYPES and 1 <= start[3] <= 5


def read_array(file: IO[bytes]) -> np.ndarray:
    start = file.read(4)
    if not is_idx(start) or len(sizes := file.read(4 * start[3])) < 4 * start[3]:
        raise InputError("its IDX header is damaged; download it again")
    shape = np.frombuffer(sizes, ">u4").tolist()
    dtype = np.dtype(TYPES[start[2]])
    check_extent(shape, dtype.itemsize)
    return read_values(file, math.prod(shape), dtype).reshape(shape)


def read_idx(path: Path, request: Request) -> Contents:
    with opened(path) as file:
        pixels = read_array(file)
    contents = Contents(pixels, layout="none" if pixels.ndim == 3 else None)
    if pixels.ndim == 3 and re.match(r"emnist[-_]", path.name, re.IGNORECASE):
        contents.pixels = pixels.swapaxes(1, 2)
        contents.notes.append("turned upright, as EMNIST stores its images transposed")
    wanted = _stem(path).replace("images", "labels")
    beside = [other for other in sorted(path.parent.iterdir()) if _stem(other) == wanted and other.is_file()]
    if wanted != _stem(path) and beside:
        contents.labels = vector_annotation(beside[0].name, lambda: _read_labels(beside[0], request), len(pixels))
    return contents


def _read_labels(path: Path, request: Request) -> np.ndarray:
    with naming(f"its labels, {path.name}"), opened(path) as file:
        return label_vector(read_array(file), request.label_column)


def _stem(path: Path) -> str:
    """Without the part that differs between copies, such as "-idx3-ubyte.gz" or ".idx3-ubyte"."""
    return re.sub(r"([-._]idx\d?([-._]ubyte)?)?(\.gz)?$", "", path.name.casefold())
