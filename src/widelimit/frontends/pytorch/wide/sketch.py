"""A dense layer across all the copies, at the cost of a depthwise filter and two small matrices.

With D a filter of fresh random signs for each channel, B a matrix of signs, E a fresh sign for each output channel, and
H the orthonormal Hadamard transform across the copies, it is H E B D. Given the input, each output channel then has
exactly the second moments of a dense layer's, and no two are correlated.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.autograd.forward_ad import make_dual

from widelimit.frontends.pytorch.tangents import signs

LARGEST_FACTOR = 32  # of the transform across the copies


@dataclass(frozen=True)
class Sketch:
    inputs: int  # channels, of one copy
    outputs: int
    groups: int
    size: tuple[int, ...]  # of a filter
    deviation: float
    root: Tensor | None  # of the covariance of a filter, in the place of the deviation
    tangent: float  # the change of a weight for each unit of its parameter, or 0 if that is frozen
    # Takes (n, channels, *spatial) through a filter for each channel. None if the channels are last, each with all
    # the values of its filter's patch.
    depthwise: Callable[[Tensor, Tensor], Tensor] | None

    def __call__(self, x: Tensor, repeats: int, with_tangent: bool, generator: torch.Generator) -> Tensor:
        """From (copies, n, ...) to `repeats` times as many copies, which in memory lie just before the channels."""
        copies = len(x)
        filters = self._filters(copies, with_tangent, generator, x)
        if self.depthwise:
            side_by_side = x.movedim((0, 2), (-2, -1)).flatten(-2).movedim(-1, 1)
            filtered = self.depthwise(side_by_side, filters.reshape(-1, 1, *self.size)).movedim(1, -1)
        else:
            filtered = x.movedim(0, -2) * filters.flatten(1)
            filtered = (
                filtered.unflatten(-1, (self.inputs, -1)).sum(-1).flatten(-2) if self.size else filtered.flatten(-2)
            )
        mixer = _signs_between(self.inputs, self.outputs, self.groups, repeats).to(x)
        mixed = (filtered.reshape(-1, self.inputs) @ mixer).reshape(-1, copies, repeats * self.outputs)
        joined = _across_copies(mixed * signs(mixed.shape[1:], generator, x))
        joined = joined.reshape(*filtered.shape[:-1], copies * repeats, self.outputs)
        return joined.movedim((-2, -1), (0, 2)) if self.depthwise else joined.movedim(-2, 0)

    def _filters(self, copies: int, with_tangent: bool, generator: torch.Generator, model: Tensor) -> Tensor:
        shape = (copies, self.inputs, math.prod(self.size))
        if self.root is None:
            filters = self.deviation * signs(shape, generator, model)
        else:
            filters = signs((*shape[:2], self.root.shape[1]), generator, model) @ self.root.T.to(model)
        if with_tangent and self.tangent:
            return make_dual(filters, self.tangent * signs(shape, generator, model))
        return filters


def _hadamard(rows: np.ndarray, columns: np.ndarray) -> Tensor:
    """Those entries of Sylvester's matrix."""
    overlaps = np.bitwise_count(np.bitwise_and.outer(rows.astype(np.uint32), columns.astype(np.uint32)))
    return torch.from_numpy(1 - 2 * (overlaps & 1).view(np.int8)).float()


@functools.lru_cache(maxsize=32)
def _signs_between(inputs: int, outputs: int, groups: int, repeats: int) -> Tensor:
    """B, transposed. Its entries are as nearly orthogonal as signs can be, which keeps the noise low."""
    inputs, outputs = inputs // groups, outputs // groups
    order = 1 << (max(inputs, repeats * outputs) - 1).bit_length()
    block = _hadamard(np.random.default_rng(0).permutation(order)[:inputs], np.arange(repeats * outputs))
    return torch.cat([torch.block_diag(*[each] * groups) for each in block.split(outputs, dim=1)], dim=1)


def _across_copies(x: Tensor) -> Tensor:
    """H, on (rows, copies, channels). The copies are a power of two."""
    shape = x.shape
    left = shape[1]
    while left > 1:
        order = min(left, LARGEST_FACTOR)
        left //= order
        matrix = _hadamard(np.arange(order), np.arange(order)).to(x) / math.sqrt(order)
        x = matrix @ x.reshape(-1, order, left * shape[2])
    return x.reshape(shape)
