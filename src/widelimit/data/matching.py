"""Which row of a table of labels belongs to which image: by a file's name, by an id, or by position."""

import os
import re
from collections import Counter
from pathlib import Path, PurePosixPath

import numpy as np

from widelimit.data.contents import Contents
from widelimit.data.kinds import PICTURE_SUFFIXES, SOUND_SUFFIXES
from widelimit.data.labels import NUMBER, composed
from widelimit.data.sheets import ROW_NUMBERS, Roles, Sheet, id_key
from widelimit.data.splits import split_named
from widelimit.errors import InputError, shown

Match = tuple[int, list[int]]  # the column that names the images, and each image's row


def is_file_name(cell: str) -> bool:
    return cell.casefold().endswith(PICTURE_SUFFIXES + SOUND_SUFFIXES)


def aligned(sheet: Sheet, roles: Roles, contents: Contents, split: str, what: str) -> tuple[Sheet, Roles, int | None]:
    """The table with one row for each image, its roles, and the column that named the images if one did."""
    key, rows = (_by_names if contents.root else _by_ids)(sheet, roles, contents, split) or (None, [])
    if key is not None:
        contents.notes.append(f"{what} matched by the names in column {key + 1}")
    else:
        check_order(contents, what)
        rows = list(range(len(sheet.lines)))
        if len(rows) != len(contents.pixels) and roles.splits:  # the images may be those of one split
            rows = [row for row in rows if roles.splits[row] == split]
        if len(rows) != len(contents.pixels):
            hint = "; if its first line is a header, make it 'label'" if len(rows) > len(contents.pixels) else ""
            raise InputError(f"it has {len(rows):,} {what} for {len(contents.pixels):,} images{hint}")
    return sheet.only(rows), roles._replace(splits=roles.splits and [roles.splits[row] for row in rows]), key


def check_order(contents: Contents, what: str) -> None:
    """Files have an order only where sorting as text agrees with sorting as a file manager does."""
    if contents.sources is None:
        contents.notes.append(f"{what} matched by position")
        return
    names = contents.sources.tolist()
    natural = sorted(names, key=lambda name: re.sub(r"\d+", lambda run: run[0].zfill(20), name.casefold()).split("/"))
    for name, other in zip(names, natural):
        if name != other:
            raise InputError(
                f"it names no files, and their order is unclear: {name} comes before {other} as text, and after it "
                "as people count; give a table with a column headed file"
            )
    contents.notes.append(f"{what} matched to files in the order {', '.join(names[:3])}, ...")


def _by_ids(sheet: Sheet, roles: Roles, contents: Contents, split: str) -> Match | None:
    """By all the ids that both have, or else by the names of the files that the images were made from."""
    shared = _shared_ids(sheet, roles, contents)
    if shared and (rows := _rows_of_ids(sheet, shared)):
        return max(shared, key=lambda i: len({*shared[i]})), rows
    if found := _by_names(sheet, roles, contents, split):
        return found
    if headings := [repr(sheet.headings[i]) for i in shared if sheet.headings[i]]:  # pandas may have reset its numbers
        raise InputError(
            f"its column {' or '.join(headings)} differs from the images'; give each of their ids one row, or give "
            "both an id that does not repeat"
        )
    for column in sheet.ids(roles.rest):
        numbers = sheet.numbers([column])[:, 0]
        if (np.diff(numbers) < 0).any() and numbers.min() in (0, 1) and (np.diff(np.sort(numbers)) == 1).all():
            raise InputError(
                f"its column {sheet.headings[column] or column + 1!r} counts the images, but not in order; sort the "
                "rows by it, or remove it if they are in the images' order already"
            )
    return None


def _shared_ids(sheet: Sheet, roles: Roles, contents: Contents) -> dict[int, list[str]]:
    """The images' ids for each column that has their heading, or else their values. Row numbers come last."""
    keys = {i: id_key(heading) for i in [*roles.rest, *roles.groups] if (heading := sheet.headings[i]) is not None}
    ids = {
        key: _plain(cells)
        for key, read in contents.ids.items()
        if (key in keys.values() or sheet.ids(roles.rest)) and len(cells := read()) == len(contents.pixels)
    }
    by_heading = {i: ids[key] for i, key in keys.items() if key in ids}
    by_values = {
        i: cells
        for key, cells in ids.items()
        for i in sheet.ids(roles.rest)
        if not {key, keys[i]} & {*ROW_NUMBERS} and sorted({*cells}) == sorted(_plain(sheet.column(i)))
    }
    return {i: cells for i, cells in by_heading.items() if keys[i] not in ROW_NUMBERS} or by_values or by_heading


