"""The one way in which a second set of images, such as a test set, is made like a first. The first never changes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from widelimit.data.items import noun_of, peak_of, require_array, scaled, shape_of
from widelimit.data.label_files import is_table
from widelimit.data.layout import ShapeCheck
from widelimit.data.load import Loaded, Reading
from widelimit.errors import InputError, counted, warn
from widelimit.model.arrays import largest_magnitude
from widelimit.model.shapes import Shape, shape_text

LIKE_SCALES = 3  # the most that two sets' largest values may differ by, without a warning
LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601, by which Pillow too makes a picture grey


class FirstSet(NamedTuple):
    """What a second set must know of it."""

    shape: Shape  # of one image
    headings: Sequence[str]
    peak: float  # its largest magnitude, as it was loaded
    divisor: float | None  # that was guessed for its whole numbers
    rescaling: float | None  # that `rescale` divided by
    text_columns: Sequence[str] = ()  # those of its headings that hold categories
    rate: int | None = None  # of its sounds


def load_like(
    first: FirstSet, path: Path, arguments: Mapping[str, Any], labels: Path | None, check_shape: ShapeCheck
) -> Loaded:
    """On the first set's scale and in its colour mode. The summary says what was changed."""
    second = _load(first, path, arguments, labels, check_shape)
    images = second.data.images
    summary = second.data.summary
    if (factor := _factor_for_one_scale(first, second)) != 1:
        images = scaled(images, lambda values: values * factor)
        summary += f". To be on the first set's scale, its values are then multiplied by {factor:.6g}"
    _, channels, *spatial = shape_of(images)
    if len(spatial) == 1 and len(first.shape) == 2 and channels != first.shape[0]:
        raise InputError(
            f"{path}: its signals have {counted(channels, 'channel', 'channels')}, and the first set's "
            f"{first.shape[0]}; save both with the same channels"
        )
    if len(spatial) == 2 and len((images := recoloured(images, first.shape))[0]) != channels:
        summary += f". Like the first set, they are made {'grey' if len(images[0]) == 1 else 'coloured'}"
    return second._replace(data=replace(second.data, images=images, summary=summary))


def load_beside(
    loaded: Loaded, path: Path, arguments: Mapping[str, Any], labels: Path | None, check_shape: ShapeCheck
) -> Loaded:
    """As `load_like`, where the first set is at hand. The two must then be of one size."""
    ours = loaded.data.images
    first = FirstSet(ours.shape[1:], loaded.headings, largest_magnitude(ours), loaded.guessed_divisor, loaded.peak)
    second = load_like(first._replace(rate=loaded.rate), path, arguments, labels, check_shape)
    theirs = require_array(second.data.images, path)
    if theirs.shape[1:] != first.shape:
        remedy = "give one size with `resize=`" if ours.ndim == 4 else "save both with one size"
        if ours.shape[2:] == theirs.shape[2:] != ():
            remedy = "save both with the same channels"
        shapes = shape_text(theirs.shape[1:]), shape_text(first.shape)
        raise InputError(
            f"{path}: its {noun_of(shape_of(theirs)[1:])}s are {shapes[0]}, and the first set's {shapes[1]}; {remedy}"
        )
    small, large = sorted([first.peak, largest_magnitude(theirs)])
    if large > LIKE_SCALES * small > 0:
        remedy = "check their units, and look for an outlier" if _holds_features(first) else "try `rescale=True`"
        warn(f"{path}: its values and the first set's are on scales {large / small:.0f} times apart; {remedy}")
    return second


def recoloured(x: np.ndarray, shape: Shape) -> np.ndarray:
    """Pictures take the colour mode of those of that shape. All else is left as it is."""
    channels = (x.shape[1], shape[0]) if x.ndim == 4 and len(shape) == 3 else None
    if channels == (1, 3):
        warn("the new pictures are grey and the training ones were coloured, so expect more mistakes than stated")
        return np.repeat(x, 3, axis=1)
    return np.einsum("nchw,c->nhw", x, LUMA)[:, None] if channels == (3, 1) else x


def _load(
    first: FirstSet, path: Path, arguments: Mapping[str, Any], labels: Path | None, check_shape: ShapeCheck
) -> Loaded:
    """With the first set's `arguments` and `headings`, but its own file of `labels`. It need not have any."""
    own: dict[str, Any] = {**arguments, "labels": labels}
    if Path(own.get("groups") or "").is_file():  # which is the first set's alone
        own["groups"] = None
    if arguments["labels"] and is_table(arguments["labels"]) and not labels:  # the column is that table's
        own["label_column"] = None
    if _holds_features(first):  # which must not be taken for a square, whatever the second set's format
        own["shape"] = len(first.headings)
    known = first.headings, first.text_columns, first.rate
    errors = []
    # The second set may lack the first one's groups, or its column of labels.
    for lacking in ({}, {"groups": None}, {"label_column": own["label_column"] and "none"}):
        if not lacking or any(own.get(name) != value for name, value in lacking.items()):
            try:
                return Reading(**own | lacking).load(path, labels is not None, check_shape, *known)
            except InputError as error:
                errors.append(error)
    raise errors[0]


def _factor_for_one_scale(first: FirstSet, second: Loaded) -> float:
    """Where a set's depth was guessed, one odd value must not set the two apart."""
    if second.peak is not None:  # the user asked for this set's own scale
        return 1.0
    rescaling = first.rescaling or 1
    factor = (second.guessed_divisor or 1) / (first.divisor or 1)
    is_as_typed = second.guessed_divisor or second.headings
    if is_as_typed and _holds_features(first):  # which, unlike pixels, are in the same units in every table
        return factor / rescaling
    ratio = (peak_of(second.data.images) or 1) / (first.peak * rescaling or 1)
    return (factor if abs(math.log(ratio * factor)) < abs(math.log(ratio)) else 1.0) / rescaling


def _holds_features(first: FirstSet) -> bool:
    return bool(first.headings) and len(first.shape) == 1
