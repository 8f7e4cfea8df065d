"""The activations' Gaussian expectations on SIMD lanes, with polynomials in the place of arccos and arcsin.

Two numbers are kept for each variance v, once per image and not per pair: a `size` and an `inverse`. Every routine
takes the covariance k, the tangent kernel, those numbers for both images (s1, i1, s2, i2), and a rectifier's `kink`.
"""

import math
from collections.abc import Callable

import numpy as np

from widelimit.engines.fused.running.lanes import (
    Vector,
    copysign,
    epsilon,
    fabs,
    fma,
    if_greater,
    inlined,
    maximum,
    negative,
    polynomial,
    sqrt,
    tiny,
    zeros_like,
)
from widelimit.engines.fused.schema import ERF, GELU, LINEAR, RECTIFIER
from widelimit.model.gaussian import PARALLEL_ULPS


def _fitted(first: float, ratio: Callable[[int], float], end: float, degrees: tuple[int, int]) -> Callable:
    """A power series, given by its first term and the ratio of its terms, interpolated on [0, end]."""
    series = np.polynomial.Polynomial(np.cumprod([first, *map(ratio, range(1, 80))]))
    fits = (np.polynomial.Chebyshev.interpolate(series, degree, domain=[0, end]) for degree in degrees)
    single, double = (fit.convert(kind=np.polynomial.Polynomial).coef.astype(float).tolist() for fit in fits)
    return polynomial(single, double)


# With u = 1 - cos t. The degrees bring each to the rounding error of float32 and of float64.
# (sin t - t cos t) / (pi u^1.5)
_excess = _fitted(math.sqrt(8) / (3 * math.pi), lambda n: (2 * n - 1) ** 2 / (4 * n * (2 * n + 3)), 1, (5, 14))
# t / (pi sin t)
_angle_per_sine = _fitted(1 / math.pi, lambda n: n / (2 * n + 1), 1, (8, 18))
# arcsin(x) / x, as a function of x^2
_arcsine_ratio = _fitted(1, lambda n: (2 * n - 1) ** 2 / (2 * n * (2 * n + 1)), 0.25, (5, 12))


@inlined
def summarise(activation: int, variance: Vector, kink: float) -> tuple[Vector, Vector]:
    """The size and the inverse: sqrt(kink v) and 1 / sqrt(v) for a rectifier, else v / total and 1 / sqrt(total)."""
    v = maximum(0.0, variance)
    if activation == RECTIFIER:
        deviation = sqrt(v)
        return deviation * math.sqrt(kink), if_greater(v, tiny(v), 1.0 / deviation, 0.0)
    total = v + (0.5 if activation == ERF else 1.0)
    return v / total, 1.0 / sqrt(total)


@inlined
def unchanged(k: Vector, ntk: Vector, s1: Vector, i1: Vector, s2: Vector, i2: Vector, kink: float) -> tuple:
    return k, ntk


@inlined
def rectifier(k: Vector, ntk: Vector, s1: Vector, i1: Vector, s2: Vector, i2: Vector, kink: float) -> tuple:
    """max(k, (1 - kink) k) + kink sd1 sd2 (sin t - t cos t) / pi, where cos t = |correlation|. Ignores the NTK."""
    u = maximum(fma(negative(fabs(k)), i1 * i2, 1.0), 0.0)
    return fma(sqrt(u), (s1 * s2) * u * _excess(u), maximum((1.0 - kink) * k, k)), ntk


@inlined
def rectifier_with_ntk(k: Vector, ntk: Vector, s1: Vector, i1: Vector, s2: Vector, i2: Vector, kink: float) -> tuple:
    """Both expectations from one square root and one polynomial."""
    u = fma(negative(fabs(k)), i1 * i2, 1.0)
    u = if_greater(u, epsilon(u) * PARALLEL_ULPS, u, 0.0)
    sine = sqrt(u * (2.0 - u))
    ratio = _angle_per_sine(u)
    turn = (sine * kink) * ratio
    moment = fma(sine * (s1 * s2), fma(u - 1.0, ratio, 1 / math.pi), maximum((1.0 - kink) * k, k))
    return moment, ntk * if_greater(k, 0.0, 1.0 - turn, turn + (1.0 - kink))


@inlined
def _damped_angle(k: Vector, s1: Vector, i1: Vector, s2: Vector, i2: Vector, noise: float) -> tuple:
    """r, sqrt(1 - r^2) and arcsin r, as in `gaussian.damped_angle`."""
    r = k * (i1 * i2)
    signal = s1 * s2
    apart = signal - r * r
    apart = if_greater(apart, signal * (epsilon(k) * PARALLEL_ULPS), apart, zeros_like(k))
    rest = fma(fma(i2 * i2, s1, i1 * i1), noise, apart)
    size = fabs(r)
    half_gap = rest / fma(size, 2.0, 2.0)
    near_zero = if_greater(size, 0.5, sqrt(half_gap), size)
    arcsine = near_zero * _arcsine_ratio(near_zero * near_zero)
    return r, sqrt(rest), copysign(if_greater(size, 0.5, fma(arcsine, -2.0, math.pi / 2), arcsine), r)


@inlined
def erf(k: Vector, ntk: Vector, s1: Vector, i1: Vector, s2: Vector, i2: Vector, kink: float) -> tuple:
    _, root, arcsine = _damped_angle(k, s1, i1, s2, i2, 0.5)
    return arcsine * (2 / math.pi), ntk * (i1 * i2) / root * (2 / math.pi)


@inlined
def gelu(k: Vector, ntk: Vector, s1: Vector, i1: Vector, s2: Vector, i2: Vector, kink: float) -> tuple:
    r, root, arcsine = _damped_angle(k, s1, i1, s2, i2, 1.0)
    inverse = i1 * i2
    tangent = r / root
    opening = fma(arcsine, 0.5 / math.pi, 0.25)
    moment = fma(fma(inverse * r, tangent, s1 * s2 * root / inverse), 0.5 / math.pi, k * opening)
    both = inverse / root
    return moment, ntk * fma(tangent * fma(both, both, fma(i1, i1, i2 * i2)), 0.5 / math.pi, opening)


# For each code of `schema`: its routine for the NNGP alone, and that with the NTK.
ROUTINES = {
    RECTIFIER: (rectifier, rectifier_with_ntk),
    LINEAR: (unchanged, unchanged),
    ERF: (erf, erf),
    GELU: (gelu, gelu),
}
