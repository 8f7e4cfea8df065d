"""Regression with calibrated error bars."""

from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import validate_data

from widelimit.disk import PathLike
from widelimit.errors import InputError, real_number, warn, whole_number
from widelimit.fitting import all_or_nothing
from widelimit.inference.base import IMAGE_CHECKS, GaussianProcess
from widelimit.inference.copies import observations
from widelimit.inference.solvers.base import Solver
from widelimit.inference.solvers.spectrum import require_room
from widelimit.model.arrays import matrix_root
from widelimit.model.network import Network
from widelimit.runtime import random_generator


class GPRegressor(MultiOutputMixin, RegressorMixin, GaussianProcess):
    """Exact Gaussian-process regression with the kernel of an infinitely wide network.

    The prior of each target is `N(0, output_scale_ * (K + noise_ * mean(diag K) * Id))`. It follows scikit-learn's
    conventions.

    Args:
        net: A network whose output has no positions, as after `Dense`.
        noise: A variance, relative to the mean of the kernel's diagonal. By default it maximises the marginal
            likelihood, in which a repeated row counts once.
        output_scale: A factor of the kernel and the noise, for all targets. By default each has its likeliest one.
        kind: "nngp" or "ntk".
        input_shape: `(channels, *spatial)`, to read flat rows as images, as pipelines give them.
        dtype: Of the kernel: "float64", the default, or "float32". The solve is always in float64.
        threads: By default, all cores.
        store: A folder that keeps the training kernel, so that the work resumes.
        memory: Bytes for the solver, by default half of the machine's. Past it, the store is solved iteratively.

    Attributes:
        noise_: The noise that was given or chosen.
        jitter_: What had to be added to it for a singular kernel.
        output_scale_: The scale that was given or chosen, for each target, `(targets,)`.
        log_marginal_likelihood_: Of the targets, or None after an iterative solve.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> net = wl.Network(wl.Dense(bias_var=1.0), wl.Erf(), wl.Dense())
    >>> x = np.linspace(-2, 2, 20)[:, None]
    >>> wl.GPRegressor(net, noise=1e-6).fit(x, np.sin(x[:, 0])).predict([[1.0]]).round(2)
    array([0.84])
    """

    _learnt = (*GaussianProcess._learnt, "flat_targets_")

    def __init__(
        self,
        net: Network,
        *,
        noise: float | None = None,
        output_scale: float | None = None,
        kind: str = "nngp",
        input_shape: tuple[int, ...] | None = None,
        dtype: Any = None,
        threads: int | None = None,
        store: PathLike | None = None,
        memory: float | None = None,
    ) -> None:
        super().__init__(
            net,
            noise=noise,
            kind=kind,
            input_shape=input_shape,
            dtype=dtype,
            threads=threads,
            store=store,
            memory=memory,
        )
        self.output_scale = output_scale

    def fit(self, X: Any, y: Any) -> Self:
        """Condition on images and their targets. If that is refused or interrupted, the estimator stays as it was.

        Args:
            X: Images, `(n, channels, *spatial)`, or rows of features.
            y: The targets, `(n,)` or `(n, targets)`.

        >>> import widelimit as wl
        >>> model = wl.GPRegressor(wl.Network(wl.Dense()), noise=0.01).fit([[1], [2], [3]], [2.1, 3.9, 6.0])
        >>> model.noise_
        0.01
        """
        with all_or_nothing(self) as draft:
            draft._fit(X, y)
        return self

    def _fit(self, X: Any, y: Any) -> None:
        X, y = validate_data(self, X, y, multi_output=True, y_numeric=True, **IMAGE_CHECKS)
        self.flat_targets_ = y.ndim == 1
        targets = y.reshape(len(y), -1).astype(float)
        scale = None if self.output_scale is None else real_number("output_scale", self.output_scale, above=0)
        if scale is None and not targets.any(0).all():
            warn("y: a target is 0 for every image, which says nothing of its scale, so the prior's stays")
        self._solver, sample = self._take_images(X)
        rows = sample.rows
        spectrum = sample.spectrum
        distinct = observations(sample.groups, targets[rows])
        if has_repeats := len(distinct) < len(rows):
            rows = rows[distinct]
            spectrum = spectrum.restricted(distinct)
        noise = spectrum.noise_by_likelihood(targets[rows], scale) if self.noise is None else self.noise
        self._solve(self._solver, sample, targets, noise)
        with np.errstate(all="ignore"):
            if scale is not None:
                scales = np.full(targets.shape[1], scale)
            elif has_repeats:
                scales = spectrum.output_scales(targets[rows], self._ridge)
            else:
                scales = (targets * self.weights_).mean(0)
        self._set_output_scale(self._solver, targets, scales, is_fixed=scale is not None)

    def predict(self, X: Any, return_std: bool = False, return_cov: bool = False, *, include_noise: bool = True) -> Any:
        """The posterior mean, and on request the standard deviation or the covariance.

        Args:
            X: Images, `(n, channels, *spatial)`, or rows of features.
            return_std: Also give the standard deviation.
            return_cov: Also give the covariance.
            include_noise: Whether those describe a new observation, or the function behind it.

        Returns:
            The mean `(n,)`, alone or with the deviation `(n,)` or the covariance `(n, n)`. If `y` had several
            targets, each has a last axis for them.

        >>> import widelimit as wl
        >>> model = wl.GPRegressor(wl.Network(wl.Dense()), noise=0.01).fit([[1], [2], [3]], [2.1, 3.9, 6.0])
        >>> mean, deviation = model.predict([[4]], return_std=True)
        >>> mean.round(1), deviation.round(1)
        (array([7.9]), array([0.4]))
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
        """Joint draws from the posterior.

        Args:
            X: Images, `(n, channels, *spatial)`, or rows of features.
            n_samples: How many.
            random_state: A whole number or a NumPy `Generator`.
            include_noise: Whether they are new observations, or values of the function behind them.

        Returns:
            An array `(n, n_samples)`, or `(n, targets, n_samples)`.

        >>> import widelimit as wl
        >>> model = wl.GPRegressor(wl.Network(wl.Dense()), noise=0.01).fit([[1], [2], [3]], [2.1, 3.9, 6.0])
        >>> model.sample_y([[4], [5]], n_samples=100).shape
        (2, 100)
        """
        mean, covariance = self._covariance(self._new_images(X), include_noise)
        root = matrix_root(covariance)
        size = (root.shape[1], mean.shape[1], whole_number("n_samples", n_samples))
        deviations = np.tensordot(root, random_generator(random_state).standard_normal(size), 1)
        draws = mean[:, :, None] + np.sqrt(self.output_scale_)[:, None] * deviations
        return draws[:, 0] if self.flat_targets_ else draws

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        return values[..., 0] if self.flat_targets_ else values

    def _fitted_solver(self) -> Solver:
        """A saved estimator leaves out its n x n factorisation, and makes it again when error bars are wanted."""
        if not hasattr(self, "_solver"):
            self._solver = self._new_solver()
        return self._solver

    def _variance(self, x: np.ndarray, include_noise: bool) -> tuple[np.ndarray, np.ndarray]:
        solver = self._fitted_solver()
        means = []
        reductions = []
        for cross in self._cross_kernels(x):
            means.append(cross @ self.weights_)
            reductions.append(np.einsum("ij,ij->j", *solver.inverse_form(cross.T, self._ridge)))
        variance = np.maximum(self._kernel.diagonal(x) - np.concatenate(reductions), 0)
        if include_noise:
            variance += self._ridge * solver.unit
        return np.concatenate(means), variance

    def _covariance(self, x: np.ndarray, include_noise: bool) -> tuple[np.ndarray, np.ndarray]:
        require_room(len(x))
        solver = self._fitted_solver()
        cross = self._kernel.cross(x, self.X_train_)
        left, right = solver.inverse_form(cross.T, self._ridge)
        covariance = self._kernel.gram(x) - left.T @ right
        covariance = (covariance + covariance.T) / 2
        variance = np.maximum(covariance.diagonal(), 0)
        if include_noise:
            variance += self._ridge * solver.unit
        np.fill_diagonal(covariance, variance)
        return cross @ self.weights_, covariance
