"""How a kernel's error depends on the number of training items, from the eigenvalues of one training set.

Canatar, Bordelon and Pehlevan, and Simon et al., predict that error from the population's eigenvalues, which a sample
shows only with a bias. Their formula has a form in the sample's own: training on n of its N items with the ridge d is
like training on all with the larger ridge r at which (r - d) tr (K + r)^-1 = N - n, and adding independent noise to
the predictions (Patil and Du, "Generalized equivalences between subsampling and ridge regularization").
"""

from typing import NamedTuple

import numpy as np
import scipy.optimize


class Equivalent(NamedTuple):
    noise: float  # with which all the items stand for the subset
    inflation: float  # the subset's mean squared error, over theirs


def equivalent(values: np.ndarray, size: float, noise: float) -> Equivalent:
    """`values` are all N eigenvalues, in the unit of the `noise`, and `size` is from 1 to N."""
    left_out = len(values) - size

    def excess(log_ridge: float) -> float:
        return np.sum(np.exp(log_ridge) / (values + noise + np.exp(log_ridge))) - left_out

    ridge = noise + (np.exp(scipy.optimize.brentq(excess, -100, 100)) if left_out > 0 else 0.0)
    inverses = ridge / (values + ridge)
    freedom = inverses.sum() ** 2 / np.sum(inverses**2)
    return Equivalent(ridge, freedom / len(values) * size / (freedom - left_out))


def left_by_doubling(with_half: float, with_all: float) -> float:
    """The share of an error that twice the items leave: as a power law has it, that which their last doubling left."""
    return float(with_all / with_half) if with_all < with_half else 1.0
