"""An activation as a layer."""

from widelimit.errors import InputError
from widelimit.model.layers.base import Law, Layer, Site
from widelimit.model.nonlinearity import Nonlinearity
from widelimit.model.steps import Activate, Steps


class Pointwise(Nonlinearity, Layer):
    """The base of every activation. A subclass defines `__call__`, and what else it knows in closed form."""

    def to_steps(self, site: Site) -> Steps:
        return (Activate(site.path, site.spatial, self),)

    def output_law(self, path: str, law: Law) -> Law:
        if law < Law.GAUSSIAN:
            raise InputError(
                f"{path}: {self.name} needs a Gaussian input, and gets the images or another activation's "
                "output, perhaps through pooling or a shortcut; put a Conv or Dense before it"
            )
        return Law.ANY
