"""How far a bracket can be trusted, and what would improve it."""

import math
from collections.abc import Iterator
from dataclasses import replace

from widelimit.errors import InputError
from widelimit.width.bracket.result import WassersteinGap
from widelimit.width.bracket.upper import MAX_FLOW_SIZE

LOOSE_RATIO = 5
TRUSTED_ETA = 1
TRUSTED_ERROR = 0.2  # of the estimate
TRUSTED_OVERSHOOT = 1.25  # beyond the bracket
MOSTLY_OFFSET = 0.5
ROUNDING = 1e-7  # of the scale, below which a distance is rounding error
HEAVY = (
    "the output's variance has too heavy a tail for these draws, as where a network is deep for its width or seldom "
    "active"
)


def judged(gap: WassersteinGap, size: int, wanted_draws: float) -> WassersteinGap:
    """With its trust and its advice. `size` is the rank of the limit."""
    if max(gap.lower, gap.upper) < ROUNDING * gap.scale and gap.eta < ROUNDING**2:  # every draw was alike
        return gap
    if gap.lower > gap.upper:
        raise InputError(
            f"draws: the confidence limits cross ({gap.lower:.3g} and {gap.upper:.3g}), so one of them has missed; "
            f"raise the draws from {gap.draws:,}, or take another seed"
        )
    doubt = _reason_to_distrust(gap)
    advice = list(_bracket_advice(gap, size, wanted_draws))
    if doubt and not gap.heavy_tailed:
        advice.append(f"the estimate is not trusted, as {doubt}")
    if gap.offset_share > MOSTLY_OFFSET:
        advice.append(
            f"an offset that all images share is {gap.offset_share:.0%} of the variance, and may hide the distance "
            "of their differences: measure that with `centred=True`"
        )
    return replace(gap, trusted=not doubt, advice="; and ".join(advice) or None)


def _reason_to_distrust(gap: WassersteinGap) -> str | None:
    if gap.heavy_tailed:
        return HEAVY
    if gap.eta > TRUSTED_ETA:
        return (
            f"the network is narrow for its depth and its outputs (effective outputs / width = {gap.eta:.2g}): widen it"
        )
    if gap.estimate_error > TRUSTED_ERROR * gap.estimate:
        return "it is noisy: raise the draws, or scale that of a narrower network by 1 / width"
    if not gap.lower / TRUSTED_OVERSHOOT <= gap.estimate <= gap.upper * TRUSTED_OVERSHOOT:
        return "it lies well outside the bracket"
    return None


def _bracket_advice(gap: WassersteinGap, size: int, wanted_draws: float) -> Iterator[str]:
    if gap.heavy_tailed and math.isinf(gap.upper):
        yield (
            f"{HEAVY}, and no upper limit is known: widen the network, or raise the draws. A module has none then; a "
            "network has one if its activations have a `lipschitz`, and a program if wasserstein_bound covers it at "
            "this width (its .reason says why not)"
        )
    elif gap.heavy_tailed:
        yield (
            f"{HEAVY}, so the upper limit is widened to one that holds whatever they missed, and the estimate is "
            "unreliable: widen the network, or raise the draws"
        )
    elif gap.upper > LOOSE_RATIO * gap.lower:
        if gap.lower < gap.estimate / 2 and gap.eta <= TRUSTED_ETA:  # the lower limit is then short of draws
            wanted_draws = max(wanted_draws, 4 * gap.draws)
        can_be_sharp = gap.eta <= TRUSTED_ETA and (size <= MAX_FLOW_SIZE or gap.upper_method == "H")
        if wanted_draws > 2 * gap.draws and (gap.upper_method == "F" or can_be_sharp):
            remedy = f"raise the draws from {gap.draws:,} towards {min(wanted_draws, 100 * gap.draws):,.0f}"
        elif size > MAX_FLOW_SIZE:
            remedy = (
                f"a sharp upper limit needs at most {MAX_FLOW_SIZE} outputs (there are {size}) or a width far above "
                "their number times the channels, so widen it or use fewer images"
            )
        else:
            remedy = "widen the network, or use fewer images or output positions"
        yield f"the bracket is loose, with its limits more than {LOOSE_RATIO} times apart: {remedy}"
