"""What is refused or warned of in a training set before the search, and in its result after it."""

import numpy as np

from widelimit.automatic.expectation import Expectation
from widelimit.errors import InputError, counted, shown, warn
from widelimit.inference.classifier import centred_one_hot
from widelimit.inference.targets import CLASSIFICATION, Targets

FEWEST_IMAGES = 3  # different ones: leaving one out must leave a choice
FEW_IN_A_CLASS = 5


def learnable(
    x: np.ndarray, targets: Targets, groups: np.ndarray, names: np.ndarray | None
) -> tuple[np.ndarray | None, np.ndarray]:
    """The classes if there are any, and the class numbers or the targets. What cannot be learnt is refused."""
    classes = None
    values = targets.values
    if targets.task == CLASSIFICATION:
        classes, one_hot = centred_one_hot(values)
        values = one_hot.argmax(1)
    elif not np.ptp(values, axis=0).all():
        raise InputError("y: a target is the same for every image, so there is nothing to learn; check the labels")
    if groups.max() + 1 < FEWEST_IMAGES:
        raise InputError(
            f"there are only {counted(groups.max() + 1, 'image', 'different images')}; give at least three"
        )
    if classes is not None:
        _check_classes(classes, np.bincount(np.unique(np.column_stack([values, groups]), axis=0)[:, 0]))
    pixels = x.reshape(len(x), -1)
    if x.ndim > 2 and pixels.shape[1] > 1 and (is_blank := pixels.min(1) == pixels.max(1)).any():
        first = is_blank.argmax()
        name = names[first] if names is not None and names.dtype.kind == "U" else f"number {first} (from 0)"
        warn(f"{counted(is_blank.sum(), 'image is', 'images are')} blank, such as {name}")
    return classes, values


def _check_classes(classes: np.ndarray, counts: np.ndarray) -> None:
    """`counts` are of different images."""
    if counts.max() == 1:
        raise InputError(
            f"each of the {len(classes):,} classes has one image, so no choice can be tested; give several of each, "
            "or if the labels are numbers to predict, `task='regression'`"
        )
    if (is_rare := counts < FEW_IN_A_CLASS).any():
        warn(
            f"the classes {shown(classes[is_rare].tolist())} have fewer than {FEW_IN_A_CLASS} different images (the "
            f"least is {counts.min()}), so they may seldom be recognised, and the stated accuracy is rough"
        )


def warn_if_nothing_was_learnt(expected: Expectation, values: np.ndarray, losses: np.ndarray, remedy: str) -> None:
    """A regression's `losses` are in each target's variances, so that a large target does not hide a small one."""
    if expected.metric == "accuracy":
        commonest = np.bincount(values).max() / len(values)
        is_trivial = expected.value - 2 * expected.standard_error <= commonest
        baseline = f"always naming the commonest class ({commonest:.0%})"
    else:
        is_trivial = losses.mean() + 2 * losses.std() / len(losses) ** 0.5 >= 1
        baseline = "always giving the targets' mean"
    if is_trivial:
        warn(f"the model is not clearly better than {baseline}; {remedy}")
