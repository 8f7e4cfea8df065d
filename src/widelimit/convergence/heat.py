"""The upper confidence limit H on W2^2, from the heat flow. It falls as 1 / width, in any dimension.

It needs |delta|_op < 1, so draws beyond that are clipped, and the distance that this moves them is added.
"""

import math
from dataclasses import replace

import numpy as np

from widelimit.convergence.estimate import faded, second_order, time_rule
from widelimit.convergence.lower import confidence_limit
from widelimit.convergence.sample import Sample

CLIP = 0.99
LARGEST_LOG_AFFINITY = 3
LEAST_SPREAD = 10


def heat_limit(sample: Sample, miss: float) -> float:
    """It is too low with probability about `miss`. It is infinite where a guard finds that rare draws may rule."""
    eigenvalues = sample.eigenvalues
    root = np.sqrt(eigenvalues)
    clipped_sample = replace(sample, covariances=np.empty(sample.covariances.shape))

    def work(block: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        deltas = sample.deltas(block)
        moves = np.zeros(len(deltas))
        for index in np.flatnonzero(np.abs(np.linalg.eigvalsh(deltas)).max(1) > CLIP):
            deltas[index], moves[index] = clipped(deltas[index], eigenvalues)
        clipped_sample.covariances[block] = (deltas + np.eye(len(root))) * np.outer(root, root)
        sizes = np.einsum("sij,sij,i,j->s", deltas, deltas, root, root)
        return higher_orders(deltas, eigenvalues, sample.outputs), moves, sizes

    results = []
    for result in sample.map("upper limit H", work):
        if np.isinf(result[0]).any():
            return math.inf
        results.append(result)
    rest, moves, sizes = map(np.concatenate, zip(*results))
    if not _is_spread(sizes):
        return math.inf
    second = second_order(clipped_sample)
    integral = confidence_limit(second + rest, miss / 2) + max(-second.mean(), 0)
    clipping = sample.outputs * confidence_limit(moves, miss / 2)
    return (2 * math.sqrt(max(integral, 0)) + math.sqrt(clipping)) ** 2


def higher_orders(deltas: np.ndarray, eigenvalues: np.ndarray, outputs: int) -> np.ndarray:
    """The integral of det(Id - X)^(-m/2) - 1 - (m/2) tr X for each pair; infinite if the first guard trips."""
    total = np.zeros(len(deltas) // 2)
    for each, weight in zip(faded(deltas, eigenvalues), time_rule(eigenvalues)[1]):
        products = each[0::2] @ each[1::2]
        logs = -outputs / 2 * np.linalg.slogdet(np.eye(each.shape[1]) - products)[1]
        if logs.max() > LARGEST_LOG_AFFINITY:
            return total + math.inf
        total += weight * (np.expm1(logs) - outputs / 2 * np.trace(products, axis1=1, axis2=2))
    return total


def clipped(delta: np.ndarray, eigenvalues: np.ndarray) -> tuple[np.ndarray, float]:
    """A delta within CLIP, and the squared Bures distance between the two covariances.

    The excess comes off first in a weighted norm, so that a small direction's does not disturb the large ones.
    """
    identity = np.eye(len(delta))
    weights = np.outer(eigenvalues**0.25, eigenvalues**0.25)
    values, vectors = np.linalg.eigh(weights * (delta - CLIP * identity))
    excess = (vectors * np.maximum(values, 0)) @ vectors.T / weights
    values, vectors = np.linalg.eigh(delta - excess)
    values = np.clip(values, -CLIP, CLIP)
    root = np.sqrt(eigenvalues)[:, None]
    after = root * vectors * np.sqrt(1 + values)
    own_values, own_vectors = np.linalg.eigh(delta + identity)
    before = root * own_vectors * np.sqrt(np.maximum(own_values, 0))
    square = (before**2).sum() + (after**2).sum() - 2 * np.linalg.svd(before.T @ after, compute_uv=False).sum()
    return (vectors * values) @ vectors.T, abs(float(square))  # it is negative only by rounding


def _is_spread(sizes: np.ndarray) -> bool:
    """The second guard. An event that few draws show seldom reaches both members of a pair."""
    if not sizes.any():
        return True
    shares = sizes / sizes.sum()
    return bool(LEAST_SPREAD * len(sizes) * (shares @ shares) ** 2 <= 1)
