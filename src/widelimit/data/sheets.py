"""What a table's columns are for: in CSV or Parquet, and whether it holds the images or only their labels."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from widelimit.data.columns import Headings, as_numbers, from_columns, labels_from_text, named_columns
from widelimit.data.contents import Annotation, Contents, Request
from widelimit.data.headings import column_order
from widelimit.data.labels import composed
from widelimit.data.layout import is_image
from widelimit.data.splits import SPLIT_NAMES, rows_of_split, splits_of_rows
from widelimit.errors import InputError, shown

LABEL_NAMES = ("label", "labels", "class", "target", "y", "category", "digit")
ROW_NUMBERS = ("", "index", "unnamed: 0", "rownames", "row.names", "__index_level_0__")
FILE_NAMES = ("files", "filenames", "paths", "file", "filename", "path")
INDEX_NAMES = (*ROW_NUMBERS, "id", "imageid", "image_id", "file", "filename", "path")
ENDS_IN_ID = re.compile(r"((^|[\W_])(?i:id)|[a-z\d]I[dD])s?$")  # sample_id and PassengerId, but not valid or GRID


def id_key(heading: str) -> str:
    """The same for sample_id, SampleID and sample_ids, and for all the names of a column of files."""
    name = composed(heading).casefold()
    if name in ROW_NUMBERS:
        return name
    return "file" if name in FILE_NAMES else re.sub(r"[\W_]|(?<=id)s$", "", name)


def is_id(heading: str | None) -> bool:
    return heading is not None and (heading.casefold() in INDEX_NAMES or bool(ENDS_IN_ID.search(heading)))


class Sheet(NamedTuple):
    """A table as columns of text."""

    headings: Headings
    lines: Sequence[int]  # where each row stands in its file
    column: Callable[[int], list[str]]

    def headed(self, names: Sequence[str], among: Sequence[int]) -> list[int]:
        return [i for i in among if (heading := self.headings[i]) is not None and heading.casefold() in names]

    def ids(self, among: Sequence[int]) -> list[int]:
        return [i for i in among if is_id(self.headings[i])]

    def described(self, columns: Sequence[int]) -> str:
        if len(columns) > 1:
            return f"columns {shown([self.headings[i] or i + 1 for i in columns])}"
        heading = self.headings[columns[0]]
        return f"column {columns[0] + 1}" + (f" ({heading})" if heading else "")

    def only(self, rows: Sequence[int] | np.ndarray) -> "Sheet":
        def column(index: int) -> list[str]:
            cells = self.column(index)
            return [cells[row] for row in rows]

        return Sheet(self.headings, [self.lines[row] for row in rows], column)

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """(rows, columns), with NaN in a column that holds anything else."""
        truths = {"true": "1", "false": "0"}
        values = [as_numbers([truths.get(cell.casefold(), cell) for cell in self.column(i)]) for i in columns]
        return np.transpose([[math.nan] * len(self.lines) if column is None else column for column in values])

    def labels(self, columns: Sequence[int], request: Request) -> np.ndarray:
        if len(columns) == 1:
            return labels_from_text(self.column(columns[0]), self.lines, columns[0])
        return from_columns(self.numbers(columns), [self.headings[i] for i in columns], bool(request.label_column))

    def annotation(self, columns: Sequence[int], request: Request) -> Annotation:
        return Annotation(self.described(columns), lambda rows: self.only(rows).labels(columns, request))

    def left_out(self, columns: Sequence[int]) -> list[str]:
        notes = [f"column {i + 1} ({self.headings[i] or 'unnamed'}) left out" for i in columns[:8]]
        return notes + [f"{len(columns) - 8:,} more left out"] * (len(columns) > 8)


class Roles(NamedTuple):
    """The columns that the arguments or the headings give a job, and the rest."""

    labels: list[int]
    groups: list[int]
    splits: list[str] | None  # of each row
    rest: list[int]

    def apply(self, sheet: Sheet, contents: Contents, request: Request) -> None:
        for i in sheet.ids([*self.groups, *self.rest]):
            contents.ids.setdefault(id_key(str(sheet.headings[i])), partial(sheet.column, i))
        if self.groups and not contents.groups:
            contents.groups = sheet.annotation(self.groups, request)
        if self.splits:
            contents.outside_split |= ~rows_of_split(self.splits, request.split, contents.notes)


def roles_in(sheet: Sheet, request: Request, label_names: Sequence[str] = LABEL_NAMES) -> Roles:
    names = [composed(heading or "").casefold() for heading in sheet.headings]
    wanted = composed(request.groups or "").strip().casefold()
    groups = [i for i, name in enumerate(names) if wanted and wanted == name][:1]
    groups = groups or [i for i in range(len(names)) if wanted == str(i + 1)]
    rest = [i for i in range(len(names)) if i not in groups]
    if request.label_column is None:
        features = {heading.casefold() for heading in request.headings}
        usual = [name for name in label_names if name not in features]
        labels = sheet.headed(usual, rest) or sheet.headed([f"{name}_id" for name in usual], rest)
    elif set(labels := named_columns(sheet.headings, request.label_column)) & set(groups):
        raise InputError(f"column {groups[0] + 1} cannot hold both labels and groups; give `groups=` another")
    rest = [i for i in rest if i not in labels]
    for i in sheet.headed(SPLIT_NAMES, rest):
        if splits := splits_of_rows(names[i], sheet.column(i)):
            return Roles(labels, groups, splits, [other for other in rest if other != i])
    return Roles(labels, groups, None, rest)


def trained_columns(sheet: Sheet, columns: list[int], request: Request, notes: list[str]) -> list[int] | None:
    """Those that bear the training table's headings, in its order; or None if either table has no headings."""
    if not (any(request.headings) and any(sheet.headings)):
        return None
    order = column_order([sheet.headings[i] or str(i + 1) for i in columns], request.headings)
    if order and order != sorted(order):
        notes.append("columns put in the first table's order")
    return columns if order is None else [columns[i] for i in order]


def pixel_columns(headings: Headings, columns: list[int], shape: tuple[int, ...] | None) -> list[int]:
    """All the columns; or if only those with headings such as pixel0, pixel1, ... make an image, those."""
    stems = [re.sub(r"\d+$", "0", headings[i] or "") for i in columns]
    common = Counter(stems).most_common(1)[0][0]
    numbered = [i for i, stem in zip(columns, stems) if stem == common and stem.endswith("0")]
    are_most = 2 * len(numbered) > len(columns)
    return numbered if are_most and is_image(len(numbered), shape) and not is_image(len(columns), shape) else columns


def in_numbered_order(headings: Headings, columns: list[int], notes: list[str]) -> list[int]:
    """Headings such as pixel0, pixel1 and pixel10 may have been sorted as text."""
    found = [re.fullmatch(r"(.*?)(\d{1,18})", (headings[i] or "").casefold()) for i in columns]
    places = {int(match[2]): i for i, match in zip(columns, found) if match}
    if len(places) < len(columns) or len({match[1] for match in found if match}) > 1 or [*places] == sorted(places):
        return columns
    notes.append("pixels put in the order of their headings")
    return [places[number] for number in sorted(places)]
