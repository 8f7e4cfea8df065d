"""Classifying labelled images, by cross-validation or on a test set. Each job says its `work` before it runs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from widelimit.data.labels import as_classes
from widelimit.data.load import Images, Loaded
from widelimit.errors import warn, whole_number
from widelimit.gp.accuracy import Accuracy, accuracy, mismatch, scored_items
from widelimit.gp.base import basis_of, forecast_of, kernel_of, new_items, projected_kernel_of
from widelimit.gp.classifier import GPClassifier, fit_classifier
from widelimit.gp.copies import found_groups, seen_before
from widelimit.gp.cross_validation import bases_of_folds, cross_validated_classes, cross_validated_on_features
from widelimit.gp.folds import split_into_folds
from widelimit.gp.groups import merged, renumbered
from widelimit.gp.solvers.choice import solving_bytes, solving_seconds
from widelimit.gp.solvers.spectrum import decomposition_seconds, require_room
from widelimit.gp.sweeps import sweep_readouts, sweep_sizes
from widelimit.gp.targets import centred_one_hot, checked_classes
from widelimit.kernels.features.forecast import Forecast
from widelimit.kernels.features.kernel import ProjectedKernel
from widelimit.model.correlations import Correlation
from widelimit.model.network import Network
from widelimit.support.disk import local_path
from widelimit.support.memory import require_memory
from widelimit.support.spool import Spool

Transform = Callable[[np.ndarray], np.ndarray]


class Work(NamedTuple):
    kernels: Sequence[tuple[int, int | None]]  # the rows and columns of each; a symmetric one has None for columns
    solving_seconds: float = 0.0  # by the cost model
    projected: Forecast | None = None  # with `rank=`, in the place of those kernels


class Outcome(NamedTuple):
    predictions: np.ndarray  # a label for each tested image
    accuracy: Accuracy | None
    probabilities: np.ndarray | None = None  # of those labels
    noise: float | None = None
    unfamiliar: np.ndarray | None = None
    projected: ProjectedKernel | None = None  # that stood for the exact one


class _Classification:
    """All that can be refused is refused on creation. `swept_net` is the network before its readout was replaced."""

    work: Work

    def __init__(self, classifier: GPClassifier, data: Images, task: str | None, swept_net: Network | None) -> None:
        images = data.images
        self._classifier = classifier
        self._images = images
        self._swept_net = swept_net or classifier.net
        self._kernel = kernel_of(classifier)
        self._task = self._kernel.unpaired_task(images.shape[1:])
        self._forecast = forecast_of(classifier, images.shape[1:], len(images))
        self._is_projected = bool(self._forecast and self._forecast.projection)
        self._inducing = classifier.inducing if (classifier.inducing or len(images)) < len(images) else None
        self.classes, self._targets = centred_one_hot(checked_classes(data.labels, len(images), task))
        self._codes = self._targets.argmax(1)  # since scikit-learn takes a label such as 0.5 for a target
        self.groups = found_groups(images, self._codes, True, data.groups, classifier.threads)
        self.obstacle: str | None = None  # to giving an accuracy
        self.swept_readout: Correlation | None = None  # if the kernel came from a sweep

    def _from_sweep(self, x: np.ndarray, columns: np.ndarray | None) -> np.ndarray | None:
        """If the store is a sweep's: the kernel that it holds, or else None, and a store within it is taken."""
        classifier = self._classifier
        if classifier.store is None or self._is_projected:
            return None
        from widelimit.gp.sweep_store import is_sweep_store, store_within, swept_gram  # which loads Zarr

        if not is_sweep_store(store := local_path(classifier.store)):
            return None
        if swept := swept_gram(store, self._swept_net, self._task, x, self._codes):
            self.swept_readout = swept.readout
            classifier.set_params(net=classifier.net.with_readout(swept.readout))
            return swept.gram if columns is None else swept.gram[:, columns]
        classifier.set_params(store=store_within(store, self._task, x, None if columns is None else x[columns]))
        return None


