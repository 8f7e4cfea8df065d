"""Another library's network, followed tensor by tensor, and written down as a `Network`.

A `Value` remembers the layers that made it from the input. Where values meet, what their histories share is the trunk,
and the rest of each is a branch.
"""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from widelimit.errors import InputError
from widelimit.model.activations.rectifiers import Identity, Rectifier
from widelimit.model.files import check_extent
from widelimit.model.layers.base import Law, Layer, Site, output_shape
from widelimit.model.layers.branching import Concat, Product, Sum
from widelimit.model.layers.convolution import Conv, Dense
from widelimit.model.layers.pooling import Flatten
from widelimit.model.layers.scaling import Dropout, LayerNorm
from widelimit.model.network import Network
from widelimit.model.shapes import Shape


@dataclass(frozen=True, repr=False)
class Translation:
    """A network of another library in widelimit's terms.

    Attributes:
        net: The `Network`, which takes images of the shape that it was translated for, with their channels first.
        outputs: The channels of the output.
        variances: For a PyTorch module, the variance of each parameter by its name, and how that was found.
        notes: Where the network may not be what you expect. They are shown with it.
    """

    net: Network
    _width: list[int] | None  # None where the finite networks are not the original's
    outputs: int
    variances: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def width(self) -> list[int]:
        """The channels of the hidden layers, as `wasserstein_gap` and `sample` take them.

        >>> import widelimit as wl
        >>> from torch import nn
        >>> wl.from_torch(nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 2)), (20,)).width
        [64]
        """
        if self._width is None:
            raise InputError(f"width: {self.notes[-1]}; draw the original network itself")
        return self._width

    def __repr__(self) -> str:
        notes = "".join(f"\nNote: {note}" for note in self.notes)
        return f"Translation(net=<{len(self.net.layers)} layers>, width={self._width}, outputs={self.outputs}){notes}"


@dataclass(frozen=True, eq=False)
class Draw:
    """A layer's weights, or a dropout's mask."""

    place: str
    width: int | None  # None for a mask, or for filters that keep the channels


@dataclass(frozen=True, eq=False)
class Value:
    channels: int
    spatial: Shape
    law: Law = Law.ANY
    origins: frozenset[Draw | None] = frozenset([None])  # the last random layers on its way; None is the input
    previous: "Value | None" = None
    layer: Layer | None = None  # that made it from `previous`
    draws: tuple[Draw, ...] = ()  # within that layer, depth first
    parts: tuple["Value", ...] = ()  # if it is their concatenation
    sources: frozenset[Draw | None] = frozenset([None])  # as `origins`, but those that mix channels

    def then(self, place: str, layer: Layer) -> "Value":
        """After a layer that keeps the channels. Messages name the `place`."""
        law = layer.output_law(place, self.law)
        spatial = output_shape(layer.to_steps(Site(place, self.spatial, overrides={})), self.spatial)
        draws = (Draw(place, None),) if isinstance(layer, Dropout) else ()
        return Value(self.channels, spatial, law, self.origins, self, layer, draws, sources=self.sources)

    def random(self, place: str, layer: Layer, channels: int, hidden: Sequence[int] = ()) -> "Value":
        """`hidden` has the widths of any random layers within it, before its last."""
        is_depthwise = getattr(layer, "depthwise", False)
        draws = tuple(Draw(place, width) for width in (*hidden, None if is_depthwise else channels))
        own = frozenset(draws[-1:])
        sources = self.sources if is_depthwise else own
        return replace(self.then(place, layer), channels=channels, origins=own, sources=sources, draws=draws)

    def dense(self, place: str, prior: Mapping[str, Any], channels: int) -> "Value":
        """On the channels at each position."""
        layer = Conv(1, **prior) if self.spatial else Dense(**prior)
        return (self.unflattened or self).random(place, layer, channels)

    def flattened(self, place: str) -> "Value":
        if not self.spatial:
            return self
        return replace(self.then(place, Flatten()), channels=self.channels * math.prod(self.spatial))

    @property
    def unflattened(self) -> "Value | None":
        return self.previous if isinstance(self.layer, Flatten) else None

    @property
    def of_one_position(self) -> "Value":
        """As it was before a flattening that changed nothing."""
        return self.unflattened if self.unflattened and self.unflattened.channels == self.channels else self

    def normalised(self, place: str, over: str | Sequence[int], eps: float, centre: bool = True) -> "Value":
        source = self.unflattened or self
        if math.prod(source.spatial) == 1 and Law.CENTRED not in source.law:
            over = "channels"
        elif self.unflattened:
            over = "image"
        result = source.then(place, LayerNorm(over, eps=eps, centre=centre))
        return result.flattened(place) if self.unflattened else result

    def by_channel(self, place: str, layer: Layer) -> "Value":
        """After a layer that takes each channel alone. It moves ahead of what would spoil its input's law."""
        if self.unflattened:
            return self.unflattened.by_channel(place, layer).flattened(place)
        if self.parts and self.is_gaussian_in_parts and not isinstance(layer, Dropout):
            return concatenated(place, [part.by_channel(place, layer) for part in self.parts])
        if self.previous and isinstance(self.layer, Dropout) and isinstance(layer, Rectifier):  # they commute
            return replace(self.previous.by_channel(place, layer).then(place, self.layer), draws=self.draws)
        return self.then(place, layer)

    @property
    def is_gaussian_in_parts(self) -> bool:
        if self.parts:
            return all(part.is_gaussian_in_parts for part in self.parts)
        return Law.GAUSSIAN in (self.unflattened or self).law

    @property
    def history(self) -> list["Value"]:
        """From the input to itself."""
        values = [self]
        while values[-1].previous:
            values.append(values[-1].previous)
        return values[::-1]

    @property
    def all_draws(self) -> list[Draw]:
        """Depth first."""
        return _contents(self.history)[1]

    def translation(self) -> Translation:
        layers, draws = _contents(self.history)
        images = self.history[0]
        net = Network(*layers or [Identity()], input_shape=(images.channels, *images.spatial))
        if repeated := [draw for draw, count in Counter(draws).items() if count > 1]:
            note = (
                f"{repeated[0].place}: its output feeds branches that do not nest, so the Network has a copy of it in "
                "each. The kernels are exact, but no widths give the original's finite networks"
            )
            return Translation(net, None, self.channels, notes=(note,))
        return Translation(net, [draw.width for draw in draws if draw.width][:-1], self.channels)


