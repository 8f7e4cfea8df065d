"""One random layer of a finite network, drawn exactly in either of two ways.

Activations are (draws, images, positions, channels). Given them, the layer's output channels are independent
Gaussians. "weights" draws W = R U (supplement, Lemma B.9); "chain" draws from their covariance, with no weights.
"""

import math

import numpy as np

from widelimit.model.arrays import square_roots, take
from widelimit.model.prior import Stationary
from widelimit.model.steps import Convolve
from widelimit.width.finite.costs import DrawCost, LayerCosts
from widelimit.width.finite.widths import Channels, group_count


class FiniteLayer:
    def __init__(self, step: Convolve, images: int, channels: Channels, method: str) -> None:
        self.step = step
        self.images = images
        self._groups = group_count(step, channels)
        self.channels = Channels(*(count // self._groups for count in channels))  # of one group
        costs = LayerCosts(step, images, self.channels)
        self.method = costs.cheaper_method() if method == "auto" else method
        self._uses_features = costs.prefers_features()
        seconds, values = costs.draw(self.method)
        self.draw_cost = DrawCost(self._groups * seconds, self._groups * values)
        self.covariance_cost = costs.covariance()

    def draw(
        self, activations: np.ndarray, draws: int, rng: np.random.Generator, covariance: np.ndarray | None = None
    ) -> np.ndarray:
        """The `covariance` of these activations saves work, where it is at hand."""
        if self._groups == 1:
            return self._draw_group(activations, draws, rng, covariance)
        shape = activations.shape[1:3]
        in_groups = np.broadcast_to(activations, (draws, *activations.shape[1:])).reshape(
            draws, *shape, self._groups, -1
        )
        as_draws = np.moveaxis(in_groups, 3, 1).reshape(draws * self._groups, *shape, -1)
        out = self._draw_group(as_draws, len(as_draws), rng, None).reshape(
            draws, self._groups, self.images, self.step.positions, -1
        )
        return np.moveaxis(out, 1, 3).reshape(draws, self.images, self.step.positions, -1)

    def _draw_group(
        self, activations: np.ndarray, draws: int, rng: np.random.Generator, covariance: np.ndarray | None
    ) -> np.ndarray:
        if self.step.local and self.method == "weights":
            return self._draw_at_each_position(activations, draws, rng)
        if self.method == "weights":
            factor = self._features(activations)
        else:
            factor = square_roots(self.covariance(activations) if covariance is None else covariance)
        out = factor @ rng.standard_normal((draws, factor.shape[-1], self.channels.outputs))
        if self.method == "weights" and self.step.bias_var:
            out += math.sqrt(self.step.bias_var) * rng.standard_normal((draws, 1, self.channels.outputs))
        return out.reshape(draws, self.images, -1, self.channels.outputs)

    def _draw_at_each_position(self, activations: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        positions = self.step.positions
        features = self._features(activations).reshape(len(activations), self.images, positions, -1).swapaxes(1, 2)
        out = features @ rng.standard_normal((draws, positions, features.shape[-1], self.channels.outputs))
        out += math.sqrt(self.step.bias_var) * rng.standard_normal((draws, positions, 1, self.channels.outputs))
        return out.swapaxes(1, 2)

    def covariance(self, activations: np.ndarray) -> np.ndarray:
        """Of one output channel given the activations (thesis, Lemma 2.1), indexed by image * positions + position."""
        shared = self._covariance_of_shared_weights(activations)
        return shared * np.tile(np.eye(self.step.positions), (self.images, self.images)) if self.step.local else shared

    def _covariance_of_shared_weights(self, activations: np.ndarray) -> np.ndarray:
        if self._uses_features:
            features = self._features(activations)
            return features @ features.mT + self.step.bias_var
        draws, n, positions, _ = activations.shape
        rows = activations.reshape(draws, n * positions, -1)
        moment = (rows @ rows.mT / self.channels.inputs).reshape(draws, n, positions, n, positions)
        moved = self.step.transport(moment.swapaxes(2, 3)).swapaxes(2, 3)
        return moved.reshape(draws, n * self.step.positions, -1) + self.step.bias_var

    def _features(self, activations: np.ndarray) -> np.ndarray:
        """R^T applied to each patch, so that the convolution with W = R U is this times U."""
        prior = self.step.prior
        window = self.step.window
        if isinstance(prior, Stationary) and prior.independent:
            scale = math.sqrt(prior.weight_var / (window.offsets * self.channels.inputs))
            features = take(activations * scale, window.patches.T, -2)
        else:
            features = (prior.root.T / math.sqrt(self.channels.inputs)) @ take(activations, window.patches.T, -2)
        return features.reshape(len(activations), self.images * window.outputs, -1)
