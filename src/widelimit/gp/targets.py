"""From the `y` that users give to classes or to numbers. `data.labels.judged` is the one rule for which they are."""

from typing import Any, NamedTuple

import numpy as np

from widelimit.data.labels import CLASSIFICATION, REGRESSION, judged, numbers_of, respelt, warn_of_lookalikes
from widelimit.errors import InputError, one_of, shown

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
            raise InputError(f"y: classes need one label for each item, got shape {labels.shape}; try y.argmax(1)")
        return Targets(task, labels, reason)
    if numbers is None:
        raise InputError(f"task: a regression needs numbers, and the labels are {shown(np.unique(labels).tolist())}")
    return Targets(task, numbers, reason)


def centred_one_hot(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The classes, and each label's row of targets."""
    classes, codes = np.unique(respelt(labels), return_inverse=True)
    if len(classes) < 2:
        raise InputError(
            f"classification needs at least two classes, and the labels hold one class: {classes.tolist()}"
        )
    warn_of_lookalikes(classes)
    return classes, (codes[:, None] == np.arange(len(classes))) - 1 / len(classes)


def checked_numbers(place: str, y: Any, count: int) -> np.ndarray:
    """Targets for work that only regresses, (n,) or (n, targets)."""
    try:
        targets = np.asarray(y).astype(float)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"{place}: expected numbers, got {shown(y)}; for classes, give one-hot rows") from None
    if targets.ndim not in (1, 2) or len(targets) != count or not targets.size:
        raise InputError(f"{place}: expected shape ({count},) or ({count}, outputs), got {targets.shape}")
    if not np.isfinite(targets).all():
        raise InputError(f"{place}: it holds NaN or infinity; every target must be finite")
    return targets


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
        raise InputError(f"y: expected a label or a row of targets for each of the {count:,} items, got {shown(y)}")
    if labels.dtype == object:
        from pandas import isna  # slow to import

        is_missing = isna(labels).ravel().tolist()
        if any(is_missing):
            raise InputError(f"y[{is_missing.index(True) // labels[:1].size}]: it is missing; mend or remove it")
        labels = np.array(labels.tolist())
    if labels.dtype.kind not in "biufU":
        raise InputError(f"y: expected numbers or text, got {labels.dtype}")
    if labels.dtype.kind == "f" and not (is_finite := np.isfinite(labels).reshape(count, -1).all(1)).all():
        raise InputError(f"y[{is_finite.argmin()}]: it is NaN or infinite; mend or remove it")
    return labels[:, 0] if labels.shape[1:] == (1,) else labels
