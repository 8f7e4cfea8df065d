"""Labels or groups that lie apart from their images: a vector in the images' order, or a table."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from widelimit.data import idx, parquet
from widelimit.data.columns import as_targets, label_vector
from widelimit.data.containers import ARCHIVES
from widelimit.data.contents import Annotation, Contents, Request, opened, vector_annotation
from widelimit.data.csv_text import read_cells
from widelimit.data.kinds import Kind, kind_of
from widelimit.data.labels import NUMBER
from widelimit.data.matching import aligned, check_order, is_file_name
from widelimit.data.named_arrays import Archive
from widelimit.data.npy import read_npy
from widelimit.data.sheets import INDEX_NAMES, LABEL_NAMES, Sheet, id_key, is_id, roles_in
from widelimit.errors import InputError

TABLES = (Kind.TABLE, Kind.OTHER_TEXT, Kind.PARQUET)
GROUP_NAMES = ("group", "groups")


def is_table(path: Path) -> bool:
    return path.is_file() and kind_of(path) in TABLES


def read_label_file(path: Path, request: Request, contents: Contents, what: str = "labels") -> Annotation:
    """`what` may also be "groups". The file's splits and groups, and how it was matched, join the contents."""
    names = GROUP_NAMES if what == "groups" else LABEL_NAMES
    kind = kind_of(path)
    if kind in (Kind.NPY, Kind.IDX):
        check_order(contents, what)
        with opened(path) as file:
            vector = label_vector((read_npy if kind is Kind.NPY else idx.read_array)(file), request.label_column)
        return vector_annotation(path.name, lambda: vector, len(contents.pixels))
    if kind in ARCHIVES:
        return _from_archive(Archive(ARCHIVES[kind](path), request), path.name, request, contents, what)
    if kind not in TABLES:
        raise InputError(f"expected a file of {what}: a table, .npy, .npz, .mat, HDF5, Parquet or IDX")
    sheet = (
        parquet.as_sheet(parquet.read_table([path])) if kind is Kind.PARQUET else _text_sheet(path, request, contents)
    )
    sheet, roles, key = aligned(sheet, roles_in(sheet, request, names), contents, request.split, what)
    rest = [i for i in roles.rest if i != key and not all(map(is_file_name, sheet.column(i)))]
    rest = [i for i in rest if not sheet.headed(INDEX_NAMES, [i])]
    rest = [i for i in rest if not _names_rows(sheet, i, contents)] or rest
    if not (columns := roles.labels or [i for i in rest if not sheet.headed(LABEL_NAMES, [i])] or rest):
        raise InputError(f"it has names or row numbers, but no column of {what}; add one headed {names[0]}")
    if len(columns) > 1 and what == "groups":
        raise InputError(f"{len(columns)} of its columns could be the groups; head one of them group")
    roles.apply(sheet, contents, request)
    origin = f"{path.name}, {sheet.described(columns)}" if any(sheet.headings) else path.name
    return Annotation(origin, lambda rows: as_targets(sheet.only(rows).labels(columns, request)))


def _names_rows(sheet: Sheet, column: int, contents: Contents) -> bool:
    """An id that repeats, and that the images lack, may be the label or the group, as species_id is."""
    heading = sheet.headings[column]
    return is_id(heading) and (id_key(str(heading)) in contents.ids or len({*sheet.column(column)}) == len(sheet.lines))


def _from_archive(archive: Archive, origin: str, request: Request, contents: Contents, what: str) -> Annotation:
    name = (archive.claim(*GROUP_NAMES) if what == "groups" else archive.labels) or archive.only
    if name is None:
        raise InputError(f"found no {what} among its arrays ({archive.listed()}); name one of them {what}")
    vector = archive.vector(name)
    count = len(vector)
    texts = {"row": list(map(str, range(count)))}
    ids = [(re.sub("(?<=.)id$", "_id", key), array) for key, array in archive.ids().items()]
    ids = [
        (heading, array) for heading, array in ids if array != name and not (contents.root and array == archive.groups)
    ]
    for heading, array in (*ids, (str(archive.splits).split("/")[-1], archive.splits)):
        if array and len(cells := archive.texts(array)) == count:
            texts[heading] = cells
        elif array and heading == "file" and contents.root:
            raise InputError(f"it has {len(cells):,} file names for {count:,} {what}; give one for each")
    sheet = Sheet([*texts], range(count), [*texts.values()].__getitem__)
    own = replace(request, label_column="row", groups=None)
    sheet, roles, _ = aligned(sheet, roles_in(sheet, own), contents, request.split, what)
    roles.apply(sheet, contents, request)
    places = np.array(sheet.lines)
    if groups := archive.groups:
        in_file = vector_annotation(f"array {groups!r}", lambda: archive.vector(groups), count)
        contents.groups = Annotation(in_file.origin, lambda rows: in_file.read(places[rows]))
    return Annotation(origin, lambda rows: vector[places[rows]])


def _text_sheet(path: Path, request: Request, contents: Contents) -> Sheet:
    rows = read_cells(path, request.encoding, contents.notes)
    count = len(contents.pixels)
    if len(rows) == 1 and len(rows[0][1]) == count:  # a vector, saved as one line
        return Sheet([None], [rows[0][0]] * count, lambda _: rows[0][1])
    has_header = _has_header([cells for _, cells in rows], request, count)
    headings = rows.pop(0)[1] if has_header else [None] * len(rows[0][1])
    return Sheet(headings, [line for line, _ in rows], lambda i: [cells[i] for _, cells in rows])


def _has_header(rows: list[list[str]], request: Request, count: int) -> bool:
    first, below = rows[0], list(zip(*rows[1:]))
    if not below or any(map(is_file_name, first)):
        return False
    if len(first) > 2 and first in ([str(i + start) for i in range(len(first))] for start in (0, 1)):
        return True
    known = (*LABEL_NAMES, *INDEX_NAMES, *GROUP_NAMES, "split", request.label_column, request.groups)
    is_new_word = [not NUMBER.fullmatch(cell) and cell not in column for cell, column in zip(first, below)]
    for cell, column, is_new in zip(first, below, is_new_word):
        is_known = is_id(cell) or cell.casefold() in [name.casefold() for name in known if name is not None]
        if is_new and (is_known or is_file_name(column[0]) or all(map(NUMBER.fullmatch, column))):
            return True
    return all(is_new_word) and len(rows) == count + 1
