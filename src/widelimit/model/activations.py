"""Pointwise nonlinearities, each with its two Gaussian expectations."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

import numpy as np

from widelimit.errors import InputError, real_number, shown
from widelimit.model import gaussian
from widelimit.model.arrays import Array, copy_of, erf, like, namespace
from widelimit.model.record import Layer

GRID = np.linspace(-10.0, 10.0, 401)  # where a user's function is checked and fingerprinted
GRID.flags.writeable = False


class Pointwise(Layer):
    """An activation phi. For a centred Gaussian pair (a, b): k = Cov(a, b), v1 = Var(a) and v2 = Var(b)."""

    cost: ClassVar[int] = 1  # of one expectation, relative to a closed form

    @property
    def name(self) -> str:
        return self.type

    @property
    def lipschitz(self) -> float | None:
        return 1.0

    def __call__(self, x: Array) -> Array:
        raise NotImplementedError

    def moment(self, k: Array, v1: Array, v2: Array) -> Array:
        """E phi(a) phi(b)."""
        raise NotImplementedError

    def slope_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        """E phi'(a) phi'(b)."""
        raise NotImplementedError

    def square_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        """E phi(a)^2 phi(b)^2."""
        return gaussian.product_expectation(lambda x: self(x) ** 2, k, v1, v2)


class Rectifier(Pointwise):
    """x above zero and `slope` x below. The closed forms are Cho and Saul's arc-cosine kernels."""

    slope: float

    @property
    def lipschitz(self) -> float:
        return max(1.0, abs(self.slope))

    def __call__(self, x: Array) -> Array:
        return x * (x > 0) if self.slope == 0 else namespace(x).where(x > 0, x, self.slope * x)

    def moment(self, k: Array, v1: Array, v2: Array) -> Array:
        scale, sine, angle = gaussian.angle_between(k, v1, v2)
        return self.slope * k + (1 - self.slope) ** 2 / (2 * math.pi) * (scale * sine + (math.pi - angle) * k)

    def slope_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        angle = gaussian.angle_between(k, v1, v2)[2]
        return self.slope + (1 - self.slope) ** 2 / (2 * math.pi) * (math.pi - angle)

    def square_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        scale, sine, angle = gaussian.angle_between(k, v1, v2)
        whole = scale**2 + 2 * k**2
        both_positive = (3 * sine * scale * k + (math.pi - angle) * whole) / (2 * math.pi)
        return self.slope**2 * whole + (1 - self.slope**2) ** 2 * both_positive


class ReLU(Rectifier):
    """max(x, 0), with no factor of sqrt 2."""

    type = "relu"
    slope = 0.0


@dataclass(frozen=True, repr=False)
class LeakyReLU(Rectifier):
    """x above zero and `slope` x below."""

    type = "leaky_relu"
    slope: float

    def __post_init__(self) -> None:
        self._normalise(slope=real_number("slope", self.slope))
        if abs(self.slope) > 1e6:
            raise InputError(f"slope: expected a number from -1e6 to 1e6, got {self.slope:g}")


class Abs(Rectifier):
    """|x|."""

    type = "abs"
    slope = -1.0


class Identity(Rectifier):
    """x."""

    type = "identity"
    slope = 1.0


class Erf(Pointwise):
    """The error function. The closed form is Williams's."""

    type = "erf"
    lipschitz = 2 / math.sqrt(math.pi)

    def __call__(self, x: Array) -> Array:
        return erf(x)

    def moment(self, k: Array, v1: Array, v2: Array) -> Array:
        return _erf_moment(k, v1, v2, 0.5, 0.5)

    def slope_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        return _erf_slope_moment(k, v1, v2, 0.5, 0.5)


