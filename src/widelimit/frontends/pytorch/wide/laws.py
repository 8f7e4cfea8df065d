"""The law of each of a module's parameters, from which the copies draw their own."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from widelimit.errors import InputError
from widelimit.frontends.pytorch.calls import Call, parameters_behind
from widelimit.frontends.pytorch.dependence import is_copy
from widelimit.frontends.pytorch.weight_laws import (
    Pooled,
    Variance,
    are_correlated,
    filter_covariance,
    find_law,
    find_variance,
    fits_the_default,
    irregularity,
    looks_drawn,
    weight_schemes,
)
from widelimit.model.arrays import matrix_root

MOST_VALUES = 2**22
FEWEST_DRAWN = 4  # values, in which draws can be told from constants
REARRANGING = ("t", "T", "mT", "transpose", "permute", "reshape", "copy")
SELECTING = ("chunk", "getitem", "narrow")


@dataclass(frozen=True)
class ParameterLaw:
    """Independent values, or filters whose covariance has the `root`. Without a `deviation`, the `values` stay."""

    values: Tensor
    deviation: float | None = None
    quantiles: Tensor | None = None  # for a variance of 1, unless they are normal
    root: Tensor | None = None

    def draw(self, copies: int, generator: torch.Generator) -> Tensor:
        shape = (copies, *self.values.shape)
        if not self.deviation:
            return self.values.expand(shape).clone()
        if self.root is not None:
            filters = math.prod(shape) // len(self.root)
            drawn = (torch.randn(filters, self.root.shape[1], generator=generator) @ self.root.T).reshape(shape)
        elif self.quantiles is None:
            drawn = self.deviation * torch.randn(shape, generator=generator)
        else:
            drawn = self.deviation * self.quantiles[torch.randint(len(self.quantiles), shape, generator=generator)]
        if self.values.ndim == 2:  # as the row of an embedding's padding stays 0
            return drawn.to(self.values) * self.values.any(1, keepdim=True)
        return drawn.to(self.values)


class Streams(NamedTuple):
    """The numbers of the random streams that give a use of a parameter its values and its tangent."""

    values: int
    tangent: int


class Weight(NamedTuple):
    """Some of a parameter's entries, in any order, times a constant."""

    parameter: Tensor
    factor: float = 1.0
    selection: tuple[str, ...] = ()

    def overlaps(self, other: "Weight") -> bool:
        are_apart = self.selection and other.selection and self.selection != other.selection
        return self.parameter.data_ptr() == other.parameter.data_ptr() and not are_apart


class _Use(NamedTuple):
    weight: Weight
    values: Tensor  # as the call gets them
    role: Hashable


def weight_behind(argument: Any, value_of: Callable[[Any], Any]) -> Weight:
    """`value_of` gives a call's result."""
    if not isinstance(argument, Call):
        return Weight(argument)
    sides = [each for each in argument.arguments if parameters_behind(each)]
    if len(sides) == 1 and argument.operation in (*REARRANGING, *SELECTING, "mul", "div"):
        found = weight_behind(sides[0], value_of)
        if argument.operation in REARRANGING:
            return found
        if argument.operation in SELECTING:
            return found._replace(selection=(*found.selection, repr((argument.arguments[1:], argument.part))))
        others = [torch.as_tensor(value_of(each)) for each in argument.arguments if each is not sides[0]]
        is_divided = argument.name in ("div", "truediv", "divide") and argument.arguments[0] is sides[0]
        if (argument.operation == "mul" or is_divided) and [each.numel() for each in others] == [1]:
            return found._replace(factor=found.factor * others[0].item() ** (-1 if is_divided else 1))
    raise InputError("its weight is computed, and not a parameter or a constant multiple of one")


