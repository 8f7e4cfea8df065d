"""The kernel as a differentiable PyTorch tensor.

Nothing of the forward pass is kept, so memory does not grow with the number of pairs. On the CPU both passes run on the
fused engine wherever it applies. Otherwise `autograd_tiles` differentiates the reference recursion.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from widelimit.engines.choice import ENGINES
from widelimit.engines.reference.engine import ReferenceEngine
from widelimit.engines.task import Engine, Task
from widelimit.errors import InputError, one_of, shown
from widelimit.gram.autograd_tiles import Recursion
from widelimit.gram.doubts import check_bias_at_zero, check_breaks
from widelimit.gram.kinds import by_kind
from widelimit.gram.problem import Kind, checked_problem, compute_kernel, engine_for_job, warn_of_slow_engine
from widelimit.gram.tiles import gram_diagonal
from widelimit.gram.uncompiled import uncompiled
from widelimit.model.images import check_untraced
from widelimit.model.layers.base import named_layers
from widelimit.model.network import Network, checked_network
from widelimit.model.parameters import check_all_are_read, layer_of, parameter_path, parameter_values, with_parameters
from widelimit.model.record import is_built_in
from widelimit.model.steps import random_steps

Gradients = list[torch.Tensor | None]


def differentiable_kernel(
    net: Network,
    x1: Any,
    x2: Any,
    diagonal: bool,
    kind: Kind,
    dtype: Any,
    engine: str,
    threads: int | None,
    params: Mapping[str, Any] | None,
) -> Any:
    if not isinstance(params, Mapping | None):
        raise InputError(f"params: expected a dict such as {{'layers[0].weight_var': tensor}}, got {shown(params)}")
    values = {parameter_path(checked_network(net), key): _tensor(key, value) for key, value in (params or {}).items()}
    if len(values) < len(params or {}):
        raise InputError(f"params: a field is given twice, in two spellings, among {shown(list(params or {}))}")
    given = [x for x in (x1, x2) if torch.is_tensor(x)]
    if len({x.device for x in given}) > 1:
        raise InputError(f"x2: it is on {x2.device} and x1 is on {x1.device}; move them to one device")
    if dtype is None and (floating := [x.dtype for x in given if x.is_floating_point()]):
        dtype = functools.reduce(torch.promote_types, floating, torch.float32)  # half precision cannot hold a kernel
    numbers = {path: value.detach().cpu().double().numpy() for path, value in values.items()}
    task, array1, array2 = checked_problem(with_parameters(net, numbers), x1, x2, kind, dtype)
    if numbers:
        check_all_are_read(task.net, task.shape[1:], numbers)

    options = {"dtype": getattr(torch, task.dtype), "device": [*given, *values.values()][0].device}
    images = [_tensor("x", x).to(**options) for x in (x1, x2) if x is not None]
    job = _Job(Recursion(task, list(values), diagonal, symmetric=x2 is None and not diagonal), threads)
    name = one_of("engine", engine, ENGINES)
    on_cpu = images[0].device.type == "cpu"
    if name == "fused" and not on_cpu:
        raise InputError(
            f"`engine='fused'` runs on the CPU, and the images are on {images[0].device}; use `engine='auto'`"
        )
    learnt = [path for path, value in values.items() if value.requires_grad and torch.is_grad_enabled()]
    with_gradient = bool(learnt) or any(x.requires_grad for x in images)
    check_bias_at_zero(task.steps, learnt, array1, array2)
    known = None
    if name != "reference" and on_cpu:
        chosen = engine_for_job(task, name, array1, array2, threads, diagonal=diagonal, with_gradient=with_gradient)
        known = gram_diagonal(chosen, array1, threads) if diagonal else compute_kernel(chosen, array1, array2, threads)
        if chosen.name == "fused" and _can_be_fused(task, learnt, name, pairs=known.size // task.entries):
            job.fused = chosen
    if with_gradient and job.fused is None and torch.is_grad_enabled():
        check_breaks(task.steps)
    result = _Kernel.apply(job, known, images[0], images[-1], *(value.to(**options) for value in values.values()))
    return by_kind(task, result, axis=1 if diagonal else 2)


def vjp_by_autograd(
    task: Task,
    x1: np.ndarray,
    x2: np.ndarray | None,
    cotangent: np.ndarray,
    paths: Mapping[str, str],
    diagonal: bool,
    threads: int | None,
) -> tuple[np.ndarray, np.ndarray | None, dict[str, Any]]:
    """What `kernel_vjp` gives, where it cannot do without PyTorch. `paths` maps the caller's keys to fields."""
    fields = parameter_values(task.net)
    values = {path: torch.tensor(fields[path], dtype=torch.float64, requires_grad=True) for path in paths.values()}
    first = torch.tensor(x1.astype(task.dtype), requires_grad=True)
    second = None if x2 is None else torch.tensor(x2.astype(task.dtype), requires_grad=True)
    with torch.enable_grad():
        kind = task.both_kinds or task.kind
        result = differentiable_kernel(task.net, first, second, diagonal, kind, task.dtype, "auto", threads, values)
        result = torch.stack(result, dim=1 if diagonal else 2) if task.both_kinds else result
        result.backward(torch.tensor(cotangent.astype(task.dtype)))
    by_key = {key: values[path].grad.numpy()[()] for key, path in paths.items()}
    return first.grad.numpy(), None if second is None else second.grad.numpy(), by_key


