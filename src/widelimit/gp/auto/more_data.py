"""What twice the items would gain, from what their last doubling gained. It is a heuristic."""

from dataclasses import replace

import numpy as np

from widelimit.gp.auto.expectation import Expectation
from widelimit.gp.noise import Observed
from widelimit.gp.subsets import equivalent, left_by_doubling

# Mistakes fall about as this power of the squared error does, as measured by benchmarks/diagnosis.py.
POWER_OF_MISTAKES = 2


def squares_left(seen: Observed, noise: float | np.ndarray) -> float:
    """The share of the squared error that would remain. `noise` may have a number for each target."""
    count = seen.spectrum.count
    values = np.pad(seen.spectrum.values, (0, max(count - len(seen.spectrum.values), 0)))
    noises, inflations = np.transpose([equivalent(values, len(values) - count / 2, each) for each in np.ravel(noise)])
    with_half = np.sum(inflations * seen.held_out_errors(noises) ** 2)
    return left_by_doubling(with_half, np.sum(seen.held_out_errors(noise) ** 2))


def with_more_data(expected: Expectation, left: float | None) -> Expectation:
    """From what `squares_left` gave, if it was asked."""
    if left is None:
        return expected
    if expected.metric == "rmse":
        return replace(expected, with_twice_the_data=expected.value * left**0.5)
    return replace(expected, with_twice_the_data=1 - (1 - expected.value) * left**POWER_OF_MISTAKES)
