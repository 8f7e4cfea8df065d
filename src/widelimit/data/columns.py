"""How the columns that hold labels are named, and how their values become one label for each image."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widelimit.data.labels import NUMBER, REGRESSION, composed, task_of
from widelimit.errors import InputError, shown

MAX_LABEL_LENGTH = 1000
MISSING = re.compile(r"nan|n/?a|null|none|[-+]?inf(inity)?|#.+[!?]|#n/a|[-?]", re.IGNORECASE)
GAP = re.compile(r"|nan|#?n/?a|<na>|null|\?", re.IGNORECASE)  # among words, where "none" or "-" may be a category

Headings = Sequence[str | None]  # None where a table has no header


def named_columns(headings: Headings, wanted: str) -> list[int]:
    """A heading, a number from 1, "first", "last" or "none"; or for several columns, a range or a list of those."""
    places = {str(i + 1): i for i in range(len(headings))} | {"first": 0, "last": len(headings) - 1}
    places |= {composed(heading).casefold(): i for i, heading in enumerate(headings) if heading}
    key = composed(wanted).strip().casefold()
    if key in places:
        return [places[key]]
    if key == "none":
        return []
    parts = [part.strip() for part in key.split(",")]
    if all(part in places for part in parts):
        return [places[part] for part in parts]
    start, _, end = key.partition("-")
    if start in places and end in places and places[start] < places[end]:
        return list(range(places[start], places[end] + 1))
    known = f" ({shown([heading for heading in headings if heading])})" if any(headings) else ""
    raise InputError(
        f"`label_column=` finds no column {wanted!r}; give a heading{known}, a number from 1 to {len(headings)}, "
        "first, last, none, or several columns, such as a,b or 1-10"
    )


def is_one_hot(values: np.ndarray) -> bool:
    return values.dtype.kind in "biuf" and bool(np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all())


def from_columns(values: np.ndarray, headings: Headings, are_chosen: bool) -> np.ndarray:
    """Columns that the user chose are several targets, unless they hold only zeros and ones."""
    if not are_chosen or values.dtype.kind not in "iuf" or np.isin(values, (0, 1)).all():
        return _from_one_hot(values, headings)
    if len(unfit := np.flatnonzero(~np.isfinite(values).all(0))):
        raise InputError(
            f"several targets must all be numbers, and {headings[unfit[0]] or int(unfit[0]) + 1!r} holds something "
            "else; mend it, or give `label_column=` one column"
        )
    return values.astype(float)


def _from_one_hot(values: np.ndarray, headings: Headings) -> np.ndarray:
    """The heading of each row's 1; or its number, where the headings are numbered or absent."""
    if not is_one_hot(values):
        names = f" {shown(list(headings))}" if any(headings) else ""
        raise InputError(
            f"its {len(headings)} columns{names} could each be the labels, and are not one-hot; choose one with "
            "`label_column=`, or none"
        )
    hot = values.argmax(1)
    numbered = [re.fullmatch(r"(\D*)(\d{1,9})", heading or "") for heading in headings]
    if all(numbered) and len({match[1] for match in numbered if match}) == 1:
        return np.array([int(match[2]) for match in numbered if match])[hot]
    return np.array(headings)[hot] if all(headings) else hot


def label_vector(labels: np.ndarray, wanted: str | None) -> np.ndarray:
    """From a vector, a single row or column, one-hot rows, or the wanted column of a matrix."""
    if labels.ndim != 2:
        return labels
    if 1 in labels.shape and not (labels.shape[1] > 1 and is_one_hot(labels)):
        return labels.ravel()
    if wanted is None and not is_one_hot(labels) and is_one_hot(labels.T):  # as MATLAB keeps them
        labels = labels.T
    if wanted is not None:
        labels = labels[:, named_columns([None] * labels.shape[1], wanted)]
    return labels[:, 0] if labels.shape[1] == 1 else from_columns(labels, [None] * labels.shape[1], wanted is not None)


