import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import widelimit as wl

from commands import run
from networks import TABLE

NAMES = np.array(["=1+1", "[bold]", *"cdefghij"])


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch, digits):
    monkeypatch.chdir(tmp_path)
    x, y = digits[0], NAMES[digits[1]]
    np.savez("d.npz", x_train=x[:120], y_train=y[:120], x_test=x[120:180], y_test=y[120:180])


def test_describe():
    report = run("describe myrtle5 --images 100 --json")
    assert (
        report["engine"] == "fused"
        and report["layers"][4]["spatial"] == [16, 16]
        and report["bytes"]["output"] == 80_000
    )
    TABLE["dilated"].net.save("net.toml")
    assert "tanh at layers[1], as a Hermite series" in run("describe net.toml --shape 2x7 --json")["reason"]
    assert "reference (it was asked for)" in run("describe net.toml --shape 2x7 --engine reference")
    assert "120 images of 1x8x8" in run("describe digits d.npz")


@pytest.mark.parametrize("shape", [(64,), (5, 3), (1, 3, 2)])
@pytest.mark.parametrize("command", ["describe", "netsor"])
def test_without_data_a_network_has_its_own_input_shape(command, shape):
    wl.Network(wl.Dense(), input_shape=shape).save("net.toml")
    assert run(f"{command} net.toml --json")["input_shape"][-len(shape) :] == list(shape)


def test_rows_stay_flat_for_a_network_made_for_them(digits):
    rows = digits[0][:20].reshape(20, 64)
    np.save("rows.npy", rows)
    wl.Network(wl.Dense(), input_shape=(64,)).save("net.toml")
    run("kernel net.toml rows.npy -o k.npy")
    np.testing.assert_allclose(np.load("k.npy"), rows @ rows.T / 64)


@pytest.mark.slow
def test_kernel(digits):
    net, x = wl.preset("digits").with_readout(wl.Matern(3)), digits[0][:120]
    run("kernel digits d.npz -o k.npy --readout matern:3 --kind ntk")
    np.testing.assert_array_equal(np.load("k.npy"), wl.kernel(net, x, kind="ntk"))
    assert run("kernel digits d.npz -o k.zarr --readout matern:3 --zca --json")["shape"] == [120, 120]
    np.testing.assert_allclose(wl.open_gram("k.zarr"), wl.kernel(net, wl.ZCA().fit_transform(x)))


@pytest.mark.slow
def test_classify(digits):
    report = run("classify digits d.npz d.npz --predictions p.csv --store k.zarr --json")
    model = wl.GPClassifier(wl.preset("digits")).fit(digits[0][:120], digits[1][:120])
    assert report["accuracy"] == model.score(digits[0][120:180], digits[1][120:180]) > 0.85
    with open("p.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 60 and {"'=1+1", "[bold]"} <= {row["prediction"] for row in rows}
    assert 0.8 < run("classify digits d.npz --store k.zarr --json")["accuracy"] < 1


def test_classify_pictures_and_a_kaggle_pair(digits):
    x, y = (digits[0][:40, 0] * 255).astype(np.uint8), digits[1][:40] % 2
    pixels = ",".join(f"pixel{i}" for i in range(64))
    np.savetxt("train.csv", np.column_stack([y, x.reshape(40, -1)]), "%d", ",", header=f"kind,{pixels}", comments="")
    np.savetxt("test.csv", x.reshape(40, -1) + 0.5, "%.1f", ",", header=pixels, comments="")
    output = run("classify digits train.csv test.csv --label-column kind")
    assert "no labels" in output and "its values are then multiplied by 0.00392157" in output
    Path("new").mkdir()
    for index in (2, 10):
        Image.fromarray(x[index]).save(f"new/{index}.png")
    run("classify digits train.csv new --label-column kind --noise 1e-9 --predictions p.csv")
    rows = [line.split(",")[:2] for line in Path("p.csv").read_text().splitlines()]
    assert rows == [["image", "prediction"], ["10.png", str(y[10])], ["2.png", str(y[2])]]
    assert "single image" in run("classify digits d.npz --limit 10")


def test_sweep():
    report = run("sweep digits d.npz --lengthscales 1,4 --sizes 60,120 --plot s.png --json")
    assert [(each["readout"], each["subsets"]) for each in report["scores"][:2]] == [("independent", 2), ("matern", 2)]
    assert Image.open("s.png").width > 500 and "mean pooling" in run("sweep digits d.npz --lengthscales 1")


@pytest.mark.slow
def test_gap():
    rows = run("gap digits d.npz --width 8,16 --draws 256 --plot g.svg --json")["rows"]
    assert [row["width"] for row in rows] == [8, 16]
    assert all(row["lower"] <= row["upper"] < row["certified"] < row["theorem"] for row in rows)
    assert "suffices" in run("gap digits d.npz --tolerance 0.2 --limit 1 --draws 512")


def test_a_centred_gap():
    plain = run("gap digits d.npz --width 8 --draws 256 --json")["rows"][0]
    centred = run("gap digits d.npz --width 8 --draws 256 --centred --json")["rows"][0]
    assert "--centred" in plain["advice"] and centred["scale"] < plain["scale"] / 3
    assert centred["trivial"] == pytest.approx(2**0.5 * centred["scale"])
    assert "--centred: one image" in run("gap digits d.npz --width 8 --centred --limit 1", code=1)


def test_a_gap_without_an_upper_limit():
    wl.Network(wl.Dense(), *[wl.RectifiedMonomial(2), wl.Dense(weight_var=0.5)] * 3).save("steep.toml")
    (row,) = run("gap steep.toml d.npz --width 2 --draws 256 --plot g.png --json")["rows"]
    assert row["upper"] is None and row["heavy_tailed"] and not row["trusted"]


@pytest.mark.slow
def test_prediction_gap():
    x = np.random.default_rng(0).random((7, 1, 4, 4))
    np.savez("doses.npz", x_train=x[:4], y_train=[0.5, 1.25, 0.75, 2], x_test=x[4:])
    options = "--width 16 --noise 0.1 --draws 512 --regression"
    result = run(f"prediction-gap digits doses.npz doses.npz {options} --plot p.png --json")
    gap = wl.prediction_gap(
        wl.preset("digits"), x[:4], [0.5, 1.25, 0.75, 2], x[4:], width=16, noise=0.1, draws=512, seed=0
    )
    line = "prediction-gap digits d.npz d.npz --limit 4 --test-limit 3 --draws 512"
    assert "--regression: the labels are not all numbers" in run(f"{line} --width 16 --regression", code=1)
    assert result["trusted"] and np.ravel(result["mean"]) == pytest.approx(gap.mean) and Image.open("p.png").width > 500
    assert "approximate confidence" in run(f"{line} --width 16 --noise 0.1")
    narrow = f"{line} --width 2 --noise 1e-4 --output-scale 0.01"
    assert "raise --noise" in run(narrow) and run(f"{narrow} --json")["mean_error"] is None


def test_netsor():
    assert run("netsor digits --shape 1x4x4 -n 2 --json")["counts"]["H-vars"] == 64
    assert "Nonlin" in run("netsor digits d.npz")


@pytest.mark.slow
def test_demo():
    report = run("demo --json")
    assert len(report["accuracy"]) == 3 and min(report["accuracy"].values()) >= 0.97
    assert Image.open(report["figure"]).width > 1000


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("describe myrtel5", "did you mean 'myrtle5'"),
        ("describe [bold].toml", "[bold].toml"),
        ("describe digits --shape 3y3", "--shape"),
        ("describe digits --readout matern", "lengthscale"),
        ("kernel digits nothing.npz -o k.npy", "no such file"),
        ("kernel digits d.npz -o nowhere/k.npy", "does not exist"),
        ("kernel digits d.npz -o k.txt", ".npy or .zarr"),
        ("kernel digits d.npz -o k.npy --workers 2", "store"),
        ("kernel digits d.npz -o k.npy --dtype float16", "float32 or float64"),
        ("classify digits d.npz --folds 1", "--folds"),
        ("gap digits d.npz", "either --width"),
        ("netsor cnngp14 --shape 3x224x224", "`kernel`"),
    ],
)
def test_errors_are_one_message(line, message):
    output = run(line, code=1)
    assert message in output and "error: " in output


