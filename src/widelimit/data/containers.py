"""Hands a path to the reader of its kind."""

from pathlib import Path

from widelimit.data import cifar, folders, hdf5, idx, matlab, parquet, table
from widelimit.data.contents import Contents, Request, opened
from widelimit.data.kinds import Kind, kind_of
from widelimit.data.named_arrays import Archive, npz_arrays
from widelimit.data.npy import read_npy
from widelimit.errors import InputError

ARCHIVES = {Kind.NPZ: npz_arrays, Kind.HDF5: hdf5.arrays, Kind.MAT: matlab.arrays}


def read_container(path: Path, request: Request) -> Contents:
    if path.is_dir():
        return folders.read_folder(path, request)
    match kind := kind_of(path):
        case Kind.TABLE:
            return table.read_csv(path, request)
        case Kind.PICTURE:
            return folders.picture_files([path], path.parent, request)
        case Kind.NPY:
            with opened(path) as file:
                return Contents(read_npy(file))
        case Kind.NPZ | Kind.HDF5:
            return Archive(ARCHIVES[kind](path), request).contents()
        case Kind.MAT:
            return matlab.read_mat(path, request)
        case Kind.PARQUET:
            return parquet.read_parquet([path], request)
        case Kind.IDX:
            return idx.read_idx(path, request)
        case Kind.CIFAR:
            return cifar.read_batches([path], request)
    raise InputError(
        "it is empty or of an unknown kind; expected a table, .npy, .npz, .mat, HDF5, Parquet, IDX, a CIFAR batch, or "
        "a folder of pictures"
    )
