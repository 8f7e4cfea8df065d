"""Files of named arrays (.npz, .mat and HDF5): which array is what."""

import re
import zipfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np

from widelimit.data.columns import label_vector
from widelimit.data.contents import SPLITS, Contents, Request, vector_annotation
from widelimit.data.npy import read_npy
from widelimit.data.sheets import FILE_NAMES, id_key, is_id
from widelimit.data.splits import SPLIT_NAMES, rows_of_split, splits_in, splits_of_rows
from widelimit.errors import InputError, shown

IMAGE_KEYS = ("images", "x", "data", "image", "imgs", "features", "inputs", "arr0", "img", "fea")
LABEL_KEYS = ("labels", "y", "label", "target", "targets", "arr1", "finelabels", "gnd", "ans")

Arrays = dict[str, Callable[[], np.ndarray]]  # only those that are wanted are read


class Archive:
    """Its attributes are the names of arrays, or None."""

    def __init__(self, arrays: Arrays, request: Request) -> None:
        self.arrays = arrays
        self._request = request
        self._free = list(arrays)
        words = SPLITS[request.split]
        is_split = self._find(IMAGE_KEYS, words) or (self._find(LABEL_KEYS, words) and not self._find(IMAGE_KEYS, ()))
        self._words = words if is_split else ()
        self.groups = self.claim(request.groups)
        chosen = self.claim(request.label_column)
        is_a_tables = bool(request.headings)  # the column was that of the training table
        self._column = None if chosen or request.wants_no_labels or is_a_tables else request.label_column
        self.labels = chosen or self.claim(*LABEL_KEYS)
        self.images = self.claim(*IMAGE_KEYS)
        self.files = self.claim(*FILE_NAMES)
        self.splits = self.claim(*SPLIT_NAMES)
        self.only = next(iter(arrays)) if len(arrays) == 1 else None

    def claim(self, *keys: str | None) -> str | None:
        """The array of the first of these names that there is, which then has no other job."""
        spellings = [_spelling(key) or key for key in keys if key]
        name = keys[0] if len(keys) == 1 and keys[0] in self._free and not self._words else None  # Y, and not y
        name = name or self._find(spellings, self._words) or (self._find(spellings, ()) if len(keys) == 1 else None)
        self._free = [other for other in self._free if other != name]
        return name

    def _find(self, keys: Iterable[str], words: tuple[str, ...]) -> str | None:
        """By its whole name, or failing that without groups that name no split, as in mnist/images."""
        forms = [form for key in keys for word in words for form in (key + word, word + key)] or keys
        whole = {name: _spelling(name) or name for name in self._free}
        last = {
            name: _spelling(base) or base for name in whole if not splits_in(name) and (base := name.split("/")[-1])
        }
        for form in forms:
            found = [name for name in whole if whole[name] == form] or [name for name in last if last[name] == form]
            if len(found) > 1:
                raise InputError(
                    f"its arrays {shown(found)} are named alike; keep one, or join them and add an array for `groups=`"
                )
            if found:
                return found[0]
        return None

    def ids(self) -> dict[str, str]:
        """The arrays that name the images, such as files, id or train/sample_id, by `id_key`."""
        found = {"file": self.files} if self.files else {}
        own_split = rf"(?i)(?<![a-z])({'|'.join(SPLITS[self._request.split])})(?![a-z])"
        for name in filter(None, [*self._free, self.groups]):
            heading = re.sub(own_split, "", name.split("/")[-1]).strip("_- ")
            if heading and is_id(heading) and {*splits_in(name)} <= {self._request.split}:
                found.setdefault(id_key(heading), name)
        return found

    def pixels(self) -> np.ndarray:
        if name := self.images or self.only:
            return self.arrays[name]()
        splits = [split for split, words in SPLITS.items() if self._find(IMAGE_KEYS, words)]
        remedy = f"choose `split=` as {' or '.join(splits)}" if splits else "save them as images=... and labels=..."
        raise InputError(f"found no {self._request.split} images among its arrays ({self.listed()}); {remedy}")

    def contents(self, pixels: np.ndarray | None = None) -> Contents:
        contents = Contents(self.pixels() if pixels is None else pixels, notes=[f"array {self.images or self.only!r}"])
        count = len(contents.pixels)
        contents.ids = {key: partial(self.texts, name) for key, name in self.ids().items()}
        if self.labels and not self.only:
            contents.labels = vector_annotation(f"array {self.labels!r}", partial(self.vector, self.labels), count)
        if self.groups:
            contents.groups = vector_annotation(f"array {self.groups!r}", partial(self.vector, self.groups), count)
        cells = self.texts(self.splits) if self.splits else []
        if len(cells) == count and (splits := splits_of_rows(str(self.splits).split("/")[-1].casefold(), cells)):
            contents.outside_split |= ~rows_of_split(splits, self._request.split, contents.notes)
        elif self.splits:
            self._free.append(self.splits)
        if self._free and not self.only:
            hint = "" if self.labels else "; `label_column=` can name one as the labels"
            contents.notes.append(f"arrays {shown(self._free)} left out{hint}")
        return contents

    def vector(self, name: str) -> np.ndarray:
        values = self.arrays[name]()
        column = None if name == self.groups else self._column
        if (values.ndim == 1 or 1 in values.shape) and column not in (None, "1", "first", "last"):
            raise InputError(f"`label_column=` finds no array {column!r}; give one of {self.listed()}")
        return label_vector(values, column)

    def texts(self, name: str) -> list[str]:
        return np.asarray(self.arrays[name]()).astype(str).ravel().tolist()

    def listed(self) -> str:
        return ", ".join([*self.arrays][:20]) or "none"


def _spelling(name: str) -> str:
    """The same for x_train, X-Train and dataset/x/train_set. In images/set, the set is an array of its own."""
    return re.sub(r"dataset|(?<![a-z])set(?![a-z])(?<!/set$)|[\W_]", "", name.casefold())


def npz_arrays(path: Path) -> Arrays:
    def read(member: str) -> np.ndarray:
        with zipfile.ZipFile(path) as archive, archive.open(member) as file:
            return read_npy(file)

    with zipfile.ZipFile(path) as archive:
        members = archive.namelist()
    arrays: Arrays = {name.removesuffix(".npy"): partial(read, name) for name in members if name.endswith(".npy")}
    if members and not arrays:
        raise InputError("it is an archive without arrays; unpack it, or save a spreadsheet as CSV and tensors as .npz")
    return arrays


def from_text(rows: list[str]) -> np.ndarray:
    """MATLAB pads rows of text with spaces, and a single row is a vector of characters."""
    return np.array(list(rows[0]) if len(rows) == 1 else [row.rstrip() for row in rows], str)


def from_cells(name: str, cells: Iterable[np.ndarray]) -> np.ndarray:
    """A MATLAB cell array of single numbers or texts."""
    items = []
    for cell in cells:
        is_text = cell.dtype == "U1" or (cell.dtype.kind == "U" and not cell.size)
        if not is_text and cell.size != 1:
            raise InputError(f"its variable {name} is a cell array; make it one array, as with cat(4, {name}{{:}})")
        items.append("".join(cell.tolist()).rstrip() if is_text else cell.item())
    return np.array(items)


def unread_object(name: str) -> InputError:
    return InputError(
        f"its variable {name} is empty, or a MATLAB string, categorical, table, struct array or sparse matrix that is "
        "not read; save it by way of cellstr, double, table2array or full"
    )
