"""Fits a network's variances and lengthscales by marginal likelihood."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize

from widelimit.data.labels import CLASSIFICATION
from widelimit.errors import InputError, real_number, true_or_false, warn, whole_number
from widelimit.gp.copies import found_groups, observations
from widelimit.gp.evidence import Evidence
from widelimit.gp.groups import first_members
from widelimit.gp.regressor import GPRegressor
from widelimit.gp.solvers.spectrum import Spectrum, require_room
from widelimit.gp.targets import centred_one_hot, checked_targets
from widelimit.kernels.exact import ExactKernel
from widelimit.kernels.task import Task, one_kind
from widelimit.model.images import checked_images
from widelimit.model.network import Network
from widelimit.model.parameters import parameter_path, parameter_values, with_parameters
from widelimit.support.progress import progress_counter, showing

REACH = 1e4  # the factor by which a field may move, either way
TRIED_LENGTHSCALES = (1.5, 4.0, 16.0)  # far from these, the likelihood is flat and the gradient says nothing
ENOUGH_GAIN = 1e-6  # of the log likelihood, for each target value and step
MOST_SHOWN_FIELDS = 2


@dataclass(frozen=True, repr=False)
class Tuned:
    """What `tune` found.

    Attributes:
        net: The network with the fitted fields.
        params: Those fields, by their paths.
        noise: The likeliest noise with it, relative to the kernel's diagonal.
        output_scale: Each target's likeliest factor of its kernel, `(targets,)`.
        log_marginal_likelihood: With those three.
        initial_log_marginal_likelihood: The same for the network that was given.
        converged: False if the steps ran out first.
    """

    net: Network
    params: dict[str, float]
    noise: float
    output_scale: np.ndarray
    log_marginal_likelihood: float
    initial_log_marginal_likelihood: float
    converged: bool

    def __repr__(self) -> str:
        rise = f"{self.initial_log_marginal_likelihood:.1f} to {self.log_marginal_likelihood:.1f}"
        values = ", ".join(f"{path!r}: {value:.3g}" for path, value in self.params.items())
        params = f"{{{values}}}" if len(self.params) <= MOST_SHOWN_FIELDS else f"<{len(self.params)} fields>"
        return f"Tuned(params={params}, log_marginal_likelihood=<{rise}>, converged={self.converged})"


def tune(
    net: Network,
    x: Any,
    y: Any,
    *,
    params: Iterable[str] | str | None = None,
    task: str | None = None,
    noise: float | None = None,
    intercept: bool | str = "auto",
    steps: int = 100,
    kind: str = "nngp",
    invariance: str | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Tuned:
    """Fit the network's variances and lengthscales by marginal likelihood, with L-BFGS on their logarithms.

    The model is `GPRegressor`'s, with centred one-hot targets for classes. It finds a local maximum. Gradients come
    from the fused reverse pass, so a step costs about five kernels, and PyTorch is not needed.

    Args:
        net: The network to start from. Its output must have no positions.
        x: Images, `(n, channels, *spatial)`.
        y: Their labels `(n,)`, or targets `(n,)` or `(n, targets)`.
        params: The fields to fit, such as `["layers[2].lengthscale"]`. By default every `weight_var`, `bias_var`,
            lengthscale and width that is not 0.
        task: "classification" or "regression". By default it follows from `y`.
        noise: As for `GPRegressor`. By default it is fitted too.
        intercept: As for `GPRegressor`.
        steps: The most kernels with their gradients that it may compute.
        kind: "nngp" or "ntk".
        invariance: As for `GPRegressor`.
        threads: By default, all cores.
        progress: True shows it, and False hides it. By default, long work shows it in a terminal or a notebook.

    Returns:
        A `Tuned`, whose `.net` has the fitted fields.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> x = np.random.default_rng(0).normal(size=(60, 1, 8))
    >>> net = wl.Network(wl.Dense(correlation=wl.RBF(0.5)))
    >>> result = wl.tune(net, x, x.mean((1, 2)) + 0.1 * x[:, 0, 0], noise=0.01)
    >>> result.log_marginal_likelihood > result.initial_log_marginal_likelihood
    True
    """
    x = checked_images("x", x)
    steps = whole_number("steps", steps)
    noise = None if noise is None else real_number("noise", noise, least=0)
    kernel = ExactKernel(net, one_kind(kind), threads=threads, invariance=invariance, predicts=True)
    kernel_task = kernel.checked_task(x, None)
    start = _starting_values(net, params)
    require_room(len(x))
    found = checked_targets(y, len(x), task)
    targets = centred_one_hot(found.values)[1] if found.task == CLASSIFICATION else found.values.reshape(len(x), -1)
    is_classification = found.task == CLASSIFICATION
    groups = found_groups(x, found.values if is_classification else targets, is_classification, threads=threads)
    if intercept == "auto":
        trial = GPRegressor(net, noise=noise, kind=kind, invariance=invariance, threads=threads, progress=progress)
        intercept = not is_classification and hasattr(trial.fit(x, targets, groups=groups), "intercept_")
    if has_intercept := true_or_false("intercept", intercept):
        targets = targets - np.median(targets, axis=0)
    if not targets.any(0).all():
        raise InputError("y: a target is the same for every image, so every network fits it alike; remove it")
    rows = first_members(observations(groups.originals, targets))
    problem = _Problem(kernel, x[rows], targets[rows], noise, has_intercept)

    with showing(progress):
        advance = progress_counter("tuning", steps)
        with showing(False):  # the steps' own kernels would hide that count
            initial = problem.fit(start)
            values, converged = problem.maximise(problem.best_lengthscales(start, initial), steps, advance)
            values = _with_output_scale(kernel_task, values, problem.fit(values).scales)
            final = problem.fit(values)
        advance(steps)
    if not converged:
        warn("the likelihood was still rising when the steps ran out; give more steps, or tune the result again")
    return Tuned(_changed(net, values), values, final.noise, final.scales, final.evidence, initial.evidence, converged)


class _Fit(NamedTuple):
    spectrum: Spectrum
    noise: float
    scales: np.ndarray
    evidence: float


class _Problem:
    """The noise and the output scales are set to their best for each network, so they add nothing to its gradient."""

    def __init__(
        self, kernel: ExactKernel, x: np.ndarray, targets: np.ndarray, noise: float | None, intercept: bool
    ) -> None:
        self._kernel = kernel
        self._x = x
        self._targets = targets
        self._noise = noise
        self._constant = np.ones(len(x)) if intercept else None

    def _kernel_at(self, values: dict[str, float]) -> ExactKernel:
        return replace(self._kernel, net=_changed(self._kernel.net, values))

    def fit(self, values: dict[str, float]) -> _Fit:
        spectrum = Spectrum(self._kernel_at(values).matrix(self._x))
        evidence = Evidence(spectrum, self._targets, self._constant)
        noise = max(evidence.likeliest_noise() if self._noise is None else self._noise, spectrum.least_noise)
        return _Fit(spectrum, noise, evidence.likeliest_scales(noise), evidence.log_likelihood(noise))

    def gradient(self, values: dict[str, float], fit: _Fit) -> np.ndarray:
        """Of the log likelihood, in the logarithm of each value (Rasmussen and Williams, equation 5.9)."""
        count, targets = self._targets.shape
        precision = fit.spectrum.solve(np.eye(count), fit.noise)
        if self._constant is not None:
            of_constant = precision @ self._constant
            precision -= np.outer(of_constant, of_constant) / of_constant.sum()
        weights = precision @ self._targets / np.sqrt(fit.scales)
        cotangent = (weights @ weights.T - targets * precision) / 2
        cotangent += np.eye(count) * np.trace(cotangent) * fit.noise / count  # the noise follows the diagonal's mean
        found = self._kernel_at(values).vjp(self._x, None, cotangent, list(values))
        return np.array([found.params[path] * value for path, value in values.items()])

    def best_lengthscales(self, values: dict[str, float], fit: _Fit) -> dict[str, float]:
        best = fit.evidence
        for path in [path for path in values if ".correlation." in path]:
            for tried in [values | {path: lengthscale} for lengthscale in TRIED_LENGTHSCALES]:
                if (evidence := self.fit(tried).evidence) > best + ENOUGH_GAIN * self._targets.size:
                    best = evidence
                    values = tried
        return values

    def maximise(self, start: dict[str, float], steps: int, advance: Any) -> tuple[dict[str, float], bool]:
        """The best values, and whether they had settled."""

        def values_at(logs: np.ndarray) -> dict[str, float]:
            return dict(zip(start, np.exp(logs).tolist()))

        def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
            values = values_at(logs)
            fit = self.fit(values)
            gradient = self.gradient(values, fit)
            advance(1)
            return -fit.evidence / self._targets.size, -gradient / self._targets.size

        logs = np.log(list(start.values()))
        bounds = scipy.optimize.Bounds(logs - np.log(REACH), logs + np.log(REACH))
        options = {"maxfun": steps, "maxiter": steps, "ftol": ENOUGH_GAIN}
        result = scipy.optimize.minimize(loss, logs, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        return values_at(result.x), result.status != 1  # which stands for its limits


def _starting_values(net: Network, params: Iterable[str] | str | None) -> dict[str, float]:
    known = parameter_values(net)
    if params is None or (isinstance(params, str) and params == "all"):
        paths = [path for path, value in known.items() if np.ndim(value) == 0 and value > 0]
    else:
        paths = [parameter_path(net, key) for key in ([params] if isinstance(params, str) else params)]
    if not paths:
        raise InputError("params: there is no field to fit; give a layer a weight_var, a bias_var or a lengthscale")
    for path in paths:
        if np.ndim(known[path]) or known[path] <= 0:
            raise InputError(f"params: {path} must be one number above 0, as its logarithm is fitted; start it there")
    return {path: float(known[path]) for path in paths}


def _changed(net: Network, values: dict[str, float]) -> Network:
    return with_parameters(net, {path: np.array(value) for path, value in values.items()})


def _with_output_scale(task: Task, values: dict[str, float], scales: np.ndarray) -> dict[str, float]:
    """The likelihood cannot tell the last layer's variances from the output scale. They take it, if they are fitted."""
    known = parameter_values(task.net)
    paths = [f"{task.steps[-1].path}.{name}" for name in ("weight_var", "bias_var")]
    is_a_factor = paths[0] in values and (paths[1] in values or not known[paths[1]])
    if not is_a_factor or getattr(task.steps[-1], "tangent_share", None):
        return values
    factor = float(np.exp(np.log(scales).mean()))
    return {path: value * factor if path in paths else value for path, value in values.items()}
