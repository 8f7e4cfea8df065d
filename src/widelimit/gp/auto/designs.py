"""The families of networks that the search tries. They follow from leave-one-out trials, which docs/fit.md lists."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from widelimit.gp.auto.efforts import (
    Effort,
    aligned_efforts,
    inducing_efforts,
    multiscale_efforts,
    pooled_efforts,
    pooled_length,
)
from widelimit.model.activations.exponentials import ExpNormalised
from widelimit.model.activations.powers import Sign
from widelimit.model.activations.rectifiers import ReLU
from widelimit.model.correlations import Matern, MeanPool
from widelimit.model.layers.base import Layer
from widelimit.model.layers.branching import Sum
from widelimit.model.layers.convolution import Conv, Dense
from widelimit.model.layers.pooling import AvgPool
from widelimit.model.layers.scaling import LayerNorm
from widelimit.model.network import Network
from widelimit.model.shapes import Shape

SOFT = ExpNormalised(gamma=2.0)
SHARP = ExpNormalised(gamma=8.0)
LAST_GAMMAS = (2.0, 4.0, 8.0)  # after no, one or more poolings, each of which makes the images more alike
SHARPEST_FOR_FEATURES = 3.0  # as anchors cover a sharper activation poorly
SLOPE = Conv(2, covariance=[[1.0, -1.0], [-1.0, 1.0]], padding="valid")
MULTISCALE_BIAS = 0.04  # its variance, beside 1 for a typical patch
PARTS = 16  # about, into which a multiscale network pools the positions
SAMPLED_VALUES = 2**20  # from which a typical patch's size is found


class Family(NamedTuple):
    """`network` takes an effort, a reach, and the prepared items, to whose scales it may be fitted.

    A reach is the lengthscale of the last layer's correlation, as a share of the map's length.
    """

    name: str
    network: Callable[[Effort, float, np.ndarray], Network]
    efforts: Callable[[Shape], list[Effort]]
    reaches: tuple[float, ...] = (0.0,)  # the likeliest first


class Pattern(NamedTuple):
    """What a multiscale network looks for at each scale."""

    activation: Layer
    of_slopes: bool = False


def families(shape: Shape) -> list[Family]:
    """The likeliest to win comes first."""
    if math.prod(shape[1:]) == 1:
        return [DEEP_DENSE, DENSE, LINEAR]
    aligned = [POSITIONWISE, DENSE, LINEAR]
    return [*OF_SIGNALS, POOLED, *aligned] if len(shape) == 2 else [POOLED, OF_TEXTURES, *aligned]


def given(net: Network) -> Family:
    return Family("given", lambda *_: net, inducing_efforts)


def tail_of(net: Network) -> int:
    """The layers after the last pooling, or 0 if there is none."""
    return next((count for count, layer in enumerate(reversed(net.layers)) if isinstance(layer, AvgPool)), 0)


def _convolution(shape: Shape) -> Conv:
    """A signal's filter spans about as many positions as a picture's."""
    return Conv(7 if len(shape) == 2 else 3, weight_var=2.0)


def _pooled(effort: Effort, reach: float, _: np.ndarray) -> Network:
    """At least three convolutions, with pooling between them until the map is small. Every window is centred."""
    convolution, spatial = _convolution(effort.shape), effort.shape[1:]
    stride = 4 if len(spatial) == 1 else 2
    layers: list[Layer] = [convolution]
    while max(spatial) > pooled_length(effort.shape):
        pool, spatial = _overlapping_pool(spatial, stride)
        layers += [SOFT, pool, convolution]
    poolings = layers.count(convolution) - 1
    layers += [SOFT, convolution] * (2 - poolings)
    gamma = LAST_GAMMAS[min(poolings, 2)]
    if effort.rank and not effort.has_tail:
        gamma = min(gamma, SHARPEST_FOR_FEATURES)
    return Network(*layers, ExpNormalised(gamma=gamma), _readout(reach, spatial))


def _overlapping_pool(spatial: Shape, stride: int) -> tuple[AvgPool, Shape]:
    """Windows of up to two strides, which end as they begin; and the output's shape. Short axes are left alone."""
    axes = []
    for length in spatial:
        padding = 0 if length % 2 else stride // 2
        size = 2 * stride - (-(length + 2 * padding) % stride)
        axes.append((size, stride, padding) if length > 2 * stride else (1, 1, 0))
    sizes, strides, paddings = zip(*axes)
    output = tuple((length + 2 * padding - size) // step + 1 for length, (size, step, padding) in zip(spatial, axes))
    return AvgPool(sizes, stride=strides, padding=paddings), output


def _multiscale(patterns: Sequence[Pattern], effort: Effort, reach: float, x: np.ndarray) -> Network:
    """One hidden layer for each pattern and dilation, side by side."""
    spatial = effort.shape[1:]
    taps = {1: 9, 2: 5}.get(len(spatial), 3)
    dilations = [2**power for power in range(max((max(spatial) - 1) // (taps - 1), 1).bit_length())]
    x = x[:: x.size // SAMPLED_VALUES + 1]

    def scales(activation: Layer, seen: np.ndarray) -> list[Layer]:
        pool, parts = _into_parts(tuple(math.ceil(length / effort.stride) for length in seen.shape[2:]))
        filters = (_contrast_filter(seen, taps, dilation, effort.stride) for dilation in dilations)
        return _summed([[each, LayerNorm(), activation, pool, _readout(reach, parts)] for each in filters])

    branches = [
        [SLOPE, *scales(activation, np.diff(x))] if of_slopes and spatial[0] > 2 else scales(activation, x)
        for activation, of_slopes in patterns
    ]
    return Network(*_summed(branches))


def _summed(branches: list[list[Layer]]) -> list[Layer]:
    return [Sum(*branches)] if len(branches) > 1 else branches[0]


def _contrast_filter(x: np.ndarray, taps: int, dilation: int, stride: int) -> Conv:
    """Its weights add up to 0, and give a typical patch of `x` a variance of about 1.

    Typical is the geometric mean, so that loud items do not decide for quiet ones.
    """
    size = tuple(taps if length > 1 else 1 for length in x.shape[2:])
    lines = x.swapaxes(2, 2 + int(np.argmax(x.shape[2:])))
    lag = min(2 * dilation, lines.shape[2] - 1)
    squares = np.square(lines[:, :, lag:] - lines[:, :, :-lag], dtype=float).mean(1)
    typical = 3.5 * np.exp(np.log(squares[squares > 0]).mean()) if squares.any() else 1.0  # for Gaussians, the mean
    offsets = math.prod(size)
    covariance = (np.eye(offsets) - 1 / offsets) / offsets / float(f"{typical:.2g}")
    return Conv(size, covariance=covariance, bias_var=MULTISCALE_BIAS, stride=stride, dilation=dilation)


def _into_parts(spatial: Shape) -> tuple[AvgPool, Shape]:
    """Windows that lie side by side, and leave as few positions over as they can; and the output's shape."""
    along_axis = PARTS ** (1 / max(sum(length > 1 for length in spatial), 1))
    counts = range(math.ceil(0.75 * along_axis), math.floor(1.25 * along_axis) + 1)
    sizes = tuple(min((max(length // count, 1) for count in counts), key=length.__mod__) for length in spatial)
    return AvgPool(sizes), tuple(length // size for length, size in zip(spatial, sizes))


def _readout(reach: float, spatial: Shape) -> Dense:
    return Dense(correlation=MeanPool() if reach == math.inf else Matern(reach * max(spatial)))


def _positionwise(effort: Effort, *_: object) -> Network:
    return Network(*[_convolution(effort.shape), ReLU()] * 2, Dense())


def _of_rows(name: str, *layers: Layer) -> Family:
    return Family(name, lambda *_: Network(*layers), aligned_efforts)


def _of_patterns(name: str, *patterns: Pattern) -> Family:
    return Family(name, partial(_multiscale, patterns), multiscale_efforts, (math.inf, 0.25))


POOLED = Family("pooled", _pooled, pooled_efforts, (0.5, 0.2, 1.5))
OF_TEXTURES = _of_patterns("multiscale", Pattern(ExpNormalised(gamma=4.0)))
OF_SIGNALS = (
    _of_patterns("multiscale slope", Pattern(Sign(), of_slopes=True), Pattern(SHARP)),
    _of_patterns("multiscale", Pattern(Sign())),
)
POSITIONWISE = Family("positionwise", _positionwise, aligned_efforts)
DEEP_DENSE = _of_rows("deep dense", *[Dense(weight_var=2.0, bias_var=0.1), ReLU()] * 4, Dense(bias_var=0.1))
DENSE = _of_rows("dense", Dense(weight_var=2.0, bias_var=1.0), ReLU(), Dense(bias_var=0.1))
LINEAR = _of_rows("linear", Dense(bias_var=1.0))
