"""One way in for every container of images."""

import gzip
import math
import os
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from widelimit.data import arrays, cifar, idx, pictures, table
from widelimit.data.contents import SPLITS, Contents, balanced_subset, check_extent, opened
from widelimit.data.layout import LAYOUTS, bit_depth, channels_first, guess_layout, scaled, unflattened
from widelimit.disk import PathLike
from widelimit.errors import InputError, lengths, one_of, shown, whole_number
from widelimit.model.arrays import largest_magnitude
from widelimit.model.images import checked_images
from widelimit.model.lowering import shape_text

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
# What the standard library and NumPy raise on a damaged archive or header.
DAMAGE = (
    ValueError,
    EOFError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    zlib.error,
)


@dataclass(frozen=True, eq=False)
class Images:
    """`images` is (n, channels, *spatial), and `labels` is (n,) or None.

    `sources` holds each image's file name, or its position in the file. `summary` says how the data was understood.
    """

    images: np.ndarray
    labels: np.ndarray | None
    sources: np.ndarray
    summary: str


def load_images(
    path: PathLike,
    *,
    split: str = "train",
    limit: int | None = None,
    shape: str | Sequence[int] | None = None,
    layout: str | None = None,
    resize: str | int | Sequence[int] | None = None,
    rescale: bool = False,
    label_column: str | int | None = None,
    labels: PathLike | None = None,
) -> Images:
    """Read .npy, .npz, a folder of images, IDX, CIFAR-10 batches or CSV.

    8-bit pixels are divided by 255 and 16-bit ones by 65,535; floats are left alone. With `rescale`, all are divided
    by their largest magnitude instead. `split` picks "train", "test" or "val" where there are several, and `limit` a
    balanced subset. `shape` is that of one image in flat rows, `layout` says where its channels are ("first", "last"
    or "none"), and `resize` is a side or (height, width).
    `label_column` is a CSV heading, a number from 1, "first", "last" or "none"; `labels` is a .npy or IDX file.
    """
    path, split = Path(path), one_of("split", split, SPLITS)
    limit = None if limit is None else whole_number("limit", limit)
    layout = None if layout is None else one_of("layout", layout, LAYOUTS)
    shape = None if shape is None else lengths("shape", shape)
    size = None if resize is None else lengths("resize", resize)
    if not isinstance(labels, str | os.PathLike | None):
        raise InputError(f"labels: expected the path of a .npy or IDX file, got {shown(labels)}")
    if size and len(size) > 2:
        raise InputError(f"resize: expected a side, or a height and a width, got {shape_text(size)}")
    target = (size[0], size[-1]) if size else None
    with _naming(path):
        check_extent((1, *(target or ())))
        contents = _read(path, split, limit, target, label_column, shape, whole=labels is not None)
    if labels is not None:
        contents.labels = _read_labels(Path(labels))
        if contents.sources is not None:
            contents.notes.append(f"labels matched to files in the order {', '.join(contents.sources[:3])}, ...")
    with _naming(path):
        return _arranged(contents, limit, shape, layout, target, rescale, may_stay_flat=not _is_table(path))


def _read_labels(path: Path) -> np.ndarray:
    with _naming(path), opened(path) as file:
        if not (idx.is_idx(start := file.peek(8)) or start.startswith(b"\x93NUMPY")):
            raise InputError("a file of labels must be .npy or IDX; save them with numpy.save")
        return (idx if idx.is_idx(start) else arrays).read_array(file)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file or folder") from None
    except (*DAMAGE, OSError) as error:
        raise InputError(f"{path}: it is damaged or cannot be read ({error})") from None


def _is_table(path: Path) -> bool:
    return path.name.casefold().removesuffix(".gz").endswith(TABLE_SUFFIXES)


def _read(
    path: Path,
    split: str,
    limit: int | None,
    size: tuple[int, int] | None,
    label_column: str | int | None,
    shape: tuple[int, ...] | None,
    whole: bool,
) -> Contents:
    if path.is_dir():
        return _read_folder(path, split, None if whole else limit, size)
    if _is_table(path):
        return table.read_csv(path, label_column, math.prod(shape) if shape else None)
    if pictures.is_picture(path):
        return pictures.read_pictures(path, None, size)
    with opened(path) as file:
        start = file.peek(8)
        if start.startswith(b"\x93NUMPY"):
            return Contents(arrays.read_array(file))
    if path.suffix.casefold() == ".bin" or start.startswith((b"\x80", b"(d")):
        return cifar.read_batches([path])
    if start.startswith(b"PK") and path.suffix.casefold() not in (".zip", ".xlsx"):
        return arrays.read_npz(path, split)
    if idx.is_idx(start):
        return idx.read_idx(path)
    raise InputError(
        "it is empty, damaged or of an unknown kind; expected .npy, .npz, .csv, IDX, a CIFAR-10 batch or a folder of "
        "images (unpack an archive first, and save a spreadsheet as CSV)"
    )


