"""Labels that lie apart from their images: a vector in the images' order, or a table that may name their files."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from widelimit.data import idx, parquet
from widelimit.data.columns import (
    INDEX_NAMES,
    LABEL_NAMES,
    as_numbers,
    from_one_hot,
    is_one_hot,
    label_vector,
    labels_from_text,
    named_columns,
    unclear_labels,
)
from widelimit.data.contents import Contents, Request, opened, read_array, split_named
from widelimit.data.converter import as_archive
from widelimit.data.csv_text import read_cells
from widelimit.data.kinds import PICTURE_SUFFIXES, Kind, kind_of
from widelimit.data.named_arrays import Archive
from widelimit.errors import InputError, shown, warn
from widelimit.labels import NUMBER, composed

TABLES = (Kind.TABLE, Kind.OTHER_TEXT, Kind.PARQUET)
Row = tuple[int, list[str]]  # its line and its cells


class _Table(NamedTuple):
    headings: Sequence[str | None]
    rows: list[Row]

    def column(self, index: int) -> list[str]:
        return [cells[index] for _, cells in self.rows]


def is_table(path: Path) -> bool:
    return path.is_file() and kind_of(path) in TABLES


def read_label_file(path: Path, request: Request, contents: Contents) -> np.ndarray:
    """In the order of the contents' images. How the two were matched joins the contents' notes."""
    kind = kind_of(path)
    if kind in TABLES:
        return _from_table(_read_table(path, kind, request, contents), request, contents)
    match kind:
        case Kind.NPY | Kind.IDX:
            _note_order(contents)
            with opened(path) as file:
                return label_vector((read_array if kind is Kind.NPY else idx.read_array)(file), request.label_column)
        case Kind.NPZ:
            return _from_archive(Archive(path, request), contents)
        case Kind.MAT | Kind.HDF5:
            return _from_archive(as_archive(path, request, is_matlab=kind is Kind.MAT), contents)
    raise InputError("expected a file of labels: a table, .npy, .npz, .mat, HDF5, Parquet or IDX")


def _from_archive(archive: Archive, contents: Contents) -> np.ndarray:
    labels = archive.labels()
    if contents.root is None or archive.names.files is None:
        _note_order(contents)
        return labels
    names = archive.read(archive.names.files).astype(str).ravel().tolist()
    if len(names) != len(labels):
        raise InputError(f"it has {len(names):,} file names for {len(labels):,} labels; give one for each")
    table = _Table(["file"], [(row, [name]) for row, name in enumerate(names)])
    column, table = _in_order_of_files(table, [0], contents)
    if column is None:
        _note_order(contents)
    return labels[[row for row, _ in table.rows]]


def _note_order(contents: Contents) -> None:
    if contents.sources is None:
        return
    names = contents.sources.tolist()
    order = f"in the order {', '.join(names[:3])}, ..."
    contents.notes.append(f"labels matched to files {order}")
    if sorted(names, key=_in_numeric_order) != sorted(names):
        warn(
            f"the labels are matched to the files as text sorts them, {order} If they follow the files' numbers, this "
            "is wrong: give a table with a column headed file"
        )


def _in_numeric_order(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _warn_of_unused_keys(table: _Table) -> None:
    for column, heading in enumerate(table.headings):
        keys = as_numbers(table.column(column)) if heading is not None and _is_index(table, column) else None
        if keys is not None and (np.diff(keys) < 0).any():
            warn(
                f"the labels are taken row by row, but their column {heading or column + 1!r} is not in order; "
                "if it numbers the images, sort the rows by it"
            )


def _read_table(path: Path, kind: Kind, request: Request, contents: Contents) -> _Table:
    if kind is Kind.PARQUET:
        table = parquet.read_table([path])
        columns = [["" if cell is None else str(cell) for cell in column.to_pylist()] for column in table.columns]
        return _Table(table.column_names, list(enumerate(map(list, zip(*columns)), 1)))
    rows = read_cells(path, request.encoding, contents.notes)
    count = len(contents.pixels)
    if len(rows) == 1 and len(rows[0][1]) == count:  # a vector, saved as one line
        return _Table([None], [(rows[0][0], [cell]) for cell in rows[0][1]])
    if _has_header(rows, request.label_column, count):
        return _Table(rows[0][1], rows[1:])
    return _Table([None] * len(rows[0][1]), rows)


def _has_header(rows: list[Row], wanted: str | None, count: int) -> bool:
    first = rows[0][1]
    below = list(zip(*(cells for _, cells in rows[1:])))
    if not below or any(map(_is_file_name, first)):
        return False
    if len(first) > 2 and first in ([str(i + start) for i in range(len(first))] for start in (0, 1)):
        return True
    is_new_word = [not NUMBER.fullmatch(cell) and cell not in column for cell, column in zip(first, below)]
    for cell, column, is_new in zip(first, below, is_new_word):
        is_known = cell.casefold() in (*LABEL_NAMES, *INDEX_NAMES, (wanted or "").casefold())
        if is_new and (is_known or _is_file_name(column[0]) or all(map(NUMBER.fullmatch, column))):
            return True
    return all(is_new_word) and len(rows) == count + 1


def _is_file_name(cell: str) -> bool:
    return cell.casefold().endswith(PICTURE_SUFFIXES)


def _from_table(table: _Table, request: Request, contents: Contents) -> np.ndarray:
    chosen = None if request.label_column is None else named_columns(table.headings, request.label_column)
    headed = [i for i, heading in enumerate(table.headings) if (heading or "").casefold() in LABEL_NAMES]
    others = [i for i in range(len(table.headings)) if i not in (chosen or headed)]
    names = None
    if contents.root is not None and len(table.headings) > 1:
        names, table = _in_order_of_files(table, others, contents)
    if names is None:
        _note_order(contents)
        _warn_of_unused_keys(table)
        if len(table.rows) != len(contents.pixels):
            hint = "; if its first line is a header, make it 'label'" if len(table.rows) > len(contents.pixels) else ""
            raise InputError(f"it has {len(table.rows):,} labels for {len(contents.pixels):,} images{hint}")
    rest = [i for i in others if i != names and not _is_index(table, i)]
    if not (columns := chosen or headed or rest):
        raise InputError(
            "it has names or row numbers, but no column of labels; add one, or choose with `label_column=`"
        )
    return _labels(table, columns)


def _is_index(table: _Table, column: int) -> bool:
    heading = table.headings[column]
    cells = table.column(column)
    return (heading is not None and heading.casefold() in INDEX_NAMES) or all(map(_is_file_name, cells))


def _labels(table: _Table, columns: list[int]) -> np.ndarray:
    if len(columns) == 1:
        cells = table.column(columns[0])
        labels = labels_from_text(cells, [line for line, _ in table.rows], columns[0])
        targets = as_numbers(cells) if labels.dtype.kind == "U" else None
        return labels if targets is None or len(set(targets)) < len(set(cells)) else targets
    truths = {"true": "1", "false": "0"}
    values = [as_numbers([truths.get(cell.casefold(), cell) for cell in table.column(i)]) for i in columns]
    numbers = [column for column in values if column is not None]
    if len(numbers) < len(columns) or not is_one_hot(np.transpose(numbers)):
        raise unclear_labels(table.headings, columns)
    return from_one_hot(np.transpose(numbers), [table.headings[i] for i in columns])


def _in_order_of_files(table: _Table, candidates: list[int], contents: Contents) -> tuple[int | None, _Table]:
    """The column that names the files, if one does, and the table with one row for each file."""
    assert contents.root is not None and contents.sources is not None
    files = [
        PurePosixPath(composed(Path(os.path.abspath(contents.root / each)).as_posix())) for each in contents.sources
    ]
    matches = {i: _match(table.column(i), files) for i in candidates if _may_name_files(table, i)}
    best = max(matches, key=lambda i: sum(map(bool, matches[i])), default=None)
    if best is None or not any(matches[best]):
        if named := [i for i in candidates if _is_file_name(table.column(i)[0])]:
            raise InputError(
                f"none of its names, such as {shown(table.column(named[0])[0])}, is that of an image, such as "
                f"{shown(str(contents.sources[0]))}; check that it belongs to this folder"
            )
        return None, table
    found = matches[best]
    names = table.column(best)
    if missing := [str(source) for source, rows in zip(contents.sources, found) if not rows]:
        raise InputError(
            f"{len(missing):,} image(s) are missing from it: {shown(missing)}; add rows, or move them away"
        )
    claims = Counter(row for rows in found for row in rows)
    for source, rows in zip(contents.sources, found):
        if claims[rows[0]] > 1:
            raise InputError(
                f"line {table.rows[rows[0]][0]}: {shown(names[rows[0]])} fits several images; add its folder"
            )
        if any(table.rows[row][1] != table.rows[rows[0]][1] for row in rows):
            raise InputError(
                f"lines {shown([table.rows[row][0] for row in rows])} differ on {source}; keep one of them"
            )
    if extra := [name for row, name in enumerate(names) if row not in claims]:
        warn(f"{len(extra):,} name(s) in the labels have no image: {shown(extra)}")
    contents.notes.append(f"labels matched to files by the names in column {best + 1}")
    return best, _Table(table.headings, [table.rows[rows[0]] for rows in found])


def _may_name_files(table: _Table, column: int) -> bool:
    """Not a column of classes or of zeros and ones, nor pandas's row numbers, though a file may be 1.png."""
    cells = table.column(column)
    if not all(map(NUMBER.fullmatch, cells)):
        return True
    return table.headings[column] != "" and len(set(cells)) > max(len(cells) / 2, 2)


