"""The exact posterior of a linear network with one output and one or two hidden layers, as outside truth.

Its function is the Gaussian process's times sqrt(s), where s has a factor chi2(width) / width for each hidden layer.
So the posterior is one integral over s.
"""

import numpy as np
from scipy import special, stats

import widelimit as wl

SCALES = np.exp(np.linspace(-6, 6, 6001))


def network(hidden):
    return wl.Network(*[wl.Dense()] * (hidden + 1))


def exact_moments(x, y, x_new, *, hidden, width, noise, output_scale):
    """The predictive means and variances, with the arguments of `prediction_gap`."""
    if hidden == 1:
        log_prior = stats.chi2.logpdf(width * SCALES, width) + np.log(SCALES)
    else:  # a product of two has a Bessel function for its density
        roots = width * np.sqrt(SCALES)
        log_prior = width / 2 * np.log(SCALES) + np.log(special.k0e(roots)) - roots
    left, values, right = np.linalg.svd(x / np.sqrt(x.shape[1]), full_matrices=False)
    targets = left.T @ y / np.sqrt(output_scale)
    cross = x_new / np.sqrt(x.shape[1]) @ right.T * values
    scales = SCALES[:, None]
    spectra = scales * values**2 + noise * np.mean(x**2)
    weights = special.softmax(log_prior - (targets**2 / spectra + np.log(spectra)).sum(1) / 2)
    means = scales * (targets / spectra) @ cross.T
    variances = scales * np.mean(x_new**2, 1) - scales**2 / spectra @ (cross**2).T
    mean = weights @ means
    return np.sqrt(output_scale) * mean, output_scale * weights @ (variances + (means - mean) ** 2)
