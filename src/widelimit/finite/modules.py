"""Finite networks in PyTorch, which is imported only when one is asked for."""

import math
from collections.abc import Sequence
from typing import Any

from widelimit.errors import InputError, lengths, shown
from widelimit.finite.widths import Width, count_channels
from widelimit.model.correlations import Correlation
from widelimit.model.layers import Dense
from widelimit.model.lowering import lower
from widelimit.model.network import Network, checked_network
from widelimit.model.steps import Convolve
from widelimit.runtime import optional_package, random_generator


def torch_module(net: Network, input_shape: Sequence[int], *, width: Width, outputs: int = 1, seed: Any = None) -> Any:
    """A trainable `torch.nn.Module` from (n, *input_shape) to (n, outputs, *spatial), drawn from the prior.

    Its parameters are the standard normal U of W = R U / sqrt(channels), so its tangent kernel tends to
    `kernel(kind="ntk")`. Without a `seed`, it uses PyTorch's global generator.
    """
    torch = optional_package("torch", "torch", "torch_module")
    from widelimit.finite.torch_layers import FiniteModule

    shape = lengths("input_shape", input_shape)
    if not shape:
        raise InputError(f"input_shape: expected (channels, *spatial), got {shown(input_shape)}")
    steps = lower(checked_network(net).layers, shape[1:])
    generator = None if seed is None else torch.Generator().manual_seed(int(random_generator(seed).integers(2**63)))
    return FiniteModule(steps, shape, count_channels(steps, shape[0], width, outputs), int(outputs), generator)


def correlated_normal_(
    tensor: Any,
    *,
    weight_var: float | None = None,
    correlation: Correlation | None = None,
    covariance: Any = None,
    generator: Any = None,
) -> Any:
    """Fill the weight of a Conv1d, Conv2d or Conv3d in place, giving each filter covariance Sigma / (input channels).

    The options are those of `Conv`. As in `torch.nn.init`, the tensor is returned.
    """
    torch = optional_package("torch", "torch", "correlated_normal_")
    if not torch.is_tensor(tensor) or tensor.ndim < 2 or not tensor.is_floating_point() or not tensor.numel():
        raise InputError(
            f"tensor: expected a weight (outputs, inputs, *size), such as conv.weight, got {shown(tensor)}"
        )
    net = Network(Dense(weight_var=weight_var, correlation=correlation, covariance=covariance))
    (step,) = lower(net.layers, tuple(tensor.shape[2:]))
    assert isinstance(step, Convolve)
    with torch.no_grad(), torch.autocast(tensor.device.type, enabled=False):
        root = torch.as_tensor(step.prior.root / math.sqrt(tensor.shape[1])).to(tensor)
        standard = tensor.new_empty((*tensor.shape[:2], root.shape[1])).normal_(generator=generator)
        return tensor.copy_((standard @ root.T).reshape(tensor.shape))
