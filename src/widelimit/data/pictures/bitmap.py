"""Pillow's formats. It has 8 bits for a colour, so PNG and PNM pictures of other depths take another way."""

import re
from typing import IO

import numpy as np
from PIL import Image, ImageFile, ImageOps, JpegImagePlugin, UnidentifiedImageError

from widelimit.data.contents import check_extent
from widelimit.data.pictures.picture import ORIENTATION_TAG, Picture, upright, upright_size
from widelimit.errors import InputError

FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "PPM")
PNG_DEPTH_AT = 24


def shape(file: IO[bytes]) -> tuple[int, int, int]:
    """Channels, height and width, from the header."""
    image = _open(file)
    orientation = Image.Image.getexif(image).get(ORIENTATION_TAG)  # a PNG's own method would decode it
    return 1 if Image.getmodebase(image.mode) == "L" else 3, *upright_size(image.height, image.width, orientation)


def decode(file: IO[bytes]) -> Picture:
    image = _open(file)
    if image.format not in ("MPO", "TIFF") and getattr(image, "n_frames", 1) > 1:  # cameras put a preview in an MPO
        raise InputError("it has several frames; save each as a picture")
    if image.format == "PNG":
        image.verify()  # decoding alone overlooks a failed checksum
        file.seek(PNG_DEPTH_AT)
        depth = file.read(1)[0]
        image = _open(file)
        if depth != 8 and image.mode != "P":
            return _deep_png(file, image.getexif().get(ORIENTATION_TAG))
    if image.format == "PPM" and image.mode in ("L", "I", "RGB") and image.tile[0].codec_name != "raw":
        return _netpbm(file, image)
    return _as_pillow_reads(ImageOps.exif_transpose(image))


def _open(file: IO[bytes]) -> ImageFile.ImageFile:
    file.seek(0)
    try:
        image = Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        file.seek(0)
        if file.read(2) == b"\xff\xd8":
            file.seek(0)
            JpegImagePlugin.JpegImageFile(file)  # which names its reason, such as a depth of 12 bits
        raise InputError(f"it cannot be read as any of {', '.join(FORMATS)}; save it as PNG, or remove it") from None
    check_extent((1, *image.size), remedy="shrink it")
    return image


def _as_pillow_reads(image: Image.Image) -> Picture:
    if image.mode.startswith(("I", "F")):
        return Picture(np.atleast_3d(np.asarray(image)), None if image.mode == "F" else 2**16 - 1)
    is_grey = image.mode in ("1", "L", "LA")
    if image.mode == "P":
        is_grey = not np.ptp(np.asarray(image.convert("RGBA"))[..., :3], axis=-1).any()
    mode = "L" if is_grey else "RGB"
    if image.has_transparency_data:
        return Picture(np.asarray(image.convert(f"{mode}A")), 255, has_opacity=True)
    return Picture(np.atleast_3d(np.asarray(image.convert(mode))), 255)


def _deep_png(file: IO[bytes], orientation: int | None) -> Picture:
    import imagecodecs

    file.seek(0)
    values = np.atleast_3d(imagecodecs.png_decode(file.read()))
    return Picture(upright(values, orientation), np.iinfo(values.dtype).max, has_opacity=values.shape[2] in (2, 4))


def _netpbm(file: IO[bytes], image: ImageFile.ImageFile) -> Picture:
    """Pillow has read the header. The values are plain numbers up to the largest that it states."""
    codec, _, offset, arguments = image.tile[0]
    assert isinstance(arguments, tuple)
    full_scale = int(arguments[-1])
    extent = (image.height, image.width, len(image.getbands()))
    file.seek(offset)
    if codec == "ppm_plain":
        values = np.array([int(word) for word in re.sub(rb"#.*", b"", file.read()).split()[: np.prod(extent)]])
    else:
        values = np.frombuffer(file.read(), "u1" if full_scale < 2**8 else ">u2", int(np.prod(extent)))
    if values.min() < 0 or values.max() > full_scale:
        raise InputError(f"its header states values up to {full_scale}, and it holds {values.max()}; mend or remove it")
    return Picture(values.reshape(extent), full_scale)
