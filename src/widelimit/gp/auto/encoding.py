"""From a table as users have it, with categories, dates and gaps, to rows of numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.preprocessing import OneHotEncoder

from widelimit.errors import InputError, counted, shown, warn
from widelimit.gp.auto import cells
from widelimit.support.progress import say

MOST_CATEGORIES = 100  # of one column, that get an indicator
FEW_CATEGORIES = 10  # so few are no names, however short the table is
GAP = ""  # the category of an empty cell


@dataclass(frozen=True, eq=False)
class Encoding:
    """Columns are known by their places in the table.

    The encoded rows hold the `numbers`, then an indicator for each of the `gapped`, and then the categories'.
    """

    width: int  # of the table
    numbers: np.ndarray  # the columns of numbers, Booleans and dates
    medians: np.ndarray  # of those, which fill their gaps
    gapped: np.ndarray  # the columns among them that had gaps in training
    texts: list[int]  # the columns that a file's reader must leave as text, whether or not they are used
    dates: list[int]
    categories: dict[int, list[str]]  # those that have an indicator
    rare: dict[int, list[str]]  # those that were seen, and have none

    @classmethod
    def fitted(cls, table: cells.Table, headings: Sequence[str], keeps_constants: bool) -> Self:
        """It says what it does with each column that is not plain numbers."""
        names = cells.column_names(headings, table.shape[1])
        kinds = cells.kinds_of(table, names)
        dates = [place for place, kind in kinds.items() if kind == cells.DATES]
        texts = [place for place, kind in kinds.items() if kind == cells.CATEGORIES]
        places = np.setdiff1d(np.arange(len(names)), texts)
        values = cells.numbers_in(table, places, dates, names)
        gaps = np.isnan(values)
        varies = np.fmax.reduce(values) > np.fmin.reduce(values)
        is_used = ~gaps.all(0) & (varies | gaps.any(0) | keeps_constants)
        constant = places[~is_used].tolist()
        medians = pd.DataFrame(values).median().to_numpy(float)[is_used]
        categories, rare, unique = {}, {}, []
        for place in texts:
            counts = (
                cells.texts_in(table, place).value_counts().sort_index().sort_values(ascending=False, kind="stable")
            )
            filled = counts.drop(GAP, errors="ignore")
            if len(counts) == 1:
                constant.append(place)
            elif len(filled) > max(filled.sum() / 2, FEW_CATEGORIES):
                unique.append(place)
            else:
                categories[place] = sorted(counts.index[:MOST_CATEGORIES])
                rare[place] = sorted(counts.index[MOST_CATEGORIES:])
        gapped = places[is_used & gaps.any(0)]
        for found, treatment in [
            (categories, "taken as categories"),
            (dates, "taken as dates, in days"),
            (gapped, "with gaps, which are marked and take the median"),
            ([place for place in rare if rare[place]], f"cut to the {MOST_CATEGORIES} commonest categories"),
            (sorted(constant), "left out as constant or empty"),
            (unique, "left out as names or free text, in which most values differ"),
        ]:
            if len(found):
                say(f"{counted(len(found), 'column', 'columns')} {treatment}: {_listed([names[at] for at in found])}.")
        if not is_used.any() and not categories:
            raise InputError(
                f"there is nothing to learn from {'one sample' if len(table) == 1 else 'these rows'}, as every column "
                "is constant, empty or free text; give rows that differ in numbers or categories"
            )
        return cls(len(names), places[is_used], medians, gapped, sorted(texts + dates), dates, categories, rare)

    @property
    def origins(self) -> np.ndarray:
        """The table's column for each encoded one."""
        indicators = [place for place, known in self.categories.items() for _ in known]
        return np.array([*self.numbers, *self.gapped, *indicators], int)

    def names(self, headings: Sequence[str]) -> list[str]:
        """What messages call each encoded column."""
        names = cells.column_names(headings, self.width)
        return [names[place] for place in self.origins]

    def applied(self, table: cells.Table, headings: Sequence[str]) -> np.ndarray:
        """To a table whose columns stand as the training ones did."""
        if table.shape[1] != self.width:
            raise InputError(f"X has {table.shape[1]} features, but AutoGP is expecting {self.width} features as input")
        names = cells.column_names(headings, self.width)
        values = cells.numbers_in(table, self.numbers, self.dates, names)
        gaps = np.isnan(values)
        parts = [np.where(gaps, self.medians, values) if gaps.any() else values]
        parts.append(gaps[:, np.isin(self.numbers, self.gapped)])
        for place, known in self.categories.items():
            texts = cells.texts_in(table, place)
            new = texts[~texts.isin([*known, *self.rare[place], GAP])]
            if len(new) > len(texts) / 2:
                warn(
                    f"most values of column {names[place]}, such as {shown(new.iloc[0])}, are none of its training "
                    f"categories {shown(known)}, and so tell the model nothing; check their spelling"
                )
            encoder = OneHotEncoder(categories=[known], handle_unknown="ignore", sparse_output=False, dtype=bool)
            parts.append(encoder.fit_transform(texts.to_numpy(object)[:, None]))
        return np.hstack(parts)

    def packed(self) -> dict[str, Any]:
        """For JSON, whose keys are text."""
        return vars(self) | {"categories": [*self.categories.items()], "rare": [*self.rare.items()]}

    @classmethod
    def unpacked(cls, fields: dict[str, Any]) -> Self:
        numbers, gapped = (np.array(fields[name], int) for name in ("numbers", "gapped"))
        medians = np.array(fields["medians"], float).reshape(numbers.shape)
        categories, rare = (dict(fields[name]) for name in ("categories", "rare"))
        return cls(fields["width"], numbers, medians, gapped, fields["texts"], fields["dates"], categories, rare)


def _listed(names: list[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")
