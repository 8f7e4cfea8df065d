"""Evaluates a function on each member of a GPyTorch batch, and only once on members that are equal.

Outputs that share a kernel reach it as copies of one problem, often after a `cat` that hides their common origin.
"""

import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Member = tuple[Tensor, ...]


def needs_gradient(tensor: Tensor) -> bool:
    return tensor.requires_grad and torch.is_grad_enabled()


def over_batch(function: Callable[..., Tensor], *matrices: Tensor) -> Tensor:
    """The function's results, in the shape to which all axes of the `matrices` but their last two broadcast."""
    batch = torch.broadcast_shapes(*(each.shape[:-2] for each in matrices))
    if not batch:
        return function(*matrices)
    split = {id(each): _split(each, batch) for each in matrices}  # an argument that is given twice stays one tensor
    members = list(zip(*(split[id(each)] for each in matrices)))
    groups: dict[tuple[bytes, ...], list[int]] = {}
    for index, member in enumerate(members):
        groups.setdefault(tuple(map(_digest, member)), []).append(index)
    results: dict[int, Tensor] = {}
    for indices in groups.values():
        results.update(zip(indices, _on_equals(function, [members[index] for index in indices])))
    return torch.stack([results[index] for index in range(len(members))]).unflatten(0, batch)


def _split(matrices: Tensor, batch: torch.Size) -> list[Tensor]:
    """One matrix for each member. Those that broadcasting repeats are one object."""
    shape = matrices.shape[:-2]
    own = matrices.reshape(math.prod(shape), *matrices.shape[-2:]).unbind()
    return [own[index] for index in torch.arange(len(own)).reshape(shape).expand(batch).flatten().tolist()]


def _digest(tensor: Tensor) -> bytes:
    return hashlib.sha256(tensor.double().numpy(force=True).tobytes()).digest()


def _on_equals(function: Callable[..., Tensor], members: Sequence[Member]) -> list[Tensor]:
    first = members[0]
    if all(ours is theirs or not needs_gradient(ours) for member in members for ours, theirs in zip(member, first)):
        return [function(*first)] * len(members)
    # They may be separate parameters that are equal only for now, so each needs its own gradient.
    places = {id(each): index for index, each in enumerate(first)}
    leaves = {key: first[index].detach().requires_grad_(first[index].requires_grad) for key, index in places.items()}
    result = function(*(leaves[id(each)] for each in first))
    graph = result, list(leaves.values())
    return [_Copy.apply(graph, *(member[index] for index in places.values())) for member in members]


class _Copy(torch.autograd.Function):
    """A result that was computed from some leaves, as a function of inputs that equal them."""

    @staticmethod
    def forward(ctx: Any, graph: tuple[Tensor, list[Tensor]], *inputs: Tensor) -> Tensor:
        ctx.graph = graph
        return graph[0].detach()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple:
        result, leaves = ctx.graph
        wanted = [leaf for leaf in leaves if leaf.requires_grad]
        options = {"retain_graph": True, "create_graph": torch.is_grad_enabled(), "allow_unused": True}
        found = iter(torch.autograd.grad(result, wanted, upstream, **options))
        return None, *(next(found) if leaf.requires_grad else None for leaf in leaves)
