"""The class behind `gpytorch_kernel`."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

import gpytorch
import numpy as np
import torch
from torch import Tensor

from widelimit.errors import InputError, shown, whole_number
from widelimit.frontends.gpytorch.batches import needs_gradient, over_batch
from widelimit.kernels.functions import kernel, kernel_diagonal
from widelimit.kernels.task import check_one_output
from widelimit.model.images import check_untraced, shaped_images
from widelimit.model.network import Network, steps_on
from widelimit.model.parameters import with_parameters
from widelimit.support.uncompiled import uncompiled


class GPyTorchKernel(gpytorch.kernels.Kernel):
    def __init__(
        self,
        net: Network,
        input_shape: Sequence[int] | None,
        kind: str,
        start: Mapping[str, float],
        active_dims: Sequence[int] | None,
        batch_shape: Sequence[int],
    ) -> None:
        super().__init__(active_dims=_checked_columns(active_dims), batch_shape=torch.Size(batch_shape))
        self._start = net
        self._paths = list(start)
        self.input_shape = input_shape
        self.kind = kind
        logs = torch.tensor(list(map(math.log, start.values())), dtype=torch.float64)
        self.log_values = torch.nn.Parameter(logs.repeat(*batch_shape, 1))

    @property
    def values(self) -> dict[str, Any]:
        """For a batch of kernels, each is a nested list of its shape."""
        return dict(zip(self._paths, self.log_values.exp().movedim(-1, 0).tolist()))

    @property
    def net(self) -> Network:
        if self.batch_shape:
            raise InputError(f"net: this is a batch of {tuple(self.batch_shape)} kernels; index it, as in kernel[0]")
        return with_parameters(self._start, {path: np.array(value) for path, value in self.values.items()})

    def expand_batch(self, *sizes: Any) -> "GPyTorchKernel":
        return self._independent(super().expand_batch(*sizes))

    def __getitem__(self, index: Any) -> "GPyTorchKernel":
        if not self.batch_shape:
            return self
        chosen = copy.deepcopy(self)
        chosen.log_values.data = self.log_values.data[(*(index if isinstance(index, tuple) else [index]), slice(None))]
        chosen.batch_shape = chosen.log_values.shape[:-1]
        return self._independent(chosen)

    def _independent(self, other: "GPyTorchKernel") -> "GPyTorchKernel":
        """GPyTorch takes `active_dims` for a batch too, and leaves a copy's values as a view that cannot be trained."""
        if other is not self:
            other.active_dims = self.active_dims
            other.log_values.data = other.log_values.data.clone(memory_format=torch.contiguous_format)
        return other

    @uncompiled
    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, last_dim_is_batch: bool = False, **_: Any) -> Tensor:
        if last_dim_is_batch:
            raise InputError("last_dim_is_batch: a network reads all the features together")
        check_untraced("x1", x1)
        return over_batch(self._diagonal if diag else self._matrix, x1, x2, self.log_values[..., None, :])

    def _matrix(self, x1: Tensor, x2: Tensor, logs: Tensor) -> Tensor:
        # Equal tensors that are two leaves each need a gradient of their own.
        is_symmetric = x1 is x2 or (torch.equal(x1, x2) and not (needs_gradient(x1) or needs_gradient(x2)))
        second = None if is_symmetric else self._images(x2)
        return kernel(self._start, self._images(x1), second, **self._options(logs)).reshape(len(x1), len(x2))

    def _diagonal(self, x1: Tensor, x2: Tensor, logs: Tensor) -> Tensor:
        if not torch.equal(x1, x2):
            return torch.cat([self._matrix(first[None], second[None], logs)[0] for first, second in zip(x1, x2)])
        # The kernel is symmetric, so each argument has half of the diagonal's gradient.
        return kernel_diagonal(self._start, self._images(x1 + (x2 - x1) / 2), **self._options(logs)).flatten()

    def _images(self, rows: Tensor) -> Tensor:
        images = shaped_images("X", rows, self.input_shape)
        check_one_output(steps_on(self._start, tuple(images.shape[1:])))
        return images

    def _options(self, logs: Tensor) -> dict[str, Any]:
        return {"kind": self.kind, "params": dict(zip(self._paths, logs[0].exp()))}


def _checked_columns(active_dims: Any) -> list[int] | None:
    if active_dims is None:
        return None
    if np.ndim(active_dims) != 1 or not len(active_dims):
        raise InputError(f"active_dims: expected a list of columns, such as [0, 2], got {shown(active_dims)}")
    columns = active_dims.tolist() if hasattr(active_dims, "tolist") else active_dims
    return [whole_number("active_dims", column, least=0) for column in columns]
