"""Both of the library's questions, on scikit-learn's handwritten digits."""

from typing import Any, NamedTuple

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from widelimit.convergence.gap import wasserstein_gap
from widelimit.inference.classifier import centred_one_hot
from widelimit.inference.copies import found_groups
from widelimit.inference.sweeps import sweep_readouts
from widelimit.inference.validation import MatrixClassifier
from widelimit.model.correlations import Correlation, Independent, Matern, MeanPool
from widelimit.model.presets import preset
from widelimit.workflows.distances import with_bounds

LENGTHSCALES = (0.3, 0.5, 1, 2, 3, 5, 10, 30, 100)
CORRELATED = Matern(2)
COMPARED = (Independent(), CORRELATED, MeanPool())
WIDTHS = (16, 64, 256)
TRAINING_IMAGES = 500


class Demo(NamedTuple):
    accuracies: dict[Correlation, float]  # by readout
    test_images: int
    distances: list[dict[str, Any]]  # with the correlated readout, by width


def run_demo() -> Demo:
    digits = load_digits()
    x, x_test, y, y_test = train_test_split(
        digits.images[:, None] / 16, digits.target, train_size=TRAINING_IMAGES, stratify=digits.target, random_state=0
    )
    net = preset("digits")
    readouts = sweep_readouts(LENGTHSCALES)
    classifier = MatrixClassifier(net)
    kernel = classifier.kernel_for(x.shape[1:], readouts)
    grams = kernel.gram(x)
    crosses = kernel.cross(x_test, x)
    classes, targets = centred_one_hot(y)
    groups = found_groups(x, y, True)
    accuracies = {}
    for index, readout in enumerate(readouts):
        predicted = classifier.fit_matrix(grams[..., index], targets, groups).predict_matrix(crosses[..., index])
        accuracies[readout] = float((classes[predicted] == y_test).mean())

    correlated = net.with_readout(CORRELATED)
    gaps = {width: wasserstein_gap(correlated, x[:1], width=width, seed=0, draws=4096) for width in WIDTHS}
    return Demo(accuracies, len(x_test), with_bounds(correlated, x[:1], gaps, outputs=1))
