"""The layers that are not activations."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from widelimit.errors import InputError, one_of, real_number, shown, whole_number
from widelimit.model.correlations import Correlation, Independent
from widelimit.model.record import Layer

PerAxis = int | Sequence[int]
MAX_EXTENT = 2**20  # of a size, stride, dilation or padding


@dataclass(frozen=True, repr=False, kw_only=True)
class RandomLayer(Layer):
    """A layer whose filters have covariance Sigma / (input channels).

    Sigma is `covariance`, or else weight_var * R / sum(R) with R the matrix of `correlation`.
    """

    weight_var: float | None = None
    bias_var: float = 0.0
    correlation: Correlation | None = None
    covariance: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> Self:
        if len(arguments) > (cls.type == "conv"):
            raise InputError(
                f"{cls.__name__}{arguments}: a layer has no width, and its options are keywords, as in "
                "Conv(3, stride=2) and Dense(weight_var=2.0)"
            )
        return super().__new__(cls)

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


@dataclass(frozen=True, repr=False)
class Conv(RandomLayer):
    """A random convolution. `size`, `stride`, `dilation` and a numeric `padding` are one integer or one per axis.

    >>> Conv((3, 5), stride=2, weight_var=2.0)
    Conv((3, 5), weight_var=2.0, stride=2)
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
            size=_per_axis("size", self.size),
            stride=_per_axis("stride", self.stride),
            dilation=_per_axis("dilation", self.dilation),
            padding=_padding(self.padding),
            padding_mode=one_of("padding_mode", self.padding_mode, ("zeros", "circular")),
        )


class Dense(RandomLayer):
    """A random layer whose patch is the whole feature map. Its output has no spatial axes."""

    type = "dense"


@dataclass(frozen=True, repr=False)
class AvgPool(Layer):
    """The mean over a window, padding included. `stride` defaults to `size`."""

    type = "avg_pool"
    size: PerAxis
    _: KW_ONLY
    stride: PerAxis | None = None
    padding: str | PerAxis = "valid"

    def __post_init__(self) -> None:
        size = _per_axis("size", self.size)
        stride = size if self.stride is None else _per_axis("stride", self.stride)
        self._normalise(size=size, stride=stride, padding=_padding(self.padding))

    def _default(self, field: dataclasses.Field) -> Any:
        return self.size if field.name == "stride" else field.default


class GlobalAvgPool(Layer):
    """The mean over all positions. Its output has no spatial axes."""

    type = "global_avg_pool"


@dataclass(frozen=True, repr=False)
class Residual(Layer):
    """body(x) + shortcut(x). The body ends in a random layer; an empty shortcut is the identity.

    >>> Residual([Conv(3)], shortcut=[Conv(1)])
    Residual((Conv(3),), (Conv(1),))
    """

    type = "residual"
    body: Sequence[Layer]
    shortcut: Sequence[Layer] = ()

    def __post_init__(self) -> None:
        self._normalise(body=layer_tuple("body", self.body), shortcut=layer_tuple("shortcut", self.shortcut))


def layer_tuple(place: str, layers: Any) -> tuple[Layer, ...]:
    if not isinstance(layers, Iterable) or isinstance(layers, str):
        raise InputError(f"{place}: expected a list of layers, got {shown(layers)}")
    layers = tuple(layers)
    for index, layer in enumerate(layers):
        if not isinstance(layer, Layer):
            raise InputError(f"{place}[{index}]: expected a layer such as Conv(3) or ReLU(), got {shown(layer)}")
    return layers


def _per_axis(place: str, value: Any, least: int = 1) -> PerAxis:
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return tuple(whole_number(place, entry, least, MAX_EXTENT) for entry in value)
    return whole_number(place, value, least, MAX_EXTENT)


def _padding(value: Any) -> str | PerAxis:
    if isinstance(value, str) and value.casefold() == "circular":
        raise InputError("padding: it says how much to pad; to wrap around, give a Conv padding_mode='circular'")
    return one_of("padding", value, ("same", "valid")) if isinstance(value, str) else _per_axis("padding", value, 0)


def _matrix(value: Any) -> tuple[tuple[float, ...], ...]:
    try:
        matrix = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        matrix = np.empty(0)
    if matrix.ndim != 2 or matrix.dtype.kind not in "iuf" or not matrix.size:
        raise InputError(f"covariance: expected a matrix, as rows of numbers of one length, got {shown(value)}")
    return tuple(map(tuple, matrix.astype(float).tolist()))


LAYERS = (Conv, Dense, AvgPool, GlobalAvgPool, Residual)
