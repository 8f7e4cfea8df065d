"""Predictions of infinitely wide networks, in closed form.

The loss is half the mean squared error over all targets, and the time `t` counts steps at the `learning_rate`.
A `t` of None is infinity. `diag_reg` is added to the training kernel's diagonal, times that diagonal's mean unless
`diag_reg_absolute_scale`. `trace_axes` are the axes of the targets that the kernels lack.
"""

import functools
import importlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from widelimit.errors import InputError, optional_package, whole_number
from widelimit.gp.dynamics import Dynamics
from widelimit.kernels.task import KINDS
from widelimit.model.arrays import Array, is_traced, jax_defaults, namespace
from widelimit.neural_tangents.arguments import as_asked, as_floats, jax_precision, ready, wanted_names
from widelimit.neural_tangents.matrices import TargetMatrix, as_matrix, checked_number, part_of, times_of

_IN_JAX = ("ODEState", "gradient_descent")
__all__ = ["Gaussian", "gp_inference", "gradient_descent_mse", "gradient_descent_mse_ensemble", "max_learning_rate"]
__all__ += _IN_JAX


def __getattr__(name: str) -> Any:
    if name not in _IN_JAX:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    optional_package("jax", "jax", f"predict.{name}")
    return getattr(importlib.import_module("widelimit.neural_tangents.descent"), name)


class Gaussian(NamedTuple):
    """The covariance is that of each output along the `trace_axes`."""

    mean: Array
    covariance: Array


def _answering_in_kind(*given: Any) -> Callable[[Callable], Callable]:
    """The function's arrays become JAX's if any of its arguments, or of what was `given` before, is."""

    def decorate(function: Callable) -> Callable:
        @functools.wraps(function)
        def answer(*arguments: Any, **keywords: Any) -> Any:
            with jax_defaults():
                results = function(*arguments, **keywords)
            precision = jax_precision(given, arguments, keywords, results)

            def converted(value: Any) -> Any:
                if not isinstance(value, tuple):
                    return ready(as_floats(value, precision))
                return (
                    type(value)(*map(converted, value)) if hasattr(value, "_fields") else tuple(map(converted, value))
                )

            return converted(results)

        return answer

    return decorate


def gp_inference(
    k_train_train: Any,
    y_train: Any,
    diag_reg: Any = 0.0,
    diag_reg_absolute_scale: bool = False,
    trace_axes: Sequence[int] = (-1,),
) -> Callable:
    """The posterior of the NNGP, the ensemble after training with the NTK, or the posterior with the NTK as the prior.

    Args:
        k_train_train: An array, or what a `kernel_fn` gives with both kinds.
        y_train: `(n, outputs)`.
        diag_reg: The ridge: one number, or one for each training point.
        diag_reg_absolute_scale: Whether that is not relative to the kernel.
        trace_axes: Of `y_train`.

    Returns:
        `predict_fn(get=None, k_test_train=None, k_test_test=None)`, where `get` holds "nngp", "ntk" or "ntkgp". It
        gives the mean, or with `k_test_test` a `Gaussian`.

    >>> from widelimit.neural_tangents import predict
    >>> predict.gp_inference([[4.0]], [[2.0]])("nngp", [[1.0]], [[1.0]])
    Gaussian(mean=array([[0.5]]), covariance=array([[0.75]]))
    """
    targets = TargetMatrix(y_train, trace_axes, diag_reg, diag_reg_absolute_scale)

    dynamics = _Kept(targets)

    def predict(name: str, k_test_train: Any, k_test_test: Any) -> Any:
        if k_test_train is None:
            y = targets.as_outputs(targets.matrix)
            zeros = np.zeros((len(targets.matrix),) * 2)
            return y if k_test_test is None else Gaussian(y, targets.as_kernel(zeros))
        kind = "ntk" if name == "ntkgp" else name
        cross = part_of("k_test_train", k_test_train, kind)
        new = part_of("k_test_test", k_test_test, "ntk" if name == "ntkgp" else "nngp")
        nngp = None
        if name == "ntk" and new is not None:
            if not (hasattr(k_train_train, "nngp") and hasattr(k_test_train, "nngp")):
                raise InputError("get: the covariance for 'ntk' needs both kinds in k_train_train and in k_test_train")
            nngp = targets.training_matrix(part_of("k_train_train", k_train_train, "nngp")), k_test_train.nngp
        flow = dynamics(kind, part_of("k_train_train", k_train_train, kind))
        return _on_test_set(targets, flow, np.array(math.inf), cross, new, nngp)

    @_answering_in_kind(k_train_train, y_train)
    def predict_fn(get: Any = None, k_test_train: Any = None, k_test_test: Any = None) -> Any:
        names = wanted_names(get, (*KINDS, "ntkgp"))
        return as_asked(get, "Gaussians", {name: predict(name, k_test_train, k_test_test) for name in names})

    return predict_fn


