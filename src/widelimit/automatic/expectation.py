"""The score to expect on new images: that of leave-one-out, less what choosing by it has flattered."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

RESAMPLES = 200
# Each image is predicted from the others, so their errors are correlated. Measured by benchmarks/stated_accuracy.py.
WIDENING = 1.3


@dataclass(frozen=True, repr=False)
class Expectation:
    """What a fitted `AutoGP` expects on new images that are drawn as its own were.

    Attributes:
        metric: "accuracy" for classes, and "rmse" for numbers, over all the targets together.
        value: With the optimism of having chosen taken off.
        standard_error: Of its distance from this model's true score.
        leave_one_out: The chosen model's own figure, which still has that optimism. Where the classes are of one
            size, an image of each is left out at a time.
    """

    metric: str
    value: float
    standard_error: float
    leave_one_out: float

    def __repr__(self) -> str:
        return f"Expectation({self.metric}={self.value:.4g} +- {self.standard_error:.2g})"


class Round(NamedTuple):
    """Each array is (models, images)."""

    losses: np.ndarray
    errors: np.ndarray


def expectation(
    rounds: Sequence[Round], errors: np.ndarray, groups: np.ndarray, is_classification: bool
) -> Expectation:
    """`errors` are the chosen model's, on all the images. A round flatters only the share of them that it saw."""
    flattery = sum(optimism(each) * each.errors.shape[1] / len(errors) for each in rounds)
    seen = float(errors.mean())
    expected = seen + max(flattery, 0.0)  # an estimate of what cannot be negative
    spread = float(np.linalg.norm(np.bincount(groups, errors - seen))) / len(errors)
    if not is_classification:
        return Expectation("rmse", expected**0.5, WIDENING * spread / (2 * seen**0.5) if seen else 0.0, seen**0.5)
    # As in the interval of Agresti and Coull, imagined images keep a perfect record from giving certainty.
    draws = len(np.unique(groups)) + 4
    share = (seen * (draws - 4) + 2) / draws
    spread = max(spread, (share * (1 - share) / draws) ** 0.5)
    return Expectation("accuracy", max(1 - expected, 0.0), WIDENING * spread, 1 - seen)


def optimism(round_: Round) -> float:
    """How much higher the winner's error is on images that had no part in the choice.

    This is the bootstrap of Tsamardinos, Greasidou and Borboudakis, "Bootstrapping the out-of-sample predictions for
    efficient and accurate cross-validation": choose on a resample, and score on the images that it left out.
    """
    models, images = round_.losses.shape
    if models == 1:
        return 0.0
    rng = np.random.default_rng(0)
    first = round_.errors[round_.losses.mean(1).argmin()]
    excess = 0.0
    left_out = 0
    for _ in range(RESAMPLES):
        counts = np.bincount(rng.integers(images, size=images), minlength=images)
        winner = (round_.losses @ counts).argmin()
        excess += (round_.errors[winner] - first)[counts == 0].sum()
        left_out += int((counts == 0).sum())
    return excess / max(left_out, 1)
