import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import widelimit as wl
from widelimit.data.csv_text import cell_of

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
        ("id,p0,p1,p2,p3,sort\n1,0,255,51,0,007\n2,0,0,0,102,7\n", {"label_column": "Sort"}, ["007", "7"]),
    ],
)
def test_whole_numbers_are_bytes(text, options, labels, tmp_path):
    data = load(tmp_path, text, **options)
    np.testing.assert_allclose(data.images.reshape(2, 4), [[0, 1, 0.2, 0], [0, 0, 0, 0.4]])
    assert (None if data.labels is None else data.labels.tolist()) == labels


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,5,5,5,2\n2,5,5,5,1\n", "label_column="),
        ("1,2,3\n4,5,6\n", "shape="),
        (PLAIN.replace("0.125", "n/a"), "line 3, column 3.*'n/a'"),
        (PLAIN.replace("0.125", ""), "line 3, column 3"),
        (PLAIN.replace("0.125", "nan"), "line 3, column 3"),
        (PLAIN + "a,1,2\n", "line 4 has 3 values"),
        (PLAIN + "a,1\n", "line 4 has 2 values"),
        (PLAIN.replace("chat é", ""), "line 2.*label"),
        (PLAIN + "Total,1,1,1,1\n", "totals"),
        ("1.234;500;2.000;7\n", "thousands"),
        ("label,p0,p1,p2,p3\n1,0,0,0,0\n#N/A,0,0,0,0\n", "line 3: its label is missing"),
        ("", "empty"),
        ('label,a,b,c,d,e\n1,0,0,0,0,"1,327.8"\n', "line 2, column 6.*1,327.8"),
        *[
            (
                "label,a,b,c,d\n" + "1,10,20,30,40\n" * rows + '1,10,"1,200",30,40\n',
                f"line {rows + 2}, column 3.*ambiguous",
            )
            for rows in (0, 20)
        ],
        ("label;a;b;c;d\n" + "1;10;20;30;40\n" * 20 + "1;10;1.200;30;40\n", "line 22, column 3.*thousands"),
        ("label;a;b;c;d\n" + "1;10;200;30;40\n" * 20 + "1;10;1,200;30;40\n", "line 22, column 3.*thousands"),
        ("label,a,b,c,d\n" + "1,0.5,2,3,4\n" * 20 + '1,10,"1,200",30,40\n', "line 22, column 3.*thousands"),
        ("label,a,b,c,d\n秋,1,2,3,4\n食,5,6,7,8\n".encode("shift_jis"), "encoding="),
    ],
)
def test_nothing_is_misread_in_silence(text, message, tmp_path):
    with pytest.raises(wl.InputError, match=message):
        load(tmp_path, text)


@pytest.mark.parametrize("text", ["1.250,2.500,3,4.125", "1,250;2,500;3;4,125", '"1,250","2,5",3,"4,125"'])
def test_three_decimals_are_decimals_where_nothing_says_otherwise(text, tmp_path):
    assert load(tmp_path, text).images.ravel().tolist() == [1.25, 2.5, 3, 4.125]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "label", ["two\nlines", "two\r\n\r\nparagraphs", "a,b;c\td", 'say "1,2,3,4"\n5,6,7,8,9', '5" disk']
)
def test_a_quoted_label_is_kept_whole(label, separator, tmp_path):
    rows = [["label", "p0", "p1", "p2", "p3"], [label, 0, 255, 51, 0], ["plain", 0, 0, 0, 102], [label, 0, 0, 0, 0]]
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
    data = load(tmp_path, text.getvalue())
    assert data.labels.tolist() == [label, "plain", label]
    np.testing.assert_allclose(data.images.reshape(3, 4), [[0, 1, 0.2, 0], [0, 0, 0, 0.4], [0, 0, 0, 0]])


@pytest.mark.parametrize("labels", [["café", "→"], ["秋", "é"], ["😀", "кот"]])
@pytest.mark.parametrize("rows", [1, 200])
def test_utf_8_is_never_taken_for_windows_1252(labels, rows, tmp_path):
    data = load(tmp_path, "label,a,b,c,d\n" + "".join(f"{label},1,2,3,4\n" for label in labels) * rows)
    assert data.labels.tolist() == labels * rows


def test_an_encoding_can_be_named(tmp_path):
    text = "label,a,b,c,d\n{},1,2,3,4\n{},5,6,7,8\n"
    assert load(tmp_path, text.format(*"秋食").encode("shift_jis"), encoding="sjis").labels.tolist() == ["秋", "食"]
    assert "Windows-1252" in load(tmp_path, text.format("кот", "пёс").encode("cp1251")).summary
    for encoding in ("klingon", "zip", "ascii"):
        with pytest.raises(wl.InputError, match="encoding"):
            load(tmp_path, text.format(*"秋食"), encoding=encoding)


@pytest.mark.parametrize("end", ["first", "last"])
def test_the_advice_for_labelled_signals_reads_them_rightly(end, tmp_path):
    signals, labels = np.random.default_rng(0).normal(size=(6, 150)), np.array([1, 2] * 3)
    np.savetxt(tmp_path / "d.tsv", np.column_stack([labels, signals][:: 1 if end == "first" else -1]), delimiter="\t")
    with pytest.raises(wl.InputError, match=f"label_column='{end}', shape='1x150'`$"):
        wl.load_images(tmp_path / "d.tsv")
    data = wl.load_images(tmp_path / "d.tsv", label_column=end, shape="1x150")
    np.testing.assert_array_equal(data.images, signals[:, None])
    np.testing.assert_array_equal(data.labels, labels)


@given(st.lists(st.text('ab ,"', max_size=4), min_size=2, max_size=5), st.integers(0, 5))
def test_one_cell_of_a_row(cells, column):
    text = io.StringIO()
    csv.writer(text).writerow(cells)
    assert cell_of((1, text.getvalue()), ",", column) == [*cells, *6 * [""]][column].strip()
