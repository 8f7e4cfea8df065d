"""Short descriptions of items, in which a copy lies near its original whatever was done to it."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.fft
from scipy import sparse

from widelimit.support.threads import slices

CHUNK_VALUES = 2**22
MOST_VALUES = 64  # of a description; longer ones are projected at random
THUMBNAIL_POSITIONS = 256
SKETCH_POSITIONS = 100  # the fewest that hold the coarse frequencies
COARSE_FREQUENCIES = 36  # that outlast resizing and compression
COARSEST_FREQUENCIES = 16
FAINT_BAND = 0.03  # of all the coarse frequencies' amplitude; a fainter band is mostly noise, and is not raised in full
LEVEL_WEIGHT = 0.05  # of brightness and contrast, which so tell apart only what is otherwise alike


class View(NamedTuple):
    ways: list[np.ndarray]  # (n, values) for the items as they are, and then for each way to mirror or turn them
    has_crowds: bool  # whether many unrelated items may lie close together, as all straight strokes do


def views(x: np.ndarray) -> Iterator[View]:
    if math.prod(x.shape[2:]) == 1:
        rows = x.reshape(len(x), -1)
        yield View([shortened(rows, MOST_VALUES)], has_crowds=True)
        if rows.shape[1] <= MOST_VALUES:  # longer rows are pixels or spectra, whose faint columns are mostly noise
            yield View([rows / np.where(rows.std(0) > 0, rows.std(0), 1)], has_crowds=True)
        return
    small = thumbnails(x, THUMBNAIL_POSITIONS, grey=True)
    axes = tuple(range(1, small.ndim))
    means = small.mean(axes, keepdims=True)
    contrasts = small.std(axes, keepdims=True)
    levels = LEVEL_WEIGHT * np.column_stack([means.ravel() - means.mean(), contrasts.ravel()]) / (small.std() or 1)
    small = ((small - means) / np.where(contrasts > 0, contrasts, 1)).astype(np.float32)

    def described(values: np.ndarray) -> np.ndarray:
        values = values.reshape(len(x), -1)
        lengths = np.linalg.norm(values, axis=1, keepdims=True)
        unit = values / np.where(lengths > 0, lengths, 1)
        return shortened(np.column_stack([unit, levels]), MOST_VALUES).astype(np.float32)

    spatial = axes[1:]
    cosines = scipy.fft.dctn(small, axes=spatial, norm="ortho")
    coarse, radii = _lowest(cosines, COARSE_FREQUENCIES, share=0.6)
    spectra = [coarse * (np.sqrt(radii) + 0.5)]  # pictures have little of the higher ones
    if small.shape[2:] == x.shape[2:]:  # so few positions that resizing blurs even those
        spectra.append(_sharpened(*_lowest(cosines, COARSEST_FREQUENCIES, share=1)))
    for spectrum in spectra:
        ways = _mirrored_and_turned(scipy.fft.idctn(spectrum, axes=spatial, norm="ortho"))
        yield View([described(each) for each in ways], has_crowds=False)

    # The Fourier transform's magnitudes do not move with the picture.
    spectrum, radii = _lowest(scipy.fft.fftn(small, axes=spatial), COARSE_FREQUENCIES, share=0.5, signed=True)
    magnitudes = np.abs(spectrum) * np.sqrt(radii)
    quarter: tuple = (..., *(slice(length // 2, None) for length in magnitudes.shape[2:]))
    alike = np.array([each[quarter] for each in _mirrored_and_turned(magnitudes)])
    yield View([described(np.concatenate([alike.mean(0), alike.std(0)], axis=1))], has_crowds=True)


def sketches(x: np.ndarray) -> np.ndarray:
    """About the least of items that still shows their copies: small grey thumbnails, or a few mixtures of a row."""
    if math.prod(x.shape[2:]) == 1:
        rows = x.reshape(len(x), -1)
        return shortened(rows, MOST_VALUES)
    return thumbnails(x, SKETCH_POSITIONS, grey=True).astype(np.float32)


def thumbnails(x: np.ndarray, positions: int, grey: bool = False) -> np.ndarray:
    """Means over blocks, with at most about that many positions. With `grey`, a picture's colours are averaged too."""
    side = _side(positions, x.shape[2:])
    means = {axis: _block_means(length, side) for axis, length in enumerate(x.shape[2:], 2) if length > side}
    parts = []
    for part in slices(len(x), CHUNK_VALUES // x[0].size + 1):
        small = x[part].mean(1, keepdims=True) if grey and x.ndim == 4 and x.shape[1] == 3 else x[part].astype(float)
        for axis, weights in means.items():
            small = np.moveaxis(np.moveaxis(small, axis, -1) @ weights, -1, axis)
        parts.append(small)
    return np.concatenate(parts)


def _block_means(length: int, blocks: int) -> np.ndarray:
    """(length, blocks). A position on a border is shared, so that mirroring and shrinking commute."""
    borders = np.linspace(0, length, blocks + 1)
    return np.diff(np.clip(borders - np.arange(length)[:, None], 0, 1)) * blocks / length


def _side(positions: int, spatial: tuple[int, ...]) -> int:
    return round(positions ** (1 / max(sum(length > 1 for length in spatial), 1)))


def _sharpened(spectrum: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """With every band of frequencies equally strong, which undoes a blur."""
    bands = np.rint(radii ** (max(sum(length > 1 for length in radii.shape), 1) / 2)).astype(int)
    amplitudes = np.sqrt(np.square(spectrum).sum(1).reshape(len(spectrum), -1) @ np.eye(bands.max() + 1)[bands.ravel()])
    amplitudes += FAINT_BAND * np.linalg.norm(amplitudes, axis=1, keepdims=True)
    return spectrum / np.where(amplitudes > 0, amplitudes, 1)[:, None, bands]


def _lowest(spectrum: np.ndarray, most: int, share: float, signed: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies within that `share` of each axis, and their distances from 0. `signed` keeps their negatives too."""
    side = _side(most, spectrum.shape[2:])
    squares = np.zeros(())
    for axis, length in enumerate(spectrum.shape[2:], 2):
        count = min(side, math.ceil(share * length))
        kept = np.arange(1 - count if signed else 0, count)
        spectrum = spectrum.take(kept, axis)
        squares = squares + (kept**2).reshape(-1, *[1] * (spectrum.ndim - axis - 1))
    return spectrum, np.sqrt(squares, dtype=np.float32)


def _mirrored_and_turned(x: np.ndarray) -> Iterator[np.ndarray]:
    """In the last two spatial axes, starting with `x` itself."""
    axes = [-1, -2][: x.ndim - 2]
    turns = [x, x.swapaxes(-1, -2)] if len(axes) == 2 and x.shape[-1] == x.shape[-2] else [x]
    for turned, count in itertools.product(turns, range(len(axes) + 1)):
        yield from (np.flip(turned, flipped) for flipped in itertools.combinations(axes, count))


def shortened(rows: np.ndarray, most: int) -> np.ndarray:
    """Along that many random directions, if they are longer. Those keep distances, roughly."""
    if rows.shape[1] <= most:
        return rows.astype(float)
    directions = _directions(rows.shape[1], most)
    return np.concatenate([rows[part] @ directions for part in slices(len(rows), CHUNK_VALUES // rows.shape[1] + 1)])


def _directions(length: int, count: int) -> sparse.csr_array:
    """Each value goes to one of them, with a random sign."""
    rng = np.random.default_rng(0)
    return sparse.csr_array((rng.choice([-1.0, 1.0], length), (np.arange(length), rng.permutation(length) % count)))
