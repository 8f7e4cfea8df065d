"""The UCR archive's formats, and folders of WAV."""

import gzip
import sys
import wave

import numpy as np
import pytest
from scipy.io import wavfile

import widelimit as wl
from widelimit.data.load import Reading
from widelimit.data.second_set import FirstSet, load_like

from samples import saved, table, write

ARGUMENTS = dict.fromkeys(["limit", "shape", "layout", "resize", "label_column", "labels", "encoding"])
ARGUMENTS |= {"split": "train", "rescale": False}
SIGNALS = [[0.5, 1, 2, 3, 4, 5, 6, 7, 8], [9, 200]]
TSV = "1\t9\t200" + "\tNaN" * 7 + "\n-1\t0.5\t1\t2\t3\t4\t5\t6\t7\t8\n"


def ts(rows, labels="@classLabel true Up down"):
    return f"#About\n@problemName p\n@timeStamps false\n@univariate false\n{labels}\n@data\n{rows}\n".encode()


def arff(attributes, rows):
    return f"@relation r\n{attributes}\n@attribute target {{1,-1}}\n@data\n{rows}\n".encode()


def samples(count):
    return "\n".join(f"@attribute att{i + 1} numeric" for i in range(count))


def wav(values, rate=8000):
    return saved(lambda file: wavfile.write(file, rate, np.asarray(values)))


def load(tmp_path, files, **options):
    return wl.load_images(write(tmp_path, files), **options)


def like(first, path):
    return load_like(first, path, ARGUMENTS, None, lambda shape: None)


PADDED = {
    "Set_TRAIN.tsv": TSV.encode(),
    "Set_TRAIN.tsv.gz": gzip.compress(TSV.encode()),
    "d.ts": ts("9,200:1\n0.5,1,2,3,4,5,6,7,8:-1", "@classLabel true 1 -1"),
    "d.arff": arff(samples(9), "9,200" + ",?" * 7 + ",1\n0.5,1,2,3,4,5,6,7,8,-1"),
}


@pytest.mark.parametrize("name", PADDED)
def test_unequal_lengths_are_kept(name, tmp_path):
    data = load(tmp_path, {name: PADDED[name]})
    assert [signal.tolist() for signal in data.images] == [[signal] for signal in SIGNALS[::-1]]
    assert data.labels.tolist() == [1, -1] and data.summary.startswith("2 signals of 1x2 to 1x9, values 0.5 to 200")
    assert load(tmp_path, {name: PADDED[name]}, rescale=True).images[0].tolist() == [[0.045, 1]]
    for option in ({"shape": "1x9"}, {"resize": 4}):
        with pytest.raises(wl.InputError):
            load(tmp_path, {name: PADDED[name]}, **option)


@pytest.mark.parametrize(
    ("raw", "labels"),
    [
        (ts("1,2,3:4,5,6:Up\n7,?,9:1,1,1:down"), ["Up", "down"]),
        (ts("1,2,3:4,5,6:0.25\n7,?,9:1,1,1:3", "@targetLabel true"), [0.25, 3]),
        (ts("1,2,3:4,5,6\n7,?,9:1,1,1", "@classLabel false"), None),
        (arff(f"@attribute r relational\n{samples(3)}\n@end r", "'1,2,3\\n4,5,6',1\n'7,?,9\\n1,1,1',-1"), [1, -1]),
    ],
    ids=["classes", "targets", "no labels", "relational"],
)
def test_several_channels_with_a_gap(raw, labels, tmp_path):
    data = load(tmp_path, {"d.txt": raw})
    assert data.images.tolist() == [[[1, 2, 3], [4, 5, 6]], [[7, 8, 9], [1, 1, 1]]]
    assert (None if data.labels is None else data.labels.tolist()) == labels
    assert "1 missing value filled in" in data.summary


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"d.ts": ts("1,2,3:4,5:Up")}, r"line 7: its channels have the lengths \[2, 3\]"),
        ({"d.ts": ts("1,2,3:Up\n1,2,3:U")}, "line 8: 'U' is none of the classes"),
        ({"d.ts": ts("1,2,3:Up\n?,?,?:Up")}, "signal 2 .* without values"),
        ({"d.ts": ts("")}, "d.ts: "),
        ({"A_TEST.tsv": TSV.replace("200", "x").encode()}, "'x'|header"),
        ({"A_TEST.tsv": (TSV * 2 + "1\t2\t3").encode()}, "line 5 has 3 values"),
        ({"d/A_TEST.tsv": TSV.encode()}, "none of .* train split"),
        ({"d/A_TRAIN.tsv": b"", "d/B_TRAIN.tsv": b""}, "several sets"),
        ({"d/a/1.wav": wav([0.5] * 9), "d/b/2.wav": wav([[0.5, 0]] * 9)}, "b/2.wav has 2 channels, and a/1.wav has 1"),
        ({"d/a/1.wav": wav([0.5] * 90)[:-80]}, "a/1.wav: it is cut short"),
        ({"d/a/1.wav": wav(np.zeros(0))}, "a/1.wav: it has no samples"),
        ({"d/a/1.wav": b"no sound"}, "a/1.wav: it cannot be read"),
        ({"d/a/1.wav": wav([0.5] * 9), "d/a/2.mp3": b"ID3"}, "2.mp3.*save them as WAV"),
    ],
)
def test_nothing_is_misread_in_silence(files, message, tmp_path):
    with pytest.raises(wl.InputError, match=message):
        load(tmp_path, files)


