import gzip
import io
import os
import pickle
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from PIL import Image

import widelimit as wl

from damage import damaged, ends_cleanly

RNG = np.random.default_rng(0)
COLOUR, GREY = (
    RNG.integers(256, size=(4, 3, 32, 32), dtype=np.uint8),
    RNG.integers(256, size=(4, 1, 6, 6), dtype=np.uint8),
)
LABELS = np.array([0, 0, 1, 2])


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


def cifar_binary(x=COLOUR):
    return np.column_stack([LABELS, x.reshape(4, -1)]).astype(np.uint8).tobytes()


def cifar_pickle(protocol=2, x=COLOUR):
    return pickle.dumps({b"data": x.reshape(4, -1), b"labels": LABELS.tolist(), b"filenames": [b"a"] * 4}, protocol)


def npz(**arrays):
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def picture(array, kind="png", mode=None, **options):
    image = Image.fromarray(np.moveaxis(array, 0, -1).squeeze())
    (image.convert(mode) if mode else image).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def deep_colour_png(array):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in np.moveaxis(array, 0, -1))
    header = struct.pack(">IIBBBBB", array.shape[2], array.shape[1], 16, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def folder(x, suffix, encode):
    files = {f"d/{label}/{index}.{suffix}": encode(image) for index, (image, label) in enumerate(zip(x, LABELS))}
    return files | {"d/.DS_Store": b"?", "d/0/._0.png": b"?", "d/notes.txt": b"?", "d/.hidden/1.png": b"?"}


def rotated(image):
    exif = Image.Exif()
    exif[0x0112] = 6
    return picture(np.rot90(image, axes=(1, 2)), exif=exif)


def csv(x):
    return "\n".join(",".join(map(str, [label, *image.ravel()])) for image, label in zip(x, LABELS)).encode()


CONTAINERS = {
    "npz first": (COLOUR, {"d.npz": npz(images=COLOUR, labels=LABELS)}),
    "npz last": (COLOUR, {"d.npz": npz(X=COLOUR.transpose(0, 2, 3, 1), y=np.eye(3)[LABELS])}),
    "keras": (GREY, {"d.npz": npz(x_train=GREY[:, 0], y_train=LABELS, x_test=GREY[:1, 0], y_test=LABELS[:1])}),
    "medmnist": (GREY, {"d.npz": npz(train_images=GREY[:, 0], train_labels=LABELS[:, None])}),
    "npz floats": (GREY, {"d.npz": npz(x=GREY.reshape(4, -1) / 255, y=LABELS * 1.0)}),
    "npz wide integers": (GREY, {"d.npz": npz(x=np.asfortranarray(GREY.astype(int)), y=LABELS)}),
    "idx": (GREY, {"a-images-idx3-ubyte": idx(GREY[:, 0]), "a-labels.idx1-ubyte": idx(LABELS)}),
    "idx gz": (
        GREY,
        {
            "d/train-images-idx3-ubyte.gz": gzip.compress(idx(GREY[:, 0])),
            "d/train-labels-idx1-ubyte.gz": gzip.compress(idx(LABELS)),
        },
    ),
    "cifar binary": (COLOUR, {"d/data_batch_1.bin": cifar_binary()}),
    **{f"cifar pickle {protocol}": (COLOUR, {"data_batch_1": cifar_pickle(protocol)}) for protocol in (0, 2, 4, 5)},
    "csv": (GREY, {"d.csv": csv(GREY)}),
    "csv gz": (GREY, {"d.CSV.gz": gzip.compress(csv(GREY))}),
    "png": (COLOUR, folder(COLOUR, "PNG", picture)),
    "splits": (
        GREY,
        {name.replace("d/", "d/training_set/", 1): raw for name, raw in folder(GREY, "png", picture).items()}
        | {"d/test1/a/1.png": b""},
    ),
    "rgba": (COLOUR, folder(COLOUR, "png", lambda image: picture(image, mode="RGBA"))),
    "tiff": (COLOUR, folder(COLOUR, "tif", lambda image: picture(image, "tiff"))),
    "bmp": (GREY, folder(GREY, "Bmp", lambda image: picture(image, "bmp"))),
    "palette": (GREY, folder(GREY, "png", lambda image: picture(image, mode="P"))),
    "16-bit": (GREY, folder(GREY, "png", lambda image: picture(image.astype(np.uint16) * 257))),
    "exif": (COLOUR, folder(COLOUR, "png", rotated)),
}


def write(tmp_path, files):
    for name, raw in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(raw)
    return tmp_path / next(iter(files)).split("/")[0]


@pytest.mark.parametrize(("pixels", "files"), CONTAINERS.values(), ids=CONTAINERS)
def test_every_container_gives_the_same_images_and_kernel(pixels, files, tmp_path):
    data, net = wl.load_images(write(tmp_path, files)), wl.preset("digits").with_readout(wl.Independent())
    np.testing.assert_array_equal(data.images, pixels / 255)
    np.testing.assert_array_equal(wl.kernel(net, data.images), wl.kernel(net, pixels / 255))
    assert (
        data.labels.astype(int).tolist() == LABELS.tolist()
        and "4 images" in data.summary
        and "3 classes" in data.summary
    )


def test_pictures_of_mixed_kinds(tmp_path):
    deep, clear = RNG.integers(2**16, size=(3, 6, 6)), np.zeros((4, 6, 6), np.uint8)
    files = {"d/a.png": picture(GREY[0]), "d/b.png": deep_colour_png(deep), "d/c.png": picture(clear)}
    data = wl.load_images(write(tmp_path, files | {"d/d.JPG": picture(clear[:3] + 128, "jpeg")}))
    assert data.labels is None and "over white" in data.summary
    expected = np.broadcast_arrays(GREY[0] / 255, deep / 65535, 1, 128 / 255)
    np.testing.assert_array_equal(data.images, expected)


def test_options(tmp_path):
    path = write(tmp_path, CONTAINERS["png"][1])
    assert wl.load_images(path, limit=3).labels.tolist() == ["0", "1", "2"]
    (path / "2" / "small.png").write_bytes(picture(COLOUR[0, :, :5, :7]))
    with pytest.raises(wl.InputError, match=r"small.png is 5x7.*--resize"):
        wl.load_images(path)
    assert wl.load_images(path, resize=(4, 6)).images.shape == (5, 3, 4, 6)
    assert len(wl.load_images(write(tmp_path, CONTAINERS["keras"][1]), split="test").images) == 1
    flat = write(tmp_path, {"x.npy": npy(COLOUR.transpose(0, 2, 3, 1).reshape(4, -1)), "y.npy": npy(LABELS)})
    data = wl.load_images(flat, shape="32x32x3", labels=tmp_path / "y.npy", limit=3)
    np.testing.assert_array_equal(data.images, COLOUR[[0, 2, 3]] / 255)


class Exploit:
    def __reduce__(self):
        return os.getcwd, ()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"x.npy": npy(COLOUR.reshape(4, -1))}, "--shape"),
        ({"x.npy": npy(np.ones((2, 3, 3, 3)))}, "--layout"),
        ({"x.npy": npy(np.array([Exploit()]))}, "never unpickled"),
        ({"x.npy": npy(GREY)[:-5]}, "cut short"),
        ({"x.npy": npy(GREY * np.array([1, np.nan, 1, 1])[:, None, None, None])}, r"images\[1\]"),
        ({"x.npz": npz(a=GREY, b=GREY)}, r"\(a, b\)"),
        ({"x.npz": npz(x=GREY, y=LABELS[:3])}, "one label for each"),
        ({"batch": pickle.dumps({b"data": Exploit()})}, "getcwd"),
        ({"x.bin": cifar_binary()[:-1]}, "3,073"),
        ({"x-idx3": struct.pack(">HBB3I", 0, 8, 3, 2**31, 2**15, 2**15)}, "limit"),
        ({"d/a/1.png": picture(GREY[0]), "d/a/2.png": picture(COLOUR[0])[:200]}, "2.png"),
        ({f"d/{a}/{b}/1.png": picture(GREY[0]) for a in "ab" for b in "xy"}, "which level"),
        ({"d.csv": b"emotion,pixels\n0,1 2 3 4 5\n"}, "mix commas and spaces"),
        ({"d/readme.md": b""}, "no images"),
        ({"x.dat": b"hello"}, "unknown kind"),
    ],
)
def test_what_cannot_be_read_is_named(files, message, tmp_path):
    path = write(tmp_path, files)
    with pytest.raises(wl.InputError, match=message) as error:
        wl.load_images(path)
    assert str(path) in str(error.value)


