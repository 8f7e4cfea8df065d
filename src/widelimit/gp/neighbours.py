"""Pairs of items that are far nearer than chance would bring them.

If an item's k-th neighbour lies at the distance d, and the data has the dimension m, then about k (r / d)^m items lie
within r by chance. The distances to the k-th and the (k / 2)-th neighbours give m.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from widelimit.gp.groups import first_members
from widelimit.gp.views import View
from widelimit.support.threads import map_on_threads, one_blas_thread, thread_count

RANKS = (4, 8, 16, 32, 64, 256)  # the k above; each finds sets of up to half as many copies
LOCAL_RANK = 16  # the least from which one item's dimension is estimated
FARTHEST_COPY = 0.7  # of the distance to the k-th neighbour
FARTHEST_IN_CROWDS = 0.1  # likewise, where a crowd or a class could pass for copies
GAP = 2  # there, the next neighbour must be this many times as far as the last copy
CHANCE_SHARE = 0.2  # of the copies found, that chance may account for
LARGEST_WHOLE = 2048  # items that are all compared with each other
LARGEST_CELL = 512
DIVISIONS = 2  # of a larger set into such cells; each may part a few copies


class Pairs(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    ratio: np.ndarray  # r / d
    chance: np.ndarray  # k (r / d)^m
    is_trusted: np.ndarray  # whether the k-th neighbour is of their own kind

    def where(self, kept: np.ndarray) -> "Pairs":
        return Pairs(*(values[kept] for values in self))


def near_pairs(view: View, classes: np.ndarray | None, threads: int | None) -> dict[int, Pairs]:
    """For each of the ranks that the set is large enough for."""
    with one_blas_thread:
        found = list(map_on_threads(partial(_within_cell, view, classes), _cells(view.ways), thread_count(threads)))
    by_rank = {rank: [each[rank] for each in found if rank in each] for rank in found[0]}
    return {rank: _each_once(Pairs(*map(np.concatenate, zip(*parts)))) for rank, parts in by_rank.items()}


@np.errstate(all="ignore")
def _within_cell(view: View, classes: np.ndarray | None, cell: np.ndarray) -> dict[int, Pairs]:
    if len(cell) < 2 * RANKS[0]:
        return {}
    squares = _squared_distances([each[cell] for each in view.ways])
    ascending = np.sort(squares)

    def growths(rank: int) -> np.ndarray:
        rank = min(rank, len(cell) // 2)
        return np.log(ascending[:, rank - 1] / ascending[:, rank // 2 - 1])

    # A neighbour of a higher rank may lie outside a crowd, or in another class, which makes all within seem near.
    classmates = RANKS[0] if classes is None else np.median(np.bincount(classes[cell])[classes[cell]]) - 1
    trusted_rank = min(classmates, LOCAL_RANK if view.has_crowds else len(cell))
    found = {}
    for nominal in (each for each in RANKS if each < 2 * len(cell)):
        rank = min(nominal, len(cell) // 2)
        if rank / 2 < trusted_rank < rank:
            rank = int(trusted_rank)
        usual = ascending[:, rank - 1]
        # An item's own estimate is too rough to raise the dimension, but it may lower it.
        growth = np.maximum(growths(max(rank, LOCAL_RANK)), np.median(growths(rank)))
        dimensions = np.clip(np.nan_to_num(2 * np.log(2) / growth), 1, view.ways[0].shape[1])
        farthest = FARTHEST_COPY if rank <= trusted_rank else FARTHEST_IN_CROWDS
        reach = usual * np.minimum((CHANCE_SHARE / rank) ** (1 / dimensions), farthest) ** 2
        rows = np.flatnonzero(ascending[:, 0] < reach)
        if rank > trusted_rank:  # copies stand apart, where a crowd thins out
            within = (ascending[rows] < reach[rows, None]).sum(1)
            rows = rows[ascending[rows, within] > GAP**2 * ascending[rows, within - 1]]
        places, second = np.divmod(np.flatnonzero(squares[rows] < reach[rows, None]), len(cell))
        is_mutual = squares[rows[places], second] < reach[second]
        first = rows[places[is_mutual]]
        second = second[is_mutual]
        ratio = np.sqrt(squares[first, second] / np.minimum(usual[first], usual[second]), dtype=float)
        chance = rank * ratio ** np.minimum(dimensions[first], dimensions[second])
        found[nominal] = Pairs(cell[first], cell[second], ratio, chance, np.full(len(first), rank <= trusted_rank))
    return found


def _each_once(pairs: Pairs) -> Pairs:
    return pairs.where(first_members(pairs.first * (pairs.second.max(initial=0) + 1) + pairs.second))


def _squared_distances(ways: list[np.ndarray]) -> np.ndarray:
    """Each pair's least over the ways to mirror or turn one of the two. An item is infinitely far from itself."""
    origin = np.median(ways[0][:: len(ways[0]) // 32 + 1], axis=0)  # so that products cancel few digits
    plain = ways[0] - origin
    padded = np.pad(plain, [(0, 0), (0, 1)], constant_values=1)
    products = (padded @ np.column_stack([-2 * each, (each**2).sum(1)]).T for each in (way - origin for way in ways))
    squares = next(products)
    for product in products:
        np.minimum(squares, product, out=squares)
    squares += (plain**2).sum(1, keepdims=True)
    np.fill_diagonal(squares, np.inf)
    return np.maximum(squares, 0, out=squares)


def _cells(ways: list[np.ndarray]) -> Iterator[np.ndarray]:
    """Sets of items that lie near each other, so that the time grows with their number and not with its square."""
    keys = ways[0] if len(ways) == 1 else np.sum([each**2 for each in ways], axis=0)
    rng = np.random.default_rng(0)

    def divided(items: np.ndarray) -> Iterator[np.ndarray]:
        if len(items) <= LARGEST_CELL:
            yield items
            return
        one, other = keys[rng.choice(items, 2, replace=False)]
        for half in np.array_split(items[np.argsort(keys[items] @ (one - other), kind="stable")], 2):
            yield from divided(half)

    everything = np.arange(len(keys))
    if len(everything) <= LARGEST_WHOLE:
        yield everything
        return
    for _ in range(DIVISIONS):
        yield from divided(everything)
