"""NumPy's array format, read without trusting its header."""

import math
from collections.abc import Callable
from typing import IO

import numpy as np

from widelimit.data.contents import check_extent, read_at_most
from widelimit.errors import InputError

MAGIC = b"\x93NUMPY"


def read_npy(file: IO[bytes], check_size: Callable[[tuple[int, ...], int], None] = check_extent) -> np.ndarray:
    """`check_size` is given the shape and the bytes of one value, before any are read."""
    first_version = np.lib.format.read_magic(file) == (1, 0)
    header = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
    shape, fortran_order, dtype = header(file)
    if dtype.hasobject:
        raise InputError("it holds Python objects, which are never unpickled; save numbers, or labels.astype(str)")
    check_size(shape, dtype.itemsize)
    return read_values(file, math.prod(shape), dtype).reshape(shape, order="F" if fortran_order else "C")


def read_values(file: IO[bytes], count: int, dtype: np.dtype) -> np.ndarray:
    """Those that a header has promised, with which the file must end."""
    size = count * dtype.itemsize
    data = read_at_most(file, size + len(MAGIC))  # reading to the end makes an archive verify its checksum
    if len(data) < size:
        raise InputError(f"it is cut short, with {len(data):,} of {size:,} bytes; copy or download it again")
    if data[size:] == MAGIC:
        raise InputError("it holds several arrays, one after another; save them with numpy.savez")
    if len(data) > size:
        raise InputError(f"it is damaged, as more follows the {size:,} bytes that its header promises; copy it again")
    return np.frombuffer(data, dtype, count)