@pytest.mark.slow
def test_import_is_light_and_missing_extras_are_named():
    script = """
import sys
import widelimit as wl
assert not {"numba", "scipy", "sklearn", "torch", "zarr", "distributed", "matplotlib", "PIL"} & set(sys.modules)

class Absent:
    def find_spec(self, name, *_):
        if name in ("torch", "distributed"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Absent())
from widelimit import *
net = wl.Network(wl.Dense())
for attempt in lambda: wl.torch_module(net, (1,), width=1), lambda: wl.store_gram("k.zarr", net, [[1]], client=1):
    try:
        attempt()
    except ImportError as error:
        print(error)
"""
    output = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert '".[torch]"' in output and '".[dask]"' in output


def test_sets_on_different_scales_are_noticed_and_rescaled(digits):
    rows = np.column_stack([digits[1], digits[0].reshape(-1, 64) * 16])[:100]
    np.savetxt("sixteenths.csv", rows, "%d", ",", header="label," + ",".join(f"p{i}" for i in range(64)), comments="")
    np.savez("test.npz", images=digits[0][100:160], labels=digits[1][100:160])
    line = "classify digits sixteenths.csv test.npz --readout independent"
    assert "16 times apart; try --rescale" in run(line)
    np.testing.assert_allclose(wl.load_images("sixteenths.csv", rescale=True).images, digits[0][:100])
    assert run(f"{line} --rescale --json")["accuracy"] > 0.8


@pytest.mark.parametrize("sets", ["grey.npy colour.npy", "colour.npy grey.npy"])
def test_a_grey_set_meets_a_coloured_one(digits, sets):
    np.save("grey.npy", digits[0][:5])
    np.save("colour.npy", digits[0][:5].repeat(3, axis=1))
    mode = "grey" if sets.startswith("grey") else "coloured"
    assert f"Like the first set, they are made {mode}" in run(f"kernel digits {sets} -o k.npy")
    np.testing.assert_allclose(np.load("k.npy"), wl.kernel(wl.preset("digits"), digits[0][:5]), rtol=1e-12)


def test_classify_and_predict_make_a_test_set_grey_alike(digits):
    x, y = digits
    np.savez("grey.npz", x=x[:60], y=y[:60])
    np.save("tinted.npy", x[60:80] * np.reshape([0.2, 1.0, 0.7], (3, 1, 1)))
    run("classify digits grey.npz tinted.npy --predictions classified.csv")
    wl.GPClassifier(wl.preset("digits")).fit(x[:60], y[:60]).save("model.npz")
    run("predict model.npz tinted.npy -o predicted.csv")
    assert Path("classified.csv").read_text() == Path("predicted.csv").read_text()


def test_data_in_the_place_of_the_model():
    assert "name the model first" in run("classify d.npz digits", code=1)
