"""Layers that multiply each value: by a constant, by its inverse deviation, or by chance."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

from widelimit.errors import InputError, checked_factor, one_of, real_number, shown, whole_number
from widelimit.model.layers.base import Law, Layer, Site, require_gaussian
from widelimit.model.record import built_in, record
from widelimit.model.shapes import shape_text
from widelimit.model.steps import Drop, Multiply, Normalise, Steps


@built_in
@record
class Scale(Layer):
    """Multiplies by a constant, and so both kernels by its square.

    Args:
        factor: Of either sign.

    >>> import widelimit as wl
    >>> wl.kernel(wl.Network(wl.Dense(), wl.Scale(3.0)), [[1.0]])
    array([[9.]])
    """

    type = "scale"
    factor: float

    def __post_init__(self) -> None:
        self._normalise(factor=checked_factor("factor", self.factor))

    def to_steps(self, site: Site) -> Steps:
        return (Multiply(site.path, site.spatial, self.factor),)

    def output_law(self, path: str, law: Law) -> Law:
        return law


@built_in
@record
class LayerNorm(Layer):
    """(z - mean) / sqrt(variance + eps), with no gain or shift to train. Its input must be Gaussian.

    Args:
        over: What the mean and the variance are taken over: the "channels" at each position, or the whole "image".
            A list of spatial axes, counted from 0, stands for the channels and those axes.
        eps: PyTorch's default is 1e-5, and this one is neural-tangents'.

    >>> import widelimit as wl
    >>> wl.kernel(wl.Network(wl.Dense(), wl.LayerNorm()), [[3.0, 0.0], [3.0, 4.0]]).round(6)
    array([[1. , 0.6],
           [0.6, 1. ]])
    """

    type = "layer_norm"
    over: str | Sequence[int] = "channels"
    _: KW_ONLY
    eps: float = 1e-12

    def __post_init__(self) -> None:
        if isinstance(self.over, str):
            self._normalise(over=one_of("over", self.over, ("channels", "image")))
        elif isinstance(self.over, list | tuple):
            self._normalise(over=tuple(sorted({whole_number("over", axis, least=0) for axis in self.over})))
        else:
            raise InputError(
                f"over: expected 'channels', 'image' or a list of spatial axes, got {shown(self.over)}; "
                "a layer has no width"
            )
        self._normalise(eps=real_number("eps", self.eps, least=0))

    def to_steps(self, site: Site) -> Steps:
        every_axis = range(len(site.spatial))
        axes = self.over
        if isinstance(axes, str):
            axes = every_axis if axes == "image" else ()
        if not set(axes) <= set(every_axis):
            raise InputError(
                f"{site.path}.over: {list(axes)} names an axis that an input of {shape_text(site.spatial)} positions "
                "lacks; give spatial axes, counted from 0, or 'image'"
            )
        return (Normalise(site.path, site.spatial, tuple(axes), self.eps),)

    def output_law(self, path: str, law: Law) -> Law:
        require_gaussian(path, "LayerNorm", law)
        return law  # in the limit it multiplies by a constant


@built_in
@record
class Dropout(Layer):
    """Zeroes each value with probability `p`, and divides the rest by 1 - p, as in training.

    Each image has a mask of its own, so only the diagonal of `kernel(net, x)` gains from it. In `kernel(net, x, x)`
    every pair is two passes. Its output is not Gaussian, so it goes after an activation. On the images themselves,
    a kernel takes it only if the first patch is large enough to average the mask.

    Args:
        p: The share that is dropped, as in PyTorch: from 0 to below 1.

    >>> import widelimit as wl
    >>> wl.kernel(wl.Network(wl.Dropout(0.75), wl.Dense()), [[1.0], [1.0]])
    array([[4., 1.],
           [1., 4.]])
    """

    type = "dropout"
    p: float

    def __post_init__(self) -> None:
        self._normalise(p=real_number("p", self.p, least=0))
        if self.p >= 1:
            raise InputError(f"p: expected the share that is dropped, from 0 to below 1, got {self.p:g}")

    def to_steps(self, site: Site) -> Steps:
        return (Drop(site.path, site.spatial, self.p),) if self.p else ()

    def output_law(self, path: str, law: Law) -> Law:
        return Law.ANY if self.p else law
