"""Calls a user's function on arrays, and checks that it acts on each entry alone."""

import contextlib
import sys
from collections.abc import Callable, Iterator

import numpy as np
from array_api_compat import is_jax_array, is_torch_array

from widelimit.errors import InputError, shown
from widelimit.model.arrays import Array, copy_of, like
from widelimit.model.nonlinearity import Nonlinearity


def apply_elementwise(name: str, function: Callable[..., Array], *arguments: Array) -> Array:
    """Call a user's function, and explain the usual ways in which it fails."""
    x = arguments[0]
    try:
        values = _call_in_either_library(function, arguments)
    except (TypeError, ValueError, AttributeError, RuntimeError) as error:
        if is_jax_array(x):
            raise InputError(
                f"{name} failed on JAX's array, which it gets in a finite network, in forward mode and for second "
                "derivatives; write it with jax.numpy"
            ) from error
        if is_torch_array(x):
            raise InputError(
                f"{name} failed on a Tensor, which the reference engine gives it for gradients and on other devices; "
                "write it with PyTorch's functions, or with operators and methods that both libraries have"
            ) from error
        raise InputError(
            f"{name} failed on a {type(x).__name__} ({error}); it must work on whole arrays, element by element"
        ) from error
    if getattr(values, "shape", None) != x.shape:
        raise InputError(f"{name} must return an array of its argument's shape {x.shape}, got {shown(values)}")
    if "complex" in str(values.dtype):
        raise InputError(f"{name} must return real numbers, got {values.dtype}; take its two parts one at a time")
    return values if values.dtype == x.dtype else like(values, x)


@np.errstate(all="ignore")
def check_elementwise(name: str, function: Callable[..., Array], arity: int) -> None:
    """Refuse a function whose value at one entry depends on the others, as normalisation and softmax do."""
    takes = 1 if isinstance(function, Nonlinearity) else getattr(function, "nin", arity)
    if takes != arity:
        raise InputError(f"{name} takes {takes} argument(s), got {arity}; did you mean their sum?")
    probes = np.sin(np.arange(1.0, 1 + 12 * arity)).reshape(arity, 12) * 2
    whole, part = (apply_elementwise(name, function, *points) for points in (probes, probes[:, :4:-1]))
    if not np.allclose(whole[:4:-1], part, rtol=1e-6, atol=1e-12, equal_nan=True):
        raise InputError(
            f"{name} must act on each entry alone, but its values depend on the other entries or on chance"
        )


def _call_in_either_library(function: Callable[..., Array], arguments: tuple[Array, ...]) -> Array:
    """Always on copies, since the function may work in place."""
    try:
        if is_jax_array(arguments[0]):
            return function(*arguments)
        with _jax_in_float64():
            values = function(*map(copy_of, arguments))
        return np.array(values) if is_jax_array(values) else values
    except (TypeError, AttributeError):
        torch = sys.modules.get("torch")  # a function written for tensors has imported it
        if torch is None or not isinstance(arguments[0], np.ndarray):
            raise
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return function(*(torch.from_numpy(copy_of(each)) for each in arguments)).numpy()


def calls_jax(function: Callable[[Array], Array]) -> bool:
    """Whether it answers NumPy's array with JAX's."""
    with _jax_in_float64(), contextlib.suppress(TypeError, AttributeError):  # as a function for tensors raises
        return is_jax_array(function(np.ones(1)))
    return False


@contextlib.contextmanager
def _jax_in_float64() -> Iterator[None]:
    """By default JAX rounds to float32, where no series converges; and within `jit` it would give no numbers."""
    with contextlib.ExitStack() as stack:
        if jax := sys.modules.get("jax"):  # a function written with it has imported it
            stack.enter_context((jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True))
            stack.enter_context(jax.ensure_compile_time_eval())
        yield
