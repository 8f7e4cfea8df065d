"""Exact inference from one eigendecomposition."""

from collections.abc import Iterable, Iterator

import numpy as np
import scipy.linalg

from widelimit.gp.solvers.base import Factors
from widelimit.gp.solvers.decomposition import Decomposition, HeldOut, Rotated, solved_blocks, weighted_products
from widelimit.support.memory import require_memory

BYTES_PER_ENTRY = 32  # the matrix, its eigenvectors and LAPACK's workspace


def require_room(images: int) -> None:
    require_memory(BYTES_PER_ENTRY * images**2, f"decomposing the kernel of {images:,} images", "use fewer images")


def decomposition_seconds(images: int) -> float:
    """Roughly, on a few cores."""
    return 1e-10 * images**3


def eigh_driver(size: int) -> str:
    """Divide and conquer is the quicker, but LAPACK counts its workspace of 2 n^2 + 6 n + 1 values in 32 bits."""
    return "evd" if 2 * size**2 + 6 * size + 1 < 2**31 else "evr"


class Spectrum(Decomposition):
    """The decomposition of a whole Gram matrix. `gains` multiply its rows and columns."""

    def __init__(self, gram: np.ndarray, gains: np.ndarray | None = None) -> None:
        self.count = len(gram)
        self.unit = float(np.diagonal(gram).mean(dtype=float)) or 1.0
        self.kernel_dtype = gram.dtype
        scaled = np.divide(gram, self.unit, dtype=float)
        if gains is not None:
            scaled *= gains
            scaled *= gains[:, None]
        driver = eigh_driver(len(gram))
        values, self.vectors = scipy.linalg.eigh(scaled.T, overwrite_a=True, check_finite=False, driver=driver)
        self.values = np.maximum(values, 0)
        # Below this, an eigenvalue is rounding error, of the kernel or of its decomposition.
        self.resolution = float(max(np.finfo(gram.dtype).eps, 1e3 * np.finfo(float).eps * values[-1], -2 * values[0]))
        self.least_noise = self.resolution if values[0] < self.resolution else 0.0

    @property
    def factors(self) -> Factors:
        return Factors(self.vectors, self.values, self.unit)

    def restricted(self, rows: np.ndarray, gains: np.ndarray) -> "Spectrum":
        factor = gains[:, None] * self.vectors[rows] * np.sqrt(self.unit * self.values)
        gram = factor @ factor.T
        del factor
        part = Spectrum(gram)
        part.least_noise = max(part.least_noise, self.least_noise)
        return part

    def rotated(self, columns: np.ndarray) -> Rotated:
        return Rotated(self.values, self.vectors.T @ columns)

    def solve(self, right: np.ndarray, noise: float) -> np.ndarray:
        return self.vectors @ (self.vectors.T @ right / (self.values[:, None] + noise)) / self.unit

    def predictions(self, cross: np.ndarray, targets: np.ndarray, noises: Iterable[float]) -> Iterator[np.ndarray]:
        left = cross @ self.vectors / self.unit
        right = self.vectors.T @ targets
        return (left @ (right / (self.values[:, None] + noise)) for noise in noises)

    def times_precision(self, right: np.ndarray, noises: np.ndarray) -> np.ndarray:
        scaled = (self.vectors.T @ right)[:, None, :] / (self.values[:, None] + noises)[..., None]
        return np.tensordot(self.vectors, scaled, 1)

    def within_groups(self, members: np.ndarray, noises: np.ndarray, right: np.ndarray) -> HeldOut:
        return solved_blocks(weighted_products(self.vectors[members], 1 / (self.values[:, None] + noises)), right)
