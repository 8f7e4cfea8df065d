"""Groups of items, as a number for each item, and the arithmetic on them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from widelimit.errors import InputError, shown


class Groups(NamedTuple):
    """Which items must not vouch for each other. Both arrays count from 0, in the order of the groups' first items."""

    originals: np.ndarray  # shared by copies
    held: np.ndarray  # shared by all that are held out together: copies, and the members of a declared group
    are_declared: bool = False

    @property
    def copies(self) -> int:
        """How many items repeat an earlier one."""
        return len(self.originals) - int(self.originals.max()) - 1

    @property
    def weights(self) -> np.ndarray:
        """Those of one original's copies add up to 1."""
        return 1 / np.bincount(self.originals)[self.originals]

    def of(self, rows: np.ndarray) -> "Groups":
        return Groups(renumbered(self.originals[rows]), renumbered(self.held[rows]), self.are_declared)


def checked_groups(groups: Any, count: int) -> np.ndarray | None:
    """A number for each item, from the user's names or numbers."""
    if groups is None:
        return None
    names = np.asarray(groups)
    if names.shape not in ((count,), (count, 1)):
        raise InputError(f"groups: expected a name or a number for each of the {count:,} items, got {shown(groups)}")
    texts = [str(name).strip() for name in names.ravel().tolist()]
    if missing := [index for index, text in enumerate(texts) if text in ("", "nan", "None", "<NA>")]:
        raise InputError(f"groups[{missing[0]}]: it is missing; give that item a group, if need be one of its own")
    if len(set(texts)) < 2:
        raise InputError(f"groups: all items are in the one group {texts[0]!r}, so none can be held out; leave it out")
    return renumbered(np.array(texts))


def renumbered(groups: np.ndarray) -> np.ndarray:
    """From 0, in the order of their first members."""
    _, firsts, places = np.unique(groups, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[places]


def linked(groups: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The groups after joining that of each item in `first` to that of the item in `second`."""
    links = sparse.coo_array((np.ones(len(first)), (groups[first], groups[second])), shape=(len(groups),) * 2)
    return renumbered(connected_components(links, directed=False)[1][groups])


def merged(groups: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Items that share a group in either share one in the result."""
    return linked(groups, np.arange(len(groups)), first_members(others)[others])


def first_members(groups: np.ndarray) -> np.ndarray:
    return np.unique(groups, return_index=True)[1]


def group_sums(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Along the first axis."""
    members = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    return (members @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


def by_size(groups: np.ndarray, most_items: int) -> Iterator[np.ndarray]:
    """The members of some groups of one size at a time: (groups, size)."""
    sizes = np.bincount(groups)[groups]
    order = np.argsort(groups, kind="stable")
    for size in np.unique(sizes).tolist():
        members = order[sizes[order] == size].reshape(-1, size)
        yield from np.array_split(members, min(-(-members.size // most_items), len(members)))
