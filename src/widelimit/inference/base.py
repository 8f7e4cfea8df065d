"""What the classifier and the regressor share: images, kernels, the choice of a solver, and files."""

import math
import warnings
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from widelimit.disk import PathLike
from widelimit.engines.choice import choose_engine
from widelimit.engines.task import Task
from widelimit.errors import InputError, lengths, real_number
from widelimit.gram.problem import compute_kernel
from widelimit.gram.tiles import gram_diagonal, slices
from widelimit.inference import archive
from widelimit.inference.copies import copy_groups
from widelimit.inference.spectrum import BYTES_PER_ENTRY, Spectrum
from widelimit.model.images import checked_images
from widelimit.model.lowering import shape_text
from widelimit.model.network import Network
from widelimit.model.underflow import check_underflow
from widelimit.runtime import byte_size, total_memory

PREDICTION_ENTRIES = 2**25  # of the kernel between new and training images, held at a time
LARGEST_SUBSET = 4096
ITERATIVE_SHARE = 0.5  # of the budget, for the sketch and then for the subset; the rest holds tiles and what they leave
LEAST_ITERATIVE_NOISE = 1e-8  # below it, conjugate gradients gets nowhere
IMAGE_CHECKS = {"allow_nd": True, "ensure_all_finite": False}  # `checked_images` names the image that is not finite


def scalar_task(net: Network, shape: tuple[int, ...], kind: str, dtype: Any) -> Task:
    task = Task.checked(net, shape, kind, dtype)
    if task.entries > 1:
        raise InputError(
            f"{task.steps[-1].path}: the output keeps {shape_text(task.entry_shape[: len(shape) - 1])} positions, and "
            "prediction needs one; end the network in Dense"
        )
    return task


class Sample(NamedTuple):
    """Training images whose kernel is decomposed: all, or a subset if the whole is past the memory budget."""

    rows: np.ndarray
    groups: np.ndarray  # of copies
    spectrum: Spectrum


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
        """Write the fitted estimator as arrays and JSON, with no pickle."""
        check_is_fitted(self)
        archive.write(path, self, {name: vars(self)[name] for name in self._learnt if name in vars(self)})

    @classmethod
    def load(cls, path: PathLike) -> Self:
        estimator = archive.read(path, cls, cls._learnt)
        estimator._fix_task()
        return estimator

    def _fix_task(self) -> None:
        """Predictions keep to the kernel that was fitted, whatever `set_params` does afterwards."""
        self._task = scalar_task(self.net, self.X_train_.shape[1:], self.kind, self.dtype)

    def _take_images(self, X: np.ndarray) -> tuple[Any, Sample]:
        """Returns the solver for the images' kernel, and the sample on which all else is chosen."""
        if self.noise is not None:
            real_number("noise", self.noise, least=0)
        self.X_train_ = x = self._images(X).copy()
        self._fix_task()
        check_underflow(self._task.steps, x, self._task.dtype)
        solver = self._new_solver()
        if isinstance(solver, Spectrum):
            return solver, Sample(np.arange(len(x)), copy_groups(x), solver)
        size = int(np.clip(math.sqrt(ITERATIVE_SHARE * self._budget() / BYTES_PER_ENTRY), 2, LARGEST_SUBSET))
        rows = np.random.default_rng(0).permutation(len(x))[:size]
        return solver, Sample(rows, copy_groups(x[rows]), Spectrum(self._kernel(x[rows])))

    def _solve(self, solver: Any, sample: Sample, targets: np.ndarray, noise: float) -> None:
        """At the given noise, or as little more as the precision needs."""
        least = sample.spectrum.least_noise
        if not isinstance(solver, Spectrum):
            least = max(least, LEAST_ITERATIVE_NOISE, 10 * float(np.finfo(self._task.dtype).eps))
        self.noise_ = max(noise, least) if self.noise is None else float(noise)
        self.jitter_ = max(least - self.noise_, 0.0)
        if self.jitter_:
            message = (
                f"the kernel is singular at noise {noise:g}, so a jitter of {self.jitter_:.1e} was added (jitter_)"
            )
            warnings.warn(message, stacklevel=4)
        if self.noise is None and noise <= 1.01 * least and self._task.dtype == "float32":
            warnings.warn(
                "the best noise is below what float32 resolves; use dtype='float64', or centre the images", stacklevel=4
            )
        self.weights_ = solver.solve(targets, self._ridge)

    def _set_output_scale(self, solver: Any, targets: np.ndarray, scales: np.ndarray) -> None:
        self.output_scale_ = np.where(targets.any(0), scales, 1.0)
        if not ((self.output_scale_ >= np.finfo(float).tiny) & np.isfinite(self.output_scale_)).all():
            raise InputError("y: its variance, relative to the kernel, is out of float64's range; scale it closer to 1")
        self.log_marginal_likelihood_ = None
        if isinstance(solver, Spectrum):
            self.log_marginal_likelihood_ = solver.log_marginal_likelihood(targets, self._ridge, self.output_scale_)

    @property
    def _ridge(self) -> float:
        return self.noise_ + self.jitter_

    def _budget(self) -> float:
        return total_memory() / 2 if self.memory is None else real_number("memory", self.memory, above=0)

    def _new_solver(self) -> Any:
        x, task, needed = self.X_train_, self._task, BYTES_PER_ENTRY * len(self.X_train_) ** 2
        if self.store is None:
            if needed > self._budget():
                raise InputError(
                    f"exact inference on {len(x):,} images needs about {byte_size(needed)}, and the budget is "
                    f"{byte_size(self._budget())}; give a store (store=, or --store) to solve from, or more memory"
                )
            return Spectrum(self._kernel(x))
        from widelimit.gram.resume import store_gram
        from widelimit.inference.iterative import ConjugateGradients

        gram = store_gram(self.store, task.net, x, kind=task.kind, dtype=task.dtype, threads=self.threads)
        if needed <= self._budget():
            return Spectrum(np.asarray(gram).reshape(len(x), len(x)))
        return ConjugateGradients(gram, float(self._diagonal(x).mean()) or 1.0, ITERATIVE_SHARE * self._budget())

    def _kernel(self, x1: np.ndarray, x2: np.ndarray | None = None) -> np.ndarray:
        return compute_kernel(self._task, x1, x2, "auto", self.threads).reshape(len(x1), -1)

    def _diagonal(self, x: np.ndarray) -> np.ndarray:
        return gram_diagonal(choose_engine(self._task), x, self.threads).ravel()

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
        check_underflow(self._task.steps, x, self._task.dtype)
        return x

    def _cross_kernels(self, x: np.ndarray) -> Iterator[np.ndarray]:
        rows = max(int(min(PREDICTION_ENTRIES, self._budget() / BYTES_PER_ENTRY)) // len(self.X_train_), 1)
        return (self._kernel(x[part], self.X_train_) for part in slices(len(x), rows))

    def _means(self, x: np.ndarray) -> np.ndarray:
        return np.concatenate([cross @ self.weights_ for cross in self._cross_kernels(x)])
