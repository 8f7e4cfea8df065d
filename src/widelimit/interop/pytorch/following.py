"""Runs a module's graph on two random images, while each tensor's `Value` follows it."""

import inspect
import itertools
import math
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn

from widelimit.errors import InputError, shown
from widelimit.interop.pytorch import activations
from widelimit.interop.pytorch.graphs import BATCH_NORMS, OPENED, QUESTIONS, REMEDY, Holder, name_of, place_of, trace
from widelimit.interop.pytorch.operations import SYNONYMS, Operations, number
from widelimit.interop.pytorch.traced import Traced
from widelimit.interop.pytorch.weights import Weights
from widelimit.interop.values import Value
from widelimit.runtime import require_memory

IMAGES = 2
SHAPE = "give one image's (channels, *spatial), with no batch axis"
ADVICE = {  # by a part of an operation's name
    "softmax": "let the module return its logits",
    "maxpool": "average pooling has one",
    "lazy": "run the module once first",
    "dataparallel": "pass its .module",
    "unsqueeze": "if this is the input, reshape the images outside the module",
    "unflatten": "if this is the input, reshape the images outside the module",
}


def follow(module: nn.Module, shape: tuple[int, ...], weights: Weights) -> Value:
    """The `Value` of the module's output."""
    tensors = itertools.chain(module.parameters(), module.buffers(), [torch.empty(0)])
    model = next(each for each in tensors if each.is_floating_point())
    require_memory(32 * IMAGES * math.prod(shape), "tracing on this input_shape", "use smaller images")
    holder = Holder(module)
    with torch.random.fork_rng(), torch.enable_grad():
        x = torch.randn(IMAGES, *shape).to(model)
        graph = trace(holder, lambda part: _Follower(holder, part, weights.fresh()).follow(x.clone()))
        follower = _Follower(holder, graph, weights)
        traced = _seeded(follower.follow, x)
        value = follower.result(traced)
        _check_against_module(module, traced, _seeded(module, x))
    return value


def _check_against_module(module: nn.Module, traced: Tensor, output: Tensor) -> None:
    """A trace does not see `no_grad`; and it turns `a += b` into `a = a + b`, which leaves the old a as it was."""
    if not torch.allclose(traced, output, rtol=1e-3, atol=1e-6, equal_nan=True):
        raise InputError(f"module: its trace computes something else; avoid changing tensors in place. {REMEDY}")
    trained = {name: each for name, each in module.named_parameters() if each.requires_grad}
    if not traced.requires_grad:
        return
    remedy = f"to freeze it, use requires_grad_(False). {REMEDY}"
    for name, parameter in trained.items():
        if parameter._backward_hooks:
            raise InputError(f"module.{name}: a hook may change its gradient; {remedy}")
    cotangent = torch.randn_like(traced)
    stand_in = 0 * traced  # so that there is a graph, even if all of the module is under `no_grad`
    ours, theirs = (
        torch.autograd.grad(each, list(trained.values()), cotangent, retain_graph=True, materialize_grads=True)
        for each in (traced, output + stand_in)
    )
    for name, first, second in zip(trained, ours, theirs):
        if (first - second).abs().max() > 0.01 * first.abs().max():
            raise InputError(f"module.{name}: its gradient is not that of the trace, as under no_grad; {remedy}")


