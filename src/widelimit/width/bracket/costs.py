"""How many draws a bracket takes, and how long it and the bounds will be.

Times are on one core, and come from a fixed cost model, so that a seed always gives the same result.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from widelimit.errors import InputError
from widelimit.kernels.speed import expected_seconds
from widelimit.model.steps import Step, random_steps
from widelimit.support.memory import require_memory
from widelimit.support.progress import duration
from widelimit.width.bounds import scope
from widelimit.width.bounds.graph import Graph
from widelimit.width.bracket import upper
from widelimit.width.bracket.estimate import LeadingOrder
from widelimit.width.bracket.networks import Architecture, CovarianceSource
from widelimit.width.bracket.sample import Sample

FEWEST_DRAWS = 64
PILOT_DRAWS = 256
USUAL_DRAWS = 6144
QUICK_SECONDS = 3
USUAL_SECONDS = 16
MOST_SECONDS = 240
REFUSED_SECONDS = 3600
DRAW_BYTES = 2**27  # of one array of them; with their controls and their clipped copies there are three
FLOOR_SHARE = 0.03  # of W2^2, that a group's sampling noise may add to the mixture flow
HOPELESS_FLOW = 150  # times too few draws, at which that noise alone is above the heat flow
NOISE_SHARE = 0.05  # of W2^2, that the second-order term's standard error may be
CHEAP_CONTROL = 0.25
CONTROL_WIDTH = 128  # at which a control variate is worth doubling a draw's time


class DrawBudget:
    """What one draw is, and how many can be afforded."""

    def __init__(self, architecture: Architecture, width: Any, draws: int | None) -> None:
        self.source = architecture.at(width)
        self._size = architecture.size
        check_affordable(self.source, draws, FEWEST_DRAWS)
        held = 8 * (3 * (draws or FEWEST_DRAWS) + 64) * self._size**2
        require_memory(held, "holding the draws", "reduce the draws or the images")
        self.seconds = self.source.covariance_seconds + _analysis_seconds(self._size)
        self.bytes = self.source.covariance_bytes + 48 * self._size**2
        self.control = architecture.controlled(width)
        if self.control and self.control.extra_seconds > self.seconds * self._worth_of_control(np.min(width)):
            self.control = None
        if self.control:
            self.seconds += self.control.extra_seconds
            self.bytes += self.control.extra_bytes

    def _worth_of_control(self, width: int) -> float:
        """As a share of a draw's time. The mixture flow gains nothing from it, and needs all the draws it can get."""
        if self._size <= upper.MAX_FLOW_SIZE and self.affordable_draws >= upper.GROUPS * width:
            return CHEAP_CONTROL
        return max(width / CONTROL_WIDTH, 1)

    @property
    def affordable_draws(self) -> int:
        in_memory = DRAW_BYTES // (8 * self._size**2)
        return max(min(affordable_draws(self.seconds), in_memory), FEWEST_DRAWS)

    def enough_draws(self, pilot: Sample, estimate: LeadingOrder) -> int:
        """From a pilot of its own, so that the choice does not bias the limits."""
        wanted = wanted_draws(pilot, estimate, self.affordable_draws)
        quick = min(QUICK_SECONDS / self.seconds, 2 * USUAL_DRAWS)
        return int(min(max(wanted, 4 * PILOT_DRAWS, quick), self.affordable_draws))


def check_affordable(source: CovarianceSource, draws: int | None, fewest: int) -> None:
    remedy = "reduce the width, the number of images (`limit=` on loading) or their size (`resize=`)"
    require_memory(source.covariance_bytes, "one draw of this network", remedy)
    seconds = fewest * source.covariance_seconds
    if draws is None and seconds > REFUSED_SECONDS:
        time = duration(expected_seconds(seconds, may_time=False))
        raise InputError(f"even {fewest} draws would take about {time} on one core; {remedy}, or insist with `draws=`")


def affordable_draws(seconds: float) -> int:
    """If one takes so long."""
    return int(max(USUAL_SECONDS / seconds, min(MOST_SECONDS / seconds, USUAL_DRAWS)))


def longest_seconds(architecture: Architecture, width: Any, draws: int | None) -> float:
    """Roughly what a bracket takes on one core, if its pilot asks for all the draws that it may."""
    budget = DrawBudget(architecture, width, draws)
    return architecture.limit_seconds + budget.seconds * (draws or budget.affordable_draws)


def wanted_draws(sample: Sample, estimate: LeadingOrder, affordable: int) -> float:
    """For the mixture flow if the affordable draws give it a chance, and else for the heat flow and the estimate."""
    if suits_flow(sample, estimate, affordable):
        return _flow_draws(sample, estimate)
    square = max(estimate.undamped, estimate.second.value, 1e-100)
    return len(sample.covariances) * estimate.second.error / (NOISE_SHARE * square)


def suits_flow(sample: Sample, estimate: LeadingOrder, draws: int) -> bool:
    return len(sample.eigenvalues) <= upper.MAX_FLOW_SIZE and _flow_draws(sample, estimate) < HOPELESS_FLOW * draws


def _flow_draws(sample: Sample, estimate: LeadingOrder) -> float:
    """The mean of a group of M draws misses the true one, which adds about floor / M to the mixture flow."""
    sums = np.add.outer(sample.eigenvalues, sample.eigenvalues)
    floor = sample.outputs / 2 * (sample.covariances.var(0) / sums).sum()
    return upper.GROUPS * floor / (FLOOR_SHARE * max(abs(estimate.undamped), 1e-100))


def _analysis_seconds(size: int) -> float:
    """For each draw."""
    seconds = 3e-5 + 3e-7 * size**2 + 3e-9 * size**3
    if size <= upper.MAX_FLOW_SIZE:
        seconds += upper.TIMES * (2e-7 * size**2 + upper.POINTS * (6e-9 + 1e-10 * size**2))
    return seconds


def bound_seconds(steps: Sequence[Step], images: int) -> float:
    """For the eigenvalues of every stage; and nothing where the bounds will not be tried."""
    sizes = [images * step.positions for step in random_steps(steps)]
    if not Graph(steps, images).nodes or max(sizes) > scope.MAX_SIZE:
        return 0.0
    return sum(1e-10 * size**3 + 3e-7 * size**2 for size in sizes)
