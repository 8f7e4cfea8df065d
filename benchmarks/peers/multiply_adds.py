"""The processor's limit: the time of one multiply-add on a vector, when nothing else is done."""

import timeit

import numpy as np
from numba import njit

from widelimit.kernels.engines.fused.running.lanes import fma, joined, lane_count, load_wide, store

PER_RELU = {"float64": 20, "float32": 11}  # products in a layer, with its polynomial by Horner's rule
ROUNDS = 10**6
VECTORS = 16  # independent ones, enough to hide the latency


@njit
def _chains(values):
    wide = load_wide(values, 0)
    total = joined(joined(wide, load_wide(values, 1)), joined(load_wide(values, 2), load_wide(values, 3)))
    for _ in range(ROUNDS):
        total = fma(total, total, values[0])
    store(values, 0, total)


def seconds_each(dtype: str) -> float:
    size = VECTORS * lane_count(dtype)
    return min(timeit.repeat(lambda: _chains(np.full(size, 0.1, dtype)), number=1, repeat=200)) / ROUNDS / VECTORS
