"""A second set of images that is to be used with a first, as test images are with training ones."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from widelimit.data.label_files import is_table
from widelimit.data.load import Loaded, Reading, ShapeCheck
from widelimit.errors import InputError, warn
from widelimit.model.arrays import largest_magnitude
from widelimit.model.shapes import shape_text

LIKE_SCALES = 3  # the most that two sets' largest values may differ by, without a warning


def load_second(
    path: Path, arguments: Mapping[str, Any], labels: Path | None, check_shape: ShapeCheck, headings: Sequence[str]
) -> Loaded:
    """With the first set's `arguments` and `headings`, but its own file of `labels`. It need not have any."""
    own: dict[str, Any] = {**arguments, "labels": labels}
    if Path(own.get("groups") or "").is_file():  # which is the first set's alone
        own["groups"] = None
    if arguments["labels"] and is_table(arguments["labels"]) and not labels:  # the column is that table's
        own["label_column"] = None
    errors = []
    # The second set may lack the first one's groups, or its column of labels.
    for lacking in ({}, {"groups": None}, {"label_column": own["label_column"] and "none"}):
        if not lacking or any(own.get(name) != value for name, value in lacking.items()):
            try:
                return Reading(**own | lacking).load(path, labels is not None, check_shape, headings)
            except InputError as error:
                errors.append(error)
    raise errors[0]


def matched(first: Loaded, second: Loaded, path: Path) -> tuple[Loaded, Loaded]:
    """Both on one scale and with the same channels. The second, from `path`, says in its summary what was changed."""
    ours = first.data.images
    theirs = second.data.images
    summary = second.data.summary
    divisor = first.guessed_divisor or 1
    holds_features = bool(first.headings) and ours.ndim == 2
    factor = factor_for_one_scale(divisor, largest_magnitude(ours), holds_features, second)
    if first.peak is None and factor != 1:
        theirs = theirs * factor
        treatment = "left as they are" if divisor == 1 else f"divided by {divisor:,}"
        summary += f". Its values are like the first set's as stored, so instead they are {treatment}"
    if ours.shape[1:] != theirs.shape[1:]:
        ours, theirs = _both_coloured(ours, theirs, path)
        summary += ". One set is grey and the other coloured, so the grey one fills all three channels"
    small, large = sorted(map(largest_magnitude, (ours, theirs)))
    if large > LIKE_SCALES * small > 0:
        remedy = "check their units, and look for an outlier" if holds_features else "try `rescale=True`"
        warn(f"{path}: its values and the first set's are on scales {large / small:.0f} times apart; {remedy}")
    return (
        first._replace(data=replace(first.data, images=ours)),
        second._replace(data=replace(second.data, images=theirs, summary=summary)),
    )


def factor_for_one_scale(divisor: float, peak: float, holds_features: bool, second: Loaded) -> float:
    """Of the `second` set, given the first one's guessed divisor and the largest magnitude that it left.

    Where a set's depth was guessed, one odd value must not set the two apart.
    """
    factor = (second.guessed_divisor or 1) / divisor
    is_as_typed = second.guessed_divisor or second.headings
    if is_as_typed and holds_features:  # which, unlike pixels, are in the same units in every table
        return factor
    ratio = (largest_magnitude(second.data.images) or 1) / (peak or 1)
    return factor if abs(math.log(ratio * factor)) < abs(math.log(ratio)) else 1.0


def _both_coloured(ours: np.ndarray, theirs: np.ndarray, path: Path) -> list[np.ndarray]:
    same_size = ours.shape[2:] == theirs.shape[2:]
    if same_size and ours.ndim > 2 and {ours.shape[1], theirs.shape[1]} == {1, 3}:
        return [np.broadcast_to(x, (len(x), 3, *x.shape[2:])) for x in (ours, theirs)]
    remedy = "save both with the same channels" if same_size else "give one size with `resize=`"
    raise InputError(
        f"{path}: its images are {shape_text(theirs.shape[1:])}, and the first set's {shape_text(ours.shape[1:])}; "
        f"{remedy}"
    )
