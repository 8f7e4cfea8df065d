"""Whether labels are classes or numbers to predict."""

from typing import Any, NamedTuple

import numpy as np

from widelimit.errors import InputError, one_of, shown
from widelimit.labels import CLASSIFICATION, REGRESSION, judged, numbers_of

TASKS = (CLASSIFICATION, REGRESSION)


class Targets(NamedTuple):
    task: str
    values: np.ndarray  # labels (n,); or floats, (n,) or (n, targets)
    reason: str  # for that task


def checked_targets(y: Any, count: int, task: str | None) -> Targets:
    task = None if task is None else one_of("task", task, TASKS)
    labels = _checked_labels(y, count)
    numbers = numbers_of(labels)
    reason = "as asked"
    if task is None:
        task, reason = judged(labels)
    if task == CLASSIFICATION:
        if labels.ndim > 1:
            raise InputError(f"y: classes need one label for each image, got shape {labels.shape}; try y.argmax(1)")
        return Targets(task, labels, reason)
    if numbers is None:
        raise InputError(f"task: a regression needs numbers, and the labels are {shown(np.unique(labels).tolist())}")
    return Targets(task, numbers, reason)


def checked_classes(y: Any, count: int, task: str | None) -> np.ndarray:
    """The labels, for work that only classifies."""
    found = checked_targets(y, count, task)
    if found.task == REGRESSION:
        raise InputError(
            f"the labels make this a regression ({found.reason}); use `widelimit fit` or GPRegressor, or if they are "
            "classes, `task='classification'`"
        )
    return found.values


def _checked_labels(y: Any, count: int) -> np.ndarray:
    if y is None:
        raise InputError("y: this requires y to be passed, but the target y is None")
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
