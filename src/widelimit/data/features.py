"""A table of named columns, from any format: which are features, and which is the label."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from widelimit.data.columns import GAP, as_targets
from widelimit.data.contents import Annotation, Contents, Ready, Request
from widelimit.data.headings import are_named
from widelimit.data.labels import FEW_CLASSES, NUMBER
from widelimit.data.sheets import Roles, Sheet, trained_columns
from widelimit.errors import InputError, counted, shown

if TYPE_CHECKING:
    import pandas as pd

MOST_LISTED = 20
UNSURE_LABELS = ("class", "category", "y", "digit")  # amid other columns, as a passenger's class or a coordinate is
NAMING_SHARE = 0.9  # text in which so many of the cells differ names the rows, as an id does
DATE = r"\d{4}[-/]\d\d[-/]\d\d.*"  # with the year first, the only order that is not ambiguous

Reader = Callable[[list[int]], "pd.DataFrame"]  # of those columns, headed by their places: floats, Booleans or text


def holds_features(sheet: Sheet, columns: list[int], request: Request) -> bool:
    """Named columns do, unless a shape says what they are. Those of a second table are what the first's were."""
    if not any(request.headings):
        return request.shape is None and are_named([sheet.headings[i] for i in columns])
    can_be_matched = any(sheet.headings) or len(columns) == len(request.headings)
    return can_be_matched and len(request.shape or ()) == 1


def read_features(sheet: Sheet, roles: Roles, request: Request, read: Reader, notes: list[str]) -> Contents:
    is_first = not any(request.headings)
    if is_first and request.label_column is None:
        roles = _without_unsure_labels(sheet, roles)
    columns = [i for i in roles.rest if not sheet.ids([i])]
    is_open = not roles.labels and request.label_column is None and not request.has_label_file
    if is_first:
        frame = read(columns)
        frame = frame.drop(columns=_uninformative(frame))
        candidates = _text_columns(frame) if _text_columns(frame) == [*frame.columns[-1:]] else []
    else:
        frame = _as_trained(sheet, trained_columns(sheet, roles.rest, request, notes) or roles.rest, request, read)
        candidates = [i for i in columns[-1:] + columns[:1] if i not in frame]
    labels = [i for i in candidates if _may_be_classes(sheet.column(i))][:1] if is_open else roles.labels
    frame = frame.drop(columns=labels, errors="ignore")
    left_out = sheet.left_out(sorted({*roles.rest} - {*frame.columns, *labels}))
    if frame.columns.empty:
        raise InputError(
            f"it has no columns of features{''.join(f', with {note}' for note in left_out)}; if it holds the labels "
            "of other files, give it as `labels=`"
        )
    headings = [sheet.headings[i] or f"column {i + 1}" for i in frame.columns]
    headings = headings if is_first or any(sheet.headings) else list(request.headings)
    notes = notes + left_out
    contents = Contents(Ready(len(frame), lambda rows: _rows(frame, rows, headings, notes)), notes=notes)
    contents.headings = headings
    if labels:
        contents.labels = Annotation(sheet.described(labels), lambda rows: _labels(sheet.only(rows), labels, request))
    elif is_open and is_first:
        contents.labels = Annotation("", lambda rows: _ask_for_labels(sheet, frame))
    roles.apply(sheet, contents, request)
    return contents


def text_column(cells: Sequence[str]) -> "pd.Series":
    import pandas as pd

    gaps = set(filter(GAP.fullmatch, set(cells)))
    return pd.Series([None if cell in gaps else cell for cell in cells], dtype="string")


def _without_unsure_labels(sheet: Sheet, roles: Roles) -> Roles:
    plain = [i for i in roles.rest if not sheet.ids([i])]
    unsure = [i for i in sheet.headed(UNSURE_LABELS, roles.labels) if plain and plain[0] < i < plain[-1]]
    return roles._replace(labels=[i for i in roles.labels if i not in unsure], rest=sorted([*roles.rest, *unsure]))


