"""The arrays of an HDF5 file, which is also what MATLAB 7.3 writes."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from widelimit.data.contents import check_extent
from widelimit.data.named_arrays import Arrays, from_cells, from_text, unread_object
from widelimit.errors import InputError, optional_package


def arrays(path: Path) -> Arrays:
    h5py = optional_package("h5py", "data", "an HDF5 or MATLAB 7.3 file")

    def names(group: Any, prefix: str, above: list[Any]) -> Iterator[str]:
        for name in group:
            is_external = isinstance(group.get(name, getlink=True), h5py.ExternalLink)
            item = None if is_external else group.get(name)
            if not isinstance(item, h5py.Group) or "MATLAB_sparse" in item.attrs:
                yield prefix + name
            elif item not in above and not name.startswith("#"):  # MATLAB keeps its own groups under #
                yield from names(item, f"{prefix}{name}/", [*above, item])

    def read(name: str) -> np.ndarray:
        with h5py.File(path, "r") as file:
            if isinstance(file.get(name, getlink=True), h5py.ExternalLink) or file.get(name) is None:
                raise InputError(f"its array {name} is a link out of the file; save a copy that holds the values")
            return _values(h5py, file[name], name)

    with h5py.File(path, "r") as file:
        return {name: partial(read, name) for name in names(file, "", [file["/"]])}


def _values(h5py: Any, dataset: Any, name: str) -> np.ndarray:
    if isinstance(dataset, h5py.Group) or {"MATLAB_object_decode", "MATLAB_empty"} & {*dataset.attrs}:
        raise unread_object(name)
    if dataset.external or dataset.is_virtual:
        raise InputError(f"its array {name} lies in other files; save a copy that holds the values")
    check_extent(dataset.shape, dataset.dtype.itemsize)
    if dataset.chunks:
        is_whole = dataset.id.get_num_chunks() >= np.prod(np.ceil(np.divide(dataset.shape, dataset.chunks)))
    else:
        is_whole = dataset.id.get_storage_size() >= dataset.nbytes
    if not is_whole:  # HDF5 would fill the rest with zeros
        raise InputError(f"part of its array {name} was never written; save all of it")
    filters = dataset.id.get_create_plist()
    for code, *_ in map(filters.get_filter, range(filters.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            raise InputError(f"its array {name} needs HDF5's filter {code}; import hdf5plugin first, or save with gzip")
    if h5py.check_string_dtype(dataset.dtype):
        return np.array(dataset.asstr("utf-8")[()], str)
    if "MATLAB_class" not in dataset.attrs:
        return dataset[()]
    values = dataset[()].T
    if h5py.check_ref_dtype(dataset.dtype):
        return from_cells(name, (_values(h5py, dataset.file[cell], name) for cell in values.flat))
    if dataset.attrs["MATLAB_class"] in (b"char", "char"):
        return from_text([row.astype("<u2").tobytes().decode("utf-16-le") for row in np.atleast_2d(values)])
    return values
