"""Layers that hold other layers."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import field
from typing import Any, ClassVar

import numpy as np

from widelimit.errors import InputError, real_number, shown
from widelimit.model.layers.base import (
    Law,
    Layer,
    Site,
    chain_law,
    chain_steps,
    layer_tuple,
    output_shape,
    require_alike,
)
from widelimit.model.layers.resizing import Resize
from widelimit.model.record import built_in, record
from widelimit.model.shapes import Shape, shape_text
from widelimit.model.steps import Add, Gate, Join, Steps

Branch = Layer | Sequence[Layer]


def _branch_steps(layer: Layer, site: Site) -> dict[str, Steps]:
    return {name: chain_steps(layers, site.within(name)) for name, layers in layer.chains.items()}


def _side_by_side(branches: dict[str, Steps], site: Site) -> tuple[Shape, dict[str, Steps]]:
    """The shape that all the branches give, and their steps."""
    shapes = {name: output_shape(steps, site.spatial) for name, steps in branches.items()}
    first, *others = shapes
    for other in others:
        if shapes[other] != shapes[first]:
            raise InputError(
                f"{site.path}: the {first}'s output is {shape_text(shapes[first])} but the {other}'s is "
                f"{shape_text(shapes[other])}; give both the same stride and padding"
            )
    return shapes[first], branches


def _branch_laws(layer: Layer, path: str, law: Law) -> dict[str, Law]:
    """What every branch reads is the own of none of them."""
    return {name: chain_law(layers, f"{path}.{name}", law & ~Law.OWN) for name, layers in layer.chains.items()}


def _seen_from_outside(branch: Law, law: Law) -> Law:
    """There, what a branch hands on of an input with that `law` is as much its own as that was."""
    return branch | (law & (Law.OWN if Law.CENTRED in branch else Law.INDEPENDENT))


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
        return (Add(site.path, *_side_by_side(_branch_steps(self, site), site)),)

    def output_law(self, path: str, law: Law) -> Law:
        outputs = _branch_laws(self, path, law)
        correlated = [name for name, output in outputs.items() if Law.UNCORRELATED not in output]
        if len(correlated) > 1:
            raise InputError(
                f"{path}.{correlated[0]}: it must end in a Conv or Dense, perhaps pooled, to be uncorrelated with "
                f"the {correlated[1]}"
            )
        return functools.reduce(operator.and_, (_seen_from_outside(output, law) for output in outputs.values()))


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
        shares = tuple((widths / widths.sum()).tolist())
        return (Join(site.path, *_side_by_side(_branch_steps(self, site), site), shares),)

    def output_law(self, path: str, law: Law) -> Law:
        _branch_laws(self, path, law)
        return Law.ANY


@built_in
@record
class Product(Layer):
    """The product of branches, value by value, as in a gated linear unit. Their kernels multiply.

    All branches but one must pass through a random layer of their own, with no shortcut around it. A branch with one
    position along an axis, or with no axes, is repeated to fit the others, as the gate of squeeze-and-excitation is.
    The output is not Gaussian, so a `Conv` or `Dense` must come before the next activation.

    Args:
        *branches: Each a list of layers. An empty one hands on the input.

    >>> import widelimit as wl
    >>> gated = wl.Product([wl.Dense(weight_var=3.0)], [wl.Dense(), wl.ReLU()])
    >>> wl.kernel(wl.Network(gated, wl.Dense()), [[1.0]]).round(6)
    array([[1.5]])
    """

    type = "product"
    nested: ClassVar = {"branches": Layer}
    variadic = "branches"
    branches: Sequence[Sequence[Layer]]

    def __init__(self, *branches: Branch) -> None:
        self._normalise(branches=_checked_branches(branches))

    def to_steps(self, site: Site) -> Steps:
        branches = _branch_steps(self, site)
        shapes = {name: output_shape(steps, site.spatial) for name, steps in branches.items()}
        axes = max(map(len, shapes.values()))
        whole = tuple(map(max, zip(*(shape for shape in shapes.values() if len(shape) == axes))))
        repeated = []
        for name, shape in shapes.items():
            if shape != whole and len(shape) in (0, axes) and all(own in (1, full) for own, full in zip(shape, whole)):
                branches[name] += Resize(whole).to_steps(site._replace(spatial=shape))
                repeated.append(name)
        return (Gate(site.path, *_side_by_side(branches, site), tuple(repeated)),)

    def output_law(self, path: str, law: Law) -> Law:
        outputs = _branch_laws(self, path, law)
        for name, output in outputs.items():
            require_alike(f"{path}.{name}", "a factor of a Product", output)
        dependent = [name for name, output in outputs.items() if Law.INDEPENDENT not in output]
        if len(dependent) > 1:
            raise InputError(
                f"{path}.{dependent[0]}: it must pass through a Conv or Dense of its own, with no shortcut around "
                f"that, to be independent of the {dependent[1]}"
            )
        factors = [_seen_from_outside(output, law) for output in outputs.values()]
        of_any = functools.reduce(operator.or_, factors) & (Law.CENTRED | Law.UNCORRELATED)
        return of_any | functools.reduce(operator.and_, factors) & (Law.ALIKE | Law.INDEPENDENT)
