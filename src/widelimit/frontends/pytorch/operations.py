"""What each of PyTorch's operations does to a `Value`. The methods have the signatures of PyTorch's functions."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from widelimit.errors import InputError
from widelimit.frontends.pytorch.priors import Priors
from widelimit.frontends.pytorch.traced import Traced, per_axis, shortest, window_geometry
from widelimit.frontends.values import concatenated, summed
from widelimit.model.activations import Pointwise
from widelimit.model.activations.smooth import Sigmoid
from widelimit.model.activations.soft import SiLU
from widelimit.model.layers.base import Layer
from widelimit.model.layers.convolution import Conv, ConvTranspose
from widelimit.model.layers.pooling import AvgPool, GlobalAvgPool, GlobalSumPool, SumPool
from widelimit.model.layers.scaling import Dropout, Scale

# The operations that share a rule with another.
SYNONYMS = {
    **dict.fromkeys(["conv1d", "conv2d", "conv3d"], "conv"),
    **dict.fromkeys(["conv_transpose1d", "conv_transpose2d", "conv_transpose3d"], "conv_transpose"),
    **dict.fromkeys(["avg_pool1d", "avg_pool2d", "avg_pool3d"], "avg_pool"),
    **dict.fromkeys(["adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d"], "adaptive_avg_pool"),
    **dict.fromkeys(["dropout1d", "dropout2d", "dropout3d"], "channel_dropout"),
    **dict.fromkeys(["view", "view_as", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze"], "reshape"),
    **dict.fromkeys(["clone", "contiguous", "float", "double", "to", "type", "type_as"], "copy"),
    **dict.fromkeys(["concat", "concatenate"], "cat"),
    **dict.fromkeys(["truediv", "divide"], "div"),
    "mm": "matmul",
}


def number(value: Any) -> float | None:
    """Of a constant factor, and None for anything else."""
    if torch.is_tensor(value) and value.numel() == 1 and not value.requires_grad:
        return value.item()
    return float(value) if isinstance(value, numbers.Real) else None


class Operations:
    """For one call. `shape` is that of its result."""

    def __init__(self, place: str, shape: tuple[int, ...], priors: Priors) -> None:
        self._place = place
        self._shape = shape
        self._priors = priors

    def by_channel(self, x: Traced, *layers: Layer) -> Traced:
        value = x.unpadded
        for layer in layers:
            if isinstance(layer, Pointwise):
                self._priors.non_normal.activate(value, layer)
            value = value if layer == Scale(1) else value.by_channel(self._place, layer)
        return replace(x, value=value)

    # Random layers.

    def linear(self, input: Traced, weight: Tensor, bias: Tensor | None = None) -> Traced:
        if not input.layout.endswith("c"):
            raise InputError(
                "it mixes the last axis, which holds positions, since input_shape is (channels, *spatial) with no "
                "batch axis; flatten first, or take the features first and transpose them in the module"
            )
        value = input.unpadded
        source = value.unflattened
        offsets = math.prod(source.spatial) if source else 1
        prior, factor = self._priors.prior(weight, bias, value.channels // offsets, offsets)
        output = value.dense(self._place, prior, len(weight))
        self._priors.note_laws(output, weight, bias)
        return self.by_channel(replace(input, value=output), Scale(factor))

    def matmul(self, input: Traced, other: Tensor) -> Traced:
        origin = self._priors.find(other)
        if not isinstance(input, Traced) or origin is None or other.ndim != 2:
            raise InputError("only the product of the features with a matrix of parameters is a layer here")
        weight = other.T
        self._priors.remember(weight, origin)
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
        return self._convolved(Conv, input, weight, bias, groups, geometry)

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
        given = {"stride": stride, "padding": padding, "output_padding": output_padding, "dilation": dilation}
        geometry = {name: per_axis(each, input) for name, each in given.items()}
        return self._convolved(ConvTranspose, replace(input, value=input.unpadded), weight, bias, groups, geometry)

    def _convolved(self, kind: type, x: Traced, weight: Tensor, bias: Any, groups: int, geometry: dict) -> Traced:
        if groups != 1:
            raise InputError(f"a convolution with groups={groups} does not mix all its channels")
        value = x.channels_first
        size = tuple(weight.shape[2:])
        if len(size) != len(value.spatial):
            raise InputError(f"it has {len(size)} spatial axes, and its input {len(value.spatial)}; check input_shape")
        prior, factor = self._priors.prior(weight, bias, value.channels, math.prod(size))
        layer = kind(shortest(size), **{name: shortest(each) for name, each in geometry.items()}, **prior)
        output = value.random(self._place, layer, self._shape[1])
        self._priors.note_laws(output, weight, bias)
        return self.by_channel(Traced.plain(output), Scale(factor))

    # Pooling.

    def pad(self, input: Traced, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Traced:
        axes = len(input.channels_first.spatial)
        if mode not in ("constant", "circular") or value or len(pad) > 2 * axes or min(pad) < 0:
            raise InputError("only zeros and circular padding along the spatial axes are translated")
        cells = [*pad, *[0] * (2 * axes - len(pad))]
        padding = tuple(zip(cells[::2], cells[1::2]))[::-1] if any(pad) else ()
        return Traced(input.unpadded, input.layout, padding, "circular" if mode == "circular" and padding else "zeros")

    def avg_pool(
        self,
        input: Traced,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Traced:
        size = per_axis(kernel_size, input)
        normalises_edges = not count_include_pad and not divisor_override and any(per_axis(padding, input))
        if normalises_edges and input.padding:  # which counts, unlike the pool's own, and so becomes part of the image
            input = self.avg_pool(input, 1)
        geometry = {
            name: shortest(each) for name, each in window_geometry(input, size, stride or size, padding).items()
        }
        layers: list[Layer]
        if divisor_override:
            layers = [SumPool(shortest(size), **geometry), Scale(1 / divisor_override)]
        else:
            layers = [AvgPool(shortest(size), normalise_edges=normalises_edges, **geometry)]
        return self.by_channel(Traced.plain(input.channels_first), *layers)

    def adaptive_avg_pool(self, input: Traced, output_size: Any) -> Traced:
        spatial = input.channels_first.spatial
        if any(length % outputs for length, outputs in zip(spatial, self._shape[2:])):
            raise InputError(f"pooling {spatial} positions to {self._shape[2:]} takes windows of unequal sizes")
        size = [length // outputs for length, outputs in zip(spatial, self._shape[2:])]
        return self.by_channel(input, AvgPool(shortest(size))) if max(size) > 1 else input

    def mean(self, input: Traced, dim: Any = None, keepdim: bool = False, *, axis: Any = None) -> Traced:
        return self._reduced(input, axis if dim is None else dim, keepdim, AvgPool, GlobalAvgPool())

    def sum(self, input: Traced, dim: Any = None, keepdim: bool = False, *, axis: Any = None) -> Traced:
        return self._reduced(input, axis if dim is None else dim, keepdim, SumPool, GlobalSumPool())

    def _reduced(self, x: Traced, dims: Any, keepdim: bool, pool: type, whole: Layer) -> Traced:
        letters = x.layout if dims is None else x.letters(dims)
        if set(letters) & set("nc"):
            raise InputError("it reduces over the images or the channels, and only positions can be pooled")
        layout = x.layout if keepdim else "".join(letter for letter in x.layout if letter not in letters)
        if layout == "nc":
            return replace(self.by_channel(x, whole), layout=layout)
        size = [length if {str(axis), "p"} & set(letters) else 1 for axis, length in enumerate(x.value.spatial)]
        return replace(self.by_channel(x, pool(shortest(size))), layout=layout)

    # Normalisation and dropout. A normalisation's own gain and shift are held at their starting values.

    def layer_norm(
        self, input: Traced, normalized_shape: Sequence[int], weight: Any = None, bias: Any = None, eps: float = 1e-5
    ) -> Traced:
        return self._normalised(input, input.layout[-len(normalized_shape) :], weight, bias, eps)

    def rms_norm(
        self, input: Traced, normalized_shape: Sequence[int], weight: Any = None, eps: float | None = None
    ) -> Traced:
        """A Gaussian input has the mean 0, so in the limit this is a LayerNorm."""
        default = torch.finfo(torch.float32 if weight is None else weight.dtype).eps
        return self.layer_norm(input, normalized_shape, weight, None, default if eps is None else eps)

    def group_norm(
        self, input: Traced, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
    ) -> Traced:
        if num_groups != 1:
            raise InputError(f"it normalises {num_groups} groups of channels apart, and only one is translated")
        return self._normalised(input, input.layout[1:], weight, bias, eps)

    def _normalised(self, x: Traced, letters: str, weight: Any, bias: Any, eps: float) -> Traced:
        if "c" not in letters or "n" in letters:
            raise InputError("it must normalise over the channels, and not over the images")
        axes = [int(letter) for letter in letters if letter.isdigit()]
        over = "channels" if letters == "c" else "image" if len(letters) == len(x.layout) - 1 else axes
        normalised = replace(x, value=x.unpadded.normalised(self._place, over, eps))
        return self.by_channel(normalised, Scale(_uniform_gain(weight, bias)))

    def batch_norm(
        self,
        input: Traced,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Any = None,
        bias: Any = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Traced:
        if training:
            raise InputError("batch normalisation in training mode couples the images of a batch")
        gain = _uniform_gain(weight, bias) / math.sqrt(_uniform_gain(running_var, running_mean) + eps)
        self._priors.batch_norms.append(self._place)
        return self.by_channel(input, Scale(gain))

    def dropout(self, input: Traced, p: float = 0.5, training: bool = True, inplace: bool = False) -> Traced:
        return self.by_channel(input, Dropout(p)) if training and p else input

    def channel_dropout(self, input: Traced, p: float = 0.5, training: bool = True, inplace: bool = False) -> Traced:
        if training and p:
            raise InputError("it drops whole channels, and only single values are translated; call .eval() for none")
        return input

    # Arithmetic.

    def add(self, input: Any, other: Any, *, alpha: float = 1) -> Traced:
        if number(input) == 0:  # with which Python's sum starts
            return self.mul(other, alpha)
        if number(other) == 0:
            return input
        if not isinstance(input, Traced) or not isinstance(other, Traced):
            raise InputError(
                "it adds a constant or a parameter; shift the images outside the module, and give a bias to its "
                "layer's function"
            )
        if input.layout != other.layout:
            raise InputError("it adds tensors whose axes differ")
        return replace(input, value=summed(self._place, [input.unpadded, self.mul(other, alpha).unpadded]))

    def sub(self, input: Any, other: Any, *, alpha: float = 1) -> Traced:
        return self.add(input, other, alpha=-alpha)

    def mul(self, input: Any, other: Any) -> Traced:
        for x, factor in ((input, other), (other, input)):
            if isinstance(x, Traced) and (constant := number(factor)) is not None:
                return self.by_channel(x, Scale(constant))
            is_alike = isinstance(x, Traced) and isinstance(factor, Traced) and x.layout == factor.layout
            if is_alike and factor.value.previous is x.value and factor.value.layer == Sigmoid():
                return self.by_channel(x, SiLU())
        raise InputError("it multiplies by a tensor, and only a constant factor is translated")

    def div(self, input: Any, other: Any) -> Traced:
        if not (constant := number(other)):
            raise InputError("it divides by a tensor or by 0, and only a constant factor is translated")
        return self.mul(input, 1 / constant)

    def neg(self, input: Traced) -> Traced:
        return self.mul(input, -1)

    # Axes.

    def cat(self, tensors: Sequence[Any], dim: int = 0, *, axis: int | None = None) -> Traced:
        dim = dim if axis is None else axis
        if not all(isinstance(x, Traced) and x.layout == tensors[0].layout and x.letters(dim) == "c" for x in tensors):
            raise InputError("only features that are joined along their channels are translated")
        return replace(tensors[0], value=concatenated(self._place, [x.unpadded for x in tensors]))

    def reshape(self, input: Traced, *_: Any, **__: Any) -> Traced:
        """By the shape that results."""
        value = input.unpadded
        images, *rest = self._shape
        positions = math.prod(value.spatial)
        if self._shape == input.lengths(images):
            return input
        if input.layout[0] == "n" and math.prod(rest) == value.channels * positions:
            if len(rest) <= 1:
                return Traced(value.flattened(self._place), "nc"[: len(self._shape)])
            if input == Traced.plain(value) and rest == [value.channels, positions]:
                return Traced(value, "ncp")
        raise InputError(
            f"it reshapes each image to {tuple(rest)}, and only flattening is translated; if this is the input, "
            "reshape the images outside the module"
        )

    def permute(self, input: Traced, *order: Any, dims: Any = None) -> Traced:
        order = dims or (order[0] if len(order) == 1 else order)
        return Traced(input.unpadded, input.letters(order))

    def transpose(self, input: Traced, dim0: int, dim1: int) -> Traced:
        order = list(range(len(input.layout)))
        order[dim0] = dim1
        order[dim1] = dim0
        return self.permute(input, order)

    def copy(self, input: Traced, *_: Any, **__: Any) -> Traced:
        return input


def _uniform_gain(gains: Tensor | None, shifts: Tensor | None) -> float:
    if isinstance(gains, Traced) or isinstance(shifts, Traced):
        raise InputError("its gains or shifts depend on the images")
    if (shifts is not None and shifts.any()) or (gains is not None and gains.min() != gains.max()):
        raise InputError("its shifts or running means are not 0, or its gains or variances differ, as after training")
    return 1.0 if gains is None else gains.max().item()
