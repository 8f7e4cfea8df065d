"""Results on standard output; notes and progress on standard error. Users' text is never read as markup."""

import io
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from widelimit.cli.flags import with_flags
from widelimit.errors import printable

notes = Console(stderr=True)


@dataclass
class Report:
    data: dict[str, Any]  # for --json
    parts: Sequence[str | Table]  # for a person


def show(report: Report) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal may know only ASCII
    console = Console()
    if not console.is_terminal:
        console.width = 200  # a file or a pipe should get tables whole
    for part in report.parts:
        console.print(_plain(part) if isinstance(part, str) else part, soft_wrap=isinstance(part, str))


def tell(message: str, style: str = "dim") -> None:
    notes.print(_plain(with_flags(message)), style=style, soft_wrap=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> Table:
    """Columns after the first `text_columns` are aligned as numbers, and None shows as a dash."""
    result = Table(box=box.SIMPLE_HEAD)
    for index, heading in enumerate(headings):
        result.add_column(_plain(heading), justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        result.add_row(*map(_cell, row))
    return result


def _cell(value: Any) -> Text:
    if value is None:
        return Text("-")
    return _plain(f"{value:.3g}" if isinstance(value, float) else str(value))


def _plain(text: str) -> Text:
    return Text(printable(text))
