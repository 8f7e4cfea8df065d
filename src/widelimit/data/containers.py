"""Hands a path to the reader of its kind."""

from pathlib import Path

from widelimit.data import arff, cifar, folders, hdf5, idx, matlab, parquet, table, ts
from widelimit.data.contents import Contents, Request, naming, opened
from widelimit.data.csv_text import ARFF, TS, find_table, has_line, read_text
from widelimit.data.kinds import Kind, kind_of
from widelimit.data.named_arrays import Archive, npz_arrays
from widelimit.data.npy import read_npy
from widelimit.data.signals import file_of_split
from widelimit.data.sounds import sound_files
from widelimit.errors import InputError

ARCHIVES = {Kind.NPZ: npz_arrays, Kind.HDF5: hdf5.arrays, Kind.MAT: matlab.arrays}


def read_container(path: Path, request: Request) -> Contents:
    if path.is_dir() and not request.has_label_file and (file := file_of_split(path, request.split)):
        with naming(file.name):
            contents = read_container(file, request)
        contents.notes.insert(0, f"read {file.name}")
        return contents
    if path.is_dir():
        return folders.read_folder(path, request)
    match kind := kind_of(path):
        case Kind.TABLE:
            text, notes = read_text(path, request.encoding)
            if has_line(text, ARFF):
                return arff.read_arff(text, notes, request)
            if has_line(text, TS):
                return ts.read_ts(text, notes)
            return table.read_table(find_table(text, notes), request, path.name.removesuffix(".gz"))
        case Kind.SOUND:
            return sound_files([path], path.parent, request)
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
        "it is empty or of an unknown kind; expected a table, .ts, ARFF, .npy, .npz, .mat, HDF5, Parquet, IDX, a CIFAR "
        "batch, or a folder of pictures or WAV"
    )
