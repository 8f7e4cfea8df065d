"""The recursion for a few pairs of images, which stops at each random layer, and can be retraced.

The NTK's recursion is linear in the NTK. So its transpose takes the output's weights back to each layer, and there
they are the gradient's second moments, summed over the channels. A layer's share of the NTK is their inner product
with the table that it adds.
"""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import assert_never

import numpy as np

from widelimit.kernels.by_layer.transposes import through_convolution, through_mean
from widelimit.kernels.engines.reference.recursion import Kernels, Pairs, mixed, needs_full, propagate
from widelimit.kernels.features.moments import Moments
from widelimit.kernels.task import Task
from widelimit.model.arrays import Array
from widelimit.model.steps import (
    Activate,
    Add,
    Attend,
    Average,
    Convolve,
    Drop,
    Embed,
    Gate,
    Join,
    Mix,
    Multiply,
    Normalise,
    Resample,
    Step,
    Unpack,
    Unroll,
    Weigh,
    walk,
)

SMALL_TABLE = 2**10  # entries, below which one call for each table costs more than it saves

Back = Callable[[Array], Array]  # from the gradient's second moments at an output to those at the input
Visit = Callable[[Convolve, Kernels], Kernels]  # sees a layer's output, and gives what goes on


def moments_of(task: Task) -> dict[Step, Moments]:
    """Equal activations share their series."""
    shared: dict[object, Moments] = {}
    steps = (step for step in walk(task.steps) if isinstance(step, Activate))
    return {step: shared.setdefault(step.activation, Moments(task, step)) for step in steps}


class Follower:
    """One that `retraces` takes each image with itself, and either whole tables throughout or diagonals throughout."""

    def __init__(self, moments: dict[Step, Moments], pairs: Pairs, visit: Visit, retraces: bool = False) -> None:
        self._moments, self._pairs, self._visit, self._retraces = moments, pairs, visit, retraces
        # Sums over the images, which the way back fills in.
        self.gradients: dict[Step, float] = defaultdict(float)
        self.sensitivities: dict[Step, float] = defaultdict(float)
        self.tangents: dict[Step, float] = defaultdict(float)

    def follow(self, steps: Sequence[Step], kernels: Kernels, full_output: bool) -> tuple[Kernels, Back]:
        needs = needs_full(steps, full_output)
        kernels = kernels.narrowed(needs[0])
        tape: list[Back] = []
        for step, full in zip(steps, needs[1:]):
            kernels, back = self._step(step, kernels, full)
            tape += [back] * self._retraces
        return kernels, lambda moments: functools.reduce(lambda each, back: back(each), reversed(tape), moments)

    def _step(self, step: Step, kernels: Kernels, full: bool) -> tuple[Kernels, Back]:
        match step:
            case Convolve():
                return self._layer(step, kernels, full)
            case Activate():
                return self._activation(step, kernels)
            case Add() | Join():
                ends, backs = zip(*(self.follow(each, kernels, full) for each in step.branches.values()))
                merged = functools.reduce(Kernels.plus, map(Kernels.times, ends, step.shares))
                return merged, _shared_out(backs, step.shares)
            case Gate():
                ends, backs = zip(*(self.follow(each, kernels, full) for each in step.branches.values()))
                others = [math.prod(end.nngp for end in ends[:at] + ends[at + 1 :]) for at in range(len(ends))]
                return functools.reduce(Kernels.gated, ends), _shared_out(backs, others)
            case Attend():  # in the limit, no gradient reaches the keys
                self.follow(step.branches["keys"], kernels, True)
                values, of_values = self.follow(step.branches["values"], kernels, True)
                left, right = self._pairs.own(step, kernels)
                return mixed(values, left, right).narrowed(full), lambda moments: of_values(left @ moments @ right.mT)
            case Mix():
                matrix = self._pairs.own(step, kernels)[0] if step.matrix is None else step.matrix
                return propagate([step], kernels, full, self._pairs), lambda moments: matrix @ moments @ matrix.mT
            case Average() | Resample():
                return propagate([step], kernels, full, self._pairs), functools.partial(through_mean, step)
            case Unroll():
                result, count = propagate([step], kernels, full, self._pairs), step.window.inputs
                return result, lambda moments: moments * mean_weights(count, full)
            case Multiply() | Normalise() | Drop() | Weigh() | Embed() | Unpack():
                return self._entrywise(step, kernels, full)
            case _:
                assert_never(step)

    def _layer(self, step: Convolve, kernels: Kernels, full: bool) -> tuple[Kernels, Back]:
        result = self._visit(step, propagate([step], kernels, full, self._pairs))
        added = result.nngp
        if self._retraces and step.tangent_share:
            own = propagate([step.share_as_layer], kernels, full, self._pairs).nngp
            added = own * np.eye(step.positions) if step.local and full else own

        def back(moments: Array) -> Array:
            self.gradients[step] = float((np.linalg.diagonal(moments) if full else moments).sum())
            self.sensitivities[step] = float(np.vdot(moments, result.nngp))
            self.tangents[step] = float(np.vdot(moments, added))
            return through_convolution(step, moments)

        return result, back

    def _entrywise(self, step: Step, kernels: Kernels, full: bool) -> tuple[Kernels, Back]:
        """The step multiplies each entry of the NTK and adds to it, and its own rule tells by how much."""
        result = propagate([step], kernels._replace(ntk=np.zeros_like(kernels.nngp)), full, self._pairs)

        def back(moments: Array) -> Array:
            self.tangents[step] = float(np.vdot(moments, result.ntk))
            if isinstance(step, Embed):
                return moments
            plain = dataclasses.replace(step, tangent_share=None) if isinstance(step, Multiply) else step
            return propagate([plain], kernels._replace(ntk=moments), full, self._pairs).ntk

        return result._replace(ntk=None), back

    def _activation(self, step: Activate, kernels: Kernels) -> tuple[Kernels, Back]:
        v1, v2 = self._pairs.own(step, kernels)
        nngp, slopes = self._expectations(step, kernels.nngp, v1, v2)
        means = self._expectations(step, 0 * kernels.nngp, v1, v2)[0] if step in self._pairs.with_means else None
        return Kernels(nngp, None, kernels.full, means), lambda moments: moments * slopes

    def _expectations(self, step: Activate, k: np.ndarray, v1: np.ndarray, v2: np.ndarray) -> Array:
        """Of the activation, and if they will be needed of its slope."""
        variances = np.array([v1, v2])
        if not np.isfinite(variances).all():
            return np.full((2, *k.shape), np.inf)
        moments = self._moments[step]
        if k.ndim == 3 and (self._retraces or k[0].size >= SMALL_TABLE):
            by_table = [moments.across(table.copy(), *own) for table, *own in zip(k, *variances)]
            return [np.stack(each) if len(k) > 1 else each[0][None] for each in zip(*by_table)]
        if k.ndim == 3:
            v1, v2 = np.broadcast_arrays(v1[:, :, None], v2[:, None])
        return moments.paired(variances)(k, v1, v2), step.activation.slope_moment(k, v1, v2) if self._retraces else None


def mean_weights(positions: int, full: bool) -> np.ndarray:
    """Those of the mean over a diagonal."""
    return (np.eye(positions) if full else np.ones(positions)) / positions


def _shared_out(backs: Sequence[Back], factors: Sequence) -> Back:
    return lambda moments: sum(back(moments * factor) for back, factor in zip(backs, factors))
