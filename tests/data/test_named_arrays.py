"""What MATLAB and HDF5 files may hold beside plain arrays."""

import struct
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import widelimit as wl

from samples import GREY, LABELS, hdf5, mat, mat_7_3, npz, table, write

MATLABS = GREY.transpose(2, 3, 1, 0)
TRUTHS = GREY.reshape(4, -1)[:, :5] % 2


def assert_read(path, labels=LABELS):
    data = wl.load_images(path)
    np.testing.assert_array_equal(data.images, GREY / 255)
    assert data.labels.tolist() == list(labels)


def matlab_object(name, kind):
    """As MATLAB stores a string or a table: three names, and a matrix that points to the values."""

    def element(code, data):
        return struct.pack("<II", code, len(data)) + data + bytes(-len(data) % 8)

    names = b"".join(element(1, text.encode()) for text in (name, "MCOS", kind))
    return element(14, element(6, struct.pack("<II", 17, 0)) + names + mat(a=np.ones((6, 1), "u4"))[128:])


def add_text(group, name, rows):
    codes = np.array([[ord(letter) for letter in row] for row in rows], "u2")
    group.create_dataset(name, data=codes.T).attrs["MATLAB_class"] = np.bytes_("char")
    return group[name].ref


def test_objects_beside_good_arrays(tmp_path):
    objects = matlab_object("note", "string") + matlab_object("t", "table")
    assert_read(write(tmp_path, {"d.mat": mat(X=MATLABS, y=LABELS, z=[1j]) + objects}))
    with pytest.raises(wl.InputError, match=r"variable y .*categorical.*cellstr"):
        wl.load_images(write(tmp_path, {"d.mat": mat(X=MATLABS) + matlab_object("y", "categorical") + objects}))


def test_an_object_in_matlab_7_3_gives_no_labels(tmp_path):
    path = write(tmp_path, {"d.mat": mat_7_3(X=MATLABS, y=np.arange(4, dtype="u4")[:, None])})
    with h5py.File(path, "r+") as file:
        file["y"].attrs["MATLAB_object_decode"] = 3
    with pytest.raises(wl.InputError, match=r"variable y .*categorical"):
        wl.load_images(path)


def test_the_version_is_not_taken_from_the_headers_text(tmp_path):
    assert_read(write(tmp_path, {"d.mat": mat_7_3(X=MATLABS, y=LABELS[:, None]).replace(b"7.3", b"7.0", 1)}))


@pytest.mark.parametrize("rows", [list("ccdf"), ["ccdf"], ["cat ", "cat ", "dög ", "fish"]], ids=str)
def test_labels_of_characters(rows, tmp_path):
    expected = [row.strip() for row in rows] if len(rows) > 1 else rows[0]
    with h5py.File(path := write(tmp_path, {"d.mat": mat_7_3(X=MATLABS)}), "r+") as file:
        add_text(file, "y", rows)
    assert_read(path, expected)
    assert_read(write(tmp_path, {"d.mat": mat(X=MATLABS, y=rows)}), expected)


def test_labels_in_a_cell_array_of_matlab_7_3(tmp_path):
    words = ["cat", "cat", "a", "big dog"]
    with h5py.File(path := write(tmp_path, {"d.mat": mat_7_3(X=MATLABS)}), "r+") as file:
        cells = [add_text(file, f"#refs#/{index}", [word]) for index, word in enumerate(words)]
        file.create_dataset("y", data=[cells], dtype=h5py.ref_dtype).attrs["MATLAB_class"] = np.bytes_("cell")
    assert_read(path, words)


@pytest.mark.parametrize(
    "raw",
    [
        mat(X=TRUTHS, y=LABELS),
        mat(X=TRUTHS == 1, y=LABELS),
        mat_7_3(X=TRUTHS, y=LABELS),
        npz(x=TRUTHS, y=LABELS),
        table(y=LABELS, **dict(zip("abcde", TRUTHS.T))),
    ],
    ids=["uint8", "logical", "7.3", "npz", "csv"],
)
def test_zeros_and_ones_are_not_divided(raw, tmp_path):
    np.testing.assert_array_equal(wl.load_images(write(tmp_path, {"d": raw}), shape=5).images, TRUTHS)


def test_doubles_that_matlab_stored_as_bytes_are_floats(tmp_path):
    raw = bytearray(mat(X=3 * TRUTHS, y=LABELS))
    raw[144] = 6  # the class of the first variable: double
    np.testing.assert_array_equal(wl.load_images(write(tmp_path, {"d.mat": raw})).images, 3 * TRUTHS)


def test_complex_values_are_refused(tmp_path):
    with pytest.raises(wl.InputError, match="expected real numbers"):
        wl.load_images(write(tmp_path, {"d.mat": mat(X=TRUTHS * 1j)}))


def test_soft_links_are_followed_and_others_are_named(tmp_path):
    with h5py.File(path := write(tmp_path, {"d.h5": hdf5({"raw/a": GREY, "raw/b": LABELS})}), "r+") as file:
        file["images"], file["labels"], file["raw/up"] = map(h5py.SoftLink, ("/raw/a", "/raw/b", "/"))
        file["dangling"], file["x_test"] = h5py.SoftLink("/gone"), h5py.ExternalLink("other.h5", "/x")
    assert_read(path)
    with pytest.raises(wl.InputError, match="x_test is a link out of the file"):
        wl.load_images(path, split="test")


@pytest.mark.parametrize("size", [512, 8192])
def test_a_user_block(size, tmp_path):
    with h5py.File(tmp_path / "d", "w", userblock_size=size) as file:
        file.update(x=GREY, y=LABELS)
    with (tmp_path / "d").open("r+b") as file:
        file.write(b"1,2,3,4\n" * (size // 8))
    assert_read(tmp_path / "d")


def test_a_file_that_is_still_open(tmp_path):
    with h5py.File(tmp_path / "d.h5", "w") as file:
        images = file.create_dataset("x", data=GREY, compression="gzip")
        file["y"] = LABELS
        assert_read(tmp_path / "d.h5")
        np.testing.assert_array_equal(images, GREY)


def test_a_filter_that_only_this_process_has_and_one_that_is_missing(tmp_path, monkeypatch):
    path = write(tmp_path, {"d.h5": hdf5({"x": GREY, "y": LABELS}, compression="lzf")})
    monkeypatch.setattr(subprocess, "Popen", None)  # a plugin is registered in the process that imported it
    assert_read(path)
    with h5py.File(path, "w") as file:
        images = file.create_dataset(
            "x", GREY.shape, "u1", chunks=GREY.shape, compression=32999, allow_unknown_filter=True
        )
        images.id.write_direct_chunk((0, 0, 0, 0), b"?")
    with pytest.raises(wl.InputError, match=r"filter 32999.*hdf5plugin"):
        wl.load_images(path)


@pytest.mark.parametrize("raw", [mat(X=MATLABS, y=LABELS), hdf5({"x": GREY, "y": LABELS})], ids=["mat", "hdf5"])
@pytest.mark.parametrize("oddity", ["a Path in sys.path", "a random.py", "frozen"])
def test_the_state_of_python_has_no_bearing(raw, oddity, tmp_path, monkeypatch):
    path = write(tmp_path, {"d": raw, "random.py": b"raise SystemExit(1)"})
    if oddity == "frozen":
        monkeypatch.setattr(sys, "executable", str(tmp_path / "application"))
    else:
        monkeypatch.setattr(sys, "path", [str(tmp_path) if "random" in oddity else Path("nowhere"), *sys.path])
    assert_read(path)
