"""How two weights of one filter correlate, as a function of the distance between their patch indices."""

import math
from dataclasses import KW_ONLY, dataclass

from widelimit.errors import InputError, real_number, shown
from widelimit.model.arrays import Array, namespace
from widelimit.model.record import Record


class Correlation(Record):
    def profile(self, distance: Array) -> Array:
        """The correlation at a distance that is measured in lengthscales."""
        raise NotImplementedError


class Independent(Correlation):
    """Uncorrelated weights: the usual prior."""

    type = "independent"

    def profile(self, distance: Array) -> Array:
        return namespace(distance).astype(distance == 0, distance.dtype)


class MeanPool(Correlation):
    """Equal weights: the layer averages over its patch, then mixes the channels."""

    type = "mean_pool"

    def profile(self, distance: Array) -> Array:
        return namespace(distance).ones_like(distance)


@dataclass(frozen=True, repr=False)
class Decaying(Correlation):
    lengthscale: float

    def __post_init__(self) -> None:
        self._normalise(lengthscale=real_number("lengthscale", self.lengthscale, above=0))


class Exponential(Decaying):
    """exp(-d / lengthscale)."""

    type = "exponential"

    def profile(self, distance: Array) -> Array:
        return namespace(distance).exp(-distance)


class RBF(Decaying):
    """exp(-d^2 / (2 lengthscale^2))."""

    type = "rbf"

    def profile(self, distance: Array) -> Array:
        return namespace(distance).exp(-(distance**2) / 2)


@dataclass(frozen=True, repr=False)
class Matern(Decaying):
    """The Matérn correlation of smoothness `nu` (0.5, 1.5 or 2.5), a function of sqrt(2 nu) d / lengthscale."""

    type = "matern"
    _: KW_ONLY
    nu: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nu not in (0.5, 1.5, 2.5):
            raise InputError(f"nu: expected 0.5, 1.5 or 2.5, got {shown(self.nu)}")
        self._normalise(nu=float(self.nu))

    def profile(self, distance: Array) -> Array:
        r = math.sqrt(2 * self.nu) * distance
        polynomial = 1 if self.nu == 0.5 else 1 + r if self.nu == 1.5 else 1 + r + r**2 / 3
        return polynomial * namespace(r).exp(-r)


CORRELATIONS = (Independent, MeanPool, Exponential, Matern, RBF)
