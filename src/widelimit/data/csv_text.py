"""Finds the table in a CSV file: its encoding, its separator, its header, and what surrounds it."""

import contextlib
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from widelimit.data.columns import MISSING
from widelimit.data.contents import opened, read_at_most
from widelimit.data.labels import NUMBER
from widelimit.errors import InputError, shown
from widelimit.support.memory import byte_size, total_memory

MAX_FILE_BYTES = 2**32
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # by preference, since nearly any bytes pass for the last
SEPARATORS = "\t;|, "
SAMPLE_ROWS = 12
NAME_THE_ENCODING = "name its encoding with `encoding=` (such as shift_jis, gbk or cp1251), or save it in UTF-8"
# Formats whose lines would pass for a table under a title, and the line that gives each away.
ARFF, TS = r"@(relation|attribute)\s", r"@(problemname\s|data\s*$)"
UNREAD = {
    "LIBSVM": r"[-+\d.,]+( qid:\d+)?( +\d+:[-+\d.e]+){2,}\s*(#.*)?$",
    "Matrix Market": "%%matrixmarket",
    "Octave text": r"# type: \w+( \w+)*\s*$",
    "JSON": r"""\[?\s*\{\s*("|$)|\[\s*(\[|$|("[^"]*"|[-\d.]+)\s*,)""",
    "XML or HTML": r"<(\?xml|!doctype|html)",
    "PLY, PCD, VTK or ESRI grid": r"end_header\s*$|# \.pcd|# vtk datafile|[xy]llc(orner|enter)\s",
}

Line = tuple[int, str]  # its number and its text; a quoted line break makes one of several


class Table(NamedTuple):
    separator: str
    header: list[str] | None
    lines: list[Line]
    notes: list[str]
    categories: Sequence[int] = ()  # the columns that the file declares to be such


def find_table(text: list[str], notes: list[str]) -> Table:
    """A table of pixels, signals or features."""
    separator = _separator(_not_blank(enumerate(text, 1)))
    lines = _not_blank(_records(text, separator))
    header, body = _header_and_body(lines, separator)
    if skipped := len(lines) - len(body) - (header is not None):
        notes.append(f"{skipped} line(s) of text around the table skipped")
    if header is None:
        return Table(separator, None, body, notes)
    headings = [cell.removeprefix("# ") for cell in cells_of(header, separator)]
    return Table(separator, headings, body, [f"header in line {header[0]}", *notes])


def read_cells(path: Path, encoding: str | None, notes: list[str]) -> list[tuple[int, list[str]]]:
    """A small table of any values, as rows of one length with their line numbers. Titles above it are dropped."""
    text, said = read_text(path, encoding)
    if has_line(text, ARFF) or has_line(text, TS):
        raise InputError("it is in ARFF or .ts format, which is not read as a file of labels; save them as CSV")
    notes += [f"{path.name} {note}" for note in said]
    for separator in SEPARATORS:
        rows = [(line[0], cells_of(line, separator)) for line in _not_blank(_records(text, separator))]
        used = [i for i, cells in enumerate(itertools.zip_longest(*(cells for _, cells in rows[-1000:]))) if any(cells)]
        width = Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
        if width > 1 and _really_separates(separator, rows):
            break
    else:
        return [(line[0], cells_of(line, "\t")[:1]) for line in _not_blank(_records(text, "\t"))]
    used = [i for i in used if i < width]
    rows = list(itertools.dropwhile(lambda row: len(used) > 1 and not any(row[1][1:]), rows))
    if len(rows[0][1]) == width - 1:  # R leaves the row names' column without a heading
        rows[0][1].insert(0, "")
    for number, cells in rows:
        if len(cells) <= used[-1] or any(cells[width:]):
            raise InputError(f"line {number} has {len(cells)} values, where the others have {width}")
    return [(number, [cells[i] for i in used]) for number, cells in rows]


def _really_separates(separator: str, rows: list[tuple[int, list[str]]]) -> bool:
    """In a single column, a space may be part of a name, and a comma part of a number."""
    last = rows[-1][1]
    if separator == " ":
        return all(map(NUMBER.fullmatch, last)) or bool(re.search(r"\.\w{3,4}$", last[0]))
    return separator != "," or len(rows[0][1]) > 1 or not NUMBER.fullmatch(",".join(last))


