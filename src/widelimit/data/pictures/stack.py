"""Many pictures as one array, on one scale."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import IO, Literal

import numpy as np
from PIL import Image

from widelimit.data.contents import check_extent, naming
from widelimit.data.pictures import bitmap
from widelimit.data.pictures.picture import Picture
from widelimit.errors import InputError
from widelimit.support.progress import progress_counter

FEWER_OR_SMALLER = "take fewer with `limit=`, or shrink them with `resize=`"
BRIGHT = 3

Depth = Literal["stated", "8 bits", "16 bits", "signed or 32-bit values", "floats", "floats far above 1"]


@dataclass
class PictureStack:
    """Pictures whose headers can be read before their pixels."""

    names: Sequence[str]
    open_picture: Callable[[int], IO[bytes]]
    size: tuple[int, int] | None  # what they are resized to

    def __len__(self) -> int:
        return len(self.names)

    def shape_of(self, index: int) -> tuple[int, ...]:
        with self._opened(index) as (decoder, file):
            channels, *size = decoder.shape(file)
        return channels, *(self.size or size)

    def decode(self, chosen: np.ndarray, notes: list[str]) -> tuple[np.ndarray, float | None]:
        """The scaled pixels, channels first, and their divisor if it had to be guessed."""
        check_extent((len(chosen), *self.shape_of(chosen[0])), 8, FEWER_OR_SMALLER)
        pixels: np.ndarray = np.empty(0)
        said: dict[str | None, None] = {}
        depths = []
        advance = progress_counter("reading", len(chosen))
        for place, index in enumerate(chosen):
            with self._opened(index) as (decoder, file):
                picture = decoder.decode(file)
                depths.append(_depth(picture))
            image, backdrop = _opaque(picture)
            said |= dict.fromkeys([picture.note, picture.full_scale and scale_note(picture.full_scale), backdrop])
            if self.size:
                image = resized(image, self.size)
            if place:
                self._check_alike(index, image.shape, chosen[0], pixels.shape[1:])
            if not place or len(image) > pixels.shape[1]:
                check_extent(shape := (len(chosen), *image.shape), 8, FEWER_OR_SMALLER)
                pixels = np.broadcast_to(pixels, shape).copy() if place else np.zeros(shape)
            pixels[place] = image  # a grey image among coloured ones fills all three channels
            advance(1)
        notes += filter(None, said)
        return pixels, _on_one_scale(pixels, depths, [self.names[index] for index in chosen], notes)

    @contextmanager
    def _opened(self, index: int) -> Iterator[tuple[ModuleType, IO[bytes]]]:
        with naming(self.names[index]), self.open_picture(index) as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of odd metadata; the size has a limit of our own
            if file.read(2) in (b"II", b"MM"):
                from widelimit.data.pictures import tiff

                yield tiff, file
            else:
                yield bitmap, file

    def _check_alike(self, index: int, shape: Sequence[int], first: int, first_shape: Sequence[int]) -> None:
        name = self.names[index]
        other = self.names[first]
        if shape[1:] != first_shape[1:]:
            raise InputError(
                f"{name} is {shape[1]}x{shape[2]} (height x width), and {other} {first_shape[1]}x{first_shape[2]}; "
                "give one size with `resize=`"
            )
        if shape[0] != first_shape[0] and {shape[0], first_shape[0]} != {1, 3}:
            raise InputError(f"{name} has {shape[0]} channel(s), and those before it {first_shape[0]}; save all alike")


def _depth(picture: Picture) -> Depth:
    values = picture.values
    if picture.full_scale:
        return "stated"
    if values.dtype.kind == "f":
        if not np.isfinite(values).all():
            raise InputError("it holds NaN or infinity; mend or remove it")
        return "floats far above 1" if np.abs(values).max() > BRIGHT else "floats"
    if values.min() < 0 or int(values.max()) >= 2**16:
        return "signed or 32-bit values"
    return "16 bits" if values.itemsize > 1 else "8 bits"


def _opaque(picture: Picture) -> tuple[np.ndarray, str | None]:
    """(channels, height, width), divided by the white that its format names; and a note on its transparency."""
    image = picture.values.transpose(2, 0, 1) / (picture.full_scale or 1.0)
    if not picture.has_opacity:
        return image, None
    image, opacity = image[:-1], image[-1]
    if opacity.min() >= 1:
        return image, None
    if opacity.any() and (image[:, opacity > 0] == 1).all():  # over white it would be blank
        return image * opacity, "transparency laid over black"
    return image * opacity + (1 - opacity), "transparency laid over white"


def _on_one_scale(pixels: np.ndarray, depths: list[Depth], names: list[str], notes: list[str]) -> float | None:
    """Whole numbers without a stated white share one divisor, or none. It is returned if they are the whole set."""
    unscaled = [depth for depth in depths if depth in ("floats far above 1", "signed or 32-bit values")]
    if unscaled and "stated" in depths:
        raise InputError(
            f"{names[depths.index(unscaled[0])]} holds {unscaled[0]}, which are not scaled, and "
            f"{names[depths.index('stated')]} unsigned whole numbers, which are; save all in one sample format"
        )
    divisor = 1 if "signed or 32-bit values" in depths else 2**16 - 1 if "16 bits" in depths else 2**8 - 1
    guessed = [place for place, depth in enumerate(depths) if depth != "stated" and not depth.startswith("floats")]
    for place in guessed:
        pixels[place] /= divisor
    if {*depths} != {"stated"}:
        notes.append(scale_note(divisor) if guessed and divisor > 1 else "values as stored")
    return divisor if len(guessed) == len(depths) else None


def scale_note(full_scale: int) -> str:
    return f"{full_scale.bit_length()}-bit pixels divided by {full_scale:,}"


def resized(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """(channels, height, width), by an antialiased bilinear filter."""
    if image.shape[1:] == size:
        return image
    planes = (Image.fromarray(np.ascontiguousarray(plane, np.float32)) for plane in image)
    return np.array([np.asarray(plane.resize(size[::-1], Image.Resampling.BILINEAR)) for plane in planes], float)
