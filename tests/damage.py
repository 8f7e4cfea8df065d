"""Damaged copies of a file, and what a reader may do with them."""

import contextlib
import time
import tracemalloc

import numpy as np
from hypothesis import strategies as st

import widelimit as wl

NASTY = [
    b"\xff\xff\xff\x7f",
    b"\x7f\xff\xff\xff",
    b"\0",
    b'"',
    b"\n",
    b",",
    b";",
    b"9" * 400,
    b"nan",
    b"[",
    b"-",
    b"1e999",
]


@st.composite
def damaged(draw, original):
    data = bytearray(original)
    for _ in range(draw(st.integers(1, 4))):
        # Structure sits at the two ends of a binary file.
        at = draw(st.integers(0, len(data)) | st.integers(0, 200) | st.integers(max(len(data) - 100, 0), len(data)))
        new = draw(st.binary(max_size=4) | st.sampled_from(NASTY))
        data[at : at + draw(st.sampled_from([0, 1, len(new), len(new), 40, len(data)]))] = new
    return bytes(data)


def spoilt(original, count, seed=0):
    """Copies that are cut, have one bit flipped, or have a wrong number in their header, in turn."""
    rng = np.random.default_rng(seed)
    # Padding would take most of the flips.
    places = np.flatnonzero(np.convolve(np.frombuffer(original, np.uint8) > 0, np.ones(5), "same"))
    for index in range(count):
        data = bytearray(original)
        if index % 4 == 0:
            del data[rng.integers(len(data)) :]
        elif index % 4 == 1:
            at = rng.choice(places[:200])
            data[at : at + 4] = NASTY[rng.integers(2)]
        else:
            data[rng.choice(places)] ^= 1 << int(rng.integers(8))
        yield bytes(data)


def ends_cleanly(read):
    """Its result, or None for an InputError, within caps that only a runaway would reach."""
    tracemalloc.start()
    start, result = time.monotonic(), None
    try:
        with contextlib.suppress(wl.InputError):
            result = read()
        assert tracemalloc.get_traced_memory()[1] < 100e6
        assert time.monotonic() - start < 30
    finally:
        tracemalloc.stop()
    return result
