"""How many channels are enough."""

import math
from dataclasses import dataclass
from typing import Any

import scipy.optimize

from widelimit.convergence.bounds import Bounds
from widelimit.convergence.gap import WassersteinGap, longest_seconds, wasserstein_gap
from widelimit.errors import InputError, real_number, warn
from widelimit.model.images import checked_images
from widelimit.model.network import Network
from widelimit.runtime import random_generator, thread_count

PILOT_WIDTH = 32
ATTEMPTS = 6
MARGIN = 1.08  # above the extrapolated width, so that the confirmation seldom fails by noise
HEAVY_GROWTH = 8
CLOSE_ENOUGH = 0.75  # of the tolerance
LARGEST_WIDTH = 1e60
LONG_SECONDS = 180


@dataclass(frozen=True)
class RequiredWidth:
    """A width that suffices, and the far larger ones that the proved bounds demand.

    Attributes:
        width: The measured width.
        gap: The `WassersteinGap` that confirmed it.
        certified_width: The least at which the certified bound meets the tolerance.
        theorem_width: The same for Theorem 2.1.
        reason: Why one of those is None.
    """

    width: int
    gap: WassersteinGap
    certified_width: int | None
    theorem_width: int | None
    reason: str | None = None


def required_width(
    net: Network,
    x: Any,
    *,
    tolerance: float,
    outputs: int = 1,
    seed: Any = None,
    draws: int | None = None,
    threads: int | None = None,
) -> RequiredWidth:
    """A width at which the bracket's upper limit is at most `tolerance` times the output's scale.

    It is extrapolated from a pilot by the measured 1 / width law and confirmed by a bracket, so it suffices, but a
    somewhat smaller one may too.

    Args:
        net: A network that ends in a random layer.
        x: Images, `(n, channels, *spatial)`.
        tolerance: The distance to allow, as a share of the output's root-mean-square norm.
        outputs: The channels of the last layer.
        seed: A whole number or a NumPy `Generator`.
        draws: Finite networks for each bracket. By default a pilot run decides.
        threads: By default, all cores.

    Returns:
        A `RequiredWidth`.

    >>> import widelimit as wl
    >>> net = wl.Network(wl.Dense(), wl.ReLU(), wl.Dense())
    >>> needed = wl.required_width(net, [[1.0]], tolerance=0.1, draws=2000, seed=0)
    >>> needed.width < needed.certified_width <= needed.theorem_width
    True
    """
    x = checked_images("x", x)
    rng = random_generator(seed)
    tolerance = real_number("tolerance", tolerance, above=0)
    width = PILOT_WIDTH
    confirmed = None
    for attempt in range(ATTEMPTS):
        if attempt:
            _announce(longest_seconds(net, x, width, outputs, draws) / thread_count(threads), width)
        gap = wasserstein_gap(net, x, width=width, outputs=outputs, seed=rng, draws=draws, threads=threads)
        excess = gap.upper / (tolerance * gap.scale) if gap.upper else 0.0
        if excess <= 1:
            confirmed = width, gap
        growth = excess * MARGIN
        if gap.heavy_tailed and excess > 1:  # the widened limit does not follow the 1 / width law
            growth = min(growth, HEAVY_GROWTH)
        proposal = max(math.ceil(min(width * growth, 1e15)), 1)
        if CLOSE_ENOUGH <= excess <= 1 or (confirmed and proposal >= confirmed[0]):
            break
        # Past this point the upper limit is sampling noise, which a wider network does not remove.
        is_noise = attempt and gap.advice and not gap.heavy_tailed and excess > 2
        if not confirmed and (attempt == ATTEMPTS - 1 or is_noise or proposal > 1e7):
            raise InputError(
                f"tolerance: {tolerance:g} could not be confirmed, as the upper limit is {excess * tolerance:.2g} at "
                f"width {width:,}. The leading order suggests a width near "
                f"{width * max(gap.estimate, gap.lower) / (tolerance * gap.scale):,.0f}; "
                "raise the tolerance or the draws, or use fewer images"
            )
        width = proposal
    assert confirmed
    return RequiredWidth(confirmed[0], confirmed[1], *_proved_widths(net, x, outputs, tolerance * gap.scale))


def _announce(seconds: float, width: int) -> None:
    """Only the pilot shows how wide the next network is."""
    if seconds > LONG_SECONDS:
        message = f"confirming width {width:,} may take {seconds / 60:.0f} minutes; a larger tolerance is quicker"
        warn(message)


def _proved_widths(net: Network, x: Any, outputs: int, target: float) -> tuple[int | None, int | None, str | None]:
    try:
        bounds = Bounds(net, x, outputs)
    except InputError as error:  # too large for the bounds, which must not cost the measured answer
        return None, None, str(error)
    if not bounds.stages:
        return None, None, bounds.reason
    if bounds.certified(1) <= target:
        certified: int | None = 1
    elif bounds.certified(LARGEST_WIDTH) > target:
        certified = None
    else:
        log_width = scipy.optimize.brentq(
            lambda log: math.log(bounds.certified(math.exp(log)) / target), 0, math.log(LARGEST_WIDTH), xtol=1e-10
        )
        certified = math.ceil(math.exp(log_width))
    theorem = bounds.at(1).theorem  # it falls exactly as 1 / sqrt(width)
    return certified, None if theorem is None else max(math.ceil((theorem / (target or 1)) ** 2), 1), bounds.reason
