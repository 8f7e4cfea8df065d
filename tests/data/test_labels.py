"""Labels that lie apart from their images, and labels that are spelt in more than one way."""

import unicodedata

import numpy as np
import pytest

import widelimit as wl

from damage import ends_cleanly, spoilt
from samples import GREY, LABELS, PIXEL_COLUMNS, hdf5, idx, mat, npy, npz, parquet, picture, table, write

ONE_HOT = np.eye(10, dtype=int)[LABELS]
WORDS = ["Ankle boot", "Ankle boot", "y", "Bag"]
PICTURES = {f"d/{name}.png": picture(image) for name, image in zip(["1", "10", "2", "é"], GREY)}


def text(rows, header=None, separator=","):
    return "\n".join(separator.join(map(str, np.atleast_1d(row))) for row in ([header] if header else []) + list(rows))


def load(tmp_path, images, labels, **options):
    labels = write(tmp_path, {"labels": labels.encode() if isinstance(labels, str) else labels})
    return wl.load_images(write(tmp_path, images), labels=labels, **options)


IN_ORDER = {
    "kmnist": (npz(arr_0=LABELS), None, LABELS),
    "npz with splits": (npz(y_test=LABELS[::-1], y_train=LABELS), None, LABELS),
    "a named array": (npz(age=LABELS + 1, kind=LABELS), "kind", LABELS),
    "a column of a matrix": (npy(np.column_stack([LABELS + 5, LABELS])), 2, LABELS),
    "idx": (idx(LABELS), None, LABELS),
    "mat": (mat(labels=LABELS), None, LABELS),
    "mat cells": (mat(labels=np.array(WORDS, object)), None, WORDS),
    "hdf5": (hdf5({"y": WORDS}), None, WORDS),
    "parquet": (parquet(id=[0, 1, 2, 3], kind=WORDS), None, WORDS),
    "lines": (text(LABELS), None, LABELS),
    "one line": (text([LABELS], separator=" "), None, LABELS),
    "lines of words": (text(WORDS), None, WORDS),
    "words under a heading": (text(WORDS, "garment"), None, WORDS),
    "pandas": (text(enumerate(LABELS), ["", 0]), None, LABELS),
    "a column by its heading": (text(zip(LABELS + 5, LABELS), ["age", "Kind"], ";"), "kind", LABELS),
    "a column by its number": (text(zip(LABELS + 5, LABELS)), 2, LABELS),
    "targets": ("Prices\n\nid;price\n1;0,5\n2;1,25\n3;3\n4;-2\n", None, [0.5, 1.25, 3, -2]),
    "one-hot": (text(ONE_HOT), None, LABELS),
    "one-hot under numbers": (text(ONE_HOT * 1.0, list(range(10))), None, LABELS),
    "one-hot under names": (text(ONE_HOT[:, :3], ["cat", "dog", "owl"]), None, ["cat", "cat", "dog", "owl"]),
    "one-hot among others": (text(np.column_stack([LABELS + 5, ONE_HOT])), "2-11", LABELS),
}


@pytest.mark.parametrize(("labels", "column", "expected"), IN_ORDER.values(), ids=IN_ORDER)
def test_labels_in_the_order_of_the_images(labels, column, expected, tmp_path):
    data = load(tmp_path, {"x.npz": npz(arr_0=GREY)}, labels, label_column=column)
    assert data.labels.tolist() == list(expected)


@pytest.mark.parametrize("column", [None, "37-46", list(range(37, 47))])
def test_one_hot_columns_beside_the_pixels(column, tmp_path):
    ten = np.arange(10)
    x = GREY[ten % 4]
    path = write(tmp_path, {"semeion.data": text(np.column_stack([x.reshape(10, -1), np.eye(10)]), None, " ").encode()})
    data = wl.load_images(path, label_column=column)
    np.testing.assert_array_equal(data.images, x / 255)
    np.testing.assert_array_equal(data.labels, ten)


