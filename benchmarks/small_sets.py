"""`AutoGP` on small training sets, beside a CNN that is trained for the time that it took, and logistic regression.

    python benchmarks/small_sets.py CIFAR10 --sizes 160 320 640 1280 --seconds 60 300 1800

It trains on the first images, and tests on the last --tested. The whole table takes hours, so each figure is kept in
--results as it comes, and a second run goes on from there. Budgets that would gain nothing are skipped.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegressionCV

import widelimit as wl

from peers.small_cnn import cnn_accuracy

PREDICTED: dict[bytes, np.ndarray] = {}


def predicted_once(model: wl.AutoGP, x_test: np.ndarray) -> np.ndarray:
    """Two budgets may end in the same model, which its first predictions give away."""
    key = model.predict_proba(x_test[:2]).round(3).tobytes()
    if key not in PREDICTED:
        PREDICTED[key] = model.predict_proba(x_test)
    return PREDICTED[key]


def automatic(x: np.ndarray, y: np.ndarray, x_test: np.ndarray, y_test: np.ndarray, seconds: float) -> dict:
    start = time.perf_counter()
    model = wl.AutoGP(seconds=seconds).fit(x, y)
    took = time.perf_counter() - start
    probabilities = predicted_once(model, x_test)
    return {
        "took": took,
        "choice": model.choice_.summary,
        "complete": model.fitted_.is_complete,
        "stated": model.expected_.value,
        "standard_error": model.expected_.standard_error,
        "leave_one_out": model.expected_.leave_one_out,
        "accuracy": float(np.mean(probabilities.argmax(1) == y_test)),
        "confidence": float(probabilities.max(1).mean()),
        "predicting": time.perf_counter() - start - took,
    }


def logistic_accuracy(x: np.ndarray, y: np.ndarray, x_test: np.ndarray, y_test: np.ndarray) -> float:
    model = LogisticRegressionCV(Cs=np.logspace(-3, 0, 4), cv=3, scoring="accuracy", max_iter=300)
    model.fit(x.reshape(len(x), -1) - x.mean(), y)
    return float(model.score(x_test.reshape(len(x_test), -1) - x.mean(), y_test))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--sizes", type=int, nargs="+", default=[160, 320, 640, 1280])
    parser.add_argument("--seconds", type=int, nargs="+", default=[60, 300, 1800])
    parser.add_argument("--tested", type=int, default=1280)
    parser.add_argument("--results", type=Path, default=Path("small_sets.json"))
    options = parser.parse_args()
    data = wl.load_images(options.data)
    labels = np.unique(data.labels, return_inverse=True)[1]
    if max(options.sizes) + options.tested > len(labels):
        parser.error(f"{len(labels):,} images are too few to keep the training and the test images apart")
    results = json.loads(options.results.read_text()) if options.results.exists() else {}

    def kept(name, measure, *arguments):
        if name not in results:
            results[name] = measure(*arguments)
            options.results.write_text(json.dumps(results, indent=2))
        print(f"{name}: {results[name]}", flush=True)
        return results[name]

    wl.AutoGP(seconds=5).fit(data.images[:100], labels[:100])  # which compiles the engine
    for size in options.sizes:
        sets = data.images[:size], labels[:size], data.images[-options.tested :], labels[-options.tested :]
        kept(f"{size} images, logistic regression", logistic_accuracy, *sets)
        for seconds in options.seconds:
            ours = kept(f"{size} images, {seconds} s, AutoGP", automatic, *sets, seconds)
            kept(f"{size} images, {seconds} s, CNN", cnn_accuracy, *sets, ours["took"])
            if ours["complete"]:
                break


if __name__ == "__main__":
    main()
