"""Solvers that know the kernel's eigenvalues. They serve every noise level at once, and so can choose it."""

import abc
from typing import NamedTuple

import numpy as np
from scipy import sparse

from widelimit.inference.copies import group_means, membership
from widelimit.inference.solvers.base import Factors, Solver
from widelimit.runtime import slices

NOISE_GRID = np.logspace(-10, 2, 49)
UNTESTED_NOISE = 1e-4  # where the targets say nothing of it
VALUES_HELD = 2**23  # of predictions, over a batch of noises


class Rotated(NamedTuple):
    """Columns in the kernel's eigenvectors: a row of coordinates for each eigenvalue."""

    values: np.ndarray
    coordinates: np.ndarray


class Decomposition(Solver):
    count: int  # of images
    values: np.ndarray  # the eigenvalues over `unit`; any others are 0
    kernel_dtype: np.dtype

    @property
    @abc.abstractmethod
    def factors(self) -> Factors: ...

    @abc.abstractmethod
    def restricted(self, rows: np.ndarray) -> "Decomposition":
        """That of some of the images, without computing their kernel again."""

    @abc.abstractmethod
    def rotated(self, columns: np.ndarray) -> Rotated: ...

    @abc.abstractmethod
    def group_forms(self, right: np.ndarray, noises: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """m^T P right, (groups, noises, columns), and m^T P m, (groups, noises).

        m marks a group's images, and P is the inverse of K + noise, times any factor for each noise.
        """

    @abc.abstractmethod
    def joint_precision(self, members: sparse.csr_array, noise: float) -> np.ndarray:
        """M P M^T for some rows M of a membership, with the P of `group_forms`."""

    def inverse_form(self, columns: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
        return self.factors.inverse_form(columns, noise)

    def noise_grid(self) -> np.ndarray:
        return np.maximum(NOISE_GRID, self.least_noise)

    def log_determinant(self, noise: float) -> float:
        """Of K / unit + noise."""
        zeros = self.count - len(self.values)
        return float(np.log(self.values + noise).sum() + (zeros * np.log(noise) if zeros else 0))

    def leave_one_out(
        self, targets: np.ndarray, noises: np.ndarray, groups: np.ndarray, constant: np.ndarray | None = None
    ) -> np.ndarray:
        """Each group of copies as predicted from the other groups: shape (groups, noises, targets).

        Copies act as one image with their mean target and less noise. With the column `constant`, an intercept is
        fitted anew without each group.
        """
        right = targets if constant is None else np.column_stack([targets, constant])
        solved, precisions = self.group_forms(right, noises, groups)
        if constant is not None:
            of_constant = solved[..., -1]
            totals = np.tensordot(group_means(constant[:, None], groups)[:, 0], solved, 1)  # (noises, columns)
            intercepts = totals[:, :-1] / totals[:, -1:]
            solved = solved[..., :-1] - of_constant[..., None] * intercepts
            precisions = precisions - of_constant**2 / totals[:, -1]
        return group_means(targets, groups)[:, None] - solved / precisions[..., None]

    def leave_parts_out(
        self, targets: np.ndarray, noise: float, groups: np.ndarray, parts: list[np.ndarray]
    ) -> np.ndarray:
        """Each group of copies as predicted from the groups outside its part: shape (groups, targets)."""
        solved = self.group_forms(targets, np.array([noise]), groups)[0][:, 0]
        members = membership(groups)
        predictions = group_means(targets, groups)
        for part in parts:
            predictions[part] -= np.linalg.solve(self.joint_precision(members[part], noise), solved[part])
        return predictions

    def noise_by_leave_one_out(self, targets: np.ndarray, groups: np.ndarray) -> float:
        """For centred one-hot targets. An image alone in its class has no say: it would ask for endless noise."""
        means = group_means(targets, groups)
        classes = means.argmax(1)
        has_peers = np.bincount(classes)[classes] > 1
        if not has_peers.any():
            return max(UNTESTED_NOISE, self.least_noise)
        grid = np.unique(self.noise_grid())
        batches = (grid[part] for part in slices(len(grid), max(VALUES_HELD // targets.size, 1)))
        misses = ((self.leave_one_out(targets, batch, groups) - means[:, None])[has_peers] for batch in batches)
        return float(grid[np.concatenate([(each**2).sum((0, 2)) for each in misses]).argmin()])
