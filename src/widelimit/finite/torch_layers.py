"""The four primitives as PyTorch modules, on tensors shaped (n, channels, *spatial)."""

import math
from collections.abc import Sequence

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
        channels: Channels,
        outputs: int,
        generator: torch.Generator | None,
    ) -> None:
        super().__init__()
        self.input_shape, self.outputs, self.layers = shape, outputs, _chain(steps, channels, generator)

    def forward(self, x: Tensor) -> Tensor:
        dtype = next(self.parameters()).dtype
        if not torch.is_tensor(x) or (x.dtype != dtype and not torch.is_autocast_enabled(x.device.type)):
            raise InputError(f"x: expected a tensor of the module's {dtype}; pass torch.as_tensor(x, dtype={dtype})")
        if tuple(x.shape[1:]) != self.input_shape:
            raise InputError(f"x: expected images of shape {self.input_shape}, got {tuple(x.shape[1:])}")
        return self.layers(x)[:, : self.outputs]


def _chain(steps: Sequence[Step], channels: Channels, generator: torch.Generator | None) -> nn.Sequential:
    modules: list[nn.Module] = []
    for step in steps:
        match step:
            case Convolve():
                modules.append(RandomConv(step, *channels[step.path], generator))
            case Average() | Activate():
                modules.append(Fixed(step))
            case Add():
                modules.append(Sum(_chain(step.body, channels, generator), _chain(step.shortcut, channels, generator)))
    return nn.Sequential(*modules)


class RandomConv(nn.Module):
    def __init__(self, step: Convolve, inputs: int, outputs: int, generator: torch.Generator | None) -> None:
        super().__init__()
        self.step, self.scale, root, rank = step, 1 / math.sqrt(inputs), None, step.window.offsets
        if isinstance(step.prior, Stationary) and step.prior.independent:
            self.scale *= math.sqrt(step.prior.weight_var / rank)
        else:
            root, rank = torch.tensor(step.prior.root, dtype=torch.get_default_dtype()), step.prior.root.shape[1]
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
            return functional.linear(patches.mT, filters.flatten(1), bias).mT.reshape(
                len(x), len(filters), *self.step.spatial
            )
        for dim, axis in enumerate(window.axes, -len(window.axes)):
            x = take(x, axis.padded_positions(), dim)
        strides, dilations = zip(*((axis.stride, axis.dilation) for axis in window.axes))
        return NATIVE[len(window.axes)](x, filters.unflatten(2, window.size), bias, strides, 0, dilations)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[1]}, {self.weight.shape[0]}, size={self.step.window.size}"


class Fixed(nn.Module):
    """Pooling or an activation."""

    def __init__(self, step: Average | Activate) -> None:
        super().__init__()
        self.step = step

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(self.step, Activate):
            return self.step.activation(x)
        return self.step.apply(x[..., None].flatten(2)).reshape(*x.shape[:2], *self.step.spatial)

    def extra_repr(self) -> str:
        return self.step.activation.name if isinstance(self.step, Activate) else f"mean of {self.step.window.size}"


class Sum(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)
