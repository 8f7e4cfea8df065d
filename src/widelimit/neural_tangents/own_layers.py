"""The leaves that run a user's code on kernels."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from widelimit.errors import InputError, shown
from widelimit.model.activations.base import Pointwise
from widelimit.model.arrays import Array, namespace
from widelimit.model.elementwise import apply_elementwise
from widelimit.model.record import record
from widelimit.neural_tangents.arguments import leaves, tree_map
from widelimit.neural_tangents.kernel_record import Kernel, as_kernel, as_moments
from widelimit.neural_tangents.layouts import Dims, Flow
from widelimit.neural_tangents.leaves import Nonlinear
from widelimit.neural_tangents.moments import Moments
from widelimit.neural_tangents.nodes import At, Leaf, Masked, Visit
from widelimit.neural_tangents.refusals import NoNetwork, UnsupportedError


@record
class GivenMoments(Pointwise):
    """An activation by its expectations, which are JAX's functions of three numbers."""

    function: Callable | None
    expectation: Callable | None
    slope_expectation: Callable | None

    def __call__(self, x: Array) -> Array:
        if self.function is None:
            raise UnsupportedError("Elementwise: a finite network needs its fn")
        return apply_elementwise("Elementwise(fn)", sys.modules["jax"].numpy.vectorize(self.function), x)

    def moment(self, k: Array, v1: Array, v2: Array) -> Array:
        return self._each(self.expectation, k, v1, v2)

    def slope_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        """By Price's theorem, it is the slope of the first in the covariance."""
        return self._each(self.slope_expectation or sys.modules["jax"].grad(self.expectation), k, v1, v2)

    def _each(self, function: Callable | None, *arguments: Array) -> Array:
        if function is None:
            raise UnsupportedError("Elementwise: a kernel needs its nngp_fn; or use ElementwiseNumerical")
        vectorised = sys.modules["jax"].numpy.vectorize(function)
        return apply_elementwise(
            "Elementwise(nngp_fn)", vectorised, *namespace(arguments[0]).broadcast_arrays(*arguments)
        )


class ByMoments(Nonlinear):
    def translate(self, flow: Any, at: At) -> Flow:
        raise NoNetwork(at.place, "it gives an activation by its expectations")

    def carry(self, moments: Any, at: At) -> Moments:
        return moments.after(Nonlinear.translate(self, moments.flow, at), at.place, {})


@dataclass(eq=False)
class Foreign(Leaf):
    """A user's own three functions."""

    init_fn: Callable
    apply_fn: Callable
    kernel_fn: Callable

    def walk(self, visit: Visit, x: Any, at: At) -> tuple[Any, Any]:
        return visit(self, x, at)

    def init(self, shape: Any, at: At) -> tuple[Dims, Any]:
        assert at.seed
        shape, params = self.init_fn(at.seed.source, tree_map(tuple, shape))
        return as_dims(shape), params

    def apply(self, x: Any, at: At) -> Masked:
        if any(each.visible is not None for each in leaves(x)):
            raise UnsupportedError(f"{at.place}: a layer of your own takes no masks")
        options = {**at.options, **({"rng": at.seed.source} if at.seed else {})}
        return tree_map(Masked, self.apply_fn(at.params, tree_map(lambda each: each.values, x), **options))

    def translate(self, flow: Any, at: At) -> Flow:
        raise NoNetwork(at.place, "it is a layer of your own")

    def carry(self, moments: Any, at: At) -> Moments:
        needs = getattr(self.kernel_fn, "requirements", {})
        for each in leaves(moments):
            wants_items, wants_positions = needs.get("diagonal_batch") is False, not needs.get("diagonal_spatial")
            each.require_pairs(
                at.place, items=wants_items, positions=wants_positions and "diagonal_spatial" not in at.options
            )
        kernels = self.kernel_fn(tree_map(as_kernel, moments), **at.options)
        if not all(isinstance(each, Kernel) for each in leaves(kernels)):
            raise InputError(f"{at.place}: its kernel_fn must return a Kernel, got {shown(kernels)}")
        return tree_map(as_moments, kernels)


def as_dims(shapes: Any) -> Any:
    """Of a shape, or of a tree of them."""
    return type(shapes)(map(as_dims, shapes)) if shapes and isinstance(shapes[0], list | tuple) else Dims(shapes)
