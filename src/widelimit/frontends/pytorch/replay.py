"""Replays the calls of a module's pass, while each tensor's `Value` follows it."""

import inspect
import itertools
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.fx.node import map_aggregate

from widelimit.errors import InputError
from widelimit.frontends.pytorch import activations
from widelimit.frontends.pytorch.by_hand import with_whole_normalisations
from widelimit.frontends.pytorch.calls import REFLECTED, WEIGHT_LAYERS, Call, tensors_in
from widelimit.frontends.pytorch.faithful import FREEZE, check_faithful, twins_of
from widelimit.frontends.pytorch.obstacles import Obstacles, stand_in
from widelimit.frontends.pytorch.operations import Operations
from widelimit.frontends.pytorch.operations.base import number
from widelimit.frontends.pytorch.priors import Priors, ScaledParameter
from widelimit.frontends.pytorch.probe import as_inputs
from widelimit.frontends.pytorch.readers import Readers
from widelimit.frontends.pytorch.recording import OVERWRITTEN, READS_OVERWRITTEN, REMEDY, ModuleFailure, record, run
from widelimit.frontends.pytorch.snapshot import preserved
from widelimit.frontends.pytorch.steadiness import IMAGES, chance_error, check_steady
from widelimit.frontends.pytorch.traced import Traced
from widelimit.frontends.values import Value
from widelimit.support.memory import require_memory

SHAPE = (
    "give one image's (channels, *spatial), with no batch axis; or if the module takes only one batch, as the nodes of "
    "a graph are, use limit_kernel on that"
)
ADVICE = {  # by a part of an operation's name
    "softmax": "let the module return its logits",
    "maxpool": "average pooling has one",
    "detach": FREEZE,
}


class Replayed(NamedTuple):
    output: Value
    priors: Priors
    calls: list[Call]
    channels_last: bool  # whether the module takes its images so


def replayed(module: nn.Module, shape: tuple[int, ...], new_priors: Callable[[], Priors], lists_all: bool) -> Replayed:
    """Unless it `lists_all` the obstacles, it is refused at the first."""
    require_memory(64 * IMAGES * math.prod(shape), "tracing on this input_shape", "use smaller images")
    generator = torch.Generator().manual_seed(0)

    def noise(*size: int) -> Tensor:
        return as_inputs(module, torch.randn(size, generator=generator))

    x = noise(IMAGES, *shape)
    try:
        with preserved(module) as snapshot, torch.enable_grad():
            first = record(module, x)
            if snapshot.has_drawn and module.training:
                raise chance_error()
            replay = _in_either_layout(module, with_whole_normalisations(first.calls), x, new_priors, lists_all)
            check_faithful(module, first.output, replay.output, replay.twins, REMEDY)
            try:
                check_steady(module, first, snapshot, lambda count: noise(count, *shape))
            except ModuleFailure as failure:
                raise InputError(
                    f"{failure.place}: it takes {IMAGES} images, and fails on a second batch or another batch size "
                    f"({failure.error}); let it take any number of images, as x.view(len(x), -1) does"
                ) from None
    except ModuleFailure as failure:
        raise _explained(failure) from None
    return Replayed(replay.value, replay.priors, first.calls, replay.channels_last)


def _in_either_layout(
    module: nn.Module, calls: list[Call], x: Tensor, new_priors: Callable[[], Priors], lists_all: bool
) -> "_Replay":
    """The images' channels are taken to be last only if the first layer of weights does not find them first."""
    tried = [_Replay(module, calls, new_priors(), x, lists_all, channels_last=False)]
    if tried[0].obstacles and not tried[0].has_started and x.ndim > 2:
        tried.append(_Replay(module, calls, new_priors(), x, lists_all, channels_last=True))
    best = min(tried, key=lambda replay: len(replay.obstacles))
    if best.obstacles:
        raise best.obstacles.error(REMEDY)
    return best


def _explained(failure: ModuleFailure) -> InputError:
    if isinstance(failure.error, AssertionError):
        return InputError(f"{failure.place}: an assert fails on this input_shape ({failure.error})")
    if failure.name.startswith("embedding"):  # which takes no real numbers, of any shape
        return InputError(f"{failure.place}: {_no_limit(failure.name)}. {REMEDY}")
    return InputError(
        f"{failure.place}: it fails on images of this input_shape, in a batch of {IMAGES} ({failure.error}); {SHAPE}"
    )


