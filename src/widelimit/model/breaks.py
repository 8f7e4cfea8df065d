"""Finds where a function has a kink or a jump away from zero, so that quadrature can be cut there.

The *bend* over a width h is |f(x - h) - 2 f(x) + f(x + h)|. As h shrinks, it falls like h^2 where f is smooth, like h
at a kink, and not at all at a jump. This is a heuristic: it misses what is very faint, or outside the range searched.
"""

from collections.abc import Callable

import numpy as np

Function = Callable[[np.ndarray], np.ndarray]

CENTRES = np.geomspace(1e-4, 1e4, 1000)  # of the windows on each side of zero
WINDOW = 0.02  # to each side of a centre, as a share of it; so neighbours overlap
HALVINGS = 22  # before windows are judged, and again after
NARROW = 1e-7  # the share of x at which they are judged
ROUNDING = 1e-12


@np.errstate(all="ignore")
def break_distances(function: Function) -> list[float]:
    """Their distances from zero, ascending.

    >>> np.round(break_distances(lambda x: np.clip(x, -1, 2)), 12)
    array([1., 2.])
    """
    x = _closed_in(function, np.append(-CENTRES, CENTRES), WINDOW)
    narrow, wide = (_bend(function, x, share) for share in (NARROW, 16 * NARROW))
    rise = np.abs(function(x * (1 + NARROW)) - function(x))
    size = np.abs(function(x)) + np.abs(function(np.linspace(-1, 1, 20))).max() + rise / NARROW
    x = x[(narrow > wide / 32) & (narrow > ROUNDING * size)]
    if not len(x):
        return []
    distances = np.sort(np.abs(_closed_in(function, x, WINDOW / 2**HALVINGS)))
    return distances[np.diff(distances, prepend=0) > NARROW * distances].tolist()


def _closed_in(function: Function, x: np.ndarray, share: float) -> np.ndarray:
    """Each window moves on to its left, middle or right half, whichever bends most."""
    for halving in range(1, HALVINGS + 1):
        step = x * share / 2**halving
        values = function(x + np.arange(-2, 3)[:, None] * step)
        x = x + step * (np.argmax(np.abs(np.diff(values, 2, axis=0)), axis=0) - 1)
    return x


def _bend(function: Function, x: np.ndarray, share: float) -> np.ndarray:
    return np.abs(function(x * (1 - share)) - 2 * function(x) + function(x * (1 + share)))
