"""Finds the items that derive from one original: repeated, mirrored, resized, saved again, brighter or noisier.

A copy predicts its twin, which says nothing about new items. So copies stay together wherever a noise, a temperature,
a choice or an accuracy is made. The rule is heuristic: two items of one label are copies if they are far nearer than
chance would bring neighbours.
"""

import math
from typing import Any

import numpy as np

from widelimit.gp.groups import Groups, checked_groups, first_members, linked, merged, renumbered
from widelimit.gp.neighbours import CHANCE_SHARE, RANKS, Pairs, near_pairs
from widelimit.gp.views import CHUNK_VALUES, views
from widelimit.support.threads import slices

PROBES = 8
SAME_IMAGE = 1e-6  # of the images' spread; whitening or a pass through float32 moves a copy by less
SAME_TARGET = 1e-3  # of the targets' spread
NEAR_TARGET = 0.25  # of the targets' mean deviation; a copy's target may have been jittered too
MANY_COPIES = 0.05  # of the items
PLAIN_COPY = 0.02  # of the distance to a usual neighbour; so near, no other evidence is needed
MIXED_SHARE = 0.1  # of the near pairs, that may differ in their labels
WHOLE_CLASS = 0.8  # a group with more of its class than this is the class itself
BLURRED = 0.6  # of the sharpest copy's squared steps


def found_groups(
    x: np.ndarray,
    y: np.ndarray,
    is_classification: bool,
    declared: Any = None,
    threads: int | None = None,
    exact: bool = False,
) -> Groups:
    """`y` holds each item's class or targets. `declared` is the user's `groups`, or what an earlier search found."""
    if isinstance(declared, Groups):  # on the items before they were prepared, which may have made some equal
        originals = merged(declared.originals, identical_groups(x))
        return declared._replace(originals=originals, held=merged(declared.held, originals))
    named = checked_groups(declared, len(x))
    originals = identical_groups(x) if exact else originals_of(x, y, is_classification, threads)
    return Groups(originals, originals if named is None else merged(originals, named), named is not None)


def copies_text(copies: int, items: int, noun: str = "image") -> str | None:
    """For the user."""
    found = f"{copies:,} of the {items:,} {noun}s {'is a copy' if copies == 1 else 'are copies'} of others"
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
    found = identical_groups(x)
    while True:  # many copies of one item hide each other, so those that are found make way for a second look
        kept = first_members(found)
        items = x if len(kept) == len(x) else x[kept]
        joined = _near_groups(items, None if y is None else y[kept], is_classification, threads)
        found = joined[found]
        if joined.max() + 1 >= (1 - MANY_COPIES) * len(kept):
            return found


def _near_groups(x: np.ndarray, y: np.ndarray | None, is_classification: bool, threads: int | None) -> np.ndarray:
    labels = _label_numbers(y, True) if y is not None and is_classification else np.zeros(len(x), int)
    targets = labels[:, None] if y is None or is_classification else y.reshape(len(y), -1).astype(float)
    spread = 0 if is_classification else np.abs(targets - np.median(targets, axis=0)).mean(0)

    def agree(pairs: Pairs) -> np.ndarray:
        tolerance = spread * np.where(pairs.is_trusted, NEAR_TARGET, SAME_IMAGE)[:, None]
        return (np.abs(targets[pairs.first] - targets[pairs.second]) <= tolerance).all(1)

    found = [near_pairs(view, None if y is None else labels, threads) for view in views(x)]
    candidates = [each[rank] for rank in RANKS for each in found if rank in each]
    levels = [each.where((each.ratio < PLAIN_COPY) & (each.chance * len(x) < CHANCE_SHARE)) for each in candidates]
    levels += [each.where(_beyond_chance(each, agree(each), len(x))) for each in candidates]
    levels = [each.where(agree(each)) for each in levels]
    return _joined(sorted(levels, key=lambda each: len(each.first)), labels, is_classification)


def _joined(levels: list[Pairs], labels: np.ndarray, is_classification: bool) -> np.ndarray:
    """The groups that the pairs make, from the most cautious level on. No whole class is taken for copies."""

    def is_class(groups: np.ndarray) -> np.ndarray:
        sizes = np.bincount(groups)[groups]
        is_most = is_classification & (sizes > WHOLE_CLASS * np.bincount(labels)[labels])
        return is_most & (sizes > sizes[~is_most].max(initial=0))  # or else it is a rare class with one original

    groups = loosest = np.arange(len(labels))
    for pairs in levels:
        loosest = linked(loosest, pairs.first, pairs.second)
    is_tight = is_class(loosest)
    for pairs in (each.where(each.is_trusted | ~is_tight[each.first]) for each in levels):
        joined = linked(groups, pairs.first, pairs.second)
        groups = renumbered(np.where(is_class(joined), -1 - groups, joined))
    return groups


def seen_before(training: np.ndarray, new: np.ndarray, classes: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Which new items are copies of training ones; and a number for each new item, which its copies share.

    `classes` are those of both sets in turn, if they are known.
    """
    found = originals_of(np.concatenate([training, new]), classes, is_classification=classes is not None)
    known, originals = np.split(found, [len(training)])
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


def _beyond_chance(pairs: Pairs, agree: np.ndarray, items: int) -> np.ndarray:
    """The nearest pairs, as far as chance explains few of the farthest among them, and few mix labels."""
    order = np.argsort(pairs.chance, kind="stable")
    chances = pairs.chance[order]
    counts = np.arange(1, len(order) + 1)
    about_as_near = counts - np.searchsorted(chances, chances / 10)
    is_rare = chances * items <= CHANCE_SHARE * np.maximum(about_as_near - 2, 0.1)  # a pair is in twice
    is_pure = np.cumsum(~agree[order]) <= MIXED_SHARE * counts
    return pairs.chance <= chances[is_rare & is_pure].max(initial=-1)
