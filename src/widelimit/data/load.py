"""One way in for every container of images."""

import codecs
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from widelimit.data import label_files
from widelimit.data.columns import Labelled, check_words, checked_labels, labelled_rows
from widelimit.data.containers import read_container
from widelimit.data.contents import SPLITS, Contents, Request, naming
from widelimit.data.items import described, peak_of, scaled
from widelimit.data.labels import REGRESSION, numbers_of, task_of, warn_of_lookalikes
from widelimit.data.layout import AUTO, LAYOUTS, MEDIAN, ShapeCheck, images_of, picture_size
from widelimit.errors import InputError, counted, lengths, one_of, shown, whole_number
from widelimit.model.images import checked_images
from widelimit.support.disk import PathLike, local_path
from widelimit.support.progress import showing


@dataclass(frozen=True, eq=False, repr=False)
class Images:
    """What `load_images` read.

    Attributes:
        images: An array `(n, channels, *spatial)`, or `(n, columns)` for a table of numbers. Signals of unequal length
            are a list of arrays `(channels, length)`, and a table with categories or gaps is a pandas DataFrame.
        labels: `(n,)`, `(n, targets)` for several targets, or None.
        sources: Each image's file name, or its position in the file, `(n,)`.
        summary: One line that says how the data was understood.
        groups: Each image's group, such as its patient, `(n,)`, or None.
        headings: The names of a table's columns of features, in their order in `images`. Empty for other data.
    """

    images: Any
    labels: np.ndarray | None
    sources: np.ndarray
    summary: str
    groups: np.ndarray | None = None
    headings: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"Images({_summary(self.images, self.labels)})"


class Loaded(NamedTuple):
    data: Images
    labelled: Labelled | None  # `data` has the labels only if every item has one
    label_origin: str
    guessed_divisor: float | None  # of whole numbers whose depth the file does not state
    peak: float | None  # that `rescale` divided by
    headings: Sequence[str]  # of a table's pixels, with "" where there is none
    task: str | None  # that all the labels make it, if the few within the limit would pass for the other
    rate: int | None = None  # of sounds, in samples a second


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
    progress: bool | None = None,
) -> Images:
    """Read a folder of pictures or WAV, a table, .ts, ARFF, .npy, .npz, .mat, HDF5, Parquet, IDX or CIFAR batches.

    8-bit pixels are divided by 255 and 16-bit ones by 65,535; floats, and sets of zeros and ones, are left alone.
    Named columns are features, and keep their units.

    Args:
        path: The file or folder. A file's kind follows from its content.
        split: "train", "test" or "val", where folders, files, arrays or a column hold several.
        limit: Take this many images, balanced over the classes.
        shape: That of one image in flat rows, such as "28x28", or "1x150" for a signal.
        layout: Where the channel axis is: "first", "last" or "none".
        resize: A side, or (height, width). With "auto", pictures take their median size, within 64x64 pixels' worth.
            With "median" they may be as large as 512x512, as far as the set then stays within about 0.8 GB.
        rescale: Divide all images by their largest magnitude.
        label_column: A heading or an array's name, a number from 1, "first" or "last"; several, such as "a,b" or
            "1-10", for one-hot labels or several targets; or "none". It refers to `labels` if that is a table.
        labels: A file that holds a vector or a table. A table's rows are matched to pictures by name, if it has names.
        encoding: Of text that is not in UTF-8, UTF-16 or Windows-1252, such as "shift_jis".
        groups: What says which images belong together, as those of one patient do: the name of a column or an array
            in the data or in `labels`; a file, like `labels`; or "folders", for subfolders within the classes.
        progress: True shows it, and False hides it. By default, long work shows it in a terminal or a notebook.

    Returns:
        An `Images` record, with `images`, `labels` and a `summary` of how the data was understood.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> np.savez("pets.npz", images=np.zeros((2, 32, 32, 3), np.uint8), labels=["cat", "dog"])
    >>> data = wl.load_images("pets.npz", resize=8)
    >>> data.images.shape, data.labels.tolist()
    ((2, 3, 8, 8), ['cat', 'dog'])
    """
    reading = Reading(split, limit, shape, layout, resize, rescale, label_column, labels, encoding, groups)
    with showing(progress):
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
        self._rescale = rescale
        chooses_size = next((rule for rule in (AUTO, MEDIAN) if str(resize).casefold() == rule), "")
        self._label_file = None if labels is None else local_path(labels)
        self._request = Request(
            split=one_of("split", split, SPLITS),
            label_column=None if label_column is None else str(label_column),
            encoding=None if encoding is None else _codec(encoding),
            shape=None if shape is None else lengths("shape", shape),
            layout=None if layout is None else one_of("layout", layout, LAYOUTS),
            size=None if resize is None or chooses_size else picture_size(resize),
            chooses_size=chooses_size,
            groups=groups if isinstance(groups, str) else None,
            has_label_file=labels is not None,
        )

    def load(
        self,
        path: PathLike,
        needs_labels: bool = True,
        check_shape: ShapeCheck = lambda shape: None,
        headings: Sequence[str] = (),
        text_columns: Sequence[str] = (),
        rate: int | None = None,
    ) -> Loaded:
        """`check_shape` may refuse (n, channels, *spatial), and sees it before pictures are decoded.

        Without `needs_labels`, labels and groups that cannot be read are left out, and the summary says why.
        A table's columns are taken by the `headings`, which are those of an earlier table, and its `text_columns` are
        read as text. Sounds are brought to the `rate`.
        """
        path = local_path(path)
        contents, request = self._read(
            path, replace(self._request, headings=headings, text_columns=text_columns, rate=rate)
        )
        labelled = labels = groups = None
        with _excused("labels", path, contents, needs_labels), naming(self._label_file or path):
            if self._label_file:
                contents.labels = None  # the data's own must not stand in if the file fails
                contents.labels = label_files.read_label_file(self._label_file, request, contents)
        with _excused("groups", path, contents, needs_labels):
            self._find_groups(path, contents, request)
        rows = np.flatnonzero(~np.broadcast_to(contents.outside_split, len(contents.pixels)))
        with _excused("labels", path, contents, needs_labels), naming(self._label_file or path):
            if contents.labels and (self._label_file or not self._request.wants_no_labels):
                found = labelled_rows(rows, contents.labels.read(rows), needs_labels, contents.notes)
                if found and found.labels.dtype.kind == "U" and (self._label_file or not contents.root):
                    check_words(found.labels, contents.notes)
                labelled = found
        if labelled and (needs_labels or len(labelled.rows) == len(rows)):
            rows, labels = labelled
        chosen = _balanced_subset(labels, len(rows), self._limit)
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
            if needs_labels:
                warn_of_lookalikes(np.unique(labels))
        if labelled := labelled and labelled.among(rows):
            contents.notes.insert(0, f"labels from {origin}")
        with naming(path):
            images, divisor = images_of(contents, rows, self._request, check_shape)
        peak = peak_of(images) if self._rescale else None
        if peak:
            images = scaled(images, lambda values: values / peak)
            contents.notes.append(f"rescaled by {1 / peak:.3g}")
        sources = rows if contents.sources is None else contents.sources[rows]
        summary = f"{_summary(images, labels, task)} ({'; '.join(contents.notes)})"
        names = tuple(contents.headings) if any(contents.headings) else ()
        data = Images(images, labels, sources, summary, groups, names)
        return Loaded(data, labelled, origin, divisor, peak, contents.headings, task, contents.rate)

    def _read(self, path: Path, with_column: Request) -> tuple[Contents, Request]:
        """The contents, and the request for the file of labels. The label column belongs to one of the two."""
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
        plain = replace(request, label_column=None, groups=None)
        with naming(file):
            contents.groups = label_files.read_label_file(file, plain, contents, "groups")


