"""Layers for sequences and graphs: masks, fixed maps of the positions, and attention."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from widelimit.errors import InputError, checked_factor, lengths, one_of, real_number, true_or_false, whole_number
from widelimit.model import interpolation
from widelimit.model.correlations import Independent
from widelimit.model.layers.base import Law, Layer, Site
from widelimit.model.layers.convolution import checked_matrix
from widelimit.model.layers.pooling import Pooling
from widelimit.model.patches import Window
from widelimit.model.prior import Stationary, check_covariance
from widelimit.model.record import built_in, record
from widelimit.model.shapes import shape_text
from widelimit.model.steps import Attend, Average, Convolve, Embed, Mix, Multiply, Resample, Step, Steps


@built_in
@record
class Mask(Layer):
    """For items of unequal length, which are padded to one. It must be the network's first layer.

    A masked position counts as 0 in every layer, and `GlobalAvgPool`, `LayerNorm` and `Attention` leave it out.
    After a window, a position is masked if the window's centre was; after a `ConvTranspose`, if any input was.

    Args:
        value: A position is masked where every channel has this value, once both are rounded to float32.

    >>> import widelimit as wl
    >>> wl.kernel(wl.Network(wl.Mask(-1.0), wl.GlobalAvgPool()), [[[2.0, 4.0, -1.0]]])  # the square of the mean, 3
    array([[9.]])
    """

    type = "mask"
    value: float = 0.0

    def __post_init__(self) -> None:
        self._normalise(value=checked_factor("value", self.value))

    def to_steps(self, site: Site) -> Steps:
        return ()

    def output_law(self, path: str, law: Law) -> Law:
        return law


@built_in
@record
class Aggregate(Pooling):
    """Each position, a node of a graph, becomes the weighted sum of those that have an edge to it.

    A node keeps its own value only if it has an edge to itself. A masked node stays masked.

    Args:
        graph: One for all items, `(positions, positions)`, where entry `[p, q]` is the weight of the edge from p to q.
            By default each item has its own, from `with_graphs`.

    >>> import widelimit as wl
    >>> path = [[1, 1, 0], [1, 1, 1], [0, 1, 1]]
    >>> wl.kernel(wl.Network(wl.Aggregate(path)), [[[1.0, 0.0, 2.0]]])[0, 0].diagonal() ** 0.5
    array([1., 3., 2.])
    """

    type = "aggregate"
    graph: Any = None

    def __post_init__(self) -> None:
        if self.graph is not None:
            self._normalise(graph=_finite_matrix("graph", self.graph))

    def to_steps(self, site: Site) -> Steps:
        graph = None if self.graph is None else _fitting(site, "graph", self.graph, math.prod(site.spatial))
        return (Mix(site.path, site.spatial, graph, keeps_mask=True),)


@built_in
@record
class LinearMap(Pooling):
    """A fixed linear map of the positions, the same for each channel.

    Args:
        matrix: `(inputs, outputs)`, where entry `[p, q]` is the weight of input position p in output position q.
            Positions count in row-major order.
        shape: The spatial axes of the output. By default it has one.

    >>> import widelimit as wl
    >>> differences = wl.LinearMap([[-1, 0], [1, -1], [0, 1]])
    >>> wl.kernel(wl.Network(differences), [[[1.0, 3.0, 2.0]]])[0, 0]
    array([[ 4., -2.],
           [-2.,  1.]])
    """

    type = "linear_map"
    matrix: Any
    _: KW_ONLY
    shape: Sequence[int] | None = None

    def __post_init__(self) -> None:
        self._normalise(matrix=_finite_matrix("matrix", self.matrix))
        if self.shape is not None:
            self._normalise(shape=lengths("shape", self.shape))

    def to_steps(self, site: Site) -> Steps:
        shape = (len(self.matrix[0]),) if self.shape is None else tuple(self.shape)
        return (Mix(site.path, shape, _fitting(site, "matrix", self.matrix, math.prod(shape))),)


@built_in
@record
class Index(Pooling):
    """Picks positions along one spatial axis, as NumPy's indexing does.

    Args:
        at: A list of positions, such as `range(0, 8, 2)`; or one, and then the axis goes. -1 is the last.
        axis: Among the spatial axes, counted from 0.

    >>> import widelimit as wl
    >>> wl.kernel(wl.Network(wl.Index(-1)), [[[1.0, 2.0, 3.0]]])
    array([[9.]])
    """

    type = "index"
    at: int | Sequence[int]
    _: KW_ONLY
    axis: int = 0

    def __post_init__(self) -> None:
        is_list = isinstance(self.at, list | tuple | range) or np.ndim(self.at) > 0
        places = [whole_number("at", each, least=-(10**15)) for each in np.ravel(np.array(self.at, object))]
        if not places:
            raise InputError("at: expected at least one position, got none")
        self._normalise(at=tuple(places) if is_list else places[0], axis=whole_number("axis", self.axis, least=0))

    def to_steps(self, site: Site) -> Steps:
        places = np.atleast_1d(self.at)
        length = site.spatial[self.axis] if self.axis < len(site.spatial) else 0
        if not -length <= places.min() <= places.max() < length:
            raise InputError(
                f"{site.path}: an input of {shape_text(site.spatial)} positions has none at "
                f"{places[np.abs(places).argmax()]} along axis {self.axis}; both count from 0"
            )
        axes = [interpolation.nearest(each, each) for each in site.spatial]
        axes[self.axis] = interpolation.Interpolation(length, places[None] % length, np.ones((1, len(places))))
        picked = Resample(site.path, tuple(axis.outputs for axis in axes), tuple(axes))
        if isinstance(self.at, tuple):
            return (picked,)
        if rest := site.spatial[: self.axis] + site.spatial[self.axis + 1 :]:
            return picked, Mix(site.path, rest, np.eye(picked.positions))
        return picked, Average(site.path, (), Window.covering((1,)))


@built_in
@record
class Attention(Layer):
    """Self-attention over all positions, whose keys are its queries, and whose scores are means over their channels.

    In this scaling the scores tend to the item's own covariance, so the kernels have a closed form (Hron, Bahri,
    Sohl-Dickstein and Novak, "Infinite attention: NNGP and NTK for deep attention networks"). It holds three random
    layers, each with a width of its own in a finite network: for the keys, the values and the output.

    Args:
        score_var: The factor of the scores, which is the variance of the keys' weights.
        weight_var: The product of the variances of the values' and the output's weights.
        bias_var: The variance of the output's bias.
        mechanism: What turns the scores into weights: "softmax", "relu", "abs" or "identity".
        embedding: The covariance between positions of a trained embedding that is added to the input: a number for
            independent positions, or a matrix `(positions, positions)`.
        embeds_values: Whether the values get the embedding too, and not only the keys.
        input_share: The factor of the input's second moments wherever the embedding joins them. It is below 1 for an
            embedding that is concatenated.

    >>> import widelimit as wl
    >>> wl.kernel(wl.Network(wl.Attention(score_var=0.0), wl.Index(0)), [[[1.0, 3.0]]])  # equal weights give the mean
    array([[4.]])
    """

    type = "attention"
    continuous = ("score_var", "weight_var", "bias_var")
    _: KW_ONLY
    score_var: float = 1.0
    weight_var: float = 1.0
    bias_var: float = 0.0
    mechanism: str = "softmax"
    embedding: Any = None
    embeds_values: bool = False
    input_share: float = 1.0

    def __post_init__(self) -> None:
        self._normalise(
            **{name: real_number(name, getattr(self, name), least=0) for name in (*self.continuous, "input_share")},
            mechanism=one_of("mechanism", self.mechanism, ("softmax", "relu", "abs", "identity")),
            embeds_values=true_or_false("embeds_values", self.embeds_values),
        )
        if isinstance(self.embedding, list | tuple) or np.ndim(self.embedding):
            self._normalise(embedding=checked_matrix("embedding", self.embedding))
            check_covariance("embedding", np.array(self.embedding))
        elif self.embedding is not None:
            self._normalise(embedding=real_number("embedding", self.embedding, least=0))

    def output_law(self, path: str, law: Law) -> Law:
        return Law.FRESH

    def to_steps(self, site: Site) -> Steps:
        window = Window.unchanging(site.spatial)

        def projection(weight_var: Any, bias_var: Any = 0.0) -> Convolve:
            return Convolve(
                site.path, site.spatial, window, Stationary(window.size, weight_var, Independent()), bias_var
            )

        keys = (*self._embedding(site), projection(site.value("score_var", self.score_var)))
        values = (*(self._embedding(site) if self.embeds_values else ()), projection(1.0))
        output = projection(site.value("weight_var", self.weight_var), site.value("bias_var", self.bias_var))
        return Attend(site.path, site.spatial, {"keys": keys, "values": values}, self.mechanism), output

    def _embedding(self, site: Site) -> tuple[Step, ...]:
        if self.embedding is None:
            return ()
        positions = math.prod(site.spatial)
        if isinstance(self.embedding, tuple):
            covariance = _fitting(site, "embedding", self.embedding, positions)
        else:
            covariance = self.embedding * np.eye(positions)
        share = (Multiply(site.path, site.spatial, math.sqrt(self.input_share)),) * (self.input_share != 1)
        return *share, Embed(site.path, site.spatial, covariance)


def _finite_matrix(place: str, value: Any) -> tuple[tuple[float, ...], ...]:
    matrix = checked_matrix(place, value)
    if not np.isfinite(matrix).all():
        raise InputError(f"{place}: it holds NaN or infinity; every entry must be finite")
    return matrix


def _fitting(site: Site, name: str, rows: Any, outputs: int) -> np.ndarray:
    matrix = np.array(rows)
    if matrix.shape != (wanted := (math.prod(site.spatial), outputs)):
        raise InputError(
            f"{site.path}.{name}: it is {shape_text(matrix.shape)}, but must be {shape_text(wanted)}, with a row for "
            "each position of the input and a column for each of the output"
        )
    return matrix
