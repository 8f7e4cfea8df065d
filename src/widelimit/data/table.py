"""CSV files with one image in each row, as Kaggle, pandas and spreadsheets save them."""

import codecs
import csv
import math
import re
from collections import Counter
from pathlib import Path

import numpy as np

from widelimit.data.contents import Contents, check_extent, opened, read_at_most
from widelimit.errors import InputError, shown
from widelimit.runtime import byte_size, total_memory

MAX_FILE_BYTES = 2**32
SEPARATORS = "\t;|, "
LABEL_NAMES = ("label", "labels", "class", "target", "y", "category", "digit")
INDEX_NAMES = ("", "id", "index", "unnamed: 0", "imageid", "image_id", "file", "filename", "path")
MOST_NUMERIC_CLASSES = 100  # for a column without a name to pass as labels
SAMPLE_ROWS = 12
MAX_LABEL_LENGTH = 1000
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")

Line = tuple[int, str]  # its number and its text


def read_csv(path: Path, label_column: str | int | None, pixels: int | None) -> Contents:
    """`pixels` is the number in one image, where the caller knows it."""
    lines = _lines(path)
    separator = _separator(lines)
    count, (header, lines) = len(lines), _header_and_body(lines, separator)
    remarks = count - len(lines) - (header is not None)
    sample = [_cells(line, separator) for line in lines[:SAMPLE_ROWS]]
    width = Counter(map(len, sample)).most_common(1)[0][0]
    check_extent((len(lines), width), 8)
    if header is not None and len(header) == width - 1:  # R leaves the row names' column without a heading
        header = ["", *header]
    if header is not None and (any(header[width:]) or len(header) < width):
        raise InputError(f"its header has {len(header)} columns and its rows {width}; make them agree")
    names = [name.casefold() for name in header[:width]] if header else [None] * width
    by_column = list(zip(*(row for row in sample if len(row) == width)))
    blank = [i for i, cells in enumerate(by_column) if not any(cells) and not names[i]]
    label = _named_label(names, label_column)
    aside = [i for i, name in enumerate(names) if name in INDEX_NAMES and i != label and i not in blank]
    columns = [i for i in range(width) if i not in (label, *blank, *aside)]
    if label is None and label_column is None and columns:
        worded = [i for i in (columns[0], columns[-1]) if not any(map(NUMBER.fullmatch, by_column[i]))]
        label = worded[0] if worded else None
        columns = [i for i in columns if i != label]
    if not columns:
        raise InputError("it has no columns of pixels")

    values = _numbers(
        lines, separator, width, columns, blank, [row[i] for row in sample for i in columns if i < len(row)]
    )
    if label is None and label_column is None and _one_too_many(len(columns), pixels):
        first = _labels_come_first(values)
        label, values = (columns[0], values[:, 1:]) if first else (columns[-1], values[:, :-1])
    if (values == np.rint(values)).all() and values.min() >= 0 and values.max() < 2**16:
        values = values.astype(np.uint8 if values.max() < 2**8 else np.uint16)
    notes = [f"column {i + 1} ({names[i] or 'unnamed'}) left out" for i in aside]
    notes += [f"{remarks} line(s) of text above or below the table skipped"] * bool(remarks)
    if label is None:
        return Contents(values, notes=notes)
    return Contents(values, _labels(lines, separator, label), notes=[f"labels from column {label + 1}", *notes])


