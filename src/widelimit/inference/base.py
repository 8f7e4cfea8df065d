"""What the classifier and the regressor share: options, images, the solve, and files."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from widelimit.disk import PathLike
from widelimit.engines.task import Task
from widelimit.errors import InputError, lengths, real_number, warn
from widelimit.inference import archive
from widelimit.inference.kernels import NetworkKernel
from widelimit.inference.solvers.base import Solver
from widelimit.inference.solvers.choice import Sample, choose_solver, tuning_sample
from widelimit.inference.solvers.spectrum import BYTES_PER_ENTRY
from widelimit.model.images import checked_images
from widelimit.model.network import Network
from widelimit.runtime import slices, total_memory

PREDICTION_ENTRIES = 2**25  # of the kernel between new and training images, held at a time
IMAGE_CHECKS = {"allow_nd": True, "ensure_all_finite": False}  # `checked_images` names the image that is not finite


class GaussianProcess(BaseEstimator):
    _learnt: ClassVar[tuple[str, ...]] = (
        *("X_train_", "weights_", "n_features_in_", "feature_names_in_"),
        *("noise_", "jitter_", "output_scale_", "log_marginal_likelihood_"),
    )

    def __init__(
        self,
        net: Network,
        *,
        noise: float | None = None,
        kind: str = "nngp",
        input_shape: tuple[int, ...] | None = None,
        dtype: Any = None,
        threads: int | None = None,
        store: PathLike | None = None,
        memory: float | None = None,
    ) -> None:
        self.net = net
        self.noise = noise
        self.kind = kind
        self.input_shape = input_shape
        self.dtype = dtype
        self.threads = threads
        self.store = store
        self.memory = memory

    def save(self, path: PathLike) -> None:
        """Write the fitted estimator, training images included, as arrays and JSON with no pickle.

        Args:
            path: The .npz file, which is replaced whole or not at all.

        >>> import widelimit as wl
        >>> wl.GPRegressor(wl.Network(wl.Dense())).fit([[1.0], [2.0]], [1.0, 2.1]).save("line.npz")
        """
        check_is_fitted(self)
        learnt = {name: vars(self)[name] for name in self._learnt if name in vars(self)}
        archive.write(path, self, self._task, learnt)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a fitted estimator.

        Args:
            path: A file that `save` of the same class wrote.

        >>> import widelimit as wl
        >>> wl.GPRegressor(wl.Network(wl.Dense()), noise=1e-6).fit([[1.0], [2.0]], [1.0, 2.0]).save("line.npz")
        >>> wl.GPRegressor.load("line.npz").predict([[3.0]]).round(3)
        array([3.])
        """
        estimator = archive.read(path, cls, cls._learnt)
        estimator._fix_task()
        return estimator

    def _fix_task(self) -> None:
        """Predictions keep to the kernel that was fitted, whatever `set_params` does afterwards."""
        self._task = Task.checked(self.net, self.X_train_.shape[1:], self.kind, self.dtype)

    @property
    def _kernel(self) -> NetworkKernel:
        return self._kernel_of(self._task)

    def _kernel_of(self, task: Task) -> NetworkKernel:
        return NetworkKernel(task, self.threads)

    def _take_images(self, X: np.ndarray) -> tuple[Solver, Sample]:
        """Returns the solver for the images' kernel, and the sample on which all else is chosen."""
        if self.noise is not None:
            real_number("noise", self.noise, least=0)
        self.X_train_ = self._images(X).copy()
        self._fix_task()
        self._kernel.check(self.X_train_)
        solver = self._new_solver()
        return solver, tuning_sample(solver, self._kernel, self.X_train_, self._budget())

    def _solve(self, solver: Solver, sample: Sample, targets: np.ndarray, noise: float) -> None:
        """At the given noise, or as little more as the precision needs."""
        least = max(sample.spectrum.least_noise, solver.least_noise)
        self.noise_ = max(noise, least) if self.noise is None else float(noise)
        self.jitter_ = max(least - self.noise_, 0.0)
        if self.jitter_:
            warn(f"the kernel is singular at noise {noise:g}, so a jitter of {self.jitter_:.1e} was added (jitter_)")
        if self.noise is None and noise <= 1.01 * least and sample.spectrum.kernel_dtype == np.float32:
            warn("the best noise is below what float32 resolves; use `dtype='float64'`, or centre the images")
        self.weights_ = solver.solve(targets, self._ridge)

    def _set_output_scale(
        self, solver: Solver, targets: np.ndarray, scales: np.ndarray, is_fixed: bool = False
    ) -> None:
        self.output_scale_ = np.where(targets.any(0) | is_fixed, scales, 1.0)
        if not ((self.output_scale_ >= np.finfo(float).tiny) & np.isfinite(self.output_scale_)).all():
            raise InputError("y: its variance, relative to the kernel, is out of float64's range; scale it closer to 1")
        self.log_marginal_likelihood_ = solver.log_marginal_likelihood(targets, self._ridge, self.output_scale_)

    @property
    def _ridge(self) -> float:
        return self.noise_ + self.jitter_

    def _budget(self) -> float:
        return total_memory() / 2 if self.memory is None else real_number("memory", self.memory, above=0)

    def _new_solver(self) -> Solver:
        return choose_solver(self._kernel, self.X_train_, self.store, self._budget())

    def _images(self, X: np.ndarray) -> np.ndarray:
        if self.input_shape is not None:
            shape = lengths("input_shape", self.input_shape)
            if X.shape[1:] not in (shape, (math.prod(shape),)):
                raise InputError(
                    f"X: expected rows of {math.prod(shape)} values for input_shape={shape}, got {X.shape}"
                )
            X = X.reshape(len(X), *shape)
        return checked_images("X", X)

    def _new_images(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "weights_")
        if getattr(X, "shape", None) == self.X_train_.shape[1:] and self.X_train_.ndim > 2:
            raise InputError(f"X: {X.shape} is the shape of one image; pass X[None]")
        x = self._images(validate_data(self, X, reset=False, **IMAGE_CHECKS))
        if x.shape[1:] != self.X_train_.shape[1:]:
            raise InputError(f"X: its images have shape {x.shape[1:]}, and the training ones {self.X_train_.shape[1:]}")
        self._kernel.check(x)
        return x

    def _cross_kernels(self, x: np.ndarray) -> Iterator[np.ndarray]:
        self._kernel.announce_cross(x, self.X_train_)
        rows = max(int(min(PREDICTION_ENTRIES, self._budget() / BYTES_PER_ENTRY)) // len(self.X_train_), 1)
        return (self._kernel.cross(x[part], self.X_train_) for part in slices(len(x), rows))

    def _means(self, x: np.ndarray) -> np.ndarray:
        return np.concatenate([cross @ self.weights_ for cross in self._cross_kernels(x)])
