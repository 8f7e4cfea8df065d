"""Activations made of exponentials, real or complex, whose expectations follow from the Gaussian's moment function."""

import math
from dataclasses import KW_ONLY

from widelimit.errors import InputError, real_number
from widelimit.model import gaussian
from widelimit.model.activations.base import Pointwise, Stretched
from widelimit.model.arrays import Array, namespace
from widelimit.model.record import built_in, record


@built_in
@record
class Sin(Stretched):
    """amplitude sin(rate x + phase). With sqrt 2, sqrt(2 gamma) and pi / 4 it gives the RBF kernel.

    Args:
        amplitude: The factor outside.
        rate: The factor of x.
        phase: With pi / 2 it is a cosine.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.Sin(rate=2.0)(np.array([0.0, 1.0])).round(3)
    array([0.   , 0.909])
    """

    type = "sin"
    _: KW_ONLY
    phase: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._normalise(phase=real_number("phase", self.phase))

    @property
    def lipschitz(self) -> float:
        return abs(self.amplitude * self.rate)

    def __call__(self, x: Array) -> Array:
        return self.amplitude * namespace(x).sin(self.rate * x + self.phase)

    def slope_at(self, x: Array) -> Array:
        return self.amplitude * self.rate * namespace(x).cos(self.rate * x + self.phase)

    def moment(self, k: Array, v1: Array, v2: Array) -> Array:
        return self.amplitude**2 * _sine_moment(*self._scaled(k, v1, v2), self.phase)

    def slope_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        return (self.amplitude * self.rate) ** 2 * _sine_moment(*self._scaled(k, v1, v2), self.phase + math.pi / 2)


def _sine_moment(k: Array, v1: Array, v2: Array, phase: float) -> Array:
    """exp(-(v1 + v2) / 2) (cos^2 sinh k + sin^2 cosh k), in a form that neither overflows nor cancels."""
    xp = namespace(k)
    sign = xp.where(k < 0, -xp.ones_like(k), xp.ones_like(k))
    fall = xp.expm1(-2 * sign * k)
    both = math.sin(phase) ** 2 * (2 + fall) - math.cos(phase) ** 2 * sign * fall
    return xp.exp(sign * k - (v1 + v2) / 2) * both / 2


@built_in
class Exp(Stretched):
    """amplitude exp(rate x).

    Args:
        amplitude: The factor outside.
        rate: The factor of x.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.Exp()(np.array([0.0, 1.0])).round(3)
    array([1.   , 2.718])
    """

    type = "exp"
    lipschitz = None

    def __call__(self, x: Array) -> Array:
        return self.amplitude * namespace(x).exp(self.rate * x)

    def slope_at(self, x: Array) -> Array:
        return self.rate * self(x)

    def moment(self, k: Array, v1: Array, v2: Array) -> Array:
        return self.amplitude**2 * namespace(k).exp(self.rate**2 * (k + (v1 + v2) / 2))

    def slope_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        return self.rate**2 * self.moment(k, v1, v2)


@built_in
@record
class Gaussian(Stretched):
    """amplitude exp(rate x^2). With a positive rate, its kernel is infinite from a variance of 1 / (4 rate) on.

    Args:
        amplitude: The factor outside.
        rate: The factor of x^2.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.Gaussian()(np.array([0.0, 1.0])).round(3)
    array([1.   , 0.368])
    """

    type = "gaussian"
    _: KW_ONLY
    rate: float = -1.0

    @property
    def lipschitz(self) -> float | None:
        return abs(self.amplitude) * math.sqrt(-2 * self.rate / math.e) if self.rate <= 0 else None

    def __call__(self, x: Array) -> Array:
        return self.amplitude * namespace(x).exp(self.rate * x**2)

    def slope_at(self, x: Array) -> Array:
        return 2 * self.rate * x * self(x)

    def moment(self, k: Array, v1: Array, v2: Array) -> Array:
        xp = namespace(k)
        value = self.amplitude**2 / xp.sqrt(_determinant(-self.rate, k, v1, v2))
        return xp.where((4 * self.rate * v1 < 1) & (4 * self.rate * v2 < 1), value, xp.full_like(value, math.inf))

    def slope_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        return 4 * self.rate**2 * k * self.moment(k, v1, v2) / _determinant(-self.rate, k, v1, v2)


