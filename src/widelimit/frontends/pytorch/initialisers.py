"""From a parameter's values to the law that they were drawn from. Each test is a heuristic."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from widelimit.errors import InputError

UNLIKELY = 1e-7  # the chance at which values no longer count as draws from a law
SURE = 5.5  # the same in standard errors
NEAR = 3  # standard errors, within which a mean square fits a scheme
UNEVEN = 2  # times the scatter that chance gives the scales of rows
FEWEST_FOR_SCHEME = 100  # values
QUANTILES = 8192  # that stand for a law
MOST_OFFSETS = 1024  # of a filter whose covariance is measured


class Variance(NamedTuple):
    value: float
    source: str  # "default", "measured", or a scheme's name
    relative_error: float = 0.0  # the standard error of a measured one


class Law(NamedTuple):
    """That of a parameter which is not normal."""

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
    if how == "default" or (how == "auto" and not is_constant and _fits_uniform(values, fan_in**-0.5)):
        return Variance(1 / (3 * fan_in), "default")
    mean_square = float(np.mean(values**2))
    if not math.isfinite(mean_square):
        raise InputError(f"{name} holds NaN or infinity")
    if not mean_square:
        return Variance(0.0, "zeros")
    if is_constant or abs(values.mean()) > SURE * math.sqrt(mean_square / values.size):
        raise InputError(f"{name} has the mean {values.mean():.3g}, and the limit needs draws that are centred on 0")
    error = math.sqrt(2 / values.size)
    fitting = {value: each for each, value in reversed(schemes.items()) if abs(mean_square / value - 1) < NEAR * error}
    if how == "auto" and len(fitting) == 1 and values.size >= FEWEST_FOR_SCHEME:
        return Variance(*fitting.popitem())
    return Variance(mean_square, "measured", error)


def _fits_uniform(values: np.ndarray, bound: float) -> bool:
    reach = np.abs(values).max() / bound
    if not 0 < reach < 1.01:  # which allows for rounding to 16 bits
        return False
    is_centred = abs(values.mean()) < SURE * bound / math.sqrt(3 * values.size)
    has_its_variance = abs(3 * np.mean(values**2) / bound**2 - 1) < SURE * math.sqrt(0.8 / values.size)
    return bool(min(reach / 0.99, 1) ** values.size > UNLIKELY and is_centred and has_its_variance)


def find_law(name: str, values: np.ndarray, variance: Variance) -> Law | None:
    """None, unless the values are PyTorch's default or clearly not normal."""
    shares = (np.arange(QUANTILES) + 0.5) / QUANTILES
    if variance.source == "default":
        return Law(name, "uniform", math.sqrt(3) * (2 * shares - 1))
    if values.size < FEWEST_FOR_SCHEME or not values.any():
        return None
    scaled = values.ravel() / math.sqrt(np.mean(values**2))
    is_flat = np.abs(scaled).max() < 2  # uniform values reach sqrt 3, and so many normal ones reach further
    is_heavy = np.mean(scaled**4) - 3 > 2 * SURE * math.sqrt(24 / values.size)  # twice, as its own tail is heavy
    if not is_flat and not is_heavy:
        return None
    mirrored = np.sort(np.concatenate([scaled, -scaled]))
    return Law(name, "uniform" if is_flat else "heavy-tailed", mirrored[(shares * len(mirrored)).astype(int)])


def irregularity(filters: np.ndarray) -> str | None:
    """What shows that the filters, (units, channels, offsets), are not independent draws from one law."""
    squares = np.mean(filters**2, axis=2)
    for name, groups in (("rows", squares), ("columns", squares.T)):
        count, size = groups.shape
        if count > 1 and size > 1 and (within := groups.var(1, ddof=1).mean()):  # an analysis of variance
            ratio = size * groups.mean(1).var(ddof=1) / within
            if ratio > UNEVEN and special.fdtrc(count - 1, count * (size - 1), ratio) < UNLIKELY**2:
                return f"its {name} differ in scale"
    if filters[0].size > 1 and np.abs(filters.sum((1, 2))).max() < 1e-4 * np.sqrt(squares.mean() * filters[0].size):
        return "each of its rows adds up to 0"
    return None


def filter_covariance(filters: np.ndarray) -> np.ndarray | None:
    """Of the columns of (filters, offsets), unless they look independent and alike."""
    count, offsets = filters.shape
    if not 1 < offsets <= MOST_OFFSETS or not filters.any():
        return None
    covariance = filters.T @ filters / count
    variances = covariance.diagonal()
    lower_tails = special.chdtr(count, count * variances / variances.mean())
    are_alike = np.minimum(lower_tails, 1 - lower_tails).min() > UNLIKELY / offsets
    limits = (SURE + 1) * np.sqrt(np.outer(variances, variances) / count)
    are_independent = (np.abs(np.triu(covariance, 1)) <= limits).all()
    return None if are_alike and are_independent else covariance
