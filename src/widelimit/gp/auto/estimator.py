"""`AutoGP`: the search as an estimator, and its file."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import r2_score
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from widelimit.data.headings import headings_of
from widelimit.data.labels import CLASSIFICATION, REGRESSION, as_classes
from widelimit.errors import InputError, warn
from widelimit.gp import archive
from widelimit.gp.accuracy import mismatch
from widelimit.gp.auto import files, inputs
from widelimit.gp.auto.choosing import chosen
from widelimit.gp.auto.examples import FromFiles
from widelimit.gp.auto.fitted import Fitted, Seen
from widelimit.gp.auto.workspace import workspace
from widelimit.gp.regressor import GPRegressor
from widelimit.gp.targets import checked_targets
from widelimit.kernels.task import checked_precision
from widelimit.model.network import Network
from widelimit.model.shapes import Shape
from widelimit.support.disk import PathLike
from widelimit.support.fitting import all_or_nothing
from widelimit.support.progress import showing


@dataclass(frozen=True, repr=False)
class Choice:
    """What an `AutoGP` chose.

    Attributes:
        net: The network, with its readout.
        shape: Of the images that it sees, `(channels, *spatial)`.
        whiten: Whether they are whitened.
        invariance: "flip" or None.
        inducing: The number of inducing points, or None.
        summary: All that in a few words.
        rank: Of the features that approximate the network's kernel, or None.
        tail: How many of the last layers are exact. With 0 it is features throughout.
    """

    net: Network
    shape: Shape
    whiten: bool
    invariance: str | None
    inducing: int | None
    summary: str
    rank: int | None
    tail: int

    def __repr__(self) -> str:
        return f"Choice({self.summary})"


@dataclass(eq=False, repr=False)
class AutoGP(BaseEstimator):
    """Chooses an infinitely wide network for labelled images within a budget of time, and fits it.

    It chooses the architecture, the readout, whitening and flips by leave-one-out, and then the best approximation that
    it can afford. It takes pictures, signals, volumes and tables, with classes or numbers to predict.

    Args:
        net: A network to fit as it is, on the images as they are. Then only inducing points are chosen, if needed.
        seconds: The budget, once the engine is compiled. By default 60, or no limit with `net`.
        task: "classification" or "regression". By default it follows from the labels.
        class_weight: "balanced" counts every class alike, however rare, so predictions aim at balanced accuracy.
            A dictionary gives classes their weights, which are otherwise 1.
        whiten: True or False settles whether the images are whitened.
        invariance: "flip" or None settles whether mirror images are treated alike.
        inducing: A number settles the inducing points.
        rank: A number settles on features throughout, of that rank. The model then holds no training images.
        kind: "nngp" or "ntk".
        input_shape: `(channels, *spatial)`, to read flat rows as images.
        dtype: Of the kernel. By default "float32" where a network is chosen for classes, and otherwise "float64".
        threads: By default, all cores.
        store: A folder for the kernels while it works, so that a killed fit resumes. They are deleted at the end,
            and nothing else is. It serves one fit at a time.
        progress: True shows it and the plan, and False hides them. By default they show in a terminal or a notebook.

    Attributes:
        task_: "classification" or "regression".
        classes_: The sorted labels, for classification.
        choice_: A `Choice`, which says what was chosen.
        expected_: An `Expectation`: the accuracy or the RMSE on new images, with a standard error, and each
            class's recall.
        copies_: How many of the images were found to be copies of others.
        n_features_in_: The length of the images' first axis: their channels, or a table's columns.
        feature_names_in_: The columns' names, if a table had them.
        model_: The fitted `GPClassifier` or `GPRegressor`, which takes images that are already prepared.

    >>> from sklearn.datasets import load_digits
    >>> import widelimit as wl
    >>> digits = load_digits()
    >>> model = wl.AutoGP(seconds=3).fit(digits.images[:100, None], digits.target[:100])
    >>> model.task_, model.score(digits.images[100:200, None], digits.target[100:200]) > 0.8
    ('classification', True)
    """

    net: Network | None = None
    _: KW_ONLY
    seconds: float | None = None
    task: str | None = None
    class_weight: str | dict[Any, float] | None = None
    whiten: bool | str = "auto"
    invariance: str | None = "auto"
    inducing: int | None = None
    rank: int | None = None
    kind: str = "nngp"
    input_shape: tuple[int, ...] | None = None
    dtype: Any = None
    threads: int | None = None
    store: PathLike | None = None
    progress: bool | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = self.input_shape is None
        task = getattr(self, "task_", self.task)
        tags.no_validation = task is None  # any y is then valid
        if task != REGRESSION:  # until the labels are seen too, so that scikit-learn's folds hold every class
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags()
        else:
            tags.target_tags.multi_output = True
            tags.estimator_type = "regressor"
            tags.regressor_tags = RegressorTags()
        return tags

    def fit(self, X: Any, y: Any, *, groups: Any = None) -> Self:
        """Choose a model and fit it. If that is refused or interrupted, the estimator stays as it was.

        Args:
            X: Images, `(n, channels, *spatial)`, or a table: a data frame or an array `(n, columns)`, which may hold
                categories, dates and gaps. Signals of unequal length come as a list of arrays `(channels, length)`
                or `(length,)`. `load_images(folder, resize="median")` gives photographs one size.
            y: Their labels `(n,)`, or targets `(n,)` or `(n, targets)`.
            groups: A name or a number for each image, such as its patient. A group is always held out whole, so
                `expected_` then holds for new groups.

        >>> import widelimit as wl
        >>> wl.AutoGP(seconds=1).fit([[1], [2], [3], [4]], [52.1, 53.9, 56.0, 58.1]).task_
        'regression'
        """
        given = X if isinstance(X, FromFiles) else FromFiles(X, headings_of(X), targets=headings_of(y))
        with all_or_nothing(self), showing(self.progress), workspace(self.store) as store:
            self._take(chosen(self, given, y, groups, store))
        return self

    def _take(self, fitted: Fitted) -> None:
        self.fitted_ = fitted
        self.model_ = model = fitted.model
        self.task_ = REGRESSION if fitted.classes is None else CLASSIFICATION
        self.expected_ = fitted.expectation
        self.copies_ = getattr(model, "copies_", 0)
        for name in ("classes_", "feature_names_in_"):  # of an earlier fit
            self.__dict__.pop(name, None)
        if fitted.classes is not None:
            self.classes_ = fitted.classes
        if any(fitted.headings):
            self.feature_names_in_ = np.array(fitted.headings, object)
        preparation = fitted.preparation
        self.n_features_in_ = math.prod(fitted.given_shape) if self.input_shape else fitted.given_shape[0]
        is_whitened = preparation.whitening is not None
        self.choice_ = Choice(
            model.net,
            preparation.shape,
            is_whitened,
            model.invariance,
            model.inducing,
            fitted.summary,
            model.rank,
            model.tail_,
        )

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Each image's likeliest class, or its targets' posterior mean.

        Args:
            X: Images, `(n, channels, *spatial)`, prepared by the model itself. Pictures of another size or colour mode
                are converted, and a data frame's columns are matched by name. If most are `unfamiliar`, it warns.
            return_std: For a regression, also give the standard deviation of a new observation.

        >>> import widelimit as wl
        >>> model = wl.AutoGP(seconds=1).fit([[1], [2], [3], [4]], [52.1, 53.9, 56.0, 58.1])
        >>> model.predict([[2.5]]).round()
        array([55.])
        """
        if isinstance(self._checked().model, GPRegressor):
            with showing(self.progress):
                return self.fitted_.regressed(self._seen_and_warned(X), return_std)
        if return_std:
            raise InputError("return_std: classes have no standard deviation; use predict_proba")
        return self.classes_[self.predict_proba(X).argmax(1)]

    @available_if(lambda self: getattr(self, "task_", self.task) != REGRESSION)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability, `(n, classes)` in the order of `classes_`. A regression has no such method.

        For an `unfamiliar` image they fall toward the classes' shares. With `class_weight="balanced"` they are
        those that would hold if all classes were equally common.

        Args:
            X: Images, as for `predict`.

        >>> import widelimit as wl
        >>> wl.AutoGP(seconds=1).fit([[-2], [-1], [1], [2]] * 5, list("aabb") * 5).predict_proba([[0], [3]]).shape
        (2, 2)
        """
        with showing(self.progress):
            return self._checked().probabilities(self._seen_and_warned(X))

    def unfamiliar(self, X: Any) -> np.ndarray:
        """Whether each image is unlike the training ones, `(n,)`. Of those from their source, 1% to 2% are.

        Args:
            X: Images, as for `predict`.

        >>> from sklearn.datasets import load_iris
        >>> import widelimit as wl
        >>> model = wl.AutoGP(seconds=1).fit(*load_iris(return_X_y=True))
        >>> model.unfamiliar([[5.0, 3.3, 1.5, 0.2], [5.0, 33, 1.5, 0.2]])
        array([False,  True])
        """
        return self._seen(X).unfamiliar

    def score(self, X: Any, y: Any) -> float:
        """The accuracy, or for a regression R^2.

        Args:
            X: Images, as for `predict`.
            y: Their true labels or targets.

        >>> import widelimit as wl
        >>> wl.AutoGP(seconds=1).fit([[-2], [-1], [1], [2]] * 5, list("aabb") * 5).score([[-3], [3]], ["a", "a"])
        0.5
        """
        predictions = self.predict(X)
        truth = checked_targets(y, len(predictions), self.task_).values
        if self.task_ == REGRESSION:
            return float(r2_score(truth, predictions))
        if reason := mismatch(truth, self.classes_):
            raise InputError(f"y: {reason}")
        return float(np.mean(as_classes(truth, self.classes_) == as_classes(predictions, self.classes_)))

    def save(self, path: PathLike) -> None:
        """Write all that a prediction needs, as arrays and JSON with no pickle. It is the file of `widelimit fit`.

        Args:
            path: The file. An earlier model is replaced whole or not at all, and any other file is refused.

        >>> import widelimit as wl
        >>> wl.AutoGP(seconds=1).fit([[1], [2], [3], [4]], [52.1, 53.9, 56.0, 58.1]).save("line.npz")
        """
        options = self.get_params(deep=False) | {"store": None, "threads": None, "progress": None}  # of this machine
        options["dtype"] = self.dtype and checked_precision(self.dtype)
        archive.write(path, files.packed(self._checked(), options))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a fitted model.

        Args:
            path: A file of `save` or `widelimit fit`, or a saved `GPClassifier` or `GPRegressor`.

        >>> import widelimit as wl
        >>> wl.AutoGP(seconds=1).fit([[1], [2], [3], [4]], [52.1, 53.9, 56.0, 58.1]).save("line.npz")
        >>> wl.AutoGP.load("line.npz").task_
        'regression'
        """
        fitted, options = archive.read(path, files.unpacked)
        estimator = cls(**options)
        estimator._take(fitted)
        return estimator

    def _checked(self) -> Fitted:
        check_is_fitted(self, "model_")
        return self.fitted_

    def _seen(self, X: Any) -> Seen:
        fitted = self._checked()
        fitted.model.threads = self.threads
        return fitted.seen(inputs.new_items(X, fitted, self.input_shape))

    def _seen_and_warned(self, X: Any) -> Seen:
        seen = self._seen(X)
        if seen.is_foreign:
            hint = f"; {seen.hint}" if seen.hint else ""
            items = f"{self.fitted_.noun}s"
            warn(f"most of these {items} are unlike the training ones, so `expected_` does not hold for them{hint}")
        return seen
