"""How many copies to run, and how often: until the noise meets the tolerance, and the bias is within the error."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from widelimit.errors import InputError
from widelimit.frontends.pytorch.averages import RunningMean
from widelimit.frontends.pytorch.probe import seeded
from widelimit.frontends.pytorch.wide.network import WideNetwork
from widelimit.support.memory import require_memory
from widelimit.support.progress import progress_counter

FIRST_WIDTH = 192  # channels at most, of the narrower of the first two networks
USUAL_BIAS = 6  # times 1 / width, by which a loose tolerance starts narrower
MOST_WIDTH = 2**15
WIDENING = 4
WORKING_BYTES = 2**30
CACHED_BYTES = 2**27  # beyond which a wider network takes longer for each channel, and so serves only against bias
FEWEST_RUNS = 16
MOST_RUNS = 10_000
ROUNDING = 1e-5  # relative


class Runs(RunningMean):
    """Of the network with so many copies."""

    def __init__(self, network: WideNetwork, kind: str, copies: int, rng: np.random.Generator, keeps: bool) -> None:
        super().__init__()
        self._network, self._kind, self._rng = network, kind, rng
        self.copies = copies
        self.width = copies * network.width
        self.kept: list[np.ndarray] | None = [] if keeps else None
        self.extend(FEWEST_RUNS)

    def extend(self, count: int) -> None:
        """Up to that many."""
        advance = progress_counter(f"{self._kind.upper()} at a width of {self.width:,.0f}", count - self.count)
        for _ in range(count - self.count):
            with seeded(self._rng):
                kernel = self._network.kernel(self._kind, self.copies, int(self._rng.integers(2**63)))
            if not np.isfinite(kernel).all():
                raise InputError("module: its wide network gives NaN or infinity; scale the inputs or weights down")
            self.add(kernel)
            if self.kept is not None:
                self.kept.append(kernel)
            advance(1)

    @property
    def error(self) -> np.ndarray:
        return self.standard_error * student_factor(self.count)

    def needed_for(self, tolerance: float) -> float:
        return self.count * (relative_error(self.error, self.mean) / tolerance) ** 2


def student_factor(runs: int) -> float:
    """It widens a standard error by Student's t, so that 1.96 of that make a 95% interval."""
    return special.stdtrit(runs - 1, 0.975) / special.ndtri(0.975)


def relative_error(errors: np.ndarray, kernel: np.ndarray) -> float:
    """The larger of those in the Frobenius norm and in the largest entry."""
    if not kernel.any():
        return 0.0
    return float(max(np.linalg.norm(errors) / np.linalg.norm(kernel), errors.max() / np.abs(kernel).max()))


@dataclass(frozen=True)
class SampledLimit:
    runs: Runs
    narrower: Runs

    @property
    def bias(self) -> np.ndarray:
        """Of each entry, if it falls as 1 / width. It is 0 unless, less its own noise, it is larger than the error."""
        ratio = self.runs.copies / self.narrower.copies - 1
        found = (self.narrower.mean - self.runs.mean) / ratio
        noise = np.sum(self.runs.error**2 + self.narrower.error**2) / ratio**2
        allowed = np.sum(self.runs.error**2 + (ROUNDING * self.runs.mean) ** 2)
        return found * (np.sum(found**2) - noise > allowed)

    @property
    def error(self) -> np.ndarray:
        return np.hypot(self.runs.error, self.bias)

    @property
    def relative_error(self) -> float:
        return relative_error(self.error, self.runs.mean)


def sampled_limit(
    network: WideNetwork, kind: str, tolerance: float, rng: np.random.Generator, keeps: bool = False
) -> SampledLimit:
    """A wider network has less noise and less bias, so it is preferred to more runs of a narrower one."""
    size = network.bytes_per_copy(kind)
    require_memory(2 * size, "a wide copy of this module", "use fewer or smaller images")
    most = power_of_two(max(min(WORKING_BYTES / size, MOST_WIDTH / network.width), 2))
    first = min(FIRST_WIDTH, USUAL_BIAS / tolerance)
    runs = Runs(network, kind, power_of_two(min(first / network.width, most / WIDENING)), rng, keeps)
    _check_reachable(runs.needed_for(tolerance) * runs.copies / most, tolerance)
    while True:
        narrower, runs = runs, Runs(network, kind, min(WIDENING * runs.copies, most), rng, keeps)
        found = SampledLimit(runs, narrower)
        is_widest = runs.copies == most
        # Noise that all copies share, as the tangent of one number does, does not fall with the width.
        is_falling = runs.needed_for(tolerance) < 0.7 * narrower.needed_for(tolerance)
        is_cached = WIDENING * runs.copies * size <= CACHED_BYTES or runs.needed_for(tolerance) > MOST_RUNS / 2
        if not is_widest and is_falling and is_cached and runs.needed_for(tolerance) > WIDENING * FEWEST_RUNS:
            continue
        while (needed := runs.needed_for(tolerance)) > runs.count:
            _check_reachable(needed, tolerance)
            if not is_widest and relative_error(np.abs(found.bias), runs.mean) > tolerance:
                break
            count = 2 * math.ceil(min(needed, 3 * runs.count) / 2)  # in pairs, as the bracket takes them
            runs.extend(count)
            narrower.extend(max(count, narrower.count))
        if is_widest or found.relative_error <= tolerance:
            return found


def _check_reachable(runs: float, tolerance: float) -> None:
    if runs > MOST_RUNS:
        raise InputError(
            f"tolerance: {tolerance:.2g} would take about {runs:.2g} runs, past the limit of {MOST_RUNS:,}; give "
            f"{tolerance * math.sqrt(2 * runs / MOST_RUNS):.2g} or more"
        )


def power_of_two(most: float) -> int:
    return 1 << max(int(most).bit_length() - 1, 0)
