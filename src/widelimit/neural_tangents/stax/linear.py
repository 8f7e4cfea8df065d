"""The layers that are not activations.

`W_std` and `b_std` are the standard deviations of the weights, times the root of the fan-in, and of the bias, which
None leaves out. `parameterization` is "ntk" or "standard"; in the second, `s` widens the finite layer's input and
output. `padding` is "VALID", "SAME" or "CIRCULAR". The convolutions also take widelimit's `correlation`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from widelimit.errors import (
    InputError,
    lengths,
    one_of,
    real_number,
    shown,
    true_or_false,
    whole_number,
)
from widelimit.model.correlations import Correlation
from widelimit.model.layers import convolution, pooling
from widelimit.neural_tangents.affine import Affine
from widelimit.neural_tangents.layouts import Axes
from widelimit.neural_tangents.leaves import Dropping, Flattening, Normalisation, Pool
from widelimit.neural_tangents.nodes import Node
from widelimit.neural_tangents.stax.options import deviation, makes_triple

Lengths = Sequence[int]


def _weights(name: str, channels: int, W_std: Any, b_std: Any, parameterization: str, s: Any) -> dict[str, Any]:
    widening = lengths(f"{name}(s)", s)
    is_standard = one_of(f"{name}(parameterization)", parameterization, ("ntk", "standard")) == "standard"
    if len(widening) != 2:
        raise InputError(f"{name}(s={shown(s)}): expected a pair, by which parameterization='standard' widens it")
    return {
        "channels": whole_number(f"{name}, its width", channels),
        "weight_std": deviation(f"{name}(W_std)", W_std),
        "bias_std": None if b_std is None else deviation(f"{name}(b_std)", b_std),
        "is_standard": is_standard,
        "widening": widening if is_standard else (1, 1),
    }


def _window(name: str, shape: Lengths, strides: Lengths | None, padding: str) -> dict[str, Any]:
    if not isinstance(shape, list | tuple | np.ndarray):
        raise InputError(f"{name}: expected a tuple with one length for each spatial axis, got {shown(shape)}")
    padding = one_of(f"{name}(padding)", padding, ("VALID", "SAME", "CIRCULAR"))
    return {
        "size": lengths(f"{name}, its window", shape),
        "stride": 1 if strides is None else lengths(f"{name}(strides)", strides),
        "padding": "valid" if padding == "VALID" else "same",
        "padding_mode": "circular" if padding == "CIRCULAR" else "zeros",
    }


def _laid_out(name: str, window: dict[str, Any], dimension_numbers: Any) -> dict[str, Any]:
    """The window follows the filter's letters, and a layer takes it in the order of the input's."""
    if dimension_numbers is None:
        return {"geometry": window, "axes": Axes()}
    inputs, filters, outputs = (str(each) for each in (*dimension_numbers, "", "", "")[:3])
    spatial, of_filter = (
        each.translate(str.maketrans("", "", ends)) for each, ends in ((inputs, "NC"), (filters, "IO"))
    )
    is_sound = sorted(inputs) == sorted(outputs) == sorted({*spatial, *"NC"}) and sorted(filters) == sorted(
        f"{spatial}IO"
    )
    if not is_sound or len(spatial) != len(window["size"]):
        raise InputError(
            f"{name}(dimension_numbers={shown(dimension_numbers)}): expected three such as ('NHWC', 'HWIO', 'NHWC'), "
            f"with a letter for each of the filter's {len(window['size'])} axes"
        )
    per_axis = {key: value for key, value in window.items() if isinstance(value, tuple) and len(value) == len(spatial)}
    return {
        "geometry": window
        | {key: tuple(value[of_filter.index(at)] for at in spatial) for key, value in per_axis.items()},
        "axes": Axes.of_letters(inputs),
        "filter_order": tuple(map(filters.index, f"{spatial}IO")),
        "output_order": tuple(map(outputs.index, f"N{spatial}C")),
    }


@makes_triple
def Dense(
    out_dim: int,
    W_std: float = 1.0,
    b_std: float | None = None,
    batch_axis: int = 0,
    channel_axis: int = -1,
    parameterization: str = "ntk",
    s: tuple[int, int] = (1, 1),
) -> Node:
    """A dense layer on the channels, at each position."""
    weights = _weights("Dense", out_dim, W_std, b_std, parameterization, s)
    return Affine("Dense", None, {}, axes=Axes.checked("Dense", batch_axis, channel_axis), **weights)


def _convolution(kind: type, summary: str) -> Any:
    name = kind.__name__

    def layer(
        out_chan: int,
        filter_shape: Lengths,
        strides: Lengths | None = None,
        padding: str = "VALID",
        W_std: float = 1.0,
        b_std: float | None = None,
        dimension_numbers: Any = None,
        parameterization: str = "ntk",
        s: tuple[int, int] = (1, 1),
        *,
        correlation: Correlation | None = None,
    ) -> Node:
        window = _window(name, filter_shape, strides, padding) | {"correlation": correlation}
        weights = _weights(name, out_chan, W_std, b_std, parameterization, s)
        return Affine(name, kind, **_laid_out(name, window, dimension_numbers), **weights)

    layer.__name__ = layer.__qualname__ = name
    layer.__doc__ = f"{summary} `correlation` is between the weights of one filter, such as `widelimit.Matern(2.0)`."
    return makes_triple(layer)


Conv = _convolution(convolution.Conv, "A convolution.")
ConvLocal = _convolution(convolution.ConvLocal, "A convolution with other weights at each position.")
ConvTranspose = _convolution(convolution.ConvTranspose, "A transposed convolution.")


@makes_triple
def AvgPool(
    window_shape: Lengths,
    strides: Lengths | None = None,
    padding: str = "VALID",
    normalize_edges: bool = False,
    batch_axis: int = 0,
    channel_axis: int = -1,
) -> Node:
    """The mean over a window, whose strides are 1 by default. With `normalize_edges` it leaves out the padding."""
    edges = true_or_false("AvgPool(normalize_edges)", normalize_edges)
    window = _window("AvgPool", window_shape, strides, padding)
    return Pool(
        "AvgPool", pooling.AvgPool(**window, normalise_edges=edges), Axes.checked("AvgPool", batch_axis, channel_axis)
    )


@makes_triple
def SumPool(
    window_shape: Lengths,
    strides: Lengths | None = None,
    padding: str = "VALID",
    batch_axis: int = 0,
    channel_axis: int = -1,
) -> Node:
    """The sum over a window, whose strides are 1 by default."""
    return Pool(
        "SumPool",
        pooling.SumPool(**_window("SumPool", window_shape, strides, padding)),
        Axes.checked("SumPool", batch_axis, channel_axis),
    )


@makes_triple
def GlobalAvgPool(batch_axis: int = 0, channel_axis: int = -1) -> Node:
    """The mean over all positions."""
    return Pool("GlobalAvgPool", pooling.GlobalAvgPool(), Axes.checked("GlobalAvgPool", batch_axis, channel_axis))


@makes_triple
def GlobalSumPool(batch_axis: int = 0, channel_axis: int = -1) -> Node:
    """The sum over all positions."""
    return Pool("GlobalSumPool", pooling.GlobalSumPool(), Axes.checked("GlobalSumPool", batch_axis, channel_axis))


@makes_triple
def Flatten(batch_axis: int = 0, batch_axis_out: int = 0) -> Node:
    """Makes channels of all positions."""
    first = whole_number("Flatten(batch_axis_out)", batch_axis_out, -2, 1) % 2
    return Flattening("Flatten", whole_number("Flatten(batch_axis)", batch_axis, -64, 64), Axes(first, 1 - first))


@makes_triple
def LayerNorm(axis: int | Lengths = -1, eps: float = 1e-12, batch_axis: int = 0, channel_axis: int = -1) -> Node:
    """Normalises over `axis`, which for a kernel must hold the channels and not the items."""
    axes = [whole_number("LayerNorm(axis)", each, least=-64) for each in np.ravel(axis).tolist()]
    layout = Axes.checked("LayerNorm", batch_axis, channel_axis)
    return Normalisation("LayerNorm", axes, real_number("LayerNorm(eps)", eps, least=0), layout)


@makes_triple
def Dropout(rate: float, mode: str = "train") -> Node:
    """Keeps each value with probability `rate`, and divides it by that. In the mode "test" it does nothing."""
    if real_number("Dropout(rate)", rate, above=0) > 1:
        raise InputError(f"Dropout(rate): expected the share that is kept, above 0 and at most 1, got {rate:g}")
    is_training = one_of("Dropout(mode)", mode, ("train", "test")) == "train"
    return Dropping("Dropout", rate) if is_training and rate < 1 else Node("Dropout")
