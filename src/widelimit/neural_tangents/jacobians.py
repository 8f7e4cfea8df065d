"""The Jacobian of a JAX function in its parameters, where a dense layer's share stays in its two small factors.

The gradient in a matrix of weights is the product of the layer's inputs and its outputs' adjoints. The inner product of
two such gradients is then that of the inputs times that of the adjoints, and neither gradient need be made (Novak,
Sohl-Dickstein and Schoenholz, "Fast Finite Width Neural Tangent Kernel").
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Literal

from widelimit.model.arrays import Array

# One parameter's gradient: flat, or its two factors (terms, entries). The Jacobian has the output's axes before those.
Share = tuple[Array] | tuple[Array, Array]


@dataclass(frozen=True)
class _Product:
    """The sum over t of the outer product of left[t] and right[t], with its entries in some fixed order."""

    left: Array
    right: Array
    whole: Callable[[], Array]


def jacobian(function: Callable[[list[Array]], Array], params: list[Array], factored: bool) -> list[Share]:
    """Each parameter's share."""

    def shares(gradients: list[Any]) -> list[Share]:
        return [(g.left, g.right) if factored and isinstance(g, _Product) else (_made(g).ravel(),) for g in gradients]

    return _for_each_output(shares, function, params, at_once=None)


def products(first: Callable, second: Callable, params: list[Array], at_once: int) -> Array:
    """The first function's Jacobian times the second's transposed, from so many gradients at a time."""
    push_forward = jax.linearize(second, params)[1]
    return _for_each_output(lambda gradients: push_forward(list(map(_made, gradients))), first, params, at_once)


def _for_each_output(use: Callable, function: Callable, params: list[Array], at_once: int | None) -> Any:
    """What `use` makes of each entry's gradients, with the output's axes first."""
    output, pull_back = jax.vjp(function, params)
    reverse = jax.make_jaxpr(pull_back)(output)

    def row(index: Array) -> Any:
        cotangent = jax.nn.one_hot(index, output.size, dtype=output.dtype).reshape(output.shape)
        return use(_evaluate(reverse.jaxpr, reverse.consts, [cotangent]))

    entries = jnp.arange(output.size)
    is_one_batch = at_once is None or at_once >= output.size
    rows = jax.vmap(row)(entries) if is_one_batch else jax.lax.map(row, entries, batch_size=at_once)
    return jax.tree.map(lambda each: each.reshape(*output.shape, *each.shape[1:]), rows)


def _made(value: Any) -> Array:
    return value.whole() if isinstance(value, _Product) else jnp.asarray(value)


def _evaluate(program: Any, constants: Sequence[Array], arguments: Sequence[Any]) -> list[Any]:
    """As JAX would, but a product of matrices is not made until something needs its entries."""
    values = dict(zip([*program.constvars, *program.invars], [*constants, *arguments]))

    def read(variable: Any) -> Any:
        return variable.val if isinstance(variable, Literal) else values[variable]

    for equation in program.eqns:
        inputs = list(map(read, equation.invars))
        if equation.primitive.name == "jit":
            outputs = _evaluate(equation.params["jaxpr"].jaxpr, equation.params["jaxpr"].consts, inputs)
        else:
            outputs = _outputs(equation, inputs)
        values.update(zip(equation.outvars, outputs))
    return list(map(read, program.outvars))


def _outputs(equation: Any, inputs: Sequence[Any]) -> list[Any]:
    primitive = equation.primitive

    def run(*arguments: Any) -> Any:
        given = (each.whole() if isinstance(each, _Product) else each for each in arguments or inputs)
        return primitive.bind(*given, **primitive.get_bind_params(equation.params))

    if primitive.name == "conv_general_dilated":
        return [_in_usual_layout(primitive, *map(_made, inputs), **equation.params)]
    unmade = [each for each in inputs if isinstance(each, _Product)]
    if primitive.name == "dot_general" and not unmade and (factors := _factors(inputs, **equation.params)):
        return [_Product(*factors, whole=run)]
    if len(unmade) == 1 and primitive.name in ("transpose", "reshape"):
        return [dataclasses.replace(unmade[0], whole=run)]
    is_scaled = primitive.name == "mul" or (primitive.name == "div" and isinstance(inputs[0], _Product))
    if len(unmade) == 1 and is_scaled and any(each.aval.shape == () for each in equation.invars):
        scaled = run(*(each.left if isinstance(each, _Product) else each for each in inputs))
        return [_Product(scaled, unmade[0].right, whole=run)]
    return run() if primitive.multiple_results else [run()]


def _in_usual_layout(convolution: Any, x: Array, filters: Array, dimension_numbers: Any, **options: Any) -> Array:
    """Within a loop, XLA's convolutions on the CPU are some 30 times slower in any other."""
    (batch, channel, *spatial), (outputs, inputs, *window), output_axes = dimension_numbers
    last, middle = x.ndim - 1, range(1, x.ndim - 1)
    usual = jax.lax.ConvDimensionNumbers((0, last, *middle), (last, last - 1, *range(last - 1)), (0, last, *middle))
    x, filters = x.transpose(batch, *spatial, channel), filters.transpose(*window, inputs, outputs)
    return jnp.moveaxis(convolution.bind(x, filters, dimension_numbers=usual, **options), usual.out_spec, output_axes)


def _factors(operands: Sequence[Array], dimension_numbers: Any, **_: Any) -> tuple[Array, Array] | None:
    """None where the inner product of two wholes would take less work."""
    summed, (shared, _shared) = dimension_numbers
    terms = math.prod(operands[0].shape[axis] for axis in summed[0])
    if shared or not terms or not all(jnp.issubdtype(each.dtype, jnp.floating) for each in operands):
        return None
    rows, columns = (each.size // terms for each in operands)
    if terms**2 * (rows + columns) >= rows * columns:
        return None
    left, right = (jnp.moveaxis(x, axes, range(len(axes))).reshape(terms, -1) for x, axes in zip(operands, summed))
    return left, right
