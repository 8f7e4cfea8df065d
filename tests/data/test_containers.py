import gzip
import os
import pickle
import struct

import numpy as np
import pytest
from hypothesis import given

import widelimit as wl

from damage import damaged, ends_cleanly, spoilt
from samples import (
    COLOUR,
    GREY,
    LABELS,
    RNG,
    cifar_100_binary,
    cifar_100_pickle,
    cifar_binary,
    cifar_pickle,
    csv,
    deep_colour_png,
    folder,
    hdf5,
    hugging_face,
    idx,
    mat,
    mat_7_3,
    npy,
    npz,
    parquet,
    picture,
    rotated,
    tiff,
    write,
)

LAST = COLOUR.transpose(0, 2, 3, 1)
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
    **{f"table named {name}": (GREY, {name: csv(GREY)}) for name in ("a.data", "a.tra", "zip.train", "a")},
    "table gz without a suffix": (GREY, {"zip.train.gz": gzip.compress(csv(GREY).replace(b",", b" "))}),
    "npz named csv": (GREY, {"d.csv": npz(x=GREY, y=LABELS)}),
    "idx named bin": (GREY, {"a-images.bin": idx(GREY[:, 0]), "a-labels.bin": idx(LABELS)}),
    "pictures without suffixes": (COLOUR, folder(COLOUR, "normal", picture) | {"d/0/0.png.bak": picture(GREY[0])}),
    "wrapped folder": (GREY, {f"d/pets{name[1:]}": raw for name, raw in folder(GREY, "png", picture).items()}),
    "a wrapper named for two splits": (
        GREY,
        {f"d/test_train/train{name[1:]}": raw for name, raw in folder(GREY, "png", picture).items()},
    ),
    "splits and more": (
        GREY,
        {f"d/train{name[1:]}": raw for name, raw in folder(GREY, "png", picture).items()}
        | {"d/test/1.png": b"", "d/extra/1.png": b""},
    ),
    "emnist": (GREY, {"emnist-x-images-idx3-ubyte": idx(GREY[:, 0].mT), "emnist-x-labels-idx1-ubyte": idx(LABELS)}),
    "cifar-100 binary": (COLOUR, {"d/train.bin": cifar_100_binary()}),
    "cifar-100 pickle": (COLOUR, {"d/cifar-100-python/train": cifar_100_pickle(), "d/cifar-100-python/meta": b"?"}),
    "svhn": (COLOUR, {"d.mat": mat(X=COLOUR.transpose(2, 3, 1, 0), y=LABELS[:, None])}),
    "mat rows": (GREY, {"d": mat(True, fea=GREY.reshape(4, -1), gnd=LABELS * 1.0)}),
    "mat struct": (
        GREY,
        {"d.mat": mat(dataset={"train": {"images": GREY[:, 0].transpose(1, 2, 0), "labels": LABELS}})},
    ),
    "mat 7.3": (COLOUR, {"d.mat": mat_7_3(X=COLOUR.transpose(2, 3, 1, 0), y=LABELS[:, None])}),
    "hdf5": (COLOUR, {"d.h5": hdf5({"images": LAST, "labels": LABELS}, compression="gzip")}),
    "hdf5 groups": (GREY, {"d": hdf5({"train/data": GREY, "train/target": LABELS.astype("S"), "test/data": GREY[:1]})}),
    "hdf5 sets": (COLOUR, {"d.hdf5": hdf5({"train_set_x": LAST, "train_set_y": LABELS, "list_classes": [1]})}),
    "parquet": (COLOUR, {"d.parquet": hugging_face(label=LABELS)}),
    "parquet shards": (
        COLOUR,
        {
            "d/data/train-00000-of-00002.parquet": hugging_face(COLOUR[:1], "img", fine_label=[0], coarse_label=[7]),
            "d/data/train-00001-of-00002.parquet": hugging_face(
                COLOUR[1:], "img", fine_label=LABELS[1:], coarse_label=[7] * 3
            ),
            "d/data/test-00000-of-00001.parquet": b"?",
        },
    ),
    "parquet lists": (GREY, {"d.parquet": parquet(image=GREY[:, 0].tolist(), label=LABELS)}),
    "parquet columns": (
        GREY,
        {"d.parquet": parquet(y=LABELS, **{f"p{i}": c for i, c in enumerate(GREY.reshape(4, -1).T)})},
    ),
}


@pytest.mark.parametrize(("pixels", "files"), CONTAINERS.values(), ids=CONTAINERS)
def test_every_container_gives_the_same_images_and_kernel(pixels, files, tmp_path):
    data, net = wl.load_images(write(tmp_path, files)), wl.preset("digits").with_readout(wl.Independent())
    np.testing.assert_array_equal(data.images, pixels / 255)
    np.testing.assert_array_equal(wl.kernel(net, data.images), wl.kernel(net, pixels / 255))
    assert data.labels.astype(int).tolist() == LABELS.tolist() and "4 images" in data.summary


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
    with pytest.raises(wl.InputError, match=r"small.png is 5x7.*resize="):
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
        ({"x.npy": npy(COLOUR.reshape(4, -1))}, "shape="),
        ({"x.npy": npy(np.ones((2, 3, 3, 3)))}, "layout="),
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
        ({"x.npy": npy(GREY) + npy(LABELS)}, "several arrays"),
        ({"x.npy": npy(GREY).replace(b"6, 6)", b"6, 2)")}, "more follows"),
        ({f"d/{name}/1.png": picture(GREY[0]) for name in ("images", "masks")}, "no classes"),
        ({"x.mat": mat(X=np.ones((4, 5, 6)))}, "axis that counts the images"),
        ({"x.h5": hdf5({"a": GREY, "b": GREY})}, r"\(a, b\)"),
        ({"x.h5": hdf5({"images": None}, shape=(9, 28, 28), dtype="u1")}, "never written"),
        ({"x.h5": hdf5({"images": None}, shape=(2**20, 2**10, 2**10), dtype="u1")}, "limit"),
        ({"x.parquet": parquet(image=[{"bytes": b"", "path": "1.png"}])}, "row 0.*only a file's name"),
    ],
)
def test_what_cannot_be_read_is_named(files, message, tmp_path):
    path = write(tmp_path, files)
    with pytest.raises(wl.InputError, match=message) as error:
        wl.load_images(path)
    assert str(path) in str(error.value)


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("labels", [LABELS.astype(">i2"), list(LABELS)], ids=["an array", "scalars"])
def test_a_batch_may_hold_any_of_numpys_forms(labels, protocol, tmp_path):
    raw = pickle.dumps({"data": np.asfortranarray(COLOUR.reshape(4, -1)), "labels": labels}, protocol)
    data = wl.load_images(write(tmp_path, {"batch": raw}))
    np.testing.assert_array_equal(data.images, COLOUR / 255)
    assert data.labels.tolist() == LABELS.tolist()


