"""Classification as regression on centred one-hot targets."""

from typing import Any, Self

import numpy as np
import scipy.optimize
import scipy.special
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from widelimit.errors import InputError
from widelimit.inference.base import IMAGE_CHECKS, GaussianProcess
from widelimit.inference.spectrum import Spectrum


def centred_one_hot(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The classes, and each label's row of targets."""
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise InputError(
            f"classification needs at least two classes, and the labels hold one class: {classes.tolist()}"
        )
    return classes, (codes[:, None] == np.arange(len(classes))) - 1 / len(classes)


class GPClassifier(ClassifierMixin, GaussianProcess):
    """Exact Gaussian-process classification with the kernel of an infinitely wide network.

    `noise` is a variance relative to the mean of the kernel's diagonal; None picks the one with the least
    leave-one-out squared error. `input_shape` reads flat rows as images. `store` keeps the training kernel on disk,
    from where it is solved iteratively if it needs more than `memory` bytes (half of the machine's by default).
    `kind`, `dtype` and `threads` are those of `kernel`.

    Fitted: `classes_`, `noise_`, `jitter_`, `temperature_`, `output_scale_` and `log_marginal_likelihood_`.
    """

    _learnt = (*GaussianProcess._learnt, "classes_", "temperature_")

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, **IMAGE_CHECKS)
        check_classification_targets(y)
        self.classes_, targets = centred_one_hot(y)
        _, spectrum, sample = self._fit_targets(X, targets)
        self.temperature_ = _temperature(spectrum.leave_one_out(sample, np.array([self._ridge]))[:, 0], sample > 0)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """The posterior mean of each class's target; for two classes, the second's minus the first's."""
        scores = self._means(self._new_images(X))
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        scores = self._means(self._new_images(X))
        return self.classes_[scores.argmax(1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """A softmax of the posterior means, at the temperature that fits the leave-one-out predictions best."""
        return scipy.special.softmax(self._means(self._new_images(X)) / self.temperature_, axis=1)

    def _choose_noise(self, spectrum: Spectrum, targets: np.ndarray) -> float:
        return spectrum.noise_by_leave_one_out(targets)


def _temperature(scores: np.ndarray, truth: np.ndarray) -> float:
    # As in Platt scaling, one imagined error keeps a perfect record from giving certainty.
    smoothed = (truth * len(truth) + 1 / truth.shape[1]) / (len(truth) + 1)
    size = np.abs(scores).max() or 1.0

    def loss(log_temperature: float) -> float:
        return -(smoothed * scipy.special.log_softmax(scores / size / np.exp(log_temperature), axis=1)).sum()

    return float(size * np.exp(scipy.optimize.minimize_scalar(loss, bounds=(-12, 5)).x))
