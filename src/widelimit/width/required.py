"""How many channels are enough."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.optimize

from widelimit.errors import InputError, random_generator, real_number, warn
from widelimit.kernels.speed import expected_seconds
from widelimit.model.network import Network
from widelimit.netsor.program import Program
from widelimit.support.progress import showing
from widelimit.support.threads import thread_count
from widelimit.width.bounds.bound import bounds_of
from widelimit.width.bracket.costs import longest_seconds
from widelimit.width.bracket.gap import CONFIDENCE, checked_draws
from widelimit.width.bracket.measurement import measure
from widelimit.width.bracket.networks import Architecture, architecture_of
from widelimit.width.bracket.result import WassersteinGap
from widelimit.width.bracket.upper import MAX_FLOW_SIZE

PILOT_WIDTH = 32
PILOT_WIDTH_PER_OUTPUT = 4  # where they are too many for the mixture flow
ATTEMPTS = 6
MARGIN = 1.08  # above the extrapolated width, so that the confirmation seldom fails by noise
HEAVY_GROWTH = 8
HEAT_RATIO = 2.5  # about what the heat flow's limit is of the estimate, in a wide network
HEAT_ETA = 0.1  # at which it is wide enough for that
NOISY_SLOPE = 0.6
CLOSE_ENOUGH = 0.75  # of the tolerance
LARGEST_MEASURED = 10**7
LARGEST_WIDTH = 1e60
LONG_SECONDS = 180


@dataclass(frozen=True, repr=False)
class RequiredWidth:
    """A width that suffices, and the far larger ones that the proved bounds demand.

    Attributes:
        width: The measured width.
        gap: The `WassersteinGap` that confirmed it.
        certified_width: The least at which the certified bound meets the tolerance.
        theorem_width: The same for Theorem 2.1.
        reason: Why one of those is None.
        estimated_width: The least that would do, by the estimate and the 1 / width law; None if that is not trusted.
    """

    width: int
    gap: WassersteinGap
    certified_width: int | None
    theorem_width: int | None
    reason: str | None = None
    estimated_width: int | None = None

    def __repr__(self) -> str:
        return f"RequiredWidth(width={self.width}, estimated_width={self.estimated_width})"

    def __str__(self) -> str:
        lines = [
            f"Width {self.width:,} suffices",
            f"  approximate {100 * self.gap.confidence:g}% confidence: the distance there is at most "
            f"{self.gap.upper / (self.gap.scale or 1):.3g} of the scale",
        ]
        if self.estimated_width:
            lines.append(
                f"  heuristic: by the estimate and the 1 / width law, about {self.estimated_width:,} is the least"
            )
        proved = {"the certified bound": self.certified_width, "Theorem 2.1": self.theorem_width}
        lines += [f"  proved: {name} demands {float(width):.3g}" for name, width in proved.items() if width]
        if not self.certified_width:
            lines.append(f"  no width is proved: {self.reason or 'the bounds stay above the tolerance'}")
        return "\n".join(lines + ([f"  advice: {self.gap.advice}"] if self.gap.advice else []))


def required_width(
    net: Network | Program,
    x: Any = None,
    *,
    tolerance: float,
    outputs: int = 1,
    centred: bool = False,
    seed: Any = None,
    draws: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> RequiredWidth:
    """A width at which the bracket's upper limit is at most `tolerance` times the output's scale.

    It is extrapolated from a pilot by the measured 1 / width law and confirmed by a bracket, so it suffices, but a
    somewhat smaller one may too.

    Args:
        net: A network that ends in a random layer, or a NETSOR program.
        x: Images, `(n, channels, *spatial)`. A program takes none.
        tolerance: The distance to allow, as a share of the output's root-mean-square norm.
        outputs: The channels of the last layer. For a program, independent copies of its O-vars.
        centred: Measure the outputs less their mean over the images, which no bias of the last layer changes.
        seed: A whole number or a NumPy `Generator`.
        draws: Finite networks for each bracket. By default a pilot run decides.
        threads: By default, all cores.
        progress: True shows it, and False hides it. By default, long work shows it in a terminal or a notebook.

    Returns:
        A `RequiredWidth`.

    >>> import widelimit as wl
    >>> net = wl.Network(wl.Dense(), wl.ReLU(), wl.Dense())
    >>> needed = wl.required_width(net, [[1.0]], tolerance=0.1, draws=2000, seed=0)
    >>> needed.width < needed.certified_width <= needed.theorem_width
    True
    """
    rng = random_generator(seed)
    tolerance = real_number("tolerance", tolerance, above=0)
    if tolerance >= 1:
        warn(f"tolerance: it is a share of the scale, and nearly any width meets {tolerance:g}; 5% is 0.05")
    draws = checked_draws(draws)
    if callable(net):
        raise InputError("net: a module has its own widths, so none can be sought; pass from_torch(module, ...).net")
    with showing(progress):
        architecture = architecture_of(net, x, outputs, centred, threads)
        width, gap = _search(architecture, tolerance, draws, rng, thread_count(threads))
        if centred and not gap.scale:
            return RequiredWidth(width, gap, None, None, "the images all give the same output, so centring leaves 0")
        proved = _proved_widths(net, x, outputs, centred, tolerance * gap.scale)
    estimated = max(math.ceil(width * gap.estimate / (tolerance * gap.scale or 1)), 1)
    return RequiredWidth(width, gap, *proved, estimated_width=min(estimated, width) if gap.trusted else None)


def pilot_width(size: int) -> int:
    return PILOT_WIDTH if size <= MAX_FLOW_SIZE else PILOT_WIDTH_PER_OUTPUT * size


def _search(
    architecture: Architecture, tolerance: float, draws: int | None, rng: np.random.Generator, threads: int
) -> tuple[int, WassersteinGap]:
    width = pilot_width(architecture.size)
    confirmed = None
    failed = None  # the latest width that did not suffice, and its excess
    hint = ""
    for attempt in range(ATTEMPTS):
        # Only the pilot shows how wide the next network is.
        if (
            attempt
            and (seconds := expected_seconds(longest_seconds(architecture, width, draws) / threads)) > LONG_SECONDS
        ):
            warn(f"confirming width {width:,} may take {seconds / 60:.0f} minutes; a larger tolerance is quicker")
        gap = measure(architecture, width, draws, CONFIDENCE, rng, threads)
        if gap.upper and not gap.scale:
            raise InputError("tolerance: it is a share of the limit's scale, and that is 0; use wasserstein_gap")
        excess = gap.upper / (tolerance * gap.scale) if gap.upper else 0.0
        if gap.trusted and gap.upper:  # a later, noisy estimate must not replace it
            hint = f"the estimate suggests a width near {width * gap.estimate / (tolerance * gap.scale):,.0f}; "
        is_noise = failed is not None and _is_noise(gap, width / failed[0], excess / failed[1]) and excess > 2
        if excess <= 1:
            confirmed = width, gap
        else:
            failed = width, excess
        if confirmed and failed:
            wanted = _between(failed, (confirmed[0], confirmed[1].upper / (tolerance * gap.scale)))
        else:
            wanted = width * _growth(gap, excess)
        proposal = max(math.ceil(min(wanted, 1e15)), 1)
        if CLOSE_ENOUGH <= excess <= 1 or (confirmed and proposal >= confirmed[0]):
            break
        if not confirmed and (attempt == ATTEMPTS - 1 or is_noise or proposal > LARGEST_MEASURED):
            remedy = "raise the tolerance or the draws, or use fewer images"
            if proposal > LARGEST_MEASURED and not is_noise:
                remedy = f"no width past {LARGEST_MEASURED:,} is measured, so raise the tolerance"
            raise InputError(
                f"tolerance: {tolerance:g} could not be confirmed, as the upper limit is {excess * tolerance:.2g} at "
                f"width {width:,}; {hint}{remedy}"
            )
        width = proposal
    assert confirmed
    return confirmed


def _is_noise(gap: WassersteinGap, growth: float, fall: float) -> bool:
    """A sharp limit that falls only as 1 / sqrt(width) is sampling noise, and needs draws more than width."""
    return gap.upper_method != "A" and growth >= 2 and fall > growth**-NOISY_SLOPE


def _growth(gap: WassersteinGap, excess: float) -> float:
    """The factor on the width that should bring the upper limit to the tolerance."""
    if gap.heavy_tailed and excess > 1:  # the widened limit does not follow the 1 / width law
        return min(excess * MARGIN, HEAVY_GROWTH)
    if gap.upper_method == "F" or excess <= 1:
        return excess * MARGIN
    # The Bures distance falls as 1 / sqrt(width); the heat flow faster than 1 / width, until it follows the estimate.
    by_heat = max(HEAT_RATIO * excess * gap.estimate / gap.upper, gap.eta / HEAT_ETA)
    if gap.upper_method == "A":
        return min(max(by_heat, 2), excess**2) * MARGIN
    return (min(by_heat, excess) if gap.eta > HEAT_ETA else excess) * MARGIN


def _between(failed: tuple[int, float], confirmed: tuple[int, float]) -> float:
    """From the width and the excess of each, by a power law through both."""
    widths, excesses = np.log([confirmed, failed]).T
    if not np.isfinite(excesses).all():
        return math.exp(widths.mean())
    return math.exp(np.interp(-math.log(MARGIN), excesses, widths))


def _proved_widths(
    net: Network | Program, x: Any, outputs: int, centred: bool, target: float
) -> tuple[int | None, int | None, str | None]:
    try:
        bounds = bounds_of(net, x, outputs, centred=centred)
    except InputError as error:  # too large for the bounds, which must not cost the measured answer
        return None, None, str(error)
    if bounds.certified(LARGEST_WIDTH) > target:
        certified = None
    elif bounds.certified(1) <= target:
        certified = 1
    else:
        log_width = scipy.optimize.brentq(
            lambda log: math.log(min(bounds.certified(math.exp(log)) / target, 1e300)),
            0,
            math.log(LARGEST_WIDTH),
            xtol=1e-10,
        )
        certified = math.ceil(math.exp(log_width))
    theorem = None if bounds.reason else bounds.at(1).theorem  # it falls exactly as 1 / sqrt(width)
    return certified, None if theorem is None else max(math.ceil((theorem / (target or 1)) ** 2), 1), bounds.reason
