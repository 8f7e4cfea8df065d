"""Signals of unequal length as one array. Each keeps every sample and its rate, and is followed by a constant."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from widelimit.data.contents import check_extent
from widelimit.errors import InputError, counted, warn
from widelimit.model.images import checked_images


def are_unequal(X: Any) -> bool:
    """Whether it is a sequence of signals, each `(length,)` or `(channels, length)`, whose shapes differ."""
    is_sequence = isinstance(X, list | tuple) or (getattr(X, "dtype", None) == np.dtype(object) and X.ndim == 1)
    try:
        shapes = {tuple(np.shape(each)) for each in X} if is_sequence else set()
    except ValueError:  # an item is ragged itself, which the checks of images explain
        return False
    return len(shapes) > 1 and all(len(shape) in (1, 2) for shape in shapes)


def checked_signals(X: Any, channels: int | None = None) -> list[np.ndarray]:
    """Each as `(channels, length)`."""
    signals = []
    for index, each in enumerate(X):
        if not np.ndim(each):
            raise InputError(f"X[{index}]: expected a signal, got one number; if X is one signal, pass [X]")
        signal = np.atleast_2d(each)
        channels = channels or len(signal)
        if signal.ndim != 2 or len(signal) != channels:
            raise InputError(
                f"X[{index}]: expected a signal (channels, length) with {counted(channels, 'channel', 'channels')}, "
                f"got shape {np.shape(each)}; put a signal's channels first, and give pictures one size"
            )
        signals.append(checked_images(f"X[{index}]", signal[None], check_layout=False)[0])
    return signals


def channel_means(signals: Sequence[np.ndarray]) -> list[float]:
    """The constant that follows them, which standardising makes 0."""
    total = sum(each.sum(1, dtype=float) for each in signals)
    return np.divide(total, sum(each.shape[1] for each in signals)).tolist()


def padded(signals: Sequence[np.ndarray], length: int, fill: Sequence[float]) -> np.ndarray:
    """(n, channels, length)."""
    check_extent((len(signals), len(fill), length), 8, "cut the longest signals into pieces")
    if longer := sum(each.shape[1] > length for each in signals):
        warn(
            f"{counted(longer, 'signal is', 'signals are')} longer than any training one, so only the first "
            f"{length:,} samples count; to use the rest, cut them into pieces"
        )
    x = np.empty((len(signals), len(fill), length))
    x[:] = np.array(fill)[:, None]
    for row, signal in zip(x, signals):
        row[:, : signal.shape[1]] = signal[:, :length]
    return x
