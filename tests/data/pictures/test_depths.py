"""What a picture's header says of depth, sign, planes and polarity."""

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps

import widelimit as wl

from samples import picture, saved, tiff, write

RNG = np.random.default_rng(1)
DEEP = RNG.integers(2**16, size=(5, 7, 4), dtype=np.uint16)
RGB, GREY, OPACITY = DEEP[..., :3], DEEP[..., 0], DEEP[..., 3:] / 65535
BYTES = (RGB >> 8).astype(np.uint8)
PREMULTIPLIED = np.dstack([RGB * OPACITY, DEEP[..., 3:]]).astype(np.uint16)

CASES = {
    "planar": (tiff(np.moveaxis(RGB, -1, 0), photometric="rgb", planarconfig="separate"), RGB / 65535),
    "big-endian lzw": (tiff(RGB, photometric="rgb", byteorder=">", compression="lzw", predictor=True), RGB / 65535),
    "tiled bigtiff": (tiff(RGB, photometric="rgb", tile=(16, 16), bigtiff=True), RGB / 65535),
    "white is zero": (tiff(65535 - GREY, photometric="miniswhite"), GREY / 65535),
    "white is zero, 8 bits": (tiff(255 - BYTES[..., 0], photometric="miniswhite"), BYTES[..., 0] / 255),
    "white is zero, 1 bit": (tiff(GREY < 30000, photometric="miniswhite"), GREY >= 30000),
    "fax": (picture(GREY[None] >= 30000, "tiff", compression="group4"), GREY >= 30000),
    "signed 8 bits": (tiff(BYTES[..., 0].view(np.int8)), BYTES[..., 0].view(np.int8)),
    "32 bits": (tiff(GREY.astype(np.uint32) * 65537), GREY * 65537.0),
    "float64": (tiff(RGB / 7, photometric="rgb"), RGB / 7),
    "float16": (tiff(BYTES[..., 0].astype(np.float16)), BYTES[..., 0]),
    "opacity": (tiff(DEEP, photometric="rgb", extrasamples=["unassalpha"]), RGB / 65535 * OPACITY + 1 - OPACITY),
    "premultiplied": (
        tiff(PREMULTIPLIED, photometric="rgb", extrasamples=["assocalpha"]),
        PREMULTIPLIED[..., :3] / 65535 + 1 - OPACITY,
    ),
    "bands": (tiff(DEEP, photometric="minisblack", planarconfig="contig"), DEEP / 65535),
    "png grey and opacity": (
        imagecodecs.png_encode(DEEP[..., ::3].copy()),
        DEEP[..., :1] / 65535 * OPACITY + 1 - OPACITY,
    ),
    "png transparent grey": (
        picture(GREY[None], transparency=int(GREY[0, 0])),
        np.where(GREY[0, 0] == GREY, 1, GREY / 65535),
    ),
    "png 1 bit": (picture(GREY[None] >= 30000), GREY >= 30000),
    "ppm 16 bits": (b"P6 7 5 65535\n" + RGB.astype(">u2").tobytes(), RGB / 65535),
    "pgm 16 bits": (b"P5 7 5 65535\n" + GREY.astype(">u2").tobytes(), GREY / 65535),
    "pgm 10 bits": (b"P5 7 5 1023\n" + (GREY >> 6).astype(">u2").tobytes(), (GREY >> 6) / 1023),
    "pgm as text": (b"P2\n# note\n2 1\n100\n33 100\n", np.array([[0.33, 1]])),
    "pbm": (b"P1 2 1\n1 0\n", np.array([[0, 1]])),
}


@pytest.mark.parametrize(("raw", "expected"), CASES.values(), ids=CASES)
def test_the_header_is_honoured(raw, expected, tmp_path):
    (image,) = wl.load_images(write(tmp_path, {"d/picture.tif": raw})).images
    np.testing.assert_allclose(image, np.moveaxis(np.atleast_3d(expected), -1, 0), rtol=1e-12)


