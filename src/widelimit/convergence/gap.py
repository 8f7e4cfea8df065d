"""The measured distance between a finite network and its limit."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from widelimit.convergence import costs, tails, upper
from widelimit.convergence.lower import confidence_limit, lower_limit
from widelimit.convergence.source import CovarianceSource
from widelimit.engines.reference.engine import ReferenceEngine
from widelimit.engines.task import Task
from widelimit.errors import InputError, real_number, warn, whole_number
from widelimit.finite.sampling import FiniteNetwork
from widelimit.finite.widths import Width
from widelimit.gram.kernel import kernel
from widelimit.gram.tiles import pair_count, usable_threads
from widelimit.model.images import checked_images
from widelimit.model.network import Network
from widelimit.model.steps import Convolve
from widelimit.runtime import random_generator, thread_count

NULL_EIGENVALUE = 1e-11  # relative to the largest; such directions are charged in full to the upper limit
MAX_SIZE = 1024  # output positions times images
WITNESSES = 32  # the leading directions that the lower limit uses
LOOSE_RATIO = 5
HEAVY = "the output's variance has too heavy a tail for these draws, as in a network that is deep for its width"


@dataclass(frozen=True)
class WassersteinGap:
    """A bracket on the Wasserstein-2 distance between the outputs of a finite network and of its limit.

    Attributes:
        lower: The lower confidence limit.
        upper: The upper confidence limit.
        estimate: The leading order in 1 / width, which is a heuristic.
        scale: The root-mean-square norm of the output.
        confidence: About the probability that the distance lies between the limits.
        draws: How many finite networks were drawn.
        advice: None, unless the tail is heavy, or the limits lie far apart or cross.
        heavy_tailed: Whether the draws could not be trusted for a mean, so that `upper` is a wider limit that needs
            none.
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
    """Bracket the Wasserstein-2 distance between a finite network and its limit, by Monte Carlo.

    Args:
        net: A network that ends in a random layer.
        x: Images, `(n, channels, *spatial)`. The distance is between the joint outputs on all of them.
        width: The channels of the hidden layers: one number, or one for each random layer but the last, depth first.
        outputs: The channels of the last layer.
        seed: A whole number or a NumPy `Generator`.
        draws: How many finite networks to draw, at least 64. By default a pilot run decides.
        confidence: The level of the bracket, from 0.5 to below 1.
        threads: By default, all cores.

    Returns:
        A `WassersteinGap`.

    >>> import widelimit as wl
    >>> net = wl.Network(wl.Dense(), wl.ReLU(), wl.Dense())
    >>> gap = wl.wasserstein_gap(net, [[1.0]], width=16, draws=2000, seed=0)
    >>> 0.03 < gap.lower < gap.upper < 0.1
    True
    """
    x = checked_images("x", x)
    rng = random_generator(seed)
    outputs = whole_number("outputs", outputs, most=10**4)
    if not 0.5 <= real_number("confidence", confidence) < 1:
        raise InputError(f"confidence: expected a number from 0.5 to below 1, got {confidence:g}")
    check_images(net, x.shape)
    network = FiniteNetwork(net, x, width, outputs, threads=threads)
    draws = None if draws is None else whole_number("draws", draws, least=costs.FEWEST_DRAWS)
    size = _checked_size(network, len(x), draws)
    blocks = kernel(net, x, engine="reference", threads=threads).reshape(len(x), len(x), size // len(x), -1)
    limit = blocks.swapaxes(1, 2).reshape(size, size)
    bracket = Bracket(outputs, confidence, rng, thread_count(threads))
    return bracket.measure(network, limit, lambda: tails.trace_ceiling(network.steps, x), draws)


@dataclass
class Bracket:
    """Measures any source of covariances against its limit."""

    outputs: int
    confidence: float
    rng: np.random.Generator
    threads: int

    def measure(
        self, source: CovarianceSource, limit: np.ndarray, trace_ceiling: Callable[[], float], draws: int | None
    ) -> WassersteinGap:
        """`trace_ceiling` gives a proved bound on the mean trace of the draws, for when their tail is heavy."""
        eigenvalues, basis = np.linalg.eigh(limit)
        eigenvalues = np.maximum(eigenvalues, 0)
        scale = math.sqrt(self.outputs * eigenvalues.sum())
        unit = float(eigenvalues[-1])
        if not unit or source.is_gaussian:
            return WassersteinGap(0.0, 0.0, 0.0, scale, self.confidence, 0)

        # From here on, all is in the limit's eigenbasis and in units of its largest eigenvalue.
        null = int((eigenvalues <= NULL_EIGENVALUE * unit).sum())
        eigenvalues /= unit
        basis /= math.sqrt(unit)
        kept = eigenvalues[null:]
        draws = draws or costs.enough_draws(source, basis[:, null:], kept, self.outputs, self.rng)
        every_direction = source.covariances(draws, basis, self.rng)
        variances = np.einsum("ijj->ij", every_direction)
        sample = every_direction[:, null:, null:]

        miss = (1 - self.confidence) / 2
        lower_square = lower_limit(variances[:, null:][:, -WITNESSES:], kept[-WITNESSES:], self.outputs, miss)
        null_trace = eigenvalues[:null].sum()
        is_heavy = tails.is_heavy(variances, eigenvalues)
        if is_heavy:
            upper_square = upper.heavy_tail_limit(sample, kept, trace_ceiling() / unit, self.outputs, miss)
            upper_square += self.outputs * null_trace
        else:
            drawn_null_trace = max(confidence_limit(variances[:, :null].sum(1), miss / 10), 0)
            upper_square = self._upper_square(sample, kept, miss) + 2 * self.outputs * (null_trace + drawn_null_trace)
        leading = sum(max(part, 0) for part in upper.leading_order(sample, kept, self.outputs))
        low, high, estimate = (math.sqrt(unit * square) for square in (lower_square, upper_square, leading))

        advice = None
        if low > high:
            advice = f"the limits cross, so one of them has missed: raise the draws from {draws:,}"
            warn(advice)
        elif is_heavy:
            advice = _heavy_advice(high)
        elif high > LOOSE_RATIO * low:
            advice = _loose_advice(draws, costs.wanted_draws(sample, kept, self.outputs), len(kept))
        return WassersteinGap(low, high, estimate, scale, self.confidence, draws, advice, is_heavy)

    def _upper_square(self, sample: np.ndarray, eigenvalues: np.ndarray, miss: float) -> float:
        bures = upper.bures_limit(sample, eigenvalues, self.outputs, miss / 2)
        if len(eigenvalues) > upper.MAX_FLOW_SIZE:
            return bures
        return min(bures, upper.flow_limit(sample, eigenvalues, self.outputs, miss / 2, self.rng, self.threads))


def check_images(net: Network, shape: tuple[int, ...]) -> None:
    """Refuse images whose limiting kernel is out of reach, from their shape (n, channels, *spatial) alone."""
    usable_threads(_limit_engine(net, shape), None)


def longest_seconds(net: Network, x: np.ndarray, width: Width, outputs: int, draws: int | None) -> float:
    """Roughly what `wasserstein_gap` takes on one core, if its pilot asks for all the draws that it may."""
    network = FiniteNetwork(net, x, width, outputs)
    size = _checked_size(network, len(x), draws)
    seconds = costs.seconds_per_draw(network, size)
    for_the_limit = pair_count(len(x), None) * _limit_engine(net, x.shape).seconds_per_pair
    return for_the_limit + seconds * (draws or costs.affordable_draws(seconds, size))


def _limit_engine(net: Network, shape: tuple[int, ...]) -> ReferenceEngine:
    return ReferenceEngine(Task.checked(net, shape[1:], "nngp", None))


def _checked_size(network: FiniteNetwork, images: int, draws: int | None) -> int:
    last = network.steps[-1]
    if not isinstance(last, Convolve):
        raise InputError(f"{last.path}: the distance is measured for networks that end in a random layer; add a Dense")
    if (size := images * last.positions) > MAX_SIZE:
        raise InputError(
            f"the output has {size:,} values (images times positions), past the limit of {MAX_SIZE:,}; "
            "use fewer images, or end the network in Dense"
        )
    costs.check_affordable(network, size, draws)
    return size


def _heavy_advice(upper_limit: float) -> str:
    if math.isinf(upper_limit):
        return f"{HEAVY}, and no upper limit is known: pass Activation(..., lipschitz=...), or widen the network"
    return (
        f"{HEAVY}, so the upper limit is widened to one that holds whatever they missed, and the estimate is "
        "unreliable: widen the network, or raise the draws"
    )


def _loose_advice(draws: int, wanted: float, size: int) -> str:
    if size > upper.MAX_FLOW_SIZE:
        most = upper.MAX_FLOW_SIZE
        remedy = f"the sharp upper limit needs at most {most} images times output positions, and there are {size}"
    elif wanted > 2 * draws:
        remedy = f"raise the draws from {draws:,} towards {min(wanted, 100 * draws):,.0f}"
    else:
        remedy = "use fewer images or output positions, since the lower limit sees one direction at a time"
    return f"the bracket is loose, with its limits more than {LOOSE_RATIO} times apart: {remedy}"
