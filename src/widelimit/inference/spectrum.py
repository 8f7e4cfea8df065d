"""Exact inference from one eigendecomposition, which serves every noise level."""

from collections.abc import Iterator

import numpy as np
import scipy.linalg
import scipy.optimize

from widelimit.gram.tiles import slices
from widelimit.runtime import require_memory

NOISE_GRID = np.logspace(-10, 2, 49)
UNTESTED_NOISE = 1e-4  # where every class has a single image
BYTES_PER_ENTRY = 32  # the matrix, its eigenvectors and LAPACK's workspace


def require_room(images: int) -> None:
    require_memory(BYTES_PER_ENTRY * images**2, f"decomposing the kernel of {images:,} images", "use fewer images")


class Spectrum:
    """A Gram matrix K. Every `noise` is a variance relative to `unit`, the mean of K's diagonal."""

    def __init__(self, gram: np.ndarray) -> None:
        self.unit = float(np.diagonal(gram).mean(dtype=float)) or 1.0
        scaled = np.divide(gram, self.unit, dtype=float)
        values, self.vectors = scipy.linalg.eigh(scaled.T, overwrite_a=True, check_finite=False, driver="evd")
        self.values = np.maximum(values, 0)
        # Below this, an eigenvalue is rounding error, of the kernel or of its decomposition.
        resolution = max(float(np.finfo(gram.dtype).eps), 1e3 * np.finfo(float).eps * values[-1], -2 * values[0])
        self.least_noise = float(resolution) if values[0] < resolution else 0.0

    def noise_grid(self) -> np.ndarray:
        return np.maximum(NOISE_GRID, self.least_noise)

    def solve(self, right: np.ndarray, noise: float) -> np.ndarray:
        """(K + noise)^-1 right."""
        return self.vectors @ (self.vectors.T @ right / (self.values[:, None] + noise)) / self.unit

    def explained(self, cross: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
        """A and B with A^T B = cross^T (K + noise)^-1 cross."""
        half = self.vectors.T @ cross / np.sqrt(self.unit * (self.values[:, None] + noise))
        return half, half

    def predictions(self, cross: np.ndarray, targets: np.ndarray) -> Iterator[np.ndarray]:
        """cross (K + noise)^-1 targets, for each noise of the grid."""
        left, right = cross @ self.vectors / self.unit, self.vectors.T @ targets
        return (left @ (right / (self.values[:, None] + noise)) for noise in self.noise_grid())

    def leave_one_out(self, targets: np.ndarray, noises: np.ndarray) -> np.ndarray:
        """Each target as predicted from the others: shape (n, noises, targets)."""
        inverse = 1 / (self.values[:, None] + noises)
        scaled = (inverse[:, :, None] * (self.vectors.T @ targets)[:, None, :]).reshape(len(targets), -1)
        out = np.empty((len(targets), len(noises), targets.shape[1]))
        for rows in slices(len(targets), 1024):
            weights = (self.vectors[rows] @ scaled).reshape(out[rows].shape)
            out[rows] = targets[rows, None, :] - weights / (self.vectors[rows] ** 2 @ inverse)[:, :, None]
        return out

    def noise_by_leave_one_out(self, targets: np.ndarray) -> float:
        """For centred one-hot targets. An image alone in its class has no say: it would ask for endless noise."""
        has_peers = (targets > 0).sum(0)[targets.argmax(1)] > 1
        if not has_peers.any():
            return max(UNTESTED_NOISE, self.least_noise)
        grid = self.noise_grid()
        batches = (grid[part] for part in slices(len(grid), max(2**23 // targets.size, 1)))
        misses = ((self.leave_one_out(targets, batch) - targets[:, None])[has_peers] for batch in batches)
        return float(grid[np.concatenate([(each**2).sum((0, 2)) for each in misses]).argmin()])

    def log_marginal_likelihood(self, targets: np.ndarray, noise: float) -> float:
        """Of independent columns of targets, each at its best output scale."""
        return self._evidence((self.vectors.T @ targets) ** 2, noise)

    def noise_by_likelihood(self, targets: np.ndarray) -> float:
        squares, logs = (self.vectors.T @ targets) ** 2, np.log(np.unique(self.noise_grid()))
        squares /= squares.max() or 1.0

        def loss(log_noise: float) -> float:
            return -self._evidence(squares, np.exp(log_noise))

        best = int(np.argmin([loss(value) for value in logs]))
        bounds = logs[max(best - 1, 0)], logs[min(best + 1, len(logs) - 1)]
        return float(np.exp(scipy.optimize.minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-8}).x))

    def _evidence(self, squares: np.ndarray, noise: float) -> float:
        variances = self.values + noise
        scales = np.maximum((squares / variances[:, None]).mean(0), np.finfo(float).tiny)
        return float(-(len(variances) * (np.log(2 * np.pi * scales) + 1) + np.log(variances).sum()).sum() / 2)