class _Replay:
    def __init__(
        self, module: nn.Module, calls: list[Call], priors: Priors, x: Tensor, lists_all: bool, channels_last: bool
    ) -> None:
        self.priors = priors
        self.channels_last = channels_last
        self.obstacles = Obstacles()
        self.has_started = False  # whether it passed a layer of weights before any obstacle
        self._calls = calls
        self._readers = Readers(calls)
        self._results: dict[Call, Tensor] = {}
        self._traced: dict[Call, Traced | None] = {}  # None behind an obstacle that hides the axes
        self.twins = twins_of(module)
        for name, each in itertools.chain(module.named_parameters(), module.named_buffers()):
            twin = self.twins.get(id(each), each)
            priors.remember(twin, ScaledParameter(name, twin))
        self._follow(x, lists_all)

    def _follow(self, x: Tensor, lists_all: bool) -> None:
        channels, *spatial = x.movedim(-1, 1).shape[1:] if self.channels_last else x.shape[1:]
        images = Value(channels, tuple(spatial))
        for call in self._calls:
            if call.name == "images":
                self._results[call] = x
                self._traced[call] = (Traced.channels_last if self.channels_last else Traced.plain)(images)
                continue
            try:
                self._step(call)
                self.has_started |= call.operation in WEIGHT_LAYERS and not self.obstacles
            except InputError as error:
                self.obstacles.add(call.place, error)
                if not lists_all:
                    return
            if call not in self._results:
                self._results[call] = x.new_ones(call.shape)
            if call.reads_images and call not in self._traced:
                given = next((self._traced[each] for each in call.inputs if each.reads_images), None)
                self._traced[call] = stand_in(call, given, images)
        self.output = self._results[self._calls[-1]]
        if traced := self._traced[self._calls[-1]]:
            try:
                self.value = (
                    traced.unpadded if traced.layout == "n" else Traced(traced.unpadded, traced.layout).channels_first
                )
            except InputError as error:
                self.obstacles.add("module, its output", error)

    def _step(self, call: Call) -> None:
        if call.name == OVERWRITTEN:
            raise InputError(READS_OVERWRITTEN)
        name = call.operation
        is_activation = name in activations.BUILT_IN or name in activations.OTHERS
        if call.reads_images and not is_activation and not Operations.has_rule(name):
            raise _no_limit(name)
        if any(each.reads_images and self._traced[each] is None for each in call.inputs):
            return
        arguments, keywords = map_aggregate((call.arguments, call.keywords), self._as_traced)
        arguments = arguments[::-1] if call.name in REFLECTED else arguments
        if not call.reads_images:
            self._follow_parameter(name, arguments, self._run(call))
            return

        if name not in ("add", "sub", "mul", "div", "cat", "matmul") and any(map(torch.is_tensor, arguments[:1])):
            raise InputError("the images must be its first argument, and not its weights")
        result = self._run(call)
        if (pool := re.search(r"pool(\d)d$", call.name)) and int(pool[1]) != result.ndim - 2:
            shape = (arguments[0] if arguments else keywords["input"]).lengths(IMAGES)[1:]
            raise InputError(f"it pools {pool[1]} axes of {shape}, and only positions can be pooled")
        rules = Operations(call, self.priors, self._readers)
        if is_activation:
            found = _activated(call, rules, arguments, keywords)
        else:
            found = _apply(getattr(rules, name), arguments, keywords)
        if not result.is_floating_point() or found.lengths(IMAGES) != tuple(result.shape):
            cause = "ceil_mode adds a partial window" if name == "avg_pool" else "its result is not real features"
            raise InputError(f"{cause}, which is not translated")
        self._traced[call] = found

    def _run(self, call: Call) -> Tensor:
        """On copies, so that what works in place changes no other call's result."""
        copies = map_aggregate((call.arguments, call.keywords), lambda each: self._as_tensor(each, torch.clone))
        try:
            result = tensors_in(run(call.name, call.function, *copies))[call.part]
        except (RuntimeError, IndexError):  # in a step that the module takes under `no_grad`, as spectral_norm does
            raise InputError(
                "it is a computation on its parameters, and only a constant multiple is translated"
            ) from None
        self._results[call] = result
        return result

    def _as_tensor(self, argument: Any, finish: Callable[[Tensor], Tensor]) -> Any:
        tensor = self._results[argument] if isinstance(argument, Call) else self.twins.get(id(argument), argument)
        return finish(tensor) if torch.is_tensor(tensor) else tensor

    def _as_traced(self, argument: Any) -> Any:
        is_traced = isinstance(argument, Call) and argument.reads_images
        return self._traced[argument] if is_traced else self._as_tensor(argument, lambda tensor: tensor)

    def _follow_parameter(self, name: str, arguments: tuple, result: Tensor) -> None:
        """A constant multiple, a copy or the transpose of a parameter is still a weight, and a vector may gain axes."""
        is_whole_vector = name in ("reshape", "getitem") and arguments[0].numel() == result.numel() in result.shape
        if (name in ("t", "T", "copy") or is_whole_vector) and (origin := self.priors.find(arguments[0])):
            self.priors.remember(result, origin)
        elif name in ("mul", "div") and len(arguments) == 2:
            for tensor, other in [arguments, arguments[::-1]] if name == "mul" else [arguments]:
                if (origin := self.priors.find(tensor)) and (factor := number(other)) is not None:
                    factor = factor if name == "mul" else 1 / factor
                    self.priors.remember(result, origin._replace(factor=origin.factor * factor))


def _activated(call: Call, rules: Operations, arguments: tuple, keywords: dict) -> Traced:
    name, torch_function, keywords = call.name, call.function, dict(keywords)
    x, *options = arguments or [keywords.pop("input")]
    if not isinstance(x, Traced) or any(isinstance(each, Traced | Tensor) for each in (*options, *keywords.values())):
        raise InputError("its options must be plain numbers")
    layers = _apply(activations.BUILT_IN[name], options, keywords) if name in activations.BUILT_IN else None
    return rules.by_channel(x, *(layers or [activations.wrapped(name, torch_function, options, keywords)]))


def _no_limit(name: str) -> InputError:
    advice = next((f"; {text}" for part, text in ADVICE.items() if part in name.replace("_", "")), "")
    return InputError(f"widelimit has no exact limit for this operation{advice}")


def _apply(rule: Callable, arguments: Any, keywords: dict) -> Any:
    try:
        inspect.signature(rule).bind(*arguments, **keywords)
    except TypeError as error:
        raise InputError(f"it has an argument that is not translated ({error})") from None
    return rule(*arguments, **keywords)
