"""The steps as PyTorch modules, on tensors shaped (n, channels, *spatial)."""

import math
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import assert_never

import torch
from torch import Tensor, nn
from torch.nn import functional

from widelimit.errors import InputError
from widelimit.model.arrays import like, matrix_root, take
from widelimit.model.items import unpacked
from widelimit.model.prior import Stationary
from widelimit.model.steps import (
    Activate,
    Add,
    Attend,
    Average,
    Convolve,
    Drop,
    Embed,
    Gate,
    Join,
    Mix,
    Multiply,
    Normalise,
    Resample,
    Step,
    Unpack,
    Unroll,
    Weigh,
)
from widelimit.support.memory import require_memory
from widelimit.width.finite.widths import Channels, group_count

NATIVE = {1: functional.conv1d, 2: functional.conv2d, 3: functional.conv3d}


class FiniteModule(nn.Module):
    def __init__(
        self,
        steps: Sequence[Step],
        shape: tuple[int, ...],
        channels: Mapping[Step, Channels],
        outputs: int,
        generator: torch.Generator | None,
    ) -> None:
        super().__init__()
        self.input_shape = shape
        self.outputs = outputs
        self.steps = steps
        self._own: dict[Step, Tensor] = {}  # of the items in the current pass
        self.layers = _chain(steps, channels, generator, self._own)

    def forward(self, x: Tensor) -> Tensor:
        dtype = next(self.parameters()).dtype
        if not torch.is_tensor(x) or (x.dtype != dtype and not torch.is_autocast_enabled(x.device.type)):
            raise InputError(f"x: expected a tensor of the module's {dtype}; pass torch.as_tensor(x, dtype={dtype})")
        if tuple(x.shape[1:]) != self.input_shape:
            raise InputError(f"x: expected images of shape {self.input_shape}, got {tuple(x.shape[1:])}")
        pixels, own, _ = unpacked(self.steps, x[..., None].flatten(2))
        self._own.update(own)
        return self.layers(pixels.reshape(*pixels.shape[:2], *x.shape[2:]))[:, : self.outputs]


def _chain(
    steps: Sequence[Step],
    channels: Mapping[Step, Channels],
    generator: torch.Generator | None,
    own: Mapping[Step, Tensor],
) -> nn.Sequential:
    """Each module is named for its layer's index, which saved state dictionaries rely on."""
    modules: OrderedDict[str, nn.Module] = OrderedDict()
    for step in steps:
        name = step.path.rpartition("[")[2].removesuffix("]")
        while name in modules:  # a layer of several steps
            name += "_"
        match step:
            case Convolve():
                modules[name] = RandomConv(step, channels[step], generator)
            case Multiply() if step.tangent_share:
                modules[name] = GainAndShift(step, channels[step].inputs)
            case Average() | Resample() | Multiply() | Normalise():
                modules[name] = OverPositions(step)
            case Unroll():
                modules[name] = nn.Flatten() if step.window.axes else nn.Identity()
            case Drop():
                modules[name] = nn.Dropout(step.p)
            case Activate():
                modules[name] = Nonlinear(step)
            case Add() | Join() | Gate():
                branches = {key: _chain(each, channels, generator, own) for key, each in step.branches.items()}
                modules[name] = (
                    SideBySide(step, branches)
                    if isinstance(step, Join)
                    else (Sum if isinstance(step, Add) else Product)(branches)
                )
            case Unpack():
                pass
            case Weigh() | Mix():
                modules[name] = ByItem(step, own)
            case Embed():
                modules[name] = Embedding(step, channels[step].inputs, generator)
            case Attend():
                branches = {key: _chain(each, channels, generator, own) for key, each in step.branches.items()}
                modules[name] = SelfAttention(step, branches, own)
            case _:
                assert_never(step)
    return nn.Sequential(modules)


