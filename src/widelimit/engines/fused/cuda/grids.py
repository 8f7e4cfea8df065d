"""Deals a stage's columns out to threads, and its rows to steps.

A *line* is the pairs (q, q') of one offset along the last axis, in the order of their positions. A streamed filter
reads neighbours within a line, so a line is never cut where that matters. Blocks take groups of columns and bands of
rows. In a band, empty steps between the lines stand for the padding.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from widelimit.engines.fused.cuda.bundles import CHUNK_BYTES
from widelimit.engines.fused.cuda.stages import WIDEST, Stage, is_buffered, last_axis, stencil_of
from widelimit.engines.fused.planning.layout import Layout
from widelimit.engines.fused.planning.nodes import HORIZONTAL, PADDING, VERTICAL, Filter
from widelimit.engines.fused.scope import Obstacle

THREADS = 128  # of a block, unless a line needs more
BUFFERED_THREADS = 256
SHUFFLES = True
WARP = 32
SHARED_ENTRIES = 48 * 1024 // CHUNK_BYTES  # of a block, on every GPU
LONGEST_BAND = 140  # steps, unless one line is longer
FEWEST_BANDS = 8  # so that small tables still fill the GPU


@dataclass(frozen=True)
class Lines:
    """Of an axis whose positions are runs of `inner` along the last spatial axis."""

    length: int
    inner: int

    def keys(self, pairs: np.ndarray) -> np.ndarray:
        """One number for each line. The offsets d and d - inner are neighbours, and together have `inner` pairs."""
        first, second = np.divmod(pairs, self.length)
        offsets = second % self.inner - first % self.inner
        runs = first // self.inner * (self.length // self.inner) + second // self.inner
        return (runs * self.inner + offsets % self.inner) * 2 + (offsets < 0)

    def places(self, pairs: np.ndarray) -> np.ndarray:
        """Within a whole line."""
        return np.minimum(pairs // self.length % self.inner, pairs % self.inner)

    def completed(self, pairs: np.ndarray) -> np.ndarray:
        """Every pair of the lines that these lie on."""
        step = self.length + 1
        starts = np.unique(pairs - self.places(pairs) * step)
        sizes = self.inner - np.maximum(starts // self.length % self.inner, starts % self.inner)
        places = np.arange(self.inner)
        return (starts[:, None] + places * step)[places < sizes[:, None]]

    def ordered(self, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pairs line after line, and the size of each line."""
        keys = self.keys(pairs)
        return pairs[np.lexsort((pairs, keys))], np.unique(keys, return_counts=True)[1]


def lines_of(stage: Stage, axis: int) -> Lines:
    length = stage.first.shape[axis]
    sliding = stage.sliding(axis)
    return Lines(length, last_axis(sliding[0].taps[axis].window).length if sliding else length)


class Rows:
    """`steps` is (bands, steps), with a row's index in `layout` or PADDING."""

    def __init__(self, stage: Stage, pairs: np.ndarray) -> None:
        self.lines = lines_of(stage, VERTICAL)
        pairs, sizes = self.lines.ordered(pairs)
        stencils = [stencil_of(node, VERTICAL) for node in stage.streamed]
        gap = max((max(each.before, each.after) for each in stencils), default=0)
        capacity = min(LONGEST_BAND, math.ceil((sizes + gap).sum() / FEWEST_BANDS))
        firsts = _packed(sizes + gap, capacity)
        self.layout = Layout(pairs, np.append(0, np.cumsum(sizes))[firsts])
        self.line = np.repeat(np.arange(len(sizes)), sizes)  # of each row
        places = self.layout.within_group + gap * (self.line - firsts[self.layout.group])
        self.steps = np.full((self.layout.group_count, places.max() + 1), PADDING)
        self.steps[self.layout.group, places] = np.arange(len(pairs))


class Columns:
    """`threads` is (groups, threads), with a column's index in `layout` or PADDING. A block takes several `bundles`."""

    def __init__(self, stage: Stage, pairs: np.ndarray) -> None:
        lines = lines_of(stage, HORIZONTAL)
        pairs, _ = lines.ordered(pairs)
        self.buffer_size = 0  # for one bundle
        self.in_sheaves = lines.length <= WIDEST and not is_buffered(stage.first)
        if self.in_sheaves:
            self.layout = _in_sheaves(pairs, lines)
        elif isinstance(stage.first, Filter) and is_buffered(stage.first):
            self._fit_buffer(stage.first, pairs)
        else:
            self.layout = _in_equal_groups(pairs, BUFFERED_THREADS)
        group_size = int(self.layout.group_sizes.max())
        self.bundles = min(_bundles(group_size), SHARED_ENTRIES // max(self.buffer_size, 1))
        # Then a thread's neighbours are in its own warp, which needs no barrier.
        self.in_warps = (
            SHUFFLES
            and WARP % lines.length == 0
            and self._has_whole_rings(lines)
            and group_size * self.bundles % WARP == 0
        )
        self.threads = np.full((self.layout.group_count, group_size), PADDING)
        self.threads[self.layout.group, self.layout.within_group] = np.arange(len(pairs))

    def _has_whole_rings(self, lines: Lines) -> bool:
        """Whether the offsets d and d - length always come together, and complete."""
        return bool((np.unique(lines.keys(self.layout.pairs) // 2, return_counts=True)[1] == lines.length).all())

    def _fit_buffer(self, node: Filter, pairs: np.ndarray) -> None:
        """A group's buffer has each term of each column that it reads, and then a zero."""
        read = node.taps[HORIZONTAL].read_by(pairs)
        capacity = BUFFERED_THREADS
        while capacity:
            self.layout = _in_equal_groups(pairs, capacity)
            self.sources = [np.unique(each[each != PADDING]) for each in np.split(read, self.layout.bounds[1:-1])]
            self.source_count = max(*map(len, self.sources), 1)
            self.buffer_size = node.weights.values.shape[HORIZONTAL] * self.source_count + 1
            if self.buffer_size <= SHARED_ENTRIES:
                return
            capacity //= 2
        place = node.weights.step.path if node.weights.step else "a pooling window"
        raise Obstacle(f"{place} pairs too many offsets for the GPU's shared memory")


def _in_equal_groups(pairs: np.ndarray, capacity: int) -> Layout:
    size = math.ceil(len(pairs) / math.ceil(len(pairs) / capacity))
    return Layout(pairs, np.append(np.arange(0, len(pairs), size), len(pairs)))


def _bundles(group_size: int) -> int:
    return max(THREADS // group_size, 1)


def _in_sheaves(pairs: np.ndarray, lines: Lines) -> Layout:
    """A *sheaf* is the lines of some successive offsets: as many as leave the fewest threads idle in a whole table.

    They do not depend on which pairs are needed, so subtotals round alike for an image with itself and with its copy.
    """

    def threads_used(offsets: int) -> float:
        size = offsets * lines.length
        return math.ceil(lines.length / offsets) * math.ceil(size * _bundles(size) / WARP) / _bundles(size)

    offsets = min(range(min(_bundles(lines.length), lines.length), 0, -1), key=threads_used)
    _, firsts = np.unique(lines.keys(pairs) // 2 // offsets, return_index=True)
    return Layout(pairs, np.append(firsts, len(pairs)))


def _packed(sizes: Sequence[int] | np.ndarray, capacity: int) -> np.ndarray:
    """Fills bins in order. Returns the first item of each, and the number of items."""
    firsts = []
    room = 0
    for item, size in enumerate(np.asarray(sizes).tolist()):
        if size > room:
            firsts.append(item)
            room = capacity
        room -= size
    return np.array([*firsts, len(sizes)])
