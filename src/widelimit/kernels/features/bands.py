"""The exact variances of signals, one offset at a time.

The fused engine's plan lists every pair of positions along an axis, which for a long signal with wide pooling is far
more than the work itself. Here the second moments at one offset are a plain array, and few are held at once.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import assert_never

import numpy as np
from array_api_compat import device

from widelimit.kernels.features.moments import Moments
from widelimit.kernels.features.windows import add_window_sums
from widelimit.model.arrays import Array, like, namespace
from widelimit.model.means import steps_with_means
from widelimit.model.patches import Axis
from widelimit.model.prior import Stationary
from widelimit.model.steps import (
    Activate,
    Add,
    Average,
    Convolve,
    Drop,
    Gate,
    Join,
    Multiply,
    Normalise,
    Resample,
    SequenceStep,
    Step,
    Unroll,
    variance_readers,
    walk,
)

KEPT_VALUES = 2**24  # of one filter's input, for the next offset to read again
KEPT_BEFORE_BRANCHES = 32  # offsets

Band = Callable[[int], Array]  # for an offset d, each signal's second moments at (p, p + d): (signals, positions - d)


def has_bands(steps: Sequence[Step]) -> bool:
    """Whether every filter treats all pairs of one offset alike, and no mean must be followed."""
    has_means = any(isinstance(step, Activate) for step in steps_with_means(steps))
    if has_means or any(isinstance(step, Resample) for step in walk(steps)):
        return False
    filters = [step for step in walk(steps) if isinstance(step, Convolve | Average)]
    is_stationary = all(isinstance(step, Average) or isinstance(step.prior, Stationary) for step in filters)
    wraps = any(axis.circular for step in filters for axis in step.window.axes)
    return is_stationary and not wraps and not any(step.window.is_transposed for step in filters)


def signal_variances(steps: Sequence[Step], moments: Mapping[Step, Moments], x: Array) -> list[Array]:
    """Of each step that reads them, for signals (n, channels, length)."""
    xp, length = namespace(x), x.shape[2]
    sweep = _Sweep(moments, x)
    channels = xp.unstack(x / math.sqrt(x.shape[1]), axis=1)
    sweep.through(
        steps, lambda d: functools.reduce(operator.iadd, (each[:, : length - d] * each[:, d:] for each in channels))
    )
    # The last needs the most offsets, and finds the others on its way.
    return [sweep.variances[step]() for step in reversed(variance_readers(steps))][::-1]


@dataclass
class _Sweep:
    moments: Mapping[Step, Moments]
    model: Array
    variances: dict[Step, Callable[[], Array]] = field(default_factory=dict)

    def through(self, steps: Sequence[Step], band: Band) -> Band:
        return functools.reduce(self._after, steps, band)

    def _after(self, band: Band, step: Step) -> Band:
        match step:
            case Convolve():
                assert isinstance(step.prior, Stationary)
                by_lag = step.prior.by_lag(np.empty(0)).ravel()
                return self._filtered(band, step, by_lag[: 1 if step.prior.independent else None], step.bias_var)
            case Average():
                return self._filtered(band, step, np.full(step.window.offsets, step.window.offsets**-2.0))
            case Unroll():
                return self._filtered(band, step, np.array([1 / step.window.offsets]))
            case Activate():
                own = self.variances[step] = functools.cache(lambda: band(0))
                along = functools.cache(lambda: self.moments[step].along(own()))
                return lambda d: along()(band(d) if d else own(), d)
            case Normalise():
                own = self.variances[step] = functools.cache(lambda: band(0))
                return _with_gains(lambda d: band(d) if d else own(), functools.cache(lambda: step.gains(own())))
            case Multiply():
                return _with_gains(band, lambda: like(step.gains, self.model))
            case Drop():
                return lambda d: band(d) if d else band(0) * (1 + step.excess)
            case Add() | Join():
                shared = functools.lru_cache(KEPT_BEFORE_BRANCHES)(band)
                ends = [self.through(branch, shared) for branch in step.branches.values()]
                return lambda d: sum(end(d) * share for end, share in zip(ends, step.shares))
            case Gate():
                shared = functools.lru_cache(KEPT_BEFORE_BRANCHES)(band)
                ends = [self.through(branch, shared) for branch in step.branches.values()]
                return lambda d: math.prod(end(d) for end in ends)
            case Resample() | SequenceStep():
                raise AssertionError(f"{step.path}: this step has no bands")
            case _:
                assert_never(step)

    def _filtered(self, band: Band, step: Convolve | Average | Unroll, by_lag: np.ndarray, bias: float = 0.0) -> Band:
        """`by_lag` weighs two taps that are 0, 1, ... apart."""
        (axis,) = step.window.axes or (Axis(1, 1),)
        xp, signals = namespace(self.model), self.model.shape[0]
        kept = min(2 * len(by_lag) - 2, KEPT_VALUES // (signals * axis.length))
        band = functools.lru_cache(kept * axis.dilation)(band)

        def at_offset(d: int) -> Array:
            total = xp.full((signals, axis.outputs - d), bias, dtype=self.model.dtype, device=device(self.model))
            for lag in range(1 - len(by_lag) if d else 0, len(by_lag)):
                apart = d * axis.stride + lag * axis.dilation
                weight = float(by_lag[abs(lag)]) * (2 if lag and not d else 1)  # at offset 0, -lag gives the same
                if abs(apart) < axis.length and weight:
                    first = max(-lag, 0) * axis.dilation - axis.before + min(apart, 0)
                    add_window_sums(total, band(abs(apart)), weight, axis, first, axis.size - abs(lag))
            return total

        return at_offset


def _with_gains(band: Band, gains: Callable[[], Array]) -> Band:
    return lambda d: band(d) * gains()[..., : gains().shape[-1] - d] * gains()[..., d:]
