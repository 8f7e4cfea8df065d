"""The networks that the search tries, each at a ladder of resolutions.

They follow from leave-one-out trials on CIFAR-10 and MNIST, which docs/fit.md lists. Every window is centred, so that
flips take two terms and not four.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from widelimit.model.activations.exponentials import ExpNormalised
from widelimit.model.activations.rectifiers import ReLU
from widelimit.model.correlations import Correlation, Independent, Matern, Triangular
from widelimit.model.layers.base import Layer
from widelimit.model.layers.convolution import Conv, Dense
from widelimit.model.layers.pooling import AvgPool
from widelimit.model.network import Network
from widelimit.model.shapes import Shape

SIDES = (6, 8, 10, 12, 14, 16, 18, 20, 24, 28, 32, 40, 48, 64)  # of a square with as many positions as a rung has
SMOOTH_READOUTS = (Matern(1.0), Matern(2.5), Matern(6.0))
LOCAL_READOUTS = (Triangular(2.0), Triangular(3.0))
SHARP = ExpNormalised(gamma=3.0)
SOFT = ExpNormalised(gamma=2.0)


class Design(NamedTuple):
    name: str
    shape: Shape  # of the images that the network sees
    net: Network
    readouts: tuple[Correlation, ...] = ()  # that one pass gives, in the place of the network's own

    def nets(self) -> list[Network]:
        return [self.net.with_readout(each) for each in self.readouts] or [self.net]


Family = Callable[[Shape], Design]


class _Geometry(NamedTuple):
    """A signal's filters and strides are longer, so that they span about as many positions as a picture's."""

    filter: int
    fine_filter: int
    stride: int
    last_length: int  # pooling goes on until no axis is longer

    @classmethod
    def of(cls, shape: Shape) -> "_Geometry":
        return cls(7, 4, 4, 16) if len(shape) == 2 else cls(3, 2, 2, 8)


def families(shape: Shape) -> list[Family]:
    """The likeliest to win comes first."""
    if math.prod(shape[1:]) == 1:
        return [deep_dense, dense, linear]
    return [pooled, finely_pooled, unpooled, local, positionwise, dense, linear]


def resolutions(shape: Shape) -> list[Shape]:
    """From small to large, in the images' proportions. None is larger than they are."""
    channels, *spatial = shape
    shapes: dict[Shape, None] = {}
    for side in SIDES:
        long_axes = sum(length > 1 for length in spatial) or 1
        factor = min((side**2 / math.prod(spatial)) ** (1 / long_axes), 1)
        shapes[(channels, *(max(round(length * factor), 1) for length in spatial))] = None
    return list(shapes)


def finely_pooled(shape: Shape) -> Design:
    """The smallest first filter, without padding. An axis that it would use up is left alone."""
    fine = _Geometry.of(shape).fine_filter
    sizes = tuple(fine if length > fine else 1 for length in shape[1:])
    spatial = tuple(length - size + 1 for length, size in zip(shape[1:], sizes))
    first = [Conv(sizes, weight_var=2.0, padding="valid"), ReLU()]
    return _design("finely pooled", shape, first + _pooled_stages(shape, spatial), SMOOTH_READOUTS)


def pooled(shape: Shape) -> Design:
    return _design("pooled", shape, _stage(shape, ReLU()) + _pooled_stages(shape, shape[1:]), SMOOTH_READOUTS)


def unpooled(shape: Shape) -> Design:
    return _design("unpooled", shape, _stage(shape, ReLU(), ReLU()), SMOOTH_READOUTS)


def local(shape: Shape) -> Design:
    """Only near positions are compared, which takes time in proportion to their number."""
    return _design("local", shape, _stage(shape, ReLU(), ReLU(), ReLU()), LOCAL_READOUTS)


def positionwise(shape: Shape) -> Design:
    return _design("positionwise", shape, _stage(shape, ReLU(), ReLU()), (Independent(),))


def dense(shape: Shape) -> Design:
    return Design("dense", shape, Network(Dense(weight_var=2.0, bias_var=1.0), ReLU(), Dense(bias_var=0.1)))


def deep_dense(shape: Shape) -> Design:
    return Design("deep dense", shape, Network(*[Dense(weight_var=2.0, bias_var=0.1), ReLU()] * 4, Dense(bias_var=0.1)))


def linear(shape: Shape) -> Design:
    return Design("linear", shape, Network(Dense(bias_var=1.0)))


def _design(name: str, shape: Shape, layers: list[Layer], readouts: tuple[Correlation, ...]) -> Design:
    return Design(name, shape, Network(*layers, Dense()), readouts)


def _stage(shape: Shape, *activations: Layer) -> list[Layer]:
    convolution = Conv(_Geometry.of(shape).filter, weight_var=2.0)
    return [layer for activation in activations for layer in (convolution, activation)]


def _pooled_stages(shape: Shape, spatial: Shape) -> list[Layer]:
    """All that follows the first activation. The dear ones come after pooling, where pairs of positions are few."""
    geometry = _Geometry.of(shape)
    pools = []
    while max(spatial) > geometry.last_length:
        pool, spatial = _overlapping_pool(spatial, geometry.stride)
        pools.append(pool)
    layers = [*pools[:1], *_stage(shape, SHARP)]
    for pool in pools[1:]:
        layers += [pool, *_stage(shape, SOFT)]
    return layers + _stage(shape, SOFT)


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
