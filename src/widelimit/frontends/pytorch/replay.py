"""Replays the calls of a module's pass, while each tensor's `Value` follows it."""

import functools
import inspect
import itertools
import math
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.node import map_aggregate

from widelimit.errors import InputError
from widelimit.frontends.pytorch import activations
from widelimit.frontends.pytorch.operations import SYNONYMS, Operations, number
from widelimit.frontends.pytorch.priors import Priors, ScaledParameter
from widelimit.frontends.pytorch.probe import as_inputs
from widelimit.frontends.pytorch.recording import OVERWRITTEN, REMEDY, Call, ModuleFailure, record, run
from widelimit.frontends.pytorch.snapshot import Snapshot
from widelimit.frontends.pytorch.steadiness import IMAGES, chance_error, check_steady
from widelimit.frontends.pytorch.traced import Traced
from widelimit.frontends.values import Value
from widelimit.support.memory import require_memory

SHAPE = "give one image's (channels, *spatial), with no batch axis"
FREEZE = "to freeze a layer, use requires_grad_(False)"
REFLECTED = {"radd": "add", "rmul": "mul", "rsub": "sub", "rdiv": "div", "rtruediv": "div"}  # as in 2 * x
ADVICE = {  # by a part of an operation's name
    "softmax": "let the module return its logits",
    "maxpool": "average pooling has one",
    "detach": FREEZE,
}


def traced_output(module: nn.Module, shape: tuple[int, ...], priors: Priors) -> Value:
    """The `Value` of the module's output."""
    require_memory(64 * IMAGES * math.prod(shape), "tracing on this input_shape", "use smaller images")
    generator = torch.Generator().manual_seed(0)

    def noise(*size: int) -> Tensor:
        return as_inputs(module, torch.randn(size, generator=generator))

    snapshot = Snapshot(module)
    x = noise(IMAGES, *shape)
    try:
        with torch.enable_grad():
            first = record(module, x)
            if snapshot.has_drawn and module.training:
                raise chance_error()
            replay = _Replay(module, priors)
            value = replay.follow(first.calls, x)
            replay.check_against(first.output, noise(*first.output.shape))
            try:
                check_steady(module, first, snapshot, lambda count: noise(count, *shape))
            except ModuleFailure as failure:
                raise InputError(
                    f"{failure.place}: it takes {IMAGES} images, and fails on a second batch or another batch size "
                    f"({failure.error}); let it take any number of images, as x.view(len(x), -1) does"
                ) from None
    except ModuleFailure as failure:
        raise _explained(failure) from None
    finally:
        snapshot.restore()
    return value


def _explained(failure: ModuleFailure) -> InputError:
    if isinstance(failure.error, AssertionError):
        return InputError(f"{failure.place}: an assert fails on this input_shape ({failure.error})")
    if failure.name == "embedding":  # which takes no real numbers, of any shape
        return InputError(f"{failure.place}: {_no_limit(failure.name)}. {REMEDY}")
    return InputError(
        f"{failure.place}: it fails on images of this input_shape, in a batch of {IMAGES} ({failure.error}); {SHAPE}"
    )


