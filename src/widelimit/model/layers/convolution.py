"""The layers with random weights."""

import dataclasses
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np

from widelimit.errors import InputError, one_of, real_number, shown
from widelimit.model.correlations import Correlation, Independent
from widelimit.model.layers.base import Law, Layer, Site
from widelimit.model.layers.windows import PerAxis, checked_extent, checked_padding, sliding_window
from widelimit.model.patches import Window
from widelimit.model.prior import Explicit, Prior, Stationary, check_covariance
from widelimit.model.record import built_in, record
from widelimit.model.shapes import Shape, shape_text
from widelimit.model.steps import Convolve, Steps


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

    def __post_init__(self) -> None:
        self._normalise(bias_var=real_number("bias_var", self.bias_var, least=0))
        if self.covariance is not None:
            if self.weight_var is not None or self.correlation is not None:
                raise InputError("covariance: it gives Sigma in full, so remove weight_var and correlation")
            self._normalise(covariance=_matrix(self.covariance))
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

    def _convolve(self, site: Site, window: Window, spatial: Shape) -> Convolve:
        return Convolve(site.path, spatial, window, self._prior(site, window), site.value("bias_var", self.bias_var))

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


@built_in
@record
class Conv(RandomLayer):
    """A random convolution, whose filters have covariance Sigma / (input channels).

    With "same" padding, an axis of n positions gives ceil(n / stride). The layer has no width of its own.

    Args:
        size: Of the filter: one integer, or one for each spatial axis.
        weight_var: The sum of Sigma's entries, 1 by default. It is the square of neural-tangents' `W_std`.
        bias_var: The variance of the bias.
        correlation: Between the weights of one filter, such as `Matern(2.0)`. By default they are independent.
        covariance: Sigma itself, `(offsets, offsets)` in row-major order, in the place of `weight_var` and
            `correlation`.
        stride: One integer, or one for each axis.
        dilation: The distance between a filter's taps: one integer, or one for each axis.
        padding: "same", "valid", or the cells at each end: one integer, or one for each axis.
        padding_mode: "zeros" or "circular".

    >>> import widelimit as wl
    >>> wl.Conv((3, 5), stride=2, weight_var=2.0, correlation=wl.RBF(1.5))
    Conv((3, 5), weight_var=2.0, correlation=RBF(1.5), stride=2)
    """

    type = "conv"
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
            padding_mode=one_of("padding_mode", self.padding_mode, ("zeros", "circular")),
        )

    def to_steps(self, site: Site) -> Steps:
        circular = self.padding_mode == "circular"
        window = sliding_window(site, self.size, self.stride, self.padding, self.dilation, circular)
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

    >>> import widelimit as wl
    >>> wl.kernel(wl.Network(wl.Dense(weight_var=2.0, bias_var=0.5)), [[1.0, 3.0]])
    array([[10.5]])
    """

    type = "dense"

    def to_steps(self, site: Site) -> Steps:
        return (self._convolve(site, Window.covering(site.spatial), ()),)


def _matrix(value: Any) -> tuple[tuple[float, ...], ...]:
    try:
        matrix = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        matrix = np.empty(0)
    if matrix.ndim != 2 or matrix.dtype.kind not in "iuf" or not matrix.size:
        raise InputError(f"covariance: expected a matrix, as rows of numbers of one length, got {shown(value)}")
    return tuple(map(tuple, matrix.astype(float).tolist()))
