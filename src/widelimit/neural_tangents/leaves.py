"""The leaves without parameters. Their finite networks read the steps of the layers that they become."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from widelimit.errors import InputError
from widelimit.model.arrays import Array, namespace
from widelimit.model.items import visible_after
from widelimit.model.layers.base import Layer, Site, chain_steps, output_shape
from widelimit.model.layers.pooling import GlobalAvgPool
from widelimit.model.layers.scaling import Dropout
from widelimit.model.shapes import Shape
from widelimit.model.steps import Activate, Average, Multiply, Steps
from widelimit.neural_tangents.layouts import Axes, Dims, Flow
from widelimit.neural_tangents.nodes import At, Leaf, Masked
from widelimit.neural_tangents.refusals import UnsupportedError


def steps_at(layer: Layer, spatial: Shape, place: str) -> Steps:
    return layer.to_steps(Site(place, tuple(spatial), overrides={}))


def visible_positions(visible: Array) -> Array:
    """(n, positions), from the usual layout. A position is masked if all its channels are."""
    return namespace(visible).max(visible, axis=-1).reshape(len(visible), -1)


def mask_after(steps: Steps, visible: Array) -> Array:
    """In the usual layout, with one channel."""
    return visible_after(steps, visible_positions(visible), {}).reshape(len(visible), *steps[-1].spatial, 1)


@dataclass(eq=False)
class Nonlinear(Leaf):
    """An activation with its factors. `finite` takes the layers' place in the finite network."""

    layers: Sequence[Layer]
    finite: Callable[[Array], Array] | None = None

    def apply(self, x: Any, at: At) -> Masked:
        values = x.values
        for step in () if self.finite else chain_steps(self.layers, Site(at.place, (), overrides={})):
            assert isinstance(step, Activate | Multiply)
            values = step.apply(values, channel_axis=-1) if isinstance(step, Activate) else step.factor * values
        return x.then(self.finite(values) if self.finite else values)

    def translate(self, flow: Any, at: At) -> Flow:
        value = flow.value
        for layer in self.layers:
            value = value.by_channel(at.place, layer)
        return Flow(value, flow.axes, flow.is_reversed)


@dataclass(eq=False)
class Pool(Leaf):
    layer: Layer
    axes: Axes

    def _axes_after(self, count: int, spatial: Shape) -> Axes:
        batch, *_, channel = self.axes.order(count)
        return self.axes if spatial else Axes(int(batch > channel), int(batch < channel))

    def init(self, shape: Any, at: At) -> tuple[Dims, Any]:
        items, *before, channels = self.axes.inward(shape)
        spatial = output_shape(steps_at(self.layer, tuple(before), at.place), tuple(before))
        return self._axes_after(len(shape), spatial).outward(Dims((items, *spatial, channels))), ()

    def apply(self, x: Any, at: At) -> Masked:
        usual = self.axes.inward(x.values)
        steps = steps_at(self.layer, usual.shape[1:-1], at.place)
        values = usual.reshape(len(usual), -1, usual.shape[-1])
        for step in steps:
            assert isinstance(step, Average | Multiply)
            values = step.apply(values, axis=-2) if isinstance(step, Average) else step.apply(values.mT).mT
        if x.visible is not None and isinstance(self.layer, GlobalAvgPool):
            share = visible_positions(self.axes.inward(x.visible)).mean(-1)
            values = values / (share + (share == 0))[:, None, None]
        axes = self._axes_after(usual.ndim, steps[-1].spatial)
        values = axes.outward(values.reshape(len(usual), *steps[-1].spatial, -1))
        return x.then(values, lambda visible: axes.outward(mask_after(steps, self.axes.inward(visible))))

    def translate(self, flow: Any, at: At) -> Flow:
        flow.require(self.axes, at.place)
        value = flow.value.by_channel(at.place, self.layer) if flow.value.spatial else flow.value
        return Flow(value, self._axes_after(len(flow.order), value.spatial), flow.is_reversed)


@dataclass(eq=False)
class Flattening(Leaf):
    batch_axis: int
    after: Axes

    def expected_axes(self) -> Axes:
        return Axes(self.batch_axis, -1 if self.batch_axis == 0 else 0)

    def init(self, shape: Any, at: At) -> tuple[Dims, Any]:
        others = list(shape)
        items = others.pop(self.batch_axis)
        return self.after.outward(Dims((items, math.prod(others)))), ()

    def apply(self, x: Any, at: At) -> Masked:
        def flat(values: Array) -> Array:
            by_item = namespace(values).moveaxis(values, self.batch_axis, 0)
            return self.after.outward(by_item.reshape(len(by_item), -1))

        return x.then(flat(x.values), flat)

    def translate(self, flow: Any, at: At) -> Flow:
        flow.require(Axes(self.batch_axis, flow.axes.channel), at.place)
        return Flow(flow.value.flattened(at.place), self.after)


@dataclass(eq=False)
class Normalisation(Leaf):
    over: Sequence[int]
    eps: float
    axes: Axes

    def _over(self, count: int, place: str) -> tuple[int, ...]:
        if not all(-count <= axis < count for axis in self.over):
            raise InputError(f"{place}: axis={tuple(self.over)} names one that an input with {count} axes lacks")
        return tuple(sorted({axis % count for axis in self.over}))

    def apply(self, x: Any, at: At) -> Masked:
        xp, axes = namespace(x.values), self._over(x.values.ndim, at.place)
        share = 1.0 if x.visible is None else xp.mean(x.visible, axis=axes, keepdims=True)

        def mean(values: Array) -> Array:
            return xp.mean(values, axis=axes, keepdims=True) / (share + (share == 0))

        centred = x.then(x.values - mean(x.values)).values
        total = mean(centred**2) + self.eps
        return x.then(centred / xp.sqrt(total + (total == 0)))

    def translate(self, flow: Any, at: At) -> Flow:
        flow.require(self.axes, at.place)
        batch, *spatial, channel = flow.order
        axes = self._over(len(flow.order), at.place)
        if channel not in axes or batch in axes:
            raise UnsupportedError(f"{at.place}: axis={tuple(self.over)} must hold the channels' axis, not the items'")
        pooled = [index for index, axis in enumerate(spatial) if axis in axes]
        over = "channels" if not pooled else "image" if len(pooled) == len(spatial) else pooled
        return dataclasses.replace(flow, value=flow.value.normalised(at.place, over, self.eps))


@dataclass(eq=False)
class Dropping(Leaf):
    kept: float

    def apply(self, x: Any, at: At) -> Masked:
        if at.seed is None:
            raise InputError(f"{at.place}: in mode='train' it needs a seed, as in apply_fn(params, x, rng=0)")
        return x.then(x.values * (at.seed.uniform(x.values.shape) < self.kept) / self.kept)

    def translate(self, flow: Any, at: At) -> Flow:
        return dataclasses.replace(flow, value=flow.value.by_channel(at.place, Dropout(1 - self.kept)))
