"""The candidates that a budget affords on all the images."""

import bisect
import math

from widelimit.gp.auto.designs import Design, Family, dense, families, resolutions
from widelimit.gp.auto.trials import FEWEST_INDUCING, Candidate, Trials
from widelimit.support.memory import total_memory

FEWEST_FOR_INDUCING = 600  # images; for fewer, a lower resolution is the better saving
USEFUL_SHARE = 1 / 8  # of the images, as inducing points
ENOUGH_INDUCING = 1000  # however small their share


def affordable_entrants(trials: Trials, base: Candidate, allowance: float) -> list[Candidate]:
    """Of each family, the highest resolution that takes no more seconds than the `allowance`.

    The first family also enters at a higher one through inducing points, and at a lower one, as detail may mislead.
    `base` has the whitening, the invariance and any inducing points that they share.
    """
    shape = trials.x.shape[1:]
    ladder = resolutions(shape)
    count = len(trials.x)
    useful = min(math.ceil(USEFUL_SHARE * count), ENOUGH_INDUCING)
    may_induce = base.inducing is None and count >= FEWEST_FOR_INDUCING
    entrants = []
    for rank, family in enumerate(families(shape)):
        exact = _affordable_rungs(trials, base, family, allowance)
        entrants += exact[-1:]
        if may_induce and len(exact) < len(ladder) and (rank == 0 or not exact):
            induced = _affordable_rungs(trials, base.at(inducing=useful), family, allowance)
            if len(induced) > len(exact):
                entrants.append(with_most_inducing(trials, induced[-1], allowance))
        if rank == 0:
            entrants += [each for each in exact if _positions(each.design) <= _positions(exact[-1].design) / 4][-1:]
    if entrants:
        return entrants
    cheapest = base.at(design=dense(ladder[0]))
    return [with_most_inducing(trials, cheapest, allowance) if may_induce else cheapest]


def _affordable_rungs(trials: Trials, base: Candidate, family: Family, allowance: float) -> list[Candidate]:
    """From the lowest resolution up. Each is judged with one readout, since the last round may need no more."""
    rungs = []
    for shape in resolutions(trials.x.shape[1:]):
        candidate = base.at(design=family(shape))
        if not fits(trials, candidate, allowance):
            break
        rungs.append(candidate)
    return rungs


def fits(trials: Trials, candidate: Candidate, allowance: float) -> bool:
    """On all the images, in time and in memory."""
    count = len(trials.x)
    is_quick = trials.seconds(candidate, count, readouts=1) <= allowance
    return is_quick and trials.bytes(candidate, count) <= total_memory() / 2


def with_most_inducing(trials: Trials, candidate: Candidate, allowance: float) -> Candidate:
    """As many inducing points as the allowance and the memory afford, or else the fewest."""

    def is_too_many(inducing: int) -> bool:
        return not fits(trials, candidate.at(inducing=inducing), allowance)

    choices = range(FEWEST_INDUCING, max(len(trials.x) // 2, FEWEST_INDUCING) + 1)
    affordable = bisect.bisect(choices, False, key=is_too_many)
    return candidate.at(inducing=choices[max(affordable - 1, 0)])


def _positions(design: Design) -> int:
    return math.prod(design.shape[1:])