def _text_columns(frame: "pd.DataFrame") -> list[Any]:
    return [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]


def _uninformative(frame: "pd.DataFrame") -> list[int]:
    """Empty columns, and text that names the rows and is no date."""
    names = [i for i in _text_columns(frame) if frame[i].nunique() > NAMING_SHARE * frame[i].count()]
    are_dates = {i: frame[i].dropna().astype(str).str.fullmatch(DATE).all() for i in names}
    return [*frame.columns[frame.isna().all()], *(i for i in names if not are_dates[i])]


def _as_trained(sheet: Sheet, columns: list[int], request: Request, read: Reader) -> "pd.DataFrame":
    """Each column is of the kind that it was in the first table."""
    texts = [i for i, heading in zip(columns, request.headings) if heading in request.text_columns]
    frame = read([i for i in columns if i not in texts])
    for i in _text_columns(frame):
        cells = frame[i].dropna()
        if len(cells):
            row = cells.map(lambda cell: bool(NUMBER.fullmatch(cell))).idxmin()
            raise InputError(
                f"line {sheet.lines[row]}, {sheet.described([i])}: expected a number, as in the first table, got the "
                f"text {shown(cells[row])}; mend it, or leave the cell empty"
            )
        frame[i] = np.nan
    frame = frame.reindex(columns=columns)
    for i in texts:
        frame[i] = text_column(sheet.column(i))
    return frame


def _may_be_classes(cells: list[str]) -> bool:
    """Words or whole numbers, unless there are many and none repeats."""
    kinds = set(cells)
    has_fractions = any(NUMBER.fullmatch(cell) and float(cell.replace(",", ".")) % 1 for cell in kinds)
    return not has_fractions and len(kinds) <= max(FEW_CLASSES, len(cells) / 2)


def _rows(frame: "pd.DataFrame", rows: np.ndarray, headings: list[str], notes: list[str]) -> Any:
    """An array if that can hold them, and otherwise a data frame."""
    part = frame.iloc[rows].reset_index(drop=True).set_axis(headings, axis=1)
    texts, gaps = _text_columns(part), int(part.isna().to_numpy().sum())
    if not (texts or gaps):
        return np.ascontiguousarray(part.to_numpy(float))
    if part.columns.has_duplicates:
        repeated = part.columns[part.columns.duplicated()][0]
        raise InputError(f"several columns are headed {repeated!r}; name each differently")
    notes += [f"categories or dates in {shown(texts)}"] * bool(texts)
    notes += [counted(gaps, "missing cell", "missing cells")] * bool(gaps)
    return part


def _labels(sheet: Sheet, columns: list[int], request: Request) -> np.ndarray:
    """Masked where a row has none."""
    is_missing = np.any([text_column(sheet.column(i)).isna() for i in columns], axis=0)
    if is_missing.all():
        return np.ma.masked_all(len(is_missing))
    found = as_targets(sheet.only(np.flatnonzero(~is_missing)).labels(columns, request))
    labels = np.ma.masked_all((len(is_missing), *found.shape[1:]), found.dtype)
    labels[~is_missing] = found
    return labels


def _ask_for_labels(sheet: Sheet, frame: "pd.DataFrame") -> np.ndarray:
    """In a wide table, the candidates are the columns at its ends and those with the fewest values."""
    counts = frame.nunique()
    likeliest = dict.fromkeys([frame.columns[-1], frame.columns[0], *counts.sort_values(kind="stable").index])
    listed = [
        f"{sheet.headings[i] or i + 1!r} ({counted(counts[i], 'value', 'values')})"
        for i in sorted([*likeliest][:MOST_LISTED])
    ]
    more = f" and {len(counts) - len(listed):,} more" * (len(counts) > len(listed))
    raise InputError(
        f"which column holds the labels is unclear; give `label_column=` as one of {', '.join(listed)}{more}, or as "
        "none"
    )
