"""A vector for each position of some images. They are made when they are read, a few at a time, inside the cache."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from array_api_compat import device

from widelimit.kernels.features.spaces import Space, side_by_side
from widelimit.model.arrays import Array, like, namespace, without_gradient
from widelimit.model.interpolation import Interpolation
from widelimit.model.patches import Window
from widelimit.support.threads import map_on_threads, slices

CHUNK_ROWS = 2048  # enough to repay Python, and the copy that BLAS makes of the anchors
CHUNK_VALUES = 2**23
FEWEST_SAMPLED_ROWS = 256  # in one reading

# For some images and positions, an array (images, positions, width) for the NNGP, and one for the NTK if it is wanted.
Reader = Callable[[slice, np.ndarray], list[Array]]


@dataclass(frozen=True, eq=False)
class _Stored:
    tables: Sequence[Array]

    def __call__(self, images: slice, positions: np.ndarray) -> list[Array]:
        return [at_positions(each[images, ...], positions) for each in self.tables]


@dataclass(frozen=True)
class Vectors:
    images: int
    positions: int
    spaces: Sequence[Space]
    read: Reader
    pooled: int = 1  # positions that are computed for each that is read
    shares: bool = False  # whether the NTK is the sum of both arrays' kernels, which saves a layer half its products

    @classmethod
    def stored(cls, tables: Sequence[Array], positions: int, spaces: Sequence[Space]) -> "Vectors":
        return cls(tables[0].shape[0], positions, spaces, _Stored(tables))

    def unshared(self) -> "Vectors":
        """With all of the NTK in the second array."""
        if not self.shares:
            return self
        spaces = [self.spaces[0], side_by_side(self.spaces)]
        return replace(self.mapped(lambda both: [both[0], joined(both)]), spaces=spaces, shares=False)

    def mapped(self, change: Callable[[list[Array]], list[Array]]) -> "Vectors":
        return replace(self, read=lambda images, positions: change(self.read(images, positions)))

    def scaled(self, factor: float) -> "Vectors":
        return self if factor == 1 else self.mapped(lambda arrays: [each * factor for each in arrays])

    def times(self, gains: Array) -> "Vectors":
        """`gains` is (images, positions)."""

        def read(images: slice, positions: np.ndarray) -> list[Array]:
            chosen = at_positions(gains[images, :, None], positions)
            return [each * chosen for each in self.read(images, positions)]

        return replace(self, read=read)

    def averaged(self, window: Window) -> "Vectors":
        """Padding needs vectors that are `stored` from `tables`."""

        def read(images: slice, positions: np.ndarray) -> list[Array]:
            count = images.stop - images.start
            totals: list[Array] = [0] * len(self.spaces)
            for offsets in slices(window.offsets, max(CHUNK_ROWS // (count * len(positions) * self.pooled), 1)):
                sources = window.patches[offsets, positions]
                for kind, each in enumerate(self.read(images, sources.ravel())):
                    xp = namespace(each)
                    totals[kind] += xp.sum(xp.reshape(each, (count, *sources.shape, each.shape[-1])), axis=1)
            return [total / window.offsets for total in totals]

        return replace(self, positions=window.outputs, read=read, pooled=self.pooled * window.offsets)

    def resampled(self, interpolation: Interpolation) -> "Vectors":
        def read(images: slice, positions: np.ndarray) -> list[Array]:
            totals: list[Array] = [0] * len(self.spaces)
            for sources, weights in zip(interpolation.sources[:, positions], interpolation.weights[:, positions]):
                for kind, each in enumerate(self.read(images, sources)):
                    totals[kind] += each * like(weights[:, None], each)
            return totals

        return replace(self, positions=interpolation.outputs, read=read)

    def tables(self, threads: int) -> list[Array]:
        """All of them, and after the last position a vector of zeros for padding to read."""
        if isinstance(self.read, _Stored):
            return [each if each.shape[1] > self.positions else with_padding(each) for each in self.read.tables]
        widest = max(1, *(space.width for space in self.spaces))
        rows = max(min(CHUNK_ROWS, CHUNK_VALUES // widest) // min(self.pooled, 4), 1)
        parts = [np.arange(part.start, part.stop) for part in slices(self.positions, rows)]

        def of_images(images: slice) -> list[Array]:
            by_kind = zip(*(self.read(images, part) for part in parts))
            return [with_padding(*each) for each in by_kind]

        blocks = slices(self.images, max(rows // self.positions, 1))
        found = map_on_threads(of_images, blocks, threads) if threads > 1 else map(of_images, blocks)
        return [joined(each, axis=0) for each in zip(*found)]

    def sample(self, rows: int, rng: np.random.Generator, threads: int) -> list[np.ndarray]:
        """About that many, or all: (rows, width)."""
        images = min(self.images, rows)
        of_each = min(math.ceil(rows / images), self.positions)
        blocks = slices(images, max(FEWEST_SAMPLED_ROWS // of_each, 1))
        jobs = [(block, rng.choice(self.positions, of_each, replace=False)) for block in blocks]
        found = map_on_threads(lambda job: self.read(*job), jobs, threads)
        return [np.concatenate([flat(part) for part in parts]) for parts in zip(*found)]


def together(kinds: Sequence[Vectors]) -> Vectors:
    """Those of the NNGP, and then any of the NTK."""

    def read(images: slice, positions: np.ndarray) -> list[Array]:
        return [array for each in kinds for array in each.read(images, positions)]

    return replace(kinds[0], spaces=[space for each in kinds for space in each.spaces], read=read)


def appended(branches: Sequence[Vectors]) -> Vectors:
    """Their kernels add."""
    if not all(each.shares for each in branches):
        branches = [each.unshared() for each in branches]

    def read(images: slice, positions: np.ndarray) -> list[Array]:
        return [joined(parts) for parts in zip(*(each.read(images, positions) for each in branches))]

    spaces = [side_by_side(parts) for parts in zip(*(each.spaces for each in branches))]
    return replace(branches[0], spaces=spaces, read=read, pooled=max(each.pooled for each in branches))


def patches_of(table: Array, window: Window, root: Array | None, bias: float, positions: np.ndarray) -> Array:
    """Each patch's vectors end to end, mixed by the `root` of Sigma, and then the bias's deviation unless it is 0."""
    xp = namespace(table)
    count, _, width = table.shape
    sources = window.patches[:, positions]
    if root is None:
        patches = at_positions(table, sources.T.ravel())
    else:
        by_offset = xp.reshape(at_positions(table, sources.ravel()), (count, window.offsets, len(positions) * width))
        mixed = xp.reshape(xp.matrix_transpose(root) @ by_offset, (count, root.shape[1], len(positions), width))
        patches = xp.permute_dims(mixed, (0, 2, 1, 3))
    patches = xp.reshape(patches, (count, len(positions), (window.offsets if root is None else root.shape[1]) * width))
    if not bias:
        return patches
    return joined([patches, xp.full((count, len(positions), 1), bias, dtype=table.dtype, device=device(table))])


def with_padding(*parts: Array) -> Array:
    """A table of these runs of positions, and then a vector of zeros."""
    xp = namespace(parts[0])
    table = joined([*parts, xp.zeros_like(parts[0][:, :1, :])], axis=1)
    return xp.reshape(xp.reshape(table, (math.prod(table.shape),)), table.shape)  # in row-major order, for `take`


def at_positions(table: Array, positions: np.ndarray) -> Array:
    xp = namespace(table)
    return xp.take(table, xp.asarray(positions, device=device(table)), axis=1)


def joined(parts: Sequence[Array], axis: int = -1) -> Array:
    return parts[0] if len(parts) == 1 else namespace(parts[0]).concat(list(parts), axis=axis)


def largest_of(values: Array) -> float:
    """The largest magnitude, or NaN if there is one."""
    xp = namespace(values)
    return float(xp.max(xp.abs(without_gradient(values)))) if math.prod(values.shape) else 0.0


def flat(vectors: Array) -> Array:
    return namespace(vectors).reshape(vectors, (vectors.shape[0] * vectors.shape[1], vectors.shape[2]))


def multiplied(vectors: Array, matrix: Array) -> Array:
    """In one matrix product, and not one for each image."""
    return namespace(vectors).reshape(flat(vectors) @ matrix, (*vectors.shape[:2], matrix.shape[1]))
