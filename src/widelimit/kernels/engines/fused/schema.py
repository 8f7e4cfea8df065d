"""The arrays that a program is made of: the contract between `planning`, which writes them, and `running`.

All working memory is one array, the arena, and an address is an index into it. The arena begins with a row of zeros,
which padding reads, and then three scratch areas that a filter uses for one row at a time: `sums`, `class_sums` and
`buffer`. The tangent kernel mirrors all of it, `tangent` further on. What is known of one image is its `profile`: its
pixels, the summaries of its variances or gains, the factors of any activation that is expanded, and any matrices.

The reverse pass has a second arena, with the adjoint of each value at that value's address.
"""

from typing import Literal, NamedTuple

import numpy as np

PIXELS, PRODUCTS, FILTER, CONTRACT, RESAMPLE, GATE, MIX = range(7)  # operations
LINEAR, RECTIFIER, ERF, GELU, SIGN, NORMALISE, HERMITE, ANGULAR, MIXTURE = range(9)  # activations
GENERAL = (HERMITE, ANGULAR, MIXTURE)
TAPS = 3  # of a direct filter, along each axis; terms are made in threes too
TWIN = 2  # columns that are made together, which gives the processor independent work
WIDE = 4  # vectors that the vertical sum takes at once, for the same reason
ZERO_ROW = 1  # its place in the arena, in vectors; like every row, it has a zero before it
SUMMARIES = 2  # numbers that a profile keeps of each variance
COEFFICIENTS = 16  # of each factor's polynomial, on one piece


def _record(integers: str, reals: str = "") -> np.dtype:
    return np.dtype([(name, np.int64) for name in integers.split()] + [(name, np.float64) for name in reals.split()])


# A `direct` node has at most 3 x 3 taps of one `weight`. It skips the buffer and reads each row's three sources, so
# that loads overlap with arithmetic; its padding is the zero that stands before every row. Any other sums its source's
# rows by `classes`. With more than one weight, it mixes those sums into `terms`, by the matrix at `weights`.
# `column_size` is the length of one entry of `columns`; `spans` is where the node's spans begin; `width` counts
# its positions across. The NTK gains the sums times `own_weight`, and `own_bias`; in a `random` node these are the
# weight and the bias themselves. A node that `has_variances` records them; one that normalises may read another's.
_FILTERING = (
    "operation activation has_variances random has_shortcut direct classes terms weights column_size spans width"
)
# A position whose summaries lie at `summaries` + SUMMARIES n has its `factor_count` factors at `factors` + that many n.
# `pieces` to `pieces_end` give them, and the activation's routine finds the rest of what it needs at `sizes` and
# `matrices`.
_EXPANDING = "summaries factors factor_count pieces pieces_end sizes matrices is_entrywise"
# In reverse, a `replayed` node is first made again. If `gradient` is not 0, the adjoints of the node's bias and then of
# its weights are added up there.
_REVERSING = "replayed gradient"
NODE = _record(f"{_FILTERING} {_EXPANDING} {_REVERSING}", "weight bias own_weight own_bias shortcut_gain kink at_zero")
# A RESAMPLE has a weight for each tap of each column, from `weights` on, and one for each tap of a row, from that row's
# `left` on. A GATE finds one factor as a direct filter finds its first tap, and the other as a shortcut.
# A MIX has `classes` inputs and `terms` outputs. Its matrix lies at `summaries` in each profile, in rows of `width`.
# Its vertical taps, and `columns` from `sizes` to `matrices`, come in pairs: a place in the source, and in the buffer.
# A pair (y, y'). `left` and `right` place y and y' in a profile. From `bounds` on, `tap_bounds` cuts `row_taps` into
# the row's classes. `ahead` is the address of the source's row that the next row is the first to read.
ROW = _record("address shortcut_address left right bounds source_a source_b source_c ahead")
# A node's share of a group of columns: where it starts in `columns` and in a row, and the source's range that it reads.
SPAN = _record("columns count start source_start source_count")
# A node's share of a group of rows.
BLOCK = _record("node rows rows_end")
# One group of rows passing through a run of nodes, a group of columns at a time. The reverse pass starts by making the
# checkpoints, which are the tables that it cannot replay, and for that it runs only the passes that are `wanted`.
PASS = _record("blocks blocks_end column_groups wanted")
# A range of standard deviations, and its factors that are not zero, in `factor_places` and `factor_coefficients`.
PIECE = _record("factors factors_end", "lower upper")

# An entry of `columns` describes a pair (x, x'): its places in the two profiles and in the shortcut's row, whether
# its taps are the last entry's moved on by one, and then its taps: in the buffer, or in the source's row if `direct`.
LEFT, RIGHT, SHORTCUT, SLIDES, FIRST_TAP = range(5)
DIRECT_SIZE = FIRST_TAP + TAPS  # of such an entry, in a direct filter

# The factors of a Hermite series. The odd degrees follow these three and the even ones follow those, each from the
# highest to the lowest. At `sizes` is the room that each of the two has.
MEAN, ODD_COUNT, EVEN_COUNT, FIRST_DEGREE = range(4)

# The factors of a series in the angle are the mean and then one for each dimension, each followed by a slope. At
# `sizes` is where J's sizes and matrices begin, and then come H's sizes. Those are the number of degrees, and from the
# highest degree down, the number of its matrix's rows and the length of each.
SLOPE_SIZES, SLOPE_MATRICES, FIRST_RANK = range(3)


class Bytecode(NamedTuple):
    passes: np.ndarray
    blocks: np.ndarray
    nodes: np.ndarray
    spans: np.ndarray
    rows: np.ndarray
    tap_bounds: np.ndarray
    row_taps: np.ndarray
    columns: np.ndarray
    weights: np.ndarray
    contraction_weights: np.ndarray  # always float64
    pieces: np.ndarray
    factor_places: np.ndarray
    factor_coefficients: np.ndarray
    sizes: np.ndarray
    matrices: np.ndarray
    results: np.ndarray  # addresses of the kernel's entries
    channels: int
    positions: int  # of the input
    sums: int
    class_sums: int
    buffer: int
    tangent: int  # 0 for the NNGP
    # None is a type of its own, so the routines that these two rule out are not compiled.
    has_ntk: Literal[True] | None
    has_general: Literal[True] | None  # whether any activation lacks a closed form
    records_variances: bool


class Products(NamedTuple):
    """The inputs' products from BLAS. That of left image i at p and right image j at p' is at the sum of the steps."""

    values: np.ndarray
    per_left_position: int
    per_left_image: int
    per_right_position: int  # and 1 per right image
    tangent: int = 0  # how much further on those of the tangent kernel lie, if the inputs have one
