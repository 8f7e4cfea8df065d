"""A module as a graph of functions, from torch.fx.

torch.fx stops where Python asks for a tensor's truth or length. If only shapes decide that, as in an `assert` or in
`len(x)`, the graph so far is run to find the answer, and tracing starts again.
"""

import pickle
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

from widelimit.errors import InputError, warn

QUESTIONS = ("size", "dim", "numel", "shape", "ndim", "dtype", "device")  # that do not read a tensor's values
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
# PyTorch's own modules that are traced into, by their names without the number of axes. Any other is refused whole.
OPENED = (
    *("Linear", "Conv", "ConvTranspose", "AvgPool", "AdaptiveAvgPool", "ZeroPad", "ConstantPad", "CircularPad"),
    *("LayerNorm", "RMSNorm", "GroupNorm", "Dropout", "Flatten", "Identity", "Sequential"),
    *("ReLU", "LeakyReLU", "GELU", "SiLU", "ELU", "SELU", "CELU", "Softplus", "Sigmoid", "Tanh", "Mish", "ReLU6"),
    *("Hardtanh", "Hardswish", "Hardsigmoid", "Hardshrink", "Softshrink", "Softsign", "Tanhshrink", "LogSigmoid"),
    "Threshold",
)
PYTHON_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
REMEDY = "For a module with no exact limit here, sampled_kernel estimates both kernels"


class Holder(nn.Module):
    """So that the module is called as a user calls it, with its defaults and its hooks, and gains no attributes."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Tensor) -> Tensor:
        return self.module(x)


def trace(holder: Holder, evaluate: Callable[[fx.Graph], Any]) -> fx.Graph:
    """`evaluate` gives the output of a graph on the images."""
    answers: list[Any] = []
    while True:
        tracer = _Tracer(answers)
        before = _random_states(holder)
        try:
            graph = tracer.trace(holder)
        except _Question as question:
            ask, node = question.args
            if ask is bool and _reads_values(node):
                raise InputError(
                    f"{place_of(tracer.module_stack)}: its control flow depends on a tensor's values, so it is no "
                    f"fixed network. {REMEDY}"
                ) from None
            tracer.graph.output(node)
            answers.append(ask(evaluate(tracer.graph)))
        except AssertionError as error:
            raise InputError(
                f"{place_of(tracer.module_stack)}: an assert fails on this input_shape ({error})"
            ) from None
        except (ValueError, TypeError, RuntimeError, AttributeError, NameError, LookupError) as error:
            raise InputError(f"{place_of(tracer.module_stack)}: torch.fx cannot trace it ({error}). {REMEDY}") from None
        else:
            if _random_states(holder) != before:
                _object_to_chance(holder.module)
            return graph


def _random_states(module: nn.Module) -> tuple[Any, ...]:
    """Tracing only records a dropout, so what moves these is drawn by the module's Python code."""
    numpy_state = [np.asarray(each).tolist() for each in np.random.get_state()]
    held = [value for part in module.modules() for value in vars(part).values()]
    own_states = [pickle.dumps(each) for each in held if type(each) in PYTHON_GENERATORS]
    torch_states = [
        each.get_state().tolist() for each in (torch.default_generator, *held) if type(each) is torch.Generator
    ]
    return random.getstate(), numpy_state, own_states, torch_states


def _object_to_chance(module: nn.Module) -> None:
    problem = "module: its forward draws random numbers, as stochastic depth does, and a trace holds only one outcome"
    if module.training:
        raise InputError(f"{problem}; call .eval() if that switches them off. {REMEDY}")
    warn(f"{problem}; these kernels are right only if eval mode ignores them")


def place_of(module_stack: dict[str, tuple[str, Any]]) -> str:
    path, kind = list(module_stack.values())[-1] if module_stack else ("module", nn.Module)
    return f"{path} ({kind.__name__})"


def name_of(node: fx.Node) -> str:
    """Of a function, a method or an attribute, whether or not it works in place."""
    name = node.target if isinstance(node.target, str) else node.target.__name__
    return node.args[1] if name == "getattr" else name.strip("_")


def _reads_values(node: fx.Node) -> bool:
    """Of the input, and not only its shape."""
    seen = set()
    waiting = [node]
    while waiting:
        current = waiting.pop()
        if current not in seen and name_of(current) not in QUESTIONS:
            seen.add(current)
            waiting += current.all_input_nodes
    return any(each.op == "placeholder" for each in seen)


class _Question(BaseException):
    """Its arguments are `bool` or `len`, and a node. A module's own `except Exception` must not catch it."""


class _Proxy(fx.Proxy):
    def __len__(self) -> int:
        return self.tracer.answer(len, self)

    def __getattr__(self, name: str) -> Any:
        return _Attribute(self, name)


class _Attribute(fx.proxy.Attribute, _Proxy):
    pass


class _Tracer(fx.Tracer):
    def __init__(self, answers: list[Any]) -> None:
        super().__init__()
        self._answers = iter(answers)

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        kind = type(module).__name__.removesuffix("1d").removesuffix("2d").removesuffix("3d")
        return isinstance(module, BATCH_NORMS) or (super().is_leaf_module(module, name) and kind not in OPENED)

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)

    def to_bool(self, proxy: fx.Proxy) -> bool:
        return self.answer(bool, proxy)

    def answer(self, ask: Callable, proxy: fx.Proxy) -> Any:
        node = proxy.node
        if (known := next(self._answers, None)) is None:
            raise _Question(ask, node)
        return known