class Tanh(Pointwise):
    """The hyperbolic tangent, integrated as a mixture of error functions: accurate at every variance."""

    type = "tanh"
    cost = 400

    def __call__(self, x: Array) -> Array:
        return namespace(x).tanh(x)

    def moment(self, k: Array, v1: Array, v2: Array) -> Array:
        return gaussian.in_chunks(partial(self._mixed, _erf_moment), k, v1, v2)

    def slope_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        return gaussian.in_chunks(partial(self._mixed, _erf_slope_moment), k, v1, v2)

    @staticmethod
    def _mixed(term: Callable[..., Array], k: Array, v1: Array, v2: Array) -> Array:
        weights, spreads = gaussian.tanh_mixture()
        every_weight, every_spread = like(weights, k), like(spreads, k)
        pair = k[..., None], v1[..., None], v2[..., None]
        rows = (weight * every_weight * term(*pair, spread, every_spread) for weight, spread in zip(weights, spreads))
        return namespace(k).sum(sum(rows), axis=-1)


def _erf_moment(k: Array, v1: Array, v2: Array, spread1: Array, spread2: Array) -> Array:
    """E erf(a / sqrt(2 spread1)) erf(b / sqrt(2 spread2))."""
    return 2 / math.pi * namespace(k).atan2(*gaussian.damped_angle(k, v1, v2, spread1, spread2))


def _erf_slope_moment(k: Array, v1: Array, v2: Array, spread1: Array, spread2: Array) -> Array:
    xp = namespace(k)
    root = gaussian.damped_angle(k, v1, v2, spread1, spread2)[1]
    return 2 / math.pi / (xp.sqrt(v1 + spread1) * xp.sqrt(v2 + spread2) * root)


class GELU(Pointwise):
    """x Phi(x), with Phi the standard normal distribution function."""

    type = "gelu"
    cost = 2
    lipschitz = (1 + math.erf(1)) / 2 + math.exp(-1) / math.sqrt(math.pi)  # the slope at sqrt 2

    def __call__(self, x: Array) -> Array:
        return x * (1 + erf(x / math.sqrt(2))) / 2

    def moment(self, k: Array, v1: Array, v2: Array) -> Array:
        xp = namespace(k)
        r, root = gaussian.damped_angle(k, v1, v2, 1.0, 1.0)
        inverse = 1 / (xp.sqrt(1 + v1) * xp.sqrt(1 + v2))
        return k / 4 + (k * xp.atan2(r, root) + inverse * r * r / root + v1 * inverse * v2 * root) / (2 * math.pi)

    def slope_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        r, root = gaussian.damped_angle(k, v1, v2, 1.0, 1.0)
        noise1, noise2 = 1 / (1 + v1), 1 / (1 + v2)
        rest = noise1 + noise2 + (noise1 / root) * (noise2 / root)
        return 0.25 + (namespace(k).atan2(r, root) + r / root * rest) / (2 * math.pi)


