"""Garriga-Alonso and van der Wilk's CIFAR-10 experiment, and what ZCA whitening adds.

    python examples/published_cifar10.py PATH_TO_CIFAR10

Every kernel goes to a store under --results, so a run that is stopped resumes where it was.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import widelimit as wl

# Size: the paper's (independent, best, mean-pooled) accuracy, read off its last-layer figure.
PUBLISHED = {
    "myrtle10": {
        160: (0.301, 0.346, 0.336),
        320: (0.340, 0.395, 0.387),
        640: (0.384, 0.451, 0.447),
        1280: (0.445, 0.514, 0.512),
    },
    "cnngp14": {160: (0.288, 0.352, 0.349), 320: (0.325, 0.405, 0.402), 640: (0.370, 0.463, 0.460)},
}


def readouts(name: str, x: np.ndarray, y: np.ndarray, results: Path):
    sizes = [size for size in PUBLISHED[name] if size <= len(x)]
    result = wl.sweep(
        wl.preset(name),
        x[: sizes[-1]],
        y[: sizes[-1]],
        sizes=sizes,
        shuffle=False,
        dtype="float32",
        store=results / name,
    )
    for size in sizes:
        ours = result.at(size)[0], result.best(size), result.at(size)[-1]
        cells = [f"{score.accuracy:.3f} ({theirs:.3f})" for score, theirs in zip(ours, PUBLISHED[name][size])]
        print(f"| `{name}` | {size} | {' | '.join(cells)} | {ours[1].readout} |")
    return result


def correlated_filters(x: np.ndarray, y: np.ndarray, results: Path) -> None:
    convolutions = [wl.Conv(3, weight_var=2.0), wl.ReLU()] * 3
    for index, correlation in enumerate([wl.Independent(), wl.Matern(3.0), wl.Matern(10.0)]):
        pooling = [wl.Conv(6, stride=2, weight_var=2.0, correlation=correlation), wl.ReLU()]
        net = wl.Network(*(convolutions + pooling) * 2, *convolutions, wl.Dense())
        store = results / f"myrtle10-correlated-{index}"
        result = wl.sweep(
            net, x[:320], y[:320], sizes=[320], lengthscales=[], shuffle=False, dtype="float32", store=store
        )
        print(f"myrtle10-correlated, N = 320, {correlation}: {result.at(320)[-1].accuracy:.3f}")


def whitening(x: np.ndarray, y: np.ndarray, results: Path) -> None:
    half = len(x) // 2
    variants = {"raw": x, "zca": wl.ZCA().fit(x[:half]).transform(x), "zca-of-all-images": wl.ZCA().fit_transform(x)}
    for name, images in variants.items():
        classifier = wl.GPClassifier(wl.preset("myrtle5"), dtype="float32", store=results / f"myrtle5-{name}.zarr")
        print(f"myrtle5, {name}: {classifier.fit(images[:half], y[:half]).score(images[half:], y[half:]):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cifar10", help="anything that load_images reads, with at least --limit labelled images")
    parser.add_argument("--limit", type=int, choices=[320, 640, 1280], default=1280, help="how many images to use")
    parser.add_argument("--results", type=Path, default=Path("results"))
    arguments = parser.parse_args()
    data, results, start = (
        wl.load_images(arguments.cifar10, limit=arguments.limit),
        arguments.results,
        time.perf_counter(),
    )
    # The k-th run of ten holds the k-th image of each class, so every leading slice is balanced.
    order = np.argsort(data.labels, kind="stable").reshape(10, -1).T.ravel()
    x, y = data.images[order], data.labels[order]

    print("| network | N | independent | best | mean pooling | best readout |\n|---|---|---|---|---|---|")
    sweeps = {}
    for name in PUBLISHED:
        sweeps[name] = readouts(name, x, y, results)
        print(f"({time.perf_counter() - start:.0f} s so far)")
    correlated_filters(x, y, results)
    print(f"({time.perf_counter() - start:.0f} s so far)")
    whitening(x, y, results)
    print(f"({time.perf_counter() - start:.0f} s in all)")

    wl.plots.sweep(sweeps, results / "published_cifar10.png")


if __name__ == "__main__":
    main()
