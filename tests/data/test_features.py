"""Tables of named columns, as a spreadsheet, a data frame or Weka saves them."""

import numpy as np
import pandas as pd
import pytest

import widelimit as wl
from widelimit.data.second_set import FirstSet, load_like

from samples import npy, parquet, table, write

COLUMNS = {
    "id": [1, 2, 3, 4],
    "name": ["Ann", "Bo", "Cy", "Di"],
    "mass": [3750.5, None, 200.0, 41.25],
    "île": ["Dream land", "Biscoé", None, "Biscoé"],
    "ringed": [True, False, False, True],
    "label": ["a", "b", "a", "b"],
}
CSV = pd.DataFrame(COLUMNS).to_csv()
ARFF = """% birds
@relation birds
@attribute id integer
@attribute mass numeric
@attribute île {'Dream land', Biscoé}
@attribute 'kind of' {a, b}
@data
1,3750.5,'Dream land',a
% a remark
2, ? , Biscoé,b
3,200,?,a
4,41.25,Biscoé,b
"""
ARGUMENTS = dict.fromkeys(["limit", "shape", "layout", "resize", "label_column", "labels", "encoding"])


def file(tmp_path, raw):
    return write(tmp_path, {"d.txt": raw if isinstance(raw, bytes) else raw.encode()})


def load(tmp_path, raw, **options):
    return wl.load_images(file(tmp_path, raw), **options)


def second(tmp_path, raw, headings, text_columns=(), divisor=None):
    first = FirstSet((len(headings),), headings, 1.0, divisor, None, text_columns)
    arguments = ARGUMENTS | {"split": "test", "rescale": False}
    return load_like(first, file(tmp_path, raw), arguments, None, lambda shape: None).data


def cells(column):
    return [None if pd.isna(cell) else cell for cell in column]


FORMS = {
    "pandas": CSV,
    "a German spreadsheet": "Vögel;;;\n\n" + CSV.replace(",", ";").replace(".", ",").replace("True", "TRUE"),
    "R": pd.DataFrame(COLUMNS).to_csv(sep="\t", na_rep="NA", quoting=2, index=False),
    "question marks": pd.DataFrame(COLUMNS).to_csv(na_rep="?"),
    "parquet": parquet(**COLUMNS),
    "arff": ARFF,
    "arff in UTF-16": ARFF.encode("utf-16"),
}


@pytest.mark.parametrize("form", FORMS)
def test_categories_and_gaps_are_kept(form, tmp_path):
    data = load(tmp_path, FORMS[form])
    names = ["mass", "île"] + ["ringed"] * ("arff" not in form)
    assert {name: cells(column) for name, column in data.images.items()} == {name: COLUMNS[name] for name in names}
    assert data.headings == tuple(names) and data.labels.tolist() == COLUMNS["label"]
    assert data.summary.startswith(f"4 rows of {len(names)} columns")
    assert "(id) left out" in data.summary and "categories or dates in ['île']; 2 missing cells" in data.summary


@pytest.mark.parametrize("container", [table, parquet])
@pytest.mark.parametrize("stem", ["V", "feature_"])
@pytest.mark.parametrize("shape", [None, 16])
def test_named_numbers_are_no_picture_and_keep_their_units(container, stem, shape, tmp_path):
    values = np.arange(64).reshape(4, 16)
    raw = container(**{f"{stem}{i}": values[:, i] for i in range(16)}, target=[0, 1, 0, 1])
    np.testing.assert_array_equal(load(tmp_path, raw, shape=shape).images, values)
    np.testing.assert_array_equal(load(tmp_path, raw, shape="4x4").images, values.reshape(4, 1, 4, 4) / 255)


@pytest.mark.parametrize("names", ["pixel0 pixel1 pixel2 pixel3", "1x1 1x2 2x1 2x2", "pixel_0_0 pixel_0_1 px2 px3"])
def test_numbered_pixels_are_a_picture(names, tmp_path):
    data = load(tmp_path, table(label=[0, 1], **{name: [0, 255] for name in names.split()}))
    assert data.images.shape == (2, 1, 2, 2) and data.images.max() == 1


@pytest.mark.parametrize("header", ["cap,odor,edible\n", ""])
def test_a_table_may_have_no_numbers(header, tmp_path):
    rows = [["flat", "none", "yes"], ["bell", "foul", "no"]] * 3
    data = load(tmp_path, header + "\n".join(map(",".join, rows)), label_column="last")
    assert data.images.to_numpy().tolist() == [row[:2] for row in rows]
    assert second(tmp_path, "bell,sweet\n" * 2, data.headings, data.headings).images.shape == (2, 2)


def test_a_spreadsheets_formats_are_numbers(tmp_path):
    raw = table(price=["$1.50", "$20.00", "$3.25"], share=["5%", "-", "12.5%"], on=["TRUE", "", "false"], y=[1, 2, 1])
    columns = [cells(column) for _, column in load(tmp_path, raw).images.items()]
    assert columns == [[1.5, 20, 3.25], [5, None, 12.5], [True, None, False]]


