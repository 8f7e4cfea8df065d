"""`spectrum`: what a kernel's eigenvalues say of a task."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from widelimit.errors import InputError, real_number, shown, warn
from widelimit.gp.groups import Groups, renumbered
from widelimit.gp.noise import Observed
from widelimit.gp.precomputed import checked_square
from widelimit.gp.solvers.spectrum import Spectrum, require_room
from widelimit.gp.subsets import equivalent, left_by_doubling
from widelimit.gp.targets import centred_one_hot, checked_classes, checked_numbers
from widelimit.support.disk import PathLike

FEWEST_ITEMS = 4
TRUSTED_GROWTH = 2  # times the items at hand
LEAST_NOISE = 1e-12
ROUNDINGS = 8  # by which the entries of two copies may differ
PLOTTED_SIZES = 40


@dataclass(frozen=True, repr=False)
class KernelSpectrum:
    """A kernel's eigenvalues and the targets' place among them, as `spectrum` gives them.

    Attributes:
        eigenvalues: Those of the matrix over the number of items, from the largest down, `(n,)`. They estimate the
            kernel's own, and add up to the mean of its diagonal.
        alignment: The share of the targets' sum of squares that lies in the first 1, 2, ... eigenvectors, `(n,)`. It
            rises to 1, and the sooner it does, the fewer items the task needs.
        trusted_size: Up to which `error_at` was measured to hold: twice the items.
        noise: That which `GPRegressor` finds likeliest on these items, without an intercept.
    """

    eigenvalues: np.ndarray
    alignment: np.ndarray
    trusted_size: int
    noise: float
    _decomposition: Spectrum
    _targets: np.ndarray
    _groups: np.ndarray  # of copies, which are left out together

    def __repr__(self) -> str:
        return f"KernelSpectrum(eigenvalues=<{len(self.eigenvalues)}>, trusted_size={self.trusted_size})"

    def error_at(self, sizes: Any, noise: float | None = None) -> Any:
        """The mean squared error on new items, over all targets, that is expected from so many training items.

        Up to the items at hand it follows from the eigenvalues. Beyond them it continues the power law of their last
        doubling, which is a heuristic.

        Args:
            sizes: A number of training items, or an array of such numbers, whose shape the result has.
            noise: As for `GPRegressor`: a variance, relative to the mean of the kernel's diagonal. By default `.noise`.

        >>> import numpy as np
        >>> import widelimit as wl
        >>> wl.spectrum(np.eye(8), np.full(8, 2.0)).error_at([2, 8]).round(6)  # no item tells of another
        array([4., 4.])
        """
        counts = np.asarray(sizes)
        if counts.dtype.kind not in "iuf" or not ((counts >= 1) & np.isfinite(counts)).all():
            raise InputError(f"sizes: expected numbers of training items, each at least 1, got {shown(sizes)}")
        if (counts > self.trusted_size).any():
            warn(
                f"sizes: beyond {self.trusted_size:,}, the error is a power law's extrapolation, which may be far "
                "off; a kernel of more items is trusted further"
            )
        noise = max(
            self.noise if noise is None else real_number("noise", noise, least=0),
            self._decomposition.least_noise,
            LEAST_NOISE,
        )
        at_hand = len(self._targets)

        @functools.cache  # every extrapolation starts from the same two
        def error(size: float) -> float:
            if size <= at_hand:
                return self._error_of_subset(size, noise)
            return error(at_hand) * left_by_doubling(error(at_hand / 2), error(at_hand)) ** math.log2(size / at_hand)

        return np.reshape([error(size) for size in counts.ravel().tolist()], counts.shape)[()]

    def plot(self, path: PathLike | None = None, *, noise: float | None = None) -> Any:
        """The eigenvalues, the alignment and the predicted error, in one Matplotlib `Figure`.

        Args:
            path: A .png, .pdf or .svg file to save it in.
            noise: As for `error_at`.

        >>> import numpy as np
        >>> import widelimit as wl
        >>> figure = wl.spectrum(np.eye(8) + 1, np.arange(8.0)).plot("spectrum.png")
        """
        from widelimit.support import plotting

        count = len(self.eigenvalues)
        ranks = np.arange(1, count + 1)
        figure = plotting.Figure((11, 3.5), layout="constrained")
        of_values, of_targets, of_errors = figure.subplots(1, 3)
        of_values.loglog(ranks, np.ma.masked_less_equal(self.eigenvalues, 0), color=plotting.BLUE)
        of_targets.semilogx(ranks, self.alignment, color=plotting.BLUE)
        of_targets.set_ylim(0, 1.02)
        for ends, style, label in (((2, count), "-", "predicted"), ((count, self.trusted_size), "--", "extrapolated")):
            sizes = np.geomspace(*ends, PLOTTED_SIZES)
            of_errors.loglog(sizes, self.error_at(sizes, noise), style, color=plotting.BLUE, label=label)
        of_errors.legend(frameon=False, fontsize=9)
        plotting.tidy(of_values, "Eigenvalues", "rank", "eigenvalue")
        plotting.tidy(of_targets, "The targets' alignment", "leading eigenvectors", "share of the sum of squares")
        plotting.tidy(of_errors, "Error on new items", "training items", "mean squared error")
        return plotting.saved(figure, path)

    def _error_of_subset(self, size: float, noise: float) -> float:
        ridge, inflation = equivalent(self._decomposition.values, size, noise)
        errors = self._decomposition.held_out(self._targets, np.array([ridge]), self._groups).errors
        return inflation * float(np.mean(errors**2))


def spectrum(kernel: Any, y: Any, *, task: str | None = None) -> KernelSpectrum:
    """A kernel's eigenvalues, how the targets align with them, and the error to expect from any number of items.

    The items must be independent draws from one source, so take one of each group. Exact copies are held out together.

    Args:
        kernel: The matrix of any kernel on the items, `(n, n)`, such as `kernel(net, x)`.
        y: Their targets, `(n,)` or `(n, targets)`. Labels that are text become centred one-hot targets.
        task: "classification" does that with labels that are numbers too.

    Returns:
        A `KernelSpectrum`, with `.eigenvalues`, `.alignment`, `.error_at(sizes, noise=)` and `.plot()`.

    >>> from sklearn.datasets import load_digits
    >>> import widelimit as wl
    >>> x, y = load_digits(return_X_y=True)
    >>> net = wl.Network(wl.Dense(), wl.ReLU(), wl.Dense())
    >>> found = wl.spectrum(wl.kernel(net, x[:400] / 16), y[:400], task="classification")
    >>> found.error_at([50, 200], noise=1e-3).round(2)
    array([0.03, 0.01])
    """
    shape = getattr(kernel, "shape", None) or (len(kernel) if isinstance(kernel, list | tuple) else 0,)
    what = "the square matrix of a kernel, such as kernel(net, x), or the .mean of a sampled one"
    if shape[0] < FEWEST_ITEMS:
        raise InputError(f"kernel: expected {what}, of at least {FEWEST_ITEMS} items, got {shown(kernel)}")
    require_room(count := shape[0])
    if task not in (None, "regression") or (task is None and np.asarray(y).dtype.kind in "UO"):
        targets = centred_one_hot(checked_classes(y, count, task))[1]
    else:
        targets = checked_numbers("y", y, count).reshape(count, -1)
    if not targets.any():
        raise InputError("y: all the targets are 0, so there is nothing to learn; give the real ones")
    matrix = checked_square("kernel", kernel, count, what)
    decomposition, groups = Spectrum(matrix), _copies(matrix)
    seen = Observed(decomposition, targets, None, decomposition.unit, Groups(groups, groups, groups.max() + 1 < count))
    values, coordinates = (each[::-1] for each in decomposition.rotated(targets))
    powers = np.mean(coordinates**2, axis=1) / count
    return KernelSpectrum(
        values * decomposition.unit / count,
        np.cumsum(powers) / np.cumsum(powers)[-1],
        TRUSTED_GROWTH * count,
        seen.evidence(targets.any(0)).likeliest_noise(),
        decomposition,
        targets,
        groups,
    )


def _copies(matrix: np.ndarray) -> np.ndarray:
    """A number for each item, which those share that the kernel cannot tell apart."""
    sizes = np.add.outer(matrix.diagonal(), matrix.diagonal())
    return renumbered(np.argmax(sizes - 2 * matrix <= ROUNDINGS * np.finfo(matrix.dtype).eps * sizes, axis=1))
