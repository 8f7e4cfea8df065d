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
from widelimit.engines.reference.engine import ReferenceEngine
from widelimit.engines.reference.recursion import cross_kernel, paired_kernel, with_variances
from widelimit.engines.task import Task
from widelimit.errors import InputError, one_of, shown
from widelimit.gram.problem import checked_problem, compute_kernel
from widelimit.gram.tiles import Tile, gram_diagonal, swapped, tiles
from widelimit.model.network import Network, checked_network, steps_of
from widelimit.model.parameters import check_all_are_read, parameter_path, with_parameters
from widelimit.model.shapes import SMALLER_IMAGES
from widelimit.runtime import require_memory, slices

# Array elements that one tile's graph may hold.
CPU_TILE_WORK = 2**24
DEVICE_TILE_WORK = 2**28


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
    numbers = {path: value.detach().cpu().double().numpy() for path, value in values.items()}
    task, array1, array2 = checked_problem(with_parameters(net, numbers), x1, x2, kind, dtype)
    if numbers:
        check_all_are_read(task.net, task.shape[1:], numbers)

    options = {"dtype": getattr(torch, task.dtype), "device": [*given, *values.values()][0].device}
    images = [_tensor("x", x).to(**options) for x in (x1, x2) if x is not None]
    job = _Job(task, list(values), diagonal, symmetric=x2 is None and not diagonal)
    name = one_of("engine", engine, ENGINES)
    on_cpu = images[0].device.type == "cpu"
    if name == "fused" and not on_cpu:
        raise InputError(
            f"`engine='fused'` runs on the CPU, and the images are on {images[0].device}; use `engine='auto'`"
        )
    if name == "reference" or not on_cpu:
        known = None
    elif diagonal:
        known = gram_diagonal(choose_engine(task, name), array1, threads)
    else:
        known = compute_kernel(task, array1, array2, name, threads)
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

    def block(self, tile: Tile, x1: torch.Tensor, x2: torch.Tensor, values: Sequence[torch.Tensor]) -> torch.Tensor:
        """`x1` and `x2` are the tile's own images."""
        fields = {
            path: value if path.endswith("covariance") else value.reshape(()) for path, value in zip(self.paths, values)
        }
        steps = steps_of(self.task.net, self.task.shape[1:], fields)
        ntk = self.task.kind == "ntk"
        left = with_variances(steps, x1.reshape(*x1.shape[:2], -1))
        if self.diagonal:
            return paired_kernel(steps, left, left, same=True, ntk=ntk)
        right = with_variances(steps, x2.reshape(*x2.shape[:2], -1))
        rows, columns = tile
        same = self.symmetric and rows == columns and np.eye(len(x1), dtype=bool)
        return cross_kernel(steps, left, right, same, ntk)

    def mirrored(self, block: torch.Tensor) -> torch.Tensor:
        return swapped(block, self.task.steps[-1].positions)

    def evaluate(self, x1: torch.Tensor, x2: torch.Tensor, values: Sequence[torch.Tensor]) -> torch.Tensor:
        leading = (len(x1),) if self.diagonal else (len(x1), len(x2))
        result = x1.new_empty((*leading, *self.task.entry_shape))  # not a view, so that users may change it in place
        out = result.view(*leading, self.task.entries)
        for rows, columns in self.tiles(x1, x2):
            block = self.block((rows, columns), x1[rows], x2[columns], values)
            if self.symmetric and rows == columns:
                block = (block + self.mirrored(block)) / 2
            out[rows if self.diagonal else (rows, columns)] = block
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
        job = ctx.job
        inputs = ctx.saved_tensors
        wanted = ctx.needs_input_grad[2:]
        totals = [torch.zeros_like(value) if needed else None for value, needed in zip(inputs, wanted)]
        upstream = upstream.reshape(*upstream.shape[: 1 if job.diagonal else 2], -1)
        for rows, columns in job.tiles(*inputs[:2]):
            weight = upstream[rows] if job.diagonal else upstream[rows, columns]
            if job.symmetric and rows != columns:
                weight = weight + job.mirrored(upstream[columns, rows])
            parts = [rows, columns, *(... for _ in job.paths)]
            leaves = [value[part].detach().requires_grad_(needed) for value, part, needed in zip(inputs, parts, wanted)]
            with torch.enable_grad(), _full_precision(upstream):
                block = job.block((rows, columns), leaves[0], leaves[1], leaves[2:])
                if block.requires_grad:  # into the leaves alone, and not into what an activation closes over
                    block.backward(weight, inputs=[leaf for leaf in leaves if leaf.requires_grad])
            for total, part, leaf in zip(totals, parts, leaves):
                if total is not None and leaf.grad is not None:
                    total[part] += leaf.grad
        if upstream.isfinite().all() and not all(total is None or total.isfinite().all() for total in totals):
            raise InputError(f"the kernel's gradient overflows {job.task.dtype}; bring the images' scale closer to 1")
        return None, None, *totals
