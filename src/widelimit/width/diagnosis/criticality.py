"""The edge of chaos of a deep chain of dense layers (Poole et al. 2016; Schoenholz et al. 2017).

With z standard normal, a variance q is fixed if q = weight_var E phi(sqrt(q) z)^2 + bias_var. Each layer then
multiplies the squared gradient by chi = weight_var E phi'(sqrt(q) z)^2, and the point is critical if chi = 1.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize

from widelimit.errors import InputError, real_number, shown
from widelimit.model.activations import Pointwise
from widelimit.model.activations.custom import Activation
from widelimit.model.nonlinearity import Nonlinearity, value_at_zero
from widelimit.support.disk import PathLike

VARIANCES = np.logspace(-8, 4, 241)  # among which fixed points are sought
ROUNDING = 1e-9  # relative
STEP = 1e-4  # relative, of a difference quotient in the variance
NUDGE = 1e-6  # and absolute, of one in the activation's input


@dataclass(frozen=True)
class Phase:
    """What a deep chain of dense layers tends to. A depth scale counts the layers in which something changes e-fold.

    Attributes:
        name: "ordered" if gradients vanish and all inputs become alike, "chaotic" if gradients explode, "critical"
            between the two, and "unbounded" if the variance grows without end. Then the depth scales are 0.
        variance: The fixed variance that is reached from 1.
        gradient_factor: By which each layer multiplies the squared gradient.
        correlation: That which two different inputs tend to.
        variance_depth: The depth scale on which the variance nears its fixed value.
        correlation_depth: That of the correlation. Networks deeper than about six times this were found not to train.
        gradient_depth: That on which the squared gradient vanishes or explodes.
    """

    name: str
    variance: float
    gradient_factor: float
    correlation: float
    variance_depth: float
    correlation_depth: float
    gradient_depth: float


@dataclass(frozen=True)
class CriticalPoint:
    """A point on the edge of chaos, as `critical` gives it.

    Attributes:
        activation: As it was given.
        weight_var: At which gradients neither vanish nor explode.
        bias_var: As it was given.
        variance: The fixed variance of each layer's output. A rectifier keeps any variance, and has 1 here.
        variance_depth: The layers in which the variance comes e times as near to that.
        correlation_depth: The same for the correlation between inputs. At a critical point it is infinite.
    """

    activation: Any
    weight_var: float
    bias_var: float
    variance: float
    variance_depth: float
    correlation_depth: float = math.inf

    def at(self, weight_var: float, *, bias_var: float | None = None) -> Phase:
        """The phase and the depth scales of this activation at another point.

        Args:
            weight_var: Of each layer.
            bias_var: By default, that of this point.

        >>> import widelimit as wl
        >>> phase = wl.critical(wl.Tanh(), bias_var=0.05).at(1.0)
        >>> phase.name, round(phase.correlation_depth, 1)
        ('ordered', 3.6)
        """
        bias = self.bias_var if bias_var is None else real_number("bias_var", bias_var, least=0)
        return Chain(self.activation).phase(real_number("weight_var", weight_var, above=0), bias)

    def plot(self, path: PathLike | None = None) -> Any:
        """The phase diagram around this point, coloured by the depth scale of the correlation.

        Args:
            path: A file to save it in, such as "phases.png".

        >>> import widelimit as wl
        >>> figure = wl.critical(wl.Erf(), bias_var=0.05).plot("phases.png")
        """
        from widelimit.width.diagnosis.figures import phase_figure

        return phase_figure(self.activation.name, (self.weight_var, self.bias_var), Chain(self.activation).phase, path)


def critical(activation: Pointwise, *, bias_var: float = 0) -> CriticalPoint:
    """The `weight_var` at which a deep chain of dense layers keeps both its variance and its gradient.

    It holds for convolutions with independent weights and circular padding too. Correlated filters, zero padding and
    pooling move it; `rescaled` allows for those. Where there is no such point, the error says why.

    Args:
        activation: Such as `Tanh()`, or your own `Activation`.
        bias_var: The variance of each layer's bias.

    Returns:
        A `CriticalPoint`, with `.weight_var`, `.variance`, the depth scales, `.at(weight_var)` and `.plot()`.

    >>> import widelimit as wl
    >>> round(wl.critical(wl.Tanh(), bias_var=0.05).weight_var, 5), wl.critical(wl.ReLU()).weight_var
    (1.76095, 2.0)
    """
    if not isinstance(activation, Pointwise):
        raise InputError(
            "activation: expected one of widelimit's, such as widelimit.Tanh() or widelimit.Activation(np.tanh), got "
            f"{shown(activation)}"
        )
    bias = real_number("bias_var", bias_var, least=0)
    chain = Chain(activation)
    if (variance := chain.critical_variance(bias)) is None:
        raise InputError(f"bias_var: {activation.name} has no critical point at {bias:g}, {chain.obstacle(bias)}")
    weight_var = 1 / chain.slope_square(variance)
    return CriticalPoint(activation, weight_var, bias, variance, _depth(weight_var * chain.square_slope(variance)))


class Chain:
    """An activation's expectations at one variance, and their fixed points."""

    def __init__(self, activation: Nonlinearity) -> None:
        self.activation = activation = _with_slope(activation)
        with np.errstate(all="ignore"):
            self.squares = activation.moment(VARIANCES, VARIANCES, VARIANCES)
            self.slope_squares = activation.slope_moment(VARIANCES, VARIANCES, VARIANCES)
            self._biases = VARIANCES - self.squares / self.slope_squares  # at which each variance is critical
        self._is_rectifier = bool(np.all(np.abs(self._biases) <= ROUNDING * VARIANCES))

    def square(self, variance: float) -> float:
        """E phi^2."""
        return self.activation.moment(*np.full((3, 1), variance)).item()

    def slope_square(self, variance: float) -> float:
        """E phi'^2."""
        return self.activation.slope_moment(*np.full((3, 1), variance or VARIANCES[0] ** 3)).item()

    def square_slope(self, variance: float) -> float:
        """The derivative of E phi^2 in the variance."""
        if not variance:
            return self.slope_square(0)
        return (self.square(variance * (1 + STEP)) - self.square(variance * (1 - STEP))) / (2 * STEP * variance)

    def critical_variance(self, bias: float) -> float | None:
        """The least that is critical, and that other variances tend to."""
        if self._is_rectifier:
            return None if bias else 1.0
        if not bias and not value_at_zero(self.activation):  # at which 0 is fixed
            is_stable = np.all(self.squares <= (1 + ROUNDING) * self.slope_square(0) * VARIANCES)
            return 0.0 if is_stable else None

        def excess(variance: float) -> float:
            return variance - self.square(variance) / self.slope_square(variance) - bias

        rises = np.flatnonzero((self._biases[:-1] < bias) & (self._biases[1:] >= bias))
        roots = (optimize.brentq(excess, *VARIANCES[at : at + 2], rtol=1e-14, xtol=1e-30) for at in rises)
        return next((each for each in roots if self.square_slope(each) < self.slope_square(each)), None)

    def obstacle(self, bias: float) -> str:
        """Why there is none at that bias."""
        otherwise = "rescaled(net, x) sets each layer's variance on your images"
        if self._is_rectifier:
            weight_var = 1 / self.slope_square(1)
            return f"as at weight_var={weight_var:.6g} each layer adds its bias to the variance; use bias_var=0"
        if not self.slope_squares.any():
            return "as its slope is 0 almost everywhere, so that no gradient passes; use another activation"
        with np.errstate(all="ignore"):
            is_stable = np.gradient(self.squares, VARIANCES) < (1 - ROUNDING) * self.slope_squares
        tried = (_rounded_up(each) for each in self._biases[is_stable & (self._biases > bias)])
        if least := next((each for each in tried if self.critical_variance(each) is not None), None):
            return f"as the variance runs away from the value that keeps the gradient; bias_var={least:g} has one"
        return f"as no variance that its layers tend to also keeps the gradient; {otherwise}"

    def steady_variance(self, bias: float, depth: int) -> float:
        """The critical variance; or else that nearest to 1 at which so many layers at most double or halve a gradient.

        Each layer's weights are taken to be scaled so that they keep it.
        """
        if variance := self.critical_variance(bias):
            return variance
        with np.errstate(all="ignore"):
            drift = depth * np.abs(np.log2((VARIANCES - bias) * self.slope_squares / self.squares))
        steady = VARIANCES[drift <= 1]
        return float(steady[np.abs(np.log(steady)).argmin()]) if len(steady) else 1 + bias

    def phase(self, weight_var: float, bias: float) -> Phase:
        variance = self._fixed_variance(weight_var, bias)
        if math.isinf(variance):
            return Phase("unbounded", variance, math.inf, math.nan, 0.0, 0.0, 0.0)
        factor = weight_var * self.slope_square(variance)
        name = "critical" if math.isinf(_depth(factor)) else "ordered" if factor < 1 else "chaotic"
        variances = np.full((2, 1), variance or VARIANCES[0])

        def rise(correlation: float) -> float:
            moment = self.activation.moment(correlation * variances[0], *variances).item()
            return (weight_var * moment + bias) / variances[0, 0] - correlation

        below_one = next((1 - gap for gap in np.logspace(-1, -7, 7) if name == "chaotic" and rise(1 - gap) < 0), None)
        correlation = 1.0
        if below_one is not None:
            correlation = optimize.brentq(rise, 0, below_one) if rise(0) > 0 else 0.0
        of_correlation = weight_var * self.activation.slope_moment(correlation * variances[0], *variances).item()
        depths = map(_depth, (weight_var * self.square_slope(variance), of_correlation, factor))
        return Phase(name, variance, factor, correlation, *depths)

    def _fixed_variance(self, weight_var: float, bias: float) -> float:
        def rise(variance: float) -> float:
            return weight_var * self.square(variance) + bias - variance

        if abs(at_one := rise(1.0)) < ROUNDING:
            return 1.0
        way = 1 if at_one > 0 else -1
        turns = way * ((weight_var * self.squares + bias) / VARIANCES - 1) < -ROUNDING
        beyond = np.flatnonzero(turns & (way * (VARIANCES - 1) > 0))[::way]
        if not len(beyond):
            return math.inf if way > 0 else 0.0
        before, after = VARIANCES[beyond[0] - way], VARIANCES[beyond[0]]
        return optimize.brentq(rise, before, after, rtol=1e-11, xtol=1e-30) if way * rise(before) > 0 else float(before)


def _with_slope(activation: Nonlinearity) -> Nonlinearity:
    if not isinstance(activation, Activation) or activation.derivative:
        return activation
    return replace(activation, derivative=lambda x: (activation(x + NUDGE) - activation(x - NUDGE)) / (2 * NUDGE))


def _depth(factor: float) -> float:
    """The layers in which that factor makes a change of e."""
    rate = abs(math.log(abs(factor))) if factor else math.inf
    return 1 / rate if rate > 1000 * ROUNDING else math.inf


def _rounded_up(value: float) -> float:
    unit = 10 ** (math.floor(math.log10(value)) - 1)
    return math.ceil(value / unit) * unit
