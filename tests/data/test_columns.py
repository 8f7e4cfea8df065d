"""Which columns of a table are read, and which of its rows."""

import json
from decimal import Decimal

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import widelimit as wl
from widelimit.data.load import Reading

from samples import (
    GREY,
    LABELS,
    PIXEL_COLUMNS,
    hdf5,
    hugging_face,
    mat,
    npy,
    npz,
    parquet,
    picture,
    saved,
    table,
    write,
)

FEATURES = np.random.default_rng(0).normal(size=(4, 16))
COLUMNS = dict(zip("ABCDEFGHIJKLMNOP", FEATURES.T))
SPLIT = ["train", "test", "Training", "val"]
NAMES = ["a.png", "b.png", "c.png", "d.png"]
PICTURES = {f"d/{name}": picture(image) for name, image in zip(NAMES, GREY)}
either_table = pytest.mark.parametrize("container", [table, parquet])


def second(path, headings, shape=16, needs_labels=False):
    reading = Reading("test", None, shape, None, None, False, None, None, None)
    return reading.load(path, needs_labels, headings=headings).data


def test_truths_and_decimals_in_parquet_are_features(tmp_path):
    columns = dict(zip("abcd", FEATURES.T)) | {"on": [True, False] * 2, "price": [Decimal("1.25")] * 4}
    data = wl.load_images(write(tmp_path, {"d": parquet(**columns, note=list("wxyz"), label=LABELS)}), shape=6)
    np.testing.assert_array_equal(data.images, np.column_stack([FEATURES[:, :4], [1, 0, 1, 0], [1.25] * 4]))
    assert "(note) left out" in data.summary


@pytest.mark.parametrize("tags", [[[1, 2, 3, 4]] * 4, [[1], [], [2, 3], [4]], [["a"]] * 4, [b"\1\2"] * 4], ids=str)
def test_a_column_of_lists_or_bytes_does_not_displace_the_features(tags, tmp_path):
    data = wl.load_images(write(tmp_path, {"d": parquet(**COLUMNS, tags=tags, label=LABELS)}), shape=16)
    np.testing.assert_array_equal(data.images, FEATURES)
    assert "(tags) left out" in data.summary


def test_long_lists_are_the_images_beside_few_numbers_and_unclear_beside_many(tmp_path):
    few = parquet(signal=GREY.reshape(4, -1).tolist(), age=LABELS, height=LABELS)
    np.testing.assert_array_equal(wl.load_images(write(tmp_path, {"d": few})).images, GREY / 255)
    with pytest.raises(wl.InputError, match="'signal' could be the images"):
        wl.load_images(write(tmp_path, {"d": parquet(signal=np.ones((4, 100)).tolist(), **COLUMNS)}))


def test_shards_may_differ_in_their_types(tmp_path):
    shards = [hugging_face(GREY[:2], label=LABELS[:2].astype("i4")), hugging_face(GREY[2:], label=LABELS[2:])]
    path = write(tmp_path, {f"d/train-0000{i}-of-00002.parquet": raw for i, raw in enumerate(shards)})
    assert wl.load_images(path).labels.tolist() == LABELS.tolist()


def described(kind, labels):
    description = {"huggingface": json.dumps({"info": {"features": {"label": {"_type": kind}}}})}
    rows = pyarrow.table(COLUMNS | {"label": labels}).replace_schema_metadata(description)
    return saved(lambda file: pyarrow.parquet.write_table(rows, file))


@pytest.mark.parametrize(
    ("raw", "rows", "labels"),
    [
        (described("ClassLabel", [1, -1, 1, -1]), [0, 2], [1, 1]),
        (hugging_face(GREY, label=[0, -1, 1, 2]), [0, 2, 3], [0, 1, 2]),
        (hugging_face(GREY, label=[-1] * 4), [0, 1, 2, 3], None),
        (described("Value", [0, -1, 1, 2]), [0, 1, 2, 3], [0, -1, 1, 2]),
        (hugging_face(GREY, label=[1, -1, 1, -1]), [0, 1, 2, 3], [1, -1, 1, -1]),
        (parquet(**COLUMNS, label=[0, -1, 1, 2]), [0, 1, 2, 3], [0, -1, 1, 2]),
    ],
    ids=["described", "pictures", "all", "numbers", "signs", "another writer"],
)
def test_minus_one_is_no_label_to_hugging_face(raw, rows, labels, tmp_path):
    data = wl.load_images(write(tmp_path, {"d": raw}))
    assert data.sources.tolist() == rows and (labels is None or len(data.images) == len(labels))
    assert (None if data.labels is None else data.labels.tolist()) == labels