@pytest.mark.parametrize(
    ("function", "arguments"),
    [(b"_codecs\nencode", b"(V" + b"a" * 10**6 + b"\nVlatin1\nt"), (b"numpy\ndtype", b"(" + b"N" * 20_000 + b"t")],
    ids=["a long text", "a long tuple"],
)
def test_a_pickle_cannot_multiply_what_it_holds(function, arguments, tmp_path):
    """It keeps a function and its arguments in the memo, and makes that call a thousand times."""
    raw = b"\x80\2c" + function + b"\nq\0" + arguments + b"q\1(" + b"h\0h\1R" * 1000 + b"l."
    assert ends_cleanly(lambda: wl.load_images(write(tmp_path, {"batch": raw}))) is None


@pytest.mark.parametrize("progress", [True, False, None])
def test_progress_shows_only_if_asked_for_where_nobody_watches(progress, tmp_path, capsys):
    wl.load_images(write(tmp_path, CONTAINERS["png"][1]), progress=progress)
    assert ("reading" in capsys.readouterr().err) == bool(progress)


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


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ORIGINALS)
def test_damaged_files_end_cleanly(name, tmp_path):
    @given(damaged(ORIGINALS[name]))
    def check(raw):
        ends_cleanly(lambda: wl.load_images(write(tmp_path, {name: raw})))

    check()


# With `True`, the format has a checksum, and what is read must be the original.
SPOILT = {
    "d.npz": (npz(x=GREY, y=LABELS), True),
    "a-images-idx3-ubyte.gz": (ORIGINALS["a-images-idx3-ubyte.gz"], True),
    "a.png": (picture(GREY[0]), True),
    "deep.png": (deep_colour_png(LAST[0, :3, :4].T.astype(int) * 257), True),
    "d.parquet": (hugging_face(GREY, label=LABELS), True),
    "packed.mat": (mat(True, X=GREY.transpose(2, 3, 1, 0)), True),
    "d.mat": (mat(X=GREY.transpose(2, 3, 1, 0), y=LABELS), False),
    "d.h5": (hdf5({"x": GREY, "y": LABELS}, compression="gzip"), False),
    "d.npy": (npy(GREY), False),
    "d.data": (csv(GREY), False),
    "a-images-idx3-ubyte": (idx(GREY[:, 0]), False),
    "train.bin": (cifar_100_binary(), False),
    "train": (cifar_100_pickle(), False),
    "a.tif": (tiff(LAST[0, :4, :4].astype("u2"), photometric="rgb", compression="lzw"), False),
    "palette.tif": (picture(GREY[0], "tiff", "P"), False),
    "a.ppm": (b"P6 2 2 1000\n" + bytes(24), False),
    **{f"a.{kind}": (picture(COLOUR[0, :, :8, :8], kind), False) for kind in ("jpeg", "bmp", "gif", "webp")},
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SPOILT)
def test_cuts_flipped_bits_and_wrong_headers(name, tmp_path):
    original, has_checksum = SPOILT[name]
    expected = wl.load_images(write(tmp_path, {name: original})).images
    refused = 0
    copies = list(spoilt(original, 120))
    for raw in copies[::4] if name.endswith((".mat", ".h5")) else copies:  # cuts only: a bit can crash those libraries
        data = ends_cleanly(lambda raw=raw: wl.load_images(write(tmp_path, {name: raw})))
        refused += data is None
        if data is not None:
            assert np.isfinite(data.images).all()
            assert not has_checksum or np.array_equal(data.images, expected)
    assert refused


def test_the_summary_tells_what_was_decided(tmp_path):
    assert "EMNIST" in wl.load_images(write(tmp_path, CONTAINERS["emnist"][1])).summary
    for raw in (cifar_100_binary(), cifar_100_pickle()):
        coarse = wl.load_images(write(tmp_path, {"train.bin": raw}), label_column="coarse")
        assert coarse.labels.tolist() == [7, 7, 8, 9] and "coarse" in coarse.summary


@pytest.mark.parametrize("count", [5, 50])
def test_zca_is_its_formula(count):
    x, new = RNG.normal(size=(count, 1, 3, 4)), RNG.normal(size=(2, 1, 3, 4))
    covariance = np.cov(x.reshape(count, -1).T, bias=True)
    values, vectors = np.linalg.eigh(covariance + 0.3 * covariance.diagonal().mean() * np.eye(12))
    expected = (new - x.mean(0)).reshape(2, -1) @ (vectors * values**-0.5) @ vectors.T
    np.testing.assert_allclose(wl.ZCA(regularization=0.3).fit(x).transform(new), expected.reshape(new.shape))
