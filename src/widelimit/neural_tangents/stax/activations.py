"""The activations.

`do_stabilize` and `do_clip` guard against rounding and overflow in neural-tangents, and change no kernel. Here the
guards are always on: correlations stay within [-1, 1], and a kernel that leaves its precision's range is an error.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial import hermite_e

from widelimit.errors import optional_package, real_number, true_or_false, whole_number
from widelimit.model.activations import exponentials, powers, rectifiers, smooth
from widelimit.model.activations.custom import Activation
from widelimit.model.arrays import Array, is_traced, namespace
from widelimit.model.elementwise import calls_jax
from widelimit.model.layers.base import Layer
from widelimit.model.layers.scaling import Scale
from widelimit.neural_tangents.leaves import Nonlinear
from widelimit.neural_tangents.nodes import Node
from widelimit.neural_tangents.own_layers import ByMoments, GivenMoments
from widelimit.neural_tangents.stax.options import makes_triple

SIGMOID_SCALE = 2.4020563531719796  # at which an error function fits the sigmoid best on [-5, 5]
DIFFERENCE_STEP = 6e-6  # at which a central difference is best, with an error of about 1e-10


def _rectifier(name: str, do_stabilize: bool, *layers: Layer) -> Node:
    true_or_false(f"{name}(do_stabilize)", do_stabilize)
    return Nonlinear(name, layers)


@makes_triple
def Relu(do_stabilize: bool = False) -> Node:
    """max(x, 0)."""
    return _rectifier("Relu", do_stabilize, rectifiers.ReLU())


@makes_triple
def LeakyRelu(alpha: float, do_stabilize: bool = False) -> Node:
    """x above zero and alpha x below."""
    return _rectifier("LeakyRelu", do_stabilize, rectifiers.LeakyReLU(alpha))


@makes_triple
def Abs(do_stabilize: bool = False) -> Node:
    """The absolute value."""
    return _rectifier("Abs", do_stabilize, rectifiers.Abs())


@makes_triple
def ABRelu(a: float, b: float, do_stabilize: bool = False) -> Node:
    """a x below zero and b x above."""
    if abs(real_number("ABRelu(a)", a)) > abs(real_number("ABRelu(b)", b)):  # mirrored, so that the slope is small
        return _rectifier("ABRelu", do_stabilize, Scale(-1), rectifiers.LeakyReLU(b / a), Scale(-a))
    return _rectifier("ABRelu", do_stabilize, rectifiers.LeakyReLU(a / b if b else 0), Scale(b))


@makes_triple
def Erf(a: float = 1.0, b: float = 1.0, c: float = 0.0) -> Node:
    """a erf(b x) + c."""
    return Nonlinear("Erf", [smooth.Erf(amplitude=a, rate=b, shift=c)])


@makes_triple
def Sigmoid_like() -> Node:
    """The error function that is nearest to the sigmoid."""
    return Nonlinear("Sigmoid_like", [smooth.Erf(amplitude=0.5, rate=1 / SIGMOID_SCALE, shift=0.5)])


@makes_triple
def Gelu(approximate: bool = False) -> Node:
    """x Phi(x). With `approximate`, the finite network takes the usual formula with tanh; the kernel is the same."""

    def with_tanh(x: Array) -> Array:
        return x * (1 + namespace(x).tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2

    finite = with_tanh if true_or_false("Gelu(approximate)", approximate) else None
    return Nonlinear("Gelu", [smooth.GELU()], finite)


@makes_triple
def Sin(a: float = 1.0, b: float = 1.0, c: float = 0.0) -> Node:
    """a sin(b x + c)."""
    return Nonlinear("Sin", [exponentials.Sin(amplitude=a, rate=b, phase=c)])


@makes_triple
def Cos(a: float = 1.0, b: float = 1.0, c: float = 0.0) -> Node:
    """a cos(b x + c)."""
    return Nonlinear("Cos", [exponentials.Sin(amplitude=a, rate=b, phase=real_number("c", c) + math.pi / 2)])


@makes_triple
def Rbf(gamma: float = 1.0) -> Node:
    """The sine whose kernel is exp(-gamma E (a - b)^2)."""
    rate = math.sqrt(2 * real_number("Rbf(gamma)", gamma, least=0))
    return Nonlinear("Rbf", [exponentials.Sin(amplitude=math.sqrt(2), rate=rate, phase=math.pi / 4)])


@makes_triple
def Exp(a: float = 1, b: float = 1) -> Node:
    """a exp(b x)."""
    return Nonlinear("Exp", [exponentials.Exp(amplitude=a, rate=b)])


@makes_triple
def Gaussian(a: float = 1, b: float = -1) -> Node:
    """a exp(b x^2)."""
    return Nonlinear("Gaussian", [exponentials.Gaussian(amplitude=a, rate=b)])


@makes_triple
def Gabor() -> Node:
    """exp(-x^2) sin x."""
    return Nonlinear("Gabor", [exponentials.Gabor()])


@makes_triple
def ExpNormalized(gamma: float = 1, shift: float = -1, do_clip: bool = False) -> Node:
    """The kernel sd1 sd2 exp(gamma (correlation + shift))."""
    true_or_false("ExpNormalized(do_clip)", do_clip)
    return Nonlinear(
        "ExpNormalized",
        [exponentials.ExpNormalised(gamma=gamma, shift=int(shift) if isinstance(shift, bool) else shift)],
    )


@makes_triple
def Sign() -> Node:
    """-1, 0 or 1."""
    return Nonlinear("Sign", [powers.Sign()])


def _power(name: str, degree: int) -> list[int]:
    return [0] * whole_number(f"{name}(degree)", degree, least=0, most=powers.HIGHEST_DEGREE) + [1]


@makes_triple
def Monomial(degree: int) -> Node:
    """x to the power."""
    return Nonlinear("Monomial", [powers.Polynomial(_power("Monomial", degree))])


@makes_triple
def RectifiedMonomial(degree: int) -> Node:
    """max(x, 0) to the power."""
    return Nonlinear("RectifiedMonomial", [powers.RectifiedMonomial(degree)])


@makes_triple
def Polynomial(coef: Sequence[float]) -> Node:
    """coef[0] + coef[1] x + ..."""
    return Nonlinear("Polynomial", [powers.Polynomial(coef if len(coef) else [0])])


@makes_triple
def Hermite(degree: int) -> Node:
    """The Hermite polynomial of norm 1. Its kernel is right at any variance, where neural-tangents assumes 1."""
    coefficients = hermite_e.herme2poly(_power("Hermite", degree)) / math.sqrt(math.factorial(int(degree)))
    return Nonlinear("Hermite", [powers.Polynomial(coefficients.tolist())])


@makes_triple
def ElementwiseNumerical(fn: Callable, deg: int, df: Callable | None = None) -> Node:
    """Your own function of whole arrays, such as `np.tanh` or `jnp.tanh`.

    `deg` asks for the accuracy of that many nodes, and gets that of `widelimit.Activation`, which is full. Without
    the derivative `df`, the NTK takes it from JAX, or for NumPy's function from differences.
    """
    whole_number("ElementwiseNumerical(deg)", deg)
    if fn is np.tanh and df is None:
        return Nonlinear("ElementwiseNumerical", [smooth.Tanh()])

    def slope(x: Array) -> Array:
        if is_in_jax or is_traced(x):
            import jax

            return jax.jvp(fn, (jax.numpy.asarray(x),), (jax.numpy.ones_like(x),))[1]
        return (fn(x + DIFFERENCE_STEP) - fn(x - DIFFERENCE_STEP)) / (2 * DIFFERENCE_STEP)

    is_in_jax = calls_jax(fn)
    return Nonlinear("ElementwiseNumerical", [Activation(fn, derivative=df or slope)])


@makes_triple
def Elementwise(fn: Callable | None = None, nngp_fn: Callable | None = None, d_nngp_fn: Callable | None = None) -> Node:
    """An activation `fn` by its kernel, `nngp_fn(cov12, var1, var2)`. All three are JAX's functions of numbers.

    `d_nngp_fn` is the same expectation of the slopes. By default it is the derivative of `nngp_fn` in `cov12`.
    """
    optional_package("jax", "jax", "stax.Elementwise")
    return ByMoments("Elementwise", [GivenMoments(fn, nngp_fn, d_nngp_fn)])