def test_codes_may_mix_numbers_and_words(tmp_path):
    doors = ["2", "3", "5more"] * 3
    assert load(tmp_path, table(doors=doors, y=range(9))).images["doors"].tolist() == doors


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1.5,u,0\n2.5,u,1\n<0.1,v,0\n", r"line 4, column 1: expected a number, got '<0.1'"),
        ("1.5,u,0\ninf,u,1\n", r"line 3, column 1: expected a number, got 'inf'"),
        ('"$1,200",u,0\n"$900",u,1\n', "line 2, column 1.*ambiguous"),
        ('"1,200.50",u,0\n"2,900.00",u,1\n', "line 2, column 1.*thousands separator"),
        ("1,u,0\n(2.5),u,1\n(3),u,1\n", "line 3, column 1.*plain minus"),
        ("1.5,u,0\n2.5,u,1\n3.5,v\n", "line 4 has 2 values"),
        ("1.5,u,0\n2.5,u,1\n3,5,v,1\n", "line 4 has 4 values"),
        ("1.5,u,0\n2.5,u,1\n4,Total,1\n", "totals"),
    ],
)
def test_nothing_is_misread_in_silence(rows, message, tmp_path):
    with pytest.raises(wl.InputError, match=message):
        load(tmp_path, "size,kind,label\n" + rows)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("41.25", "41,25", "line 12 has more values"),
        (",?,a", "", "fewer values"),
        ("4,41.25,Biscoé,b", "{0 4}", "sparse"),
        ("id integer", "id string", "string attributes"),
    ],
)
def test_arff_that_is_not_read(old, new, message, tmp_path):
    with pytest.raises(wl.InputError, match=message):
        load(tmp_path, ARFF.replace(old, new).replace("41,25,Biscoé,b", "41.25,Biscoé,b,7"))


def test_arff_may_quote_only_its_later_rows(tmp_path):
    raw = "@relation r\n@attribute a {x,'u, v'}\n@attribute c {p,q}\n@data\nx,p\n'u, v',q\nx,q\n"
    assert load(tmp_path, raw).images["a"].tolist() == ["x", "u, v", "x"]


def test_an_unclear_label_is_asked_for(tmp_path):
    raw = table(survived=[0, 1, 1, 0], **{"class": ["First", "Third"] * 2}, fare=[7.5, 8, 9, 70])
    with pytest.raises(wl.InputError, match=r"`label_column=` as one of 'survived' \(2 values\), 'class'.*'fare'"):
        load(tmp_path, raw)
    assert load(tmp_path, raw, label_column="survived").headings == ("class", "fare")
    assert load(tmp_path, raw, label_column="none").labels is None


def test_the_only_words_are_the_labels_if_they_come_last(tmp_path):
    raw = table(length=[1.5, 2, 3, 4], species=["u", "v"] * 2)
    assert load(tmp_path, raw).labels.tolist() == second(tmp_path, raw, ["length"]).labels.tolist() == ["u", "v"] * 2


@pytest.mark.parametrize("container", [table, parquet])
def test_rows_without_a_label_are_left_out(container, tmp_path):
    data = load(tmp_path, container(size=[1, 2, 3], target=[0.5, np.nan, 1.5]))
    assert data.images.tolist() == [[1], [3]] and data.labels.tolist() == [0.5, 1.5]


@pytest.mark.parametrize("container", [table, parquet])
def test_several_targets(container, tmp_path):
    raw = container(size=[1, 2, 3], a=[0.5, 1, 2], b=[7, 8, 9], u=[1, 0, 1], v=[0, 1, 0], word=["x", "x", "y"])
    data = load(tmp_path, raw, label_column="b,a", limit=2)
    assert data.labels.tolist() == [[7, 0.5], [8, 1]] and "2 targets" in data.summary
    assert load(tmp_path, raw, label_column="u,v").labels.tolist() == ["u", "v", "u"]
    with pytest.raises(wl.InputError, match="'word' holds something else"):
        load(tmp_path, raw, label_column="a,word")


def test_several_targets_in_a_file_of_their_own(tmp_path):
    path = write(tmp_path, {"d": npy(np.ones((2, 3))), "t": table(a=[0.5, 1], b=[7, 8]), "n": npy([[0.5, 7], [1, 8]])})
    for name in "tn":
        assert wl.load_images(path, labels=tmp_path / name, label_column="1,2").labels.tolist() == [[0.5, 7], [1, 8]]


def test_a_second_table_is_read_as_the_first_was(tmp_path):
    raw = table(Y=["", ""], more=[1, 2], zone=["01", "3"], name=["new", ""])
    data = second(tmp_path, raw, ["zone", "name", "y"], ["zone", "name"])
    assert [cells(column) for _, column in data.images.items()] == [["01", "3"], ["new", None], [None, None]]
    with pytest.raises(wl.InputError, match=r"line 2, column 4 \(name\): expected a number.*'new'"):
        second(tmp_path, raw, ["zone", "name"], ["zone"])


@pytest.mark.parametrize("raw", [b"a,b,c,d\n51,0,0,102\n", b"51,0,0,102\n", npy(np.array([[51, 0, 0, 102]]))])
@pytest.mark.parametrize("divisor", [None, 255])
def test_a_second_set_takes_the_first_tables_units(raw, divisor, tmp_path):
    images = second(tmp_path, raw, list("abcd"), divisor=divisor).images
    np.testing.assert_allclose(images * (divisor or 1), [[51, 0, 0, 102]])


def test_rescaling_leaves_categories_alone(tmp_path):
    images = load(tmp_path, CSV, rescale=True).images
    assert images["mass"].max() == 1 and cells(images["île"]) == COLUMNS["île"]
