"""A network as the bounds see it: each random layer and each sum, with all that does not depend on the widths."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import assert_never

import numpy as np
import scipy.special
from scipy import sparse

from widelimit.errors import InputError
from widelimit.model.nonlinearity import Nonlinearity
from widelimit.model.patches import Window
from widelimit.model.prior import Explicit, Stationary
from widelimit.model.steps import Average, Convolve, Multiply, transported

EPSILON = np.finfo(float).eps

Fixed = Average | Multiply  # a linear map of each channel's positions, which the bounds take as they do pooling


@dataclass(eq=False)
class Stage:
    """Activation, pooling, random convolution, pooling. Matrices are indexed by image * positions + position."""

    conv: Convolve
    activation: Nonlinearity | None  # None in the first stage, whose input is the images
    images: int
    before: list[Fixed]
    after: list[Fixed] = field(default_factory=list)
    previous: "Node | None" = None
    moment: np.ndarray = field(init=False)  # V
    kernel: np.ndarray = field(init=False)  # K
    bias_free: np.ndarray = field(init=False)  # K_0

    @np.errstate(all="ignore")
    def start(self, x: np.ndarray) -> None:
        """After the stages before it."""
        if self.activation and self.previous:
            self.moment = entrywise(self.activation.moment, self.previous.kernel)
        else:
            pixels = x.reshape(*x.shape[:2], -1).swapaxes(0, 1).reshape(x.shape[1], -1).astype(float)
            self.moment = pixels.T @ pixels / len(pixels)
        ones = np.ones(self.conv.positions)
        for pool in self.after:
            ones = pool.apply(ones)
        bias_pattern = np.tile(ones, self.images)
        self.bias_free = self.linear(self.moment)
        self.kernel = self.bias_free + self.conv.bias_var * np.outer(bias_pattern, bias_pattern)
        if 0 < np.abs(self.kernel).max() < 1e-140:
            raise InputError(f"{self.conv.path}: the fourth moments underflow; scale the images or weight_var up")
        if not np.abs(self.kernel).max() < 1e150:
            raise InputError(f"{self.conv.path}: the fourth moments overflow; scale the images or weight_var down")

    def _steps(self, conv: Convolve) -> list[Fixed | Convolve]:
        return [*self.before, conv, *self.after]

    def linear(self, matrix: np.ndarray, absolute: bool = False) -> np.ndarray:
        """L, or with `absolute`, the same with |Sigma| for Sigma."""
        conv = self.conv
        if absolute and isinstance(conv.prior, Explicit):
            conv = replace(conv, prior=Explicit(np.abs(conv.prior.covariance)))
        return transported(self._steps(conv), matrix, self.images)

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
        return _squared_gain(self._steps(self.conv), self.sigma)

    @functools.cached_property
    def deviation(self) -> np.ndarray:
        """S: the standard deviation of phi(g_a) phi(g_b)."""
        assert self.activation and self.previous
        return np.sqrt(np.maximum(entrywise(self.activation.square_moment, self.previous.kernel) - self.moment**2, 0))

    @functools.cached_property
    def noise(self) -> float:
        """v times the width: a bound on E|Khat - K|^2, for a Gaussian input."""
        return float((self.linear(self.deviation, absolute=True) ** 2).sum())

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


@dataclass(eq=False)
class Pooled:
    """Pooling that no stage can absorb, as it follows a sum or starts a branch."""

    previous: "Node"
    pools: list[Fixed]
    images: int

    @functools.cached_property
    def kernel(self) -> np.ndarray:
        return transported(self.pools, self.previous.kernel, self.images)

    @functools.cached_property
    def rho(self) -> float:
        return _squared_gain(self.pools, sigma=None)


@dataclass(eq=False)
class Summed:
    """Of Gaussian branches, which are uncorrelated."""

    branches: "list[Node]"

    @functools.cached_property
    def kernel(self) -> np.ndarray:
        return np.sum([branch.kernel for branch in self.branches], 0)


Node = Stage | Pooled | Summed  # a tensor that is Gaussian in the limit


def entrywise(expectation: Callable, kernel: np.ndarray) -> np.ndarray:
    a, b = np.triu_indices(len(kernel))
    variances = np.maximum(kernel.diagonal(), 0)
    out = np.empty_like(kernel)
    out[a, b] = out[b, a] = expectation(kernel[a, b], variances[a], variances[b])
    return out


def _squared_gain(steps: Sequence[Fixed | Convolve], sigma: sparse.csr_array | None) -> float:
    """The largest factor on a mean squared norm. `sigma` is that of the one random step, if there is one."""
    form = sparse.eye_array(steps[-1].positions)
    for step in reversed(steps):
        match step:
            case Multiply():
                form = sparse.diags_array(step.gains) @ form @ sparse.diags_array(step.gains)
            case Convolve():
                form = _selection(step.window).T @ sparse.kron(sigma, form) @ _selection(step.window)
            case Average():
                offsets = step.window.offsets
                mean = sparse.kron(np.full((1, offsets), 1 / offsets), sparse.eye_array(step.positions))
                mean = mean @ _selection(step.window)
                form = mean.T @ form @ mean
            case _:
                assert_never(step)
    return _largest_eigenvalue(form)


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
