"""CSV files with one image in each row, as Kaggle, pandas and spreadsheets save them: which column is what."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from widelimit.data.columns import (
    INDEX_NAMES,
    LABEL_NAMES,
    MISSING,
    SPLIT_NAMES,
    from_one_hot,
    is_one_hot,
    labels_from_text,
    named_columns,
    pixel_columns,
    unclear_labels,
    warn_of_splits,
)
from widelimit.data.contents import Contents, Request, check_extent
from widelimit.data.csv_numbers import read_numbers
from widelimit.data.csv_text import SAMPLE_ROWS, Table, cell_of, cells_of, find_table
from widelimit.data.layout import is_image
from widelimit.errors import InputError
from widelimit.labels import NUMBER

MOST_NUMERIC_CLASSES = 100  # for a column without a name to pass as labels


class _Roles(NamedTuple):
    """The columns of a table, by what they hold."""

    pixels: list[int]
    labels: list[int]
    blank: list[int]  # with neither a heading nor values
    aside: list[int]  # row numbers, names and the like


def read_csv(path: Path, request: Request) -> Contents:
    table = find_table(path, request.encoding)
    sample = [cells_of(line, table.separator) for line in table.lines[:SAMPLE_ROWS]]
    width = Counter(map(len, sample)).most_common(1)[0][0]
    check_extent((len(table.lines), width), 8)
    headings = _headings(table.header, width)
    roles = _roles(headings, [row for row in sample if len(row) == width], request)
    warn_of_splits(headings, roles.aside)

    values = read_numbers(table.lines, table.separator, width, roles.pixels, roles.blank)
    if not roles.labels and request.label_column is None:  # then only the values can tell
        kept = _pixels_beside_labels(values, request.shape)
        values = values[:, kept]
        roles = roles._replace(pixels=roles.pixels[kept], labels=sorted({*roles.pixels} - {*roles.pixels[kept]}))
    _refuse_totals(table, [*roles.labels, *roles.aside])
    values = _narrowed(values)

    names = [(heading or "").casefold() for heading in headings]
    notes = list(table.notes)
    pixel_names = [names[i] for i in roles.pixels]
    if order := _numbered_order(pixel_names):
        values = values[:, order]
        pixel_names = [pixel_names[i] for i in order]
        notes.append("pixels put in the order of their headings")
    notes += [f"column {i + 1} ({names[i] or 'unnamed'}) left out" for i in roles.aside]
    contents = Contents(values, notes=notes, is_table=True, headings=pixel_names)
    if labels := roles.labels:
        contents.read_labels = lambda: _labels(table, labels, headings)
        contents.label_origin = f"column {labels[0] + 1}" if len(labels) == 1 else f"{len(labels)} one-hot columns"
    return contents


def _roles(headings: list[str | None], sample: list[list[str]], request: Request) -> _Roles:
    """From the headings and the first rows. Labels that only their values show stay among the pixels."""
    names = [heading and heading.casefold() for heading in headings]
    by_column = list(zip(*sample))
    blank = [i for i, cells in enumerate(by_column) if not any(cells) and not names[i]]
    worded = [i for i, cells in enumerate(by_column) if _are_words(cells)]
    indices = [i for i, name in enumerate(names) if name in INDEX_NAMES]
    if request.label_column is not None:
        labels = named_columns(headings, request.label_column)
    elif headed := [i for i, name in enumerate(names) if name in LABEL_NAMES]:
        labels = headed
    else:
        labels = [i for i in worded if names[i] not in INDEX_NAMES + SPLIT_NAMES]
    unclaimed = set(range(len(headings))) - {*labels, *blank}
    pixels = sorted(unclaimed - {*worded, *indices})
    if not pixels:
        raise InputError("it has no columns of pixels; if it holds the labels of other files, give it as `labels=`")
    if labels or request.label_column is not None:
        pixels = pixel_columns(headings, pixels, request.shape)
    return _Roles(pixels, labels, blank, aside=sorted(unclaimed - set(pixels)))


def _headings(header: list[str] | None, width: int) -> list[str | None]:
    if header is None:
        return [None] * width
    if len(header) == width - 1:  # R leaves the row names' column without a heading
        header = ["", *header]
    if any(header[width:]) or len(header) < width:
        raise InputError(f"its header has {len(header)} columns and its rows {width}; make them agree")
    return list(header[:width])


def _are_words(cells: tuple[str, ...]) -> bool:
    return any(cell and not MISSING.fullmatch(cell) for cell in cells) and not any(map(NUMBER.fullmatch, cells))


def _pixels_beside_labels(values: np.ndarray, shape: tuple[int, ...] | None) -> slice:
    """Where no column is named, labels at one end are known by what they leave: an image of the shape, or a square."""
    count = values.shape[1]
    if is_image(count, shape):
        return slice(None)
    first = _look_like_classes(values[:, 0])
    last = _look_like_classes(values[:, -1])
    if is_image(count - 1, shape):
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
            f"its rows of {count} values are no square image. If the {end} is a label and the others a signal, give "
            f"`label_column='{end}', shape='1x{count - 1}'`{as_signal}"
        )
    return slice(None)


def _look_like_classes(column: np.ndarray) -> bool:
    return bool(
        (column == np.rint(column)).all() and np.ptp(column) > 0 and np.abs(column).max() <= MOST_NUMERIC_CLASSES
    )


def _refuse_totals(table: Table, columns: list[int]) -> None:
    for column in columns:
        last = cell_of(table.lines[-1], table.separator, column)
        if last.casefold() in ("total", "sum") and _cells(table, column).count(last) == 1:
            raise InputError(f"line {table.lines[-1][0]} looks like a row of totals; remove it")


def _narrowed(values: np.ndarray) -> np.ndarray:
    """Whole numbers in the least type that holds them."""
    least = values.min()
    largest = values.max()
    if max(-least, largest) >= 2**31:
        return values
    if least < 0 or largest >= 2**16:
        whole = values.astype(np.int32)
    else:
        whole = values.astype(np.uint8 if largest < 2**8 else np.uint16)
    return whole if (whole == values).all() else values


def _numbered_order(names: list[str]) -> list[int] | None:
    """The order of headings such as pixel0, pixel1 and pixel10, if they stand in another."""
    stems = [name.rstrip("0123456789") for name in names]
    numbers = [name.removeprefix(stem)[:18] for name, stem in zip(names, stems)]
    if len(set(stems)) > 1 or not all(numbers) or len(set(numbers)) < len(numbers):
        return None
    order = sorted(range(len(names)), key=lambda i: int(numbers[i]))
    return None if order == sorted(order) else order


def _labels(table: Table, columns: list[int], headings: list[str | None]) -> np.ndarray:
    if len(columns) == 1:
        return labels_from_text(_cells(table, columns[0]), [number for number, _ in table.lines], columns[0])
    if all(NUMBER.fullmatch(cell_of(table.lines[0], table.separator, column)) for column in columns):
        values = read_numbers(table.lines, table.separator, len(headings), columns, [])
        if is_one_hot(values):
            return from_one_hot(values, [headings[i] for i in columns])
    raise unclear_labels(headings, columns)


def _cells(table: Table, column: int) -> list[str]:
    return [cell_of(line, table.separator, column) for line in table.lines]
