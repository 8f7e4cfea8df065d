"""Finds the images that are copies of one another, as repeated rows and bootstrap samples are.

A copy predicts its twin perfectly, which says nothing about new images. So copies stay together wherever a noise, a
temperature or a fold is chosen.
"""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from widelimit.errors import warn
from widelimit.runtime import slices

PROBES = 8
SAME_IMAGE = 1e-6  # of the images' spread; whitening or a pass through float32 moves a copy by less
SAME_TARGET = 1e-3  # of the targets' spread
NEIGHBOURS = 8
NEARLY_SAME = 1e-3  # of the distance to the farthest of those neighbours


def copy_groups(*sets: np.ndarray) -> np.ndarray:
    """A number for each image of the sets, which copies share. Groups are numbered in the order of their first images.

    Images are compared along a few random directions, so the time is that of reading them.
    """
    origin = sets[0][0].astype(float).ravel()
    directions = np.random.default_rng(0).standard_normal((len(origin), PROBES))
    parts = (x[part].reshape(-1, len(origin)) for x in sets for part in slices(len(x), 2**22 // len(origin) + 1))
    shadows = np.concatenate([(part - origin) @ directions for part in parts])
    runs = np.empty(shadows.shape, int)
    for shadow, run in zip(shadows.T, runs.T):
        order = np.argsort(shadow)
        deviations = np.abs(shadow - np.median(shadow))
        spread = np.median(deviations) or deviations.mean()  # a median, so that an outlier cannot make the rest alike
        run[order] = np.cumsum(np.diff(shadow[order], prepend=shadow.min()) > SAME_IMAGE * spread)
    groups = renumbered(np.unique(runs, axis=0, return_inverse=True)[1].ravel())
    _warn_of_near_copies(shadows[first_members(groups)])
    return groups


def _warn_of_near_copies(shadows: np.ndarray) -> None:
    if len(shadows) <= NEIGHBOURS or not np.isfinite(shadows).all():
        return
    asked = shadows[:: len(shadows) // 512 + 1]
    distances, _ = KDTree(shadows).query(asked, k=[2, NEIGHBOURS + 1])  # the nearest is the image itself
    has_twin = distances[:, 0] < NEARLY_SAME * distances[:, 1]
    if has_twin.sum() > max(0.05 * len(asked), 5):  # in one dimension, a few are so close by chance
        warn(
            f"about {has_twin.mean():.0%} of the images have a near copy, which counts as another image and flatters "
            "the noise and the accuracy; keep one of each, or make them equal"
        )


def renumbered(groups: np.ndarray) -> np.ndarray:
    """From 0, in the order of their first members."""
    _, firsts, places = np.unique(groups, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[places]


def first_members(groups: np.ndarray) -> np.ndarray:
    return np.unique(groups, return_index=True)[1]


def membership(groups: np.ndarray) -> sparse.csr_array:
    """Zeros and ones, with a row for each group and a column for each image."""
    return sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))


def group_sums(members: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    """`members @ values` for some rows of a membership, without a copy of all the values."""
    images = np.unique(members.indices)
    return members[:, images] @ values[images]


def group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return membership(groups) @ values / np.bincount(groups)[:, None]


def observations(groups: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The rows that are evidence about the noise.

    Copies with one target are one observation. Copies whose targets differ were measured again, and all count.
    """
    firsts = first_members(groups)
    differs = (np.abs(targets - targets[firsts][groups]) > SAME_TARGET * np.ptp(targets, axis=0)).any(1)
    return np.union1d(firsts, np.flatnonzero(np.isin(groups, groups[differs])))
