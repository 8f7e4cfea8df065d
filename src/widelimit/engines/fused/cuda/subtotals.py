"""Pooling and readouts begin in the stage that makes their source, whose table then never reaches main memory.

Where a filter of one weight reads each entry of its source at most once, that stage adds up the entries that belong
together and that it has at hand: successive rows of a line, and columns of a group. The filter reads these subtotals.
"""

from typing import NamedTuple

import numpy as np

from widelimit.engines.fused.cuda.grids import Columns, Rows
from widelimit.engines.fused.planning.layout import Layout
from widelimit.engines.fused.planning.nodes import PADDING


class Subtotals(NamedTuple):
    """A table of its own, with fewer rows and columns than the source."""

    ends: np.ndarray  # for each of the source's rows, the row of subtotals that it completes, or PADDING
    members: np.ndarray  # (groups, subtotals, most members): the threads whose columns each adds up, or PADDING
    row_taps: np.ndarray  # for each of the filter's rows, the rows of subtotals that it reads, or PADDING
    column_taps: np.ndarray

    @property
    def height(self) -> int:
        return int(self.ends.max()) + 1

    @property
    def width(self) -> int:
        return self.members.shape[0] * self.members.shape[1]


def subtotals(rows: Rows, columns: Columns, read_rows: np.ndarray, read_columns: np.ndarray) -> Subtotals | None:
    """From the source's grids, and the pairs that each of the filter's reads. None where they would save nothing."""
    reads = [read[read != PADDING] for read in (read_rows, read_columns)]
    if not columns.in_sheaves or not all(0 < len(np.unique(read)) == len(read) for read in reads):
        return None
    if all((read != PADDING).sum(1).max() == 1 for read in (read_rows, read_columns)):
        return None

    readers = _readers(rows.layout, read_rows)
    is_end = np.append((np.diff(readers) != 0) | (np.diff(rows.line) != 0), True)
    of_row = np.cumsum(is_end) - is_end

    layout = columns.layout
    readers = _readers(layout, read_columns)
    by_group = []
    for group in range(layout.group_count):
        part = readers[layout.bounds[group] : layout.bounds[group + 1]]
        by_group.append([np.flatnonzero(part == reader) for reader in np.unique(part[part != PADDING])])
    count = max(map(len, by_group))
    members = np.full((len(by_group), count, max(len(each) for found in by_group for each in found)), PADDING)
    of_column = np.full(len(layout.pairs), PADDING)
    for group, found in enumerate(by_group):
        for place, threads in enumerate(found):
            members[group, place, : len(threads)] = threads
            of_column[layout.bounds[group] + threads] = group * count + place

    row_taps = _distinct(of_row, rows.layout.find(read_rows))
    return Subtotals(
        np.where(is_end, of_row, PADDING), members, row_taps, _distinct(of_column, layout.find(read_columns))
    )


def _readers(layout: Layout, read: np.ndarray) -> np.ndarray:
    """For each of the layout's pairs, the line of `read` that has it, or PADDING."""
    readers = np.full(len(layout.pairs), PADDING)
    lines, taps = np.nonzero(read != PADDING)
    readers[layout.find(read[lines, taps])] = lines
    return readers


def _distinct(subtotal: np.ndarray, read: np.ndarray) -> np.ndarray:
    """For each line of `read`, the subtotals that its indices belong to: each once, descending, and then PADDING."""
    found = np.sort(np.where(read == PADDING, PADDING, subtotal[read]))
    found[:, 1:][np.diff(found) == 0] = PADDING
    found = np.sort(found)[:, ::-1]
    return found[:, : (found != PADDING).sum(1).max()]
