"""Proved upper bounds on the Wasserstein distance between a finite network and its limit."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from widelimit.convergence import recursions
from widelimit.convergence.stages import Stage, split_into_stages
from widelimit.errors import InputError, real_number, whole_number
from widelimit.finite.widths import Width, count_channels
from widelimit.gram.kernel import kernel_diagonal
from widelimit.model.activations import Identity
from widelimit.model.images import checked_images
from widelimit.model.lowering import lower
from widelimit.model.network import Network, checked_network
from widelimit.model.steps import Activate, Add, Average, Convolve, Step, walk
from widelimit.model.underflow import check_underflow

FRAGILE_EIGENVALUE = 1e-10  # relative to the largest
LARGEST_P = 1000
ROUNDING = 1e-7  # of a bound, which is a square root


@dataclass(frozen=True)
class LayerBound:
    """Theorem 2.1 for all channels of one random layer, with its constants; the first layer lacks some."""

    path: str
    spatial: tuple[int, ...]
    theorem: float | None
    c_patch: int
    sigma_op: float
    sigma_l11: float
    rho: float
    lipschitz: float | None = None
    fourth_moment: float | None = None  # T, the summed variances of phi(g_a) phi(g_b)
    lambda_plus: float | None = None  # None if K_0 is null
    rank: int | None = None  # of K_0
    c_ker: float | None = None


@dataclass(frozen=True)
class WassersteinBound:
    """Upper bounds on W_p between the outputs of a finite network and of its limit. `reason` explains each None.

    `certified` is the least of `layerwise` (D1) and `entrywise` (D2). `trivial` is the cost of pairing the two outputs
    independently, so a bound above it says nothing.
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
    """Theorem 2.1 of Alesma's thesis, and a sharper proved bound, for the network's outputs on the images `x`.

    For p above 2, `theorem` is the theorem's recursion carried out in L^p, and `certified` its sharper form.
    """
    return Bounds(net, checked_images("x", x), outputs, p).at(width)


class Bounds:
    """Does once what no width changes."""

    def __init__(self, net: Network, x: np.ndarray, outputs: int, p: float = 2) -> None:
        self.p, self.outputs = real_number("p", p, least=2), whole_number("outputs", outputs)
        if self.p > LARGEST_P:
            raise InputError(f"p: expected a number from 2 to {LARGEST_P}, got {p:g}")
        self._steps, self._inputs = lower(checked_network(net).layers, x.shape[2:]), x.shape[1]
        check_underflow(self._steps, x, "float64")
        self.reason = _obstacle(self._steps)
        self.stages = [] if self.reason else split_into_stages(self._steps, x)
        if self.stages:
            trace = np.trace(self.stages[-1].kernel)
        else:
            positions = self._steps[-1].positions
            trace = np.einsum("nqq", kernel_diagonal(net, x, engine="reference").reshape(len(x), positions, -1)).sum()
        self._trivial = recursions.normal_norm(self.p) * math.sqrt(2 * self.outputs * max(trace, 0))
        if self.stages and (pool := next((step for step in self._steps if isinstance(step, Average)), None)):
            self.reason = (
                f"{pool.path} is a pooling layer, which Theorem 2.1 lacks; it does cover mean_pool correlation"
            )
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
            warnings.warn(
                f"the certified bound, {certified:.3g}, is above Theorem 2.1's {theorems[-1]:.3g}. The theorem then "
                "rests on a wrong numerical rank, so rely on the certified bound",
                stacklevel=3,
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


def _obstacle(steps: tuple[Step, ...]) -> str | None:
    """Why no bound applies."""
    pending: str | None = "the network has no random layer"
    for step in walk(steps):
        if isinstance(step, Add):
            return f"{step.path} is a residual sum, for which no bound is proved; the bracket still applies"
        if isinstance(step, Activate) and step.activation.lipschitz is None:
            return f"{step.path}: {step.activation.name} has no Lipschitz constant; pass Activation(..., lipschitz=...)"
        if isinstance(step, Activate) and not isinstance(step.activation, Identity):
            pending = f"{step.path}: no random layer follows this activation, so the limit is not Gaussian"
        elif isinstance(step, Convolve):
            pending = None
    return pending


def _layer_bound(stage: Stage, theorem: float | None, p: float) -> LayerBound:
    conv = stage.conv
    overlap = int(conv.window.patch_counter().max())
    common = (conv.path, conv.spatial, theorem, overlap, stage.sigma_op, stage.sigma_l11, stage.rho)
    if stage.activation is None:
        return LayerBound(*common)
    positive, fourth_moment = stage.positive_spectrum, stage.moment_deviation(2) ** 2
    least = float(positive[0]) if len(positive) else None
    return LayerBound(
        *common, recursions.lipschitz(stage), fourth_moment, least, len(positive), recursions.kernel_constant(stage, p)
    )


def _warn_of_fragile_ranks(stages: Sequence[Stage]) -> None:
    for stage in stages[1:]:
        if len(values := stage.positive_spectrum) and values[0] < FRAGILE_EIGENVALUE * values[-1]:
            warnings.warn(
                f"{stage.conv.path}: lambda_+ is {values[0] / values[-1]:.0e} of the largest eigenvalue, so Theorem "
                f"2.1 hangs on the numerical rank ({len(values)}); the certified bound for p = 2 does not",
                stacklevel=4,
            )
            return
