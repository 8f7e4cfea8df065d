"""`gpytorch_kernel`, which checks its arguments and chooses the fields to learn."""

from collections.abc import Iterable, Sequence
from typing import Any

from widelimit.errors import InputError, lengths, optional_package
from widelimit.kernels.task import one_kind
from widelimit.model.layers.base import named_layers
from widelimit.model.layers.scaling import Dropout
from widelimit.model.network import Network, checked_network
from widelimit.model.parameters import parameter_path, parameter_values


def gpytorch_kernel(
    net: Network,
    input_shape: Sequence[int] | None = None,
    *,
    kind: str = "nngp",
    learn: Iterable[str] | str | None = None,
    active_dims: Sequence[int] | None = None,
    batch_shape: Sequence[int] = (),
) -> Any:
    """A GPyTorch `Kernel` whose parameters are the logarithms of the network's variances and lengthscales.

    Args:
        net: A network whose output has no positions, as after `Dense`. Its fields are the starting values.
        input_shape: `(channels, *spatial)`, to read flat rows as images. By default they are rows of features.
        kind: "nngp" or "ntk".
        learn: Fields such as `["layers[2].lengthscale"]`. By default, every variance and lengthscale that is not 0.
        active_dims: The columns that it reads, in that order. By default, all.
        batch_shape: As in GPyTorch, for a batch of kernels that each learn their own values.

    Returns:
        A `gpytorch.kernels.Kernel`. Its `.net` is the network with the present values, and `.values` has them by path.

    >>> import torch
    >>> import widelimit as wl
    >>> covariance = wl.gpytorch_kernel(wl.Network(wl.Dense(weight_var=2.0)))
    >>> covariance(torch.tensor([[3.0]])).to_dense().item()
    18.0
    """
    optional_package("gpytorch", "gpytorch", "gpytorch_kernel")
    from widelimit.frontends.gpytorch.module import GPyTorchKernel

    fields = parameter_values(checked_network(net))
    for path, layer in named_layers(net.layers):
        if isinstance(layer, Dropout) and layer.p:
            raise InputError(
                f"{path}: with Dropout an image differs from its copy, which GPyTorch's slices cannot tell; "
                "remove it, and let the likelihood learn the noise"
            )
    learnable = {path: value for path, value in fields.items() if isinstance(value, float) and value > 0}
    if learn is not None:
        paths = [parameter_path(net, key) for key in ([learn] if isinstance(learn, str) else learn)]
        if unfit := [path for path in paths if path not in learnable]:
            raise InputError(f"learn: {unfit[0]} is learnt by its logarithm, so it must start as a number above 0")
        learnable = {path: learnable[path] for path in paths}
    return GPyTorchKernel(net, input_shape, one_kind(kind), learnable, active_dims, lengths("batch_shape", batch_shape))
