"""How long work shows that it is under way. Every argument named `progress` means what `showing` says."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any, NamedTuple, TextIO

from widelimit.errors import true_or_false

QUIET_SECONDS = 2.0  # shorter work shows nothing, unless that is asked for
LOG_SECONDS = 30.0  # between lines of progress where nobody watches
BAR = "{desc}: {percentage:3.0f}% |{bar:24}| {remaining} left"
LOG_LINE = "{desc}: {percentage:.0f}%, {remaining} left"


def _print(line: str) -> None:
    print(line, file=_stream(), flush=True)


class Display(NamedTuple):
    delay: float  # seconds before a piece of work shows; if infinite, nothing does
    say: Callable[[str], None] = _print


_display: ContextVar[Display | None] = ContextVar("display", default=None)


def showing(progress: bool | None) -> AbstractContextManager:
    """True shows all progress, and False none.

    None leaves that to the calling function; or, without one, shows long work in a terminal or a notebook.
    """
    if progress is None:
        return nullcontext()
    return displaying(Display(0.0 if true_or_false("progress", progress) else math.inf))


@contextmanager
def displaying(display: Display) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


def say(line: str) -> None:
    """A remark on the work, which shows wherever its progress would."""
    if (display := current_display()).delay < math.inf:
        display.say(line)


Advance = Callable[[float], object]


def progress_counter(name: str, total: float) -> Advance:
    """A function that adds finished work to a count. The bar goes when the count is full, or the function dropped."""
    display = current_display()
    if display.delay == math.inf or not total:
        return lambda amount: None
    from tqdm import tqdm

    def log(text: str) -> None:
        if text.strip():
            display.say(text.strip())

    options: dict[str, Any] = {"bar_format": BAR, "file": _stream(), "delay": display.delay}
    if is_logged := not _is_watched():
        options = {
            "bar_format": LOG_LINE,
            "file": SimpleNamespace(write=log),
            "mininterval": LOG_SECONDS,
            "delay": LOG_SECONDS,
        }
    bar = tqdm(desc=name, total=total, leave=False, position=0, miniters=0, smoothing=0, **options)

    def advance(amount: float) -> None:
        if bar.n >= total:
            return
        bar.update(min(amount, total - bar.n))
        if bar.n >= total:
            if is_logged and (seconds := bar.format_dict["elapsed"]) >= display.delay:
                log(f"{name}: done in {duration(seconds)}")
            bar.close()

    return advance


def current_display() -> Display:
    return _display.get() or Display(QUIET_SECONDS if _is_watched() else math.inf)


def _stream() -> TextIO:
    """A notebook would show standard error as a warning."""
    return sys.stdout if _in_notebook() else sys.stderr


def _is_watched() -> bool:
    return _in_notebook() or bool(sys.stderr and sys.stderr.isatty())


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.2g} s"
