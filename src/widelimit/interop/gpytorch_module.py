"""The class behind `gpytorch_kernel`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import gpytorch
import numpy as np
import torch
from torch import Tensor

from widelimit.errors import InputError
from widelimit.gram.kernel import kernel, kernel_diagonal
from widelimit.interop.rows import as_images
from widelimit.model.network import Network
from widelimit.model.parameters import with_parameters


class NetworkKernel(gpytorch.kernels.Kernel):
    def __init__(self, net: Network, input_shape: Sequence[int] | None, kind: str, start: Mapping[str, float]) -> None:
        super().__init__()
        self._start = net
        self._paths = list(start)
        self.input_shape = input_shape
        self.kind = kind
        self.log_values = torch.nn.Parameter(torch.tensor(list(map(math.log, start.values())), dtype=torch.float64))

    @property
    def values(self) -> dict[str, float]:
        return dict(zip(self._paths, self.log_values.exp().tolist()))

    @property
    def net(self) -> Network:
        return with_parameters(self._start, {path: np.array(value) for path, value in self.values.items()})

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, last_dim_is_batch: bool = False, **_: Any) -> Tensor:
        if last_dim_is_batch:
            raise InputError("last_dim_is_batch: a network reads all the features together")
        if x1.ndim > 2 or x2.ndim > 2:
            batch = torch.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
            firsts, seconds = (x.expand(*batch, -1, -1).flatten(0, -3) for x in (x1, x2))
            return torch.stack([self.forward(*pair, diag) for pair in zip(firsts, seconds)]).unflatten(0, batch)
        first, second = (as_images(self._start, x, self.input_shape) for x in (x1, x2))
        options: dict[str, Any] = {"kind": self.kind, "params": dict(zip(self._paths, self.log_values.exp()))}
        # Equal tensors that are two leaves each need a gradient of their own.
        is_symmetric = x1 is x2 or (torch.equal(x1, x2) and not (x1.requires_grad or x2.requires_grad))
        if diag and is_symmetric:
            return kernel_diagonal(self._start, first, **options).flatten()
        matrix = kernel(self._start, first, None if is_symmetric else second, **options).reshape(len(x1), len(x2))
        return matrix.diagonal() if diag else matrix