def _determinant(decay: float, k: Array, v1: Array, v2: Array) -> Array:
    """Of Id + 2 decay Cov, by which the weight exp(-decay (a^2 + b^2)) narrows the pair."""
    return 1 + 2 * decay * (v1 + v2) + 4 * decay**2 * (v1 * v2 - k * k)


@built_in
class Gabor(Pointwise):
    """exp(-x^2) sin x.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.Gabor()(np.array([0.0, 1.0])).round(3)
    array([0.  , 0.31])
    """

    type = "gabor"

    def __call__(self, x: Array) -> Array:
        return namespace(x).exp(-(x**2)) * namespace(x).sin(x)

    def slope_at(self, x: Array) -> Array:
        xp = namespace(x)
        return xp.exp(-(x**2)) * (xp.cos(x) - 2 * x * xp.sin(x))

    def moment(self, k: Array, v1: Array, v2: Array) -> Array:
        determinant, envelope = self._envelope(k, v1, v2)
        return envelope * namespace(k).sinh(k / determinant)

    def slope_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        xp = namespace(k)
        determinant, envelope = self._envelope(k, v1, v2)
        narrowed = k / determinant
        of_envelope = 4 * narrowed * (1 + (1 + v1 + v2) / determinant) * xp.sinh(narrowed)
        return envelope * (of_envelope + (1 / determinant + 8 * narrowed**2) * xp.cosh(narrowed))

    @staticmethod
    def _envelope(k: Array, v1: Array, v2: Array) -> tuple[Array, Array]:
        xp = namespace(k)
        determinant = _determinant(1.0, k, v1, v2)
        return determinant, xp.exp(((1 + v1 + v2) / determinant - 1) / 2) / xp.sqrt(determinant)


@built_in
@record
class ExpNormalised(Pointwise):
    """The kernel sd1 sd2 exp(gamma (correlation + shift)) of Shankar et al., "Neural Kernels Without Tangents".

    It is no function of one value. A finite network takes sd c exp(sqrt(gamma) x / sd), where sd is the root mean
    square of the position's channels, and c^2 = exp(gamma (shift - 1)).

    Args:
        gamma: The factor of the correlation.
        shift: With -1, each variance stays as it is.

    >>> import widelimit as wl
    >>> wl.kernel(wl.Network(wl.Dense(), wl.ExpNormalised()), [[1.0], [-1.0]]).round(3)
    array([[1.   , 0.135],
           [0.135, 1.   ]])
    """

    type = "exp_normalised"
    is_entrywise = False
    lipschitz = None
    _: KW_ONLY
    gamma: float = 1.0
    shift: float = -1.0

    def __post_init__(self) -> None:
        self._normalise(gamma=real_number("gamma", self.gamma, least=0), shift=real_number("shift", self.shift))

    def __call__(self, x: Array) -> Array:
        raise InputError("ExpNormalised depends on its input's variance, so it is no function of one value")

    def at_deviation(self, deviation: Array, z: Array) -> Array:
        return deviation * namespace(z).exp(math.sqrt(self.gamma) * z + self.gamma * (self.shift - 1) / 2)

    def moment(self, k: Array, v1: Array, v2: Array) -> Array:
        scale, cosine = gaussian.correlation_of(k, v1, v2)
        return scale * namespace(k).exp(self.gamma * (cosine + self.shift))

    def slope_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        return self.gamma * namespace(k).exp(self.gamma * (gaussian.correlation_of(k, v1, v2)[1] + self.shift))
