"""The values of a CSV file, through pandas: as pixels, or as columns of numbers, Booleans and text."""

import io
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from widelimit.data.columns import GAP, MISSING
from widelimit.data.csv_text import SAMPLE_ROWS, Line, Table, cell_of, cells_of
from widelimit.data.features import text_column
from widelimit.data.labels import NUMBER, REGRESSION, task_of
from widelimit.errors import InputError, shown

if TYPE_CHECKING:
    import pandas as pd

GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
IN_THOUSANDS = re.compile(r"[-+]?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?")  # which must be refused, and not taken for words
ODDLY_NEGATIVE = re.compile(r"\N{MINUS SIGN}[\d.,]+|\([\d.,]+\)|[\d.,]+-")  # likewise
SIGN = re.compile(r"\s*([$€£¥%])\s*")  # as a spreadsheet formats a number
NUMBERS_FOR_A_WORD = 10  # with so many different numbers for each different word, the words are mistakes


def check_rows(table: Table, width: int, needed: int, blank: list[int]) -> None:
    """Each has the `needed` cells, and nothing in `blank` columns or past the `width`. pandas would pad a cut row."""
    for line in table.lines:
        is_plain = table.separator != " " and not blank and '"' not in line[1]
        if is_plain and line[1].count(table.separator) == width - 1:
            continue
        cells = cells_of(line, table.separator)
        if len(cells) < needed or any(cells[width:]) or any(cells[i] for i in blank if i < len(cells)):
            raise InputError(
                f"line {line[0]} has {sum(map(bool, cells))} values, where the others have {width - len(blank)}"
            )


def read_numbers(table: Table, columns: list[int], may_have_gaps: bool = False) -> np.ndarray:
    """(rows, columns), with NaN in the gaps."""
    frame = _parsed(table, columns)
    for i in _unparsed(frame):
        frame[i] = [_number(cell) for cell in _cells(table, i)]
    _refuse_thousands(table, columns)
    values = frame.to_numpy(float)
    if may_have_gaps:
        values = np.where(np.isnan(values), 0, values)
    if not np.isfinite(values).all():
        row, place = divmod(int(np.isfinite(values).argmin()), len(columns))
        remedy = "mend it, or if this column holds the labels, give `label_column=`"
        raise _not_a_number(table, row, columns[place], remedy)
    return frame.to_numpy(float) if may_have_gaps else values


def read_columns(table: Table, columns: list[int]) -> "pd.DataFrame":
    """As floats, Booleans or text, whichever each holds."""
    frame = _parsed(table, columns)
    for i in {*_unparsed(frame), *(i for i in table.categories if i in frame)}:
        frame[i] = text_column(_cells(table, i)) if i in table.categories else _typed(table, i)
    numbers = frame.select_dtypes("number")
    _refuse_thousands(table, [*numbers.columns])
    for row, place in np.argwhere(np.isinf(numbers.to_numpy(float)))[:1]:
        raise _not_a_number(table, row, numbers.columns[place], "mend it, or leave the cell empty")
    return frame


def _parsed(table: Table, columns: list[int]) -> "pd.DataFrame":
    import pandas as pd

    if not columns:
        return pd.DataFrame(index=range(len(table.lines)))
    has_decimal_commas = table.separator != "," and any(re.search(r"\d,\d", text) for _, text in table.lines[:100])
    frame = pd.read_csv(
        io.BytesIO(b"\n".join(text.rstrip("\r\n").encode() for _, text in table.lines)),
        sep=r"\s+" if table.separator == " " else table.separator,
        header=None,
        names=range(max(columns) + 1),
        usecols=range(max(columns) + 1),
        index_col=False,
        decimal="," if has_decimal_commas else ".",
        skipinitialspace=True,
        skip_blank_lines=False,
        low_memory=False,
    )
    if len(frame) != len(table.lines):
        raise InputError("a quotation mark in it is never closed; close it, or remove it")
    return frame[columns]


