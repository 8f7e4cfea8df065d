"""The kernels of one finite network, which is any function that JAX can differentiate."""

import enum
import functools
import math
import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from widelimit.errors import InputError, shown, whole_number
from widelimit.kernels.task import KINDS
from widelimit.model.arrays import Array, jax_defaults
from widelimit.neural_tangents.arguments import as_asked, wanted_names
from widelimit.neural_tangents.jacobians import Share, jacobian, products
from widelimit.neural_tangents.stax import unmask_fn
from widelimit.support.memory import total_memory

PRODUCT_BYTES = 2**25  # of the gradients that NTK-vector products hold at a time


class NtkImplementation(enum.IntEnum):
    """NTK_VECTOR_PRODUCTS holds no Jacobian. The others all contract Jacobians, with dense layers' kept in factors.

    They too take the products where the Jacobians would fill a third of the memory.
    """

    AUTO = 0
    JACOBIAN_CONTRACTION = 1
    NTK_VECTOR_PRODUCTS = 2
    STRUCTURED_DERIVATIVES = 3


@dataclass(frozen=True)
class _Side:
    """One set of inputs, with its own keywords."""

    f: Callable
    x: Any
    keywords: dict[str, Any]

    def __call__(self, params: Any) -> Any:
        return unmask_fn(self.f)(params, self.x, **self.keywords)


def _sides(f: Callable, x1: Any, x2: Any, keywords: Mapping[str, Any]) -> list[_Side]:
    """One, or two. A keyword that is a pair has a value for each, and a lone key is split unless the sets are equal."""
    pairs = {
        name: value if isinstance(value, tuple) and len(value) == 2 else (value,) * 2
        for name, value in keywords.items()
    }
    is_one_set = not jax.tree.leaves(x2)
    if (key := keywords.get("rng")) is not None and not is_one_set:
        if not isinstance(key, tuple):
            both = zip(jax.tree.leaves(x1), jax.tree.leaves(x2))
            are_equal = jnp.array([jnp.array_equal(a, b) for a, b in both]).all()
            pairs["rng"] = key, jax.lax.select(are_equal, key, jax.random.split(key)[1])
        elif key[1] is None:
            pairs["rng"] = key[0], key[0]
    inputs = [x1] if is_one_set else [x1, x2]
    return [_Side(f, x, {name: pair[index] for name, pair in pairs.items()}) for index, x in enumerate(inputs)]


