"""A control variate for chains: a matrix Lambda with mean 0 that follows Khat - K to first order.

Each layer adds noise that is centred given the layer before, and later layers carry it on by their slope at the limit.
What is left of Khat - K is of order 1 / width, as its mean is, so the draws need not grow with the width.
"""

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from widelimit.model.gaussian import correlation_of
from widelimit.model.nonlinearity import Nonlinearity, by_quadrature
from widelimit.model.steps import Activate, Average, Convolve, Multiply, Step
from widelimit.width.finite.sampling import FiniteNetwork

MAX_SIZE = 2048  # images times positions, in a hidden layer
STEP = 1e-5  # of the finite differences; any slope leaves the mean at 0
MOMENT_SECONDS = 5e-8  # for an activation of cost 1
ARRAYS = 12  # that an expectation holds at once

Link = Sequence[Activate | Average | Convolve | Multiply]  # the steps after one random layer, up to the next
Map = Callable[[np.ndarray], np.ndarray]  # of blocks (draws, images, images, positions, positions)


def has_control(steps: Sequence[Step], images: int) -> bool:
    """Whether each layer's mean covariance, given the one before, is at hand exactly. Steps not named here lack it."""

    def has_rule(step: Step) -> bool:
        if isinstance(step, Activate):
            return step.activation.is_entrywise and not by_quadrature(step.activation, "moment")
        return isinstance(step, Average | Multiply) or (
            isinstance(step, Convolve) and not step.local and step.mixes_all_channels
        )

    return isinstance(steps[-1], Convolve) and all(
        has_rule(step) and images * step.positions <= MAX_SIZE for step in steps
    )


class ControlledChain:
    def __init__(self, network: FiniteNetwork, images: int) -> None:
        self._network = network
        self._images = images
        steps: Link = network.steps  # type: ignore[assignment]
        ends = [index + 1 for index, step in enumerate(steps) if isinstance(step, Convolve)]
        self._links = [steps[start:stop] for start, stop in itertools.pairwise(ends)]

        # The first hidden layer's covariance is fixed, and the last layer's is drawn in any case.
        hidden = list(network.layers.values())[1:-1]
        moments = [step for link in self._links[1:] for step in link if isinstance(step, Activate)]
        self.extra_seconds = 3 * sum(layer.covariance_cost.seconds for layer in hidden)
        self.extra_seconds += MOMENT_SECONDS * sum(
            each.activation.cost * (images * each.positions) ** 2 for each in moments
        )
        self.extra_bytes = 8 * ARRAYS * max(((images * layer.step.positions) ** 2 for layer in hidden), default=0)

    def covariances(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Khat and Lambda: (draws, 2, size, size)."""
        first_mean, slopes = self._at_the_limit
        layers = map(self._as_blocks, self._network.chain_covariances(draws, rng))
        covariance = next(layers)
        control = covariance - first_mean
        for link, slope, following in zip(self._links[1:], slopes, layers):
            for each in slope:
                control = each(control)
            control = control + following - _mean(link, covariance)
            covariance = following
        size = self._images * covariance.shape[-1]
        return np.stack([covariance, control], 1).swapaxes(3, 4).reshape(draws, 2, size, size)

    @functools.cached_property
    def _at_the_limit(self) -> tuple[np.ndarray, list[list[Map]]]:
        """The second layer's K, and the slope of each step in the links after it."""
        first_mean = _mean(self._links[0], self._as_blocks(self._network.first_covariance()))
        kernel = first_mean
        slopes: list[list[Map]] = []
        for link in self._links[1:]:
            slopes.append([])
            for step in link:
                slopes[-1].append(_slope(step.activation, kernel) if isinstance(step, Activate) else step.transport)
                kernel = _mean([step], kernel)
        return first_mean, slopes

    def _as_blocks(self, matrices: np.ndarray) -> np.ndarray:
        positions = matrices.shape[-1] // self._images
        return matrices.reshape(-1, self._images, positions, self._images, positions).swapaxes(2, 3)


def _mean(link: Link, blocks: np.ndarray) -> np.ndarray:
    """The second moments after these steps, of a Gaussian input."""
    for step in link:
        if isinstance(step, Activate):
            blocks = step.activation.moment(blocks, *_variances(blocks))
        else:
            blocks = step.transport(blocks) + (step.bias_var if isinstance(step, Convolve) else 0)
    return blocks


def _variances(blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the first and of the second member of each pair."""
    diagonal = np.einsum("saapp->sap", blocks)
    return diagonal[:, :, None, :, None], diagonal[:, None, :, None, :]


def _slope(activation: Nonlinearity, kernel: np.ndarray) -> Map:
    """V'(K), from V's slopes in the covariance and, at a fixed correlation, in each log variance."""
    first, second = _variances(kernel)
    scale, correlation = correlation_of(kernel, first, second)
    value = activation.moment(kernel, first, second)
    inwards = np.where(correlation < 0, STEP, -STEP) * scale
    by_covariance = _ratio(activation.moment(kernel + inwards, first, second) - value, inwards)
    by_first = (activation.moment(kernel * np.exp(STEP / 2), first * np.exp(STEP), second) - value) / STEP
    by_first -= by_covariance * kernel / 2
    by_second = by_first.transpose(0, 2, 1, 4, 3)

    def apply(change: np.ndarray) -> np.ndarray:
        of_first, of_second = _variances(change)
        return by_covariance * change + by_first * _ratio(of_first, first) + by_second * _ratio(of_second, second)

    return apply


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """0 for a position that is always 0."""
    return numerator / np.where(denominator == 0, np.inf, denominator)