def gradient_descent_mse(
    k_train_train: Any,
    y_train: Any,
    learning_rate: float = 1.0,
    diag_reg: Any = 0.0,
    diag_reg_absolute_scale: bool = False,
    trace_axes: Sequence[int] = (-1,),
) -> Callable:
    """The outputs of one network over time, from those that it starts with.

    Args:
        k_train_train: The kernel that drives the training, as an array.
        y_train: `(n, outputs)`.
        learning_rate: Of one step.
        diag_reg: The ridge: one number, or one for each training point.
        diag_reg_absolute_scale: Whether that is not relative to the kernel.
        trace_axes: Of `y_train`.

    Returns:
        `predict_fn(t=None, fx_train_0=0.0, fx_test_0=None, k_test_train=None)`. It gives the outputs on each set whose
        start is not None, with the axes of `t` first.

    >>> from widelimit.neural_tangents import predict
    >>> predict.gradient_descent_mse([[1.0]], [[1.0]])(t=1.0).round(3)
    array([[0.632]])
    """
    targets = TargetMatrix(y_train, trace_axes, diag_reg, diag_reg_absolute_scale)
    rate = checked_number("learning_rate", learning_rate, above=0) / targets.matrix.size
    dynamics = targets.dynamics(targets.training_matrix(k_train_train))

    @_answering_in_kind(k_train_train, y_train)
    def predict_fn(t: Any = None, fx_train_0: Any = 0.0, fx_test_0: Any = None, k_test_train: Any = None) -> Any:
        times = _flow_times(rate, t)
        y = targets.matrix
        residual = y - targets.from_outputs("fx_train_0", 0.0 if fx_train_0 is None else fx_train_0)
        results = []
        if fx_train_0 is not None:
            results.append(targets.as_outputs(y - dynamics.remaining(times, residual)))
        if fx_test_0 is not None:
            if k_test_train is None:
                raise InputError("k_test_train: predictions from fx_test_0 need it")
            cross, shape = targets.cross_matrix(k_test_train)
            start = targets.from_outputs("fx_test_0", fx_test_0, shape)
            results.append(targets.as_outputs(start + cross @ dynamics.solved(times, residual), shape))
        if not results:
            raise InputError("fx_train_0 and fx_test_0: give at least one of them, which may be 0")
        return tuple(results) if len(results) > 1 else results[0]

    return predict_fn


def gradient_descent_mse_ensemble(
    kernel_fn: Callable,
    x_train: Any,
    y_train: Any,
    learning_rate: float = 1.0,
    diag_reg: Any = 0.0,
    diag_reg_absolute_scale: bool = False,
    trace_axes: Sequence[int] = (-1,),
    **kernel_fn_train_train_kwargs: Any,
) -> Callable:
    """The mean and the covariance over initialisations, at any times.

    Args:
        kernel_fn: As `stax.serial` returns it, or your own function from `x1`, `x2` and `get` to an array.
        x_train: Images, `(n, *spatial, channels)`.
        y_train: `(n, outputs)`.
        learning_rate: Of one step.
        diag_reg: The ridge: one number, or one for each training point.
        diag_reg_absolute_scale: Whether that is not relative to the kernel.
        trace_axes: Of `y_train`.
        **kernel_fn_train_train_kwargs: For every call of `kernel_fn`, unless `predict_fn` gets others for the test set.

    Returns:
        `predict_fn(t=None, x_test=None, get=None, compute_cov=False)`. It gives the mean, or a `Gaussian`, with the
        axes of `t` first. `get` says which kernel drives the training. Without `x_test`, it is on the training set.

    >>> from widelimit.neural_tangents import predict, stax
    >>> predict_fn = predict.gradient_descent_mse_ensemble(stax.Dense(1)[2], [[1.0]], [[2.0]])
    >>> predict_fn(x_test=[[3.0]], get="ntk")
    array([[6.]])
    """
    targets = TargetMatrix(y_train, trace_axes, diag_reg, diag_reg_absolute_scale)
    rate = checked_number("learning_rate", learning_rate, above=0) / targets.matrix.size
    of_training = kernel_fn_train_train_kwargs
    kept: dict[str, Any] = {}  # the training kernels that hold numbers
    dynamics = _Kept(targets)

    def predict_fn(t: Any = None, x_test: Any = None, get: Any = None, compute_cov: bool = False, **others: Any) -> Any:
        names = wanted_names(get, KINDS)
        kinds = tuple(kind for kind in KINDS if kind in names or (kind == "nngp" and compute_cov))
        missing = tuple(kind for kind in kinds if kind not in kept)
        found = kept | (_kernels(kernel_fn, x_train, None, missing, of_training) if missing else {})
        kept.update({kind: each for kind, each in found.items() if not is_traced(each)})
        across = new = None
        if x_test is not None:
            across = _kernels(kernel_fn, x_test, x_train, kinds, _for_both_sets(of_training, others))
            new = _kernels(kernel_fn, x_test, None, ("nngp",), of_training | others)["nngp"] if compute_cov else None

        @_answering_in_kind(y_train, t, found, across)
        def predict(kind: str) -> Any:
            times, y = _flow_times(rate, t), targets.matrix
            flow = dynamics(kind, found[kind])
            nngp = targets.training_matrix(found["nngp"]) if kind == "ntk" and compute_cov else None
            if across is not None:
                priors = None if nngp is None else (nngp, across["nngp"])
                return _on_test_set(targets, flow, times, across[kind], new, priors)
            mean = targets.as_outputs(y - flow.remaining(times, y))
            if not compute_cov:
                return mean
            return Gaussian(
                mean, targets.as_kernel(flow.training_covariance(times, flow.kernel if nngp is None else nngp))
            )

        return as_asked(get, "Gaussians", {kind: predict(kind) for kind in names})

    return predict_fn


