"""The seconds that a search has left. It plans by the cost models, and so repeats, unless the clock shows it late."""

import math
from dataclasses import dataclass, field
from time import perf_counter

from widelimit.errors import warn

PLANNED_SHARE = 0.9  # of the budget; the rest allows for the cost models' errors
LATEST = 1.2  # times the budget, by which a search should end
GRACE = 3.0  # seconds by which a quiet machine may fall behind, as it loads libraries


@dataclass
class Schedule:
    seconds: float  # the budget, which may be infinite
    overhead: float  # of it, that is spent around the search
    left: float = field(init=False)  # in planned seconds
    is_cut_short: bool = False
    _spent: float = 0.0

    def __post_init__(self) -> None:
        self.left = PLANNED_SHARE * max(self.seconds - self.overhead, min(self.seconds / 2, GRACE))
        self._start = perf_counter()

    def spend(self, planned: float) -> None:
        """After some work. If the rest would end late at the pace so far, less is left."""
        self._spent += planned
        self.left -= planned
        elapsed = perf_counter() - self._start
        slowness = (elapsed - GRACE) / self._spent
        if slowness <= 1 or math.isinf(self.seconds):
            return
        if elapsed + slowness * (self.left + self.overhead) > LATEST * self.seconds:
            self.left = min(self.left, (self.seconds - elapsed) * self._spent / elapsed - self.overhead)
            self.is_cut_short = True

    def warn_if_cut_short(self) -> None:
        if self.is_cut_short:
            warn(
                "the machine was busy, or slower than planned, so the search was cut short to keep to `seconds=`; "
                "another run may choose a better model"
            )
