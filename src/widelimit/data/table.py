"""CSV files as Kaggle, pandas and spreadsheets save them: whether a row is an image, a signal or features."""

import math
from collections import Counter
from functools import partial

import numpy as np

from widelimit.data.columns import MISSING, is_one_hot
from widelimit.data.contents import Contents, Request, check_extent
from widelimit.data.csv_numbers import IN_THOUSANDS, check_rows, read_columns, read_numbers
from widelimit.data.csv_text import SAMPLE_ROWS, Table, cell_of, cells_of
from widelimit.data.features import holds_features, read_features
from widelimit.data.labels import FEW_CLASSES, NUMBER
from widelimit.data.layout import is_image
from widelimit.data.sheets import Sheet, in_numbered_order, pixel_columns, roles_in, trained_columns
from widelimit.data.signals import UCR_NAME, signal_contents
from widelimit.errors import InputError

MOST_NUMERIC_CLASSES = 100  # for a column without a name to pass as labels


def read_table(table: Table, request: Request, file_name: str = "") -> Contents:
    separator, header, lines, notes, _ = table
    sample = [cells_of(line, separator) for line in lines[:SAMPLE_ROWS]]
    width = Counter(map(len, sample)).most_common(1)[0][0]
    check_extent((len(lines), width), 8)
    headings = _headings(header, width)
    sheet = Sheet(headings, [line[0] for line in lines], lambda i: [cell_of(line, separator, i) for line in lines])
    roles = roles_in(sheet, request)
    first_cells = list(zip(*(row for row in sample if len(row) == width)))
    blank = [i for i in roles.rest if not any(first_cells[i]) and not headings[i]]
    rest = [i for i in roles.rest if i not in blank]
    indices = sheet.ids(rest)
    plain = [i for i in rest if i not in indices]
    if holds_features(sheet, plain, request) or (header is None and _have_categories(first_cells, plain, request)):
        check_rows(table, width, max([*rest, *roles.labels], default=0) + 1, blank)
        _refuse_totals(sheet, [i for i in range(width) if cell_of(lines[-1], separator, i).isalpha()])
        return read_features(sheet, roles._replace(rest=rest), request, partial(read_columns, table), notes)
    if header is None and _are_signals(file_name, first_cells, request):
        check_rows(table, width, max(rest) + 1, blank)
        values = read_numbers(table, [i for i in rest if i], may_have_gaps=True)
        return signal_contents(values[:, None], sheet.annotation([0], request), notes)
    trained = trained_columns(sheet, rest, request, notes)
    others = sorted({*rest} - {*indices, *(trained or [])})
    worded = [i for i in others if _are_words(first_cells[i])]
    pixels = trained or [i for i in others if i not in worded]
    if not pixels:
        raise InputError("it has no columns of pixels; if it holds the labels of other files, give it as `labels=`")

    labels = roles.labels or (worded if request.label_column is None else [])
    only_values_tell = not labels and request.label_column is None
    if not (trained or only_values_tell):
        pixels = pixel_columns(headings, pixels, request.shape)
    check_rows(table, width, max(pixels) + 1, blank)
    values = read_numbers(table, pixels)
    if only_values_tell and trained:
        labels = others if others and _hold_classes(sheet.numbers(others)) else []
    elif only_values_tell:
        kept = _pixels_beside_labels(values, request.shape)
        values, pixels, labels = values[:, kept], pixels[kept], sorted({*pixels} - {*pixels[kept]})
    aside = sorted({*rest} - {*pixels, *labels})
    _refuse_totals(sheet, [i for i in [*labels, *aside] if cell_of(lines[-1], separator, i).isalpha()])
    values = _narrowed(values)
    if not trained and (ordered := in_numbered_order(headings, pixels, notes)) != pixels:
        values, pixels = values[:, np.searchsorted(pixels, ordered)], ordered

    contents = Contents(values, notes=notes + sheet.left_out(aside), headings=[headings[i] or "" for i in pixels])
    contents.labels = sheet.annotation(labels, request) if labels else None
    roles.apply(sheet, contents, request)
    return contents


