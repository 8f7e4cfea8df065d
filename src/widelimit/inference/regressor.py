"""Regression with calibrated error bars."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from widelimit.disk import PathLike
from widelimit.errors import InputError, true_or_false, warn, whole_number
from widelimit.fitting import all_or_nothing
from widelimit.inference.archive import REGRESSION_PARTS
from widelimit.inference.base import GaussianProcess
from widelimit.inference.copies import found_groups, observations
from widelimit.inference.draws import gaussian_draws, prior_draws
from widelimit.inference.noise import NoiseModel, Observed, by_noise, needs_intercept
from widelimit.inference.solvers.base import Factors, Solver
from widelimit.inference.solvers.choice import choose_solver
from widelimit.inference.solvers.decomposition import Decomposition
from widelimit.inference.solvers.inducing import InducingPoints
from widelimit.inference.solvers.spectrum import require_room
from widelimit.model.images import checked_images
from widelimit.model.network import Network
from widelimit.runtime import random_generator


class GPRegressor(MultiOutputMixin, RegressorMixin, GaussianProcess):
    """Gaussian-process regression with the kernel of an infinitely wide network.

    The prior of each target is `N(0, output_scale_ * (K + noise_ * mean(diag K) * Id))`. It is exact unless
    `inducing` is given, and follows scikit-learn's conventions.

    Args:
        net: A network whose output has no positions, as after `Dense`.
        noise: A variance, relative to the mean of the kernel's diagonal: one number, or one for each target. By
            default all targets share the likeliest one, and with "each" they have their own.
        output_scale: A factor of the kernel and the noise: one number, or one for each target. By default each
            has its likeliest one.
        intercept: Add a constant with a flat prior to each target, whose uncertainty then counts in the error bars.
            With "auto", it is added where leave-one-out shows the need, unless `output_scale` is given.
        invariance: "flip" gives an image and its mirror image, along the last axis, the same prediction.
        inducing: Approximate the kernel through this many of the images, in time and memory of n times that.
        kind: "nngp" or "ntk".
        input_shape: `(channels, *spatial)`, to read flat rows as images, as pipelines give them.
        dtype: Of the kernel: "float64", the default, or "float32". The solve is always in float64.
        threads: By default, all cores.
        store: A folder that keeps the training kernel, so that the work resumes.
        memory: Bytes for the solver, by default half of the machine's. Past it, the store is solved iteratively.

    Attributes:
        noise_: The noise that was given or chosen: a number, or `(targets,)` where each has its own.
        intercept_: Of each target, `(targets,)`, if one was fitted.
        copies_: How many of the images were found to be copies of others.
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

    _learnt = (*GaussianProcess._learnt, "flat_targets_", *REGRESSION_PARTS)

    def __init__(
        self,
        net: Network,
        *,
        noise: Any = None,
        output_scale: Any = None,
        intercept: bool | str = "auto",
        invariance: str | None = None,
        inducing: int | None = None,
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
            invariance=invariance,
            inducing=inducing,
            kind=kind,
            input_shape=input_shape,
            dtype=dtype,
            threads=threads,
            store=store,
            memory=memory,
        )
        self.output_scale = output_scale
        self.intercept = intercept

    def fit(self, X: Any, y: Any, *, noise_variance: Any = None, groups: Any = None) -> Self:
        """Condition on images and their targets. If that is refused or interrupted, the estimator stays as it was.

        Args:
            X: Images, `(n, channels, *spatial)`, or rows of features.
            y: The targets, `(n,)` or `(n, targets)`.
            noise_variance: The known variance of each image's measurement, in the squared units of `y`: `(n,)`, or
                one number. It takes the place of `noise`, and a new observation is given its mean.
            groups: A name or a number for each image, such as its patient. The noise and the output scale are then
                those that predict new groups.

        >>> import widelimit as wl
        >>> model = wl.GPRegressor(wl.Network(wl.Dense()), noise=0.01).fit([[1], [2], [3]], [2.1, 3.9, 6.0])
        >>> model.noise_
        0.01
        """
        with all_or_nothing(self) as draft:
            draft._fit(X, y, groups, noise_variance=noise_variance)
        return self

    def _fit(
        self, X: Any, y: Any, groups: Any = None, matrix: np.ndarray | None = None, noise_variance: Any = None
    ) -> None:
        X, y = self._validated(X, y, multi_output=True, y_numeric=True)
        self.flat_targets_ = y.ndim == 1
        targets = y.reshape(len(y), -1).astype(float)
        has_intercept = None if self.intercept == "auto" else true_or_false("intercept", self.intercept)
        x = self._images(X)
        found = found_groups(x, targets, False, groups, self.threads)
        noise = NoiseModel(
            self.noise, self.output_scale, noise_variance, targets.shape, observations(found.originals, targets)
        )
        for name in REGRESSION_PARTS:  # of an earlier fit
            self.__dict__.pop(name, None)
        solver, sample = self._take_images(x, found, matrix, noise.gains)
        constant = None
        centre = np.zeros(targets.shape[1])
        if needs_intercept(noise, sample, targets, solver.unit) if has_intercept is None else has_intercept:
            constant = noise.weighted(np.ones((len(y), 1)))[:, 0]
            centre = np.median(targets, axis=0)  # so that a large offset costs no digits
        targets = noise.weighted(targets - centre)
        if noise.scales is None and not targets.any(0).all():
            what = "0" if constant is None else "the same"
            warn(f"y: a target is {what} for every image, which says nothing of its scale, so the prior's stays")

        if noise.gains is not None:
            self._gains = noise.gains[solver.basis]
        seen = noise.observed(sample, targets, constant, solver.unit)
        self._set_noise(solver, sample, noise.likeliest(seen), is_given=noise.is_given)
        with np.errstate(all="ignore"):
            misfits = self._solve(solver, targets, constant, centre)
            self._set_output_scale(noise.output_scales(seen, self._ridge, misfits))
        self._keep(solver)
        self.log_marginal_likelihood_ = None
        if isinstance(solver, Decomposition):
            self.log_marginal_likelihood_ = noise.log_likelihood(
                solver, targets, constant, self._ridge, self.output_scale_
            )
        if constant is not None and sample.groups.held.any():
            every_row = Observed(
                sample.spectrum, targets[sample.rows], constant[sample.rows], solver.unit, sample.groups
            )
            self._held_out_errors = every_row.held_out_errors(self._ridge) / constant[sample.rows, None]

    def _solve(
        self, solver: Solver, targets: np.ndarray, constant: np.ndarray | None, centre: np.ndarray
    ) -> np.ndarray:
        """Sets the weights and any intercept. Returns the likeliest output scales, if every row is evidence."""
        self.weights_ = np.empty((len(self.X_train_), targets.shape[1]))
        scales = np.empty(targets.shape[1])
        if constant is not None:
            self.intercept_ = centre.copy()
            self._intercept_weights = np.empty_like(self.weights_)
            self._intercept_variance = np.empty_like(centre)
        for ridge, columns in by_noise(self._ridge, targets.shape[1]):
            right = targets[:, columns]
            solution = solver.solve(right, ridge)
            if constant is not None:
                column = constant[:, None]
                of_constant = solver.solve(column, ridge)
                variance = 1 / (column * of_constant).sum()
                intercepts = variance * (constant @ solution)
                right = right - column * intercepts
                solution = solution - of_constant * intercepts
                self.intercept_[columns] += intercepts
                self._intercept_weights[:, columns] = solver.weights(of_constant, column, ridge)
                self._intercept_variance[columns] = variance
            self.weights_[:, columns] = solver.weights(solution, right, ridge)
            scales[columns] = (right * solution).sum(0) / max(len(right) - (constant is not None), 1)
        return np.where(targets.any(0), scales, 1.0)

    def _keep(self, solver: Solver) -> None:
        """Inducing images cannot give their factors again, so those are saved with them."""
        self._solver: Solver | Factors = solver
        if isinstance(solver, InducingPoints):
            self._keep_factors()

    def _keep_factors(self) -> None:
        """So that a saved estimator gives error bars without computing its training kernel again."""
        if isinstance(self._solver, Decomposition):
            self._solver = self._solver.factors
            self._vectors, self._values, self._unit = self._solver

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
        return self._predicted(self._new_images(X), return_std, return_cov, include_noise)

    def _predicted(self, x: np.ndarray, return_std: bool, return_cov: bool, include_noise: bool) -> Any:
        if return_std and return_cov:
            raise InputError("return_std and return_cov: ask for only one of them")
        if not (return_std or return_cov):
            return self._shaped(self._means(x) + self._intercepts)
        mean, spread = self._covariance(x, include_noise) if return_cov else self._variance(x, include_noise)
        return self._shaped(mean), self._shaped(spread if return_cov else np.sqrt(spread))

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = 0, *, include_noise: bool = True) -> np.ndarray:
        """Joint draws from the posterior; or before `fit`, as in scikit-learn, from the prior.

        The prior's draws have no intercept, and the noise and the output scale only if those were given.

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
        draws = whole_number("n_samples", n_samples)
        rng = random_generator(random_state)
        if not hasattr(self, "weights_"):
            x = self._images(checked_images("X", X, check_layout=False))
            kernel = self._kernel_of(self._new_task(x.shape[1:]))
            return prior_draws(kernel, x, self.noise, self.output_scale, include_noise, draws, rng)
        x = self._new_images(X)
        mean, covariances = self._unit_covariances(x, include_noise)
        samples = np.empty((*mean.shape, draws))
        for columns, covariance in covariances:
            samples[:, columns] = gaussian_draws(covariance, len(columns), draws, rng)
        samples = mean[:, :, None] + np.sqrt(self.output_scale_)[:, None] * samples
        return samples[:, 0] if self.flat_targets_ else samples

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        return values[..., 0] if self.flat_targets_ else values

    @property
    def _intercepts(self) -> np.ndarray | float:
        return getattr(self, "intercept_", 0.0)

    def _cross_kernels(self, x: np.ndarray) -> Iterator[np.ndarray]:
        crosses = super()._cross_kernels(x)
        return (cross * self._gains for cross in crosses) if hasattr(self, "_gains") else crosses

    def _fitted_solver(self) -> Solver | Factors:
        """A saved estimator may leave out its n x n factors, and then makes them again when error bars are wanted."""
        if hasattr(self, "_solver"):
            return self._solver
        if hasattr(self, "_vectors"):
            self._solver = Factors(self._vectors, self._values, self._unit)
        else:
            gains = getattr(self, "_gains", None)
            self._solver = choose_solver(self._kernel, self.X_train_, None, gains, self.store, self._budget())
        return self._solver

    def _intercept_spread(self, cross: np.ndarray) -> np.ndarray:
        """(n, targets): how far each mean moves with the intercept's standard deviation, at an output scale of 1."""
        if not hasattr(self, "intercept_"):
            return np.zeros((len(cross), len(self.output_scale_)))
        return (1 - cross @ self._intercept_weights) * np.sqrt(self._intercept_variance)

    def _variance(self, x: np.ndarray, include_noise: bool) -> tuple[np.ndarray, np.ndarray]:
        solver = self._fitted_solver()
        means = []
        reductions = []
        spreads = []
        for cross in self._cross_kernels(x):
            means.append(cross @ self.weights_)
            spreads.append(self._intercept_spread(cross))
            reductions.append(np.empty_like(means[-1]))
            for ridge, columns in by_noise(self._ridge, len(self.output_scale_)):
                reductions[-1][:, columns] = np.einsum("ij,ij->j", *solver.inverse_form(cross.T, ridge))[:, None]
        variance = np.maximum(self._kernel.diagonal(x)[:, None] - np.concatenate(reductions), 0)
        variance += np.concatenate(spreads) ** 2
        if include_noise:
            variance += self._ridge * solver.unit
        return np.concatenate(means) + self._intercepts, variance * self.output_scale_

    def _covariance(self, x: np.ndarray, include_noise: bool) -> tuple[np.ndarray, np.ndarray]:
        mean, covariances = self._unit_covariances(x, include_noise)
        scaled = np.empty((len(x), *mean.shape))
        for columns, covariance in covariances:
            scaled[..., columns] = covariance[..., None] * self.output_scale_[columns]
        return mean, scaled

    def _unit_covariances(
        self, x: np.ndarray, include_noise: bool
    ) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        """The mean, and for the targets of each noise their covariance at an output scale of 1."""
        require_room(len(x))
        solver = self._fitted_solver()
        cross = np.concatenate(list(self._cross_kernels(x)))
        prior = self._kernel.gram(x)
        spreads = self._intercept_spread(cross)
        covariances = []
        for ridge, columns in by_noise(self._ridge, len(self.output_scale_)):
            left, right = solver.inverse_form(cross.T, ridge)
            covariance = prior - left.T @ right
            covariance = (covariance + covariance.T) / 2
            noise = ridge * solver.unit if include_noise else 0.0
            np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0) + noise)
            spread = spreads[:, columns[0]]
            covariances.append((columns, covariance + np.outer(spread, spread)))
        return cross @ self.weights_ + self._intercepts, covariances
