"""An activation with a kink at 0, as a series in the angle. `expanding/angular.py` makes the series H and J.

With m = E psi for each image, and both series summed over the two images' factors:

    V = phi(0) (phi(0) + sd1 m1 + sd2 m2) + sd1 sd2 H        D = J
"""

import math

from widelimit.kernels.engines.fused.running.access import Array, Places, Settings, left_two, load_two, summaries
from widelimit.kernels.engines.fused.running.factors import correlation, factor_places
from widelimit.kernels.engines.fused.running.lanes import Vector, fma, if_greater, inlined, item, lanes_in, zeros_like
from widelimit.kernels.engines.fused.running.moments import Slopes, angle_and_sine
from widelimit.kernels.engines.fused.schema import FIRST_RANK, SLOPE_MATRICES, SLOPE_SIZES


@inlined
def _series(
    settings: Settings, at: int, entry: int, x: Vector, left: Array, right: Array, here: Places, there: Places
) -> tuple:
    """By Clenshaw's rule: the sum; the same with the left factors' slopes, and with the right ones'; its slope in x."""
    lanes = lanes_in(right)
    sizes = settings.sizes
    zero = zeros_like(x)
    plain = first = second = turn = (zero, zero)
    degrees = item(sizes, at)
    for degree in range(degrees - 1, -1, -1):
        at += 1
        term = first_term = second_term = zero
        for r in range(1, item(sizes, at) + 1):
            at += 1
            row = row_of_slopes = zero
            for s in range(1, item(sizes, at) + 1):
                weight = item(settings.matrices, entry)
                entry += 1
                row = fma(load_two(right, there, 2 * s * lanes), weight, row)
                row_of_slopes = fma(load_two(right, there, (2 * s + 1) * lanes), weight, row_of_slopes)
            factor = left_two(left, here, 2 * r)
            term = fma(factor, row, term)
            first_term = fma(left_two(left, here, 2 * r + 1), row, first_term)
            second_term = fma(factor, row_of_slopes, second_term)
        doubling = 2.0 if degree else 1.0
        step = x * doubling
        turn = _clenshaw(turn, step, plain[0] * doubling)
        plain = _clenshaw(plain, step, term)
        first = _clenshaw(first, step, first_term)
        second = _clenshaw(second, step, second_term)
    return plain[0], first[0], second[0], turn[0]


@inlined
def _clenshaw(last_two: tuple, step: Vector, term: Vector) -> tuple:
    return fma(step, last_two[0], term - last_two[1]), last_two[0]


@inlined
def _both_series(settings: Settings, angle: Vector, left: Array, right: Array, here: Places, there: Places) -> tuple:
    x = fma(angle, 2 / math.pi, -1.0)
    header = settings.first_size
    values = _series(settings, header + FIRST_RANK, settings.first_matrix, x, left, right, here, there)
    at = header + item(settings.sizes, header + SLOPE_SIZES)
    entry = settings.first_matrix + item(settings.sizes, header + SLOPE_MATRICES)
    return values, _series(settings, at, entry, x, left, right, here, there)


@inlined
def angular(k: Vector, settings: Settings, left: Array, right: Array, here: Places, there: Places) -> tuple:
    s1, i1, s2, i2 = summaries(left, right, here, there)
    here = factor_places(settings, here, 1)
    there = factor_places(settings, there, lanes_in(right))
    values, slopes = _both_series(settings, angle_and_sine(k, i1, i2, settings.kink)[0], left, right, here, there)
    means = fma(s1, left_two(left, here, 0), s2 * load_two(right, there, 0))
    return fma(s1 * s2, values[0], (means + settings.at_zero) * settings.at_zero), slopes[0]


@inlined
def angular_slopes(k: Vector, settings: Settings, left: Array, right: Array, here: Places, there: Places) -> Slopes:
    """At parallel patches D's slope in the angle counts as 0, as for a rectifier."""
    s1, i1, s2, i2 = summaries(left, right, here, there)
    here = factor_places(settings, here, 1)
    there = factor_places(settings, there, lanes_in(right))
    angle, sine = angle_and_sine(k, i1, i2, settings.kink)
    values, slopes = _both_series(settings, angle, left, right, here, there)
    slope = slopes[0]
    rho = correlation(k, i1, i2)
    by_rho = if_greater(sine, 0.0, slopes[3] * (-2 / math.pi) / sine, 0.0)
    shared = fma(rho, by_rho, slope)
    return (
        slope,
        fma(s2, values[1] - rho * slope, left_two(left, here, 1) * settings.at_zero),
        fma(s1, values[2] - rho * slope, load_two(right, there, lanes_in(right)) * settings.at_zero),
        by_rho * (i1 * i2),
        (slopes[1] - shared) * i1,
        (slopes[2] - shared) * i2,
    )
