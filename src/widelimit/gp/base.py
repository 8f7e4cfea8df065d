"""What the classifier and the regressor share: options, the way from images to a kernel's values, and files."""

import contextlib
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from widelimit.data.headings import headings_of, in_training_order
from widelimit.errors import InputError, real_number, whole_number
from widelimit.gp import archive, precomputed
from widelimit.gp.approximation import check_one_approximation, forecast_within, warn_if_long, workload
from widelimit.gp.copies import found_groups
from widelimit.gp.familiarity import Familiarity, described, sampled_rows
from widelimit.gp.groups import Groups
from widelimit.gp.posteriors.base import NewItems, Posterior
from widelimit.gp.precomputed import is_precomputed
from widelimit.gp.solvers.base import Solver
from widelimit.gp.solvers.choice import (
    Training,
    choose_solver,
    require_exact_room,
    solver_for_matrix,
    training_for,
    training_on_all,
)
from widelimit.gp.solvers.inducing import chosen_basis
from widelimit.gp.solvers.low_rank import LowRank
from widelimit.gp.solvers.spectrum import BYTES_PER_ENTRY, require_room
from widelimit.kernels.exact import ExactKernel
from widelimit.kernels.features.forecast import Forecast, Workload
from widelimit.kernels.features.kernel import ProjectedKernel, Remembered
from widelimit.kernels.features.learning import affordable_remainders, learnt_kernel
from widelimit.kernels.task import one_kind
from widelimit.model.images import checked_images, shaped_images
from widelimit.model.network import checked_network, with_image_checks
from widelimit.model.shapes import Shape
from widelimit.support.disk import PathLike
from widelimit.support.memory import total_memory
from widelimit.support.threads import slices

PREDICTION_ENTRIES = 2**25  # of the kernel between new and training images, held at a time
IMAGE_CHECKS = {"allow_nd": True, "ensure_all_finite": False}  # `checked_images` names the image that is not finite
SHOWN = ("weights", "noise", "jitter", "output_scale", "log_marginal_likelihood", "temperature", "intercept")

# What a caller has of the training kernel: its matrix with the basis, or a projection that is learnt already.
KnownKernel = np.ndarray | ProjectedKernel | None


@dataclass(eq=False, repr=False)
class GaussianProcess(BaseEstimator):
    """Once fitted, it has a `posterior_`, the images `X_train_` that that weighs, and their `kernel_`.

    With a precomputed kernel, `X_train_` holds the numbers of those columns. With `rank=`, `projected_` takes the
    kernel's place; and if that has no tail, `X_train_` is only a sample, by which new items are judged unfamiliar.
    """

    net: Any
    _: KW_ONLY
    noise: Any = None
    invariance: str | None = None
    inducing: int | None = None
    rank: int | None = None
    tail: int | str = "auto"
    kind: str = "nngp"
    input_shape: tuple[int, ...] | None = None
    dtype: Any = None
    threads: int | None = None
    store: PathLike | None = None
    memory: float | None = None
    progress: bool | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(self.net, str)  # so that cross-validation takes columns with the rows
        return tags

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
        if self.kernel_ is None:
            raise InputError("unfamiliar: it compares the items themselves, which a precomputed kernel does not show")
        if not len(self.X_train_):
            raise InputError("unfamiliar: this part of an AutoGP holds no training items; call the AutoGP's own method")
        return self.familiarity_.strangeness(x) > 1

    def save(self, path: PathLike) -> None:
        """Write the fitted estimator, with its training images or some of them, as arrays and JSON with no pickle.

        Args:
            path: The .npz file. An earlier model is replaced whole or not at all, and any other file is refused.

        >>> import widelimit as wl
        >>> wl.GPRegressor(wl.Network(wl.Dense())).fit([[1.0], [2.0]], [1.0, 2.1]).save("line.npz")
        """
        check_is_fitted(self)
        archive.write(path, archive.packed(self))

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
        return archive.read(path, partial(restored, cls))

    def _images(self, X: np.ndarray) -> np.ndarray:
        return checked_images("X", shaped_images("X", X, self.input_shape))

    def _training_set(self, X: Any, y: Any, **checks: bool) -> tuple[np.ndarray, np.ndarray]:
        self.headings_ = headings_of(X)  # `feature_names_in_` is set only where they are text
        if not is_precomputed(self.net):
            X, y = validate_data(self, X, y, **checks, **IMAGE_CHECKS)
            return self._images(X), y
        with precomputed.expecting("X, y", f"{precomputed.TRAINING_MATRIX}, and a target for each"):
            X, y = validate_data(self, X, y, **checks)
        for name in ("invariance", "input_shape", "store", "rank"):
            if getattr(self, name) is not None:
                raise InputError(f"{name}: it needs images, and the kernel is precomputed; leave it out")
        basis = basis_of(self, X)
        require_room(len(X if basis is None else basis))
        checked = slice(None) if basis is None else basis
        return precomputed.checked_square("X", X, len(X), precomputed.TRAINING_MATRIX, checked), y

    def _new_images(self, X: Any) -> np.ndarray:
        """Or with a precomputed kernel, the new items' rows."""
        check_is_fitted(self, "posterior_")
        if self.kernel_ is None:
            precomputed.check_same_columns("X", X, self.headings_)
            with precomputed.expecting("X", precomputed.NEW_ROWS):
                return validate_data(self, X, reset=False)
        return images_like(self, X, self.X_train_.shape[1:])


