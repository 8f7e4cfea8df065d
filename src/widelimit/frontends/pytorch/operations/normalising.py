"""Normalisation and dropout."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from widelimit.errors import InputError
from widelimit.frontends.pytorch.operations.base import Rules
from widelimit.frontends.pytorch.traced import Traced
from widelimit.model.layers.scaling import Dropout, Scale


class NormalisingRules(Rules):
    def layer_norm(
        self, input: Traced, normalized_shape: Sequence[int], weight: Any = None, bias: Any = None, eps: float = 1e-5
    ) -> Traced:
        return self._normalised(input, input.layout[-len(normalized_shape) :], weight, bias, eps)

    def rms_norm(
        self, input: Traced, normalized_shape: Sequence[int], weight: Any = None, eps: float | None = None
    ) -> Traced:
        default = torch.finfo(torch.float32 if weight is None else weight.dtype).eps
        letters = input.layout[-len(normalized_shape) :]
        return self._normalised(input, letters, weight, None, default if eps is None else eps, centre=False)

    def normalised_by_hand(self, input: Traced, dims: Any, eps: float, centre: bool) -> Traced:
        return self._normalised(input, input.letters(dims), None, None, eps, centre)

    def group_norm(
        self, input: Traced, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
    ) -> Traced:
        if num_groups != 1:
            raise InputError(f"it normalises {num_groups} groups of channels apart, and only one is translated")
        return self._normalised(input, input.layout[1:], weight, bias, eps)

    def _normalised(self, x: Traced, letters: str, weight: Any, bias: Any, eps: float, centre: bool = True) -> Traced:
        if "c" not in letters or "n" in letters:
            raise InputError("it must normalise over the channels, and not over the images")
        axes = [int(letter) for letter in letters if letter.isdigit()]
        over = "channels" if letters == "c" else "image" if len(letters) == len(x.layout) - 1 else axes
        normalised = replace(x, value=x.unpadded.normalised(self.place, over, eps, centre))
        by_channel = all(
            each is None or each.numel() == x.value.channels for each in (weight, bias) if not isinstance(each, Traced)
        )
        return self.affine(normalised, weight, bias, by_channel)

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
        assert running_mean is not None and running_var is not None
        if running_mean.any() or running_var.min() != running_var.max():
            raise InputError("its running means are not 0, or its running variances differ, as after training")
        return self.affine(self.by_channel(input, Scale(1 / math.sqrt(running_var.max().item() + eps))), weight, bias)

    def dropout(self, input: Traced, p: float = 0.5, training: bool = True, inplace: bool = False) -> Traced:
        return self.by_channel(input, Dropout(p)) if training and p else input

    def channel_dropout(self, input: Traced, p: float = 0.5, training: bool = True, inplace: bool = False) -> Traced:
        if training and p:
            raise InputError("it drops whole channels, and only single values are translated; call .eval() for none")
        return input
