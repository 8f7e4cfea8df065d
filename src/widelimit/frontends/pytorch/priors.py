"""A module's parameters as the priors of random layers."""

import math
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from widelimit.errors import InputError
from widelimit.frontends.pytorch.dependence import is_copy
from widelimit.frontends.pytorch.non_normal import NonNormalLayers
from widelimit.frontends.pytorch.weight_laws import (
    NonNormal,
    Pooled,
    Variance,
    filter_covariance,
    find_law,
    find_variance,
    irregularity,
    weight_schemes,
)
from widelimit.frontends.values import Draw, Value

ANEW = 'initialise it anew, or pass variances="default" for the kernels of PyTorch\'s default initialisation'


class ScaledParameter(NamedTuple):
    """A parameter or a buffer, times a constant."""

    name: str
    tensor: Tensor
    factor: float = 1.0

    @property
    def values(self) -> np.ndarray:
        return self.tensor.detach().cpu().double().numpy()


class LayerParameters(NamedTuple):
    """What one random layer of a module is made of."""

    place: str
    weight: str  # the parameter's name
    bias: str | None
    is_transposed: bool  # as in x @ W
    scale: float  # Sigma, over the covariance of one filter's own values


class Priors:
    def __init__(self, how: str, is_standard: bool, pooled: Pooled | None = None) -> None:
        self._how = how
        self._pooled = pooled or {}
        self._is_standard = is_standard
        # By identity. The tensor is kept, so that no other takes that.
        self._known: dict[int, tuple[Tensor, ScaledParameter]] = {}
        self._taken: dict[int, ScaledParameter] = {}  # by the address of the values, which tied weights share
        self.variances: dict[str, Variance] = {}
        self.non_normal = NonNormalLayers()
        self.layers: dict[Draw, LayerParameters] = {}
        self._scales: dict[str, float] = {}  # by the weight's name
        self.left_out: list[str] = []  # the gains and shifts whose share the NTK lacks

    def counts_in_the_ntk(self, tensor: Tensor | None, has_rule: bool) -> bool:
        """Of gains or shifts. Those that are trained and have no rule join `left_out`."""
        if tensor is None or not tensor.requires_grad or not self._is_standard:
            return False
        found = self.find(tensor)
        if has_rule and found and found.factor == 1:
            return True
        self.left_out.append(found.name if found else "a computed gain")
        return False

    @property
    def are_frozen(self) -> bool:
        return bool(self._taken) and not any(each.tensor.requires_grad for each in self._taken.values())

    def remember(self, tensor: Tensor, origin: ScaledParameter) -> None:
        self._known[id(tensor)] = tensor, origin

    def find(self, tensor: Any) -> ScaledParameter | None:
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
        self._scales[of_weight.name] = gain * inputs

        prior: dict[str, Any] = {"weight_var": gain * variance.value * inputs * offsets}
        if variance.source != "default":
            covariance = filter_covariance(of_weight.values.reshape(-1, offsets))
            if covariance is not None:
                prior = {"covariance": gain * inputs * covariance}
                error = math.sqrt(2 * offsets / weight.numel())
                self.variances[of_weight.name] = Variance(float(covariance.diagonal().mean()), "measured", error)
        filters = of_weight.values.reshape(-1, inputs if weight.ndim == 2 else weight.shape[1], offsets)
        if self._how != "default" and (sign := irregularity(filters)):
            raise InputError(f"{of_weight.name}: {sign}, and the limit needs independent weights of one law; {ANEW}")
        if of_bias and of_bias.factor:
            prior["bias_var"] = self.variances[of_bias.name].value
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

    def note_layer(self, output: Value, weight: Tensor, bias: Tensor | None) -> None:
        """Of the layer that made `output`."""
        (draw,), of_weight, of_bias = output.draws, self._known[id(weight)][1], self.find(bias)
        names = of_weight.name, of_bias.name if of_bias else None
        is_transposed = weight.ndim == 2 and weight.is_contiguous() != of_weight.tensor.is_contiguous()
        self.layers[draw] = LayerParameters(draw.place, *names, is_transposed, self._scales[of_weight.name])
        self._note_laws(output, weight, bias)

    def note_part(self, whole: Value, part: Value) -> None:
        """Some of a layer's channels, as a layer of their own."""
        self.layers[part.draws[0]] = self.layers[whole.draws[0]]
        self.non_normal.add_part(whole, part)

    def _note_laws(self, output: Value, weight: Tensor, bias: Tensor | None) -> None:
        """PyTorch's default bias is too small to matter in a hidden layer."""
        if output.history[-2].origins == {None}:
            self.non_normal.add(output, self._law(weight), self._law(bias))
        elif (found := self.find(bias)) and self.variances[found.name].source != "default":
            self.non_normal.add(output, None, self._law(bias))

    def _law(self, tensor: Tensor | None) -> NonNormal | None:
        found = self.find(tensor)
        return (
            find_law(found.name, self._pooled.get(found.name, found.values), self.variances[found.name])
            if found
            else None
        )

    def _take(self, tensor: Tensor, fan_in: int, schemes: dict[str, float]) -> ScaledParameter:
        found = self.find(tensor)
        if found is None:
            raise InputError("its weight or bias is computed, and not a parameter or a constant multiple of one")
        if earlier := self._taken.get(found.tensor.data_ptr()):
            raise InputError(
                f"{earlier.name} is used twice, and tied weights have no exact rule outside NETSOR programs"
            )
        originals = (each for each in self._taken.values() if is_copy(found.tensor, each.tensor))
        if self._how != "default" and (original := next(originals, None)):
            raise InputError(
                f"{found.name} is a copy of {original.name}, and the limit needs independent layers; {ANEW}"
            )
        self._taken[found.tensor.data_ptr()] = found
        values = self._pooled.get(found.name, found.values)
        self.variances[found.name] = find_variance(found.name, values, fan_in, schemes, self._how)
        return found
