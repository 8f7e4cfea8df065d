"""What only rearranges values."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from widelimit.errors import InputError
from widelimit.frontends.pytorch.operations.base import Rules
from widelimit.frontends.pytorch.traced import Traced
from widelimit.frontends.values import concatenated
from widelimit.model.layers.pooling import GlobalAvgPool
from widelimit.model.layers.resizing import Resize


class AxisRules(Rules):
    def cat(self, tensors: Sequence[Any], dim: int = 0, *, axis: int | None = None) -> Traced:
        dim = dim if axis is None else axis
        if not all(isinstance(x, Traced) and x.layout == tensors[0].layout and x.letters(dim) == "c" for x in tensors):
            raise InputError("only features that are joined along their channels are translated")
        return replace(tensors[0], value=concatenated(self.place, [x.unpadded for x in tensors]))

    def chunk(self, input: Traced, chunks: Any, dim: int = 0) -> Traced:
        return self.some_channels(input, dim)

    def getitem(self, input: Traced, index: Any) -> Traced:
        entries = index if isinstance(index, tuple) else (index,)
        if not all(
            each is None or each is ... or (isinstance(each, slice) and each == slice(None)) for each in entries
        ):
            raise InputError("it takes a part of a tensor by indexing, which is not translated")
        return self.reshape(input)

    def expand(self, input: Traced, *_: Any, **__: Any) -> Traced:
        if self.shape == input.lengths(self.shape[0]):
            return input
        if len(self.shape) != len(input.layout) or not input.has_every_axis:
            raise InputError("it repeats a tensor along new axes, and only its positions can be repeated")
        return self.by_channel(input, Resize(input.spatial_in(self.shape)))

    def reshape(self, input: Traced, *_: Any, **__: Any) -> Traced:
        """By the shape that results."""
        value = input.unpadded
        images, *rest = self.shape
        positions = math.prod(value.spatial)
        if self.shape == input.lengths(images):
            return input
        if input.layout[0] == "n" and math.prod(rest) == value.channels * positions:
            if len(rest) <= 1:
                return Traced(value.flattened(self.place), "nc"[: len(self.shape)])
            for regrouped in input.regroupings():
                if regrouped.lengths(images) == self.shape:
                    return regrouped
            if positions == 1 and value.channels in (rest[0], rest[-1]):  # with axes of one position
                spread = value.of_one_position
                spread = spread.then(self.place, GlobalAvgPool()) if spread.spatial else spread
                spread = spread.then(self.place, Resize((1,) * (len(rest) - 1)))
                return Traced.plain(spread) if rest[0] == value.channels else Traced.channels_last(spread)
        raise InputError(
            f"it reshapes each image to {tuple(rest)}, and only flattening is translated; if this is the input, "
            "reshape the images outside the module"
        )

    def permute(self, input: Traced, *order: Any, dims: Any = None) -> Traced:
        order = dims or (order[0] if len(order) == 1 else order)
        return Traced(input.unpadded, input.letters(order))

    def transpose(self, input: Traced, dim0: int, dim1: int) -> Traced:
        order = list(range(len(input.layout)))
        order[dim0] = dim1
        order[dim1] = dim0
        return self.permute(input, order)

    def copy(self, input: Traced, *_: Any, **__: Any) -> Traced:
        return input
