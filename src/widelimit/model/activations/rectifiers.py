"""Activations that are linear on each side of zero."""

import math

from widelimit.errors import InputError, real_number
from widelimit.model import gaussian
from widelimit.model.activations.base import Pointwise
from widelimit.model.arrays import Array, namespace
from widelimit.model.layers.base import Law, Site
from widelimit.model.record import built_in, record
from widelimit.model.steps import Steps


class Rectifier(Pointwise):
    """x above zero and `slope` x below. The closed forms are Cho and Saul's arc-cosine kernels."""

    slope: float

    @property
    def lipschitz(self) -> float:
        return max(1.0, abs(self.slope))

    def __call__(self, x: Array) -> Array:
        return x * (x > 0) if self.slope == 0 else namespace(x).where(x > 0, x, self.slope * x)

    def moment(self, k: Array, v1: Array, v2: Array) -> Array:
        scale, sine, angle = gaussian.angle_between(k, v1, v2)
        return self.slope * k + (1 - self.slope) ** 2 / (2 * math.pi) * (scale * sine + (math.pi - angle) * k)

    def slope_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        angle = gaussian.angle_between(k, v1, v2)[2]
        return self.slope + (1 - self.slope) ** 2 / (2 * math.pi) * (math.pi - angle)

    def square_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        scale, sine, angle = gaussian.angle_between(k, v1, v2)
        whole = scale**2 + 2 * k**2
        both_positive = (3 * sine * scale * k + (math.pi - angle) * whole) / (2 * math.pi)
        return self.slope**2 * whole + (1 - self.slope**2) ** 2 * both_positive


@built_in
class ReLU(Rectifier):
    """max(x, 0), with no factor of sqrt 2.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.ReLU()(np.array([-1, 2]))
    array([0, 2])
    """

    type = "relu"
    slope = 0.0


@built_in
@record
class LeakyReLU(Rectifier):
    """x above zero and `slope` x below.

    Args:
        slope: From -1e6 to 1e6. PyTorch calls it `negative_slope`.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.LeakyReLU(0.1)(np.array([-1.0, 2.0]))
    array([-0.1,  2. ])
    """

    type = "leaky_relu"
    slope: float

    def __post_init__(self) -> None:
        self._normalise(slope=real_number("slope", self.slope))
        if abs(self.slope) > 1e6:
            raise InputError(f"slope: expected a number from -1e6 to 1e6, got {self.slope:g}")


@built_in
class Abs(Rectifier):
    """The absolute value.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.Abs()(np.array([-1.0, 2.0]))
    array([1., 2.])
    """

    type = "abs"
    slope = -1.0


@built_in
class Identity(Rectifier):
    """Leaves its input as it is, so it may stand anywhere.

    >>> import widelimit as wl
    >>> wl.kernel(wl.Network(wl.Identity(), wl.Dense(), wl.ReLU(), wl.Identity()), [[2.0]]).round(6)
    array([[2.]])
    """

    type = "identity"
    slope = 1.0

    def to_steps(self, site: Site) -> Steps:
        return () if self._changes_nothing else super().to_steps(site)

    def output_law(self, path: str, law: Law) -> Law:
        return law if self._changes_nothing else super().output_law(path, law)

    @property
    def _changes_nothing(self) -> bool:
        """A subclass may."""
        return self.type == Identity.type and not self.holds_code
