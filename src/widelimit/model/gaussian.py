"""The geometry of a centred Gaussian pair (a, b), and expectations over it by quadrature.

Throughout, k = Cov(a, b), v1 = Var(a) and v2 = Var(b) are arrays that broadcast together.
"""

import functools
import itertools
import math
import sys
from collections.abc import Callable

import numpy as np
from array_api_compat import is_jax_array

from widelimit.model.arrays import Array, like, namespace, safe_sqrt, without_gradient
from widelimit.model.breaks import break_distances

NODES = 48  # along the radius, and along each arc
CUT_NODES = 24  # along each piece of a ray that is cut at breaks
MOST_BREAKS = 2  # as the work grows with the cube of their number
UNCUT_COST = 2000
CUT_PIECE_COST = 2200  # of each piece of an arc with each piece of its rays
CHUNK = 1024
SLOPE_STEP = 1e-4
RADIUS = 9.5  # the Gaussian's mass beyond it is 3e-20
PARALLEL_ULPS = 8  # a correlation this close to 1 is rounding error, which a square root would magnify


def correlation_of(k: Array, v1: Array, v2: Array) -> tuple[Array, Array]:
    """The product of the standard deviations, and the correlation, which is 0 where that product is."""
    xp = namespace(k)
    scale = safe_sqrt(v1) * safe_sqrt(v2)
    return scale, k / xp.where(scale > 0, scale, xp.ones_like(scale))


def angle_between(k: Array, v1: Array, v2: Array) -> tuple[Array, Array, Array]:
    """The product of the standard deviations, and the sine and the angle whose cosine is the correlation."""
    scale, cosine = correlation_of(k, v1, v2)
    sine = safe_sqrt(above_rounding((1 - cosine) * (1 + cosine), 2.0))
    return scale, sine, namespace(k).atan2(sine, cosine)


def damped_angle(k: Array, v1: Array, v2: Array, extra1: Array, extra2: Array) -> tuple[Array, Array]:
    """The correlation r that is left when independent noise of variance `extra` is added, and sqrt(1 - r^2)."""
    xp = namespace(k)
    total1 = v1 + extra1
    total2 = v2 + extra2
    r = k / (xp.sqrt(total1) * xp.sqrt(total2))
    signal = (v1 / total1) * (v2 / total2)
    # Summing three non-negative terms avoids the cancellation in 1 - r^2 at large variances.
    apart = signal - r * r
    apart = apart + without_gradient(above_rounding(apart, signal) - apart)  # its slope is real even where it is 0
    rest = apart + extra1 / total1 + (extra2 / total2) * (v1 / total1)
    return r, xp.sqrt(rest)


def above_rounding(difference: Array, size: Array) -> Array:
    """A difference of numbers of the given size, or 0 where it is no more than their rounding error."""
    xp = namespace(difference)
    return xp.where(difference > PARALLEL_ULPS * xp.finfo(difference.dtype).eps * size, difference, difference * 0)


def in_chunks(expectation: Callable[..., Array], k: Array, v1: Array, v2: Array) -> Array:
    """An expectation that adds an axis of quadrature nodes, taken a few entries at a time to stay in the cache."""
    xp = namespace(k)
    arrays = xp.broadcast_arrays(k, v1, v2)
    flat = [xp.reshape(array, (-1,)) for array in arrays]
    size = flat[0].shape[0]
    if is_jax_array(k):  # a loop in Python would be traced once for each chunk
        values = sys.modules["jax"].lax.map(
            lambda one: expectation(*one)[0], [each[:, None] for each in flat], batch_size=64
        )
        return xp.reshape(values, arrays[0].shape)
    chunks = [expectation(*(array[at : min(at + CHUNK, size)] for array in flat)) for at in range(0, size, CHUNK)]
    return xp.reshape(xp.concat(chunks), arrays[0].shape)


def product_expectation(function: Callable[[Array], Array], k: Array, v1: Array, v2: Array) -> Array:
    """E f(a) f(b), by Gauss-Legendre quadrature in polar coordinates.

    With a = sd1 r sin(t) and b = sd2 r sin(t - angle), the circle is cut where either changes sign, and each ray where
    either meets a break of f. So kinks and jumps cost little accuracy. The cuts move with the arguments, and so carry
    a jump's share of the gradient, which no value of f' shows.
    """
    value = in_chunks(functools.partial(_polar_quadrature, function, cut_distances(function)), k, v1, v2)
    is_blank = v1 * v2 == 0
    if is_jax_array(k) or (getattr(k, "requires_grad", False) and is_blank.any()):
        return value + (k - without_gradient(k)) * is_blank * _slope_beside_blank(function, without_gradient(v1 + v2))
    return value


def _slope_beside_blank(function: Callable[[Array], Array], variance: Array) -> Array:
    """d/dk of E f(a) f(b) where a is always 0, which the quadrature cannot see: f'(0) E f'(b), or 0 at a jump."""
    xp = namespace(variance)
    steps = SLOPE_STEP * np.array([1.0, 2.0])
    near, far = ((function(steps) - function(-steps)) / (2 * steps)).tolist()
    if not math.isclose(near, far, rel_tol=0.1):
        return variance * 0
    at_zero = (4 * near - far) / 3
    _, _, radii, masses = (like(each, variance) for each in polar_rule(NODES))
    deviation = safe_sqrt(variance)[..., None]
    odd_part = function(deviation * radii) - function(-deviation * radii)  # by Stein's lemma, E f'(b) = E f(b) b / v
    mean_slope = xp.sum(odd_part * masses, axis=-1) * math.sqrt(2 * math.pi) / deviation[..., 0]
    return without_gradient(at_zero * xp.where(variance > 0, mean_slope, xp.full_like(variance, at_zero)))


