"""Whether a replay of a module's calls is the module.

The calls do not show `no_grad`, a backward of the module's own, or a change through `.data` or NumPy.
"""

import functools

import torch
from torch import Tensor, nn

from widelimit.errors import InputError

FREEZE = "to freeze a layer, use requires_grad_(False)"


def twins_of(module: nn.Module) -> dict[int, Tensor]:
    """For a replay: the trained parameters by their identities, on the same memory, where no gradient hook reaches."""
    return {id(each): each.detach().requires_grad_() for each in module.parameters() if each.requires_grad}


def check_faithful(module: nn.Module, output: Tensor, replayed: Tensor, twins: dict[int, Tensor], remedy: str) -> None:
    """Both outputs must agree, and so must their gradients in the parameters that have `twins`."""
    if not torch.allclose(
        replayed, output, rtol=1e-3, atol=1e-6 + 1e-4 * output.nan_to_num().abs().max().item(), equal_nan=True
    ):
        raise InputError(f"module: its trace computes something else; avoid changing tensors in place. {remedy}")
    if not replayed.requires_grad or not twins:
        return
    trained = {name: each for name, each in module.named_parameters() if id(each) in twins}
    noise = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    cotangent = noise.to(output) * torch.finfo(output.dtype).max ** 0.25  # so large that clipping by a hook shows
    stand_in = 0 * replayed  # so that there is a graph, even if all of the module is under `no_grad`
    gradients = functools.partial(
        torch.autograd.grad, grad_outputs=cotangent, retain_graph=True, materialize_grads=True
    )
    ours = [each.to_dense() for each in gradients(replayed, list(twins.values()))]
    try:
        theirs = gradients(output + stand_in, list(trained.values()))
    except RuntimeError as error:
        raise InputError(
            f"module: its backward pass fails, so it has no NTK ({error}); avoid changing tensors in place"
        ) from None
    rounding = 1e-4 * max(each.abs().max() for each in ours)  # all that a bias before a normalisation has
    for name, first, second in zip(trained, ours, theirs):
        if (first - second.to_dense()).abs().max() > 0.01 * first.abs().max() + rounding:
            raise InputError(
                f"module.{name}: its gradient is not that of the trace, as under no_grad or a hook that changes "
                f"it; {FREEZE}. {remedy}"
            )