def _seeded(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    torch.manual_seed(0)
    return function(x.clone())


class _ShapeError(Exception):
    """The module itself fails, so no estimate would help."""


class _Follower(fx.Interpreter):
    def __init__(self, holder: nn.Module, graph: fx.Graph, weights: Weights) -> None:
        super().__init__(holder, graph=graph, garbage_collect_values=False)
        self.extra_traceback = False
        self._weights = weights
        self._traced: dict[int, tuple[Tensor, Traced | None]] = {}  # by identity; None once an alias has changed it

    def follow(self, x: Tensor) -> Any:
        self._traced[id(x)] = x, Traced.plain(Value(x.shape[1], tuple(x.shape[2:])))
        return self.run(x)

    def result(self, output: Any) -> Value:
        if id(output) not in self._traced:
            raise InputError(f"module: expected one tensor that depends on the input, got {shown(output)}")
        try:
            traced = self._as_traced(output)
            return traced.unpadded if traced.layout == "n" else Traced(traced.unpadded, traced.layout).channels_first
        except InputError as error:
            raise InputError(f"module, its output: {error}. {REMEDY}") from None

    def run_node(self, node: fx.Node) -> Any:
        if not node.op.startswith("call_"):
            return super().run_node(node)
        name = name_of(node)
        place = place_of(node.meta.get("nn_module_stack", {}))
        if node.op != "call_module" and not place.partition(" (")[2].startswith(OPENED):
            place += f", {name}"
        try:
            return self._call(node, name, place)
        except _ShapeError as error:
            raise InputError(f"{place}: it fails on images of this input_shape ({error}); {SHAPE}") from None
        except InputError as error:
            message = str(error) if str(error).startswith(place) else f"{place}: {error}"
            raise InputError(f"{message}. {REMEDY}") from None

    def _call(self, node: fx.Node, name: str, place: str) -> Any:
        arguments, keywords = self.fetch_args_kwargs_from_env(node)
        inputs = [self.env[each] for each in node.all_input_nodes if id(self.env[each]) in self._traced]
        if not inputs or name in QUESTIONS:
            try:
                result = self._run(node)
            except _ShapeError as error:
                if inputs or not any(map(torch.is_tensor, arguments)):
                    raise
                raise InputError(
                    f"it fails in a computation on its parameters, such as spectral_norm ({error})"
                ) from None
            self._follow_parameter(name, arguments, result)
            return result

        traced, traced_keywords = fx.node.map_aggregate((arguments, keywords), self._as_traced)
        if (pool := re.search(r"pool(\d)d$", name)) and int(pool[1]) != inputs[0].ndim - 2 and name in SYNONYMS:
            raise InputError(
                f"it pools {pool[1]} axes of {tuple(inputs[0].shape[1:])}, and only positions can be pooled"
            )
        name = SYNONYMS.get(name, name)
        if node.op == "call_module":
            layer = self.fetch_attr(node.target)
            if type(layer) not in BATCH_NORMS:
                raise _no_limit(type(layer).__name__, "layer")
            # Before it runs, which in training mode would change its statistics.
            found = Operations(place, (), self._weights).batch_norm(traced[0], layer)
            result = self._run(node)
        elif name in activations.BUILT_IN or name in activations.OTHERS:
            result = self._run(node)
            found = self._activated(node, name, Operations(place, (), self._weights), traced, traced_keywords)
        elif not name.startswith("_") and hasattr(Operations, name) and name != "by_channel":
            result = self._run(node)
            rule = getattr(Operations(place, tuple(result.shape), self._weights), name)
            found = _apply(rule, traced, traced_keywords)
        else:
            raise _no_limit(name, "operation")
        if not result.is_floating_point() or found.lengths(IMAGES) != tuple(result.shape):
            cause = "ceil_mode adds a partial window" if name == "avg_pool" else "its result is not real features"
            raise InputError(f"{cause}, which is not translated")
        if any(result is each for each in inputs) and found != self._as_traced(result):
            self._forget_aliases(result)
        self._traced[id(result)] = result, found
        return result

    def _run(self, node: fx.Node) -> Any:
        try:
            return super().run_node(node)
        except (RuntimeError, ValueError, IndexError, TypeError) as error:
            raise _ShapeError(error) from None

    def _activated(self, node: fx.Node, name: str, rules: Operations, arguments: tuple, keywords: dict) -> Traced:
        keywords = dict(keywords)
        x, *options = arguments or [keywords.pop("input")]
        if not isinstance(x, Traced) or any(
            isinstance(each, Traced | Tensor) for each in (*options, *keywords.values())
        ):
            raise InputError("its options must be plain numbers")
        layers = _apply(activations.BUILT_IN[name], options, keywords) if name in activations.BUILT_IN else None

        def function(values: Tensor) -> Tensor:
            return getattr(self, node.op)(node.target, (values, *options), keywords)

        return rules.by_channel(x, *(layers or [activations.wrapped(name, function)]))

    def _follow_parameter(self, name: str, arguments: tuple, result: Any) -> None:
        """A constant multiple or the transpose of a parameter is still a weight."""
        if name in ("t", "T") and (origin := self._weights.find(arguments[0])):
            self._weights.remember(result, origin)
        elif name in ("mul", "div", "truediv") and len(arguments) == 2:
            for tensor, other in [arguments, arguments[::-1]] if name == "mul" else [arguments]:
                if (origin := self._weights.find(tensor)) and (factor := number(other)) is not None:
                    factor = factor if name == "mul" else 1 / factor
                    self._weights.remember(result, origin._replace(factor=origin.factor * factor))

    def _as_traced(self, argument: Any) -> Any:
        if id(argument) not in self._traced:
            return argument
        traced = self._traced[id(argument)][1]
        if traced is None:
            raise InputError("it reads a tensor that was changed in place through a view")
        return traced

    def _forget_aliases(self, changed: Tensor) -> None:
        for key, (tensor, _) in self._traced.items():
            if tensor.untyped_storage().data_ptr() == changed.untyped_storage().data_ptr():
                self._traced[key] = tensor, None


def _no_limit(name: str, kind: str) -> InputError:
    advice = next((f"; {text}" for part, text in ADVICE.items() if part in name.casefold().replace("_", "")), "")
    return InputError(f"widelimit has no exact limit for this {kind}{advice}")


def _apply(rule: Callable, arguments: Any, keywords: dict) -> Any:
    try:
        inspect.signature(rule).bind(*arguments, **keywords)
    except TypeError as error:
        raise InputError(f"it has an argument that is not translated ({error})") from None
    return rule(*arguments, **keywords)
