"""Upsampling, and pooling to a given size."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY

from widelimit.errors import InputError, one_of, real_number, true_or_false
from widelimit.model import interpolation
from widelimit.model.interpolation import Interpolation
from widelimit.model.layers.base import Law, Layer, Site
from widelimit.model.layers.windows import MAX_EXTENT, PerAxis, check_patch_entries, checked_extent, for_each_axis
from widelimit.model.record import built_in, record
from widelimit.model.shapes import shape_text
from widelimit.model.steps import Resample, Steps


@built_in
@record
class Resize(Layer):
    """Changes the number of positions, as PyTorch's `interpolate` does.

    Args:
        size: Of the output: one integer, or one for each spatial axis. An input without positions takes any list.
        factor: In the place of `size`, one number or one for each axis: n positions become floor(n * factor).
        method: "nearest" repeats values, "linear" interpolates along each axis, and "area" is adaptive average pooling.
            "nearest_exact" takes the value at each output's centre, as JAX's "nearest" does.
        align_corners: For "linear", whether the first and last positions of both maps lie at the same places.
        antialias: For "linear", whether a smaller output is a mean over all the positions that it covers.

    >>> import widelimit as wl
    >>> wl.kernel(wl.Network(wl.Resize(factor=2, method="linear")), [[[0.0, 4.0]]])[0, 0].diagonal() ** 0.5
    array([0., 1., 3., 4.])
    """

    type = "resize"
    size: PerAxis | None = None
    _: KW_ONLY
    factor: float | Sequence[float] | None = None
    method: str = "nearest"
    align_corners: bool = False
    antialias: bool = False

    def __post_init__(self) -> None:
        if (self.size is None) == (self.factor is None):
            raise InputError("size: give either the output's size, as in Resize(16), or a factor, as in factor=2")
        if self.size is not None:
            self._normalise(size=checked_extent("size", self.size))
        elif isinstance(self.factor, list | tuple):
            self._normalise(factor=tuple(real_number("factor", each, above=0) for each in self.factor))
        else:
            self._normalise(factor=real_number("factor", self.factor, above=0))
        self._normalise(
            method=one_of("method", self.method, ("nearest", "nearest_exact", "linear", "area")),
            align_corners=true_or_false("align_corners", self.align_corners),
            antialias=true_or_false("antialias", self.antialias),
        )
        if self.antialias and (self.method != "linear" or self.align_corners):
            raise InputError("antialias: it belongs to method='linear' without align_corners; give that, or remove it")
        if self.align_corners and self.method != "linear":
            raise InputError("align_corners: it belongs to method='linear'; give that too, or remove it")

    def output_law(self, path: str, law: Law) -> Law:
        return law  # as it is linear

    def to_steps(self, site: Site) -> Steps:
        if not site.spatial and isinstance(self.size, tuple):
            site = site._replace(spatial=(1,) * len(self.size))
        if not site.spatial:
            raise InputError(f"{site.path}: its input has no spatial axes; give the size as a list, one for each axis")
        steps: list[float | None] = [None] * len(site.spatial)
        if self.factor is None:
            sizes = for_each_axis(site, "size", self.size)
        else:
            factors = for_each_axis(site, "factor", self.factor)
            sizes = [math.floor(min(length * factor, 1e18)) for length, factor in zip(site.spatial, factors)]
            steps = [1 / factor for factor in factors]
        if not 0 < min(sizes) <= max(sizes) <= MAX_EXTENT:
            raise InputError(
                f"{site.path}.factor: it turns {shape_text(site.spatial)} positions into {shape_text(sizes)}, and an "
                f"axis may have from 1 to {MAX_EXTENT:,}"
            )
        axes = tuple(map(self._along_axis, site.spatial, sizes, steps))
        check_patch_entries(site, math.prod(axis.taps for axis in axes), math.prod(sizes))
        return (Resample(site.path, tuple(sizes), axes),)

    def _along_axis(self, length: int, outputs: int, step: float | None) -> Interpolation:
        if self.method == "area":
            return interpolation.area(length, outputs)
        if self.method == "nearest" or length == 1:
            return interpolation.nearest(length, outputs, step)
        if self.method == "nearest_exact":
            return interpolation.nearest_to_centre(length, outputs, step)
        if self.antialias:
            return interpolation.triangular(length, outputs, step)
        return interpolation.linear(length, outputs, step, self.align_corners)