def test_a_label_column_still_frees_a_table_for_a_vector_of_labels(tmp_path):
    files = {"x.csv": text(np.column_stack([LABELS + 5, GREY.reshape(4, -1)])).encode()}
    assert load(tmp_path, files, npy(ONE_HOT), label_column="first").labels.tolist() == LABELS.tolist()


def test_several_labels_for_each_image(tmp_path):
    findings = np.arange(56).reshape(4, 14) % 3 == 0
    path = write(tmp_path, {"x.npz": npz(images=GREY, labels=findings.astype(int))})
    with pytest.raises(wl.InputError, match=r"14 columns.*label_column="):
        wl.load_images(path)
    assert wl.load_images(path, label_column=3).labels.tolist() == findings[:, 2].tolist()
    assert wl.load_images(path, label_column="none").labels is None


BY_NAME = {
    "names": "file,label\né.png,2\n2.png,1\n1.png,0\n10.png,0",
    "titles": "sep=,\nMy pictures,\n,\nfile,kind\né.png,2\n2.png,1\n1.png,0\n10.png,0",
    "no header": "é.png 2\n2.png 1\n1.png 0\n10.png 0",
    "no suffixes": "id;breed\n2;1\n10;0\n1;0\né;2",
    "longer paths": "label,image\n2,C:\\data\\é.png\n1,C:\\data\\2.png\n0,C:\\data\\1.png\n0,C:\\data\\10.png",
    "decomposed": unicodedata.normalize("NFD", ",name,y\n0,d/é.png,2\n1,d/2.png,1\n2,./1.png,0\n3,d/10.png,0"),
    "one-hot": "image,c0,c1,c2\né,0,0,1\n2,0,1,0\n1,1,0,0\n10,1,0,0",
    "parquet": parquet(file=["é.png", "2.png", "1.png", "10.png"], label=[2, 1, 0, 0]),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("labels", BY_NAME.values(), ids=BY_NAME)
def test_labels_are_matched_to_pictures_by_name(labels, tmp_path):
    data = load(tmp_path, PICTURES, labels)
    assert data.labels.tolist() == LABELS.tolist() and "by the names" in data.summary
    np.testing.assert_array_equal(data.images, GREY / 255)
    assert load(tmp_path, PICTURES, labels, limit=3).sources.tolist() == ["1.png", "2.png", "é.png"]


def test_extra_names_are_reported(tmp_path):
    data = load(tmp_path, PICTURES, BY_NAME["names"] + "\ngone.png,1\ntest/1.png,2")
    assert data.labels.tolist() == LABELS.tolist()
    assert "2 name(s) without an image left out: ['gone.png', 'test/1.png']" in data.summary


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("file,label\né.png,2\n1.png,0\n10.png,0", "1 image.* missing.*2.png"),
        (BY_NAME["names"] + "\n1.png,1", r"lines \[4, 6\] differ on 1.png"),
        ("file,label\na.png,2\nb.png,1\nc.png,0\nd.png,0", "none of its names"),
        ("file,age,sex\né.png,2,f\n2.png,1,m\n1.png,0,f\n10.png,0,m", "'age', 'sex'.*label_column="),
        (BY_NAME["names"].replace(",1", ","), "line 3, column 2"),
        ("2.png\n1.png\né.png\n10.png", "no column of labels"),
        (picture(GREY[0]), "file of labels"),
    ],
)
def test_labels_that_do_not_fit_are_refused(labels, message, tmp_path):
    with pytest.raises(wl.InputError, match=f"labels: .*{message}"):
        load(tmp_path, PICTURES, labels)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("original", [BY_NAME["names"].encode(), BY_NAME["parquet"], npz(y=LABELS)], ids=len)
def test_damaged_labels_end_cleanly(original, tmp_path):
    results = [ends_cleanly(lambda raw=raw: load(tmp_path, PICTURES, raw)) for raw in spoilt(original, 100)]
    assert None in results and all(len(data.labels) == 4 for data in results if data)


