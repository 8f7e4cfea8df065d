"""XLA's general product, on the array API."""

import string
from dataclasses import dataclass
from typing import Any

from widelimit.errors import InputError, shown
from widelimit.model.arrays import Array, common_namespace
from widelimit.neural_tangents.layouts import Axes, Dims
from widelimit.neural_tangents.moments import Moments
from widelimit.neural_tangents.refusals import UnsupportedError


@dataclass(frozen=True)
class Contraction:
    """Of an input with another array. The result has the shared axes, then the left one's own, then the right one's."""

    dimension_numbers: Any  # ((summed axes of the left, of the right), (shared axes of the left, of the right))
    is_left: bool  # the input

    def _of_input(self) -> tuple[Any, Any, Any, Any]:
        """The input's summed axes and the other's, and their shared ones likewise."""
        try:
            (a, b), (c, d) = self.dimension_numbers
        except (TypeError, ValueError):
            raise InputError(f"dimension_numbers: expected two pairs, got {shown(self.dimension_numbers)}") from None
        return (a, b, c, d) if self.is_left else (b, a, d, c)

    def letters(self, count: int, other_count: int) -> tuple[str, str, str]:
        """For the axes of the input, the other array and the result."""
        summed, other_summed, shared, other_shared = self._of_input()
        own = string.ascii_lowercase[:count]
        partners = dict(zip([*other_summed, *other_shared], [*summed, *shared]))
        if not set(partners) <= set(range(other_count)) or not set(partners.values()) <= set(range(count)):
            raise InputError(f"dimension_numbers: {shown(self.dimension_numbers)} names an axis that its array lacks")
        other = "".join(
            own[partners[at]] if at in partners else string.ascii_uppercase[at] for at in range(other_count)
        )
        free = ["".join(letter for letter in a if letter not in b) for a, b in ((own, other), (other, own))]
        return own, other, "".join([*(own[axis] for axis in shared), *(free if self.is_left else free[::-1])])

    def shape(self, shape: Dims, other_shape: tuple[int, ...]) -> Dims:
        own, other, result = self.letters(len(shape), len(other_shape))
        return Dims(map((dict(zip(own, shape)) | dict(zip(other, other_shape))).get, result))

    def apply(self, x: Array, other: Array) -> Array:
        own, others, result = self.letters(x.ndim, other.ndim)
        if any(x.shape[own.index(each)] != length for each, length in zip(others, other.shape) if each in own):
            raise InputError(f"dimension_numbers: they pair axes of {x.shape} and {other.shape} that differ in length")
        xp = common_namespace(x, other)
        return xp.einsum(f"{own},{others}->{result}", x, xp.asarray(other, dtype=x.dtype))

    def axes_after(self, order: tuple[int, ...], other_count: int, place: str) -> Axes:
        own, other, result = self.letters(len(order), other_count)
        if own[order[-1]] in other or own[order[0]] not in result:
            raise UnsupportedError(f"{place}: a kernel needs the channels' axis left alone, and the items' not summed")
        return Axes(result.index(own[order[0]]), result.index(own[order[-1]]))

    def reads_items(self, order: tuple[int, ...]) -> bool:
        return order[0] in self._of_input()[2]

    def carry(self, moments: Moments, others: tuple[Array, Array], place: str) -> Moments:
        """`others` has the other array for each set."""
        axes = self.axes_after(moments.flow.order, others[0].ndim, place)
        moments.require_pairs(place, positions=bool(len(self._of_input()[0])))
        return moments.mapped(
            lambda index, x: self.apply(x, others[index]), axes, lambda index, x: self.apply(x, abs(others[index]))
        )
