"""Finds the items that derive from one original: repeated, mirrored, resized, saved again, brighter or noisier.

A copy predicts its twin, which says nothing about new items. So copies stay together wherever a noise, a temperature,
a choice or an accuracy is made. The rule is heuristic: two items of one label are copies if they are far nearer than
chance would bring neighbours.

If an item's k-th neighbour lies at the distance d, and the data has the dimension m, then about k (r / d)^m items lie
within r by chance. The distances to the k-th and the (k / 2)-th neighbours give m.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from widelimit.inference.groups import Groups, checked_groups, first_members, linked, merged, renumbered
from widelimit.inference.views import CHUNK_VALUES, View, views
from widelimit.runtime import map_on_threads, one_blas_thread, slices, thread_count

PROBES = 8
SAME_IMAGE = 1e-6  # of the images' spread; whitening or a pass through float32 moves a copy by less
SAME_TARGET = 1e-3  # of the targets' spread
RANKS = (4, 16, 64, 256)  # the k above; each finds sets of up to half as many copies
LOCAL_RANK = 16  # the least from which one item's dimension is estimated
FARTHEST_COPY = 0.7  # of the distance to the k-th neighbour
FARTHEST_IN_CROWDS = 0.1  # likewise, where a crowd or a class could pass for copies
GAP = 2  # there, the next neighbour must be this many times as far as the last copy
PLAIN_COPY = 0.02  # likewise; so near, no other evidence is needed
CHANCE_SHARE = 0.2  # of the copies found, that chance may account for
MIXED_SHARE = 0.1  # of the near pairs, that may differ in their labels
WHOLE_CLASS = 0.8  # a group with more of its class than this is the class itself
BLURRED = 0.6  # of the sharpest copy's squared steps
LARGEST_WHOLE = 2048  # items that are all compared with each other
LARGEST_CELL = 512
DIVISIONS = 2  # of a larger set into such cells; each may part a few copies


class Pairs(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    ratio: np.ndarray  # r / d
    chance: np.ndarray  # k (r / d)^m


def found_groups(
    x: np.ndarray, y: np.ndarray, is_classification: bool, declared: Any = None, threads: int | None = None
) -> Groups:
    """`y` holds each item's class or targets. `declared` is the user's `groups`, or what an earlier search found."""
    if isinstance(declared, Groups):  # on the items before they were prepared, which may have made some equal
        originals = merged(declared.originals, identical_groups(x))
        return declared._replace(originals=originals, held=merged(declared.held, originals))
    named = checked_groups(declared, len(x))
    originals = originals_of(x, y, is_classification, threads)
    return Groups(originals, originals if named is None else merged(originals, named), named is not None)


def copies_text(copies: int, items: int) -> str | None:
    """For the user."""
    found = f"{copies:,} of the {items:,} images {'is a copy' if copies == 1 else 'are copies'} of others"
    return f"{found}, or nearly so. Copies are always held out together." if copies else None


def identical_groups(x: np.ndarray) -> np.ndarray:
    """A number for each item, which equal ones share. They are compared along a few random directions."""
    origin = x[0].astype(float).ravel()
    directions = np.random.default_rng(0).standard_normal((len(origin), PROBES))
    parts = (x[part].reshape(-1, len(origin)) for part in slices(len(x), CHUNK_VALUES // len(origin) + 1))
    shadows = np.concatenate([(part - origin) @ directions for part in parts])
    runs = np.empty(shadows.shape, int)
    for shadow, run in zip(shadows.T, runs.T):
        order = np.argsort(shadow)
        deviations = np.abs(shadow - np.median(shadow))
        spread = np.median(deviations) or deviations.mean()  # a median, so that an outlier cannot make the rest alike
        run[order] = np.cumsum(np.diff(shadow[order], prepend=shadow.min()) > SAME_IMAGE * spread)
    return renumbered(np.unique(runs, axis=0, return_inverse=True)[1].ravel())


@np.errstate(all="ignore")
def originals_of(
    x: np.ndarray, y: np.ndarray | None = None, is_classification: bool = False, threads: int | None = None
) -> np.ndarray:
    """A number for each item, which copies share. Equal items are copies whatever their labels."""
    identical = identical_groups(x)
    distinct = first_members(identical)
    labels = np.zeros(len(distinct), int) if y is None else _label_numbers(y[distinct], is_classification)
    classes = labels if is_classification else np.zeros_like(labels)
    groups = np.arange(len(distinct))
    found = [_near_pairs(view, classes, threads) for view in views(x if len(distinct) == len(x) else x[distinct])]
    candidates = [each[rank] for rank in RANKS for each in found if rank in each]
    plain = [(pairs, (pairs.ratio < PLAIN_COPY) & (pairs.chance * len(labels) < CHANCE_SHARE)) for pairs in candidates]
    likely = [(pairs, _beyond_chance(pairs, labels)) for pairs in candidates]
    for pairs, is_copy in sorted(plain + likely, key=lambda each: each[1].sum()):  # the most cautious first
        is_copy = is_copy & (labels[pairs.first] == labels[pairs.second])
        joined = linked(groups, pairs.first[is_copy], pairs.second[is_copy])
        sizes = np.bincount(joined)[joined]
        is_class = is_classification & (sizes > WHOLE_CLASS * np.bincount(labels)[labels])
        is_class &= sizes > sizes[~is_class].max(initial=0)  # or else it is a rare class with one original
        groups = renumbered(np.where(is_class, -1 - groups, joined))
    return groups[identical]


def seen_before(training: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which new items are copies of training ones; and a number for each new item, which its copies share."""
    known, originals = np.split(originals_of(np.concatenate([training, new])), [len(training)])
    return np.isin(originals, known), renumbered(originals)


