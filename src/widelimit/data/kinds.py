"""What kind of file this is. Its first bytes say, and its name only settles what they leave open."""

import codecs
import re
from enum import Enum
from pathlib import Path

from widelimit.data import cifar, idx, npy
from widelimit.data.contents import opened
from widelimit.errors import InputError

Kind = Enum("Kind", "TABLE PICTURE SOUND NPY NPZ MAT HDF5 PARQUET IDX CIFAR OTHER_TEXT UNKNOWN")

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".arff", ".ts")
SOUND_SUFFIXES = (".wav", ".wave")
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".jfif", ".webp", ".gif", ".pgm", ".ppm")
PICTURE_SIGNATURE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|II[*+]\0|MM\0[*+]|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|P[1-6]\s+(#|\d+\s+\d+\s)", re.DOTALL
)
START_BYTES = 4096
UNREAD = {
    "an archive or is compressed; unpack it first": rb"BZh\d1AY|\xfd7zXZ|\(\xb5/\xfd|7z\xbc\xaf|Rar!\x1a|.{257}ustar",
    "a Git LFS pointer, and not the data; fetch that with git lfs pull": rb"version https://git-lfs",
    "in Arrow or Feather format, which is not read; save it as Parquet": rb"ARROW1|FEA1|\xff{4}..\0\0\x10\0",
    "an Excel or other Office file, which is not read; save it as CSV": rb"\xd0\xcf\x11\xe0",
    "an SQLite database, which is not read; export a table as CSV": rb"SQLite format 3",
    "in R's own format, which is not read; save it with write.csv": rb"(RD[XA]\d\n)?X\n\0\0",
    "in NetCDF format, which is not read; save it as .npz": rb"CDF[\1\2\5]",
    "in DICOM format, which is not read; save it as PNG or .npz": rb".{128}DICM",
    "in NIfTI format, which is not read; save it as .npz": rb".{344}n[+i]1\0|.{4}n[+i]2\0",
    "in FITS format, which is not read; save it as .npz": rb"SIMPLE  =",
    "in NRRD format, which is not read; save it as .npz": rb"NRRD000",
    "video, HEIC or AVIF, which is not read; save it as .npz": rb"RIFF....AVI |\0\0..ftyp",
    "compressed sound, which is not read; save it as WAV": rb"fLaC[\0\x80]|OggS\0|ID3[\2-\4]",
}


def kind_of(path: Path) -> Kind:
    """A format that is known and not read is refused."""
    with opened(path) as file:
        start = file.read(START_BYTES)
    for complaint, signature in UNREAD.items():
        if re.match(signature, start, re.DOTALL):
            raise InputError(f"it is {complaint}")
    kind = _kind(path, start)
    with path.open("rb") as file:
        if file.read(2) != start[:2] and kind not in (Kind.TABLE, Kind.OTHER_TEXT, Kind.NPY, Kind.IDX):
            raise InputError("it is compressed with gzip, as only tables, .npy and IDX may be; unpack it first")
    return kind


def _kind(path: Path, start: bytes) -> Kind:
    suffix = Path(path.name.casefold().removesuffix(".gz")).suffix
    is_text = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or not re.search(rb"[\0-\x08]", start)
    if suffix in TABLE_SUFFIXES and is_text:
        return Kind.TABLE
    if re.match(rb"R(IF.|F64)....WAVE", start, re.DOTALL) or suffix in SOUND_SUFFIXES:
        return Kind.SOUND
    if start.startswith(npy.MAGIC):
        return Kind.NPY
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return Kind.NPZ
    if start[124:128] in (b"\0\1IM", b"\1\0MI", b"\0\2IM", b"\2\0MI"):  # the version and the order of bytes
        return Kind.MAT
    if start.startswith(b"PAR1") and not is_text:
        return Kind.PARQUET
    if _has_hdf5_signature(path):
        return Kind.HDF5
    if PICTURE_SIGNATURE.match(start) or suffix in PICTURE_SUFFIXES:
        return Kind.PICTURE
    fits_cifar = cifar.fits_records(path.stat().st_size)
    if start.startswith(cifar.PICKLE_STARTS) or (suffix == ".bin" and fits_cifar):
        return Kind.CIFAR
    if idx.is_idx(start):
        return Kind.IDX
    if is_text and start.strip():
        return Kind.TABLE if re.search(rb"\d\D{1,8}\d", start) or len(start) == START_BYTES else Kind.OTHER_TEXT
    by_suffix = {".bin": Kind.CIFAR, ".mat": Kind.MAT, ".h5": Kind.HDF5, ".hdf5": Kind.HDF5}
    return Kind.TABLE if suffix in TABLE_SUFFIXES else by_suffix.get(suffix, Kind.CIFAR if fits_cifar else Kind.UNKNOWN)


def _has_hdf5_signature(path: Path) -> bool:
    """It may follow a user block, of 512 bytes times a power of two."""
    with path.open("rb") as file:
        for offset in (0, *(2**power for power in range(9, path.stat().st_size.bit_length()))):
            file.seek(offset)
            if file.read(8) == b"\x89HDF\r\n\x1a\n":
                return True
    return False
