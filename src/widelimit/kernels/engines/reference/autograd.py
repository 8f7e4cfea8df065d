"""The reference recursion on tensors, on any device. The backward pass computes each tile again, with a graph."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from widelimit.kernels.engines.base import KernelGradients, Wanted
from widelimit.kernels.engines.reference.costs import work_per_pair
from widelimit.kernels.engines.reference.quadrature import check_quadrature
from widelimit.kernels.engines.reference.recursion import Batch, cross_kernel, paired_kernel, with_own
from widelimit.kernels.engines.tiles import Tile, swapped, tiles
from widelimit.kernels.task import Task
from widelimit.model.network import steps_of
from widelimit.model.nonlinearity import by_quadrature
from widelimit.model.parameters import parameter_values
from widelimit.model.shapes import SMALLER_IMAGES
from widelimit.model.steps import Activate, Steps, walk
from widelimit.support.memory import require_memory
from widelimit.support.progress import progress_counter
from widelimit.support.threads import slices

# Array elements that one tile's graph may hold.
CPU_TILE_WORK = 2**24
DEVICE_TILE_WORK = 2**28


@dataclass
class Recursion:
    task: Task
    paths: list[str]  # of the params
    diagonal: bool
    symmetric: bool

    def tiles(self, x1: torch.Tensor, x2: torch.Tensor) -> list[Tile]:
        work = work_per_pair(self.task) * (4 if self.task.invariance else 1)
        if on_cpu := x1.device.type == "cpu":
            require_memory(work * x1.element_size(), "the gradient for one pair of images", SMALLER_IMAGES)
        pairs = max((CPU_TILE_WORK if on_cpu else DEVICE_TILE_WORK) // work, 1)
        if self.diagonal:
            return [(part, part) for part in slices(len(x1), pairs)]
        return list(tiles((len(x1), len(x2)), (math.isqrt(pairs), math.isqrt(pairs)), self.symmetric))

    def steps(self, values: Sequence[torch.Tensor]) -> Steps:
        fields = {
            path: value if path.endswith("covariance") else value.reshape(()) for path, value in zip(self.paths, values)
        }
        return steps_of(self.task.net, self.task.shape[1:], fields)

    def block(self, tile: Tile, x1: torch.Tensor, x2: torch.Tensor, values: Sequence[torch.Tensor]) -> torch.Tensor:
        """`x1` and `x2` are the tile's own images."""
        steps = self.steps(values)
        rows, columns = tile
        lefts = self._views(steps, x1)
        rights = lefts if self.diagonal else self._views(steps, x2)
        same = self.diagonal or (self.symmetric and rows == columns and np.eye(len(x1), dtype=bool))
        kernel = paired_kernel if self.diagonal else cross_kernel
        first, *others = (
            kernel(steps, left, right, left_view == right_view and same, self.task.kinds)
            for left_view, left in enumerate(lefts)
            for right_view, right in enumerate(rights)
        )
        return sum(others, start=first) / (len(others) + 1)

    def _views(self, steps: Steps, x: torch.Tensor) -> list[Batch]:
        """The images, and their flips if the kernel is a mean over those."""
        views = [x, x.flip(-1)] if self.task.invariance else [x]
        return [with_own(steps, view.reshape(*view.shape[:2], -1)) for view in views]

    def mirrored(self, block: torch.Tensor) -> torch.Tensor:
        return swapped(block, self.task.steps[-1].positions)

    def _check_quadrature(self, x: torch.Tensor) -> None:
        steps = self.task.steps
        activations = (step.activation for step in walk(steps) if isinstance(step, Activate))
        if not any(by_quadrature(each, name) for each in activations for name in ("moment", "slope_moment")):
            return
        parts = (part for part, _ in replace(self, diagonal=True).tiles(x, x))
        with _full_precision(x):
            found = [view.own for part in parts for view in self._views(steps, x[part])]
        largest = {step: torch.stack([each[step].max() for each in found]).max().item() for step in found[0]}
        self.task.check_finite(list(largest.values()))
        check_quadrature(self.task, largest)

    def evaluate(self, x1: torch.Tensor, x2: torch.Tensor, values: Sequence[torch.Tensor]) -> torch.Tensor:
        for x in (x1,) if self.diagonal or self.symmetric else (x1, x2):
            self._check_quadrature(x)
        leading = (len(x1),) if self.diagonal else (len(x1), len(x2))
        result = x1.new_empty((*leading, *self.task.entry_shape))  # not a view, so that users may change it in place
        out = result.view(*leading, self.task.entries)
        for rows, columns in _counted("kernel", self.tiles(x1, x2)):
            with _full_precision(x1):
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

    def backward(
        self, upstream: torch.Tensor, inputs: Sequence[torch.Tensor], wanted: Sequence[bool]
    ) -> list[torch.Tensor | None]:
        totals = [torch.zeros_like(value) if needed else None for value, needed in zip(inputs, wanted)]
        upstream = upstream.reshape(*upstream.shape[: 1 if self.diagonal else 2], -1)
        for rows, columns in _counted("gradient", self.tiles(*inputs[:2])):
            weight = upstream[rows] if self.diagonal else upstream[rows, columns]
            if self.symmetric and rows != columns:
                weight = weight + self.mirrored(upstream[columns, rows])
            parts = [rows, columns, *(... for _ in self.paths)]
            leaves = [value[part].detach().requires_grad_(needed) for value, part, needed in zip(inputs, parts, wanted)]
            with torch.enable_grad(), _full_precision(upstream):
                block = self.block((rows, columns), leaves[0], leaves[1], leaves[2:])
                if block.requires_grad:  # into the leaves alone, and not into what an activation closes over
                    block.backward(weight, inputs=[leaf for leaf in leaves if leaf.requires_grad])
            for total, part, leaf in zip(totals, parts, leaves):
                if total is not None and leaf.grad is not None:
                    total[part] += leaf.grad
        return totals


def pull_back_arrays(
    task: Task, x1: np.ndarray, x2: np.ndarray | None, cotangent: np.ndarray, wanted: Wanted
) -> KernelGradients:
    """`cotangent` is (n1, n2, entries), or for the diagonal (n1, entries)."""
    diagonal = cotangent.ndim == 2
    fields = [parameter_values(task.net)[path] for path in wanted.fields]
    arrays = cotangent, x1, x1 if x2 is None else x2, *fields
    upstream, *inputs = (torch.from_numpy(np.array(each, task.dtype)) for each in arrays)
    recursion = Recursion(task, list(wanted.fields), diagonal, symmetric=x2 is None and not diagonal)
    found: Any = recursion.backward(upstream, inputs, [True] * len(inputs))
    of_x1, of_x2, *of_fields = (each.numpy()[()] for each in found)
    by_path = dict(zip(wanted.fields, of_fields))
    return KernelGradients(of_x1 + of_x2, None, by_path) if x2 is None else KernelGradients(of_x1, of_x2, by_path)


def _counted(name: str, jobs: list[Tile]) -> Iterator[Tile]:
    advance = progress_counter(name, len(jobs))
    for job in jobs:
        yield job
        advance(1)


def _full_precision(tensor: torch.Tensor) -> torch.autocast:
    """The caller's autocast would round the recursion's matrix products to 16 bits."""
    return torch.autocast(tensor.device.type, enabled=False)
