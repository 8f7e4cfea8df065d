"""Finite networks in PyTorch, which is imported only when one is asked for."""

import math
from collections.abc import Sequence
from typing import Any

from widelimit.errors import InputError, optional_package, random_generator, shown
from widelimit.model.correlations import Correlation
from widelimit.model.layers.convolution import Dense
from widelimit.model.network import Network, steps_of, steps_on
from widelimit.model.shapes import checked_input_shape
from widelimit.model.steps import random_steps
from widelimit.width.finite.widths import Width, count_channels


def torch_module(net: Network, input_shape: Sequence[int], *, width: Width, outputs: int = 1, seed: Any = None) -> Any:
    """A trainable finite network in PyTorch, drawn from the prior.

    Its parameters are the standard normal U of W = R U / sqrt(channels), so its tangent kernel tends to
    `kernel(kind="ntk")`. In a layer with a `fan_in` they are the weights themselves, to the same end. Dropout is on
    until `.eval()`.

    Args:
        net: The network.
        input_shape: Of one image, `(channels, *spatial)`.
        width: The channels of the hidden layers: one number, or one for each random layer but the last, depth first.
        outputs: The channels of the last layer.
        seed: A whole number or a NumPy `Generator`. By default, PyTorch's global generator is used.

    Returns:
        A `torch.nn.Module` from `(n, *input_shape)` to `(n, outputs, *spatial)`.

    >>> import torch
    >>> import widelimit as wl
    >>> module = wl.torch_module(wl.preset("digits"), (1, 8, 8), width=16, outputs=10, seed=0)
    >>> module(torch.ones(2, 1, 8, 8)).shape
    torch.Size([2, 10])
    """
    optional_package("torch", "torch", "torch_module")
    from widelimit.width.finite.torch_layers import FiniteModule

    shape = checked_input_shape(input_shape)
    steps = steps_on(net, shape)
    generator = torch_generator(seed)
    return FiniteModule(steps, shape, count_channels(steps, shape, width, outputs), int(outputs), generator)


def torch_generator(seed: Any) -> Any:
    """From a user's seed. None stands for PyTorch's global generator."""
    import torch

    return None if seed is None else torch.Generator().manual_seed(int(random_generator(seed).integers(2**63)))


def correlated_normal_(
    tensor: Any,
    *,
    weight_var: float | None = None,
    correlation: Correlation | None = None,
    covariance: Any = None,
    generator: Any = None,
) -> Any:
    """Fill the weight of a Conv1d, Conv2d or Conv3d in place, giving each filter covariance Sigma / (input channels).

    Args:
        tensor: The weight, `(outputs, inputs, *size)`.
        weight_var: The sum of Sigma's entries, 1 by default.
        correlation: Between the weights of one filter. By default they are independent.
        covariance: Sigma itself, `(offsets, offsets)`, in the place of `weight_var` and `correlation`.
        generator: A `torch.Generator`. By default, the global one.

    Returns:
        The tensor, as the functions of `torch.nn.init` do.

    >>> import torch
    >>> import widelimit as wl
    >>> weight = wl.correlated_normal_(torch.nn.Conv2d(16, 32, 3).weight, correlation=wl.MeanPool())
    >>> torch.allclose(weight[..., 0, 0], weight[..., 2, 1], atol=1e-6)
    True
    """
    torch = optional_package("torch", "torch", "correlated_normal_")
    if not torch.is_tensor(tensor) or tensor.ndim < 2 or not tensor.is_floating_point() or not tensor.numel():
        raise InputError(
            f"tensor: expected a weight (outputs, inputs, *size), such as conv.weight, got {shown(tensor)}"
        )
    net = Network(Dense(weight_var=weight_var, correlation=correlation, covariance=covariance))
    (step,) = random_steps(steps_of(net, tuple(tensor.shape[2:])))
    with torch.no_grad(), torch.autocast(tensor.device.type, enabled=False):
        root = torch.as_tensor(step.prior.root / math.sqrt(tensor.shape[1])).to(tensor)
        standard = tensor.new_empty((*tensor.shape[:2], root.shape[1])).normal_(generator=generator)
        return tensor.copy_((standard @ root.T).reshape(tensor.shape))
