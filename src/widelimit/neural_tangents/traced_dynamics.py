"""Gradient flow under a kernel that JAX traces: no number can be read, and the derivatives must be right too."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from widelimit.gp.dynamics import Dynamics
from widelimit.model.arrays import Array

SETTLED = 1000  # exp(-SETTLED) is 0 in every precision


class TracedDynamics(Dynamics):
    """It keeps no factors, which might belong to a transformation that has ended. XLA merges their copies."""

    def __init__(self, kernel: Array, ridge: Array) -> None:
        self.kernel = kernel + jnp.diag(ridge)

    def remaining(self, time: Array, columns: Array) -> Array:
        return jnp.zeros_like(columns) if self.is_for_ever(time) else _applied(_decay, self.kernel, time, columns)

    def solved(self, time: Array, columns: Array) -> Array:
        return _solved(self.kernel, columns) if self.is_for_ever(time) else _applied(_gain, self.kernel, time, columns)


def _decay(time: Array, value: Array) -> Array:
    return jnp.exp(-time * value)


def _gain(time: Array, value: Array) -> Array:
    """(1 - exp(-time value)) / value, and near 0 its series, as the quotient's derivative cancels there."""
    exponent = time * value
    is_small = exponent < jnp.finfo(exponent.dtype).eps ** (1 / 3)
    series = 1 - exponent / 2 + exponent**2 / 6
    return time * jnp.where(is_small, series, -jnp.expm1(-exponent) / jnp.where(is_small, 1, exponent))


@functools.partial(jax.jit, static_argnums=0)
def _applied(function: Callable[[Array, Array], Array], kernel: Array, time: Array, columns: Array) -> Array:
    """function(time, kernel) columns."""
    values, vectors, ties = _spectrum(kernel)
    fixed = jax.lax.stop_gradient(values)
    rounding = _rounding(fixed)
    is_null = fixed <= rounding
    # The null space matters to derivatives, but after a long time it would magnify rounding errors.
    time = time[..., None]
    in_null_space = jnp.where(time * rounding < jnp.finfo(values.dtype).eps ** 0.25, time, 0)
    times = jnp.where(is_null, in_null_space, jnp.minimum(time, SETTLED / fixed))
    values = values - is_null * fixed
    scales, slopes = jax.jvp(functools.partial(function, times), (values,), (jnp.ones_like(values),))
    parts = vectors.T @ columns
    return vectors @ (scales[..., None] * parts + slopes[..., None] * (ties @ parts))


def _rounding(values: Array) -> Array:
    return jnp.maximum(jnp.finfo(values.dtype).eps * values[-1], -2 * values[0])


@jax.custom_jvp
def _spectrum(kernel: Array) -> tuple[Array, Array, Array]:
    """Eigenvalues, eigenvectors, and the kernel's entries between eigenvectors of one eigenvalue.

    Those entries are 0. They carry the change of the kernel that the eigenvectors cannot, as their own derivative
    divides by the gaps between eigenvalues.
    """
    return *jnp.linalg.eigh(kernel), jnp.zeros_like(kernel)


@_spectrum.defjvp
def _change_of_spectrum(kernels: tuple[Array], changes: tuple[Array]) -> tuple[tuple, tuple]:
    values, vectors = jnp.linalg.eigh(kernels[0])
    change = vectors.T @ (changes[0] + changes[0].T) @ vectors / 2
    gaps = values - values[:, None]
    tolerance = jnp.finfo(values.dtype).eps ** 0.5 * jnp.maximum(values, values[:, None]) + 2 * _rounding(values)
    is_tied = jnp.abs(gaps) <= tolerance
    turns = jnp.where(is_tied, 0, change / jnp.where(is_tied, 1, gaps))
    ties = jnp.where(is_tied & ~jnp.eye(len(values), dtype=bool), change, 0)
    return (values, vectors, jnp.zeros_like(vectors)), (jnp.diag(change), vectors @ turns, ties)


@jax.jit
def _solved(kernel: Array, columns: Array) -> Array:
    """Where Cholesky's factor would be NaN, only the directions that the kernel resolves are fitted."""
    return jax.lax.cond(
        jnp.isfinite(jnp.linalg.cholesky(jax.lax.stop_gradient(kernel))).all(),
        lambda a, b: jax.scipy.linalg.solve(a, b, assume_a="pos"),
        lambda a, b: jnp.linalg.pinv(a, hermitian=True) @ b,
        kernel,
        columns,
    )
