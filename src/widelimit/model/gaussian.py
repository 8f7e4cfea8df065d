"""The geometry of a centred Gaussian pair (a, b), and expectations over it by quadrature.

Throughout, k = Cov(a, b), v1 = Var(a) and v2 = Var(b) are arrays that broadcast together.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from widelimit.model.arrays import Array, like, namespace, safe_sqrt, without_gradient

NODES = 48  # along the radius, and along each arc
CHUNK = 1024
RADIUS = 9.5  # the Gaussian's mass beyond it is 3e-20
PARALLEL_ULPS = 8  # a correlation this close to 1 is rounding error, which a square root would magnify


def angle_between(k: Array, v1: Array, v2: Array) -> tuple[Array, Array, Array]:
    """The product of the standard deviations, and the sine and the angle whose cosine is the correlation."""
    xp = namespace(k)
    scale = safe_sqrt(v1) * safe_sqrt(v2)
    cosine = k / xp.where(scale > 0, scale, xp.ones_like(scale))
    sine = safe_sqrt(above_rounding((1 - cosine) * (1 + cosine), 2.0))
    return scale, sine, xp.atan2(sine, cosine)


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
    chunks = [expectation(*(array[at : min(at + CHUNK, size)] for array in flat)) for at in range(0, size, CHUNK)]
    return xp.reshape(xp.concat(chunks), arrays[0].shape)


def product_expectation(function: Callable[[Array], Array], k: Array, v1: Array, v2: Array) -> Array:
    """E f(a) f(b), by Gauss-Legendre quadrature in polar coordinates.

    With a = sd1 r sin(t) and b = sd2 r sin(t - angle), the circle is cut where either changes sign, so a kink or a
    jump of f at zero costs no accuracy.
    """
    return in_chunks(functools.partial(_polar_quadrature, function), k, v1, v2)


def _polar_quadrature(function: Callable[[Array], Array], k: Array, v1: Array, v2: Array) -> Array:
    xp = namespace(k)
    angle = angle_between(k, v1, v2)[2][..., None]
    sd1 = safe_sqrt(v1)[..., None]
    sd2 = safe_sqrt(v2)[..., None]
    fractions, weights, radii, masses = polar_rule(NODES)
    radius = like(radii, k)
    mass = like(masses, k)
    total = 0.0
    for start, length in ((0.0, angle), (angle, math.pi - angle)):
        for fraction, weight in zip(fractions, weights):
            t = start + fraction * length
            a = sd1 * xp.sin(t) * radius
            b = sd2 * xp.sin(t - angle) * radius
            values = function(a) * function(b) + function(-a) * function(-b)
            total = total + weight * xp.sum(length * mass * values, axis=-1)
    return total


@functools.cache
def polar_rule(nodes: int) -> tuple[list[float], list[float], np.ndarray, np.ndarray]:
    """Places and weights along an arc of length 1, and then along the radius."""
    points, weights = np.polynomial.legendre.leggauss(nodes)
    fractions = (points + 1) / 2
    weights = weights / 2
    radii = RADIUS * fractions
    masses = RADIUS * weights * radii * np.exp(-(radii**2) / 2) / (2 * math.pi)
    return fractions.tolist(), weights.tolist(), radii, masses


@functools.cache
def fine_rule() -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights for one standard normal, as far out as its density is representable."""
    points, weights = np.polynomial.legendre.leggauss(16)
    z = np.add.outer(np.arange(-37 * 8, 37 * 8), (points + 1) / 2).ravel() / 8
    return z, np.resize(weights, len(z)) / 16 * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)


@functools.cache
def tanh_mixture() -> tuple[list[float], list[float]]:
    """Weights w and variances s with tanh(x) = sum w erf(x / sqrt(2 s)), to 1e-11 for every x.

    The identity is exact when sqrt(s) has Kolmogorov's distribution; this is the trapezoid rule in its logarithm.
    """
    scales = 0.2 * np.exp(0.152 * np.arange(20))
    j = np.arange(1, 40)[:, None]
    weights = scales**2 * np.sum((-1.0) ** (j - 1) * j**2 * np.exp(-2 * (j * scales) ** 2), axis=0)
    return (weights / weights.sum()).tolist(), (scales**2).tolist()
