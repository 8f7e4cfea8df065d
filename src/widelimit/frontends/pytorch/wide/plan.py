"""The role of each call of a module's pass, when many copies of the module make it together."""

import enum
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx.node import map_aggregate

from widelimit.errors import InputError
from widelimit.frontends.pytorch.calls import WEIGHT_LAYERS, Call, leaves, parameters_behind, tensors_in
from widelimit.frontends.pytorch.obstacles import Obstacles
from widelimit.frontends.pytorch.recording import OVERWRITTEN, READS_OVERWRITTEN, run
from widelimit.frontends.pytorch.weight_laws import Pooled
from widelimit.frontends.pytorch.wide.channels import Axes, goes_by_channel, spread_of_channels
from widelimit.frontends.pytorch.wide.laws import Laws, Streams, weight_behind
from widelimit.frontends.pytorch.wide.sketch import Sketch

REMEDY = "sampled_kernel estimates the kernels of any module at its own width, and empirical_kernel gives those of one"
MIXES_POSITIONS = (
    "it mixes positions with random weights that all channels share, so they do not average out, and the kernel stays "
    "random at any width"
)
MEANS = ("mean", "var", "std", "var_mean", "std_mean")
CHANNEL_NORMALISATIONS = ("layer_norm", "rms_norm", "group_norm")
ATTENTION = ("matmul", "bmm", "baddbmm", "einsum", "scaled_dot_product_attention")
RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")


class Role(enum.Enum):
    SEPARATE = enum.auto()  # each copy makes the call alone; or all share it, if none of its arguments differs
    DENSE = enum.auto()
    MEAN = enum.auto()  # over the channels of all copies, which then share the result
    NORMALISATION = enum.auto()  # likewise


class Plan:
    """From one pass of the module as it is. `twins` stand for the trained parameters, by their identities."""

    def __init__(
        self, module: nn.Module, calls: Sequence[Call], x: Tensor, twins: dict[int, Tensor], pooled: Pooled | None
    ) -> None:
        self.laws = Laws(module, pooled)
        self.roles = dict.fromkeys(calls, Role.SEPARATE)
        self.sketches: dict[Call, Sketch] = {}
        self.streams: dict[Call, Streams] = {}  # of the sketches
        self.axes: dict[Call, Axes] = {}  # of the channels, in each result that differs between the copies
        self.hidden_widths: list[int] = []
        self._twins = twins
        self._results: dict[Call, Tensor] = {}
        self.ending = _ending(calls)
        obstacles = Obstacles()
        for call in calls:
            if call.name == OVERWRITTEN:
                obstacles.add(call.place, READS_OVERWRITTEN)
                raise obstacles.error(REMEDY)
            self._results[call] = x if call.function is None else self._run(call)
            try:
                self._follow(call)
            except InputError as error:
                obstacles.add(call.place, error)
                if str(error) == MIXES_POSITIONS:  # what follows would be blamed for it
                    break
                self.axes[call] = ()
        if obstacles:
            raise obstacles.error(REMEDY)
        self.output = self._results.pop(calls[-1])
        self._results.clear()
        self.needed = {calls[-1]}  # all but those that only prepare the weights which sketches replace
        for call in reversed(calls):
            if call in self.needed:
                replaced = call.argument(1, "weight") if call in self.sketches else None
                self.needed.update(each for each in call.inputs if each is not replaced)

    def _value(self, argument: Any) -> Any:
        return self._results[argument] if isinstance(argument, Call) else self._twins.get(id(argument), argument)

    def _run(self, call: Call, replaced: Any = None, replacement: Tensor | None = None) -> Tensor:
        """On copies, so that neither what works in place nor a running mean changes anything."""

        def copied(argument: Any) -> Any:
            value = replacement if argument is replaced and replacement is not None else self._value(argument)
            return value.clone() if torch.is_tensor(value) else value

        found = run(call.name, call.function, *map_aggregate((call.arguments, call.keywords), copied))
        return tensors_in(found)[call.part]

    def _follow(self, call: Call) -> None:
        hidden = [each for each in call.inputs if each in self.axes]
        if call.name.removesuffix("_cell") in RECURRENT:
            raise InputError(
                "PyTorch runs it as one call, which hides its layers; write it as a loop over Linear layers"
            )
        if is_weight_layer(call):
            self._weight_layer(call, is_first=not hidden)
        elif hidden:
            self._separate(call, hidden)
        if call.reads_images and call not in self.sketches:
            for parameter in parameters_behind((call.arguments, call.keywords)):
                if id(parameter) not in self.laws.by_identity:
                    self.laws.add_shared(parameter)

    def _separate(self, call: Call, hidden: list[Call]) -> None:
        spreads = [
            spread_of_channels(functools.partial(self._run, call, each), self._results[each], self.axes[each])
            for each in hidden
        ]
        seen = [each for each in spreads if each]
        axes = sorted({axis for each in seen for axis in each.axes})
        self.axes[call] = tuple(axes) if seen or len(call.shape) != len(hidden[0].shape) else self.axes[hidden[0]]
        parameters = [each for each in leaves((call.arguments, call.keywords)) if parameters_behind(each)]
        if call in self.ending or not any(each.mixes_all for each in seen):
            pass
        elif call.name in MEANS:
            self.roles[call] = Role.MEAN
            del self.axes[call]
        elif call.name in CHANNEL_NORMALISATIONS:
            self.roles[call] = Role.NORMALISATION
            self.axes[call] = self.axes[hidden[0]]
            for parameter in parameters_behind(parameters):
                self.laws.add_own(parameter)
            return
        elif call.operation in WEIGHT_LAYERS and len(hidden) < 2:
            raise InputError("it mixes all the channels with fixed values; make those a parameter, frozen if you like")
        elif call.name not in ATTENTION or len(hidden) < 2:  # or else its one head is one of ever more
            raise InputError("it mixes all the channels, and is neither a linear layer, a mean nor attention")
        fan_in = math.prod(self._value(call.arguments[1]).shape[1:]) if _is_depthwise(call) else None
        for argument in parameters:
            is_whole = call in self.ending or not axes  # each copy is then one output, or one head
            if is_whole or goes_by_channel(
                functools.partial(self._run, call, argument), self._value(argument), tuple(axes)
            ):
                for parameter in parameters_behind(argument):
                    self.laws.add_own(parameter, fan_in)

    def _weight_layer(self, call: Call, is_first: bool) -> None:
        source, given = call.arguments[0], call.argument(1, "weight")
        is_convolution = call.operation.startswith("conv")
        axis = channel_axis(call)
        self.axes[call] = (axis,)
        weight, values = weight_behind(given, self._value), self._value(given).detach()
        fan_in = weight.parameter[0].numel()
        if call not in self.ending:
            self.hidden_widths.append(call.shape[axis])
        for bias in parameters_behind(bias_of(call)):
            self.laws.add_own(bias, fan_in, is_hidden_bias=not is_first)
        if call.operation == "embedding":
            self.laws.add_own(weight.parameter)
            return
        if not is_first and self.axes[source] and axis not in self.axes[source]:
            raise InputError(MIXES_POSITIONS)
        filters = values.reshape(len(values), -1).T if call.operation == "matmul" else values
        size = tuple(values.shape[2:]) if is_convolution else _flattened_positions(source, self.axes)
        deviation, root = self.laws.of_dense(weight, filters, math.prod(size))
        if is_first:
            self.laws.add_own(weight.parameter, fan_in)
            return
        size = size if is_convolution or root is not None else ()
        inputs = source.shape[axis] // (1 if is_convolution else math.prod(size))
        tangent = abs(weight.factor) * weight.parameter.requires_grad
        depthwise = functools.partial(_depthwise, call) if is_convolution and not _is_pointwise(call) else None
        kind = call.operation if is_convolution else "linear"
        shape = inputs, call.shape[axis], _groups(call), size
        self.streams[call] = self.laws.streams_of(weight, filters, role=(kind, shape, call in self.ending))
        self.sketches[call] = Sketch(*shape, deviation, root, tangent, axis, depthwise)
        self.roles[call] = Role.DENSE


