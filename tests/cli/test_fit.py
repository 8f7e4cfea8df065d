"""`fit` and `predict` on folders and tables, as users have them."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import widelimit as wl
from widelimit.gp.cross_validation import bases_of_folds
from widelimit.gp.folds import split_into_folds

from commands import run
from networks import FIXTURES

NAMES = np.array(["=zero", "[one]", "$two$"])


def write_folder(folder, x, y, size=lambda index: (8, 8), mode="L"):
    for index, (image, label) in enumerate(zip(x, y)):
        Path(folder, str(label)).mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray((255 * image[0]).astype(np.uint8)).resize(size(index), Image.Resampling.BILINEAR)
        picture.convert(mode).save(Path(folder, str(label), f"{index}.png"))


@pytest.fixture(scope="module")
def three(digits):
    x, y = digits
    return x[y < 3], NAMES[y[y < 3]]


@pytest.fixture(scope="module")
def kept(three, tmp_path_factory):
    """A model of pictures in mixed sizes, whose training folder is gone."""
    folder = tmp_path_factory.mktemp("kept")
    write_folder(folder / "pictures", three[0][:60], three[1][:60], lambda index: (9 + index % 3, 10))
    result = run(f"fit {folder}/pictures -o {folder}/model --seconds 4 --json")
    shutil.rmtree(folder / "pictures")
    assert [each.name for each in folder.iterdir()] == ["model"]
    return folder / "model", result


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_a_folder_is_fitted_and_another_is_scored(kept, three):
    model, fitted = kept
    assert (fitted["task"], fitted["images"], fitted["classes"]) == ("classification", 60, sorted(NAMES))
    assert fitted["accuracy"] > 0.9 and fitted["standard_error"] > 0
    labels = three[1][60:120].copy()
    labels[0] = NAMES[labels[0] != NAMES][0]
    write_folder("test", three[0][60:120], labels, lambda index: (30, 20 + index))
    result = run(f"predict {model} test -o out.csv --plot confusion.pdf --mistakes sheet.png --json")
    truth = [name.partition("/")[0] for name in result["images"]]
    assert 0.9 < result["accuracy"] == np.mean(np.equal(truth, result["predictions"])) < 1
    assert np.trace(result["confusion"]) == round(60 * result["accuracy"])
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert {row["prediction"] for row in rows} == {"'=zero", "[one]", "$two$"}
    assert [float(row["probability"]) for row in rows] == result["probabilities"]
    assert Path("confusion.pdf").exists() and Image.open("sheet.png").width > 500
    assert run(f"predict {model} test").count("[one]") > 20


def test_another_colour_mode_and_a_single_picture(kept, three):
    write_folder("grey", three[0][60:70], three[1][60:70])
    write_folder("colour", three[0][60:70], three[1][60:70], mode="RGB")
    grey, coloured = (run(f"predict {kept[0]} {folder} --json") for folder in ("grey", "colour"))
    assert coloured["probabilities"] == pytest.approx(grey["probabilities"], abs=1e-3)
    single = run(f"predict {kept[0]} grey/{grey['images'][0]} --json")
    assert (single["predictions"], single["accuracy"]) == (grey["predictions"][:1], None)


def test_what_does_not_suit_the_model(kept):
    np.save("signals.npy", np.ones((3, 1, 30)))
    assert "1x30 (channels first), and the training ones were 1x10x10" in run(f"predict {kept[0]} signals.npy", code=1)
    assert "-o names the file" in run("fit signals.npy -o a.npz --model b.npz", code=1)
    assert "not an estimator" in run("predict signals.npy signals.npy", code=1)
    assert "name the model's file first" in run(f"predict . {kept[0]}", code=1)


@pytest.mark.slow
def test_a_regression_from_a_table_with_an_offset(digits):
    x = digits[0][:200]
    y = 50 + x[:, 0, :4].sum((1, 2)) - x[:, 0, :, :3].sum((1, 2)) ** 2 / 10
    table = np.column_stack([(16 * x).reshape(200, -1), y])
    for name, rows in {"train": table[:150], "test": table[150:]}.items():
        np.savetxt(f"{name}.csv", rows, fmt="%g", delimiter=",")
    said = run("fit train.csv -o model.npz --seconds 3 --label-column last")
    assert "Taken as a regression" in said and "different numbers from" in said and "classes" not in said
    result = run("predict model.npz test.csv --plot intervals.png --json")
    assert result["rmse"] == pytest.approx(np.sqrt(np.mean((result["predictions"] - y[150:]) ** 2)), rel=1e-2)
    assert result["rmse"] < y.std() / 5 and result["coverage"] > 0.8 and Path("intervals.png").exists()
    assert np.all(np.less(result["lower"], result["predictions"]) & np.less(result["predictions"], result["upper"]))


def write_table(name, **columns):
    np.savetxt(name, np.column_stack([*columns.values()]), "%.9g", ",", header=",".join(columns), comments="")


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["", "--rescale"])
@pytest.mark.parametrize("fraction", [0, 0.5])
def test_a_row_is_predicted_alike_in_any_table(flag, fraction):
    """Whatever the other rows make of the table's depth and peak, and wherever its columns stand."""
    age, dose = np.random.default_rng(0).integers(0, 300, (2, 40))
    write_table("train.csv", age=age + fraction, dose=dose, target=50.5 + 2 * (age + fraction) - dose)
    run(f"fit train.csv -o model --shape 2 --seconds 1 {flag}")
    write_table("bytes.csv", age=[100, 3], dose=[20, 4])
    write_table("words.csv", dose=[20, 290], age=[100, 7])
    write_table("fractions.csv", age=[100, 0.5], dose=[20, 4])
    for name in ("bytes", "words", "fractions"):
        assert run(f"predict model {name}.csv --json")["predictions"][0] == pytest.approx(230.5, abs=0.1)
    np.save("floats.npy", [[100.0, 20.0], [250.0, 30.0]])
    assert run("predict model floats.npy --json")["predictions"][0] == pytest.approx(230.5, abs=0.1)
    write_table("renamed.csv", age=[100], weight=[20])
    assert "lacks the training columns ['dose']" in run("predict model renamed.csv", code=1)


