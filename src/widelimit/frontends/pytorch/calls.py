"""One call to PyTorch in a module's pass, and what such calls are named."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn
from torch.fx.node import map_aggregate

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
    "embedding_bag": "embedding",
    "mm": "matmul",
    "multiply": "mul",
    "split": "chunk",
    "expand_as": "expand",
}
REFLECTED = {"radd": "add", "rmul": "mul", "rsub": "sub", "rdiv": "div", "rtruediv": "div"}  # as in 2 * x
WEIGHT_LAYERS = ("linear", "matmul", "conv", "conv_transpose")
NORMALISATIONS = ("layer_norm", "rms_norm", "group_norm", "batch_norm", "instance_norm", "normalised_by_hand")


@dataclass(frozen=True, eq=False)
class Call:
    """Among its arguments, a `Call` stands for that one's result. The images are a call with no function.

    A function that gives several tensors has a `Call` for each `part`, and those share their `arguments`.
    """

    name: str
    place: str
    function: Any = None
    arguments: tuple = ()
    keywords: dict[str, Any] = field(default_factory=dict)
    shape: tuple[int, ...] = ()  # of its result
    reads_images: bool = True
    part: int = 0
    is_in_place: bool = False  # in its first argument

    @property
    def operation(self) -> str:
        return REFLECTED.get(self.name) or SYNONYMS.get(self.name, self.name)

    @property
    def values(self) -> int:
        return math.prod(self.shape)

    @property
    def inputs(self) -> list["Call"]:
        return [each for each in leaves((self.arguments, self.keywords)) if isinstance(each, Call)]

    def argument(self, index: int, name: str, default: Any = None) -> Any:
        return self.arguments[index] if index < len(self.arguments) else self.keywords.get(name, default)


def leaves(value: Any) -> list[Any]:
    """Of nested arguments."""
    found: list[Any] = []
    map_aggregate(value, found.append)
    return found


def tensors_in(result: Any) -> list[Tensor]:
    """Of what a function gives, in the order of their calls' `part`."""
    return [each for each in leaves(result) if isinstance(each, Tensor)]


def leading_to_the_last(calls: Sequence[Call]) -> list[Call]:
    needed = {calls[-1]}
    for call in reversed(calls):
        if call in needed:
            needed.update(call.inputs)
    return [call for call in calls if call in needed]


def parameters_behind(arguments: Any) -> list[nn.Parameter]:
    """Of nested arguments."""
    return [tensor for each in leaves(arguments) for tensor in tensors_behind(each) if isinstance(tensor, nn.Parameter)]


def tensors_behind(argument: Any) -> Iterator[Any]:
    """The parameters, buffers and constants that it is computed from, unless it depends on the images."""
    if not isinstance(argument, Call):
        yield from [argument] * hasattr(argument, "requires_grad")
    elif not argument.reads_images:
        for each in leaves((argument.arguments, argument.keywords)):
            yield from tensors_behind(each)
