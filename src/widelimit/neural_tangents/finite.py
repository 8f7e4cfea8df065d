"""A node's finite network: `init_fn` and `apply_fn`."""

import functools
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from widelimit.errors import InputError, lengths, shown, unknown_choice
from widelimit.model.arrays import is_traced, jax_defaults, like, namespace
from widelimit.neural_tangents.arguments import (
    Seed,
    as_floats,
    check_finite,
    jax_precision,
    numbers,
    ready,
    tree_map,
)
from widelimit.neural_tangents.layouts import Dims
from widelimit.neural_tangents.nodes import At, Masked, Node
from widelimit.neural_tangents.own_layers import Foreign
from widelimit.neural_tangents.refusals import UnsupportedError

# Those that `apply_fn` and `kernel_fn` share, so that a script may give both the same.
KEYWORDS = ("rng", "mask_constant", "pattern", "batch_axis", "channel_axis", "diagonal_batch", "diagonal_spatial")
TO_PYTORCH = "give to_network(...).net to widelimit.kernel or widelimit.torch_module"


@dataclass(frozen=True)
class MaskedArray:
    """What `apply_fn` gives with a `mask_constant`, and takes in the place of an array.

    Attributes:
        masked_value: The outputs, which are 0 where they are masked.
        mask: True where they are.
    """

    masked_value: Any
    mask: Any

    def __post_init__(self) -> None:
        if "jax" in sys.modules:
            _register_with_jax()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.masked_value.shape

    @property
    def ndim(self) -> int:
        return self.masked_value.ndim


@functools.cache
def _register_with_jax() -> None:
    sys.modules["jax"].tree_util.register_dataclass(MaskedArray, ["masked_value", "mask"], [])


def check_keywords(node: Node, function: str, options: Mapping[str, Any]) -> None:
    """A layer of the user's own may read any."""
    unknown = [name for name, value in options.items() if name not in KEYWORDS and value is not None]
    if unknown and not any(isinstance(part, Foreign) for part in node.parts()):
        raise UnsupportedError(f"{function}({unknown[0]}=...): {unknown_choice(unknown[0], KEYWORDS)}")


def as_inputs(name: str, x: Any, mask_constant: Any, precision: str | None, keeps_type: bool = False) -> Masked:
    """In floats, unless it `keeps_type` for the engines, which convert a few at a time. The constant may be NaN."""
    array = numbers(name, x.masked_value if isinstance(x, MaskedArray) else x, TO_PYTORCH)
    mask = x.mask if isinstance(x, MaskedArray) else None
    if mask is None and mask_constant is None:
        return Masked(array if keeps_type and precision is None else as_floats(array, precision))
    values = as_floats(array, precision)
    xp = namespace(values)
    if mask is None:
        constant = mask_constant if is_traced(mask_constant) else float(mask_constant)  # which takes the array's type
        mask = (array == constant) | ((array != array) & (constant != constant))
    return Masked(xp.where(mask, 0, values), 1 - like(mask, values) * xp.ones_like(values))


def checked_shape(input_shape: Any) -> Dims:
    """The number of images may be left open, as -1 or None."""
    if not isinstance(input_shape, list | tuple) or len(input_shape) < 2:
        raise InputError(f"input_shape: expected (n, *spatial, channels), where n may be -1, got {shown(input_shape)}")
    is_open = [each is None or each in (-1, 0) for each in input_shape]
    if sum(is_open) > 1:
        raise InputError(f"input_shape: only the number of images may be left open, got {shown(input_shape)}")
    return Dims(each if left else lengths("input_shape", each)[0] for each, left in zip(input_shape, is_open))


def finite_network(node: Node) -> tuple[Callable, Callable]:
    def init_fn(rng: Any, input_shape: Any) -> tuple[Any, Any]:
        """The output's shape and the parameters, from a seed or JAX's key, and the shape `(n, *spatial, channels)`."""
        shapes = node.inputs(checked_shape, input_shape)
        with jax_defaults():
            shapes, params = node.walk(lambda leaf, x, at: leaf.init(x, at), shapes, At(node.name, seed=Seed(rng)))
        return tree_map(tuple, shapes), params

    def apply_fn(params: Any, inputs: Any, rng: Any = None, **options: Any) -> Any:
        """The finite network's outputs. Dropout needs a seed or a key as `rng`."""
        check_keywords(node, "apply_fn", options)
        mask_constant = options.get("mask_constant")
        precision = jax_precision(params, inputs, rng, options)
        at = At(node.name, params, None if rng is None else Seed(rng), options)

        def checked(x: Any) -> Masked:
            found = as_inputs("inputs", x, mask_constant, precision)
            if precision is None and found.values.ndim > 1:  # in JAX, it would wait for the device
                check_finite("inputs", found.values)
            return found

        with jax_defaults(precise=False):
            outputs, _ = node.walk(lambda leaf, x, at: (leaf.apply(x, at), ()), node.inputs(checked, inputs), at)
        return tree_map(
            lambda x: ready(x.values) if x.visible is None else MaskedArray(x.values, x.visible == 0), outputs
        )

    init_fn.__name__ = apply_fn.__name__ = node.name
    return init_fn, apply_fn
