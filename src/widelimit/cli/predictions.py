"""Predictions as a CSV file that a spreadsheet shows as it is, and what is said beside them."""

import csv
import io
from pathlib import Path
from typing import Any

import numpy as np

from widelimit.support.disk import replacing

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_predictions(path: Path, columns: dict[str, np.ndarray | None]) -> None:
    given = {name: values.tolist() for name, values in columns.items() if values is not None}
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(given)
    writer.writerows(map(_as_text, row) for row in zip(*given.values()))
    with replacing(path) as file:
        # Spreadsheets need the byte-order mark to read anything but ASCII.
        file.write(text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig", "replace"))


def unfamiliar_text(unfamiliar: np.ndarray, hint: str = "") -> list[str]:
    if not unfamiliar.any():
        return []
    count = f"{unfamiliar.sum():,} of the {len(unfamiliar):,} images {'is' if unfamiliar.sum() == 1 else 'are'}"
    if unfamiliar.mean() <= 0.5:
        return [f"{count} marked as unfamiliar; of those from the training source, 1% to 2% are."]
    return [f"{count} unfamiliar: unlike the training ones, so do not rely on their predictions{hint and f'; {hint}'}."]


def known_text(is_known: np.ndarray | None) -> list[str]:
    if is_known is None or not is_known.any():
        return []
    if is_known.all():
        return [
            "The training set holds all these images, their copies or their groups, so this is no score on new ones."
        ]
    return [f"The score leaves out {is_known.sum():,} that the training set holds too, as copies or by their groups."]


def _as_text(cell: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running a label as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS) else cell
