"""CSV files with one image in each row, as Kaggle, pandas and spreadsheets save them."""

import math
import re
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

from widelimit.data.contents import Contents, check_extent
from widelimit.data.csv_text import NUMBER, SAMPLE_ROWS, Line, cells_of, find_table
from widelimit.errors import InputError, shown

LABEL_NAMES = ("label", "labels", "class", "target", "y", "category", "digit")
INDEX_NAMES = ("", "id", "index", "unnamed: 0", "imageid", "image_id", "file", "filename", "path")
MOST_NUMERIC_CLASSES = 100  # for a column without a name to pass as labels
MAX_LABEL_LENGTH = 1000
GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
MISSING = re.compile(r"nan|n/?a|null|none|[-+]?inf(inity)?|#.+[!?]|#n/a|[-?]", re.IGNORECASE)


class MissingColumn(InputError):
    """The column that was named for the labels is not there."""


def read_csv(path: Path, label_column: str | int | None, pixels: int | None) -> Contents:
    """`pixels` is the number in one image, where the caller knows it."""
    separator, header, lines, notes = find_table(path)
    sample = [cells_of(line, separator) for line in lines[:SAMPLE_ROWS]]
    width = Counter(map(len, sample)).most_common(1)[0][0]
    check_extent((len(lines), width), 8)
    names, by_column = _names(header, width), list(zip(*(row for row in sample if len(row) == width)))
    blank = [i for i, cells in enumerate(by_column) if not any(cells) and not names[i]]
    worded = [
        i for i, cells in enumerate(by_column) if any(map(_is_word, cells)) and not any(map(NUMBER.fullmatch, cells))
    ]
    label = _named_label(names, label_column)
    unnamed = label is None and label_column is None
    if unnamed and (candidates := [i for i in worded if names[i] not in INDEX_NAMES]):
        if len(candidates) > 1:
            raise InputError(
                f"columns {shown([i + 1 for i in candidates])} hold words; choose the labels with --label-column"
            )
        label, unnamed = candidates[0], False
    aside = [i for i in range(width) if (names[i] in INDEX_NAMES or i in worded) and i != label and i not in blank]
    columns = sorted(set(range(width)) - {label, *blank, *aside})
    if not columns:
        raise InputError("it has no columns of pixels")

    values = _numbers(lines, separator, width, columns, blank, [cell for i in columns for cell in by_column[i]])
    if unnamed and _one_too_many(len(columns), pixels):
        first = _labels_come_first(values)
        label, values = columns.pop(0 if first else -1), values[:, 1:] if first else values[:, :-1]
    if values.min() >= 0 and (largest := values.max()) < 2**16:
        whole = values.astype(np.uint8 if largest < 2**8 else np.uint16)
        values = whole if (whole == values).all() else values
    if order := _numbered_order([names[i] or "" for i in columns]):
        values = values[:, order]
        notes.append("pixels put in the order of their headings")
    notes += [f"column {i + 1} ({names[i] or 'unnamed'}) left out" for i in aside]
    if label is None:
        return Contents(values, notes=notes)
    return Contents(values, _labels(lines, separator, label), notes=[f"labels from column {label + 1}", *notes])


def _names(header: list[str] | None, width: int) -> list:
    if header is None:
        return [None] * width
    if len(header) == width - 1:  # R leaves the row names' column without a heading
        header = ["", *header]
    if any(header[width:]) or len(header) < width:
        raise InputError(f"its header has {len(header)} columns and its rows {width}; make them agree")
    return [name.casefold() for name in header[:width]]


def _is_word(cell: str) -> bool:
    return bool(cell) and not MISSING.fullmatch(cell)


def _numbered_order(names: list[str]) -> list[int] | None:
    """The order of headings such as pixel0, pixel1 and pixel10, if they stand in another."""
    stems, numbers = zip(*((stem := name.rstrip("0123456789"), name[len(stem) :][:18]) for name in names))
    if len(set(stems)) > 1 or not all(numbers) or len(set(numbers)) < len(numbers):
        return None
    order = sorted(range(len(names)), key=lambda i: int(numbers[i]))
    return None if order == sorted(order) else order


def _named_label(names: list, wanted: str | int | None) -> int | None:
    if wanted is None:
        found = [i for i, name in enumerate(names) if name in LABEL_NAMES]
        if len(found) > 1:
            raise InputError(
                f"columns {[names[i] for i in found]} could each be the labels; choose with --label-column"
            )
        return found[0] if found else None
    choices: dict = {str(i + 1): i for i in range(len(names))} | {"first": 0, "last": len(names) - 1, "none": None}
    choices |= {name: i for i, name in enumerate(names) if name}
    if (key := str(wanted).strip().casefold()) not in choices:
        raise MissingColumn(
            f"--label-column: no column {wanted!r}; give a heading, a number from 1, first, last or none"
        )
    return choices[key]


