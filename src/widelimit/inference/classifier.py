"""Classification as regression on centred one-hot targets."""

from typing import Any, Self

import numpy as np
import scipy.optimize
import scipy.special
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from widelimit.errors import InputError, real_number
from widelimit.fitting import all_or_nothing
from widelimit.inference.base import GaussianProcess
from widelimit.inference.copies import found_groups
from widelimit.inference.evidence import Evidence
from widelimit.inference.familiarity import faded
from widelimit.inference.folds import stratified_parts
from widelimit.inference.groups import first_members, renumbered
from widelimit.inference.solvers.base import Solver
from widelimit.inference.solvers.choice import Sample
from widelimit.inference.solvers.decomposition import Decomposition
from widelimit.labels import respelt, warn_of_lookalikes

MOST_PARTS = 200  # to leave out; each then takes too few images away to matter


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
    """Gaussian-process classification with the kernel of an infinitely wide network.

    It regresses on centred one-hot targets, exactly unless `inducing` is given, and follows scikit-learn's conventions.

    Args:
        net: A network whose output has no positions, as after `Dense`.
        noise: A variance, relative to the mean of the kernel's diagonal. By default, the one with the least
            leave-one-out squared error, where copies and groups are left out together.
        invariance: "flip" gives an image and its mirror image, along the last axis, the same prediction.
        inducing: Approximate the kernel through this many of the images, in time and memory of n times that.
        kind: "nngp" or "ntk".
        input_shape: `(channels, *spatial)`, to read flat rows as images, as pipelines give them.
        dtype: Of the kernel: "float64", the default, or "float32". The solve is always in float64.
        threads: By default, all cores.
        store: A folder that keeps the training kernel, so that the work resumes.
        memory: Bytes for the solver, by default half of the machine's. Past it, the store is solved iteratively.

    Attributes:
        classes_: The sorted labels, `(classes,)`.
        copies_: How many of the images were found to be copies of others.
        noise_: The noise that was given or chosen.
        jitter_: What had to be added to it for a singular kernel.
        temperature_: That of `predict_proba`.
        output_scale_: The factor of the kernel for each class, `(classes,)`.
        log_marginal_likelihood_: Of the targets, or None after an iterative solve.

    >>> from sklearn.datasets import load_digits
    >>> import widelimit as wl
    >>> x, y = load_digits(return_X_y=True)
    >>> model = wl.GPClassifier(wl.preset("digits"), input_shape=(1, 8, 8)).fit(x[:100] / 16, y[:100])
    >>> model.predict(x[100:103] / 16)
    array([4, 0, 5])
    """

    _learnt = (*GaussianProcess._learnt, "classes_", "temperature_", "_shares", "_labels")

    def fit(self, X: Any, y: Any, *, groups: Any = None) -> Self:
        """Condition on labelled images. If that is refused or interrupted, the estimator stays as it was.

        Args:
            X: Images, `(n, channels, *spatial)`, or rows of features.
            y: Their labels, `(n,)`.
            groups: A name or a number for each, such as its patient. A group is always held out whole.

        >>> import widelimit as wl
        >>> model = wl.GPClassifier(wl.Network(wl.Dense())).fit([[-2], [-1], [1], [2]], ["a", "a", "b", "b"])
        >>> model.classes_.tolist()
        ['a', 'b']
        """
        with all_or_nothing(self) as draft:
            draft._fit(X, y, groups)
        return self

    def _fit(self, X: Any, y: Any, groups: Any = None, matrix: np.ndarray | None = None) -> Sample:
        X, y = self._validated(X, y)
        check_classification_targets(y)
        self.classes_, targets = centred_one_hot(y)
        if self.noise is not None:
            real_number("noise", self.noise, least=0)
        x = self._images(X)
        solver, sample = self._take_images(x, found_groups(x, targets.argmax(1), True, groups, self.threads), matrix)
        self._learn(solver, sample, targets)
        return sample

    def _learn(self, solver: Solver, sample: Sample, targets: np.ndarray) -> None:
        known = targets[sample.rows]
        noise = sample.spectrum.noise_for_classes(known, sample.groups) if self.noise is None else self.noise
        self._set_noise(solver, sample, noise, is_given=self.noise is not None)
        solution = solver.solve(targets, self._ridge)
        self.weights_ = solver.weights(solution, targets, self._ridge)
        self._set_output_scale(np.where(targets.any(0), (targets * solution).mean(0), 1.0))
        self.log_marginal_likelihood_ = None
        if isinstance(solver, Decomposition):
            self.log_marginal_likelihood_ = Evidence(solver, targets).log_likelihood(self._ridge, self.output_scale_)
        self._labels = targets.argmax(1)[solver.basis]
        self._shares = (targets > 0).mean(0)
        self._calibrate(sample, known, sample.groups.held)

    def _calibrate_evenly(self, sample: Sample, y: np.ndarray) -> None:
        """Anew, leaving out one image of every class at a time.

        Where the classes are equal in size, one image left out alone always belongs to the smallest, so it does worse
        than a new one would.
        """
        known = centred_one_hot(y)[1][sample.rows]
        groups = sample.groups.held
        labels = y[sample.rows][first_members(groups)]
        count = min(len(labels) // len(self.classes_), MOST_PARTS)
        if count > 1 and np.mean(labels[groups] == y[sample.rows]) > 0.9:  # groups of mixed classes need no evening
            parts = np.empty(len(labels), int)
            for number, part in enumerate(stratified_parts(labels, count, shuffle=True)):
                parts[part] = number
            self._calibrate(sample, known, renumbered(parts[groups]))

    def _calibrate(self, sample: Sample, known: np.ndarray, parts: np.ndarray) -> None:
        """On each of the sample's images as predicted from those outside its part."""
        self._held_out = known - sample.spectrum.held_out(known, np.array([self._ridge]), parts).errors[:, 0]
        self.temperature_ = _temperature(self._held_out, known > 0, sample.groups.weights)

    def decision_function(self, X: Any) -> np.ndarray:
        """The posterior mean of each class's target.

        Args:
            X: Images, `(n, channels, *spatial)`, or rows of features.

        Returns:
            An array `(n, classes)`; or for two classes `(n,)`, the second's minus the first's.

        >>> import widelimit as wl
        >>> model = wl.GPClassifier(wl.Network(wl.Dense())).fit([[-2], [-1], [1], [2]], ["a", "a", "b", "b"])
        >>> model.decision_function([[-3], [3]]) > 0
        array([False,  True])
        """
        scores = self._means(self._new_images(X))
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each image, `(n,)`.

        Args:
            X: Images, `(n, channels, *spatial)`, or rows of features.

        >>> import widelimit as wl
        >>> model = wl.GPClassifier(wl.Network(wl.Dense())).fit([[-2], [-1], [1], [2]], ["a", "a", "b", "b"])
        >>> model.predict([[-3], [3]]).tolist()
        ['a', 'b']
        """
        scores = self._means(self._new_images(X))
        return self.classes_[scores.argmax(1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """A softmax of the posterior means, at the temperature that fits the leave-one-out predictions best.

        For an `unfamiliar` item it falls toward the classes' shares, as far as the predicted class stays the likeliest.

        Args:
            X: Images, `(n, channels, *spatial)`, or rows of features.

        Returns:
            An array `(n, classes)`, in the order of `classes_`.

        >>> import widelimit as wl
        >>> model = wl.GPClassifier(wl.Network(wl.Dense())).fit([[-2], [-1], [1], [2]], ["a", "a", "b", "b"])
        >>> model.predict_proba([[0]])
        array([[0.5, 0.5]])
        """
        x = self._new_images(X)
        return self._probabilities(x, self._familiarity.strangeness(x))

    def _probabilities(self, x: np.ndarray, strangeness: np.ndarray) -> np.ndarray:
        shares = getattr(self, "_shares", np.full(len(self.classes_), 1 / len(self.classes_)))  # from format 3 on
        return faded(scipy.special.softmax(self._means(x) / self.temperature_, axis=1), strangeness, shares)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the images whose class is predicted.

        Args:
            X: Images, `(n, channels, *spatial)`, or rows of features.
            y: Their true labels, `(n,)`.
            sample_weight: Each image's weight, `(n,)`. By default all are equal.

        >>> import widelimit as wl
        >>> model = wl.GPClassifier(wl.Network(wl.Dense())).fit([[-2], [-1], [1], [2]], ["a", "a", "b", "b"])
        >>> model.score([[-3], [3]], ["a", "a"])
        0.5
        """
        check_is_fitted(self)
        return super().score(X, respelt(np.asarray(y), self.classes_), sample_weight)


def _temperature(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
    # As in Platt scaling, one imagined error keeps a perfect record from giving certainty.
    smoothed = weights[:, None] * (truth * weights.sum() + 1 / truth.shape[1]) / (weights.sum() + 1)
    size = np.abs(scores).max() or 1.0

    def loss(log_temperature: float) -> float:
        return -(smoothed * scipy.special.log_softmax(scores / size / np.exp(log_temperature), axis=1)).sum()

    return float(size * np.exp(scipy.optimize.minimize_scalar(loss, bounds=(-12, 5)).x))
