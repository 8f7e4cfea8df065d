"""The exact law of a dense ReLU chain on one input, as outside truth for the bracket.

With weight_var 2, each hidden layer multiplies the variance by 2 chi2(B) / width, where B ~ Binomial(width, 1/2) units
are active. The logarithms add, so the law of their sum is a convolution; with B = 0 the output is 0.
"""

import functools

import numpy as np
from scipy import special, stats

import widelimit as wl

STEP = 0.04  # between logarithms of the variance
FAINTEST = -120  # a smaller logarithm counts as an output of 0


def chain(depth):
    return wl.Network(wl.Dense(), *[wl.ReLU(), wl.Dense(weight_var=2)] * depth)


@functools.cache
def exact_distance(depth, width):
    """W2 from the standard normal: its square is 2 - 2 times the integral of pdf(ppf(F(z))) over z."""
    logs = STEP * np.arange(round(FAINTEST / STEP), round(-FAINTEST / STEP) + 1)
    active = np.arange(1, width + 1)[:, None]
    squares = width / 2 * np.exp(logs)
    one_layer = STEP * stats.binom.pmf(active, width, 0.5).T @ (stats.chi2.pdf(squares, active) * squares)
    masses = one_layer = one_layer.ravel()
    for _ in range(depth - 1):
        masses = np.convolve(masses, one_layer, "same")  # an FFT's rounding would pass for a tail
    log_z = np.arange(-30, 30, 0.05)
    tails = special.ndtr(-np.exp(log_z[:, None] - logs / 2)) @ masses
    overlap = 2 * 0.05 * (stats.norm.pdf(special.ndtri(tails)) * np.exp(log_z)).sum()
    return float(np.sqrt(2 - 2 * overlap))
