"""The candidates that a budget affords on all the images."""

import bisect
import math

from widelimit.automatic.designs import Design, Family, families, resolutions
from widelimit.automatic.trials import FEWEST_INDUCING, Candidate, Trials
from widelimit.runtime import total_memory

FEWEST_FOR_INDUCING = 600  # images; for fewer, a lower resolution is the better saving
USEFUL_SHARE = 1 / 8  # of the images, as inducing points
ENOUGH_INDUCING = 1000  # however small their share


def entrants(trials: Trials, base: Candidate, allowance: float) -> list[Candidate]:
    """Of each family, the highest resolution that takes no more seconds than the `allowance`.

    The first family also enters at a higher one through inducing points, and at a lower one, as detail may mislead.
    `base` has the whitening, the invariance and any inducing points that they share.
    """
    ladder = resolutions(trials.x.shape[1:])
    count = len(trials.x)
    useful = min(math.ceil(USEFUL_SHARE * count), ENOUGH_INDUCING)
    may_induce = base.inducing is None and count >= FEWEST_FOR_INDUCING
    field = []
    for family in families(trials.x.shape[1:]):
        exact = affordable_rungs(trials, base, family, count, allowance)
        field += exact[-1:]
        is_first = family is families(trials.x.shape[1:])[0]
        if may_induce and len(exact) < len(ladder) and (is_first or not exact):
            induced = affordable_rungs(trials, base.at(inducing=useful), family, count, allowance)
            if len(induced) > len(exact):
                field.append(with_most_inducing(trials, induced[-1], allowance))
        if is_first and exact:
            field += [each for each in exact if _positions(each.design) <= _positions(exact[-1].design) / 4][-1:]
    if not field:
        cheapest = families(trials.x.shape[1:])[-2](ladder[0])
        field = [
            with_most_inducing(trials, base.at(design=cheapest), allowance) if may_induce else base.at(design=cheapest)
        ]
    by_kernel = {(each.design.net, each.design.shape, each.design.readouts, each.inducing): each for each in field}
    return list(by_kernel.values())


def affordable_rungs(trials: Trials, base: Candidate, family: Family, size: int, allowance: float) -> list[Candidate]:
    """From the lowest resolution up. Each is judged with one readout, since the last round may need no more."""
    rungs = []
    for shape in resolutions(trials.x.shape[1:]):
        candidate = base.at(design=family(shape))
        if not fits(trials, candidate, size, allowance):
            break
        rungs.append(candidate)
    return rungs


def fits(trials: Trials, candidate: Candidate, size: int, allowance: float) -> bool:
    return (
        trials.seconds(candidate, size, readouts=1) <= allowance and trials.bytes(candidate, size) <= total_memory() / 2
    )


def with_most_inducing(trials: Trials, candidate: Candidate, allowance: float) -> Candidate:
    """As many inducing points as the allowance and the memory afford, or else the fewest."""
    count = len(trials.x)
    choices = range(FEWEST_INDUCING, max(count // 2, FEWEST_INDUCING) + 1)
    too_many = bisect.bisect(
        choices, False, key=lambda each: not fits(trials, candidate.at(inducing=each), count, allowance)
    )
    return candidate.at(inducing=choices[max(too_many - 1, 0)])


def _positions(design: Design) -> int:
    return math.prod(design.shape[1:])
