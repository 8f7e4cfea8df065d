"""The three forms of loaded data: an array, a list of signals of unequal length, and a data frame."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from widelimit.errors import InputError, counted, shown
from widelimit.model.arrays import largest_magnitude
from widelimit.model.shapes import shape_text


def shape_of(items: Any) -> tuple[int, ...]:
    """(n, channels, *spatial), where signals count as the longest of them."""
    return (len(items), *max(signal.shape for signal in items)) if isinstance(items, list) else items.shape


def noun_of(shape: Sequence[int]) -> str:
    """What messages call an item of that shape. The plural adds an s."""
    return {1: "row", 2: "signal"}.get(len(shape), "image")


def described(items: Any) -> str:
    count, *shape = shape_of(items)
    size = counted(shape[0], "column", "columns") if len(shape) == 1 else shape_text(shape)
    if isinstance(items, list):
        size = f"{shape_text(min(signal.shape for signal in items))} to {size}"
    text = f"{counted(count, noun_of(shape), noun_of(shape) + 's')} of {size}"
    if not (parts := _numbers(items)):
        return text
    return f"{text}, values {min(part.min() for part in parts):.3g} to {max(part.max() for part in parts):.3g}"


def peak_of(items: Any) -> float:
    return float(max(map(largest_magnitude, _numbers(items)), default=0))


def scaled(items: Any, scale: Callable[[Any], Any]) -> Any:
    """With `scale` applied to all their numbers."""
    if isinstance(items, list):
        return list(map(scale, items))
    if isinstance(items, np.ndarray):
        return scale(items)
    return items.assign(**{name: scale(column) for name, column in items.select_dtypes("number").items()})


def require_array(items: Any, place: object) -> np.ndarray:
    """For the commands that take nothing else."""
    if isinstance(items, np.ndarray):
        return items
    if isinstance(items, list):
        lengths = [signal.shape[1] for signal in items]
        cause, remedy = f"signals of unequal length ({min(lengths):,} to {max(lengths):,})", "cut them to one length"
    else:
        columns = [name for name, column in items.items() if column.dtype.kind not in "biuf" or column.hasnans]
        cause, remedy = f"categories or missing cells, in the columns {shown(columns)}", "put numbers in every cell"
    raise InputError(
        f"{place}: it has {cause}, which only `widelimit fit` and `widelimit predict` take; use those, or {remedy}"
    )


def _numbers(items: Any) -> list[np.ndarray]:
    if isinstance(items, list | np.ndarray):
        return items if isinstance(items, list) else [items]
    values = items.select_dtypes("number").to_numpy(float)
    return [values[~np.isnan(values)]] if np.isfinite(values).any() else []