def _read_folder(folder: Path, split: str, limit: int | None, size: tuple[int, int] | None) -> Contents:
    entries = sorted(entry for entry in folder.iterdir() if not pictures.is_hidden(entry.name))

    def files(pattern: str) -> list[Path]:
        return [entry for entry in entries if re.fullmatch(pattern, entry.name.casefold()) and entry.is_file()]

    if batches := files({"train": r"data_batch_\d+", "test": "test_batch", "val": "val_batch"}[split] + r"(\.bin)?"):
        return cifar.read_batches(batches)
    if found := files(rf"(.*[-_])?({'|'.join(SPLITS[split])})[-_]images[-._]idx.*"):
        if len({entry.name.removesuffix(".gz") for entry in found}) > 1:
            raise InputError(f"it holds several sets of {split} images, such as {found[0].name}; name one of them")
        return idx.read_idx(found[0])
    subfolders = {entry.name.casefold(): entry for entry in entries if entry.is_dir()}
    if "raw" in subfolders and any(subfolders["raw"].glob("*idx3*")):  # as torchvision keeps MNIST
        return _read_folder(subfolders["raw"], split, limit, size)
    splits = {name: [each for each in SPLITS if {*re.split("[^a-z]+", name)} & {*SPLITS[each]}] for name in subfolders}
    if subfolders and all(splits.values()):
        if len(names := [name for name in subfolders if split in splits[name]]) != 1:
            raise InputError(f"it has no single {split} folder among {', '.join(subfolders)}; name one, or use --split")
        contents = pictures.read_pictures(subfolders[names[0]], limit, size)
        contents.notes.insert(0, f"folder {names[0]!r}")
        return contents
    return pictures.read_pictures(folder, limit, size)


def _arranged(
    contents: Contents,
    limit: int | None,
    shape: tuple[int, ...] | None,
    layout: str | None,
    size: tuple[int, int] | None,
    rescale: bool,
    may_stay_flat: bool,
) -> Images:
    pixels, notes = checked_images("images", contents.pixels, warn=False), contents.notes
    labels = None if contents.labels is None else _flat_labels(contents.labels, len(pixels))
    bits, chosen = bit_depth(pixels), balanced_subset(labels, len(pixels), limit)
    pixels, labels = unflattened(pixels[chosen], shape, may_stay_flat), None if labels is None else labels[chosen]
    layout = layout or (None if shape else contents.layout) or guess_layout(pixels.shape[1:])
    if contents.layout is None:
        notes.append("flat rows" if contents.pixels.ndim == 2 else f"stored with {LAYOUTS[layout]}")
    if bits:
        notes.append(f"{bits}-bit pixels divided by {2**bits - 1:,}")
    pixels = channels_first(pixels, layout)
    if size and pixels.ndim != 4:
        raise InputError(f"--resize needs images with two spatial axes, and these are {shape_text(pixels.shape[1:])}")
    check_extent((*pixels.shape[:2], *(size or pixels.shape[2:])), 8)
    images = np.array([pictures.resized(scaled(each, bits), size) for each in pixels]) if size else scaled(pixels, bits)
    if rescale and (peak := largest_magnitude(images)):
        images = images / peak
        notes.append(f"rescaled by {1 / peak:.3g}")
    sources = np.arange(len(contents.pixels)) if contents.sources is None else contents.sources
    return Images(images, labels, sources[chosen], f"{_summary(images, labels)} ({'; '.join(notes)})")


def _summary(images: np.ndarray, labels: np.ndarray | None) -> str:
    count = f"{len(images):,} image{'s' * (len(images) > 1)} of {shape_text(images.shape[1:])}"
    kinds = [] if labels is None else np.unique(labels).tolist()
    classes = f"{len(kinds):,} class{'es' * (len(kinds) > 1)} {shown(kinds)}" if kinds else "no labels"
    return f"{count}, values {images.min():.3g} to {images.max():.3g}, {classes}"


def _flat_labels(labels: np.ndarray, count: int) -> np.ndarray:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.shape != (count,) or labels.dtype.kind not in "biufSU":
        raise InputError(
            f"expected one label for each of its {count:,} images, got {labels.dtype} of shape {labels.shape}"
        )
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise InputError(f"the label of image {np.argmin(np.isfinite(labels))} is NaN or infinite; mend or remove it")
    whole = labels.dtype.kind in "iu" or (
        labels.dtype.kind == "f" and not (labels % 1).any() and abs(labels).max() < 2**53
    )
    return labels.astype(int) if whole else np.char.decode(labels) if labels.dtype.kind == "S" else labels
