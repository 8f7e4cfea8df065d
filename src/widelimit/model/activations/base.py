"""An activation as a layer."""

from dataclasses import KW_ONLY

from widelimit.errors import checked_factor
from widelimit.model.arrays import Array
from widelimit.model.layers.base import Law, Layer, Site, require_gaussian
from widelimit.model.nonlinearity import Nonlinearity
from widelimit.model.record import record
from widelimit.model.steps import Activate, Steps


class Pointwise(Nonlinearity, Layer):
    """The base of every activation. A subclass defines `__call__`, and what else it knows in closed form."""

    def to_steps(self, site: Site) -> Steps:
        return (Activate(site.path, site.spatial, self),)

    def output_law(self, path: str, law: Law) -> Law:
        require_gaussian(path, self.name, law)
        return law & (Law.ALIKE | Law.INDEPENDENT)


@record
class Stretched(Pointwise):
    """An activation with a factor outside it and one inside."""

    _: KW_ONLY
    amplitude: float = 1.0
    rate: float = 1.0

    def __post_init__(self) -> None:
        self._normalise(amplitude=checked_factor("amplitude", self.amplitude), rate=checked_factor("rate", self.rate))

    def _scaled(self, k: Array, v1: Array, v2: Array) -> tuple[Array, Array, Array]:
        """Those of rate times the input."""
        return self.rate**2 * k, self.rate**2 * v1, self.rate**2 * v2
