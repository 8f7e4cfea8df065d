"""An activation's expectations, entry by entry, for covariances and variances that the caller has found."""

import dataclasses
import math
from collections.abc import Callable

import numba
import numpy as np

from widelimit.kernels.engines.base import Obstacle
from widelimit.kernels.engines.fused import products
from widelimit.kernels.engines.fused.forward import FusedForward, aligned_zeros
from widelimit.kernels.engines.fused.running import machine
from widelimit.kernels.engines.fused.running.rectifying import rectify, rectify_along
from widelimit.kernels.engines.fused.scope import closed_form
from widelimit.kernels.task import KINDS, Task
from widelimit.model.activations.rectifiers import Rectifier
from widelimit.model.correlations import Independent
from widelimit.model.patches import Window
from widelimit.model.prior import Stationary
from widelimit.model.shapes import Shape
from widelimit.model.steps import Activate, Convolve, Normalise, TangentShare


def rectified(activation: Rectifier, k: np.ndarray, v1: np.ndarray, v2: np.ndarray, kind: str) -> list[np.ndarray]:
    """As `Expectations.across`, and many times faster. It overwrites `k`."""
    slopes = np.empty_like(k if kind == "ntk" else k[:0])
    v1, v2 = np.ascontiguousarray(v1), np.ascontiguousarray(v2)
    rectify(k, slopes, v1, v2, np.empty((2, len(v2)), k.dtype), *_kink_and_gain(activation))
    return [k, slopes] if kind == "ntk" else [k]


def rectified_along(activation: Rectifier, variances: np.ndarray) -> Callable[[np.ndarray, int], np.ndarray]:
    """As `Expectations.paired`, for positions that are an offset apart."""
    constants = *deviations_and_inverses(np.ascontiguousarray(variances)), *_kink_and_gain(activation)

    def at_offset(k: np.ndarray, _: int) -> np.ndarray:
        out = np.empty(k.shape, k.dtype)
        rectify_along(np.ascontiguousarray(k), out, *constants)
        return out

    return at_offset


def _kink_and_gain(activation: Rectifier) -> tuple[float, float]:
    routine = closed_form(activation)
    if routine is None or numba.config.DISABLE_JIT:
        raise Obstacle("there is no compiled form")
    return routine.kink, routine.gain


def deviations_and_inverses(variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of 0 is 0."""
    deviations = np.sqrt(np.maximum(variances, 0))
    is_resolved = variances > np.finfo(variances.dtype).tiny
    return deviations, np.divide(1, deviations, out=np.zeros_like(deviations), where=is_resolved)


def variance_bound(variances: np.ndarray) -> float:
    """Rounded far up, so that many calls share a series."""
    return 2.0 ** math.ceil(math.log2(max(float(variances.max()), 2.0**-100)))


class Expectations(FusedForward):
    """The machine's program for one step at one position, or for `paired` at two, whose input's products are given."""

    @staticmethod
    def task_for(whole: Task, step: Activate | Normalise, bound: float, dtype: str, spatial: Shape = ()) -> Task:
        """For variances up to the `bound`."""
        # This layer passes the covariance on with an NTK of 1, so the NTK after the activation is D.
        window, share = Window.unchanging(spatial), TangentShare(fan_in=0.0, bias=1.0)
        unit = Convolve("", spatial, window, Stationary(window.size, 1.0, Independent()), 0.0, share)
        alone = dataclasses.replace(step, spatial=spatial)
        part = unit, dataclasses.replace(alone, axes=()) if isinstance(alone, Normalise) else alone
        kind, both_kinds = ("ntk", KINDS) if whole.kind == "ntk" and not spatial else ("nngp", ())
        return Task(whole.net, (1, *spatial), kind, dtype, (), both_kinds, largest_patch_variance=bound, part=part)

    def profiles_of(self, variances: np.ndarray) -> np.ndarray:
        """(variances, numbers): the summaries of each, and then its factors."""
        return self._in_lanes(variances).transpose(0, 2, 1).reshape(-1, self.profile.size)[: len(variances)]

    def across(self, k: np.ndarray, v1: np.ndarray, v2: np.ndarray) -> list[np.ndarray]:
        """V, and for the NTK D. Both are (len(v1), len(v2)), like `k`."""
        lefts, rights = np.ascontiguousarray(self.profiles_of(v1)), self._in_lanes(v2)
        table = products.for_machine(np.pad(k, ((0, 0), (0, -len(v2) % self.lanes)))[None, :, None])
        out = np.empty((len(lefts), len(rights), self.task.entries, self.lanes), self.task.dtype)
        plan = self._pair_plan
        machine.run_pairs(plan.program, self.arenas(plan), lefts, rights, table, out, np.zeros(1, bool))
        return [out[:, :, entry].reshape(len(k), -1)[:, : len(v2)] for entry in range(self.task.entries)]

    def paired(self, k: np.ndarray, v1: np.ndarray, v2: np.ndarray) -> np.ndarray:
        """V, entry by entry of three arrays of one shape. Each entry is an image of two positions, against itself."""
        table = np.pad(np.reshape([v1, k, k, v2], (2, 1, 2, -1)), [(0, 0)] * 3 + [(0, -k.size % self.lanes)])
        profiles = aligned_zeros((table.shape[-1] // self.lanes, self.profile.size, self.lanes), self.task.dtype)
        out = self.each_with_itself(self._diagonal_plan, profiles, products.for_machine(table))
        return out[:, 1].reshape(-1)[: k.size].reshape(k.shape)

    def _in_lanes(self, variances: np.ndarray) -> np.ndarray:
        padded = np.pad(variances, (0, -len(variances) % self.lanes))
        profiles = aligned_zeros((len(padded) // self.lanes, self.profile.size, self.lanes), self.task.dtype)
        assert self._variance_plan
        self.each_with_itself(self._variance_plan, profiles, products.for_machine(padded[None, None, None]))
        return profiles
