"""Passes of a module at its own widths, each with its weights shuffled, which stands for drawing them anew."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.node import map_aggregate

from widelimit.frontends.pytorch.calls import Call, tensors_in
from widelimit.frontends.pytorch.tangents import signs
from widelimit.frontends.pytorch.wide.network import WideNetwork
from widelimit.frontends.pytorch.wide.plan import channel_axis, is_weight_layer

OUTPUTS = 1024  # for which the last layer is drawn several times
BY_CHANNEL = ("batch_norm", "instance_norm", "group_norm")

Watch = Callable[[Tensor, int], Tensor]  # sees a layer's output and its axis of channels, and gives what goes on


class ShuffledModule:
    """It replays the calls of a `network` whose images pass as one batch."""

    def __init__(self, network: WideNetwork) -> None:
        self._network = network
        ending = [call for call in network.calls if network.planned[call] in network.plan.ending]
        self._trunk = [call for call in network.calls if call not in ending]
        self._ending = ending
        self._repeats = math.ceil(OUTPUTS * len(network.images) / network.calls[-1].values) if ending else 1
        self.hidden = [call for call in self._trunk if is_weight_layer(call)]
        self._watched = {
            _end_of(call, network.calls): channel_axis(call) for call in network.calls if is_weight_layer(call)
        }

    def outputs(self, watch: Watch) -> Tensor:
        """(images, outputs). `watch` sees the `hidden` layers first."""
        results: dict[Call, Tensor] = {}
        self._replay(self._trunk, results, watch)
        ends = []
        for _ in range(self._repeats):
            self._replay(self._ending, results, watch)
            ends.append(results[self._network.calls[-1]].reshape(len(self._network.images), -1))
        return torch.cat(ends, 1)

    def _replay(self, calls: Sequence[Call], results: dict[Call, Tensor], watch: Watch) -> None:
        shuffled = functools.cache(self._shuffled)  # so that a tied parameter stays tied

        def value(argument: Any) -> Any:
            if isinstance(argument, Call):
                return results[argument]
            if isinstance(argument, nn.Parameter):
                return shuffled(argument)
            return argument.clone() if torch.is_tensor(argument) else argument  # running statistics would move

        for call in calls:
            if call.function is None:
                results[call] = self._network.images.clone()
                continue
            arguments, keywords = map_aggregate((call.arguments, call.keywords), value)
            result = tensors_in(call.function(*arguments, **keywords))[call.part]
            results[call] = watch(result, self._watched[call]) if call in self._watched else result

    def _shuffled(self, parameter: Tensor) -> Tensor:
        """Whole filters move, so that they keep any correlation."""
        values, law = parameter.detach(), self._network.plan.laws.by_identity.get(id(parameter))
        is_drawn = law.deviation if law else values.ndim > 1
        if not is_drawn:
            return values.clone()
        filters = values.reshape(-1, math.prod(values.shape[2:]))
        return (filters[torch.randperm(len(filters))] * signs((len(filters), 1), None, values)).reshape(values.shape)


def _end_of(layer: Call, calls: Sequence[Call]) -> Call:
    """A normalisation of each channel counts as a part of its layer. It is steep wherever a filter all but cancels."""
    following = calls[calls.index(layer) + 1 :][:1]
    return next((each for each in following if each.name in BY_CHANNEL and each.inputs[0] is layer), layer)
