"""Proved upper bounds on the Wasserstein distance between a finite network and its limit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, assert_never

import numpy as np

from widelimit.convergence import recursions
from widelimit.convergence.stages import Stage, bound_obstacle, split_into_stages
from widelimit.errors import InputError, real_number, warn, whole_number
from widelimit.finite.widths import Width, count_channels
from widelimit.gram.kernel import kernel_diagonal
from widelimit.model.images import checked_images
from widelimit.model.network import Network, steps_of
from widelimit.model.steps import Activate, Add, Average, Convolve, Drop, Join, Multiply, Normalise, Step, Unroll
from widelimit.model.underflow import check_underflow

FRAGILE_EIGENVALUE = 1e-10  # relative to the largest
LARGEST_P = 1000
ROUNDING = 1e-7  # of a bound, which is a square root


@dataclass(frozen=True)
class LayerBound:
    """Theorem 2.1 for all channels of one random layer, with its constants. The first layer lacks the last five.

    Attributes:
        path: The layer's place in the network.
        spatial: The shape of its output.
        theorem: The bound on the distance of all its channels.
        c_patch: The most patches that overlap at one position.
        sigma_op: Sigma's largest eigenvalue.
        sigma_l11: The sum of the sizes of Sigma's entries.
        rho: The most by which the layer multiplies a squared norm.
        lipschitz: The constant of the activation before it.
        fourth_moment: T, the summed variances of phi(g_a) phi(g_b).
        lambda_plus: The least positive eigenvalue of the bias-free kernel K_0, or None if that is null.
        rank: That of K_0.
        c_ker: The theorem's C_ker.
    """

    path: str
    spatial: tuple[int, ...]
    theorem: float | None
    c_patch: int
    sigma_op: float
    sigma_l11: float
    rho: float
    lipschitz: float | None = None
    fourth_moment: float | None = None
    lambda_plus: float | None = None
    rank: int | None = None
    c_ker: float | None = None


@dataclass(frozen=True)
class WassersteinBound:
    """Upper bounds on W_p between the outputs of a finite network and of its limit.

    Attributes:
        theorem: Theorem 2.1 of Alesma's thesis.
        certified: A sharper proved bound: the least of `layerwise` and `entrywise`.
        trivial: The cost of pairing the two outputs independently. A bound above it says nothing.
        layerwise: The bound D1.
        entrywise: The bound D2.
        layers: A `LayerBound` for each random layer.
        reason: Why a bound is None.
    """

    theorem: float | None
    certified: float | None
    trivial: float
    layerwise: float | None = None
    entrywise: float | None = None
    layers: tuple[LayerBound, ...] = ()
    reason: str | None = None

    @property
    def vacuous(self) -> bool:
        """Whether even the certified bound is no better than the trivial one."""
        return self.certified is None or (self.certified >= self.trivial and self.certified > 0)

    def __repr__(self) -> str:
        numbers = {name: getattr(self, name) for name in ("theorem", "certified", "trivial")}
        fields = [f"{name}={value if value is None else format(value, '.4g')}" for name, value in numbers.items()]
        return f"WassersteinBound({', '.join(fields)}, vacuous={self.vacuous}, reason={self.reason!r})"


def wasserstein_bound(net: Network, x: Any, *, width: Width, outputs: int = 1, p: float = 2) -> WassersteinBound:
    """Theorem 2.1 of Alesma's thesis, and a sharper proved bound, on the distance of a finite network from its limit.

    Args:
        net: The network.
        x: Images, `(n, channels, *spatial)`. The distance is between the joint outputs on all of them.
        width: The channels of the hidden layers: one number, or one for each random layer but the last, depth first.
        outputs: The channels of the last layer.
        p: The order of the Wasserstein distance, from 2 to 1,000. Above 2, both bounds are recursions in L^p.

    Returns:
        A `WassersteinBound`.

    >>> import widelimit as wl
    >>> bound = wl.wasserstein_bound(wl.Network(wl.Dense(), wl.ReLU(), wl.Dense()), [[1.0]], width=1000)
    >>> round(bound.theorem, 3), bound.certified <= bound.theorem, bound.vacuous
    (0.05, True, False)
    """
    return Bounds(net, checked_images("x", x), outputs, p).at(width)


class Bounds:
    """Does once what no width changes."""

    def __init__(self, net: Network, x: np.ndarray, outputs: int, p: float = 2) -> None:
        self.p = real_number("p", p, least=2)
        self.outputs = whole_number("outputs", outputs)
        if self.p > LARGEST_P:
            raise InputError(f"p: expected a number from 2 to {LARGEST_P}, got {p:g}")
        self._steps = steps_of(net, x.shape[2:])
        self._inputs = x.shape[1]
        check_underflow(self._steps, x, "float64")
        self.reason = bound_obstacle(self._steps)
        self.stages = [] if self.reason else split_into_stages(self._steps, x)
        if self.stages:
            trace = np.trace(self.stages[-1].kernel)
        else:
            positions = self._steps[-1].positions
            trace = np.einsum("nqq", kernel_diagonal(net, x, engine="reference").reshape(len(x), positions, -1)).sum()
        self._trivial = recursions.normal_norm(self.p) * math.sqrt(2 * self.outputs * max(trace, 0))
        if self.stages:
            self.reason = next(filter(None, map(_theorem_obstacle, self._steps)), None)
        if not self.reason or self.p > 2:
            _warn_of_fragile_ranks(self.stages)

    def at(self, width: Width) -> WassersteinBound:
        channels = list(count_channels(self._steps, self._inputs, width, self.outputs).values())
        if not self.stages:
            return WassersteinBound(None, None, self._trivial, reason=self.reason)
        widths = [inputs for inputs, _ in channels]
        layerwise, entrywise = self._sharper(widths)
        theorems: list[float | None] = [None] * len(channels)
        if not self.reason:
            distances = recursions.theorem_recursion(self.stages, widths, self.p)
            theorems = [math.sqrt(outputs) * distance for (_, outputs), distance in zip(channels, distances)]
        certified = layerwise if entrywise is None else min(layerwise, entrywise)
        if theorems[-1] is not None and certified > theorems[-1] + ROUNDING * self._trivial:
            warn(
                f"the certified bound, {certified:.3g}, is above Theorem 2.1's {theorems[-1]:.3g}. The theorem then "
                "rests on a wrong numerical rank, so rely on the certified bound"
            )
        layers = tuple(_layer_bound(stage, theorem, self.p) for stage, theorem in zip(self.stages, theorems))
        return WassersteinBound(theorems[-1], certified, self._trivial, layerwise, entrywise, layers, self.reason)

    def certified(self, width: float) -> float:
        return min(bound for bound in self._sharper([width] * len(self.stages)) if bound is not None)

    def _sharper(self, widths: Sequence[float]) -> tuple[float, float | None]:
        scale = math.sqrt(self.outputs)
        if self.p > 2:
            return scale * recursions.theorem_recursion(self.stages, widths, self.p, sharp=True)[-1], None
        entrywise = recursions.entrywise_bound(self.stages, widths)
        return scale * recursions.layerwise_bound(self.stages, widths), entrywise and scale * entrywise


def _theorem_obstacle(step: Step) -> str | None:
    """Theorem 2.1 covers less than the certified bound does."""
    match step:
        case Convolve() if step.window.is_transposed:
            return f"{step.path} is a transposed convolution, which Theorem 2.1 lacks"
        case Multiply():
            return f"{step.path} multiplies by a constant, which Theorem 2.1 lacks; weight_var can do the same"
        case Convolve() | Activate():
            return None
        case Average():
            return f"{step.path} is a pooling layer, which Theorem 2.1 lacks; it does cover mean_pool correlation"
        case Unroll() | Normalise() | Drop() | Add() | Join():
            return bound_obstacle([step])
        case _:
            assert_never(step)


def _layer_bound(stage: Stage, theorem: float | None, p: float) -> LayerBound:
    conv = stage.conv
    overlap = int(conv.window.patch_counter().max())
    common = (conv.path, conv.spatial, theorem, overlap, stage.sigma_op, stage.sigma_l11, stage.rho)
    if stage.activation is None:
        return LayerBound(*common)
    positive = stage.positive_spectrum
    fourth_moment = stage.moment_deviation(2) ** 2
    least = float(positive[0]) if len(positive) else None
    return LayerBound(
        *common, recursions.lipschitz(stage), fourth_moment, least, len(positive), recursions.kernel_constant(stage, p)
    )


def _warn_of_fragile_ranks(stages: Sequence[Stage]) -> None:
    for stage in stages[1:]:
        if len(values := stage.positive_spectrum) and values[0] < FRAGILE_EIGENVALUE * values[-1]:
            warn(
                f"{stage.conv.path}: lambda_+ is {values[0] / values[-1]:.0e} of the largest eigenvalue, so Theorem "
                f"2.1 hangs on the numerical rank ({len(values)}); the certified bound for p = 2 does not"
            )
            return
