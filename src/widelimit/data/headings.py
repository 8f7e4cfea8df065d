"""Whether headings are names, and the one rule by which a new table's are matched to those that were trained on."""

import re
from collections.abc import Sequence
from numbers import Real
from typing import Any

from widelimit.data.labels import composed
from widelimit.errors import InputError, shown

PIXEL_HEADING = re.compile(r"((p|px|pix|pixel|series)[\W_]*)?\d+([x_., ]\d+)*", re.IGNORECASE)


def are_named(headings: Sequence[str | None]) -> bool:
    """Whether at least half are names, unlike pixel7, 7x7 or 7."""
    given = [heading for heading in headings if heading]
    return 2 * sum(not PIXEL_HEADING.fullmatch(heading) for heading in given) >= len(given) > 0


def column_order(headings: Sequence[str], trained: Sequence[str]) -> list[int] | None:
    """For each trained column, its place among the `headings`; or None where the columns stand as they should.

    Where both tables have headings they are matched by name, whatever the letter case, and further columns are left
    out. Where either has none, they go by position. A column without a heading has "".
    """
    if not any(headings) or not any(trained):
        return None
    new, old = list(headings), list(trained)
    if len({*map(_plain, old)}) == len({*old}):  # letter case may be all that tells two columns apart
        new, old = list(map(_plain, new)), list(map(_plain, old))
    if new == old:
        return None
    places: dict[str, list[int]] = {}
    for place, name in enumerate(new):
        places.setdefault(name, []).append(place)
    if missing := [heading for heading, name in zip(trained, old) if name not in places]:
        known = set(old)
        others = [heading for heading, name in zip(headings, new) if name not in known]
        instead = f", and has {shown(others)} instead" if others else ""
        raise InputError(f"it lacks the training columns {shown(missing)}{instead}; give the columns the same names")
    if len({*old}) < len(old) or any(len(places[name]) > 1 for name in old):
        repeated = next(name for name in old if len(places[name]) > 1 or old.count(name) > 1)
        raise InputError(f"several columns are headed {repeated!r}, so they cannot be matched; name each differently")
    return [places[name][0] for name in old]


def headings_of(table: Any) -> list[str]:
    """Those of a data frame, if they are all text or numbers."""
    columns = list(getattr(table, "columns", ()))
    return list(map(str, columns)) if all(isinstance(column, str | Real) for column in columns) else []


def in_training_order(table: Any, trained: Sequence[str]) -> Any:
    """A data frame with the `trained` columns. Anything else is left as it is."""
    headings = headings_of(table)
    if _is_unnamed(headings, beside=trained) or _is_unnamed(trained, beside=headings):
        return table
    try:
        order = column_order(headings, trained)
    except InputError as error:
        raise InputError(f"X: {error}") from None
    return table if order is None else table[[table.columns[place] for place in order]]


def _is_unnamed(headings: Sequence[str], beside: Sequence[str]) -> bool:
    """Beside a table that is headed by words, a data frame's default 0, 1, 2, ... are no names."""
    return list(headings) == list(map(str, range(len(headings)))) and not any(map(str.isdigit, beside))


def _plain(heading: str) -> str:
    return composed(heading).strip().casefold()