def test_rows_without_labels_stay_where_none_are_needed(tmp_path):
    data = second(write(tmp_path, {"d": described("ClassLabel", [0, -1, 1, 2])}), ())
    assert len(data.images) == 4 and data.labels is None and "1 of 4 rows have no label" in data.summary


SPLIT_DATA = {
    "csv": ({"d": table(y=LABELS, **PIXEL_COLUMNS, split=SPLIT)}, None),
    "usage": (
        {"d": table(mood=LABELS, **PIXEL_COLUMNS, Usage=["Training", "PublicTest", "Training", "PrivateTest"])},
        None,
    ),
    "a flag": ({"d": table(y=LABELS, **PIXEL_COLUMNS, is_train=[1, 0, 1, 0])}, None),
    "parquet": ({"d": parquet(y=LABELS, **PIXEL_COLUMNS, split=SPLIT)}, None),
    "parquet pictures": ({"d": hugging_face(GREY, label=LABELS, split=SPLIT)}, None),
    "npz": ({"d": npz(x=GREY, y=LABELS, split=SPLIT)}, None),
    "hdf5": ({"d": hdf5({"x": GREY, "y": LABELS, "split": SPLIT})}, None),
    "mat": ({"d": mat(X=GREY.transpose(2, 3, 1, 0), y=LABELS, set=np.array(SPLIT, object))}, None),
    "labels by name": (PICTURES | {"l": table(file=NAMES[::-1], kind=LABELS[::-1], split=SPLIT[::-1])}, "l"),
    "labels in order": ({"d": npy(GREY), "l": table(kind=LABELS, split=SPLIT)}, "l"),
    "arrays of labels": (PICTURES | {"l": npz(files=NAMES[::-1], y=LABELS[::-1], split=SPLIT[::-1])}, "l"),
    "a vector of labels": ({"d": table(**PIXEL_COLUMNS, split=SPLIT), "l": npy(LABELS)}, "l"),
}


@pytest.mark.parametrize(("files", "labels"), SPLIT_DATA.values(), ids=SPLIT_DATA)
def test_a_split_column_selects_rows(files, labels, tmp_path):
    path, labels = write(tmp_path, files), labels and tmp_path / labels
    data = wl.load_images(path, labels=labels)
    np.testing.assert_array_equal(data.images, GREY[[0, 2]] / 255)
    assert data.labels.tolist() == [0, 1] and "the train split, 2 of 4 rows" in data.summary
    np.testing.assert_array_equal(wl.load_images(path, labels=labels, split="test").images[0], GREY[1] / 255)


def test_rows_of_another_split_need_no_labels(tmp_path):
    data = wl.load_images(write(tmp_path, {"d": table(y=[4, "", 5, "?"], **PIXEL_COLUMNS, split=SPLIT)}))
    assert data.labels.tolist() == [4, 5] and data.sources.tolist() == [0, 2]


def test_a_split_column_tells_files_of_one_name_apart(tmp_path):
    files = {f"d/{split}/0.png": picture(GREY[0]) for split in ("train", "test")}
    path = write(tmp_path, files | {"l": table(file=["0.png"] * 2, split=["train", "test"], y=[5, 6])})
    assert wl.load_images(path, labels=tmp_path / "l").labels.tolist() == [5]
    assert wl.load_images(path / "test", labels=tmp_path / "l").labels.tolist() == [6]


def test_split_columns_that_select_nothing(tmp_path):
    def load(**columns):
        return wl.load_images(write(tmp_path, {"d": table(y=LABELS, a=LABELS, **columns)}), shape=len(columns))

    assert len(load(split=["test"] * 4).images) == 4
    with pytest.raises(wl.InputError, match=r"splits \['holdout', 'test'\]; give `split=`"):
        load(split=["test", "holdout"] * 2)
    with pytest.raises(wl.InputError, match=r"'split' holds \['0', '1'\]"):
        load(split=[0, 1] * 2)
    assert load(usage=[0.5, 7] * 2, split=["train"] * 4).headings == ("a", "usage")


