"""Layers that multiply each value: by a constant, by its inverse deviation, or by chance."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

from widelimit.errors import InputError, checked_factor, one_of, real_number, shown, true_or_false, whole_number
from widelimit.model.layers.base import Law, Layer, Site, require_alike
from widelimit.model.record import built_in, record
from widelimit.model.shapes import shape_text
from widelimit.model.steps import Drop, Multiply, Normalise, Steps, TangentShare, Weigh


@built_in
@record
class Scale(Layer):
    """Multiplies by a constant, and so both kernels by its square.

    Args:
        factor: Of either sign.
        trains_gain: Whether each channel has a gain of its own to train, which starts at `factor`, as in a layer scale.
            The NTK then gains the input's NNGP, and a `Conv` or `Dense` must come before the next activation.
        trains_shift: Whether each channel has a shift to train, which starts at 0. The NTK then gains 1.

    >>> import widelimit as wl
    >>> wl.kernel(wl.Network(wl.Dense(), wl.Scale(3.0)), [[1.0]])
    array([[9.]])
    """

    type = "scale"
    factor: float
    _: KW_ONLY
    trains_gain: bool = False
    trains_shift: bool = False

    def __post_init__(self) -> None:
        self._normalise(
            factor=checked_factor("factor", self.factor),
            trains_gain=true_or_false("trains_gain", self.trains_gain),
            trains_shift=true_or_false("trains_shift", self.trains_shift),
        )

    def to_steps(self, site: Site) -> Steps:
        share = TangentShare(float(self.trains_gain), float(self.trains_shift))
        return (Multiply(site.path, site.spatial, self.factor, tangent_share=share if any(share) else None),)

    def output_law(self, path: str, law: Law) -> Law:
        if self.trains_gain or self.trains_shift:
            require_alike(path, "a gain or shift for each channel", law)
        return law & ~Law.NORMAL if self.trains_gain else law


@built_in
@record
class LayerNorm(Layer):
    """(z - mean) / sqrt(variance + eps), with no gain or shift to train. A `Scale` after it can add those.

    It may follow an activation, a `Product` or a depthwise filter, but subtracts a mean that is not 0 only over the
    "channels".

    Args:
        over: What the mean and the variance are taken over: the "channels" at each position, or the whole "image".
            A list of spatial axes, counted from 0, stands for the channels and those axes.
        eps: PyTorch's default is 1e-5, and this one is neural-tangents'.
        centre: Whether it subtracts the mean. Without that it divides by the root mean square, as RMSNorm does.

    >>> import widelimit as wl
    >>> wl.kernel(wl.Network(wl.Dense(), wl.LayerNorm()), [[3.0, 0.0], [3.0, 4.0]]).round(6)
    array([[1. , 0.6],
           [0.6, 1. ]])
    """

    type = "layer_norm"
    over: str | Sequence[int] = "channels"
    _: KW_ONLY
    eps: float = 1e-12
    centre: bool = True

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
        self._normalise(eps=real_number("eps", self.eps, least=0), centre=true_or_false("centre", self.centre))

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
        step = Normalise(site.path, site.spatial, tuple(axes), self.eps, self.centre)
        if not site.is_masked or not axes:
            return (step,)
        # Scaled so, the mean square over all positions is that over the visible ones.
        up, down = (Weigh(site.path, site.spatial, step.axes, power) for power in (0.5, -0.5))
        return up, step, down

    def output_law(self, path: str, law: Law) -> Law:
        require_alike(path, "LayerNorm", law)
        if Law.CENTRED in law or not self.centre:
            return law  # in the limit it multiplies by a constant
        if self.over not in ("channels", ()):
            raise InputError(
                f"{path}: LayerNorm over several positions needs an input whose mean is 0, and gets an activation's "
                "output; normalise over 'channels', or put a Conv or Dense before it"
            )
        return law | Law.CENTRED | (Law.UNCORRELATED if Law.INDEPENDENT in law else Law.ANY)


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
        return law & ~Law.NORMAL if self.p else law
