"""Many independent random draws, in batches on threads."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from widelimit.errors import InputError
from widelimit.support.memory import require_memory, total_memory
from widelimit.support.progress import progress_counter
from widelimit.support.threads import map_on_threads, one_blas_thread

BATCH_BYTES = 2**23

Batch = Callable[[int, np.random.Generator], np.ndarray]  # that many draws, along the first axis


def in_batches(
    batch: Batch, draws: int, shape: tuple[int, ...], bytes_per_draw: int, rng: np.random.Generator, threads: int
) -> np.ndarray:
    """(draws, *shape). Each batch has its own stream of random numbers, so the threads do not change the result."""
    require_memory(bytes_per_draw, "one draw of this network", "reduce the width, the images or their size")
    require_memory(8 * draws * math.prod(shape), f"the result of {draws:,} draws", "reduce the draws or the images")
    out = np.empty((draws, *shape))
    size = max(BATCH_BYTES // bytes_per_draw, 1)

    def jobs() -> Iterator[tuple[np.ndarray, np.random.Generator]]:
        for start in range(0, draws, size):
            yield out[start : start + size], np.random.default_rng(rng.integers(2**63, size=2))

    @np.errstate(all="ignore")
    def fill(job: tuple[np.ndarray, np.random.Generator]) -> int:
        part, stream = job
        part[...] = batch(len(part), stream)
        if not np.isfinite(part).all():
            raise InputError("the network's output overflows float64; scale the images or weight_var down")
        return len(part)

    threads = min(threads, max(total_memory() // 2 // bytes_per_draw, 1))
    advance = progress_counter("drawing networks", draws)
    with one_blas_thread:
        for done in map_on_threads(fill, jobs(), threads):
            advance(done)
    return out
