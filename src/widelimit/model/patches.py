"""Which input positions a window reads: the patch function and the patch counter of the thesis, indexed from 0."""

import functools
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from widelimit.model.arrays import Array, namespace, take


@dataclass(frozen=True)
class Axis:
    """A window sliding along one axis, with `before` cells of padding ahead of the input.

    A transposed convolution has a negative `dilation`, and `spacing` - 1 zeros between the input's positions.
    """

    length: int
    size: int
    outputs: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    circular: bool = False
    spacing: int = 1

    def patch_function(self) -> np.ndarray:
        """Entry [p, q] is the position that offset p of output q reads (thesis (16)); it may lie in the padding."""
        return self.dilation * np.arange(self.size)[:, None] + self.stride * np.arange(self.outputs) - self.before

    def sources(self) -> np.ndarray:
        """The patch function after padding: wrapped around, or -1 where it reads a zero."""
        positions, remainders = np.divmod(self.patch_function(), self.spacing)
        if self.circular:
            positions %= self.length
        is_inside = (positions >= 0) & (positions < self.length) & (remainders == 0)
        return np.where(is_inside, positions, -1)

    def shifted(self, values: Array, *places: int) -> Iterator[Array]:
        """What each offset reads, where this axis lies at each of the negative `places`."""
        if self.dilation < 0 or self.spacing > 1:
            reads = np.where(self.sources() < 0, self.length, self.sources())
        else:  # padded once, so that each offset is a view
            values = _along_each(values, self.padded_positions(), places)
            reads = self.patch_function() + self.before
        return (_along_each(values, each, places) for each in reads)

    @property
    def covers_input(self) -> bool:
        is_plain = self.dilation == 1 and self.spacing == 1 and self.before == 0
        return is_plain and self.size == self.length and self.outputs == 1

    def padded_positions(self) -> np.ndarray:
        """The input with its padding, as far as the window reads: a position, or `length` for a zero."""
        cells = (self.outputs - 1) * self.stride + (self.size - 1) * self.dilation + 1
        (positions,) = replace(self, size=1, outputs=cells, stride=1).sources()
        return np.where(positions < 0, self.length, positions)


def _along_each(values: Array, indices: np.ndarray, places: tuple[int, ...]) -> Array:
    return functools.reduce(lambda part, place: take(part, indices, place), places, values)


@dataclass(frozen=True)
class Window:
    """A window over all spatial axes. Positions and patch offsets are numbered in row-major order."""

    axes: tuple[Axis, ...]

    @classmethod
    def covering(cls, spatial: tuple[int, ...]) -> "Window":
        return cls(tuple(Axis(length, length) for length in spatial))

    @classmethod
    def unchanging(cls, spatial: tuple[int, ...]) -> "Window":
        """Each output reads its own position alone."""
        return cls(tuple(Axis(length, size=1, outputs=length) for length in spatial))

    @property
    def output_shape(self) -> tuple[int, ...]:
        return tuple(axis.outputs for axis in self.axes)

    @property
    def size(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def offsets(self) -> int:
        return math.prod(self.size)

    @property
    def inputs(self) -> int:
        return math.prod(axis.length for axis in self.axes)

    @property
    def outputs(self) -> int:
        return math.prod(self.output_shape)

    @property
    def covers_input(self) -> bool:
        """Whether there is one patch, which is the whole feature map."""
        return all(axis.covers_input for axis in self.axes)

    @property
    def is_transposed(self) -> bool:
        return any(axis.dilation < 0 or axis.spacing > 1 for axis in self.axes)

    @functools.cached_property
    def patches(self) -> np.ndarray:
        """Entry [p, q] is the position that offset p of output q reads, or `inputs` where it reads a zero."""
        table = np.zeros((1, 1), int)
        for axis in self.axes:
            outer = table[:, None, :, None]
            inner = axis.sources()[None, :, None, :]
            table = np.where((outer < 0) | (inner < 0), -1, outer * axis.length + inner)
            table = table.reshape(table.shape[0] * axis.size, -1)
        return np.where(table < 0, self.inputs, table)

    @functools.cached_property
    def centres(self) -> np.ndarray:
        """For each output, the input position that is nearest to the middle of its patch."""
        middles = [axis.patch_function()[(axis.size - 1) // 2].clip(0, axis.length - 1) for axis in self.axes]
        return np.ravel_multi_index(np.ix_(*middles), [axis.length for axis in self.axes]).ravel()

    def sums(self, values: Array, *axes: int) -> Array:
        """Over each patch, along negative `axes` of flat positions. Along two, each offset meets only itself."""
        xp = namespace(values)
        first = values.ndim + min(axes)
        before, after = values.shape[:first], values.shape[first + len(axes) :]
        grid = xp.reshape(values, (*before, *[axis.length for axis in self.axes] * len(axes), *after))
        for index, axis in enumerate(self.axes):
            places = [first + index + copy * len(self.axes) - grid.ndim for copy in range(len(axes))]
            if axis.covers_input and len(axes) == 1:
                grid = xp.sum(grid, axis=places[0], keepdims=True)
            else:
                grid = functools.reduce(operator.add, axis.shifted(grid, *places))
        return xp.reshape(grid, (*before, *[self.outputs] * len(axes), *after))

    def patch_counter(self) -> np.ndarray:
        """How many patches overlap at each input position (thesis (17)). Its maximum is C_patch (18)."""
        return np.bincount(self.patches.ravel(), minlength=self.inputs + 1)[:-1]
