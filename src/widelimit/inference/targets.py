"""Whether labels are classes or numbers to predict."""

from typing import Any, NamedTuple

import numpy as np

from widelimit.errors import InputError, one_of, shown
from widelimit.labels import FEW_CLASSES, written_numbers

CLASSIFICATION = "classification"
REGRESSION = "regression"
TASKS = (CLASSIFICATION, REGRESSION)
EVEN_CLASSES = 3  # how far the commonest of many numbered classes may be above the rarest


class Targets(NamedTuple):
    task: str
    values: np.ndarray  # labels (n,); or floats, (n,) or (n, targets)
    reason: str  # for that task


def checked_targets(y: Any, count: int, task: str | None) -> Targets:
    task = None if task is None else one_of("task", task, TASKS)
    labels = _checked_labels(y, count)
    numbers = labels.astype(float) if labels.dtype.kind in "biuf" else written_numbers(labels)
    reason = "as asked"
    if task is None:
        task, reason = _guess(labels, numbers)
    if task == CLASSIFICATION:
        if labels.ndim > 1:
            raise InputError(f"y: classes need one label for each image, got shape {labels.shape}; try y.argmax(1)")
        return Targets(task, labels, reason)
    if numbers is None:
        raise InputError(f"task: a regression needs numbers, and the labels are {shown(np.unique(labels).tolist())}")
    return Targets(task, numbers, reason)


def _checked_labels(y: Any, count: int) -> np.ndarray:
    labels = np.asarray(y)
    if labels.ndim not in (1, 2) or len(labels) != count or not labels.size:
        raise InputError(f"y: expected a label or a row of targets for each of the {count:,} images, got {shown(y)}")
    if labels.dtype == object:
        is_missing = [each is None or each != each for each in labels.ravel().tolist()]
        if any(is_missing):
            raise InputError(f"y[{is_missing.index(True) // labels[:1].size}]: it is missing; mend or remove it")
        labels = np.array(labels.tolist())
    if labels.dtype.kind not in "biufU":
        raise InputError(f"y: expected numbers or text, got {labels.dtype}")
    if labels.dtype.kind == "f" and not (is_finite := np.isfinite(labels).reshape(count, -1).all(1)).all():
        raise InputError(f"y[{is_finite.argmin()}]: it is NaN or infinite; mend or remove it")
    return labels[:, 0] if labels.shape[1:] == (1,) else labels


def _guess(labels: np.ndarray, numbers: np.ndarray | None) -> tuple[str, str]:
    if numbers is None:
        return CLASSIFICATION, "the labels are names"
    if labels.ndim > 1:
        return REGRESSION, f"each image has {labels.shape[1]} numbers"
    values, counts = np.unique(numbers, return_counts=True)
    if len(values) <= 2:
        return CLASSIFICATION, "the labels take only two values"
    if (values % 1).any():
        return REGRESSION, "the labels are numbers with fractions"
    if labels.dtype.kind == "U":  # as folders' names are
        return CLASSIFICATION, "the labels are names"
    are_numbered = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    are_few = len(values) <= min(FEW_CLASSES, len(numbers) / 2)
    are_even = counts.min() > 1 and counts.max() <= EVEN_CLASSES * counts.min()
    if are_few or (are_numbered and are_even):
        return CLASSIFICATION, f"the labels are {len(values):,} whole numbers that repeat"
    return REGRESSION, f"the labels are {len(values):,} different numbers"
