"""Many pictures as one array, on one scale."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import IO

import numpy as np
from PIL import Image

from widelimit.data.contents import check_extent, naming
from widelimit.data.pictures import bitmap
from widelimit.data.pictures.picture import Picture
from widelimit.errors import InputError
from widelimit.runtime import progress_counter

FEWER_OR_SMALLER = "take fewer with `limit=`, or shrink them with `resize=`"
BRIGHT = 3


class PictureStack:
    """Pictures that are not yet decoded. `open_picture` takes an index, and `size` is what they are resized to."""

    def __init__(
        self, names: Sequence[str], open_picture: Callable[[int], IO[bytes]], size: tuple[int, int] | None
    ) -> None:
        self._names = names
        self._open_picture = open_picture
        self._size = size

    def __len__(self) -> int:
        return len(self._names)

    def shape_of(self, index: int) -> tuple[int, ...]:
        with self._opened(index) as (decoder, file):
            channels, *size = decoder.shape(file)
        return channels, *(self._size or size)

    def resize_to(self, size: tuple[int, int]) -> None:
        self._size = size

    def decode(self, chosen: np.ndarray, notes: list[str]) -> tuple[np.ndarray, float | None]:
        check_extent((len(chosen), *self.shape_of(chosen[0])), 8, FEWER_OR_SMALLER)
        pixels: np.ndarray = np.empty(0)
        scale = _Scale(len(chosen))
        advance = progress_counter("reading", len(chosen))
        for place, index in enumerate(chosen):
            with self._opened(index) as (decoder, file):
                image = scale.applied(decoder.decode(file), place)
            if self._size:
                image = resized(image, self._size)
            if place:
                self._check_alike(index, image.shape, chosen[0], pixels.shape[1:])
            if not place or len(image) > pixels.shape[1]:
                check_extent(shape := (len(chosen), *image.shape), 8, FEWER_OR_SMALLER)
                pixels = np.broadcast_to(pixels, shape).copy() if place else np.zeros(shape)
            pixels[place] = image  # a grey image among coloured ones fills all three channels
            advance(1)
        divisor = scale.finish(pixels, [self._names[index] for index in chosen])
        notes += scale.notes
        return pixels, divisor

    @contextmanager
    def _opened(self, index: int) -> Iterator[tuple[ModuleType, IO[bytes]]]:
        with naming(self._names[index]), self._open_picture(index) as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of odd metadata; the size has a limit of our own
            if file.read(2) in (b"II", b"MM"):
                from widelimit.data.pictures import tiff

                yield tiff, file
            else:
                yield bitmap, file

    def _check_alike(self, index: int, shape: Sequence[int], first: int, first_shape: Sequence[int]) -> None:
        name = self._names[index]
        other = self._names[first]
        if shape[1:] != first_shape[1:]:
            raise InputError(
                f"{name} is {shape[1]}x{shape[2]} (height x width), and {other} {first_shape[1]}x{first_shape[2]}; "
                "give one size with `resize=`"
            )
        if shape[0] != first_shape[0] and {shape[0], first_shape[0]} != {1, 3}:
            raise InputError(f"{name} has {shape[0]} channel(s), and those before it {first_shape[0]}; save all alike")


class _Scale:
    """A picture whose format names its white is divided by that. Other whole numbers share one divisor, or none."""

    def __init__(self, count: int) -> None:
        self.notes: dict[str, None] = {}
        self._is_scaled = np.zeros(count, bool)
        self._is_open = np.zeros(count, bool)  # whole numbers without a stated white
        self._divisor = 2**8 - 1
        self._misfit: int | None = None  # the first picture with a value that is no pixel of 16 bits
        self._bright: int | None = None  # a picture of floats on another scale than 0 to 1

    def applied(self, picture: Picture, place: int) -> np.ndarray:
        """Shape (channels, height, width)."""
        if picture.note:
            self.notes[picture.note] = None
        if picture.full_scale:
            self._is_scaled[place] = True
            self.notes[scale_note(picture.full_scale)] = None
        elif picture.values.dtype.kind == "f":
            self.notes["values as stored"] = None
            if not np.isfinite(picture.values).all():
                raise InputError("it holds NaN or infinity; mend or remove it")
            if np.abs(picture.values).max() > BRIGHT:
                self._bright = place
        else:
            self._is_open[place] = True
            if picture.values.itemsize > 1:
                self._divisor = 2**16 - 1
            if self._misfit is None and (picture.values.min() < 0 or int(picture.values.max()) >= 2**16):
                self._misfit = place
        image = picture.values.transpose(2, 0, 1) / (picture.full_scale or 1.0)
        if picture.has_opacity:
            opacity = image[-1]
            image = image[:-1]
            if opacity.min() < 1:
                is_white = opacity.any() and (image[:, opacity > 0] == 1).all()  # over white it would be blank
                self.notes[f"transparency laid over {'black' if is_white else 'white'}"] = None
                image = image * opacity + (0 if is_white else 1 - opacity)
        return image

    def finish(self, pixels: np.ndarray, names: Sequence[str]) -> float | None:
        """Scales the pictures that were left open, and returns their divisor if they are the whole set."""
        if self._is_scaled.any() and self._bright is not None:
            raise InputError(
                f"{names[self._bright]} holds floats far above 1, and {names[int(self._is_scaled.argmax())]} whole "
                "numbers, which are scaled to at most 1; save all in one sample format"
            )
        if not self._is_open.any():
            return None
        if self._misfit is None:
            for place in np.flatnonzero(self._is_open):
                pixels[place] /= self._divisor
            self.notes[scale_note(self._divisor)] = None
        elif self._is_scaled.any():
            raise InputError(
                f"{names[self._misfit]} holds signed or 32-bit values, which are not scaled, and "
                f"{names[int(self._is_scaled.argmax())]} unsigned ones, which are; save all in one sample format"
            )
        else:
            self.notes["signed or 32-bit values as stored"] = None
            self._divisor = 1
        return self._divisor if self._is_open.all() else None


def scale_note(full_scale: int) -> str:
    return f"{full_scale.bit_length()}-bit pixels divided by {full_scale:,}"


def resized(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """(channels, height, width), by an antialiased bilinear filter."""
    if image.shape[1:] == size:
        return image
    planes = (Image.fromarray(np.ascontiguousarray(plane, np.float32)) for plane in image)
    return np.array([np.asarray(plane.resize(size[::-1], Image.Resampling.BILINEAR)) for plane in planes], float)
