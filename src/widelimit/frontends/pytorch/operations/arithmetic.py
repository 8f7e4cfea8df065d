"""Sums and products."""

from dataclasses import replace
from typing import Any

import torch

from widelimit.errors import InputError
from widelimit.frontends.pytorch.operations.base import Rules, number
from widelimit.frontends.pytorch.traced import Traced
from widelimit.frontends.values import multiplied, summed
from widelimit.model.activations.smooth import Sigmoid
from widelimit.model.activations.soft import SiLU
from widelimit.model.layers.scaling import Scale


class ArithmeticRules(Rules):
    def add(self, input: Any, other: Any, *, alpha: float = 1) -> Traced:
        if number(input) == 0:  # with which Python's sum starts
            return self.mul(other, alpha)
        if number(other) == 0:
            return input
        for x, shifts in ((input, other), (other, input)):
            if _goes_by_channel(shifts, x) and alpha == 1 and not shifts.any():
                return self.affine(x, None, shifts)
        if not isinstance(input, Traced) or not isinstance(other, Traced):
            raise InputError(
                "it adds a constant or a parameter; shift the images outside the module, and give a bias to its "
                "layer's function"
            )
        if input.layout != other.layout:
            raise InputError("it adds tensors whose axes differ")
        return replace(input, value=summed(self.place, [input.unpadded, self.mul(other, alpha).unpadded]))

    def sub(self, input: Any, other: Any, *, alpha: float = 1) -> Traced:
        return self.add(input, other, alpha=-alpha)

    def mul(self, input: Any, other: Any) -> Traced:
        for x, factor in ((input, other), (other, input)):
            if isinstance(x, Traced) and (constant := number(factor)) is not None:
                return self.by_channel(x, Scale(constant))
            is_alike = isinstance(x, Traced) and isinstance(factor, Traced) and x.layout == factor.layout
            if is_alike and factor.value.previous is x.value and factor.value.layer == Sigmoid():
                return self.by_channel(x, SiLU())
            if _goes_by_channel(factor, x):
                return self.affine(x, factor, None)
        if not isinstance(input, Traced) or not isinstance(other, Traced):
            raise InputError("it multiplies by a tensor that is neither a constant factor nor a gain for each channel")
        if input.layout != other.layout:
            raise InputError("it multiplies tensors whose axes differ")
        return replace(input, value=multiplied(self.place, [input.unpadded, other.unpadded]))

    def glu(self, input: Traced, dim: int = -1) -> Traced:
        values, gates = (self.some_channels(input, dim) for _ in range(2))
        return self.mul(values, self.by_channel(gates, Sigmoid()))

    def div(self, input: Any, other: Any) -> Traced:
        if not (constant := number(other)):
            raise InputError("it divides by a tensor or by 0, and only a constant factor is translated")
        return self.mul(input, 1 / constant)

    def neg(self, input: Traced) -> Traced:
        return self.mul(input, -1)


def _goes_by_channel(tensor: Any, x: Any) -> bool:
    """Whether it meets the traced `x` with one value for each channel."""
    if not isinstance(x, Traced) or not torch.is_tensor(tensor):
        return False
    lengths = dict(zip(x.layout[::-1], tensor.shape[::-1]))
    return lengths.get("c") == tensor.numel() == x.value.channels