def images_like(model: Any, X: Any, shape: Shape) -> np.ndarray:
    """New ones for a fitted estimator or transformer, whose training images had that shape."""
    if getattr(X, "shape", None) == shape and len(shape) > 1:
        raise InputError(f"X: {X.shape} is the shape of one image; pass X[None]")
    if getattr(X, "ndim", 0) > 2:  # before scikit-learn takes the channels for features
        _check_shape(X.shape[1:], shape)
    if headings_of(X) and model.headings_:
        rows = check_array(in_training_order(X, model.headings_), **IMAGE_CHECKS)
    else:
        rows = validate_data(model, X, reset=False, **IMAGE_CHECKS)
    x = checked_images("X", shaped_images("X", rows, model.input_shape))
    _check_shape(x.shape[1:], shape)
    return x


def _check_shape(new: Shape, trained: Shape) -> None:
    if new != trained:
        remedy = "; put the channels first" if (new[-1], *new[:-1]) == trained else ""
        raise InputError(f"X: its images have shape {new}, and the training ones {trained}{remedy}")


def kernel_of(model: GaussianProcess) -> ExactKernel:
    """By its options as they are now."""
    net, kind = checked_network(model.net), one_kind(model.kind)
    return ExactKernel(net, kind, model.dtype, threads=model.threads, invariance=model.invariance, predicts=True)


def workload_of(model: GaussianProcess, shape: Shape, images: int, new: int = 0) -> Workload:
    return workload(kernel_of(model), shape, images, _budget(model), new)


def forecast_of(model: GaussianProcess, shape: Shape, images: int, new: int = 0) -> Forecast | None:
    """For its `rank`, if it has one. The tail does not depend on how many `new` images will be predicted."""
    if model.rank is None:
        if model.tail != "auto":
            raise InputError("tail: it is the exact part of an approximation; give `rank=` too, or leave it out")
        return None
    check_one_approximation(model.rank, model.inducing)
    chosen = forecast_within(workload_of(model, shape, images), model.rank, model.tail, _budget(model))
    return workload_of(model, shape, images, new).with_tail_of(chosen)


def projected_kernel_of(model: GaussianProcess, x: np.ndarray) -> ProjectedKernel | None:
    """None where the kernel is to be exact."""
    forecast = None if is_precomputed(model.net) else forecast_of(model, x.shape[1:], len(x))
    if not forecast or not forecast.projection:
        return None
    return learnt_kernel(kernel_of(model), forecast.projection, x, np.random.default_rng(0))


@contextlib.contextmanager
def telling_of_rank(model: GaussianProcess, x: np.ndarray) -> Iterator[None]:
    """Around a fit, if its exact kernel turns out too long or too large."""
    if is_precomputed(model.net) or forecast_of(model, x.shape[1:], len(x)) or model.inducing:
        yield
        return
    work = workload_of(model, x.shape[1:], len(x))
    with work.advising():
        if model.store is None:
            require_exact_room(len(x), _budget(model))
        warn_if_long(work)
        yield


def basis_of(model: GaussianProcess, x: np.ndarray) -> np.ndarray | None:
    """The rows of the inducing images, if there are to be any."""
    return chosen_basis(x, None if model.inducing is None else whole_number("inducing", model.inducing))


def groups_of(model: GaussianProcess, x: np.ndarray, y: np.ndarray, is_classification: bool, declared: Any) -> Groups:
    """A kernel's rows show only exact copies, as they are no pictures."""
    return found_groups(x, y, is_classification, declared, model.threads, exact=is_precomputed(model.net))