class CrossValidation(_Classification):
    def __init__(
        self,
        classifier: GPClassifier,
        data: Images,
        task: str | None,
        folds: int,
        shuffle: bool,
        swept_net: Network | None = None,
    ) -> None:
        super().__init__(classifier, data, task, swept_net)
        images = data.images
        folds = whole_number("folds", folds, 2, len(images))
        inducing = self._inducing
        if inducing is None and not (self._forecast and self._forecast.has_features):
            require_room(len(images))
        elif inducing:  # the shared kernel, a fold's part of it, and that part's features
            require_memory(3 * solving_bytes(len(images), inducing), "cross-validation", "use fewer `inducing=`")
        self._folds = split_into_folds(self._codes, self.groups.held, folds, shuffle)
        self._bases = None if inducing is None else bases_of_folds(images, self._folds, inducing)
        self._columns = None if self._bases is None else np.unique(np.concatenate(self._bases))
        seconds = sum(solving_seconds(len(train), inducing) for train, _ in self._folds)
        projected = self._forecast and self._forecast._replace(
            solving_seconds=(folds - 1) * self._forecast.solving_seconds
        )
        self.work = Work([(len(images), None if self._columns is None else len(self._columns))], seconds, projected)

    def run(self, transform: Transform, client: Any) -> Outcome:
        x = transform(self._images)
        matrix = self._from_sweep(x, self._columns)  # which may choose another store
        store, noise = self._classifier.store, self._classifier.noise
        projected = projected_kernel_of(self._classifier, x)
        if projected and not projected.projection.tail:
            features = Spool(projected.features(x, store, client))
            predicted = cross_validated_on_features(features, self._targets, self.groups, self._folds, noise)
        else:
            if matrix is None:
                columns = None if self._columns is None else x[self._columns]
                matrix = (projected or self._kernel).matrix(x, columns, store, client)
            predicted = cross_validated_classes(matrix, self._targets, self.groups, self._folds, noise, self._bases)
        return Outcome(self.classes[predicted], accuracy(self._codes, predicted, self.groups.held), projected=projected)


class HeldOutTest(_Classification):
    def __init__(
        self,
        classifier: GPClassifier,
        data: Images,
        task: str | None,
        test: Loaded,
        swept_net: Network | None = None,
    ) -> None:
        super().__init__(classifier, data, task, swept_net)
        images = data.images
        self._test = test.data
        self._labelled = test.labelled
        rows, labels = test.labelled or (np.arange(len(test.data.images)), None)
        both = None if labels is None else np.r_[self._codes, as_classes(labels, self.classes)]
        self.is_known, self._test_groups = seen_before(images, test.data.images[rows], both)  # of those rows
        if data.groups is not None and test.data.groups is not None:
            names, sources = test.data.groups[rows].astype(str), test.data.sources[rows]
            is_its_own = np.char.endswith(sources.astype(str), names) & (sources.dtype.kind == "U")
            self.is_known |= np.isin(names, data.groups.astype(str)) & ~is_its_own
            self._test_groups = merged(self._test_groups, renumbered(names))
        if labels is None:
            self.obstacle = "they have no labels"
        elif reason := mismatch(labels, self.classes):
            self.obstacle = f"{reason}; they were taken from {test.label_origin}, so check that, or give `test_labels=`"
            warn(f"there will be no accuracy, as {self.obstacle}")
        inducing = self._inducing
        kernels = [(len(images), inducing), (len(test.data.images), inducing or len(images))]
        projected = forecast_of(classifier, images.shape[1:], len(images), len(test.data.images))
        self.work = Work(kernels, solving_seconds(len(images), inducing), projected)

    def run(self, transform: Transform, client: Any) -> Outcome:
        x = transform(self._images)
        classifier = self._classifier
        basis = basis_of(classifier, x)
        matrix = self._from_sweep(x, basis)
        if matrix is None and client is not None and classifier.store is not None:  # the fit then finds it finished
            projected = projected_kernel_of(classifier, x)
            if projected and not projected.projection.tail:
                projected.feature_store(classifier.store, x, client)
            else:
                (projected or self._kernel).store(classifier.store, x, None if basis is None else x[basis], client)
        fit_classifier(classifier, x, self._codes, self.groups, matrix)
        new = transform(self._test.images)
        strangeness = classifier.familiarity_.strangeness(new)
        probabilities = classifier.posterior_.probabilities(new_items(classifier, new), strangeness)
        predicted = probabilities.argmax(1)
        score = None
        if self._labelled and not self.obstacle:
            scored = scored_items(self.is_known)
            truth = as_classes(self._labelled.labels[scored], self.classes)
            score = accuracy(truth, predicted[self._labelled.rows[scored]], self._test_groups[scored])
        confidence = probabilities.max(1)
        return Outcome(
            self.classes[predicted], score, confidence, classifier.noise_, strangeness > 1, classifier.projected_
        )


def sweep_work(images: int, lengthscales: Sequence[float], sizes: Sequence[int] | None, folds: int) -> Work:
    """What `sweep` will do. It refuses first what that would."""
    folds = whole_number("folds", folds, least=2)
    sizes = sweep_sizes(sizes, images, folds)
    fits_per_subset = len(sweep_readouts(lengthscales)) * folds
    seconds = sum(fits_per_subset * (images // size) * decomposition_seconds(size - size // folds) for size in sizes)
    return Work([(sizes[-1], None)] * (images // sizes[-1]), seconds)
