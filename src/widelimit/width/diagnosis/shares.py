"""Each hidden layer's share of the distance from the limit, from gradients in finite networks. It is a heuristic.

To leading order the distance is a norm of the covariance of Khat, to which the layers add independent terms. So a
layer's share is its part in the variance of Q = <U, Khat>, for U that scatter as Khat does, in that norm. By the
Gaussian Poincare inequality, that part is about the squared gradient of Q in the layer's standardised weights. The
gradient also holds noise from the weights that read the layer. That is measured, and taken off, on a second way back,
on which each of their channels gets a random sign.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from widelimit.errors import InputError
from widelimit.frontends.pytorch.probe import seeded
from widelimit.frontends.pytorch.redrawing import Watch
from widelimit.frontends.pytorch.tangents import signs
from widelimit.kernels.by_layer.moments import spread_out
from widelimit.model.network import Network, steps_on
from widelimit.model.steps import gaussian_readout, random_steps
from widelimit.support.progress import progress_counter
from widelimit.width.finite.torch_layers import FiniteModule, RandomConv
from widelimit.width.finite.widths import Width, count_channels

PILOT_DRAWS = 16
FEWEST_DRAWS = 16
# The draws fill a budget by a fixed cost model, so that a seed always gives the same result.
SECONDS = 10.0
SECONDS_PER_FLOP = 5e-11  # of the way forward, with both ways back
SECONDS_PER_LAYER = 1.5e-3
MOST_IMAGES = 8
TOLERANCE = 0.02  # of the largest share, for each one's standard error
USELESS_ERROR = 0.5
NULL = 1e-6  # of Khat's largest eigenvalue
EVEN_WIDTH = 64  # and 4 times that without positions, where channels are cheap and each shows less
MORE_OUTPUTS = 8  # times that width, so that Khat is well seen in the outputs

Draw = Callable[[Watch], Tensor]  # a new network's outputs, (images, outputs); the watch sees the hidden layers first


class Shares(NamedTuple):
    values: np.ndarray  # which add up to 1
    errors: np.ndarray
    widths: np.ndarray


def shares_in_network(net: Network, x: np.ndarray, width: Width, rng: np.random.Generator) -> Shares | None:
    """Measured where all layers are equally wide, since a narrow layer's noise would drown those before it."""
    shape, x = x.shape[1:], x[spread_out(len(x), MOST_IMAGES)]
    steps = steps_on(net, shape)
    *hidden, _ = layers = [step for step in random_steps(steps) if not step.depthwise]
    channels = count_channels(steps, shape, width, 1)
    widths = np.array([channels[step].outputs for step in hidden])
    groups = math.lcm(*(step.groups for step in layers))
    even = groups * math.ceil(EVEN_WIDTH * (1 if shape[1:] else 4) / groups)
    outputs = even * MORE_OUTPUTS if gaussian_readout(steps) else even
    try:
        channels = count_channels(steps, shape, even, outputs)
    except InputError:  # its widths must differ, as where two branches side by side are added to a third
        outputs = channels[layers[-1]].outputs

    def draw(watch: Watch) -> Tensor:
        module = FiniteModule(steps, shape, channels, outputs, None)
        for each in module.modules():
            if isinstance(each, RandomConv) and not each.step.depthwise:
                each.register_forward_hook(lambda _, __, output: watch(output, 1))
        return module.requires_grad_(False)(torch.tensor(x, dtype=torch.get_default_dtype())).flatten(1)

    return shares_in_draws(draw, np.array([channels[step].outputs for step in hidden]), widths, rng)


