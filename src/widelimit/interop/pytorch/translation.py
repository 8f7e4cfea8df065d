"""The network that a PyTorch module tends to."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from widelimit.errors import InputError, one_of, shown, warn
from widelimit.interop.values import Translation, Value
from widelimit.model.layers.scaling import LayerNorm
from widelimit.model.shapes import checked_input_shape
from widelimit.runtime import optional_package

FEWEST_NORMALISED = 100  # output channels, below which the NTK is off by percents


def from_torch(
    module: Any, input_shape: Sequence[int], *, variances: str = "auto", parameterisation: str = "standard"
) -> Translation:
    """The network whose kernels are the limits of a module's, at its initialisation, as all its layers grow wide.

    The module is traced with `torch.fx` in its present mode, so `.eval()` switches its dropout off. It is left as it
    is. What has no exact limit here is refused with its path in the module; `sampled_kernel` takes any module.

    Args:
        module: A `torch.nn.Module` that has not been trained, from one tensor to one tensor.
        input_shape: Of one image, `(channels, *spatial)`.
        variances: "default" takes those of PyTorch's default initialisation, and "measured" each parameter's mean
            square. "auto" takes the default, or a scheme such as He's, wherever the values fit it, and else measures.
        parameterisation: "standard" gives the NTK of the module's own weights and biases, at its own widths. "ntk"
            gives that of standard normal parameters, as in neural-tangents. The NNGP is the same.

    Returns:
        A `Translation`, with `.net`, `.width`, `.outputs` and `.variances`.

    >>> import widelimit as wl
    >>> from torch import nn
    >>> found = wl.from_torch(nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 2)), (20,))
    >>> found
    Translation(net=<3 layers>, width=[64], outputs=2)
    >>> wl.kernel(found.net, [[1.0] * 20]).round(4)  # (1 / 3 + 1 / 60) / 6 + 1 / 192
    array([[0.0635]])
    """
    torch = optional_package("torch", "torch", "from_torch")
    from widelimit.interop.pytorch.following import follow
    from widelimit.interop.pytorch.weights import Weights

    if not isinstance(module, torch.nn.Module):
        raise InputError(f"module: expected a torch.nn.Module, got {shown(module)}")
    if isinstance(module, torch.jit.ScriptModule) or hasattr(module, "_orig_mod"):
        raise InputError("module: it is compiled or scripted, and so cannot be traced; pass the original module")
    shape = checked_input_shape(input_shape)
    is_standard = one_of("parameterisation", parameterisation, ("standard", "ntk")) == "standard"
    weights = Weights(module, one_of("variances", variances, ("auto", "default", "measured")), is_standard)
    output = follow(module, shape, weights)
    weights.warn_of_doubts()
    _warn_of_normalised_outputs(output)
    return dataclasses.replace(output.translation(), variances=weights.variances)


def _warn_of_normalised_outputs(output: Value) -> None:
    for value in reversed(output.history):
        if any(draw.width for draw in value.draws):
            return
        if isinstance(value.layer, LayerNorm) and value.channels < FEWEST_NORMALISED:
            warn(
                f"module: it normalises its {value.channels} output channels, which do not grow with the width; these "
                "kernels are those of many outputs, and sampled_kernel gives the module's own"
            )
