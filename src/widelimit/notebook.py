"""In a notebook, long work shows one line of progress, with no widgets to install."""

import sys
import time
from datetime import timedelta

QUIET_SECONDS = 2.0  # shorter work shows nothing
REFRESH_SECONDS = 0.5
LINE_WIDTH = 60


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class ProgressLine:
    """Listens to one piece of work, and wipes its line at the end."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._due = self._started + QUIET_SECONDS
        self._is_shown = False

    def __call__(self, name: str, fraction: float) -> None:
        now = time.monotonic()
        if fraction >= 1:
            if self._is_shown:
                self._write("")
            self._is_shown = False
        elif fraction > 0 and now >= self._due:
            left = timedelta(seconds=round((now - self._started) * (1 - fraction) / fraction))
            self._write(f"{name}: {fraction:.0%}, {left} left")
            self._due = now + REFRESH_SECONDS
            self._is_shown = True

    def _write(self, text: str) -> None:
        print(f"\r{text:{LINE_WIDTH}}\r", end="", flush=True)
