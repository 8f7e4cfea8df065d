"""The leaf of `GlobalSelfAttention`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from widelimit.errors import InputError, shown
from widelimit.model.arrays import Array, common_namespace, is_traced, like, matrix_root
from widelimit.model.elementwise import apply_elementwise
from widelimit.model.layers.sequences import Attention
from widelimit.model.prior import check_covariance
from widelimit.model.shapes import Shape
from widelimit.model.steps import attention_matrix
from widelimit.neural_tangents.affine import variances
from widelimit.neural_tangents.layouts import Axes, Dims, Flow
from widelimit.neural_tangents.leaves import visible_positions
from widelimit.neural_tangents.nodes import At, Leaf, Masked
from widelimit.neural_tangents.refusals import UnsupportedError


@dataclass(frozen=True)
class Embedding:
    is_concatenated: bool
    channels: int | None  # by default the input's
    deviation: float
    decay: Callable[[Array], Array] | None
    power: float
    reaches_values: bool

    def width(self, inputs: int, place: str) -> int:
        if not self.is_concatenated and self.channels not in (None, inputs):
            raise InputError(f"{place}: n_chan_pos_emb={self.channels} cannot be added to {inputs} channels; use None")
        return self.channels or inputs

    def correlation(self, spatial: Shape, place: str) -> np.ndarray | None:
        """Between positions, or None if they are independent."""
        if self.decay is None:
            return None
        places = np.indices(spatial).reshape(len(spatial), math.prod(spatial))
        distances = (np.abs(places[:, :, None] - places[:, None]) ** float(self.power)).sum(0)
        matrix = apply_elementwise(f"{place}: pos_emb_decay_fn", self.decay, distances)
        check_covariance(f"{place}: the matrix of pos_emb_decay_fn", matrix)
        return matrix


@dataclass(eq=False)
class Attending(Leaf):
    """Its parameters are the queries', the keys', the values' and the output's weights, the bias and the embedding."""

    channels: int
    key_channels: int
    value_channels: int
    heads: int
    is_linear: bool  # in its scaling, and then the queries' weights are the keys'
    score_scale: Any
    weight_std: Any
    bias_std: Any  # None for no bias
    mechanism: str
    embedding: Embedding | None
    axes: Axes

    def _shapes(self, shape: Shape, place: str) -> list[tuple[int, ...] | None]:
        """Of the parameters, for an input in the usual layout."""
        _, *spatial, inputs = shape
        embedding = self.embedding
        width = embedding.width(inputs, place) if embedding else 0
        joined = inputs + width if embedding and embedding.is_concatenated else inputs
        keys = (self.heads, joined, self.key_channels)
        return [
            None if self.is_linear else keys,
            keys,
            (self.heads, joined if embedding and embedding.reaches_values else inputs, self.value_channels),
            (self.heads * self.value_channels, self.channels),
            None if self.bias_std is None else self.axes.outward(Dims((*[1] * (len(shape) - 1), self.channels))),
            self.axes.outward(Dims((1, *spatial, width))) if embedding else None,
        ]

    def init(self, shape: Any, at: At) -> tuple[Dims, Any]:
        assert at.seed
        usual = self.axes.inward(shape)
        shapes = self._shapes(usual, at.place)
        params = tuple(None if each is None else seed.normal(each) for seed, each in zip(at.seed.split(6), shapes))
        return self.axes.outward(Dims((*usual[:-1], self.channels))), params

    def apply(self, x: Any, at: At) -> Masked:
        usual = self.axes.inward(x.values)
        expected = self._shapes(usual.shape, at.place)
        if not isinstance(at.params, list | tuple) or [p if p is None else np.shape(p) for p in at.params] != expected:
            raise InputError(f"{at.place}: expected params of the shapes {expected}, got {shown(at.params)}")
        of_queries, of_keys, of_values, of_output, bias, embedding = at.params
        plain = embedded = usual.reshape(len(usual), 1, -1, usual.shape[-1])
        if self.embedding:
            embedded = self._embedded(self.embedding, plain, embedding, usual.shape[1:-1], at.place)

        def projected(inputs: Array, weights: Array) -> Array:
            return inputs @ weights / math.sqrt(inputs.shape[-1])

        keys = projected(embedded, of_keys)
        scores = keys @ (keys if self.is_linear else projected(embedded, of_queries)).mT
        scores = scores * self.score_scale / self.key_channels ** (1.0 if self.is_linear else 0.5)
        visible = None if x.visible is None else visible_positions(self.axes.inward(x.visible))
        values = projected(embedded if self.embedding and self.embedding.reaches_values else plain, of_values)
        heads = attention_matrix(self.mechanism, scores, None if visible is None else visible[:, None]).mT @ values
        joined = common_namespace(heads).moveaxis(heads, 1, -1).reshape(*usual.shape[:-1], -1)
        output = self.axes.outward(self.weight_std * projected(joined, of_output))
        output = output if bias is None else output + self.bias_std * bias
        if visible is None:
            return Masked(output)
        return x.then(output, lambda _: self.axes.outward(visible.reshape(*usual.shape[:-1], 1)))

    def _embedded(self, embedding: Embedding, x: Array, weights: Array, spatial: Shape, place: str) -> Array:
        added = embedding.deviation * self.axes.inward(weights).reshape(x.shape[-2], -1)
        if (correlation := embedding.correlation(spatial, place)) is not None:
            root = matrix_root(correlation)
            added = like(root, added) @ added[: root.shape[1]]
        if not embedding.is_concatenated:
            return x + added
        xp = common_namespace(x, added)
        return xp.concat([x, xp.broadcast_to(added, (*x.shape[:-1], added.shape[-1]))], axis=-1)

    def translate(self, flow: Any, at: At) -> Flow:
        if not self.is_linear:
            raise UnsupportedError(f"{at.place}: only linear_scaling=True has a closed form; use monte_carlo_kernel_fn")
        flow.require(self.axes, at.place)
        bias_std = 0.0 if self.bias_std is None else self.bias_std
        given, traced = variances(weight_var=self.weight_std, bias_var=bias_std)
        options: dict[str, Any] = dict(given)
        if is_traced(self.score_scale):
            traced["score_var"] = self.score_scale
        else:
            options["score_var"] = self.score_scale
        if embedding := self.embedding:
            inputs = flow.value.channels
            width = embedding.width(inputs, at.place)
            shares = (inputs / (inputs + width), width / (inputs + width)) if embedding.is_concatenated else (1.0, 1.0)
            correlation = embedding.correlation(flow.value.spatial, at.place)
            options["embedding"] = shares[1] * embedding.deviation**2 * (1.0 if correlation is None else correlation)
            options |= {"embeds_values": embedding.reaches_values, "input_share": shares[0]}
        layer = Attention(mechanism=self.mechanism, **options)
        at.traced[id(layer)] = traced
        hidden = self.key_channels, self.heads * self.value_channels
        return Flow(flow.value.random(at.place, layer, self.channels, hidden), flow.axes, flow.is_reversed)
