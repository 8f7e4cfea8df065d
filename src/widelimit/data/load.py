"""One way in for every container of images."""

import codecs
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from widelimit.data import label_files
from widelimit.data.columns import as_numbers, checked_labels
from widelimit.data.containers import read_container
from widelimit.data.contents import SPLITS, Contents, Request, balanced_subset, check_extent, naming
from widelimit.data.labels import NUMBER, REGRESSION, numbers_of, task_of, warn_of_lookalikes
from widelimit.data.layout import LAYOUTS, bit_depth, channels_first, guess_layout, scaled, unflattened
from widelimit.data.pictures.stack import FEWER_OR_SMALLER, resized, scale_note
from widelimit.errors import InputError, counted, lengths, one_of, shown, whole_number
from widelimit.model.arrays import largest_magnitude
from widelimit.model.images import checked_images
from widelimit.model.shapes import shape_text
from widelimit.support.disk import PathLike, local_path

AUTO = "auto"
AUTO_POSITIONS = 64 * 64

ShapeCheck = Callable[[tuple[int, ...]], object]


@dataclass(frozen=True, eq=False, repr=False)
class Images:
    """What `load_images` read.

    Attributes:
        images: `(n, channels, *spatial)`.
        labels: `(n,)`, or None.
        sources: Each image's file name, or its position in the file, `(n,)`.
        summary: One line that says how the data was understood.
        groups: Each image's group, such as its patient, `(n,)`, or None.
        headings: The names of a table's columns of features, in their order in `images`. Empty for other data.
    """

    images: np.ndarray
    labels: np.ndarray | None
    sources: np.ndarray
    summary: str
    groups: np.ndarray | None = None
    headings: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"Images({_summary(self.images, self.labels)})"


class Loaded(NamedTuple):
    data: Images
    label_origin: str
    guessed_divisor: float | None  # of whole numbers whose depth the file does not state
    peak: float | None  # that `rescale` divided by
    headings: Sequence[str]  # of a table's pixels, with "" where there is none
    task: str | None  # that all the labels make it, if the few within the limit would pass for the other


def load_images(
    path: PathLike,
    *,
    split: str = "train",
    limit: int | None = None,
    shape: str | Sequence[int] | None = None,
    layout: str | None = None,
    resize: str | int | Sequence[int] | None = None,
    rescale: bool = False,
    label_column: str | int | Sequence[str | int] | None = None,
    labels: PathLike | None = None,
    encoding: str | None = None,
    groups: PathLike | None = None,
) -> Images:
    """Read a folder of pictures, a table, .npy, .npz, .mat, HDF5, Parquet, IDX or CIFAR batches.

    8-bit pixels are divided by 255 and 16-bit ones by 65,535; floats, and sets of zeros and ones, are left alone.

    Args:
        path: The file or folder. A file's kind follows from its content.
        split: "train", "test" or "val", where folders, files, arrays or a column hold several.
        limit: Take this many images, balanced over the classes.
        shape: That of one image in flat rows, such as "28x28", or "1x150" for a signal.
        layout: Where the channel axis is: "first", "last" or "none".
        resize: A side, or (height, width). With "auto", pictures take their median size, within 64x64 pixels' worth.
        rescale: Divide all images by their largest magnitude.
        label_column: A heading or an array's name, a number from 1, "first" or "last"; several, such as "1-10", for
            one-hot labels; or "none" to read no labels. It refers to `labels` if that is a table.
        labels: A file that holds a vector or a table. A table's rows are matched to pictures by name, if it has names.
        encoding: Of text that is not in UTF-8, UTF-16 or Windows-1252, such as "shift_jis".
        groups: What says which images belong together, as those of one patient do: the name of a column or an array
            in the data or in `labels`; a file, like `labels`; or "folders", for subfolders within the classes.

    Returns:
        An `Images` record, whose `images` are `(n, channels, *spatial)` and whose `labels` are `(n,)` or None.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> np.savez("pets.npz", images=np.zeros((2, 32, 32, 3), np.uint8), labels=["cat", "dog"])
    >>> data = wl.load_images("pets.npz", resize=8)
    >>> data.images.shape, data.labels.tolist()
    ((2, 3, 8, 8), ['cat', 'dog'])
    """
    reading = Reading(split, limit, shape, layout, resize, rescale, label_column, labels, encoding, groups)
    return reading.load(path).data


