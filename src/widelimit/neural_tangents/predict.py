"""Predictions of infinitely wide networks, in closed form.

The loss is half the mean squared error over all targets, and the time `t` counts steps at the `learning_rate`.
A `t` of None is infinity. `diag_reg` is added to the training kernel's diagonal, times that diagonal's mean unless
`diag_reg_absolute_scale`. `trace_axes` are the axes of the targets that the kernels lack.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from widelimit.errors import InputError, real_number, whole_number
from widelimit.gp.dynamics import Dynamics, checked_times
from widelimit.kernels.task import KINDS
from widelimit.neural_tangents.kernels import as_asked, wanted_names
from widelimit.neural_tangents.matrices import TargetMatrix, as_matrix, part_of
from widelimit.neural_tangents.refusals import lacking

__all__ = ["Gaussian", "gp_inference", "gradient_descent_mse", "gradient_descent_mse_ensemble", "max_learning_rate"]

gradient_descent = lacking("predict.gradient_descent", "squared error, in gradient_descent_mse, has a closed form")


class Gaussian(NamedTuple):
    """The covariance is that of each output along the `trace_axes`."""

    mean: np.ndarray
    covariance: np.ndarray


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

    def training(kind: str) -> np.ndarray:
        return targets.training_matrix(part_of("k_train_train", k_train_train, kind))

    dynamics = functools.cache(lambda kind: targets.dynamics(training(kind)))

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
            nngp = training("nngp"), k_test_train.nngp
        return _on_test_set(targets, dynamics(kind), np.array(math.inf), cross, new, nngp)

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
    rate = real_number("learning_rate", learning_rate, above=0) / targets.matrix.size
    dynamics = targets.dynamics(targets.training_matrix(k_train_train))

    def predict_fn(t: Any = None, fx_train_0: Any = 0.0, fx_test_0: Any = None, k_test_train: Any = None) -> Any:
        times = rate * checked_times("t", t)
        y = targets.matrix
        residual = y - targets.from_outputs("fx_train_0", 0.0 if fx_train_0 is None else fx_train_0)
        results = []
        if fx_train_0 is not None:
            results.append(_over(times, lambda time: targets.as_outputs(y - dynamics.remaining(time, residual))))
        if fx_test_0 is not None:
            if k_test_train is None:
                raise InputError("k_test_train: predictions from fx_test_0 need it")
            cross, shape = targets.cross_matrix(k_test_train)
            start = targets.from_outputs("fx_test_0", fx_test_0, shape)
            results.append(
                _over(times, lambda time: targets.as_outputs(start + cross @ dynamics.solved(time, residual), shape))
            )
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
        **kernel_fn_train_train_kwargs: For every call of `kernel_fn`.

    Returns:
        `predict_fn(t=None, x_test=None, get=None, compute_cov=False)`. It gives the mean, or a `Gaussian`, with the
        axes of `t` first. `get` says which kernel drives the training. Without `x_test`, it is on the training set.

    >>> from widelimit.neural_tangents import predict, stax
    >>> predict_fn = predict.gradient_descent_mse_ensemble(stax.Dense(1)[2], [[1.0]], [[2.0]])
    >>> predict_fn(x_test=[[3.0]], get="ntk")
    array([[6.]])
    """
    targets = TargetMatrix(y_train, trace_axes, diag_reg, diag_reg_absolute_scale)
    rate = real_number("learning_rate", learning_rate, above=0) / targets.matrix.size
    training: dict[str, np.ndarray] = {}
    dynamics = functools.cache(lambda kind: targets.dynamics(training[kind]))

    def predict_fn(t: Any = None, x_test: Any = None, get: Any = None, compute_cov: bool = False, **others: Any) -> Any:
        times = rate * checked_times("t", t)
        names = wanted_names(get, KINDS)
        kinds = tuple(kind for kind in KINDS if kind in names or (kind == "nngp" and compute_cov))
        if missing := tuple(kind for kind in kinds if kind not in training):
            found = _kernels(kernel_fn, x_train, None, missing, kernel_fn_train_train_kwargs)
            training.update({kind: targets.training_matrix(found[kind]) for kind in missing})
        y = targets.matrix

        def on_training_set(kind: str) -> Any:
            flow = dynamics(kind)
            mean = _over(times, lambda time: targets.as_outputs(y - flow.remaining(time, y)))
            if not compute_cov:
                return mean
            prior = flow.kernel if kind == "nngp" else training["nngp"]
            return Gaussian(mean, _over(times, lambda time: targets.as_kernel(flow.training_covariance(time, prior))))

        if x_test is None:
            return as_asked(get, "Gaussians", {kind: on_training_set(kind) for kind in names})
        options = kernel_fn_train_train_kwargs | others
        across = _kernels(kernel_fn, x_test, x_train, kinds, options)
        new = _kernels(kernel_fn, x_test, None, ("nngp",), options)["nngp"] if compute_cov else None

        def on_test_set(kind: str) -> Any:
            nngp = (training["nngp"], across["nngp"]) if kind == "ntk" and compute_cov else None
            return _on_test_set(targets, dynamics(kind), times, across[kind], new, nngp)

        return as_asked(get, "Gaussians", {kind: on_test_set(kind) for kind in names})

    return predict_fn


def max_learning_rate(
    ntk_train_train: Any, y_train_size: int | None = None, momentum: float = 0.0, eps: float = 1e-12
) -> float:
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
    (largest,) = scipy.linalg.eigvalsh(matrix, subset_by_index=[len(matrix) - 1] * 2)
    return float(2 * (1 + real_number("momentum", momentum)) * size / (largest + real_number("eps", eps, least=0)))


def _on_test_set(
    targets: TargetMatrix, flow: Dynamics, times: np.ndarray, k_test_train: Any, k_test_test: Any, nngp: tuple | None
) -> Any:
    """The mean, or with `k_test_test` a `Gaussian`.

    Where the prior is not the kernel that drives the training, `nngp` has its training matrix and its `k_test_train`.
    """
    cross, shape = targets.cross_matrix(k_test_train)
    mean = _over(times, lambda time: targets.as_outputs(cross @ flow.solved(time, targets.matrix), shape))
    if k_test_test is None:
        return mean
    new = as_matrix("k_test_test", k_test_test)
    if new.shape != (len(cross),) * 2:
        raise InputError(f"k_test_test: expected a kernel of {len(cross)} test points, got one of {new.shape}")
    if nngp is None:
        covariance = functools.partial(flow.posterior_covariance, cross=cross, new=new)
    else:
        priors = nngp[0], targets.cross_matrix(nngp[1])[0], new
        covariance = functools.partial(flow.covariance, cross=cross, priors=priors)
    return Gaussian(mean, _over(times, lambda time: targets.as_kernel(covariance(time), shape)))


def _kernels(kernel_fn: Callable, x1: Any, x2: Any, kinds: tuple[str, ...], options: dict[str, Any]) -> dict[str, Any]:
    """Both kinds from one call where the function gives them so. A user's own may give just one array at a time."""
    both = kernel_fn(x1, x2, kinds, **options) if len(kinds) > 1 else None
    return {
        kind: part_of("kernel_fn", both if hasattr(both, kind) else kernel_fn(x1, x2, kind, **options), kind)
        for kind in kinds
    }


def _over(times: np.ndarray, value_at: Callable[[float], np.ndarray]) -> np.ndarray:
    values = np.array([value_at(time) for time in times.ravel().tolist()])
    return values.reshape(*times.shape, *values.shape[1:])
