"""Polynomials, and powers that start at zero."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.polynomial import polynomial

from widelimit.errors import InputError, real_number, shown, whole_number
from widelimit.model import gaussian
from widelimit.model.activations.base import Pointwise
from widelimit.model.arrays import Array, namespace
from widelimit.model.record import built_in, record

HIGHEST_DEGREE = 16


@built_in
@record
class Polynomial(Pointwise):
    """c0 + c1 x + c2 x^2 + ...

    Args:
        coefficients: From the constant up, to a degree of at most 16.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.Polynomial([1, 0, 2])(np.array([0.0, 3.0]))
    array([ 1., 19.])
    """

    type = "polynomial"
    coefficients: Sequence[float]

    def __post_init__(self) -> None:
        values = self.coefficients.tolist() if isinstance(self.coefficients, np.ndarray) else self.coefficients
        if not isinstance(values, list | tuple) or not 1 <= len(values) <= HIGHEST_DEGREE + 1:
            raise InputError(f"coefficients: expected a list of 1 to {HIGHEST_DEGREE + 1} numbers, got {shown(values)}")
        self._normalise(coefficients=tuple(real_number("coefficients", each) for each in values))

    @property
    def lipschitz(self) -> float | None:
        return None if any(self.coefficients[2:]) else abs(sum(self.coefficients[1:]))

    def __call__(self, x: Array) -> Array:
        return _horner(self.coefficients, x)

    def slope_at(self, x: Array) -> Array:
        return _horner(polynomial.polyder(self.coefficients).tolist(), x)

    def moment(self, k: Array, v1: Array, v2: Array) -> Array:
        return _polynomial_moment(np.array(self.coefficients), k, v1, v2)

    def slope_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        return _polynomial_moment(polynomial.polyder(self.coefficients), k, v1, v2)

    def square_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        return _polynomial_moment(polynomial.polypow(self.coefficients, 2), k, v1, v2)


def _horner(coefficients: Sequence[float], x: Array) -> Array:
    total = x * 0 + coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _polynomial_moment(coefficients: np.ndarray, k: Array, v1: Array, v2: Array) -> Array:
    """Its Taylor series in k, whose n-th term has the means of the n-th derivative at a and at b."""
    terms = []
    for n in range(len(coefficients)):
        even = polynomial.polyder(coefficients, n)[::2].tolist()
        mean = [each * math.prod(range(1, 2 * j, 2)) for j, each in enumerate(even)]  # a polynomial in the variance
        terms.append(_horner(mean, v1) * _horner(mean, v2) / float(math.factorial(n)))
    return _horner(terms, k)


@built_in
class Sign(Pointwise):
    """-1, 0 or 1. Its slope is 0 almost everywhere, so the layers before it add nothing to the NTK.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.Sign()(np.array([-2.0, 0.0, 3.0]))
    array([-1.,  0.,  1.])
    """

    type = "sign"
    lipschitz = None

    def __call__(self, x: Array) -> Array:
        xp = namespace(x)
        zero = x * 0  # which keeps a tensor in its graph
        return xp.where(x > 0, zero + 1, xp.where(x < 0, zero - 1, zero))

    def moment(self, k: Array, v1: Array, v2: Array) -> Array:
        scale, _, angle = gaussian.angle_between(k, v1, v2)
        return namespace(k).where(scale > 0, 1 - 2 / math.pi * angle, angle * 0)

    def slope_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        return (k + v1 + v2) * 0


@built_in
@record
class RectifiedMonomial(Pointwise):
    """max(x, 0) to a power. The closed forms are Cho and Saul's arc-cosine kernels.

    Args:
        degree: From 0 to 16. With 0 it is a step, which is 1 / 2 at zero.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.RectifiedMonomial(2)(np.array([-1.0, 3.0]))
    array([0., 9.])
    """

    type = "rectified_monomial"
    degree: int

    def __post_init__(self) -> None:
        self._normalise(degree=whole_number("degree", self.degree, least=0, most=HIGHEST_DEGREE))

    @property
    def lipschitz(self) -> float | None:
        return 1.0 if self.degree == 1 else None

    def __call__(self, x: Array) -> Array:
        return _rectified_power(self.degree, x)

    def slope_at(self, x: Array) -> Array:
        return self.degree * _rectified_power(max(self.degree - 1, 0), x)

    def moment(self, k: Array, v1: Array, v2: Array) -> Array:
        return _arc_cosine(self.degree, k, v1, v2)

    def slope_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        return self.degree**2 * _arc_cosine(max(self.degree - 1, 0), k, v1, v2)


def _rectified_power(degree: int, x: Array) -> Array:
    return ((x + abs(x)) / 2) ** degree if degree else (1 + Sign()(x)) / 2


def _arc_cosine(degree: int, k: Array, v1: Array, v2: Array) -> Array:
    """By the recurrence I(n + 1) = (2 n + 1) k I(n) + n^2 (v1 v2 - k^2) I(n - 1)."""
    if not degree:
        return (1 + Sign().moment(k, v1, v2)) / 4
    scale, sine, angle = gaussian.angle_between(k, v1, v2)
    previous = (math.pi - angle) / (2 * math.pi)
    current = scale * sine / (2 * math.pi) + k * previous
    for n in range(1, degree):
        following = (2 * n + 1) * k * current + n**2 * (v1 * v2 - k * k) * previous
        previous = current
        current = following
    return current
