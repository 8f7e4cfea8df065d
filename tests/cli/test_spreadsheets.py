"""`fit` and `predict` on tables with categories and gaps, with rare classes, and with several targets."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, r2_score, recall_score, roc_auc_score, root_mean_squared_error

import widelimit as wl

from commands import run

RARE = '=ill, "very"'


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def patients(count, seed):
    rng = np.random.default_rng(seed)
    ward, age, dose = rng.choice(["1", "2", "3b"], count), rng.normal(50, 10, count), rng.normal(size=count)
    risk = age / 10 + 2 * (ward == "2") + rng.normal(0, 0.7, count)
    table = pd.DataFrame({"ward": ward, "age": age, "dose": np.where(dose > 1, np.nan, dose)})
    return table, risk


@pytest.mark.slow
def test_a_rare_class_is_stated_and_scored():
    for name, seed in (("train", 0), ("test", 1)):
        table, risk = patients(300, seed)
        table = table.assign(state=np.where(risk > 7.8, RARE, "well"))
        table.to_csv(f"{name}.csv", index=False)
    line = "fit train.csv -o model --label-column state --seconds 1"
    assert "--class-weight balanced finds" in run(line)
    plain = run("predict model test.csv --json")
    stated = run(f"{line} --class-weight balanced --json")
    expected = wl.AutoGP.load("model").expected_
    assert (stated["recalls"], stated["auc"]) == ([*expected.recalls], expected.auc)
    assert stated["balanced_accuracy"] == pytest.approx(np.mean(stated["recalls"]))

    for _ in range(2):  # its own table may be replaced
        result = run("predict model test.csv --all-probabilities -o out.csv --json")
    assert result["recalls"] == pytest.approx(recall_score(table.state, result["predictions"], average=None))
    assert result["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(table.state, result["predictions"]))
    assert result["auc"] == pytest.approx(roc_auc_score(table.state == RARE, result["all_probabilities"][RARE]))
    assert result["recalls"][0] > plain["recalls"][0] + 0.15
    written = pd.read_csv("out.csv")
    np.testing.assert_allclose(written[f"probability: {RARE}"], result["all_probabilities"][RARE])
    said = run("predict model test.csv --mistakes sheet.png")
    assert "on 300 rows" in said and "AUC" in said and "commonest" not in said and "image" not in said

    written.assign(checked="yes").to_csv("out.csv", index=False)
    assert "left as it is" in run("predict model test.csv -o out.csv", code=1)


def test_classes_that_the_test_set_lacks_or_adds():
    table, risk = patients(90, 0)
    table.assign(label=pd.qcut(risk, 3, [*"abc"])).to_csv("train.csv", index=False)
    run("fit train.csv -o model --seconds 1")
    table, risk = patients(40, 1)
    for labels in (np.where(risk > 5.5, "c", "a"), np.r_[["x", "y"], pd.qcut(risk[2:], 3, [*"abc"])]):
        table.assign(label=labels).to_csv("test.csv", index=False)
        result = run("predict model test.csv --json")
        expected = recall_score(
            labels, result["predictions"], labels=result["classes"], average=None, zero_division=np.nan
        )
        np.testing.assert_allclose(np.array(result["recalls"], float), expected)
        assert result["balanced_accuracy"] == pytest.approx(np.nanmean(expected)) and result["auc"] is None


@pytest.mark.parametrize(
    ("columns", "line", "score"),
    [
        ("state", "predict model {} --plot figure.png --mistakes sheet.png -o", "accuracy"),
        ("risk", "predict model {} --plot figure.png -o", "rmse"),
        ("risk,odds", "predict model {} --plot figure.png -o", "rmse"),
        ("state", "classify net.toml train.csv {} --label-column state --predictions", "accuracy"),
    ],
)
def test_rows_without_labels_are_predicted_and_the_others_scored(columns, line, score):
    names = columns.split(",")
    table, risk = patients(120, 0)
    table = table.assign(ward=table.ward == "2", state=np.where(risk > 5.5, "ill", "well"), risk=risk, odds=risk**2)
    table = table[["ward", "age", *names]]
    table[:60].to_csv("train.csv", index=False)
    run(f"fit train.csv -o model --label-column {columns} --seconds 1")
    wl.Network(wl.Dense(bias_var=1.0), wl.ReLU(), wl.Dense()).save("net.toml")
    test = table[54:].copy()  # with some training rows, which no score counts
    has_label = np.arange(len(test)) % 3 > 0
    test[has_label].to_csv("labelled.csv", index=False)
    test.loc[~has_label, names] = None
    test.to_csv("mixed.csv", index=False)

    mixed, labelled = (run(f"{line.format(f'{name}.csv')} {name}_out.csv --json") for name in ("mixed", "labelled"))
    assert mixed[score] == pytest.approx(labelled[score]) and mixed["trained_on"] == labelled["trained_on"] >= 4
    written, expected = (pd.read_csv(f"{name}_out.csv", index_col="image") for name in ("mixed", "labelled"))
    pd.testing.assert_frame_equal(written[has_label].reset_index(drop=True), expected.reset_index(drop=True), rtol=1e-4)
    assert written[~has_label].filter(like="label").isna().all(axis=None)
    assert written.filter(like="prediction").notna().all(axis=None)
    assert "22 of 66 rows have no label" in " ".join(run(f"{line.format('mixed.csv')} mixed_out.csv").split())


@pytest.mark.parametrize("in_python", [False, True])
def test_several_targets(in_python):
    table, risk = patients(120, 0)
    targets = pd.DataFrame({"risk": risk, "cost": 1000 * table.age + 100 * np.sin(np.arange(120))})
    table.join(targets)[:80].to_csv("train.csv", index=False)
    table.join(targets)[80:].to_csv("test.csv", index=False)
    if in_python:
        wl.AutoGP(seconds=1).fit(table[:80], targets[:80]).save("model")
    else:
        stated = run("fit train.csv -o model --label-column risk,cost --seconds 1 --json")["targets"]
        assert stated[0] == {"name": "risk", "rmse": pytest.approx(0.7, rel=0.3)} and stated[1]["rmse"] > 50
    result = run("predict model test.csv -o out.csv --plot intervals.png --json")
    written = pd.read_csv("out.csv")
    for name, scores in zip(targets, result["targets"], strict=True):
        truth, predictions = targets[name][80:], written[f"prediction: {name}"]
        assert scores["name"] == name and scores["rmse"] == pytest.approx(root_mean_squared_error(truth, predictions))
        assert 0.5 < scores["r2"] == pytest.approx(r2_score(truth, predictions))
    assert Path("intervals.png").exists() and result["trained_on"] == 0

    table[80:].query("ward != '3b'").dropna().to_csv("bare.csv", index=False)  # which looks like numbers alone
    bare = run("predict model bare.csv -o out.csv --json")
    rows = table[80:].reset_index().query("ward != '3b'").dropna().index
    np.testing.assert_allclose(bare["predictions"], np.array(result["predictions"])[rows])
    assert bare["rmse"] is None and "for classes" in run("predict model bare.csv --all-probabilities", code=1)


def test_rows_that_share_categories_are_no_copies():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"route": [f"r{each}" for each in rng.integers(60, size=500)], "km": rng.normal(size=500)})
    table["stop"] = table.route + "s"
    table["target"] = table.km + rng.normal(size=500)
    table[:200].to_csv("train.csv", index=False)
    table[195:].to_csv("test.csv", index=False)
    run("fit train.csv -o model --seconds 1")
    assert run("predict model test.csv --json")["trained_on"] == 5
