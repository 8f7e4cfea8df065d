"""The network that a PyTorch module tends to."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from widelimit.errors import InputError, one_of, optional_package, shown, warn
from widelimit.frontends.values import Translation, Value
from widelimit.model.layers.scaling import LayerNorm
from widelimit.model.network import with_image_checks
from widelimit.model.shapes import checked_input_shape

if TYPE_CHECKING:
    from widelimit.frontends.pytorch.priors import LayerParameters

FEWEST_NORMALISED = 100  # output channels, below which the NTK is off by percents


def from_torch(
    module: Any, input_shape: Sequence[int], *, variances: str = "auto", parameterisation: str = "standard"
) -> Translation:
    """The network whose kernels are the limits of a module's, at its initialisation, as all its layers grow wide.

    The module runs on a few random images in its present mode, so `.eval()` switches its dropout off. It is left as it
    was. All that has no exact limit here is refused with its path in the module; `limit_kernel` samples such limits.

    Args:
        module: A `torch.nn.Module` that has not been trained, from one tensor to one tensor.
        input_shape: Of one image as the module takes it: `(channels, *spatial)`, or `(*spatial, channels)`. The network
            takes the channels first in both cases.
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
    check_parts(module)
    shape = checked_input_shape(input_shape)
    is_standard = one_of("parameterisation", parameterisation, ("standard", "ntk")) == "standard"
    found = translated(module, shape, one_of("variances", variances, ("auto", "default", "measured")), is_standard)
    for caveat in found.caveats:
        warn(caveat)
    return found.translation


class Translated(NamedTuple):
    translation: Translation
    caveats: list[str]  # which are among its notes
    channels_last: bool
    has_whole_ntk: bool
    layers: list["LayerParameters"]  # for each of the network's random layers

    def arranged(self, images: np.ndarray) -> np.ndarray:
        """From the module's inputs to the network's."""
        return np.moveaxis(images, -1, 1) if self.channels_last else images


def translated(
    module: Any,
    shape: tuple[int, ...],
    how: str = "auto",
    is_standard: bool = True,
    pooled: Mapping | None = None,
    lists_all: bool = True,
) -> Translated:
    """With `pooled`, the laws of the parameters are found from their values in many modules."""
    from widelimit.frontends.pytorch.caveats import caveats_of, first_of
    from widelimit.frontends.pytorch.priors import Priors
    from widelimit.frontends.pytorch.replay import replayed

    output, priors, calls, channels_last = replayed(module, shape, lambda: Priors(how, is_standard, pooled), lists_all)
    _check_normalised_outputs(output)
    found = output.translation()
    # Only the images tell whether a first layer that is not normal has this kernel, so it is asked again then.
    net = with_image_checks(found.net, priors.non_normal.first_layers)
    caveats = caveats_of(module, calls, priors.variances)
    notes = list(caveats)
    if channels_last:
        notes.append("the module takes its channels last, and the network takes them first, as in x.movedim(-1, 1)")
    if priors.are_frozen:
        notes.append("all its weights and biases are frozen, so its NTK is 0")
    if priors.left_out:
        notes.append(
            f"{first_of(priors.left_out)}: the NTK leaves out the share of these gains and shifts, which has no exact "
            "rule where they stand; limit_kernel counts it"
        )
    found = dataclasses.replace(found, net=net, variances=priors.variances, notes=(*notes, *found.notes))
    layers = [priors.layers[draw] for draw in output.all_draws if draw in priors.layers]
    return Translated(found, caveats, channels_last, not priors.left_out, layers)


def check_parts(module: Any, is_traced: bool = True) -> None:
    import torch

    if not isinstance(module, torch.nn.Module):
        raise InputError(
            f"module: expected a torch.nn.Module, got {shown(module)}" + "; call it to make one" * callable(module)
        )
    for path, part in module.named_modules(prefix="module"):
        is_compiled = hasattr(part, "_orig_mod") or part._compiled_call_impl  # noqa: SLF001, as nothing public tells
        if is_traced and (is_compiled or isinstance(part, torch.jit.ScriptModule)):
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
                f"the limit needs {FEWEST_NORMALISED}; end it in a Linear or a convolution, or use limit_kernel"
            )