def without_spare_copies(x: np.ndarray, y: np.ndarray, originals: np.ndarray) -> np.ndarray:
    """The rows to train on: of an original's copies that face the same way, the first that is not blurred.

    Mirror images stay, as nothing says which way is right. So do copies whose labels differ, and a table's repeated
    rows, which say how common they are.
    """
    labels = _label_numbers(y, False)
    firsts = first_members(originals)[originals]
    rows = np.flatnonzero(
        (np.bincount(originals)[originals] > 1) & ~np.isin(originals, originals[labels != labels[firsts]])
    )
    if not len(rows) or math.prod(x.shape[2:]) == 1:
        return np.arange(len(x))
    copies = x[rows]
    ways = next(views(copies)).ways
    distances = [((each - ways[0][np.searchsorted(rows, firsts[rows])]) ** 2).sum(1) for each in ways]
    sets = renumbered(originals[rows] * len(ways) + np.argmin(distances, axis=0))
    sharpness = np.array([np.square(np.diff(each.astype(float))).sum() / (each.var() or 1) for each in copies])
    sharpest = np.zeros(sets.max() + 1)
    np.maximum.at(sharpest, sets, sharpness)
    is_sharp = sharpness >= BLURRED * sharpest[sets]
    kept = rows[is_sharp][first_members(sets[is_sharp])]
    return np.union1d(np.setdiff1d(np.arange(len(x)), rows), kept)


def observations(originals: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """A number for each row, which those share that are one piece of evidence about the noise.

    Copies with one target are one observation. Copies whose targets differ were measured again, and all count.
    """
    firsts = first_members(originals)
    differs = (np.abs(targets - targets[firsts][originals]) > SAME_TARGET * np.ptp(targets, axis=0)).any(1)
    return renumbered(np.where(np.isin(originals, originals[differs]), -1 - np.arange(len(targets)), originals))


def _label_numbers(y: np.ndarray, is_classification: bool) -> np.ndarray:
    rows = y.reshape(len(y), -1)
    if not is_classification:  # as far as a pass through float32 or text keeps them
        rows = np.rint((rows - rows.min(0)) / np.where(np.ptp(rows, axis=0) > 0, np.ptp(rows, axis=0), 1) / SAME_IMAGE)
    return np.unique(rows, axis=0, return_inverse=True)[1].ravel()


def _beyond_chance(pairs: Pairs, labels: np.ndarray) -> np.ndarray:
    """The nearest pairs, as far as chance explains few of the farthest among them, and few mix labels."""
    order = np.argsort(pairs.chance, kind="stable")
    chances = pairs.chance[order]
    counts = np.arange(1, len(order) + 1)
    about_as_near = counts - np.searchsorted(chances, chances / 10)
    is_rare = chances * len(labels) <= CHANCE_SHARE * about_as_near
    is_pure = np.cumsum((labels[pairs.first] != labels[pairs.second])[order]) <= MIXED_SHARE * counts
    return pairs.chance <= chances[is_rare & is_pure].max(initial=-1)


def _near_pairs(view: View, classes: np.ndarray, threads: int | None) -> dict[int, Pairs]:
    """For each of the ranks that the set is large enough for."""
    with one_blas_thread:
        found = list(map_on_threads(partial(_within_cell, view, classes), _cells(view.ways), thread_count(threads)))
    by_rank = {rank: [each[rank] for each in found if rank in each] for rank in found[0]}
    return {rank: _each_once(Pairs(*map(np.concatenate, zip(*parts)))) for rank, parts in by_rank.items()}


@np.errstate(all="ignore")
def _within_cell(view: View, classes: np.ndarray, cell: np.ndarray) -> dict[int, Pairs]:
    if len(cell) < 2 * RANKS[0]:
        return {}
    squares = _squared_distances([each[cell] for each in view.ways])
    ascending = np.sort(squares)

    def growths(rank: int) -> np.ndarray:
        rank = min(rank, len(cell) // 2)
        return np.log(ascending[:, rank - 1] / ascending[:, rank // 2 - 1])

    # A neighbour of a higher rank may lie outside a crowd, or in another class, which makes all within seem near.
    class_size = np.median(np.bincount(classes[cell])[classes[cell]])
    trusted_rank = min(class_size - 1, LOCAL_RANK if view.has_crowds else len(cell))
    found = {}
    for nominal in (each for each in RANKS if each < 2 * len(cell)):
        rank = min(nominal, len(cell) // 2)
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
        found[nominal] = Pairs(cell[first], cell[second], ratio, chance)
    return found


def _each_once(pairs: Pairs) -> Pairs:
    kept = first_members(pairs.first * (pairs.second.max(initial=0) + 1) + pairs.second)
    return Pairs(*(values[kept] for values in pairs))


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