def read_text(path: Path, encoding: str | None) -> tuple[list[str], list[str]]:
    """The lines with their ends, and a note of an encoding that may be the wrong one."""
    limit = min(MAX_FILE_BYTES, total_memory() // 8)
    with opened(path) as file:
        raw = b"" if path.stat().st_size > limit else bytes(read_at_most(file, limit + 1))
    if max(path.stat().st_size, len(raw)) > limit:
        raise InputError(f"a CSV file may hold at most {byte_size(limit)} here; split it, or save it as .npz")
    notes = []
    if encoding is None:
        from charset_normalizer import from_bytes  # which binary formats need not wait for

        fitting = [match.encoding for match in from_bytes(raw, cp_isolation=ENCODINGS, threshold=10)]
        if not (encoding := min(fitting, key=ENCODINGS.index, default=None)):
            raise InputError(f"it is not text in UTF-8, UTF-16 or Windows-1252; {NAME_THE_ENCODING}")
        if encoding == "cp1252":
            notes.append("read as Windows-1252, unless `encoding=` names another")
    try:
        lines = io.TextIOWrapper(io.BytesIO(raw), encoding, newline="").readlines()
    except UnicodeError as error:
        raise InputError(f"it is not text in {encoding} ({error}); {NAME_THE_ENCODING}") from None
    if any("\0" in line for line in lines):
        raise InputError(f"it is not text, or is UTF-16 without a byte-order mark; {NAME_THE_ENCODING}")
    lines = [line.removeprefix("\ufeff") for line in lines]
    for name, mark in UNREAD.items():
        if has_line(lines, mark):
            raise InputError(f"it is in {name} format, which is not read; save it as CSV or .npz")
    return lines, notes


def has_line(text: list[str], start: str) -> bool:
    return any(re.match(start, line.lstrip(), re.IGNORECASE) for line in text[:2000])


def _records(text: list[str], separator: str) -> Iterator[Line]:
    """A line is a record, unless a quoted cell runs on into the next, as RFC 4180 allows."""
    start = 0
    while start < len(text):
        length = 1
        if text[start].count('"') % 2:
            following = (text[index] for index in range(start, len(text)))
            reader = csv.reader(following, delimiter=separator, skipinitialspace=True, strict=True)
            with contextlib.suppress(csv.Error):  # a quote that is never closed is part of its cell
                next(reader)
                length = reader.line_num
        yield start + 1, "".join(text[start : start + length])
        start += length


def _not_blank(lines: Iterable[Line]) -> list[Line]:
    kept = [(number, text) for number, text in lines if text.lstrip(f'{SEPARATORS}"\xa0\x1a\r\n')]
    if not kept:
        raise InputError("it is empty")
    return kept


def cells_of(line: Line, separator: str) -> list[str]:
    text = line[1].strip() if separator == " " else line[1].rstrip("\r\n")
    try:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:
        return [text]


def cell_of(line: Line, separator: str, column: int) -> str:
    """One cell, or "" past the last. Only the stretch that holds quotes needs the slower `csv` module."""
    number, text = line
    if separator != " ":
        first_quote = text.find('"')
        if first_quote < 0 or column < (before := text.count(separator, 0, first_quote)):
            return "".join(text.split(separator, column + 1)[column : column + 1]).strip()
        start = text.rfind(separator, 0, first_quote) + 1
        end = text.rfind('"') + 1
        column -= before
        text = text[start:end] + separator.join(text[end:].split(separator, column + 1)[: column + 1])
    return "".join(cells_of((number, text), separator)[column : column + 1])


def _separator(lines: list[Line]) -> str:
    """The first that cuts rows into numbers, or else evenly. Commas come late, since they may be decimal ones."""
    sample = lines[len(lines) // 2 :][:3] + lines[-3:]
    marks = SEPARATORS.strip(" ")
    for separator in marks:
        if any(_is_data(cells, words=len(cells)) for cells in (cells_of(line, separator) for line in sample)):
            return separator
    for separator in marks:
        widths = Counter(len(cells_of(line, separator)) for line in lines[:SAMPLE_ROWS] + sample)
        width, count = widths.most_common(1)[0]
        if width > 1 and count > widths.total() / 2 and not any(_is_data(line[1].split()) for line in sample):
            return separator
    if any(_is_data(cells_of(line, " ")) for line in sample):  # prose has spaces too
        if any("," in line[1] for line in sample):
            raise InputError("its rows mix commas and spaces between values; save it with one value in each cell")
        return " "
    raise InputError(
        f"line {lines[-1][0]}: expected values between commas, semicolons or tabs, got {shown(lines[-1][1].strip())}; "
        "if it holds the labels of other files, give it as `labels=`"
    )


def _is_data(cells: list[str], words: int = 0) -> bool:
    """At least two numbers, which are half of the values but for so many words."""
    numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in cells)
    return numbers >= 2 and 2 * numbers >= sum(bool(cell) and not MISSING.fullmatch(cell) for cell in cells) - words


def _number_columns(numbers: list[str]) -> bool:
    """pandas numbers the columns that have no name, and a series that was joined to them is another 0."""
    counts = [[str(i + first) for i in range(max(len(numbers), 4))] for first in (0, 1)]
    if len(numbers) > 9:
        counts += [[*counts[0][:-1], "0"], ["0", *counts[0][:-1]]]
    return numbers in counts


def _header_and_body(lines: list[Line], separator: str) -> tuple[Line | None, list[Line]]:
    """Drops titles above the table and remarks below it."""
    middle = lines[len(lines) // 2 :][:SAMPLE_ROWS]
    sample = [cells_of(line, separator) for line in middle]
    width = max(sum(map(bool, cells)) for cells in sample)
    words = 0 if all(map(_is_data, sample)) else width - max(sum(map(bool, map(NUMBER.fullmatch, c))) for c in sample)

    def is_heading(line: Line) -> bool:
        cells = cells_of(line, separator)
        numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
        others = [row for other, row in zip(middle, sample) if other != line]
        recurring = {i for row in others for i, (cell, below) in enumerate(zip(cells, row)) if cell and cell == below}
        is_row = _is_data(cells, words) or 2 * len(recurring) > width  # as a row of categories does, and no header
        return len(cells) >= width - 1 and (_number_columns(numbers) or not is_row)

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
        raise InputError("it has no rows of values")
    return header, body
