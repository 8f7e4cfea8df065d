"""The kernel for JAX's arrays, under any of its transformations.

On the CPU, values and reverse-mode gradients are the kernel object's, through a callback. All else is the reference
recursion, traced.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from array_api_compat import is_jax_array

from widelimit.errors import InputError, shown
from widelimit.kernels.engines.base import Obstacle
from widelimit.kernels.engines.choice import AUTO, choose_engine
from widelimit.kernels.engines.reference.costs import work_per_pair
from widelimit.kernels.engines.reference.traced import traced_kernel
from widelimit.kernels.exact import ExactKernel
from widelimit.kernels.jax_rules import called_back, with_fast_passes
from widelimit.kernels.task import Task, checked_precision
from widelimit.model.arrays import Array, in_jax, is_traced
from widelimit.model.elementwise import calls_jax
from widelimit.model.images import checked_images
from widelimit.model.parameters import check_all_are_read, parameter_values, with_parameters
from widelimit.model.record import is_built_in
from widelimit.model.steps import Activate, walk

SMALL_JOB = 2**20  # array elements of the recursion, which XLA works through in the time that a callback takes


def precision_of(arrays: Sequence[Any], dtype: Any = None) -> str:
    """`dtype`, or that of the floating arrays, as far as JAX has it. Half precision cannot hold a kernel."""
    if dtype is None:
        floating = [each.dtype for each in arrays if is_jax_array(each) and jnp.issubdtype(each.dtype, jnp.floating)]
        return (jnp.result_type(jnp.float32, *floating) if floating else jnp.result_type(float)).name
    if jax.dtypes.canonicalize_dtype(precision := checked_precision(dtype)) != precision:
        raise InputError(f"dtype: JAX has no {precision} until jax_enable_x64 is set; set it, or pass NumPy's arrays")
    return precision


def jax_kernel(
    kernel: ExactKernel, sets: Sequence[Array], diagonal: bool, dtype: Any, params: Mapping[str, Any]
) -> Array:
    """`sets` are one or two sets of images, which are checked as far as they can be. `params` has full paths."""
    kernel = dataclasses.replace(kernel, dtype=precision_of(sets, dtype))
    task = kernel.task(sets[0].shape[1:])
    values = [_field(task, path, value) for path, value in params.items()]
    if params:
        check_all_are_read(task.net, task.shape[1:], params)
    job = _Job(kernel, tuple(params), diagonal, len(sets))
    is_for_recursion = kernel.engine == "reference" or jax.default_backend() != "cpu"
    if kernel.engine not in (AUTO, "reference") and is_for_recursion:
        raise InputError(f"`engine='{kernel.engine}'` runs on the CPU, and JAX does not; use `engine='auto'`")
    if not is_traced(*sets, *values) and not is_for_recursion:
        return in_jax(job.values(*sets, *values))

    inputs = [jnp.asarray(each, task.dtype) for each in (*sets, *values)]
    twin = traced_kernel(task, job.paths, diagonal, len(sets))
    leading = (len(sets[0]),) if diagonal else (len(sets[0]), len(sets[-1]))
    if is_for_recursion or (kernel.engine == AUTO and _is_better_traced(task, math.prod(leading))):
        for x in (each for each in sets if not is_traced(each)):
            task.check_images(checked_images("x", x, check_layout=False))
        return twin(*inputs)

    def forward(*inputs: Array) -> Array:
        return called_back(lambda *arrays: [job.values(*arrays)], inputs, [(*leading, *task.entry_shape)])[0]

    def reverse(wanted: Sequence[int], cotangent: Array, *inputs: Array) -> list[Array]:
        shapes = [inputs[index].shape for index in wanted]
        return called_back(functools.partial(job.gradients, wanted), [cotangent, *inputs], shapes)

    return with_fast_passes(twin, forward, reverse if _has_fast_reverse(task, job.paths) else None)(*inputs)


def _field(task: Task, path: str, value: Any) -> Array:
    shape = np.shape(parameter_values(task.net)[path])
    if np.size(value) != math.prod(shape):
        raise InputError(f"params: {path} must have the shape {shape}, got {shown(value)}")
    return np.reshape(value, shape)


def _is_better_traced(task: Task, pairs: int) -> bool:
    """A callback must not call JAX, and a user's code that is not written for JAX cannot be traced."""
    own = [step.activation for step in walk(task.steps) if isinstance(step, Activate)]
    if any(calls_jax(getattr(each, "function", each)) for each in own if not is_built_in(each)):
        return True
    # XLA takes seconds to compile filters, which no small job repays.
    is_small = len(task.shape) == 1 and pairs * work_per_pair(task) < SMALL_JOB
    return task.is_built_in and (is_small or choose_engine(task).engine.is_slow)


def _has_fast_reverse(task: Task, paths: Sequence[str]) -> bool:
    engine = choose_engine(task).engine
    if engine.is_slow:
        return False
    try:
        engine.check_reverse(paths)
    except Obstacle:
        return False
    return True


@dataclasses.dataclass(frozen=True)
class _Job:
    """The kernel object's passes. The inputs are so many `sets` of images, and then the values at `paths`."""

    kernel: ExactKernel
    paths: tuple[str, ...]
    diagonal: bool
    sets: int

    def values(self, *inputs: Array) -> np.ndarray:
        kernel, x1, x2 = self._read(inputs)
        return kernel.diagonal(x1) if self.diagonal else kernel.matrix(x1, x2)

    def gradients(self, wanted: Sequence[int], cotangent: Array, *inputs: Array) -> list[Array]:
        kernel, x1, x2 = self._read(inputs)
        fields = [self.paths[index - self.sets] for index in wanted if index >= self.sets]
        sides = 0 in wanted, self.sets - 1 in wanted
        found = kernel.vjp(x1, x2, cotangent, fields, self.diagonal, sides)
        gradients = [*[found.x1, found.x2][: self.sets], *map(found.params.get, self.paths)]
        return [gradients[index] for index in wanted]

    def _read(self, inputs: Sequence[Array]) -> tuple[ExactKernel, np.ndarray, np.ndarray | None]:
        x1, *others = (checked_images(f"x{at + 1}", inputs[at], check_layout=False) for at in range(self.sets))
        numbers = {path: np.asarray(value, float) for path, value in zip(self.paths, inputs[self.sets :])}
        kernel = dataclasses.replace(self.kernel, net=with_parameters(self.kernel.net, numbers))
        return kernel if numbers else self.kernel, x1, others[0] if others else None
