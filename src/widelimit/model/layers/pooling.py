"""Means and sums over positions, and flattening."""

import dataclasses
import math
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from widelimit.errors import true_or_false
from widelimit.model.layers.base import Law, Layer, Site
from widelimit.model.layers.windows import (
    PerAxis,
    checked_extent,
    checked_padding,
    checked_padding_mode,
    sliding_window,
)
from widelimit.model.patches import Window
from widelimit.model.record import built_in, record
from widelimit.model.steps import Average, Multiply, Steps, Unroll, Weigh


class Pooling(Layer):
    def output_law(self, path: str, law: Law) -> Law:
        return law  # as it is linear


@record
class SlidingPool(Pooling):
    size: PerAxis
    _: KW_ONLY
    stride: PerAxis | None = None
    padding: str | PerAxis = "valid"
    padding_mode: str = "zeros"

    def __post_init__(self) -> None:
        size = checked_extent("size", self.size)
        self._normalise(
            size=size,
            stride=size if self.stride is None else checked_extent("stride", self.stride),
            padding=checked_padding(self.padding),
            padding_mode=checked_padding_mode(self.padding_mode),
        )

    def _default(self, field: dataclasses.Field) -> Any:
        return self.size if field.name == "stride" else field.default

    def _average(self, site: Site) -> Average:
        circular = self.padding_mode == "circular"
        window = sliding_window(site, self.size, self.stride or self.size, self.padding, circular=circular)
        return Average(site.path, window.output_shape, window)


@built_in
@record
class AvgPool(SlidingPool):
    """The mean over a sliding window. By default, an axis of n positions gives n // size.

    Args:
        size: Of the window: one integer, or one for each spatial axis.
        stride: Likewise. It defaults to `size`.
        padding: "valid", "same", or the cells at each end: one integer, or one for each axis.
        padding_mode: "zeros" or "circular".
        normalise_edges: Whether the mean leaves out the zeros of the padding. By default it counts them.

    >>> import widelimit as wl
    >>> wl.kernel(wl.Network(wl.AvgPool(2), wl.Dense()), [[[1.0, 3.0, 5.0, 7.0]]])  # the mean square of 2 and 6
    array([[20.]])
    """

    type = "avg_pool"
    _: KW_ONLY
    normalise_edges: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._normalise(normalise_edges=true_or_false("normalise_edges", self.normalise_edges))

    def to_steps(self, site: Site) -> Steps:
        average = self._average(site)
        if self.normalise_edges:
            gains = tuple(axis.size / np.maximum((axis.sources() >= 0).sum(0), 1) for axis in average.window.axes)
            if any(each.max() > 1 for each in gains):
                return average, Multiply(site.path, average.spatial, 1.0, gains)
        return (average,)


@built_in
class SumPool(SlidingPool):
    """The sum over a sliding window. By default, an axis of n positions gives n // size.

    Args:
        size: Of the window: one integer, or one for each spatial axis.
        stride: Likewise. It defaults to `size`.
        padding: "valid", "same", or the cells at each end: one integer, or one for each axis.
        padding_mode: "zeros" or "circular".

    >>> import widelimit as wl
    >>> wl.kernel(wl.Network(wl.SumPool(2), wl.Dense()), [[[1.0, 3.0, 5.0, 7.0]]])  # the mean square of 4 and 12
    array([[80.]])
    """

    type = "sum_pool"

    def to_steps(self, site: Site) -> Steps:
        average = self._average(site)
        return average, Multiply(site.path, average.spatial, average.window.offsets)


@built_in
class GlobalAvgPool(Pooling):
    """The mean over all positions. Its output has no spatial axes.

    >>> import widelimit as wl
    >>> wl.kernel(wl.Network(wl.GlobalAvgPool(), wl.Dense()), [[[1.0, 3.0, 5.0, 7.0]]])
    array([[16.]])
    """

    type = "global_avg_pool"

    def to_steps(self, site: Site) -> Steps:
        mean = Average(site.path, (), Window.covering(site.spatial))
        every_axis = tuple(range(len(site.spatial)))
        return (Weigh(site.path, site.spatial, every_axis, power=1.0), mean) if site.is_masked else (mean,)


@built_in
class GlobalSumPool(Pooling):
    """The sum over all positions. Its output has no spatial axes.

    >>> import widelimit as wl
    >>> wl.kernel(wl.Network(wl.GlobalSumPool(), wl.Dense()), [[[1.0, 3.0, 5.0, 7.0]]])
    array([[256.]])
    """

    type = "global_sum_pool"

    def to_steps(self, site: Site) -> Steps:
        return Average(site.path, (), Window.covering(site.spatial)), Multiply(site.path, (), math.prod(site.spatial))


@built_in
class Flatten(Layer):
    """Makes channels of all positions. `Dense` does that itself; this serves a `Concat` of branches of unequal shapes.

    The channels then differ in law, so an activation goes before it.

    >>> import widelimit as wl
    >>> wl.kernel(wl.Network(wl.Flatten()), [[[1.0, 3.0]]])
    array([[5.]])
    """

    type = "flatten"

    def to_steps(self, site: Site) -> Steps:
        return (Unroll(site.path, (), Window.covering(site.spatial)),)
