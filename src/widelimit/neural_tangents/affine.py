"""The leaf of `Dense` and the convolutions. Its parameters have the shapes and scales of neural-tangents' own."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from widelimit.errors import InputError, shown
from widelimit.model.arrays import Array, common_namespace, is_traced, like, namespace
from widelimit.model.layers.convolution import Conv, ConvLocal, ConvTranspose
from widelimit.model.prior import Stationary
from widelimit.model.shapes import Shape
from widelimit.model.steps import Convolve
from widelimit.neural_tangents.layouts import Axes, Dims, Flow, permuted, unpermuted
from widelimit.neural_tangents.leaves import mask_after, steps_at
from widelimit.neural_tangents.moments import Moments
from widelimit.neural_tangents.nodes import At, Leaf, Masked
from widelimit.neural_tangents.refusals import NoNetwork


def variances(**deviations: Any) -> tuple[dict[str, float], dict[str, Array]]:
    """A layer's fields, where 1 stands in for what JAX traces; and the traced ones."""
    traced = {name: each**2 for name, each in deviations.items() if is_traced(each)}
    return {name: 1.0 if name in traced else each**2 for name, each in deviations.items()}, traced


@dataclass(eq=False)
class Affine(Leaf):
    kind: type | None  # None for a dense one
    geometry: dict[str, Any]
    channels: int
    weight_std: Any
    bias_std: Any  # None for no bias
    is_standard: bool
    widening: Sequence[int]  # of its input and its output, in the standard parameterisation
    axes: Axes
    # Where the filter and the output have the axes of the usual layouts, (*spatial, inputs, outputs) for the first.
    filter_order: tuple[int, ...] | None = None
    output_order: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        self._unit = self.kind(**self.geometry) if self.kind else Conv(1)  # whose Sigma adds up to 1

    def _step(self, shape: Shape, place: str) -> Convolve:
        """For a shape in the usual layout."""
        (step,) = steps_at(self._unit, shape[1:-1], place)
        assert isinstance(step, Convolve)
        return step

    def _outward(self, x: Any) -> Any:
        return unpermuted(x, self.output_order) if self.output_order else self.axes.outward(x)

    def _shapes(self, step: Convolve, inputs: int) -> tuple[Dims, Dims]:
        """Of the weights and of the bias."""
        outputs = self.channels * self.widening[1]
        if step.local:
            weights, bias = (*step.spatial, inputs * step.window.offsets, outputs), (1, *step.spatial, outputs)
        else:
            weights = (*(step.window.size if self.kind else ()), inputs, outputs)
            bias = (*[1] * (1 + len(step.spatial)), outputs)
        return unpermuted(Dims(weights), self.filter_order or ()), self._outward(Dims(bias))

    def _correlated(self, step: Convolve, weights: Array) -> Array:
        """From standard normal values in the usual layout, to those of covariance offsets * Sigma / weight_var."""
        offsets = step.window.offsets
        if isinstance(step.prior, Stationary) and step.prior.independent:
            return weights
        root = math.sqrt(offsets) * np.pad(step.prior.root, ((0, 0), (0, offsets - step.prior.root.shape[1])))
        by_offset = weights.reshape(-1, offsets, weights.shape[-1]) if step.local else weights.reshape(offsets, -1)
        return (like(root, weights) @ by_offset).reshape(weights.shape)

    def init(self, shape: Any, at: At) -> tuple[Dims, Any]:
        assert at.seed
        shape = self.axes.inward(shape)
        step = self._step(shape, at.place)
        weights, bias = (seed.normal(each) for seed, each in zip(at.seed.split(2), self._shapes(step, shape[-1])))
        if self.is_standard:
            order = self.filter_order or ()
            scale = self.weight_std * math.sqrt(self.widening[0] / (shape[-1] * step.window.offsets))
            weights = scale * unpermuted(self._correlated(step, permuted(weights, order)), order)
            bias = bias if self.bias_std is None else self.bias_std * bias
        output = self._outward(Dims((shape[0], *step.spatial, self.channels * self.widening[1])))
        return output, (weights, None if self.bias_std is None else bias)

    def apply(self, x: Any, at: At) -> Masked:
        usual = self.axes.inward(x.values)
        step, params = self._step(usual.shape, at.place), at.params
        expected = self._shapes(step, usual.shape[-1])[0]
        order = self.filter_order or ()
        found = np.shape(params[0]) if isinstance(params, list | tuple) and len(params) == 2 else ()
        if len(found) != len(expected) or permuted(Dims(found), order)[:-1] != permuted(expected, order)[:-1]:
            raise InputError(
                f"{at.place}: an input of shape {x.values.shape} needs params (W, b) with W of shape {expected}, got "
                f"{shown(params)}; call init_fn with that input's shape"
            )
        weights = permuted(common_namespace(params[0]).asarray(params[0]), order)
        if self.is_standard:
            scale, bias_scale = 1 / math.sqrt(self.widening[0]), 1.0
        else:
            weights = self._correlated(step, weights)
            scale, bias_scale = self.weight_std / math.sqrt(usual.shape[-1] * step.window.offsets), self.bias_std
        values = self._outward(scale * self._convolved(step, usual, weights))
        if params[1] is not None and bias_scale is not None:
            values = values + bias_scale * common_namespace(params[1]).asarray(params[1])
        return x.then(values, lambda visible: self._outward(mask_after((step,), self.axes.inward(visible))))

    def _convolved(self, step: Convolve, x: Array, weights: Array) -> Array:
        """All in the usual layouts. The patches lie side by side, so that it is one product of matrices."""
        if not self.kind:
            return x @ weights
        patches = [x]
        for place, axis in enumerate(step.window.axes, 1 - x.ndim):
            patches = [shifted for each in patches for shifted in axis.shifted(each, place)]
        if self.kind is ConvTranspose:  # neural-tangents does not mirror its filter
            patches.reverse()
        xp = namespace(x)
        if step.local:
            by_position = xp.moveaxis(xp.stack(patches, axis=-1).reshape(len(x), *step.spatial, -1), 0, -2)
            return xp.moveaxis(by_position @ weights, -2, 0)
        return xp.concat(patches, axis=-1) @ weights.reshape(-1, weights.shape[-1])

    @property
    def _permutes_positions(self) -> bool:
        return list(spatial := (self.output_order or ())[1:-1]) != sorted(spatial)

    def translate(self, flow: Any, at: At) -> Flow:
        if self._permutes_positions:
            raise NoNetwork(at.place, "its dimension_numbers change the order of the spatial axes")
        flow.require(self.axes, at.place)
        value = flow.value
        options: dict[str, Any]
        options, traced = variances(
            weight_var=self.weight_std, bias_var=0.0 if self.bias_std is None else self.bias_std
        )
        if self.is_standard:
            options["fan_in"] = value.channels / self.widening[0] * math.prod(self.geometry.get("size", ()))
            if self.bias_std is not None and (traced or not options["bias_var"]):
                options["trains_bias"] = True
        channels = self.channels * self.widening[1]
        if self.kind is None:
            flow = Flow(value.dense(at.place, options, channels), flow.axes, flow.is_reversed)
        else:
            value, is_local = (
                value.random(at.place, self.kind(**options, **self.geometry), channels),
                self.kind is ConvLocal,
            )
            axes = Axes(self.output_order[0], self.output_order[-1]) if self.output_order else flow.axes
            flow = Flow(value, axes, is_reversed=flow.is_reversed == is_local, is_diagonal=is_local)
        at.traced[id(flow.value.layer)] = traced
        return flow

    def carry(self, moments: Any, at: At) -> Moments:
        if not self._permutes_positions:
            return super().carry(moments, at)
        assert self.output_order
        in_order = dataclasses.replace(self, output_order=tuple(range(len(self.output_order)))).carry(moments, at)
        axes = Axes(self.output_order[0], self.output_order[-1])
        return in_order.mapped(lambda _, x: self._outward(x), axes, lambda _, x: self._outward(x))