def _one_too_many(columns: int, pixels: int | None) -> bool:
    return columns == pixels + 1 if pixels else columns > 4 and math.isqrt(columns - 1) ** 2 == columns - 1


def _labels_come_first(values: np.ndarray) -> bool:
    first, last = (
        bool((column == np.rint(column)).all() and np.ptp(column) > 0 and np.abs(column).max() <= MOST_NUMERIC_CLASSES)
        for column in (values[:, 0], values[:, -1])
    )
    if first == last:
        raise InputError(
            f"its {values.shape[1]} columns are an image and one more, but which holds the labels is unclear; "
            "give --label-column first, last or none"
        )
    return first


def _numbers(
    lines: list[Line], separator: str, width: int, columns: list[int], blank: list[int], sample: list[str]
) -> np.ndarray:
    grouped = [cell for cell in sample if GROUPED.fullmatch(cell)]
    plain = [cell for cell in sample if cell.isdigit() and len(cell) <= 3]
    if grouped and len(grouped) + len(plain) == len(sample) and any(len(cell) == 3 for cell in plain):
        raise InputError(
            f"{grouped[0]!r} may be a decimal or have a thousands separator; save it without the separator"
        )
    decimal_commas = separator != ","
    rows = (text.replace(",", ".") if decimal_commas else text for _, text in lines)
    ignored = {
        i: (lambda cell: math.nan if cell.strip() else 0.0) if i in blank else len for i in {*range(width)} - {*columns}
    }
    try:
        table = np.loadtxt(
            rows, delimiter=separator.strip(" ") or None, quotechar='"', comments=None, converters=ignored, ndmin=2
        )
        if table.shape == (len(lines), width) and np.isfinite(table).all():
            return (
                table[:, columns[0] : columns[-1] + 1] if columns[-1] - columns[0] < len(columns) else table[:, columns]
            )
    except ValueError:
        pass
    # The slow way takes what NumPy's parser does not, such as "0,5" in quotes, and names the place of what is wrong.
    table = np.empty((len(lines), len(columns)))
    for row, line in zip(table, lines):
        cells = cells_of(line, separator)
        if len(cells) <= columns[-1] or any(cells[width:]) or any(cells[i] for i in blank if i < len(cells)):
            raise InputError(
                f"line {line[0]} has {sum(map(bool, cells))} values, where the others have {width - len(blank)}"
            )
        for place, i in enumerate(columns):
            row[place] = float(cells[i].replace(",", ".")) if NUMBER.fullmatch(cells[i]) else math.nan
            if not math.isfinite(row[place]):
                raise InputError(
                    f"line {line[0]}, column {i + 1}: expected a pixel, got {shown(cells[i])}; mend it, or if this "
                    "column holds the labels, give --label-column"
                )
    return table


def _labels(lines: list[Line], separator: str, column: int) -> np.ndarray:
    """Whole numbers where all are such, and otherwise text."""
    labels = []
    for line in lines:
        simple = '"' not in line[1] and separator != " "
        cells = line[1].split(separator, column + 1) if simple else cells_of(line, separator)
        labels.append(cells[column].strip() if column < len(cells) else "")
        if not labels[-1] or len(labels[-1]) > MAX_LABEL_LENGTH:
            raise InputError(f"line {line[0]}, column {column + 1}: expected a label, got {shown(labels[-1])}")
    numeric = {label for label in set(labels) if NUMBER.fullmatch(label)}
    if numeric and (missing := next(filter(MISSING.fullmatch, labels), None)):
        raise InputError(
            f"line {lines[labels.index(missing)][0]}: its label is missing ({missing!r}); mend or remove it"
        )
    if labels[-1].casefold() in ("total", "sum") and labels.count(labels[-1]) == 1:
        raise InputError(f"line {lines[-1][0]} looks like a row of totals; remove it")
    if numeric and (word := next((label for label in labels if label not in numeric), None)):
        warnings.warn(f"the labels mix numbers with words such as {shown(word)}, so all are read as text", stacklevel=5)
    if all(label in numeric and not re.match(r"[-+]?0\d", label) for label in set(labels)):
        numbers = np.array([float(label.replace(",", ".")) for label in labels])
        return numbers.astype(int) if (np.abs(numbers) < 2**53).all() and not (numbers % 1).any() else np.array(labels)
    return np.array(labels)