def _lines(path: Path) -> list[Line]:
    limit = min(MAX_FILE_BYTES, total_memory() // 8)
    with opened(path) as file:
        raw = b"" if path.stat().st_size > limit else read_at_most(file, limit + 1)
    if max(path.stat().st_size, len(raw)) > limit:
        raise InputError(f"a CSV file may hold at most {byte_size(limit)} here; split it, or save it as .npz")
    try:
        text = raw.decode("utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")  # what Windows spreadsheets write
    del raw
    if "\0" in text:
        raise InputError("it is not text; save it as CSV in UTF-8")
    rows = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    lines = [(number, row) for number, row in enumerate(rows, 1) if row.strip(f'{SEPARATORS}"\xa0\x1a')]
    if not lines:
        raise InputError("it is empty")
    return lines


def _cells(line: Line, separator: str) -> list[str]:
    text = line[1].strip() if separator == " " else line[1]
    try:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:
        return [text]


def _separator(lines: list[Line]) -> str:
    """The first that cuts rows into numbers. Commas come late, since they may be decimal ones."""
    sample = lines[len(lines) // 2 :][:3] + lines[-3:]
    for separator in SEPARATORS:
        if any(separator in line[1] and _is_data(_cells(line, separator)) for line in sample):
            return separator
    raise InputError(
        f"line {lines[-1][0]}: expected pixels between commas, semicolons or tabs, got {shown(lines[-1][1])}"
    )


def _is_data(cells: list[str]) -> bool:
    numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in cells)
    return numbers >= 2 and 2 * numbers >= sum(map(bool, cells))


def _header_and_body(lines: list[Line], separator: str) -> tuple[list[str] | None, list[Line]]:
    """Drops titles above the table and remarks below it."""
    width = max(sum(map(bool, _cells(line, separator))) for line in lines[len(lines) // 2 :][:SAMPLE_ROWS])

    def is_remark(line: Line) -> bool:
        cells = [cell for cell in _cells(line, separator) if cell]
        return not NUMBER.fullmatch(cells[0] if cells else "") and not _is_data(cells) and 2 * len(cells) <= width

    start, end, header = 0, len(lines), None
    while start < end and (
        is_remark(lines[start]) or lines[start][1].startswith("# ") > _is_heading(lines[start], separator, width)
    ):
        start += 1
    # A last row with any number in it may be one that was cut short, so it stays, to be reported.
    while (
        end > start and is_remark(lines[end - 1]) and not any(map(NUMBER.fullmatch, _cells(lines[end - 1], separator)))
    ):
        end -= 1
    if start < end and _is_heading(lines[start], separator, width):
        header, start = [cell.removeprefix("# ") for cell in _cells(lines[start], separator)], start + 1
    if start == end:
        raise InputError("it has no rows of pixels")
    return header, lines[start:end]


def _is_heading(line: Line, separator: str, width: int) -> bool:
    cells = _cells(line, separator)
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
    # pandas numbers the columns that have no name.
    counted = len(numbers) > 3 and any(numbers == [str(i + first) for i in range(len(numbers))] for first in (0, 1))
    return len(cells) >= width - 1 and (counted or not _is_data(cells))


def _named_label(names: list, wanted: str | int | None) -> int | None:
    if wanted is None:
        found = [i for i, name in enumerate(names) if name in LABEL_NAMES]
        if len(found) > 1:
            raise InputError(
                f"columns {[names[i] for i in found]} could each be the labels; choose with --label-column"
            )
        return found[0] if found else None
    choices: dict = {str(i + 1): i for i in range(len(names))} | {"first": 0, "last": len(names) - 1, "none": None}
    choices |= {name: i for i, name in enumerate(names) if name and not name.isdigit()}
    if (key := str(wanted).strip().casefold()) not in choices:
        raise InputError(f"--label-column: no column {wanted!r}; give a heading, a number from 1, first, last or none")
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
        cells = _cells(line, separator)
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
        cells = line[1].split(separator, column + 1) if simple else _cells(line, separator)
        labels.append(cells[column].strip() if column < len(cells) else "")
        if not labels[-1] or len(labels[-1]) > MAX_LABEL_LENGTH:
            raise InputError(f"line {line[0]}, column {column + 1}: expected a label, got {shown(labels[-1])}")
    if labels[-1].casefold() in ("total", "sum") and labels.count(labels[-1]) == 1:
        raise InputError(f"line {lines[-1][0]} looks like a row of totals; remove it")
    if all(NUMBER.fullmatch(label) and not re.match(r"[-+]?0\d", label) for label in set(labels)):
        numbers = np.array([float(label.replace(",", ".")) for label in labels])
        return numbers.astype(int) if (np.abs(numbers) < 2**53).all() and not (numbers % 1).any() else np.array(labels)
    return np.array(labels)
