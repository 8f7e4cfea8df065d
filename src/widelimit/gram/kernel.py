"""The kernel of an infinitely wide network."""

from collections.abc import Mapping, Sequence
from typing import Any

from array_api_compat import is_torch_array

from widelimit.errors import InputError
from widelimit.gram.kinds import by_kind
from widelimit.gram.problem import Kind, checked_problem, compute_kernel, engine_for_job
from widelimit.gram.tiles import gram_diagonal
from widelimit.gram.uncompiled import uncompiled
from widelimit.model.arrays import Array
from widelimit.model.correlations import Correlation
from widelimit.model.images import check_no_gradient
from widelimit.model.network import Network
from widelimit.runtime import optional_package


@uncompiled
def kernel(
    net: Network,
    x1: Array,
    x2: Array | None = None,
    *,
    kind: Kind = "nngp",
    dtype: Any = None,
    engine: str = "auto",
    threads: int | None = None,
    invariance: str | None = None,
    params: Mapping[str, Array] | None = None,
) -> Array:
    """The exact kernel of the infinitely wide network, between every image of `x1` and every image of `x2`.

    Given PyTorch tensors, it returns one on their device, which is differentiable in the images and in `params`.

    Args:
        net: The network.
        x1: Images, `(n1, channels, *spatial)`. They are never rescaled.
        x2: Images of the same shape, `(n2, channels, *spatial)`. By default `x1`, at half the work.
        kind: "nngp" for the covariance of the outputs, or "ntk" for the neural tangent kernel. `("nngp", "ntk")` gives
            both from one pass, as a named pair.
        dtype: "float64" or "float32". By default float64, or that of the tensors (16 bits become float32).
        engine: "auto", "fused" or "reference". The first takes the fused engine wherever it applies.
        threads: By default, all cores.
        invariance: "flip" for the network's mean over an image and its mirror image along the last axis.
        params: Tensors in the place of the network's fields, such as `{"layers[0].weight_var": t}`.

    Returns:
        An array `(n1, n2)`, or `(n1, n2, *spatial, *spatial)` where the network's output keeps positions.

    >>> import widelimit as wl
    >>> net = wl.Network(wl.Dense(weight_var=2.0), wl.ReLU(), wl.Dense())
    >>> wl.kernel(net, [[1.0, 1.0], [1.0, -1.0]]).round(4)
    array([[1.    , 0.3183],
           [0.3183, 1.    ]])
    >>> wl.kernel(net, [[1.0, 1.0]], kind=("nngp", "ntk"))
    Kernels(nngp=array([[1.]]), ntk=array([[2.]]))
    """
    if params or is_torch_array(x1) or is_torch_array(x2):
        return _differentiable(net, x1, x2, False, kind, dtype, engine, threads, params, invariance=invariance)
    task, x1, x2 = checked_problem(net, x1, x2, kind, dtype, invariance=invariance)
    return by_kind(task, compute_kernel(engine_for_job(task, engine, x1, x2, threads), x1, x2, threads), axis=2)


@uncompiled
def kernel_diagonal(
    net: Network,
    x: Array,
    *,
    kind: Kind = "nngp",
    dtype: Any = None,
    engine: str = "auto",
    threads: int | None = None,
    invariance: str | None = None,
    params: Mapping[str, Array] | None = None,
) -> Array:
    """The kernel of each image with itself, in time that is linear in their number. It takes tensors as `kernel` does.

    Args:
        net: The network.
        x: Images, `(n, channels, *spatial)`.
        kind: "nngp" for the covariance of the outputs, or "ntk" for the neural tangent kernel. `("nngp", "ntk")` gives
            both from one pass, as a named pair.
        dtype: "float64" or "float32". By default float64, or that of the tensors (16 bits become float32).
        engine: "auto", "fused" or "reference". The first takes the fused engine wherever it applies.
        threads: By default, all cores.
        invariance: "flip" for the network's mean over an image and its mirror image along the last axis.
        params: Tensors in the place of the network's fields, such as `{"layers[0].weight_var": t}`.

    Returns:
        An array `(n,)`, or `(n, *spatial, *spatial)` where the network's output keeps positions.

    >>> import widelimit as wl
    >>> wl.kernel_diagonal(wl.Network(wl.Dense(weight_var=2.0), wl.ReLU(), wl.Dense()), [[1.0], [3.0]]).round(4)
    array([1., 9.])
    """
    if params or is_torch_array(x):
        return _differentiable(net, x, None, True, kind, dtype, engine, threads, params, invariance=invariance)
    task, x, _ = checked_problem(net, x, None, kind, dtype, invariance=invariance)
    chosen = engine_for_job(task, engine, x, None, threads, diagonal=True)
    return by_kind(task, gram_diagonal(chosen, x, threads), axis=1)


@uncompiled
def readout_kernels(
    net: Network,
    x1: Array,
    x2: Array | None = None,
    *,
    readouts: Sequence[Correlation],
    kind: Kind = "nngp",
    dtype: Any = None,
    engine: str = "auto",
    threads: int | None = None,
    invariance: str | None = None,
) -> Array:
    """The kernel for each of several correlations in the last layer, from one pass of the network.

    Args:
        net: A network that ends in a `Dense` whose input has positions.
        x1: Images, `(n1, channels, *spatial)`. They are never rescaled.
        x2: Images of the same shape, `(n2, channels, *spatial)`. By default `x1`, at half the work.
        readouts: The correlations that take the place of the last layer's in turn.
        kind: "nngp" for the covariance of the outputs, or "ntk" for the neural tangent kernel. `("nngp", "ntk")` gives
            both from one pass, as a named pair.
        dtype: "float64", the default, or "float32".
        engine: "auto", "fused" or "reference". The first takes the fused engine wherever it applies.
        threads: By default, all cores.
        invariance: "flip" for the network's mean over an image and its mirror image along the last axis.

    Returns:
        An array `(n1, n2, len(readouts))`.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> readouts = [wl.Independent(), wl.Matern(2.0), wl.MeanPool()]
    >>> wl.readout_kernels(wl.preset("digits"), np.ones((5, 1, 8, 8)), readouts=readouts).shape
    (5, 5, 3)
    """
    if not len(readouts):
        raise InputError("readouts: expected at least one correlation, such as [Independent(), Matern(4.0)]")
    for name, x in (("x1", x1), ("x2", x2)):
        check_no_gradient(name, x, "call kernel with each net.with_readout(correlation)")
    task, x1, x2 = checked_problem(net, x1, x2, kind, dtype, readouts, invariance=invariance)
    return by_kind(task, compute_kernel(engine_for_job(task, engine, x1, x2, threads), x1, x2, threads), axis=2)


def _differentiable(*arguments: Any, invariance: str | None) -> Array:
    if invariance is not None:
        raise InputError(
            "invariance: it takes NumPy arrays, and no tensors or `params`; for a gradient, average the four kernels "
            "between the images and their x.flip(-1)"
        )
    optional_package("torch", "torch", "params")
    from widelimit.gram.gradients import differentiable_kernel

    return differentiable_kernel(*arguments)
