"""What the rules of all operations share."""

import numbers
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from widelimit.errors import InputError
from widelimit.frontends.pytorch.calls import Call
from widelimit.frontends.pytorch.priors import Priors
from widelimit.frontends.pytorch.readers import Readers
from widelimit.frontends.pytorch.traced import Traced
from widelimit.model.activations import Pointwise
from widelimit.model.layers.base import Law, Layer
from widelimit.model.layers.convolution import RandomLayer
from widelimit.model.layers.scaling import Scale


def number(value: Any) -> float | None:
    """Of a constant factor, and None for anything else."""
    if torch.is_tensor(value) and value.numel() == 1 and not value.requires_grad:
        return value.item()
    return float(value) if isinstance(value, numbers.Real) else None


@dataclass
class Rules:
    """For one call."""

    call: Call
    priors: Priors
    readers: Readers

    @property
    def place(self) -> str:
        return self.call.place

    @property
    def shape(self) -> tuple[int, ...]:
        """Of its result."""
        return self.call.shape

    def by_channel(self, x: Traced, *layers: Layer) -> Traced:
        value = x.unpadded
        for layer in layers:
            if isinstance(layer, Pointwise):
                self.priors.non_normal.activate(value, layer)
            value = value if layer == Scale(1) else value.by_channel(self.place, layer)
        return replace(x, value=value)

    def some_channels(self, x: Traced, dim: int) -> Traced:
        """As many as the result has, of a random layer's. Those are the output of a layer of their own."""
        value = x.unpadded
        made = value.previous if isinstance(value.layer, Scale) and value.previous else value
        layer = made.layer
        is_dense = isinstance(layer, RandomLayer) and not getattr(layer, "depthwise", False)
        if x.letters(dim) != "c" or not is_dense or not self.readers.reads_alone(self.call):
            raise InputError("only a layer's output that nothing else reads can be split, and only along its channels")
        assert made.previous and isinstance(layer, RandomLayer) and value.layer
        part = made.previous.random(self.place, layer, self.shape[dim])
        self.priors.note_part(made, part)
        return replace(x, value=part if made is value else part.then(self.place, value.layer))

    def affine(self, x: Traced, gains: Tensor | None, shifts: Tensor | None, by_channel: bool = True) -> Traced:
        """After gains and shifts that are no random layer. Unless they go `by_channel`, they have positions too."""
        if isinstance(gains, Traced) or isinstance(shifts, Traced):
            raise InputError("its gains or shifts depend on the images")
        if shifts is not None and shifts.any():
            raise InputError("its shifts are not 0, as after training")
        value = x.value.of_one_position
        is_alike = by_channel and Law.ALIKE in value.law
        is_activated = self.readers.reaches_an_activation(self.call)
        factor = 1.0 if gains is None else gains.max().item()
        if gains is not None and gains.min() != gains.max():
            has_a_mean = Law.CENTRED not in value.law and self.readers.reaches_a_normalisation(self.call)
            if not is_alike or is_activated or has_a_mean:
                raise InputError(
                    "its gains differ, as after training, and that is exact only before a layer of weights"
                )
            factor = gains.detach().double().square().mean().sqrt().item()
        has_rule = is_alike and not is_activated
        trains_gain, trains_shift = (self.priors.counts_in_the_ntk(each, has_rule) for each in (gains, shifts))
        return self.by_channel(x, Scale(factor, trains_gain=trains_gain, trains_shift=trains_shift))
