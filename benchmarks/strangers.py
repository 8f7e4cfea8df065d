"""How many items `AutoGP` marks as unfamiliar, and what that does to its confidence in true test items.

python benchmarks/strangers.py CIFAR10 MNIST
"""

import argparse
import warnings

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.model_selection import ShuffleSplit

import widelimit as wl
from widelimit.gp.auto.preparation import resampled

DRAWS = 10
SECONDS = 2
UNIT_FACTOR = 18  # between glucose in mg/dL and in mmol/L


def in_shape(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(resampled(x, shape[1:]).mean(1, keepdims=True), (len(x), *shape))


def strangers_to(x: np.ndarray, other: np.ndarray | None) -> dict[str, np.ndarray]:
    if other is None:
        gains = np.where(np.eye(x.shape[1]), 1 / UNIT_FACTOR, 1)
        return {"a column in other units": np.concatenate([x * each for each in gains])}
    shape = x.shape[1:]
    return {
        "blank frames": np.broadcast_to(np.linspace(0, 1, 11).reshape(-1, 1, 1, 1), (11, *shape)),
        "noise": np.random.default_rng(0).random((50, *shape)),
        "another set": in_shape(other[:100], shape),
    }


def report(
    name: str, x: np.ndarray, y: np.ndarray, size: int, other: np.ndarray | None = None, **options: bool
) -> None:
    rows = []
    for train, test in ShuffleSplit(DRAWS, train_size=size, test_size=min(300, len(x) - size), random_state=0).split(x):
        model = wl.AutoGP(seconds=SECONDS, **options).fit(x[train], y[train])
        seen = model.fitted_.seen(x[test])
        faded = model.fitted_.probabilities(seen)
        plain = model.fitted_.probabilities(seen._replace(strangeness=np.zeros(len(test))))
        assert np.array_equal(faded.argmax(1), plain.argmax(1))
        row = {"true items marked": seen.unfamiliar.mean(), "accuracy": np.mean(faded.argmax(1) == y[test])}
        row |= {"confidence": faded.max(1).mean(), "without fading": plain.max(1).mean()}
        rows.append(row | {kind: model.unfamiliar(each).mean() for kind, each in strangers_to(x[test], other).items()})
    print(
        f"{size} of {name}:",
        ", ".join(f"{key} {np.mean([row[key] for row in rows]):.1%}" for key in rows[0]),
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cifar10")
    parser.add_argument("mnist")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # of small classes and weak models
    cifar, mnist = (wl.load_images(path, limit=2000) for path in (options.cifar10, options.mnist))
    digits = load_digits()
    for size in (100, 1000):
        report("CIFAR-10, not whitened", cifar.images, cifar.labels, size, mnist.images, whiten=False)
        report("CIFAR-10, whitened", cifar.images, cifar.labels, size, mnist.images, whiten=True)
        report("MNIST", mnist.images, mnist.labels, size, cifar.images)
        report("digits", digits.images[:, None] / 16, digits.target, size, cifar.images)
    for name, load in {"iris": load_iris, "wine": load_wine, "cancer": load_breast_cancer}.items():
        x, y = load(return_X_y=True)
        report(name, x, y, 2 * len(x) // 3)


if __name__ == "__main__":
    main()
