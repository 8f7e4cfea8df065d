"""Shows what `progress_counter` reports: a bar on a terminal, and otherwise a line now and then."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from rich.console import Console
from rich.progress import Progress, TaskID

from widelimit.errors import true_or_false
from widelimit.notebook import in_notebook
from widelimit.runtime import duration, progress_listener

LOG_SECONDS = 30  # between lines of progress where there is no terminal
LONG_SECONDS = 60  # work that takes so long says so first
SETTLING_SECONDS = 3  # before a pace is worth extrapolating


def is_watched() -> bool:
    return in_notebook() or sys.stderr.isatty()


def say(line: str) -> None:
    """A notebook would show standard error as a warning."""
    print(line, file=sys.stdout if in_notebook() else sys.stderr, flush=True)


def shown_if(progress: bool | None) -> AbstractContextManager:
    """For the argument `progress`. By default it shows where a person watches, unless a caller already listens."""
    console = Console(stderr=True)
    if progress is not None and not true_or_false("progress", progress):
        return listening(progress_listener.get() or (lambda name, fraction: None))
    is_wanted = progress or (console.is_terminal and progress_listener.get() is None)
    return showing_progress(console) if is_wanted and not in_notebook() else nullcontext()


@contextmanager
def listening(listener: Callable[[str, float], None]) -> Iterator[None]:
    token = progress_listener.set(listener)
    try:
        yield
    finally:
        progress_listener.reset(token)


@contextmanager
def showing_progress(console: Console) -> Iterator[None]:
    bars = Progress(console=console, transient=True, disable=not console.is_terminal)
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
                console.out(f"{name}: {fraction:.0%}, about {duration(left)} left", style="dim", highlight=False)
                logged = now

    with listening(listen), nullcontext() if bars.disable else bars:
        yield
