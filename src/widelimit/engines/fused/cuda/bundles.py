"""The pairs of images that one thread takes together. They share its loads, and give it independent work."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from widelimit.engines.fused.cuda.stages import MOST_HELD_ROWS, Stage, is_buffered
from widelimit.engines.task import Task

CHUNK_BYTES = 16  # the most that a single instruction loads
CHUNK_COUNTS = (4, 2, 1)  # that an entry may have
MOST_IMAGES = 4  # on one side of a bundle; sets of images are padded to a multiple of it
CHEAP_CYCLES = 10  # of an activation whose code is short enough to repeat for many pairs


class Bundle(NamedTuple):
    """Some left images against some right ones, or as many images as that makes pairs against themselves."""

    lefts: int
    rights: int
    parts: int  # an entry has the kernel of every pair, and then the tangent kernel of every pair if it is wanted
    chunks: int  # of an entry

    @property
    def pairs(self) -> int:
        return self.lefts * self.rights


def bundle_for(stages: Sequence[Stage], task: Task, with_itself: bool) -> Bundle:
    """The largest whose rows still fit in the registers."""
    nodes = [node for stage in stages for node in stage.nodes]
    if with_itself or any(is_buffered(node) or node.activation.cycles > CHEAP_CYCLES for node in nodes):
        chunks = 1
    else:
        held_rows = max(stage.held_rows for stage in stages)
        chunks = next(count for count in CHUNK_COUNTS if count * held_rows <= MOST_HELD_ROWS)
    parts = 2 if task.kind == "ntk" else 1
    pairs = chunks * CHUNK_BYTES // (parts * task.itemsize)
    lefts = 2 ** (int(math.log2(pairs)) // 2)
    return Bundle(lefts, pairs // lefts, parts, chunks)
