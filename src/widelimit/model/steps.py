"""The primitives that every layer becomes, and what the linear ones do to second moments.

`Step` is a closed union. Every interpreter matches on it and ends in `assert_never`, so mypy lists those that lack one.

Positions are flattened: a second moment has shape (..., positions, positions), and its diagonal (..., positions).
"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, assert_never, final

import numpy as np

from widelimit.errors import InputError
from widelimit.model.arrays import Array, like, namespace, safe_sqrt, take, without_gradient
from widelimit.model.correlations import Independent
from widelimit.model.interpolation import Interpolation, over_axes
from widelimit.model.nonlinearity import Nonlinearity
from widelimit.model.patches import Window
from widelimit.model.prior import Prior, Stationary
from widelimit.model.shapes import Shape


@dataclass(frozen=True, eq=False)
class BaseStep:
    """Steps hash by identity. Key tables by the step and not by its path, which the steps of one layer share."""

    path: str  # the layer's place in the description, such as "layers[2].body[0]"
    spatial: Shape  # of the output

    @property
    def positions(self) -> int:
        return math.prod(self.spatial)


class TangentShare(NamedTuple):
    """What a layer's parameters add to the NTK in the standard parameterisation: fan_in * (patch mean of K) + bias."""

    fan_in: float
    bias: float


@final
@dataclass(frozen=True, eq=False)
class Convolve(BaseStep):
    """A random convolution whose filters have covariance Sigma / (input channels).

    With L its `transport`, K' = L(K) + bias_var, and Theta' is L(Theta) plus the layer's own share. In a `local`
    one each output position has weights and a bias of its own, so both are 0 between different positions.
    `groups` and `depthwise` say which channels an output reads, and change only finite networks.
    """

    window: Window
    prior: Prior
    bias_var: Array
    tangent_share: TangentShare | None = None  # None for the NTK parameterisation, in which it is K'
    local: bool = False
    groups: int = 1
    depthwise: bool = False

    @property
    def mixes_all_channels(self) -> bool:
        return self.groups == 1 and not self.depthwise

    @property
    def share_as_layer(self) -> "Convolve":
        """The layer whose K' is this one's own share of the NTK."""
        if self.tangent_share is None:
            return self
        prior = Stationary(self.window.size, self.tangent_share.fan_in, Independent())
        return Convolve(self.path, self.spatial, self.window, prior, self.tangent_share.bias)

    def transport(self, moment: Array) -> Array:
        """L(N)[q, q'] = sum over p, p' of Sigma[p, p'] N[q(p), q'(p')], which is thesis (22) without the bias."""
        xp = namespace(moment)
        if isinstance(self.prior, Stationary) and self.prior.independent:
            return like(self.prior.weight_var, moment) / self.window.offsets * self.window.sums(moment, -2, -1)
        patches = self.window.patches
        sigma = self.prior.matrix(moment)
        if self.window.covers_input:
            return xp.sum(sigma * moment, axis=(-2, -1), keepdims=True)
        summed_over_second = xp.unstack(sigma @ take(moment, patches, -1), axis=-2)  # one array for each p
        return sum(take(part, patch, -2) for part, patch in zip(summed_over_second, patches))

    def transport_diagonal(self, diagonal: Array) -> Array:
        """The same on diagonals, where the weights are independent."""
        assert isinstance(self.prior, Stationary)
        return like(self.prior.weight_var, diagonal) / self.window.offsets * self.window.sums(diagonal, -1)


@final
@dataclass(frozen=True, eq=False)
class Average(BaseStep):
    """The mean over a window."""

    window: Window

    def apply(self, values: Array, axis: int = -1) -> Array:
        """Average over the positions, which lie along a negative `axis`."""
        return self.window.sums(values, axis) / self.window.offsets

    def transport(self, moment: Array) -> Array:
        return self.apply(self.apply(moment, -2))


