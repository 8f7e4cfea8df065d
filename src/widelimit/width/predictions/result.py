"""A finite network's predictions beside its limit's, as users get them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from widelimit.errors import whole_number
from widelimit.support.disk import PathLike
from widelimit.width.predictions.posterior import TRUSTED_SIZE, TRUSTED_ZETA

ROUNDING = 1e-6  # of the largest deviation; where the Gaussian process has less, it is certain


@dataclass(frozen=True, eq=False, repr=False)
class PredictionGap:
    """The predictions of a finite Bayesian network and of the Gaussian process, all without the noise.

    The arrays are `(new images,)`, or `(new images, targets)` if `y` had two axes. Printing it says what is proved,
    what holds with approximate confidence, and what is heuristic.

    Attributes:
        mean: The finite network's predictive mean.
        variance: Its predictive variance.
        mean_error: The standard error of `mean`. It is infinite if that is not trusted.
        variance_error: Likewise of `variance`.
        gp_mean: The Gaussian process's mean.
        gp_variance: Its variance.
        method: "importance sampling" or "expansion". If None, the values are sampling's, and may be far off.
        effective_draws: The effective size of the weighted draws. Sampling is trusted from 100.
        zeta: The size of the expansion's parameter. It is trusted up to 0.25.
        draws: How many finite networks were drawn.
        noise: As it was given or chosen, relative to the mean of the kernel's diagonal.
        output_scale: Likewise, `(targets,)`.
        advice: None, unless the result is not trusted, or the fitted noise drowns the targets.
    """

    mean: np.ndarray
    variance: np.ndarray
    mean_error: np.ndarray
    variance_error: np.ndarray
    gp_mean: np.ndarray
    gp_variance: np.ndarray
    method: str | None
    effective_draws: float
    zeta: float
    draws: int
    noise: float
    output_scale: np.ndarray
    advice: str | None = None

    @property
    def trusted(self) -> bool:
        """Whether either method can be trusted."""
        return self.method is not None

    @property
    def shift(self) -> np.ndarray:
        """How far each mean moves, in the Gaussian process's deviations."""
        return self._in_deviations(self.mean - self.gp_mean)

    @property
    def shift_error(self) -> np.ndarray:
        """The standard error of `shift`."""
        return self._in_deviations(self.mean_error)

    def _in_deviations(self, values: np.ndarray) -> np.ndarray:
        deviations = np.sqrt(self.gp_variance)
        return values / np.maximum(deviations, ROUNDING * deviations.max() or 1.0)

    def __repr__(self) -> str:
        return f"PredictionGap(mean=<{self.mean.shape}>, method={self.method!r}, trusted={self.trusted})"

    def __str__(self) -> str:
        title = f"Predictions of the finite network against the Gaussian process's, from {self.draws:,} draws"
        return "\n  ".join([title, *self.findings()])

    def findings(self) -> list[str]:
        """The lines that printing shows.

        >>> import widelimit as wl
        >>> gap = wl.prediction_gap(wl.Network(wl.Dense()), [[1.0]], [1.0], [[2.0]], width=1, noise=0.1)
        >>> gap.findings()
        ['proved: they are equal, as the network is Gaussian at every width']
        """
        if not self.draws:
            return ["proved: they are equal, as the network is Gaussian at every width"]
        low, high = (f"{each:.3g}" for each in (self.output_scale.min(), self.output_scale.max()))
        model = f"at the noise {self.noise:.3g} and the output scale {low if low == high else f'{low} to {high}'}"
        return [model, *self._claims(), *([f"advice: {self.advice}"] if self.advice else [])]

    def _claims(self) -> list[str]:
        checks = (
            f"the effective draws are {self.effective_draws:,.0f}, of the {TRUSTED_SIZE} that sampling needs; "
            f"the expansion's small parameter is {self.zeta:.2g}, of the {TRUSTED_ZETA} that it allows"
        )
        if not self.trusted:
            return [f"heuristic: not trusted, so the finite network's predictions are unknown ({checks})"]
        furthest = np.abs(self.shift).argmax()
        changes = self._in_deviations(self._in_deviations(self.variance - self.gp_variance))
        errors = self._in_deviations(self._in_deviations(self.variance_error))
        most = np.abs(changes).argmax()
        if self.method == "expansion":
            basis = "heuristic: the method, an expansion to first order in 1 / width, whose errors allow for its bias"
        else:
            basis = "proved: the method, importance sampling by Bayes' rule, is exact as the draws grow"
        return [
            f"approximate confidence (+- a standard error): the mean moves by up to "
            f"{abs(self.shift.flat[furthest]):.3f} +- {self.shift_error.flat[furthest]:.3f} deviations, and the "
            f"variance's largest change is {changes.flat[most]:+.1%} +- {errors.flat[most]:.1%}",
            basis,
            f"heuristic: trusted ({checks})",
        ]

    def plot(self, path: PathLike | None = None, *, target: int = 0) -> Any:
        """Both predictions with their deviations, and below them the mean's shift with two standard errors.

        Args:
            path: A .png, .pdf or .svg file to save it in.
            target: Which column of `y`, from 0.

        Returns:
            A Matplotlib `Figure`.

        >>> import widelimit as wl
        >>> net = wl.Network(wl.Dense(), wl.ReLU(), wl.Dense())
        >>> gap = wl.prediction_gap(net, [[1.0, 0.0]], [1.0], [[1.0, 1.0]], width=16, noise=0.1, seed=0)
        >>> figure = gap.plot("predictions.png")
        """
        from matplotlib.ticker import MaxNLocator

        from widelimit.support import plotting

        target = whole_number("target", target, least=0, most=len(self.output_scale) - 1)

        def column(values: np.ndarray) -> np.ndarray:
            return values.reshape(len(values), -1)[:, target]

        figure = plotting.Figure((7, 5), layout="constrained")
        above, below = figure.subplots(2, sharex=True, height_ratios=(2, 1))
        places = np.arange(len(self.mean))
        style = {"fmt": "o", "markersize": 4, "linewidth": 1.2}
        finite = f"finite network, {f'by {self.method}' if self.trusted else 'NOT TRUSTED'}"
        for offset, mean, variance, colour, label in (
            (-0.15, self.gp_mean, self.gp_variance, plotting.GREY, "Gaussian process"),
            (0.15, self.mean, self.variance, plotting.BLUE if self.trusted else plotting.RED, finite),
        ):
            above.errorbar(places + offset, column(mean), np.sqrt(column(variance)), color=colour, label=label, **style)
        errors = 2 * column(self.shift_error) if self.trusted else None
        below.errorbar(
            places, column(self.shift), errors, color=plotting.BLUE if self.trusted else plotting.RED, **style
        )
        below.axhline(0, color=plotting.GREY, linewidth=1)
        below.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        plotting.tidy(above, "Predictions", "", "mean ± deviation")
        title = "The mean's shift ± 2 standard errors" if self.trusted else "The mean's shift, whose error is unknown"
        plotting.tidy(below, title, "new image", "deviations")
        figure.legend(frameon=False, fontsize=9, loc="outside lower center", ncols=2)
        return plotting.saved(figure, path)