def summed(place: str, values: Sequence[Value]) -> Value:
    check_uncorrelated(place, values)
    return _merged(place, values, Sum) if len(values) > 1 else values[0]


def check_uncorrelated(place: str, values: Sequence[Value]) -> None:
    if len({(value.channels, value.spatial) for value in values}) > 1:
        shapes = " and ".join(str((value.channels, *value.spatial)) for value in values)
        raise InputError(f"{place}: it adds (channels, *spatial) of {shapes}; they must agree")
    if any(first.origins & second.origins for first, second in itertools.combinations(values, 2)):
        raise InputError(
            f"{place}: it adds terms that come from one layer's output with no weights between, so they are "
            "correlated; all terms but one must end in a random layer of their own"
        )


def multiplied(place: str, values: Sequence[Value]) -> Value:
    check_independent(place, values)
    return _merged(place, [value.of_one_position for value in values], Product) if len(values) > 1 else values[0]


def check_independent(place: str, values: Sequence[Value]) -> None:
    if len({value.channels for value in values}) > 1:
        raise InputError(f"{place}: one factor serves all the channels of the other, and so does not average out")
    if any(first.sources & second.sources for first, second in itertools.combinations(values, 2)):
        raise InputError(
            f"{place}: it multiplies by a tensor that comes from the same layer's output with no weights between, so "
            "they are dependent; one factor must pass through a random layer of its own"
        )


def concatenated(place: str, values: Sequence[Value]) -> Value:
    if len(values) == 1:
        return values[0]
    # In a dense block the last part was made from all the others side by side, which then are the trunk.
    others = next((each for each in values[-1].history if each.parts == tuple(values[:-1])), None)
    branches = [others, values[-1]] if others else values
    result = _merged(place, branches, Concat, widths=[each.channels for each in branches])
    return replace(result, channels=sum(value.channels for value in values), parts=tuple(values))


def _merged(place: str, values: Sequence[Value], kind: type, **options: Any) -> Value:
    histories = [value.history for value in values]
    shared = sum(len(set(each)) == 1 for each in zip(*histories))
    branches, draws = zip(*(_contents(history[shared:]) for history in histories))
    check_extent(place, sum(map(len, draws)))
    result = histories[0][shared - 1].then(place, kind(*branches, **options))
    origins = frozenset().union(*(value.origins for value in values))
    sources = frozenset().union(*(value.sources for value in values))
    return replace(
        result, channels=values[0].channels, origins=origins, sources=sources, draws=tuple(itertools.chain(*draws))
    )


def _contents(values: Sequence[Value]) -> tuple[list[Layer], list[Draw]]:
    return [value.layer for value in values if value.layer], [draw for value in values for draw in value.draws]
