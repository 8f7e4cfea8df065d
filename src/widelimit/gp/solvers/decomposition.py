"""Solvers that know the kernel's eigenvalues. They serve every noise level at once, and so can choose it."""

import abc
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from widelimit.gp.groups import Groups, by_size, group_sums
from widelimit.gp.solvers.base import Factors, Solver
from widelimit.support.threads import slices

NOISE_GRID = np.logspace(-10, 2, 49)
UNTESTED_NOISE = 1e-4  # where the targets say nothing of it
VALUES_HELD = 2**23  # of predictions, over a batch of noises
ITEMS_HELD = 1024  # whose groups are worked on together
MIXTURES = 64  # of many targets, that pick a shortlist of noises
SHORTLIST = 4
SMALL_GROUP = 32  # whose blocks are made for all noises at once


class Rotated(NamedTuple):
    """Columns in the kernel's eigenvectors: a row of coordinates for each eigenvalue."""

    values: np.ndarray
    coordinates: np.ndarray


class HeldOut(NamedTuple):
    """Each item as predicted from the items outside its group."""

    errors: np.ndarray  # (items, noises, targets): the target less the prediction
    variances: np.ndarray  # (items, noises): that the model expects of them, over `unit`


class Decomposition(Solver):
    count: int  # of images
    values: np.ndarray  # the eigenvalues over `unit`; any others are 0
    kernel_dtype: np.dtype

    @property
    @abc.abstractmethod
    def factors(self) -> Factors: ...

    @abc.abstractmethod
    def restricted(self, rows: np.ndarray, gains: np.ndarray) -> "Decomposition":
        """That of some of the images, without computing their kernel again. `gains` multiply its rows and columns."""

    @abc.abstractmethod
    def rotated(self, columns: np.ndarray) -> Rotated: ...

    @abc.abstractmethod
    def times_precision(self, right: np.ndarray, noises: np.ndarray) -> np.ndarray:
        """P right, (items, noises, columns), where P is the inverse of K / unit + noise."""

    @abc.abstractmethod
    def within_groups(self, members: np.ndarray, noises: np.ndarray, right: np.ndarray) -> HeldOut:
        """B^-1 right and the diagonal of B^-1, for each group's block B of P.

        `members` is (groups, size), and those two axes stand for the items in `right` and in the result.
        """

    def inverse_form(self, columns: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
        return self.factors.inverse_form(columns, noise)

    def noise_grid(self) -> np.ndarray:
        return np.maximum(NOISE_GRID, self.least_noise)

    def log_determinant(self, noise: float) -> float:
        """Of K / unit + noise."""
        zeros = self.count - len(self.values)
        return float(np.log(self.values + noise).sum() + (zeros * np.log(noise) if zeros else 0))

    def held_out(
        self, targets: np.ndarray, noises: np.ndarray, groups: np.ndarray, constant: np.ndarray | None = None
    ) -> HeldOut:
        """In closed form. With the column `constant`, an intercept is fitted anew without each group."""
        solved = self.times_precision(targets if constant is None else np.column_stack([targets, constant]), noises)
        errors = np.empty_like(solved)
        variances = np.empty(solved.shape[:2])
        for members in by_size(groups, ITEMS_HELD):
            errors[members], variances[members] = self.within_groups(members, noises, solved[members])
        if constant is None:
            return HeldOut(errors, variances)
        others = np.tensordot(constant, solved, 1) - group_sums(solved[..., -1:] * errors, groups)[groups]
        of_constant = errors[..., -1:] / others[..., -1:]
        return HeldOut(
            errors[..., :-1] - of_constant * others[..., :-1], variances + (of_constant * errors[..., -1:])[..., 0]
        )

    def noise_by_held_out(
        self, targets: np.ndarray, groups: np.ndarray, weights: np.ndarray, constant: np.ndarray | None = None
    ) -> float:
        """The one of the grid with the least squared error, in which each item has its weight."""

        def squared_errors(columns: np.ndarray, noises: np.ndarray) -> np.ndarray:
            batches = (noises[part] for part in slices(len(noises), max(VALUES_HELD // columns.size, 1)))
            squares = (self.held_out(columns, batch, groups, constant).errors ** 2 for batch in batches)
            return np.concatenate([weights @ each.sum(2) for each in squares])

        grid = np.unique(self.noise_grid())
        if targets.shape[1] > 2 * MIXTURES:  # random mixtures of the targets have nearly the same errors
            mixtures = targets @ np.random.default_rng(0).standard_normal((targets.shape[1], MIXTURES))
            grid = grid[np.sort(squared_errors(mixtures, grid).argsort()[:SHORTLIST])]
        return float(grid[squared_errors(targets, grid).argmin()])

    def noise_for_classes(self, targets: np.ndarray, groups: Groups) -> float:
        """For centred one-hot targets. A class that lies in one group has no say: it would ask for endless noise."""
        has_peers = (group_sums(targets > 0, groups.held) > 0).sum(0)[targets.argmax(1)] > 1
        if not has_peers.any():
            return max(UNTESTED_NOISE, self.least_noise)
        return self.noise_by_held_out(targets, groups.held, has_peers * groups.weights)


def weighted_products(rows: np.ndarray, weights: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """R diag(w) R^T for each group's `rows`, (groups, size, rank), and each column w of `weights`.

    It yields some of those columns at a time, with their products: (groups, columns, size, size).
    """
    if rows.shape[1] <= SMALL_GROUP:
        lines = [np.tensordot(rows * line[:, None], weights, 1) for line in rows.swapaxes(0, 1)]
        yield slice(None), np.transpose(lines, (1, 3, 0, 2))
    else:
        for column in slices(weights.shape[1], 1):
            yield column, ((rows * weights[:, column].T) @ rows.swapaxes(1, 2))[:, None]


def solved_blocks(blocks: Iterator[tuple[slice, np.ndarray]], right: np.ndarray) -> HeldOut:
    """What `within_groups` returns, from blocks in the form of `weighted_products`."""
    found = HeldOut(np.empty_like(right), np.empty(right.shape[:3]))
    for noises, block in blocks:
        part = right[:, :, noises].swapaxes(1, 2)
        inverse = 1 / block if block.shape[-1] == 1 else np.linalg.inv(block)
        found.errors[:, :, noises] = (inverse * part if block.shape[-1] == 1 else inverse @ part).swapaxes(1, 2)
        found.variances[:, :, noises] = np.linalg.diagonal(inverse).swapaxes(1, 2)
    return found
