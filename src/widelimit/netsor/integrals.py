"""Gaussian expectations that have no closed form: quadrature for up to two arguments, quasi-Monte Carlo for more."""

import functools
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
TAIL_SHARE = 1e-6
SPIKE_SHARE = 0.08
BATCH = 8
PANELS = 32  # one argument is cheap, so its rule is fine enough to notice a narrow feature


class Integrator:
    """One rule of each kind, or without `nodes` only sampling. `method` is the least exact that it has had to use."""

    def __init__(self, nodes: int | None, samples: int, seed: int) -> None:
        self._nodes = nodes
        self._samples = samples
        self._seed = seed
        self._points = dict[int, np.ndarray]()
        self.method = CLOSED_FORM

    @np.errstate(all="ignore")
    def expectations(self, function: Callable, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
        """E function(*z) for z ~ N(means[i], covariances[i]), for each i."""
        count, arity = means.shape
        sampled = arity > 2 or self._nodes is None
        self.method = max(self.method, SAMPLED if sampled else QUADRATURE)
        if sampled:
            points = self._normal_points(arity)
            return np.array([function(*(m[:, None] + _root(c) @ points)).mean() for m, c in zip(means, covariances)])
        rule = self._one_argument if arity == 1 else self._two_arguments
        parts = [rule(function, means[at : at + BATCH], covariances[at : at + BATCH]) for at in range(0, count, BATCH)]
        return np.concatenate([np.zeros(0), *parts])

    def _one_argument(self, function: Callable, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
        mean = means[:, 0]
        deviation = np.sqrt(np.maximum(covariances[:, 0, 0], 0))
        z, weights = self._cut_rule(-mean / deviation, panels=PANELS)
        return (function(mean[:, None] + deviation[:, None] * z) * weights).sum(-1)

    def _two_arguments(self, function: Callable, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
        """Over a, and over b given a. Rules are cut where a, b or the mean of b given a is zero: kinks lie there."""
        mean_a, mean_b = means.T
        deviation = np.sqrt(np.maximum(covariances[:, 0, 0], 0))
        slope = np.where(deviation > 0, covariances[:, 0, 1] / deviation, 0)
        rest = np.sqrt(np.maximum(covariances[:, 1, 1] - slope**2, 0))[:, None]
        z, outer = self._cut_rule(-mean_a / deviation, -mean_b / slope)
        a = mean_a[:, None] + deviation[:, None] * z
        centre = mean_b[:, None] + slope[:, None] * z
        w, inner = self._cut_rule(-centre / rest)
        b = centre[..., None] + rest[..., None] * w
        return ((function(np.broadcast_to(a[..., None], b.shape), b) * inner).sum(-1) * outer).sum(-1)

    def _cut_rule(self, *cuts: np.ndarray, panels: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Nodes and weights for a standard normal, by Gauss-Legendre between the cuts."""
        # A cut far out in the tail would leave nearly all the mass to one piece, so it moves to the middle.
        inside = [np.where(np.abs(cut) < RADIUS - 4, cut, 0) for cut in cuts]
        edges = np.sort(np.stack(np.broadcast_arrays(-RADIUS, *inside, RADIUS), -1), -1)[..., None]
        lengths = np.diff(edges, axis=-2)
        fractions, shares = _legendre(self._nodes, panels)
        z = edges[..., :-1, :] + lengths * fractions
        weights = lengths * shares * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
        return z.reshape(*z.shape[:-2], -1), weights.reshape(*z.shape[:-2], -1)

    def _normal_points(self, arity: int) -> np.ndarray:
        if arity not in self._points:
            samples = self._samples * (PANELS if arity == 1 else 1)
            uniform = qmc.Sobol(arity, rng=self._seed, bits=52).random_base2((samples - 1).bit_length())
            self._points[arity] = ndtri(np.clip(uniform, 2.0**-53, None)).T.copy()
        return self._points[arity]


@functools.cache
def _legendre(nodes: int, panels: int) -> tuple[np.ndarray, np.ndarray]:
    """A composite rule on [0, 1]."""
    points, weights = np.polynomial.legendre.leggauss(nodes)
    return np.add.outer(np.arange(panels), (points + 1) / 2).ravel() / panels, np.tile(weights, panels) / (2 * panels)


def _root(covariance: np.ndarray) -> np.ndarray:
    """Square, with the largest direction first, where Sobol's points are best."""
    root = matrix_root(covariance)[:, ::-1]
    return np.pad(root, ((0, 0), (0, len(root) - root.shape[1])))


@np.errstate(all="ignore")
def check_integrable(what: str, function: Callable, power: int, mean: np.ndarray, covariance: np.ndarray) -> None:
    """Refuse if E |function|^power diverges, as far as its values along a few lines can show."""
    rng = np.random.default_rng(0)
    arity = len(mean)
    directions = np.ones((1, 1)) if arity == 1 else np.concatenate([np.eye(arity), rng.normal(size=(16, arity))])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    aside = rng.normal(size=directions.shape) / 4
    aside -= directions * (aside * directions).sum(1, keepdims=True)

    def along_lines(t: np.ndarray) -> np.ndarray:
        z = aside[:, :, None] + directions[:, :, None] * t[..., None, :]
        return function(*(mean[:, None] + _root(covariance) @ z).swapaxes(0, 1))

    t, step = np.linspace(-FARTHEST, FARTHEST, 8192, retstep=True)
    values = along_lines(t)
    if np.isnan(values[:, np.abs(t) < RADIUS]).any():
        raise InputError(f"{what} is undefined, as the function gives NaN on part of its Gaussian's range")
    logs = power * np.log(np.abs(np.nan_to_num(values, posinf=np.inf, neginf=np.inf))) - t**2 / 2
    if (peak := logs.max()) == -np.inf:
        return
    mass = np.exp(logs - peak)
    if peak == np.inf or mass[:, np.abs(t) > RADIUS - 1].sum() > TAIL_SHARE * mass.sum():
        raise InputError(
            f"{what} diverges, or rests on values beyond {RADIUS - 1:.0f} standard deviations; the function must be "
            "controlled (Definition B.2), so tame it or reduce the variance"
        )
    # A pole, unlike a narrow bump, keeps rising under a closer look.
    closer = along_lines(t[mass.argmax(1), None] + np.linspace(-step, step, 512))
    rising = np.abs(closer).max(1) > 8 * np.abs(values[np.arange(len(values)), mass.argmax(1)])
    if np.mean(rising & (mass.max(1) > SPIKE_SHARE * mass.sum(1))) > 0.5:
        raise InputError(f"{what} diverges at a pole of the function, which must be controlled (Definition B.2)")
