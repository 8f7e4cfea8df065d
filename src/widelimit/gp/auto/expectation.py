"""The score to expect on new images: that of leave-one-out, less what choosing by it has flattered."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from widelimit.gp.accuracy import area_under_curve, binomial_error, recalls
from widelimit.gp.groups import Groups

RESAMPLES = 200
# Each image is predicted from the others, so their errors are correlated. Measured by benchmarks/stated_accuracy.py.
WIDENING = 1.3
FLATTERING = 0.1  # the accuracy less the balanced accuracy
SAME_SOURCE = "new {}s from the same people, devices and places"


@dataclass(frozen=True, repr=False)
class Expectation:
    """What a fitted `AutoGP` expects on new images. `holds_for` says which.

    Attributes:
        metric: "accuracy" for classes, and "rmse" for numbers, over all the targets together.
        value: With the optimism of having chosen taken off.
        standard_error: Of its distance from this model's true score.
        leave_one_out: The chosen model's own figure, which still has that optimism. Where the classes are of one
            size, an image of each is left out at a time.
        holds_for: The images for which it holds, in plain words.
        recalls: For each of `classes_`, the share of its items that are predicted as it, less that optimism.
        balanced_accuracy: Their mean.
        balanced_standard_error: That of the balanced accuracy.
        auc: For two classes, the area under the ROC curve of the held-out probabilities.
        rmse_of_each: For numbers, each target's own error by leave-one-out.
        with_twice_the_data: The `value` to expect from twice as many items, which is a heuristic. None with groups.
    """

    metric: str
    value: float
    standard_error: float
    leave_one_out: float
    holds_for: str = SAME_SOURCE.format("image")
    recalls: tuple[float, ...] = ()
    balanced_accuracy: float | None = None
    balanced_standard_error: float | None = None
    auc: float | None = None
    rmse_of_each: tuple[float, ...] = ()
    with_twice_the_data: float | None = None

    @property
    def misses_rare_classes(self) -> bool:
        """Whether the accuracy flatters the model, by resting on the common classes."""
        return self.balanced_accuracy is not None and self.value - self.balanced_accuracy > FLATTERING

    def __repr__(self) -> str:
        balanced = f", balanced_accuracy={self.balanced_accuracy:.4g}" if self.misses_rare_classes else ""
        figure = f"{self.metric}={self.value:.4g} +- {self.standard_error:.2g}"
        return f"Expectation({figure}{balanced}, for {self.holds_for})"


class Round(NamedTuple):
    """The first two are (models, images)."""

    losses: np.ndarray
    errors: np.ndarray
    groups: np.ndarray


def expectation(
    rounds: Sequence[Round], errors: np.ndarray, groups: Groups, is_classification: bool, noun: str = "image"
) -> Expectation:
    """`errors` are the chosen model's, on all the images. A round flatters only the share of them that it saw."""
    flattery = sum(optimism(each) * each.errors.shape[1] / len(errors) for each in rounds)
    seen = float(errors.mean())
    expected = seen + max(flattery, 0.0)  # an estimate of what cannot be negative
    draws = int(groups.held.max()) + 1
    spread = float(np.linalg.norm(np.bincount(groups.held, errors - seen))) / len(errors) * (draws / (draws - 1)) ** 0.5
    are_grouped = groups.held.max() < groups.originals.max()  # some group holds two different images
    scope = f"new groups, drawn as the {draws:,} training groups were" if are_grouped else SAME_SOURCE.format(noun)
    if not is_classification:
        error = WIDENING * spread / (2 * seen**0.5) if seen else 0.0
        return Expectation("rmse", expected**0.5, error, seen**0.5, scope)
    error = WIDENING * max(spread, binomial_error(seen, draws))
    return Expectation("accuracy", max(1 - expected, 0.0), error, 1 - seen, scope)


def with_classes(expected: Expectation, y: np.ndarray, probabilities: np.ndarray, groups: Groups) -> Expectation:
    """With the figures of each class, from the held-out `probabilities` that gave its accuracy."""
    found = recalls(y, probabilities.argmax(1), groups.held)
    each = np.maximum(found.each - (expected.leave_one_out - expected.value), 0)
    return replace(
        expected,
        recalls=tuple(each.tolist()),
        balanced_accuracy=float(each.mean()),
        balanced_standard_error=max(WIDENING * found.standard_error, expected.standard_error * groups.are_declared),
        auc=area_under_curve(y, probabilities),
    )


def optimism(round_: Round) -> float:
    """How much higher the winner's error is on images that had no part in the choice.

    This is the bootstrap of Tsamardinos, Greasidou and Borboudakis, "Bootstrapping the out-of-sample predictions for
    efficient and accurate cross-validation": choose on a resample, and score on the groups that it left out.
    """
    groups = round_.groups.max() + 1
    if len(round_.losses) == 1:
        return 0.0
    rng = np.random.default_rng(0)
    first = round_.errors[round_.losses.mean(1).argmin()]
    excess = 0.0
    left_out = 0
    for _ in range(RESAMPLES):
        counts = np.bincount(rng.integers(groups, size=groups), minlength=groups)[round_.groups]
        winner = (round_.losses @ counts).argmin()
        excess += (round_.errors[winner] - first)[counts == 0].sum()
        left_out += int((counts == 0).sum())
    return excess / max(left_out, 1)