def test_accents_have_one_spelling_and_lookalikes_are_reported(tmp_path):
    labels = np.array(["café", unicodedata.normalize("NFD", "café"), "tea", "tea"])
    assert wl.load_images(write(tmp_path, {"x.npz": npz(x=GREY, y=labels)})).labels.tolist()[:2] == ["café"] * 2
    model = wl.GPClassifier(wl.preset("digits")).fit(GREY / 255, labels)
    assert (
        model.classes_.tolist() == ["café", "tea"]
        and model.set_params(noise=0).fit(GREY, labels).score(GREY, labels) == 1
    )
    for twin in ("Tea", "tea.", "'tea'"):
        with pytest.warns(UserWarning, match="differ only in case or punctuation"):
            wl.load_images(write(tmp_path, {"x.npz": npz(x=GREY, y=[*labels[:3], twin])}))


def test_a_folder_that_only_holds_pictures_is_no_class(tmp_path):
    data = wl.load_images(write(tmp_path, {"d/images/1.png": picture(GREY[0])}))
    assert data.labels is None and data.sources.tolist() == ["images/1.png"]
    assert wl.load_images(write(tmp_path, {"e/cat/1.png": picture(GREY[0])})).labels.tolist() == ["cat"]


@pytest.mark.parametrize("labels", [text(LABELS), npy(LABELS), npz(y=LABELS), text(LABELS, "label")], ids=len)
@pytest.mark.parametrize("names", [["1", "10", "2", "3"], ["B", "a", "c", "d"], ["1/a", "10/a", "2/a", "2/b"]])
def test_labels_in_order_are_refused_where_files_have_two_orders(labels, names, tmp_path):
    with pytest.raises(wl.InputError, match=r"order is unclear.*column headed file"):
        load(tmp_path, {f"d/{name}.png": picture(GREY[0]) for name in names}, labels)


def test_labels_in_order_are_taken_where_files_have_one(tmp_path):
    files = {f"d/{name}.png": picture(GREY[0]) for name in ("01", "02", "10", "11")}
    assert load(tmp_path, files, text(LABELS)).labels.tolist() == LABELS.tolist()
    with pytest.raises(wl.InputError, match="5 labels for 4 images"):
        load(tmp_path, files, text([0, *LABELS]))


def test_labels_whose_ids_count_the_images_out_of_order_are_refused(tmp_path):
    with pytest.raises(wl.InputError, match="'id' counts the images, but not in order"):
        load(tmp_path, {"x.npy": npy(GREY)}, table(id=[2, 0, 3, 1], label=LABELS))
    assert load(tmp_path, {"x.npy": npy(GREY)}, table(id=[20, 7, 31, 9], y=LABELS)).labels.tolist() == LABELS.tolist()


@pytest.mark.parametrize("container", [table, parquet])
@pytest.mark.parametrize("ids", [[20, 7, 31, 9], list("wxyz")])
def test_two_tables_are_matched_by_their_ids(container, ids, tmp_path):
    images = {"x": container(id=ids, **PIXEL_COLUMNS)}
    assert load(tmp_path, images, table(ID=ids[::-1], label=LABELS[::-1])).labels.tolist() == LABELS.tolist()
    with pytest.raises(wl.InputError, match="'id' differs"):
        load(tmp_path, images, table(id=[*ids[:3], 5], label=LABELS))