def cut_distances(function: Callable[[Array], Array]) -> list[float]:
    """Those of the function's breaks, or none if they are too many."""
    breaks = break_distances(function)
    return breaks if len(breaks) <= MOST_BREAKS else []


def quadrature_cost(function: Callable[[Array], Array]) -> int:
    """Of one expectation, relative to a closed form."""
    breaks = len(cut_distances(function))
    return CUT_PIECE_COST * (1 + breaks**2) * (1 + 2 * breaks) if breaks else UNCUT_COST


def _polar_quadrature(function: Callable[[Array], Array], breaks: list[float], k: Array, v1: Array, v2: Array) -> Array:
    xp = namespace(k)
    angle = angle_between(k, v1, v2)[2][:, None, None]  # the axes are entries, rays and radii
    sd1 = safe_sqrt(v1)[:, None, None]
    sd2 = safe_sqrt(v2)[:, None, None]
    fractions, weights, radii, masses = (like(each, k) for each in polar_rule(NODES))
    arcs = _cut_arc(0.0, angle, sd1, sd2, breaks) + _cut_arc(angle, math.pi - angle, sd2, sd1, breaks)
    rays = CHUNK // k.shape[0]  # few entries take many rays at once, or Python's overhead would be most of the time
    total = 0.0
    for start, length in arcs:
        along_rays = []
        for first in range(0, NODES, rays):
            t = start + fractions[first : min(first + rays, NODES), None] * length
            rates = sd1 * xp.sin(t), sd2 * xp.sin(t - angle)
            radius, mass = _cut_ray(rates, breaks) if breaks else (radii, masses)
            a, b = (rate * radius for rate in rates)
            values = function(a) * function(b) + function(-a) * function(-b)
            along_rays.append(xp.sum(mass * values, axis=-1))
        total = total + length[:, 0, 0] * xp.sum(weights * xp.concat(along_rays, axis=-1), axis=-1)
    return total


def _cut_arc(start: Array, length: Array, rising: Array, falling: Array, breaks: list[float]) -> list[tuple]:
    """Each piece's start and length. It is cut where the two variables meet breaks at the same radius.

    Along the arc their sizes are r `rising` sin(s) and r `falling` sin(length - s). The integrand is continuous at
    these cuts, so they need no gradient.
    """
    if not breaks:
        return [(start, length)]
    xp = namespace(length)
    p = xp.concat([rising / first for first in breaks for _ in breaks], axis=-1)
    q = xp.concat([falling / second for _ in breaks for second in breaks], axis=-1)
    places = xp.atan2(q * xp.abs(xp.sin(length)), p + q * xp.cos(length))
    shares = without_gradient(xp.sort(places, axis=-1) / xp.where(length > 0, length, xp.ones_like(length)))
    ends = [0.0, *(shares[..., index : index + 1] for index in range(len(breaks) ** 2)), 1.0]
    return [(start + low * length, (high - low) * length) for low, high in itertools.pairwise(ends)]


def _cut_ray(rates: tuple[Array, Array], breaks: list[float]) -> tuple[Array, Array]:
    """The radii and their masses, along a ray on which the two variables grow at these rates."""
    xp = namespace(rates[0])
    cuts = [each / xp.clip(xp.abs(rate), min=each / RADIUS) for rate in rates for each in breaks]
    zero = xp.zeros_like(cuts[0])
    ends = xp.sort(xp.concat([zero, *cuts, zero + RADIUS], axis=-1), axis=-1)[..., None]
    lengths = ends[..., 1:, :] - ends[..., :-1, :]
    fractions, weights = (like(each, zero) for each in polar_rule(CUT_NODES)[:2])
    radii = ends[..., :-1, :] + lengths * fractions
    masses = lengths * weights * radii * xp.exp(radii**2 / -2) / (2 * math.pi)
    shape = (*zero.shape[:-1], -1)
    return xp.reshape(radii, shape), xp.reshape(masses, shape)


@functools.cache
def polar_rule(nodes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Places and weights along an arc of length 1, and then along the radius."""
    points, weights = np.polynomial.legendre.leggauss(nodes)
    fractions = (points + 1) / 2
    weights = weights / 2
    radii = RADIUS * fractions
    masses = RADIUS * weights * radii * np.exp(-(radii**2) / 2) / (2 * math.pi)
    return fractions, weights, radii, masses


@functools.lru_cache(maxsize=8)
def fine_rule(*cuts: float) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights for one standard normal, as far out as its density is representable, cut at each +-cut."""
    points, weights = np.polynomial.legendre.leggauss(16)
    ends = np.union1d(np.arange(-37 * 8, 37 * 8 + 1) / 8, np.clip(np.outer([-1, 1], cuts), -37, 37))
    halves = np.diff(ends)[:, None] / 2
    z = (ends[:-1, None] + halves * (points + 1)).ravel()
    return z, (halves * weights).ravel() * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)


@functools.cache
def tanh_mixture() -> tuple[list[float], list[float]]:
    """Weights w and variances s with tanh(x) = sum w erf(x / sqrt(2 s)), to 1e-11 for every x.

    The identity is exact when sqrt(s) has Kolmogorov's distribution; this is the trapezoid rule in its logarithm.
    """
    scales = 0.2 * np.exp(0.152 * np.arange(20))
    j = np.arange(1, 40)[:, None]
    weights = scales**2 * np.sum((-1.0) ** (j - 1) * j**2 * np.exp(-2 * (j * scales) ** 2), axis=0)
    return (weights / weights.sum()).tolist(), (scales**2).tolist()
