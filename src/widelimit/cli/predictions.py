"""Predictions as a CSV file that a spreadsheet shows as it is."""

import csv
import io
from pathlib import Path
from typing import Any

import numpy as np

from widelimit.disk import replacing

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


def _as_text(cell: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running a label as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS) else cell
