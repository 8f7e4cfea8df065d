"""Classifying labelled images, by cross-validation or on a test set. Each job says its `work` before it runs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from widelimit.data.load import Loaded
from widelimit.errors import warn, whole_number
from widelimit.inference.accuracy import Accuracy, accuracy, mismatch
from widelimit.inference.classifier import centred_one_hot
from widelimit.inference.copies import copy_groups
from widelimit.inference.folds import split_into_folds
from widelimit.inference.solvers.spectrum import decomposition_seconds, require_room
from widelimit.inference.sweeps import sweep_readouts, sweep_sizes
from widelimit.inference.validation import MatrixClassifier, cross_validated_classes
from widelimit.labels import as_classes, refuse_regression
from widelimit.workflows.forecast import Work

Transform = Callable[[np.ndarray], np.ndarray]


class Outcome(NamedTuple):
    predictions: np.ndarray  # a label for each tested image
    accuracy: Accuracy | None
    probabilities: np.ndarray | None = None  # of those labels
    noise: float | None = None


class _Classification:
    """All that can be refused is refused on creation."""

    work: Work

    def __init__(self, classifier: MatrixClassifier, images: np.ndarray, labels: np.ndarray) -> None:
        self._classifier = classifier
        self._images = images
        self._kernel = classifier.kernel_for(images.shape[1:])
        refuse_regression(labels)
        self.classes, self._targets = centred_one_hot(labels)
        self._codes = self._targets.argmax(1)  # since scikit-learn takes a label such as 0.5 for a target
        self.obstacle: str | None = None  # to giving an accuracy


class CrossValidation(_Classification):
    def __init__(
        self, classifier: MatrixClassifier, images: np.ndarray, labels: np.ndarray, folds: int, shuffle: bool
    ) -> None:
        super().__init__(classifier, images, labels)
        folds = whole_number("folds", folds, 2, len(images))
        require_room(len(images))
        self._groups = copy_groups(images)
        self._folds = split_into_folds(self._codes, self._groups, folds, shuffle)
        self.work = Work([(len(images), None)], sum(decomposition_seconds(len(train)) for train, _ in self._folds))

    def run(self, transform: Transform, client: Any) -> Outcome:
        x = transform(self._images)
        self._kernel.check(x)
        gram = self._kernel.gram(x, self._classifier.store, client)
        predicted = cross_validated_classes(self._classifier, gram, self._targets, self._groups, self._folds)
        return Outcome(self.classes[predicted], accuracy(self._codes, predicted, self._groups))


class HeldOutTest(_Classification):
    def __init__(self, classifier: MatrixClassifier, images: np.ndarray, labels: np.ndarray, test: Loaded) -> None:
        super().__init__(classifier, images, labels)
        self._test = test.data
        seen, self._groups = np.split(copy_groups(images, test.data.images), [len(images)])
        if known := int(np.isin(self._groups, seen).sum()):
            warn(f"{known:,} test image(s) are also training images, which flatters an accuracy")
        if test.data.labels is None:
            self.obstacle = "they have no labels"
        elif reason := mismatch(test.data.labels, self.classes):
            self.obstacle = f"{reason}; they were taken from {test.label_origin}, so check that, or give `test_labels=`"
            warn(f"there will be no accuracy, as {self.obstacle}")
        self.work = Work([(len(images), None), (len(self._groups), len(images))], decomposition_seconds(len(images)))

    def run(self, transform: Transform, client: Any) -> Outcome:
        x = transform(self._images)
        if client is not None and self._classifier.store is not None:  # the fit then finds its store finished
            self._kernel.stored(x, self._classifier.store, client)
        probabilities = self._classifier.fit(x, self._codes).predict_proba(transform(self._test.images))
        predicted = probabilities.argmax(1)
        score = None
        if self._test.labels is not None and not self.obstacle:
            score = accuracy(as_classes(self._test.labels, self.classes), predicted, self._groups)
        return Outcome(self.classes[predicted], score, probabilities.max(1), self._classifier.noise_)


def sweep_work(labels: np.ndarray, lengthscales: Sequence[float], sizes: Sequence[int] | None, folds: int) -> Work:
    """What `sweep` will do. It refuses first what that would."""
    refuse_regression(labels)
    images = len(labels)
    folds = whole_number("folds", folds, least=2)
    sizes = sweep_sizes(sizes, images, folds)
    fits_per_subset = len(sweep_readouts(lengthscales)) * folds
    seconds = sum(fits_per_subset * (images // size) * decomposition_seconds(size - size // folds) for size in sizes)
    return Work([(sizes[-1], None)] * (images // sizes[-1]), seconds)