NAMES, IDS, PATIENTS = ["a.png", "b.png", "c.png", "d.png"], [20, 7, 31, 9], [5, 5, 6, 8]
BY_IDS = {
    "parquet pictures": (parquet(image=[{"bytes": picture(x), "path": n} for x, n in zip(GREY, NAMES)]), "file", NAMES),
    "npz files": (npz(x=GREY, files=NAMES), "file", NAMES),
    "npz paths": (npz(x=GREY, paths=[f"data/{name}" for name in NAMES]), "image", NAMES),
    "npz": (npz(x=GREY, id=IDS), "id", IDS),
    "npz splits": (npz(x_train=GREY, ids_test=IDS[::-1], ids_train=IDS), "id", IDS),
    "hdf5": (hdf5({"x": GREY, "sample_id": list("wxyz")}), "SampleID", list("wxyz")),
    "mat": (mat(X=GREY.transpose(2, 3, 1, 0), id=np.array(IDS, float)), "id", IDS),
    "csv": (table(PassengerId=IDS, **PIXEL_COLUMNS), "PassengerId", IDS),
    "two headings": (table(id=IDS, **PIXEL_COLUMNS), "sample_id", IDS),
}


@pytest.mark.parametrize("container", [table, npz])
@pytest.mark.parametrize(("images", "heading", "ids"), BY_IDS.values(), ids=BY_IDS)
def test_labels_and_groups_follow_the_images_names_or_ids(images, heading, ids, container, tmp_path):
    heading = "files" if container is npz and ids is NAMES else heading
    groups = write(tmp_path, {"g": container(**{heading: ids[::-1]}, group=PATIENTS[::-1])})
    data = load(tmp_path, {"x": images}, container(**{heading: ids[::-1]}, label=LABELS[::-1]), groups=groups)
    assert data.labels.tolist() == LABELS.tolist() and data.groups.tolist() == PATIENTS
    assert "labels matched by position" in load(tmp_path, {"x": images}, text(LABELS)).summary


@pytest.mark.parametrize("groups", [None, "patient_id"])
def test_ids_that_repeat(groups, tmp_path):
    def labels(**columns):
        images = {"x": table(patient_id=PATIENTS, sample_id=IDS, **PIXEL_COLUMNS)}
        data = load(tmp_path, images, table(**columns), groups=groups)
        assert groups is None or data.groups.tolist() == PATIENTS
        return data.labels.tolist()

    assert labels(patient_id=[8, 6, 5], kind=[2, 1, 0]) == [0, 0, 1, 2]
    assert labels(patient_id=PATIENTS, kind=[3, 2, 1, 0]) == [3, 2, 1, 0]
    assert labels(patient_id=PATIENTS[::-1], sample_id=IDS[::-1], kind=[3, 2, 1, 0]) == [0, 1, 2, 3]
    assert labels(sample_id=IDS[::-1], species_id=LABELS[::-1]) == LABELS.tolist()
    with pytest.raises(wl.InputError, match="'patient_id' differs"):
        labels(patient_id=PATIENTS[::-1], kind=[3, 2, 1, 0])


def test_an_id_outranks_row_numbers(tmp_path):
    images = {"x": table(index=range(4), id=IDS, **PIXEL_COLUMNS)}
    data = load(tmp_path, images, table(index=range(4), id=IDS[::-1], y=LABELS[::-1]))
    assert data.labels.tolist() == LABELS.tolist()


def test_matconvnets_set_is_not_the_images(tmp_path):
    imdb = mat(images={"data": GREY.transpose(2, 3, 1, 0), "labels": LABELS + 1.0, "set": [1.0, 1, 1, 3]})
    data = wl.load_images(write(tmp_path, {"imdb.mat": imdb}))
    np.testing.assert_array_equal(data.images, GREY / 255)
    assert data.labels.tolist() == (LABELS + 1).tolist()


def test_a_class_may_be_named_thumbs_beside_a_preview(tmp_path):
    names = ["cover", "thumbs/1", "thumbs/2", "toes/1", "toes/2"]
    data = wl.load_images(write(tmp_path, {f"d/{name}.png": picture(GREY[0]) for name in names}))
    assert data.labels.tolist() == ["thumbs", "thumbs", "toes", "toes"]


