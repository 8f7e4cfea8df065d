"""What is not read is refused by name, or counted in the summary."""

import bz2
import gzip
import io
import json
import tarfile

import numpy as np
import pyarrow.feather
import pytest
import scipy.io
from sklearn.datasets import dump_svmlight_file

import widelimit as wl

from samples import GREY, LABELS, cifar_binary, csv, folder, hdf5, hugging_face, idx, npz, picture, saved, write

VALUES = np.random.default_rng(0).normal(size=(6, 24)).round(2)
ROWS = [",".join(map(str, row)) for row in VALUES]
LABELLED = "".join(f"{row},{index % 2}\n" for index, row in enumerate(ROWS))


def tar(file):
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("empty.csv"), io.BytesIO())


FORMATS = {
    "d.flac": (b"fLaC\0" + bytes(99), "save it as WAV"),
    "d.svm": (saved(lambda file: dump_svmlight_file(VALUES, [0, 1] * 3, file)), "LIBSVM"),
    "d.mtx": (saved(lambda file: scipy.io.mmwrite(file, VALUES)), "Matrix Market"),
    "d.json": (json.dumps(VALUES.tolist()).encode(), "JSON"),
    "d.jsonl": ("\n".join(json.dumps({"x": row}) for row in VALUES.tolist()).encode(), "JSON"),
    "octave.mat": (b"# name: x\n# type: matrix\n# rows: 1\n# columns: 4\n 1 2 3 4\n", "Octave"),
    "d.ply": (b"ply\nformat ascii 1.0\nend_header\n1 2 3 4\n5 6 7 8\n", "PLY"),
    "d.feather": (saved(lambda file: pyarrow.feather.write_feather(pyarrow.table({"a": [1]}), file)), "Feather"),
    "d.parquet": (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "git lfs pull"),
    "d.dcm": (bytes(128) + b"DICM" + bytes(99), "DICOM"),
    "d.tar.gz": (saved(tar), "unpack"),
    "d.csv.bz2": (bz2.compress(csv(GREY)), "unpack"),
    "d.h5.gz": (gzip.compress(hdf5({"x": GREY})), "gzip.*unpack"),
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_that_is_not_read_is_named(name, tmp_path):
    raw, message = FORMATS[name]
    for options in ({}, {"shape": "1x23"}):
        with pytest.raises(wl.InputError, match=f"{name}: it is .*{message}") as error:
            wl.load_images(write(tmp_path, {name: raw}), **options)
        assert "damaged" not in str(error.value)


def test_a_label_that_completes_a_square_is_no_pixel(tmp_path):
    path = write(tmp_path, {"d.csv": LABELLED.encode()})
    with pytest.raises(wl.InputError, match="label_column='last', shape='1x24'"):
        wl.load_images(path)
    assert wl.load_images(path, label_column="none").images.shape == (6, 1, 5, 5)


def test_a_measurement_at_one_end_is_not_guessed_to_be_the_classes(tmp_path):
    rows = "".join(f"{age},0.5,1.5,2.5,3.5\n" for age in range(20, 80))
    with pytest.raises(wl.InputError, match="which holds the labels is unclear"):
        wl.load_images(write(tmp_path, {"d.csv": rows.encode()}))


@pytest.mark.parametrize(
    "place", ["0/@eaDir/0.png", "@eaDir/0", "#recycle", "$RECYCLE.BIN", "0/.@__thumb", "0/Thumbs", "@Recently-Snapshot"]
)
def test_what_servers_keep_is_skipped_and_counted(place, tmp_path):
    files = {f"d/{label}/{index}.png": picture(GREY[index]) for index, label in enumerate(LABELS)}
    data = wl.load_images(write(tmp_path, files | {f"d/{place}/THUMB_{size}.jpg": picture(GREY[0]) for size in "SM"}))
    np.testing.assert_array_equal(data.images, GREY / 255)
    assert "2 pictures in [" in data.summary


def test_classes_may_be_named_like_those_folders(tmp_path):
    names = ["#", "$", "@", "thumbs"]
    path = write(tmp_path, {f"d/{name}/1.png": picture(GREY[0]) for name in names})
    assert wl.load_images(path).labels.tolist() == names


PREVIEW = {"d/preview.png": picture(GREY[0])}


@pytest.mark.parametrize(
    "files",
    [
        {"d/data/train-00000-of-00001.parquet": hugging_face(GREY, label=LABELS)},
        {"d/train.parquet": hugging_face(GREY, label=LABELS)},
        {"d/set/train/0000.parquet": hugging_face(GREY, label=LABELS), "d/set/test/0000.parquet": hugging_face(GREY)},
        {"d/data/train-images-idx3-ubyte": idx(GREY[:, 0]), "d/data/train-labels-idx1-ubyte": idx(LABELS)},
        {f"d/pets{name[1:]}": raw for name, raw in folder(GREY, "png", picture).items()},
    ],
    ids=lambda files: next(iter(files)),
)
def test_a_preview_does_not_hide_the_data(files, tmp_path):
    data = wl.load_images(write(tmp_path, PREVIEW | files))
    np.testing.assert_array_equal(data.images, GREY / 255)
    assert data.labels.astype(int).tolist() == LABELS.tolist()


SHARD = hugging_face(GREY, label=LABELS)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({f"d/train-0000{i}-of-00003.parquet": SHARD for i in (0, 2)}, r"shards \[0, 2\] of 3"),
        ({"d/train-00000-of-00002.parquet": SHARD}, r"shards \[0\] of 2"),
        ({f"d/train-00000-of-00001-{mark}.parquet": SHARD for mark in "ab"}, r"shards \[0, 0\] of 1"),
        ({f"d/{name}/train-00000-of-00001.parquet": SHARD for name in "ab"}, "several sets"),
        ({f"d/{name}/data_batch_1.bin": cifar_binary() for name in "ab"}, "several sets"),
        (PREVIEW | {"d/data/test-00000-of-00001.parquet": SHARD}, "train split"),
        (PREVIEW | {"d/all.npz": npz(x=GREY)}, "all.npz.*name the file"),
        (PREVIEW | {"d/data/train-00000-of-00001.parquet": FORMATS["d.parquet"][0]}, "git lfs pull"),
        ({"d.h5": hdf5({f"subject{i}/images": GREY for i in (1, 2, 3)})}, "subject1/images.*subject3/images"),
        ({"d.npz": npz(x_train=GREY, X_train=GREY[:2])}, "x_train.*X_train"),
    ],
)
def test_a_part_is_never_taken_for_the_whole(files, message, tmp_path):
    with pytest.raises(wl.InputError, match=message):
        wl.load_images(write(tmp_path, files))


def test_the_summary_names_what_was_left_out(tmp_path):
    assert "['x2'] left out" in wl.load_images(write(tmp_path, {"d.npz": npz(x=GREY, y=LABELS, x2=GREY)})).summary
    batches = {f"d/data_batch_{number}.bin": cifar_binary() for number in (1, 3)}
    assert "['data_batch_1.bin', 'data_batch_3.bin']" in wl.load_images(write(tmp_path, batches)).summary
