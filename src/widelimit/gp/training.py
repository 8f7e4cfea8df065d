"""How an ensemble of infinitely wide networks trains."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widelimit.data.headings import headings_of
from widelimit.errors import InputError, real_number, warn
from widelimit.gp import precomputed
from widelimit.gp.dynamics import Dynamics, checked_times
from widelimit.gp.precomputed import NewRows, checked_square, checked_values, is_precomputed, refuse_beside_a_network
from widelimit.gp.solvers.spectrum import require_room
from widelimit.gp.targets import checked_numbers
from widelimit.kernels.exact import ExactKernel
from widelimit.kernels.task import KINDS, by_kind, one_kind
from widelimit.model.images import checked_images
from widelimit.model.network import Network, checked_network
from widelimit.model.steps import has_dropout
from widelimit.support.disk import PathLike
from widelimit.support.memory import require_memory
from widelimit.support.progress import showing

SHOWN_RANGE = 1e-5  # of losses in a plot
FEWEST_FOR_LINE = 10  # times, below which each is marked


@dataclass(frozen=True, repr=False)
class Ensemble:
    """The outputs of trained networks, over their initialisations, as `GradientFlow.predict` gives them.

    Attributes:
        mean: `(*times, n)`, or `(*times, n, outputs)` if the targets have that axis.
        covariance: `(*times, n, n)`, of each output. Different outputs are independent. None for a
            precomputed kernel without the matrices that it needs.
    """

    mean: np.ndarray
    covariance: np.ndarray | None

    def __repr__(self) -> str:
        return f"Ensemble(mean=<{self.mean.shape}>, covariance=<{getattr(self.covariance, 'shape', None)}>)"


@dataclass(frozen=True, repr=False)
class LearningCurves:
    """Half the mean squared error at each time, as `GradientFlow.learning_curves` gives it.

    Attributes:
        times: `(times,)`, as are the others.
        train: What one network's training loss is expected to be. None for a precomputed NTK without its NNGP.
        train_of_mean: The training loss of the ensemble's mean, which lacks the scatter between networks.
        test: Likewise on the test images, or None.
        test_of_mean: Likewise, or None.
    """

    times: np.ndarray
    train: np.ndarray | None
    train_of_mean: np.ndarray
    test: np.ndarray | None = None
    test_of_mean: np.ndarray | None = None

    def __repr__(self) -> str:
        names = ("train_of_mean", "test_of_mean") if self.train is None else ("train", "test")
        ends = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        losses = "".join(f", {name}=<{values[0]:.3g} to {values[-1]:.3g}>" for name, values in ends.items())
        return f"LearningCurves(times=<{len(self.times)}>{losses})"

    def plot(self, path: PathLike | None = None) -> Any:
        """The curves on logarithmic axes, which have no place for the times 0 and infinity.

        Args:
            path: A .png, .pdf or .svg file to save them in.

        Returns:
            A Matplotlib `Figure`, on whose `.axes[0]` more can be drawn.

        >>> import widelimit as wl
        >>> flow = wl.GradientFlow(wl.Network(wl.Dense()), [[1.0]], [1.0])
        >>> figure = flow.learning_curves([0.1, 1.0, 10.0]).plot("curves.png")
        """
        from widelimit.support import plotting

        is_shown = (self.times > 0) & np.isfinite(self.times)
        if not is_shown.any():
            raise InputError("times: a plot needs some between 0 and infinity, such as np.geomspace(1, 1e4, 50)")
        order = np.flatnonzero(is_shown)[np.argsort(self.times[is_shown])]
        figure = plotting.Figure((6.4, 4), layout="constrained")
        axes = figure.subplots()
        marker = "." if len(order) < FEWEST_FOR_LINE else ""
        for name, colour in (("train", plotting.BLUE), ("test", plotting.ORANGE)):
            for suffix, style, label in (("", "-", "one network"), ("_of_mean", "--", "the ensemble's mean")):
                if (losses := getattr(self, name + suffix)) is not None:
                    axes.loglog(
                        self.times[order], losses[order], marker + style, color=colour, label=f"{name}, {label}"
                    )
        highest = max(np.max(line.get_ydata()) for line in axes.lines)
        if axes.get_ylim()[0] < SHOWN_RANGE * highest:  # the training loss ends by falling exponentially
            axes.set_ylim(SHOWN_RANGE * highest, 2 * highest)
        plotting.tidy(axes, "Training at infinite width", "steps", "half the mean squared error")
        axes.legend(frameon=False, fontsize=9)
        return plotting.saved(figure, path)


class GradientFlow:
    """Infinitely wide networks that are trained on half the mean squared error, over all images and outputs.

    Time counts steps of full-batch gradient descent, in the limit of small steps. In PyTorch that is `SGD` with the
    same learning rate, on `mse_loss(module(x), y) / 2`.

    Args:
        net: A network whose output has no positions, as after `Dense`. Or "precomputed": then `x` is the kernel that
            drives the training, and the methods take its `(new, n)` matrix in the place of images.
        x: Training images, `(n, channels, *spatial)`; or their kernel, `(n, n)`.
        y: Their targets, `(n,)` or `(n, outputs)`. For classes, give one-hot rows.
        learning_rate: Of one step.
        kind: "ntk" trains all layers. "nngp" makes the NNGP the training kernel, as training only the last layer
            does in the NTK parameterisation, and ends in the Bayesian posterior.
        nngp: Beside a precomputed NTK, the NNGP of the training items, `(n, n)`. Only covariances need it.
        threads: By default, all cores.
        progress: True shows it, and False hides it. By default, long work shows it in a terminal or a notebook.

    Attributes:
        largest_learning_rate: From which gradient descent diverges.

    >>> import widelimit as wl
    >>> flow = wl.GradientFlow(wl.Network(wl.Dense()), [[1.0]], [2.0], learning_rate=0.1)
    >>> flow.predict([[3.0]], times=[0, 10, float("inf")]).mean.round(3)  # 6 (1 - exp(-t / 10))
    array([[0.   ],
           [3.793],
           [6.   ]])
    """

    def __init__(
        self,
        net: Network | str,
        x: Any,
        y: Any,
        *,
        learning_rate: float = 1.0,
        kind: str = "ntk",
        nngp: Any = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self._kind = one_kind(kind)
        self._progress = progress
        self._x = checked_images("x", x).copy()
        self._y = checked_numbers("y", y, count := len(self._x))
        self._rate = real_number("learning_rate", learning_rate, above=0) / self._y.size
        require_room(count)
        self._kernel = None
        if is_precomputed(net):
            driving = checked_square("x", x, count, precomputed.TRAINING_MATRIX)
            self._headings = headings_of(x)
            self._prior = driving if self._is_its_own_prior(nngp) else nngp
            if nngp is not None:
                self._prior = checked_square("nngp", nngp, count, "the NNGP of the training items")
        else:
            self._kernel = ExactKernel(checked_network(net), threads=threads, predicts=True)
            if has_dropout(self._kernel.task(self._x.shape[1:]).steps):
                warn("with Dropout, this is the training of networks whose masks stay fixed, one for each image")
            refuse_beside_a_network(nngp=nngp)
            self._prior, driving = self._kernels(self._kernel, self._x, None)
        self._dynamics = Dynamics(driving)

    @property
    def largest_learning_rate(self) -> float:
        with np.errstate(divide="ignore"):
            return float(2 * self._y.size / self._dynamics.spectrum[0][-1])

    def predict(self, x: Any = None, times: Any = None, *, nngp: Any = None, test_kernel: Any = None) -> Ensemble:
        """The mean and the covariance of the trained networks' outputs.

        After training with the NTK the covariance is not that of a Gaussian process with the NTK as its kernel: the
        networks start from the NNGP, and move by the NTK.

        Args:
            x: Images, `(n, channels, *spatial)`. By default, the training images.
            times: One number or an array of them, which may be infinite. By default, the end of training.
            nngp: For the covariance with a precomputed NTK: the NNGP of the new and the training items, like `x`.
            test_kernel: For the covariance with a precomputed kernel: the NNGP of the new items among themselves.

        Returns:
            An `Ensemble`, with `.mean` and `.covariance`.

        >>> import widelimit as wl
        >>> wl.GradientFlow(wl.Network(wl.Dense()), [[1.0, 0.0]], [2.0]).predict([[1.0, 2.0]]).covariance.round(6)
        array([[2.]])
        """
        steps = checked_times("times", times)
        x = None if x is None else self._new_items("x", x)
        count = len(self._x if x is None else x)
        require_memory(16 * (steps.size + 2) * count**2, "the covariances", "use fewer times or images")
        self._check_rate(steps)
        flow_times = (self._rate * steps).ravel()
        dynamics = self._dynamics
        y = self._y.reshape(len(self._y), -1)
        covariances = None
        if x is None:
            means = [y - dynamics.remaining(time, y) for time in flow_times]
            if self._prior is not None:
                covariances = [dynamics.training_covariance(time, self._prior) for time in flow_times]
        else:
            cross, across = self._with_training(x, nngp, test_kernel=test_kernel)
            means = [cross @ dynamics.solved(time, y) for time in flow_times]
            if across is not None:
                with showing(self._progress):
                    own = self._kernel.matrix(x) if self._kernel else NewRows(x, test_kernel=test_kernel).matrix()
                covariances = [dynamics.covariance(time, cross, (self._prior, across, own)) for time in flow_times]
        mean = np.reshape(means, (*steps.shape, count, *self._y.shape[1:]))
        return Ensemble(mean, None if covariances is None else np.reshape(covariances, (*steps.shape, count, count)))

    def learning_curves(
        self, times: Any = None, x_test: Any = None, y_test: Any = None, *, nngp: Any = None, diagonal: Any = None
    ) -> LearningCurves:
        """The losses over time, on the training images and on others.

        Args:
            times: A list of them. By default 100, from before the quickest direction is learnt to after the slowest.
            x_test: Images, `(n, channels, *spatial)`.
            y_test: Their targets, with the outputs of `y`.
            nngp: For `.test` with a precomputed NTK: the NNGP of the test and the training items, like `x_test`.
            diagonal: For `.test` with a precomputed kernel: each test item's NNGP with itself.

        Returns:
            `LearningCurves`, which can `.plot()`.

        >>> import widelimit as wl
        >>> wl.GradientFlow(wl.Network(wl.Dense()), [[1.0]], [1.0]).learning_curves([0, 1]).train.round(3)
        array([1.   , 0.135])
        """
        if (x_test is None) != (y_test is None):
            raise InputError("x_test and y_test: give both, or neither")
        steps = self._telling_times() if times is None else checked_times("times", times).ravel()
        self._check_rate(steps)
        vectors = self._dynamics.spectrum[1]
        # In the eigenbasis, each time costs no product of matrices.
        targets = vectors.T @ self._y.reshape(len(self._y), -1)
        prior: Any = None if self._prior is None else vectors.T @ self._prior @ vectors
        squared_decays = np.array([self._dynamics.decays(2 * self._rate * step) for step in steps])
        train_of_mean = squared_decays @ (targets**2).sum(1) / (2 * targets.size)
        train = None if prior is None else train_of_mean + squared_decays @ prior.diagonal() / (2 * len(prior))
        if x_test is None:
            return LearningCurves(steps, train, train_of_mean)

        x = self._new_items("x_test", x_test)
        y = checked_numbers("y_test", y_test, len(x)).reshape(len(x), -1)
        if y.shape[1] != targets.shape[1]:
            raise InputError(f"y_test: it has {y.shape[1]} outputs, and y has {targets.shape[1]}; they must agree")
        cross, across = self._with_training(x, nngp, diagonal=diagonal)
        cross = cross @ vectors
        gains = np.array([self._dynamics.gains(self._rate * step) for step in steps])
        test_of_mean = np.array([np.mean((cross @ (gain[:, None] * targets) - y) ** 2) / 2 for gain in gains])
        if across is None:
            return LearningCurves(steps, train, train_of_mean, None, test_of_mean)
        with showing(self._progress):
            own = self._kernel.diagonal(x) if self._kernel else NewRows(x, diagonal).diagonal()
        traces = own.sum() + np.vecdot(gains @ (cross.T @ cross * prior) - 2 * (across @ vectors * cross).sum(0), gains)
        return LearningCurves(steps, train, train_of_mean, test_of_mean + traces / (2 * len(x)), test_of_mean)

    def _check_rate(self, steps: np.ndarray) -> None:
        """The end of the flow does not depend on it."""
        if np.isfinite(steps).any() and self._rate * self._y.size >= self.largest_learning_rate:
            warn(
                f"learning_rate: real steps diverge from {self.largest_learning_rate:.3g} on; this is the flow that "
                "smaller steps would follow, on another scale of time"
            )

    def _telling_times(self) -> np.ndarray:
        rates = self._rate * self._dynamics.spectrum[0]
        rates = rates[rates > 0] if rates.any() else np.ones(1)
        return np.geomspace(0.01 / rates[-1], 5 / rates[0], 100)

    def _kernels(self, kernel: ExactKernel, x1: np.ndarray, x2: np.ndarray | None) -> tuple[Any, Any]:
        """The NNGP, and the kernel that drives the training."""
        with showing(self._progress):
            found = replace(kernel, kind=KINDS if self._kind == "ntk" else "nngp").matrix(x1, x2)
        return by_kind(KINDS, found, axis=2) if self._kind == "ntk" else (found, found)

    def _is_its_own_prior(self, nngp: Any) -> bool:
        if self._kind == "nngp" and nngp is not None:
            raise InputError("nngp: with `kind='nngp'` the precomputed kernel is that already; leave it out")
        return self._kind == "nngp"

    def _with_training(self, x: np.ndarray, nngp: Any, **more: Any) -> tuple[np.ndarray, np.ndarray | None]:
        """The driving kernel of new and training items; and their NNGP, unless nothing was given for a covariance."""
        if self._kernel:
            refuse_beside_a_network(nngp=nngp, **more)
            across, cross = self._kernels(self._kernel, x, self._x)
            return cross, across
        if all(each is None for each in (nngp, *more.values())):
            return x, None
        if self._prior is None:
            raise InputError("nngp: covariances need that of the training items too; give it to GradientFlow")
        precomputed.check_same_columns("nngp", nngp, self._headings)
        what = "the NNGP of the new and the training items"
        return x, x if self._is_its_own_prior(nngp) else checked_values("nngp", nngp, x.shape, what)

    def _new_items(self, place: str, x: Any) -> np.ndarray:
        items = checked_images(place, x)
        if self._kernel is None:
            precomputed.check_same_columns(place, x, self._headings)
            return checked_values(place, x, (len(items), len(self._x)), precomputed.NEW_ROWS)
        if items.shape[1:] != self._x.shape[1:]:
            raise InputError(
                f"{place}: its images have shape {items.shape[1:]}, and the training ones {self._x.shape[1:]}"
            )
        return items
