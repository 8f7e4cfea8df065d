import numpy as np
import pytest

import widelimit as wl

PLAIN = "label,p0,p1,p2,p3\nchat é,0.5,1,0,0.25\n=1+1,0,0.125,1,1\n"
IMAGES, LABELS = np.array([[0.5, 1, 0, 0.25], [0, 0.125, 1, 1]]).reshape(2, 1, 2, 2), ["chat é", "=1+1"]
SEMICOLONS = PLAIN.replace(",", ";").replace(".", ",")


def load(tmp_path, raw, **options):
    (tmp_path / "d.csv").write_bytes(raw if isinstance(raw, bytes) else raw.encode())
    return wl.load_images(tmp_path / "d.csv", **options)


VARIANTS = {
    "plain": PLAIN,
    "bom": PLAIN.encode("utf-8-sig"),
    "utf-16 tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "windows": PLAIN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": PLAIN.replace("\n", "\r"),
    "decimal commas": SEMICOLONS,
    "sep line": "sep=;\n" + SEMICOLONS,
    "quoted decimal commas": 'label,p0,p1,p2,p3\nchat é,"0,5",1,0,"0,25"\n=1+1,0,"0,125",1,1\n',
    "all quoted": "\n".join(",".join(f'"{cell}"' for cell in row.split(",")) for row in PLAIN.splitlines()),
    "title and empty rows": "My images 2026,,,,\n,,,,\n\n" + PLAIN.replace("\n", "\n\n") + ",,,,\nExported today\n",
    "spaces": PLAIN.replace(",", " , ").replace("label", "LABEL"),
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "sorted headings": "label,p10,p11,p8,p9\nchat é,0,0.25,0.5,1\n=1+1,1,1,0,0.125",
    "a column of notes": "label,p0,p1,p2,p3,note\nchat é,0.5,1,0,0.25,checked\n=1+1,0,0.125,1,1,",
    "no header": PLAIN.partition("\n")[2],
    "pandas": ",0,1,2,3,label\n0,0.5,1,0,0.25,chat é\n1,0,0.125,1,1,=1+1",
}


@pytest.mark.parametrize("raw", VARIANTS.values(), ids=VARIANTS)
def test_ordinary_variants(raw, tmp_path):
    data = load(tmp_path, raw)
    np.testing.assert_array_equal(data.images, IMAGES)
    assert data.labels.tolist() == LABELS


@pytest.mark.parametrize(
    ("text", "options", "labels"),
    [
        ("0,255,51,0\n0,0,0,102\n", {}, None),
        ("0 255 51 0\n0 0 0 102\n", {}, None),
        ("0,1,2,3\n0,255,51,0\n0,0,0,102\n", {}, None),
        ("7,0,255,51,0\n2,0,0,0,102\n", {}, [7, 2]),
        ("0,255,51,0,7\n0,0,0,102,2\n", {}, [7, 2]),
        ("id,a,b,c,d,sort\n1,0,255,51,0,007\n2,0,0,0,102,7\n", {"label_column": "Sort"}, ["007", "7"]),
    ],
)
def test_whole_numbers_are_bytes(text, options, labels, tmp_path):
    data = load(tmp_path, text, **options)
    np.testing.assert_allclose(data.images.reshape(2, 4), [[0, 1, 0.2, 0], [0, 0, 0, 0.4]])
    assert (None if data.labels is None else data.labels.tolist()) == labels


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,5,5,5,2\n2,5,5,5,1\n", "--label-column"),
        ("1,2,3\n4,5,6\n", "--shape"),
        (PLAIN.replace("0.125", "n/a"), "line 3, column 3.*'n/a'"),
        (PLAIN.replace("0.125", ""), "line 3, column 3"),
        (PLAIN.replace("0.125", "nan"), "line 3, column 3"),
        (PLAIN + "a,1,2\n", "line 4 has 3 values"),
        (PLAIN + "a,1\n", "line 4 has 2 values"),
        (PLAIN.replace("chat é", ""), "line 2.*label"),
        (PLAIN + "Total,1,1,1,1\n", "totals"),
        ("1.234;500;2.000;7\n", "thousands"),
        ("label,a,b,c,d\n1,0,0,0,0\n#N/A,0,0,0,0\n", "line 3: its label is missing"),
        ("", "empty"),
    ],
)
def test_nothing_is_misread_in_silence(text, message, tmp_path):
    with pytest.raises(wl.InputError, match=message):
        load(tmp_path, text)
