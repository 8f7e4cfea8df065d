"""How an ensemble of infinitely wide networks trains."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from widelimit.disk import PathLike
from widelimit.engines.task import KINDS, Task, one_kind
from widelimit.errors import InputError, real_number, shown, warn
from widelimit.gram.kernel import kernel, kernel_diagonal
from widelimit.inference.dynamics import Dynamics, checked_times
from widelimit.inference.kernels import check_one_output
from widelimit.inference.solvers.spectrum import require_room
from widelimit.model.images import checked_images
from widelimit.model.network import Network
from widelimit.model.steps import has_dropout
from widelimit.runtime import require_memory

SHOWN_RANGE = 1e-5  # of losses in a plot
FEWEST_FOR_LINE = 10  # times, below which each is marked


@dataclass(frozen=True, repr=False)
class Ensemble:
    """The outputs of trained networks, over their initialisations, as `GradientFlow.predict` gives them.

    Attributes:
        mean: `(*times, n)`, or `(*times, n, outputs)` if the targets have that axis.
        covariance: `(*times, n, n)`, of each output. Different outputs are independent.
    """

    mean: np.ndarray
    covariance: np.ndarray

    def __repr__(self) -> str:
        return f"Ensemble(mean=<{self.mean.shape}>, covariance=<{self.covariance.shape}>)"


@dataclass(frozen=True, repr=False)
class LearningCurves:
    """Half the mean squared error at each time, as `GradientFlow.learning_curves` gives it.

    Attributes:
        times: `(times,)`, as are the others.
        train: What one network's training loss is expected to be.
        train_of_mean: The training loss of the ensemble's mean, which lacks the scatter between networks.
        test: Likewise on the test images, or None.
        test_of_mean: Likewise, or None.
    """

    times: np.ndarray
    train: np.ndarray
    train_of_mean: np.ndarray
    test: np.ndarray | None = None
    test_of_mean: np.ndarray | None = None

    def __repr__(self) -> str:
        ends = {name: getattr(self, name) for name in ("train", "test") if getattr(self, name) is not None}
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
        from widelimit import plotting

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
        if path is not None:
            plotting.save(figure, path)
        return figure


class GradientFlow:
    """Infinitely wide networks that are trained on half the mean squared error, over all images and outputs.

    Time counts steps of full-batch gradient descent, in the limit of small steps. In PyTorch that is `SGD` with the
    same learning rate, on `mse_loss(module(x), y) / 2`.

    Args:
        net: A network whose output has no positions, as after `Dense`.
        x: Training images, `(n, channels, *spatial)`.
        y: Their targets, `(n,)` or `(n, outputs)`. For classes, give one-hot rows.
        learning_rate: Of one step.
        kind: "ntk" trains all layers. "nngp" makes the NNGP the training kernel, as training only the last layer
            does in the NTK parameterisation, and ends in the Bayesian posterior.
        threads: By default, all cores.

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
        self, net: Network, x: Any, y: Any, *, learning_rate: float = 1.0, kind: str = "ntk", threads: int | None = None
    ) -> None:
        self._net = net
        self._kind = one_kind(kind)
        self._threads = threads
        self._x = checked_images("x", x).copy()
        self._y = _checked_targets("y", y, len(self._x))
        self._rate = real_number("learning_rate", learning_rate, above=0) / self._y.size
        steps = Task.checked(net, self._x.shape[1:], self._kind, None).steps
        check_one_output(steps)
        if has_dropout(steps):
            warn("with Dropout, this is the training of networks whose masks stay fixed, one for each image")
        require_room(len(self._x))
        self._prior, driving = self._kernels(self._x, None)
        self._dynamics = Dynamics(driving)

    @property
    def largest_learning_rate(self) -> float:
        with np.errstate(divide="ignore"):
            return float(2 * self._y.size / self._dynamics.spectrum[0][-1])

    def predict(self, x: Any = None, times: Any = None) -> Ensemble:
        """The mean and the covariance of the trained networks' outputs.

        After training with the NTK the covariance is not that of a Gaussian process with the NTK as its kernel: the
        networks start from the NNGP, and move by the NTK.

        Args:
            x: Images, `(n, channels, *spatial)`. By default, the training images.
            times: One number or an array of them, which may be infinite. By default, the end of training.

        Returns:
            An `Ensemble`, with `.mean` and `.covariance`.

        >>> import widelimit as wl
        >>> wl.GradientFlow(wl.Network(wl.Dense()), [[1.0, 0.0]], [2.0]).predict([[1.0, 2.0]]).covariance.round(6)
        array([[2.]])
        """
        steps = checked_times("times", times)
        x = None if x is None else self._new_images("x", x)
        count = len(self._x if x is None else x)
        require_memory(16 * (steps.size + 2) * count**2, "the covariances", "use fewer times or images")
        self._check_rate(steps)
        flow_times = (self._rate * steps).ravel()
        dynamics = self._dynamics
        y = self._y.reshape(len(self._y), -1)
        if x is None:
            means = [y - dynamics.remaining(time, y) for time in flow_times]
            covariances = [dynamics.training_covariance(time, self._prior) for time in flow_times]
        else:
            prior, cross = self._kernels(x, self._x)
            priors = self._prior, prior, kernel(self._net, x, threads=self._threads).reshape(count, count)
            means = [cross @ dynamics.solved(time, y) for time in flow_times]
            covariances = [dynamics.covariance(time, cross, priors) for time in flow_times]
        mean = np.reshape(means, (*steps.shape, count, *self._y.shape[1:]))
        return Ensemble(mean, np.reshape(covariances, (*steps.shape, count, count)))

    def learning_curves(self, times: Any = None, x_test: Any = None, y_test: Any = None) -> LearningCurves:
        """The losses over time, on the training images and on others.

        Args:
            times: A list of them. By default 100, from before the quickest direction is learnt to after the slowest.
            x_test: Images, `(n, channels, *spatial)`.
            y_test: Their targets, with the outputs of `y`.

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
        prior = vectors.T @ self._prior @ vectors
        squared_decays = np.array([self._dynamics.decays(2 * self._rate * step) for step in steps])
        train_of_mean = squared_decays @ (targets**2).sum(1) / (2 * targets.size)
        train = train_of_mean + squared_decays @ prior.diagonal() / (2 * len(prior))
        if x_test is None:
            return LearningCurves(steps, train, train_of_mean)

        x = self._new_images("x_test", x_test)
        y = _checked_targets("y_test", y_test, len(x)).reshape(len(x), -1)
        if y.shape[1] != targets.shape[1]:
            raise InputError(f"y_test: it has {y.shape[1]} outputs, and y has {targets.shape[1]}; they must agree")
        across, cross = (each @ vectors for each in self._kernels(x, self._x))
        gains = np.array([self._dynamics.gains(self._rate * step) for step in steps])
        test_of_mean = np.array([np.mean((cross @ (gain[:, None] * targets) - y) ** 2) / 2 for gain in gains])
        at_start = kernel_diagonal(self._net, x, threads=self._threads).sum()
        traces = at_start + np.vecdot(gains @ (cross.T @ cross * prior) - 2 * (across * cross).sum(0), gains)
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

    def _kernels(self, x1: np.ndarray, x2: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The NNGP, and the kernel that drives the training."""
        found = kernel(self._net, x1, x2, kind=KINDS if self._kind == "ntk" else "nngp", threads=self._threads)
        prior, driving = found if self._kind == "ntk" else (found, found)
        return prior.reshape(len(x1), -1), driving.reshape(len(x1), -1)

    def _new_images(self, place: str, x: Any) -> np.ndarray:
        images = checked_images(place, x)
        if images.shape[1:] != self._x.shape[1:]:
            raise InputError(
                f"{place}: its images have shape {images.shape[1:]}, and the training ones {self._x.shape[1:]}"
            )
        return images


def _checked_targets(place: str, y: Any, count: int) -> np.ndarray:
    try:
        targets = np.asarray(y).astype(float)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"{place}: expected numbers, got {shown(y)}; for classes, give one-hot rows") from None
    if targets.ndim not in (1, 2) or len(targets) != count or not targets.size:
        raise InputError(f"{place}: expected shape ({count},) or ({count}, outputs), got {targets.shape}")
    if not np.isfinite(targets).all():
        raise InputError(f"{place}: it holds NaN or infinity; every target must be finite")
    return targets
