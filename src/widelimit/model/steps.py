"""The primitives that every layer becomes, and what the linear ones do to second moments.

`Step` is a closed union. Every interpreter matches on it and ends in `assert_never`, so mypy lists those that lack one.

Positions are flattened: a second moment has shape (..., positions, positions), and its diagonal (..., positions).
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, assert_never, final

from widelimit.model.arrays import Array, like, namespace, take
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
    """What a layer's own parameters add to the NTK: weight_gain * L(K) + bias."""

    weight_gain: float
    bias: float


@final
@dataclass(frozen=True, eq=False)
class Convolve(BaseStep):
    """A random convolution whose filters have covariance Sigma / (input channels).

    With L its `transport`, K' = L(K) + bias_var, and Theta' is L(Theta) plus the layer's own share.
    """

    window: Window
    prior: Prior
    bias_var: Array
    tangent_share: TangentShare | None = None  # None for the NTK parameterisation, in which it is K'

    def transport(self, moment: Array) -> Array:
        """L(N)[q, q'] = sum over p, p' of Sigma[p, p'] N[q(p), q'(p')], which is thesis (22) without the bias."""
        xp = namespace(moment)
        patches = self.window.patches
        if isinstance(self.prior, Stationary) and self.prior.independent:
            total = sum(take(take(moment, patch, -2), patch, -1) for patch in patches)
            return like(self.prior.weight_var, moment) / len(patches) * total
        sigma = self.prior.matrix(moment)
        if self.window.covers_input:
            return xp.sum(sigma * moment, axis=(-2, -1), keepdims=True)
        summed_over_second = xp.unstack(sigma @ take(moment, patches, -1), axis=-2)  # one array for each p
        return sum(take(part, patch, -2) for part, patch in zip(summed_over_second, patches))

    def transport_diagonal(self, diagonal: Array) -> Array:
        """The same on diagonals, where the weights are independent."""
        assert isinstance(self.prior, Stationary)
        mean = namespace(diagonal).mean(take(diagonal, self.window.patches, -1), axis=-2)
        return like(self.prior.weight_var, diagonal) * mean


@final
@dataclass(frozen=True, eq=False)
class Average(BaseStep):
    """The mean over a window."""

    window: Window

    def apply(self, values: Array, axis: int = -1) -> Array:
        """Average over the positions, which lie along a negative `axis`."""
        return namespace(values).mean(take(values, self.window.patches, axis), axis=axis - 1)

    def transport(self, moment: Array) -> Array:
        return self.apply(self.apply(moment, -2))


@final
@dataclass(frozen=True, eq=False)
class Activate(BaseStep):
    """An activation, on an input that is Gaussian in the limit."""

    activation: Nonlinearity


@final
@dataclass(frozen=True, eq=False)
class Add(BaseStep):
    """The sum of any number of uncorrelated branches, by name. Each starts from the input, and may be empty."""

    branches: Mapping[str, "Steps"]


Step = Convolve | Average | Activate | Add
Steps = tuple[Step, ...]


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """Every step, depth first; a sum follows its branches."""
    for step in steps:
        match step:
            case Add():
                for branch in step.branches.values():
                    yield from walk(branch)
            case Convolve() | Average() | Activate():
                pass
            case _:
                assert_never(step)
        yield step


def random_steps(steps: Sequence[Step]) -> list[Convolve]:
    """Depth first."""
    return [step for step in walk(steps) if isinstance(step, Convolve)]


def mixes_offsets(step: Step) -> bool:
    """Whether the step itself, apart from its branches, reads beyond the diagonal to give a diagonal."""
    match step:
        case Convolve():
            return not step.prior.independent
        case Average():
            return True
        case Activate() | Add():
            return False
        case _:
            assert_never(step)


def reads_variances(step: Step) -> bool:
    """Whether the step's result for a pair depends on each image's own second moments."""
    match step:
        case Activate():
            return True
        case Convolve() | Average() | Add():
            return False
        case _:
            assert_never(step)
