"""The four primitives that every network lowers to, and what the two linear ones do to second moments.

Positions are flattened: a second moment has shape (..., positions, positions), and its diagonal (..., positions).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from widelimit.model.activations import Pointwise
from widelimit.model.arrays import Array, like, namespace, take
from widelimit.model.patches import Window
from widelimit.model.prior import Prior, Stationary


@dataclass(frozen=True, eq=False)
class Step:
    path: str  # the layer's place in the description, such as "layers[2].body[0]"
    spatial: tuple[int, ...]  # of the output

    @property
    def positions(self) -> int:
        return math.prod(self.spatial)


@dataclass(frozen=True, eq=False)
class Convolve(Step):
    """A random convolution whose filters have covariance Sigma / (input channels)."""

    window: Window
    prior: Prior
    bias_var: Array

    @property
    def mixes_offsets(self) -> bool:
        """Whether the output's diagonal depends on more than the input's diagonal."""
        return not self.prior.independent

    def transport(self, moment: Array) -> Array:
        """L(N)[q, q'] = sum over p, p' of Sigma[p, p'] N[q(p), q'(p')], which is thesis (22) without the bias."""
        xp, patches = namespace(moment), self.window.patches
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


@dataclass(frozen=True, eq=False)
class Average(Step):
    """The mean over a window."""

    window: Window
    mixes_offsets = True

    def apply(self, values: Array, axis: int = -1) -> Array:
        """Average over the positions, which lie along a negative `axis`."""
        return namespace(values).mean(take(values, self.window.patches, axis), axis=axis - 1)

    def transport(self, moment: Array) -> Array:
        return self.apply(self.apply(moment, -2))


@dataclass(frozen=True, eq=False)
class Activate(Step):
    activation: Pointwise


@dataclass(frozen=True, eq=False)
class Add(Step):
    """The sum of two branches. The body ends in a `Convolve`, so the two are uncorrelated."""

    body: tuple[Step, ...]
    shortcut: tuple[Step, ...]


def walk(steps: tuple[Step, ...]) -> Iterator[Step]:
    """Every step, depth first; a sum follows its body and its shortcut."""
    for step in steps:
        if isinstance(step, Add):
            yield from walk(step.body + step.shortcut)
        yield step