def _match(names: list[str], files: list[PurePosixPath]) -> list[list[int]]:
    """For each file, the rows that name it: by the longest end of its path, or failing that by its own name."""
    by_path: dict[tuple[str, ...], list[int]] = {}
    by_last_part: dict[tuple[str, ...], list[int]] = {}
    paths = [PurePosixPath(composed(name).replace("\\", "/")) for name in names]
    for row, parts in enumerate(path.parts for path in paths):
        by_path.setdefault(parts, []).append(row)
        for length in range(1, len(parts)):
            by_last_part.setdefault(parts[-length:], []).append(row)

    def rows_of(file: PurePosixPath) -> list[int]:
        spellings = [file.parts, file.with_suffix("").parts]
        if file.stem.isdecimal():  # a spreadsheet drops the zeros of 007
            spellings.append(file.with_name(str(int(file.stem))).parts)
        ends = [parts[start:] for parts in spellings for start in range(len(parts))]
        rows = next((index[end] for index in (by_path, by_last_part) for end in ends if end in index), [])
        return [row for row in rows if len({_split_of(file), _split_of(paths[row])} - {None}) < 2]

    return [rows_of(file) for file in files]


def _split_of(path: PurePosixPath) -> str | None:
    """By the innermost folder that is named for one: train/0.png does not name test/0.png."""
    return next(filter(None, map(split_named, reversed(path.parent.parts))), None)
