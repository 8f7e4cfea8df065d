"""The lower confidence limit on W2^2 from the eigenvector witness (E), fitted on half the draws and scored on the rest.

Along an eigenvector of K with eigenvalue lambda, the norm over the m channels is sqrt(lambda) s chi_m with a random
scale s, and squared costs add over eigenvectors.
"""

import numpy as np
from scipy import stats
from scipy.interpolate import CubicSpline, make_interp_spline

from widelimit.width.bracket.sample import Sample

WITNESSES = 32  # the leading directions that are used
TAIL = 1e-15
SCALE_BINS = 256
KNOTS = 512
SPLINE_REACH = 4


def lower_limit(sample: Sample, miss: float) -> float:
    """It is too high with probability `miss`."""
    eigenvalues = sample.eigenvalues[-WITNESSES:]
    squares = np.maximum(np.einsum("sii->si", sample.covariances)[:, -WITNESSES:], 0) / eigenvalues
    half = len(squares) // 2
    chi = stats.chi(sample.outputs)
    nodes, weights = np.polynomial.legendre.leggauss(192)
    radii = chi.ppf(TAIL) + (nodes + 1) / 2 * (chi.isf(TAIL) - chi.ppf(TAIL))
    masses = weights * chi.pdf(radii)
    masses /= masses.sum()
    values = sum(
        eigenvalue * _dual_values(*_monotone_map(column[:half], chi), np.sqrt(column[half:]), radii, masses)
        for eigenvalue, column in zip(eigenvalues, squares.T)
    )
    return max(confidence_limit(np.asarray(values), 1 - miss), 0.0)


def confidence_limit(values: np.ndarray, miss: float) -> float:
    """The number that the true mean exceeds with probability `miss`, by Student's interval."""
    return float(values.mean() + stats.t.isf(miss, len(values) - 1) * values.std(ddof=1) / np.sqrt(len(values)))


def _monotone_map(squares: np.ndarray, chi: stats.rv_continuous) -> tuple[np.ndarray, np.ndarray]:
    """Knots of an increasing map onto [0, infinity) that carries s chi close to chi. Any such map is valid."""
    mean = squares.mean()
    if 0 < abs(mean - 1) < 2 * squares.std() / np.sqrt(len(squares)) and mean > 0:
        squares = squares / mean  # a shift that may be noise would only widen the interval
    bins = np.array_split(np.sort(squares), min(SCALE_BINS, len(squares)))
    scales = np.sqrt([max(each.mean(), 1e-200) for each in bins])
    shares = np.array([len(each) for each in bins]) / len(squares)
    r = np.linspace(0, chi.isf(TAIL) * max(scales[-1], 1e-3), KNOTS)[1:]
    below = chi.cdf(r[:, None] / scales) @ shares
    above = chi.sf(r[:, None] / scales) @ shares
    usable = np.minimum(below, above) > TAIL
    r = np.append(0, r[usable])
    y = np.append(0, np.where(below < 0.5, chi.ppf(below), chi.isf(above))[usable])
    y = np.maximum.accumulate(y) + 1e-12 * r
    return np.append(r, r[-1] + 1e6), np.append(y, y[-1] + 1e6)


def _dual_values(r: np.ndarray, y: np.ndarray, scales: np.ndarray, radii: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """E f(s chi) + E f^c(chi) for each s, where f' = 2 (r - R(r)) and R passes through the knots (r, y)."""
    f = make_interp_spline(r, 2 * (r - y), k=1).antiderivative()
    preimages = np.interp(radii, y, r)
    conjugate = ((preimages - radii) ** 2 - f(preimages)) @ masses
    if scales.max() > SPLINE_REACH * np.median(scales):  # an even grid would pass over most of the scales
        return np.concatenate([f(part[:, None] * radii) @ masses for part in np.array_split(scales, 32)]) + conjugate
    grid = np.linspace(scales.min(), scales.max() + 1e-9, 128)
    return CubicSpline(grid, f(grid[:, None] * radii) @ masses)(scales) + conjugate
