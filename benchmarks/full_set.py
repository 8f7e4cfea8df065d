"""Prediction through features on two cores: a classifier of all of CIFAR-10, and a regression's intervals at low ranks.

    python benchmarks/full_set.py CIFAR10 MNIST
    python benchmarks/full_set.py CIFAR10 MNIST --fit MNIST_TEST

Each is a path that `load_images` reads, and CIFAR10 has the splits train and test. With --fit, both sets go to `fit`.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.ndimage

import widelimit as wl

from timing import keep_to_two_cores, report

LAYER = [wl.Conv(3, weight_var=2.0), wl.ExpNormalised(gamma=2.0)]
POOL = wl.AvgPool(4, stride=2, padding=1)
POOLED = wl.Network(*LAYER, POOL, *LAYER, POOL, *LAYER, wl.Dense(correlation=wl.Matern(2.5)))


def classifier(cifar10: Path, rank: int) -> None:
    """The whole command, from reading the files to scoring the test images."""
    with tempfile.TemporaryDirectory() as folder:
        POOLED.save(model := Path(folder, "pooled.toml"))
        table = Path(folder, "predictions.csv")
        flags = f"--whiten --invariance flip --rank {rank} --dtype float32 --json".split()
        command = [
            sys.executable,
            "-m",
            "widelimit",
            "classify",
            model,
            cifar10,
            cifar10,
            *flags,
            "--predictions",
            table,
        ]
        start = time.perf_counter()
        result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        minutes = (time.perf_counter() - start) / 60
        predictions = pd.read_csv(table)
    print({name: result[name] for name in ("images", "test_images", "trained_on", "tail", "error", "noise")})
    right = np.mean(predictions["label"] == predictions["prediction"])
    report("accuracy", result["accuracy"], at_least=0.75)
    report("minutes", minutes, at_most=30)
    report("peak GB", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9, at_most=4)
    report("mean confidence less the accuracy, in size", abs(predictions["probability"].mean() - right), at_most=0.03)


def automatic(train: Path, test: Path, seconds: int, floor: float) -> None:
    """The commands `fit` and `predict`. The peak is that of the largest command so far."""

    def command(*arguments: object) -> dict:
        line = [sys.executable, "-m", "widelimit", *map(str, arguments), "--json"]
        return json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)

    with tempfile.TemporaryDirectory() as folder:
        fitted = command("fit", train, "-o", model := Path(folder, "model.npz"), "--seconds", seconds)
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        result = command("predict", model, test)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        print(f"{fitted['choice']['summary']}; stated {fitted['accuracy']:.3f}; {model.stat().st_size / 1e6:.0f} MB")
    working = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    report(f"accuracy (mean confidence {result['confidence']:.3f})", result["accuracy"], at_least=floor)
    report(f"time over {seconds} s", fitted["seconds"] / seconds, at_most=1.3)
    report("peak GB", after.ru_maxrss * 1024 / 1e9, at_most=4)
    report("core-milliseconds to read and predict an image", 1000 * working / len(result["images"]), at_most=30)


def intervals(mnist: Path) -> None:
    """The target is the angle by which a digit was turned."""
    digits = wl.load_images(mnist, limit=5000).images
    rng = np.random.default_rng(0)
    angles = rng.uniform(-45, 45, len(digits))
    turned = zip(rng.permutation(digits), angles)
    x = np.array([scipy.ndimage.rotate(each, angle, axes=(1, 2), reshape=False, order=1) for each, angle in turned])
    net = wl.preset("myrtle5").with_readout(wl.Matern(2.0))
    for rank in (8, 32, 128):
        model = wl.GPRegressor(net, rank=rank, tail=0, dtype="float32").fit(x[:3000], angles[:3000])
        mean, deviation = model.predict(x[3000:], return_std=True)
        errors = mean - angles[3000:]
        claim = (
            f"held by 95% intervals at rank {rank} (error {errors.std():.1f}, stated {deviation.mean():.1f} degrees)"
        )
        report(claim, np.mean(np.abs(errors) < 1.96 * deviation), at_least=0.93)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cifar10", type=Path)
    parser.add_argument("mnist", type=Path)
    parser.add_argument("--rank", type=int, default=768, help="of the classifier")
    parser.add_argument("--fit", type=Path, metavar="MNIST_TEST")
    arguments = parser.parse_args()
    keep_to_two_cores()
    print("| figure | measured | target | |\n|---|---|---|---|")
    if arguments.fit:
        automatic(arguments.mnist, arguments.fit, seconds=300, floor=0.982)
        automatic(arguments.cifar10, arguments.cifar10, seconds=1800, floor=0.75)
    else:
        intervals(arguments.mnist)
        classifier(arguments.cifar10, arguments.rank)


if __name__ == "__main__":
    main()
