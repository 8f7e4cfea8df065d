"""Damaged copies of a file, and what a reader may do with them."""

import contextlib
import time
import tracemalloc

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


def ends_cleanly(read):
    """In a result or an InputError, within caps that only a runaway would reach."""
    tracemalloc.start()
    start = time.process_time()
    try:
        with contextlib.suppress(wl.InputError):
            read()
        assert tracemalloc.get_traced_memory()[1] < 100e6
        assert time.process_time() - start < 20
    finally:
        tracemalloc.stop()