def _unparsed(frame: "pd.DataFrame") -> list[int]:
    return [i for i, dtype in frame.dtypes.items() if dtype.kind not in "iuf"]


def _cells(table: Table, column: int) -> list[str]:
    return [cell_of(line, table.separator, column) for line in table.lines]


def _number(cell: str) -> float:
    """NaN for a gap, and infinity for what is neither that nor a number."""
    if NUMBER.fullmatch(cell):
        return float(cell.replace(",", "."))
    return np.nan if GAP.fullmatch(cell) or (MISSING.fullmatch(cell) and "inf" not in cell.casefold()) else np.inf


def _typed(table: Table, column: int) -> "pd.Series":
    """A column that is more than plain numbers."""
    import pandas as pd

    cells = pd.Series(_cells(table, column), dtype=object)
    kinds = cells.unique()
    truths = {cell: cell.casefold() == "true" for cell in kinds if cell.casefold() in ("true", "false")}
    if truths and all(cell in truths or GAP.fullmatch(cell) for cell in kinds):
        flags = cells.map(truths)
        return flags.astype("boolean" if flags.isna().any() else bool)
    has_one_sign = len({sign for cell in kinds for sign in SIGN.findall(cell)}) == 1
    bare = {cell: SIGN.sub("", cell) or cell if has_one_sign else cell for cell in kinds}
    values = cells.map({cell: _number(bare[cell]) for cell in kinds})
    numbers, words = values[np.isfinite(values)], cells[np.isinf(values)].unique()
    if len(words) and all(IN_THOUSANDS.fullmatch(bare[word]) or ODDLY_NEGATIVE.fullmatch(bare[word]) for word in words):
        remedy = "save it without a thousands separator, and with a plain minus in front if it is negative"
        raise _not_a_number(table, np.isinf(values).argmax(), column, remedy)
    are_few = len(words) <= max(1, numbers.nunique() / NUMBERS_FOR_A_WORD)
    are_measured = len(numbers) and ((numbers % 1).any() or task_of(numbers.to_numpy()) == REGRESSION)
    if not len(words) or (are_few and are_measured):
        return values  # whose words are then reported
    return text_column(cells.tolist())


def _not_a_number(table: Table, row: int, column: int, remedy: str) -> InputError:
    line = table.lines[row]
    cell = shown(cell_of(line, table.separator, column))
    return InputError(f"line {line[0]}, column {column + 1}: expected a number, got {cell}; {remedy}")


def _refuse_thousands(table: Table, columns: list[int]) -> None:
    for mark in ".," if columns else "":
        _refuse_thousands_marked(table.lines, table.separator, columns, mark)


def _refuse_thousands_marked(lines: list[Line], separator: str, columns: list[int], mark: str) -> None:
    """1,200 and 1.200 are decimals if some other cell shows that the mark is a decimal one, as 0,5 does."""

    def cells(rows: list[Line], hint: str = "") -> Iterator[tuple[int, int, str]]:
        search = re.compile(hint).search
        for line in rows:
            text = line[1]
            if mark == separator:  # then only a quoted cell can hold it
                text = text[max(text.find('"'), 0) : text.rfind('"') + 1]
            if not hint or (mark in text and search(text)):
                row = cells_of(line, separator)
                yield from ((line[0], i, SIGN.sub("", row[i])) for i in columns if i < len(row))

    def shows_decimals(rows: list[Line]) -> bool:
        marked = (cell for *_, cell in cells(rows, re.escape(mark)) if mark in cell)
        return any(NUMBER.fullmatch(cell) and not GROUPED.fullmatch(cell) for cell in marked)

    if shows_decimals(lines[:SAMPLE_ROWS]):
        return
    hint = r',\d{3}[\s$€£¥%]*"' if mark == separator else re.escape(mark) + r"\d{3}(?!\d)"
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
