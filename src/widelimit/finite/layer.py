"""One random layer of a finite network, drawn exactly in either of two ways.

Activations are (draws, images, positions, channels). Given them, the layer's output channels are independent
Gaussians. "weights" draws W = R U (supplement, Lemma B.9); "chain" draws from their covariance, with no weights.
"""

import math

import numpy as np

from widelimit.model.arrays import take
from widelimit.model.prior import Stationary
from widelimit.model.steps import Convolve

# Rough seconds for one normal draw, one multiply-add inside BLAS, and one array element moved.
NORMAL, PRODUCT, MOVE = 1.2e-8, 5e-11, 2e-9


class FiniteLayer:
    def __init__(self, step: Convolve, images: int, channels: tuple[int, int], method: str) -> None:
        self.step, self.images, (self.inputs, self.outputs) = step, images, channels
        offsets, size, source = step.window.offsets, images * step.positions, images * step.window.inputs
        rank = offsets if step.prior.independent else step.prior.root.shape[1]
        features = size * offsets * self.inputs * (2 * MOVE + step.mixes_offsets * rank * PRODUCT)
        by_features = features + size**2 * rank * self.inputs * PRODUCT
        per_offset = 6 * MOVE + offsets * PRODUCT if step.mixes_offsets else 3 * MOVE
        by_moment = source**2 * (self.inputs * PRODUCT + 2 * MOVE) + offsets * size**2 * per_offset
        self._by_features = by_features <= by_moment or step.window.covers_input
        self.covariance_seconds = by_features if self._by_features else by_moment
        seconds = {
            "weights": features + rank * self.inputs * self.outputs * (NORMAL + size * PRODUCT),
            "chain": self.covariance_seconds + size**3 * 4 * PRODUCT + size * self.outputs * (NORMAL + size * PRODUCT),
        }
        self.method = min(seconds, key=seconds.__getitem__) if method == "auto" else method
        self.seconds = seconds[self.method] + 3 * MOVE * size * self.outputs
        patches = 2 * size * offsets * self.inputs
        moments = 3 * source**2 + 3 * size * source * (offsets if step.mixes_offsets else 1)
        self.covariance_values = source * self.inputs + 3 * size**2 + (patches if self._by_features else moments)
        weights = source * self.inputs + patches + rank * self.inputs * self.outputs
        self.values = 3 * size * self.outputs + (weights if self.method == "weights" else self.covariance_values)

    def draw(self, activations: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        factor = _roots(self.covariance(activations)) if self.method == "chain" else self._features(activations)
        out = factor @ rng.standard_normal((draws, factor.shape[-1], self.outputs))
        if self.method == "weights" and self.step.bias_var:
            out += math.sqrt(self.step.bias_var) * rng.standard_normal((draws, 1, self.outputs))
        return out.reshape(draws, self.images, -1, self.outputs)

    def covariance(self, activations: np.ndarray) -> np.ndarray:
        """Of one output channel given the activations (thesis, Lemma 2.1), indexed by image * positions + position."""
        if self._by_features:
            features = self._features(activations)
            return features @ features.mT + self.step.bias_var
        draws, n, positions, _ = activations.shape
        rows = activations.reshape(draws, n * positions, -1)
        moment = (rows @ rows.mT / self.inputs).reshape(draws, n, positions, n, positions)
        moved = self.step.transport(moment.swapaxes(2, 3)).swapaxes(2, 3)
        return moved.reshape(draws, n * self.step.positions, -1) + self.step.bias_var

    def _features(self, activations: np.ndarray) -> np.ndarray:
        """R^T applied to each patch, so that the convolution with W = R U is this times U."""
        prior, window = self.step.prior, self.step.window
        if isinstance(prior, Stationary) and prior.independent:
            scale = math.sqrt(prior.weight_var / (window.offsets * self.inputs))
            features = take(activations * scale, window.patches.T, -2)
        else:
            features = (prior.root.T / math.sqrt(self.inputs)) @ take(activations, window.patches.T, -2)
        return features.reshape(len(activations), self.images * window.outputs, -1)


def _roots(covariances: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.cholesky(covariances)
    except np.linalg.LinAlgError:  # singular, as for duplicate images or few channels
        if not np.isfinite(covariances).all():
            return covariances
        values, vectors = np.linalg.eigh(covariances)
        rounding = values.shape[-1] * np.finfo(float).eps * values[..., -1:]
        return vectors * np.sqrt(np.where(values > rounding, values, 0))[..., None, :]
