"""The same few images in every container, as bytes."""

import io
import pickle
import struct
import zlib

import h5py
import numpy as np
import pyarrow
import pyarrow.parquet
import scipy.io
import tifffile
from PIL import Image

RNG = np.random.default_rng(0)
COLOUR, GREY = (
    RNG.integers(256, size=(4, 3, 32, 32), dtype=np.uint8),
    RNG.integers(256, size=(4, 1, 6, 6), dtype=np.uint8),
)
LABELS = np.array([0, 0, 1, 2])
PIXEL_COLUMNS = {f"p{index}": column for index, column in enumerate(GREY.reshape(4, -1).T)}


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


def cifar_binary(x=COLOUR):
    return np.column_stack([LABELS, x.reshape(4, -1)]).astype(np.uint8).tobytes()


def cifar_pickle(protocol=2, x=COLOUR):
    return pickle.dumps({b"data": x.reshape(4, -1), b"labels": LABELS.tolist(), b"filenames": [b"a"] * 4}, protocol)


def npz(**arrays):
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def picture(array, kind="png", mode=None, **options):
    image = Image.fromarray(np.moveaxis(array, 0, -1).squeeze())
    (image.convert(mode) if mode else image).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def deep_colour_png(array):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in np.moveaxis(array, 0, -1))
    header = struct.pack(">IIBBBBB", array.shape[2], array.shape[1], 16, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def folder(x, suffix, encode):
    files = {f"d/{label}/{index}.{suffix}": encode(image) for index, (image, label) in enumerate(zip(x, LABELS))}
    return files | {"d/.DS_Store": b"?", "d/0/._0.png": b"?", "d/notes.txt": b"?", "d/.hidden/1.png": b"?"}


def rotated(image):
    exif = Image.Exif()
    exif[0x0112] = 6
    return picture(np.rot90(image, axes=(1, 2)), exif=exif)


def csv(x):
    return "\n".join(",".join(map(str, [label, *image.ravel()])) for image, label in zip(x, LABELS)).encode()


def table(**columns):
    return "\n".join(",".join(map(str, row)) for row in [columns, *zip(*columns.values())]).encode()


def write(tmp_path, files):
    for name, raw in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(raw)
    return tmp_path / next(iter(files)).split("/")[0]


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


def tiff(values, **options):
    return saved(lambda file: tifffile.imwrite(file, values, **options))


def mat(do_compression=False, **variables):
    return saved(lambda file: scipy.io.savemat(file, variables, do_compression=do_compression))


def hdf5(arrays, **options):
    def save(file):
        with h5py.File(file, "w") as root:
            for name, values in arrays.items():
                root.create_dataset(name, data=values, **options)

    return saved(save)


def mat_7_3(**variables):
    """HDF5 behind MATLAB's own header, with the axes reversed."""

    def save(file):
        with h5py.File(file, "w", userblock_size=512) as root:
            for name, values in variables.items():
                root.create_dataset(name, data=values.T).attrs["MATLAB_class"] = "double"

    return b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + saved(save)[128:]


def parquet(**columns):
    return saved(lambda file: pyarrow.parquet.write_table(pyarrow.table(columns), file, write_page_checksum=True))


def hugging_face(x=COLOUR, column="image", **labels):
    return parquet(**{column: [{"bytes": picture(image), "path": None} for image in x]}, **labels)


def cifar_100_binary():
    return np.column_stack([LABELS + 7, LABELS, COLOUR.reshape(4, -1)]).astype(np.uint8).tobytes()


def cifar_100_pickle():
    labels = {b"fine_labels": LABELS.tolist(), b"coarse_labels": (LABELS + 7).tolist()}
    return pickle.dumps({b"data": COLOUR.reshape(4, -1), **labels}, 2)
