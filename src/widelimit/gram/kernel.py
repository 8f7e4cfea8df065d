"""The kernel of an infinitely wide network."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from array_api_compat import is_torch_array

from widelimit.engines.choice import choose_engine
from widelimit.errors import InputError
from widelimit.gram.problem import checked_problem, compute_kernel
from widelimit.gram.tiles import gram_diagonal
from widelimit.model.arrays import Array
from widelimit.model.correlations import Correlation
from widelimit.model.network import Network
from widelimit.runtime import optional_package


def kernel(
    net: Network,
    x1: Array,
    x2: Array | None = None,
    *,
    kind: str = "nngp",
    dtype: Any = None,
    engine: str = "auto",
    threads: int | None = None,
    params: Mapping[str, Array] | None = None,
) -> Array:
    """The covariance (`kind="nngp"`) or the tangent kernel (`"ntk"`) of the infinite network's outputs.

    Images are (n, channels, *spatial), and are never rescaled. The result is (n1, n2), or
    (n1, n2, *spatial, *spatial) where the output keeps positions. NumPy input is computed in float64 unless `dtype`
    says float32. PyTorch input keeps its device and its dtype (16 bits become float32), and the result is
    differentiable in the images and in `params`: tensors that override fields, such as
    `{"layers[0].weight_var": t}`.

    >>> from widelimit import Dense, Network, ReLU
    >>> kernel(Network(Dense(weight_var=2.0), ReLU(), Dense()), [[1.0, 1.0], [1.0, -1.0]]).round(4)
    array([[1.    , 0.3183],
           [0.3183, 1.    ]])
    """
    if params or is_torch_array(x1) or is_torch_array(x2):
        return _differentiable(net, x1, x2, False, kind, dtype, engine, threads, params)
    task, x1, x2 = checked_problem(net, x1, x2, kind, dtype)
    return compute_kernel(task, x1, x2, engine, threads)


def kernel_diagonal(
    net: Network,
    x: Array,
    *,
    kind: str = "nngp",
    dtype: Any = None,
    engine: str = "auto",
    threads: int | None = None,
    params: Mapping[str, Array] | None = None,
) -> Array:
    """k(x, x) for each image alone: shape (n,), or (n, *spatial, *spatial). The options are those of `kernel`."""
    if params or is_torch_array(x):
        return _differentiable(net, x, None, True, kind, dtype, engine, threads, params)
    task, x, _ = checked_problem(net, x, None, kind, dtype)
    return gram_diagonal(choose_engine(task, engine), x, threads)


def readout_kernels(
    net: Network,
    x1: Array,
    x2: Array | None = None,
    *,
    readouts: Sequence[Correlation],
    kind: str = "nngp",
    dtype: Any = None,
    engine: str = "auto",
    threads: int | None = None,
) -> np.ndarray:
    """The kernel for each correlation of the last layer, from one pass of the network: shape (n1, n2, readouts)."""
    if not len(readouts):
        raise InputError("readouts: expected at least one correlation, such as [Independent(), Matern(4.0)]")
    task, x1, x2 = checked_problem(net, x1, x2, kind, dtype, readouts)
    return compute_kernel(task, x1, x2, engine, threads)


def _differentiable(*arguments: Any) -> Array:
    optional_package("torch", "torch", "params")
    from widelimit.gram.gradients import differentiable_kernel

    return differentiable_kernel(*arguments)
