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
    if arguments["labels"] and is_table(arguments["labels"]) and not labels:  # the column is that table's
        own["label_column"] = None
    try:
        return Reading(**own).load(path, labels is not None, check_shape, headings)
    except InputError as error:
        if own["label_column"] is None:
            raise
        try:  # the second set may lack that column
            own["label_column"] = "none"
            return Reading(**own).load(path, labels is not None, check_shape, headings)
        except InputError:
            raise error from None


def matched(first: Loaded, second: Loaded, path: Path) -> tuple[Loaded, Loaded]:
    """Both on one scale and with the same channels. The second, from `path`, says in its summary what was changed."""
    ours = first.data.images
    theirs = second.data.images
    summary = second.data.summary
    divisors = first.guessed_divisor, second.guessed_divisor
    peaks = largest_magnitude(ours), largest_magnitude(theirs)
    if first.peak is None and (factor := factor_for_one_scale(divisors, peaks)):
        theirs = theirs * factor
        summary += (
            f". Its values are like the first set's as stored, so they too are divided by {first.guessed_divisor:,}"
        )
    if ours.shape[1:] != theirs.shape[1:]:
        ours, theirs = _both_coloured(ours, theirs, path)
        summary += ". One set is grey and the other coloured, so the grey one fills all three channels"
    small, large = sorted(map(largest_magnitude, (ours, theirs)))
    if large > LIKE_SCALES * small > 0:
        warn(
            f"{path}: its values and the first set's are on scales {large / small:.0f} times apart; try `rescale=True`"
        )
    return (
        first._replace(data=replace(first.data, images=ours)),
        second._replace(data=replace(second.data, images=theirs, summary=summary)),
    )


def factor_for_one_scale(divisors: tuple[float | None, float | None], peaks: tuple[float, float]) -> float | None:
    """Of the second set. Where each set's depth was guessed, one odd value must not set them apart."""
    if not (divisors[0] and divisors[1]):
        return None
    ratio = (peaks[1] or 1) / (peaks[0] or 1)
    factor = divisors[1] / divisors[0]
    return factor if abs(math.log(ratio * factor)) < abs(math.log(ratio)) else None


def _both_coloured(ours: np.ndarray, theirs: np.ndarray, path: Path) -> list[np.ndarray]:
    same_size = ours.shape[2:] == theirs.shape[2:]
    if same_size and ours.ndim > 2 and {ours.shape[1], theirs.shape[1]} == {1, 3}:
        return [np.broadcast_to(x, (len(x), 3, *x.shape[2:])) for x in (ours, theirs)]
    remedy = "save both with the same channels" if same_size else "give one size with `resize=`"
    raise InputError(
        f"{path}: its images are {shape_text(theirs.shape[1:])}, and the first set's {shape_text(ours.shape[1:])}; "
        f"{remedy}"
    )
