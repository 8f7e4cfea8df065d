"""Random draws of a Gaussian process's values."""

from typing import Any

import numpy as np

from widelimit.inference.kernels import NetworkKernel
from widelimit.inference.noise import NoiseModel
from widelimit.inference.solvers.spectrum import require_room
from widelimit.model.arrays import matrix_root


def gaussian_draws(covariance: np.ndarray, targets: int, draws: int, rng: np.random.Generator) -> np.ndarray:
    """(n, targets, draws)."""
    root = matrix_root(covariance)
    return np.tensordot(root, rng.standard_normal((root.shape[1], targets, draws)), 1)


def prior_draws(
    kernel: NetworkKernel,
    x: np.ndarray,
    noise: Any,
    output_scale: Any,
    include_noise: bool,
    draws: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """(n, draws); or (n, targets, draws), if the regressor's `noise` or `output_scale` has a number for each target."""
    require_room(len(x))
    sizes = [np.size(each) for each in (noise, output_scale) if np.ndim(each)]
    model = NoiseModel(noise, output_scale, None, (len(x), max(sizes, default=1)), np.arange(len(x)))
    kernel.check(x)
    gram = kernel.gram(x).astype(float)
    samples = gaussian_draws(gram, model.targets, draws, rng)
    if include_noise and model.given is not None:
        deviations = np.sqrt(np.reshape(model.given, (-1, 1)) * gram.diagonal().mean())
        samples += deviations * rng.standard_normal(samples.shape)
    if model.scales is not None:
        samples *= np.sqrt(model.scales)[:, None]
    return samples if sizes else samples[:, 0]
