"""What kind of file this is. Its first bytes say, and its name only settles what they leave open."""

import codecs
import re
from enum import Enum, auto
from pathlib import Path

from widelimit import npy
from widelimit.data import cifar, idx
from widelimit.data.contents import opened

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".jfif", ".webp", ".gif", ".pgm", ".ppm")
PICTURE_SIGNATURE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|II[*+]\0|MM\0[*+]|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|P[1-6]\s+(#|\d+\s+\d+\s)", re.DOTALL
)
HDF5_SIGNATURE = b"\x89HDF"
START_BYTES = 4096


class Kind(Enum):
    TABLE = auto()
    PICTURE = auto()
    NPY = auto()
    NPZ = auto()
    MAT = auto()
    HDF5 = auto()
    PARQUET = auto()
    IDX = auto()
    CIFAR = auto()
    OTHER_TEXT = auto()
    UNKNOWN = auto()


def kind_of(path: Path) -> Kind:
    with opened(path) as file:
        start = file.read(START_BYTES)
    suffix = Path(path.name.casefold().removesuffix(".gz")).suffix
    is_text = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or not re.search(rb"[\0-\x08]", start)
    fits_cifar = cifar.fits_records(path.stat().st_size)
    if suffix in TABLE_SUFFIXES and is_text:
        return Kind.TABLE
    if start.startswith(npy.MAGIC):
        return Kind.NPY
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return Kind.NPZ
    if start.startswith(b"MATLAB") and not is_text:
        return Kind.MAT
    if start.startswith(HDF5_SIGNATURE):
        return Kind.HDF5
    if start.startswith(b"PAR1") and not is_text:
        return Kind.PARQUET
    if PICTURE_SIGNATURE.match(start) or suffix in PICTURE_SUFFIXES:
        return Kind.PICTURE
    if start.startswith(cifar.PICKLE_STARTS) or (suffix == ".bin" and fits_cifar):
        return Kind.CIFAR
    if idx.is_idx(start):
        return Kind.IDX
    if is_text and start.strip():
        return Kind.TABLE if re.search(rb"\d\D{1,8}\d", start) or len(start) == START_BYTES else Kind.OTHER_TEXT
    if suffix == ".bin" or fits_cifar:
        return Kind.CIFAR
    if suffix in TABLE_SUFFIXES:
        return Kind.TABLE
    return {".mat": Kind.MAT, ".h5": Kind.HDF5, ".hdf5": Kind.HDF5}.get(suffix, Kind.UNKNOWN)