def test_a_ts_file_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sktime.datasets", None)
    with pytest.raises(ImportError, match="'signals' extra"):
        load(tmp_path, {"d.ts": PADDED["d.ts"]})


@pytest.mark.parametrize(
    ("name", "length", "shape"), [("A_TEST", 16, (1, 16)), ("a", 15, (1, 15)), ("a", 16, (1, 4, 4))]
)
def test_a_square_tsv_is_signals_only_by_the_archives_name(name, length, shape, tmp_path):
    rows = "".join(f"{label}" + "\t0.5" * length + "\n" for label in (1, 2))
    assert load(tmp_path, {f"{name}.tsv": rows.encode()}).images.shape == (2, *shape)


def test_a_folder_of_the_archive_follows_the_split(tmp_path):
    files = {"Set/Set_TRAIN.tsv": TSV.encode(), "Set/Set_TEST.tsv": b"2\t1\t2\t3\n", "Set/SetDimension1_TEST.arff": b""}
    assert len(load(tmp_path, files).images) == 2
    assert load(tmp_path, files, split="test").images.tolist() == [[[1, 2, 3]]]


def test_a_second_set_may_have_other_lengths_but_not_other_channels(tmp_path):
    path = write(tmp_path, {"A_TEST.tsv": TSV.encode()})
    assert like(FirstSet((1, 50), (), 1.0, None, None), path).data.images[0].tolist() == [[9, 200]]
    with pytest.raises(wl.InputError, match="have 1 channel, and the first set's 3"):
        like(FirstSet((3, 50), (), 1.0, None, None), path)


def test_depths_of_sound_come_to_one_scale(tmp_path):
    def deep(file):
        with wave.open(file, "wb") as out:
            out.setparams((1, 3, 8000, 0, "NONE", ""))
            out.writeframes(b"\0\0\x40\0\0\x80")

    depths = [np.uint8([192, 0]), np.int16([2**14, -(2**15)]), np.int32([2**30, -(2**31)]), np.float32([0.5, -1])]
    files = {f"d/train/{'ab'[i % 2]}/{i}.WAV": raw for i, raw in enumerate([*map(wav, depths), saved(deep)])}
    data = load(tmp_path, files | {"d/test/a/0.wav": b"", "d/train/a/._0.wav": b""})
    assert data.images.tolist() == [[[0.5, -1]]] * 5 and data.labels.tolist() == list("aaabb")


def test_sounds_come_to_one_rate(tmp_path):
    def tone(rate):
        return np.sin(2 * np.pi * 100 * np.arange(rate // 10) / rate)

    path = write(tmp_path, {f"d/a/{i}.wav": wav(tone(rate), rate) for i, rate in enumerate([44100, 8000, 8000])})
    own = Reading(**ARGUMENTS).load(path)
    assert "8,000 Hz, to which 1 of them were resampled" in own.data.summary
    for loaded, rate in ((own, 8000), (like(FirstSet((1, 9), (), 1.0, None, None, rate=4000), path), 4000)):
        assert loaded.rate == rate
        np.testing.assert_allclose(loaded.data.images[:, 0, 20:-20], [tone(rate)[20:-20]] * 3, atol=0.01)


def test_sounds_are_matched_to_labels_by_name(tmp_path):
    files = {"d/x.wav": wav([0.5] * 3), "d/y.wav": wav([0.5] * 4), "l": table(file=["y.wav", "x.wav"], kind=[5, 6])}
    assert load(tmp_path, files, labels=tmp_path / "l").labels.tolist() == [6, 5]
