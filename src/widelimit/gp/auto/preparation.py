"""What is done to images before the network sees them: one size and colour mode, then standardising or whitening."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from widelimit.data.cosine_whitening import Whiten
from widelimit.data.items import noun_of
from widelimit.data.second_set import recoloured
from widelimit.errors import InputError
from widelimit.model.arrays import largest_magnitude
from widelimit.model.shapes import Shape, shape_text
from widelimit.support.threads import slices

CHUNK_VALUES = 2**22
WHITENED_VALUES = 2**23  # from which the whitening is estimated
FEWEST_WHITENED = 64  # images
SATURATION = 0.6  # that whitened pictures keep, as whitening makes faint colours as strong as shapes
JUDGED_LENGTH = 20  # the least at which an axis is judged for familiarity, however coarse the network's is


@dataclass(frozen=True, eq=False)
class Preparation:
    given_shape: Shape  # of the training images
    shape: Shape  # of what the network sees
    peak: float  # the training images' largest magnitude
    offsets: np.ndarray  # of each channel, as are the scales
    scales: np.ndarray
    whitening: Whiten | None = None

    @classmethod
    def fitted(cls, x: np.ndarray, shape: Shape, whitening: float | None, standardise: bool = True) -> "Preparation":
        """`whitening` is its regularization, or None. That makes all images alike in scale, so it needs no other."""
        peak = float(largest_magnitude(x))
        channels = x.shape[1]
        plain = cls(x.shape[1:], shape, peak, np.zeros(channels), np.ones(channels))
        if whitening is not None:
            count = max(WHITENED_VALUES // math.prod(shape), FEWEST_WHITENED)
            fitted = Whiten(regularization=whitening).fit(plain.applied(x[:: len(x) // count + 1]))
            if standardise and len(shape) == 3 and channels == 3:
                fitted.matrices_ = (SATURATION * np.eye(3) + (1 - SATURATION) / 3) @ fitted.matrices_
            return cls(x.shape[1:], shape, peak, plain.offsets, plain.scales, fitted)
        return cls(x.shape[1:], shape, peak, *_channel_moments(x)) if standardise else plain

    def applied(self, x: np.ndarray, dtype: Any = float) -> np.ndarray:
        """To images of the given shape."""
        by_channel = (-1,) + (1,) * (x.ndim - 2)
        out = np.empty((len(x), *self.shape), dtype)
        for part in slices(len(x), max(CHUNK_VALUES // x[0].size, 1)):
            standard = (x[part] - self.offsets.reshape(by_channel)) / self.scales.reshape(by_channel)
            scaled = resampled(standard, self.shape[1:])
            out[part] = scaled if self.whitening is None else self.whitening.transform(scaled)
        return out

    def matched(self, x: np.ndarray) -> np.ndarray:
        """New images in the given shape. Pictures may differ in size and colour mode; all else must agree."""
        channels = self.given_shape[0]
        are_pictures = x.ndim == 4 and len(self.given_shape) == 3
        x = recoloured(x, self.given_shape)
        if are_pictures and x.shape[1] == channels and x.shape[1:] != self.given_shape:
            x = resampled(x, self.given_shape[1:])
        if x.shape[1:] != self.given_shape:
            raise other_shape(x.shape[1:], self.given_shape)
        return x

    def judged(self, x: np.ndarray) -> np.ndarray:
        """What of images of the given shape counts for familiarity: neither fine detail, nor a scale that is lost."""
        x = resampled(x, tuple(np.clip(self.shape[1:], JUDGED_LENGTH, self.given_shape[1:]).tolist()))
        if self.whitening is None:
            return x
        sizes = np.sqrt(np.square(x, dtype=float).mean(tuple(range(1, x.ndim)), keepdims=True))
        return x / np.where(sizes > 0, sizes, 1)


def other_shape(new: Shape, trained: Shape) -> InputError:
    return InputError(
        f"the new {noun_of(new)}s are {shape_text(new)} (channels first), and the training ones were "
        f"{shape_text(trained)}; give them that shape"
    )


def resampled(x: np.ndarray, spatial: Shape) -> np.ndarray:
    """By the antialiased linear filter of `load_images`, along any number of axes."""
    for axis, length in enumerate(spatial, 2):
        if x.shape[axis] != length:
            lines = np.moveaxis(x, axis, -1)
            rows = Image.fromarray(np.ascontiguousarray(lines, np.float32).reshape(-1, x.shape[axis]))
            resized = np.asarray(rows.resize((length, rows.height), Image.Resampling.BILINEAR), float)
            x = np.moveaxis(resized.reshape(*lines.shape[:-1], length), -1, axis)
    return x


def _channel_moments(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's mean and deviation.

    One that never changes gets the deviation 1. So does a table's column of zeros and ones, or a rare category would
    outweigh all else.
    """
    axes = (0, *range(2, x.ndim))
    means = x.mean(axes, dtype=float, keepdims=True)
    ranges = x.max(axes, keepdims=True).astype(float) - x.min(axes, keepdims=True)
    units = np.where(ranges > 0, ranges, 1)
    parts = slices(len(x), max(CHUNK_VALUES // x[0].size, 1))
    squares = sum((((x[part] - means) / units) ** 2).sum(axes) for part in parts)
    deviations = units.ravel() * np.sqrt(squares / (len(x) * math.prod(x.shape[2:])))
    is_indicator = x.ndim == 2 and ((x == 0) | (x == 1)).all(0)
    return means.ravel(), np.where((ranges.ravel() == 0) | is_indicator, 1.0, deviations)
