"""The three proved recursions for the distance per output channel. `widths` are the stages' input channels."""

import math
from collections.abc import Sequence
from typing import assert_never

import numpy as np

from widelimit.model.activations.rectifiers import Identity, ReLU
from widelimit.model.activations.smooth import Tanh
from widelimit.width.bounds.stages import Node, Pooled, Stage, Summed


def normal_norm(p: float) -> float:
    """The L^p norm of a standard normal: C_mom of the thesis's Lemma 1.1."""
    return math.sqrt(2) * math.exp((math.lgamma((p + 1) / 2) - math.lgamma(0.5)) / p)


def lipschitz(stage: Stage) -> float:
    assert stage.activation and stage.activation.lipschitz is not None
    return stage.activation.lipschitz


def kernel_constant(stage: Stage, p: float = 2) -> float:
    """C_ker. Where K_0 is null, so is its empirical version, and the layer adds nothing."""
    return stage.moment_deviation(p) / math.sqrt(stage.positive_spectrum[0]) if len(stage.positive_spectrum) else 0.0


def theorem_recursion(stages: Sequence[Stage], widths: Sequence[float], p: float, sharp: bool = False) -> list[float]:
    """Theorem 2.1 for every layer, in L^p. With `sharp`, rho stands for C_patch |Sigma|_op."""
    distances = [0.0]
    for stage, width in zip(stages[1:], widths[1:]):
        growth = stage.rho if sharp else int(stage.conv.window.patch_counter().max()) * stage.sigma_op
        local = math.sqrt((p - 1) / width) * stage.linear_norm * kernel_constant(stage, p)
        distances.append(normal_norm(p) * (lipschitz(stage) * math.sqrt(growth) * distances[-1] + local))
    return distances


def layerwise_bound(nodes: Sequence[Node], widths: Sequence[float]) -> float:
    """The bound that goes layer by layer (D1)."""
    width_of = dict(zip((node for node in nodes if isinstance(node, Stage)), widths))
    distances: dict[Node, float] = {}
    for node in nodes:
        match node:
            case Stage() if node.previous:
                carried = lipschitz(node) * math.sqrt(node.rho) * distances[node.previous]
                distances[node] = carried + _local_error(node, width_of[node])
            case Stage():
                distances[node] = 0.0
            case Pooled():
                distances[node] = math.sqrt(node.rho) * distances[node.previous]
            case Summed():  # a fresh branch's error is centred given all before it, so the errors are orthogonal
                distances[node] = math.hypot(*(distances[branch] for branch in node.branches))
            case _:
                assert_never(node)
    return distances[nodes[-1]]


def _local_error(stage: Stage, width: float) -> float:
    """e: what the layer adds on a Gaussian input."""
    noise = stage.noise / width
    return math.sqrt(min(_root_error(spectrum, noise) for spectrum in (stage.bias_free_spectrum, stage.spectrum)))


def _root_error(spectrum: np.ndarray, noise: float) -> float:
    """The minimum over t of t v + sum lambda h(t lambda), which bounds E|sqrt(Khat) - sqrt(K)|^2."""
    if not (unit := spectrum[-1]) or not noise:
        return 0.0
    values = spectrum / unit
    noise = noise / unit / unit
    # The derivative in t is the least, over k, of an expression in the k smallest eigenvalues, each with a known root.
    t = (np.cumsum(values ** (4 / 3)) / (noise + np.cumsum(values**2))).max() ** 1.5
    root = np.minimum(np.cbrt(t * values), 1)
    return float(unit * (t * noise + (values * (1 - root) ** 2 * (2 + root)).sum()))


def entrywise_bound(stages: Sequence[Stage], widths: Sequence[float]) -> float | None:
    """The bound that goes entry by entry (D2), or None if an activation has no rule."""
    if not all(type(stage.activation) in (ReLU, Tanh, Identity) for stage in stages[1:]):
        return None
    error = np.zeros_like(stages[0].kernel)
    for previous, stage, width in zip(stages, stages[1:], widths[1:]):
        if previous is stages[0]:  # the first layer is exactly Gaussian
            drift = error
            spread = stage.deviation
        else:
            drift, spread = _drift_and_spread(stage, previous.kernel, error)
        error = np.hypot(stage.linear(drift, absolute=True), stage.linear(spread, absolute=True) / math.sqrt(width))
    return root_distance(stages[-1].spectrum, float(np.linalg.norm(error)))


def root_distance(spectrum: np.ndarray, error: float) -> float:
    """A bound on |sqrt(K') - sqrt(K)|, from K's rising eigenvalues and a bound on |K' - K|. It holds in L^2 too."""
    if not error:
        return 0.0
    small = np.arange(len(spectrum) + 1)  # how many eigenvalues lie below 1 / t
    with np.errstate(divide="ignore", over="ignore"):
        t = np.maximum(np.sqrt(small) / (2 * error), 1 / np.append(spectrum, np.inf))
        return math.sqrt((t * error**2 + small / (4 * t)).min())


def _drift_and_spread(stage: Stage, kernel: np.ndarray, error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    variances = np.maximum(kernel.diagonal(), 0)
    own_errors = error.diagonal()
    reach = np.outer(np.sqrt(variances + own_errors), np.sqrt(variances + own_errors))
    match stage.activation:
        case ReLU():
            relative = np.divide(own_errors, variances, out=np.zeros_like(own_errors), where=variances > 0)
            scales = np.outer(np.sqrt(variances), np.sqrt(variances))
            drift = error / 2 + scales * np.hypot.outer(relative, relative) / (2 * math.pi)
            np.fill_diagonal(drift, own_errors / 2)
            return drift, math.sqrt(5 / 4) * reach
        case Tanh():
            drift = error + 2 * np.add.outer(own_errors, own_errors) / math.sqrt(27)
            np.fill_diagonal(drift, own_errors)
            return drift, np.minimum(1, math.sqrt(3) * reach)
    return error, math.sqrt(2) * reach
