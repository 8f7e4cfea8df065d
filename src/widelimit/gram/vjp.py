"""The kernel's gradient for NumPy users."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from widelimit.engines.task import Task
from widelimit.errors import InputError, shown
from widelimit.gram.doubts import check_bias_at_zero
from widelimit.gram.problem import Kind, checked_problem, engine_for_images
from widelimit.gram.uncompiled import uncompiled
from widelimit.model.arrays import Array
from widelimit.model.images import check_untraced
from widelimit.model.layers.base import named_layers
from widelimit.model.network import Network
from widelimit.model.parameters import layer_of, parameter_path, parameter_values
from widelimit.model.prior import Explicit
from widelimit.model.record import is_built_in
from widelimit.model.steps import Convolve, random_steps
from widelimit.runtime import optional_package

IMAGINARY_STEP = 1e-20


@dataclass(frozen=True, repr=False)
class KernelGradients:
    """The gradient of a kernel's weighted sum, as `kernel_vjp` gives it.

    Attributes:
        x1: In the first images, of their shape. Without `x2`, it counts them as rows and as columns.
        x2: In the second images, or None.
        params: In each field that was asked for, by the same key: a number, or for a `covariance` a matrix.
    """

    x1: np.ndarray
    x2: np.ndarray | None
    params: dict[str, Any]

    def __repr__(self) -> str:
        second = None if self.x2 is None else f"<{self.x2.shape}>"
        return f"KernelGradients(x1=<{self.x1.shape}>, x2={second}, params=<{len(self.params)}>)"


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
    threads: int | None = None,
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
        threads: By default, all cores. The result does not depend on it.

    Returns:
        A `KernelGradients`, with `.x1`, `.x2` and `.params`.

    >>> import widelimit as wl
    >>> net = wl.Network(wl.Dense(weight_var=2.0), wl.ReLU(), wl.Dense())  # k(x, x) = weight_var x^2 / 2
    >>> found = wl.kernel_vjp(net, [[3.0]], cotangent=[[1.0]], params=["layers[0].weight_var"])
    >>> found.x1.round(6), round(found.params["layers[0].weight_var"], 6)
    (array([[6.]]), 4.5)
    """
    from widelimit.gram.pullback import pull_back, pull_back_diagonal  # which loads Numba

    if diagonal and x2 is not None:
        raise InputError("x2: the diagonal is each image of x1 with itself; leave x2 out")
    task, x1, x2 = checked_problem(net, x1, x2, kind, dtype)
    paths = _paths(net, () if params is None else params)
    leading = (len(x1),) if diagonal else (len(x1), len(x1 if x2 is None else x2))
    seeds = _checked_cotangent(task, cotangent, leading)
    engine = engine_for_images(task, "auto", x1, x2)
    if engine.name != "fused" or not all(_is_built_in_field(net, path) for path in paths.values()):
        cause = "a field of your own class" if engine.name == "fused" else engine.reason
        optional_package("torch", "torch", f"this gradient ({cause})")
        from widelimit.gram.gradients import vjp_by_autograd

        return KernelGradients(*vjp_by_autograd(task, x1, x2, seeds, paths, diagonal, threads))

    check_bias_at_zero(task.steps, paths.values(), x1, x2)
    steps = {step.path: step for step in random_steps(engine.task.steps)}
    differentiated = {steps[layer_of(path)] for path in paths.values()}
    if diagonal:
        of_x1, of_x2, of_steps = pull_back_diagonal(engine, x1, seeds, differentiated, threads)
    else:
        of_x1, of_x2, of_steps = pull_back(engine, x1, x2, seeds, differentiated, threads)
    by_key = {}
    for key, path in paths.items():
        step = steps[layer_of(path)]
        by_key[key] = _in_field(path, step, *of_steps[step])
    with np.errstate(over="ignore"):
        images = [each.astype(task.dtype, copy=False) for each in (of_x1, of_x2) if each is not None]
    for each in (*images, *by_key.values()):
        task.check_gradient(each)
    return KernelGradients(images[0], None if x2 is None else images[1], by_key)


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


def _is_built_in_field(net: Network, path: str) -> bool:
    layer: Any = dict(named_layers(net.layers))[layer_of(path)]
    return is_built_in(layer) and (".correlation." not in path or is_built_in(layer.correlation))


def _in_field(path: str, step: Convolve, of_entries: np.ndarray, of_bias: np.ndarray) -> Any:
    """From the adjoints of Sigma's entries and of the bias, to that of one field."""
    prior = step.prior
    if path.endswith("bias_var"):
        return float(of_bias)
    if isinstance(prior, Explicit):
        matrix = of_entries.reshape(prior.covariance.shape)
        return (matrix + matrix.T) / 2
    if path.endswith("weight_var"):
        return float(of_entries @ dataclasses.replace(prior, weight_var=1.0).entries(of_entries))
    # A step along the imaginary axis gives a slope with no difference of near numbers, so it is exact.
    step_size = IMAGINARY_STEP * prior.lengthscale
    moved = dataclasses.replace(prior, lengthscale=np.complex128(prior.lengthscale, step_size))
    return float(of_entries @ moved.entries(np.empty(0, complex)).imag / step_size)
