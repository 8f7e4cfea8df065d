"""NumPy's .npy and .npz files."""

import math
import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from widelimit.data.contents import SPLITS, Contents, check_extent, read_at_most
from widelimit.errors import InputError

IMAGE_KEYS = ("images", "x", "data", "image", "imgs", "features", "inputs", "arr_0")
LABEL_KEYS = ("labels", "y", "label", "target", "targets", "arr_1")


def read_array(file: IO[bytes]) -> np.ndarray:
    first_version = np.lib.format.read_magic(file) == (1, 0)
    header = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
    shape, fortran_order, dtype = header(file)
    if dtype.hasobject:
        raise InputError("it holds Python objects, which are never unpickled; save numbers, or labels.astype(str)")
    check_extent(shape, dtype.itemsize)
    size = math.prod(shape) * dtype.itemsize
    data = read_at_most(file, size + 1)  # reading to the end makes an archive verify its checksum
    if len(data) < size:
        raise InputError(f"it is cut short, with {len(data):,} of {size:,} bytes; copy or download it again")
    return np.frombuffer(data, dtype, math.prod(shape)).reshape(shape, order="F" if fortran_order else "C")


def read_npz(path: Path, split: str) -> Contents:
    with zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy").casefold(): name for name in archive.namelist() if name.endswith(".npy")}

        def find(keys: tuple[str, ...], split_names: tuple[str, ...]) -> str | None:
            forms = [form for key in keys for name in split_names for form in (f"{key}_{name}", f"{name}_{key}")]
            return next((key for key in forms or keys if key in members), None)

        def read(key: str) -> np.ndarray:
            with archive.open(members[key]) as file:
                return read_array(file)

        names = SPLITS[split] if find(IMAGE_KEYS, SPLITS[split]) else ()
        images, labels = find(IMAGE_KEYS, names), find(LABEL_KEYS, names)
        if images is None and len(members) == 1:
            (images,) = members
        if images is None:
            splits = [name for name in SPLITS if find(IMAGE_KEYS, SPLITS[name])]
            remedy = f"choose --split {' or '.join(splits)}" if splits else "save them as images=... and labels=..."
            raise InputError(f"found no {split} images among its arrays ({', '.join(members) or 'none'}); {remedy}")
        notes = [f"arrays {images!r} and {labels!r}" if labels else f"array {images!r}"]
        if not labels and (others := [key for key in members if key != images]):
            notes.append(f"{', '.join(others)} left out, as labels are named labels or y")
        return Contents(read(images), read(labels) if labels else None, notes=notes)