def test_whole_numbers_keep_the_scale_that_python_fitted():
    x = np.random.default_rng(0).integers(0, 200, (40, 2))
    wl.AutoGP(seconds=1).fit(x, 0.5 + x.sum(1)).save("model")
    write_table("new.csv", age=[100], dose=[20])
    assert run("predict model new.csv --json")["predictions"] == pytest.approx([120.5], abs=0.1)


def test_classify_matches_columns_by_their_headings():
    a, b = np.random.default_rng(0).normal(size=(2, 60))
    write_table("train.csv", a=a[:40], b=b[:40], label=a[:40] > b[:40])
    write_table("test.csv", label=a[40:] > b[40:], b=b[40:], a=a[40:])
    wl.Network(wl.Dense()).save("linear.toml")
    assert run("classify linear.toml train.csv test.csv --shape 2 --json")["accuracy"] >= 0.9


@pytest.mark.parametrize(("in_training", "in_test"), [(0, 0.5), (0.5, 0), (300, 0), (0, 300)])
def test_two_tables_of_features_are_read_in_the_same_units(in_training, in_test):
    """Their last rows are the same, and a first row has a fraction or a larger number."""
    write_table("train.csv", age=[in_training, 200, 3], dose=[1, 100, 2])
    write_table("test.csv", age=[in_test, 3], dose=[1, 2])
    wl.Network(wl.Dense()).save("linear.toml")
    run("kernel linear.toml train.csv --shape 2 -o own.npy")
    assert "--rescale" not in run("kernel linear.toml train.csv test.csv --shape 2 -o cross.npy")
    np.testing.assert_allclose(np.load("cross.npy")[:, -1], np.load("own.npy")[:, -1])


def test_a_figure_does_not_replace_a_picture_and_one_class_raises_no_alarm(kept, three):
    write_folder("test", three[0][60:70], ["[one]"] * 10)
    assert "also an input" in run(f"predict {kept[0]} test --mistakes test/[one]/0.png", code=1)
    assert "commonest" not in run(f"predict {kept[0]} test")


def test_the_task_can_be_overruled_and_a_model_named(digits):
    np.savez("digits.npz", x=digits[0][:100], y=digits[1][:100])
    result = run("fit digits.npz -o m --model digits --readout matern:2 --task regression --invariance flip --json")
    assert result["task"] == "regression" and result["choice"]["invariance"] == "flip"
    assert wl.AutoGP.load("m").choice_.net == wl.preset("digits").with_readout(wl.Matern(2))
    assert run("predict m digits.npz --json")["trained_on"] == 100


def test_the_first_releases_estimators_predict():
    np.savez("rows.npz", x=[[0.1], [2.9]], y=["a", "b"])
    assert run(f"predict {FIXTURES}/classifier-format-1.npz rows.npz --json")["predictions"] == [
        *wl.GPClassifier.load(FIXTURES / "classifier-format-1.npz").predict([[0.1], [2.9]])
    ]
    expected = wl.GPRegressor.load(FIXTURES / "regressor-format-1.npz").predict([[0.1], [2.9]], return_std=True)
    result = run(f"predict {FIXTURES}/regressor-format-1.npz rows.npz --json")
    np.testing.assert_allclose([result["predictions"], result["deviations"]], expected)


