"""The leaves that are fixed linear maps. Each has one function of arrays, from which its kernel follows too."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import is_jax_array

from widelimit.errors import InputError, shown
from widelimit.model.arrays import Array, common_namespace, is_traced, like, namespace
from widelimit.model.layers.base import Layer
from widelimit.model.layers.resizing import Resize
from widelimit.model.layers.scaling import Scale
from widelimit.model.layers.sequences import Aggregate, Index, LinearMap
from widelimit.model.steps import Resample
from widelimit.neural_tangents.arguments import check_finite, is_tree, numbers
from widelimit.neural_tangents.contraction import Contraction
from widelimit.neural_tangents.layouts import Axes, Dims, Flow
from widelimit.neural_tangents.leaves import steps_at
from widelimit.neural_tangents.moments import Moments
from widelimit.neural_tangents.nodes import At, Leaf, Masked
from widelimit.neural_tangents.refusals import NoNetwork, UnsupportedError

MOST_MAPPED_POSITIONS = 2048  # of a `LinearMap`, whose matrix is dense
WHOLE = slice(None)


def _then(flow: Flow, place: str, layers: Sequence[Layer]) -> Flow:
    value = functools.reduce(lambda value, layer: value.then(place, layer), layers, flow.value)
    return Flow(value, flow.axes, flow.is_reversed)


def _unreversed(moments: Moments) -> Moments:
    return dataclasses.replace(moments, flow=Flow(moments.flow.value, moments.flow.axes))


def _unit_positions(flow: Flow, items: int = 1) -> np.ndarray:
    """Items whose channel p is 1 at position p, on which a map gives its matrix."""
    spatial = flow.value.spatial
    identity = np.eye(math.prod(spatial)).reshape(1, *spatial, -1)
    return flow.axes.outward(np.broadcast_to(identity, (items, *identity.shape[1:])))


@dataclass(eq=False)
class Dotting(Leaf):
    other: Array
    contraction: Contraction
    axes: Axes

    def init(self, shape: Any, at: At) -> tuple[Dims, Any]:
        return self.contraction.shape(shape, self.other.shape), ()

    def apply(self, x: Any, at: At) -> Masked:
        values = self.contraction.apply(x.values, self.other)
        return x.then(values, lambda visible: namespace(values).sign(self.contraction.apply(visible, abs(self.other))))

    def translate(self, flow: Any, at: At) -> Flow:
        axes = self.contraction.axes_after(flow.order, self.other.ndim, at.place)
        if is_traced(self.other) or self.contraction.reads_items(flow.order):
            raise NoNetwork(at.place, "its array is traced, or differs from item to item")
        if not self.other.ndim and self.other:
            return Flow(flow.value.by_channel(at.place, Scale(float(self.other))), axes)
        outputs = math.prod(self.init(flow.shape(1), at)[0]) // flow.value.channels
        if math.prod(flow.value.spatial) * outputs > MOST_MAPPED_POSITIONS**2:
            raise NoNetwork(at.place, "it maps that many positions")
        (images,) = axes.inward(self.contraction.apply(_unit_positions(flow), self.other))
        layer = LinearMap(images.reshape(-1, images.shape[-1]).T, shape=images.shape[:-1])
        return Flow(flow.value.then(at.place, layer), axes)

    def carry(self, moments: Any, at: At) -> Moments:
        moments = moments.to_jax() if is_traced(self.other) else moments
        return _unreversed(self.contraction.carry(moments, (self.other, self.other), at.place))


@dataclass(eq=False)
class Indexing(Leaf):
    index: Any
    axes: Axes

    def _by_axis(self, count: int, place: str) -> list[Any]:
        parts = list(self.index) if isinstance(self.index, tuple) else [self.index]
        parts += [...] * (... not in parts)
        if parts.count(...) > 1 or len(parts) > count + 1:
            raise InputError(f"{place}: {shown(self.index)} does not index an input with {count} axes")
        gap = parts.index(...)
        return [*parts[:gap], *[WHOLE] * (count + 1 - len(parts)), *parts[gap + 1 :]]

    def init(self, shape: Any, at: At) -> tuple[Dims, Any]:
        pairs = list(zip(shape, self._by_axis(len(shape), at.place)))
        if any(part != WHOLE for length, part in pairs if length in (-1, None)):
            raise InputError(f"{at.place}: it indexes an axis whose length {tuple(shape)} leaves open; give that")
        return Dims(n if part == WHOLE else len(range(n)[part]) for n, part in pairs if isinstance(part, slice)), ()

    def apply(self, x: Any, at: At) -> Masked:
        pick = operator.itemgetter(tuple(self._by_axis(x.values.ndim, at.place)))
        return x.then(pick(x.values), pick)

    def _parts(self, flow: Flow, place: str) -> tuple[list[Any], Axes]:
        """In the usual layout; and the output's axes."""
        flow.require(self.axes, place)
        parts = self._by_axis(len(flow.order), place)
        batch, *_, channel = flow.order
        if parts[channel] != WHOLE or not isinstance(parts[batch], slice):
            raise UnsupportedError(f"{place}: a kernel needs all the channels, and a slice of the items")
        kept = [axis for axis, part in enumerate(parts) if isinstance(part, slice)]
        return [parts[axis] for axis in flow.order], Axes(kept.index(batch), kept.index(channel))

    def translate(self, flow: Any, at: At) -> Flow:
        (items, *spatial, _), axes = self._parts(flow, at.place)
        if items != WHOLE:
            raise NoNetwork(at.place, "it picks items")
        layers = [
            Index(range(flow.value.spatial[axis])[part] if isinstance(part, slice) else part, axis=axis)
            for axis, part in reversed(list(enumerate(spatial)))
            if part != WHOLE
        ]
        return dataclasses.replace(_then(flow, at.place, layers), axes=axes)

    def carry(self, moments: Any, at: At) -> Moments:
        def pick(_: int, x: Array) -> Array:
            return self.apply(Masked(x), at).values

        return moments.mapped(pick, self._parts(moments.flow, at.place)[1], pick)


