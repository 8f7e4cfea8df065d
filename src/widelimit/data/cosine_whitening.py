"""Whitening that needs few images: one small matrix for each frequency."""

import math
from typing import Any

import numpy as np
import scipy.fft
from sklearn.utils.validation import validate_data

from widelimit.data.layout import may_be_square
from widelimit.data.whitening import Whitening, check_fitted_shape
from widelimit.errors import warn
from widelimit.model.images import checked_images, shaped_images
from widelimit.support.memory import require_memory
from widelimit.support.threads import slices

BLANK = 1e-12  # a deviation, as a share of the image's largest value, that is only rounding
CHUNK_VALUES = 2**22
FEWEST_PIXELS = 16


class Whiten(Whitening):
    """Standardises each image, whitens its cosine transform, and gives it a mean square of 1.

    Natural images are nearly stationary, so the cosine transform nearly diagonalises their covariance. At each
    frequency the channels are multiplied by `(C + e Id)^(-1/2)`, with C their second moment there. That is few numbers
    to estimate, so unlike `ZCA` it works on small sets. Brightness and contrast are lost, and a blank image becomes 0.

    It is a scikit-learn transformer, for any number of spatial axes.

    Args:
        regularization: e, relative to the mean eigenvalue over all frequencies. The larger, the less it whitens.
        input_shape: `(channels, *spatial)`, to read flat rows as images. They stay flat.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> white = wl.Whiten().fit_transform(np.random.default_rng(0).random((20, 3, 4, 4)))
    >>> white.shape, round(float(np.mean(white[0] ** 2)), 6)
    ((20, 3, 4, 4), 1.0)
    """

    def __init__(self, *, regularization: float = 0.1, input_shape: tuple[int, ...] | None = None) -> None:
        self.regularization = regularization
        self.input_shape = input_shape

    def _fit(self, X: Any, regularization: float) -> None:
        x = self._images(validate_data(self, X, allow_nd=True, ensure_all_finite=False))
        channels, *spatial = x.shape[1:]
        if not spatial and self.input_shape is None and channels >= FEWEST_PIXELS and may_be_square(channels):
            warn(f"rows of {channels} values are whitened as features; if they are images, give their input_shape")
        remedy = "give images as (n, channels, *spatial), or rows with their input_shape"
        require_memory(32 * math.prod(spatial) * channels**2, f"whitening {channels:,} channels", remedy)
        sums = [_standardised(x[part]).sum((0, *range(2, x.ndim))) for part in _chunks(x)]
        self.mean_ = np.sum(sums, axis=0) * channels / x.size
        moments = np.zeros((*spatial, channels, channels))
        for part in _chunks(x):
            spectra = self._spectra(_standardised(x[part]))
            moments += spectra @ spectra.swapaxes(-1, -2) / len(x)
        values, vectors = np.linalg.eigh(moments)
        ridge = regularization * values.mean() if values.mean() > BLANK else 1.0
        gains = (np.maximum(values, 0) + ridge) ** -0.5
        self.matrices_ = vectors * gains[..., None, :] @ vectors.swapaxes(-1, -2)

    def _transform(self, X: Any) -> np.ndarray:
        X = validate_data(self, X, allow_nd=True, ensure_all_finite=False, reset="n_features_in_" not in vars(self))
        x = self._images(X)
        check_fitted_shape(x, (len(self.mean_), *self.matrices_.shape[:-2]))
        require_memory(8 * x.size, f"whitening {len(x):,} images", "transform fewer at a time")
        out = np.empty(x.shape)
        for part in _chunks(x):
            out[part] = self._whitened(x[part])
        return out.reshape(X.shape)

    def _images(self, X: np.ndarray) -> np.ndarray:
        return checked_images("X", shaped_images("X", X, self.input_shape))

    def _spectra(self, standard: np.ndarray) -> np.ndarray:
        """(*frequencies, channels, n)."""
        centred = np.moveaxis(standard, (0, 1), (-1, -2)) - self.mean_[:, None]
        return scipy.fft.dctn(centred, axes=range(standard.ndim - 2), norm="ortho")

    def _whitened(self, x: np.ndarray) -> np.ndarray:
        standard = _standardised(x)
        white = scipy.fft.idctn(self.matrices_ @ self._spectra(standard), axes=range(x.ndim - 2), norm="ortho")
        white = np.moveaxis(white, (-1, -2), (0, 1))
        white[~standard.reshape(len(x), -1).any(1)] = 0
        return _unit_mean_square(white)


def _chunks(x: np.ndarray) -> list[slice]:
    return slices(len(x), max(CHUNK_VALUES // x[0].size, 1))


def _standardised(x: np.ndarray) -> np.ndarray:
    pixels = tuple(range(1, x.ndim))
    x = x.astype(float)
    peaks = np.abs(x).max(pixels, keepdims=True)
    x /= np.where(peaks > 0, peaks, 1)
    return _unit_mean_square(x - x.mean(pixels, keepdims=True))


def _unit_mean_square(x: np.ndarray) -> np.ndarray:
    sizes = np.sqrt((x**2).mean(tuple(range(1, x.ndim)), keepdims=True))
    return np.divide(x, sizes, out=np.zeros_like(x), where=sizes > BLANK)
