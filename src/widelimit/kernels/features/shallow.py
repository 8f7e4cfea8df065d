"""The exact variances of a network in which no activation follows another: each is a vector's squared length.

That needs no plan and no differences of second moments, so it is quick and accurate at any size.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from widelimit.kernels.features.vectors import patches_of, with_padding
from widelimit.model.arrays import Array, like, namespace
from widelimit.model.steps import Activate, Add, Convolve, Gate, Join, Normalise, Step, variance_readers

MOST_OFFSETS = 128  # that reach one position, through all the filters before its activation


def is_shallow(steps: Sequence[Step], offsets: int = 1) -> bool:
    """Whether only small filters and normalisations lie between the input and each step that reads variances."""
    if not variance_readers(steps):
        return True
    step, *rest = steps
    if isinstance(step, Convolve):
        offsets *= step.window.offsets
        return offsets <= MOST_OFFSETS and not step.local and is_shallow(rest, offsets)
    if isinstance(step, Normalise):
        return is_shallow(rest, offsets)
    if isinstance(step, Add | Join | Gate):
        return not variance_readers(rest) and all(is_shallow(each, offsets) for each in step.branches.values())
    return isinstance(step, Activate) and not variance_readers(rest)


def shallow_variances(steps: Sequence[Step], x: Array) -> list[Array]:
    """Of each step that reads them, for images (n, channels, *spatial)."""
    xp = namespace(x)
    by_position = xp.matrix_transpose(xp.reshape(x, (*x.shape[:2], -1))) / math.sqrt(x.shape[1])
    return list(_through(steps, with_padding(by_position)))


def _through(steps: Sequence[Step], table: Array) -> Iterator[Array]:
    """`table` is (images, positions + 1, width), as `with_padding` makes it."""
    xp = namespace(table)
    for index, step in enumerate(steps):
        if not variance_readers(steps[index:]):
            return
        if isinstance(step, Convolve):
            root, positions = like(step.prior.root, table), np.arange(step.positions)
            table = with_padding(patches_of(table, step.window, root, math.sqrt(step.bias_var), positions))
        elif isinstance(step, Add | Join | Gate):
            for branch in step.branches.values():
                yield from _through(branch, table)
        else:
            vectors = table[:, :-1, :]
            yield (variances := xp.vecdot(vectors, vectors))
            if isinstance(step, Normalise):
                table = with_padding(vectors * step.gains(variances)[..., None])
