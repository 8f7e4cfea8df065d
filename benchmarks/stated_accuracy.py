"""How far the score that `AutoGP` states is from its score on other images, over many training sets.

    python benchmarks/stated_accuracy.py CIFAR10

The network is a cheap one, and named, so that hundreds of fits take a minute. Each tests on all the other images.
"""

import argparse
import warnings

import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import accuracy_score, root_mean_squared_error
from sklearn.model_selection import ShuffleSplit, StratifiedShuffleSplit

import widelimit as wl

NET = wl.Network(wl.Dense(weight_var=2.0, bias_var=0.1), wl.ReLU(), wl.Dense())


def report(name: str, task: str, x: np.ndarray, y: np.ndarray, splits: ShuffleSplit | StratifiedShuffleSplit) -> None:
    rows = []
    for train, test in splits.split(x, y):
        model = wl.AutoGP(NET, task=task).fit(x[train], y[train])
        score = accuracy_score if task == "classification" else root_mean_squared_error
        rows.append((model.expected_.value, model.expected_.standard_error, score(y[test], model.predict(x[test]))))
    stated, standard_errors, tested = np.transpose(rows)
    misses = (stated - tested) / standard_errors
    print(
        f"{name}: stated {stated.mean():.3f}, tested {tested.mean():.3f}; the difference is "
        f"{np.sqrt(np.mean(misses**2)):.2f} standard errors (rms), and within two in {np.mean(abs(misses) < 2):.0%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--sizes", type=int, nargs="+", default=[50, 160, 320])
    parser.add_argument("--repeats", type=int, default=100)
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # of small classes and weak models
    photographs = wl.load_images(options.data, resize=8)
    digits = load_digits()
    sets = {
        "photographs": ("classification", wl.Whiten().fit_transform(photographs.images), photographs.labels),
        "digits": ("classification", digits.data / 16, digits.target),
        "digits as numbers": ("regression", digits.data / 16, digits.target),
    }
    for name, (task, x, y) in sets.items():
        for size in options.sizes:
            for how, splitter in {"as many of each class": StratifiedShuffleSplit, "at random": ShuffleSplit}.items():
                splits = splitter(options.repeats, train_size=size, random_state=1)
                report(f"{size} {name}, {how}", task, x.reshape(len(x), -1), y, splits)


if __name__ == "__main__":
    main()