@final
@dataclass(frozen=True, eq=False)
class Resample(BaseStep):
    """Each output is a weighted mean of a few inputs, whose weights are products of one for each axis."""

    axes: tuple[Interpolation, ...]

    @functools.cached_property
    def whole(self) -> Interpolation:
        return over_axes(self.axes)

    def apply(self, values: Array, axis: int = -1) -> Array:
        """The positions lie along a negative `axis`."""
        weights = self.whole.weights.reshape(*self.whole.weights.shape, *[1] * (-1 - axis))
        return namespace(values).sum(take(values, self.whole.sources, axis) * like(weights, values), axis=axis - 1)

    def transport(self, moment: Array) -> Array:
        return self.apply(self.apply(moment, -2))


@final
@dataclass(frozen=True, eq=False)
class Multiply(BaseStep):
    """By fixed gains: `factor`, times one number for the position along each axis if `along_axes` has those.

    With a `tangent_share`, each channel has the `factor` as a gain to train, or a shift to train that starts at 0.
    """

    factor: float
    along_axes: tuple[np.ndarray, ...] = ()
    tangent_share: TangentShare | None = None

    @property
    def gains(self) -> np.ndarray:
        """Of each position."""
        return np.broadcast_to(self.factor * outer_product(self.along_axes), (self.positions,))

    def apply(self, values: Array) -> Array:
        """The positions lie along the last axis."""
        return values * like(self.gains, values)

    def transport(self, moment: Array) -> Array:
        return self.apply(moment) * like(self.gains[:, None], moment)


@final
@dataclass(frozen=True, eq=False)
class Unroll(BaseStep):
    """Makes channels of the input's positions, so the second moment is the mean of the input's diagonal."""

    window: Window  # that covers the input


@final
@dataclass(frozen=True, eq=False)
class Activate(BaseStep):
    """An activation, on an input that is Gaussian in the limit."""

    activation: Nonlinearity

    def apply(self, values: Array, channel_axis: int) -> Array:
        if self.activation.is_entrywise:
            return self.activation(values)
        xp = namespace(values)
        deviation = safe_sqrt(xp.mean(values**2, axis=channel_axis, keepdims=True))
        return self.activation.at_deviation(deviation, values / xp.where(deviation > 0, deviation, deviation + 1))


@final
@dataclass(frozen=True, eq=False)
class Normalise(BaseStep):
    """Divides by the root of eps plus the mean square, which is pooled along the spatial `axes`.

    One that `centres` first subtracts the mean over channels, as `means` describes. Its "variances" come after that.
    """

    axes: tuple[int, ...]
    eps: float
    centres: bool = True

    @property
    def pooled_positions(self) -> int:
        return math.prod(self.spatial[axis] for axis in self.axes)

    def gains(self, variances: Array) -> Array:
        """Of each position, from the input's variances: (..., positions). They are 0 where all is 0."""
        xp = namespace(variances)
        total = _pooled(variances, self.spatial, self.axes) + self.eps
        return xp.where(total > 0, xp.where(total > 0, total, xp.ones_like(total)) ** -0.5, xp.zeros_like(total))

    def apply(self, values: Array) -> Array:
        """On a finite network's values, (..., channels, positions)."""
        xp = namespace(values)
        grid = xp.reshape(values, (*values.shape[:-1], *self.spatial))
        axes = tuple(axis - len(self.spatial) for axis in (-1, *self.axes))
        if self.centres:
            values = xp.reshape(grid - xp.mean(grid, axis=axes, keepdims=True), values.shape)
        return values * self.gains(xp.mean(values**2, axis=-2, keepdims=True))


@final
@dataclass(frozen=True, eq=False)
class Drop(BaseStep):
    """Zeroes each value with probability p, and divides the rest by 1 - p. Each image has a mask of its own."""

    p: float

    @property
    def excess(self) -> float:
        """The share by which a value's second moment with itself grows. No other moment changes."""
        return self.p / (1 - self.p)