def _rows_of_ids(sheet: Sheet, shared: dict[int, list[str]]) -> list[int] | None:
    """Ids may repeat in the table only if they stand in the images' order."""
    theirs, own = list(zip(*shared.values())), list(zip(*(_plain(sheet.column(i)) for i in shared)))
    if theirs == own:
        return list(range(len(own)))
    places = {each: row for row, each in enumerate(own)}
    return [places[each] for each in theirs] if len(places) == len(own) and {*theirs} <= {*places} else None


def _plain(ids: list[str]) -> list[str]:
    """MATLAB and pandas may write 7 as 7.0."""
    return [composed(each).removesuffix(".0") for each in ids]


def _by_names(sheet: Sheet, roles: Roles, contents: Contents, split: str) -> Match | None:
    """Those of a folder's pictures, or those that a container keeps beside its images."""
    if contents.root and contents.sources is not None:
        sources = contents.sources.tolist()
        files = [PurePosixPath(composed(Path(os.path.abspath(contents.root / each)).as_posix())) for each in sources]
    elif roles.rest and len(sources := contents.ids.get("file", list)()) == len(contents.pixels):
        files = [_path(each or "?") for each in sources]
    else:
        return None
    candidates = roles.rest if len(sheet.headings) > 1 or is_file_name(sheet.column(0)[0]) else []
    matches = {i: _match(sheet.column(i), files) for i in candidates if _may_name_files(sheet, i)}
    best = max(matches, key=lambda i: sum(map(bool, matches[i])), default=None)
    if best is None or not any(matches[best]):
        if named := [name for i in candidates if is_file_name(name := sheet.column(i)[0])]:
            raise InputError(
                f"none of its names, such as {shown(named[0])}, is that of an image, such as {shown(sources[0])}; "
                "check that it belongs to these images"
            )
        return None
    found, names = matches[best], sheet.column(best)
    if splits := roles.splits:  # each split may have a 0.png
        own = ([row for row in rows if splits[row] == (_split_of(file) or split)] for file, rows in zip(files, found))
        found = [some or rows for some, rows in zip(own, found)]
    if missing := [source for source, rows in zip(sources, found) if not rows]:
        raise InputError(
            f"{len(missing):,} image(s) are missing from it: {shown(missing)}; add rows, or move them away"
        )
    claims = Counter(row for rows in found for row in rows)
    cells = list(zip(*map(sheet.column, range(len(sheet.headings)))))
    for source, rows in zip(sources, found):
        if claims[rows[0]] > 1:
            raise InputError(
                f"line {sheet.lines[rows[0]]}: {shown(names[rows[0]])} fits several images; add its folder"
            )
        if any(cells[row] != cells[rows[0]] for row in rows):
            raise InputError(f"lines {shown([sheet.lines[row] for row in rows])} differ on {source}; keep one of them")
    if extra := [name for row, name in enumerate(names) if row not in claims]:
        contents.notes.append(f"{len(extra):,} name(s) without an image left out: {shown(extra)}")
    return best, [rows[0] for rows in found]


def _may_name_files(sheet: Sheet, column: int) -> bool:
    """Not a column of classes or of zeros and ones, nor pandas's row numbers, though a file may be 1.png."""
    cells = sheet.column(column)
    if not all(map(NUMBER.fullmatch, cells)):
        return True
    return sheet.headings[column] != "" and len(set(cells)) > max(len(cells) / 2, 2)


def _match(names: list[str], files: list[PurePosixPath]) -> list[list[int]]:
    """For each file, the rows that name it: by the longest end of its path, or failing that by its own name."""
    by_path: dict[tuple[str, ...], list[int]] = {}
    by_last_part: dict[tuple[str, ...], list[int]] = {}
    paths = list(map(_path, names))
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


def _path(name: str) -> PurePosixPath:
    return PurePosixPath(composed(name).replace("\\", "/"))


def _split_of(path: PurePosixPath) -> str | None:
    """By the innermost folder that is named for one: train/0.png does not name test/0.png."""
    return next(filter(None, map(split_named, reversed(path.parent.parts))), None)
