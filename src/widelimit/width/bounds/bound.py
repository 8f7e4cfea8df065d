"""Proved upper bounds on the Wasserstein distance between a finite network and its limit."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from widelimit.errors import InputError, real_number, whole_number
from widelimit.kernels.functions import kernel, kernel_diagonal
from widelimit.model.images import checked_images
from widelimit.model.network import Network, checked_network, steps_on
from widelimit.model.underflow import check_underflow
from widelimit.netsor.limit import Limit
from widelimit.netsor.program import Program
from widelimit.support.progress import progress_counter, showing
from widelimit.width.arguments import check_inputs
from widelimit.width.bounds import recursions
from widelimit.width.bounds.graph import Graph
from widelimit.width.bounds.result import LayerBound, WassersteinBound
from widelimit.width.bounds.scope import check_size
from widelimit.width.bounds.stages import Stage, Summed
from widelimit.width.bounds.tied import TiedBound
from widelimit.width.centring import checked_centred, contrasts, without_last_bias
from widelimit.width.finite.widths import Width, count_channels

LARGEST_P = 1000
ROUNDING = 1e-7  # of a bound, which is a square root


def wasserstein_bound(
    net: Network | Program,
    x: Any = None,
    *,
    width: Width,
    outputs: int = 1,
    p: float = 2,
    centred: bool = False,
    progress: bool | None = None,
) -> WassersteinBound:
    """Theorem 2.1 of Alesma's thesis, and a sharper proved bound, on the distance of a finite network from its limit.

    Args:
        net: A network, or a NETSOR program.
        x: Images, `(n, channels, *spatial)`. The distance is between the joint outputs on all of them. A program
            takes none.
        width: The channels of the hidden layers: one number, or one for each random layer but the last, depth first.
        outputs: The channels of the last layer. For a program, independent copies of its O-vars.
        p: The order of the Wasserstein distance, from 2 to 1,000. Above 2, both bounds are recursions in L^p.
        centred: For the outputs less their mean over the images, whose distance is no larger.
        progress: True shows it, and False hides it. By default, long work shows it in a terminal or a notebook.

    Returns:
        A `WassersteinBound`.

    >>> import widelimit as wl
    >>> bound = wl.wasserstein_bound(wl.Network(wl.Dense(), wl.ReLU(), wl.Dense()), [[1.0]], width=1000)
    >>> round(bound.theorem, 3), bound.certified <= bound.theorem, bound.vacuous
    (0.05, True, False)
    """
    with showing(progress):
        return bounds_of(net, x, outputs, p, centred).at(width)


def bounds_of(net: Any, x: Any, outputs: int, p: float = 2, centred: bool = False) -> "Bounds | ProgramBounds":
    p = real_number("p", p, least=2)
    outputs = whole_number("outputs", outputs)
    if p > LARGEST_P:
        raise InputError(f"p: expected a number from 2 to {LARGEST_P}, got {p:g}")
    check_inputs(net, x)
    if isinstance(net, Program):
        return ProgramBounds(net, outputs, p, centred)
    return Bounds(checked_network(net), checked_images("x", x), outputs, p, centred)


class Bounds:
    """Does once what no width changes."""

    def __init__(self, net: Network, x: np.ndarray, outputs: int, p: float, centred: bool) -> None:
        self.p = p
        self.outputs = outputs
        net = without_last_bias(net, x.shape[2:]) if checked_centred(centred, len(x)) else net
        self._steps = steps_on(net, x.shape[1:])
        self._shape = x.shape[1:]
        check_underflow(self._steps, x, "float64")
        graph = Graph(self._steps, len(x))
        self._nodes, self.reason = graph.nodes, graph.reason
        if p > 2 and any(isinstance(node, Summed) for node in self._nodes):
            self._nodes, self.reason = [], "with a residual sum, a bound is proved only for p = 2"
        if self._nodes:
            check_size(self._steps, x)
        self._stages = [node for node in self._nodes if isinstance(node, Stage)]
        self._layers = []
        advance = progress_counter("the bounds' layers", len(self._stages))
        for stage in self._stages:
            stage.start(x)
            self._layers.append(_layer_constants(stage, p))
            advance(1)
        self._trivial = _trivial(self._limit_trace(net, x, centred), outputs, p)

    def _limit_trace(self, net: Network, x: np.ndarray, centred: bool) -> float:
        if self._nodes:
            return _trace(self._nodes[-1].kernel, len(x), centred)
        positions = self._steps[-1].positions
        trace = np.einsum("nqq", kernel_diagonal(net, x, engine="reference").reshape(len(x), positions, -1)).sum()
        if centred:
            blocks = kernel(net, x, engine="reference").reshape(-1, positions, positions)
            trace -= np.einsum("nqq", blocks).sum() / len(x)
        return trace

    def at(self, width: Width) -> WassersteinBound:
        channels = list(count_channels(self._steps, self._shape, width, self.outputs).values())
        if not self._nodes:
            return WassersteinBound(None, None, self._trivial, reason=self.reason)
        widths = [inputs for inputs, _ in channels]
        layerwise, entrywise = self._sharper(widths)
        theorems: list[float | None] = [None] * len(channels)
        if not self.reason:
            distances = recursions.theorem_recursion(self._stages, widths, self.p)
            theorems = [math.sqrt(outputs) * distance for (_, outputs), distance in zip(channels, distances)]
        certified = layerwise if entrywise is None else min(layerwise, entrywise)
        reason = self.reason
        if theorems[-1] is not None and certified > theorems[-1] + ROUNDING * self._trivial:
            theorems = [None] * len(channels)
            reason = "Theorem 2.1 needs a rank that rounding hides, as where images nearly coincide"
        layers = tuple(replace(layer, theorem=theorem) for layer, theorem in zip(self._layers, theorems))
        return WassersteinBound(theorems[-1], certified, self._trivial, layerwise, entrywise, layers, reason)

    def certified(self, width: float) -> float:
        """At any real width. It is infinite where there is none."""
        if not self._nodes:
            return math.inf
        return min(bound for bound in self._sharper([width] * len(self._stages)) if bound is not None)

    def _sharper(self, widths: Sequence[float]) -> tuple[float, float | None]:
        scale = math.sqrt(self.outputs)
        if self.p > 2:
            return scale * recursions.theorem_recursion(self._stages, widths, self.p, sharp=True)[-1], None
        is_chain = self._nodes == self._stages
        entrywise = recursions.entrywise_bound(self._stages, widths) if is_chain else None
        return scale * recursions.layerwise_bound(self._nodes, widths), entrywise and scale * entrywise


class ProgramBounds:
    """The same for a program, which has the tied-weights bound alone."""

    def __init__(self, program: Program, outputs: int, p: float, centred: bool) -> None:
        self._outputs = outputs
        tape = program.tape.needed()
        limit = Limit(tape)
        self._tied = TiedBound(tape, limit)
        self._unproved_order = "for a program, a bound is proved only for p = 2" if p > 2 else None
        self.reason = self._tied.obstacle(math.inf) or "Theorem 2.1 is for chains of layers, and not for programs"
        trace = _trace(limit.covariance, len(tape.outputs), checked_centred(centred, len(tape.outputs)))
        self._trivial = _trivial(trace, outputs, p)

    def at(self, width: Any) -> WassersteinBound:
        width = whole_number("width", width)
        if obstacle := self._unproved_order or self._tied.obstacle(width):
            return WassersteinBound(None, None, self._trivial, reason=obstacle)
        return WassersteinBound(None, self.certified(width), self._trivial, reason=self.reason)

    def certified(self, width: float) -> float:
        return math.sqrt(self._outputs) * self._tied.at(width)


def _trace(limit: np.ndarray, images: int, centred: bool) -> float:
    if not centred:
        return float(limit.trace())
    subspace = contrasts(images, len(limit))
    return float((limit @ subspace * subspace).sum())


def _trivial(trace: float, outputs: int, p: float) -> float:
    return recursions.normal_norm(p) * math.sqrt(2 * outputs * max(trace, 0))


def _layer_constants(stage: Stage, p: float) -> LayerBound:
    conv = stage.conv
    overlap = int(conv.window.patch_counter().max())
    common = (conv.path, conv.spatial, None, overlap, stage.sigma_op, stage.sigma_l11, stage.rho)
    if stage.activation is None:
        return LayerBound(*common)
    positive = stage.positive_spectrum
    fourth_moment = stage.moment_deviation(2) ** 2
    least = float(positive[0]) if len(positive) else None
    return LayerBound(
        *common, recursions.lipschitz(stage), fourth_moment, least, len(positive), recursions.kernel_constant(stage, p)
    )
