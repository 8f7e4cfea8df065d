"""The layers with random weights."""

import dataclasses
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np

from widelimit.errors import InputError, real_number, shown, true_or_false, whole_number
from widelimit.model.correlations import Correlation, Independent
from widelimit.model.layers.base import Law, Layer, Site, require_alike
from widelimit.model.layers.windows import (
    PerAxis,
    checked_extent,
    checked_padding,
    checked_padding_mode,
    sliding_window,
    transposed_window,
)
from widelimit.model.patches import Window
from widelimit.model.prior import Explicit, Prior, Stationary, check_covariance
from widelimit.model.record import built_in, record
from widelimit.model.shapes import Shape, shape_text
from widelimit.model.steps import Convolve, Steps, TangentShare


@record
class RandomLayer(Layer):
    """A layer whose filters have covariance Sigma / (input channels).

    Sigma is `covariance`, or else weight_var * R / sum(R) with R the matrix of `correlation`.
    """

    nested: ClassVar = {"correlation": Correlation}
    continuous = ("bias_var", "weight_var", "covariance")

    _: KW_ONLY
    weight_var: float | None = None
    bias_var: float = 0.0
    correlation: Correlation | None = None
    covariance: Any = None
    fan_in: float | None = None
    trains_bias: bool | None = None

    def __post_init__(self) -> None:
        self._normalise(
            bias_var=real_number("bias_var", self.bias_var, least=0),
            fan_in=None if self.fan_in is None else real_number("fan_in", self.fan_in, least=0),
            trains_bias=None if self.trains_bias is None else true_or_false("trains_bias", self.trains_bias),
        )
        if self.trains_bias is not None and self.fan_in is None:
            raise InputError("trains_bias: it belongs to the standard parameterisation; give fan_in too, or remove it")
        if self.covariance is not None:
            if self.weight_var is not None or self.correlation is not None:
                raise InputError("covariance: it gives Sigma in full, so remove weight_var and correlation")
            self._normalise(covariance=checked_matrix("covariance", self.covariance))
            return
        if not isinstance(self.correlation, Correlation | None):
            raise InputError(f"correlation: expected one such as Matern(2.0), got {shown(self.correlation)}")
        weight_var = 1.0 if self.weight_var is None else real_number("weight_var", self.weight_var, least=0)
        self._normalise(weight_var=weight_var, correlation=self.correlation or Independent())

    def _default(self, field: dataclasses.Field) -> Any:
        implied = {"weight_var": 1.0, "correlation": Independent()} if self.covariance is None else {}
        return implied.get(field.name, field.default)

    def output_law(self, path: str, law: Law) -> Law:
        if self.covariance is not None:
            check_covariance(f"{path}.covariance", np.array(self.covariance))
        return Law.FRESH

    def _convolve(self, site: Site, window: Window, spatial: Shape, **variant: Any) -> Convolve:
        trains_bias = self.bias_var > 0 if self.trains_bias is None else self.trains_bias
        share = None if self.fan_in is None else TangentShare(self.fan_in, bias=float(trains_bias))
        bias_var = site.value("bias_var", self.bias_var)
        return Convolve(site.path, spatial, window, self._prior(site, window), bias_var, share, **variant)

    def _prior(self, site: Site, window: Window) -> Prior:
        if self.correlation is not None:
            weight_var = site.value("weight_var", self.weight_var)
            name = self.correlation.scale_field
            lengthscale = site.value(f"correlation.{name}", getattr(self.correlation, name, 1.0))
            return Stationary(window.size, weight_var, self.correlation, lengthscale)
        if len(self.covariance) != window.offsets:
            raise InputError(
                f"{site.path}.covariance: it has {len(self.covariance)} rows, but a {shape_text(window.size)} patch "
                f"needs {window.offsets}, one for each offset"
            )
        covariance = site.value("covariance", np.array(self.covariance))
        return Explicit((covariance + covariance.T) / 2)