class Laws:
    def __init__(self, module: nn.Module, pooled: Pooled | None) -> None:
        self._names = {id(each): name for name, each in module.named_parameters()}
        self._pooled = pooled or {}
        self._uses: list[_Use] = []
        self.variances: dict[str, Variance] = {}
        self.by_identity: dict[int, ParameterLaw] = {}  # of the parameters that each copy has for itself
        self.streams: dict[int, Streams] = {}  # of those, and of the parameters that all copies share

    def add_own(self, parameter: Tensor, fan_in: int | None = None, is_hidden_bias: bool = False) -> None:
        """What does not look like draws around 0, as gains of 1 do not, is kept. `fan_in` is that of its layer."""
        name, values = self._names[id(parameter)], self._values(parameter)
        kept = parameter.detach()
        self._add_whole(parameter)
        if not looks_drawn(values) and not (fan_in and fits_the_default(values, fan_in)):
            self.by_identity[id(parameter)] = ParameterLaw(kept)
            return
        variance = self._variance(parameter, fan_in or 10**18)
        # PyTorch's default bias shrinks as its layer widens, and so counts as normal, as it does in `from_torch`.
        shape = None if is_hidden_bias and variance.source == "default" else find_law(name, values, variance)
        quantiles = None if shape is None else torch.tensor(shape.quantiles, dtype=torch.float32)
        is_filter = parameter.ndim > 2 and fan_in
        root = _root(_array(parameter).reshape(-1, math.prod(parameter.shape[2:]))) if is_filter else None
        self.by_identity[id(parameter)] = ParameterLaw(kept, math.sqrt(variance.value), quantiles, root)

    def streams_of(self, weight: Weight, values: Tensor, role: Hashable) -> Streams:
        """Equal values in one `role` are one draw, as ties and `deepcopy` make them. No other tie has a rule."""
        self._uses.append(_Use(weight, values, role))
        equal, tied = [], []
        for number, use in enumerate(self._uses):
            if use.role == role and (use.values is values or use.values.equal(values)):
                equal.append(number)
                tied += [number] * weight.overlaps(use.weight)
            elif weight.overlaps(use.weight) or is_copy(values, use.values):
                name, other = (self._names[id(each.parameter)] for each in (weight, use.weight))
                subject = f"{name} is used twice" if name == other else f"{name} is a copy of {other}"
                raise InputError(
                    f"{subject}, in different ways, as in an output layer that is tied to the embedding; a weight may "
                    "repeat only unchanged, and in layers of one kind"
                )
        return Streams(equal[0], tied[0])

    def add_shared(self, parameter: Tensor) -> None:
        if parameter.numel() >= FEWEST_DRAWN and looks_drawn(self._values(parameter)):
            raise InputError("all the channels share its random parameters, which so do not average out at any width")
        self._add_whole(parameter)

    def of_dense(self, weight: Weight, filters: Tensor, offsets: int) -> tuple[float, Tensor | None]:
        """The weights' deviation, and any root of their filters' covariance. `filters` has a row for each unit."""
        parameter = weight.parameter
        name = self._names[id(parameter)]
        variance = self._variance(parameter, parameter[0].numel())
        values = _array(filters).reshape(-1, filters[0].numel() // offsets, offsets)
        root = None if variance.source == "default" else _root(values.reshape(-1, offsets))
        if sign := irregularity(values) or (root is None and are_correlated(values) and "its entries are correlated"):
            raise InputError(f"{name}: {sign}, and the limit needs independent weights of one law; initialise it anew")
        return abs(weight.factor) * math.sqrt(variance.value), root

    def _add_whole(self, parameter: Tensor) -> None:
        self.streams[id(parameter)] = self.streams_of(Weight(parameter), parameter.detach(), role=None)

    def _values(self, parameter: Tensor) -> np.ndarray:
        return self._pooled.get(self._names[id(parameter)], _array(parameter))

    def _variance(self, parameter: Tensor, fan_in: int) -> Variance:
        name = self._names[id(parameter)]
        schemes = {"standard normal": 1.0}
        if parameter.ndim > 1 and fan_in == parameter[0].numel():
            schemes = weight_schemes(fan_in, len(parameter) * math.prod(parameter.shape[2:]))
        self.variances[name] = find_variance(name, self._values(parameter), fan_in, schemes, "auto")
        return self.variances[name]


def _array(tensor: Tensor) -> np.ndarray:
    """Of a large one, the first rows show the law as well as all do."""
    values = torch.atleast_1d(tensor.detach())
    return values[: max(MOST_VALUES // values[0].numel(), 2)].cpu().double().numpy()


def _root(filters: np.ndarray) -> Tensor | None:
    covariance = filter_covariance(filters)
    return None if covariance is None else torch.tensor(matrix_root(covariance), dtype=torch.float32)
