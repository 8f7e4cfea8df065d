"""The outputs less their mean over the images."""

import dataclasses

import numpy as np
import scipy.linalg

from widelimit.errors import InputError, true_or_false
from widelimit.model.layers.convolution import RandomLayer
from widelimit.model.network import Network, steps_of, with_layers
from widelimit.model.shapes import Shape
from widelimit.model.steps import gaussian_readout


def checked_centred(centred: object, images: int) -> bool:
    if true_or_false("centred", centred) and images < 2:
        raise InputError("centred: one image, or one output of a program, less its own mean is 0; give at least two")
    return bool(centred)


def contrasts(images: int, size: int) -> np.ndarray:
    """Orthonormal columns that span the centred outputs, which are indexed by image * positions + position."""
    return np.kron(scipy.linalg.helmert(images).T, np.eye(size // images))


def offset_share(kernel: np.ndarray, images: int) -> float:
    """The share of the variance that all images have in common: their mean covariance over their mean variance."""
    positions = len(kernel) // images
    traces = np.einsum("apbp->ab", kernel.reshape(images, positions, images, positions))
    if images < 2 or not traces.trace():
        return 0.0
    return float((traces.sum() / traces.trace() - 1) / (images - 1))


def without_last_bias(net: Network, spatial: Shape) -> Network:
    """Centring removes that bias. Dropping it first spares the rounding error of a large one."""
    last = gaussian_readout(steps_of(net, spatial))
    layers = list(net.layers)
    for index, layer in enumerate(layers):
        if last and last.path == f"layers[{index}]" and isinstance(layer, RandomLayer):
            layers[index] = dataclasses.replace(layer, bias_var=0.0)
    return with_layers(net, layers)
