"""Whether a new item is like the training ones, by a rule that is calibrated on those. It is heuristic.

An item is *described* by its columns, or if it has positions, by its texture and by a thumbnail. It is unfamiliar if a
description lies far from every training item's, or if one value lies far outside their range. What is far is judged by
training items that are held out in turn.

The posterior variance would not do: it is small for a blank frame, and needs factors of n x n.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.fft

from widelimit.gp.copies import originals_of
from widelimit.gp.groups import renumbered
from widelimit.gp.views import CHUNK_VALUES, shortened, thumbnails
from widelimit.support.threads import slices

FEWEST_ITEMS = 10  # below it, nothing can be called unusual
MOST_ITEMS = 2000  # of the training ones, that a new one is compared with
FOLDS = 10
NEIGHBOURS_SHARE = 0.005  # of those, that must be near; so a stray one makes nothing familiar
MARKED_SHARES = (0.005, 0.001)  # of familiar items, by each measure of the first description and of the second
MOST_MARKED = 0.012  # of held-out training items, by each measure
TAIL_SHARE = 0.1  # beyond this quantile, a measure is taken to fall off exponentially
LEAST_EXCESS = 1.0  # beyond a value's range, in its standard deviations
SHRINKAGE = 0.05  # of correlations, so that a direction without variance does not decide alone
MOST_COLUMNS = 256
FEWEST_PIXELS = 48
THUMBNAIL_POSITIONS = 64
FAINTEST = 1e-3  # of a column's typical value, which its logarithm does not go below
FLAT = 0.001  # of an image's deviation; a smaller difference counts as none
FADING_WIDTH = 0.5  # of the strangeness above 1; familiar items that are marked mostly lie within it


class Described(NamedTuple):
    """Some training items."""

    descriptions: list[np.ndarray]  # each (items, values)
    groups: np.ndarray  # that are held out whole


class Familiarity:
    """`describe` gives the training items, and is called only once a new item is judged."""

    def __init__(self, describe: Callable[[], Described]) -> None:
        self._describe = describe

    @functools.cached_property
    def training(self) -> Described:
        return self._describe()

    @np.errstate(all="ignore")
    def strangeness(self, x: np.ndarray) -> np.ndarray:
        """For each item, its largest measure over that measure's limit. Above 1, it is unfamiliar."""
        if not self._judges:
            return np.zeros(len(x))
        parts = (_descriptions(x[part]) for part in slices(len(x), CHUNK_VALUES // max(x[0].size, MOST_ITEMS) + 1))
        shares = [np.hstack([judge.shares(each) for judge, each in zip(self._judges, part)]) for part in parts]
        return np.nan_to_num(np.concatenate(shares), nan=np.inf).max(1)

    @np.errstate(all="ignore")
    def strangest_column(self, rows: np.ndarray) -> int | None:
        """The column in which most of these rows lie far outside the training range, if there is just one."""
        if not self._judges or rows.ndim > 2 or rows.shape[1] > MOST_COLUMNS:
            return None
        columns = np.flatnonzero(np.median(self._judges[0].reference.excesses(rows.astype(float)), axis=0) > 0)
        return int(columns[0]) if len(columns) == 1 else None

    @functools.cached_property
    def _judges(self) -> list["_Judge"]:
        descriptions, groups = self.training
        if not groups.any() or len(np.unique(descriptions[0], axis=0)) < FEWEST_ITEMS:
            return []
        first, *others = (
            _Judge.calibrated(values.astype(float), groups % FOLDS, share)
            for values, share in zip(descriptions, MARKED_SHARES)
        )
        # One pixel of a thumbnail that is usually blank means nothing, so only the first judges single values.
        return [first, *(each._replace(limits=each.limits * [1, np.inf]) for each in others)]


@np.errstate(all="ignore")
def described(x: np.ndarray, groups: np.ndarray | None) -> Described:
    """Without `groups`, it looks for copies."""
    if not len(x):
        return Described([], np.zeros(0, int))
    rows = sampled_rows(len(x))
    groups = originals_of(x[rows]) if groups is None else renumbered(groups[rows])
    parts = [_descriptions(x[rows[part]]) for part in slices(len(rows), CHUNK_VALUES // x[0].size + 1)]
    return Described([np.concatenate(values) for values in zip(*parts)], groups)


def sampled_rows(count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:MOST_ITEMS])


def faded(probabilities: np.ndarray, strangeness: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Toward the classes' `shares`, for unfamiliar items, but only as far as the likeliest class stays so."""
    best = probabilities.argmax(1)[:, None]
    lead = np.take_along_axis(probabilities, best, 1) - probabilities
    deficit = np.maximum(shares - shares[best], 0)
    least = np.divide(deficit, deficit + lead, out=np.zeros_like(lead), where=deficit > 0).max(1)
    trust = np.exp(-(((np.clip(strangeness, 1, 100) - 1) / FADING_WIDTH) ** 2) / 2)
    trust = np.maximum(trust, least + 1e-3 * (1 - least))[:, None]
    return np.where(strangeness[:, None] > 1, trust * probabilities + (1 - trust) * shares, probabilities)


class _Reference:
    """Some training items' descriptions. Amounts go by their logarithms, since other units multiply them."""

    def __init__(self, values: np.ndarray) -> None:
        self._is_logged = np.array([_is_amount(column) for column in values.T])
        self._has_zeros = (values == 0).any(0)
        self._typical = np.median(values, axis=0)
        values = self._transformed(values)
        self._ends = values.min(0), values.max(0)
        self._centre = np.median(values, axis=0)
        # Outliers must not widen the scale, and a column that seldom changes must not get none.
        deviations = np.clip(values, *np.quantile(values, [0.02, 0.98], axis=0)).std(0)
        usual = np.median(deviations[deviations > 0]) if deviations.any() else 1.0
        seldom_changes = np.mean(values == self._centre, axis=0) > 0.5
        self._deviations = np.where(
            seldom_changes | (deviations == 0), np.maximum(np.ptp(values, axis=0), usual), deviations
        )
        standard = (values - self._centre) / self._deviations
        variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(np.clip(standard, -5, 5).T, bias=True)))
        shrinkage = SHRINKAGE + values.shape[1] / len(values)
        self._whitening = directions / np.sqrt(np.maximum(variances, 0) + shrinkage)
        self._white = standard @ self._whitening

    def measures(self, values: np.ndarray) -> np.ndarray:
        """(n, 2): the Mahalanobis distance to the nearest few items, and the largest excess."""
        white = (self._transformed(values) - self._centre) / self._deviations @ self._whitening
        rank = min(1 + int(NEIGHBOURS_SHARE * len(self._white)), len(self._white) - 1)
        nearest = np.partition((self._white**2).sum(1) - 2 * white @ self._white.T, rank)[:, rank] + (white**2).sum(1)
        return np.column_stack([np.sqrt(np.maximum(nearest, 0)), self.excesses(values).max(1)])

    def excesses(self, values: np.ndarray) -> np.ndarray:
        """How far each value lies outside its column's range, in standard deviations."""
        values = self._transformed(values)
        return np.abs(values - np.clip(values, *self._ends)) / self._deviations

    def _transformed(self, values: np.ndarray) -> np.ndarray:
        known = np.where((values == 0) & self._has_zeros, self._typical, values)  # a few zeros stand for "missing"
        return np.where(self._is_logged, np.log(np.maximum(known, FAINTEST * self._typical)), values)


class _Judge(NamedTuple):
    reference: _Reference
    limits: np.ndarray  # of its measures

    @classmethod
    def calibrated(cls, values: np.ndarray, folds: np.ndarray, share: float) -> "_Judge":
        held_out = [_Reference(values[folds != fold]).measures(values[folds == fold]) for fold in np.unique(folds)]
        limits = [_limit(measure, share) for measure in np.concatenate(held_out).T]
        return cls(_Reference(values), np.maximum(limits, LEAST_EXCESS))

    def shares(self, values: np.ndarray) -> np.ndarray:
        return self.reference.measures(values) / self.limits


def _is_amount(column: np.ndarray) -> bool:
    """It is positive but for a few zeros, and not merely by luck, with a thin tail that runs toward 0."""
    positive = column[column > 0]
    if column.min() < 0 or len(positive) <= 0.9 * len(column):
        return False
    least, low, middle, high = np.quantile(positive, [0, 0.1, 0.5, 0.9])
    return bool(column.min() == 0 or low < 3 * least or high - middle > 1.5 * (middle - low))


def _limit(measure: np.ndarray, share: float) -> float:
    """What that `share` of new items would pass. A small set has no such quantile, so its tail is extended."""
    count = max(round(TAIL_SHARE * len(measure)), min(10, len(measure) // 2))
    start, *tail = np.sort(measure)[-count - 1 :]
    excesses = np.subtract(tail, start)
    length = np.minimum(excesses, 5 * np.median(excesses)).mean()  # so that a stray training item has little say
    extended = start + length * count * ((count / (len(measure) + 1) / share) ** (1 / count) - 1)
    return max(extended, np.quantile(measure, 1 - MOST_MARKED, method="lower"))


def _descriptions(x: np.ndarray) -> list[np.ndarray]:
    x = x.astype(float)
    if math.prod(x.shape[2:]) == 1:
        rows = x.reshape(len(x), -1)
        are_pixels = rows.shape[1] >= FEWEST_PIXELS  # or samples; if they are not, a texture does no harm
        return [shortened(rows, MOST_COLUMNS), *([_texture(rows[:, None])] if are_pixels else [])]
    small = thumbnails(x, THUMBNAIL_POSITIONS).reshape(len(x), -1)
    return [shortened(_texture(x), MOST_COLUMNS), shortened(small - small.mean(1, keepdims=True), MOST_COLUMNS)]


def _texture(x: np.ndarray) -> np.ndarray:
    """Each channel's mean and deviation; and of the channels' mean, how skewed, rough and patchy it is."""
    positions = tuple(range(2, x.ndim))
    grey = x.mean(1)
    values = (grey - grey.mean(tuple(range(1, grey.ndim)), keepdims=True)).reshape(len(x), -1)
    deviations = values.std(1, keepdims=True)
    units = np.where(deviations > 0, deviations, 1)
    steps = np.hstack([np.diff(grey, axis=axis).reshape(len(x), -1) for axis in range(1, grey.ndim)]) / units
    squares = scipy.fft.dctn(grey, axes=range(1, grey.ndim), norm="ortho").reshape(len(x), -1) ** 2
    octaves = np.frexp(np.indices(grey.shape[1:]).max(0).ravel())[1]
    by_octave = np.sqrt(squares @ (octaves[:, None] == np.arange(1, octaves.max() + 1))) / units
    colourfulness = x.std(1).reshape(len(x), -1).mean(1, keepdims=True) / units
    skew = ((values / units) ** 3).mean(1, keepdims=True)
    roughness = (steps**2).mean(1, keepdims=True) - 2
    # Means of the smallest steps, since a quantile leaps where about that share of a picture is flat.
    means_so_far = np.sort(np.abs(steps)).cumsum(1) / np.arange(1, steps.shape[1] + 1)
    patches = means_so_far[:, (steps.shape[1] * np.array([0.5, 0.7, 0.9])).astype(int)]
    shares = FLAT + np.hstack([colourfulness, patches])
    return np.hstack([x.mean(positions), x.std(positions), by_octave, skew, roughness, shares])
