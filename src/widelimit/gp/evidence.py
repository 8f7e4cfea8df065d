"""The marginal likelihood of targets, and the noise and output scales at which it is highest."""

from collections.abc import Callable

import numpy as np
import scipy.optimize

from widelimit.gp.solvers.decomposition import Decomposition

Scales = Callable[[float], np.ndarray]  # each target's output scale, at a noise


class HeldOutEvidence:
    """Stands in for `Evidence` where items come in groups, whose members the likelihood would take for independent.

    The noise is the one that predicts new groups best, and the scales are those that give their errors' size.
    """

    def __init__(
        self, spectrum: Decomposition, targets: np.ndarray, constant: np.ndarray | None, groups: np.ndarray
    ) -> None:
        self._spectrum = spectrum
        self._targets = targets
        self._constant = constant
        self._groups = groups

    def likeliest_scales(self, noise: float) -> np.ndarray:
        errors, variances = self._spectrum.held_out(self._targets, np.array([noise]), self._groups, self._constant)
        return (errors[:, 0] ** 2 / variances).mean(0) / self._spectrum.unit

    def likeliest_noise(self, scales_at: Scales | None = None, grid: np.ndarray | None = None) -> float:
        """The errors depend on neither argument."""
        sizes = np.sqrt((self._targets**2).mean(0))
        targets = self._targets / np.where(sizes > 0, sizes, 1)
        return self._spectrum.noise_by_held_out(targets, self._groups, np.ones(len(targets)), self._constant)


class Evidence:
    """Each column of targets is N(intercept * constant, scale * (K + noise * unit)), and the columns are independent.

    Without the column `constant` there is no intercept. With it, the intercept has a flat prior, which takes one degree
    of freedom (Rasmussen and Williams, "Gaussian Processes for Machine Learning", equation 2.45).
    """

    def __init__(self, spectrum: Decomposition, targets: np.ndarray, constant: np.ndarray | None = None) -> None:
        self._spectrum = spectrum
        self._sizes = np.where(targets.any(0), np.abs(targets).max(0), 1.0)  # so that squares stay in range
        self._values, self._targets = spectrum.rotated(targets / self._sizes)
        self._constant = None if constant is None else spectrum.rotated(constant[:, None]).coordinates
        self._freedom = spectrum.count - (constant is not None)

    def likeliest_scales(self, noise: float) -> np.ndarray:
        return self._misfits(noise) / max(self._freedom, 1) / self._spectrum.unit * self._sizes * self._sizes

    def log_likelihood(self, noise: float, scales: np.ndarray | None = None) -> float:
        """By default, at the likeliest scales."""
        misfits = self._misfits(noise)
        if scales is None:
            variances = misfits / self._freedom
        else:
            variances = scales / self._sizes / self._sizes * self._spectrum.unit
        volume = self._spectrum.log_determinant(noise)
        if self._constant is not None:
            volume += np.log((self._constant[:, 0] ** 2 / (self._values + noise)).sum())
        normalisers = self._freedom * (np.log(2 * np.pi * variances) + 2 * np.log(self._sizes))
        return float(-(misfits / variances + normalisers + volume).sum() / 2)

    def likeliest_noise(self, scales_at: Scales | None = None, grid: np.ndarray | None = None) -> float:
        """With the scales that go with each noise, by default the likeliest. It lies within the grid's range."""
        logs = np.log(np.unique(self._spectrum.noise_grid() if grid is None else grid))

        def loss(log_noise: float) -> float:
            noise = np.exp(log_noise)
            return -self.log_likelihood(noise, scales_at(noise) if scales_at else None)

        best = int(np.argmin([loss(value) for value in logs]))
        bounds = logs[max(best - 1, 0)], logs[min(best + 1, len(logs) - 1)]
        return float(np.exp(scipy.optimize.minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-8}).x))

    def _misfits(self, noise: float) -> np.ndarray:
        """y^T (K / unit + noise)^-1 y for each target, less its intercept."""
        deviations = np.sqrt(self._values[:, None] + noise)
        whitened = self._targets / deviations
        if self._constant is not None:
            constant = self._constant / deviations
            whitened = whitened - constant * (constant * whitened).sum(0) / (constant**2).sum()
        return (whitened**2).sum(0)
