"""Fills a Gram matrix tile by tile on threads, in memory that does not grow with the number of images."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from widelimit.kernels.engines.base import Engine
from widelimit.kernels.task import Task
from widelimit.model.arrays import Array
from widelimit.model.shapes import SMALLER_IMAGES
from widelimit.support.memory import require_memory, total_memory
from widelimit.support.progress import Advance, progress_counter
from widelimit.support.threads import map_on_threads, one_blas_thread, slices, thread_count

PANEL_BYTES = 64 * 2**20  # of prepared images; three panels are held at a time
FEW_IMAGES = 64  # fewer would leave a share of the SIMD lanes idle
Tile = tuple[slice, slice]


def tiles(shape: tuple[int, int], tile_shape: tuple[int, int], symmetric: bool) -> Iterator[Tile]:
    """Of a symmetric matrix, only those that reach the diagonal or lie below it."""
    for columns in slices(shape[1], tile_shape[1]):
        for rows in slices(shape[0], tile_shape[0]):
            if rows.stop > columns.start or not symmetric:
                yield rows, columns


def pair_count(n1: int, n2: int | None) -> int:
    return n1 * (n1 + 1) // 2 if n2 is None else n1 * n2


def prefers_swapping(x1: np.ndarray, x2: np.ndarray) -> bool:
    return len(x2) < min(len(x1), FEW_IMAGES)


def panel_size(engine: Engine) -> int:
    unit = engine.tile_shape[1]
    return max(PANEL_BYTES * engine.panel_scale // engine.bytes_per_image // unit, 1) * unit


def usable_threads(engine: Engine, threads: int | None) -> int:
    images = 2 * engine.tile_shape[1] * engine.bytes_per_image
    return threads_within_memory(engine.bytes_per_thread, threads, "the kernel", shared_bytes=images)


def threads_within_memory(bytes_per_thread: int, threads: int | None, what: str, shared_bytes: int = 0) -> int:
    """No more than the memory can feed."""
    remedy = f"pool earlier, or {SMALLER_IMAGES}"
    require_memory(bytes_per_thread + shared_bytes, f"{what} of one pair of these images", remedy)
    return min(thread_count(threads), max(total_memory() // 2 // bytes_per_thread, 1))


def modelled_seconds(engine: Engine, n1: int, n2: int | None, threads: int) -> float:
    """By the cost model. Each row's last vector of images takes its full time, however few it holds."""
    pairs = pair_count(n1, n2) + n1 * (engine.lanes - 1)
    return engine.slowing_by_memory * (pairs * engine.seconds_per_pair / threads)


def panel_pairs(
    engine: Engine, x1: np.ndarray, x2: np.ndarray | None, threads: int
) -> Iterator[tuple[slice, Any, slice, Any]]:
    """Each panel of rows with each of columns, prepared. Without x2, those up to the diagonal, where both are one."""
    size = panel_size(engine)
    others = x1 if x2 is None else x2
    for rows in slices(len(x1), size):
        left = engine.prepare(x1[rows], threads)
        for columns in slices(rows.stop if x2 is None else len(x2), size):
            is_left = x2 is None and rows == columns
            yield rows, left, columns, left if is_left else engine.prepare(others[columns], threads)


def gram_matrix(
    engine: Engine,
    x1: np.ndarray,
    x2: np.ndarray | None,
    threads: int | None,
    advance: Advance = lambda pairs: None,
) -> np.ndarray:
    """Shape (n1, n2, *entry_shape). Without x2, the entries above the diagonal are mirrored from those below."""
    task = engine.task
    threads = usable_threads(engine, threads)
    shape = (len(x1), len(x1 if x2 is None else x2), *task.entry_shape)
    remedy = "use fewer images, end the network in Dense, or write it to a store (a .zarr)"
    require_memory(math.prod(shape) * task.itemsize, f"a kernel of shape {shape}", remedy)
    out = np.empty((*shape[:2], task.entries), task.dtype)
    with one_blas_thread:
        for rows, left, columns, right in panel_pairs(engine, x1, x2, threads):
            _fill(engine, out[rows, columns], left, right, threads, advance)
            del left, right  # before the next are prepared
    if x2 is None:
        _mirror(task, out)
    return out.reshape(shape)


def gram_diagonal(engine: Engine, x: np.ndarray, threads: int | None) -> np.ndarray:
    task = engine.task
    threads = usable_threads(engine, threads)
    require_memory(len(x) * task.entries * task.itemsize, "the diagonal", "use fewer images")
    out = np.empty((len(x), task.entries), task.dtype)
    advance = progress_counter("diagonal", len(x))
    for part in slices(len(x), panel_size(engine)):
        with one_blas_thread:
            out[part] = engine.diagonal(x[part], threads)
        task.check_finite(out[part])
        advance(len(out[part]))
    task.check_scale(out)
    return out.reshape(len(x), *task.entry_shape)


def swapped(block: Array, positions: int) -> Array:
    """k(x2, x1) from k(x1, x2). `positions` is 1 unless the entries are pairs of positions."""
    if positions == 1:
        return block.swapaxes(0, 1)
    by_position = block.reshape(*block.shape[:2], -1, positions, positions)
    return by_position.swapaxes(0, 1).swapaxes(3, 4).reshape(block.shape[1], block.shape[0], *block.shape[2:])


def _fill(engine: Engine, out: np.ndarray, left: object, right: object, threads: int, advance: Callable) -> None:
    symmetric = left is right
    stop = np.zeros(1, bool)

    def fill_tile(tile: Tile) -> int:
        rows, columns = tile
        out[tile] = block = engine.tile(left, rows, right, columns, stop)
        engine.task.check_finite(block)
        if symmetric:
            return int(np.clip(np.arange(rows.start, rows.stop) + 1 - columns.start, 0, block.shape[1]).sum())
        return block.shape[0] * block.shape[1]

    jobs = tiles((out.shape[0], out.shape[1]), engine.tile_shape, symmetric)
    for pairs in map_on_threads(fill_tile, jobs, threads, lambda: stop.fill(True)):
        advance(pairs)


def _mirror(task: Task, out: np.ndarray) -> None:
    positions = task.steps[-1].positions
    side = max(256 // positions, 1)
    for rows, columns in tiles((len(out), len(out)), (side, side), symmetric=True):
        image = swapped(out[rows, columns], positions)
        if rows == columns:
            index = np.arange(len(image) * positions).reshape(-1, positions)
            above = (index[:, None, :, None] < index[None, :, None, :]).reshape(len(image), len(image), -1)
            image = np.where(np.tile(above, task.entries // positions**2), image, out[rows, columns])
        out[columns, rows] = image
