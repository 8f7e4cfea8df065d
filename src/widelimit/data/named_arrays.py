"""Files of named arrays: .npz, and by way of it .mat and HDF5."""

import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np

from widelimit.data.columns import label_vector
from widelimit.data.contents import SPLITS, Contents, Request, read_array
from widelimit.errors import InputError, warn

IMAGE_KEYS = ("images", "x", "data", "image", "imgs", "features", "inputs", "arr0", "img", "fea")
LABEL_KEYS = ("labels", "y", "label", "target", "targets", "arr1", "finelabels", "gnd", "ans")
FILE_KEYS = ("files", "filenames", "paths", "file", "filename", "path")
SPLIT_WORDS = re.compile("|".join(word for words in SPLITS.values() for word in words))


class Names:
    """Says which of a file's arrays are wanted."""

    def __init__(self, names: Iterable[str], request: Request) -> None:
        self.all = list(names)
        self._by_spelling = {_spelling(name): name for name in self.all}
        for name in self.all:  # a group that is no split, as in mnist/images, says nothing
            if not SPLIT_WORDS.search(name.casefold()):
                self._by_spelling.setdefault(_spelling(name.rpartition("/")[2]), name)
        split = SPLITS[request.split]
        is_split = self._find(IMAGE_KEYS, split) or (self._find(LABEL_KEYS, split) and not self._find(IMAGE_KEYS, ()))
        words = split if is_split else ()
        self.only = self.all[0] if len(self.all) == 1 else None
        self.images = self._find(IMAGE_KEYS, words) or self.only
        chosen = _spelling(request.label_column or "")
        by_choice = (self._find([chosen], words) or self._find([chosen], ())) if chosen else None
        self.labels = by_choice or self._find(LABEL_KEYS, words)
        self.files = self._find(FILE_KEYS, words)
        self.column = None if by_choice else request.label_column

    def splits(self) -> list[str]:
        return [split for split, words in SPLITS.items() if self._find(IMAGE_KEYS, words)]

    def _find(self, keys: Iterable[str], split_words: tuple[str, ...]) -> str | None:
        forms = [form for key in keys for word in split_words for form in (key + word, word + key)]
        return next((self._by_spelling[form] for form in forms or keys if form in self._by_spelling), None)


def _spelling(name: str) -> str:
    """The same for x_train, X-Train and dataset/x/train_set."""
    return re.sub(r"dataset|(?<![a-z])set(?![a-z])|[\W_]", "", name.casefold())


class Archive:
    """An .npz file. Only the arrays that are asked for are read."""

    def __init__(self, file: Path | IO[bytes], request: Request) -> None:
        self._file = file
        with zipfile.ZipFile(file) as archive:
            members = archive.namelist()
        self.names = Names([name.removesuffix(".npy") for name in members if name.endswith(".npy")], request)
        if members and not self.names.all:
            raise InputError("it is an archive without arrays; unpack it first, or save a spreadsheet as CSV")
        self._split = request.split

    def images(self) -> Contents:
        names = self.names
        if names.images is None:
            splits = names.splits()
            remedy = f"choose `split=` as {' or '.join(splits)}" if splits else "save them as images=... and labels=..."
            raise InputError(f"found no {self._split} images among its arrays ({self._listed()}); {remedy}")
        contents = Contents(self.read(names.images), notes=[f"array {names.images!r}"])
        if names.labels not in (None, names.images):
            contents.read_labels = self.labels
            contents.label_origin = f"array {names.labels!r}"
        elif others := [name for name in names.all if name != names.images]:
            contents.notes.append(f"{', '.join(others)} left out; `label_column=` can name one as the labels")
        return contents

    def labels(self) -> np.ndarray:
        if (name := self.names.labels or self.names.only) is None:
            raise InputError(f"found no labels among its arrays ({self._listed()}); name one with `label_column=`")
        labels = self.read(name)
        if labels.ndim == 1 and self.names.column not in (None, "1", "first", "last"):
            warn(f"`label_column=` names no array of {self._listed()}, so the labels are {name!r}")
        return label_vector(labels, self.names.column)

    def read(self, name: str) -> np.ndarray:
        with zipfile.ZipFile(self._file) as archive, archive.open(f"{name}.npy") as member:
            return read_array(member)

    def _listed(self) -> str:
        return ", ".join(self.names.all) or "none"
