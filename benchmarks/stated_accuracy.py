"""How far the score that `AutoGP` states is from its score on other images, over many training sets.

    python benchmarks/stated_accuracy.py CIFAR10
    python benchmarks/stated_accuracy.py CIFAR10 --seconds 10 --sizes 640 --repeats 12

By default the network is a cheap one, and named, so that hundreds of fits take a minute, and each tests on all the
other images. With --seconds the network is chosen, for the photographs alone, and tests on as many as it trained on.
"""

import argparse
import warnings

import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import accuracy_score, root_mean_squared_error
from sklearn.model_selection import BaseShuffleSplit, ShuffleSplit, StratifiedShuffleSplit

import widelimit as wl

NET = wl.Network(wl.Dense(weight_var=2.0, bias_var=0.1), wl.ReLU(), wl.Dense())


def report(name: str, model: wl.AutoGP, x: np.ndarray, y: np.ndarray, splits: BaseShuffleSplit) -> None:
    score = root_mean_squared_error if model.task == "regression" else accuracy_score
    rows, coverages = [], []
    for train, test in splits.split(x, y):
        expected = model.fit(x[train], y[train]).expected_
        rows.append((expected.value, expected.standard_error, score(y[test], model.predict(x[test]))))
        if model.task == "regression":
            means, deviations = model.predict(x[test], return_std=True)
            coverages.append(np.mean(abs(means - y[test]) < 1.96 * deviations))
    stated, standard_errors, tested = np.transpose(rows)
    misses = (stated - tested) / standard_errors
    print(
        f"{name}: stated {stated.mean():.3f}, tested {tested.mean():.3f}; the difference is "
        f"{np.sqrt(np.mean(misses**2)):.2f} standard errors (rms), and within two in {np.mean(abs(misses) < 2):.0%}"
    )
    if coverages:
        low, high = np.quantile(coverages, [0.05, 0.95])
        print(f"    95% intervals hold {np.mean(coverages):.1%}, and {low:.1%} to {high:.1%} in nine fits of ten")


def with_a_chosen_network(options: argparse.Namespace) -> None:
    data = wl.load_images(options.data)
    model = wl.AutoGP(seconds=options.seconds, rank=options.rank)
    for size in options.sizes:
        splits = StratifiedShuffleSplit(options.repeats, train_size=size, test_size=size, random_state=1)
        report(f"{size} photographs", model, data.images, data.labels, splits)


def with_a_named_network(options: argparse.Namespace) -> None:
    photographs = wl.load_images(options.data, resize=8)
    digits = load_digits()
    sets = {
        "photographs": ("classification", wl.Whiten().fit_transform(photographs.images), photographs.labels),
        "digits": ("classification", digits.data / 16, digits.target),
        "digits as numbers": ("regression", digits.data / 16, digits.target),
    }
    for name, (task, x, y) in sets.items():
        model = wl.AutoGP(NET, task=task, rank=options.rank)
        for size in options.sizes:
            for how, splitter in {"as many of each class": StratifiedShuffleSplit, "at random": ShuffleSplit}.items():
                splits = splitter(options.repeats, train_size=size, random_state=1)
                report(f"{size} {name}, {how}", model, x.reshape(len(x), -1), y, splits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--sizes", type=int, nargs="+", default=[50, 160, 320])
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--rank", type=int, help="of features, in the place of the exact kernel")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # of small classes and weak models
    (with_a_chosen_network if options.seconds else with_a_named_network)(options)


if __name__ == "__main__":
    main()
