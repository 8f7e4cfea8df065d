"""What all the layers do with their arguments, and the names that some arguments take."""

import enum
import functools
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np
from array_api_compat import is_jax_array

from widelimit.errors import checked_factor
from widelimit.model.arrays import is_traced
from widelimit.neural_tangents.arguments import tree_map
from widelimit.neural_tangents.kernels import Triple, triple
from widelimit.neural_tangents.nodes import Node

Arguments = ParamSpec("Arguments")
Padding = enum.Enum("Padding", {name: name for name in ("CIRCULAR", "SAME", "VALID")})  # type: ignore[misc]
AggregateImplementation = enum.Enum("AggregateImplementation", {name: name for name in ("DENSE", "SPARSE")})  # type: ignore[misc]
PositionalEmbedding = enum.Enum("PositionalEmbedding", {name: name for name in ("NONE", "SUM", "CONCAT")})  # type: ignore[misc]
AttentionMechanism = enum.Enum(  # type: ignore[misc]
    "AttentionMechanism", {name: name for name in ("SOFTMAX", "IDENTITY", "ABS", "RELU")}
)


def _plain(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.name
    if is_jax_array(value) and not is_traced(value):
        value = np.asarray(value)
    return value.item() if isinstance(value, np.ndarray) and not value.ndim else value


def makes_triple(function: Callable[Arguments, Node]) -> Callable[Arguments, Triple]:
    """The function gets names for members of an enumeration, and Python's numbers or NumPy's arrays for JAX's."""

    @functools.wraps(function)
    def layer(*arguments: Any, **keywords: Any) -> Triple:
        plain = {name: tree_map(_plain, value) for name, value in keywords.items()}
        return triple(function(*tree_map(_plain, arguments), **plain))

    return layer


def deviation(place: str, value: Any) -> Any:
    """A number, or one that JAX traces."""
    return value if is_traced(value) and not np.ndim(value) else checked_factor(place, value)
