"""Means over positions. They are linear, so they keep their input's law."""

import dataclasses
from dataclasses import KW_ONLY
from typing import Any

from widelimit.model.layers.base import Law, Layer, Site
from widelimit.model.layers.windows import PerAxis, checked_extent, checked_padding, sliding_window
from widelimit.model.patches import Window
from widelimit.model.record import built_in, record
from widelimit.model.steps import Average, Steps


class Pooling(Layer):
    def output_law(self, path: str, law: Law) -> Law:
        return law


@built_in
@record
class AvgPool(Pooling):
    """The mean over a sliding window, padding included. By default, an axis of n positions gives n // size.

    Args:
        size: Of the window: one integer, or one for each spatial axis.
        stride: Likewise. It defaults to `size`.
        padding: "valid", "same", or the cells at each end: one integer, or one for each axis.

    >>> import widelimit as wl
    >>> wl.kernel(wl.Network(wl.AvgPool(2), wl.Dense()), [[[1.0, 3.0, 5.0, 7.0]]])  # the mean square of 2 and 6
    array([[20.]])
    """

    type = "avg_pool"
    size: PerAxis
    _: KW_ONLY
    stride: PerAxis | None = None
    padding: str | PerAxis = "valid"

    def __post_init__(self) -> None:
        size = checked_extent("size", self.size)
        stride = size if self.stride is None else checked_extent("stride", self.stride)
        self._normalise(size=size, stride=stride, padding=checked_padding(self.padding))

    def _default(self, field: dataclasses.Field) -> Any:
        return self.size if field.name == "stride" else field.default

    def to_steps(self, site: Site) -> Steps:
        window = sliding_window(site, self.size, self.stride or self.size, self.padding)
        return (Average(site.path, window.output_shape, window),)


@built_in
class GlobalAvgPool(Pooling):
    """The mean over all positions. Its output has no spatial axes.

    >>> import widelimit as wl
    >>> wl.kernel(wl.Network(wl.GlobalAvgPool(), wl.Dense()), [[[1.0, 3.0, 5.0, 7.0]]])
    array([[16.]])
    """

    type = "global_avg_pool"

    def to_steps(self, site: Site) -> Steps:
        return (Average(site.path, (), Window.covering(site.spatial)),)
