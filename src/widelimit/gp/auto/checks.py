"""What is refused or remarked on in a training set before the search, and in its result after it."""

import math
from collections.abc import Sequence

import numpy as np

from widelimit.data.items import noun_of
from widelimit.data.labels import CLASSIFICATION
from widelimit.errors import InputError, counted, shown, warn
from widelimit.gp.auto.expectation import Expectation
from widelimit.gp.groups import Groups
from widelimit.gp.targets import Targets, centred_one_hot
from widelimit.model.shapes import Shape, shape_text

FEWEST_IMAGES = 3  # different ones: leaving one out must leave a choice
FEW_IN_A_CLASS = 5
WILD = 100  # times the span of most of its column, by which a value lies outside it
COARSE = 4  # times fewer positions than the images have


def learnable(targets: Targets, noun: str) -> tuple[np.ndarray | None, np.ndarray]:
    """The classes if there are any, and the class numbers or the targets. What cannot be learnt is refused."""
    if targets.task == CLASSIFICATION:
        classes, one_hot = centred_one_hot(targets.values)
        return classes, one_hot.argmax(1)
    if len(targets.values) == 1:
        raise InputError("there is only one sample; give at least three")
    if not np.ptp(targets.values, axis=0).all():
        raise InputError(f"y: a target is the same for every {noun}, so there is nothing to learn; check the labels")
    return None, targets.values


def check_enough(groups: Groups, classes: np.ndarray | None, values: np.ndarray, noun: str) -> None:
    one, several = ("group", "groups") if groups.are_declared else (noun, f"different {noun}s")
    if (count := groups.held.max() + 1) < FEWEST_IMAGES:
        found = f"there are only {count} {several}" if count > 1 else f"all the items are one {one}, or copies of it"
        raise InputError(f"{found}; give at least three {several}")
    if classes is None:
        return
    counts = np.bincount(np.unique(np.column_stack([values, groups.held]), axis=0)[:, 0])
    if counts.max() == 1:
        raise InputError(
            f"each of the {len(classes):,} classes has one {one}, so no choice can be tested; give several of each, "
            "or if the labels are continuous numbers to predict, `task='regression'`"
        )
    if (is_rare := counts < FEW_IN_A_CLASS).any():
        warn(
            f"the classes {shown(classes[is_rare].tolist())} have fewer than {FEW_IN_A_CLASS} {several} (the "
            f"least is {counts.min()}), so they may seldom be recognised, and the stated accuracy is rough"
        )


def blank_images(x: np.ndarray, names: np.ndarray | None) -> str | None:
    pixels = x.reshape(len(x), -1)
    if x.ndim == 2 or pixels.shape[1] == 1 or not (is_blank := pixels.min(1) == pixels.max(1)).any():
        return None
    return f"{counted(is_blank.sum(), 'image is', 'images are')} blank, such as {_name(is_blank.argmax(), names)}."


@np.errstate(all="ignore")
def wild_value(x: np.ndarray, names: np.ndarray | None, columns: Sequence[str]) -> str | None:
    """A value such as -99999 sets its channel's scale, and so hides all the others. Returns where one lies.

    `columns` are what messages call the channels.
    """
    usual = np.moveaxis(x[:: x.size // 2**22 + 1], 1, 0).reshape(x.shape[1], -1)
    low, high = np.quantile(usual.astype(float), [0.1, 0.9], axis=1)
    others = (0, *range(2, x.ndim))
    beyond = np.maximum(low - x.min(others), x.max(others) - high) / np.where(high > low, high - low, np.inf)
    if beyond.max() < WILD * math.prod(x.shape[2:]) ** 0.5:
        return None
    channel = int(beyond.argmax())
    values = x[:, channel].reshape(len(x), -1)
    item, position = np.unravel_index(np.abs(values - low[channel]).argmax(), values.shape)
    place = f"{'column' if x.ndim == 2 else 'channel'} {columns[channel]}"
    remedy = "leave the cell empty" if x.ndim == 2 else "mend or remove it"
    return (
        f"{noun_of(x.shape[1:])} {_name(item, names)} holds {values[item, position]:g} in {place}, "
        f"where most values lie from {low[channel]:.3g} to {high[channel]:.3g}, and so drowns them; if it stands for "
        f"a missing value, {remedy}"
    )


def lost_detail(given: Shape, seen: Shape) -> str | None:
    if math.prod(given) < COARSE * math.prod(seen):
        return None
    averaged = f"the {shape_text(given)} values were averaged to {shape_text(seen)} for the network"
    return f"{averaged}; if their fine detail matters, give more `seconds=`"


def _name(item: int | np.integer, names: np.ndarray | None) -> str:
    if names is not None and names.dtype.kind == "U":
        return str(names[item])
    return f"number {item if names is None else names[item]} (from 0)"


def warn_if_nothing_was_learnt(expected: Expectation, values: np.ndarray, losses: np.ndarray, remedy: str) -> None:
    """A regression's `losses` are in each target's variances, so that a large target does not hide a small one."""
    if expected.metric == "accuracy":
        commonest = np.bincount(values).max() / len(values)
        is_trivial = expected.value - 2 * expected.standard_error <= commonest
        if expected.balanced_accuracy and expected.balanced_standard_error:  # rare classes are found at others' cost
            is_trivial &= expected.balanced_accuracy - 2 * expected.balanced_standard_error <= 1 / len(expected.recalls)
        if expected.misses_rare_classes:
            remedy = f"to find the rare classes give `class_weight='balanced'`, or else {remedy}"
        baseline = f"always naming the commonest class ({commonest:.0%})"
    else:
        is_trivial = losses.mean() + 2 * losses.std() / len(losses) ** 0.5 >= 1
        baseline = "always giving the targets' mean"
    if is_trivial:
        warn(f"the model is not clearly better than {baseline}; {remedy}")