def shares_in_draws(draw: Draw, drawn: np.ndarray, widths: np.ndarray, rng: np.random.Generator) -> Shares | None:
    """At `widths`, from networks of the `drawn` ones. None where they cannot be measured."""
    if not len(widths):
        return None
    with seeded(rng), torch.enable_grad():
        with FlopCounterMode(display=False) as counter:
            layers = len(_watched(draw)[1])
        pilot = [draw(lambda output, _: output).double() for _ in range(PILOT_DRAWS)]
        if not all(each.isfinite().all() and each.any() for each in pilot):
            return None
        scatter = _scatter(torch.stack([each @ each.T for each in pilot]))
        seconds = SECONDS_PER_FLOP * counter.get_total_flops() + SECONDS_PER_LAYER * layers
        most = max(int(SECONDS / seconds), FEWEST_DRAWS)
        advance = progress_counter("the layers' shares of the distance", most)
        parts: list[np.ndarray] = []
        while len(parts) < most:
            parts.append(_parts(draw, scatter, len(widths)) * drawn / widths)
            advance(1)
            if len(parts) % (2 * FEWEST_DRAWS) == 0 and _is_settled(np.array(parts) * widths):
                break
    values, errors = _normalised(np.array(parts))
    return Shares(values, errors, widths) if errors.max() < USELESS_ERROR else None


def _scatter(covariances: Tensor) -> Tensor:
    """Matrices whose sum with random signs is U. Directions of Khat count by their deviations, as in the distance."""
    values, vectors = torch.linalg.eigh(covariances.mean(0))
    is_kept = values > NULL * values[-1]
    basis, inverses = vectors[:, is_kept] / values[is_kept].sqrt(), 1 / values[is_kept]
    changes = basis.T @ (covariances - covariances.mean(0)) @ basis / (inverses + inverses[:, None]).sqrt()
    _, sizes, directions = torch.linalg.svd(changes.flatten(1), full_matrices=False)
    return basis @ (sizes[:, None] / sizes[0] * directions).unflatten(1, changes.shape[1:]) @ basis.T


def _watched(draw: Draw) -> tuple[Tensor, list[tuple[Tensor, int]]]:
    """A new network's outputs; and each layer's, with their axis of channels."""
    layers: list[tuple[Tensor, int]] = []

    def watch(output: Tensor, axis: int) -> Tensor:
        layers.append((output if output.requires_grad else output.requires_grad_(), axis))
        return output.clone()  # as the network may yet change it in place

    return draw(watch), layers


def _parts(draw: Draw, scatter: Tensor, hidden: int) -> np.ndarray:
    """Each hidden layer's part in the variance of one Q, from one network."""
    outputs, layers = _watched(draw)
    cotangent = ((signs((len(scatter), 1, 1), None, scatter) * scatter).sum(0) @ outputs.detach().double()).to(outputs)
    values = [output for output, _ in layers]
    gradients = torch.autograd.grad(outputs, values, cotangent, retain_graph=True, materialize_grads=True)
    noises = [torch.zeros_like(each) for each in gradients]

    def scrambling(noise: Tensor, gradient: Tensor, axis: int) -> Callable[[Tensor], Tensor]:
        def hook(arriving: Tensor) -> Tensor:
            noise.copy_(arriving)
            return gradient * signs((gradient.shape[axis], *[1] * (gradient.ndim - axis - 1)), None, gradient)

        return hook

    for (output, axis), noise, gradient in zip(layers, noises, gradients):
        output.register_hook(scrambling(noise, gradient, axis))
    torch.autograd.grad(outputs, values, cotangent, allow_unused=True)
    by_layer = zip(layers[:hidden], gradients, noises)
    return np.array([_in_weights(gradient, *layer) - _in_weights(noise, *layer) for layer, gradient, noise in by_layer])


def _in_weights(gradient: Tensor, output: Tensor, axis: int) -> float:
    """The squared gradient in the standardised weights. Each other channel shows what new weights would give."""
    products = (gradient.movedim(axis, 0).flatten(1) @ output.detach().movedim(axis, 0).flatten(1).T).double()
    return products.fill_diagonal_(0).square().sum().item() / max(len(products) - 1, 1)


@np.errstate(all="ignore")
def _normalised(parts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (draws, layers) to the shares of the total, with their standard errors."""
    totals = np.maximum(parts.sum(0), 0)  # estimates of what cannot be negative
    values = totals / totals.sum()
    residuals = parts - values * parts.sum(1, keepdims=True)
    return values, math.sqrt(len(parts)) * residuals.std(0) / totals.sum()


def _is_settled(parts: np.ndarray) -> bool:
    values, errors = _normalised(parts)
    return not errors.max() > TOLERANCE * values.max()
