"""A module's parameters as the priors of random layers."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from widelimit.errors import InputError, counted, warn
from widelimit.interop.pytorch.initialisers import (
    Variance,
    filter_covariance,
    find_variance,
    heavy_kurtosis,
    irregularity,
    looks_uniform,
    weight_schemes,
)

ROUGH = 0.1  # the relative standard error of a measured variance, from which it gets a warning
UNIFORM_KURTOSIS = 1.2  # below a Gaussian's
NOTABLE_SHIFT = 0.026  # of a kernel; uniform weights pass it at a fan-in below 16


class Scaled(NamedTuple):
    """A parameter or a buffer, times a constant."""

    name: str
    tensor: Tensor
    factor: float = 1.0

    @property
    def values(self) -> np.ndarray:
        return self.tensor.detach().cpu().double().numpy()


def _is_copy(weight: Tensor, other: Tensor) -> bool:
    """Perhaps a transposed one. Constants, such as zeros, are independent even where they are equal."""
    if weight.ndim < 2 or not (weight.equal(other) or weight.transpose(0, 1).equal(other)):
        return False
    return bool(weight.min() < weight.max())


class Weights:
    def __init__(self, module: nn.Module, how: str, is_standard: bool) -> None:
        self._module = module
        self._how = how
        self._is_standard = is_standard
        self._known: dict[int, tuple[Tensor, Scaled]] = {}  # by identity; the tensor is kept so that it stays its own
        self._doubts: list[str] = []
        self._taken: dict[int, Scaled] = {}  # by the address of the values, which tied weights share
        self.variances: dict[str, Variance] = {}
        for name, tensor in itertools.chain(module.named_parameters(), module.named_buffers()):
            self.remember(tensor, Scaled(name, tensor))

    def fresh(self) -> "Weights":
        """With no parameter taken yet."""
        return Weights(self._module, "default", self._is_standard)

    def remember(self, tensor: Tensor, origin: Scaled) -> None:
        self._known[id(tensor)] = tensor, origin

    def find(self, tensor: Any) -> Scaled | None:
        return self._known[id(tensor)][1] if id(tensor) in self._known else None

    def prior(self, weight: Tensor, bias: Tensor | None, inputs: int, offsets: int) -> tuple[dict[str, Any], float]:
        """A layer's options, and a factor to follow it. `inputs` counts its channels, and `offsets` its patch."""
        patch = math.prod(weight.shape[2:])
        fan_in = weight.shape[1] * patch  # as PyTorch counts it, which for a transposed convolution is by outputs
        of_weight = self._take(weight, fan_in, weight_schemes(fan_in, len(weight) * patch))
        of_bias = None if bias is None else self._take(bias, fan_in, {"standard normal": 1.0})
        # A layer's bias has no factor of its own, so that one moves out of the layer.
        outer = (of_bias.factor if of_bias else 0.0) or 1.0
        gain = (of_weight.factor / outer) ** 2
        variance = self.variances[of_weight.name]

        prior: dict[str, Any] = {"weight_var": gain * variance.value * inputs * offsets}
        if variance.source != "default":
            covariance = filter_covariance(of_weight.values.reshape(-1, offsets))
            if covariance is not None:
                prior = {"covariance": gain * inputs * covariance}
                error = math.sqrt(2 * offsets / weight.numel())
                self.variances[of_weight.name] = Variance(float(covariance.diagonal().mean()), "measured", error)
        if sign := irregularity(of_weight.values.reshape(-1, inputs if weight.ndim == 2 else weight.shape[1], offsets)):
            self._doubts.append(
                f"{of_weight.name}: {sign}, and these kernels are those of independent weights of one law"
            )
        if of_bias and of_bias.factor:
            prior["bias_var"] = self.variances[of_bias.name].value
            if self.variances[of_bias.name].source != "default" and looks_uniform(of_bias.values):
                self._doubts.append(f"{of_bias.name}: it looks uniform, and these kernels are those of a normal bias")
        trains = {each.name: each.tensor.requires_grad for each in (of_weight, of_bias) if each}
        if not self._is_standard and len(set(trains.values())) > 1:
            raise InputError(
                f'only one of {" and ".join(trains)} is frozen, which is translated for parameterisation="standard"'
            )
        if self._is_standard or not trains[of_weight.name]:
            prior["fan_in"] = gain * inputs * offsets if trains[of_weight.name] else 0
            trains_bias = bool(of_bias and of_bias.factor and of_bias.tensor.requires_grad)
            if trains_bias != bool(prior.get("bias_var")):
                prior["trains_bias"] = trains_bias
        return prior, outer

    def check_first_layer(self, weight: Tensor, fan_in: int) -> None:
        """The images' channels do not grow with the width, so there the weights' law stays visible."""
        found = self.find(weight)
        assert found
        is_uniform = self.variances[found.name].source == "default" or looks_uniform(found.values)
        law, kurtosis = ("uniform", UNIFORM_KURTOSIS) if is_uniform else ("heavy-tailed", heavy_kurtosis(found.values))
        shift = kurtosis / (3 * max(fan_in, 3))  # as measured for ReLU and tanh on random inputs
        if shift > NOTABLE_SHIFT:
            self._doubts.append(
                f"{found.name}: {counted(fan_in, f'{law} weight does', f'{law} weights do')} not sum to a Gaussian, "
                f"so the module's own kernel may differ by up to about {shift:.0%}, or more on sparse images; "
                "with normal weights in this layer that error is gone"
            )

    def _take(self, tensor: Tensor, fan_in: int, schemes: dict[str, float]) -> Scaled:
        found = self.find(tensor)
        if found is None:
            raise InputError("its weight or bias is computed, and not a parameter or a constant multiple of one")
        if earlier := self._taken.get(found.tensor.data_ptr()):
            raise InputError(f"{earlier.name} is used twice; for tied weights, write a NETSOR program")
        if original := next((each for each in self._taken.values() if _is_copy(found.tensor, each.tensor)), None):
            self._doubts.append(
                f"{found.name}: it is a copy of {original.name}, and these kernels are those of independent layers; "
                "initialise each anew, or use sampled_kernel"
            )
        self._taken[found.tensor.data_ptr()] = found
        self.variances[found.name] = find_variance(found.name, found.values, fan_in, schemes, self._how)
        return found

    def warn_of_doubts(self) -> None:
        for doubt in self._doubts:
            warn(doubt)
        if self._taken and not any(each.tensor.requires_grad for each in self._taken.values()):
            warn("module: all its weights and biases are frozen, so this NTK is 0; requires_grad_() thaws them")
        if rough := {name: each for name, each in self.variances.items() if each.relative_error > ROUGH}:
            name = max(rough, key=lambda each: rough[each].relative_error)
            warn(
                f"{name}: its variance is measured from few values, with a standard error of "
                f"{rough[name].relative_error:.0%}; see .variances, and if you know better, edit .net.to_dict()"
            )
