"""Draws of the last layer's covariance Khat, in the eigenbasis of its limit K."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from widelimit.support.progress import progress_counter
from widelimit.support.threads import map_on_threads, one_blas_thread

Job = TypeVar("Job")
Result = TypeVar("Result")

BLOCK_BYTES = 2**24
FEWEST_PAIRS = 4  # in a block
MOST_PAIRS = 128


@dataclass
class Sample:
    """Draws 2 i and 2 i + 1 form a pair, and the work goes in blocks of whole pairs."""

    covariances: np.ndarray  # (draws, size, size)
    eigenvalues: np.ndarray  # positive, and rising
    outputs: int
    controls: np.ndarray | None = None  # Lambda for each draw, whose mean is 0 and which follows Khat - K closely
    threads: int = 1

    @property
    def pairs(self) -> int:
        return len(self.covariances) // 2

    def deltas(self, block: slice) -> np.ndarray:
        """delta_ij = (Khat - K)_ij / sqrt(lambda_i lambda_j)."""
        root = np.sqrt(self.eigenvalues)
        return self.covariances[block] / np.outer(root, root) - np.eye(len(root))

    def drifts(self, block: slice) -> np.ndarray:
        """These have the mean of Khat - K, and with a control variate far less scatter."""
        changes = self.covariances[block] - np.diag(self.eigenvalues)
        return changes if self.controls is None else changes - self.controls[block]

    def blocks(self, pairs: range | None = None) -> list[slice]:
        pairs = pairs or range(self.pairs)
        size = min(max(BLOCK_BYTES // (16 * len(self.eigenvalues) ** 2), FEWEST_PAIRS), MOST_PAIRS)
        edges = np.linspace(pairs.start, pairs.stop, math.ceil(len(pairs) / size) + 1).round().astype(int).tolist()
        return [slice(2 * start, 2 * stop) for start, stop in itertools.pairwise(edges)]

    def map(self, name: str, work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
        """The work on each job, on threads and in order. Its progress goes by that name."""
        advance = progress_counter(name, len(jobs))
        with one_blas_thread:
            for result in map_on_threads(work, jobs, self.threads):
                advance(1)
                yield result


def couplings(deltas: np.ndarray, outputs: int) -> np.ndarray:
    """The sum over the draws of m^2 delta_ii delta_jj + 2 m delta_ij^2, whose mean is k_ij."""
    diagonals = np.einsum("sii->si", deltas)
    return outputs**2 * diagonals.T @ diagonals + 2 * outputs * np.einsum("sij,sij->ij", deltas, deltas)