def train_on(
    model: GaussianProcess, x: np.ndarray, groups: Groups, known: KnownKernel, gains: np.ndarray | None = None
) -> Training:
    """Gives the model its images. `gains` multiply the rows and columns of their kernel."""
    matrix = known if isinstance(known, np.ndarray) else None
    projected = model.projected_ = known if isinstance(known, ProjectedKernel) else projected_kernel_of(model, x)
    has_features = projected is not None and not projected.projection.tail
    basis = sampled_rows(len(x)) if has_features else basis_of(model, x)
    kept = slice(None) if basis is None else basis
    model.n_features_in_ = getattr(model, "n_features_in_", x.shape[1])
    model.copies_ = groups.copies
    model.held_groups_ = groups.held[kept]
    if is_precomputed(model.net):
        matrix = x[:, kept]
    model.X_train_ = np.arange(len(x))[kept] if is_precomputed(model.net) else x[kept].copy()
    if matrix is not None:
        return training_on_all(solver_for_matrix(matrix, basis, gains), groups)
    if projected and not has_features:
        x = model.X_train_
        model.projected_ = replace(projected, remembered=Remembered(x))
    if projected and has_features:
        training = training_on_all(LowRank.of_features(projected.features(x, model.store), gains), groups)
    else:
        kernel = model.projected_ or kernel_of(model)
        solver = choose_solver(kernel, x, basis, gains, model.store, _budget(model))
        training = training_for(solver, kernel, x, groups, gains, _budget(model))
    if projected is None or projected.stands_alone:
        return training
    return training._replace(remainders=partial(affordable_remainders, projected, x))


def adopt(model: GaussianProcess, posterior: Posterior) -> None:
    """Completes a fit. Predictions keep to this kernel, whatever `set_params` does afterwards."""
    model.posterior_ = posterior
    model.__dict__.update({f"{name}_": value for name, value in vars(posterior).items() if name in SHOWN})
    if getattr(model, "intercept_", 0) is None:
        del model.intercept_
    model.headings_ = list(getattr(model, "feature_names_in_", getattr(model, "headings_", [])))
    model.kernel_ = None
    if not is_precomputed(model.net):
        # A translated network has judged the training images. Its verdict on new ones would depend on their batch.
        model.kernel_ = replace(kernel_of(model), net=with_image_checks(model.net, ()))
        if projected := model.projected_:
            remembered = projected.remembered or Remembered(model.X_train_)
            model.projected_ = replace(projected, exact=model.kernel_, remembered=remembered)
        model.error_ = projected.measurement.error if projected else 0.0
        model.tail_ = projected.projection.tail if projected else len(model.net.layers)
        model.familiarity_ = Familiarity(partial(described, model.X_train_, getattr(model, "held_groups_", None)))


def forget_images(model: GaussianProcess) -> None:
    """With features throughout they serve only `unfamiliar`, which an `AutoGP` answers itself."""
    model.X_train_, model.held_groups_ = model.X_train_[:0].copy(), model.held_groups_[:0]
    model.projected_ = replace(model.projected_, remembered=None)
    adopt(model, model.posterior_)


def restored(cls: Any, contents: archive.Contents) -> Any:
    model, posterior = archive.unpacked(contents, cls)
    adopt(model, posterior)
    return model


def new_items(model: GaussianProcess, x: np.ndarray, diagonal: Any = None, test_kernel: Any = None) -> NewItems:
    """`x` is checked already."""
    if model.kernel_ is None:
        return precomputed.NewRows(x[:, model.X_train_], diagonal, test_kernel)
    precomputed.refuse_beside_a_network(diagonal=diagonal, test_kernel=test_kernel)
    projected = model.projected_ and model.projected_.on_threads(model.threads)
    return _NewImages(model, projected or replace(model.kernel_, threads=model.threads), x)


@dataclass
class _NewImages:
    model: GaussianProcess
    kernel: ExactKernel | ProjectedKernel
    x: np.ndarray

    def crosses(self) -> Iterator[np.ndarray]:
        if isinstance(self.kernel, ProjectedKernel) and not self.kernel.projection.tail:
            return (each.astype(float) for each in self.kernel.features(self.x))
        basis = self.model.X_train_
        rows = max(int(min(PREDICTION_ENTRIES, _budget(self.model) / BYTES_PER_ENTRY)) // len(basis), 1)
        return map(self.kernel.rows(self.x, basis), slices(len(self.x), rows))

    def diagonal(self) -> np.ndarray:
        return self.kernel.diagonal(self.x)

    def matrix(self) -> np.ndarray:
        require_room(len(self.x))
        matrix = self.kernel.matrix(self.x)
        if isinstance(self.kernel, ProjectedKernel):  # each item's remainder is added back, as if it were its own
            np.fill_diagonal(matrix, self.diagonal())
        return matrix

    def check_explained(self, prior: np.ndarray, explained: np.ndarray) -> None:
        """Both come from one kernel, or the second from its projection."""

    def solver(self, gains: np.ndarray | None) -> Solver:
        return choose_solver(self.kernel, self.model.X_train_, None, gains, self.model.store, _budget(self.model))


def _budget(model: GaussianProcess) -> float:
    return total_memory() / 2 if model.memory is None else real_number("memory", model.memory, above=0)
