"""The activations.

`do_stabilize` and `do_clip` guard against rounding and overflow in neural-tangents, and change no kernel. Here the
guards are always on: correlations stay within [-1, 1], and a kernel that leaves its precision's range is an error.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial import hermite_e

from widelimit.errors import real_number, true_or_false, whole_number
from widelimit.model.activations import exponentials, powers, rectifiers, smooth
from widelimit.model.activations.custom import Activation
from widelimit.model.layers.base import Layer
from widelimit.model.layers.scaling import Scale
from widelimit.neural_tangents.kernels import Triple, triple
from widelimit.neural_tangents.layer_nodes import Fixed

SIGMOID_SCALE = 2.4020563531719796  # at which an error function fits the sigmoid best on [-5, 5]
DIFFERENCE_STEP = 6e-6  # at which a central difference is best, with an error of about 1e-10


def _rectifier(name: str, do_stabilize: bool, *layers: Layer) -> Triple:
    true_or_false(f"{name}(do_stabilize)", do_stabilize)
    return triple(Fixed(name, *layers))


def Relu(do_stabilize: bool = False) -> Triple:
    """max(x, 0)."""
    return _rectifier("Relu", do_stabilize, rectifiers.ReLU())


def LeakyRelu(alpha: float, do_stabilize: bool = False) -> Triple:
    """x above zero and alpha x below."""
    return _rectifier("LeakyRelu", do_stabilize, rectifiers.LeakyReLU(alpha))


def Abs(do_stabilize: bool = False) -> Triple:
    """The absolute value."""
    return _rectifier("Abs", do_stabilize, rectifiers.Abs())


def ABRelu(a: float, b: float, do_stabilize: bool = False) -> Triple:
    """a x below zero and b x above."""
    if abs(real_number("ABRelu(a)", a)) > abs(real_number("ABRelu(b)", b)):  # mirrored, so that the slope is small
        return _rectifier("ABRelu", do_stabilize, Scale(-1), rectifiers.LeakyReLU(b / a), Scale(-a))
    return _rectifier("ABRelu", do_stabilize, rectifiers.LeakyReLU(a / b if b else 0), Scale(b))


def Erf(a: float = 1.0, b: float = 1.0, c: float = 0.0) -> Triple:
    """a erf(b x) + c."""
    return triple(Fixed("Erf", smooth.Erf(amplitude=a, rate=b, shift=c)))


def Sigmoid_like() -> Triple:
    """The error function that is nearest to the sigmoid."""
    return triple(Fixed("Sigmoid_like", smooth.Erf(amplitude=0.5, rate=1 / SIGMOID_SCALE, shift=0.5)))


def Gelu(approximate: bool = False) -> Triple:
    """x Phi(x). With `approximate`, the finite network takes the usual formula with tanh; the kernel is the same."""

    def with_tanh(x: np.ndarray) -> np.ndarray:
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2

    finite = with_tanh if true_or_false("Gelu(approximate)", approximate) else None
    return triple(Fixed("Gelu", smooth.GELU(), finite=finite))


def Sin(a: float = 1.0, b: float = 1.0, c: float = 0.0) -> Triple:
    """a sin(b x + c)."""
    return triple(Fixed("Sin", exponentials.Sin(amplitude=a, rate=b, phase=c)))


def Cos(a: float = 1.0, b: float = 1.0, c: float = 0.0) -> Triple:
    """a cos(b x + c)."""
    return triple(Fixed("Cos", exponentials.Sin(amplitude=a, rate=b, phase=real_number("c", c) + math.pi / 2)))


def Rbf(gamma: float = 1.0) -> Triple:
    """The sine whose kernel is exp(-gamma E (a - b)^2)."""
    rate = math.sqrt(2 * real_number("Rbf(gamma)", gamma, least=0))
    return triple(Fixed("Rbf", exponentials.Sin(amplitude=math.sqrt(2), rate=rate, phase=math.pi / 4)))


def Exp(a: float = 1, b: float = 1) -> Triple:
    """a exp(b x)."""
    return triple(Fixed("Exp", exponentials.Exp(amplitude=a, rate=b)))


def Gaussian(a: float = 1, b: float = -1) -> Triple:
    """a exp(b x^2)."""
    return triple(Fixed("Gaussian", exponentials.Gaussian(amplitude=a, rate=b)))


def Gabor() -> Triple:
    """exp(-x^2) sin x."""
    return triple(Fixed("Gabor", exponentials.Gabor()))


def ExpNormalized(gamma: float = 1, shift: float = -1, do_clip: bool = False) -> Triple:
    """The kernel sd1 sd2 exp(gamma (correlation + shift))."""
    true_or_false("ExpNormalized(do_clip)", do_clip)
    return triple(Fixed("ExpNormalized", exponentials.ExpNormalised(gamma=gamma, shift=shift)))


def Sign() -> Triple:
    """-1, 0 or 1."""
    return triple(Fixed("Sign", powers.Sign()))


def _power(name: str, degree: int) -> list[int]:
    return [0] * whole_number(f"{name}(degree)", degree, least=0, most=powers.HIGHEST_DEGREE) + [1]


def Monomial(degree: int) -> Triple:
    """x to the power."""
    return triple(Fixed("Monomial", powers.Polynomial(_power("Monomial", degree))))


def RectifiedMonomial(degree: int) -> Triple:
    """max(x, 0) to the power."""
    return triple(Fixed("RectifiedMonomial", powers.RectifiedMonomial(degree)))


def Polynomial(coef: Sequence[float]) -> Triple:
    """coef[0] + coef[1] x + ..."""
    return triple(Fixed("Polynomial", powers.Polynomial(coef)))


def Hermite(degree: int) -> Triple:
    """The Hermite polynomial of norm 1. Its kernel is right at any variance, where neural-tangents assumes 1."""
    coefficients = hermite_e.herme2poly(_power("Hermite", degree)) / math.sqrt(math.factorial(int(degree)))
    return triple(Fixed("Hermite", powers.Polynomial(coefficients.tolist())))


def ElementwiseNumerical(fn: Callable, deg: int, df: Callable | None = None) -> Triple:
    """Your own function of whole arrays, such as `np.tanh` or `jnp.tanh`.

    `deg` asks for the accuracy of that many nodes, and gets that of `widelimit.Activation`, which is full. Without
    the derivative `df`, the NTK may take it from differences.
    """
    whole_number("ElementwiseNumerical(deg)", deg)
    if fn is np.tanh and df is None:
        return triple(Fixed("ElementwiseNumerical", smooth.Tanh()))

    def difference(x: np.ndarray) -> np.ndarray:
        return (fn(x + DIFFERENCE_STEP) - fn(x - DIFFERENCE_STEP)) / (2 * DIFFERENCE_STEP)

    return triple(Fixed("ElementwiseNumerical", Activation(fn, derivative=df or difference)))
