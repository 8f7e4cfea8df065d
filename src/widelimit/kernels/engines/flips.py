"""The kernel of (f(x) + f(Fx)) / 2, where F flips the last axis, from any engine's kernel k of f.

It is the mean of k(x, x'), k(x, Fx'), k(Fx, x') and k(Fx, Fx'). Where the network treats left and right alike, the last
two repeat the first two.
"""

from collections.abc import Collection
from typing import Any

import numpy as np

from widelimit.kernels.engines.base import Engine, KernelGradients, Wanted
from widelimit.kernels.task import Task
from widelimit.model.mirror import flipped, ignores_joint_flips

PLAIN = 0
FLIPPED = 1
TWO_TERMS = ((PLAIN, PLAIN), (PLAIN, FLIPPED))
FOUR_TERMS = (*TWO_TERMS, (FLIPPED, PLAIN), (FLIPPED, FLIPPED))


class FlipEngine(Engine):
    """Its panel is a pair of the inner engine's: the images, and their flips."""

    def __init__(self, inner: Engine, task: Task) -> None:
        super().__init__(task)
        self._inner = inner
        self.terms = TWO_TERMS if ignores_joint_flips(task.readout_steps + task.steps) else FOUR_TERMS
        self.reason = inner.reason
        self.is_slow = inner.is_slow
        self.slowing_by_memory = inner.slowing_by_memory
        self.seconds_per_pair = len(self.terms) * inner.seconds_per_pair
        self.lanes = inner.lanes
        self.bytes_per_image = 2 * inner.bytes_per_image
        self.panel_scale = inner.panel_scale
        self.bytes_per_thread = inner.bytes_per_thread
        self.tile_shape = inner.tile_shape

    def __reduce__(self) -> tuple:
        return FlipEngine, (self._inner, self.task)

    def prepare(self, images: np.ndarray, threads: int) -> tuple[Any, Any]:
        return self._inner.prepare(images, threads), self._inner.prepare(flipped(images), threads)

    def tile(self, left: Any, rows: slice, right: Any, columns: slice, stop: np.ndarray) -> np.ndarray:
        blocks = (self._inner.tile(left[first], rows, right[second], columns, stop) for first, second in self.terms)
        return np.sum([block / len(self.terms) for block in blocks], axis=0)

    def check_reverse(self, fields: Collection[str]) -> None:
        self._inner.check_reverse(fields)

    def pull_back(
        self, x1: np.ndarray, x2: np.ndarray | None, cotangent: np.ndarray, wanted: Wanted, threads: int | None
    ) -> KernelGradients:
        """The terms are the blocks of one matrix, between the images with their flips."""
        # A change in a field may break the symmetry by which two terms suffice.
        flips_x1 = self.terms == FOUR_TERMS or x2 is None or bool(wanted.fields)
        blocks = np.tile(cotangent / (4 if flips_x1 else 2), (2 if flips_x1 else 1, 2, 1))
        left = _with_flips(x1) if flips_x1 else x1
        found = self._inner.pull_back(left, None if x2 is None else _with_flips(x2), blocks, wanted, threads)
        of_x2 = None if found.x2 is None else _folded(found.x2)
        return KernelGradients(_folded(found.x1) if flips_x1 else found.x1, of_x2, found.params)


def _with_flips(x: np.ndarray) -> np.ndarray:
    return np.concatenate([x, flipped(x)])


def _folded(gradient: np.ndarray) -> np.ndarray:
    """The adjoint of `_with_flips`."""
    of_plain, of_flipped = np.split(gradient, 2)
    return of_plain + flipped(of_flipped)
