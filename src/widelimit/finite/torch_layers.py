"""The steps as PyTorch modules, on tensors shaped (n, channels, *spatial)."""

import math
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import assert_never

import torch
from torch import Tensor, nn
from torch.nn import functional

from widelimit.errors import InputError
from widelimit.finite.widths import Channels
from widelimit.model.arrays import take
from widelimit.model.prior import Stationary
from widelimit.model.steps import Activate, Add, Average, Convolve, Step
from widelimit.runtime import require_memory

NATIVE = {1: functional.conv1d, 2: functional.conv2d, 3: functional.conv3d}


class FiniteModule(nn.Module):
    def __init__(
        self,
        steps: Sequence[Step],
        shape: tuple[int, ...],
        channels: Mapping[Convolve, Channels],
        outputs: int,
        generator: torch.Generator | None,
    ) -> None:
        super().__init__()
        self.input_shape = shape
        self.outputs = outputs
        self.layers = _chain(steps, channels, generator)

    def forward(self, x: Tensor) -> Tensor:
        dtype = next(self.parameters()).dtype
        if not torch.is_tensor(x) or (x.dtype != dtype and not torch.is_autocast_enabled(x.device.type)):
            raise InputError(f"x: expected a tensor of the module's {dtype}; pass torch.as_tensor(x, dtype={dtype})")
        if tuple(x.shape[1:]) != self.input_shape:
            raise InputError(f"x: expected images of shape {self.input_shape}, got {tuple(x.shape[1:])}")
        return self.layers(x)[:, : self.outputs]


def _chain(
    steps: Sequence[Step], channels: Mapping[Convolve, Channels], generator: torch.Generator | None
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
            case Average():
                modules[name] = Mean(step)
            case Activate():
                modules[name] = Nonlinear(step)
            case Add():
                modules[name] = Sum({key: _chain(each, channels, generator) for key, each in step.branches.items()})
            case _:
                assert_never(step)
    return nn.Sequential(modules)


class RandomConv(nn.Module):
    def __init__(self, step: Convolve, channels: Channels, generator: torch.Generator | None) -> None:
        super().__init__()
        if step.tangent_share is not None:
            raise InputError(f"{step.path}: it is not in the NTK parameterisation, which alone torch_module has")
        inputs, outputs = channels
        self.step = step
        self.scale = 1 / math.sqrt(inputs)
        if isinstance(step.prior, Stationary) and step.prior.independent:
            root = None
            rank = step.window.offsets
            self.scale *= math.sqrt(step.prior.weight_var / rank)
        else:
            root = torch.tensor(step.prior.root, dtype=torch.get_default_dtype())
            rank = root.shape[1]
        require_memory(12 * outputs * inputs * step.window.offsets, f"{step.path} at this width", "reduce the width")
        self.register_buffer("root", root)
        self.weight = nn.Parameter(torch.randn(outputs, inputs, rank, generator=generator))
        self.bias = nn.Parameter(torch.randn(outputs, generator=generator)) if step.bias_var else None

    def forward(self, x: Tensor) -> Tensor:
        window = self.step.window
        filters = self.scale * (self.weight if self.root is None else self.weight @ self.root.T)
        bias = None if self.bias is None else math.sqrt(self.step.bias_var) * self.bias
        if window.covers_input or len(window.axes) not in NATIVE:
            patches = take(x[..., None].flatten(2), window.patches, -1).flatten(1, 2)
            by_position = functional.linear(patches.mT, filters.flatten(1), bias)
            return by_position.mT.reshape(len(x), len(filters), *self.step.spatial)
        for dim, axis in enumerate(window.axes, -len(window.axes)):
            x = take(x, axis.padded_positions(), dim)
        strides = [axis.stride for axis in window.axes]
        dilations = [axis.dilation for axis in window.axes]
        return NATIVE[len(window.axes)](x, filters.unflatten(2, window.size), bias, strides, 0, dilations)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[1]}, {self.weight.shape[0]}, size={self.step.window.size}"


class Mean(nn.Module):
    def __init__(self, step: Average) -> None:
        super().__init__()
        self.step = step

    def forward(self, x: Tensor) -> Tensor:
        return self.step.apply(x[..., None].flatten(2)).reshape(*x.shape[:2], *self.step.spatial)

    def extra_repr(self) -> str:
        return f"size={self.step.window.size}"


class Nonlinear(nn.Module):
    def __init__(self, step: Activate) -> None:
        super().__init__()
        self.activation = step.activation

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(x)

    def extra_repr(self) -> str:
        return self.activation.name


class Sum(nn.ModuleDict):
    def forward(self, x: Tensor) -> Tensor:
        first, *others = (branch(x) for branch in self.values())
        return sum(others, start=first)