@record
class SlidingLayer(RandomLayer):
    size: PerAxis
    _: KW_ONLY
    stride: PerAxis = 1
    dilation: PerAxis = 1
    padding: str | PerAxis = "same"
    padding_mode: str = "zeros"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._normalise(
            size=checked_extent("size", self.size),
            stride=checked_extent("stride", self.stride),
            dilation=checked_extent("dilation", self.dilation),
            padding=checked_padding(self.padding),
            padding_mode=checked_padding_mode(self.padding_mode),
        )

    @property
    def _geometry(self) -> tuple[PerAxis, PerAxis, str | PerAxis, PerAxis, bool]:
        return self.size, self.stride, self.padding, self.dilation, self.padding_mode == "circular"


@built_in
@record
class Conv(SlidingLayer):
    """A random convolution, whose filters have covariance Sigma / (input channels).

    With "same" padding, an axis of n positions gives ceil(n / stride). The layer has no width of its own.
    `Conv(1)` is a dense layer that is applied at each position.

    Args:
        size: Of the filter: one integer, or one for each spatial axis.
        weight_var: The sum of Sigma's entries, 1 by default. It is the square of neural-tangents' `W_std`.
        bias_var: The variance of the bias.
        correlation: Between the weights of one filter, such as `Matern(2.0)`. By default they are independent.
        covariance: Sigma itself, `(offsets, offsets)` in row-major order, in the place of `weight_var` and
            `correlation`.
        fan_in: Puts the layer in the standard parameterisation, with this many weights for each output value.
        trains_bias: With `fan_in`, whether the bias adds to the NTK. By default it does unless `bias_var` is 0.
        stride: One integer, or one for each axis.
        dilation: The distance between a filter's taps: one integer, or one for each axis.
        padding: "same", "valid", or the cells at each end: one integer, or one for each axis.
        padding_mode: "zeros" or "circular".
        groups: Into so many equal parts the channels are cut, each of which is mixed alone. The kernels stay the same.
        depthwise: Whether each channel has one filter, which reads that channel alone. The kernels stay the same, but
            the output is not Gaussian, so another `Conv` or a `Dense` must come before the next activation.

    >>> import widelimit as wl
    >>> wl.Conv((3, 5), stride=2, weight_var=2.0, correlation=wl.RBF(1.5))
    Conv((3, 5), weight_var=2.0, correlation=RBF(1.5), stride=2)
    """

    type = "conv"
    _: KW_ONLY
    groups: int = 1
    depthwise: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._normalise(
            groups=whole_number("groups", self.groups), depthwise=true_or_false("depthwise", self.depthwise)
        )
        if self.depthwise and self.groups > 1:
            raise InputError("groups: a depthwise layer has one for each channel, however many those are; remove it")

    def output_law(self, path: str, law: Law) -> Law:
        mixed = super().output_law(path, law)
        if self.depthwise or self.groups > 1:
            require_alike(path, "a depthwise Conv" if self.depthwise else "a Conv with groups", law)
        return Law.ALIKE | Law.CENTRED | Law.UNCORRELATED | (law & Law.INDEPENDENT) if self.depthwise else mixed

    def to_steps(self, site: Site) -> Steps:
        window = sliding_window(site, *self._geometry)
        return (self._convolve(site, window, window.output_shape, groups=self.groups, depthwise=self.depthwise),)


