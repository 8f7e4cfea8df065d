"""Gradient flow under a kernel that JAX traces. Only its factorisations differ, as no number can be read."""

import jax
import jax.numpy as jnp

from widelimit.gp.dynamics import Dynamics
from widelimit.model.arrays import Array


class TracedDynamics(Dynamics):
    """It keeps no factors, which might belong to a transformation that has ended. XLA merges their copies."""

    def __init__(self, kernel: Array, ridge: Array) -> None:
        self.kernel = kernel + jnp.diag(ridge)

    @property
    def spectrum(self) -> tuple[Array, Array]:
        values, vectors = jnp.linalg.eigh(self.kernel)
        rounding = jnp.maximum(jnp.finfo(values.dtype).eps * values[-1], -2 * values[0])
        return jnp.where(values <= rounding, 0, values), vectors

    def remaining(self, time: Array, columns: Array) -> Array:
        return jnp.zeros_like(columns) if self.is_for_ever(time) else super().remaining(time, columns)

    def solved(self, time: Array, columns: Array) -> Array:
        if not self.is_for_ever(time):
            return super().solved(time, columns)
        return _solved(self.kernel, jnp.asarray(columns))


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
