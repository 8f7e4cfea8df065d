"""Gaussian expectations that have no closed form: quadrature for up to two arguments, quasi-Monte Carlo for more."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from widelimit.errors import InputError
from widelimit.model.arrays import matrix_root

CLOSED_FORM, QUADRATURE, SAMPLED = range(3)
RADIUS = 12.0  # in standard deviations
FARTHEST = 36.0  # beyond it the Gaussian density underflows
TAIL_SHARE, SPIKE_SHARE = 1e-6, 0.08
BATCH = 8


class Integrator:
    """One rule of each kind. `method` is the least exact that it has had to use."""

    def __init__(self, nodes: int, samples: int, seed: int) -> None:
        points, weights = np.polynomial.legendre.leggauss(nodes)
        self._fractions, self._weights = (points + 1) / 2, weights / 2
        self._samples, self._seed, self._points = samples, seed, dict[int, np.ndarray]()
        self.method = CLOSED_FORM

    @np.errstate(all="ignore")
    def expectations(self, function: Callable, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
        """E function(*z) for z ~ N(means[i], covariances[i]), for each i."""
        count, arity = means.shape
        self.method = max(self.method, QUADRATURE if arity <= 2 else SAMPLED)
        if arity > 2:
            points = self._normal_points(arity)
            return np.array([function(*(m[:, None] + _root(c) @ points)).mean() for m, c in zip(means, covariances)])
        rule = self._one_argument if arity == 1 else self._two_arguments
        parts = [rule(function, means[at : at + BATCH], covariances[at : at + BATCH]) for at in range(0, count, BATCH)]
        return np.concatenate([np.zeros(0), *parts])

    def _one_argument(self, function: Callable, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
        mean, deviation = means[:, 0], np.sqrt(np.maximum(covariances[:, 0, 0], 0))
        z, weights = self._cut_rule(-mean / deviation)
        return (function(mean[:, None] + deviation[:, None] * z) * weights).sum(-1)

    def _two_arguments(self, function: Callable, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
        """Over a, and over b given a. Rules are cut where a, b or the mean of b given a is zero: kinks lie there."""
        (mean_a, mean_b), deviation = means.T, np.sqrt(np.maximum(covariances[:, 0, 0], 0))
        slope = np.where(deviation > 0, covariances[:, 0, 1] / deviation, 0)
        rest = np.sqrt(np.maximum(covariances[:, 1, 1] - slope**2, 0))[:, None]
        z, outer = self._cut_rule(-mean_a / deviation, -mean_b / slope)
        a, centre = mean_a[:, None] + deviation[:, None] * z, mean_b[:, None] + slope[:, None] * z
        w, inner = self._cut_rule(-centre / rest)
        b = centre[..., None] + rest[..., None] * w
        return ((function(np.broadcast_to(a[..., None], b.shape), b) * inner).sum(-1) * outer).sum(-1)

    def _cut_rule(self, *cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Nodes and weights for a standard normal, by Gauss-Legendre between the cuts."""
        # A cut far out in the tail would leave nearly all the mass to one piece, so it moves to the middle.
        inside = [np.where(np.abs(cut) < RADIUS - 4, cut, 0) for cut in cuts]
        edges = np.sort(np.stack(np.broadcast_arrays(-RADIUS, *inside, RADIUS), -1), -1)[..., None]
        lengths = np.diff(edges, axis=-2)
        z = edges[..., :-1, :] + lengths * self._fractions
        weights = lengths * self._weights * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
        return z.reshape(*z.shape[:-2], -1), weights.reshape(*z.shape[:-2], -1)

    def _normal_points(self, arity: int) -> np.ndarray:
        if arity not in self._points:
            uniform = qmc.Sobol(arity, rng=self._seed, bits=52).random_base2(max(self._samples - 1, 1).bit_length())
            self._points[arity] = ndtri(np.clip(uniform, 2.0**-53, None)).T.copy()
        return self._points[arity]


def _root(covariance: np.ndarray) -> np.ndarray:
    """Square, with the largest direction first, where Sobol's points are best."""
    root = matrix_root(covariance)[:, ::-1]
    return np.pad(root, ((0, 0), (0, len(root) - root.shape[1])))


@np.errstate(all="ignore")
def check_integrable(what: str, function: Callable, power: int, mean: np.ndarray, covariance: np.ndarray) -> None:
    """Refuse if E |function|^power diverges, as far as its values along a few lines can show."""
    rng, arity = np.random.default_rng(0), len(mean)
    directions = np.ones((1, 1)) if arity == 1 else np.concatenate([np.eye(arity), rng.normal(size=(16, arity))])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    aside = rng.normal(size=directions.shape) / 4
    aside -= directions * (aside * directions).sum(1, keepdims=True)
    t = np.linspace(-FARTHEST, FARTHEST, 8192)
    z = aside[:, :, None] + directions[:, :, None] * t
    values = function(*(mean[:, None] + _root(covariance) @ z).swapaxes(0, 1))
    if np.isnan(values[:, np.abs(t) < RADIUS]).any():
        raise InputError(f"{what} is undefined, as the function gives NaN on part of its Gaussian's range")
    logs = power * np.log(np.abs(np.nan_to_num(values, posinf=np.inf, neginf=np.inf))) - t**2 / 2
    if (peak := logs.max()) == -np.inf:
        return
    mass = np.exp(logs - peak)
    if peak == np.inf or mass[:, np.abs(t) > RADIUS - 1].sum() > TAIL_SHARE * mass.sum():
        raise InputError(
            f"{what} diverges, or rests on values beyond {RADIUS - 1:.0f} standard deviations; the function must be "
            "controlled (Definition B.2), so tame it or lower the variance"
        )
    if np.median(np.nan_to_num(mass.max(1) / mass.sum(1))) > SPIKE_SHARE:
        raise InputError(f"{what} diverges at a pole of the function, which must be controlled (Definition B.2)")