@pytest.mark.parametrize("heading", ["usage", "subset", "set"])
def test_an_ambiguous_heading_is_a_split_only_if_all_its_values_are(heading, tmp_path):
    def load(*cells):
        return wl.load_images(write(tmp_path, {"d": table(y=LABELS, **PIXEL_COLUMNS, **{heading: cells})}))

    assert len(load("car", "train", "bus", "train").images) == 4
    with pytest.raises(wl.InputError, match=r"\['dev'\] beside the names of splits"):
        load("train", "train", "test", "dev")


def test_a_flag_of_sound_rows_is_no_split(tmp_path):
    def load(*flags):
        return wl.load_images(write(tmp_path, {"d": table(y=LABELS, **PIXEL_COLUMNS, is_valid=flags)}))

    assert load(False, True, False, False).sources.tolist() == [0, 2, 3]
    with pytest.raises(wl.InputError, match=r"true in 3 of 4 rows.*remove it"):
        load(True, True, False, True)


@pytest.mark.parametrize("header", ["a,b,c,d,e,f,label\n", ""])
def test_a_table_may_be_mostly_words(header, tmp_path):
    rows = "".join(f"{i}.5,5.1,u,u,u,u,{label}\n" for i, label in enumerate(LABELS))
    path = write(tmp_path, {"d": (header + rows).encode()})
    data = wl.load_images(path, shape="2", label_column=None if header else "last")
    assert data.images.tolist() == [[i + 0.5, 5.1] for i in range(4)] and data.labels.tolist() == LABELS.tolist()


@either_table
def test_headings_that_end_in_the_word_id_are_no_features(container, tmp_path):
    names = ["valid", "lipid", "GRID", "sample_id", "PassengerId", "PatientID", "Site ID"]
    data = wl.load_images(write(tmp_path, {"d": container(**dict.fromkeys(names, LABELS), class_id=LABELS)}), shape=3)
    assert data.headings == ("valid", "lipid", "GRID") and data.labels.tolist() == LABELS.tolist()
    assert "class_id" in data.summary.split(";")[0]


@either_table
def test_a_second_table_is_read_by_the_first_ones_headings(container, tmp_path):
    first = wl.load_images(write(tmp_path, {"a": container(**COLUMNS, label=LABELS)}), shape=16)
    assert first.headings == tuple(COLUMNS)
    backwards = {name.lower(): COLUMNS[name] for name in reversed(COLUMNS)}
    data = second(write(tmp_path, {"b": container(more=[None, 1, 2, 3], label=LABELS, **backwards)}), first.headings)
    np.testing.assert_array_equal(data.images, FEATURES)
    assert data.labels.tolist() == LABELS.tolist() and "(more) left out" in data.summary
    swapped = {name: COLUMNS[name] for name in "ACBDEFGHIJKLMNOP"}
    np.testing.assert_array_equal(second(write(tmp_path, {"b": container(**swapped)}), first.headings).images, FEATURES)
    backwards["q"] = backwards.pop("c")
    with pytest.raises(wl.InputError, match=r"lacks the training columns \['C'\].*'q'"):
        second(write(tmp_path, {"b": container(**backwards)}), first.headings)


@pytest.mark.parametrize(
    ("names", "shape"), [([*COLUMNS, "quality"], 16), ([*range(16), 0], None)], ids=["named", "joined by pandas"]
)
def test_a_second_table_keeps_the_labels_that_only_their_values_show(names, shape, tmp_path):
    rows = [names, *np.column_stack([FEATURES, LABELS])]
    path = write(tmp_path, {"d": "\n".join(",".join(map(str, row)) for row in rows).encode()})
    data = second(path, wl.load_images(path, shape=shape).headings)
    np.testing.assert_array_equal(data.images, FEATURES)
    assert data.labels.tolist() == LABELS.tolist()


def test_data_without_a_header_has_no_headings(tmp_path):
    assert wl.load_images(write(tmp_path, {"d": table(**COLUMNS).partition(b"\n")[2]})).headings == ()
    assert wl.load_images(write(tmp_path, {"d": npy(GREY)})).headings == ()
