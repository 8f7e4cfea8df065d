"""The random layers."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import Tensor

from widelimit.errors import InputError
from widelimit.frontends.pytorch.operations.base import Rules
from widelimit.frontends.pytorch.traced import Traced, per_axis, shortest, window_geometry
from widelimit.model.layers.convolution import Conv, ConvTranspose
from widelimit.model.layers.scaling import Scale


class WeightRules(Rules):
    def linear(self, input: Traced, weight: Tensor, bias: Tensor | None = None) -> Traced:
        if not input.layout.endswith("c"):
            raise InputError(
                "it mixes the last axis, which holds positions and not channels; flatten first, or move the channels "
                "there, and give input_shape with no batch axis"
            )
        value = input.unpadded
        source = value.unflattened
        offsets = math.prod(source.spatial) if source else 1
        prior, factor = self.priors.prior(weight, bias, value.channels // offsets, offsets)
        output = value.dense(self.place, prior, len(weight))
        self.priors.note_layer(output, weight, bias)
        return self.by_channel(replace(input, value=output), Scale(factor))

    def matmul(self, input: Traced, other: Tensor) -> Traced:
        origin = self.priors.find(other)
        if not isinstance(input, Traced) or origin is None or other.ndim != 2:
            raise InputError("only the product of the features with a matrix of parameters is a layer here")
        weight = other.T
        self.priors.remember(weight, origin)
        return self.linear(input, weight)

    def conv(
        self,
        input: Traced,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Traced:
        size = tuple(weight.shape[2:])
        spans = [gap * (taps - 1) + 1 for taps, gap in zip(size, per_axis(dilation, input))]
        geometry = window_geometry(input, spans, stride, padding) | {"dilation": per_axis(dilation, input)}
        is_depthwise = groups > 1 and weight.shape[1] == 1
        if is_depthwise and len(weight) != groups:
            raise InputError("it gives each channel several depthwise filters, and only one is translated")
        kind = functools.partial(Conv, depthwise=is_depthwise, groups=1 if is_depthwise else groups)
        return self._convolved(kind, input, weight, bias, groups, geometry)

    def conv_transpose(
        self,
        input: Traced,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
    ) -> Traced:
        if groups != 1:
            raise InputError(f"a transposed convolution with groups={groups} is not translated")
        given = {"stride": stride, "padding": padding, "output_padding": output_padding, "dilation": dilation}
        geometry = {name: per_axis(each, input) for name, each in given.items()}
        return self._convolved(ConvTranspose, replace(input, value=input.unpadded), weight, bias, groups, geometry)

    def _convolved(self, kind: Callable, x: Traced, weight: Tensor, bias: Any, groups: int, geometry: dict) -> Traced:
        value = x.channels_first
        size = tuple(weight.shape[2:])
        if len(size) != len(value.spatial):
            raise InputError(f"it has {len(size)} spatial axes, and its input {len(value.spatial)}; check input_shape")
        prior, factor = self.priors.prior(weight, bias, value.channels // groups, math.prod(size))
        layer = kind(shortest(size), **{name: shortest(each) for name, each in geometry.items()}, **prior)
        output = value.random(self.place, layer, self.shape[1])
        self.priors.note_layer(output, weight, bias)
        return self.by_channel(Traced.plain(output), Scale(factor))
