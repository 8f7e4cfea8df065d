"""Inference through inducing images Z, with the Nyström approximation Q = K_xZ K_ZZ^-1 K_Zx in the place of K.

Q is held as unit * F F^T, where the features F have orthogonal columns, so every solve is a ridge regression on them.
"""

import numpy as np

from widelimit.gp.copies import identical_groups
from widelimit.gp.groups import first_members
from widelimit.gp.solvers.base import Factors
from widelimit.gp.solvers.decomposition import Decomposition, HeldOut, Rotated, solved_blocks, weighted_products
from widelimit.gp.solvers.spectrum import BYTES_PER_ENTRY, Spectrum
from widelimit.kernels.exact import Rows
from widelimit.support.threads import slices

CHUNK_VALUES = 2**22
ROUNDING = 1e5 * np.finfo(float).eps  # of the largest eigenvalue; leaving one out subtracts from 1 at this level


def inducing_bytes(images: int, inducing: int) -> int:
    return 8 * images * inducing + BYTES_PER_ENTRY * inducing**2


def inducing_seconds(images: int, inducing: int) -> float:
    """Roughly, on a few cores: three products with the features, and two decompositions."""
    return 1e-10 * inducing**2 * (images + 2 * inducing)


def chosen_basis(x: np.ndarray, inducing: int | None) -> np.ndarray | None:
    """A fixed random choice of different images, or None if the count leaves none out."""
    if inducing is None or inducing >= len(x):
        return None
    return np.sort(np.random.default_rng(0).permutation(first_members(identical_groups(x)))[:inducing])


class InducingPoints(Decomposition):
    def __init__(self, features: np.ndarray, projection: np.ndarray, basis: np.ndarray, inner: Spectrum) -> None:
        """features = K_xZ projection, and they are rotated in place. `inner` is the decomposition of K_ZZ."""
        self.count = len(features)
        self.basis = basis
        self.unit = inner.unit
        self.kernel_dtype = inner.kernel_dtype
        values, rotation = np.linalg.eigh(features.T @ features)
        for rows in _chunks(features.shape):
            features[rows] = features[rows] @ rotation
        self.values = np.maximum(values, 0)
        self.least_noise = max(inner.resolution, ROUNDING * self.values.max(initial=0))
        self._features = features
        self._projection = projection @ rotation
        self._inner = inner

    @classmethod
    def of_kernel(
        cls, kernel_rows: Rows, count: int, basis: np.ndarray, gains: np.ndarray | None = None
    ) -> "InducingPoints":
        """`gains` multiply the rows and columns of the kernel."""
        features = np.empty((count, len(basis)))
        for rows in _chunks(features.shape):
            block = kernel_rows(rows)
            features[rows] = block
        inner = Spectrum(features[basis].astype(block.dtype))
        # Whitening first keeps the condition number from being squared.
        is_resolved = inner.values > inner.resolution
        projection = inner.vectors[:, is_resolved] / np.sqrt(inner.values[is_resolved]) / inner.unit
        rank = projection.shape[1]
        for rows in _chunks(features.shape):
            features[rows, :rank] = features[rows] @ projection
        features = features[:, :rank]
        if gains is not None:
            features *= gains[:, None]
            projection /= gains[basis, None]
        return cls(features, projection, basis, inner)

    @property
    def factors(self) -> Factors:
        return Factors(self.unit * self._projection * np.sqrt(self.values), self.values, self.unit)

    def restricted(self, rows: np.ndarray, gains: np.ndarray) -> "InducingPoints":
        return InducingPoints(
            gains[:, None] * self._features[rows], self._projection, np.asarray(self.basis), self._inner
        )

    def rotated(self, columns: np.ndarray) -> Rotated:
        """What the features do not span stays in the images' own coordinates, with the eigenvalue 0."""
        lengths = np.sqrt(self.values[:, None])
        products = self._features.T @ columns
        coordinates = np.divide(products, lengths, out=np.zeros_like(products), where=lengths > 0)
        coefficients = np.divide(coordinates, lengths, out=np.zeros_like(products), where=lengths > 0)
        rest = columns - self._features @ coefficients
        return Rotated(np.concatenate([self.values, np.zeros(self.count)]), np.concatenate([coordinates, rest]))

    def solve(self, right: np.ndarray, noise: float) -> np.ndarray:
        return (right - self._features @ self._coefficients(right, noise)) / (noise * self.unit)

    def weights(self, solution: np.ndarray, right: np.ndarray, noise: float) -> np.ndarray:
        return self._projection @ self._coefficients(right, noise)

    def times_precision(self, right: np.ndarray, noises: np.ndarray) -> np.ndarray:
        scaled = (self._features.T @ right)[:, None, :] / (self.values[:, None] + noises)[..., None]
        return (right[:, None, :] - np.tensordot(self._features, scaled, 1)) / noises[:, None]

    def within_groups(self, members: np.ndarray, noises: np.ndarray, right: np.ndarray) -> HeldOut:
        features = self._features[members]
        _, size, rank = features.shape
        if size <= rank:
            products = weighted_products(features, 1 / (self.values[:, None] + noises))
            blocks = ((part, (np.eye(size) - each) / noises[part, None, None]) for part, each in products)
            return solved_blocks(blocks, right)
        # By Woodbury's identity, B^-1 = noise (Id + F (G + noise)^-1 F^T), where G is F^T F of all the other items.
        values, vectors = np.linalg.eigh(np.diag(self.values) - features.swapaxes(1, 2) @ features)
        features = features @ vectors
        weights = 1 / (np.maximum(values, 0)[..., None] + noises)
        inner = np.einsum("gir,gint->grnt", features, right, optimize=True) * weights[..., None]
        errors = right + np.einsum("gir,grnt->gint", features, inner, optimize=True)
        return HeldOut(noises[:, None] * errors, noises * (1 + features**2 @ weights))

    def _coefficients(self, right: np.ndarray, noise: float) -> np.ndarray:
        return self._features.T @ right / (self.values[:, None] + noise)


def _chunks(shape: tuple[int, ...]) -> list[slice]:
    return slices(shape[0], max(CHUNK_VALUES // max(shape[1], 1), 1))
