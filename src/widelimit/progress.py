"""Shows what `progress_counter` reports: a bar on a terminal or in a notebook, and otherwise a line now and then."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from rich.console import Console
from rich.progress import Progress, TaskID

from widelimit.errors import true_or_false
from widelimit.runtime import duration, progress_listener

LOG_SECONDS = 30  # between lines of progress where there is no terminal
LONG_SECONDS = 60  # work that takes so long says so first
SETTLING_SECONDS = 3  # before a pace is worth extrapolating


def shown_if(progress: bool | None) -> AbstractContextManager:
    """For the argument `progress`. By default it shows where a person watches, unless a caller already listens."""
    console = Console(stderr=True)
    if progress is None:
        progress = _is_watched(console) and progress_listener.get() is None
    return showing_progress(console) if true_or_false("progress", progress) else nullcontext()


def _is_watched(console: Console) -> bool:
    return console.is_terminal or console.is_jupyter


@contextmanager
def showing_progress(console: Console) -> Iterator[None]:
    bars = Progress(console=console, transient=True, disable=not _is_watched(console))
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

    token = progress_listener.set(listen)
    try:
        with nullcontext() if bars.disable else bars:
            yield
    finally:
        progress_listener.reset(token)