ORIGINALS = {
    "a-images-idx3-ubyte": idx(GREY[:, 0]),
    "a-images-idx3-ubyte.gz": gzip.compress(idx(GREY[:, 0]), mtime=0),
    "data_batch_1.bin": cifar_binary(),
    "data_batch_1": cifar_pickle(2),
    "data_batch_2": cifar_pickle(5),
    "d.csv": csv(GREY),
    "e.csv": b"Title\nlabel;a;b;c;d\ncat;0,5;1;2;3\ndog;1;2;3;4\n",
    "d.npy": npy(GREY),
    "d.npz": npz(x=GREY, y=LABELS),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ORIGINALS)
def test_damaged_files_end_cleanly(name, tmp_path):
    @given(damaged(ORIGINALS[name]))
    def check(raw):
        ends_cleanly(lambda: wl.load_images(write(tmp_path, {name: raw})))

    check()


@pytest.mark.parametrize("count", [5, 50])
def test_zca_is_its_formula(count):
    x, new = RNG.normal(size=(count, 1, 3, 4)), RNG.normal(size=(2, 1, 3, 4))
    covariance = np.cov(x.reshape(count, -1).T, bias=True)
    values, vectors = np.linalg.eigh(covariance + 0.3 * covariance.diagonal().mean() * np.eye(12))
    expected = (new - x.mean(0)).reshape(2, -1) @ (vectors * values**-0.5) @ vectors.T
    np.testing.assert_allclose(wl.ZCA(regularization=0.3).fit(x).transform(new), expected.reshape(new.shape))
