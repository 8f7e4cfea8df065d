"""Activations whose expectations follow from those of the error function."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY
from functools import partial

from widelimit.errors import checked_factor
from widelimit.model import gaussian
from widelimit.model.activations.base import Pointwise, Stretched
from widelimit.model.arrays import Array, erf, like, namespace
from widelimit.model.record import built_in, record


@built_in
@record
class Erf(Stretched):
    """The error function, or amplitude erf(rate x) + shift. The closed form is Williams's.

    Args:
        amplitude: The factor outside.
        rate: The factor of x.
        shift: What is added.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.Erf()(np.array([0.0, 1.0])).round(3)
    array([0.   , 0.843])
    """

    type = "erf"
    _: KW_ONLY
    shift: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._normalise(shift=checked_factor("shift", self.shift))

    @property
    def lipschitz(self) -> float:
        return abs(self.amplitude * self.rate) * 2 / math.sqrt(math.pi)

    def __call__(self, x: Array) -> Array:
        return self.amplitude * erf(self.rate * x) + self.shift

    def moment(self, k: Array, v1: Array, v2: Array) -> Array:
        return self.amplitude**2 * _erf_moment(*self._scaled(k, v1, v2), 0.5, 0.5) + self.shift**2

    def slope_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        return (self.amplitude * self.rate) ** 2 * _erf_slope_moment(*self._scaled(k, v1, v2), 0.5, 0.5)


@built_in
class Tanh(Pointwise):
    """The hyperbolic tangent. Its expectations are accurate at every variance, and fastest at small ones.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.Tanh()(np.array([0.0, 1.0])).round(3)
    array([0.   , 0.762])
    """

    type = "tanh"
    cost = 400
    lipschitz = 1.0

    def __call__(self, x: Array) -> Array:
        return namespace(x).tanh(x)

    def moment(self, k: Array, v1: Array, v2: Array) -> Array:
        return gaussian.in_chunks(partial(self._mixed, _erf_moment), k, v1, v2)

    def slope_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        return gaussian.in_chunks(partial(self._mixed, _erf_slope_moment), k, v1, v2)

    @staticmethod
    def _mixed(term: Callable[..., Array], k: Array, v1: Array, v2: Array) -> Array:
        weights, spreads = gaussian.tanh_mixture()
        every_weight = like(weights, k)
        every_spread = like(spreads, k)
        pair = k[..., None], v1[..., None], v2[..., None]
        rows = (weight * every_weight * term(*pair, spread, every_spread) for weight, spread in zip(weights, spreads))
        return namespace(k).sum(sum(rows), axis=-1)


@built_in
class Sigmoid(Pointwise):
    """1 / (1 + exp(-x)), which is (1 + tanh(x / 2)) / 2, and as accurate as `Tanh`.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.Sigmoid()(np.array([0.0, 1.0])).round(3)
    array([0.5  , 0.731])
    """

    type = "sigmoid"
    cost = Tanh.cost
    lipschitz = 0.25

    def __call__(self, x: Array) -> Array:
        return (1 + namespace(x).tanh(x / 2)) / 2

    def moment(self, k: Array, v1: Array, v2: Array) -> Array:
        return (1 + Tanh().moment(k / 4, v1 / 4, v2 / 4)) / 4

    def slope_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        return Tanh().slope_moment(k / 4, v1 / 4, v2 / 4) / 16


def _erf_moment(k: Array, v1: Array, v2: Array, spread1: Array, spread2: Array) -> Array:
    """E erf(a / sqrt(2 spread1)) erf(b / sqrt(2 spread2))."""
    return 2 / math.pi * namespace(k).atan2(*gaussian.damped_angle(k, v1, v2, spread1, spread2))


def _erf_slope_moment(k: Array, v1: Array, v2: Array, spread1: Array, spread2: Array) -> Array:
    xp = namespace(k)
    root = gaussian.damped_angle(k, v1, v2, spread1, spread2)[1]
    return 2 / math.pi / (xp.sqrt(v1 + spread1) * xp.sqrt(v2 + spread2) * root)


@built_in
class GELU(Pointwise):
    """x Phi(x), with Phi the standard normal distribution function.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.GELU()(np.array([0.0, 1.0])).round(3)
    array([0.   , 0.841])
    """

    type = "gelu"
    cost = 2
    lipschitz = (1 + math.erf(1)) / 2 + math.exp(-1) / math.sqrt(math.pi)  # the slope at sqrt 2

    def __call__(self, x: Array) -> Array:
        return x * (1 + erf(x / math.sqrt(2))) / 2

    def moment(self, k: Array, v1: Array, v2: Array) -> Array:
        xp = namespace(k)
        r, root = gaussian.damped_angle(k, v1, v2, 1.0, 1.0)
        inverse = 1 / (xp.sqrt(1 + v1) * xp.sqrt(1 + v2))
        return k / 4 + (k * xp.atan2(r, root) + inverse * r * r / root + v1 * inverse * v2 * root) / (2 * math.pi)

    def slope_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        r, root = gaussian.damped_angle(k, v1, v2, 1.0, 1.0)
        noise1 = 1 / (1 + v1)
        noise2 = 1 / (1 + v2)
        rest = noise1 + noise2 + (noise1 / root) * (noise2 / root)
        return 0.25 + (namespace(k).atan2(r, root) + r / root * rest) / (2 * math.pi)
