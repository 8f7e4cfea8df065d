"""Smooth relatives of ReLU. They have no closed forms, so the engines expand them or integrate."""

from widelimit.errors import real_number
from widelimit.model.activations.base import Pointwise
from widelimit.model.activations.smooth import Sigmoid
from widelimit.model.arrays import Array, namespace
from widelimit.model.record import built_in, record


@built_in
class SiLU(Pointwise):
    """x / (1 + exp(-x)), which is also called swish.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.SiLU()(np.array([0.0, 1.0])).round(3)
    array([0.   , 0.731])
    """

    type = "silu"
    lipschitz = 1.099839320128867  # the slope where x tanh(x / 2) = 2

    def __call__(self, x: Array) -> Array:
        return x * Sigmoid()(x)

    def slope_at(self, x: Array) -> Array:
        gate = Sigmoid()(x)
        return gate * (1 + x * (1 - gate))


@built_in
@record
class Softplus(Pointwise):
    """log(1 + exp(beta x)) / beta.

    Args:
        beta: The sharpness.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.Softplus()(np.array([0.0, 1.0])).round(3)
    array([0.693, 1.313])
    """

    type = "softplus"
    beta: float = 1.0

    def __post_init__(self) -> None:
        self._normalise(beta=real_number("beta", self.beta, above=0))

    def __call__(self, x: Array) -> Array:
        sharpened = self.beta * x
        return namespace(x).logaddexp(sharpened, sharpened * 0) / self.beta

    def slope_at(self, x: Array) -> Array:
        return Sigmoid()(self.beta * x)


@built_in
@record
class ELU(Pointwise):
    """x above zero and alpha (exp(x) - 1) below.

    Args:
        alpha: The depth of its floor.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.ELU()(np.array([-1.0, 2.0])).round(3)
    array([-0.632,  2.   ])
    """

    type = "elu"
    alpha: float = 1.0

    def __post_init__(self) -> None:
        self._normalise(alpha=real_number("alpha", self.alpha))

    @property
    def lipschitz(self) -> float:
        return max(1.0, abs(self.alpha))

    def __call__(self, x: Array) -> Array:
        xp = namespace(x)
        return xp.where(x > 0, x, self.alpha * xp.expm1(_below_zero(x)))

    def slope_at(self, x: Array) -> Array:
        xp = namespace(x)
        return xp.where(x > 0, xp.ones_like(x), self.alpha * xp.exp(_below_zero(x)))


def _below_zero(x: Array) -> Array:
    """So that the branch that is not taken cannot overflow."""
    return namespace(x).where(x > 0, x * 0, x)
