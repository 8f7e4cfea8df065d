"""A bracket as users get it: what it says, how far it can be trusted, and what would improve it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from widelimit.errors import InputError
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


@dataclass(frozen=True, repr=False)
class WassersteinGap:
    """A bracket on the Wasserstein-2 distance between the outputs of a finite network and of its limit.

    Printing it says what is proved, what holds with approximate confidence, and what is heuristic.

    Attributes:
        lower: The lower confidence limit.
        upper: The upper confidence limit.
        estimate: From the leading order in 1 / width, which is a heuristic.
        scale: The root-mean-square norm of the output.
        confidence: About the probability that the distance lies between the limits.
        draws: How many finite networks were drawn.
        advice: None, unless the tail is heavy, the limits lie far apart, the estimate is not trusted, or a
            shared offset makes up most of the scale.
        heavy_tailed: Whether the draws could not be trusted for a mean, so that `upper` is a wider limit that needs
            none.
        trusted: Whether the estimate can be trusted. The limits hold either way.
        estimate_error: Its standard error.
        eta: About the outputs over the width. The estimate is trusted up to 1.
        lower_method: The limit that `lower` is, "E" or "Q"; None where nothing had to be drawn.
        upper_method: Likewise, "A", "F" or "H".
        centred: Whether the outputs' mean over the images was taken away.
        offset_share: The share of the variance that all images have in common.
        against_limit: False for a module, which is measured against the Gaussian with its own covariance.
    """

    lower: float
    upper: float
    estimate: float
    scale: float
    confidence: float
    draws: int
    advice: str | None = None
    heavy_tailed: bool = False
    trusted: bool = True
    estimate_error: float = 0.0
    eta: float = 0.0
    lower_method: str | None = None
    upper_method: str | None = None
    centred: bool = False
    offset_share: float = 0.0
    against_limit: bool = True

    def __repr__(self) -> str:
        numbers = ", ".join(f"{name}={getattr(self, name):.4g}" for name in ("lower", "upper", "estimate", "scale"))
        return f"WassersteinGap({numbers}, trusted={self.trusted}, advice={self.advice!r})"

    def __str__(self) -> str:
        outputs = "the centred outputs" if self.centred else "the outputs"
        reference = "their limit" if self.against_limit else "the Gaussian with their own covariance"
        lines = [f"Wasserstein-2 distance of {outputs} from {reference}, at a scale of {self.scale:.3g}"]
        if not self.draws:
            return f"{lines[0]}\n  proved: it is 0, as they are Gaussian at every width"
        lines += [
            f"  approximate {100 * self.confidence:g}% confidence: {self.lower:.3g} to {self.upper:.3g} (limits "
            f"{self.lower_method} and {self.upper_method}: proved inequalities, averaged over {self.draws:,} draws)",
            f"  heuristic: {self.estimate:.3g} +- {self.estimate_error:.2g}, "
            f"{'trusted' if self.trusted else 'not trusted'} (eta = {self.eta:.2g})",
        ]
        return "\n".join(lines + ([f"  advice: {self.advice}"] if self.advice else []))


def judged(gap: WassersteinGap, size: int, wanted_draws: float) -> WassersteinGap:
    """With its trust and its advice. `size` is the rank of the limit."""
    if max(gap.lower, gap.upper) < ROUNDING * gap.scale and gap.eta < ROUNDING**2:  # every draw was alike
        return gap
    if gap.lower > gap.upper:
        raise InputError(
            f"draws: the confidence limits cross ({gap.lower:.3g} and {gap.upper:.3g}), so one of them has missed; "
            f"raise the draws from {gap.draws:,}, or take another seed"
        )
    doubt = _doubt(gap)
    advice = list(_bracket_advice(gap, size, wanted_draws))
    if doubt and not gap.heavy_tailed:
        advice.append(f"the estimate is not trusted, as {doubt}")
    if gap.offset_share > MOSTLY_OFFSET:
        advice.append(
            f"an offset that all images share is {gap.offset_share:.0%} of the variance, and may hide the distance "
            "of their differences: measure that with `centred=True`"
        )
    return replace(gap, trusted=not doubt, advice="; and ".join(advice) or None)


def _doubt(gap: WassersteinGap) -> str | None:
    """Why the estimate is not trusted."""
    if gap.heavy_tailed:
        return HEAVY
    if gap.eta > TRUSTED_ETA:
        return f"the network is narrow for its depth and its outputs (eta = {gap.eta:.2g}): widen it"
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
