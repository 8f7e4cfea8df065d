"""A network's priors, written into a PyTorch module's weights."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from widelimit.errors import InputError, counted, optional_package
from widelimit.frontends.pytorch.translation import check_parts, translated
from widelimit.model.correlations import Independent
from widelimit.model.layers.base import named_layers
from widelimit.model.layers.convolution import Dense, RandomLayer, SlidingLayer
from widelimit.model.network import Network, checked_network, steps_of
from widelimit.model.shapes import Shape, checked_input_shape, shape_text
from widelimit.model.steps import random_steps
from widelimit.width.finite.modules import correlated_normal_, torch_generator

MATCHING = "give it one Conv or Dense for each of the module's layers, as from_torch(module, input_shape).net has"


class Target(NamedTuple):
    """One layer of a module."""

    name: str
    weight: Any  # whose last axes hold one filter
    bias: Any
    size: Shape | None  # of a filter, or of the feature map that a linear layer reads; None if that cannot be told
    scale: float  # Sigma, over the covariance of one filter's values


def initialise_(module: Any, net: Network, *, input_shape: Sequence[int] | None = None, seed: Any = None) -> Any:
    """Draw a PyTorch module's weights and biases anew, in place, from the normal priors of a network.

    The network's random layers stand for the module's linear layers and convolutions. If the images' shape is known and
    `from_torch` translates the module, they come in the order of that translation. Otherwise they come in the order
    in which the module defines them, and only their filters need agree, so the module may have max pooling or batch
    normalisation. All other parameters stay as they are, and after a refusal these do too.

    Args:
        module: A `torch.nn.Module`, trained or not.
        net: Such as `rescaled` or `tune` gives. Its filters may be correlated.
        input_shape: Of one image, `(channels, *spatial)`; by default the network's, if it has one. Without either, a
            feature map that a correlated `Dense` reads is taken to be square.
        seed: A whole number or a NumPy `Generator`. By default, PyTorch's global generator is used.

    Returns:
        The module.

    >>> import widelimit as wl
    >>> from torch import nn
    >>> module = nn.Sequential(nn.Linear(200, 300), nn.ReLU(), nn.Linear(300, 1))
    >>> module = wl.initialise_(module, wl.Network(wl.Dense(weight_var=2.0), wl.ReLU(), wl.Dense()), seed=0)
    >>> round(200 * module[0].weight.var().item(), 1), module[0].bias.any().item()
    (2.0, False)
    """
    torch = optional_package("torch", "torch", "initialise_")
    check_parts(module)
    layers = _random_layers(checked_network(net))
    shape = net.input_shape if input_shape is None else checked_input_shape(input_shape)
    generator = torch_generator(seed)
    targets = (shape and _by_translation(module, shape)) or _by_definition(module, net, shape)
    if len(targets) != len(layers) or not layers:
        raise InputError(
            f"net: it has {counted(len(layers), 'random layer', 'random layers')}, and the module has {len(targets)} "
            f"linear layers and convolutions; {MATCHING}"
        )
    drawn = []
    first_uses: dict[int, str] = {}
    for target, (path, layer) in zip(targets, layers.items()):
        other = first_uses.setdefault(target.weight.data_ptr(), path)
        if _prior_of(layers[other]) != _prior_of(layer):
            raise InputError(f"net: {other} and {path} differ, and share the weights of {target.name}; make them equal")
        drawn.append((target.weight, _weights(target, path, layer, generator)))
        if target.bias is not None:
            drawn.append((target.bias, math.sqrt(layer.bias_var) * torch.randn(target.bias.shape, generator=generator)))
        elif layer.bias_var:
            raise InputError(f"net: {path} has a bias_var, and {target.name} has no bias; set it to 0")
    with torch.no_grad():
        for parameter, values in drawn:
            parameter.copy_(values.reshape(parameter.shape))
    return module


def _random_layers(net: Network) -> dict[str, RandomLayer]:
    return {path: layer for path, layer in named_layers(net.layers) if isinstance(layer, RandomLayer)}


def _prior_of(layer: RandomLayer) -> dict[str, Any]:
    return {name: getattr(layer, name) for name in ("weight_var", "correlation", "covariance", "bias_var")}


def _weights(target: Target, path: str, layer: RandomLayer, generator: Any) -> Any:
    import torch

    size = target.size
    if isinstance(layer, SlidingLayer):
        stated = (layer.size,) * (len(size or ()) or 1) if isinstance(layer.size, int) else tuple(layer.size)
        if stated != size and math.prod(stated) * math.prod(size or ()) > 1:
            has = f"filters of {shape_text(size)}" if size else "no filters"
            raise InputError(f"net: {path} has filters of {shape_text(stated)}, and {target.name} {has}; {MATCHING}")
    if layer.correlation == Independent():
        deviation = math.sqrt((layer.weight_var or 0) / target.scale / math.prod(size or ()))
        return deviation * torch.randn(target.weight.shape, generator=generator)
    if size is None:
        raise InputError(f"input_shape: {path} is correlated, so give the images' shape, as in input_shape=(3, 24, 32)")
    filters = torch.empty(target.weight.numel() // math.prod(size), 1, *size)
    prior = {name: value for name, value in _prior_of(layer).items() if name != "bias_var"}
    try:
        return correlated_normal_(filters, **prior, generator=generator) / math.sqrt(target.scale)
    except InputError as error:
        raise InputError(f"net: {path} does not suit {target.name} ({error}); {MATCHING}") from None


def _by_translation(module: Any, shape: Shape) -> list[Target] | None:
    """The module may take its channels last."""
    for tried in dict.fromkeys([shape, (*shape[1:], shape[0])]):
        try:
            found = translated(module, tried, "default", lists_all=False)
        except InputError:
            continue
        if found.translation.net.input_shape != shape:
            continue
        tensors = dict(module.named_parameters()) | dict(module.named_buffers())
        targets = []
        for layer, step in zip(found.layers, random_steps(steps_of(found.translation.net, shape[1:]))):
            weight = tensors[layer.weight].T if layer.is_transposed else tensors[layer.weight]
            targets.append(Target(layer.place, weight, tensors.get(layer.bias), step.window.size, layer.scale))
        return targets
    return None


def _by_definition(module: Any, net: Network, shape: Shape | None) -> list[Target]:
    from torch import nn

    kinds = nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d
    steps = random_steps(steps_of(net, shape[1:])) if shape else []
    layers = _random_layers(net)
    maps = [step.window.size for step in steps if isinstance(layers.get(step.path), Dense)]
    targets = []
    is_chain = not any(layer.chains for layer in net.layers)
    before = None  # the layer
    for name, part in module.named_modules(prefix="module"):
        if not isinstance(part, kinds):
            continue
        if not isinstance(part.weight, nn.Parameter):
            raise InputError(f"{name}: its weight is computed, as by weight normalisation; apply that afterwards")
        if before is not None and is_chain and not _may_follow(part, before):
            raise InputError(
                f"{name}: it cannot take the output of the layer that is defined before it; define the layers in the "
                "network's order, or if from_torch translates the module, give input_shape"
            )
        if isinstance(part, nn.Linear):
            size = _feature_map(part, before, maps)
            targets.append(Target(name, part.weight, part.bias, size, part.in_features / math.prod(size or ())))
        else:
            targets.append(Target(name, part.weight, part.bias, part.kernel_size, part.in_channels / part.groups))
        before = part
    return targets


def _may_follow(part: Any, before: Any) -> bool:
    """Flattening multiplies the channels, and a gate or a shortcut divides them."""
    inputs = getattr(part, "in_features", None) or part.in_channels
    outputs = getattr(before, "out_features", None) or before.out_channels
    return not max(inputs, outputs) % min(inputs, outputs)


def _feature_map(linear: Any, before: Any, maps: list[Shape]) -> Shape | None:
    """That which a linear layer flattens: one of the network's `maps` if any fits, and otherwise a square one."""
    if before is None:
        return maps[0] if maps and not linear.in_features % math.prod(maps[0]) else None
    if not hasattr(before, "kernel_size") or linear.in_features == before.out_channels:
        return ()
    positions, axes = linear.in_features / before.out_channels, len(before.kernel_size)
    square = (round(positions ** (1 / axes)),) * axes
    return next((size for size in (*maps, square) if math.prod(size) == positions), None)
