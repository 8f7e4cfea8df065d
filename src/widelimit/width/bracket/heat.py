"""The upper confidence limit on W2^2 from the heat flow (H). It falls as 1 / width, in any dimension.

It needs |delta|_op < 1, so the draws are first tamed, and the distance that this moves them is added.
"""

import math
from dataclasses import replace

import numpy as np
import scipy.linalg

from widelimit.model.arrays import square_roots
from widelimit.support.threads import one_blas_thread
from widelimit.width.bracket.estimate import faded, second_order, time_rule
from widelimit.width.bracket.lower import confidence_limit
from widelimit.width.bracket.result import LIMIT_NAMES
from widelimit.width.bracket.sample import Sample

CLIP = 0.99
LARGEST_LOG_AFFINITY = 3
LEAST_SPREAD = 10
PILOT = slice(16)  # the draws that choose a head start
PILOT_LOG_AFFINITY = 1
MOST_FADED = 0.01  # of the variance; past that, a head start costs about as much as the mean Bures distance


def heat_limit(sample: Sample, miss: float) -> float:
    """It is too low with probability about `miss`. It is infinite where a guard finds that rare draws may rule."""
    square = _limit(sample, 0.0, miss)
    if square is None and (start := _head_start(sample)):
        square = _limit(sample, start, miss)
    return math.inf if square is None else square


def _head_start(sample: Sample) -> float | None:
    """Faint directions often trip the first guard, and cost next to nothing to fade away."""
    eigenvalues = sample.eigenvalues
    drawn = sample.deltas(PILOT)
    start = None
    least_cost = math.inf
    for time in time_rule(eigenvalues)[0]:
        if eigenvalues @ np.expm1(-time / eigenvalues) ** 2 > MOST_FADED * eigenvalues.sum():
            break
        with one_blas_thread:
            deltas = np.array([tamed(delta, eigenvalues, time) for delta in drawn])
            if _log_affinities(deltas, sample.outputs).max() > PILOT_LOG_AFFINITY:
                continue
            cost = sum(bures_square(one, other, eigenvalues) for one, other in zip(drawn, deltas))
        if cost >= least_cost:  # until here, fading saved more in clipping than it cost
            break
        start = float(time)
        least_cost = cost
    return start


def _limit(sample: Sample, start: float, miss: float) -> float | None:
    """None if the first guard trips."""
    eigenvalues = sample.eigenvalues
    root = np.sqrt(eigenvalues)
    tame = replace(sample, covariances=np.empty(sample.covariances.shape))

    def work(block: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        drawn = sample.deltas(block)
        deltas = np.array([tamed(delta, eigenvalues, start) for delta in drawn])
        if (rest := higher_orders(deltas, eigenvalues, sample.outputs)) is None:
            return None
        tame.covariances[block] = (deltas + np.eye(len(root))) * np.outer(root, root)
        moves = np.array([bures_square(one, other, eigenvalues) for one, other in zip(drawn, deltas)])
        return rest, moves, np.einsum("sij,sij,i,j->s", deltas, deltas, root, root)

    results = []
    for result in sample.map(f"upper limit ({LIMIT_NAMES['H']})", work, sample.blocks()):
        if result is None:
            return None
        results.append(result)
    rest, moves, sizes = map(np.concatenate, zip(*results))
    if not _is_spread(sizes):
        return math.inf
    second = second_order(tame)
    integral = confidence_limit(second + rest, miss / 2) + max(-second.mean(), 0)
    taming = sample.outputs * confidence_limit(moves, miss / 2)
    return (2 * math.sqrt(max(integral, 0)) + math.sqrt(taming)) ** 2


def higher_orders(deltas: np.ndarray, eigenvalues: np.ndarray, outputs: int) -> np.ndarray | None:
    """The integral of det(Id - X)^(-m/2) - 1 - (m/2) tr X for each pair, or None if the first guard trips."""
    total = np.zeros(len(deltas) // 2)
    for each, weight in zip(faded(deltas, eigenvalues), time_rule(eigenvalues)[1]):
        logs = _log_affinities(each, outputs)
        if logs.max() > LARGEST_LOG_AFFINITY:
            return None
        total += weight * (np.expm1(logs) - outputs / 2 * np.einsum("sij,sij->s", each[0::2], each[1::2]))
    return total


def _log_affinities(deltas: np.ndarray, outputs: int) -> np.ndarray:
    """log det(Id - delta delta')^(-m/2), for each pair."""
    return -outputs / 2 * np.linalg.slogdet(np.eye(deltas.shape[1]) - deltas[0::2] @ deltas[1::2])[1]


def tamed(delta: np.ndarray, eigenvalues: np.ndarray, time: float) -> np.ndarray:
    """After that much of the heat flow, and clipped to within CLIP.

    The excess comes off in a weighted norm, so that a faint direction's does not disturb the strong ones.
    """
    decay = np.exp(-time / eigenvalues)
    delta = delta * np.outer(decay, decay)
    if np.abs(np.linalg.eigvalsh(delta)).max() <= CLIP:
        return delta
    weights = np.outer(eigenvalues**0.25, eigenvalues**0.25)
    values, vectors = np.linalg.eigh(weights * (delta - CLIP * np.eye(len(delta))))
    delta = delta - (vectors * np.maximum(values, 0)) @ vectors.T / weights
    # Many eigenvalues now equal CLIP, and a full decomposition may not converge on such a cluster.
    values, vectors = scipy.linalg.eigh(delta, subset_by_value=(-np.inf, -CLIP))
    return delta - (vectors * (values + CLIP)) @ vectors.T


def bures_square(one: np.ndarray, other: np.ndarray, eigenvalues: np.ndarray) -> float:
    """Between the covariances of two deltas."""
    if np.array_equal(one, other):
        return 0.0
    first, second = (np.sqrt(eigenvalues)[:, None] * square_roots(each + np.eye(len(each))) for each in (one, other))
    overlap = np.linalg.svd(first.T @ second, compute_uv=False).sum()
    return abs(float((first**2).sum() + (second**2).sum() - 2 * overlap))  # it is negative only by rounding


def _is_spread(sizes: np.ndarray) -> bool:
    """The second guard. An event that few draws show seldom reaches both members of a pair."""
    if not sizes.any():
        return True
    shares = sizes / sizes.sum()
    return bool(LEAST_SPREAD * len(sizes) * (shares @ shares) ** 2 <= 1)
