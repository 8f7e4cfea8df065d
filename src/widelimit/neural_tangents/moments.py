"""A tensor's kernels as whole tables, for the layers that no `Network` can hold and for a `Kernel` as the input."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from widelimit.frontends.values import Value
from widelimit.kernels.tables import LacksPairs, Tables, through_steps
from widelimit.model.arrays import Array, in_jax, like, namespace
from widelimit.model.items import visible_after
from widelimit.model.layers.base import Law, Site, chain_steps
from widelimit.model.steps import Step
from widelimit.neural_tangents.layouts import Axes, Flow

# Takes the number of a set, 0 or 1, and an array of it in the user's layout, with any number of channels.
LinearFunction = Callable[[int, Array], Array]


@dataclass(frozen=True)
class Moments:
    """Its flow has no history, so each layer is translated alone."""

    tables: Tables
    flow: Flow
    visible: Sequence[Array] | None  # for each set, (n, positions): 1, or 0 where it is masked
    is_one_set: Any  # which may be traced

    @property
    def counts(self) -> list[int]:
        """Of the items in each set."""
        return list(self.tables.counts)

    def each(self, function: Callable[[Array], Array]) -> "Moments":
        nngp, ntk, covariances, *_ = self.tables
        changed = self.tables._replace(
            nngp=function(nngp),
            ntk=None if ntk is None else function(ntk),
            covariances=list(map(function, covariances)),
        )
        return dataclasses.replace(self, tables=changed)

    def to_jax(self) -> "Moments":
        visible = self.visible and list(map(in_jax, self.visible))
        return dataclasses.replace(self.each(in_jax), visible=visible)

    def after(self, flow: Flow, place: str, traced: Mapping[str, Array]) -> "Moments":
        """At a `flow` that has come from its own. `traced` has fields of the layers on that way, by their paths."""
        moments = self.to_jax() if traced else self
        layers = [value.layer for value in flow.value.history if value.layer]
        steps = chain_steps(layers, Site(place, self.flow.value.spatial, traced, is_masked=self.visible is not None))
        weights: list[dict[Step, Array]] = [{} for _ in self.counts]
        visible = moments.visible and [visible_after(steps, *each) for each in zip(moments.visible, weights)]
        tables = through_steps(steps, moments.tables, weights, self.is_one_set)
        return Moments(tables, without_history(flow), visible, self.is_one_set).masked()

    def masked(self) -> "Moments":
        """With zeros for the masked positions."""
        if self.visible is None:
            return self
        nngp, ntk, covariances, full, of_each, _ = self.tables

        def products(left: Array, right: Array, is_paired: bool) -> Array:
            left, right = (left, right) if is_paired else (left[:, None], right[None])
            return left[..., :, None] * right[..., None, :] if full else left * right

        def times(table: Array | None, left: Array, right: Array, is_paired: bool) -> Array | None:
            return None if table is None else table * like(products(left, right, is_paired), table)

        nngp, ntk = (times(each, self.visible[0], self.visible[-1], is_paired=False) for each in (nngp, ntk))
        own = [times(table, visible, visible, of_each) for table, visible in zip(covariances, self.visible)]
        tables = self.tables._replace(nngp=nngp, ntk=ntk, covariances=own)
        return dataclasses.replace(self, tables=tables)

    def require_pairs(self, place: str, *, items: bool = False, positions: bool = False) -> None:
        if items and self.tables.of_each:
            raise LacksPairs(place, "diagonal_batch")
        if positions and not self.tables.full:
            raise LacksPairs(place, "diagonal_spatial")

    def mapped(self, function: LinearFunction, axes: Axes, support: LinearFunction | None) -> "Moments":
        """Through a linear map, whose output has those `axes`. It is applied to each side of a table in turn.

        `support` is the map with its weights' sizes, which carries a mask. Without one, the mask stays.
        """
        xp, spatial = namespace(self.tables.nngp), self.flow.value.spatial
        nngp, ntk, covariances, full, of_each, _ = self.tables
        last = len(covariances) - 1

        def by_item(function: LinearFunction, index: int, values: Array) -> Array:
            """From (n, positions, anything) to the usual layout."""
            return axes.inward(function(index, self.flow.axes.outward(values.reshape(len(values), *spatial, -1))))

        def both_sides(table: Array, left: int, right: int) -> Array:
            table = table if full else table[..., None] * like(np.eye(table.shape[-1]), table)
            for index in (left, right):
                items, others, positions, other_positions = table.shape
                mapped = by_item(function, index, xp.permute_dims(table, (0, 2, 1, 3)).reshape(items, positions, -1))
                table = xp.permute_dims(mapped.reshape(len(mapped), -1, others, other_positions), (2, 0, 3, 1))
            return table if full else xp.linalg.diagonal(table)

        def own(index: int, table: Array) -> Array:
            if not of_each:
                return both_sides(table, index, index)
            same = like(np.eye(len(table)), table).reshape(len(table), -1, *[1] * (table.ndim - 1))
            return xp.moveaxis(xp.diagonal(both_sides(same * table, index, index)), -1, 0)

        shape = by_item(function, 0, xp.zeros((len(nngp), math.prod(spatial), 1), dtype=nngp.dtype)).shape
        visible = self.visible
        if visible and support:
            reached = [by_item(support, index, each[..., None]) for index, each in enumerate(visible)]
            visible = [xp.sign(each.reshape(len(each), -1)) for each in reached]
        nngp, ntk = (None if each is None else both_sides(each, 0, last) for each in (nngp, ntk))
        covariances = [own(*each) for each in enumerate(covariances)]
        tables = Tables(nngp, ntk, covariances, full, of_each, list(map(len, covariances)))
        value = dataclasses.replace(self.flow.value, spatial=tuple(shape[1:-1]))
        return Moments(tables, Flow(value, axes, self.flow.is_reversed), visible, self.is_one_set).masked()


def without_history(flow: Flow) -> Flow:
    value = flow.value
    return dataclasses.replace(
        flow, value=Value(value.channels, value.spatial, value.law, value.origins, sources=value.sources)
    )


def weighted_sum(terms: Sequence[Moments], shares: Sequence[float], flow: Flow) -> Moments:
    """Of uncorrelated terms, or of those that lie side by side."""
    scaled = [term.each(lambda table: table * share).tables for term, share in zip(terms, shares)]  # noqa: B023
    nngp, ntk, covariances, *_ = zip(*scaled)
    total_ntk = None if any(each is None for each in ntk) else sum(ntk)
    tables = scaled[0]._replace(nngp=sum(nngp), ntk=total_ntk, covariances=list(map(sum, zip(*covariances))))
    return Moments(tables, flow, _visible_in_any(terms), terms[0].is_one_set)


def _visible_in_any(terms: Sequence[Moments]) -> list[Array] | None:
    masks = [term.visible for term in terms if term.visible]
    return [namespace(each[0]).sign(sum(each)) for each in zip(*masks)] if len(masks) == len(terms) else None


def product(first: Moments, second: Moments) -> Moments:
    """Of independent factors."""
    left, right = first.tables, second.tables
    ntk = None if left.ntk is None or right.ntk is None else left.ntk * right.nngp + left.nngp * right.ntk
    covariances = [a * b for a, b in zip(left.covariances, right.covariances)]
    visible = _visible_in_any([first, second])
    value = dataclasses.replace(first.flow.value, law=Law.ANY)
    tables = left._replace(nngp=left.nngp * right.nngp, ntk=ntk, covariances=covariances)
    return Moments(tables, dataclasses.replace(first.flow, value=value), visible, first.is_one_set)
