"""The words that name a split, and the column or array that gives each row's."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from widelimit.data.contents import SPLITS
from widelimit.errors import InputError, shown

FLAGS = {"is_train": ("train", "test"), "is_test": ("test", "train"), "is_valid": ("val", "train")}  # true, false
AMBIGUOUS = ("usage", "subset", "set")
SPLIT_NAMES = ("split", "partition", *AMBIGUOUS, *FLAGS)


def split_named(word: str) -> str | None:
    """The split for which this is one of the usual names."""
    return next((split for split, words in SPLITS.items() if word.casefold() in words), None)


def splits_in(text: str) -> list[str]:
    """Those that its words name, as in train-00.parquet or PublicTest."""
    words = re.findall("t10k|[A-Z]?[a-z]+|[A-Z]+", unicodedata.normalize("NFKC", text))
    return list(filter(None, map(split_named, words)))


def splits_of_rows(name: str, cells: Sequence[str]) -> list[str] | None:
    """A cell that names no split stays. None if the column is about something else, as one named usage may be."""
    truths = dict(zip(("true", "false", "1", "0"), 2 * FLAGS.get(name, ())))
    meanings = {cell: truths.get(cell.casefold()) or (*splits_in(cell), cell)[0] for cell in set(cells)}
    splits = [meanings[cell] for cell in cells]
    named, others = {*splits} & {*SPLITS}, {*splits} - {*SPLITS}
    if name in AMBIGUOUS and others:
        if len(named) > 1:
            raise InputError(
                f"its {name!r} holds {shown(sorted(others))} beside the names of splits; rename it split to choose "
                "rows by it, or anything else to keep them all"
            )
        return None
    if name == "is_valid" and splits.count("val") > splits.count("train") > 0:
        raise InputError(
            f"its 'is_valid' is true in {splits.count('val'):,} of {len(splits):,} rows, so it may mark sound rows and "
            "not those for validation; remove it, or replace it by a column split of train and val"
        )
    if named:
        return splits
    if name in ("split", "partition"):
        raise InputError(f"its {name!r} holds {shown(sorted(meanings))}; write train, test or val there, or rename it")
    return None


def rows_of_split(splits: Sequence[str], split: str, notes: list[str]) -> np.ndarray:
    """A mask. A file that holds one split only is read whole, like one that names none."""
    present = sorted(set(splits))
    split = present[0] if len(present) == 1 else split
    if split not in present:
        raise InputError(f"its rows are of the splits {shown(present)}; give `split=`, or write {split} in some")
    notes.append(f"the {split} split, {splits.count(split):,} of {len(splits):,} rows from {shown(present)}")
    return np.array(splits) == split
