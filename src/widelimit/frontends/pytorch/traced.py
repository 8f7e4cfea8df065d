"""A tensor's `Value` with the order of its axes and the padding that it has, and the windows that take that."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from widelimit.errors import InputError
from widelimit.frontends.values import Value


@dataclass(frozen=True)
class Traced:
    """A tensor that depends on the input."""

    value: Value
    # A letter for each of the tensor's axes: n for images, c for channels, a digit for a spatial axis, or p for all.
    layout: str
    padding: tuple[tuple[int, int], ...] = ()  # along each axis, which waits for a window to take it
    padding_mode: str = "zeros"

    @classmethod
    def plain(cls, value: Value) -> "Traced":
        return cls(value, "nc" + "".join(map(str, range(len(value.spatial)))))

    @classmethod
    def channels_last(cls, value: Value) -> "Traced":
        return cls(value, f"n{cls.plain(value).layout[2:]}c")

    @property
    def has_every_axis(self) -> bool:
        """Whether each spatial axis is one of the tensor's."""
        return sorted(self.layout) == sorted(Traced.plain(self.value).layout)

    def spatial_in(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Of a tensor of that shape, which is laid out like this one."""
        return tuple(shape[self.layout.index(str(axis))] for axis in range(len(self.value.spatial)))

    def regroupings(self) -> list["Traced"]:
        """The same values in the same order, with the spatial axes apart or as one."""
        value = self.value
        pairs = [Traced.plain(value), Traced(value, "ncp")], [Traced.channels_last(value), Traced(value, "npc")]
        return next((pair for pair in pairs if self in pair), [])

    @property
    def unpadded(self) -> Value:
        if self.padding:
            raise InputError("padding is translated only directly before a convolution or a pooling")
        return self.value

    @property
    def channels_first(self) -> Value:
        if self.layout != Traced.plain(self.value).layout:
            raise InputError("the tensor's axes are not (images, channels, *spatial) here")
        return self.value

    def lengths(self, images: int) -> tuple[int, ...]:
        spatial = self.value.spatial
        padded = [length + sum(cells) for length, cells in zip(spatial, self.padding or [()] * len(spatial))]
        named = {"n": images, "c": self.value.channels, "p": math.prod(spatial)}
        return tuple(named[letter] if letter in named else padded[int(letter)] for letter in self.layout)

    def letters(self, dims: int | Sequence[int]) -> str:
        return "".join(self.layout[dim] for dim in ([dims] if isinstance(dims, int) else dims))


def per_axis(value: Any, x: Traced) -> tuple[int, ...]:
    values = (value,) if isinstance(value, int) else tuple(value)
    return values * len(x.value.spatial) if len(values) == 1 else values


def shortest(values: Any) -> Any:
    """One number, where all axes have the same."""
    return values[0] if not isinstance(values, str) and len(set(values)) == 1 else values


def window_geometry(x: Traced, spans: Sequence[int], stride: Any, padding: Any) -> dict[str, Any]:
    """A window's own padding together with what waits for it."""
    strides = per_axis(stride, x)
    same = [
        divmod(max((math.ceil(length / step) - 1) * step + span - length, 0), 2)
        for length, span, step in zip(x.value.spatial, spans, strides)
    ]
    own = [(cells, cells) for cells in per_axis(0 if isinstance(padding, str) else padding, x)]
    if padding == "same":
        own = [((span - 1) // 2, span // 2) for span in spans]
    cells = [(a + c, b + d) for (a, b), (c, d) in zip(own, x.padding or [(0, 0)] * len(own))]
    geometry = {"stride": strides, "padding_mode": x.padding_mode}
    if x.padding_mode == "zeros" or not any(map(any, own)):
        if all(before == after for before, after in cells):
            return geometry | {"padding": [before for before, _ in cells] if any(map(any, cells)) else "valid"}
        if cells == [(half, half + odd) for half, odd in same]:
            return geometry | {"padding": "same"}
    raise InputError("its padding is lopsided, or mixes zeros with wrapping around")
