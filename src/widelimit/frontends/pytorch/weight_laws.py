"""From a parameter's values, in one module or in many, to the law that they were drawn from.

Each test is a heuristic. In one module, values that are not normal only have their effect measured, so `find_law` may
suspect them early. `PooledDraws` refuses a last layer for it, and so needs far stronger evidence.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import scipy  # which loads scipy.stats, a slow import, only when it is used

from widelimit.errors import InputError

UNLIKELY = 1e-7  # the chance at which values no longer count as draws from a law
SURE = 5.5  # the same in standard errors
NEAR = 3  # standard errors, within which a mean square fits a scheme
UNEVEN = 2  # times the scatter that chance gives the scales of rows
FEWEST_FOR_SCHEME = 100  # values
QUANTILES = 8192  # that stand for a law
MOST_OFFSETS = 1024  # of a filter whose covariance is measured
MOST_COMPARED = 2**16  # values, in the search for correlations
ROW_START = 16  # values, by which rows are compared
POOLED_VALUES = 2**15  # that are kept for the test of their shape
FEWEST_POOLED = 64  # values, and modules


Pooled = Mapping[str, np.ndarray]  # each parameter's values in many modules, by its name


class Variance(NamedTuple):
    value: float
    source: str  # "default", "measured", or a scheme's name
    relative_error: float = 0.0  # the standard error of a measured one


class NonNormal(NamedTuple):
    """The law of a parameter which is not normal."""

    name: str  # the parameter's
    kind: str
    quantiles: np.ndarray  # at equal steps, for a variance of 1


def weight_schemes(fan_in: int, fan_out: int) -> dict[str, float]:
    return {
        "He": 2 / fan_in,
        "He, by fan-out": 2 / fan_out,
        "LeCun": 1 / fan_in,
        "Glorot": 2 / (fan_in + fan_out),
        "standard normal": 1.0,
    }


def find_variance(name: str, values: np.ndarray, fan_in: int, schemes: dict[str, float], how: str) -> Variance:
    """PyTorch's default, for a weight and for a bias, is uniform within 1 / sqrt(fan_in) of zero."""
    is_constant = values.size > 1 and values.min() == values.max()
    if how == "default" or (how == "auto" and fits_the_default(values, fan_in)):
        return Variance(1 / (3 * fan_in), "default")
    mean_square = float(np.mean(values**2))
    if not math.isfinite(mean_square):
        raise InputError(f"{name} holds NaN or infinity")
    if not mean_square:
        return Variance(0.0, "zeros")
    if is_constant or _is_off_centre(values, mean_square):
        raise InputError(f"{name} has the mean {values.mean():.3g}, and the limit needs draws that are centred on 0")
    error = math.sqrt(2 / values.size)
    fitting = {value: each for each, value in reversed(schemes.items()) if abs(mean_square / value - 1) < NEAR * error}
    if how == "auto" and len(fitting) == 1 and values.size >= FEWEST_FOR_SCHEME:
        return Variance(*fitting.popitem())
    return Variance(mean_square, "measured", error)


def fits_the_default(values: np.ndarray, fan_in: int) -> bool:
    return (values.size == 1 or values.min() < values.max()) and UniformTest().add(values * math.sqrt(fan_in)).fits


def looks_drawn(values: np.ndarray) -> bool:
    """Whether the values differ, and lie around 0."""
    return bool(values.min() < values.max()) and not _is_off_centre(values, float(values.var()))