class _Replay:
    def __init__(self, module: nn.Module, priors: Priors) -> None:
        self._priors = priors
        self._results: dict[Call, Tensor] = {}
        self._traced: dict[Call, Traced] = {}
        self._trained = {name: each for name, each in module.named_parameters() if each.requires_grad}
        # The replay has parameters of its own, on the same memory, which no gradient hook reaches.
        self._twins = {id(each): each.detach().requires_grad_() for each in self._trained.values()}
        for name, each in itertools.chain(module.named_parameters(), module.named_buffers()):
            twin = self._twins.get(id(each), each)
            priors.remember(twin, ScaledParameter(name, twin))

    def follow(self, calls: list[Call], x: Tensor) -> Value:
        for call in calls:
            try:
                self._step(call, x)
            except InputError as error:
                message = str(error) if str(error).startswith(call.place) else f"{call.place}: {error}"
                raise InputError(f"{message}. {REMEDY}") from None
        traced = self._traced[calls[-1]]
        self._output = self._results[calls[-1]]
        try:
            return traced.unpadded if traced.layout == "n" else Traced(traced.unpadded, traced.layout).channels_first
        except InputError as error:
            raise InputError(f"module, its output: {error}. {REMEDY}") from None

    def check_against(self, output: Tensor, noise: Tensor) -> None:
        """The calls do not show `no_grad`, a backward of the module's own, or a change through `.data` or NumPy."""
        if not torch.allclose(self._output, output, rtol=1e-3, atol=1e-6, equal_nan=True):
            raise InputError(f"module: its trace computes something else; avoid changing tensors in place. {REMEDY}")
        if not self._output.requires_grad or not self._twins:
            return
        cotangent = noise.to(output) * torch.finfo(output.dtype).max ** 0.25  # so large that clipping by a hook shows
        stand_in = 0 * self._output  # so that there is a graph, even if all of the module is under `no_grad`
        gradients = functools.partial(
            torch.autograd.grad, grad_outputs=cotangent, retain_graph=True, materialize_grads=True
        )
        ours = gradients(self._output, list(self._twins.values()))
        try:
            theirs = gradients(output + stand_in, list(self._trained.values()))
        except RuntimeError as error:
            raise InputError(
                f"module: its backward pass fails, so it has no NTK ({error}); avoid changing tensors in place"
            ) from None
        for name, first, second in zip(self._trained, ours, theirs):
            if (first - second).abs().max() > 0.01 * first.abs().max():
                raise InputError(
                    f"module.{name}: its gradient is not that of the trace, as under no_grad or a hook that changes "
                    f"it; {FREEZE}. {REMEDY}"
                )

    def _step(self, call: Call, x: Tensor) -> None:
        if call.name == OVERWRITTEN:
            raise InputError("it reads a tensor that was changed in place, through a view or by indexing")
        if call.function is None:
            self._results[call] = x
            self._traced[call] = Traced.plain(Value(x.shape[1], tuple(x.shape[2:])))
            return
        arguments, keywords = map_aggregate((call.arguments, call.keywords), self._as_traced)
        name = REFLECTED.get(call.name) or SYNONYMS.get(call.name, call.name)
        arguments = arguments[::-1] if call.name in REFLECTED else arguments
        if not call.reads_images:
            self._follow_parameter(name, arguments, self._run(call))
            return

        is_activation = name in activations.BUILT_IN or name in activations.OTHERS
        if not is_activation and (name.startswith("_") or not hasattr(Operations, name) or name == "by_channel"):
            raise _no_limit(name)
        if name not in ("add", "sub", "mul", "div", "cat", "matmul") and any(map(torch.is_tensor, arguments[:1])):
            raise InputError("the images must be its first argument, and not its weights")
        result = self._run(call)
        if (pool := re.search(r"pool(\d)d$", call.name)) and int(pool[1]) != result.ndim - 2:
            shape = (arguments[0] if arguments else keywords["input"]).lengths(IMAGES)[1:]
            raise InputError(f"it pools {pool[1]} axes of {shape}, and only positions can be pooled")
        rules = Operations(call.place, tuple(result.shape), self._priors)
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
            result = run(call.name, call.function, *copies)
        except RuntimeError:  # in a step that the module takes under `no_grad`, as spectral_norm does
            result = None
        if not isinstance(result, Tensor):
            raise InputError("it is a computation on its parameters, and only a constant multiple is translated")
        self._results[call] = result
        return result

    def _as_tensor(self, argument: Any, finish: Callable[[Tensor], Tensor]) -> Any:
        tensor = self._results[argument] if isinstance(argument, Call) else self._twins.get(id(argument), argument)
        return finish(tensor) if torch.is_tensor(tensor) else tensor

    def _as_traced(self, argument: Any) -> Any:
        is_traced = isinstance(argument, Call) and argument.reads_images
        return self._traced[argument] if is_traced else self._as_tensor(argument, lambda tensor: tensor)

    def _follow_parameter(self, name: str, arguments: tuple, result: Tensor) -> None:
        """A constant multiple, a copy or the transpose of a parameter is still a weight."""
        if name in ("t", "T", "copy") and (origin := self._priors.find(arguments[0])):
            self._priors.remember(result, origin)
        elif name in ("mul", "div") and len(arguments) == 2:
            for tensor, other in [arguments, arguments[::-1]] if name == "mul" else [arguments]:
                if (origin := self._priors.find(tensor)) and (factor := number(other)) is not None:
                    factor = factor if name == "mul" else 1 / factor
                    self._priors.remember(result, origin._replace(factor=origin.factor * factor))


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
