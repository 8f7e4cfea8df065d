"""Layers that hold other layers."""

from collections.abc import Sequence
from typing import ClassVar

from widelimit.errors import InputError
from widelimit.model.layers.base import Law, Layer, Site, chain_law, chain_steps, layer_tuple, output_shape
from widelimit.model.record import built_in, record
from widelimit.model.shapes import shape_text
from widelimit.model.steps import Add, Steps


class Merge(Layer):
    """The sum of its `branches`, of which there may be any number."""

    def to_steps(self, site: Site) -> Steps:
        branches = {name: chain_steps(layers, site.within(name)) for name, layers in self.branches.items()}
        shapes = {name: output_shape(steps, site.spatial) for name, steps in branches.items()}
        first, *others = shapes
        for other in others:
            if shapes[other] != shapes[first]:
                raise InputError(
                    f"{site.path}: the {first}'s output is {shape_text(shapes[first])} but the {other}'s is "
                    f"{shape_text(shapes[other])}; give both the same stride and padding"
                )
        return (Add(site.path, shapes[first], branches),)

    def output_law(self, path: str, law: Law) -> Law:
        shared = min(law, Law.GAUSSIAN)  # what every branch reads is fresh to none of them
        outputs = {name: chain_law(layers, f"{path}.{name}", shared) for name, layers in self.branches.items()}
        correlated = [name for name, output in outputs.items() if output < Law.FRESH]
        if len(correlated) > 1:
            raise InputError(
                f"{path}.{correlated[0]}: it must end in a Conv or Dense, perhaps pooled, to be uncorrelated with "
                f"the {correlated[1]}"
            )
        weakest = min(outputs.values())
        # A branch that is Gaussian but not fresh hands on the input, so the sum is as fresh as that was.
        return law if weakest is Law.GAUSSIAN else weakest


@built_in
@record
class Residual(Merge):
    """body(x) + shortcut(x). Both must give the same spatial shape, and one must end in a random layer.

    Args:
        body: A list of layers.
        shortcut: A list of layers. By default there are none, so the input is added as it is.

    >>> import widelimit as wl
    >>> block = wl.Residual([wl.ReLU(), wl.Dense(weight_var=2.0)])
    >>> wl.kernel(wl.Network(wl.Dense(), block), [[1.0]]).round(6)
    array([[2.]])
    """

    type = "residual"
    nested: ClassVar = {"body": Layer, "shortcut": Layer}
    body: Sequence[Layer]
    shortcut: Sequence[Layer] = ()

    def __post_init__(self) -> None:
        self._normalise(body=layer_tuple("body", self.body), shortcut=layer_tuple("shortcut", self.shortcut))
