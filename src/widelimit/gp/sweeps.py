"""Sweeps over the readout's lengthscale."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from widelimit.errors import InputError, lengths, real_number, whole_number
from widelimit.gp.copies import found_groups
from widelimit.gp.cross_validation import accuracy_at_best_noise
from widelimit.gp.folds import fixed_order, split_into_folds, stratified_order
from widelimit.gp.solvers.spectrum import require_room
from widelimit.gp.targets import centred_one_hot, checked_classes
from widelimit.kernels.exact import ExactKernel
from widelimit.kernels.task import one_kind
from widelimit.model.correlations import Correlation, Independent, Matern, MeanPool
from widelimit.model.images import checked_images
from widelimit.model.network import Network
from widelimit.support.disk import PathLike, local_path
from widelimit.support.progress import progress_counter, showing

LENGTHSCALES = tuple(np.logspace(-1, 4.5, 23).tolist())  # stores hash these, to the last bit
SMALLEST_DEFAULT_SIZE = 40


@dataclass(frozen=True)
class Score:
    """The accuracy of one readout at one data size, as a mean over disjoint subsets.

    Attributes:
        size: The images in one subset.
        readout: The last layer's correlation.
        accuracy: The mean over the subsets.
        standard_error: That mean's, or None for a single subset.
        subsets: How many there were.
    """

    size: int
    readout: Correlation
    accuracy: float
    standard_error: float | None
    subsets: int


@dataclass(frozen=True, repr=False)
class Sweep:
    """Each accuracy is at the best noise on the same folds, as in the paper, and so is slightly optimistic.

    Attributes:
        scores: A `Score` for each size and readout.
        copies: How many of the images were found to be copies of others.
    """

    scores: tuple[Score, ...]
    copies: int = 0

    def __repr__(self) -> str:
        best = self.best(self.sizes[-1])
        return f"Sweep(sizes={self.sizes}, best={best.readout!r}, accuracy={best.accuracy:.3f})"

    @property
    def sizes(self) -> list[int]:
        """The numbers of images, in rising order."""
        return sorted({score.size for score in self.scores})

    def at(self, size: int) -> list[Score]:
        """The scores at one size, from the independent readout through the lengthscales to mean pooling.

        Args:
            size: One of `sizes`.

        >>> import widelimit as wl
        >>> import numpy as np
        >>> x = np.random.default_rng(0).random((8, 1, 4, 4))
        >>> result = wl.sweep(wl.preset("digits"), x, [0, 1] * 4, lengthscales=[2])
        >>> [score.readout for score in result.at(8)]
        [Independent(), Matern(2.0), MeanPool()]
        """
        if size not in self.sizes:
            raise InputError(f"size: the sweep has the sizes {self.sizes}, not {size}")
        return [score for score in self.scores if score.size == size]

    def best(self, size: int) -> Score:
        """The highest score at one size.

        Args:
            size: One of `sizes`.

        >>> import widelimit as wl
        >>> import numpy as np
        >>> x = np.random.default_rng(0).random((8, 1, 4, 4))
        >>> result = wl.sweep(wl.preset("digits"), x, [0, 1] * 4, lengthscales=[2])
        >>> result.best(8) in result.at(8)
        True
        """
        return max(self.at(size), key=lambda score: score.accuracy)


def sweep(
    net: Network,
    x: Any,
    y: Any,
    *,
    groups: Any = None,
    lengthscales: Sequence[float] = LENGTHSCALES,
    sizes: Sequence[int] | None = None,
    folds: int = 4,
    shuffle: bool = True,
    task: str | None = None,
    kind: str = "nngp",
    dtype: Any = None,
    threads: int | None = None,
    invariance: str | None = None,
    store: PathLike | None = None,
    client: Any = None,
    progress: bool | None = None,
) -> Sweep:
    """Cross-validated accuracy of the independent, Matérn-3/2 and mean-pooled readouts, from one pass of the network.

    Args:
        net: A network that ends in a `Dense` whose input has positions.
        x: Images, `(n, channels, *spatial)`.
        y: Their labels, `(n,)`.
        groups: A name or a number for each image, such as its patient.
        lengthscales: Of the Matérn readouts. The default `LENGTHSCALES` are 23, from 0.1 to about 30,000.
        sizes: Numbers of images. By default all, a half, a quarter and an eighth.
        folds: For cross-validation. Copies of an image share one, as do the members of a group.
        shuffle: Whether subsets and folds follow a fixed shuffle, or the images' own order.
        task: "classification" takes labels for classes although they look like numbers to predict.
        kind: "nngp" or "ntk".
        dtype: "float64", the default, or "float32".
        threads: By default, all cores.
        invariance: "flip" treats an image and its mirror image alike.
        store: A folder that keeps the kernels, so that the sweep resumes.
        client: A `distributed.Client` to compute them. It needs a `store`.
        progress: True shows it, and False hides it. By default, long work shows it in a terminal or a notebook.

    Returns:
        A `Sweep`.

    >>> from sklearn.datasets import load_digits
    >>> import widelimit as wl
    >>> digits = load_digits(n_class=2)
    >>> result = wl.sweep(wl.preset("digits"), digits.images[:80, None] / 16, digits.target[:80], lengthscales=[1, 3])
    >>> result.sizes, result.best(80).accuracy
    ([40, 80], 1.0)
    """
    x = checked_images("x", x)
    y = checked_classes(y, len(x), task)
    folds = whole_number("folds", folds, least=2)
    if client is not None and store is None:
        raise InputError("client: a cluster's tiles go to a store; give `store=` too")
    sizes = sweep_sizes(sizes, len(x), folds)
    readouts = sweep_readouts(lengthscales)
    _, targets = centred_one_hot(y)
    classes = targets.argmax(1)
    found = found_groups(x, classes, True, groups, threads)
    kernel = ExactKernel(net, one_kind(kind), dtype, "auto", threads, invariance, readouts, predicts=True)
    kernel.checked_task(x, None)

    accuracies: dict[tuple[int, Correlation], list[float]] = {(size, each): [] for size in sizes for each in readouts}
    # One kernel for each block of the largest size serves all the subsets within it.
    for index, block in enumerate(_disjoint(sweep_order(classes, shuffle), sizes[-1])):
        subsets = [subset for size in sizes for subset in _disjoint(np.arange(len(block)), size)]
        with showing(progress):
            grams = kernel.matrix(x[block], None, None if store is None else block_store(store, index), client)
            advance = progress_counter("cross-validation", len(readouts) * sum(len(subset) ** 3 for subset in subsets))
        for subset in subsets:
            images = block[subset]
            splits = split_into_folds(classes[images], found.held[images], folds, shuffle=False)
            for readout, gram in zip(readouts, np.moveaxis(grams, -1, 0)):
                accuracy = accuracy_at_best_noise(gram[np.ix_(subset, subset)], targets[images], splits)
                accuracies[len(subset), readout].append(accuracy)
                advance(len(subset) ** 3)
    scores = tuple(_score(size, readout, np.array(each)) for (size, readout), each in accuracies.items())
    return Sweep(scores, found.copies)


def sweep_order(classes: np.ndarray, shuffle: bool) -> np.ndarray:
    order = fixed_order(len(classes), shuffle)
    return order[stratified_order(classes[order])]


def block_store(store: PathLike, index: int) -> Path:
    return local_path(store) / f"{index}.zarr"


def sweep_readouts(lengthscales: Sequence[float]) -> list[Correlation]:
    materns = {Matern(real_number("lengthscales", each, above=0)) for each in np.ravel(lengthscales).tolist()}
    return [Independent(), *sorted(materns, key=lambda each: each.lengthscale), MeanPool()]


def sweep_sizes(sizes: Sequence[int] | None, images: int, folds: int) -> list[int]:
    """Checked, and in rising order."""
    if folds > images:
        raise InputError(f"folds: {images:,} images are too few for {folds:,} folds; use fewer folds or more images")
    if sizes is None:
        sizes = [images, *(images // parts for parts in (2, 4, 8) if images // parts >= SMALLEST_DEFAULT_SIZE)]
    sizes = sorted({whole_number("sizes", size, folds, images) for size in lengths("sizes", sizes)})
    if not sizes:
        raise InputError("sizes: expected at least one number of images")
    require_room(sizes[-1])
    return sizes


def _disjoint(indices: np.ndarray, size: int) -> np.ndarray:
    return indices[: len(indices) // size * size].reshape(-1, size)


def _score(size: int, readout: Correlation, accuracies: np.ndarray) -> Score:
    error = float(accuracies.std(ddof=1) / np.sqrt(len(accuracies))) if len(accuracies) > 1 else None
    return Score(size, readout, float(accuracies.mean()), error, len(accuracies))
