"""The pixels of a CSV file, as numbers."""

import math
import re
from collections.abc import Iterator

import numpy as np

from widelimit.data.csv_text import SAMPLE_ROWS, Line, cells_of
from widelimit.data.labels import NUMBER
from widelimit.errors import InputError, shown

GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def read_numbers(lines: list[Line], separator: str, width: int, columns: list[int], blank: list[int]) -> np.ndarray:
    """`columns` hold pixels, and `blank` ones must be empty."""
    for mark in ".,":
        _refuse_thousands(lines, separator, columns, mark)
    values = _quickly(lines, separator, width, columns, blank)
    return _cell_by_cell(lines, separator, width, columns, blank) if values is None else values


def _refuse_thousands(lines: list[Line], separator: str, columns: list[int], mark: str) -> None:
    """1,200 and 1.200 are decimals if some other cell shows that the mark is a decimal one, as 0,5 does."""

    def cells(rows: list[Line], hint: str = "") -> Iterator[tuple[int, int, str]]:
        search = re.compile(hint).search
        for line in rows:
            text = line[1]
            if mark == separator:  # then only a quoted cell can hold it
                text = text[max(text.find('"'), 0) : text.rfind('"') + 1]
            if not hint or (mark in text and search(text)):
                row = cells_of(line, separator)
                yield from ((line[0], i, row[i]) for i in columns if i < len(row))

    def shows_decimals(rows: list[Line]) -> bool:
        marked = (cell for *_, cell in cells(rows, re.escape(mark)) if mark in cell)
        return any(NUMBER.fullmatch(cell) and not GROUPED.fullmatch(cell) for cell in marked)

    if shows_decimals(lines[:SAMPLE_ROWS]):
        return
    hint = r',\d{3}\s*"' if mark == separator else re.escape(mark) + r"\d{3}(?!\d)"
    suspect = next((found for found in cells(lines, hint) if mark in found[2] and GROUPED.fullmatch(found[2])), None)
    if suspect is None or shows_decimals(lines):
        return
    # Commas separate the cells where a point is the decimal mark, and semicolons where a comma is.
    is_usual = (separator, mark) in ((",", "."), (";", ",")) or (separator not in ",;" and mark == ".")
    unmarked = (cell for *_, cell in cells(lines) if mark not in cell)
    if mark == separator or any(not is_usual or re.fullmatch(r"\d{3}|.*[.,].*", cell) for cell in unmarked):
        line, column, cell = suspect
        raise InputError(
            f"line {line}, column {column + 1}: {cell!r} is ambiguous, as it may be a decimal or have a thousands "
            "separator; save it without the separator, or with another number of decimals"
        )


def _quickly(lines: list[Line], separator: str, width: int, columns: list[int], blank: list[int]) -> np.ndarray | None:
    """By NumPy's parser, or None where that fails."""
    rows = (text if separator == "," else text.replace(",", ".") for _, text in lines)
    ignored = {i: _nan_unless_empty if i in blank else len for i in {*range(width)} - {*columns}}
    try:
        table = np.loadtxt(
            rows, delimiter=separator.strip(" ") or None, quotechar='"', comments=None, converters=ignored, ndmin=2
        )
    except ValueError:
        return None
    if table.shape != (len(lines), width) or not np.isfinite(table).all():
        return None
    are_adjacent = columns == list(range(columns[0], columns[-1] + 1))  # and then need no copy
    return table[:, columns[0] : columns[-1] + 1] if are_adjacent else table[:, columns]


def _nan_unless_empty(cell: str) -> float:
    return math.nan if cell.strip() else 0.0


def _cell_by_cell(lines: list[Line], separator: str, width: int, columns: list[int], blank: list[int]) -> np.ndarray:
    """Takes what NumPy's parser does not, such as "0,5" in quotes, and names the place of what is wrong."""
    table = np.empty((len(lines), len(columns)))
    for row, line in zip(table, lines):
        cells = cells_of(line, separator)
        if len(cells) <= max(columns) or any(cells[width:]) or any(cells[i] for i in blank if i < len(cells)):
            raise InputError(
                f"line {line[0]} has {sum(map(bool, cells))} values, where the others have {width - len(blank)}"
            )
        for place, i in enumerate(columns):
            row[place] = float(cells[i].replace(",", ".")) if NUMBER.fullmatch(cells[i]) else math.nan
            if not math.isfinite(row[place]):
                raise InputError(
                    f"line {line[0]}, column {i + 1}: expected a pixel, got {shown(cells[i])}; mend it, or if this "
                    "column holds the labels, give `label_column=`"
                )
    return table
