"""Regression with calibrated error bars."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import validate_data

from widelimit.errors import InputError, whole_number
from widelimit.fitting import all_or_nothing
from widelimit.inference.base import IMAGE_CHECKS, GaussianProcess
from widelimit.inference.copies import observations
from widelimit.inference.spectrum import require_room
from widelimit.model.arrays import matrix_root
from widelimit.runtime import random_generator


class GPRegressor(MultiOutputMixin, RegressorMixin, GaussianProcess):
    """Exact Gaussian-process regression with the kernel of an infinitely wide network.

    The prior of each target is N(0, output_scale_ * (K + noise_ * mean(diag K) * Id)). The output scale, and `noise`
    if it is None, maximise the marginal likelihood; both count a repeated row once. The other
    options are those of `GPClassifier`.

    Fitted: `noise_`, `jitter_`, `output_scale_` and `log_marginal_likelihood_`.
    """

    _learnt = (*GaussianProcess._learnt, "flat_targets_")

    def fit(self, X: Any, y: Any) -> Self:
        with all_or_nothing(self) as draft:
            draft._fit(X, y)
        return self

    def _fit(self, X: Any, y: Any) -> None:
        X, y = validate_data(self, X, y, multi_output=True, y_numeric=True, **IMAGE_CHECKS)
        self.flat_targets_ = y.ndim == 1
        targets = y.reshape(len(y), -1).astype(float)
        if not targets.any(0).all():
            warnings.warn(
                "y: a target is 0 for every image, which says nothing of its scale, so the prior's stays", stacklevel=3
            )
        self._solver, sample = self._take_images(X)
        rows, spectrum = sample.rows, sample.spectrum
        distinct = observations(sample.groups, targets[rows])
        if has_repeats := len(distinct) < len(rows):
            rows, spectrum = rows[distinct], spectrum.restricted(distinct)
        noise = spectrum.noise_by_likelihood(targets[rows]) if self.noise is None else self.noise
        self._solve(self._solver, sample, targets, noise)
        with np.errstate(all="ignore"):
            if has_repeats:
                scales = spectrum.output_scales(targets[rows], self._ridge)
            else:
                scales = (targets * self.weights_).mean(0)
        self._set_output_scale(self._solver, targets, scales)

    def predict(self, X: Any, return_std: bool = False, return_cov: bool = False, *, include_noise: bool = True) -> Any:
        """The posterior mean, and on request the standard deviation or the covariance.

        They describe a new observation; with `include_noise=False`, the function behind it.
        """
        x = self._new_images(X)
        if return_std and return_cov:
            raise InputError("return_std and return_cov: ask for only one of them")
        if not (return_std or return_cov):
            return self._shaped(self._means(x))
        mean, spread = self._covariance(x, include_noise) if return_cov else self._variance(x, include_noise)
        spread = spread[..., None] * self.output_scale_
        return self._shaped(mean), self._shaped(spread if return_cov else np.sqrt(spread))

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = 0, *, include_noise: bool = True) -> np.ndarray:
        """Joint draws from the posterior: shape (n, n_samples), or (n, targets, n_samples)."""
        mean, covariance = self._covariance(self._new_images(X), include_noise)
        root = matrix_root(covariance)
        size = (root.shape[1], mean.shape[1], whole_number("n_samples", n_samples))
        deviations = np.tensordot(root, random_generator(random_state).standard_normal(size), 1)
        draws = mean[:, :, None] + np.sqrt(self.output_scale_)[:, None] * deviations
        return draws[:, 0] if self.flat_targets_ else draws

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        return values[..., 0] if self.flat_targets_ else values

    def _fitted_solver(self) -> Any:
        """A saved estimator leaves out its n x n factorisation, and makes it again when error bars are wanted."""
        if not hasattr(self, "_solver"):
            self._solver = self._new_solver()
        return self._solver

    def _variance(self, x: np.ndarray, include_noise: bool) -> tuple[np.ndarray, np.ndarray]:
        solver, means, explained = self._fitted_solver(), [], []
        for cross in self._cross_kernels(x):
            means.append(cross @ self.weights_)
            explained.append(np.einsum("ij,ij->j", *solver.explained(cross.T, self._ridge)))
        variance = np.maximum(self._diagonal(x) - np.concatenate(explained), 0)
        return np.concatenate(means), variance + include_noise * self._ridge * solver.unit

    def _covariance(self, x: np.ndarray, include_noise: bool) -> tuple[np.ndarray, np.ndarray]:
        require_room(len(x))
        solver, cross = self._fitted_solver(), self._kernel(x, self.X_train_)
        left, right = solver.explained(cross.T, self._ridge)
        covariance = self._kernel(x) - left.T @ right
        covariance = (covariance + covariance.T) / 2
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0) + include_noise * self._ridge * solver.unit)
        return cross @ self.weights_, covariance
