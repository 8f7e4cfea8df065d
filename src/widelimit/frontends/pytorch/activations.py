"""PyTorch's functions of one value, by their names, as layers. Each takes the function's own further arguments."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from widelimit.errors import InputError
from widelimit.model.activations.custom import Activation
from widelimit.model.activations.exponentials import Exp, Sin
from widelimit.model.activations.powers import Polynomial, Sign
from widelimit.model.activations.rectifiers import Abs, LeakyReLU, ReLU
from widelimit.model.activations.smooth import GELU, Erf, Sigmoid, Tanh
from widelimit.model.activations.soft import ELU, SiLU, Softplus
from widelimit.model.layers.base import Layer
from widelimit.model.layers.scaling import Scale

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805
SOFTPLUS_THRESHOLD = 20  # from which PyTorch's is linear, and within 3e-9 of ours


def _power(exponent: Any) -> list[Layer]:
    if not isinstance(exponent, int | float) or exponent not in range(17):
        raise InputError("only the whole powers from 0 to 16 are activations here")
    return [Polynomial([0] * int(exponent) + [1])]


# None stands for a variant that has no class of its own.
BUILT_IN: dict[str, Callable[..., list[Layer] | None]] = {
    "abs": lambda: [Abs()],
    "celu": lambda alpha=1.0, inplace=False: [Scale(1 / alpha), ELU(), Scale(alpha)] if alpha > 0 else None,
    "cos": lambda: [Sin(phase=math.pi / 2)],
    "elu": lambda alpha=1.0, inplace=False: [ELU(alpha)],
    "erf": lambda: [Erf()],
    "exp": lambda: [Exp()],
    "gelu": lambda approximate="none": [GELU()] if approximate == "none" else None,
    "leaky_relu": lambda negative_slope=0.01, inplace=False: [LeakyReLU(negative_slope)],
    "pow": _power,
    "relu": lambda inplace=False: [ReLU()],
    "selu": lambda inplace=False: [ELU(SELU_ALPHA), Scale(SELU_SCALE)],
    "sigmoid": lambda: [Sigmoid()],
    "sign": lambda: [Sign()],
    "silu": lambda inplace=False: [SiLU()],
    "sin": lambda: [Sin()],
    "softplus": lambda beta=1.0, threshold=20.0: [Softplus(beta)] if threshold >= SOFTPLUS_THRESHOLD else None,
    "square": lambda: _power(2),
    "tanh": lambda: [Tanh()],
}
OTHERS = (
    *("clamp", "clip", "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "log_sigmoid", "mish", "relu6"),
    *("softshrink", "softsign", "tanhshrink", "threshold"),
)
NAMES = {*BUILT_IN, *OTHERS, "glu"}


def wrapped(name: str, function: Callable[..., torch.Tensor], options: Sequence, keywords: dict) -> Activation:
    """PyTorch's own function, with its derivative from autograd. It is built of parts that can be pickled."""
    value = partial(_value, function, options, keywords)
    return Activation(value, name=name, derivative=partial(_slope, value))


def _value(function: Callable[..., torch.Tensor], options: Sequence, keywords: dict, x: torch.Tensor) -> torch.Tensor:
    return function(x.clone(), *options, **keywords)


def _slope(function: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    copy = x.clone()  # fails on an array as `_value` does, whereupon `Activation` passes a tensor
    return torch.func.grad(lambda z: function(z).sum())(copy)