def max_learning_rate(
    ntk_train_train: Any, y_train_size: int | None = None, momentum: float = 0.0, eps: float = 1e-12
) -> Any:
    """The learning rate from which gradient descent diverges: 2 (1 + momentum) y_train_size / (lambda_max + eps).

    Args:
        ntk_train_train: The NTK of the training set.
        y_train_size: The number of targets. By default, the kernel's side.
        momentum: Of the optimiser.
        eps: Keeps the result finite.

    >>> from widelimit.neural_tangents import predict
    >>> round(predict.max_learning_rate([[4.0]], y_train_size=10), 6)
    5.0
    """
    matrix = as_matrix("ntk_train_train", ntk_train_train)
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"ntk_train_train: expected a square kernel, got one of {matrix.shape}")
    size = len(matrix) if y_train_size is None else whole_number("y_train_size", y_train_size)
    if is_traced(matrix):
        largest = namespace(matrix).linalg.eigvalsh(matrix)[-1]
    else:
        largest = scipy.linalg.eigvalsh(matrix, subset_by_index=[len(matrix) - 1] * 2).item()
    rate = 2 * (1 + checked_number("momentum", momentum)) * size / (largest + checked_number("eps", eps, least=0))
    return as_floats(rate, precision) if (precision := jax_precision(ntk_train_train, rate)) else rate


class _Kept:
    """The dynamics of each kind. Those that JAX traces are made afresh, as their transformation may have ended."""

    def __init__(self, targets: TargetMatrix) -> None:
        self._targets = targets
        self._by_kind: dict[str, Dynamics] = {}

    def __call__(self, kind: str, kernel: Any) -> Dynamics:
        dynamics = self._by_kind.get(kind) or self._targets.dynamics(self._targets.training_matrix(kernel))
        if not is_traced(dynamics.kernel):
            self._by_kind[kind] = dynamics
        return dynamics


def _flow_times(rate: Any, t: Any) -> Array:
    times = times_of(t)
    return times if Dynamics.is_for_ever(times) else rate * times


def _for_both_sets(of_training: Mapping[str, Any], of_test: Mapping[str, Any]) -> dict[str, Any]:
    """A keyword that is a pair for each set becomes one of the test set's value and the training set's."""

    def is_pair(value: Any) -> bool:
        return isinstance(value, tuple) and len(value) == 2

    pairs = [name for name, value in of_test.items() if is_pair(value) and is_pair(of_training.get(name))]
    if any(each is not None for each in of_training.get("pattern") or ()) and "pattern" not in pairs:
        raise InputError("pattern: the training set has graphs, so give the test set's too, as pattern=(test, test)")
    return {**of_training, **of_test, **{name: (of_test[name][0], of_training[name][0]) for name in pairs}}


def _on_test_set(
    targets: TargetMatrix, flow: Dynamics, times: Array, k_test_train: Any, k_test_test: Any, nngp: tuple | None
) -> Any:
    """The mean, or with `k_test_test` a `Gaussian`.

    Where the prior is not the kernel that drives the training, `nngp` has its training matrix and its `k_test_train`.
    """
    cross, shape = targets.cross_matrix(k_test_train)
    mean = targets.as_outputs(cross @ flow.solved(times, targets.matrix), shape)
    if k_test_test is None:
        return mean
    new = as_matrix("k_test_test", k_test_test)
    if new.shape != (len(cross),) * 2:
        raise InputError(f"k_test_test: expected a kernel of {len(cross)} test points, got one of {new.shape}")
    if nngp is None:
        covariance = flow.posterior_covariance(times, cross, new)
    else:
        covariance = flow.covariance(times, cross, (nngp[0], targets.cross_matrix(nngp[1])[0], new))
    return Gaussian(mean, targets.as_kernel(covariance, shape))


def _kernels(kernel_fn: Callable, x1: Any, x2: Any, kinds: tuple[str, ...], options: dict[str, Any]) -> dict[str, Any]:
    """Both kinds from one call where the function gives them so. A user's own may give just one array at a time."""
    both = kernel_fn(x1, x2, kinds, **options) if len(kinds) > 1 else None
    return {
        kind: part_of("kernel_fn", both if hasattr(both, kind) else kernel_fn(x1, x2, kind, **options), kind)
        for kind in kinds
    }
