"""The classifier, as scikit-learn's users expect it."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from widelimit.data.labels import respelt
from widelimit.errors import real_number
from widelimit.gp.base import GaussianProcess, KnownKernel, adopt, groups_of, new_items, telling_of_rank, train_on
from widelimit.gp.posteriors.classes import ClassPosterior
from widelimit.gp.solvers.choice import Training
from widelimit.gp.targets import centred_one_hot
from widelimit.support.fitting import all_or_nothing
from widelimit.support.progress import showing


class GPClassifier(ClassifierMixin, GaussianProcess):
    """Gaussian-process classification with the kernel of an infinitely wide network.

    It regresses on centred one-hot targets, exactly unless `rank` or `inducing` is given, and follows scikit-learn's
    conventions.

    Args:
        net: A network whose output has no positions, as after `Dense`. Or "precomputed": then `fit` takes any kernel's
            training matrix as `X`, and the other methods its `(new, training)` matrix.
        noise: A variance, relative to the mean of the kernel's diagonal. By default, the one with the least
            leave-one-out squared error, where copies and groups are left out together.
        invariance: "flip" gives an image and its mirror image, along the last axis, the same prediction.
        inducing: Approximate the kernel through this many of the images, in time and memory of n times that.
        rank: Approximate the kernel by `Features` of this rank, such as 256, in time that is linear in n.
        tail: With `rank`, how many of the network's last layers are exact. With 0 it is features throughout. "auto"
            takes as many as cost little more, which for a small job are all.
        kind: "nngp" or "ntk".
        input_shape: `(channels, *spatial)`, to read flat rows as images, as pipelines give them.
        dtype: Of the kernel: "float64", the default, or "float32". The solve is always in float64.
        threads: By default, all cores.
        store: A folder that keeps the training kernel, so that the work resumes.
        memory: Bytes for the solver, by default half of the machine's. Past it, the store is solved iteratively.
        progress: True shows it, and False hides it. By default, long work shows it in a terminal or a notebook.

    Attributes:
        classes_: The sorted labels, `(classes,)`.
        copies_: How many of the images were found to be copies of others.
        noise_: The noise that was given or chosen.
        error_: With `rank`, the kernel's measured error, as for `Features`. It is 0 if no layer is approximated.
        tail_: How many of the last layers are exact.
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
        with all_or_nothing(self), showing(self.progress):
            x, y = self._training_set(X, y)
            check_classification_targets(y)
            with telling_of_rank(self, x):
                fit_classifier(self, x, y, groups)
        return self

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
        scores = self._scores(X)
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
        scores = self._scores(X)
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
        strangeness = np.zeros(len(x)) if self.kernel_ is None else self.familiarity_.strangeness(x)
        with showing(self.progress):
            return self.posterior_.probabilities(new_items(self, x), strangeness)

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

    def _scores(self, X: Any) -> np.ndarray:
        new = new_items(self, self._new_images(X))
        with showing(self.progress):
            return self.posterior_.means(new)


def fit_classifier(
    model: GPClassifier, x: np.ndarray, y: np.ndarray, groups: Any, known: KnownKernel = None
) -> Training:
    """On images that are checked."""
    model.classes_, targets = centred_one_hot(y)
    noise = None if model.noise is None else real_number("noise", model.noise, least=0)
    training = train_on(model, x, groups_of(model, x, targets.argmax(1), True, groups), known)
    adopt(model, ClassPosterior.fitted(training, targets, noise))
    return training
