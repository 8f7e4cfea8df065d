"""Which solver a training set gets, and the sample on which its noise is chosen."""

import math
from typing import NamedTuple

import numpy as np

from widelimit.disk import PathLike
from widelimit.errors import InputError
from widelimit.inference.copies import copy_groups
from widelimit.inference.kernels import NetworkKernel
from widelimit.inference.solvers.base import Solver
from widelimit.inference.solvers.spectrum import BYTES_PER_ENTRY, Spectrum
from widelimit.runtime import byte_size

LARGEST_SUBSET = 4096
ITERATIVE_SHARE = 0.5  # of the budget, for the sketch and then for the subset; the rest holds tiles and what they leave


class Sample(NamedTuple):
    """Training images whose kernel is decomposed: all, or a subset if the whole is past the memory budget."""

    rows: np.ndarray
    groups: np.ndarray  # of copies
    spectrum: Spectrum


def choose_solver(kernel: NetworkKernel, x: np.ndarray, store: PathLike | None, budget: float) -> Solver:
    """`budget` is in bytes."""
    needed = BYTES_PER_ENTRY * len(x) ** 2
    if needed <= budget:
        return Spectrum(kernel.gram(x, store))
    if store is None:
        raise InputError(
            f"exact inference on {len(x):,} images needs about {byte_size(needed)}, and the budget is "
            f"{byte_size(budget)}; give a store (`store=`) to solve from, or more memory"
        )
    from widelimit.inference.solvers.iterative import ConjugateGradients  # which loads Zarr

    return ConjugateGradients(
        kernel.stored(x, store), float(kernel.diagonal(x).mean()) or 1.0, ITERATIVE_SHARE * budget
    )


def tuning_sample(solver: Solver, kernel: NetworkKernel, x: np.ndarray, budget: float) -> Sample:
    if isinstance(solver, Spectrum):
        return Sample(np.arange(len(x)), copy_groups(x), solver)
    size = int(np.clip(math.sqrt(ITERATIVE_SHARE * budget / BYTES_PER_ENTRY), 2, LARGEST_SUBSET))
    rows = np.random.default_rng(0).permutation(len(x))[:size]
    return Sample(rows, copy_groups(x[rows]), Spectrum(kernel.gram(x[rows])))


def solver_for_matrix(gram: np.ndarray, groups: np.ndarray) -> tuple[Solver, Sample]:
    """For a Gram matrix that is already in memory."""
    spectrum = Spectrum(gram)
    return spectrum, Sample(np.arange(len(gram)), groups, spectrum)