def _tensor(place: str, value: Any) -> torch.Tensor:
    check_untraced(place, value)
    try:
        return value if torch.is_tensor(value) else torch.tensor(np.array(value))
    except (TypeError, ValueError):
        raise InputError(f"{place}: expected a tensor, got {shown(value)}") from None


def _can_be_fused(task: Task, learnt: Sequence[str], name: str, pairs: int) -> bool:
    """A user's own layer may put its field anywhere, and the fused engine differentiates Sigma and the bias alone."""
    layers = dict(named_layers(task.net.layers))
    for path in learnt:
        if not is_built_in(layers[layer_of(path)]):
            reason = f"{path} is a field of your own layer, which only PyTorch can differentiate"
            if name == "fused":
                raise InputError(f"`engine='fused'` does not apply: {reason}; use `engine='auto'`")
            warn_of_slow_engine(reason, pairs * ReferenceEngine(task).seconds_per_pair, with_gradient=True)
            return False
    return True


@dataclass
class _Job:
    recursion: Recursion
    threads: int | None
    fused: Engine | None = None

    def backward(self, upstream: torch.Tensor, inputs: Sequence[torch.Tensor], wanted: Sequence[bool]) -> Gradients:
        """For the two sets of images, and then for each of the params."""
        if self.fused is None:
            return self.recursion.backward(upstream, inputs, wanted)
        from widelimit.gram.pullback import pull_back, pull_back_diagonal

        # The engine differentiates in each step's Sigma and bias, and autograd takes that on to the params.
        leaves = [value.detach().double().requires_grad_(needed) for value, needed in zip(inputs[2:], wanted[2:])]
        numbers = {}
        with torch.enable_grad():
            for step, twin in zip(random_steps(self.fused.task.steps), random_steps(self.recursion.steps(leaves))):
                if any(
                    needed and layer_of(path) == step.path for path, needed in zip(self.recursion.paths, wanted[2:])
                ):
                    numbers[step] = twin.prior.entries(leaves[0]), torch.as_tensor(twin.bias_var)

        x1, x2 = (x.detach().numpy() for x in inputs[:2])
        cotangent = upstream.numpy(force=True)
        if self.recursion.diagonal:
            found = pull_back_diagonal(self.fused, x1, cotangent, numbers, self.threads)
        else:
            others = None if self.recursion.symmetric else x2
            found = pull_back(self.fused, x1, others, cotangent, numbers, self.threads, (wanted[0], wanted[1]))

        pairs = [pair for step in numbers for pair in zip(numbers[step], found.steps[step]) if pair[0].requires_grad]
        if pairs:
            outputs, adjoints = zip(*pairs)
            needed = [leaf for leaf in leaves if leaf.requires_grad]
            torch.autograd.backward(outputs, list(map(torch.from_numpy, adjoints)), inputs=needed)
        of_images = [None if each is None else torch.from_numpy(each) for each in found[:2]]
        of_params = [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves]
        return [None if each is None else each.to(upstream.dtype) for each in of_images + of_params]


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, job: _Job, known: np.ndarray | None, *inputs: torch.Tensor) -> torch.Tensor:
        ctx.job = job
        ctx.save_for_backward(*inputs)
        return job.recursion.evaluate(inputs[0], inputs[1], inputs[2:]) if known is None else torch.from_numpy(known)

    @staticmethod
    @uncompiled  # a compiled training step calls it too
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple:
        check_untraced("the kernel's cotangent", upstream)
        if torch.is_grad_enabled():
            raise InputError("the kernel has first derivatives only; do not ask for create_graph or a Hessian")
        totals = ctx.job.backward(upstream, ctx.saved_tensors, ctx.needs_input_grad[2:])
        if upstream.isfinite().all():
            for total in totals:
                if total is not None:
                    ctx.job.recursion.task.check_gradient(total.abs().max().item())
        return None, None, *totals
