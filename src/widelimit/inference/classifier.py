"""Classification as regression on centred one-hot targets."""

from typing import Any, Self

import numpy as np
import scipy.optimize
import scipy.special
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from widelimit.errors import InputError
from widelimit.fitting import all_or_nothing
from widelimit.inference.base import IMAGE_CHECKS, GaussianProcess
from widelimit.inference.copies import group_means
from widelimit.labels import respelt, warn_of_lookalikes


def centred_one_hot(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The classes, and each label's row of targets."""
    classes, codes = np.unique(respelt(labels), return_inverse=True)
    if len(classes) < 2:
        raise InputError(
            f"classification needs at least two classes, and the labels hold one class: {classes.tolist()}"
        )
    warn_of_lookalikes(classes)
    return classes, (codes[:, None] == np.arange(len(classes))) - 1 / len(classes)


class GPClassifier(ClassifierMixin, GaussianProcess):
    """Exact Gaussian-process classification with the kernel of an infinitely wide network.

    `noise` is a variance relative to the mean of the kernel's diagonal; None picks the one with the least
    leave-one-out squared error, where copies of an image are left out together.
    `input_shape` reads flat rows as images. `store` keeps the training kernel on disk,
    from where it is solved iteratively if it needs more than `memory` bytes (half of the machine's by default).
    `kind`, `dtype` and `threads` are those of `kernel`.

    Fitted: `classes_`, `noise_`, `jitter_`, `temperature_`, `output_scale_` and `log_marginal_likelihood_`.
    """

    _learnt = (*GaussianProcess._learnt, "classes_", "temperature_")

    def fit(self, X: Any, y: Any) -> Self:
        with all_or_nothing(self) as draft:
            draft._fit(X, y)
        return self

    def _fit(self, X: Any, y: Any) -> None:
        X, y = validate_data(self, X, y, **IMAGE_CHECKS)
        check_classification_targets(y)
        self.classes_, targets = centred_one_hot(y)
        solver, sample = self._take_images(X)
        known = targets[sample.rows]
        noise = sample.spectrum.noise_by_leave_one_out(known, sample.groups) if self.noise is None else self.noise
        self._solve(solver, sample, targets, noise)
        self._set_output_scale(solver, targets, (targets * self.weights_).mean(0))
        scores = sample.spectrum.leave_one_out(known, np.array([self._ridge]), sample.groups)[:, 0]
        self.temperature_ = _temperature(scores, group_means((known > 0).astype(float), sample.groups))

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

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the images whose class is predicted."""
        check_is_fitted(self)
        return super().score(X, respelt(np.asarray(y), self.classes_), sample_weight)


def _temperature(scores: np.ndarray, truth: np.ndarray) -> float:
    # As in Platt scaling, one imagined error keeps a perfect record from giving certainty.
    smoothed = (truth * len(truth) + 1 / truth.shape[1]) / (len(truth) + 1)
    size = np.abs(scores).max() or 1.0

    def loss(log_temperature: float) -> float:
        return -(smoothed * scipy.special.log_softmax(scores / size / np.exp(log_temperature), axis=1)).sum()

    return float(size * np.exp(scipy.optimize.minimize_scalar(loss, bounds=(-12, 5)).x))
