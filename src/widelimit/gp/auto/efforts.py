"""How much work a network gets: ladders that run from the cheapest approximation to the best."""

import math
from typing import NamedTuple

from widelimit.model.shapes import Shape

INDUCING = tuple(round(32 * 2 ** (step / 2)) for step in range(17))
# Each is the side of a square with as many positions as the network sees, and a rank.
POOLED_FEATURES = ((8, 32), (16, 64), (16, 128), *((32, rank) for rank in (128, 256, 512, 768, 1024, 1280)), (64, 1024))
POOLED_TAILS = ((24, 256), (32, 256), (32, 512), (32, 1024), (48, 512), (64, 512), (64, 1024), (128, 1024))
MOST_EXACT_POSITIONS = 400  # beyond which a tail predicts as well, and many times as fast
LONGEST_EXACT_AXIS = 64
MULTISCALE_RANKS = (128, 256, 512, 1024)
FEWEST_STRIDED = 32  # positions that a stride leaves
ALIGNED_SIDES = (8, 16, 32, 64)


class Effort(NamedTuple):
    """Without a rank or inducing points, the kernel is exact."""

    shape: Shape  # of the images that the network sees
    rank: int | None = None
    has_tail: bool = False  # whether the layers after the last pooling are exact
    stride: int = 1  # of the first filters, which so keep the finest detail and visit fewer places
    inducing: int | None = None


def pooled_efforts(shape: Shape) -> list[Effort]:
    """A tail predicts better than any features throughout, but its time grows with the square of the images."""
    efforts = [Effort(shrunk(shape, side), rank) for side, rank in POOLED_FEATURES]
    if max(shape[1:]) > pooled_length(shape):
        efforts += [Effort(shrunk(shape, side), rank, has_tail=True) for side, rank in POOLED_TAILS]
    return list(dict.fromkeys(efforts)) + [Effort(shape)] * is_quick_exactly(shape)


def pooled_length(shape: Shape) -> int:
    """Pooling goes on until no axis is longer."""
    return 16 if len(shape) == 2 else 8


def is_quick_exactly(shape: Shape) -> bool:
    """Of a pooled network's entry, and of its plan, which grows with the square of an axis."""
    return math.prod(shape[1:]) <= MOST_EXACT_POSITIONS and max(shape[1:], default=1) <= LONGEST_EXACT_AXIS


def multiscale_efforts(shape: Shape) -> list[Effort]:
    """Strides are odd, so that they stay out of step with dilations, and with blocks of a picture's compression."""
    axes = sum(length > 1 for length in shape[1:])
    longest = (math.prod(shape[1:]) / FEWEST_STRIDED) ** (1 / axes)
    strides = [2**power + 1 for power in reversed(range(1, 12)) if 2**power < longest]
    first, *others = MULTISCALE_RANKS
    efforts = [Effort(shape, rank, stride=max(strides, default=1)) for rank in (first // 4, first // 2)]
    return efforts + [Effort(shape, first, stride=each) for each in [*strides, 1]] + [Effort(shape, r) for r in others]


def aligned_efforts(shape: Shape) -> list[Effort]:
    """For networks that compare each position only with itself. Those gain little from finer detail."""
    shapes = list(dict.fromkeys(shrunk(shape, side) for side in ALIGNED_SIDES))
    return inducing_efforts(shapes[0]) + [Effort(each) for each in shapes[1:]]


def inducing_efforts(shape: Shape) -> list[Effort]:
    return [*(Effort(shape, inducing=count) for count in INDUCING), Effort(shape)]


def shrunk(shape: Shape, side: int) -> Shape:
    """In its proportions, to as many positions as a square of that side has, unless it has fewer."""
    channels, *spatial = shape
    long_axes = sum(length > 1 for length in spatial) or 1
    factor = min((side**2 / math.prod(spatial)) ** (1 / long_axes), 1)
    return (channels, *(max(round(length * factor), 1) for length in spatial))
