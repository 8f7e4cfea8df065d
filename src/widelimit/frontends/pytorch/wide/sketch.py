"""A dense layer across all the copies, at the cost of a depthwise filter and two small matrices.

With D a filter of fresh random signs for each channel, B a matrix of signs, E a fresh sign for each output channel, and
H the orthonormal Hadamard transform across the copies, it is H E B D. Given the input, each output channel then has
exactly the second moments of a dense layer's, and no two are correlated.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn import functional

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
    axis: int  # of the channels, in the input and the output of one copy
    # Takes (n, channels, *spatial) through a filter for each channel. None where each position is read alone; then any
    # `size` is that of the feature map which the input flattens.
    depthwise: Callable[[Tensor, Tensor], Tensor] | None
    _mixers: dict[int, Tensor] = field(default_factory=dict)  # by the repeats

    def __call__(
        self, x: Tensor, repeats: int, generator: Generator, trained: Callable[[Tensor, float], Tensor]
    ) -> Tensor:
        """From (copies, n, ...) to `repeats` times as many copies. Its filters pass `trained`, with their `tangent`."""
        copies = len(x)
        filters = self._filters(copies, generator, x)
        filtered = self._filtered(x, trained(filters, self.tangent) if self.tangent else filters)
        if repeats not in self._mixers:
            self._mixers[repeats] = _signs_between(self.inputs, self.outputs, self.groups, repeats).to(x)
        mixer = self._mixers[repeats]
        flips = signs((copies, 1, mixer.shape[1]), generator, x)
        mixed = _times(filtered.reshape(-1, self.inputs), mixer).unflatten(0, (copies, -1))
        joined = _across_copies(mixed.mul_(flips))
        by_copy = joined.reshape(*filtered.shape[:-1], repeats, self.outputs).movedim(-2, 1).flatten(0, 1)
        return by_copy.movedim(-1, self.axis + 1)

    def _filtered(self, x: Tensor, filters: Tensor) -> Tensor:
        """(copies, n, ..., channels)."""
        if self.depthwise is None:
            products = x.movedim(self.axis + 1, -1) * filters.reshape(len(x), *[1] * (x.ndim - 2), -1)
            return products.unflatten(-1, (self.inputs, -1)).sum(-1) if math.prod(self.size) > 1 else products
        side_by_side = x.movedim((0, 2), (-2, -1)).flatten(-2).contiguous().movedim(-1, 1)  # fastest if last
        filtered = self.depthwise(side_by_side, filters.reshape(-1, 1, *self.size))
        return filtered.unflatten(1, (len(x), -1)).movedim((1, 2), (0, -1))

    def _filters(self, copies: int, generator: Generator, model: Tensor) -> Tensor:
        shape = (copies, self.inputs, math.prod(self.size))
        if self.root is None:
            return self.deviation * signs(shape, generator, model)
        return signs((*shape[:2], self.root.shape[1]), generator, model) @ self.root.T.to(model)


def _times(rows: Tensor, matrix: Tensor) -> Tensor:
    """Of many rows, as a convolution, for which PyTorch's routine is up to three times as fast."""
    if len(rows) < len(matrix):
        return rows @ matrix
    picture = rows.contiguous()[None, :, None].movedim(-1, 1)
    return functional.conv2d(picture, matrix.T[..., None, None])[0, :, :, 0].T


def _hadamard(rows: np.ndarray, columns: np.ndarray) -> Tensor:
    """Those entries of Sylvester's matrix."""
    overlaps = np.bitwise_count(np.bitwise_and.outer(rows.astype(np.uint32), columns.astype(np.uint32)))
    return torch.from_numpy(1 - 2 * (overlaps & 1).view(np.int8)).float()


def _signs_between(inputs: int, outputs: int, groups: int, repeats: int) -> Tensor:
    """B, transposed. Its entries are as nearly orthogonal as signs can be, which keeps the noise low."""
    inputs, outputs = inputs // groups, outputs // groups
    order = 1 << (max(inputs, repeats * outputs) - 1).bit_length()
    block = _hadamard(np.random.default_rng(0).permutation(order)[:inputs], np.arange(repeats * outputs))
    return torch.cat([torch.block_diag(*[each] * groups) for each in block.split(outputs, dim=1)], dim=1)


def _across_copies(x: Tensor) -> Tensor:
    """H, along the first axis, whose length is a power of two."""
    shape = x.shape
    left = len(x)
    while left > 1:
        order = min(left, LARGEST_FACTOR)
        left //= order
        matrix = _hadamard(np.arange(order), np.arange(order)).to(x) / math.sqrt(order)
        x = (matrix @ x.reshape(order, -1)).reshape(order, len(x) // order, -1).transpose(0, 1).reshape(shape)
    return x