class RandomConv(nn.Module):
    def __init__(self, step: Convolve, channels: Channels, generator: torch.Generator | None) -> None:
        super().__init__()
        self.groups = group_count(step, channels)
        inputs, outputs = channels.inputs // self.groups, channels.outputs
        self.step = step
        self.scale = 1 / math.sqrt(inputs)
        if isinstance(step.prior, Stationary) and step.prior.independent:
            root = None
            rank = step.window.offsets
            self.scale *= math.sqrt(step.prior.weight_var / rank)
        else:
            root = torch.tensor(step.prior.root, dtype=torch.get_default_dtype())
            rank = root.shape[1]
        sets = (step.positions,) if step.local else ()
        weights = math.prod(sets) * outputs * inputs * step.window.offsets
        require_memory(12 * weights, f"{step.path} at this width", "reduce the width")
        weight = torch.randn(*sets, outputs, inputs, rank, generator=generator)
        share = step.tangent_share
        has_bias = step.bias_var or (share and share.bias)
        bias = torch.randn(*sets, outputs, generator=generator) if has_bias else None
        self.bias_scale = math.sqrt(step.bias_var)
        if share:  # the parameters are the weights themselves, if the layer has that fan-in
            widening = math.sqrt(share.fan_in / (inputs * step.window.offsets)) or 1.0
            weight = self.scale / widening * (weight if root is None else weight @ root.T)
            bias = None if bias is None else self.bias_scale * bias
            root = None
            self.scale = widening
            self.bias_scale = 1.0
        self.register_buffer("root", root)
        self.weight = nn.Parameter(weight, requires_grad=not share or share.fan_in > 0)
        self.bias = None if bias is None else nn.Parameter(bias, requires_grad=not share or share.bias > 0)

    def forward(self, x: Tensor) -> Tensor:
        window = self.step.window
        filters = self.scale * (self.weight if self.root is None else self.weight @ self.root.T)
        bias = None if self.bias is None else self.bias_scale * self.bias
        if self.step.local or window.covers_input or window.is_transposed or len(window.axes) not in NATIVE:
            patches = take(x[..., None].flatten(2), window.patches, -1).flatten(1, 2).mT
            if self.step.local:
                by_position = torch.einsum("nqi,qoi->nqo", patches, filters.flatten(2)) + (0 if bias is None else bias)
            elif self.groups > 1:
                by_group = patches.unflatten(2, (self.groups, -1)), filters.flatten(1).unflatten(0, (self.groups, -1))
                by_position = torch.einsum("nqgi,goi->nqgo", *by_group).flatten(2) + (0 if bias is None else bias)
            else:
                by_position = functional.linear(patches, filters.flatten(1), bias)
            return by_position.mT.reshape(len(x), filters.shape[-3], *self.step.spatial)
        for dim, axis in enumerate(window.axes, -len(window.axes)):
            x = take(x, axis.padded_positions(), dim)
        strides = [axis.stride for axis in window.axes]
        dilations = [axis.dilation for axis in window.axes]
        return NATIVE[len(window.axes)](x, filters.unflatten(2, window.size), bias, strides, 0, dilations, self.groups)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[-2]}, {self.weight.shape[-3]}, size={self.step.window.size}"


class GainAndShift(nn.Module):
    def __init__(self, step: Multiply, channels: int) -> None:
        super().__init__()
        assert step.tangent_share
        trains_gain, trains_shift = map(bool, step.tangent_share)
        shape = (channels, *[1] * len(step.spatial))
        gain, shift = torch.full(shape, float(step.factor)), torch.zeros(shape)
        self.gain = nn.Parameter(gain) if trains_gain else step.factor
        self.shift = nn.Parameter(shift) if trains_shift else 0.0

    def forward(self, x: Tensor) -> Tensor:
        return self.gain * x + self.shift


class OverPositions(nn.Module):
    def __init__(self, step: Average | Resample | Multiply | Normalise) -> None:
        super().__init__()
        self.step = step

    def forward(self, x: Tensor) -> Tensor:
        return self.step.apply(x[..., None].flatten(2)).reshape(*x.shape[:2], *self.step.spatial)

    def extra_repr(self) -> str:
        return type(self.step).__name__.casefold()


class ByItem(nn.Module):
    def __init__(self, step: Weigh | Mix, own: Mapping[Step, Tensor]) -> None:
        super().__init__()
        self.step = step
        self.own = own

    def forward(self, x: Tensor) -> Tensor:
        step, values = self.step, x[..., None].flatten(2)
        if isinstance(step, Weigh):
            return (values * self.own[step][:, None]).reshape(x.shape)
        return (values @ like(self.own.get(step, step.matrix), x)).reshape(*x.shape[:2], *step.spatial)


class Embedding(nn.Module):
    def __init__(self, step: Embed, channels: int, generator: torch.Generator | None) -> None:
        super().__init__()
        self.register_buffer("root", torch.tensor(matrix_root(step.covariance), dtype=torch.get_default_dtype()))
        self.weight = nn.Parameter(torch.randn(channels, self.root.shape[1], generator=generator))

    def forward(self, x: Tensor) -> Tensor:
        return x + (self.weight @ self.root.T).reshape(x.shape[1:])


class SelfAttention(nn.Module):
    def __init__(self, step: Attend, branches: Mapping[str, nn.Module], own: Mapping[Step, Tensor]) -> None:
        super().__init__()
        self.step = step
        self.own = own
        self.keys, self.values = branches.values()

    def forward(self, x: Tensor) -> Tensor:
        keys, values = (branch(x)[..., None].flatten(2) for branch in (self.keys, self.values))
        matrix = self.step.matrix(keys.mT @ keys / keys.shape[1], self.own.get(self.step))
        return (values @ matrix).reshape(*values.shape[:2], *self.step.spatial)


class Nonlinear(nn.Module):
    def __init__(self, step: Activate) -> None:
        super().__init__()
        self.step = step
        self.activation = step.activation

    def forward(self, x: Tensor) -> Tensor:
        return self.step.apply(x, channel_axis=1)

    def extra_repr(self) -> str:
        return self.activation.name


class Sum(nn.ModuleDict):
    def forward(self, x: Tensor) -> Tensor:
        first, *others = (branch(x) for branch in self.values())
        return sum(others, start=first)


class Product(nn.ModuleDict):
    def forward(self, x: Tensor) -> Tensor:
        return math.prod(branch(x) for branch in self.values())


class SideBySide(nn.ModuleDict):
    def __init__(self, step: Join, branches: Mapping[str, nn.Module]) -> None:
        super().__init__(branches)
        self.step = step

    def forward(self, x: Tensor) -> Tensor:
        return self.step.apply([branch(x) for branch in self.values()], channel_axis=1)
