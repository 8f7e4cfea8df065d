"""The nodes that are layers of widelimit. Their finite networks read the steps that those become."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, assert_never

import numpy as np

from widelimit.errors import InputError, shown
from widelimit.model.arrays import take
from widelimit.model.layers.base import Layer, Site, output_shape
from widelimit.model.layers.convolution import Conv, ConvLocal, ConvTranspose
from widelimit.model.layers.scaling import Dropout, LayerNorm
from widelimit.model.prior import Stationary
from widelimit.model.shapes import Shape
from widelimit.model.steps import (
    Activate,
    Add,
    Average,
    Convolve,
    Drop,
    Gate,
    Join,
    Multiply,
    Normalise,
    Resample,
    SequenceStep,
    Steps,
    Unroll,
)
from widelimit.neural_tangents.nodes import Flow, Leaf, Random
from widelimit.neural_tangents.refusals import UnsupportedError


def _steps(layers: Sequence[Layer], spatial: Shape, place: str) -> Steps:
    return tuple(step for layer in layers for step in layer.to_steps(Site(place, spatial, overrides={})))


def _through_steps(steps: Steps, x: np.ndarray) -> np.ndarray:
    values = x.reshape(len(x), -1, x.shape[-1]).mT
    for step in steps:
        match step:
            case Activate():
                values = step.apply(values, channel_axis=-2)
            case Average() | Resample() | Multiply() | Normalise():
                values = step.apply(values)
            case Convolve() | Unroll() | Drop() | Add() | Join() | Gate() | SequenceStep():
                raise AssertionError(f"{step.path}: this step has a node of its own")
            case _:
                assert_never(step)
    return values.mT.reshape(len(x), *output_shape(steps, x.shape[1:-1]), x.shape[-1])


class Fixed(Leaf):
    """A pooling, or an activation with its factors. `finite` takes the layers' place in the finite network."""

    def __init__(self, name: str, *layers: Layer, finite: Callable[[np.ndarray], np.ndarray] | None = None) -> None:
        super().__init__(name)
        self.layers = layers
        self.finite = finite

    def init(self, rng: Random, shape: Any, place: str) -> tuple[Any, Any]:
        spatial = shape[1:-1]
        return (shape[0], *output_shape(_steps(self.layers, spatial, place), spatial), shape[-1]), ()

    def apply(self, params: Any, x: Any, rng: Random | None, place: str) -> Any:
        steps = _steps(self.layers, x.shape[1:-1], place)
        return self.finite(x) if self.finite else _through_steps(steps, x)

    def translate(self, flow: Flow, place: str) -> Flow:
        value = flow.value
        for layer in self.layers:
            value = value.by_channel(place, layer)
        return Flow(value, flow.is_reversed)


@dataclass
class Normalisation(Leaf):
    axes: Sequence[int]
    eps: float

    def _over(self, spatial: Shape, place: str) -> Any:
        count = len(spatial) + 2
        axes = {axis + count if axis < 0 else axis for axis in self.axes}
        if count - 1 not in axes or not axes <= set(range(1, count)):
            raise UnsupportedError(
                f"{place}: axis={tuple(self.axes)} must hold the channels' axis, and otherwise only spatial ones of "
                f"an input with {count} axes"
            )
        if len(axes) == 1:
            return "channels"
        return "image" if len(axes) == count - 1 else [axis - 1 for axis in sorted(axes)[:-1]]

    def apply(self, params: Any, x: Any, rng: Random | None, place: str) -> Any:
        spatial = x.shape[1:-1]
        return _through_steps(_steps([LayerNorm(self._over(spatial, place), eps=self.eps)], spatial, place), x)

    def translate(self, flow: Flow, place: str) -> Flow:
        return flow._replace(value=flow.value.normalised(place, self._over(flow.value.spatial, place), self.eps))


@dataclass
class Masking(Leaf):
    kept: float

    def apply(self, params: Any, x: Any, rng: Random | None, place: str) -> Any:
        if rng is None:
            raise InputError(f"{place}: in mode='train' it needs a seed, as in apply_fn(params, x, rng=0)")
        return x * (rng.random(x.shape) < self.kept) / self.kept

    def translate(self, flow: Flow, place: str) -> Flow:
        return flow._replace(value=flow.value.by_channel(place, Dropout(1 - self.kept)))


