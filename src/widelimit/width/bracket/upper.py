"""The upper confidence limits on W2^2 from the mean Bures distance (A) and from the mixture flow (F)."""

import numpy as np

from widelimit.support.threads import slices
from widelimit.width.bracket.lower import confidence_limit
from widelimit.width.bracket.result import LIMIT_NAMES
from widelimit.width.bracket.sample import Sample

MAX_FLOW_SIZE = 48
GROUPS = 8
TIMES = 8
POINTS = 512  # at which the velocity is evaluated, for each group and time
BURES_DRAWS = 2048


def bures_limit(sample: Sample, miss: float) -> float:
    """m E Bures^2(Khat, K). It decays only as 1 / width, but works in any dimension."""
    traces = np.trace(sample.covariances[:BURES_DRAWS], axis1=1, axis2=2)
    squares = sample.eigenvalues.sum() + traces - 2 * _overlaps(sample)
    return sample.outputs * confidence_limit(np.maximum(squares, 0), miss)


def heavy_tail_limit(sample: Sample, ceiling: float, miss: float) -> float:
    """The same with a proved `ceiling` in the place of the draws' mean trace.

    Only the overlap is then measured. It is subtracted and never negative, so an unseen tail only widens the limit.
    """
    least_overlap = max(confidence_limit(_overlaps(sample), 1 - miss), 0)
    return sample.outputs * (sample.eigenvalues.sum() + ceiling - 2 * least_overlap)


def _overlaps(sample: Sample) -> np.ndarray:
    """tr (K^1/2 Khat K^1/2)^1/2 for each of the first draws."""
    root = np.sqrt(sample.eigenvalues)
    draws = sample.covariances[:BURES_DRAWS]
    return np.array([np.sqrt(np.maximum(np.linalg.eigvalsh(root[:, None] * draw * root), 0)).sum() for draw in draws])


def flow_limit(sample: Sample, miss: float, rng: np.random.Generator) -> float:
    """The kinetic energy of the path of mixtures N(0, K + t (Khat - K)), by Benamou and Brenier's formula."""

    def energy(job: tuple[np.ndarray, int, int]) -> float:
        group, stratum, seed = job
        stream = np.random.default_rng(seed)
        t = np.sqrt(0.25 + 2 * (stratum + stream.random()) / TIMES) - 0.5  # from the density 1/2 + t
        return _mean_squared_velocity(group, sample.eigenvalues, sample.outputs, t, stream) / (0.5 + t) ** 2

    groups = np.array_split(sample.covariances, GROUPS)
    jobs = [(group, stratum, int(rng.integers(2**63))) for group in groups for stratum in range(TIMES)]
    energies = list(sample.map(f"upper limit ({LIMIT_NAMES['F']})", energy, jobs))
    return confidence_limit(np.reshape(energies, (GROUPS, TIMES)).mean(1), miss)


def _mean_squared_velocity(
    group: np.ndarray, eigenvalues: np.ndarray, outputs: int, t: float, rng: np.random.Generator
) -> float:
    size = len(eigenvalues)
    change = group - np.diag(eigenvalues)
    values, vectors = np.linalg.eigh(np.diag(eigenvalues) + t * change)
    values = np.maximum(values, (1 - t) * eigenvalues.min())  # true but for rounding
    fields = vectors @ (vectors.mT @ change @ vectors / (values[:, :, None] + values[:, None, :])) @ vectors.mT
    precisions = (vectors / values[:, None, :] @ vectors.mT).reshape(len(group), -1)
    log_heights = -outputs / 2 * np.log(values).sum(1)

    chosen = rng.integers(len(group), size=POINTS)
    z = vectors[chosen] * np.sqrt(values[chosen])[:, None, :] @ rng.standard_normal((POINTS, size, outputs))
    scatter = z @ z.mT
    total = 0.0
    for part in slices(POINTS, max(2**17 // len(group), 16)):
        weights = (-scatter[part].reshape(-1, size**2) / 2) @ precisions.T + log_heights
        np.exp(weights - weights.max(1, keepdims=True), out=weights)
        mean_field = (weights @ fields.reshape(len(group), -1) / weights.sum(1, keepdims=True)).reshape(-1, size, size)
        total += float(((mean_field @ z[part]) ** 2).sum())
    return total / POINTS
