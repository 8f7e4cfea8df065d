"""Teaches JAX a function that has fast passes outside it, forward and in reverse, and a slow twin that it can trace.

`jax.custom_vjp` would rule out forward mode. So the function's tangent is a primitive of its own: JAX evaluates and
differentiates that through the twin, and where reverse mode transposes it, the fast pass runs instead.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from widelimit.model.arrays import Array

# From which inputs are wanted, a cotangent and all inputs, to the gradients in the wanted ones.
PullBack = Callable[..., list[Array]]


def called_back(function: Callable[..., list], inputs: Sequence[Array], shapes: Sequence[tuple]) -> list[Array]:
    """A function of NumPy's arrays within JAX. Its results have those `shapes`, and the precision of the `inputs`.

    They travel as 32-bit words, or the callback's thread, which does not see `with jax.enable_x64()`, would round them.
    """
    dtype, given = inputs[0].dtype, [each.shape for each in inputs]

    def on_words(*words: Array) -> list[np.ndarray]:
        arrays = [np.asarray(each).view(dtype).reshape(shape) for each, shape in zip(words, given)]
        return [np.asarray(each, dtype).ravel().view(np.uint32) for each in function(*arrays)]

    results = [jax.ShapeDtypeStruct((math.prod(shape) * dtype.itemsize // 4,), np.uint32) for shape in shapes]
    words = [jnp.asarray(each, dtype).ravel().view(np.uint32) for each in inputs]
    found = jax.pure_callback(on_words, results, *words, vmap_method="sequential")
    return [each.view(dtype).reshape(shape) for each, shape in zip(found, shapes)]


def with_fast_passes(twin: Callable[..., Array], values: Callable[..., Array], pull_back: PullBack | None) -> Callable:
    """`twin` and `values` are the same function of some arrays. Without `pull_back`, reverse mode takes the twin."""
    function = jax.custom_jvp(values)

    @functools.partial(function.defjvp, symbolic_zeros=True)
    def _(inputs: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Array]:
        wanted = [index for index, each in enumerate(tangents) if type(each) is not jax.custom_derivatives.SymbolicZero]

        def in_wanted(inputs: Sequence[Array]) -> tuple[Callable, list[Array]]:
            def partial(*moved: Array) -> Array:
                return twin(*(dict(enumerate(inputs)) | dict(zip(wanted, moved))).values())

            return partial, [inputs[index] for index in wanted]

        def forward(inputs: Sequence[Array], moving: Sequence[Array]) -> Array:
            return jax.jvp(*in_wanted(inputs), list(moving))[1]

        def slow_reverse(cotangent: Array, *inputs: Array) -> list[Array]:
            partial, at = in_wanted(inputs)
            return list(jax.vjp(partial, *at)[1](cotangent))

        reverse = slow_reverse
        if pull_back:
            reverse = fast = jax.custom_jvp(functools.partial(pull_back, wanted))
            fast.defjvp(lambda at, along: (fast(*at), jax.jvp(slow_reverse, at, along)[1]))
        result = function(*inputs)
        moving = [tangents[index] for index in wanted]
        rules = {"forward": forward, "reverse": reverse, "count": len(inputs), "shape": result.shape}
        return result, _tangent.bind(*inputs, *moving, **rules)

    return function


_tangent = Primitive("widelimit_tangent")  # of `count` inputs, and then the tangents in which it is linear


@_tangent.def_impl
def _evaluate(*arguments: Array, forward: Callable, count: int, **_: Any) -> Array:
    return forward(arguments[:count], arguments[count:])


@_tangent.def_abstract_eval
def _describe(*arguments: Any, shape: tuple[int, ...], **_: Any) -> Any:
    return jax.core.ShapedArray(shape, arguments[0].dtype)


def _transpose(cotangent: Any, *arguments: Any, reverse: Callable, count: int, **_: Any) -> list[Any]:
    return [*[None] * count, *reverse(ad.instantiate_zeros(cotangent), *arguments[:count])]


def _differentiate(arguments: Sequence[Array], tangents: Sequence[Any], **rules: Any) -> tuple[Array, Array]:
    return jax.jvp(functools.partial(_evaluate, **rules), list(arguments), list(map(ad.instantiate_zeros, tangents)))


def _vectorise(
    arguments: Sequence[Array], axes: Sequence[Any], forward: Callable, reverse: Callable, count: int, shape: tuple
) -> tuple[Array, int]:
    size = next(each.shape[axis] for each, axis in zip(arguments, axes) if axis is not None)
    moving = [
        jnp.broadcast_to(each, (size, *each.shape)) if axis is None else jnp.moveaxis(each, axis, 0)
        for each, axis in zip(arguments[count:], axes[count:])
    ]
    forward, reverse = jax.vmap(forward, (tuple(axes[:count]), 0)), jax.vmap(reverse, (0, *axes[:count]))
    rules = {"forward": forward, "reverse": reverse, "count": count, "shape": (size, *shape)}
    return _tangent.bind(*arguments[:count], *moving, **rules), 0


mlir.register_lowering(_tangent, mlir.lower_fun(_evaluate, multiple_results=False))
ad.primitive_transposes[_tangent] = _transpose
ad.primitive_jvps[_tangent] = _differentiate
batching.primitive_batchers[_tangent] = _vectorise
