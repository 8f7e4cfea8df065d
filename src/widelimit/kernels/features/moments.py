"""An activation's expectations between patches and anchors, by the fastest exact route."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import is_numpy_array

from widelimit.kernels.engines.base import Obstacle
from widelimit.kernels.engines.fused.expectations import (
    Expectations,
    deviations_and_inverses,
    rectified,
    rectified_along,
    variance_bound,
)
from widelimit.kernels.task import Task
from widelimit.model.activations.exponentials import ExpNormalised
from widelimit.model.activations.powers import Sign
from widelimit.model.activations.rectifiers import Rectifier
from widelimit.model.arrays import Array
from widelimit.model.shapes import Shape
from widelimit.model.steps import Activate

DEAR = 10  # times a closed form, from which the fused engine's series are faster than the activation's own formula
ROUNDINGS = 32  # by which a covariance may be off
LEAST_RIDGE = 1e-12


class Moments:
    def __init__(self, task: Task, step: Activate) -> None:
        self._task = task
        self._step = step
        self._series = functools.cache(self._series_up_to)

    def across(self, k: Array, v1: Array, v2: Array) -> list[Array]:
        """V, and for the NTK the slope's V', of covariances (len(v1), len(v2)). It may overwrite `k`."""
        activation, kind = self._step.activation, self._task.kind
        if is_numpy_array(k):
            if isinstance(activation, Rectifier):
                with contextlib.suppress(Obstacle):
                    return rectified(activation, k, v1, v2, kind)
            if type(activation) is ExpNormalised:
                first, second = deviations_and_inverses(v1[:, None]), deviations_and_inverses(v2)
                return _exponentiated(activation, k, first, second, kind)
            if type(activation) is Sign:
                return _arcsines(k, v1, v2, kind)
            if activation.cost > DEAR and (series := self._series(variance_bound(np.concatenate([v1, v2])), k.dtype)):
                return series.across(k, v1, v2)
        formulas = [activation.moment, activation.slope_moment] if kind == "ntk" else [activation.moment]
        return [formula(k, v1[:, None], v2[None, :]) for formula in formulas]

    def along(self, variances: Array) -> Callable[[Array, int], Array]:
        """For signals with these variances, (n, length): V from the covariances at an offset, (n, length - offset)."""
        activation, length = self._step.activation, variances.shape[1]
        if is_numpy_array(variances):
            if isinstance(activation, Rectifier):
                with contextlib.suppress(Obstacle):
                    return rectified_along(activation, variances)
            if type(activation) is ExpNormalised:
                sizes = np.array(deviations_and_inverses(variances))

                def at_offset(k: np.ndarray, offset: int) -> np.ndarray:
                    first, second = sizes[..., : length - offset], sizes[..., offset:]
                    return _exponentiated(activation, k.copy(), first, second, "nngp")[0]

                return at_offset
        paired = self.paired(variances)
        return lambda k, offset: paired(k, variances[:, : length - offset], variances[:, offset:])

    def paired(self, variances: Array) -> Callable[[Array, Array, Array], Array]:
        """V, entry by entry of three arrays of one shape, for variances that are no larger than these."""
        activation = self._step.activation
        is_dear = is_numpy_array(variances) and activation.cost > DEAR
        series = self._series(variance_bound(variances), variances.dtype, (2,)) if is_dear else None
        return series.paired if series else activation.moment

    def grams(self, anchors: list[np.ndarray], variances: np.ndarray, shares: bool) -> list[np.ndarray]:
        """Of the anchors' activations, in float64.

        Each has a ridge that covers what rounding can do to an expectation, which at a cusp is far more than one
        rounding. A ridge only shortens the features, so they stay below the kernel.
        """
        products = [each.astype(float) @ each.T for each in anchors]
        lengths = products[0].diagonal()
        variances = np.where(lengths > 0, lengths, variances)  # so that an anchor is exactly parallel to itself
        rounded = 1 - ROUNDINGS * float(np.finfo(anchors[0].dtype).eps)
        grams, nearby = (self.across(products[0] * factor, variances, variances) for factor in (1, rounded))
        self._task.check_finite(grams)
        tangents = products[-1] + products[0] if shares else products[-1]
        return [_with_ridge(gram * factor, other * factor) for gram, other, factor in zip(grams, nearby, [1, tangents])]

    def _series_up_to(self, bound: float, dtype: np.dtype, spatial: Shape = ()) -> Expectations | None:
        try:
            return Expectations(Expectations.task_for(self._task, self._step, bound, dtype.name, spatial))
        except Obstacle:
            return None


def _exponentiated(activation: ExpNormalised, k: np.ndarray, first: Any, second: Any, kind: str) -> list:
    """Its formula in place, at a third of the time. Each side has its deviations and their inverses."""
    (sd1, inverse1), (sd2, inverse2) = first, second
    k *= inverse1
    k *= activation.gamma * inverse2
    k += activation.gamma * activation.shift
    np.exp(k, out=k)
    slopes = [activation.gamma * k] if kind == "ntk" else []
    k *= sd1
    k *= sd2
    return [k, *slopes]


def _arcsines(k: np.ndarray, v1: np.ndarray, v2: np.ndarray, kind: str) -> list[np.ndarray]:
    """The formula of `Sign`, likewise."""
    k *= deviations_and_inverses(v1[:, None])[1]
    k *= deviations_and_inverses(v2)[1]
    np.arcsin(np.clip(k, -1, 1, out=k), out=k)  # rounding may pass either end
    k *= 2 / np.pi
    return [k, np.zeros_like(k)] if kind == "ntk" else [k]


def with_rounding_ridge(gram: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """For a Gram matrix with no cusp, whose vectors have that precision."""
    return _with_ridge(gram, gram * (1 - ROUNDINGS * float(np.finfo(dtype).eps)))


def _with_ridge(gram: np.ndarray, nearby: np.ndarray) -> np.ndarray:
    sizes = np.where(gram.diagonal() > 0, gram.diagonal(), gram.diagonal().max() or 1.0)
    share = max((np.abs(gram - nearby).diagonal() / sizes).max(), LEAST_RIDGE)
    gram = (gram + gram.T) / 2
    while share < 1:
        with contextlib.suppress(np.linalg.LinAlgError):
            np.linalg.cholesky(gram + np.diag(share / 2 * sizes))
            break
        share *= 4
    return gram + np.diag(share * sizes)