def test_parquet_files_of_no_split_are_reported(tmp_path):
    files = {f"d/data/{name}-0.parquet": parquet(y=LABELS, **PIXEL_COLUMNS) for name in ("train", "extra")}
    assert "['extra-0.parquet'] left out" in wl.load_images(write(tmp_path, files)).summary


def test_a_word_among_measurements_is_refused_and_one_among_classes_is_a_class(tmp_path):
    images = {"x.npy": npy(GREY[np.arange(40) % 4])}
    with pytest.raises(wl.InputError, match="measurements, but one is 'unknown'"):
        load(tmp_path, images, text([*range(20, 59), "unknown"]))
    data = load(tmp_path, images, text([*[1, 2, 3] * 13, "X"]))
    assert set(data.labels) == set("123X") and "mix numbers with words such as 'X'" in data.summary


def test_a_label_column_chooses_between_arrays_that_are_named_alike(tmp_path):
    path = write(tmp_path, {"d.npz": npz(x=GREY, Y=LABELS, y=LABELS + 1)})
    assert wl.load_images(path, label_column="Y").labels.tolist() == LABELS.tolist()


def test_a_table_of_labels_among_the_pictures_is_not_the_data(tmp_path):
    names = [f"{number}.png" for number in range(20)]
    files = {"d/1.png": picture(GREY[0]), "d/train.parquet": parquet(file=names, label=range(20))}
    assert wl.load_images(write(tmp_path, files), labels=tmp_path / "d/train.parquet").labels.tolist() == [1]


def test_a_label_column_that_names_no_array_is_refused(tmp_path):
    with pytest.raises(wl.InputError, match="no array 'aeg'; give one of x, y, age"):
        wl.load_images(write(tmp_path, {"d.npz": npz(x=GREY, y=LABELS, age=LABELS + 30)}), label_column="aeg")


@pytest.mark.parametrize("container", [npz, lambda **arrays: hdf5(arrays)])
def test_arrays_of_labels_are_matched_by_their_file_names(container, tmp_path):
    labels = container(files=["é.png", "2.png", "1.png", "10.png"], labels=[2, 1, 0, 0])
    assert load(tmp_path, PICTURES, labels).labels.tolist() == [0, 0, 1, 2]


def test_rows_of_one_split_do_not_label_another(tmp_path):
    files = {f"d/{split}/{index}.png": picture(GREY[index]) for split in ("train", "test") for index in range(2)}
    with pytest.raises(wl.InputError, match="none of its names"):
        load(tmp_path, files, "file,label\ntrain/0.png,0\ntrain/1.png,1", split="test")


def test_one_hot_labels_with_a_column_for_each_image(tmp_path):
    data = wl.load_images(write(tmp_path, {"d.mat": mat(X=GREY.reshape(4, -1).T, y=ONE_HOT.T)}))
    np.testing.assert_array_equal(data.images, GREY / 255)
    np.testing.assert_array_equal(data.labels, LABELS)


PIXELS = GREY.reshape(4, -1)
NUMBERED = [f"p{index}" for index in range(PIXELS.shape[1])]


@pytest.mark.parametrize(
    "raw",
    [
        text(np.column_stack([PIXELS, LABELS]), [*range(len(NUMBERED)), 0]).encode(),
        text(np.column_stack([range(4), PIXELS, LABELS]), ["", *range(len(NUMBERED)), 0]).encode(),
        text(np.column_stack([range(1, 5), PIXELS, LABELS]), ["X", *NUMBERED, "label"]).encode(),
        parquet(subject=[7, 7, 8, 8], label=LABELS, **dict(zip(NUMBERED, PIXELS.T))),
    ],
    ids=["a joined series", "and an index", "R's row numbers", "parquet"],
)
def test_columns_beside_numbered_pixels(raw, tmp_path):
    data = wl.load_images(write(tmp_path, {"table": raw}))
    np.testing.assert_array_equal(data.images, GREY / 255)
    np.testing.assert_array_equal(data.labels, LABELS)
