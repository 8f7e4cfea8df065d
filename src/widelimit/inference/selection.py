"""Cross-validation on a Gram matrix, and sweeps over the readout's lengthscale."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from widelimit.disk import PathLike, local_path
from widelimit.errors import InputError, lengths, whole_number
from widelimit.gram.kernel import readout_kernels
from widelimit.inference.classifier import centred_one_hot
from widelimit.inference.copies import copy_groups, renumbered
from widelimit.inference.folds import Fold, fixed_order, split_into_folds, stratified_order
from widelimit.inference.spectrum import Spectrum, require_room
from widelimit.labels import refuse_regression
from widelimit.model.correlations import Correlation, Independent, Matern, MeanPool
from widelimit.model.images import checked_images
from widelimit.model.network import Network
from widelimit.runtime import progress_counter

LENGTHSCALES = tuple(np.logspace(-1, 4.5, 23).tolist())
SMALLEST_DEFAULT_SIZE = 40


@dataclass(frozen=True)
class Score:
    """The accuracy of one readout at one data size, as a mean over disjoint subsets."""

    size: int
    readout: Correlation
    accuracy: float
    standard_error: float | None  # None for a single subset
    subsets: int


@dataclass(frozen=True)
class Sweep:
    """Each accuracy is at the best noise on the same folds, as in the paper, and so is slightly optimistic."""

    scores: tuple[Score, ...]

    @property
    def sizes(self) -> list[int]:
        return sorted({score.size for score in self.scores})

    def at(self, size: int) -> list[Score]:
        """From the independent readout, through the lengthscales, to mean pooling."""
        if size not in self.sizes:
            raise InputError(f"size: the sweep has the sizes {self.sizes}, not {size}")
        return [score for score in self.scores if score.size == size]

    def best(self, size: int) -> Score:
        return max(self.at(size), key=lambda score: score.accuracy)


def sweep(
    net: Network,
    x: Any,
    y: Any,
    *,
    lengthscales: Sequence[float] = LENGTHSCALES,
    sizes: Sequence[int] | None = None,
    folds: int = 4,
    shuffle: bool = True,
    kind: str = "nngp",
    dtype: Any = None,
    threads: int | None = None,
    store: PathLike | None = None,
    client: Any = None,
) -> Sweep:
    """Cross-validated accuracy of the independent, Matérn-3/2 and mean-pooled readouts, from one pass of the network.

    `sizes` defaults to all the images, half, a quarter and an eighth. Subsets and folds follow a fixed shuffle, or
    without `shuffle` the images' own order; copies of an image share a fold.
    `store` is a folder that keeps the kernels, so that the sweep resumes;
    with it, a `distributed.Client` may compute them.
    """
    x, y, folds = checked_images("x", x), np.asarray(y), whole_number("folds", folds, least=2)
    if y.shape != (len(x),):
        raise InputError(f"y: expected one label for each of the {len(x)} images, got shape {y.shape}")
    if client is not None and store is None:
        raise InputError("client: a cluster's tiles go to a store; give store= too")
    sizes = sweep_sizes(sizes, len(x), folds)
    readouts = [
        Independent(),
        *sorted(set(map(Matern, np.ravel(lengthscales).tolist())), key=lambda each: each.lengthscale),
        MeanPool(),
    ]
    options: dict[str, Any] = {"readouts": readouts, "kind": kind, "dtype": dtype, "threads": threads}
    refuse_regression(y)
    targets = centred_one_hot(y)[1]
    groups = copy_groups(x)
    accuracies = {size: list[list[float]]() for size in sizes}
    order = fixed_order(len(x), shuffle)
    for index, block in enumerate(_disjoint(order[stratified_order(targets[order].argmax(1))], sizes[-1])):
        if store is None:
            grams = readout_kernels(net, x[block], **options)
        else:
            from widelimit.gram.resume import store_gram

            grams = np.asarray(store_gram(local_path(store) / f"{index}.zarr", net, x[block], client=client, **options))
        subsets = [subset for size in sizes for subset in _disjoint(np.arange(len(block)), size)]
        advance = progress_counter("cross-validation", len(readouts) * sum(len(subset) ** 3 for subset in subsets))
        for subset in subsets:
            accuracies[len(subset)].append(row := [])
            images = block[subset]
            splits = split_into_folds(targets[images].argmax(1), groups[images], folds, shuffle=False)
            for gram in np.moveaxis(grams, -1, 0):
                row.append(accuracy_at_best_noise(gram[np.ix_(subset, subset)], targets[images], splits))
                advance(len(subset) ** 3)
    by_readout = ((size, *each) for size in sizes for each in zip(readouts, np.transpose(accuracies[size])))
    return Sweep(tuple(_score(*each) for each in by_readout))


def sweep_sizes(sizes: Sequence[int] | None, images: int, folds: int) -> list[int]:
    """Checked, and in rising order."""
    if sizes is None:
        sizes = [images, *(images // parts for parts in (2, 4, 8) if images // parts >= SMALLEST_DEFAULT_SIZE)]
    sizes = sorted({whole_number("sizes", size, folds, images) for size in lengths("sizes", sizes)})
    if not sizes:
        raise InputError("sizes: expected at least one number of images")
    require_room(sizes[-1])
    return sizes


def accuracy_at_best_noise(gram: np.ndarray, targets: np.ndarray, folds: Sequence[Fold]) -> float:
    correct = np.zeros(1, int)
    for train, test in folds:
        scores = Spectrum(gram[np.ix_(train, train)]).predictions(gram[np.ix_(test, train)], targets[train])
        correct = correct + [(each.argmax(1) == targets[test].argmax(1)).sum() for each in scores]
    return float(correct.max() / len(targets))


def cross_validated_labels(
    gram: np.ndarray, labels: np.ndarray, groups: np.ndarray, folds: Sequence[Fold], noise: float | None
) -> np.ndarray:
    """Each image's label as predicted from the other folds, which alone choose the noise."""
    classes, targets = centred_one_hot(labels)
    if single := sum(len(np.unique(groups[members])) == 1 for members in targets.T > 0):
        warnings.warn(f"{single} class(es) have a single image, which cross-validation cannot get right", stacklevel=2)
    predicted = np.empty(len(labels), int)
    for train, test in folds:
        spectrum = Spectrum(gram[np.ix_(train, train)])
        if noise is None:
            ridge = spectrum.noise_by_leave_one_out(targets[train], renumbered(groups[train]))
        else:
            ridge = max(noise, spectrum.least_noise)
        predicted[test] = (gram[np.ix_(test, train)] @ spectrum.solve(targets[train], ridge)).argmax(1)
    return classes[predicted]


def _disjoint(indices: np.ndarray, size: int) -> np.ndarray:
    return indices[: len(indices) // size * size].reshape(-1, size)


def _score(size: int, readout: Correlation, accuracies: np.ndarray) -> Score:
    error = float(accuracies.std(ddof=1) / np.sqrt(len(accuracies))) if len(accuracies) > 1 else None
    return Score(size, readout, float(accuracies.mean()), error, len(accuracies))
