"""Folders of image files, read with Pillow."""

import os
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from widelimit.data.contents import Contents, balanced_subset, check_extent
from widelimit.errors import InputError
from widelimit.runtime import progress_counter

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".jfif", ".webp", ".gif", ".pgm", ".ppm")
FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "PPM")  # a file's suffix often lies about its format


def is_picture(path: Path) -> bool:
    return path.suffix.casefold() in SUFFIXES


def is_hidden(name: str) -> bool:
    return name.startswith((".", "__"))


def find_pictures(folder: Path) -> tuple[list[Path], list[str] | None, int]:
    """The image files in sorted order, their classes if they lie in subfolders, and the number of stray files."""
    files, seen = [], set()
    for root, folders, names in os.walk(folder, followlinks=True, onerror=_raise):
        looped = (real := (os.path.realpath(root), Path(root).relative_to(folder).parts[:1])) in seen
        seen.add(real)
        folders[:] = [] if looped else [name for name in folders if not is_hidden(name)]
        files += [] if looped else [Path(root, name) for name in names if not name.startswith(".")]
    pictures = sorted(filter(is_picture, files), key=lambda path: path.parts)
    in_classes = [path for path in pictures if path.parent != folder]
    if not pictures:
        raise InputError(
            f"it holds no images ({', '.join(SUFFIXES)}), IDX files or CIFAR-10 batches; name a file instead"
        )
    if len(pictures) - len(in_classes) >= len(in_classes) > 0:
        raise InputError("it has images both at the top and in subfolders; put each in its class's subfolder, or none")
    labels = [path.relative_to(folder).parts[0] for path in in_classes]
    inner = Counter(
        name for _, name in {path.relative_to(folder).parts[:2] for path in in_classes if path.parent.parent != folder}
    )
    if sum(count > 1 for count in inner.values()) > 1:
        raise InputError(
            f"its subfolders, such as {labels[0]!r}, have like subfolders of their own, so which level holds "
            "the classes is unclear; name one of them"
        )
    return in_classes or pictures, labels or None, len(files) - len(in_classes or pictures)


def _raise(error: OSError) -> None:
    raise error


def read_pictures(path: Path, limit: int | None, resize: tuple[int, int] | None) -> Contents:
    paths, classes, strays = find_pictures(path) if path.is_dir() else ([path], None, 0)
    labels = None if classes is None else np.array(classes)
    chosen = np.arange(len(paths))[balanced_subset(labels, len(paths), limit)]
    notes = dict.fromkeys([f"{strays} other file{'s' * (strays > 1)} skipped"] if strays else [])
    pixels: np.ndarray = np.empty(0)
    advance = progress_counter("reading", len(chosen))
    for index, file in enumerate(paths[each] for each in chosen):
        picture = _read_picture(file, notes)
        picture = resized(picture, resize) if resize else picture
        if index == 0 or len(picture) > pixels.shape[1]:
            check_extent(shape := (len(chosen), len(picture), *(pixels.shape[2:] or picture.shape[1:])), 8)
            pixels = np.broadcast_to(pixels, shape).copy() if index else np.zeros(shape)
        if picture.shape[1:] != pixels.shape[2:]:
            raise InputError(
                f"{file.relative_to(path)} is {picture.shape[1]}x{picture.shape[2]} (height x width), and "
                f"{paths[chosen[0]].relative_to(path)} {pixels.shape[2]}x{pixels.shape[3]}; give one size with --resize"
            )
        pixels[index] = picture  # a grey image among coloured ones fills all three channels
        advance(1)
    return Contents(
        pixels,
        None if labels is None else labels[chosen],
        "first",
        list(notes),
        np.array(
            [paths[each].name if paths[each] == path else paths[each].relative_to(path).as_posix() for each in chosen]
        ),
    )


def resized(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """(channels, height, width), by an antialiased bilinear filter."""
    if image.shape[1:] == size:
        return image
    planes = (Image.fromarray(np.ascontiguousarray(plane, np.float32)) for plane in image)
    return np.array([np.asarray(plane.resize(size[::-1], Image.Resampling.BILINEAR)) for plane in planes], float)


def _read_picture(file: Path, notes: dict[str, None]) -> np.ndarray:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of odd metadata; the size has a limit of our own
            values, bits = _decode(file)
    except Exception as error:  # Pillow's decoders raise many kinds
        raise InputError(f"cannot read {file} ({error}); mend or remove it") from None
    notes[f"{bits}-bit pixels divided by {2**bits - 1:,}" if bits else "values as stored"] = None
    values = np.atleast_3d(values).transpose(2, 0, 1) / (2**bits - 1 if bits else 1.0)
    if len(values) in (2, 4):
        values, opacity = values[:-1], values[-1]
        if opacity.min() < 1:
            notes["transparency laid over white"] = None
            values = values * opacity + (1 - opacity)
    return values


def _decode(file: Path) -> tuple[np.ndarray, int]:
    """The upright pixels, and their bit depth, which is 0 for floats."""
    with Image.open(file, formats=FORMATS) as image:
        check_extent((1, *image.size))
        if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:  # cameras put a preview in an MPO
            raise ValueError("it has several frames")
        deep_colour = image.mode in ("RGB", "RGBA") and ";16" in _raw_mode(image.tile) and image.format != "BMP"
        upright = ImageOps.exif_transpose(image)
    if deep_colour:
        return np.asarray(upright).astype(np.uint16) * 256 + _low_bytes(file), 16
    if upright.mode.startswith(("I", "F")):
        values = np.asarray(upright)
        return values, 16 if upright.mode != "F" and values.min() >= 0 and values.max() < 2**16 else 0
    grey = upright.mode in ("1", "L", "LA")
    if upright.mode == "P":
        grey = not np.ptp(np.asarray(upright.convert("RGBA"))[..., :3], axis=-1).any()
    return np.asarray(upright.convert(("L" if grey else "RGB") + "A" * upright.has_transparency_data)), 8


def _raw_mode(tiles: list) -> str:
    arguments = tiles[0].args if tiles else ""
    return str(arguments if isinstance(arguments, str) else arguments[0])


def _low_bytes(file: Path) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour. Told the opposite byte order, it keeps the low one."""
    with Image.open(file, formats=FORMATS) as image:
        mode = _raw_mode(image.tile)
        big_endian = mode.endswith("B") or (mode.endswith("N") and sys.byteorder == "big")
        other = mode[:-1] + ("L" if big_endian else "B")
        if mode.startswith("LA"):
            raise ValueError("Pillow cannot read all 16 bits of grey with transparency")
        image.tile = [
            t._replace(args=other if isinstance(t.args, str) else (other, *(t.args or ())[1:])) for t in image.tile
        ]
        return np.asarray(ImageOps.exif_transpose(image))
