"""The kernel of a node that has become a `Network`, from the engines."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from widelimit.frontends.values import Translation, Value
from widelimit.kernels.functions import kernel, kernel_diagonal
from widelimit.kernels.tables import Tables
from widelimit.kernels.task import KINDS
from widelimit.model.arrays import Array, is_traced, namespace
from widelimit.model.items import graph_channels, visible_after, with_graphs
from widelimit.model.network import Network, steps_of
from widelimit.model.steps import has_dropout
from widelimit.neural_tangents.layouts import Axes, Flow
from widelimit.neural_tangents.leaves import visible_positions
from widelimit.neural_tangents.moments import Moments
from widelimit.neural_tangents.nodes import At, Masked

MASK_VALUE = -(2.0**90)  # stands for the user's constant, which may be NaN or traced


@dataclass(frozen=True)
class Sets:
    """One input of the network, for one set of items or two, in the usual layout."""

    items: Sequence[Masked]
    axes: Axes
    is_one_set: Any  # which may be traced

    @property
    def flow(self) -> Flow:
        _, *spatial, channels = self.items[0].values.shape
        return Flow(Value(channels, tuple(spatial)), self.axes)

    @property
    def visible(self) -> list[Array] | None:
        return [visible_positions(each.visible) for each in self.items if each.visible is not None] or None


@dataclass(frozen=True)
class Output:
    """One output of a node, as a `Network`."""

    flow: Flow
    translation: Translation
    at: At  # after the walk

    @classmethod
    def of(cls, flow: Flow, at: At) -> "Output":
        translation = flow.value.translation()
        channels, *spatial = translation.net.input_shape or ()
        if at.graphs:
            first = steps_of(translation.net, tuple(spatial))[0]
            channels += graph_channels(getattr(first, "nodes", 0), tuple(spatial))
        net = Network(*translation.net.layers, input_shape=(channels, *spatial))
        return cls(flow, dataclasses.replace(translation, net=net), at)


def are_equal(first: Masked, second: Masked) -> Any:
    def equal(a: Array, b: Array) -> Any:
        if a.shape != b.shape or is_traced(a, b):
            return a.shape == b.shape and (a == b).all()
        a, b = np.asarray(a), np.asarray(b)
        return np.array_equal(a[:1], b[:1]) and np.array_equal(a, b)

    has_equal_masks = first.visible is None or equal(first.visible, second.visible)
    return equal(first.values, second.values) & has_equal_masks


def by_network(
    output: Output, sets: Sets, names: Sequence[str], options: Mapping[str, Any], engine: Mapping[str, Any]
) -> Moments:
    """What `names` do not ask for is None."""
    net, flow = output.translation.net, output.flow
    patterns = options.get("pattern", [None] * 2)
    images = [_packed(output, each, pattern) for each, pattern in zip(sets.items, patterns)]
    engine = {**engine, "params": output.at.traced_in(net.layers, "layers")}
    steps = steps_of(net, sets.flow.value.spatial)
    positions = math.prod(flow.value.spatial)
    full = not options.get("diagonal_spatial", flow.is_diagonal)
    of_each = options.get("diagonal_batch", True)
    is_one_set = sets.is_one_set if len(images) == 1 or not output.at.graphs else are_equal(*map(Masked, images))

    def flat(table: Array, leading: int) -> Array:
        table = table.reshape(*table.shape[:leading], positions, positions)
        return table if full else namespace(table).linalg.diagonal(table)

    kinds = [kind for kind in KINDS if kind in names]
    is_one_array = sets.items[0] is sets.items[-1] and patterns[0] is patterns[1]
    found = {
        kind: flat(each, 2)
        for kind, each in zip(kinds, _across(net, images[: 2 - is_one_array], kinds, is_one_set, engine))
    }
    own = [
        flat((kernel_diagonal if of_each else kernel)(net, x, **engine), 2 - of_each) if name in names else None
        for name, x in zip(("cov1", "cov2"), images)
    ]
    visible = sets.visible and [visible_after(steps, each, {}) for each in sets.visible]
    tables = Tables(found.get("nngp"), found.get("ntk"), own, full, of_each, [len(x) for x in images])
    return Moments(tables, flow, visible, is_one_set).masked()


def _across(net: Network, images: list[Array], kinds: list[str], is_one_set: Any, engine: Mapping[str, Any]) -> list:
    """As in neural-tangents, equal sets are one set, with one dropout mask for each image."""

    def by_kind(function: Callable, *sets: Array) -> list[Array]:
        if len(kinds) == 1:
            return [function(net, *sets, kind=kinds[0], **engine)]
        return list(function(net, *sets, kind=kinds, **engine)) if kinds else []

    if len(images) == 1 or not is_traced(*images):
        return by_kind(kernel, *images[: 1 if is_one_set else 2])
    # Equal tracers may still move apart, so each keeps its own derivative.
    matrices = by_kind(kernel, *images)
    if is_one_set is False or not has_dropout(steps_of(net, images[0].shape[2:])):
        return matrices
    same = (is_one_set & np.eye(len(images[0]), dtype=bool)).reshape(
        *matrices[0].shape[:2], *[1] * (matrices[0].ndim - 2)
    )
    diagonals = zip(*(by_kind(kernel_diagonal, x) for x in images))
    return [namespace(each).where(same, (a + b) / 2, each) for each, (a, b) in zip(matrices, diagonals)]


def _packed(output: Output, x: Masked, pattern: Any) -> Array:
    """As a `Network` takes them: with the channels first, and with masks and graphs in the array."""
    xp, values = namespace(x.values), x.values
    if x.visible is not None:
        values = xp.where(xp.max(x.visible, axis=-1, keepdims=True) > 0, values, MASK_VALUE)
    values = xp.moveaxis(values, -1, 1)
    if output.translation.net.input_shape == values.shape[1:]:
        return values
    leaf, flow = output.at.graphs[0]
    return with_graphs(values, leaf.graphs(flow, len(values), pattern, leaf.name))