def are_correlated(weights: np.ndarray) -> bool:
    """Whether the entries of one unit, which are those of `weights[i]`, go together at any distance."""
    rows = weights.reshape(len(weights), -1)
    rows = rows[: max(MOST_COMPARED // rows.shape[1], 1)]
    count = rows.shape[1]
    by_lag = [np.fft.irfft(np.abs(np.fft.rfft(each, 2 * count)) ** 2)[:, 1:count].sum(0) for each in (rows, rows**2)]
    return bool((by_lag[0] ** 2 > (SURE + 1) ** 2 * by_lag[1] + 1e-12 * np.sum(rows**2) ** 2).any())


def _is_off_centre(values: np.ndarray, variance: float) -> bool:
    return abs(values.mean()) > SURE * math.sqrt(variance / values.size)


def chi_square_tail(sums: np.ndarray, terms: int) -> float:
    """The smallest of the chances, on either side, of sums of so many squared standard normals."""
    return np.minimum(scipy.special.chdtr(terms, sums), scipy.special.chdtrc(terms, sums)).min()


class UniformTest:
    """Whether values, which may come a few at a time, are uniform between -1 and 1."""

    def __init__(self) -> None:
        self._count = 0
        self._sum = self._sum_of_squares = self._reach = 0.0

    def add(self, values: np.ndarray) -> Self:
        self._count += values.size
        self._sum += float(values.sum())
        self._sum_of_squares += float(np.sum(values**2))
        self._reach = float(np.maximum(self._reach, np.abs(values).max()))
        return self

    @property
    def fits(self) -> bool:
        count = self._count
        if not 0 < self._reach < 1.01:  # which allows for rounding to 16 bits
            return False
        is_centred = abs(self._sum) <= SURE * math.sqrt(count / 3)
        has_its_variance = abs(3 * self._sum_of_squares / count - 1) < SURE * math.sqrt(0.8 / count)
        return min(self._reach / 0.99, 1) ** count > UNLIKELY and is_centred and has_its_variance


def find_law(name: str, values: np.ndarray, variance: Variance) -> NonNormal | None:
    """None, unless the values are PyTorch's default or clearly not normal."""
    shares = (np.arange(QUANTILES) + 0.5) / QUANTILES
    if variance.source == "default":
        return NonNormal(name, "uniform", math.sqrt(3) * (2 * shares - 1))
    if values.size < FEWEST_FOR_SCHEME or not values.any():
        return None
    scaled = values.ravel() / math.sqrt(np.mean(values**2))
    is_flat = np.abs(scaled).max() < 2  # uniform values reach sqrt 3, and so many normal ones reach further
    is_heavy = np.mean(scaled**4) - 3 > 2 * SURE * math.sqrt(24 / values.size)  # twice, as its own tail is heavy
    if not is_flat and not is_heavy:
        return None
    mirrored = np.sort(np.concatenate([scaled, -scaled]))
    return NonNormal(name, "uniform" if is_flat else "heavy-tailed", mirrored[(shares * len(mirrored)).astype(int)])


def irregularity(filters: np.ndarray) -> str | None:
    """What shows that the filters, (units, channels, offsets), are not independent draws from one law."""
    squares = np.mean(filters**2, axis=2)
    if np.abs(filters.sum((1, 2))).max() < 1e-4 * np.sqrt(squares.mean() * filters[0].size) and is_varied(filters):
        return "each of its rows adds up to 0"
    if _repeats(np.abs(filters[..., filters.shape[2] // 2])):
        return "a part of it repeats another"
    for name, groups in (("rows", squares), ("columns", squares.T)):
        count, size = groups.shape
        if count > 1 and size > 1 and (within := groups.var(1, ddof=1).mean()):  # an analysis of variance
            ratio = size * groups.mean(1).var(ddof=1) / within
            if ratio > UNEVEN and scipy.special.fdtrc(count - 1, count * (size - 1), ratio) < UNLIKELY**2:
                return f"its {name} differ in scale"
    return None


def is_varied(values: np.ndarray) -> bool:
    """Whether they have too many sizes to agree or to cancel by chance, as signs do."""
    return len(np.unique(np.abs(values.flat[:MOST_COMPARED]))) > 3


def _repeats(sizes: np.ndarray) -> bool:
    """Whether a matrix is symmetric, or has equal halves, rows or columns."""
    for matrix in (sizes, sizes.T):
        first, second = np.array_split(matrix, 2)
        starts = matrix[:, :ROW_START]
        starts = starts[np.count_nonzero(np.diff(np.sort(starts)), axis=1) >= ROW_START // 2]
        if len(np.unique(starts, axis=0)) < len(starts) or (np.array_equal(first, second) and is_varied(first)):
            return True
    return np.array_equal(sizes, sizes.T) and is_varied(np.triu(sizes, 1))


def filter_covariance(filters: np.ndarray) -> np.ndarray | None:
    """Of the columns of (filters, offsets), unless they look independent and alike."""
    count, offsets = filters.shape
    if not 1 < offsets <= MOST_OFFSETS or not filters.any():
        return None
    covariance = filters.T @ filters / count
    variances = covariance.diagonal()
    are_alike = chi_square_tail(count * variances / variances.mean(), count) > UNLIKELY / offsets
    limits = (SURE + 1) * np.sqrt(np.outer(variances, variances) / count)
    are_independent = (np.abs(np.triu(covariance, 1)) <= limits).all() and not are_correlated(filters)
    return None if are_alike and are_independent else covariance


class PooledDraws:
    """One parameter of the last layer in many modules, whose entries must be independent normals."""

    def __init__(self) -> None:
        self._size = 1
        self._values: list[np.ndarray] = []
        self._means: list[float] = []  # of each module's entries
        self._mean_squares: list[float] = []

    def add(self, values: np.ndarray) -> None:
        self._size = values.size
        if len(self._values) * values.size < POOLED_VALUES:
            self._values.append(values.ravel()[:POOLED_VALUES])
        self._means.append(float(values.mean()))
        self._mean_squares.append(float(np.mean(values**2)))

    @property
    def variance(self) -> float:
        return float(np.mean(self._mean_squares))

    def check_gaussian(self, name: str, is_redrawn: bool) -> None:
        """One that `is_redrawn` from a normal law need only be random and centred."""
        if self.variance and len(set(self._means)) == 1:
            raise InputError(
                f"net: the module's last layer is not random, as {name} is the same in every module; make a "
                "new module at each call, draw that with nn.init.normal_ or set it to 0, and set no seed there"
            )
        if self.variance and (fault := self._fault(is_redrawn)):
            redrawing = "; or pass `readout='gaussian'`, to redraw it with the same variance" * ("kurtosis" in fault)
            raise InputError(
                f"net: the module's last layer is not Gaussian, as {name} {fault}; draw it anew in each module "
                f"with nn.init.normal_, or set it to 0{redrawing}"
            )

    def _fault(self, is_redrawn: bool) -> str | None:
        values = np.concatenate(self._values) / math.sqrt(self.variance)
        modules = len(self._means)
        if len(values) >= FEWEST_POOLED and _is_off_centre(values, 1):
            return "is not centred on 0"
        if is_redrawn:
            return None
        if len(values) >= FEWEST_POOLED and scipy.stats.normaltest(values).pvalue < UNLIKELY**2:
            return f"has a kurtosis of {np.mean(values**4):.2f} (3 if normal, and 1.8 for PyTorch's uniform default)"
        if modules >= FEWEST_POOLED and self._size > 1:
            sums = self._size * np.sum(np.square(self._means)) / self.variance  # a chi-square
            norms = self._size * np.array(self._mean_squares) / self.variance
            spread = math.log(norms.var() / (2 * self._size) + 1e-300) / math.sqrt((2 + 12 / self._size) / modules)
            if chi_square_tail(sums, modules) < UNLIKELY or abs(spread) > 1.5 * SURE:
                return "has entries that depend on each other, as correlated or orthogonal ones do"
        return None