@dataclass(frozen=True)
class _Pairing:
    """How the axes of two outputs become those of a kernel."""

    trace_axes: Any
    diagonal_axes: Any

    def subscripts(self, first: Sequence[int], second: Sequence[int]) -> tuple[str, str, str, str, int]:
        """For outputs of those shapes: the letters of each, of the kernel, and of that with its traced axes; and the
        number of terms in its trace."""
        count = len(first)
        traced, diagonal = (
            {whole_number(name, axis, -count, count - 1) % count for axis in np.ravel(axes).tolist()}
            for name, axes in (("trace_axes", self.trace_axes), ("diagonal_axes", self.diagonal_axes))
        )
        if traced & diagonal or len(second) != count or any(first[at] != second[at] for at in traced | diagonal):
            raise InputError(
                f"trace_axes={shown(self.trace_axes)} and diagonal_axes={shown(self.diagonal_axes)} must be different "
                f"axes, along which the outputs {tuple(first)} and {tuple(second)} agree"
            )
        left = string.ascii_lowercase[:count]
        right = "".join(each if at in traced | diagonal else each.upper() for at, each in enumerate(left))
        by_axis = [a if a == b else a + b for a, b in zip(left, right)]
        kernel = "".join(each for at, each in enumerate(by_axis) if at not in traced)
        return left, right, kernel, "".join(by_axis), math.prod(first[at] for at in traced)

    def of_outputs(self, first: Array, second: Array) -> Array:
        left, right, kernel, _, terms = self.subscripts(first.shape, second.shape)
        return jnp.einsum(f"{left},{right}->{kernel}", first, second) / terms

    def of_jacobians(self, shapes: Sequence[Sequence[int]], firsts: Sequence[Share], seconds: Sequence[Share]) -> Array:
        left, right, kernel, untraced, terms = self.subscripts(shapes[0], shapes[-1])

        def inner(first: Share, second: Share) -> Array:
            if len(first) == 1:
                return jnp.einsum(f"{left}z,{right}z->{kernel}", *first, *second)
            a, b = (jnp.einsum(f"{left}yz,{right}Yz->{untraced}yY", *each) for each in zip(first, second))
            return jnp.einsum(f"{untraced}yY->{kernel}", a * b)

        return sum(map(inner, firsts, seconds)) / terms

    def of_whole(self, whole: Array) -> Array:
        """From the first output's axes and then the second's."""
        left, right, kernel, _, terms = self.subscripts(whole.shape[: whole.ndim // 2], whole.shape[whole.ndim // 2 :])
        return jnp.einsum(f"{left}{right}->{kernel}", whole) / terms


class _Tangents:
    """The NTK of each of a function's outputs, which are numbered as the leaves of their tree."""

    def __init__(self, sides: Sequence[_Side], params: Any, vmap_axes: Any) -> None:
        self._sides = sides
        self._leaves, self._structure = jax.tree.flatten(params)
        self._moving = {at: x for at, x in enumerate(self._leaves) if jnp.issubdtype(jnp.result_type(x), jnp.inexact)}
        self._params = [jnp.asarray(each) for each in self._moving.values()] or [jnp.zeros(0)]
        outputs = [jax.eval_shape(functools.partial(side, params)) for side in sides]
        self.structure = jax.tree.structure(outputs[0])
        self.shapes = [[each.shape for each in pair] for pair in zip(*map(jax.tree.leaves, outputs))]
        is_triple = isinstance(vmap_axes, tuple) and len(vmap_axes) == 3
        self._in_axes, out_axes, keyword_axes = vmap_axes if is_triple else (vmap_axes, vmap_axes, {})
        self._out_axes = _for_each_leaf(out_axes, outputs[0])
        self._keyword_axes: dict[str, Any] = keyword_axes or {}

    def _output(self, side: _Side, number: int, moving: list[Array]) -> Array:
        leaves = dict(enumerate(self._leaves)) | dict(zip(self._moving, moving))
        return jax.tree.leaves(side(self._structure.unflatten(leaves.values())))[number]

    def _jacobian(self, side: _Side, number: int, factored: bool) -> list[Share]:
        if (out_axis := self._out_axes[number]) is None:
            return jacobian(functools.partial(self._output, side, number), self._params, factored)
        mapped = side.x, {name: side.keywords[name] for name in self._keyword_axes if name in side.keywords}
        inputs, structure = jax.tree.flatten(mapped)
        axes = _for_each_leaf((self._in_axes, {name: self._keyword_axes[name] for name in mapped[1]}), mapped)

        def of_one_item(*items: Array) -> list[Share]:
            x, keywords = structure.unflatten(x if at is None else jnp.expand_dims(x, at) for x, at in zip(items, axes))
            one = _Side(side.f, x, side.keywords | keywords)
            return jacobian(lambda moving: self._output(one, number, moving).squeeze(out_axis), self._params, factored)

        return jax.vmap(of_one_item, tuple(axes), out_axis % len(self.shapes[number][0]))(*inputs)

    def by_contraction(self, number: int, pairing: _Pairing) -> Array:
        pairing.subscripts(self.shapes[number][0], self.shapes[number][-1])  # which refuses wrong axes before the work
        jacobians = [self._jacobian(side, number, factored=True) for side in self._sides]
        if list(map(len, jacobians[0])) != list(map(len, jacobians[-1])):  # as sets of other sizes may choose
            jacobians = [self._jacobian(side, number, factored=False) for side in self._sides]
        return pairing.of_jacobians(self.shapes[number], jacobians[0], jacobians[-1])

    def fits(self, number: int) -> bool:
        room = total_memory() // 3
        if sum(map(math.prod, self.shapes[number])) * sum(each.nbytes for each in self._params) < room:
            return True
        shares = jax.eval_shape(lambda: [self._jacobian(side, number, factored=True) for side in self._sides])
        return sum(each.size * each.dtype.itemsize for each in jax.tree.leaves(shares)) < room

    def by_products(self, number: int, pairing: _Pairing) -> Array:
        first, second = (functools.partial(self._output, side, number) for side in (self._sides[0], self._sides[-1]))
        at_once = max(PRODUCT_BYTES // (sum(each.nbytes for each in self._params) or 1), 1)
        return pairing.of_whole(products(first, second, self._params, at_once))


def _for_each_leaf(axes: Any, tree: Any) -> list[int | None]:
    """`axes` is one for all, or a tree of which each leaf serves a part of that one."""
    found: list[int | None] = []
    try:
        jax.tree.map(
            lambda axis, part: found.extend([axis] * len(jax.tree.leaves(part))),
            axes,
            tree,
            is_leaf=lambda x: x is None,
        )
    except ValueError as error:
        raise InputError(f"vmap_axes: {shown(axes)} does not have the structure of its arrays ({error})") from None
    return found


def is_empirical(function: Callable) -> Callable:
    """Marks a function that `batch` compiles."""
    function.is_empirical = True  # type: ignore[attr-defined]
    return function


def empirical_nngp_fn(f: Callable, trace_axes: Sequence[int] = (-1,), diagonal_axes: Sequence[int] = ()) -> Callable:
    """The products of one network's outputs, whose mean over networks is the NNGP.

    Args:
        f: The network, `f(params, x, **kwargs)`. Its parameters, inputs and outputs may be any of JAX's trees.
        trace_axes: Of the output, along which the kernel is the mean of its diagonal.
        diagonal_axes: Of the output, along which it is only the diagonal. It has every other axis twice, in turns.

    Returns:
        `nngp_fn(x1, x2, params, **kwargs)`. A keyword that is a pair has one value for each set.

    >>> import jax.numpy as jnp
    >>> import widelimit.neural_tangents as nt
    >>> nt.empirical_nngp_fn(lambda w, x: x @ w)(jnp.ones((1, 2)), None, jnp.ones((2, 1))).tolist()
    [[4.0]]
    """

    @is_empirical
    def nngp_fn(x1: Any, x2: Any, params: Any, **keywords: Any) -> Any:
        outputs = [side(params) for side in _sides(f, x1, x2, keywords)]
        return jax.tree.map(_Pairing(trace_axes, diagonal_axes).of_outputs, outputs[0], outputs[-1])

    return nngp_fn


def empirical_ntk_fn(
    f: Callable,
    trace_axes: Sequence[int] = (-1,),
    diagonal_axes: Sequence[int] = (),
    vmap_axes: Any = None,
    implementation: int = NtkImplementation.JACOBIAN_CONTRACTION,
    **internal: Any,
) -> Callable:
    """The NTK of one network: the inner products of its outputs' gradients in all its floating parameters.

    Args:
        f: The network, `f(params, x, **kwargs)`. Its parameters, inputs and outputs may be any of JAX's trees.
        trace_axes: Of the output, along which the kernel is the mean of its diagonal.
        diagonal_axes: Of the output, along which it is only the diagonal. It has every other axis twice, in turns.
        vmap_axes: The items' axis, if `f` takes each item alone, which makes it far faster. It may be a triple, with
            the axes of the inputs, of the outputs, and of keywords by name.
        implementation: An `NtkImplementation`.
        **internal: `_j_rules`, `_s_rules` and `_fwd`, which have no effect.

    Returns:
        `ntk_fn(x1, x2, params, **kwargs)`. A keyword that is a pair has one value for each set.

    >>> import jax.numpy as jnp
    >>> import widelimit.neural_tangents as nt
    >>> nt.empirical_ntk_fn(lambda w, x: x @ w, vmap_axes=0)(jnp.ones((1, 2)), None, jnp.ones((2, 1))).tolist()
    [[2.0]]
    """
    if unknown := set(internal) - {"_j_rules", "_s_rules", "_fwd"}:
        raise InputError(
            f"{min(unknown)}: there is no such argument; keywords for f go to the function that this returns"
        )
    wants_products = whole_number("implementation", implementation, 0, 3) == NtkImplementation.NTK_VECTOR_PRODUCTS
    pairing = _Pairing(trace_axes, diagonal_axes)

    @is_empirical
    def ntk_fn(x1: Any, x2: Any, params: Any, **keywords: Any) -> Any:
        with jax_defaults(precise=False):
            tangents = _Tangents(_sides(f, x1, x2, keywords), params, vmap_axes)
            methods = [
                tangents.by_products if wants_products or not tangents.fits(number) else tangents.by_contraction
                for number in range(len(tangents.shapes))
            ]
            return tangents.structure.unflatten(method(number, pairing) for number, method in enumerate(methods))

    return ntk_fn


def empirical_kernel_fn(
    f: Callable,
    trace_axes: Sequence[int] = (-1,),
    diagonal_axes: Sequence[int] = (),
    vmap_axes: Any = None,
    implementation: int = NtkImplementation.JACOBIAN_CONTRACTION,
    **internal: Any,
) -> Callable:
    """Either kernel of one network, or both.

    Args:
        f: As for `empirical_ntk_fn`.
        trace_axes: Likewise.
        diagonal_axes: Likewise.
        vmap_axes: Likewise.
        implementation: Likewise.
        **internal: Likewise.

    Returns:
        `kernel_fn(x1, x2, get, params, **kwargs)`, where `get` is "nngp", "ntk", a tuple of them, or None for both.

    >>> import jax.numpy as jnp
    >>> import widelimit.neural_tangents as nt
    >>> nt.empirical_kernel_fn(lambda w, x: x @ w)(jnp.ones((1, 2)), None, None, jnp.ones((2, 1))).ntk.tolist()
    [[2.0]]
    """
    functions = {
        "nngp": empirical_nngp_fn(f, trace_axes, diagonal_axes),
        "ntk": empirical_ntk_fn(f, trace_axes, diagonal_axes, vmap_axes, implementation, **internal),
    }

    @is_empirical
    def kernel_fn(x1: Any, x2: Any, get: Any, params: Any, **keywords: Any) -> Any:
        found = {name: functions[name](x1, x2, params, **keywords) for name in wanted_names(get, KINDS)}
        return jax.tree.map(lambda *each: as_asked(get, "EmpiricalKernel", dict(zip(found, each))), *found.values())

    return kernel_fn


def empirical_ntk_vp_fn(f: Callable, x1: Any, x2: Any, params: Any, **keywords: Any) -> Callable:
    """Products with one network's NTK, each at the cost of a few passes and without the matrix.

    Args:
        f: The network, `f(params, x, **kwargs)`.
        x1: The inputs of the NTK's rows.
        x2: Those of its columns, or None for `x1`.
        params: The network's.
        **keywords: For `f`. One that is a pair has a value for each set.

    Returns:
        A function from something of the shape of `f(params, x2)` to the product, of the shape of `f(params, x1)`.

    >>> import jax.numpy as jnp
    >>> import widelimit.neural_tangents as nt
    >>> nt.empirical_ntk_vp_fn(lambda w, x: x @ w, jnp.ones((1, 2)), None, jnp.ones(2))(jnp.array([3.0])).tolist()
    [6.0]
    """
    sides = _sides(f, x1, x2, keywords)

    def product(cotangents: Any) -> Any:
        gradient = jax.vjp(sides[-1].__call__, params)[1](cotangents)
        return jax.jvp(sides[0].__call__, (params,), gradient)[1]

    return product
