"""An accuracy, where the test labels allow one."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from widelimit.data.labels import as_classes
from widelimit.errors import shown, warn
from widelimit.support.memory import require_memory

INTERVAL_DEVIATIONS = 1.959963984540054  # on each side, for 95% of a normal law


class Accuracy(NamedTuple):
    value: float
    standard_error: float


class Recalls(NamedTuple):
    each: np.ndarray  # the share of each class's items that are predicted as it, in the order of the classes that occur
    mean: float  # the balanced accuracy
    standard_error: float  # of the mean

    @property
    def beat_chance(self) -> bool:
        """Clearly. Always naming one class has a mean recall of one in their number."""
        return self.mean - 2 * self.standard_error > 1 / len(self.each)


def mismatch(labels: np.ndarray, classes: np.ndarray) -> str | None:
    """Why the labels cannot be those classes, or None.

    A few new classes beside all the known ones are errors to be counted. New ones in the place of known ones are more
    likely other names, or numbers that start from 1 and not from 0.
    """
    truth = as_classes(labels, classes)
    unknown = np.unique(labels[truth < 0]).tolist()
    if not unknown:
        return None
    if np.isin(np.arange(len(classes)), truth).all() and np.mean(truth < 0) < 0.5:
        warn(
            f"{len(unknown)} test class(es), such as {shown(unknown[0])}, have no training images, and count as errors"
        )
        return None
    return f"the test labels {shown(unknown)} are not among the training classes {shown(classes.tolist())}"


def confusion_matrix(
    labels: np.ndarray, predictions: np.ndarray, classes: np.ndarray | None = None
) -> tuple[list[Any], np.ndarray]:
    """The classes, with any others that occur after them, and the counts: a row for each label."""
    names = [] if classes is None else classes.tolist()
    others = {*labels.tolist(), *predictions.tolist()} - set(names)
    names += sorted(others, key=lambda name: (isinstance(name, str), name))
    places = {name: place for place, name in enumerate(names)}
    require_memory(
        8 * len(names) ** 2, f"a confusion matrix of {len(names):,} classes", "are these numbers to predict?"
    )
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, tuple([places[name] for name in each.tolist()] for each in (labels, predictions)), 1)
    return names, counts


def accuracy(truth: np.ndarray, predicted: np.ndarray, groups: np.ndarray) -> Accuracy:
    """In the standard error, a group counts as one draw."""
    correct = truth == predicted
    value = float(correct.mean())
    error = float(np.linalg.norm(np.bincount(groups, correct - value))) / len(correct)
    commonest = np.unique(truth, return_counts=True)[1].max() / len(truth)
    if (
        value <= commonest + 2 * error
        and max(value, commonest) < 1
        and not recalls(truth, predicted, groups).beat_chance
    ):
        warn(
            f"the accuracy is not clearly above the {commonest:.0%} of always naming the commonest class; "
            "check that the labels belong to these items"
        )
    return Accuracy(value, error or binomial_error(value, len(np.unique(groups))))


def recalls(truth: np.ndarray, predicted: np.ndarray, groups: np.ndarray) -> Recalls:
    """In the standard error, a group counts as one draw in each of its classes."""
    _, codes, sizes = np.unique(truth, return_inverse=True, return_counts=True)
    correct = truth == predicted
    each = np.bincount(codes, correct) / sizes
    draws = np.bincount(np.unique(np.column_stack([codes, groups]), axis=0)[:, 0])
    binomial = np.linalg.norm([binomial_error(*pair) for pair in zip(each, draws)])
    spread = np.linalg.norm(np.bincount(groups, (correct - each[codes]) / sizes[codes]))
    return Recalls(each, float(each.mean()), float(max(binomial, spread)) / len(each))


def area_under_curve(truth: np.ndarray, probabilities: np.ndarray) -> float | None:
    """The ROC curve's, if the model has two classes and the class numbers in `truth` are just those."""
    if probabilities.shape[1] != 2 or np.unique(truth).tolist() != [0, 1]:
        return None
    return float(roc_auc_score(truth, probabilities[:, 1]))


def binomial_error(share: float, draws: int) -> float:
    """As in the interval of Agresti and Coull, imagined draws keep a perfect record from giving certainty."""
    share = (share * draws + 2) / (draws + 4)
    return (share * (1 - share) / (draws + 4)) ** 0.5


def scored_items(is_known: np.ndarray) -> np.ndarray:
    """Test items that were trained on would flatter a score, unless all were and that is the score asked for."""
    return np.arange(len(is_known)) if is_known.all() else np.flatnonzero(~is_known)
