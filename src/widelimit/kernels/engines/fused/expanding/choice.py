"""Which expansions are exact for an activation. Each is made once, and then remembered."""

import functools
import hashlib
import math
from collections.abc import Iterator

import numpy as np

from widelimit.kernels.engines.fused.expanding.angular import angular_expansion
from widelimit.kernels.engines.fused.expanding.hermite import hermite_expansion
from widelimit.kernels.engines.fused.expanding.pieces import Expansion
from widelimit.model.activations.smooth import Tanh
from widelimit.model.gaussian import fine_rule, product_expectation
from widelimit.model.nonlinearity import Nonlinearity, by_quadrature, quadrature_error, value_at_zero
from widelimit.model.record import is_built_in

TOLERANCES = {"float64": 1e-11, "float32": 1e-7}  # relative to the root of E phi(a)^2 E phi(b)^2
AGREEMENT = 1e-5  # between an activation's own formulas and its function
SHORTEST_RANGE = 2**-6  # of variances; on a shorter one, rounding in phi - phi(0) would show


def exact_expansions(activation: Nonlinearity, variance: float, kind: str, dtype: str) -> Iterator[Expansion]:
    """For variances up to this one, the fastest first."""
    if not variance or value_at_zero(activation):
        variance = max(variance, SHORTEST_RANGE)
    if series := _hermite(_Sampled(activation, math.sqrt(variance), kind == "ntk"), TOLERANCES[dtype]):
        yield series
    if type(activation) is not Tanh and activation.is_entrywise:  # tanh has its mixture
        shared = 2 ** np.ceil(np.log2(variance))  # by more layers, as this series is slow to make
        if series := _angular(_Sampled(activation, math.sqrt(shared), kind == "ntk"), TOLERANCES[dtype]):
            yield series


class _Sampled:
    """An activation on a range. Two are equal if their values are, as a user's function may change between calls."""

    def __init__(self, activation: Nonlinearity, deviation: float, for_ntk: bool) -> None:
        self.activation = activation
        self.deviation = deviation
        self.for_ntk = for_ntk
        has_trusted_slope = is_built_in(activation) and not by_quadrature(activation, "slope_at")
        self.with_slope = for_ntk and (by_quadrature(activation, "slope_moment") or has_trusted_slope)
        deviations = deviation * np.array([[1], [1e-2], [1e-5]])
        z = fine_rule()[0]
        slopes = [activation.slope_at(deviations * z)] if self.with_slope else []
        values = np.array([activation.at_deviation(deviations, z), *slopes])
        self._key = deviation, for_ntk, hashlib.sha256(values.tobytes()).digest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Sampled) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


@functools.lru_cache(maxsize=256)
def _hermite(function: _Sampled, tolerance: float) -> Expansion | None:
    return hermite_expansion(function.activation, function.deviation, tolerance)


@functools.lru_cache(maxsize=64)
def _angular(function: _Sampled, tolerance: float) -> Expansion | None:
    if function.for_ntk and not function.with_slope:
        return None  # the class's own formula for the NTK is more exact than a series without the derivative
    return angular_expansion(function.activation, function.deviation, tolerance, function.with_slope)


def contradicting_method(activation: Nonlinearity, variance: float, kind: str) -> str | None:
    """An expansion rests on the function alone, so a class's own formulas must say the same."""
    v1 = np.full(2, min(variance, 1.0) or 1.0)
    v2 = v1 / 2
    k = v1 * [0.5, -0.3]
    scale = activation.moment(v1, v1, v1)
    if not by_quadrature(activation, "moment"):
        apart = np.abs(activation.moment(k, v1, v2) - product_expectation(activation, k, v1, v2))
        if not (apart <= AGREEMENT * scale).all() or quadrature_error(activation, variance) > AGREEMENT:
            return "moment"
    if kind == "ntk":
        step = 1e-4 * v1
        slope = (activation.moment(k + step, v1, v2) - activation.moment(k - step, v1, v2)) / (2 * step)
        if not (np.abs(activation.slope_moment(k, v1, v2) - slope) <= AGREEMENT * scale / v1).all():
            return "derivative"
    return None
