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
    checked_factor,
    lengths,
    one_of,
    real_number,
    shown,
    true_or_false,
    whole_number,
)
from widelimit.model.correlations import Correlation
from widelimit.model.layers import convolution, pooling
from widelimit.neural_tangents.kernels import Triple, triple
from widelimit.neural_tangents.layer_nodes import Affine, Fixed, Masking, Normalisation
from widelimit.neural_tangents.nodes import Flattening, Node
from widelimit.neural_tangents.refusals import UnsupportedError, require_usual_axes

Lengths = Sequence[int]


def _affine(
    name: str, kind: type | None, channels: int, W_std: Any, b_std: Any, parameterization: str, s: Any, **options: Any
) -> Triple:
    widening = lengths(f"{name}(s)", s)
    is_standard = one_of(f"{name}(parameterization)", parameterization, ("ntk", "standard")) == "standard"
    if len(widening) != 2 or (widening != (1, 1) and not is_standard):
        raise InputError(f"{name}(s={shown(s)}): expected a pair, which is (1, 1) unless parameterization='standard'")
    options["weight_var"] = checked_factor(f"{name}(W_std)", np.asarray(W_std).tolist()) ** 2
    options["bias_var"] = 0.0 if b_std is None else checked_factor(f"{name}(b_std)", np.asarray(b_std).tolist()) ** 2
    channels = whole_number(f"{name}, its width", channels)
    return triple(Affine(name, kind, options, channels, b_std is not None, is_standard, widening))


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


def _require_channels_last(name: str, dimension_numbers: Any, axes: int) -> None:
    if dimension_numbers is None:
        return
    spatial = str(dimension_numbers[0])[1:-1]
    if tuple(dimension_numbers) != (f"N{spatial}C", f"{spatial}IO", f"N{spatial}C") or len(spatial) != axes:
        raise UnsupportedError(
            f"{name}(dimension_numbers={shown(dimension_numbers)}): only those like ('NHWC', 'HWIO', 'NHWC') are "
            "supported; put the images first and the channels last"
        )


def Dense(
    out_dim: int,
    W_std: float = 1.0,
    b_std: float | None = None,
    batch_axis: int = 0,
    channel_axis: int = -1,
    parameterization: str = "ntk",
    s: tuple[int, int] = (1, 1),
) -> Triple:
    """A dense layer on the channels, at each position."""
    require_usual_axes("Dense", batch_axis, channel_axis)
    return _affine("Dense", None, out_dim, W_std, b_std, parameterization, s)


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
    ) -> Triple:
        window = _window(name, filter_shape, strides, padding)
        _require_channels_last(name, dimension_numbers, len(filter_shape))
        return _affine(name, kind, out_chan, W_std, b_std, parameterization, s, correlation=correlation, **window)

    layer.__name__ = layer.__qualname__ = name
    layer.__doc__ = f"{summary} `correlation` is between the weights of one filter, such as `widelimit.Matern(2.0)`."
    return layer


Conv = _convolution(convolution.Conv, "A convolution.")
ConvLocal = _convolution(convolution.ConvLocal, "A convolution with other weights at each position.")
ConvTranspose = _convolution(convolution.ConvTranspose, "A transposed convolution.")


def AvgPool(
    window_shape: Lengths,
    strides: Lengths | None = None,
    padding: str = "VALID",
    normalize_edges: bool = False,
    batch_axis: int = 0,
    channel_axis: int = -1,
) -> Triple:
    """The mean over a window, whose strides are 1 by default. With `normalize_edges` it leaves out the padding."""
    require_usual_axes("AvgPool", batch_axis, channel_axis)
    edges = true_or_false("AvgPool(normalize_edges)", normalize_edges)
    window = _window("AvgPool", window_shape, strides, padding)
    return triple(Fixed("AvgPool", pooling.AvgPool(**window, normalise_edges=edges)))


def SumPool(
    window_shape: Lengths,
    strides: Lengths | None = None,
    padding: str = "VALID",
    batch_axis: int = 0,
    channel_axis: int = -1,
) -> Triple:
    """The sum over a window, whose strides are 1 by default."""
    require_usual_axes("SumPool", batch_axis, channel_axis)
    return triple(Fixed("SumPool", pooling.SumPool(**_window("SumPool", window_shape, strides, padding))))


def GlobalAvgPool(batch_axis: int = 0, channel_axis: int = -1) -> Triple:
    """The mean over all positions."""
    require_usual_axes("GlobalAvgPool", batch_axis, channel_axis)
    return triple(Fixed("GlobalAvgPool", pooling.GlobalAvgPool()))


def GlobalSumPool(batch_axis: int = 0, channel_axis: int = -1) -> Triple:
    """The sum over all positions."""
    require_usual_axes("GlobalSumPool", batch_axis, channel_axis)
    return triple(Fixed("GlobalSumPool", pooling.GlobalSumPool()))


def Flatten(batch_axis: int = 0, batch_axis_out: int = 0) -> Triple:
    """Makes channels of all positions."""
    require_usual_axes("Flatten", batch_axis, batch_axis_out=batch_axis_out)
    return triple(Flattening("Flatten"))


def LayerNorm(axis: int | Lengths = -1, eps: float = 1e-12, batch_axis: int = 0, channel_axis: int = -1) -> Triple:
    """Normalises over `axis`, which must hold the channels."""
    require_usual_axes("LayerNorm", batch_axis, channel_axis)
    axes = [whole_number("LayerNorm(axis)", each, least=-64) for each in np.ravel(axis).tolist()]
    if 0 in axes or not any(each == -1 or each > 0 for each in axes):
        raise UnsupportedError(f"LayerNorm(axis={shown(axis)}): it must hold the channels' axis, and not the images'")
    return triple(Normalisation("LayerNorm", axes, real_number("LayerNorm(eps)", eps, least=0)))


def Dropout(rate: float, mode: str = "train") -> Triple:
    """Keeps each value with probability `rate`, and divides it by that. In the mode "test" it does nothing."""
    if real_number("Dropout(rate)", rate, above=0) > 1:
        raise InputError(f"Dropout(rate): expected the share that is kept, above 0 and at most 1, got {rate:g}")
    is_training = one_of("Dropout(mode)", mode, ("train", "test")) == "train"
    return triple(Masking("Dropout", rate) if is_training and rate < 1 else Node("Dropout"))
