"""What the classifier and the regressor share: options, images, the solve, and files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from widelimit.disk import PathLike
from widelimit.engines.task import Task
from widelimit.errors import InputError, real_number, warn, whole_number
from widelimit.headings import headings_of, in_training_order
from widelimit.inference import archive
from widelimit.inference.familiarity import Familiarity, described
from widelimit.inference.groups import Groups
from widelimit.inference.kernels import NetworkKernel
from widelimit.inference.solvers.base import Solver
from widelimit.inference.solvers.choice import Sample, choose_solver, solver_for_matrix, tuning_sample
from widelimit.inference.solvers.inducing import chosen_basis
from widelimit.inference.solvers.spectrum import BYTES_PER_ENTRY
from widelimit.model.correlations import Correlation
from widelimit.model.images import checked_images, shaped_images
from widelimit.model.network import Network, with_image_checks
from widelimit.model.shapes import Shape
from widelimit.runtime import slices, total_memory

PREDICTION_ENTRIES = 2**25  # of the kernel between new and training images, held at a time
IMAGE_CHECKS = {"allow_nd": True, "ensure_all_finite": False}  # `checked_images` names the image that is not finite


class GaussianProcess(BaseEstimator):
    _learnt: ClassVar[tuple[str, ...]] = (
        *("X_train_", "weights_", "n_features_in_", "feature_names_in_", "_headings"),
        *("noise_", "jitter_", "output_scale_", "log_marginal_likelihood_", "copies_", "_held_groups"),
    )

    def __init__(
        self,
        net: Network,
        *,
        noise: Any = None,
        invariance: str | None = None,
        inducing: int | None = None,
        kind: str = "nngp",
        input_shape: tuple[int, ...] | None = None,
        dtype: Any = None,
        threads: int | None = None,
        store: PathLike | None = None,
        memory: float | None = None,
    ) -> None:
        self.net = net
        self.noise = noise
        self.invariance = invariance
        self.inducing = inducing
        self.kind = kind
        self.input_shape = input_shape
        self.dtype = dtype
        self.threads = threads
        self.store = store
        self.memory = memory

    def unfamiliar(self, X: Any) -> np.ndarray:
        """Whether each item is unlike the training ones, `(n,)`. Of those from their source, 1% to 2% are.

        Args:
            X: Images, `(n, channels, *spatial)`, or rows of features.

        >>> from sklearn.datasets import load_iris
        >>> import widelimit as wl
        >>> x, y = load_iris(return_X_y=True)
        >>> wl.GPClassifier(wl.Network(wl.Dense())).fit(x, y).unfamiliar([[5.0, 3.3, 1.5, 0.2], [5.0, 33, 1.5, 0.2]])
        array([False,  True])
        """
        x = self._new_images(X)
        return self._familiarity.strangeness(x) > 1

    def save(self, path: PathLike) -> None:
        """Write the fitted estimator, with its training or inducing images, as arrays and JSON with no pickle.

        Args:
            path: The .npz file. An earlier model is replaced whole or not at all, and any other file is refused.

        >>> import widelimit as wl
        >>> wl.GPRegressor(wl.Network(wl.Dense())).fit([[1.0], [2.0]], [1.0, 2.1]).save("line.npz")
        """
        archive.write(path, self._packed())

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
        return archive.read(path, cls._unpacked)

    def _packed(self) -> archive.Contents:
        check_is_fitted(self)
        return archive.packed(self, self._task, {name: vars(self)[name] for name in self._learnt if name in vars(self)})

    @classmethod
    def _unpacked(cls, contents: archive.Contents) -> Self:
        estimator = archive.unpacked(contents, cls, cls._learnt)
        estimator._fix_task(estimator.X_train_.shape[1:])
        estimator._remember_images()
        return estimator

    def _new_task(self, shape: Shape, readouts: Sequence[Correlation] = ()) -> Task:
        return Task.checked(self.net, shape, self.kind, self.dtype, readouts, invariance=self.invariance)

    def _fix_task(self, shape: Shape) -> None:
        """Predictions keep to the kernel that was fitted, whatever `set_params` does afterwards."""
        self._task = self._new_task(shape)

    @property
    def _kernel(self) -> NetworkKernel:
        return self._kernel_of(self._task)

    def _kernel_of(self, task: Task) -> NetworkKernel:
        return NetworkKernel(task, self.threads)

    def _basis(self, x: np.ndarray) -> np.ndarray | None:
        """The rows of the inducing images, if there are to be any."""
        return chosen_basis(x, None if self.inducing is None else whole_number("inducing", self.inducing))

    def _remember_images(self) -> None:
        self._familiarity = Familiarity(partial(described, self.X_train_, getattr(self, "_held_groups", None)))

    def _take_images(
        self, x: np.ndarray, groups: Groups, matrix: np.ndarray | None, gains: np.ndarray | None = None
    ) -> tuple[Solver, Sample]:
        """Returns the solver for the images' kernel, and the sample on which all else is chosen.

        `matrix` is that kernel, if it is known. `gains` multiply its rows and columns.
        """
        self._fix_task(x.shape[1:])
        self._kernel.check(x)
        basis = self._basis(x)
        self.X_train_ = x.copy() if basis is None else x[basis]
        self.copies_ = groups.copies
        self._held_groups = groups.held if basis is None else groups.held[basis]
        self._remember_images()
        solver: Solver
        if matrix is None:
            solver = choose_solver(self._kernel, x, basis, gains, self.store, self._budget())
        else:
            solver = solver_for_matrix(matrix, basis, gains)
        sample = tuning_sample(solver, self._kernel, x, groups, gains, self._budget())
        # A translated network has now judged the training images. Its verdict on new ones would depend on their batch.
        self._task = replace(self._task, net=with_image_checks(self._task.net, ()))
        return solver, sample

    def _set_noise(self, solver: Solver, sample: Sample, noise: float | np.ndarray, is_given: bool) -> None:
        """To that noise, with as little more as the precision needs."""
        least = max(sample.spectrum.least_noise, solver.least_noise)
        self.noise_ = _plain(noise if is_given else np.maximum(noise, least))
        self.jitter_ = _plain(np.maximum(least - self.noise_, 0.0))
        if np.any(self.jitter_):
            warn(
                f"the kernel is singular at noise {np.min(noise):g}, so a jitter of {np.max(self.jitter_):.1e} was "
                "added (jitter_)"
            )
        if not is_given and np.min(noise) <= 1.01 * least and sample.spectrum.kernel_dtype == np.float32:
            warn("the best noise is below what float32 resolves; use `dtype='float64'`, or centre the images")

    def _set_output_scale(self, scales: np.ndarray) -> None:
        if not ((scales >= np.finfo(float).tiny) & np.isfinite(scales)).all():
            raise InputError("y: its variance, relative to the kernel, is out of float64's range; scale it closer to 1")
        self.output_scale_ = scales

    @property
    def _ridge(self) -> Any:
        return self.noise_ + self.jitter_

    def _budget(self) -> float:
        return total_memory() / 2 if self.memory is None else real_number("memory", self.memory, above=0)

    def _images(self, X: np.ndarray) -> np.ndarray:
        return checked_images("X", shaped_images("X", X, self.input_shape))

    def _validated(self, X: Any, y: Any, **checks: bool) -> tuple[np.ndarray, np.ndarray]:
        self._headings = headings_of(X)  # `feature_names_in_` is set only where they are text
        return validate_data(self, X, y, **checks, **IMAGE_CHECKS)

    @property
    def _training_headings(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", getattr(self, "_headings", [])))

    def _new_images(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "weights_")
        if getattr(X, "shape", None) == self.X_train_.shape[1:] and self.X_train_.ndim > 2:
            raise InputError(f"X: {X.shape} is the shape of one image; pass X[None]")
        if headings_of(X) and self._training_headings:
            x = self._images(check_array(in_training_order(X, self._training_headings), **IMAGE_CHECKS))
        else:
            x = self._images(validate_data(self, X, reset=False, **IMAGE_CHECKS))
        if x.shape[1:] != self.X_train_.shape[1:]:
            raise InputError(f"X: its images have shape {x.shape[1:]}, and the training ones {self.X_train_.shape[1:]}")
        return x

    def _cross_kernels(self, x: np.ndarray) -> Iterator[np.ndarray]:
        self._kernel.check(x)
        rows = max(int(min(PREDICTION_ENTRIES, self._budget() / BYTES_PER_ENTRY)) // len(self.X_train_), 1)
        return map(self._kernel.rows_against(x, self.X_train_), slices(len(x), rows))

    def _means(self, x: np.ndarray) -> np.ndarray:
        return np.concatenate([cross @ self.weights_ for cross in self._cross_kernels(x)])


def _plain(values: float | np.ndarray) -> Any:
    return float(values) if np.ndim(values) == 0 else np.asarray(values, float)
