"""Solving with a matrix that stays on disk: conjugate gradients with a randomised Nyström preconditioner.

The preconditioner is that of Frangella, Tropp and Udell, "Randomized Nyström Preconditioning".
"""

import numpy as np
import scipy.linalg

from widelimit.errors import InputError
from widelimit.gp.solvers.base import Solver
from widelimit.kernels.store.reading import StoredGram
from widelimit.support.progress import progress_counter

TOLERANCE = 1e-11  # of the residual, relative to the right-hand side
LEAST_NOISE = 1e-8  # below it, the iteration gets nowhere
MAX_PASSES = 5000
MAX_RANK = 4096
SKETCHES_HELD = 4  # arrays of the sketch's size that exist at once


class ConjugateGradients(Solver):
    """Works within about `memory` bytes beside one tile. A step reads the store once.

    `gains` multiply the matrix's rows and columns.
    """

    def __init__(self, gram: StoredGram, unit: float, memory: float, gains: np.ndarray | None = None) -> None:
        self._gram = gram
        self._gains = None if gains is None else gains[:, None]
        self.unit = unit
        self.least_noise = max(LEAST_NOISE, 10 * float(np.finfo(gram.dtype).eps))
        rank = int(np.clip(memory // (8 * SKETCHES_HELD * len(gram)), 1, min(MAX_RANK, len(gram))))
        probes = np.random.default_rng(0).standard_normal((rank, len(gram))).T
        probes = scipy.linalg.qr(probes, mode="economic", overwrite_a=True)[0]
        sketch = self._times(probes)
        core_values, core_vectors = np.linalg.eigh(probes.T @ sketch)
        del probes
        kept = core_values > np.finfo(gram.dtype).eps * core_values[-1]
        sketch = sketch @ (core_vectors[:, kept] / np.sqrt(core_values[kept]))
        self._vectors, singular, _ = scipy.linalg.svd(sketch, full_matrices=False, overwrite_a=True)
        self._values = singular[:, None] ** 2

    def solve(self, right: np.ndarray, noise: float) -> np.ndarray:
        shift = noise * self.unit
        solution = np.zeros(right.shape)
        residual = right.astype(float)
        sizes = np.maximum(np.linalg.norm(residual, axis=0), np.finfo(float).tiny)
        direction = self._precondition(residual, shift)
        product = (residual * direction).sum(0)
        advance = progress_counter("solving", -np.log(TOLERANCE))
        best = 1.0
        for _ in range(MAX_PASSES):
            errors = np.linalg.norm(residual, axis=0) / sizes
            if not (active := errors > TOLERANCE).any():
                return solution
            advance(max(np.log(best / errors.max()), 0))
            best = min(best, errors.max())
            image = self._times(direction) + shift * direction
            curvature = (direction * image).sum(0)
            if (curvature[active] <= 0).any():
                break
            step = np.divide(product, curvature, out=np.zeros_like(product), where=active)
            solution += step * direction
            residual -= step * image
            preconditioned = self._precondition(residual, shift)
            last = product
            product = (residual * preconditioned).sum(0)
            direction = preconditioned + np.divide(product, last, out=np.zeros_like(last), where=active) * direction
        raise InputError(
            f"conjugate gradients stalled at a relative residual of {best:.1e} with noise {noise:.1e}; "
            "give a larger noise, more memory, or a float64 store"
        )

    def _times(self, vectors: np.ndarray) -> np.ndarray:
        return self._gram @ vectors if self._gains is None else self._gains * (self._gram @ (self._gains * vectors))

    def _precondition(self, vectors: np.ndarray, shift: float) -> np.ndarray:
        damping = (self._values[-1:] + shift) / (self._values + shift) - 1
        return vectors + self._vectors @ (damping * (self._vectors.T @ vectors))
