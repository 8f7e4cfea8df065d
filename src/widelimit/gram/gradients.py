"""The kernel as a differentiable PyTorch tensor.

Nothing of the forward pass is kept. The backward pass computes each tile again and differentiates it at once, so
memory does not grow with the number of pairs.
"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from widelimit.engines.choice import ENGINES, choose_engine
from widelimit.engines.recursion import cross_kernel, paired_kernel, variances_of
from widelimit.engines.reference import ReferenceEngine
from widelimit.engines.task import Task
from widelimit.errors import InputError, one_of, shown
from widelimit.gram.problem import checked_problem, compute_kernel
from widelimit.gram.tiles import Tile, gram_diagonal, slices, swapped, tiles
from widelimit.model.lowering import SMALLER_IMAGES, lower
from widelimit.model.network import Network, checked_network
from widelimit.model.parameters import parameter_path, with_parameters
from widelimit.runtime import require_memory

CPU_TILE_WORK, DEVICE_TILE_WORK = 2**24, 2**28  # array elements that one tile's graph may hold


def differentiable_kernel(
    net: Network,
    x1: Any,
    x2: Any,
    diagonal: bool,
    kind: str,
    dtype: Any,
    engine: str,
    threads: int | None,
    params: Mapping[str, Any] | None,
) -> torch.Tensor:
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
    plain = with_parameters(net, {path: value.detach().cpu().double().numpy() for path, value in values.items()})
    task, array1, array2 = checked_problem(plain, x1, x2, kind, dtype)

    options = {"dtype": getattr(torch, task.dtype), "device": [*given, *values.values()][0].device}
    images = [_tensor("x", x).to(**options) for x in (x1, x2) if x is not None]
    job = _Job(task, list(values), diagonal, symmetric=x2 is None and not diagonal)
    name = one_of("engine", engine, ENGINES)
    if images[0].device.type != "cpu" and name == "fused":
        raise InputError(f"engine='fused' runs on the CPU, and the images are on {images[0].device}; use engine='auto'")
    known = None
    if images[0].device.type == "cpu" and name != "reference":
        chosen = choose_engine(task, name)
        known = (
            gram_diagonal(chosen, array1, threads) if diagonal else compute_kernel(task, array1, array2, name, threads)
        )
    return _Kernel.apply(job, known, images[0], images[-1], *(value.to(**options) for value in values.values()))


def _tensor(place: str, value: Any) -> torch.Tensor:
    try:
        return value if torch.is_tensor(value) else torch.tensor(np.array(value))
    except (TypeError, ValueError):
        raise InputError(f"{place}: expected a tensor, got {shown(value)}") from None


@dataclass
class _Job:
    task: Task
    paths: list[str]
    diagonal: bool
    symmetric: bool

    def tiles(self, x1: torch.Tensor, x2: torch.Tensor) -> Iterator[Tile]:
        work = ReferenceEngine(self.task).work_per_pair
        if on_cpu := x1.device.type == "cpu":
            require_memory(work * x1.element_size(), "the gradient for one pair of images", SMALLER_IMAGES)
        pairs = max((CPU_TILE_WORK if on_cpu else DEVICE_TILE_WORK) // work, 1)
        if self.diagonal:
            return ((part, part) for part in slices(len(x1), pairs))
        return tiles((len(x1), len(x2)), (math.isqrt(pairs), math.isqrt(pairs)), self.symmetric)

    def block(self, x1: torch.Tensor, x2: torch.Tensor, values: Sequence[torch.Tensor]) -> torch.Tensor:
        fields = {
            path: value if path.endswith("covariance") else value.reshape(()) for path, value in zip(self.paths, values)
        }
        steps = lower(self.task.net.layers, self.task.shape[1:], fields)
        x1, x2 = (x.reshape(*x.shape[:2], -1) for x in (x1, x2))
        variances = variances_of(steps, x1)
        if self.diagonal:
            return paired_kernel(steps, x1, x1, variances, variances, self.task.kind == "ntk")
        return cross_kernel(steps, x1, x2, variances, variances_of(steps, x2), self.task.kind == "ntk")

    def mirrored(self, block: torch.Tensor) -> torch.Tensor:
        return swapped(block, self.task.steps[-1].positions)

    def evaluate(self, x1: torch.Tensor, x2: torch.Tensor, values: Sequence[torch.Tensor]) -> torch.Tensor:
        leading = (len(x1),) if self.diagonal else (len(x1), len(x2))
        result = x1.new_empty((*leading, *self.task.entry_shape))  # not a view, so that users may change it in place
        out = result.view(*leading, self.task.entries)
        for rows, columns in self.tiles(x1, x2):
            block = self.block(x1[rows], x2[columns], values)
            if self.symmetric and rows == columns:
                block = (block + self.mirrored(block)) / 2
            out[(rows, columns)[: len(leading)]] = block
            if self.symmetric:
                out[columns, rows] = self.mirrored(block)
        largest = np.array(out.abs().max().item())
        self.task.check_finite(largest)
        self.task.check_scale(largest)
        return result


def _full_precision(tensor: torch.Tensor) -> torch.autocast:
    """The caller's autocast would round the recursion's matrix products to 16 bits."""
    return torch.autocast(tensor.device.type, enabled=False)


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, job: _Job, known: np.ndarray | None, *inputs: torch.Tensor) -> torch.Tensor:
        ctx.job = job
        ctx.save_for_backward(*inputs)
        if known is not None:
            return torch.from_numpy(known)
        with _full_precision(inputs[0]):
            return job.evaluate(inputs[0], inputs[1], inputs[2:])

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple:
        if torch.is_grad_enabled():
            raise InputError("the kernel has first derivatives only; do not ask for create_graph or a Hessian")
        job, inputs, wanted = ctx.job, ctx.saved_tensors, ctx.needs_input_grad[2:]
        totals = [torch.zeros_like(value) if needed else None for value, needed in zip(inputs, wanted)]
        upstream = upstream.reshape(*upstream.shape[: 1 if job.diagonal else 2], -1)
        for rows, columns in job.tiles(*inputs[:2]):
            weight = upstream[rows] if job.diagonal else upstream[rows, columns]
            if job.symmetric and rows != columns:
                weight = weight + job.mirrored(upstream[columns, rows])
            parts = [rows, columns, *[...] * len(job.paths)]
            leaves = [value[part].detach().requires_grad_(needed) for value, part, needed in zip(inputs, parts, wanted)]
            with torch.enable_grad(), _full_precision(upstream):
                block = job.block(leaves[0], leaves[1], leaves[2:])
                if block.requires_grad:  # into the leaves alone, and not into what an activation closes over
                    block.backward(weight, inputs=[leaf for leaf in leaves if leaf.requires_grad])
            for total, part, leaf in zip(totals, parts, leaves):
                if total is not None and leaf.grad is not None:
                    total[part] += leaf.grad
        if upstream.isfinite().all() and not all(total is None or total.isfinite().all() for total in totals):
            raise InputError(f"the kernel's gradient overflows {job.task.dtype}; bring the images' scale closer to 1")
        return None, None, *totals
