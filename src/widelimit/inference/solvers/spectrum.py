"""Exact inference from one eigendecomposition, which serves every noise level."""

from collections.abc import Iterable, Iterator

import numpy as np
import scipy.linalg
import scipy.optimize

from widelimit.inference.copies import group_means, membership
from widelimit.inference.solvers.base import Solver
from widelimit.runtime import require_memory, slices

NOISE_GRID = np.logspace(-10, 2, 49)
UNTESTED_NOISE = 1e-4  # where the targets say nothing of it
BYTES_PER_ENTRY = 32  # the matrix, its eigenvectors and LAPACK's workspace


def require_room(images: int) -> None:
    require_memory(BYTES_PER_ENTRY * images**2, f"decomposing the kernel of {images:,} images", "use fewer images")


def decomposition_seconds(images: int) -> float:
    """Roughly, on a few cores."""
    return 1e-10 * images**3


def eigh_driver(size: int) -> str:
    """Divide and conquer is the quicker, but LAPACK counts its workspace of 2 n^2 + 6 n + 1 values in 32 bits."""
    return "evd" if 2 * size**2 + 6 * size + 1 < 2**31 else "evr"


class Spectrum(Solver):
    """Beyond solving, it chooses the noise: by leave-one-out, or by marginal likelihood."""

    def __init__(self, gram: np.ndarray) -> None:
        self.unit = float(np.diagonal(gram).mean(dtype=float)) or 1.0
        self.kernel_dtype = gram.dtype
        scaled = np.divide(gram, self.unit, dtype=float)
        driver = eigh_driver(len(gram))
        values, self.vectors = scipy.linalg.eigh(scaled.T, overwrite_a=True, check_finite=False, driver=driver)
        self.values = np.maximum(values, 0)
        # Below this, an eigenvalue is rounding error, of the kernel or of its decomposition.
        resolution = max(float(np.finfo(gram.dtype).eps), 1e3 * np.finfo(float).eps * values[-1], -2 * values[0])
        self.least_noise = float(resolution) if values[0] < resolution else 0.0

    def restricted(self, rows: np.ndarray) -> "Spectrum":
        """That of some of the images, without computing their kernel again."""
        factor = self.vectors[rows] * np.sqrt(self.unit * self.values)
        gram = factor @ factor.T
        del factor
        part = Spectrum(gram)
        part.least_noise = max(part.least_noise, self.least_noise)
        return part

    def noise_grid(self) -> np.ndarray:
        return np.maximum(NOISE_GRID, self.least_noise)

    def solve(self, right: np.ndarray, noise: float) -> np.ndarray:
        return self.vectors @ (self.vectors.T @ right / (self.values[:, None] + noise)) / self.unit

    def inverse_form(self, columns: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
        half = self.vectors.T @ columns / np.sqrt(self.unit * (self.values[:, None] + noise))
        return half, half

    def predictions(self, cross: np.ndarray, targets: np.ndarray, noises: Iterable[float]) -> Iterator[np.ndarray]:
        left = cross @ self.vectors / self.unit
        right = self.vectors.T @ targets
        return (left @ (right / (self.values[:, None] + noise)) for noise in noises)

    def leave_one_out(self, targets: np.ndarray, noises: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Each group of copies as predicted from the other groups: shape (groups, noises, targets).

        Copies act as one image with their mean target and less noise, and its eigenvector entries are their sum.
        """
        inverse = 1 / (self.values[:, None] + noises)
        scaled = (inverse[:, :, None] * (self.vectors.T @ targets)[:, None, :]).reshape(len(targets), -1)
        means = group_means(targets, groups)
        members = membership(groups)
        out = np.empty((len(means), len(noises), targets.shape[1]))
        for rows in slices(len(means), 1024):
            images = np.unique(members[rows].indices)
            vectors = members[rows][:, images] @ self.vectors[images]
            weights = (vectors @ scaled).reshape(out[rows].shape)
            out[rows] = means[rows, None, :] - weights / (vectors**2 @ inverse)[:, :, None]
        return out

    def noise_by_leave_one_out(self, targets: np.ndarray, groups: np.ndarray) -> float:
        """For centred one-hot targets. An image alone in its class has no say: it would ask for endless noise."""
        means = group_means(targets, groups)
        classes = means.argmax(1)
        has_peers = np.bincount(classes)[classes] > 1
        if not has_peers.any():
            return max(UNTESTED_NOISE, self.least_noise)
        grid = self.noise_grid()
        batches = (grid[part] for part in slices(len(grid), max(2**23 // targets.size, 1)))
        misses = ((self.leave_one_out(targets, batch, groups) - means[:, None])[has_peers] for batch in batches)
        return float(grid[np.concatenate([(each**2).sum((0, 2)) for each in misses]).argmin()])

    def output_scales(self, targets: np.ndarray, noise: float) -> np.ndarray:
        """The most likely, for each column of targets."""
        return (targets * self.solve(targets, noise)).mean(0)

    def log_marginal_likelihood(self, targets: np.ndarray, noise: float, scales: np.ndarray) -> float:
        return self._evidence((self.vectors.T @ targets) ** 2, noise, scales)

    def noise_by_likelihood(self, targets: np.ndarray, scale: float | None = None) -> float:
        """At that output scale, or at each target's likeliest one."""
        # Zeros are likelier the less noise there is, whatever the other targets say.
        targets = targets[:, targets.any(0)]
        if not targets.size:
            return max(UNTESTED_NOISE, self.least_noise)
        squares = (self.vectors.T @ (targets / (np.abs(targets).max(0) if scale is None else np.sqrt(scale)))) ** 2
        logs = np.log(np.unique(self.noise_grid()))

        def loss(log_noise: float) -> float:
            noise = np.exp(log_noise)
            likeliest = (squares / (self.values[:, None] + noise)).mean(0) / self.unit
            return -self._evidence(squares, noise, likeliest if scale is None else np.ones_like(likeliest))

        best = int(np.argmin([loss(value) for value in logs]))
        bounds = logs[max(best - 1, 0)], logs[min(best + 1, len(logs) - 1)]
        return float(np.exp(scipy.optimize.minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-8}).x))

    def _evidence(self, squares: np.ndarray, noise: float, scales: np.ndarray) -> float:
        variances = (self.values[:, None] + noise) * (self.unit * scales)
        return float(-(squares / variances + np.log(2 * np.pi * variances)).sum() / 2)
