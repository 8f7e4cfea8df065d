"""Any smooth activation, by Mehler's formula. `expanding/hermite.py` makes the factors g_n, and bounds the error.

With a mean m = phi(0) + sd g_0 for each image, and G_n the product of their two g_n:

    V = m1 m2 + k sum G_n rho^(n - 1)        D = sum n G_n rho^(n - 1)        over n >= 1

Odd and even degrees are two Horner sums in rho^2, so a symmetric function skips one.
"""

import math

from widelimit.kernels.engines.fused.running.access import Array, Places, Settings, left_two, load_two, summaries
from widelimit.kernels.engines.fused.running.factors import correlation, factor_places
from widelimit.kernels.engines.fused.running.lanes import (
    Vector,
    filled_like,
    fma,
    inlined,
    item,
    lanes_in,
    negative,
    prefetch,
    zeros_like,
)
from widelimit.kernels.engines.fused.running.moments import Slopes
from widelimit.kernels.engines.fused.schema import EVEN_COUNT, FIRST_DEGREE, MEAN, ODD_COUNT

POSITIONS_AHEAD = 8  # the left factors come from memory in runs too short for the processor to foresee


@inlined
def _chains(settings: Settings, left: Array, here: Places) -> tuple[range, range]:
    """The odd factors that count, and the even ones. Those before them are zeros for the left image."""
    odd = item(settings.sizes, settings.first_size)
    even = item(settings.sizes, settings.first_size + 1)
    middle = FIRST_DEGREE + odd
    end = middle + even
    if left.ndim == 1:
        odd = int(max(item(left, here[0] + ODD_COUNT), item(left, here[1] + ODD_COUNT)))
        even = int(max(item(left, here[0] + EVEN_COUNT), item(left, here[1] + EVEN_COUNT)))
        ahead = POSITIONS_AHEAD * settings.factor_count
        for place in here:
            prefetch(left, place + ahead)
            for at in range(middle - odd, middle, lanes_in(left)):
                prefetch(left, place + ahead + at)
            for at in range(end - even, end, lanes_in(left)):
                prefetch(left, place + ahead + at)
    return range(middle - odd, middle), range(end - even, end)


@inlined
def _means(settings: Settings, left: Array, right: Array, here: Places, there: Places, s1: Vector, s2: Vector) -> tuple:
    first = fma(s1, left_two(left, here, MEAN), settings.at_zero)
    return first, fma(s2, load_two(right, there, MEAN * lanes_in(right)), settings.at_zero)


@inlined
def _horner(left: Array, right: Array, here: Places, there: Places, chain: range, lowest: int, z: Vector) -> tuple:
    """The sums of G_n z^j and of n G_n z^j, where n = lowest + 2 j. Two terms at a time halve the latency."""
    lanes = lanes_in(right)
    square = z * z
    two = filled_like(z, 2.0)
    plain = weighted = zeros_like(z)
    degree = filled_like(z, lowest + 2 * (chain.stop - chain.start))
    for at in range(chain.start, chain.stop, 2):
        higher = left_two(left, here, at) * load_two(right, there, at * lanes) * z
        both = fma(left_two(left, here, at + 1), load_two(right, there, (at + 1) * lanes), higher)
        degree = degree - 4.0
        plain = fma(plain, square, both)
        weighted = fma(weighted, square, fma(both, degree, higher * two))
    return plain, weighted


@inlined
def hermite(k: Vector, settings: Settings, left: Array, right: Array, here: Places, there: Places) -> tuple:
    s1, i1, s2, i2 = summaries(left, right, here, there)
    rho = correlation(k, i1, i2)
    here = factor_places(settings, here, 1)
    there = factor_places(settings, there, lanes_in(right))
    odd_chain, even_chain = _chains(settings, left, here)
    odd, odd_slope = _horner(left, right, here, there, odd_chain, 1, rho * rho)
    even, even_slope = _horner(left, right, here, there, even_chain, 2, rho * rho)
    m1, m2 = _means(settings, left, right, here, there, s1, s2)
    return fma(k, fma(rho, even, odd), m1 * m2), fma(rho, even_slope, odd_slope)


@inlined
def _slope_sums(left: Array, right: Array, here: Places, there: Places, chain: range, lowest: int, z: Vector) -> tuple:
    """A slope in a variance is an expectation of phi'', whose series is phi's, moved by two degrees.

    With n = lowest + 2 j and w = sqrt((n + 1) (n + 2)), it gives the sums over j of z^j times: n G_n; w g_(n+2) g_n
    with the left image first, and then second; (n + 1) (n + 2) G_(n+2); and n times the second and the third. Last come
    the two g_lowest.
    """
    slope = first = second = bend = first_slope = second_slope = g1 = g2 = zeros_like(z)
    n = float(lowest + 2 * (chain.stop - chain.start))
    for at in chain:
        n -= 2
        above1 = g1
        above2 = g2
        g1 = left_two(left, here, at)
        g2 = load_two(right, there, at * lanes_in(right))
        w = math.sqrt((n + 1) * (n + 2))
        raised1 = above1 * g2 * w
        raised2 = above2 * g1 * w
        slope = fma(slope, z, g1 * g2 * n)
        first = fma(first, z, raised1)
        second = fma(second, z, raised2)
        bend = fma(bend, z, above1 * above2 * (w * w))
        first_slope = fma(first_slope, z, raised1 * n)
        second_slope = fma(second_slope, z, raised2 * n)
    return slope, first, second, bend, first_slope, second_slope, g1, g2


@inlined
def hermite_slopes(k: Vector, settings: Settings, left: Array, right: Array, here: Places, there: Places) -> Slopes:
    slopes = _slopes_of_one_function(k, settings, left, right, here, there)
    if settings.is_entrywise:
        return slopes
    # V is sd1 sd2 times a function of the correlation, so its slopes in those two follow from that in k.
    _, i1, _, i2 = summaries(left, right, here, there)
    moment, slope = hermite(k, settings, left, right, here, there)
    rest = moment - k * slope
    turn = negative(k * slopes[3])
    return slope, rest * i1, rest * i2, slopes[3], turn * i1, turn * i2


@inlined
def _slopes_of_one_function(
    k: Vector, settings: Settings, left: Array, right: Array, here: Places, there: Places
) -> Slopes:
    s1, i1, s2, i2 = summaries(left, right, here, there)
    rho = correlation(k, i1, i2)
    here = factor_places(settings, here, 1)
    there = factor_places(settings, there, lanes_in(right))
    odd_chain, even_chain = _chains(settings, left, here)
    odd = _slope_sums(left, right, here, there, odd_chain, 1, rho * rho)
    even = _slope_sums(left, right, here, there, even_chain, 2, rho * rho)
    m1, m2 = _means(settings, left, right, here, there, s1, s2)
    bend1 = even[6] * math.sqrt(2)  # sd E phi''
    bend2 = even[7] * math.sqrt(2)
    return (
        fma(rho, even[0], odd[0]),
        fma(fma(rho, even[1], odd[1]), rho * s2, bend1 * m2),
        fma(fma(rho, even[2], odd[2]), rho * s1, bend2 * m1),
        fma(fma(rho, even[3], odd[3]), rho, bend1 * bend2) * (i1 * i2),
        fma(rho, even[4], odd[4]) * i1,
        fma(rho, even[5], odd[5]) * i2,
    )