@dataclass(frozen=True, repr=False)
class Activation(Pointwise):
    """Your own activation, as a function from arrays to arrays.

    The NTK needs its `derivative`, and the Wasserstein bounds its `lipschitz` constant. Expectations come from
    quadrature, which is accurate where the function is smooth on each side of zero.

    >>> softsign = Activation(lambda x: x / (1 + abs(x)), name="softsign", lipschitz=1.0)
    """

    type = "activation"
    cost = 2000
    function: Callable[[Array], Array]
    name: str = field(default="", kw_only=True)
    derivative: Callable[[Array], Array] | None = field(default=None, kw_only=True)
    lipschitz: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._normalise(name=str(self.name or getattr(self.function, "__name__", "activation")))
        self.values_on_grid()
        check_elementwise(f"activation {self.name!r}", self.function, 1)
        if self.derivative is not None:
            points = GRID / 3 + 0.0123  # off the round numbers, where kinks lie
            slopes = (self(points + 1e-5) - self(points - 1e-5)) / 2e-5
            if np.isclose(apply_elementwise(self.name, self.derivative, points), slopes, 1e-2, 1e-3).mean() < 0.95:
                raise InputError(f"derivative: it does not match the slope of {self.name}; check its formula")
        if self.lipschitz is not None:
            self._normalise(lipschitz=real_number("lipschitz", self.lipschitz, least=0))
            steepest = np.abs(np.diff(self(GRID)) / np.diff(GRID)).max()
            if steepest > self.lipschitz * (1 + 1e-9):
                raise InputError(f"lipschitz: {self.name} has slope {steepest:.6g}, above {self.lipschitz:g}; raise it")

    def values_on_grid(self) -> np.ndarray:
        functions = [self.function] if self.derivative is None else [self.function, self.derivative]
        values = [apply_elementwise(self.name, function, GRID) for function in functions]
        if not np.isfinite(values).all():
            raise InputError(f"activation {self.name!r} is not finite everywhere on [-10, 10]")
        return np.array(values)

    @np.errstate(all="ignore")
    def values_far_and_near(self) -> list[str]:
        """At every scale, to the digits on which libraries agree, so that a store tells two functions apart."""
        sizes = np.logspace(-12, 12, 481)
        return [f"{value:.6g}" for value in self(np.concatenate([-sizes, sizes]))]

    def __call__(self, x: Array) -> Array:
        return apply_elementwise(self.name, self.function, x)

    def moment(self, k: Array, v1: Array, v2: Array) -> Array:
        return gaussian.product_expectation(self, k, v1, v2)

    def slope_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        if (derivative := self.derivative) is None:
            raise InputError(f"the NTK needs the derivative of {self.name!r}; pass Activation(..., derivative=...)")
        return gaussian.product_expectation(lambda x: apply_elementwise(self.name, derivative, x), k, v1, v2)

    @np.errstate(all="ignore")
    def quadrature_error(self, variance: float) -> float:
        """The relative error in E phi(a)^2, by a far finer and longer rule, which sees kinks and fast growth."""
        z, weights = gaussian.fine_rule()
        terms, v = (self(math.sqrt(max(variance, 0)) * z) * np.sqrt(weights)) ** 2, np.array([variance])
        if not np.isfinite(terms[np.abs(z) < gaussian.RADIUS]).all():
            raise InputError(
                f"{self.name} gives NaN or infinity for inputs of variance {variance:.3g}; write it stably"
            )
        exact = terms[np.isfinite(terms)].sum()
        return abs(self.moment(v, v, v)[0] / exact - 1) if exact else 0.0


def apply_elementwise(name: str, function: Callable[..., Array], *arguments: Array) -> Array:
    """Call a user's function, and explain the usual ways in which it fails."""
    x = arguments[0]
    try:
        values = _call_in_either_library(function, arguments)
    except (TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise InputError(
            f"{name} failed on a {type(x).__name__} ({error}); it must work on whole arrays, element by element"
        ) from error
    if getattr(values, "shape", None) != x.shape:
        raise InputError(f"{name} must return an array of its argument's shape {x.shape}, got {shown(values)}")
    if "complex" in str(values.dtype):
        raise InputError(f"{name} must return real numbers, got {values.dtype}; take its two parts one at a time")
    return values if values.dtype == x.dtype else like(values, x)


@np.errstate(all="ignore")
def check_elementwise(name: str, function: Callable[..., Array], arity: int) -> None:
    """Refuse a function whose value at one entry depends on the others, as normalisation and softmax do."""
    takes = 1 if isinstance(function, Pointwise) else getattr(function, "nin", arity)
    if takes != arity:
        raise InputError(f"{name} takes {takes} argument(s), got {arity}; did you mean their sum?")
    probes = np.sin(np.arange(1.0, 1 + 12 * arity)).reshape(arity, 12) * 2
    whole, part = (apply_elementwise(name, function, *points) for points in (probes, probes[:, :4:-1]))
    if not np.allclose(whole[:4:-1], part, rtol=1e-6, atol=1e-12, equal_nan=True):
        raise InputError(
            f"{name} must act on each entry alone, but its values depend on the other entries or on chance"
        )


def _call_in_either_library(function: Callable[..., Array], arguments: tuple[Array, ...]) -> Array:
    """Always on copies, since the function may work in place."""
    try:
        return function(*map(copy_of, arguments))
    except (TypeError, AttributeError):
        torch = sys.modules.get("torch")  # a function written for tensors has imported it
        if torch is None or not isinstance(arguments[0], np.ndarray):
            raise
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return function(*(torch.from_numpy(copy_of(each)) for each in arguments)).numpy()


ACTIVATIONS = (ReLU, LeakyReLU, Abs, Erf, GELU, Tanh, Identity)
