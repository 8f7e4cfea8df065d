"""Kernel matrices that the user gives in the place of a network and its images."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg
from sklearn.utils.validation import check_array

from widelimit.data.headings import headings_of
from widelimit.errors import InputError, one_of, shown
from widelimit.gp.solvers.base import Solver

PRECOMPUTED = "precomputed"
ROUNDING = 1e-4  # of a matrix's size; a kernel in float32 is less far from symmetric, and goes less far below zero
CONTRADICTION = 1e-2  # of a variance; a solve magnifies rounding
TRAINING_MATRIX = "the square kernel matrix of the training items, such as K[np.ix_(training, training)]"
NEW_ROWS = "the kernel of new items (rows) with the training items (columns), such as K[np.ix_(new, training)]"


def is_precomputed(net: Any) -> bool:
    return isinstance(net, str) and bool(one_of("net (text, so not a Network)", net, [PRECOMPUTED]))


@contextlib.contextmanager
def expecting(place: str, what: str) -> Iterator[None]:
    """Around scikit-learn's checks, whose messages speak of features, and may print a whole array."""
    try:
        yield
    except ValueError as error:
        lines = str(error).splitlines()
        raise InputError(f"{place}: expected {what} ({lines[-1] if '2D array' in lines[0] else lines[0]})") from None


def check_same_columns(place: str, table: Any, trained: Sequence[str]) -> None:
    """A data frame's default 0, 1, 2, ... cannot be told from the items' own numbers, so nothing is reordered."""
    if (headings := headings_of(table)) and trained and headings != list(trained):
        raise InputError(
            f"{place}: its columns are named {shown(headings)}, and the training matrix's {shown(list(trained))}; put "
            "them in that order, or if they are already, pass .to_numpy()"
        )


def checked_values(place: str, values: Any, shape: tuple[int, ...], what: str) -> np.ndarray:
    """`what` says in words what they should be."""
    if values is None:
        raise InputError(f"{place}: with a precomputed kernel this needs {what}, of shape {shape}; give `{place}=`")
    with expecting(place, what):
        array = check_array(np.atleast_1d(values), dtype=[np.float64, np.float32], ensure_2d=False, allow_nd=True)
    if array.shape != shape:
        raise InputError(f"{place}: expected {what}, of shape {shape}, got {array.shape}")
    return array


def checked_square(place: str, values: Any, count: int, what: str, checked: Any = slice(None)) -> np.ndarray:
    """A kernel of some items among themselves. The `checked` ones' part must be positive semidefinite."""
    matrix = checked_values(place, values, (count, count), what)
    part = matrix[checked][:, checked].astype(float)
    part /= np.abs(part).max() or 1.0
    if np.abs(part - part.T).max() > ROUNDING:
        raise InputError(f"{place}: it is not symmetric, so it is no kernel matrix; give {what}")
    part[np.diag_indices(len(part))] += ROUNDING * (np.linalg.norm(part) or 1.0)
    if scipy.linalg.lapack.dpotrf(part, overwrite_a=True)[1]:
        raise InputError(
            f"{place}: it has negative eigenvalues, so it is no kernel matrix; distances are none, and nor are some "
            "similarities, such as the sigmoid kernel"
        )
    return matrix


def refuse_beside_a_network(**arguments: Any) -> None:
    if name := next((name for name, value in arguments.items() if value is not None), None):
        raise InputError(f"{name}: it is for a 'precomputed' kernel, and a network gives its own; leave it out")


@dataclass
class NewRows:
    """`NewItems`, from what the user gave."""

    cross: np.ndarray
    given_diagonal: Any = None
    test_kernel: Any = None

    def crosses(self) -> Iterator[np.ndarray]:
        yield self.cross

    def diagonal(self) -> np.ndarray:
        if self.given_diagonal is None and self.test_kernel is not None:
            return self.matrix().diagonal()
        given = (
            np.full(len(self.cross), self.given_diagonal) if np.isscalar(self.given_diagonal) else self.given_diagonal
        )
        values = checked_values("diagonal", given, (len(self.cross),), "each new item's kernel with itself")
        if (values < 0).any():
            raise InputError(f"diagonal: it holds {values.min():g}, and an item's kernel with itself is never negative")
        return values

    def matrix(self) -> np.ndarray:
        return checked_square(
            "test_kernel", self.test_kernel, len(self.cross), "the new items' kernel among themselves"
        )

    def check_explained(self, prior: np.ndarray, explained: np.ndarray) -> None:
        if (excess := explained - prior).max() > CONTRADICTION * explained.max():
            item = excess.argmax()
            raise InputError(
                f"new item {item} has the prior variance {prior[item]:.3g}, and the training items explain "
                f"{explained[item]:.3g} of it, so the matrices are not of one kernel; compute them all alike"
            )

    def solver(self, gains: np.ndarray | None) -> Solver:
        raise InputError("the file is damaged, as it lacks the factors that error bars need; fit it again")
