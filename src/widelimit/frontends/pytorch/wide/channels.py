"""Finds what any call does with channels by putting NaN into one of them, and seeing where that comes out."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

MOST_TRIES = 64  # channels, of which a call that selects some must keep one

Axes = tuple[int, ...]
Caller = Callable[[Tensor], Tensor]  # the call, with this in the place of one argument


class Spread(NamedTuple):
    axes: Axes  # of the result, along which its channels lie
    mixes_all: bool  # whether one channel reaches all that any does


def spread_of_channels(call: Caller, x: Tensor, axes: Axes) -> Spread | None:
    """For an argument whose channels lie along `axes`. None where nothing shows, as after a comparison."""
    if not x.is_floating_point() or not (whole := _reached(call, x, ...)).any():
        return None
    grid = [x.shape[axis] for axis in axes]
    for channel in np.random.default_rng(0).permutation(math.prod(grid))[:MOST_TRIES]:
        places = dict(zip(axes, map(int, np.unravel_index(channel, grid))))
        if (part := _reached(call, x, tuple(places.get(axis, slice(None)) for axis in range(x.ndim)))).any():
            missed = whole & ~part
            found = tuple(axis for axis in range(part.ndim) if (part.any(axis, keepdim=True) & missed).any())
            return Spread(found, mixes_all=math.prod(grid) > 1 and not found)
    return None


def goes_by_channel(call: Caller, parameter: Tensor, axes: Axes) -> bool:
    """Whether one of its values leaves some channels of the result alone. Those lie along `axes`."""
    if not parameter.is_floating_point():
        return False
    part = _reached(call, parameter, tuple(length // 2 for length in parameter.shape))
    return any((part.any(axis, keepdim=True) & ~part).any() for axis in axes)


def _reached(call: Caller, x: Tensor, index: object) -> Tensor:
    marked = x.detach().clone()
    marked[index] = math.nan
    with torch.no_grad():
        return call(marked).isnan()
