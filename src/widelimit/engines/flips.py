"""The kernel of (f(x) + f(Fx)) / 2, where F flips the last axis, from either engine's kernel k of f.

It is the mean of k(x, x'), k(x, Fx'), k(Fx, x') and k(Fx, Fx'). Where the network treats left and right alike, the last
two repeat the first two.
"""

from typing import Any

import numpy as np

from widelimit.engines.task import Engine
from widelimit.model.mirror import flipped, ignores_joint_flips
from widelimit.runtime import map_on_threads, slices

PLAIN = 0
FLIPPED = 1
TWO_TERMS = ((PLAIN, PLAIN), (PLAIN, FLIPPED))
FOUR_TERMS = (*TWO_TERMS, (FLIPPED, PLAIN), (FLIPPED, FLIPPED))


class FlipEngine:
    """Its panel is a pair of the inner engine's: the images, and their flips."""

    def __init__(self, inner: Engine) -> None:
        task = inner.task
        self._inner = inner
        self.terms = TWO_TERMS if ignores_joint_flips(task.readout_steps + task.steps) else FOUR_TERMS
        self.name = inner.name
        self.task = task
        self.seconds_per_pair = len(self.terms) * inner.seconds_per_pair
        self.lanes = inner.lanes
        self.bytes_per_image = 2 * inner.bytes_per_image
        self.panel_scale = inner.panel_scale
        self.bytes_per_thread = inner.bytes_per_thread
        self.tile_shape = inner.tile_shape

    @property
    def reason(self) -> str:
        return self._inner.reason

    def is_in_range(self, images: np.ndarray, threads: int) -> bool:
        fused: Any = self._inner
        return fused.is_in_range(images, threads) and fused.is_in_range(flipped(images), threads)

    def prepare(self, images: np.ndarray, threads: int) -> tuple[Any, Any]:
        return self._inner.prepare(images, threads), self._inner.prepare(flipped(images), threads)

    def tile(self, left: Any, rows: slice, right: Any, columns: slice, stop: np.ndarray) -> np.ndarray:
        blocks = (self._inner.tile(left[first], rows, right[second], columns, stop) for first, second in self.terms)
        return np.sum([block / len(self.terms) for block in blocks], axis=0)

    def diagonal(self, images: np.ndarray, threads: int) -> np.ndarray:
        """An image meets its flip only in a tile, so this takes the diagonals of the smallest ones."""
        panel = self.prepare(images, threads)
        stop = np.zeros(1, bool)

        def of_vector(part: slice) -> np.ndarray:
            return self.tile(panel, part, panel, part, stop).diagonal().T

        vectors = slices(len(images), self.lanes)
        return np.concatenate(list(map_on_threads(of_vector, vectors, threads, lambda: stop.fill(True))))
