"""The kernel as users call it: each function checks its arguments, and asks an `ExactKernel`."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from array_api_compat import is_jax_array, is_torch_array

from widelimit.errors import InputError, optional_package, shown
from widelimit.kernels.exact import ExactKernel
from widelimit.kernels.task import Kind, by_kind, checked_kinds, one_kind
from widelimit.model.arrays import Array
from widelimit.model.correlations import Correlation
from widelimit.model.images import check_no_gradient, checked_for_jax, checked_images
from widelimit.model.network import Network, checked_network
from widelimit.model.parameters import by_full_path
from widelimit.support.disk import PathLike
from widelimit.support.memory import TooLarge
from widelimit.support.progress import showing
from widelimit.support.uncompiled import uncompiled

if TYPE_CHECKING:
    from widelimit.kernels.store.reading import StoredGram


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
    progress: bool | None = None,
) -> Array:
    """The exact kernel of the infinitely wide network, between every image of `x1` and every image of `x2`.

    Given PyTorch tensors, it returns one on their device, which is differentiable in the images and in `params`.
    Given JAX's arrays, it returns one too, and works under `jit`, `vmap`, `grad` and the other transformations.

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
        progress: True shows it, and False hides it. By default, long work shows it in a terminal or a notebook.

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
    with showing(progress):
        return _values(ExactKernel(net, kind, dtype, engine, threads, invariance), x1, x2, False, dtype, params)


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
    progress: bool | None = None,
) -> Array:
    """The kernel of each image with itself, in time that is linear in their number. It takes tensors as `kernel` does.

    Args:
        net: The network.
        x: Images, `(n, channels, *spatial)`.
        kind: "nngp", "ntk", or `("nngp", "ntk")` for both as a named pair.
        dtype: "float64" or "float32". By default float64, or that of the tensors (16 bits become float32).
        engine: As for `kernel`.
        threads: By default, all cores.
        invariance: As for `kernel`.
        params: Tensors in the place of the network's fields, such as `{"layers[0].weight_var": t}`.
        progress: True shows it, and False hides it. By default, long work shows it in a terminal or a notebook.

    Returns:
        An array `(n,)`, or `(n, *spatial, *spatial)` where the network's output keeps positions.

    >>> import widelimit as wl
    >>> wl.kernel_diagonal(wl.Network(wl.Dense(weight_var=2.0), wl.ReLU(), wl.Dense()), [[1.0], [3.0]]).round(4)
    array([1., 9.])
    """
    with showing(progress):
        return _values(ExactKernel(net, kind, dtype, engine, threads, invariance), x, None, True, dtype, params)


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
    progress: bool | None = None,
) -> Array:
    """The kernel for each of several correlations in the last layer, from one pass of the network.

    Args:
        net: A network that ends in a `Dense` whose input has positions.
        x1: Images, `(n1, channels, *spatial)`. They are never rescaled.
        x2: Images of the same shape, `(n2, channels, *spatial)`. By default `x1`, at half the work.
        readouts: The correlations that take the place of the last layer's in turn.
        kind: "nngp", "ntk", or `("nngp", "ntk")` for both as a named pair.
        dtype: "float64", the default, or "float32".
        engine: As for `kernel`.
        threads: By default, all cores.
        invariance: As for `kernel`.
        progress: True shows it, and False hides it. By default, long work shows it in a terminal or a notebook.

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
    chosen = ExactKernel(net, kind, dtype, engine, threads, invariance, readouts)
    with showing(progress):
        return by_kind(checked_kinds(kind), chosen.matrix(*checked_sets(net, x1, x2)), axis=2)


def store_gram(
    path: PathLike,
    net: Network,
    x1: Array,
    x2: Array | None = None,
    *,
    kind: str = "nngp",
    dtype: Any = None,
    engine: str = "auto",
    threads: int | None = None,
    invariance: str | None = None,
    readouts: Sequence[Correlation] = (),
    tile: int | None = None,
    client: Any = None,
    progress: bool | None = None,
) -> "StoredGram":
    """Compute a kernel into a Zarr store on disk. Calling it again resumes from the tiles that are finished.

    Args:
        path: The store's folder. One that holds another kernel is refused, and left as it is.
        net: The network.
        x1: Images, `(n1, channels, *spatial)`. They are never rescaled.
        x2: Images of the same shape, `(n2, channels, *spatial)`. By default `x1`, at half the work.
        kind: "nngp" for the covariance of the outputs, or "ntk" for the neural tangent kernel.
        dtype: "float64", the default, or "float32".
        engine: As for `kernel`.
        threads: By default, all cores.
        invariance: As for `kernel`.
        readouts: Correlations, to store what `readout_kernels` gives.
        tile: The side of a new store's tiles. By default, some seconds of work.
        client: A `distributed.Client`, on whose workers the tiles then run.
        progress: True shows it, and False hides it. By default, long work shows it in a terminal or a notebook.

    Returns:
        The open store, a `StoredGram` of the shape that `kernel` or `readout_kernels` gives.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.store_gram("digits.zarr", wl.preset("digits"), np.ones((5, 1, 8, 8))).shape
    (5, 5)
    """
    chosen = ExactKernel(net, one_kind(kind), dtype, engine, threads, invariance, readouts)
    with showing(progress):
        return chosen.store(path, *checked_sets(net, x1, x2), client, tile)


def checked_sets(net: Network, x1: Array, x2: Array | None, check: Callable = checked_images) -> tuple[Array, Array]:
    check_layout = checked_network(net).input_shape is None  # or else the network has stated it
    if isinstance(x2, str):
        raise InputError(f"x2: expected images, got {shown(x2)}; options go by name, as in kind='ntk'")
    x1 = check("x" if x2 is None else "x1", x1, check_layout=check_layout)
    if x2 is None:
        return x1, None
    x2 = check("x2", x2, check_layout=check_layout)
    if x1.shape[1:] != x2.shape[1:]:
        raise InputError(
            f"x2: its images have shape {x2.shape[1:]}, and those of x1 {x1.shape[1:]}; they must agree, so resize "
            "them, or pad them and use a Mask"
        )
    return x1, x2


def _matrix(chosen: ExactKernel, x1: np.ndarray, x2: np.ndarray | None) -> np.ndarray:
    try:
        return chosen.matrix(x1, x2)
    except TooLarge:
        from widelimit.kernels.features.forecast import Workload  # which an exact kernel need not load

        with Workload(chosen, x1.shape[1:], len(x1) + (0 if x2 is None else len(x2))).advising("Features with "):
            raise


def _values(chosen: ExactKernel, x1: Any, x2: Any, diagonal: bool, dtype: Any, params: Mapping[str, Any] | None) -> Any:
    """`dtype` is the caller's own, as without one tensors keep theirs."""
    params = by_full_path(chosen.net, params)
    if any(map(is_jax_array, [x1, x2, *params.values()])):
        from widelimit.kernels.jax_arrays import jax_kernel

        sets = [x for x in checked_sets(chosen.net, x1, x2, checked_for_jax) if x is not None]
        values = jax_kernel(chosen, sets, diagonal, dtype, params)
    elif params or is_torch_array(x1) or is_torch_array(x2):
        optional_package("torch", "torch", "params")
        from widelimit.kernels.tensors import differentiable

        values = differentiable(chosen, (x1, x2), checked_sets(chosen.net, x1, x2), diagonal, dtype, params)
    else:
        x1, x2 = checked_sets(chosen.net, x1, x2)
        values = chosen.diagonal(x1) if diagonal else _matrix(chosen, x1, x2)
    return by_kind(checked_kinds(chosen.kind), values, axis=1 if diagonal else 2)
