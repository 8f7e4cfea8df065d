"""The kernel's gradient for NumPy users."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from widelimit.errors import InputError, shown
from widelimit.kernels.engines.base import KernelGradients
from widelimit.kernels.exact import ExactKernel
from widelimit.kernels.functions import checked_sets
from widelimit.kernels.task import Kind, Task
from widelimit.model.arrays import Array
from widelimit.model.images import check_untraced
from widelimit.model.network import Network
from widelimit.model.parameters import check_all_are_read, parameter_path, parameter_values
from widelimit.support.progress import showing
from widelimit.support.uncompiled import uncompiled


@uncompiled
def kernel_vjp(
    net: Network,
    x1: Array,
    x2: Array | None = None,
    *,
    cotangent: Array,
    params: Iterable[str] | str | None = (),
    diagonal: bool = False,
    kind: Kind = "nngp",
    dtype: Any = None,
    engine: str = "auto",
    threads: int | None = None,
    invariance: str | None = None,
    progress: bool | None = None,
) -> KernelGradients:
    """The gradient of `(cotangent * kernel(net, x1, x2)).sum()`, which is the kernel's vector-Jacobian product.

    With the gradient of a loss in the kernel's entries as `cotangent`, it gives that loss's gradient. It needs no
    PyTorch, unless the job falls to the reference engine or `params` names a field of a class of your own.

    Args:
        net: The network.
        x1: Images, `(n1, channels, *spatial)`.
        x2: Images of the same shape, `(n2, channels, *spatial)`. By default `x1`, at half the work.
        cotangent: An array of the kernel's shape; for both kinds, a pair of them, by name or in the order of `kind`.
        params: Fields to differentiate in, such as `["layers[0].weight_var"]`, or "all".
        diagonal: Whether it is the gradient of `kernel_diagonal(net, x1)` instead.
        kind: "nngp", "ntk" or `("nngp", "ntk")`.
        dtype: "float64", the default, or "float32".
        engine: As for `kernel`.
        threads: By default, all cores. The result does not depend on it.
        invariance: As for `kernel`.
        progress: True shows it, and False hides it. By default, long work shows it in a terminal or a notebook.

    Returns:
        A `KernelGradients`, with `.x1`, `.x2` and `.params`.

    >>> import widelimit as wl
    >>> net = wl.Network(wl.Dense(weight_var=2.0), wl.ReLU(), wl.Dense())  # k(x, x) = weight_var x^2 / 2
    >>> found = wl.kernel_vjp(net, [[3.0]], cotangent=[[1.0]], params=["layers[0].weight_var"])
    >>> found.x1.round(6), round(found.params["layers[0].weight_var"], 6)
    (array([[6.]]), 4.5)
    """
    if diagonal and x2 is not None:
        raise InputError("x2: the diagonal is each image of x1 with itself; leave x2 out")
    kernel = ExactKernel(net, kind, dtype, engine, threads, invariance)
    x1, x2 = checked_sets(net, x1, x2)
    task = kernel.task(x1.shape[1:])
    paths = _paths(net, () if params is None else params)
    fields = list(dict.fromkeys(paths.values()))
    if fields and not task.is_built_in:
        check_all_are_read(net, task.shape[1:], {path: parameter_values(net)[path] for path in fields})
    leading = (len(x1),) if diagonal else (len(x1), len(x1 if x2 is None else x2))
    with showing(progress):
        found = kernel.vjp(x1, x2, _checked_cotangent(task, cotangent, leading), fields, diagonal)
    return KernelGradients(found.x1, found.x2, {key: found.params[path] for key, path in paths.items()})


def _paths(net: Network, params: Iterable[str] | str) -> dict[str, str]:
    """Each of the caller's keys, with the field that it names."""
    if isinstance(params, Mapping) or not isinstance(params, Iterable):
        raise InputError(
            f"params: expected a list of fields such as ['layers[0].weight_var'], or 'all', got {shown(params)}; "
            "their values are those of the network"
        )
    known = parameter_values(net)
    if isinstance(params, str):
        params = known if params == "all" else [params]
    return {key: key if key in known else parameter_path(net, key) for key in map(str, params)}


def _checked_cotangent(task: Task, cotangent: Array, leading: tuple[int, ...]) -> np.ndarray:
    """In the shape of the task's matrix."""
    check_untraced("cotangent", cotangent)
    kinds = task.entry_shape[:1] if task.both_kinds else ()
    shape = (*kinds, *leading, *task.entry_shape[len(kinds) :])
    if kinds and set(getattr(cotangent, "_fields", ())) == set(task.both_kinds):
        cotangent = [getattr(cotangent, kind) for kind in task.both_kinds]
    try:
        values = np.asarray(cotangent)
    except (TypeError, ValueError, RuntimeError):
        values = np.array(None)
    if values.dtype.kind not in "biuf" or values.shape != shape:
        got = f"shape {values.shape}" if values.dtype.kind in "biuf" else shown(cotangent)
        raise InputError(f"cotangent: expected real numbers of the kernel's shape, {shape}, got {got}")
    if not np.isfinite(values).all():
        raise InputError("cotangent: it holds NaN or infinity; every entry must be finite")
    values = values if values.dtype.kind == "f" else values.astype(float)
    return np.moveaxis(values, 0, len(leading)) if kinds else values
