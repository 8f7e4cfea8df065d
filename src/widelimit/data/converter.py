"""Turns the wanted arrays of a .mat or HDF5 file into an .npz, in a process of its own.

One flipped bit can crash SciPy's reader or hang HDF5's, and neither must take the caller's process with it.
"""

import contextlib
import faulthandler
import importlib.util
import io
import json
import os
import subprocess
import sys
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from widelimit.data.contents import Request, check_extent
from widelimit.data.named_arrays import Archive, Names
from widelimit.errors import InputError
from widelimit.runtime import optional_package

REFUSED = 3  # an exit status
PATIENCE_SECONDS = 5
SLOWEST_BYTES_PER_SECOND = 2e6

Readers = dict[str, Callable[[], np.ndarray]]


def as_archive(path: Path, request: Request, is_matlab: bool) -> Archive:
    with path.open("rb") as file:
        is_hdf5 = not is_matlab or file.read(10) == b"MATLAB 7.3"
    if is_hdf5 and importlib.util.find_spec("h5py") is None:
        optional_package("h5py", "data", "an HDF5 or MATLAB 7.3 file")
    job = json.dumps([os.fspath(path), request.split, request.label_column, is_hdf5])
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__, job],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        capture_output=True,
    )
    reason = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    if child.returncode == REFUSED:
        raise InputError(reason)
    if child.returncode:
        raise InputError("it is damaged, and its library crashed or hung on it; copy or download it again")
    return Archive(io.BytesIO(child.stdout), request)


def _convert(path: str, split: str, label_column: str | None, is_hdf5: bool) -> None:
    """Arrays that are not wanted are written empty, so that their names remain."""
    library = importlib.import_module("h5py" if is_hdf5 else "scipy.io")
    _allow_time_for(os.path.getsize(path))
    readers = _hdf5_readers(library, path) if is_hdf5 else _mat_readers(library, path)
    names = Names(readers, Request(split, label_column))
    arrays = dict.fromkeys(readers, np.empty(0))
    if names.images:
        arrays[names.images] = readers[names.images]()
    for name in filter(None, [names.labels, names.files]):
        with contextlib.suppress(Exception):  # they stay empty, which stops only those who need them
            arrays[name] = readers[name]()
    faulthandler.cancel_dump_traceback_later()
    with zipfile.ZipFile(sys.stdout.buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _allow_time_for(size: int) -> None:
    faulthandler.dump_traceback_later(PATIENCE_SECONDS + size / SLOWEST_BYTES_PER_SECOND, exit=True)


def _hdf5_readers(h5py: Any, path: str) -> Readers:
    readers: Readers = {}

    def note(name: str, item: Any) -> None:  # `visititems` follows no link to another file
        if isinstance(item, h5py.Dataset) and not name.startswith("#"):  # MATLAB keeps its own groups under #
            readers[name] = lambda: _read_dataset(h5py, item)

    h5py.File(path, "r").visititems(note)
    return readers


def _read_dataset(h5py: Any, dataset: Any) -> np.ndarray:
    if dataset.external or dataset.is_virtual:
        raise InputError(f"its array {dataset.name} lies in other files; save a copy that holds the values")
    check_extent(dataset.shape, dataset.dtype.itemsize)
    _allow_time_for(dataset.nbytes)
    if dataset.chunks:
        is_whole = dataset.id.get_num_chunks() >= np.prod(np.ceil(np.divide(dataset.shape, dataset.chunks)))
    else:
        is_whole = dataset.id.get_storage_size() >= dataset.nbytes
    if not is_whole:  # HDF5 would fill the rest with zeros
        raise InputError(f"part of its array {dataset.name} was never written, or it is damaged; save it again")
    if h5py.check_string_dtype(dataset.dtype):
        return np.array(dataset.asstr("utf-8")[()], str)
    return dataset[()].T if "MATLAB_class" in dataset.attrs else dataset[()]


def _mat_readers(scipy_io: Any, path: str) -> Readers:
    for _, shape, _ in scipy_io.whosmat(path, appendmat=False):
        check_extent((*shape[::-1], 1), 8)
    variables = scipy_io.loadmat(path, appendmat=False)
    return dict(pair for name in variables if not name.startswith("__") for pair in _fields(name, variables[name]))


def _fields(name: str, value: Any) -> Iterator[tuple[str, Callable[[], np.ndarray]]]:
    """A struct's fields count as arrays of their own."""
    if value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _fields(f"{name}/{field}", value[field].item())
    else:
        yield name, lambda: _plain(name, value)


def _plain(name: str, value: Any) -> np.ndarray:
    if not isinstance(value, np.ndarray):
        check_extent(value.shape, 8)
        return value.toarray()
    if not value.dtype.hasobject:
        return np.char.rstrip(value) if value.dtype.kind == "U" else value  # MATLAB pads rows of text with spaces
    if all(isinstance(cell, np.ndarray) and cell.size == 1 for cell in value.flat):
        return np.array([cell.item() for cell in value.flat])
    raise InputError(
        f"its variable {name} is a cell array; join the images into one array, as with cat(4, {name}{{:}})"
    )


if __name__ == "__main__":
    try:
        _convert(*json.loads(sys.argv[1]))
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(REFUSED)
    except Exception as error:
        print(f"it is damaged or cannot be read ({error})".replace("\n", " "), file=sys.stderr)
        sys.exit(REFUSED)