@dataclass(eq=False)
class Resizing(Leaf):
    sizes: Sequence[int]  # -1 keeps a length
    options: dict[str, Any]
    axes: Axes

    def init(self, shape: Any, at: At) -> tuple[Dims, Any]:
        if len(shape) != len(self.sizes):
            raise InputError(f"{at.place}: shape={tuple(self.sizes)} must have a length for each of {len(shape)} axes")
        return Dims(old if new == -1 else new for old, new in zip(shape, self.sizes)), ()

    def _resized(self, x: Array, at: At) -> Array:
        xp = namespace(x)
        for axis, (old, new) in enumerate(zip(x.shape, self.init(x.shape, at)[0])):
            if new != old:
                (step,) = steps_at(Resize(new, **self.options), (old,), at.place)
                assert isinstance(step, Resample)
                x = xp.moveaxis(step.apply(xp.moveaxis(x, axis, -1)), -1, axis)
        return x

    def apply(self, x: Any, at: At) -> Masked:
        return x.then(self._resized(x.values, at), lambda visible: namespace(visible).sign(self._resized(visible, at)))

    def _usual_sizes(self, flow: Flow, at: At) -> Dims:
        flow.require(self.axes, at.place)
        self.init(flow.shape(1), at)
        sizes = self.axes.inward(Dims(self.sizes))
        if sizes[-1] != -1:
            raise UnsupportedError(f"{at.place}: a kernel has infinitely many channels; give -1 for their axis")
        return sizes

    def translate(self, flow: Any, at: At) -> Flow:
        items, *sizes, _ = self._usual_sizes(flow, at)
        if items != -1:
            raise NoNetwork(at.place, "it resizes the items' axis")
        sizes = [old if new == -1 else new for old, new in zip(flow.value.spatial, sizes)]
        return _then(flow, at.place, [Resize(sizes, **self.options)] if sizes else [])

    def carry(self, moments: Any, at: At) -> Moments:
        items, *sizes, _ = self._usual_sizes(moments.flow, at)
        moments.require_pairs(at.place, items=items != -1, positions=any(size != -1 for size in sizes))

        def resize(_: int, x: Array) -> Array:
            return self._resized(x, at)

        return moments.mapped(resize, self.axes, resize)