@final
@dataclass(frozen=True, eq=False)
class Add(BaseStep):
    """The sum of any number of uncorrelated branches, by name. Each starts from the input, and may be empty."""

    branches: Mapping[str, "Steps"]

    @property
    def shares(self) -> tuple[float, ...]:
        """The weight of each branch's second moment in the result's."""
        return (1.0,) * len(self.branches)


@final
@dataclass(frozen=True, eq=False)
class Join(BaseStep):
    """Branches side by side, each with its share of the channels. The shares add up to 1."""

    branches: Mapping[str, "Steps"]
    shares: tuple[float, ...]

    def apply(self, branches: Sequence[Array], channel_axis: int) -> Array:
        """Where a finite network's widths are not in the ratio of the shares, factors make up for that."""
        widths = [branch.shape[channel_axis] for branch in branches]
        factors = [math.sqrt(share * sum(widths) / width) for share, width in zip(self.shares, widths)]
        return namespace(branches[0]).concat([a * b for a, b in zip(factors, branches)], axis=channel_axis)


@final
@dataclass(frozen=True, eq=False)
class Gate(BaseStep):
    """The product of independent branches of one shape: K = K1 K2, and Theta = Theta1 K2 + K1 Theta2."""

    branches: Mapping[str, "Steps"]
    repeated: tuple[str, ...] = ()  # the branches that were stretched to that shape, which unmask no position


class SequenceStep(BaseStep):
    """Of masks, graphs and attention. An interpreter that lacks them refuses them all by this name."""


@final
@dataclass(frozen=True, eq=False)
class Unpack(SequenceStep):
    """The first step where items carry a mask or a graph. `items.unpacked` takes those out of their arrays."""

    mask_value: float | None
    nodes: int  # of an item's own graph, or 0


@final
@dataclass(frozen=True, eq=False)
class Weigh(SequenceStep):
    """By each item's own gains: 0 where it is masked, and elsewhere its visible share along `axes`, to the -`power`."""

    axes: tuple[int, ...] = ()
    power: float = 0.0

    def gains(self, visible: Array) -> Array:
        """From 1 at each visible position and 0 at each masked one: (..., positions)."""
        share = _pooled(visible, self.spatial, self.axes)
        return visible * (share + (1 - visible)) ** -self.power


@final
@dataclass(frozen=True, eq=False)
class Mix(SequenceStep):
    """Output q is the sum over p of A[p, q] times input p, so K' = A1^T K A2."""

    matrix: np.ndarray | None  # None for each item's own graph
    keeps_mask: bool = False  # or else an output is masked if all that it reads is

    @property
    def side(self) -> int:
        """The positions of its input or of its output, whichever are more."""
        return self.positions if self.matrix is None else max(self.matrix.shape)


@final
@dataclass(frozen=True, eq=False)
class Embed(SequenceStep):
    """Adds a trained Gaussian tensor, the same for all items. Both kernels gain its covariance between positions."""

    covariance: np.ndarray


@final
@dataclass(frozen=True, eq=False)
class Attend(SequenceStep):
    """Mixes the positions of the branch "values", by a matrix from the item's own second moments of the "keys"."""

    branches: Mapping[str, "Steps"]
    mechanism: str

    def matrix(self, scores: Array, visible: Array | None) -> Array:
        return attention_matrix(self.mechanism, scores, visible)


Step = (
    Convolve | Average | Resample | Multiply | Unroll | Activate | Normalise | Drop | Add | Join | Gate
    | Unpack | Weigh | Mix | Embed | Attend
)  # fmt: skip
Steps = tuple[Step, ...]


def attention_matrix(mechanism: str, scores: Array, visible: Array | None) -> Array:
    """From scores (..., keys, queries) to weights of that shape. `visible` is (..., keys), and 0 at a masked one."""
    xp = namespace(scores)
    counts = xp.ones_like(scores) if visible is None else visible[..., None] * xp.ones_like(scores)
    if mechanism != "softmax":
        return (
            counts * {"identity": scores, "abs": xp.abs(scores), "relu": scores * like(scores > 0, scores)}[mechanism]
        )
    scores = xp.where(counts > 0, scores, xp.min(scores, axis=-2, keepdims=True))
    terms = counts * xp.exp(scores - without_gradient(xp.max(scores, axis=-2, keepdims=True)))
    total = xp.sum(terms, axis=-2, keepdims=True)
    return terms / xp.where(total > 0, total, xp.ones_like(total))


