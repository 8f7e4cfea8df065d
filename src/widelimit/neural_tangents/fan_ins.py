"""The leaves at which branches meet."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from widelimit.errors import InputError
from widelimit.frontends import values
from widelimit.frontends.values import Value
from widelimit.model.arrays import Array, common_namespace, take
from widelimit.model.layers.base import Law
from widelimit.neural_tangents.arguments import is_tree
from widelimit.neural_tangents.layouts import Dims, Flow
from widelimit.neural_tangents.moments import Moments, product, weighted_sum
from widelimit.neural_tangents.nodes import At, Leaf, Masked, Visit, several, single
from widelimit.neural_tangents.refusals import NoNetwork


class FanIn(Leaf):
    def walk(self, visit: Visit, x: Any, at: At) -> tuple[Any, Any]:
        return visit(self, [single(each, at.place) for each in several(x, at.place)], at)

    def inputs(self, convert: Callable[[Any], Any], x: Any) -> Any:
        return [convert(each) for each in x] if is_tree(x) else convert(x)

    def init(self, shape: Any, at: At) -> tuple[Dims, Any]:
        return _common(shape, at.place), ()

    def _joined(self, x: Sequence[Masked], join: Callable[[list[Array]], Array]) -> Masked:
        """`join` serves the masks too."""
        result = join([each.values for each in x])
        xp = common_namespace(result)
        if all(each.visible is None for each in x):
            return Masked(result)
        return Masked(result, xp.sign(join([xp.ones_like(e.values) if e.visible is None else e.visible for e in x])))


class Summation(FanIn):
    def apply(self, x: Any, at: At) -> Masked:
        _common([each.values.shape for each in x], at.place)
        return self._joined(x, sum)

    def translate(self, flow: Any, at: At) -> Flow:
        return _merged(values.summed, flow, at.place)

    def carry(self, moments: Any, at: At) -> Moments:
        return _summed(_alike(moments, at.place), at.place)


class Multiplication(FanIn):
    def apply(self, x: Any, at: At) -> Masked:
        _common([each.values.shape for each in x], at.place)
        return Masked(math.prod(each.values for each in x), self._joined(x, sum).visible)

    def translate(self, flow: Any, at: At) -> Flow:
        _common([each.shape(1) for each in flow], at.place)
        return _merged(values.multiplied, flow, at.place)

    def carry(self, moments: Any, at: At) -> Moments:
        flows = [each.flow for each in _alike(moments, at.place)]
        values.check_independent(at.place, [each.value for each in flows])
        flow = _merged(functools.partial(_united, law=Law.ANY), flows, at.place)
        return dataclasses.replace(functools.reduce(product, moments), flow=flow)


@dataclass(eq=False)
class Concatenation(FanIn):
    axis: int

    def _axis(self, shapes: Sequence[Dims], place: str) -> int:
        """From the end."""
        if not -len(shapes[0]) <= self.axis < len(shapes[0]):
            raise InputError(f"{place}: axis={self.axis} is none of the {len(shapes[0])} that its inputs have")
        axis = self.axis % len(shapes[0])
        _common([(*each[:axis], *each[axis + 1 :]) for each in shapes], place)
        return axis - len(shapes[0])

    def init(self, shape: Any, at: At) -> tuple[Dims, Any]:
        axis, joined = self._axis(shape, at.place), list(shape[0])
        joined[axis] = -1 if joined[axis] == -1 else sum(each[axis] for each in shape)
        return Dims(joined), ()

    def apply(self, x: Any, at: At) -> Masked:
        axis = self._axis([each.values.shape for each in x], at.place)
        return self._joined(x, lambda parts: common_namespace(*parts).concat(parts, axis=axis))

    def _joins_channels(self, flows: Sequence[Flow], place: str) -> bool:
        order = flows[0].order
        return self._axis([each.shape(1) for each in flows], place) + len(order) == order[-1]

    def translate(self, flow: Any, at: At) -> Flow:
        if not self._joins_channels(flow, at.place):
            raise NoNetwork(at.place, f"axis={self.axis} joins positions or items")
        return _merged(values.concatenated, flow, at.place)

    def carry(self, moments: Any, at: At) -> Moments:
        moments = _alike(moments, at.place)
        flows = [each.flow for each in moments]
        if self._joins_channels(flows, at.place):
            widths = [each.value.channels for each in flows]
            flow = _merged(functools.partial(_united, law=Law.ANY, channels=sum(widths)), flows, at.place)
            return weighted_sum(moments, [width / sum(widths) for width in widths], flow)
        # Along any other axis, it is the sum of the branches once each is padded to the whole.
        axis = self._axis([each.shape(1) for each in flows], at.place)
        lengths = np.array([[each.flow.shape(count)[axis] for count in each.counts] for each in moments])

        def padded(branch: int, index: int, x: Array) -> Array:
            places = np.arange(lengths[:, index].sum()) - lengths[:branch, index].sum()
            return take(x, np.where((places >= 0) & (places < x.shape[axis]), places, x.shape[axis]), axis)

        pads = (functools.partial(padded, branch) for branch in range(len(moments)))
        return _summed([each.mapped(pad, each.flow.axes, pad) for each, pad in zip(moments, pads)], at.place)


def _summed(terms: Sequence[Moments], place: str) -> Moments:
    flows = [each.flow for each in terms]
    values.check_uncorrelated(place, [each.value for each in flows])
    _common([tuple(each.counts) for each in terms], place)
    law = functools.reduce(operator.and_, (each.value.law for each in flows))
    return weighted_sum(terms, [1.0] * len(terms), _merged(functools.partial(_united, law=law), flows, place))


def _alike(terms: Sequence[Moments], place: str) -> Sequence[Moments]:
    """Of tables that are all full, or all diagonal."""
    for term in terms:
        is_whole, is_full = not all(t.tables.of_each for t in terms), any(t.tables.full for t in terms)
        term.require_pairs(place, items=is_whole, positions=is_full)
    return terms


def _united(place: str, parts: Sequence[Value], law: Law, channels: int = 0) -> Value:
    origins, sources = (frozenset().union(*(getattr(each, name) for each in parts)) for name in ("origins", "sources"))
    return Value(channels or parts[0].channels, parts[0].spatial, law, origins, sources=sources)


def _common(shapes: Sequence[Any], place: str) -> Any:
    if len(set(shapes)) > 1:
        raise InputError(f"{place}: its inputs have the shapes {' and '.join(map(str, shapes))}; they must agree")
    return shapes[0]


def _merged(merge: Callable[[str, list[Value]], Value], flows: Sequence[Flow], place: str) -> Flow:
    value = merge(place, [each.value for each in flows])
    for flow in flows:
        flow.require(flows[0].axes, place)
    is_reversed = 2 * sum(each.is_reversed for each in flows) > len(flows)
    return Flow(value, flows[0].axes, is_reversed, all(each.is_diagonal for each in flows))
