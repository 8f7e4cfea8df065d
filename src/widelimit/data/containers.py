"""Hands a path to the reader of its kind."""

from pathlib import Path

from widelimit.data import cifar, folders, idx, matlab, parquet, table
from widelimit.data.contents import Contents, Request, opened, read_array
from widelimit.data.converter import as_archive
from widelimit.data.kinds import Kind, kind_of
from widelimit.data.named_arrays import Archive
from widelimit.errors import InputError


def read_container(path: Path, request: Request) -> Contents:
    if path.is_dir():
        return folders.read_folder(path, request)
    match kind_of(path):
        case Kind.TABLE:
            return table.read_csv(path, request)
        case Kind.PICTURE:
            return folders.picture_files([path], path.parent, request)
        case Kind.NPY:
            with opened(path) as file:
                return Contents(read_array(file))
        case Kind.NPZ:
            return Archive(path, request).images()
        case Kind.MAT:
            return matlab.read_mat(path, request)
        case Kind.HDF5:
            return as_archive(path, request, is_matlab=False).images()
        case Kind.PARQUET:
            return parquet.read_parquet([path], request)
        case Kind.IDX:
            return idx.read_idx(path, request)
        case Kind.CIFAR:
            return cifar.read_batches([path], request)
    raise InputError(
        "it is empty, damaged or of an unknown kind; expected a table, .npy, .npz, .mat, HDF5, Parquet, IDX, a CIFAR "
        "batch, or a folder of pictures (unpack an archive first, and save a spreadsheet as CSV)"
    )
