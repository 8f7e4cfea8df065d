"""What one thread holds of one table entry: 16 bytes, the most that a single instruction loads."""

from typing import NamedTuple

from widelimit.engines.task import Task

ENTRY_BYTES = 16
MOST_PAIRS = 4  # in an entry; sets of images are padded to a multiple of it


class Bundle(NamedTuple):
    """The pairs that share an entry: some left images against some right ones, or as many against themselves."""

    lefts: int
    rights: int
    parts: int  # the kernel of every pair, and then the tangent kernel of every pair if it is wanted

    @classmethod
    def of(cls, task: Task) -> "Bundle":
        parts = 2 if task.kind == "ntk" else 1
        pairs = ENTRY_BYTES // (parts * task.itemsize)
        lefts = 2 if pairs == MOST_PAIRS else 1
        return cls(lefts, pairs // lefts, parts)

    @property
    def pairs(self) -> int:
        return self.lefts * self.rights
