"""Whether `fit` keeps to its budget where that is hardest, and what it makes of fine textures, on two cores.

    python benchmarks/budgets.py [--probe]

The photographs are crops of scikit-learn's two, with noise and a faint ripple whose direction is the class. Its period
is under three pixels, so it vanishes at half the size. `--probe` also gives them to a linear probe.
"""

import sys
import time
from collections.abc import Iterator

import numpy as np
from sklearn.datasets import load_sample_images

import widelimit as wl

from peers.linear_probe import probe_accuracy
from timing import keep_to_two_cores, report

SIDE = 256
RNG = np.random.default_rng(0)


def rippled_photographs(count: int) -> tuple[np.ndarray, np.ndarray]:
    photographs = load_sample_images().images
    labels = np.arange(count) % 3
    rows, columns = np.indices((SIDE, SIDE))
    crops = []
    for label in labels:
        photograph = photographs[RNG.integers(2)].transpose(2, 0, 1)
        top, left = (RNG.integers(length - SIDE) for length in photograph.shape[1:])
        angle = label * np.pi / 3 + 0.1 * RNG.normal()
        ripple = 4 * np.sin(2.2 * (rows * np.cos(angle) + columns * np.sin(angle)) + 7 * RNG.random())
        crops.append(photograph[:, top : top + SIDE, left : left + SIDE] + ripple + 3 * RNG.normal(size=rows.shape))
    return np.clip(crops, 0, 255).round() / 255, labels


def workloads() -> Iterator[tuple[str, np.ndarray, np.ndarray, int, float]]:
    """Each with how many of its items are trained on, and the budget."""
    yield "300 photographs of 256x256", *rippled_photographs(450), 300, 100
    labels = np.arange(200) % 4
    tones = np.sin(np.arange(50_000) * (2 + 0.2 * labels[:, None]) + 7 * RNG.random((200, 1)))
    yield "100 signals of 50,000 samples", (0.3 * tones + RNG.normal(size=tones.shape))[:, None], labels, 100, 30
    labels = np.arange(6000) % 1000
    yield (
        "5,000 rows in 1,000 classes",
        RNG.normal(size=(1000, 32))[labels] + 0.7 * RNG.normal(size=(6000, 32)),
        labels,
        5000,
        30,
    )
    x = RNG.normal(size=(2500, 20))
    targets = np.tanh(x @ RNG.normal(size=(20, 300)) / 3) + 0.3 * RNG.random(300) * RNG.normal(size=(2500, 300))
    yield "2,000 rows with 300 targets", x, targets, 2000, 20


def main() -> None:
    keep_to_two_cores()
    print("| figure | measured | target | |\n|---|---|---|---|")
    for name, x, y, count, seconds in workloads():
        wl.AutoGP(seconds=1).fit(x[:9].reshape(9, -1)[:, :2], y[:9] if y.ndim > 1 else [0, 1, 2] * 3)  # which compiles
        start = time.perf_counter()
        model = wl.AutoGP(seconds=seconds).fit(x[:count], y[:count])
        took = time.perf_counter() - start
        score = model.score(x[count:], y[count:])
        predicting = (time.perf_counter() - start - took) * count / (len(x) - count)
        report(
            f"{name}: time over {seconds} s (score {score:.3f}; {model.choice_.summary})", took / seconds, at_most=1.3
        )
        report("predicting as many, over the fit", predicting / took, at_most=1.5)
        if x.ndim == 4 and "--probe" in sys.argv:
            print(f"| the probe's accuracy | {probe_accuracy(x[:count], y[:count], x[count:], y[count:]):.3f} | | |")


if __name__ == "__main__":
    main()