class Reading:
    """The arguments of `load_images`, checked."""

    def __init__(
        self,
        split: str,
        limit: int | None,
        shape: str | Sequence[int] | None,
        layout: str | None,
        resize: str | int | Sequence[int] | None,
        rescale: bool,
        label_column: str | int | Sequence[str | int] | None,
        labels: PathLike | None,
        encoding: str | None,
        groups: PathLike | None = None,
    ) -> None:
        if not isinstance(labels, str | os.PathLike | None):
            raise InputError(f"labels: expected the path of a file, got {shown(labels)}")
        if not isinstance(groups, str | os.PathLike | None):
            raise InputError(f"groups: expected a column's name, a file's path or 'folders', got {shown(groups)}")
        self._groups = groups
        if isinstance(label_column, list | tuple | range):
            label_column = ",".join(map(str, label_column))
        self._limit = None if limit is None else whole_number("limit", limit)
        self._layout = None if layout is None else one_of("layout", layout, LAYOUTS)
        self._rescale = rescale
        self._chooses_size = isinstance(resize, str) and resize.casefold() == AUTO
        self._label_file = None if labels is None else local_path(labels)
        self._request = Request(
            split=one_of("split", split, SPLITS),
            label_column=None if label_column is None else str(label_column),
            encoding=None if encoding is None else _codec(encoding),
            shape=None if shape is None else lengths("shape", shape),
            size=None if resize is None or self._chooses_size else picture_size(resize),
            groups=groups if isinstance(groups, str) else None,
            has_label_file=labels is not None,
        )

    def load(
        self,
        path: PathLike,
        needs_labels: bool = True,
        check_shape: ShapeCheck = lambda shape: None,
        headings: Sequence[str] = (),
    ) -> Loaded:
        """`check_shape` may refuse (n, channels, *spatial), and sees it before pictures are decoded.

        Without `needs_labels`, labels and groups that cannot be read are left out, and the summary says why.
        A table's columns are taken by the `headings`, which are those of an earlier table.
        """
        path = local_path(path)
        contents, request = self._read(path, headings)
        labels = groups = None
        with _excused("labels", path, contents, needs_labels), naming(self._label_file or path):
            if self._label_file:
                contents.labels = None  # the data's own must not stand in if the file fails
                contents.labels = label_files.read_label_file(self._label_file, request, contents)
        with _excused("groups", path, contents, needs_labels):
            self._find_groups(path, contents, request)
        rows = np.flatnonzero(~np.broadcast_to(contents.outside_split, len(contents.pixels)))
        with _excused("labels", path, contents, needs_labels), naming(self._label_file or path):
            if contents.labels and (self._label_file or not self._request.wants_no_labels):
                kept, found = _labelled(rows, contents.labels.read(rows), needs_labels, contents.notes)
                if found is not None and found.dtype.kind == "U" and (self._label_file or not contents.root):
                    _check_words(found, contents.notes)
                rows, labels = kept, found
        chosen = balanced_subset(labels, len(rows), self._limit)
        rows = rows[chosen]
        with _excused("groups", path, contents, needs_labels), naming("groups"):
            if contents.groups:
                groups = checked_labels(contents.groups.read(rows))
                count = counted(len(np.unique(groups)), "group", "groups")
                contents.notes.insert(0, f"{count} from {contents.groups.origin}")
        origin = contents.labels.origin if contents.labels else ""
        task = None
        if labels is not None:
            if task_of(labels[chosen]) != (of_all := task_of(labels)):
                task = of_all
            labels = labels[chosen]
            contents.notes.insert(0, f"labels from {origin}")
            if needs_labels:
                warn_of_lookalikes(np.unique(labels))
        with naming(path):
            images, divisor = self._images(contents, rows, check_shape)
        peak = float(largest_magnitude(images)) if self._rescale else None
        if peak:
            images = images / peak
            contents.notes.append(f"rescaled by {1 / peak:.3g}")
        sources = rows if contents.sources is None else contents.sources[rows]
        summary = f"{_summary(images, labels, task)} ({'; '.join(contents.notes)})"
        names = tuple(contents.headings) if any(contents.headings) else ()
        return Loaded(
            Images(images, labels, sources, summary, groups, names), origin, divisor, peak, contents.headings, task
        )

    def _read(self, path: Path, headings: Sequence[str]) -> tuple[Contents, Request]:
        """The contents, and the request for the file of labels. The label column belongs to one of the two."""
        with_column = replace(self._request, headings=headings)
        without = replace(with_column, label_column=None)
        with naming(self._label_file):
            are_in_table = self._label_file is not None and label_files.is_table(self._label_file)
        with naming(path):
            column_is_theirs = are_in_table or (self._label_file is not None and not label_files.is_table(path))
            column_is_theirs &= not self._request.wants_no_labels
            contents = read_container(path, without if column_is_theirs else with_column)
            if isinstance(contents.pixels, np.ndarray):
                checked_images("images", contents.pixels, check_layout=False)
            elif not len(contents.pixels):
                raise InputError("it holds no images")
        theirs = with_column if column_is_theirs else without
        if contents.groups and str(theirs.groups).isdecimal():  # a number means a column of one table only
            theirs = replace(theirs, groups=None)
        return contents, theirs

    def _find_groups(self, path: Path, contents: Contents, request: Request) -> None:
        """A name that is no column or array is that of a file."""
        if self._groups is None or contents.groups:
            return
        if not (file := local_path(self._groups)).is_file():
            raise InputError(
                f"groups: {shown(str(self._groups))} is no file, and no column or array of {path} or its labels; give "
                "one of those, or 'folders' for a folder of pictures"
            )
        with naming(file):
            contents.groups = label_files.read_group_file(file, request, contents)

    def _images(self, contents: Contents, rows: np.ndarray, check_shape: ShapeCheck) -> tuple[np.ndarray, float | None]:
        """The pixels, and their divisor if it had to be guessed."""
        if isinstance(contents.pixels, np.ndarray):
            are_first = rows[-1] == len(rows) - 1  # and then need no copy
            return self._from_array(contents, contents.pixels, slice(len(rows)) if are_first else rows, check_shape)
        if self._chooses_size:
            sizes = [contents.pixels.shape_of(index)[1:] for index in rows]
            contents.pixels.size = _common_size(sizes, contents.notes)
        check_shape((len(rows), *contents.pixels.shape_of(rows[0])))
        images, divisor = contents.pixels.decode(rows, contents.notes)
        return self._arranged(images, contents), divisor

    def _arranged(self, pixels: np.ndarray, contents: Contents) -> np.ndarray:
        """As (n, channels, *spatial)."""
        was_flat = pixels.ndim == 2
        pixels = unflattened(pixels, self._request.shape, may_stay_flat=not contents.headings)
        layout = self._layout or (None if self._request.shape else contents.layout) or guess_layout(pixels.shape[1:])
        if contents.layout is None:
            contents.notes.append("flat rows" if was_flat else f"stored with {LAYOUTS[layout]}")
        return channels_first(pixels, layout)

    def _from_array(
        self, contents: Contents, stored: np.ndarray, chosen: np.ndarray | slice, check_shape: ShapeCheck
    ) -> tuple[np.ndarray, float | None]:
        bits = bit_depth(stored)
        size = self._request.size
        pixels = self._arranged(stored[chosen], contents)
        if bits:
            contents.notes.append(scale_note(2**bits - 1))
        if self._chooses_size and pixels.ndim == 4:
            size = _common_size([pixels.shape[2:]], contents.notes)
            size = None if size == pixels.shape[2:] else size
        if size and pixels.ndim != 4:
            check_shape(pixels.shape)  # whose refusal may say more
            raise InputError(
                f"`resize=` needs images with two spatial axes, and these are {shape_text(pixels.shape[1:])}"
            )
        shape = (*pixels.shape[:2], *(size or pixels.shape[2:]))
        check_extent(shape, 8, FEWER_OR_SMALLER)
        check_shape(shape)
        images = np.array([resized(scaled(each, bits), size) for each in pixels]) if size else scaled(pixels, bits)
        are_pixels = bits and images.ndim > 2 and not contents.headings
        depth_is_stated = are_pixels and stored.dtype.kind == "u" and stored.itemsize <= 2
        is_guessed = stored.dtype.kind in "iu" and not depth_is_stated
        return images, (2**bits - 1 or 1) if is_guessed else None


