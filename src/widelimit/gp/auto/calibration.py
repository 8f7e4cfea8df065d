"""From a classifier's scores to probabilities that hold for rare classes too, or that weigh the classes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
import scipy.special

from widelimit.data.labels import as_classes
from widelimit.errors import InputError, one_of, real_number, shown
from widelimit.gp.posteriors.classes import LOG_TEMPERATURES, ClassPosterior

BALANCED = "balanced"


class Calibration(NamedTuple):
    """The probabilities are softmax(scores / temperature + offsets)."""

    temperature: float
    offsets: np.ndarray  # of each class
    shares: np.ndarray  # of the classes, among the items for which they hold

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return scipy.special.softmax(scores / self.temperature + self.offsets, axis=1)

    def weighted(self, weights: np.ndarray) -> "Calibration":
        """By Bayes's rule, for classes that are so many times as common.

        The likeliest class then has the least expected cost, if a mistake costs the weight of its true class.
        """
        shares = self.shares * weights
        return Calibration(self.temperature, self.offsets + np.log(weights), shares / shares.sum())


def class_weights(class_weight: Any, classes: np.ndarray | None, y: np.ndarray) -> np.ndarray | None:
    """One for each class, from the user's argument. `y` holds the class numbers."""
    if class_weight is None:
        return None
    if classes is None:
        raise InputError("class_weight: a regression has no classes; leave it out, or give `task='classification'`")
    if not isinstance(class_weight, Mapping):
        one_of("class_weight", class_weight, [BALANCED])
        return 1 / np.bincount(y)
    weights = np.ones(len(classes))
    for label, weight in class_weight.items():
        if (place := as_classes(np.array([str(label)]), classes)[0]) < 0:
            raise InputError(f"class_weight: {shown(label)} is no class; name some of {shown(classes.tolist())}")
        weights[place] = real_number(f"class_weight[{shown(label)}]", weight, above=0)
    return weights


def own_calibration(posterior: ClassPosterior) -> Calibration:
    """That of a plain classifier, and of the files that hold no other."""
    classes = posterior.weights.shape[1]
    shares = np.full(classes, 1 / classes) if posterior.shares is None else posterior.shares
    return Calibration(posterior.temperature, np.zeros(classes), shares)


def calibrated(posterior: ClassPosterior, y: np.ndarray, originals: int) -> Calibration:
    """Fitted to the held-out scores, whose classes are `y`. They are as much evidence as `originals` items.

    A temperature alone cannot give both the classes' shares and their separation. Weak scores stay near the shares, so
    a fitted fraction of those is taken off first. Further offsets have a normal prior that is as wide as the logarithms
    of the shares are spread. So classes of one size get neither.
    """
    counts = np.bincount(y)
    shares = counts / len(y)
    if not np.ptp(counts):
        return own_calibration(posterior)
    width = np.log(shares).std()
    size = np.abs(posterior.held_out).max() or 1.0
    scores = posterior.held_out / size
    # As in Platt scaling, one imagined error keeps a perfect record from giving certainty.
    truth = ((y[:, None] == np.arange(len(counts))) * originals + 1 / len(counts)) / (originals + 1)
    centres = (shares - shares.mean()) / size
    weight = originals / len(y)

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        temperature, fraction, steps = np.exp(point[0]), point[1], point[2:]
        scaled = (scores - fraction * centres) / temperature
        logs = scipy.special.log_softmax(scaled + width * steps, axis=1)
        slopes = weight * (np.exp(logs) - truth)
        by_class = slopes.sum(0)
        gradient = np.r_[-np.vdot(slopes, scaled), -by_class @ centres / temperature, width * by_class + steps]
        return steps @ steps / 2 - weight * np.vdot(truth, logs), gradient

    start = np.r_[-1.0, 0.5, np.zeros(len(counts))]
    bounds = [LOG_TEMPERATURES, (0, 1)] + [(None, None)] * len(counts)
    best = scipy.optimize.minimize(loss, start, jac=True, bounds=bounds, options={"ftol": 1e-7}).x
    temperature = np.exp(best[0])
    return Calibration(float(size * temperature), width * best[2:] - best[1] * centres / temperature, shares)
