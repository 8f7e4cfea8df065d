"""How large a network's program will be, found before any of it is written."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from widelimit.errors import InputError
from widelimit.model.lowering import SMALLER_IMAGES
from widelimit.model.prior import Prior, Stationary
from widelimit.model.steps import Activate, Add, Average, Convolve, Step
from widelimit.netsor.variables import MAX_LINES, TOO_LARGE

MAX_TERMS = 20_000_000
MAX_LAYER_VARIABLES = 8192  # images times positions
MAX_DENSE_OFFSETS = 1024  # beyond it, an eigendecomposition of Sigma would outweigh the program
REMEDY = f"{SMALLER_IMAGES}; {TOO_LARGE}"

Roots = dict[str, sparse.csc_array]  # for each random layer's path, an R with R R^T = Sigma


def checked_roots(steps: Sequence[Step], shape: Sequence[int]) -> Roots:
    """The layers' roots, whose ranks decide the size. `shape` is (n, channels, *spatial)."""
    images = shape[0]
    roots: Roots = {}
    lines = terms = 0

    def count(chain: Sequence[Step], variables: int, spread: int) -> tuple[int, int]:
        """Follows how many variables the features hold, and how many of them one position mixes."""
        nonlocal lines, terms
        for step in chain:
            if max(variables, size := images * step.positions) > MAX_LAYER_VARIABLES:
                raise InputError(
                    f"{step.path}: the program needs {max(variables, size):,} variables here (images times positions), "
                    f"and the limit is {MAX_LAYER_VARIABLES:,}; {REMEDY}"
                )
            match step:
                case Convolve():
                    roots[step.path] = _root(step.path, step.prior, step.window.offsets)
                    rank = roots[step.path].shape[1]
                    reach = spread * step.window.offsets if step.mixes_offsets else spread
                    added = size * rank * min(reach, variables // images)
                    lines += min(rank * variables, added) + size
                    terms += added
                    variables, spread = size, 1
                case Average():
                    spread *= step.window.offsets
                case Activate():
                    lines, variables, spread = lines + size, size, 1
                case Add():
                    body, shortcut = count(step.body, variables, spread), count(step.shortcut, variables, spread)
                    variables, spread = body[0] + shortcut[0], body[1] + shortcut[1]
        return variables, spread

    count(steps, images * math.prod(shape[2:]), 1)
    if lines > MAX_LINES or terms > MAX_TERMS:
        raise InputError(
            f"the program would have about {lines:,} lines and {terms:,} terms, past the limits of {MAX_LINES:,} and "
            f"{MAX_TERMS:,}; {REMEDY}"
        )
    return roots


def _root(path: str, prior: Prior, offsets: int) -> sparse.csc_array:
    if isinstance(prior, Stationary) and prior.independent:
        root = sparse.eye_array(offsets, format="csc") * math.sqrt(prior.weight_var / offsets)
        root.eliminate_zeros()
        return root
    if isinstance(prior, Stationary) and offsets > MAX_DENSE_OFFSETS:
        return sparse.csc_array(_pivoted_cholesky(path, prior, offsets))
    return sparse.csc_array(prior.root)


def _pivoted_cholesky(path: str, prior: Stationary, offsets: int) -> np.ndarray:
    """Reads one column of Sigma for each column of the root, and stops as soon as the program would be too long."""
    by_lag = prior.by_lag(np.empty(0))
    places = np.indices(prior.size).reshape(len(prior.size), -1)
    columns = np.zeros((MAX_LINES // offsets, offsets))
    left = np.full(offsets, by_lag.flat[0])
    for rank in range(len(columns)):
        pivot = left.argmax()
        if left[pivot] <= offsets * np.finfo(float).eps * by_lag.flat[0]:
            return columns[: max(rank, 1)].T
        of_sigma = by_lag[tuple(np.abs(places - places[:, pivot, None]))]
        columns[rank] = (of_sigma - columns[:rank, pivot] @ columns[:rank]) / math.sqrt(left[pivot])
        left -= columns[rank] ** 2
    raise InputError(f"{path}: its correlation over {offsets:,} offsets needs over {MAX_LINES:,} lines; {REMEDY}")
