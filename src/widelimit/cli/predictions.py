"""Predictions as a CSV file that a spreadsheet shows as it is, and what is said beside them."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from widelimit.cli.display import table
from widelimit.support.disk import replacing

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
MOST_TABULATED = 25  # classes or targets


def write_predictions(path: Path, columns: dict[str, np.ndarray | None]) -> None:
    given = {name: values.tolist() for name, values in columns.items() if values is not None}
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_as_text, given))
    writer.writerows(map(_as_text, row) for row in zip(*given.values()))
    with replacing(path) as file:
        # Spreadsheets need the byte-order mark to read anything but ASCII.
        file.write(text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig", "replace"))


def unfamiliar_text(unfamiliar: np.ndarray, hint: str = "", noun: str = "image") -> list[str]:
    if not unfamiliar.any():
        return []
    count = f"{unfamiliar.sum():,} of the {len(unfamiliar):,} {noun}s {'is' if unfamiliar.sum() == 1 else 'are'}"
    if unfamiliar.mean() <= 0.5:
        return [f"{count} marked as unfamiliar; of those from the training source, 1% to 2% are."]
    return [f"{count} unfamiliar: unlike the training ones, so do not rely on their predictions{hint and f'; {hint}'}."]


def known_text(is_known: np.ndarray | None, noun: str = "image") -> list[str]:
    if is_known is None or not is_known.any():
        return []
    if is_known.all():
        return [
            f"The training set holds all these {noun}s, their copies or their groups, so this is no score on new ones."
        ]
    return [f"The score leaves out {is_known.sum():,} that the training set holds too, as copies or by their groups."]


def recall_table(classes: Sequence[Any], recalls: Sequence[float | None], heading: str) -> list[Any]:
    """Of many classes, only those that are found least often."""
    rows = [(str(name), recall) for name, recall in zip(classes, recalls) if recall is not None]
    is_cut = len(rows) > MOST_TABULATED
    rows = sorted(rows, key=lambda row: row[1])[:MOST_TABULATED] if is_cut else rows
    shown = table(["class", heading], [(name, f"{recall:.1%}") for name, recall in rows])
    return [shown, *[f"These are the {MOST_TABULATED} classes of least recall; --json gives all."] * is_cut]


def balance_text(value: float, error: float, auc: float | None) -> str:
    area = "" if auc is None else f", and the AUC {auc:.3f}"
    return f"balanced accuracy, the mean recall, is {value:.1%} (standard error {error:.1%}){area}"


def _as_text(cell: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running a label as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS) else cell
