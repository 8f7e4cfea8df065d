"""The heuristic estimate of W2^2: its leading order in 1 / width, damped where that order overshoots.

It is an integral over the time s of a heat flow, which takes each delta to D delta D with D = diag(exp(-s / lambda)).
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from widelimit.width.bracket.sample import Sample, couplings

FADED = 30  # s / lambda, past which a direction counts for nothing


class Term(NamedTuple):
    """An unbiased estimate, which may be negative."""

    value: float
    error: float

    @classmethod
    def of(cls, by_pair: np.ndarray) -> "Term":
        return cls(float(by_pair.mean()), float(by_pair.std(ddof=1)) / math.sqrt(len(by_pair)))


class LeadingOrder(NamedTuple):
    second: Term  # the second Hermite term, from the mean of Khat - K
    fourth: Term  # the fourth, from its scatter; damped
    undamped: float
    eta: float  # about the outputs over the width


def leading_order(sample: Sample) -> LeadingOrder:
    times, weights = time_rule(sample.eigenvalues)

    def integrand(block: slice) -> np.ndarray:
        return fourth_order(sample.deltas(block), sample.eigenvalues, sample.outputs)

    parts = weights * np.concatenate(list(sample.map("estimate", integrand, sample.blocks())))  # (pairs, times)
    k = sum(couplings(sample.deltas(block), sample.outputs) for block in sample.blocks()) / (2 * sample.pairs)
    decays = np.exp(-times[:, None] / sample.eigenvalues)
    etas = (decays @ k * decays).sum(1) / (2 * sample.outputs * (decays**2).sum(1))
    damping = 4 / (1 + np.sqrt(1 + etas)) ** 2
    shares = np.abs(parts.mean(0))
    eta = float(etas @ shares / shares.sum()) if shares.any() else 0.0
    return LeadingOrder(Term.of(second_order(sample)), Term.of(parts @ damping), float(parts.mean(0).sum()), eta)


def time_rule(eigenvalues: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights for an integral over s > 0, to 0.1%: the trapezoid rule in log s."""
    first = eigenvalues[0] / 200
    times = first * np.exp(np.arange(math.floor(math.log(4 * eigenvalues[-1] / first)) + 2))
    weights = times.copy()
    weights[0] /= 1 - 1 / math.e  # it stands for all earlier nodes too
    return times, weights


def faded(deltas: np.ndarray, eigenvalues: np.ndarray) -> Iterator[np.ndarray]:
    """D^1/2 delta D^1/2 at each time. The product of two is similar to X = D delta D delta'."""
    for time in time_rule(eigenvalues)[0]:
        start = np.searchsorted(eigenvalues, time / FADED)
        root = np.exp(-time / eigenvalues[start:] / 2)
        yield deltas[:, start:, start:] * np.outer(root, root)


def second_order(sample: Sample) -> np.ndarray:
    """(m / 2) sum E Delta_ij E Delta_ij / (lambda_i + lambda_j) from all pairs of draws, as a value for each pair."""
    weights = sample.outputs / 2 / np.add.outer(sample.eigenvalues, sample.eigenvalues)
    total = sum(sample.drifts(block).sum(0) for block in sample.blocks())
    each_block = (sample.drifts(block) for block in sample.blocks())
    products = np.concatenate([np.einsum("sij,sij->s", each, weights * (total - each)) for each in each_block])
    return _jackknifed(products / (len(products) - 1))


def fourth_order(deltas: np.ndarray, eigenvalues: np.ndarray, outputs: int) -> np.ndarray:
    """(m^2 (tr X)^2 + 2 m tr X^2) / 8 for each pair and time. The first part uses all pairs within the block."""
    columns = []
    for each in faded(deltas, eigenvalues):
        flat = each.reshape(len(each), -1)
        traces = flat @ flat.T
        np.fill_diagonal(traces, 0)
        squared_traces = _jackknifed((traces**2).sum(1) / (len(each) - 1))
        products = each[0::2] @ each[1::2]
        columns.append(outputs**2 * squared_traces + 2 * outputs * np.einsum("sij,sji->s", products, products))
    return np.column_stack(columns) / 8


def _jackknifed(means: np.ndarray) -> np.ndarray:
    """From each draw's mean term with all others: a value for each pair, whose scatter gives the mean's error."""
    count = len(means)
    values = means.mean() + 2 * (count - 1) / max(count - 2, 1) * (means - means.mean())
    return values.reshape(-1, 2).mean(1)