@contextmanager
def _excused(what: str, path: Path, contents: Contents, is_needed: bool) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if is_needed:
            raise
        contents.notes.append(f"{what} left out: {str(error).removeprefix(f'{path}: ')}")


def _labelled(
    rows: np.ndarray, labels: np.ndarray, are_needed: bool, notes: list[str]
) -> tuple[np.ndarray, np.ndarray | None]:
    """Masked labels are missing. Those who need labels get the other rows, and others all rows and no labels."""
    if (missing := np.ma.getmaskarray(labels)).any():
        notes.append(f"{missing.sum():,} of {len(rows):,} rows have no label")
        if missing.all() or not are_needed:
            return rows, None
        notes[-1] += ", and are left out"
    return rows[~missing], checked_labels(np.asarray(labels)[~missing])


def _check_words(labels: np.ndarray, notes: list[str]) -> None:
    """A few words among measurements must not turn every number into a class."""
    is_word = np.array([not NUMBER.fullmatch(label) for label in labels.tolist()])
    if is_word.any() and not is_word.all():
        word, numbers = shown(str(labels[is_word][0])), as_numbers(labels[~is_word].tolist())
        if is_word.mean() < 0.1 and numbers is not None and task_of(numbers) == REGRESSION:
            raise InputError(f"the labels are measurements, but one is {word}; mend or remove it")
        notes.append(f"the labels mix numbers with words such as {word}, so all are read as text")