@dataclass
class Affine(Leaf):
    """A layer with weights. Its parameters have the shapes and the scales that they have in neural-tangents."""

    kind: type | None  # None for a dense one
    options: dict[str, Any]
    channels: int
    has_bias: bool
    is_standard: bool
    widening: Sequence[int]  # of its input and its output, in the standard parameterisation

    def __post_init__(self) -> None:
        self.layer = self.kind(**self.options) if self.kind else Conv(1, **self.options)

    def _step(self, spatial: Shape, place: str) -> Convolve:
        (step,) = _steps([self.layer], spatial, place)
        assert isinstance(step, Convolve)
        return step

    def _shapes(self, step: Convolve, inputs: int) -> tuple[Shape, Shape]:
        """Of the weights and of the bias."""
        outputs = self.channels * self.widening[1]
        if step.local:
            return (*step.spatial, inputs * step.window.offsets, outputs), (1, *step.spatial, outputs)
        return (*(step.window.size if self.kind else ()), inputs, outputs), (*[1] * (1 + len(step.spatial)), outputs)

    def _with_prior(self, step: Convolve, weights: np.ndarray) -> np.ndarray:
        """From standard normal values to weights of covariance Sigma, in the same shape."""
        offsets = step.window.offsets
        if isinstance(step.prior, Stationary) and step.prior.independent:
            return weights * math.sqrt(step.prior.weight_var / offsets)
        root = np.pad(step.prior.root, ((0, 0), (0, offsets - step.prior.root.shape[1])))
        by_offset = weights.reshape(-1, offsets, weights.shape[-1]) if step.local else weights.reshape(offsets, -1)
        return (root @ by_offset).reshape(weights.shape)

    def init(self, rng: Random, shape: Any, place: str) -> tuple[Any, Any]:
        step = self._step(shape[1:-1], place)
        weights, bias = map(rng.standard_normal, self._shapes(step, shape[-1]))
        if self.is_standard:
            weights = self._with_prior(step, weights) * math.sqrt(self.widening[0] / shape[-1])
            bias *= math.sqrt(step.bias_var)
        return (shape[0], *step.spatial, bias.shape[-1]), (weights, bias if self.has_bias else None)

    def apply(self, params: Any, x: Any, rng: Random | None, place: str) -> Any:
        step = self._step(x.shape[1:-1], place)
        inputs = x.shape[-1]
        expected = self._shapes(step, inputs)[0]
        if not isinstance(params, list | tuple) or len(params) != 2 or np.shape(params[0]) != expected:
            raise InputError(
                f"{place}: an input of shape {x.shape} needs params (W, b) with W of shape {expected}, got "
                f"{shown(params)}; call init_fn with that input's shape"
            )
        weights = np.asarray(params[0])
        bias = 0.0 if params[1] is None else np.asarray(params[1])
        if self.is_standard:
            weights = weights / math.sqrt(self.widening[0])
        else:
            weights = self._with_prior(step, weights) / math.sqrt(inputs)
            bias = bias * math.sqrt(step.bias_var)

        values = x.reshape(len(x), -1, inputs)
        # neural-tangents does not mirror the filter of a transposed convolution.
        patches = step.window.patches[::-1] if self.kind is ConvTranspose else step.window.patches
        if step.local:
            filters = weights.reshape(step.positions, inputs, len(patches), -1).transpose(2, 0, 1, 3)
            total = sum(take(values, patch, -2).swapaxes(0, 1) @ each for patch, each in zip(patches, filters))
            total = np.swapaxes(total, 0, 1)
        else:
            filters = weights.reshape(len(patches), inputs, -1)
            total = sum(take(values, patch, -2) @ each for patch, each in zip(patches, filters))
        return np.reshape(total, (len(x), *step.spatial, -1)) + bias

    def translate(self, flow: Flow, place: str) -> Flow:
        value = flow.value
        options = self.options
        if self.is_standard:
            options = options | {"fan_in": value.channels * math.prod(options.get("size", ()))}
            if self.has_bias and not options["bias_var"]:
                options["trains_bias"] = True
        if self.kind is None:
            return Flow(value.dense(place, options, self.channels, self.widening[1]), flow.is_reversed)
        value = value.random(place, self.kind(**options), self.channels, self.widening[1])
        is_local = self.kind is ConvLocal
        return Flow(value, is_reversed=flow.is_reversed == is_local, is_diagonal=is_local)
