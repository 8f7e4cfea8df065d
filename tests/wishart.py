"""The exact distance of two linear layers on orthogonal inputs, as outside truth for many outputs.

Given the readout, the outputs are independent with the variance chi2(width) / width. So both laws are spherical, and
the best transport matches their norms in order.
"""

import numpy as np
from scipy import special, stats

import widelimit as wl

LINEAR = wl.Network(wl.Dense(), wl.Dense())


def orthogonal(size):
    """Inputs whose kernel is the identity."""
    return np.sqrt(size) * np.eye(size)


def exact_distance(size, width):
    def rule(freedom, count):
        """Values of a chi-square, and their masses."""
        ends = stats.chi2.ppf(1e-16, freedom), stats.chi2.isf(1e-16, freedom)
        values = np.geomspace(*ends, count)
        masses = stats.chi2.pdf(values, freedom) * values
        return values, masses / masses.sum()

    squares, _ = rule(size, 2)
    scales, shares = rule(width, 200)
    scales = scales / width
    norms = np.geomspace(squares[0] * scales[0], squares[-1] * scales[-1], 600)
    ratios = norms[:, None] / scales
    below, above = special.chdtr(size, ratios) @ shares, special.chdtrc(size, ratios) @ shares
    density = (stats.chi2.pdf(ratios, size) * ratios) @ shares
    images = np.where(below < 0.5, stats.chi2.ppf(below, size), stats.chi2.isf(np.maximum(above, 1e-300), size))
    return float(np.sqrt((np.sqrt(norms) - np.sqrt(images)) ** 2 @ density / density.sum()))