def stated_shape(shape: str | Sequence[int], layout: str | None, resize: str | None) -> tuple[int, ...]:
    """That of one image as those arguments would make it, with the channels first."""
    stored = lengths("shape", shape)
    check_extent((1, *stored), remedy="give a smaller `shape=`, as `resize=` would make it")
    layout = one_of("layout", layout, LAYOUTS) if layout else guess_layout(stored)
    channels, *spatial = channels_first(np.broadcast_to(0, (1, *stored)), layout).shape[1:]
    if not resize or len(spatial) != 2:
        return channels, *spatial
    return channels, *(_common_size([spatial], []) if resize == AUTO else picture_size(resize))


def picture_size(resize: str | int | Sequence[int]) -> tuple[int, int]:
    size = lengths("resize", resize)
    if len(size) not in (1, 2):
        raise InputError(f"resize: expected a side, or a height and a width, got {shape_text(size)}")
    with naming("resize"):
        check_extent((1, size[0], size[-1]), remedy="choose a smaller size")
    return size[0], size[-1]


def _common_size(sizes: Sequence[Sequence[int]], notes: list[str]) -> tuple[int, int]:
    """The median height and width, shrunk in proportion if they make too many positions."""
    middle = np.median(sizes, axis=0)
    factor = min(math.sqrt(AUTO_POSITIONS / middle.prod()), 1)
    height, width = (max(int(length * factor + 1e-9), 1) for length in middle)
    if (np.array(sizes) != (height, width)).any():
        notes.append(f"resized to {height}x{width}")
    return height, width


def _codec(encoding: str) -> str:
    try:
        b"".decode(name := codecs.lookup(encoding).name)
    except (LookupError, TypeError, ValueError):
        raise InputError(f"encoding: {shown(encoding)} is unknown; try utf-8, shift_jis, gbk or cp1251") from None
    return name


def _summary(images: np.ndarray, labels: np.ndarray | None, task: str | None = None) -> str:
    count = f"{counted(len(images), 'image', 'images')} of {shape_text(images.shape[1:])}"
    kinds = [] if labels is None else np.unique(labels).tolist()
    classes = f"{counted(len(kinds), 'class', 'classes')} {shown(kinds)}" if kinds else "no labels"
    if labels is not None and (task or task_of(labels)) == REGRESSION and (numbers := numbers_of(labels)) is not None:
        classes = f"{len(kinds):,} different numbers from {numbers.min():.4g} to {numbers.max():.4g} as labels"
    return f"{count}, values {images.min():.3g} to {images.max():.3g}, {classes}"
