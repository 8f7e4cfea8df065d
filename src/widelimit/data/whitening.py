"""Regularised ZCA whitening, and what it shares with `Whiten`."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from widelimit.errors import InputError, real_number
from widelimit.support.fitting import all_or_nothing
from widelimit.support.memory import require_memory


class Whitening(OneToOneFeatureMixin, TransformerMixin, BaseEstimator, ABC):
    regularization: float

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the images' mean and their second moments.

        Args:
            X: Images, `(n, channels, *spatial)`, or rows of features.
            y: Ignored, and there for pipelines.

        >>> import widelimit as wl
        >>> wl.ZCA().fit([[0.0, 1.0], [2.0, 3.0], [4.0, 8.0]]).mean_
        array([2., 4.])
        """
        with all_or_nothing(self):
            self._fit(X, real_number("regularization", self.regularization, above=0))
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The whitened images, in the shape of `X`.

        Args:
            X: Images of the shape that was fitted.

        >>> import widelimit as wl
        >>> wl.Whiten().fit([[[0.0, 1.0, 5.0]], [[4.0, 8.0, 2.0]]]).transform([[[0.5, 0.5, 0.5]]])
        array([[[0., 0., 0.]]])
        """
        check_is_fitted(self)
        return self._transform(X)

    @abstractmethod
    def _fit(self, X: Any, regularization: float) -> None: ...

    @abstractmethod
    def _transform(self, X: Any) -> np.ndarray: ...


def check_fitted_shape(x: np.ndarray, shape: tuple[int, ...]) -> None:
    if x.shape[1:] != shape:
        raise InputError(f"X: its images have shape {x.shape[1:]}, and the training ones {shape}")


class ZCA(Whitening):
    """Centres images and multiplies them by `(C + regularization * mean(diag C) * Id)^(-1/2)`, C their covariance.

    It is a scikit-learn transformer. Images keep their shape, and so do flat rows.

    Args:
        regularization: Relative to the mean variance of a pixel. The larger, the less it whitens.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.ZCA().fit_transform(np.random.default_rng(0).random((20, 3, 4, 4))).shape
    (20, 3, 4, 4)
    """

    def __init__(self, *, regularization: float = 0.1) -> None:
        self.regularization = regularization

    def _fit(self, X: Any, regularization: float) -> None:
        X = validate_data(self, X, allow_nd=True, dtype=float)
        require_memory(32 * X.size, f"whitening {len(X):,} images", "fit it on a subset")
        self.mean_ = X.mean(0)
        rows = (X - self.mean_).reshape(len(X), -1) / np.sqrt(len(X))
        if len(rows) < rows.shape[1]:
            _, deviations, self.components_ = np.linalg.svd(rows, full_matrices=False)
            variances = deviations**2
        else:
            variances, vectors = np.linalg.eigh(rows.T @ rows)
            variances = np.maximum(variances, 0)
            self.components_ = vectors.T
        variance = variances.sum() / rows.shape[1]
        all_equal = variance <= 1e-26 * np.mean(self.mean_**2)
        ridge = 1.0 if all_equal else regularization * variance
        # Directions that the training images do not span get the null gain.
        self.gains_ = (variances + ridge) ** -0.5
        self.null_gain_ = ridge**-0.5

    def _transform(self, X: Any) -> np.ndarray:
        X = validate_data(self, X, allow_nd=True, dtype=float, reset=False)
        check_fitted_shape(X, self.mean_.shape)
        rows = (X - self.mean_).reshape(len(X), -1)
        spanned = (rows @ self.components_.T * (self.gains_ - self.null_gain_)) @ self.components_
        return (self.null_gain_ * rows + spanned).reshape(X.shape)
