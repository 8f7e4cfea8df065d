"""Which images belong together."""

import numpy as np
import pytest

import widelimit as wl

from samples import GREY, LABELS, PIXEL_COLUMNS, hdf5, hugging_face, mat, npy, npz, parquet, picture, table, write

PEOPLE = ["ann", "bob", "ann", "cy"]
NUMBERS = [7, 9, 7, 8]
NAMES = ["a.png", "b.png", "c.png", "d.png"]
PICTURES = {f"d/{name}": picture(image) for name, image in zip(NAMES, GREY)}
PLAIN = {"d.npz": npz(x=GREY, y=LABELS)}
BACKWARDS = {"file": NAMES[::-1], "kind": LABELS[::-1], "who": PEOPLE[::-1]}

CASES = {
    "csv, words": ({"d.csv": table(who=PEOPLE, label=LABELS, **PIXEL_COLUMNS)}, None, "Who", PEOPLE),
    "csv, numbers": ({"d.csv": table(kind=LABELS, **PIXEL_COLUMNS, who=NUMBERS)}, None, "who", NUMBERS),
    "csv, a label's name": ({"d.csv": table(category=PEOPLE, y=LABELS, **PIXEL_COLUMNS)}, None, "category", PEOPLE),
    "csv, by number": (
        {"d.csv": table(who=NUMBERS, y=LABELS, **PIXEL_COLUMNS).partition(b"\n")[2]},
        None,
        "1",
        NUMBERS,
    ),
    "parquet": ({"d.parquet": parquet(who=NUMBERS, label=LABELS, **PIXEL_COLUMNS)}, None, "who", NUMBERS),
    "parquet pictures": ({"d.parquet": hugging_face(GREY, who=PEOPLE, label=LABELS)}, None, "who", PEOPLE),
    "npz": ({"d.npz": npz(x=GREY, y=LABELS, who=PEOPLE)}, None, "who", PEOPLE),
    "npz splits": ({"d.npz": npz(x_train=GREY, y_train=LABELS, who_train=PEOPLE, who_test=[1])}, None, "who", PEOPLE),
    "hdf5": ({"d.h5": hdf5({"x": GREY, "y": LABELS, "meta/who": PEOPLE})}, None, "who", PEOPLE),
    "mat": ({"d.mat": mat(X=GREY.transpose(2, 3, 1, 0), y=LABELS, who=np.array(PEOPLE, object))}, None, "who", PEOPLE),
    "the table of labels": (PICTURES | {"l.csv": table(**BACKWARDS)}, "l.csv", "who", PEOPLE),
    "the arrays of labels": (
        PICTURES | {"l.npz": npz(files=NAMES[::-1], y=LABELS[::-1], who=PEOPLE[::-1])},
        "l.npz",
        "who",
        PEOPLE,
    ),
    "a vector": (PLAIN | {"g.npy": npy(NUMBERS)}, None, "g.npy", NUMBERS),
    "a list": (PLAIN | {"g.txt": "\n".join(PEOPLE).encode()}, None, "g.txt", PEOPLE),
    "an array in a file": (PLAIN | {"g.npz": npz(y=LABELS, groups=PEOPLE)}, None, "g.npz", PEOPLE),
    "a table by name": (
        PICTURES | {"l.npy": npy(LABELS), "g.csv": table(file=NAMES[::-1], label=LABELS, who=PEOPLE[::-1])},
        "l.npy",
        "g.csv",
        PEOPLE,
    ),
}


@pytest.mark.parametrize(("files", "labels", "groups", "expected"), CASES.values(), ids=CASES)
def test_groups_are_read_and_are_neither_features_nor_labels(files, labels, groups, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write(tmp_path, files)
    data = wl.load_images(path, labels=labels, groups=groups)
    np.testing.assert_array_equal(data.images, GREY / 255)
    assert data.labels.tolist() == LABELS.tolist() and data.groups.tolist() == expected and "3 groups" in data.summary
    assert wl.load_images(path, labels=labels, groups=groups, limit=3).groups.tolist() == [expected[0], *expected[2:]]


def test_subfolders_within_the_classes(tmp_path):
    names = ["cat/ann/1", "cat/ann/visit/2", "cat/bob/1", "cat/loose", "dog/ann/1", "dog/bob/1", "dog/loose"]
    files = {f"d/train/{name}.png": picture(GREY[0]) for name in names} | {"d/test/cat/cy/1.png": picture(GREY[0])}
    data = wl.load_images(write(tmp_path, files), groups="folders")
    assert data.groups.tolist() == ["ann", "ann", "bob", "cat/loose.png", "ann", "bob", "dog/loose.png"]
    assert data.labels.tolist() == ["cat"] * 4 + ["dog"] * 3
    assert wl.load_images(tmp_path / "d", groups="folders", split="test").groups.tolist() == ["cy"]


def test_the_only_subfolders_are_the_groups_where_the_labels_lie_elsewhere(tmp_path):
    files = {f"d/{who}/{name}": picture(GREY[0]) for who, name in zip(PEOPLE, NAMES)}
    path = write(tmp_path, files | {"l.csv": table(file=NAMES, label=LABELS)})
    assert wl.load_images(path, labels=tmp_path / "l.csv", groups="folders").groups.tolist() == sorted(PEOPLE)


def test_groups_follow_the_split(tmp_path):
    files = {"d.csv": table(split=["test", "train"] * 2, y=LABELS, **PIXEL_COLUMNS), "g.npy": npy(NUMBERS)}
    assert wl.load_images(write(tmp_path, files), groups=tmp_path / "g.npy").groups.tolist() == [9, 8]
    assert wl.load_images(tmp_path / "d.csv").groups is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": "site"}, "groups: 'site' is no file, and no column"),
        ({"groups": "folders"}, "folder of pictures"),
        ({"groups": PEOPLE}, "groups: expected"),
        ({"groups": "who", "label_column": "who"}, "both labels and groups"),
        ({"groups": "who"}, "groups: line 3, column 1"),
        ({"groups": "g.npy"}, r"groups: .*4 images, got \(3,\) in g.npy"),
    ],
)
def test_groups_that_do_not_fit_are_refused(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"d.csv": table(who=["a", "", "b", "b"], y=LABELS, **PIXEL_COLUMNS), "g.npy": npy([1, 2, 3])}
    with pytest.raises(wl.InputError, match=message):
        wl.load_images(write(tmp_path, files), **options)
