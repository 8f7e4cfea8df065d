"""The kernel as a differentiable PyTorch tensor.

Nothing of the forward pass is kept, so memory does not grow with the number of pairs. On the CPU both passes are the
kernel object's. On other devices the tensors stay where they are, and go through the reference recursion.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from widelimit.errors import InputError, shown
from widelimit.kernels.engines.base import Wanted
from widelimit.kernels.engines.choice import AUTO
from widelimit.kernels.engines.reference.autograd import Recursion
from widelimit.kernels.engines.reference.quadrature import check_breaks
from widelimit.kernels.exact import ExactKernel, Job
from widelimit.model.images import check_untraced
from widelimit.model.parameters import check_all_are_read, with_parameters
from widelimit.support.progress import current_display, displaying
from widelimit.support.uncompiled import uncompiled

ON_TENSORS = "reference"  # asked for by name, it runs on the CPU as it would on any device


def differentiable(
    kernel: ExactKernel,
    given: tuple[Any, Any],
    arrays: tuple[np.ndarray, np.ndarray | None],
    diagonal: bool,
    dtype: Any,
    params: Mapping[str, Any],
) -> torch.Tensor:
    """`given` are the caller's two sets of images, and `arrays` the same once checked."""
    values = {path: _tensor(path, value) for path, value in params.items()}
    tensors = [x for x in given if torch.is_tensor(x)]
    if len({x.device for x in tensors}) > 1:
        raise InputError(f"x2: it is on {given[1].device} and x1 is on {given[0].device}; move them to one device")
    if dtype is None and (floating := [x.dtype for x in tensors if x.is_floating_point()]):
        dtype = functools.reduce(torch.promote_types, floating, torch.float32)  # half precision cannot hold a kernel
    numbers = {path: value.detach().cpu().double().numpy() for path, value in values.items()}
    kernel = dataclasses.replace(kernel, net=with_parameters(kernel.net, numbers), dtype=dtype)
    task = kernel.task(arrays[0].shape[1:])
    if numbers:
        check_all_are_read(task.net, task.shape[1:], numbers)

    device = [*tensors, *values.values()][0].device
    images = [_tensor("x", x) for x in given if x is not None]
    inputs = [each.to(device, getattr(torch, task.dtype)) for each in (images[0], images[-1], *values.values())]
    learnt = [path for path, value in values.items() if value.requires_grad]
    fields = learnt if torch.is_grad_enabled() and any(each.requires_grad for each in inputs) else None
    if device.type == "cpu" and kernel.engine != ON_TENSORS:
        return _Kernel.apply(_ThroughArrays(kernel.job(*arrays, diagonal, fields), list(values)), *inputs)
    if kernel.engine not in (AUTO, ON_TENSORS):
        raise InputError(
            f"`engine='{kernel.engine}'` runs on the CPU, and the images are on {device}; use `engine='auto'`"
        )
    kernel.checked_task(*arrays, fields)
    if fields is not None:
        check_breaks(task.steps)
    return _Kernel.apply(Recursion(task, list(values), diagonal, symmetric=given[1] is None and not diagonal), *inputs)


def _tensor(place: str, value: Any) -> torch.Tensor:
    check_untraced(place, value)
    try:
        return value if torch.is_tensor(value) else torch.tensor(np.array(value))
    except (TypeError, ValueError):
        raise InputError(f"{place}: expected a tensor, got {shown(value)}") from None


class _ThroughArrays:
    """A job with the two passes of `Recursion`. The inputs are both sets of images, and then the params."""

    def __init__(self, job: Job, paths: list[str]) -> None:
        self.task = job.engine.task
        self._job = job
        self._paths = paths

    def evaluate(self, x1: torch.Tensor, x2: torch.Tensor, values: Sequence[torch.Tensor]) -> torch.Tensor:
        return torch.from_numpy(self._job.values())

    def backward(self, upstream: torch.Tensor, inputs: Sequence[torch.Tensor], wanted: Sequence[bool]) -> list[Any]:
        fields = [path for path, needed in zip(self._paths, wanted[2:]) if needed]
        x1, x2 = (x.detach().numpy() for x in inputs[:2])  # the caller may have changed its own arrays since
        job = dataclasses.replace(self._job, x1=x1, x2=None if self._job.x2 is None else x2)
        found = job.pull_back(upstream.numpy(force=True), Wanted(fields, wanted[0], wanted[1]))
        gradients = zip([found.x1, found.x2, *map(found.params.get, self._paths)], inputs, wanted)
        return [
            torch.from_numpy(np.asarray(gradient)).to(like).reshape(like.shape)
            if needed and gradient is not None
            else None
            for gradient, like, needed in gradients
        ]


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, passes: Recursion | _ThroughArrays, *inputs: torch.Tensor) -> torch.Tensor:
        ctx.passes = passes
        ctx.display = current_display()
        ctx.save_for_backward(*inputs)
        return passes.evaluate(inputs[0], inputs[1], inputs[2:])

    @staticmethod
    @uncompiled  # a compiled training step calls it too
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple:
        check_untraced("the kernel's cotangent", upstream)
        if torch.is_grad_enabled():
            raise InputError("the kernel has first derivatives only; do not ask for create_graph or a Hessian")
        with displaying(ctx.display):
            totals = ctx.passes.backward(upstream, ctx.saved_tensors, ctx.needs_input_grad[1:])
        if upstream.isfinite().all():
            for total in totals:
                if total is not None:
                    ctx.passes.task.check_gradient(total.abs().max().item())
        return None, *totals
