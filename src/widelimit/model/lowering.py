"""From layers and an input shape to steps. Shapes are checked here, once."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from widelimit.errors import InputError
from widelimit.model.activations import Pointwise
from widelimit.model.arrays import Array
from widelimit.model.layers import AvgPool, Conv, Dense, GlobalAvgPool, PerAxis, RandomLayer, Residual
from widelimit.model.patches import Axis, Window
from widelimit.model.prior import Explicit, Prior, Stationary
from widelimit.model.record import Layer
from widelimit.model.steps import Activate, Add, Average, Convolve, Step

MAX_PATCH_ENTRIES = 2**28  # patch offsets times output positions, in one layer
SMALLER_IMAGES = "shrink the images, with --resize or load_images(resize=...)"
Shape = tuple[int, ...]


def lower(
    layers: Sequence[Layer], spatial: Shape, overrides: Mapping[str, Array] | None = None, place: str = "layers"
) -> tuple[Step, ...]:
    """`overrides` puts tensors in the place of fields, by paths such as "layers[0].weight_var"."""
    steps = []
    for index, layer in enumerate(layers):
        steps.append(_lower_layer(layer, f"{place}[{index}]", spatial, overrides or {}))
        spatial = steps[-1].spatial
    return tuple(steps)


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def _lower_layer(layer: Layer, path: str, spatial: Shape, overrides: Mapping[str, Array]) -> Step:
    match layer:
        case Pointwise():
            return Activate(path, spatial, layer)
        case GlobalAvgPool():
            return Average(path, (), Window.covering(spatial))
        case AvgPool():
            window = _window(path, spatial, layer.size, layer.stride or layer.size, 1, layer.padding, circular=False)
            return Average(path, tuple(axis.outputs for axis in window.axes), window)
        case Dense():
            return _convolve(layer, path, (), Window.covering(spatial), overrides)
        case Conv():
            circular = layer.padding_mode == "circular"
            window = _window(path, spatial, layer.size, layer.stride, layer.dilation, layer.padding, circular)
            return _convolve(layer, path, tuple(axis.outputs for axis in window.axes), window, overrides)
        case Residual():
            body = lower(layer.body, spatial, overrides, f"{path}.body")
            shortcut = lower(layer.shortcut, spatial, overrides, f"{path}.shortcut")
            kept = shortcut[-1].spatial if shortcut else spatial
            if body[-1].spatial != kept:
                raise InputError(
                    f"{path}: the body's output is {shape_text(body[-1].spatial)} but the shortcut's is "
                    f"{shape_text(kept)}; give both the same stride and padding"
                )
            return Add(path, kept, body, shortcut)
    raise InputError(f"{path}: {type(layer).__name__} is not a layer that widelimit knows")


def _convolve(
    layer: RandomLayer, path: str, spatial: Shape, window: Window, overrides: Mapping[str, Array]
) -> Convolve:
    def value(name: str, stated: Array) -> Array:
        return overrides.get(f"{path}.{name}", stated)

    prior: Prior
    if layer.correlation is not None:
        lengthscale = value("correlation.lengthscale", getattr(layer.correlation, "lengthscale", 1.0))
        prior = Stationary(window.size, value("weight_var", layer.weight_var), layer.correlation, lengthscale)
    elif len(layer.covariance) == window.offsets:
        covariance = value("covariance", np.array(layer.covariance))
        prior = Explicit((covariance + covariance.T) / 2)
    else:
        raise InputError(
            f"{path}.covariance: it has {len(layer.covariance)} rows, but a {shape_text(window.size)} patch needs "
            f"{window.offsets}, one for each offset"
        )
    return Convolve(path, spatial, window, prior, value("bias_var", layer.bias_var))


def _window(
    path: str, spatial: Shape, size: PerAxis, stride: PerAxis, dilation: PerAxis, padding: str | PerAxis, circular: bool
) -> Window:
    def per_axis(name: str, value: PerAxis) -> Sequence[int]:
        values = [value] * len(spatial) if isinstance(value, int) else value
        if len(values) != len(spatial):
            raise InputError(
                f"{path}.{name}: {list(values)} has {len(values)} entries, but the input ({shape_text(spatial)}) has "
                f"{len(spatial)} spatial axes; give one integer, or one per axis"
            )
        return values

    sizes, strides, dilations = per_axis("size", size), per_axis("stride", stride), per_axis("dilation", dilation)
    if not spatial and size not in (1, ()):
        raise InputError(
            f"{path}: a window of size {size} needs spatial axes, and its input has none; use Dense here, or pass "
            "images shaped (n, channels, *spatial), or give an estimator input_shape"
        )
    spans = [gap * (taps - 1) + 1 for taps, gap in zip(sizes, dilations)]
    pads = per_axis("padding", 0 if isinstance(padding, str) else padding)
    axes = []
    for length, taps, step, gap, span, before in zip(spatial, sizes, strides, dilations, spans, pads):
        if padding == "same":
            outputs = math.ceil(length / step)
            before = max((outputs - 1) * step + span - length, 0) // 2
        else:
            outputs = (length + 2 * before - span) // step + 1
        if outputs < 1:
            raise InputError(
                f"{path}: a window spanning {shape_text(spans)} does not fit an input of {shape_text(spatial)} "
                "positions; use padding='same', or a smaller size"
            )
        axes.append(Axis(length, taps, outputs, step, gap, before, circular))
    window = Window(tuple(axes))
    if window.offsets * window.outputs > MAX_PATCH_ENTRIES:
        raise InputError(
            f"{path}: {window.offsets:,} patch offsets at {window.outputs:,} positions pass the limit of "
            f"{MAX_PATCH_ENTRIES:,} in all; reduce the size or the padding, or {SMALLER_IMAGES}"
        )
    return window
