"""Fills a store, on threads or on a Dask cluster, from wherever the last run stopped."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from widelimit.disk import PathLike, local_path
from widelimit.engines.choice import choose_engine
from widelimit.engines.task import Engine, Task, one_kind
from widelimit.errors import whole_number
from widelimit.gram.cluster import map_on_cluster
from widelimit.gram.problem import checked_problem, engine_for_job
from widelimit.gram.store import StoredGram
from widelimit.gram.tiles import Tile, gram_matrix, pair_count
from widelimit.gram.writer import StoreWriter
from widelimit.model.arrays import Array
from widelimit.model.correlations import Correlation
from widelimit.model.network import Network
from widelimit.runtime import progress_counter, require_memory

TILE_SECONDS = 10  # on one core; shorter tiles would spend a noticeable share on each image's own variances
TILE_BYTES = 2**23
MAX_TILES = 450_000  # a tile may take a file and a folder
WHOLE_VECTORS = 16


def store_gram(
    path: PathLike,
    net: Network,
    x1: Array,
    x2: Array | None = None,
    *,
    kind: str = "nngp",
    dtype: Any = None,
    engine: str = "auto",
    threads: int | None = None,
    invariance: str | None = None,
    readouts: Sequence[Correlation] = (),
    tile: int | None = None,
    client: Any = None,
) -> StoredGram:
    """Compute a kernel into a Zarr store on disk. Calling it again resumes from the tiles that are finished.

    Args:
        path: The store's folder. One that holds another kernel is refused, and left as it is.
        net: The network.
        x1: Images, `(n1, channels, *spatial)`. They are never rescaled.
        x2: Images of the same shape, `(n2, channels, *spatial)`. By default `x1`, at half the work.
        kind: "nngp" for the covariance of the outputs, or "ntk" for the neural tangent kernel.
        dtype: "float64", the default, or "float32".
        engine: "auto", "fused" or "reference". The first takes the fused engine wherever it applies.
        threads: By default, all cores.
        invariance: "flip" for the network's mean over an image and its mirror image along the last axis.
        readouts: Correlations, to store what `readout_kernels` gives.
        tile: The side of a new store's tiles. By default, some seconds of work.
        client: A `distributed.Client`, on whose workers the tiles then run.

    Returns:
        The open store, a `StoredGram` of the shape that `kernel` or `readout_kernels` gives.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.store_gram("digits.zarr", wl.preset("digits"), np.ones((5, 1, 8, 8))).shape
    (5, 5)
    """
    path = local_path(path)
    task, x1, x2 = checked_problem(net, x1, x2, one_kind(kind), dtype, readouts, invariance=invariance)
    chosen = engine_for_job(task, engine, x1, x2, threads)
    others = x1 if x2 is None else x2
    if tile is None:
        side = tile_side(chosen, len(x1), None if x2 is None else len(x2))
    else:
        side = whole_number("tile", tile)
    side = min(side, max(len(x1), len(others)))
    require_memory(3 * side**2 * task.entries * task.itemsize, "one tile", "choose a smaller tile")
    # A trial finds a scale that is out of range early, and fills Numba's unlocked cache before any worker wants it.
    task.check_scale(gram_matrix(chosen, x1[:1], None, 1))
    store = StoreWriter(path, task, x1, x2, side)

    def images(place: Tile) -> tuple[np.ndarray, np.ndarray | None]:
        return x1[place[0]], None if x2 is None and place[0] == place[1] else others[place[1]]

    def pairs(place: Tile) -> int:
        left, right = images(place)
        return pair_count(len(left), None if right is None else len(right))

    def still_unfinished() -> Iterator[Tile]:
        for place in unfinished:
            if store.has(place):  # another run got there first
                advance(pairs(place))
            else:
                yield place

    unfinished = store.unfinished()
    advance = progress_counter("kernel", sum(map(pairs, unfinished)))
    if client is None:
        for place in still_unfinished():
            store.write(place, gram_matrix(chosen, *images(place), threads, advance))
    elif unfinished:
        jobs = ((place, (chosen.task, chosen.name, *images(place))) for place in still_unfinished())
        for place, block in map_on_cluster(client, _compute_tile, jobs):
            store.write(place, block)
            advance(pairs(place))
    return StoredGram(path)


def tile_side(engine: Engine, n1: int, n2: int | None) -> int:
    entry_bytes = engine.task.entries * engine.task.itemsize
    side = max(math.sqrt(TILE_SECONDS / engine.seconds_per_pair), math.sqrt(pair_count(n1, n2) / MAX_TILES))
    unit = WHOLE_VECTORS if engine.lanes > 1 else 1
    return max(min(math.ceil(side / unit) * unit, math.isqrt(TILE_BYTES // entry_bytes)), 1)


def _compute_tile(task: Task, engine: str, x1: np.ndarray, x2: np.ndarray | None) -> np.ndarray:
    return gram_matrix(choose_engine(task, engine), x1, x2, threads=1)
