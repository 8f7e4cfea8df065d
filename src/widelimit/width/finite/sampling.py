"""Outputs of finite random networks."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, assert_never

import numpy as np

from widelimit.errors import one_of, random_generator, whole_number
from widelimit.model.arrays import matrix_root
from widelimit.model.images import checked_images
from widelimit.model.items import unpacked
from widelimit.model.network import Network, steps_on
from widelimit.model.steps import (
    Activate,
    Add,
    Attend,
    Average,
    Convolve,
    Drop,
    Embed,
    Gate,
    Join,
    Mix,
    Multiply,
    Normalise,
    Resample,
    Step,
    Unpack,
    Unroll,
    Weigh,
    has_dropout,
    random_steps,
    transported,
)
from widelimit.model.underflow import check_underflow
from widelimit.support.batches import in_batches
from widelimit.support.progress import showing
from widelimit.support.threads import thread_count
from widelimit.width.finite.layer import FiniteLayer
from widelimit.width.finite.widths import Width, count_channels


def sample(
    net: Network,
    x: Any,
    *,
    width: Width,
    draws: int,
    outputs: int = 1,
    seed: Any = None,
    method: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
) -> np.ndarray:
    """The outputs of independent finite networks that are drawn from the prior.

    Args:
        net: The network.
        x: Images, `(n, channels, *spatial)`.
        width: The channels of the hidden layers: one number, or one for each random layer but the last, depth first.
        draws: How many networks to draw.
        outputs: The channels of the last layer.
        seed: A whole number or a NumPy `Generator`. The result does not depend on the threads.
        method: "weights" draws the weights, "chain" draws each layer from its covariance, and "auto" takes the cheaper
            for each layer. All have exactly the same law.
        threads: By default, all cores.
        progress: True shows it, and False hides it. By default, long work shows it in a terminal or a notebook.

    Returns:
        An array `(draws, n, outputs, *spatial)`, with the spatial axes of the network's output.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.sample(wl.preset("digits"), np.ones((2, 1, 8, 8)), width=64, draws=5, outputs=3, seed=0).shape
    (5, 2, 3)
    """
    network = FiniteNetwork(net, checked_images("x", x), width, outputs, method)
    with showing(progress):
        return network.outputs(whole_number("draws", draws), random_generator(seed), thread_count(threads))


class FiniteNetwork:
    """A description at given widths, on given images."""

    def __init__(self, net: Network, x: np.ndarray, width: Width, outputs: int, method: str = "auto") -> None:
        self.steps = steps_on(net, x.shape[1:])
        pixels, self._own, _ = unpacked(self.steps, x.reshape(*x.shape[:2], -1).astype(float))
        self._x = pixels.mT[None]
        self._outputs = whole_number("outputs", outputs)
        check_underflow(self.steps, x, "float64")
        channels = count_channels(self.steps, x.shape[1:], width, outputs)
        method = one_of("method", method, ("auto", "weights", "chain"))
        self.layers = {step: FiniteLayer(step, len(x), channels[step], method) for step in random_steps(self.steps)}
        *hidden, self._last_layer = self.layers.values()
        self.is_gaussian = not hidden and not has_dropout(self.steps)
        costs = [*(layer.draw_cost for layer in hidden), self._last_layer.covariance_cost]
        self.covariance_seconds = sum(cost.seconds for cost in costs)
        self.covariance_bytes = 8 * max(cost.values for cost in costs)

    def outputs(self, draws: int, rng: np.random.Generator, threads: int) -> np.ndarray:
        def batch(size: int, rng: np.random.Generator) -> np.ndarray:
            values = self._forward(self.steps, self._x, size, rng)[..., : self._outputs]
            return values.mT.reshape(size, *shape)

        shape = (self._x.shape[1], self._outputs, *self.steps[-1].spatial)
        bytes_per_draw = 8 * max(layer.draw_cost.values for layer in self.layers.values())
        return in_batches(batch, draws, shape, bytes_per_draw, rng, threads)

    def covariances(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        """The output's covariance given all before the last layer, for one batch. It needs a `gaussian_readout`."""
        end = self.steps.index(self._last_layer.step)
        covariances = self._last_layer.covariance(self._forward(self.steps[:end], self._x, draws, rng))
        return transported(self.steps[end + 1 :], covariances, self._x.shape[1])

    def chain_covariances(self, draws: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """The same for each random layer of a chain, but the first."""
        first = next(iter(self.layers))
        values = self._x
        for step in self.steps:
            if step is first or not isinstance(step, Convolve):
                values = self._forward([step], values, draws, rng)
                continue
            yield (covariance := self.layers[step].covariance(values))
            if step is not self.steps[-1]:
                values = self.layers[step].draw(values, draws, rng, covariance)

    def first_covariance(self) -> np.ndarray:
        """That of a chain's first random layer, which is fixed: (1, size, size)."""
        first = next(iter(self.layers))
        pooled = self._forward(self.steps[: self.steps.index(first)], self._x, 1, np.random.default_rng(0))
        return self.layers[first].covariance(pooled)

    def _forward(self, steps: Sequence[Step], values: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        for step in steps:
            match step:
                case Convolve():
                    values = self.layers[step].draw(values, draws, rng)
                case Average() | Resample():
                    values = step.apply(values, axis=-2)
                case Multiply() | Normalise():
                    values = step.apply(values.mT).mT
                case Unroll():
                    values = values.reshape(*values.shape[:2], 1, -1)
                case Activate():
                    values = step.apply(values, channel_axis=-1)
                case Drop():
                    values = values * (rng.random((draws, *values.shape[1:])) >= step.p) / (1 - step.p)
                case Join():
                    branches = [self._forward(branch, values, draws, rng) for branch in step.branches.values()]
                    each_draw = [np.broadcast_to(branch, (draws, *branch.shape[1:])) for branch in branches]
                    values = step.apply(each_draw, channel_axis=-1)
                case Add():  # the branches' actual values, since adding covariances would be wrong at finite width
                    branches = [self._forward(branch, values, draws, rng) for branch in step.branches.values()]
                    values = sum(branches[1:], start=branches[0])
                case Gate():
                    values = math.prod(self._forward(branch, values, draws, rng) for branch in step.branches.values())  # type: ignore[assignment]
                case Unpack():
                    pass
                case Weigh():
                    values = values * self._own[step][..., None]
                case Mix():
                    values = (self._own[step] if step.matrix is None else step.matrix).mT @ values
                case Embed():
                    root = matrix_root(step.covariance)
                    values = values + root @ rng.standard_normal((draws, 1, root.shape[1], values.shape[-1]))
                case Attend():
                    keys, values = [self._forward(branch, values, draws, rng) for branch in step.branches.values()]
                    values = step.matrix(keys @ keys.mT / keys.shape[-1], self._own.get(step)).mT @ values
                case _:
                    assert_never(step)
        return values
