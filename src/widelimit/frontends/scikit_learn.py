"""The kernel for scikit-learn's own estimators."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from widelimit.errors import InputError
from widelimit.kernels.functions import kernel, kernel_diagonal
from widelimit.kernels.task import check_one_output, one_kind
from widelimit.model.images import shaped_images
from widelimit.model.network import Network, steps_on


class SklearnKernel(Kernel):
    """A scikit-learn `Kernel`, for `GaussianProcessRegressor`, `SVC` and whatever else takes a callable kernel.

    It has no hyperparameters of its own: combine it with `ConstantKernel` and `WhiteKernel`. While an optimiser tunes
    those, its matrix is computed only once.

    Args:
        net: A network whose output has no positions, as after `Dense`.
        input_shape: `(channels, *spatial)`, to read flat rows as images. By default they are rows of features.
        kind: "nngp" or "ntk".
        threads: By default, all cores.

    >>> import widelimit as wl
    >>> from sklearn.svm import SVC
    >>> net = wl.Network(wl.Conv(2), wl.ReLU(), wl.Dense())
    >>> SVC(kernel=wl.SklearnKernel(net, (1, 2))).fit([[0, 1], [1, 0]], ["right", "left"]).predict([[0, 2]])
    array(['right'], dtype='<U5')
    """

    def __init__(
        self, net: Network, input_shape: Sequence[int] | None = None, kind: str = "nngp", threads: int | None = None
    ) -> None:
        self.net = net
        self.input_shape = input_shape
        self.kind = kind
        self.threads = threads
        self._last: tuple[dict, np.ndarray, np.ndarray] | None = None  # options, images and their matrix

    def __call__(self, X: Any, Y: Any = None, eval_gradient: bool = False) -> Any:
        """The matrix `(len(X), len(Y))`; with `eval_gradient`, also its gradient in no hyperparameters."""
        x = self._images(X)
        options: dict[str, Any] = {"kind": one_kind(self.kind), "threads": self.threads}
        if Y is not None and eval_gradient:
            raise InputError("Y: scikit-learn's kernels give a gradient only without it")
        if Y is not None and Y is not X:
            return kernel(self.net, x, self._images(Y), **options).reshape(len(x), -1)
        if not eval_gradient:
            return kernel(self.net, x, **options).reshape(len(x), -1)
        if not (self._last and self._last[0] == self.get_params() and np.array_equal(self._last[1], x)):
            self._last = self.get_params(), x.copy(), self(x)
        return self._last[2].copy(), np.empty((len(x), len(x), 0))  # a copy, as the caller adds to its diagonal

    def diag(self, X: Any) -> np.ndarray:
        """The kernel of each row with itself.

        Args:
            X: Rows, `(n, features)`.

        >>> import widelimit as wl
        >>> wl.SklearnKernel(wl.Network(wl.Dense())).diag([[1.0], [2.0]])
        array([1., 4.])
        """
        return kernel_diagonal(self.net, self._images(X), kind=one_kind(self.kind), threads=self.threads).ravel()

    def is_stationary(self) -> bool:
        """It is not.

        >>> import widelimit as wl
        >>> wl.SklearnKernel(wl.Network(wl.Dense())).is_stationary()
        False
        """
        return False

    def _images(self, X: Any) -> np.ndarray:
        images = shaped_images("X", np.asarray(X), self.input_shape)
        check_one_output(steps_on(self.net, images.shape[1:]))
        return images

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None}

    def __repr__(self) -> str:
        return f"SklearnKernel(<{len(self.net.layers)} layers>, input_shape={self.input_shape}, kind={self.kind!r})"
