"""A chain of layers as the bounds see it: each random layer, with all about it that does not depend on the widths."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import assert_never

import numpy as np
import scipy.special
from scipy import sparse

from widelimit.errors import InputError
from widelimit.model.activations.rectifiers import Identity
from widelimit.model.nonlinearity import Nonlinearity, by_quadrature, steepest_slope
from widelimit.model.patches import Window
from widelimit.model.prior import Explicit, Stationary
from widelimit.model.record import is_built_in
from widelimit.model.steps import Activate, Add, Average, Convolve, Drop, Join, Multiply, Normalise, Step, Unroll, walk
from widelimit.runtime import require_memory

MAX_SIZE = 8192  # positions times images, in any layer
MAX_QUADRATURE_SIZE = 1024  # the same where the fourth moments have no closed form
EPSILON = np.finfo(float).eps
UNPROVED = {
    Add: "a residual sum",
    Join: "a concatenation",
    Unroll: "a Flatten",
    Normalise: "a LayerNorm",
    Drop: "a Dropout",
    Convolve: "a ConvLocal",
}

Fixed = Average | Multiply  # a linear map of each channel's positions, which the bounds take as they do pooling


@dataclass(eq=False)
class Stage:
    """Activation, pooling, random convolution, pooling. Matrices are indexed by image * positions + position."""

    conv: Convolve
    activation: Nonlinearity | None  # None in the first stage, whose input is the images
    images: int
    before: list[Fixed]
    after: list[Fixed] = field(default_factory=list)
    previous: "Stage | None" = None
    moment: np.ndarray = field(init=False)  # V
    kernel: np.ndarray = field(init=False)  # K
    bias_free: np.ndarray = field(init=False)  # K_0

    def start(self, moment: np.ndarray) -> None:
        ones = np.ones(self.conv.positions)
        for pool in self.after:
            ones = pool.apply(ones)
        bias_pattern = np.tile(ones, self.images)
        self.moment = moment
        self.bias_free = self.linear(moment)
        self.kernel = self.bias_free + self.conv.bias_var * np.outer(bias_pattern, bias_pattern)

    def _steps(self, conv: Convolve) -> list[Fixed | Convolve]:
        return [*self.before, conv, *self.after]

    def linear(self, matrix: np.ndarray, absolute: bool = False) -> np.ndarray:
        """L, or with `absolute`, the same with |Sigma| for Sigma."""
        conv = self.conv
        n = self.images
        if absolute and isinstance(conv.prior, Explicit):
            conv = replace(conv, prior=Explicit(np.abs(conv.prior.covariance)))
        blocks = matrix.reshape(n, len(matrix) // n, n, -1).swapaxes(1, 2)
        for step in self._steps(conv):
            blocks = step.transport(blocks)
        return blocks.swapaxes(1, 2).reshape(n * blocks.shape[-1], -1)

    @functools.cached_property
    def sigma(self) -> sparse.csr_array:
        prior = self.conv.prior
        offsets = self.conv.window.offsets
        if isinstance(prior, Stationary) and prior.independent:
            return sparse.eye_array(offsets, format="csr") * (prior.weight_var / offsets)
        return sparse.csr_array(prior.matrix(np.empty(0)))

    @functools.cached_property
    def sigma_op(self) -> float:
        return _largest_eigenvalue(self.sigma)

    @functools.cached_property
    def sigma_l11(self) -> float:
        return float(abs(self.sigma).sum())

    @functools.cached_property
    def linear_norm(self) -> float:
        """A bound on |L(N)| / |N|."""
        return self.sigma_l11 * math.prod(map(_largest_gain, self._steps(self.conv)))

    @functools.cached_property
    def rho(self) -> float:
        """The exact factor by which the layer multiplies a squared norm, at worst."""
        form = sparse.eye_array(self._steps(self.conv)[-1].positions)
        for step in reversed(self._steps(self.conv)):
            if isinstance(step, Multiply):
                form = sparse.diags_array(step.gains) @ form @ sparse.diags_array(step.gains)
            elif step is self.conv:
                form = _selection(step.window).T @ sparse.kron(self.sigma, form) @ _selection(step.window)
            else:
                offsets = step.window.offsets
                mean = sparse.kron(np.full((1, offsets), 1 / offsets), sparse.eye_array(step.positions))
                mean = mean @ _selection(step.window)
                form = mean.T @ form @ mean
        return _largest_eigenvalue(form)

    @functools.cached_property
    def deviation(self) -> np.ndarray:
        """S: the standard deviation of phi(g_a) phi(g_b)."""
        assert self.activation and self.previous
        return np.sqrt(np.maximum(entrywise(self.activation.square_moment, self.previous.kernel) - self.moment**2, 0))

    @functools.cached_property
    def spectrum(self) -> np.ndarray:
        return np.maximum(np.linalg.eigvalsh(self.kernel), 0)

    @functools.cached_property
    def bias_free_spectrum(self) -> np.ndarray:
        return np.maximum(np.linalg.eigvalsh(self.bias_free), 0)

    @functools.cached_property
    def positive_spectrum(self) -> np.ndarray:
        """The eigenvalues of K_0 that are not rounding error. There are none if all of K_0 is."""
        values = self.bias_free_spectrum
        null = values[-1] <= 4 * EPSILON * self.linear_norm * np.abs(self.moment).max()
        return values[:0] if null else values[values > len(values) * EPSILON * values[-1]]

    def moment_deviation(self, p: float) -> float:
        """The L^p norm of |phi phi^T - V|: exact for p = 2, and a bound above."""
        assert self.activation and self.previous
        if p == 2:
            return float(np.linalg.norm(self.deviation))
        nodes, weights = np.polynomial.legendre.leggauss(400)
        reach = 10 + 2 * math.sqrt(p)
        z = np.concatenate([nodes + 1, -1 - nodes]) * reach / 2
        log_weights = np.log(np.tile(weights, 2) * reach / 2 / math.sqrt(2 * math.pi)) - z**2 / 2
        values = np.abs(self.activation(np.sqrt(np.maximum(self.previous.kernel.diagonal(), 0))[:, None] * z))
        with np.errstate(divide="ignore"):
            squared_norms = np.exp(scipy.special.logsumexp(2 * p * np.log(values) + log_weights, axis=1) / p)
        return math.hypot(squared_norms.sum(), float(np.linalg.norm(self.moment)))


def bound_obstacle(steps: Sequence[Step]) -> str | None:
    """Why no bound applies. The bounds take a chain of random layers, pooling and Lipschitz activations."""
    pending: str | None = "the network has no random layer"
    for step in walk(steps):
        match step:
            case Convolve() if not step.local:
                pending = None
            case Average() | Multiply():
                pass
            case Activate():
                if obstacle := _lipschitz_obstacle(step.activation):
                    return f"{step.path}: {obstacle}"
                pending = f"{step.path}: no random layer follows this activation, so the limit is not Gaussian"
            case Convolve() | Unroll() | Normalise() | Drop() | Add() | Join():
                return f"{step.path} is {UNPROVED[type(step)]}, for which no bound is proved; the bracket still applies"
            case _:
                assert_never(step)
    return pending


def _lipschitz_obstacle(activation: Nonlinearity) -> str | None:
    if activation.lipschitz is None and is_built_in(activation):
        return f"{activation.name} has no Lipschitz constant; the bracket still applies"
    if activation.lipschitz is None:
        return f"{activation.name} has no Lipschitz constant; set `lipschitz` on its class, or in Activation(...)"
    if steepest_slope(activation) > activation.lipschitz:
        return f"{activation.name} is steeper than its Lipschitz constant, {activation.lipschitz:g}; raise `lipschitz`"
    return None


def split_into_stages(steps: Sequence[Step], x: np.ndarray) -> list[Stage]:
    """For steps without an obstacle."""
    _check_size(steps, x)
    stages: list[Stage] = []
    activation: Nonlinearity | None = None
    pools: list[Fixed] = []  # since that activation
    for step in steps:
        match step:
            case Average() | Multiply() if stages and activation is None:
                stages[-1].after.append(step)
            case Average() | Multiply():
                pools.append(step)
            case Activate():
                activation = step.activation
            case Convolve():
                if stages:
                    stages.append(Stage(step, activation or Identity(), len(x), pools, previous=stages[-1]))
                else:
                    stages.append(Stage(step, None, len(x), pools))
                activation = None
                pools = []
            case Unroll() | Normalise() | Drop() | Add() | Join():
                raise InputError(bound_obstacle([step]))
            case _:
                assert_never(step)
    pixels = x.reshape(*x.shape[:2], -1).swapaxes(0, 1).reshape(x.shape[1], -1).astype(float)
    with np.errstate(all="ignore"):
        for stage in stages:
            if stage.activation and stage.previous:
                stage.start(entrywise(stage.activation.moment, stage.previous.kernel))
            else:
                stage.start(pixels.T @ pixels / len(pixels))
            if 0 < np.abs(stage.kernel).max() < 1e-140:
                raise InputError(f"{stage.conv.path}: the fourth moments underflow; scale the images or weight_var up")
            if not np.abs(stage.kernel).max() < 1e150:
                raise InputError(f"{stage.conv.path}: the fourth moments overflow; scale the images or weight_var down")
    return stages


def entrywise(expectation: Callable, kernel: np.ndarray) -> np.ndarray:
    a, b = np.triu_indices(len(kernel))
    variances = np.maximum(kernel.diagonal(), 0)
    out = np.empty_like(kernel)
    out[a, b] = out[b, a] = expectation(kernel[a, b], variances[a], variances[b])
    return out


def _check_size(steps: Sequence[Step], x: np.ndarray) -> None:
    sizes = [len(x) * math.prod(x.shape[2:]), *(len(x) * step.positions for step in steps)]
    for step, size in zip(steps, map(max, sizes, sizes[1:])):
        is_slow = isinstance(step, Activate) and by_quadrature(step.activation, "square_moment")
        limit = MAX_QUADRATURE_SIZE if is_slow else MAX_SIZE
        if size > limit:
            raise InputError(
                f"{step.path}: the bounds need matrices of {size:,} rows (images times positions), past the limit of "
                f"{limit:,}; use fewer or smaller images"
            )
    require_memory(
        8 * (2 * sum(size**2 for size in sizes) + 12 * max(sizes) ** 2), "the bounds", "use fewer or smaller images"
    )


def _largest_gain(step: Fixed | Convolve) -> float:
    """Of a moment's norm, apart from Sigma. Circular padding can make one offset read one position more than once."""
    if isinstance(step, Multiply):
        return float(np.max(step.gains**2))
    window = step.window
    return max(int(np.bincount(patch[patch < window.inputs], minlength=1).max(initial=1)) for patch in window.patches)


def _selection(window: Window) -> sparse.csr_array:
    """All the B_p^T, one above the other."""
    return sparse.eye_array(window.inputs + 1, window.inputs, format="csr")[window.patches.ravel()]


def _largest_eigenvalue(matrix: sparse.sparray) -> float:
    diagonal = matrix.diagonal()
    is_diagonal = matrix.count_nonzero() == np.count_nonzero(diagonal)
    return max(float(diagonal.max() if is_diagonal else np.linalg.eigvalsh(matrix.toarray())[-1]), 0.0)