def _pooled(values: Array, spatial: Shape, axes: Sequence[int]) -> Array:
    """Each of (..., positions) gives way to the mean along those spatial axes."""
    if not axes:
        return values
    xp = namespace(values)
    grid = xp.reshape(values, (*values.shape[:-1], *spatial))
    means = xp.mean(grid, axis=tuple(axis - len(spatial) for axis in axes), keepdims=True)
    return xp.reshape(xp.broadcast_to(means, grid.shape), values.shape)


def outer_product(vectors: Sequence[np.ndarray]) -> np.ndarray:
    """Flat, in row-major order."""
    return functools.reduce(np.kron, vectors, np.ones(1))


def transported(steps: Sequence[Step], matrices: np.ndarray, images: int) -> np.ndarray:
    """Second moments through linear steps, with no bias. Rows and columns are image * positions + position."""
    *batch, size, _ = matrices.shape
    blocks = matrices.reshape(*batch, images, size // images, images, -1).swapaxes(-2, -3)
    for step in steps:
        assert isinstance(step, Convolve | Average | Resample | Multiply)
        blocks = step.transport(blocks)
    return blocks.swapaxes(-2, -3).reshape(*batch, images * blocks.shape[-1], -1)


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """Every step, depth first; a merge follows its branches."""
    for step in steps:
        match step:
            case Add() | Join() | Gate() | Attend():
                for branch in step.branches.values():
                    yield from walk(branch)
            case Convolve() | Average() | Resample() | Multiply() | Unroll() | Activate() | Normalise() | Drop():
                pass
            case SequenceStep():
                pass
            case _:
                assert_never(step)
        yield step


def random_steps(steps: Sequence[Step]) -> list[Convolve]:
    """Depth first."""
    return [step for step in walk(steps) if isinstance(step, Convolve)]


def gaussian_readout(steps: Sequence[Step]) -> Convolve | None:
    """The random layer that the network ends in, but for pooling and constant factors. It must mix all channels."""
    last = next((step for step in reversed(steps) if not isinstance(step, Average | Resample | Multiply)), None)
    return last if isinstance(last, Convolve) and last.mixes_all_channels else None


def has_dropout(steps: Sequence[Step]) -> bool:
    """Then an image with itself differs from an image with its copy."""
    return any(isinstance(step, Drop) for step in walk(steps))


def refuse_sequences(steps: Sequence[Step], what: str, remedy: str) -> None:
    if step := next((step for step in walk(steps) if isinstance(step, SequenceStep)), None):
        raise InputError(f"{step.path}: {what} takes no masks, graphs, linear maps or attention; {remedy}")


def mixes_offsets(step: Step) -> bool:
    """Whether the step itself, apart from its branches, reads beyond the diagonal to give a diagonal."""
    match step:
        case Convolve():
            return not step.prior.independent
        case Average() | Resample() | Mix() | Attend():
            return True
        case Multiply() | Unroll() | Activate() | Normalise() | Drop() | Add() | Join() | Gate() | SequenceStep():
            return False
        case _:
            assert_never(step)


def reads_variances(step: Step) -> bool:
    """Whether the step's result for a pair depends on each image's own second moments."""
    match step:
        case Activate() | Normalise() | Attend():
            return True
        case Convolve() | Average() | Resample() | Multiply() | Unroll() | Drop() | Add() | Join() | Gate():
            return False
        case SequenceStep():
            return False
        case _:
            assert_never(step)


def variance_readers(steps: Sequence[Step]) -> list[Activate | Normalise]:
    """Depth first."""
    return [step for step in walk(steps) if isinstance(step, Activate | Normalise)]
