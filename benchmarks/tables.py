"""`widelimit fit` on tables with categories and gaps, beside a random forest and a linear model, on two cores.

    python benchmarks/tables.py titanic.csv:survived mpg.csv:mpg

Each argument is a CSV file and its label's column, which is the only flag that the command gets. A random third of the
rows is tested. The score is the accuracy or R^2, and the lead has its standard error.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from timing import keep_to_two_cores


def command(*arguments: object) -> dict:
    line = [sys.executable, "-m", "widelimit", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(line, check=True, capture_output=True).stdout)


def rivals(train: pd.DataFrame, test: pd.DataFrame, label: str, has_classes: bool) -> list[np.ndarray]:
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    encoder = ColumnTransformer(
        [("numbers", numbers, make_column_selector(dtype_include="number"))], remainder=categories
    )
    models = [RandomForestRegressor(300, n_jobs=2, random_state=0), RidgeCV(np.logspace(-2, 3, 11))]
    if has_classes:
        models = [RandomForestClassifier(300, n_jobs=2, random_state=0), LogisticRegressionCV(max_iter=500)]
    x, x_test = encoder.fit_transform(train.drop(columns=label)), encoder.transform(test.drop(columns=label))
    return [model.fit(x, train[label]).predict(x_test) for model in models]


def compared(file: Path, label: str) -> str:
    table = pd.read_csv(file).dropna(subset=label).sample(frac=1, random_state=0)
    train, test = table[len(table) // 3 :], table[: len(table) // 3]
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("train.csv", "test.csv", "model.npz")]
        for part, path in zip((train, test), files):
            part.to_csv(path, index=False)
        fitted = command("fit", files[0], "-o", files[2], "--label-column", label)
        ours = np.array(command("predict", files[2], files[1])["predictions"])
    truth, has_classes = test[label].to_numpy(), fitted["task"] == "classification"
    predictions = [ours, *rivals(train, test, label, has_classes)]
    if has_classes:
        merits = np.array([each.astype(str) == truth.astype(str) for each in predictions], float)
    else:
        merits = 1 - (np.array(predictions) - truth) ** 2 / truth.var()
    lead = merits[0] - merits[1 + merits[1:].mean(1).argmax()]
    scores = " | ".join(f"{each:.3f}" for each in merits.mean(1))
    margin = f"{lead.mean():+.3f} ± {lead.std() / len(lead) ** 0.5:.3f}"
    return f"| {file.stem} | {len(table):,} | {fitted['task']} | {scores} | {margin} | {fitted['seconds']:.0f} s |"


if __name__ == "__main__":
    keep_to_two_cores()
    print(
        "| table | rows | task | fit | forest | linear | lead on the better | took |\n|---|---|---|---|---|---|---|---|"
    )
    for argument in sys.argv[1:]:
        name, _, column = argument.rpartition(":")
        print(compared(Path(name), column), flush=True)