def is_weight_layer(call: Call) -> bool:
    """Whether it gives channels of its own, from a matrix or from filters of parameters."""
    if not call.reads_images or call.operation not in (*WEIGHT_LAYERS, "embedding") or _is_depthwise(call):
        return False
    weight = call.argument(1, "other" if call.operation == "matmul" else "weight")
    return (
        bool(call.arguments and parameters_behind(weight))
        and len(weight.shape) >= 2
        and (call.operation != "matmul" or len(weight.shape) == 2)
    )


def is_random_layer(call: Call) -> bool:
    """Depthwise filters count too."""
    return is_weight_layer(call) or (call.reads_images and _is_depthwise(call))


def channel_axis(layer: Call) -> int:
    return 1 if layer.operation.startswith("conv") else len(layer.shape) - 1


def bias_of(call: Call) -> Any:
    return None if call.operation in ("matmul", "embedding") else call.argument(2, "bias")


def _groups(call: Call) -> int:
    return call.argument(6, "groups", 1) if call.operation.startswith("conv") else 1


def _is_depthwise(call: Call) -> bool:
    return 1 < _groups(call) == call.argument(0, "input").shape[1]


def _is_pointwise(call: Call) -> bool:
    has_one_tap = math.prod(call.argument(1, "weight").shape[2:]) == 1
    return has_one_tap and call.arguments[0].shape[2:] == call.shape[2:] and np.max(call.argument(3, "stride", 1)) == 1


def _depthwise(call: Call, x: Tensor, filters: Tensor) -> Tensor:
    """With the call's own stride, padding and dilation."""
    is_transposed = call.operation == "conv_transpose"
    names = (
        ("stride", "padding", "output_padding", "groups", "dilation")
        if is_transposed
        else ("stride", "padding", "dilation")
    )
    given = {name: value for name, value in call.keywords.items() if name in names}
    return call.function(x, filters, **given | dict(zip(names, call.arguments[3:])) | {"groups": len(filters)})


def _flattened_positions(source: Call, axes: dict[Call, Axes]) -> tuple[int, ...]:
    """Of the feature map that `source` flattens, if it does."""
    before = source.inputs[0] if source.operation == "reshape" and len(source.shape) == 2 else None
    is_whole = before and before.values == source.values and before.shape[0] == source.shape[0]
    return before.shape[2:] if before and is_whole and axes.get(before) == (1,) else ()


def _ending(calls: Sequence[Call]) -> set[Call]:
    """The last layers of weights and all that follows, whose channels are the outputs and do not grow.

    There are none unless the output depends on the images through those layers alone.
    """
    ending, waiting = set(), [calls[-1]]
    while waiting:
        if (call := waiting.pop()).function is None:
            return set()
        if call not in ending:
            ending.add(call)
            waiting += [] if is_weight_layer(call) else [each for each in call.inputs if each.reads_images]
    is_read_by_a_layer = any(
        each in ending for call in calls if is_weight_layer(call) or call not in ending for each in call.inputs
    )
    return set() if is_read_by_a_layer else ending
