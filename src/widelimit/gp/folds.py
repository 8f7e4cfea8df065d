"""Dividing images for cross-validation."""

import numpy as np

from widelimit.errors import InputError
from widelimit.gp.groups import first_members, renumbered

Fold = tuple[np.ndarray, np.ndarray]  # the images to train on, and those to test


def fixed_order(count: int, shuffle: bool) -> np.ndarray:
    return np.random.default_rng(0).permutation(count) if shuffle else np.arange(count)


def stratified_order(labels: np.ndarray) -> np.ndarray:
    """An order in which every stretch holds the classes in their overall proportions."""
    _, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    by_class = np.argsort(codes, kind="stable")
    ranks = np.arange(len(codes)) - (np.cumsum(counts) - counts)[codes[by_class]]
    return by_class[np.argsort((ranks + 0.5) / counts[codes[by_class]], kind="stable")]


def stratified_parts(labels: np.ndarray, count: int, shuffle: bool) -> list[np.ndarray]:
    order = fixed_order(len(labels), shuffle)
    return np.array_split(order[stratified_order(labels[order])], count)


def are_evened_out(labels: np.ndarray) -> bool:
    """The classes' sizes vary less than half as much as chance would have them, as when so many of each were taken."""
    sizes = np.unique(labels, return_counts=True)[1]
    return bool(sizes.var(ddof=1) < sizes.mean() / 2)


def split_into_folds(labels: np.ndarray, groups: np.ndarray, folds: int, shuffle: bool) -> list[Fold]:
    """Stratified, with each group in one fold."""
    groups = renumbered(groups)
    firsts = first_members(groups)
    if len(firsts) < folds:
        raise InputError(
            f"folds: {len(groups):,} images hold only {len(firsts)} different one(s) or group(s), too few for "
            f"{folds} folds; use fewer folds or more images"
        )
    tested = (np.isin(groups, part) for part in stratified_parts(labels[firsts], folds, shuffle))
    return [(np.flatnonzero(~test), np.flatnonzero(test)) for test in tested]
