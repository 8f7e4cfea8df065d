"""How many copies to run, and how often: until the noise meets the tolerance, and the bias is within the noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from widelimit.errors import InputError
from widelimit.frontends.pytorch.averages import RunningMean
from widelimit.frontends.pytorch.probe import seeded
from widelimit.frontends.pytorch.wide.network import WideNetwork
from widelimit.support.memory import require_memory
from widelimit.support.progress import progress_counter

FIRST_WIDTH = 128  # channels, of the narrower of the first two networks
MOST_WIDTH = 2**15
WIDENING = 4
WORKING_BYTES = 2**30
FEWEST_RUNS = 16
MOST_RUNS = 10_000


class Runs(RunningMean):
    """Of the network with so many copies. Each run gives the `wanted` kernels, by their places in its result."""

    def __init__(self, network: WideNetwork, copies: int, wanted: Sequence[int], keeps: bool) -> None:
        super().__init__()
        self._network = network
        self._wanted = list(wanted)
        self.copies = copies
        self.kept: list[np.ndarray] | None = [] if keeps else None

    def extend(self, count: int, rng: np.random.Generator) -> None:
        """Up to that many."""
        advance = progress_counter(
            f"networks of about {self.copies * self._network.width:,.0f} channels", count - self.count
        )
        for _ in range(count - self.count):
            with seeded(rng):
                kernels = self._network.kernels(self.copies, int(rng.integers(2**63)))[self._wanted]
            if not np.isfinite(kernels).all():
                raise InputError("module: its wide network gives NaN or infinity; scale the inputs or weights down")
            self.add(kernels)
            if self.kept is not None:
                self.kept.append(kernels)
            advance(1)

    @property
    def error(self) -> np.ndarray:
        """The standard error, widened by Student's t so that 1.96 of it make a 95% interval."""
        return self.standard_error * special.stdtrit(self.count - 1, 0.975) / special.ndtri(0.975)


def relative_errors(errors: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    """Of each kernel: the larger of those in the Frobenius norm and in the largest entry."""
    of_errors, of_kernels = (np.array([_norms(each), np.abs(each).max((1, 2))]) for each in (errors, kernels))
    return (of_errors / np.where(of_kernels > 0, of_kernels, np.inf)).max(0)


def _norms(matrices: np.ndarray) -> np.ndarray:
    return np.linalg.norm(matrices, axis=(1, 2))


@dataclass(frozen=True)
class SampledLimit:
    runs: Runs
    narrower: Runs

    @property
    def bias(self) -> np.ndarray:
        """Of each entry, if it falls as 1 / width. It has noise of its own."""
        return (self.narrower.mean - self.runs.mean) / (self.runs.copies / self.narrower.copies - 1)

    @property
    def is_biased(self) -> np.ndarray:
        """For each kernel, whether the bias, less its own noise, is larger than the standard error."""
        gap = self.runs.copies / self.narrower.copies - 1
        noise = _norms(np.hypot(self.runs.error, self.narrower.error)) / gap
        rounding = 1e-5 * _norms(self.runs.mean)
        return _norms(self.bias) ** 2 - noise**2 > _norms(self.runs.error) ** 2 + rounding**2

    @property
    def error(self) -> np.ndarray:
        """With any bias that was found, and that no wider network was there to remove."""
        return np.hypot(self.runs.error, self.bias * self.is_biased[:, None, None])


def sampled_limit(
    network: WideNetwork, wanted: Sequence[int], tolerances: np.ndarray, rng: np.random.Generator, keeps: bool = False
) -> SampledLimit:
    """A wider network has less noise and less bias, so it is preferred to more runs of a narrower one."""
    require_memory(2 * network.bytes_per_copy, "a wide copy of this module", "use fewer or smaller images")
    most = _power_of_two(max(min(WORKING_BYTES / network.bytes_per_copy, MOST_WIDTH / network.width), 2))
    runs = Runs(network, _power_of_two(min(1.5 * FIRST_WIDTH / network.width, most / WIDENING)), wanted, keeps)
    runs.extend(FEWEST_RUNS, rng)
    _check_reachable(_needed_runs(runs, tolerances) * runs.copies / most, tolerances)
    while True:
        found = SampledLimit(Runs(network, min(WIDENING * runs.copies, most), wanted, keeps), narrower=runs)
        runs = found.runs
        runs.extend(FEWEST_RUNS, rng)
        is_widest = runs.copies == most
        has_helped = _needed_runs(runs, tolerances) < _needed_runs(found.narrower, tolerances) / 2
        if not is_widest and has_helped and _needed_runs(runs, tolerances) > WIDENING * FEWEST_RUNS:
            continue
        while (is_widest or not found.is_biased.any()) and (needed := _needed_runs(runs, tolerances)) > runs.count:
            _check_reachable(needed, tolerances)
            for each in (runs, found.narrower):
                each.extend(max(2 * math.ceil(min(needed, 4 * runs.count) / 2), each.count), rng)
        if is_widest or not found.is_biased.any():
            return found


def _needed_runs(runs: Runs, tolerances: np.ndarray) -> float:
    return runs.count * float(np.max(relative_errors(runs.error, runs.mean) / tolerances)) ** 2


def _check_reachable(runs: float, tolerances: np.ndarray) -> None:
    if runs > MOST_RUNS:
        raise InputError(
            f"tolerance: {tolerances.min():.2g} would take about {runs:.2g} runs, past the limit of {MOST_RUNS:,}; "
            f"give {tolerances.min() * math.sqrt(2 * runs / MOST_RUNS):.2g} or more"
        )


def _power_of_two(most: float) -> int:
    return 1 << max(int(most).bit_length() - 1, 0)