@built_in
class ConvLocal(SlidingLayer):
    """A locally connected layer: a `Conv` that draws its filters and its bias afresh at each output position.

    Args:
        size: Of the filter: one integer, or one for each spatial axis.
        weight_var: The sum of Sigma's entries, 1 by default. It is the square of neural-tangents' `W_std`.
        bias_var: The variance of the bias.
        correlation: Between the weights of one filter, such as `Matern(2.0)`. By default they are independent.
        covariance: Sigma itself, `(offsets, offsets)` in row-major order, in the place of `weight_var` and
            `correlation`.
        fan_in: Puts the layer in the standard parameterisation, with this many weights for each output value.
        trains_bias: With `fan_in`, whether the bias adds to the NTK. By default it does unless `bias_var` is 0.
        stride: One integer, or one for each axis.
        dilation: The distance between a filter's taps: one integer, or one for each axis.
        padding: "same", "valid", or the cells at each end: one integer, or one for each axis.
        padding_mode: "zeros" or "circular".

    >>> import widelimit as wl
    >>> wl.kernel(wl.Network(wl.ConvLocal(1)), [[[1.0, 2.0]]])[0, 0]  # different positions are uncorrelated
    array([[1., 0.],
           [0., 4.]])
    """

    type = "conv_local"

    def to_steps(self, site: Site) -> Steps:
        window = sliding_window(site, *self._geometry)
        return (self._convolve(site, window, window.output_shape, local=True),)


@built_in
@record
class ConvTranspose(SlidingLayer):
    """A random transposed convolution: offset p of the filter takes input i to output i * stride + p * dilation.

    Args:
        size: Of the filter: one integer, or one for each spatial axis.
        weight_var: The sum of Sigma's entries, 1 by default. It is the square of neural-tangents' `W_std`.
        bias_var: The variance of the bias.
        correlation: Between the weights of one filter, such as `Matern(2.0)`. By default they are independent.
        covariance: Sigma itself, `(offsets, offsets)` in row-major order, in the place of `weight_var` and
            `correlation`.
        fan_in: Puts the layer in the standard parameterisation, with this many weights for each output value.
        trains_bias: With `fan_in`, whether the bias adds to the NTK. By default it does unless `bias_var` is 0.
        stride: The factor by which the image grows: one integer, or one for each axis.
        dilation: The distance between a filter's taps: one integer, or one for each axis.
        padding: "same" gives n * stride positions from n, and "valid" crops none of the filters, as in
            neural-tangents. Numbers are the cells to crop at each end, as in PyTorch.
        padding_mode: "zeros" or "circular".
        output_padding: Positions to add at the end: one integer, or one for each axis.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.kernel(wl.Network(wl.ConvTranspose(3, stride=2)), np.ones((1, 1, 4))).shape
    (1, 1, 8, 8)
    """

    type = "conv_transpose"
    _: KW_ONLY
    output_padding: PerAxis = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._normalise(output_padding=checked_extent("output_padding", self.output_padding, least=0))

    def to_steps(self, site: Site) -> Steps:
        window = transposed_window(site, *self._geometry, self.output_padding)
        return (self._convolve(site, window, window.output_shape),)


@built_in
class Dense(RandomLayer):
    """A random layer whose patch is the whole feature map, so it flattens too. Its output has no spatial axes.

    Its filters have covariance Sigma / (input channels). The layer has no width of its own.

    Args:
        weight_var: The sum of Sigma's entries, 1 by default. It is the square of neural-tangents' `W_std`.
        bias_var: The variance of the bias.
        correlation: Between the weights of one filter, such as `Matern(2.0)`. By default they are independent.
        covariance: Sigma itself, `(offsets, offsets)` in row-major order, in the place of `weight_var` and
            `correlation`.
        fan_in: Puts the layer in the standard parameterisation, with this many weights for each output value.
        trains_bias: With `fan_in`, whether the bias adds to the NTK. By default it does unless `bias_var` is 0.

    >>> import widelimit as wl
    >>> wl.kernel(wl.Network(wl.Dense(weight_var=2.0, bias_var=0.5)), [[1.0, 3.0]])
    array([[10.5]])
    """

    type = "dense"

    def to_steps(self, site: Site) -> Steps:
        return (self._convolve(site, Window.covering(site.spatial), ()),)


def checked_matrix(place: str, value: Any) -> tuple[tuple[float, ...], ...]:
    try:
        matrix = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        matrix = np.empty(0)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" or not matrix.size:
        raise InputError(f"{place}: expected a matrix, as rows of numbers of one length, got {shown(value)}")
    return tuple(map(tuple, matrix.astype(float).tolist()))