def test_twelve_bits(tmp_path):
    raw = tiff(np.frombuffer(bytes.fromhex("fff800"), np.uint8)[None], metadata=None)  # two values in three bytes
    raw = raw.replace(bytes.fromhex("0001 0400 01000000 03"), bytes.fromhex("0001 0400 01000000 02"))
    raw = raw.replace(bytes.fromhex("0201 0300 01000000 08"), bytes.fromhex("0201 0300 01000000 0c"))
    assert wl.load_images(write(tmp_path, {"a.tif": raw})).images.ravel().tolist() == [1, 0x800 / 0xFFF]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_pillows(orientation, tmp_path):
    image = Image.fromarray(BYTES)
    image.getexif()[0x0112] = orientation
    raw = tiff(BYTES, photometric="rgb", extratags=[(0x0112, "H", 1, orientation)])
    expected = np.moveaxis(np.asarray(ImageOps.exif_transpose(image)), -1, 0) / 255
    np.testing.assert_array_equal(wl.load_images(write(tmp_path, {"a.tif": raw})).images[0], expected)


def test_signed_pictures_share_one_scale(tmp_path):
    filled = np.full((4, 4), 1000, np.int16)
    path = write(tmp_path, {"d/a.tif": tiff(filled)})
    assert wl.load_images(path).images.max() == 1000 / 65535
    filled[0, 0] = -1
    write(tmp_path, {"d/b.tif": tiff(filled)})
    assert wl.load_images(path).images[:, 0, 0, :2].tolist() == [[1000, 1000], [-1, 1000]]
    write(tmp_path, {"d/c.tif": tiff(np.full((4, 4), 1000, np.uint16))})
    with pytest.raises(wl.InputError, match=r"b.tif holds signed.*c.tif unsigned"):
        wl.load_images(path)


def twelve_bit_jpeg():
    raw = picture(BYTES.T, "jpeg")
    at = raw.index(b"\xff\xc0") + 4
    return raw[:at] + b"\x0c" + raw[at + 1 :]


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (tiff(DEEP, photometric="separated"), "16-bit UINT.*SEPARATED"),
        (tiff(GREY.astype(np.complex64)), "COMPLEX"),
        (tiff(GREY.astype(np.float32), photometric="miniswhite"), "MINISWHITE"),
        (tiff(np.stack([GREY, GREY]), photometric="minisblack"), "several frames"),
        (tiff(np.full((2, 2), np.nan)), "NaN"),
        (tiff(GREY)[:-9], "cut short"),
        (twelve_bit_jpeg(), "12-bit"),
        (b"P5 1 1 100\n\xff", "up to 100"),
        (saved(lambda file: Image.new("1", (9000, 9000)).save(file, "png")), "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_rest_is_refused_by_name(raw, message, tmp_path):
    with pytest.raises(wl.InputError, match=f"a.tif.*{message}"):
        wl.load_images(write(tmp_path, {"d/a.tif": raw}))


def test_pictures_of_an_unread_format_are_refused_unless_they_have_a_twin(tmp_path):
    assert len(wl.load_images(write(tmp_path, {"d/a.png": picture(BYTES.T), "d/a.HEIC": b"?"})).images) == 1
    with pytest.raises(wl.InputError, match=r"b\.HEIC, is not read"):
        wl.load_images(write(tmp_path, {"d/b.HEIC": b"?"}))


def test_floats_on_another_scale_beside_bytes_are_refused(tmp_path):
    files = {"d/a.tif": tiff(BYTES), "d/b.tif": tiff(BYTES[..., 0].astype(np.float32))}
    with pytest.raises(wl.InputError, match=r"b\.tif holds floats far above 1"):
        wl.load_images(write(tmp_path, files))


def test_white_strokes_on_transparency_are_laid_over_black(tmp_path):
    strokes = np.stack([np.full_like(BYTES[..., 0], 255), BYTES[..., 0]])
    data = wl.load_images(write(tmp_path, {"d/a.png": picture(strokes)}))
    np.testing.assert_array_equal(data.images[0, 0], BYTES[..., 0] / 255)
    assert "over black" in data.summary


@pytest.mark.parametrize("options", [{"imagej": True}, {}], ids=["ImageJ", "tifffile"])
def test_a_stack_in_one_page_is_refused(options, tmp_path):
    stack = tiff(np.stack([GREY] * 5), truncate=True, **options)
    with pytest.raises(wl.InputError, match="several frames"):
        wl.load_images(write(tmp_path, {"a.tif": stack}))
