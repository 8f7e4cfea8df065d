"""Many fits that share one pass of the network, as folds and readouts do. Each fit is the classifier's own."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from widelimit.engines.task import Task
from widelimit.errors import warn
from widelimit.inference.classifier import GPClassifier
from widelimit.inference.copies import renumbered
from widelimit.inference.folds import Fold
from widelimit.inference.kernels import NetworkKernel
from widelimit.inference.solvers.choice import solver_for_matrix
from widelimit.model.correlations import Correlation
from widelimit.model.shapes import Shape


class MatrixClassifier(GPClassifier):
    """The classifier on parts of a kernel that is already computed. Targets are centred one-hot rows."""

    def kernel_for(self, shape: Shape, readouts: Sequence[Correlation] = ()) -> NetworkKernel:
        """The one that `fit` would use on images of that shape."""
        return self._kernel_of(Task.checked(self.net, shape, self.kind, self.dtype, readouts))

    def fit_matrix(self, gram: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> Self:
        self._learn(*solver_for_matrix(gram, renumbered(groups)), targets)
        return self

    def predict_matrix(self, cross: np.ndarray) -> np.ndarray:
        """The index of each row's class."""
        return (cross @ self.weights_).argmax(1)

    def predict_at_each_noise(self, gram: np.ndarray, targets: np.ndarray, cross: np.ndarray) -> Iterator[np.ndarray]:
        """What `predict_matrix` would give at each noise that a fit chooses from."""
        solver, sample = solver_for_matrix(gram, groups=np.arange(len(gram)))
        return (scores.argmax(1) for scores in solver.predictions(cross, targets, sample.spectrum.noise_grid()))


def cross_validated_classes(
    classifier: MatrixClassifier, gram: np.ndarray, targets: np.ndarray, groups: np.ndarray, folds: Sequence[Fold]
) -> np.ndarray:
    """The index of each image's class as predicted from the other folds, which alone choose the noise."""
    if single := sum(len(np.unique(groups[members])) == 1 for members in targets.T > 0):
        warn(f"{single} class(es) have a single image, which cross-validation cannot get right")
    predicted = np.empty(len(targets), int)
    for train, test in folds:
        classifier.fit_matrix(gram[np.ix_(train, train)], targets[train], groups[train])
        predicted[test] = classifier.predict_matrix(gram[np.ix_(test, train)])
    return predicted


def accuracy_at_best_noise(
    classifier: MatrixClassifier, gram: np.ndarray, targets: np.ndarray, folds: Sequence[Fold]
) -> float:
    """The folds that are scored also choose the noise, so this is slightly optimistic."""
    correct = []  # by fold and noise
    for train, test in folds:
        by_noise = classifier.predict_at_each_noise(
            gram[np.ix_(train, train)], targets[train], gram[np.ix_(test, train)]
        )
        correct.append([np.sum(predicted == targets[test].argmax(1)) for predicted in by_noise])
    return float(np.sum(correct, axis=0).max() / len(targets))
