"""Results on standard output; notes and progress on standard error. Users' text is never read as markup."""

import io
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import Progress, TaskID
from rich.table import Table
from rich.text import Text

from widelimit.cli.flags import with_flags
from widelimit.runtime import duration, progress_listener
from widelimit.workflows.forecast import Estimate

LOG_SECONDS = 30  # between lines of progress where there is no terminal
LONG_SECONDS = 60  # work that takes so long says so first
SETTLING_SECONDS = 3  # before a pace is worth extrapolating
_notes = Console(stderr=True)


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
    _notes.print(_plain(with_flags(message)), style=style, soft_wrap=True)


def announce(estimate: Estimate, store: Path | None = None) -> None:
    """Long work says so first."""
    if estimate.seconds >= LONG_SECONDS:
        remark = ", less what the store holds" if store and store.exists() else ""
        tell(
            f"This will take roughly {duration(estimate.seconds)} on {estimate.threads} thread(s){remark}. "
            f"To cut that: {', '.join(estimate.remedies)}.",
            "yellow",
        )


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> Table:
    """Columns after the first `text_columns` are aligned as numbers, and None shows as a dash."""
    result = Table(box=box.SIMPLE_HEAD)
    for index, heading in enumerate(headings):
        result.add_column(heading, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        result.add_row(*map(_cell, row))
    return result


def _cell(value: Any) -> Text:
    if value is None:
        return Text("-")
    return _plain(f"{value:.3g}" if isinstance(value, float) else str(value))


@contextmanager
def showing_progress() -> Iterator[None]:
    """A bar with a time estimate on a terminal, and otherwise a line now and then."""
    bars = Progress(console=_notes, transient=True, disable=not _notes.is_terminal)
    current: tuple[str, TaskID] | None = None
    started = logged = time.monotonic()
    first = last = 0.0

    def listen(name: str, fraction: float) -> None:
        nonlocal current, started, logged, first, last
        now = time.monotonic()
        if current is None or name != current[0] or fraction < last:
            if current:
                bars.remove_task(current[1])
            current = (name, bars.add_task(name, total=1))
            started = now
            first = fraction
        last = fraction
        bars.update(current[1], completed=fraction, visible=fraction < 1)
        if bars.disable and first < fraction < 1:
            left = (now - started) * (1 - fraction) / (fraction - first)
            is_news = logged <= started and left > LONG_SECONDS
            if now - max(logged, started) > (SETTLING_SECONDS if is_news else LOG_SECONDS):
                tell(f"{name}: {fraction:.0%}, about {duration(left)} left")
                logged = now

    token = progress_listener.set(listen)
    try:
        if bars.disable:
            yield
        else:
            with bars:
                yield
    finally:
        progress_listener.reset(token)


def printable(text: str) -> str:
    """With escapes for control characters, and for the bytes of a file's name that are not UTF-8."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _plain(text: str) -> Text:
    return Text(printable(text))