def _headings(header: list[str] | None, width: int) -> list[str | None]:
    if header is None:
        return [None] * width
    if len(header) == width - 1:  # R leaves the row names' column without a heading
        header = ["", *header]
    if any(header[width:]) or len(header) < width:
        raise InputError(f"its header has {len(header)} columns and its rows {width}; make them agree")
    headings: list[str | None] = list(header[:width])
    if "0" in header[:2] and "1" in header and header.count("0") == 2:  # pandas heads a joined series 0 as well
        headings[header.index("0") if header[width - 1] != "0" else -1] = "series 0"
    return headings


def _have_categories(first_cells: list[tuple[str, ...]], columns: list[int], request: Request) -> bool:
    """Without a header: words besides the labels, and numbers that make no image."""
    words = sum(_are_words(first_cells[i]) for i in columns)
    return words > (request.label_column is None) and not request.shape and not is_image(len(columns) - words, None)


def _are_signals(file_name: str, first_cells: list[tuple[str, ...]], request: Request) -> bool:
    """As the UCR archive keeps them, after their class. Under another name they must be unlike pictures."""
    if request.shape or request.groups or request.label_column not in (None, "first", "1"):
        return False
    if UCR_NAME.fullmatch(file_name):
        return True
    classes, *values = first_cells
    has_fractions = any("." in cell for column in values for cell in column)
    are_numbered = all(cell.removeprefix("-").removesuffix(".0").isdecimal() for cell in classes)
    return file_name.casefold().endswith(".tsv") and are_numbered and has_fractions and not is_image(len(values), None)


def _are_words(cells: tuple[str, ...]) -> bool:
    has_numbers = any(NUMBER.fullmatch(cell) or IN_THOUSANDS.fullmatch(cell) for cell in cells)
    return any(cell and not MISSING.fullmatch(cell) for cell in cells) and not has_numbers


def _pixels_beside_labels(values: np.ndarray, shape: tuple[int, ...] | None) -> slice:
    """Where no column is named, labels at one end are known by what they leave: an image of the shape, or a square."""
    count = values.shape[1]
    first, last = _hold_classes(values[:, :1]), _hold_classes(values[:, -1:])
    if is_image(count, shape):
        stands_out = (first or last) and (values[:1000] % 1).any(0).sum() == count - 1 and len(values) > 4
        if shape or not stands_out:
            return slice(None)
    elif is_image(count - 1, shape):
        if first == last:
            raise InputError(
                f"its {count} columns are an image and one more, but which holds the labels is unclear; "
                "give `label_column=` as first, last or none"
            )
        return slice(1, None) if first else slice(-1)
    for classes in range(2, min(count, MOST_NUMERIC_CLASSES + 1)):
        if is_image(count - classes, shape) and is_one_hot(values[:, -classes:]) and values[:, -classes:].any(0).all():
            return slice(-classes)
    if shape is None:
        end = "last" if last and not first else "first"
        as_signal = "" if first or last else f"; if all are values, give `label_column='none', shape='1x{count}'`"
        raise InputError(
            f"its rows of {count} values do not look like square images. If the {end} is a label and the others a "
            f"signal, give `label_column='{end}', shape='1x{count - 1}'`{as_signal}"
        )
    return slice(None)


def _hold_classes(columns: np.ndarray) -> bool:
    if columns.shape[1] > 1:
        return is_one_hot(columns)
    values = np.unique(columns)
    are_few = 1 < len(values) <= (math.inf if values[0] <= 1 else FEW_CLASSES)  # many classes count from 0 or 1
    return bool(are_few and (values % 1 == 0).all() and np.abs(values).max() <= MOST_NUMERIC_CLASSES)


def _refuse_totals(sheet: Sheet, columns: list[int]) -> None:
    for cells in map(sheet.column, columns):
        if cells[-1].casefold() in ("total", "sum") and cells.count(cells[-1]) == 1:
            raise InputError(f"line {sheet.lines[-1]} looks like a row of totals; remove it")


def _narrowed(values: np.ndarray) -> np.ndarray:
    """Whole numbers in the least type that holds them."""
    least, largest = values.min(), values.max()
    if max(-least, largest) >= 2**31:
        return values
    whole = values.astype(np.int32 if least < 0 else np.min_scalar_type(int(largest)))
    return whole if (whole == values).all() else values
