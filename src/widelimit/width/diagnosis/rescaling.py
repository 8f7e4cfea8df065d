"""A network's variances, rescaled layer by layer on given images."""

import functools
import math
from typing import Any

import numpy as np

from widelimit.errors import InputError, real_number
from widelimit.kernels.by_layer.moments import LayerRecursion, spread_out
from widelimit.model.images import checked_images
from widelimit.model.network import Network
from widelimit.model.parameters import layer_of, parameter_values, with_parameters
from widelimit.model.steps import Activate, Convolve, walk
from widelimit.width.diagnosis.criticality import Chain

MOST_IMAGES = 64


def rescaled(net: Network, x: Any, *, variance: float | None = None) -> Network:
    """The network with each layer's `weight_var` set so that, on these images, its output has the right variance.

    That is the critical variance of the next activation, at the layer's `bias_var`. Where there is none, it is the one
    nearest to 1 that keeps the gradient within a factor of 2 over the whole depth. The weights of a layer that no
    activation follows give a variance of 1. This allows for correlated filters, padding, pooling and the images' scale.
    Biases, correlations and weights of 0 stay as they are, and a `covariance` is scaled as a whole.

    Args:
        net: The network.
        x: Images, `(n, channels, *spatial)`. Of many, it takes up to 64, and fewer if they are large.
        variance: That of every layer's output, in the place of those rules.

    Returns:
        A `Network`. `initialise_` writes its priors into a PyTorch module.

    >>> import widelimit as wl
    >>> net = wl.Network(wl.Dense(), wl.ReLU(), wl.Dense(), wl.ReLU(), wl.Dense())
    >>> wl.rescaled(net, [[2.0], [-2.0]])
    Network(Dense(weight_var=0.25), ReLU(), Dense(weight_var=2.0), ReLU(), Dense(weight_var=2.0))
    """
    if net is None:
        raise InputError("net: it is None, as for a module with no exact limit; write a Network with its layers")
    x = checked_images("x", x)
    recursion = LayerRecursion(net, x[spread_out(len(x), MOST_IMAGES)])
    fields = {layer_of(path): (path, value) for path, value in weight_fields(net).items()}
    wanted = _wanted_of_weights(recursion, None if variance is None else real_number("variance", variance, above=0))

    def factor_of(step: Convolve, found: float) -> float:
        if step.path not in fields or not np.any(fields[step.path][1]):  # it lies within attention, or starts at 0
            return 1.0
        if not 0 < found < math.inf:
            raise InputError(
                f"{step.path}: its weights give a variance of {found:g} on these images, which no factor mends; use "
                "images that are not blank, and of the order of 1"
            )
        return float(f"{wanted[step] / found:.12g}")

    factors = {step.path: factor for step, factor in recursion.factors(factor_of).items()}
    return with_parameters(net, {path: factors[layer] * np.array(value) for layer, (path, value) in fields.items()})


def weight_fields(net: Network) -> dict[str, Any]:
    """Each random layer's `weight_var` or `covariance`, by its path."""
    fields = parameter_values(net).items()
    return {path: value for path, value in fields if path.endswith((".weight_var", ".covariance"))}


def _wanted_of_weights(recursion: LayerRecursion, variance: float | None) -> dict[Convolve, float]:
    """The variance of each layer's output, less that of its bias."""
    chain_of = functools.cache(Chain)
    depth = sum(isinstance(step, Activate) for step in walk(recursion.steps))
    steady = functools.cache(lambda activation, bias: chain_of(activation).steady_variance(bias, depth))
    wanted, activation = {}, None
    for step in reversed(list(walk(recursion.steps))):
        if isinstance(step, Activate):
            activation = step.activation
        elif isinstance(step, Convolve):
            whole = variance or (steady(activation, step.bias_var) if activation else 1 + step.bias_var)
            if whole <= step.bias_var:
                raise InputError(f"variance: {step.path} has a bias_var of {step.bias_var:g}; give more than that")
            wanted[step] = whole - step.bias_var
    return wanted