@dataclass
class Aggregation(Leaf):
    """Equal ones read a pattern alike."""

    over: Sequence[int] | None  # by default all spatial axes
    to_dense: Callable[[Any], Array] | None  # None for lists of edges
    axes: Axes

    def _aggregated(self, x: Array, pattern: Any, place: str) -> Array:
        if pattern is None:
            return x
        batch, *spatial, _ = self.axes.order(x.ndim)
        over = spatial if self.over is None else [axis % x.ndim for axis in self.over]
        if not set(over) <= set(spatial):
            raise InputError(f"{place}: aggregate_axis={shown(self.over)} must name spatial axes")
        nodes = tuple(x.shape[axis] for axis in over)
        graphs = numbers("pattern", self.to_dense(pattern) if self.to_dense else pattern, "use NumPy or JAX")
        graphs = graphs if self.to_dense else _from_edges(graphs, nodes, place)
        if graphs.shape != (wanted := (x.shape[batch], *nodes, *nodes)):
            raise InputError(f"{place}: for an input of {x.shape} the pattern must be {wanted}, got {graphs.shape}")
        check_finite("pattern", graphs)
        xp, leading = common_namespace(x, graphs), tuple(range(1 + len(over)))
        by_node = xp.moveaxis(xp.asarray(x), (batch, *over), leading)
        graphs = like(graphs, by_node).reshape(len(graphs), math.prod(nodes), -1)
        mixed = graphs.mT @ by_node.reshape(*graphs.shape[:2], -1)
        return xp.moveaxis(mixed.reshape(by_node.shape), leading, (batch, *over))

    def apply(self, x: Any, at: At) -> Masked:
        return x.then(self._aggregated(x.values, at.options.get("pattern"), at.place))

    def graphs(self, flow: Flow, items: int, pattern: Any, place: str) -> Array:
        """(items, positions, positions), over all the positions of its input."""
        mixed = flow.axes.inward(self._aggregated(_unit_positions(flow, items), pattern, place))
        return mixed.reshape(items, -1, mixed.shape[-1]).mT

    def translate(self, flow: Any, at: At) -> Flow:
        flow.require(self.axes, at.place)
        if not has_graphs(at.options.get("pattern")):
            return flow
        if any(leaf != self or earlier.value.spatial != flow.value.spatial for leaf, earlier in at.graphs):
            raise NoNetwork(at.place, "it reads the pattern in a second way")
        at.graphs.append((self, flow))
        return Flow(flow.value.then(at.place, Aggregate()), flow.axes)

    def carry(self, moments: Any, at: At) -> Moments:
        moments.flow.require(self.axes, at.place)
        if not has_graphs(at.options.get("pattern")):
            return moments
        patterns = at.options["pattern"]
        moments.require_pairs(at.place, positions=True)
        moments = moments.to_jax() if any(map(is_jax_array, patterns)) else moments
        return _unreversed(
            moments.mapped(lambda index, x: self._aggregated(x, patterns[index], at.place), self.axes, None)
        )


def has_graphs(patterns: Any) -> bool:
    if patterns is not None and not (is_tree(patterns) and len(patterns) == 2):
        raise InputError(f"pattern: expected a pair, with the graphs of x1 and those of x2, got {shown(patterns)}")
    return patterns is not None and any(each is not None for each in patterns)


def _from_edges(edges: Array, nodes: tuple[int, ...], place: str) -> Array:
    """`edges` is (items, edges, axes, 2), with each one's tail and head. One with a negative entry is padding."""
    edges = edges[:, :, None] if edges.ndim == 3 else edges
    if edges.ndim != 4 or edges.shape[2:] != (len(nodes), 2) or edges.dtype.kind not in "iu":
        raise InputError(f"{place}: expected whole numbers (items, edges, {len(nodes)}, 2), got {shown(edges)}")
    if not is_traced(edges) and (edges >= np.array(nodes, int)[:, None]).any():
        raise InputError(f"{place}: an edge names a node beyond the {nodes} that there are; pad with -1")
    xp = namespace(edges)
    strides = np.array([math.prod(nodes[axis + 1 :]) for axis in range(len(nodes))], int)
    ends = xp.sum(edges * strides[:, None], axis=2)[..., None] == np.arange(math.prod(nodes))
    tails, heads = xp.unstack(xp.astype(ends & xp.all(edges >= 0, axis=(2, 3))[..., None, None], xp.float32), axis=2)
    return (tails.mT @ heads).reshape(len(edges), *nodes, *nodes)
