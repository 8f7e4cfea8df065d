"""Forward derivatives of a module in its parameters."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor
from torch.autograd.forward_ad import dual_level, make_dual, unpack_dual
from torch.nn.attention import SDPBackend, sdpa_kernel

from widelimit.errors import InputError
from widelimit.frontends.pytorch.probe import Probe


@contextlib.contextmanager
def transformable() -> Iterator[None]:
    """Of PyTorch's routines for attention, only the plain one has a tangent. The warnings are about its insides."""
    with sdpa_kernel(SDPBackend.MATH), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop|`torch.jit.script` is")
        yield


@contextlib.contextmanager
def forward_mode() -> Iterator[None]:
    with torch.no_grad(), dual_level(), transformable():
        yield


def signs(shape: tuple[int, ...], generator: torch.Generator | None, model: Tensor) -> Tensor:
    """As tangents they serve as well as normal values do, and are quicker to draw."""
    return torch.randint(2, shape, generator=generator, dtype=torch.int8).mul_(2).sub_(1).to(model)


def with_tangents(parameters: Mapping[str, Tensor], tangents: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: make_dual(each.detach(), tangents[name]) for name, each in parameters.items()}


def has_true_tangents(probe: Probe) -> bool:
    """Whether they exist and agree with the gradients, as they do not under `no_grad` or a hook that changes those."""
    trained = probe.trained
    if any(each.is_complex() for each in trained.values()):
        return False
    with torch.enable_grad(), transformable():
        output = probe.run(probe.trial, seed=0)
        if not output.requires_grad:
            return False
        cotangent = signs(output.shape, None, output)
        found = torch.autograd.grad(output, list(trained.values()), cotangent, materialize_grads=True)
    # Along this direction no parameter's share can cancel another's, and one whose gradient is 0 still moves.
    gradients = {name: each.to_dense() for name, each in zip(trained, found)}
    tangents = {
        name: torch.where(each == 0, signs(each.shape, None, each), each.sign()) for name, each in gradients.items()
    }
    try:
        with forward_mode():
            moved = unpack_dual(probe.run(probe.trial, 0, with_tangents(trained, tangents))).tangent
    except InputError:
        return False
    expected = sum(each.abs().double().sum() for each in gradients.values())
    return moved is not None and bool(abs((moved * cotangent).double().sum() - expected) <= 1e-3 * expected)