def test_troubles_are_told_before_the_plan(three):
    x, y = three[0][:30].copy(), three[1][:30].copy()
    write_folder("one", x, ["cat"] * 30)
    assert "at least two classes" in run("fit one -o model", code=1)
    x[0] = 0
    y[1] = "lone"
    write_folder("odd", x, y)
    before, _ = run("fit odd -o model --seconds 1").split("Comparing models")
    assert f"1 image is blank, such as {y[0]}/0.png" in before and "['lone'] have fewer than 5" in before
    Path("odd/lone/cut.png").write_bytes(Path("odd/lone/1.png").read_bytes()[:50])
    refusal = run("fit odd -o other", code=1)
    assert "lone/cut.png" in refusal and "Comparing" not in refusal and not list(Path().glob("other*"))


def test_large_photographs_take_their_median_proportions(three):
    write_folder("photographs", three[0][:5], three[1][:5], lambda index: (400, 100) if index else (50, 300))
    data = wl.load_images("photographs", resize="auto")
    assert data.images.shape == (5, 1, 32, 128) and "resized to 32x128" in data.summary and len(repr(data)) < 120
    assert wl.load_images("photographs", resize="median").images.shape == (5, 1, 100, 400)


def test_the_median_size_shrinks_for_a_large_set_but_never_below_the_automatic_one(three, monkeypatch):
    write_folder("photographs", three[0][:5], three[1][:5], lambda index: (400, 100))
    for positions, size in [(5 * 100**2, (50, 200)), (1, (32, 128))]:
        monkeypatch.setattr("widelimit.data.layout.MEDIAN_SET_POSITIONS", positions)
        assert wl.load_images("photographs", resize="median").images.shape[2:] == size


@pytest.mark.slow
@pytest.mark.parametrize("test", ["", "test.npz"])
def test_classify_with_whitening_flips_and_inducing_points(test, digits):
    x, y = digits
    np.savez("train.npz", x=x[:200], y=y[:200])
    np.savez("test.npz", x=x[200:260], y=y[200:260])
    line = f"classify digits train.npz {test} --readout matern:2 --whiten --invariance flip --inducing 60 --store k"
    accuracy = run(f"{line} --json")["accuracy"]
    bases = bases_of_folds(np.arange(200), split_into_folds(y[:200], np.arange(200), 4, shuffle=True), 60)
    assert wl.open_gram("k").shape[1] == (60 if test else len(np.unique(bases))) and accuracy > 0.8
    if test:
        white = wl.Whiten().fit(x[:200]).transform(x[:260])
        model = wl.GPClassifier(wl.preset("digits").with_readout(wl.Matern(2)), invariance="flip", inducing=60)
        assert accuracy == model.fit(white[:200], y[:200]).score(white[200:], y[200:260])


@pytest.mark.slow
def test_classify_takes_what_sweep_prints_and_stores(digits):
    np.savez("digits.npz", x=digits[0][:80], y=digits[1][:80])
    assert "Matérn 1.78" in run("sweep digits digits.npz --lengthscales 1.7783,4 --sizes 80 --store sweep")
    for printed, readout in [("Matérn 1.78", "matern:1.7783"), ("mean pooling", "mean_pool")]:
        line = ["classify", "digits", "digits.npz", "--readout", printed, "--store", "sweep"]
        assert "the sweep stored" in run([*line, "--predictions", "swept.csv"])
        run(f"classify digits digits.npz --readout {readout} --predictions fresh.csv")
        assert Path("swept.csv").read_text() == Path("fresh.csv").read_text()
    assert "the sweep stored" not in run("classify digits digits.npz --readout matern:9 --store sweep")
    assert len(list(Path("sweep").iterdir())) == 2


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%Y/%m/%d"])
def test_dates_that_never_repeat_are_a_feature(spelling):
    rows = [f"{(np.datetime64('2024-01-01') + day).item():{spelling}},{day / 2 + 0.25}" for day in range(60)]
    Path("prices.csv").write_text("\n".join(["day,price", *rows]))
    Path("new.csv").write_text("day,price\n2024-01-21,\n2024-01-31,15.25\n")
    run("fit prices.csv -o model --label-column price --seconds 2")
    result = run("predict model new.csv --json")
    assert result["predictions"] == pytest.approx([10.25, 15.25], abs=0.1)
    assert result["rmse"] == pytest.approx(abs(result["predictions"][1] - 15.25))
