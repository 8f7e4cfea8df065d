"""Would the predictions change at a finite width?"""

import math
from typing import Any

import numpy as np

from widelimit.data.labels import REGRESSION, task_of
from widelimit.errors import InputError, random_generator, shown, warn, whole_number
from widelimit.gp.regressor import GPRegressor
from widelimit.gp.targets import centred_one_hot, checked_numbers
from widelimit.kernels.functions import kernel
from widelimit.model.images import checked_images
from widelimit.model.network import Network
from widelimit.model.steps import gaussian_readout
from widelimit.support.progress import showing
from widelimit.support.threads import thread_count
from widelimit.width.bracket import costs
from widelimit.width.finite.sampling import FiniteNetwork
from widelimit.width.finite.widths import Width
from widelimit.width.predictions.posterior import FEWEST_DRAWS, TRUSTED_ZETA, FinitePosterior, Measured, Predictions
from widelimit.width.predictions.result import PredictionGap

MAX_IMAGES = 2048  # training and new ones together
DROWNING_NOISE = 5  # times the kernel's variance


def prediction_gap(
    net: Network,
    x: Any,
    y: Any,
    x_new: Any,
    *,
    width: Width,
    noise: float | None = None,
    output_scale: float | None = None,
    draws: int | None = None,
    seed: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> PredictionGap:
    """The predictions of the finite Bayesian network beside those of its limit, the Gaussian process.

    Both have the prior and the noise that `GPRegressor` fits. The finite network's come from importance sampling or
    from an expansion in 1 / width, whichever can be trusted. If neither can, `.trusted` is false, with a warning.

    Args:
        net: A network that ends in `Dense`.
        x: The training images, `(n, channels, *spatial)`.
        y: Their targets, `(n,)` or `(n, targets)`. The network has an output channel for each target.
        x_new: The images to predict, `(new, channels, *spatial)`.
        width: The channels of the hidden layers: one number, or one for each random layer but the last, depth first.
        noise: A variance, relative to the mean of the kernel's diagonal. By default, the Gaussian process's likeliest.
        output_scale: A factor of the kernel and the noise. By default, each target's likeliest.
        draws: How many finite networks to draw, at least 128. By default 4,096, and more if that helps.
        seed: A whole number or a NumPy `Generator`.
        threads: By default, all cores.
        progress: True shows it, and False hides it. By default, long work shows it in a terminal or a notebook.

    Returns:
        A `PredictionGap`.

    >>> import widelimit as wl
    >>> net = wl.Network(wl.Dense(), wl.ReLU(), wl.Dense())
    >>> gap = wl.prediction_gap(net, [[1, 0], [0, 1]], [1.0, -1.0], [[2, 1]], width=256, noise=0.1, seed=0)
    >>> gap.trusted, bool(abs(gap.shift[0]) < 0.1)
    (True, True)
    """
    x = checked_images("x", x)
    images = _joined(x, checked_images("x_new", x_new))
    targets = checked_numbers("y", y, len(x))
    columns = targets.reshape(len(x), -1)
    rng = random_generator(seed)
    draws = None if draws is None else whole_number("draws", draws, least=FEWEST_DRAWS)
    network = FiniteNetwork(net, images, width, columns.shape[1])
    if (last := network.steps[-1]).positions > 1 or gaussian_readout(network.steps) is None:
        raise InputError(f"{last.path}: predictions are compared for networks that end in a Dense; add one")
    costs.check_affordable(network, draws, FEWEST_DRAWS)

    with showing(progress):
        model = GPRegressor(net, noise=noise, output_scale=output_scale, intercept=False, threads=threads)
        model.fit(x, columns)
        limit = kernel(net, images, threads=threads).reshape(len(images), -1)
        ridge = (model.noise_ + model.jitter_) * (limit.diagonal()[: len(x)].mean() or 1.0)
        deviations = np.sqrt(model.output_scale_)
        finite = FinitePosterior(limit, columns / deviations, ridge)
        if network.is_gaussian:
            zeros = np.zeros_like(finite.gp_mean)
            posterior = Measured(
                Predictions(finite.gp_mean, finite.gp_variance, zeros, zeros), "expansion", 0.0, 0.0, 0
            )
        else:
            posterior = finite.measure(network, draws, rng, thread_count(threads))
    advice = _advice(posterior, model)
    if advice:
        warn(advice)

    def restored(values: np.ndarray, power: int) -> np.ndarray:
        return (values * deviations**power).reshape(-1, *targets.shape[1:])

    return PredictionGap(
        mean=restored(posterior.predictions.mean, 1),
        variance=restored(posterior.predictions.variance, 2),
        mean_error=restored(posterior.predictions.mean_error, 1),
        variance_error=restored(posterior.predictions.variance_error, 2),
        gp_mean=restored(finite.gp_mean, 1),
        gp_variance=restored(finite.gp_variance, 2),
        method=posterior.method,
        effective_draws=posterior.effective_draws,
        zeta=posterior.zeta,
        draws=posterior.draws,
        noise=model.noise_,
        output_scale=model.output_scale_,
        advice=advice,
    )


def _advice(posterior: Measured, model: GPRegressor) -> str | None:
    if posterior.method is None:
        remedies = "raise `noise=`" if model.output_scale is None else "raise `noise=` or `output_scale=`"
        if model.output_scale is None and model.noise is not None:  # too much of it shrinks the fitted scale
            remedies = "try another `noise=` or leave it out"
        return (
            "neither importance sampling nor the expansion can be trusted: make the network about "
            f"{max(math.ceil(posterior.zeta / TRUSTED_ZETA), 2):,} times as wide, {remedies}, or use fewer training "
            "images or targets"
        )
    if model.noise is None and model.noise_ > DROWNING_NOISE and posterior.draws:
        return (
            "the likeliest noise is so large that both models all but ignore the targets, and agree for that reason "
            "alone: give `noise=`, or more training images"
        )
    return None


def _joined(x: np.ndarray, x_new: np.ndarray) -> np.ndarray:
    if x_new.shape[1:] != x.shape[1:]:
        raise InputError(f"x_new: its images have shape {x_new.shape[1:]}, and those of x {x.shape[1:]}")
    if (count := len(x) + len(x_new)) > MAX_IMAGES:
        raise InputError(f"there are {count:,} training and new images, past the limit of {MAX_IMAGES:,}; use fewer")
    return np.concatenate([x, x_new], dtype=float)


def targets_of(labels: np.ndarray, regression: bool, task: str | None) -> tuple[list[Any], np.ndarray]:
    """A name for each column of targets, and those: the labels as numbers, or centred one-hot rows."""
    if regression:
        try:
            return ["label"], labels.astype(float)[:, None]
        except ValueError:
            raise InputError(f"regression: the labels are not all numbers, got {shown(labels.tolist())}") from None
    if (task or task_of(labels)) == REGRESSION:
        raise InputError("the labels look like numbers to predict, and not like classes; give `regression=True`")
    classes, targets = centred_one_hot(labels)
    kept = slice(1, None) if len(classes) == 2 else slice(None)  # the first of two is minus the second
    return classes[kept].tolist(), targets[:, kept]
