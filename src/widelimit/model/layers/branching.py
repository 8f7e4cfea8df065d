"""Layers that hold other layers."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any, ClassVar

import numpy as np

from widelimit.errors import InputError, real_number, shown
from widelimit.model.layers.base import Law, Layer, Site, chain_law, chain_steps, layer_tuple, output_shape
from widelimit.model.record import built_in, record
from widelimit.model.shapes import Shape, shape_text
from widelimit.model.steps import Add, Join, Steps

Branch = Layer | Sequence[Layer]


def _side_by_side(layer: Layer, site: Site) -> tuple[Shape, dict[str, Steps]]:
    """The shape that all its branches give, and their steps."""
    branches = {name: chain_steps(layers, site.within(name)) for name, layers in layer.chains.items()}
    shapes = {name: output_shape(steps, site.spatial) for name, steps in branches.items()}
    first, *others = shapes
    for other in others:
        if shapes[other] != shapes[first]:
            raise InputError(
                f"{site.path}: the {first}'s output is {shape_text(shapes[first])} but the {other}'s is "
                f"{shape_text(shapes[other])}; give both the same stride and padding"
            )
    return shapes[first], branches


def _checked_branches(branches: Sequence[Branch]) -> tuple[tuple[Layer, ...], ...]:
    if len(branches) < 2:
        raise InputError(
            f"branches: expected two or more, each a list of layers and an argument of its own, got {shown(branches)}"
        )
    lists = ([each] if isinstance(each, Layer) else each for each in branches)
    return tuple(layer_tuple(f"branches[{index}]", each) for index, each in enumerate(lists))


class Merge(Layer):
    """The sum of its `chains`, of which there may be any number."""

    def to_steps(self, site: Site) -> Steps:
        return (Add(site.path, *_side_by_side(self, site)),)

    def output_law(self, path: str, law: Law) -> Law:
        shared = min(law, Law.GAUSSIAN)  # what every branch reads is fresh to none of them
        outputs = {name: chain_law(layers, f"{path}.{name}", shared) for name, layers in self.chains.items()}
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


@built_in
@record
class Sum(Merge):
    """The sum of any number of branches. All must give one spatial shape, and all but one end in a random layer.

    Args:
        *branches: Each a list of layers. An empty one hands on the input.

    >>> import widelimit as wl
    >>> block = wl.Sum([], [wl.Dense()], [wl.ReLU(), wl.Dense(weight_var=2.0)])
    >>> wl.kernel(wl.Network(wl.Dense(), block), [[1.0]]).round(6)
    array([[3.]])
    """

    type = "sum"
    nested: ClassVar = {"branches": Layer}
    variadic = "branches"
    branches: Sequence[Sequence[Layer]]

    def __init__(self, *branches: Branch) -> None:
        self._normalise(branches=_checked_branches(branches))


@built_in
@record
class Concat(Layer):
    """The branches' channels side by side. Its kernel is the mean of theirs, weighted by their widths.

    The channels then differ in law, so an activation goes at the end of each branch, and not after the `Concat`.

    Args:
        *branches: Each a list of layers. An empty one hands on the input. All must give one spatial shape.
        widths: One for each branch, equal by default. Only their ratios matter.

    >>> import widelimit as wl
    >>> block = wl.Concat([], [wl.Dense(weight_var=5.0)], widths=(3, 1))
    >>> wl.kernel(wl.Network(block, wl.Dense()), [[1.0]])
    array([[2.]])
    """

    type = "concat"
    nested: ClassVar = {"branches": Layer}
    variadic = "branches"
    branches: Sequence[Sequence[Layer]]
    widths: Sequence[float] | None = field(default=None, kw_only=True)

    def __init__(self, *branches: Branch, widths: Any = None) -> None:
        self._normalise(branches=_checked_branches(branches), widths=None)
        if widths is None:
            return
        if not isinstance(widths, list | tuple | np.ndarray) or np.shape(np.array(widths, object)) != (len(branches),):
            raise InputError(f"widths: expected {len(branches)} numbers, one for each branch, got {shown(widths)}")
        self._normalise(widths=tuple(real_number("widths", width, above=0) for width in widths))

    def to_steps(self, site: Site) -> Steps:
        widths = np.ones(len(self.branches)) if self.widths is None else np.divide(self.widths, max(self.widths))
        return (Join(site.path, *_side_by_side(self, site), shares=tuple((widths / widths.sum()).tolist())),)

    def output_law(self, path: str, law: Law) -> Law:
        for name, layers in self.chains.items():
            chain_law(layers, f"{path}.{name}", law)
        return Law.ANY
