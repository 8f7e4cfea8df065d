"""The arrays that a program is made of: the contract between `planning`, which writes them, and `running`.

All working memory is one array, the arena, and an address is an index into it. The arena begins with a row of zeros,
which padding reads, and then the `buffer`, which holds one row between the vertical and the horizontal sum. The
tangent kernel mirrors all of it, `tangent` further on. What is known of one image, its pixels and then the summaries of
its variances, is that image's `profile`.
"""

from typing import NamedTuple

import numpy as np

PIXELS, FILTER, CONTRACT = range(3)  # operations
LINEAR, RECTIFIER, ERF, GELU = range(4)  # activations
TAPS = 3  # taps, and terms, are read in threes; shorter lists are padded
WIDE = 4  # vectors that the vertical sum takes at once, which gives the processor independent work


def _record(integers: str, reals: str = "") -> np.dtype:
    return np.dtype([(name, np.int64) for name in integers.split()] + [(name, np.float64) for name in reals.split()])


# A `direct` node has at most 3 x 3 taps of one `weight`. It skips the buffer and reads each row's three sources, so
# that loads overlap with arithmetic; its padding is the zero that stands before every row.
# `column_size` is the length of one entry of `columns`; `spans` is where the node's spans begin.
NODE = _record(
    "operation activation random has_shortcut direct terms column_size spans", "weight bias shortcut_gain kink"
)
# A pair (y, y'). `left` and `right` place y and y' in a profile; `taps` to `taps_end` index `row_taps`.
ROW = _record("address shortcut_address left right taps taps_end weights source_a source_b source_c")
# A node's share of a group of columns: where it starts in `columns` and in a row, and the source's range that it reads.
SPAN = _record("columns count start source_start source_count")
# A node's share of a group of rows.
BLOCK = _record("node rows rows_end")
# One group of rows passing through a run of nodes, a group of columns at a time.
PASS = _record("blocks blocks_end column_groups")

# An entry of `columns` describes a pair (x, x'): its places in the two profiles and in the shortcut's row, whether
# its taps are the last entry's moved on by one, and then its taps: in the buffer, or in the source's row if `direct`.
LEFT, RIGHT, SHORTCUT, SLIDES, FIRST_TAP = range(5)


class Program(NamedTuple):
    passes: np.ndarray
    blocks: np.ndarray
    nodes: np.ndarray
    spans: np.ndarray
    rows: np.ndarray
    row_taps: np.ndarray
    row_weights: np.ndarray
    columns: np.ndarray
    contraction_weights: np.ndarray  # always float64
    results: np.ndarray  # addresses of the kernel's entries
    channels: int
    positions: int  # of the input
    buffer: int
    tangent: int  # 0 for the NNGP
