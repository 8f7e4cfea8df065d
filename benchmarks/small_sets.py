"""`AutoGP` on random splits of a small set of pictures, beside its rivals, on two cores.

    python benchmarks/small_sets.py CIFAR10 --size 1280 --seconds 60 --rivals cnn probe 6ba3ac6

`cnn` trains for as long as `fit` took, `probe` is a linear probe on a pretrained network, and a commit stands for that
release's `AutoGP`. Each figure is kept in --results as it comes, and a second run goes on from there.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import widelimit as wl

from peers.linear_probe import probe_accuracy
from peers.small_cnn import cnn_accuracy
from timing import ROOT, keep_to_two_cores, source_at

FIT = """
import json, sys, time
import numpy as np
import widelimit as wl

x, y, x_test, y_test = np.load(sys.argv[1]).values()
wl.AutoGP(seconds=1).fit(x[:50], y[:50])  # which compiles the engine
start = time.perf_counter()
model = wl.AutoGP(seconds=float(sys.argv[2])).fit(x, y)
took = time.perf_counter() - start
probabilities = model.predict_proba(x_test)
predicting = (time.perf_counter() - start - took) * len(x) / len(x_test)
figures = {"accuracy": np.mean(probabilities.argmax(1) == y_test), "stated": model.expected_.value}
figures |= {"confidence": probabilities.max(1).mean(), "took": took, "predicting as many": predicting}
print(json.dumps(figures | {"choice": model.choice_.summary}))
"""


def automatic(source: Path, sets: tuple[np.ndarray, ...], seconds: float) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := Path(folder, "sets.npz"), *sets)
        command = [sys.executable, "-c", FIT, file, str(seconds)]
        environment = os.environ | {"PYTHONPATH": str(source)}
        return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--size", type=int, default=1280)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--tested", type=int, default=1280)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--rivals", nargs="*", default=[])
    parser.add_argument("--results", type=Path, default=Path("small_sets.json"))
    options = parser.parse_args()
    keep_to_two_cores()
    data = wl.load_images(options.data)
    labels = np.unique(data.labels, return_inverse=True)[1]
    if options.size + options.tested > len(labels):
        parser.error(f"{len(labels):,} images are too few to keep the training and the test images apart")
    results = json.loads(options.results.read_text()) if options.results.exists() else {}

    def name(method: str, split: int) -> str:
        return f"{method}: {options.size} images, {options.seconds} s, {options.tested} tested, split {split}"

    def measured(method: str, split: int, folder: str) -> dict:
        order = np.random.default_rng(split).permutation(len(labels))
        rows = order[: options.size], order[-options.tested :]
        sets = tuple(array[each] for each in rows for array in (data.images, labels))
        if method == "cnn":
            return {"accuracy": cnn_accuracy(*sets, results[name("fit", split)]["took"])}
        if method == "probe":
            return {"accuracy": probe_accuracy(*sets)}
        return automatic(ROOT / "src" if method == "fit" else source_at(method, folder), sets, options.seconds)

    for method in ["fit", *options.rivals]:
        with tempfile.TemporaryDirectory() as folder:
            for split in range(options.splits):
                if name(method, split) not in results:
                    results[name(method, split)] = measured(method, split, folder)
                    options.results.write_text(json.dumps(results, indent=2))
                print(name(method, split), results[name(method, split)], flush=True)
        mean = np.mean([results[name(method, split)]["accuracy"] for split in range(options.splits)])
        print(f"{method}: a mean accuracy of {mean:.1%}", flush=True)


if __name__ == "__main__":
    main()