@contextmanager
def _excused(what: str, path: Path, contents: Contents, is_needed: bool) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if is_needed:
            raise
        contents.notes.append(f"{what} left out: {str(error).removeprefix(f'{path}: ')}")


def _balanced_subset(labels: np.ndarray | None, count: int, limit: int | None) -> np.ndarray | slice:
    """The first images of each class in equal numbers, as far as the classes last, in their own order."""
    if labels is None or labels.ndim > 1 or limit is None or limit >= count:
        return slice(limit)
    order = np.argsort(labels, kind="stable")
    ranks = np.empty(count, int)
    ranks[order] = np.arange(count) - np.searchsorted(labels[order], labels[order])
    return np.sort(np.argsort(ranks, kind="stable")[:limit])


def _codec(encoding: str) -> str:
    try:
        b"".decode(name := codecs.lookup(encoding).name)
    except (LookupError, TypeError, ValueError):
        raise InputError(f"encoding: {shown(encoding)} is unknown; try utf-8, shift_jis, gbk or cp1251") from None
    return name


def _summary(images: Any, labels: np.ndarray | None, task: str | None = None) -> str:
    if labels is not None and labels.ndim > 1:
        return f"{described(images)}, {labels.shape[1]:,} targets"
    kinds = [] if labels is None else np.unique(labels).tolist()
    classes = f"{counted(len(kinds), 'class', 'classes')} {shown(kinds)}" if kinds else "no labels"
    if labels is not None and (task or task_of(labels)) == REGRESSION and (numbers := numbers_of(labels)) is not None:
        classes = f"{len(kinds):,} different numbers from {numbers.min():.4g} to {numbers.max():.4g} as labels"
    return f"{described(images)}, {classes}"
