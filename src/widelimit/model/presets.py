"""Ready-made networks. All but "digits" are those of Garriga-Alonso and van der Wilk's experiments."""

from collections.abc import Sequence

from widelimit.errors import one_of
from widelimit.model.activations.rectifiers import ReLU
from widelimit.model.correlations import Matern, MeanPool
from widelimit.model.layers.base import Layer
from widelimit.model.layers.convolution import Conv, Dense
from widelimit.model.layers.pooling import AvgPool
from widelimit.model.network import Network


def _stack(depths: Sequence[int], between: Sequence[Layer] = (AvgPool(2),), bias_var: float = 0.0) -> Network:
    first, *others = ([Conv(3, weight_var=2.0, bias_var=bias_var), ReLU()] * depth for depth in depths)
    rest = [layer for group in others for layer in (*between, *group)]
    return Network(*first, *rest, Dense(correlation=MeanPool()))


PRESETS = {
    "cnngp14": _stack([14]),
    "myrtle5": _stack([2, 1, 1]),
    "myrtle10": _stack([3, 3, 3]),
    "myrtle10-correlated": _stack([3, 3, 3], (Conv(6, stride=2, weight_var=2.0, correlation=Matern(3.0)), ReLU())),
    "digits": _stack([2], bias_var=0.01),
}


def preset(name: str) -> Network:
    """A ready-made network for images with two spatial axes. Each ends in a mean-pooled readout.

    Args:
        name: "cnngp14", "myrtle5", "myrtle10", "myrtle10-correlated" or "digits".

    >>> import widelimit as wl
    >>> wl.preset("myrtle5").layers[:2]
    (Conv(3, weight_var=2.0), ReLU())
    """
    return PRESETS[one_of("preset", name, PRESETS)]
