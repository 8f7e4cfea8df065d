"""Gradient flow in function space for any loss, by JAX's ODE solver."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.ode import odeint

from widelimit.errors import InputError
from widelimit.model.arrays import Array, is_traced, jax_defaults
from widelimit.neural_tangents.matrices import TargetMatrix, checked_number, times_of


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ODEState:
    """Outputs and their velocities, from which `gradient_descent` can go on.

    Attributes:
        fx_train: The outputs on the training set.
        fx_test: Those on the test set, or None.
        qx_train: With momentum, the velocity of the first. None stands for 0.
        qx_test: Likewise for the second.
    """

    fx_train: Any = None
    fx_test: Any = None
    qx_train: Any = None
    qx_test: Any = None

    def replace(self, **fields: Any) -> "ODEState":
        """A copy with other values in those fields."""
        return dataclasses.replace(self, **fields)


def gradient_descent(
    loss: Callable,
    k_train_train: Any,
    y_train: Any,
    learning_rate: float = 1.0,
    momentum: float | None = None,
    trace_axes: Sequence[int] = (-1,),
) -> Callable:
    """The outputs of one network over time, under any loss. It needs JAX.

    It solves df/dt = -learning_rate K grad(loss). With momentum m and s = t sqrt(learning_rate), it solves
    d2f/ds2 = -(1 - m) / sqrt(learning_rate) df/ds - K grad(loss) (Lee et al., "Wide Neural Networks of Any Depth Evolve
    as Linear Models Under Gradient Descent").

    Args:
        loss: A function of the outputs and the targets, in JAX.
        k_train_train: The kernel that drives the training, as an array.
        y_train: `(n, outputs)`.
        learning_rate: Of one step.
        momentum: Or None for none.
        trace_axes: Of `y_train`.

    Returns:
        `predict_fn(t, fx_train_or_state_0=0.0, fx_test_0=None, k_test_train=None)`. It gives the outputs on each set
        whose start is not None, with the axes of `t` first; or from an `ODEState`, another.

    >>> from widelimit.neural_tangents import predict
    >>> predict_fn = predict.gradient_descent(lambda f, y: ((f - y) ** 2).mean() / 2, [[1.0]], [[1.0]])
    >>> round(predict_fn(t=1.0).item(), 3)
    0.632
    """
    targets = TargetMatrix(y_train, trace_axes)
    kernel = targets.training_matrix(k_train_train)
    rate = checked_number("learning_rate", learning_rate, above=0)
    friction = None if momentum is None else (1 - checked_number("momentum", momentum)) / rate**0.5
    slope = jax.grad(lambda outputs: loss(targets.as_outputs(outputs), jnp.asarray(targets.as_outputs(targets.matrix))))

    def derivative(state: list[Array], _: Array, kernels: Array) -> list[Array]:
        """The outputs of both sets lie below each other, and their velocities follow if there are any."""
        force = -kernels @ slope(state[0][: len(kernel)])
        return [force] if friction is None else [state[1], force - friction * state[1]]

    def predict_fn(
        t: Any = None, fx_train_or_state_0: Any = 0.0, fx_test_0: Any = None, k_test_train: Any = None
    ) -> Any:
        times = times_of(t) * (rate if friction is None else rate**0.5)
        if not is_traced(times) and not np.isfinite(times).all():
            raise InputError("t: an ODE is solved up to a finite time; give one, or use gradient_descent_mse")
        is_state = isinstance(fx_train_or_state_0, ODEState)
        start = fx_train_or_state_0 if is_state else ODEState(fx_train_or_state_0, fx_test_0)
        sets: dict[str, tuple[Array, Any]] = {"train": (kernel, None)}
        if start.fx_test is not None:
            if k_test_train is None:
                raise InputError("k_test_train: predictions from fx_test_0 need it")
            sets["test"] = targets.cross_matrix(k_test_train)

        def stacked(prefix: str) -> Array:
            given = (
                (f"{prefix}_{name}", getattr(start, f"{prefix}_{name}"), shape) for name, (_, shape) in sets.items()
            )
            return jnp.concat([targets.from_outputs(name, 0.0 if x is None else x, shape) for name, x, shape in given])

        prefixes = ["fx"] if friction is None else ["fx", "qx"]
        with jax_defaults():
            kernels = jnp.concat([matrix for matrix, _ in sets.values()])
            states = _solution(derivative, list(map(stacked, prefixes)), jnp.asarray(times), kernels)
        found = {
            f"{prefix}_{name}": targets.as_outputs(part, shape)
            for prefix, state in zip(prefixes, states)
            for (name, (_, shape)), part in zip(sets.items(), jnp.split(state, [len(kernel)], axis=-2))
        }
        if is_state:
            return ODEState(**found)
        outputs = [found[name] for name in ("fx_train", "fx_test") if getattr(start, name) is not None]
        if not outputs:
            raise InputError("fx_train_0 and fx_test_0: give at least one of them, which may be 0")
        return tuple(outputs) if len(outputs) > 1 else outputs[0]

    return predict_fn


def _solution(derivative: Callable, start: list[Array], times: Array, kernels: Array) -> list[Array]:
    """At times of any shape and order. The solver cannot stop at 0, so there it is the start itself."""
    dtype = jnp.result_type(kernels, *start)
    start, flat = [each.astype(dtype) for each in start], times.ravel().astype(dtype)
    order = jnp.argsort(flat)
    stops = jnp.append(0, jnp.maximum(flat[order], jnp.finfo(dtype).tiny ** 0.5)).astype(dtype)
    tolerance = max(float(jnp.finfo(dtype).eps), 1e-10)
    states = odeint(derivative, start, stops, kernels.astype(dtype), rtol=tolerance, atol=tolerance)
    return [each[1:][jnp.argsort(order)].reshape(*times.shape, *each.shape[1:]) for each in states]
