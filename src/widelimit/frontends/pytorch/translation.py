"""The network that a PyTorch module tends to."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from widelimit.errors import InputError, one_of, optional_package, shown, warn
from widelimit.frontends.values import Translation, Value
from widelimit.model.layers.scaling import LayerNorm
from widelimit.model.network import with_image_checks
from widelimit.model.shapes import checked_input_shape

if TYPE_CHECKING:
    from widelimit.frontends.pytorch.priors import Priors

ROUGH = 0.1  # the relative standard error of a measured variance, from which it gets a warning
FEWEST_NORMALISED = 100  # output channels, below which the NTK is off by percents


def from_torch(
    module: Any, input_shape: Sequence[int], *, variances: str = "auto", parameterisation: str = "standard"
) -> Translation:
    """The network whose kernels are the limits of a module's, at its initialisation, as all its layers grow wide.

    The module runs on a few random images in its present mode, so `.eval()` switches its dropout off. It is left as it
    was. What has no exact limit here is refused with its path in the module; `sampled_kernel` takes any module.

    Args:
        module: A `torch.nn.Module` that has not been trained, from one tensor to one tensor.
        input_shape: Of one image, `(channels, *spatial)`.
        variances: "default" takes those of PyTorch's default initialisation, and "measured" each parameter's mean
            square. "auto" takes the default, or a scheme such as He's, wherever the values fit it, and else measures.
        parameterisation: "standard" gives the NTK of the module's own weights and biases, at its own widths. "ntk"
            gives that of standard normal parameters, as in neural-tangents. The NNGP is the same.

    Returns:
        A `Translation`, with `.net`, `.width`, `.outputs`, `.variances` and `.notes`.

    >>> import widelimit as wl
    >>> from torch import nn
    >>> found = wl.from_torch(nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 2)), (20,))
    >>> found
    Translation(net=<3 layers>, width=[64], outputs=2)
    >>> wl.kernel(found.net, [[1.0] * 20]).round(4)  # (1 / 3 + 1 / 60) / 6 + 1 / 192
    array([[0.0635]])
    """
    optional_package("torch", "torch", "from_torch")
    from widelimit.frontends.pytorch.priors import Priors
    from widelimit.frontends.pytorch.replay import traced_output

    _check_parts(module)
    shape = checked_input_shape(input_shape)
    is_standard = one_of("parameterisation", parameterisation, ("standard", "ntk")) == "standard"
    priors = Priors(one_of("variances", variances, ("auto", "default", "measured")), is_standard)
    output = traced_output(module, shape, priors)
    _check_normalised_outputs(output)
    found = output.translation()
    # Only the images tell whether a first layer that is not normal has this kernel, so it is asked again then.
    net = with_image_checks(found.net, priors.non_normal.first_layers)
    caveats = _caveats(priors)
    for caveat in caveats:
        warn(caveat)
    frozen = ["all its weights and biases are frozen, so its NTK is 0"] * priors.are_frozen
    return dataclasses.replace(found, net=net, variances=priors.variances, notes=(*caveats, *frozen, *found.notes))


def _check_parts(module: Any) -> None:
    import torch

    if not isinstance(module, torch.nn.Module):
        raise InputError(f"module: expected a torch.nn.Module, got {shown(module)}")
    for path, part in module.named_modules(prefix="module"):
        is_compiled = hasattr(part, "_orig_mod") or part._compiled_call_impl  # noqa: SLF001, as nothing public tells
        if is_compiled or isinstance(part, torch.jit.ScriptModule):
            raise InputError(f"{path}: it is compiled or scripted, and so cannot be traced; pass the original module")
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        if torch.nn.parameter.is_lazy(tensor):
            raise InputError(f"module.{name}: it is lazy, and has no values yet; run the module once first")
        if tensor.is_meta:
            raise InputError(f"module.{name}: it is on the meta device, and has no values; make the module on the CPU")


def _check_normalised_outputs(output: Value) -> None:
    for value in reversed(output.history):
        if any(draw.width for draw in value.draws):
            return
        if isinstance(value.layer, LayerNorm) and value.channels < FEWEST_NORMALISED:
            raise InputError(
                f"module: it normalises its {value.channels} output channels, which do not grow with the width, and "
                f"the limit needs {FEWEST_NORMALISED}; end it in a Linear or a convolution, or use sampled_kernel"
            )


def _caveats(priors: "Priors") -> list[str]:
    """Where the network is right for the module as it is, which may not be what the user means."""
    caveats = []
    if places := priors.batch_norms:
        more = f" and {len(places) - 1} more" * (len(places) > 1)
        caveats.append(
            f"{places[0]}{more}: in eval mode a fresh BatchNorm does not normalise, so these are not the kernels of "
            "the module as it trains; for those, use sampled_kernel on modules in training mode"
        )
    errors = {name: each.relative_error for name, each in priors.variances.items() if each.relative_error > ROUGH}
    if errors:
        name = max(errors, key=errors.__getitem__)
        caveats.append(
            f"{name}: its variance is measured from few values, with a standard error of {errors[name]:.0%}; see "
            ".variances, and if you know better, edit .net.to_dict()"
        )
    return caveats
