"""tanh at any variance, as the mixture of error functions that the reference engine uses. A series is faster."""

from widelimit.kernels.engines.fused.running.access import Array, Places, Settings, summaries
from widelimit.kernels.engines.fused.running.lanes import Vector, fma, inlined, sqrt, zeros_like
from widelimit.kernels.engines.fused.running.moments import Slopes, erf_of_spreads
from widelimit.model.gaussian import tanh_mixture

WEIGHTS, SPREADS = map(tuple, tanh_mixture())


@inlined
def _damped(deviation: Vector, spread: float) -> tuple:
    """The summaries that erf has, where its own 1 / 2 is `spread`."""
    variance = deviation * deviation
    inverse = 1.0 / sqrt(variance + spread)
    return variance * inverse * inverse, inverse


@inlined
def _sums(k: Vector, settings: Settings, left: Array, right: Array, here: Places, there: Places) -> tuple:
    """V, and then the `Slopes`."""
    sd1, _, sd2, _ = summaries(left, right, here, there)
    moment = slope = by_v1 = by_v2 = by_k = slope_by_v1 = slope_by_v2 = zeros_like(k)
    for i in range(len(WEIGHTS)):
        s1, i1 = _damped(sd1, SPREADS[i])
        for j in range(len(WEIGHTS)):
            s2, i2 = _damped(sd2, SPREADS[j])
            value, slopes = erf_of_spreads(k, s1, i1, s2, i2, SPREADS[i], SPREADS[j], settings.kink)
            weight = WEIGHTS[i] * WEIGHTS[j]
            moment = fma(value, weight, moment)
            slope = fma(slopes[0], weight, slope)
            by_v1 = fma(slopes[1], weight, by_v1)
            by_v2 = fma(slopes[2], weight, by_v2)
            by_k = fma(slopes[3], weight, by_k)
            slope_by_v1 = fma(slopes[4], weight, slope_by_v1)
            slope_by_v2 = fma(slopes[5], weight, slope_by_v2)
    first = sd1 + sd1  # from slopes in a variance to those in a standard deviation
    second = sd2 + sd2
    return moment, (slope, by_v1 * first, by_v2 * second, by_k, slope_by_v1 * first, slope_by_v2 * second)


@inlined
def mixture(k: Vector, settings: Settings, left: Array, right: Array, here: Places, there: Places) -> tuple:
    moment, slopes = _sums(k, settings, left, right, here, there)
    return moment, slopes[0]


@inlined
def mixture_slopes(k: Vector, settings: Settings, left: Array, right: Array, here: Places, there: Places) -> Slopes:
    return _sums(k, settings, left, right, here, there)[1]
