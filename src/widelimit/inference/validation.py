"""Many fits that share one pass of the network, as folds and readouts do. Each fit is the classifier's own."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from widelimit.errors import warn
from widelimit.inference.classifier import GPClassifier
from widelimit.inference.copies import identical_groups
from widelimit.inference.folds import Fold
from widelimit.inference.groups import Groups, first_members
from widelimit.inference.kernels import NetworkKernel
from widelimit.inference.solvers.choice import solver_for_matrix, whole_sample
from widelimit.model.correlations import Correlation
from widelimit.model.shapes import Shape


class MatrixClassifier(GPClassifier):
    """The classifier on parts of a kernel that is already computed. Targets are centred one-hot rows."""

    def kernel_for(self, shape: Shape, readouts: Sequence[Correlation] = ()) -> NetworkKernel:
        """The one that `fit` would use on images of that shape."""
        return self._kernel_of(self._new_task(shape, readouts))

    def fit_matrix(
        self, matrix: np.ndarray, targets: np.ndarray, groups: Groups, basis: np.ndarray | None = None
    ) -> Self:
        """The matrix has a column for each image of the basis, by default all."""
        solver = solver_for_matrix(matrix, basis)
        self._learn(solver, whole_sample(solver, groups), targets)
        return self

    def predict_matrix(self, cross: np.ndarray) -> np.ndarray:
        """The index of each row's class."""
        return (cross @ self.weights_).argmax(1)

    def predict_at_each_noise(self, gram: np.ndarray, targets: np.ndarray, cross: np.ndarray) -> Iterator[np.ndarray]:
        """What `predict_matrix` would give at each noise that a fit chooses from."""
        solver = solver_for_matrix(gram)
        return (scores.argmax(1) for scores in solver.predictions(cross, targets, solver.noise_grid()))


def bases_of_folds(x: np.ndarray, folds: Sequence[Fold], inducing: int) -> list[np.ndarray]:
    """Each fold's inducing images: its first training ones in one fixed shuffle, so that the folds share most."""
    order = np.random.default_rng(0).permutation(first_members(identical_groups(x)))
    return [np.sort(order[np.isin(order, train)][:inducing]) for train, _ in folds]


def cross_validated_classes(
    classifier: MatrixClassifier,
    matrix: np.ndarray,
    targets: np.ndarray,
    groups: Groups,
    folds: Sequence[Fold],
    bases: Sequence[np.ndarray] | None = None,
) -> np.ndarray:
    """The index of each image's class as predicted from the other folds, which alone choose the noise.

    With `bases`, the matrix has a column only for each image that is in one of them.
    """
    if single := sum(len(np.unique(groups.held[members])) == 1 for members in targets.T > 0):
        warn(f"{single} class(es) have a single image or group, which cross-validation cannot get right")
    predicted = np.empty(len(targets), int)
    for index, (train, test) in enumerate(folds):
        columns = train
        basis = None
        if bases:
            columns = np.searchsorted(np.unique(np.concatenate(bases)), bases[index])
            basis = np.searchsorted(train, bases[index])
        classifier.fit_matrix(matrix[np.ix_(train, columns)], targets[train], groups.of(train), basis)
        predicted[test] = classifier.predict_matrix(matrix[np.ix_(test, columns)])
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
