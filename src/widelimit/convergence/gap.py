"""The measured distance between a finite network and its limit."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from widelimit.convergence import tails, upper
from widelimit.convergence.lower import confidence_limit, lower_limit
from widelimit.engines.reference import ReferenceEngine
from widelimit.engines.task import Task
from widelimit.errors import InputError, real_number, whole_number
from widelimit.finite.sampling import FiniteNetwork
from widelimit.finite.widths import Width
from widelimit.gram.kernel import kernel
from widelimit.gram.tiles import pair_count, usable_threads
from widelimit.model.images import checked_images
from widelimit.model.network import Network
from widelimit.model.steps import Convolve
from widelimit.runtime import random_generator, require_memory, thread_count

NULL_EIGENVALUE = 1e-11  # relative to the largest; such directions are charged in full to the upper limit
MAX_SIZE = 1024  # output positions times images
MAX_FLOW_SIZE = 48
WITNESSES = 32  # the leading directions that the lower limit uses
LOOSE_RATIO = 5
HEAVY = "the output's variance has too heavy a tail for these draws, as in a network that is deep for its width"

# The number of draws. Times are on one core, from a fixed cost model, so that a seed always gives the same result.
FEWEST_DRAWS, PILOT_DRAWS, USUAL_DRAWS = 64, 256, 6144
QUICK_SECONDS, USUAL_SECONDS, MOST_SECONDS, REFUSED_SECONDS = 3, 16, 240, 3600
DRAW_BYTES = 2**28
FLOOR_SHARE = 0.03  # of W2^2, that a group's sampling noise may add


@dataclass(frozen=True)
class WassersteinGap:
    """A bracket on W2 between the outputs of a finite network and of its limit.

    [lower, upper] holds the distance with probability about `confidence`. `estimate` is the leading order in
    1 / width, a heuristic. `scale` is the output's root-mean-square norm. `heavy_tailed` says that the draws could not
    be trusted for a mean, so that `upper` is a wider limit that needs none. `advice` is None unless that is so, or the
    limits lie far apart, or they cross.
    """

    lower: float
    upper: float
    estimate: float
    scale: float
    confidence: float
    draws: int
    advice: str | None = None
    heavy_tailed: bool = False


def wasserstein_gap(
    net: Network,
    x: Any,
    *,
    width: Width,
    outputs: int = 1,
    seed: Any = None,
    draws: int | None = None,
    confidence: float = 0.99,
    threads: int | None = None,
) -> WassersteinGap:
    """Bracket the distance by Monte Carlo, for a network that ends in a random layer.

    Without `draws`, a pilot run decides how many finite networks to draw.
    """
    x, rng, outputs = checked_images("x", x), random_generator(seed), whole_number("outputs", outputs, most=10**4)
    if not 0.5 <= real_number("confidence", confidence) < 1:
        raise InputError(f"confidence: expected a number from 0.5 to below 1, got {confidence:g}")
    check_images(net, x.shape)
    network = FiniteNetwork(net, x, width, outputs, threads=threads)
    draws = None if draws is None else whole_number("draws", draws, least=FEWEST_DRAWS)
    size = _checked_size(network, len(x), draws)

    blocks = kernel(net, x, engine="reference", threads=threads).reshape(len(x), len(x), size // len(x), -1)
    values, basis = np.linalg.eigh(blocks.swapaxes(1, 2).reshape(size, size))
    unit, null = max(float(values[-1]), 0.0), int((values <= NULL_EIGENVALUE * values[-1]).sum())
    scale = math.sqrt(outputs * np.maximum(values, 0).sum())
    if not unit or network.is_gaussian:
        return WassersteinGap(0.0, 0.0, 0.0, scale, confidence, 0)
    values, basis = np.maximum(values, 0) / unit, basis / math.sqrt(unit)
    kept = values[null:]
    if draws is None:
        draws = _enough_draws(network, basis[:, null:], kept, outputs, rng)

    every_direction = network.covariances(draws, basis, rng)
    variances, sample = np.einsum("ijj->ij", every_direction), every_direction[:, null:, null:]
    miss = (1 - confidence) / 2
    lower = lower_limit(variances[:, null:][:, -WITNESSES:], kept[-WITNESSES:], outputs, miss)
    if heavy := tails.is_heavy(variances, values):
        ceiling = tails.trace_ceiling(network.steps, x) / unit
        limit = upper.heavy_tail_limit(sample, kept, ceiling, outputs, miss) + outputs * values[:null].sum()
    else:
        limit = upper.bures_limit(sample, kept, outputs, miss / 2)
        if len(kept) <= MAX_FLOW_SIZE:
            limit = min(limit, upper.flow_limit(sample, kept, outputs, miss / 2, rng, thread_count(threads)))
        limit += 2 * outputs * (values[:null].sum() + max(confidence_limit(variances[:, :null].sum(1), miss / 10), 0))
    leading = sum(max(part, 0) for part in upper.leading_order(sample, kept, outputs))
    low, high, estimate = (math.sqrt(unit * square) for square in (lower, limit, leading))
    advice: str | None
    if low > high:
        advice = f"the limits cross, so one of them has missed: raise the draws from {draws:,}"
        warnings.warn(advice, stacklevel=2)
    elif heavy:
        advice = _heavy_advice(high)
    else:
        advice = _advice(low, high, draws, _wanted_draws(sample, kept, outputs), len(kept))
    return WassersteinGap(low, high, estimate, scale, confidence, draws, advice, heavy)


def check_images(net: Network, shape: tuple[int, ...]) -> None:
    """Refuse images whose limiting kernel is out of reach, from their shape (n, channels, *spatial) alone."""
    usable_threads(ReferenceEngine(Task.checked(net, shape[1:], "nngp", None)), None)


def longest_seconds(net: Network, x: np.ndarray, width: Width, outputs: int, draws: int | None) -> float:
    """Roughly what `wasserstein_gap` takes on one core, if its pilot asks for all the draws that it may."""
    network = FiniteNetwork(net, x, width, outputs)
    size = _checked_size(network, len(x), draws)
    seconds = _seconds_per_draw(network, size)
    limit = pair_count(len(x), None) * ReferenceEngine(Task.checked(net, x.shape[1:], "nngp", None)).seconds_per_pair
    return limit + seconds * (draws or _affordable_draws(seconds, size))


def _checked_size(network: FiniteNetwork, images: int, draws: int | None) -> int:
    last = network.steps[-1]
    if not isinstance(last, Convolve):
        raise InputError(f"{last.path}: the distance is measured for networks that end in a random layer; add a Dense")
    if (size := images * last.positions) > MAX_SIZE:
        raise InputError(
            f"the output has {size:,} values (images times positions), past the limit of {MAX_SIZE:,}; "
            "use fewer images, or end the network in Dense"
        )
    remedy = "reduce the width, the number of images (--limit) or their size (--resize)"
    require_memory(network.covariance_bytes, "one draw of this network", remedy)
    require_memory(24 * (draws or FEWEST_DRAWS) * size**2, "holding the draws", "reduce the draws or the images")
    if draws is None and FEWEST_DRAWS * network.covariance_seconds > REFUSED_SECONDS:
        hours = FEWEST_DRAWS * network.covariance_seconds / 3600
        raise InputError(
            f"even {FEWEST_DRAWS} draws would take about {hours:.2g} core-hours; {remedy}, or insist with draws"
        )
    return size


def _seconds_per_draw(network: FiniteNetwork, size: int) -> float:
    flow = upper.TIMES * (2e-7 * size**2 + upper.POINTS * (6e-9 + 1e-10 * size**2)) if size <= MAX_FLOW_SIZE else 0
    return network.covariance_seconds + flow


def _affordable_draws(seconds: float, size: int) -> int:
    in_time = max(USUAL_SECONDS / seconds, min(MOST_SECONDS / seconds, USUAL_DRAWS))
    return max(int(min(in_time, DRAW_BYTES / (8 * size**2))), FEWEST_DRAWS)


def _enough_draws(
    network: FiniteNetwork, basis: np.ndarray, values: np.ndarray, outputs: int, rng: np.random.Generator
) -> int:
    """From a pilot of its own, so that the choice does not bias the limits."""
    seconds = _seconds_per_draw(network, len(values))
    affordable = _affordable_draws(seconds, len(basis))
    if affordable <= 4 * PILOT_DRAWS:
        return affordable
    wanted = _wanted_draws(network.covariances(PILOT_DRAWS, basis, rng), values, outputs)
    return int(min(max(wanted, 4 * PILOT_DRAWS, min(QUICK_SECONDS / seconds, 2 * USUAL_DRAWS)), affordable))


def _wanted_draws(sample: np.ndarray, values: np.ndarray, outputs: int) -> float:
    """The mean of a group of M draws misses the true one, which adds about floor / M to the upper limit's square."""
    floor = outputs / 2 * (sample.var(0) / np.add.outer(values, values)).sum()
    return upper.GROUPS * floor / (FLOOR_SHARE * max(upper.leading_order(sample, values, outputs)[1], 1e-100))


def _heavy_advice(upper: float) -> str:
    if math.isinf(upper):
        return f"{HEAVY}, and no upper limit is known: pass Activation(..., lipschitz=...), or widen the network"
    return (
        f"{HEAVY}, so the upper limit is widened to one that holds whatever they missed, and the estimate is "
        "unreliable: widen the network, or raise the draws"
    )


def _advice(lower: float, upper: float, draws: int, wanted: float, size: int) -> str | None:
    if upper <= LOOSE_RATIO * lower:
        return None
    if size > MAX_FLOW_SIZE:
        remedy = (
            f"the sharp upper limit needs at most {MAX_FLOW_SIZE} images times output positions, and there are {size}"
        )
    elif wanted > 2 * draws:
        remedy = f"raise the draws from {draws:,} towards {min(wanted, 100 * draws):,.0f}"
    else:
        remedy = "use fewer images or output positions, since the lower limit sees one direction at a time"
    return f"the bracket is loose, with its limits more than {LOOSE_RATIO} times apart: {remedy}"
