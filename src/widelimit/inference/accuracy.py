"""An accuracy, where the test labels allow one."""

import warnings
from typing import NamedTuple

import numpy as np

from widelimit.errors import shown
from widelimit.labels import as_classes


class Accuracy(NamedTuple):
    value: float
    standard_error: float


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
        warnings.warn(
            f"{len(unknown)} test class(es), such as {shown(unknown[0])}, have no training images, and count as errors",
            stacklevel=2,
        )
        return None
    return f"the test labels {shown(unknown)} are not among the training classes {shown(classes.tolist())}"


def accuracy(correct: np.ndarray, groups: np.ndarray) -> Accuracy:
    """In the standard error, a group of copies counts as one draw."""
    value = float(correct.mean())
    return Accuracy(value, float(np.linalg.norm(np.bincount(groups, correct - value))) / len(correct))