def checked_labels(labels: np.ndarray) -> np.ndarray:
    """Whole numbers become integers, and text takes one spelling of its accents."""
    if labels.ndim == 2 and labels.dtype.kind == "f":  # several targets
        return labels
    if labels.ndim != 1 or labels.dtype.kind not in "biufSU":
        raise InputError(f"expected a number or a name for each image, got {labels.dtype} of shape {labels.shape}")
    if labels.dtype.kind in "SU":
        texts = np.char.decode(labels) if labels.dtype.kind == "S" else labels
        return np.array([composed(text) for text in texts.tolist()])
    if labels.dtype.kind == "f":
        if not np.isfinite(labels).all():
            raise InputError(
                f"the label of image {np.argmin(np.isfinite(labels))} is NaN or infinite; mend or remove it"
            )
        if (labels % 1).any() or abs(labels).max() >= 2**53:
            return labels
    return labels if labels.dtype.kind == "b" else labels.astype(int)


class Labelled(NamedTuple):
    """Those of the items that have a label."""

    rows: np.ndarray  # in ascending order
    labels: np.ndarray

    def among(self, rows: np.ndarray) -> "Labelled | None":
        """With each row's place in those, which ascend too. None if none of them has a label."""
        is_kept = np.isin(self.rows, rows)
        return Labelled(np.searchsorted(rows, self.rows[is_kept]), self.labels[is_kept]) if is_kept.any() else None

    def column(self, count: int) -> np.ndarray:
        """For a table of all the `count` items, with "" for the others."""
        if len(self.rows) == count:
            return self.labels
        cells = np.full((count, *self.labels.shape[1:]), "", object)
        cells[self.rows] = self.labels
        return cells


def labelled_rows(rows: np.ndarray, labels: np.ndarray, are_needed: bool, notes: list[str]) -> Labelled | None:
    """Masked labels are missing."""
    if (missing := np.ma.getmaskarray(labels).reshape(len(rows), -1).any(1)).any():
        notes.append(f"{missing.sum():,} of {len(rows):,} rows have no label")
        if missing.all():
            return None
        notes[-1] += ", and are left out" if are_needed else ", and so count in no score"
    return Labelled(rows[~missing], checked_labels(np.asarray(labels)[~missing]))


def check_words(labels: np.ndarray, notes: list[str]) -> None:
    """A few words among measurements must not turn every number into a class."""
    is_word = np.array([not NUMBER.fullmatch(label) for label in labels.tolist()])
    if is_word.any() and not is_word.all():
        word, numbers = shown(str(labels[is_word][0])), as_numbers(labels[~is_word].tolist())
        if is_word.mean() < 0.1 and numbers is not None and task_of(numbers) == REGRESSION:
            raise InputError(f"the labels are measurements, but one is {word}; mend or remove it")
        notes.append(f"the labels mix numbers with words such as {word}, so all are read as text")


def labels_from_text(cells: list[str], lines: Sequence[int], column: int) -> np.ndarray:
    """Whole numbers where all are such, and otherwise text."""
    for cell, line in zip(cells, lines):
        if not cell or len(cell) > MAX_LABEL_LENGTH:
            raise InputError(f"line {line}, column {column + 1}: expected a label, got {shown(cell)}")
    numeric = {cell for cell in set(cells) if NUMBER.fullmatch(cell)}
    if numeric and (missing := next(filter(MISSING.fullmatch, cells), None)):
        raise InputError(f"line {lines[cells.index(missing)]}: its label is missing ({missing!r}); mend or remove it")
    numbers = as_numbers(cells)
    if numbers is not None and (np.abs(numbers) < 2**53).all() and not (numbers % 1).any():
        return numbers.astype(int)
    return np.array(cells)


def as_targets(labels: np.ndarray) -> np.ndarray:
    """Fractions become floats, unless that would merge some."""
    numbers = as_numbers(labels.tolist()) if labels.dtype.kind == "U" else None
    return labels if numbers is None or len(set(numbers)) < len(set(labels)) else numbers


def as_numbers(cells: Sequence[str]) -> np.ndarray | None:
    """None if one is no number, or is a code with zeros in front."""
    if all(NUMBER.fullmatch(cell) and not re.match(r"[-+]?0\d", cell) for cell in set(cells)):
        return np.array([float(cell.replace(",", ".")) for cell in cells])
    return None
