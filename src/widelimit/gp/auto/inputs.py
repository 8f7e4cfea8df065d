"""From the `X` that users give to an array of numbers: images as they are, and tables encoded."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array

from widelimit.data.headings import in_training_order
from widelimit.errors import InputError
from widelimit.gp.auto.cells import Table, mixed_table
from widelimit.gp.auto.encoding import Encoding
from widelimit.gp.auto.fitted import Fitted
from widelimit.gp.auto.padding import are_unequal, channel_means, checked_signals, padded
from widelimit.gp.base import IMAGE_CHECKS
from widelimit.model.images import checked_images, shaped_images
from widelimit.model.network import Network, mask_value_of


def training_items(
    X: Any, headings: Sequence[str], input_shape: Any, net: Network | None
) -> tuple[np.ndarray, Encoding | None, list[float] | None]:
    """With their encoding, if they are a table's rows; and their padding, if they are signals of unequal length."""
    if are_unequal(X):
        signals = checked_signals(X)
        mask_value = None if net is None else mask_value_of(net)
        fill = channel_means(signals) if mask_value is None else [mask_value] * len(signals[0])
        return padded(signals, max(each.shape[1] for each in signals), fill), None, fill
    given = _array(X) if input_shape else _table_or_array(X)
    if input_shape or given.ndim > 2:
        return _images(given, input_shape), None, None
    encoding = Encoding.fitted(given, headings, keeps_constants=net is not None)
    return encoding.applied(given, headings), encoding, None


def new_items(X: Any, fitted: Fitted, input_shape: Any = None) -> np.ndarray:
    """Made as the training items were."""
    shape = fitted.preparation.given_shape
    if fitted.padding:
        return padded(checked_signals(X, shape[0]), shape[1], fitted.padding)
    if are_unequal(X):
        raise InputError(f"X: its items differ in shape, and the training ones were all {shape}; give them that shape")
    if getattr(X, "shape", None) == shape and len(shape) > 1:
        raise InputError(f"X: {shape} is the shape of one image; pass X[None]")
    X = in_training_order(X, fitted.headings)
    given = _table_or_array(X) if fitted.encoding else _array(X)
    if fitted.encoding and given.ndim == 2:
        return fitted.encoding.applied(given, fitted.headings)
    x = _images(given, input_shape)
    if (1, *x.shape[1:]) == shape and x.ndim == 2:  # signals without their one channel
        return x[:, None]
    if x.ndim == 2 and len(shape) == 1 and x.shape[1:] != shape:
        raise InputError(f"X has {x.shape[1]} features, but AutoGP is expecting {shape[0]} features as input")
    return x


def _table_or_array(X: Any) -> Table:
    table = mixed_table(X)
    return _array(X) if table is None else table


def _array(X: Any) -> np.ndarray:
    try:
        return check_array(X, input_name="X", estimator="AutoGP", **IMAGE_CHECKS)
    except ValueError as error:
        raise InputError(f"X: {error}") from None


def _images(array: np.ndarray, input_shape: Any) -> np.ndarray:
    return checked_images("X", shaped_images("X", array, input_shape if array.ndim == 2 else None))
