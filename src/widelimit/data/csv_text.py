"""Finds the table in a CSV file: its encoding, its separator, its header, and what surrounds it."""

import codecs
import csv
import itertools
import re
from pathlib import Path
from typing import NamedTuple

from widelimit.data.contents import opened, read_at_most
from widelimit.errors import InputError, shown
from widelimit.runtime import byte_size, total_memory

MAX_FILE_BYTES = 2**32
SEPARATORS = "\t;|, "
SAMPLE_ROWS = 12
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")

Line = tuple[int, str]  # its number and its text


class Table(NamedTuple):
    separator: str
    header: list[str] | None
    lines: list[Line]
    notes: list[str]


def find_table(path: Path) -> Table:
    lines = _lines(path)
    separator = _separator(lines)
    header, body = _header_and_body(lines, separator)
    skipped = len(lines) - len(body) - (header is not None)
    notes = [f"{skipped} line(s) of text around the table skipped"] * bool(skipped)
    if header is None:
        return Table(separator, None, body, notes)
    headings = [cell.removeprefix("# ") for cell in cells_of(header, separator)]
    return Table(separator, headings, body, [f"header in line {header[0]}", *notes])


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


def cells_of(line: Line, separator: str) -> list[str]:
    text = line[1].strip() if separator == " " else line[1]
    try:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:
        return [text]


def _separator(lines: list[Line]) -> str:
    """The first that cuts rows into numbers. Commas come late, since they may be decimal ones."""
    sample = lines[len(lines) // 2 :][:3] + lines[-3:]
    for separator in SEPARATORS:
        if any(separator in line[1] and _is_data(cells_of(line, separator)) for line in sample):
            if separator == " " and any("," in line[1] for line in sample):
                raise InputError("its rows mix commas and spaces between values; save it with one pixel in each cell")
            return separator
    raise InputError(
        f"line {lines[-1][0]}: expected pixels between commas, semicolons or tabs, got {shown(lines[-1][1])}"
    )


def _is_data(cells: list[str]) -> bool:
    numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in cells)
    return numbers >= 2 and 2 * numbers >= sum(map(bool, cells))


def _header_and_body(lines: list[Line], separator: str) -> tuple[Line | None, list[Line]]:
    """Drops titles above the table and remarks below it."""
    width = max(sum(map(bool, cells_of(line, separator))) for line in lines[len(lines) // 2 :][:SAMPLE_ROWS])

    def is_heading(line: Line) -> bool:
        cells = cells_of(line, separator)
        numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
        # pandas numbers the columns that have no name.
        counted = any(numbers == [str(i + first) for i in range(max(len(numbers), 4))] for first in (0, 1))
        return len(cells) >= width - 1 and (counted or not _is_data(cells))

    def is_title(line: Line) -> bool:
        cells = [cell for cell in cells_of(line, separator) if cell] or [""]
        is_short_text = not NUMBER.fullmatch(cells[0]) and not _is_data(cells) and 2 * len(cells) <= width
        return is_short_text or (line[1].startswith("# ") and not is_heading(line))

    def is_remark(line: Line) -> bool:
        """A last row with any number in it may have been cut short, so it stays, to be reported."""
        return is_title(line) and not any(map(NUMBER.fullmatch, cells_of(line, separator)))

    body = list(itertools.dropwhile(is_title, lines))
    while body and is_remark(body[-1]):
        body.pop()
    header = body.pop(0) if body and is_heading(body[0]) else None
    if not body:
        raise InputError("it has no rows of pixels")
    return header, body
