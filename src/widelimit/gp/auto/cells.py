"""What a table's cells hold: numbers, dates or categories."""

import re
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api import types

from widelimit.data.features import DATE
from widelimit.data.labels import composed
from widelimit.errors import InputError, shown

Table: TypeAlias = "pd.DataFrame | np.ndarray"  # an array holds only numbers

NUMBERS, DATES, CATEGORIES = "numbers", "dates", "categories"
BOOLEANS = {"true": "1", "false": "0"}
WHOLE_FLOAT = re.compile(r"-?\d+\.0")
MOSTLY = 0.9  # of a column's different values; if so many are numbers, the rest are mistakes


def mixed_table(X: Any) -> pd.DataFrame | None:
    """A data frame, or rows that hold text or pandas' NA, as a data frame. None for all else."""
    if not isinstance(X, pd.DataFrame):
        if not isinstance(X, list | tuple | np.ndarray) and not hasattr(X, "columns"):
            return None
        try:
            if (rows := np.asarray(X)).ndim != 2 or rows.dtype.kind not in "OU":
                return None
        except (ValueError, TypeError, RuntimeError):  # which the checks of images explain
            return None
        rows = np.asarray(X, object)
        if not any(isinstance(cell, str) or cell is None or cell is pd.NA for cell in rows.flat):
            return None
        X = pd.DataFrame(rows)
    if not X.size:
        raise InputError(f"X: expected a table with rows and columns, got shape {X.shape}")
    return X


def column_names(headings: Sequence[str], count: int) -> list[str]:
    """For messages: a quoted heading, or a number from 1."""
    return [repr(heading) if heading else str(place + 1) for place, heading in enumerate(headings or [""] * count)]


def kinds_of(table: Table, names: Sequence[str]) -> dict[int, str]:
    """Of the columns whose type is not one of numbers."""
    return {place: _kind_of(table, place, names[place]) for place in _other_places(table)}


def texts_in(table: Table, place: int) -> pd.Series:
    """A column as text, with "" in its gaps. A value is spelt alike whatever type its column was read as."""
    codes, values = pd.factorize(_column(table, place).map(_hashable, na_action="ignore"))
    return pd.Series(np.array([*map(_text, values), ""], object)[codes], dtype=object)


def numbers_in(table: Table, places: np.ndarray, dates: Sequence[int], names: Sequence[str]) -> np.ndarray:
    """Those columns, with NaN in their gaps. The `dates` among them are in days from 1970."""
    spelt = np.isin(places, [*_other_places(table), *dates])
    if isinstance(table, np.ndarray):
        values = table[:, places].astype(np.float32 if table.dtype == np.float32 and not dates else float, copy=False)
    else:
        values = np.empty((len(table), len(places)))
        values[:, ~spelt] = table.iloc[:, places[~spelt]].to_numpy(float, na_value=np.nan)
    for index, place in zip(np.flatnonzero(spelt), places[spelt]):
        texts = texts_in(table, place)
        values[:, index] = _days(texts) if place in dates else _numbers(texts)
        if (is_wrong := np.isnan(values[:, index]) & (texts != "").to_numpy()).any():
            row = is_wrong.argmax()
            expected = "dates such as 2024-12-31" if place in dates else NUMBERS
            raise InputError(
                f"column {names[place]}: expected {expected}, but row {row} (from 0) holds {shown(texts[row])}; "
                "mend it, or leave the cell empty"
            )
    if (is_infinite := np.isinf(values)).any():
        row, index = np.argwhere(is_infinite)[0]
        raise InputError(
            f"column {names[places[index]]}: row {row} (from 0) holds infinity; mend it, or leave the cell empty"
        )
    return values


def _other_places(table: Table) -> list[int]:
    if isinstance(table, np.ndarray):
        return []
    return [place for place, dtype in enumerate(table.dtypes) if dtype.kind not in "biuf"]


def _kind_of(table: Table, place: int, name: str) -> str:
    dtype = _column(table, place).dtype
    if types.is_complex_dtype(dtype):
        raise InputError(f"column {name}: it holds complex numbers; give their two parts as two columns")
    texts = texts_in(table, place)
    values = texts[texts != ""].drop_duplicates()
    if len(values) and _days(values).notna().all():
        return DATES
    if isinstance(dtype, pd.CategoricalDtype):
        return CATEGORIES
    return NUMBERS if not len(values) or _numbers(values).notna().mean() > MOSTLY else CATEGORIES


def _column(table: Table, place: int) -> pd.Series:
    column = pd.Series(table[:, place]) if isinstance(table, np.ndarray) else table.iloc[:, place]
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    return column / pd.Timedelta(days=1) if column.dtype.kind == "m" else column


def _hashable(value: Any) -> Any:
    return value if types.is_hashable(value) else str(value)


def _text(value: Any) -> str:
    text = composed(str(value)).strip()
    if WHOLE_FLOAT.fullmatch(text):  # a gap turns a column's whole numbers into floats
        return text.removesuffix(".0")
    return text.capitalize() if text.casefold() in BOOLEANS else text


def _numbers(texts: pd.Series) -> pd.Series:
    return pd.to_numeric(texts.str.casefold().replace(BOOLEANS), errors="coerce").astype(float)


def _days(texts: pd.Series) -> pd.Series:
    dates = pd.to_datetime(texts.where(texts.str.fullmatch(DATE)), format="ISO8601", errors="coerce", utc=True)
    return (dates.dt.as_unit("ms") - pd.Timestamp(0, unit="s", tz="UTC")) / pd.Timedelta(days=1)
