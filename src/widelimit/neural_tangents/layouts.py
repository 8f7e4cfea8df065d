"""Where an array has its items and its channels. Within a layer they are first and last: the *usual* layout."""

from dataclasses import dataclass
from typing import Any

from widelimit.errors import InputError, whole_number
from widelimit.frontends.values import Value
from widelimit.model.arrays import Array, namespace


class Dims(tuple):
    """A shape, which unlike a tuple is no tree."""


@dataclass(frozen=True)
class Axes:
    batch: int = 0
    channel: int = -1

    @classmethod
    def checked(cls, layer: str, batch_axis: Any, channel_axis: Any) -> "Axes":
        given = {"batch_axis": batch_axis, "channel_axis": channel_axis}
        return cls(*(whole_number(f"{layer}({name})", axis, -64, 64) for name, axis in given.items()))

    @classmethod
    def of_letters(cls, letters: str) -> "Axes":
        return cls(letters.index("N"), letters.index("C"))

    def order(self, count: int) -> tuple[int, ...]:
        """Among so many axes: the items', the spatial ones, and the channels'."""
        ends = [axis % count for axis in (self.batch, self.channel) if -count <= axis < count]
        if len(set(ends)) < 2:
            raise InputError(
                f"batch_axis={self.batch} and channel_axis={self.channel} must be two axes of an array that has {count}"
            )
        return ends[0], *(axis for axis in range(count) if axis not in ends), ends[1]

    def inward(self, x: Any) -> Any:
        """An array or a shape, in the usual layout."""
        return permuted(x, self.order(len(x) if isinstance(x, Dims) else x.ndim))

    def outward(self, x: Any) -> Any:
        return unpermuted(x, self.order(len(x) if isinstance(x, Dims) else x.ndim))


def permuted(x: Array | Dims, order: tuple[int, ...]) -> Any:
    if order == tuple(range(len(order))):
        return x
    return Dims(x[axis] for axis in order) if isinstance(x, Dims) else namespace(x).permute_dims(x, order)


def unpermuted(x: Array | Dims, order: tuple[int, ...]) -> Any:
    return permuted(x, tuple(map(order.index, range(len(order)))))


@dataclass(frozen=True)
class Flow:
    """A tensor, and how neural-tangents arranges it and its kernel."""

    value: Value
    axes: Axes
    is_reversed: bool = False  # each convolution there reverses the order of the kernel's spatial axes
    is_diagonal: bool = False  # after a ConvLocal it drops the zeros between different positions

    @property
    def order(self) -> tuple[int, ...]:
        return self.axes.order(len(self.value.spatial) + 2)

    def shape(self, items: int) -> Dims:
        return self.axes.outward(Dims((items, *self.value.spatial, self.value.channels)))

    def require(self, axes: Axes, place: str) -> None:
        if axes.order(len(self.order)) != self.order:
            raise InputError(
                f"{place}: it has batch_axis={axes.batch} and channel_axis={axes.channel}, but its input has those at "
                f"{self.order[0]} and {self.order[-1]}; give every layer the layout that reaches it"
            )
