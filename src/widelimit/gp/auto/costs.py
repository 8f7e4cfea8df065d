"""What a candidate would take on some of the items, by the cost models."""

import math
from dataclasses import dataclass, field

import numpy as np

from widelimit.gp.auto.candidates import Candidate, anchoring_items, projection_of
from widelimit.gp.auto.trials import Trials
from widelimit.gp.familiarity import MOST_ITEMS
from widelimit.gp.solvers.choice import holding_out_seconds, solving_bytes, solving_seconds
from widelimit.gp.solvers.decomposition import MIXTURES, NOISE_GRID, SHORTLIST
from widelimit.gp.solvers.spectrum import BYTES_PER_ENTRY
from widelimit.kernels.exact import Cost
from widelimit.kernels.features.kernel import ProjectedKernel
from widelimit.support.memory import total_memory
from widelimit.support.threads import thread_count

# In the cost model's seconds, as measured beside it.
TRIAL_SECONDS = 0.06  # for planning and checks
PLANNING_SECONDS = 2e-5  # for each position of an exact kernel
VALUE_SECONDS = 1e-8  # to prepare one value of an item
WHITENING_SECONDS = 5e-8  # likewise
PROJECTION_SECONDS = 0.25  # of any features, however few
TAIL_SECONDS = 3e-6  # for each entry, beside the engine's own
ENTRY_SECONDS = 2e-8  # to keep and move one entry of the kernel, and to choose the noise with it
FEATURE_SECONDS = 1e-7  # likewise for one feature of one item
PRODUCT_SECONDS = 2e-11  # within the products that try each noise on each class
SCORE_SECONDS = 1.5e-6  # to choose the noise and the temperature with one item's score for one class
TARGET_SECONDS = 2e-3  # to choose one target's noise
TARGET_ENTRY_SECONDS = 4e-9  # and to solve at that, for each entry
CHECKING_SECONDS = 2e-8  # for each value
DESCRIBING_SECONDS = 3e-8  # for each value of the items that show what is familiar
AXIS_SECONDS = 4e-5  # to plan all the candidates, for each position along the longest axis
MEASURING_SECONDS = 5e-4  # of the features' error, for each position
ITEM_SECONDS = 2e-4
PAIR_SECONDS = 2e-9  # to look for copies
DECOMPOSING = 1.3  # times the estimate of the exact solver


@dataclass
class Costs:
    trials: Trials
    time_factor: float  # seconds here for one of the models'
    _planned: dict[Candidate, Cost | ProjectedKernel] = field(default_factory=dict)

    def seconds(self, candidate: Candidate, size: int) -> float:
        """To prepare `size` of the items, make their kernel, and solve."""
        trials, shape = self.trials, candidate.effort.shape
        cores = min(thread_count(trials.threads), thread_count())
        planned = self._plan(candidate)
        if isinstance(planned, Cost):
            kernel = planned.seconds(size, self._width(candidate, size), cores)
            kernel += PLANNING_SECONDS * math.prod(shape[1:])
        else:
            kernel = planned.training_seconds(size, anchoring_items(planned.projection, size), cores)
            kernel += PROJECTION_SECONDS + TAIL_SECONDS * size**2 * candidate.effort.has_tail / cores
        whitening = WHITENING_SECONDS if candidate.whitening else 0
        preparing = size * (VALUE_SECONDS * trials.x[0].size + (VALUE_SECONDS + whitening) * math.prod(shape))
        return self.time_factor * (TRIAL_SECONDS + preparing + kernel + self._solving(candidate, size))

    @property
    def overhead(self) -> float:
        """Around the search: to plan, check the items, find copies, calibrate, and remember what is familiar."""
        x = self.trials.x
        values = CHECKING_SECONDS * x.size + DESCRIBING_SECONDS * x[:MOST_ITEMS].size
        items = len(x) * (ITEM_SECONDS + PAIR_SECONDS * len(x) + SCORE_SECONDS * self.trials.outputs / 3)
        planning = AXIS_SECONDS * max(x.shape[2:], default=0)
        measuring = MEASURING_SECONDS * min(math.prod(x.shape[2:]), 1024)
        return self.time_factor * (values + items + planning + measuring)

    def fits(self, candidate: Candidate, size: int, seconds: float) -> bool:
        """In time and in memory."""
        if self.time_factor * self._least_solving(candidate, size) > seconds:  # which needs no plan
            return False
        return self.seconds(candidate, size) <= seconds and self._bytes(candidate, size) <= total_memory() / 2

    def _least_solving(self, candidate: Candidate, size: int) -> float:
        effort = candidate.effort
        return 0.0 if effort.rank and not effort.has_tail else self._solving(candidate, size)

    def _solving(self, candidate: Candidate, size: int) -> float:
        trials = self.trials
        width = self._width(candidate, size)
        entries = size * (width or size)
        seconds = solving_seconds(size, min(width, size)) if width else DECOMPOSING * solving_seconds(size, None)
        seconds += (FEATURE_SECONDS if width and candidate.effort.rank else ENTRY_SECONDS) * entries
        if trials.groups.are_declared:
            seconds += holding_out_seconds(trials.groups.held[:: max(round(len(trials.x) / size), 1)], width)
        entries = size * min(width or size, size)
        if trials.is_classification:
            tried = len(NOISE_GRID) * min(trials.outputs, 2 * MIXTURES) + 2 * SHORTLIST * trials.outputs
            return seconds + tried * PRODUCT_SECONDS * entries + trials.outputs * SCORE_SECONDS * size
        return seconds + trials.outputs * (TARGET_SECONDS + TARGET_ENTRY_SECONDS * entries)

    def _bytes(self, candidate: Candidate, size: int) -> int:
        width = self._width(candidate, size)
        if width and candidate.effort.rank:
            return BYTES_PER_ENTRY * width * min(width, size)
        return size * (width or size) * np.dtype(self.trials.dtype).itemsize + solving_bytes(size, width)

    def _width(self, candidate: Candidate, size: int) -> int | None:
        """The features or the inducing points, if the solver gets those and not the whole matrix."""
        effort = candidate.effort
        if not effort.rank:
            return effort.inducing if effort.inducing and effort.inducing < size else None
        if effort.has_tail:
            return None
        planned = self._plan(candidate)
        assert isinstance(planned, ProjectedKernel)
        most = projection_of(planned.exact, effort, size).size
        return min(planned.projection.modelled_widths[0], most)

    def _plan(self, candidate: Candidate) -> Cost | ProjectedKernel:
        effort = candidate.effort._replace(inducing=None)
        key = candidate._replace(effort=effort, whitening=None)
        if key not in self._planned:
            trials = self.trials
            examples = np.ones((1, *effort.shape)) if trials.standardise else trials.x[:64]
            exact = candidate.kernel(examples, trials.kind, trials.dtype, trials.threads)
            if effort.rank:
                self._planned[key] = ProjectedKernel(exact, projection_of(exact, effort, items=1))
            else:
                self._planned[key] = exact.cost(effort.shape, examples)
        return self._planned[key]
