"""The regressor, as scikit-learn's users expect it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from widelimit.errors import InputError, random_generator, true_or_false, whole_number
from widelimit.gp.base import (
    GaussianProcess,
    KnownKernel,
    adopt,
    groups_of,
    kernel_of,
    new_items,
    telling_of_rank,
    train_on,
)
from widelimit.gp.copies import observations
from widelimit.gp.noise import NoiseModel, Observed
from widelimit.gp.posteriors.regression import RegressionPosterior, prior_draws
from widelimit.gp.precomputed import checked_square, is_precomputed
from widelimit.gp.solvers.spectrum import require_room
from widelimit.model.images import checked_images
from widelimit.support.fitting import all_or_nothing
from widelimit.support.progress import showing


@dataclass(kw_only=True, eq=False, repr=False)
class GPRegressor(MultiOutputMixin, RegressorMixin, GaussianProcess):
    """Gaussian-process regression with the kernel of an infinitely wide network.

    The prior of each target is `N(0, output_scale_ * (K + noise_ * mean(diag K) * Id))`. It is exact unless
    `rank` or `inducing` is given, and follows scikit-learn's conventions.

    Args:
        net: A network whose output has no positions, as after `Dense`. Or "precomputed": then `fit` takes any kernel's
            training matrix as `X`, and the other methods its `(new, training)` matrix.
        noise: A variance, relative to the mean of the kernel's diagonal: one number, or one for each target. By
            default all targets share the likeliest one, and with "each" they have their own.
        output_scale: A factor of the kernel and the noise: one number, or one for each target. By default each
            has its likeliest one.
        intercept: Add a constant with a flat prior to each target, whose uncertainty then counts in the error bars.
            With "auto", it is added where leave-one-out shows the need, unless `output_scale` is given.
        invariance: "flip" gives an image and its mirror image, along the last axis, the same prediction.
        inducing: Approximate the kernel through this many of the images, in time and memory of n times that.
        rank: Approximate the kernel by `Features` of this rank, such as 256, in time that is linear in n.
        tail: With `rank`, how many of the network's last layers are exact. With 0 it is features throughout. "auto"
            takes as many as cost little more, which for a small job are all.
        kind: "nngp" or "ntk".
        input_shape: `(channels, *spatial)`, to read flat rows as images, as pipelines give them.
        dtype: Of the kernel: "float64", the default, or "float32". The solve is always in float64.
        threads: By default, all cores.
        store: A folder that keeps the training kernel, so that the work resumes.
        memory: Bytes for the solver, by default half of the machine's. Past it, the store is solved iteratively.
        progress: True shows it, and False hides it. By default, long work shows it in a terminal or a notebook.

    Attributes:
        noise_: The noise that was given or chosen: a number, or `(targets,)` where each has its own.
        intercept_: Of each target, `(targets,)`, if one was fitted.
        copies_: How many of the images were found to be copies of others.
        error_: With `rank`, the kernel's measured error, as for `Features`. It is 0 if no layer is approximated.
        tail_: How many of the last layers are exact.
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

    output_scale: Any = None
    intercept: bool | str = "auto"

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
        with all_or_nothing(self), showing(self.progress):
            x, y = self._training_set(X, y, multi_output=True, y_numeric=True)
            with telling_of_rank(self, x):
                fit_regressor(self, x, y, groups, noise_variance=noise_variance)
        return self

    def predict(
        self,
        X: Any,
        return_std: bool = False,
        return_cov: bool = False,
        *,
        include_noise: bool = True,
        diagonal: Any = None,
        test_kernel: Any = None,
    ) -> Any:
        """The posterior mean, and on request the standard deviation or the covariance.

        Args:
            X: Images, `(n, channels, *spatial)`, or rows of features.
            return_std: Also give the standard deviation.
            return_cov: Also give the covariance.
            include_noise: Whether those describe a new observation, or the function behind it.
            diagonal: For `return_std` with a precomputed kernel: each new item's kernel with itself, `(n,)`, or
                one number for all.
            test_kernel: For `return_cov` with a precomputed kernel: that of the new items among themselves, `(n, n)`.

        Returns:
            The mean `(n,)`, alone or with the deviation `(n,)` or the covariance `(n, n)`. If `y` had several
            targets, each has a last axis for them.

        >>> import widelimit as wl
        >>> model = wl.GPRegressor(wl.Network(wl.Dense()), noise=0.01).fit([[1], [2], [3]], [2.1, 3.9, 6.0])
        >>> mean, deviation = model.predict([[4]], return_std=True)
        >>> mean.round(1), deviation.round(1)
        (array([7.9]), array([0.4]))
        """
        new = new_items(self, self._new_images(X), diagonal, test_kernel)
        if return_std and return_cov:
            raise InputError("return_std and return_cov: ask for only one of them")
        with showing(self.progress):
            if return_cov:
                return self.posterior_.with_covariances(new, include_noise)
            return self.posterior_.with_deviations(new, include_noise) if return_std else self.posterior_.means(new)

    def sample_y(
        self, X: Any, n_samples: int = 1, random_state: Any = 0, *, include_noise: bool = True, test_kernel: Any = None
    ) -> np.ndarray:
        """Joint draws from the posterior; or before `fit`, as in scikit-learn, from the prior.

        The prior's draws have no intercept, and the noise and the output scale only if those were given.

        Args:
            X: Images, `(n, channels, *spatial)`, or rows of features.
            n_samples: How many.
            random_state: A whole number or a NumPy `Generator`.
            include_noise: Whether they are new observations, or values of the function behind them.
            test_kernel: For a fitted model with a precomputed kernel: that of the new items among themselves, `(n, n)`.

        Returns:
            An array `(n, n_samples)`, or `(n, targets, n_samples)`.

        >>> import widelimit as wl
        >>> model = wl.GPRegressor(wl.Network(wl.Dense()), noise=0.01).fit([[1], [2], [3]], [2.1, 3.9, 6.0])
        >>> model.sample_y([[4], [5]], n_samples=100).shape
        (2, 100)
        """
        draws = whole_number("n_samples", n_samples)
        rng = random_generator(random_state)
        with showing(self.progress):
            if hasattr(self, "posterior_"):
                new = new_items(self, self._new_images(X), test_kernel=test_kernel)
                return self.posterior_.draws(new, include_noise, draws, rng)
            x = checked_images("X", X, check_layout=False)
            require_room(len(x))
            if is_precomputed(self.net):
                gram = checked_square("X", X, len(x), "the items' kernel among themselves")
            else:
                gram = kernel_of(self).matrix(self._images(x))
        return prior_draws(gram.astype(float), self.noise, self.output_scale, include_noise, draws, rng)


def fit_regressor(
    model: GPRegressor,
    x: np.ndarray,
    y: np.ndarray,
    groups: Any,
    known: KnownKernel = None,
    noise_variance: Any = None,
) -> Observed:
    """On images that are checked. It gives them as evidence for a model with an intercept."""
    targets = y.reshape(len(y), -1).astype(float)
    has_intercept = None if model.intercept == "auto" else true_or_false("intercept", model.intercept)
    found = groups_of(model, x, targets, False, groups)
    repeats = observations(found.originals, targets)
    noise = NoiseModel(model.noise, model.output_scale, noise_variance, targets.shape, repeats)
    training = train_on(model, x, found, known, noise.gains)
    posterior = RegressionPosterior.fitted(training, y, noise, has_intercept)
    if is_precomputed(model.net):  # its matrix cannot be made again
        posterior.keep_factors()
    adopt(model, posterior)
    columns = noise.weighted(np.column_stack([targets - targets.mean(0), np.ones(len(y))]))[training.rows]
    return Observed(training.spectrum, columns[:, :-1], columns[:, -1], training.solver.unit, training.groups)
