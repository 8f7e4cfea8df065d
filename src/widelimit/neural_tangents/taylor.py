"""A network's Taylor series in its parameters."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from widelimit.errors import whole_number


def linearize(f: Callable, params: Any) -> Callable:
    """The first-order Taylor series of a network about its parameters, which trains as the NTK says.

    Args:
        f: The network, `f(params, *args, **kwargs)`.
        params: Any of JAX's trees.

    Returns:
        A function with the arguments of `f`.

    >>> import widelimit.neural_tangents as nt
    >>> float(nt.linearize(lambda w: w**3, 1.0)(2.0))
    4.0
    """
    return taylor_expand(f, params, 1)


def taylor_expand(f: Callable, params: Any, degree: int) -> Callable:
    """The Taylor series of a network about its parameters.

    Args:
        f: The network, `f(params, *args, **kwargs)`.
        params: Any of JAX's trees.
        degree: The highest that the series has.

    Returns:
        A function with the arguments of `f`.

    >>> import widelimit.neural_tangents as nt
    >>> float(nt.taylor_expand(lambda w: w**3, 1.0, 2)(2.0))
    7.0
    """
    degree = whole_number("degree", degree, least=0)

    def series(new_params: Any, *arguments: Any, **keywords: Any) -> Any:
        step = jax.tree.map(lambda new, old: jnp.asarray(new - old, jnp.result_type(old)), new_params, params)

        def from_order(order: int, at: Any) -> Any:
            """By Horner's rule: f + D(f + D(f + ...) / 2) / 1, where D is the slope along the step."""
            value = f(at, *arguments, **keywords)
            if order > degree:
                return value
            slope = jax.jvp(functools.partial(from_order, order + 1), (at,), (step,))[1]
            return jax.tree.map(lambda a, b: a + b / order, value, slope)

        return from_order(1, params)

    return series
