"""TIFF, with every depth, sign, arrangement of planes and polarity that its header may state."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT

from widelimit.data.contents import check_extent
from widelimit.data.pictures import bitmap
from widelimit.data.pictures.picture import ORIENTATION_TAG, Picture, upright, upright_size
from widelimit.errors import InputError

COLOURS = {PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.RGB: 3}
CONVERTED = (PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED, PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB)
PILLOWS = (2, 3, 4, 6, 7)  # the compressions of fax and JPEG, which have conventions of their own
MOST_COMPRESSION = 10**4  # of a large picture; a header that claims more is damaged
SMALL_BYTES = 2**24
LAYOUT_TAGS = (256, 257, 258, 259, 262, 266, 274, 277, 284, 317, 338, 339)


def shape(file: IO[bytes]) -> tuple[int, int, int]:
    """Channels, height and width, from the header."""
    with _only_page(file) as page:
        size = upright_size(page.imagelength, page.imagewidth, page.tags.valueof(ORIENTATION_TAG))
        return COLOURS.get(page.photometric, 3), *size


def decode(file: IO[bytes]) -> Picture:
    with _only_page(file) as page:
        is_shallow = page.bitspersample in (1, 2, 4, 8) and page.sampleformat == SAMPLEFORMAT.UINT
        if is_shallow and (page.photometric in CONVERTED or page.compression in PILLOWS):
            return bitmap.decode(file)
        if page.photometric not in COLOURS or page.dtype is None or page.dtype.kind not in "buif":
            raise InputError(f"{_layout(page)} is not supported; save it as grey or RGB")
        values = page.asarray(squeeze=False, maxworkers=1)  # (planes, 1, height, width, samples)
        values = np.moveaxis(values[:, 0], 0, -1).reshape(page.imagelength, page.imagewidth, -1)
        return _interpreted(upright(values, page.tags.valueof(ORIENTATION_TAG)), page)


@contextmanager
def _only_page(file: IO[bytes]) -> Iterator[Any]:
    file.seek(0)
    with _errors_raised(), tifffile.TiffFile(file, is_ome=False) as tiff:
        page: Any = tiff.pages.first
        has_more = any(not other.aspage().is_reduced for other in tiff.pages[1:])
        if has_more or page.imagedepth > 1 or tiff.series[0].size > page.size:  # ImageJ may put a stack in one page
            raise InputError("it has several frames; save each as a picture, or the stack as .npy")
        check_extent((1, page.imagelength, page.imagewidth, math.ceil(page.samplesperpixel / 4)), 32, "shrink it")
        ends = np.add(page.dataoffsets, page.databytecounts)
        is_whole = len(ends) >= math.prod(page.chunked) and ends.max() <= tiff.filehandle.size
        is_plausible = math.prod(page.chunks) * len(ends) <= max(SMALL_BYTES, MOST_COMPRESSION * tiff.filehandle.size)
        if not (is_whole and is_plausible and all(page.dataoffsets) and all(page.databytecounts)):
            raise InputError("it is cut short or damaged, as part of its pixels is missing; copy it again")
        yield page


@contextmanager
def _errors_raised() -> Iterator[None]:
    """tifffile logs a damaged tag and goes on without it, which could change what the values mean."""

    def judge(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            errors.append(record.getMessage())
        return False

    errors: list[str] = []
    tifffile.logger().addFilter(judge)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(judge)
    if grave := [error for error in errors if any(f"TiffTag {code} " in error for code in LAYOUT_TAGS)]:
        raise InputError(f"its header is damaged ({grave[0]}); copy it again")


def _interpreted(values: np.ndarray, page: Any) -> Picture:
    colours = COLOURS[page.photometric]
    full_scale = None
    if isinstance(page.bitspersample, tuple):  # such as 5, 6 and 5 bits, which tifffile widens to 8
        full_scale = 255
    elif values.dtype.kind in "bu" and page.bitspersample <= 16:
        full_scale = 2**page.bitspersample - 1
    customary = EXTRASAMPLE.UNASSALPHA if colours == 3 else None  # without the tag, a fourth sample is opacity
    extra = page.extrasamples[0] if page.extrasamples else customary
    has_opacity = values.shape[2] > colours and extra in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
    is_inverted = page.photometric == PHOTOMETRIC.MINISWHITE
    if full_scale is None and (is_inverted or (has_opacity and values.dtype.kind != "f")):
        raise InputError(f"{_layout(page)} has no value for white or for opaque; save it as plain grey or RGB")
    kept = 3 if colours == 3 else values.shape[2]
    if has_opacity:
        kept = colours + 1
    note = "bands beyond the colours left out" if kept < values.shape[2] else None
    values = values[..., :kept]
    if is_inverted or (has_opacity and extra == EXTRASAMPLE.ASSOCALPHA):
        values = values.astype(float)
        white = full_scale or 1
        if has_opacity and extra == EXTRASAMPLE.ASSOCALPHA:  # the colours were multiplied by the opacity
            values[..., :-1] *= white / np.where(values[..., -1:] > 0, values[..., -1:], white)
        if is_inverted:
            bands = values[..., :-1] if has_opacity else values
            bands[...] = white - bands
    return Picture(values, full_scale, has_opacity, note)


def _layout(page: Any) -> str:
    def name(code: Any, codes: Any) -> str:
        return codes(code).name if code in list(codes) else str(code)

    sample_format = name(page.sampleformat, SAMPLEFORMAT)
    photometric = name(page.photometric, PHOTOMETRIC)
    return f"a TIFF of {page.bitspersample}-bit {sample_format} samples with the photometric {photometric}"
