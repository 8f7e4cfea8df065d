"""`AutoGP` beside MiniRocket on sets of the UCR archive, with their own splits, on two cores.

    python benchmarks/signals.py UCR/ACSF1 --seconds 60
    python benchmarks/signals.py UCR/Adiac UCR/Beef UCR/Coffee

Each path is a folder with NAME_TRAIN and NAME_TEST. MiniRocket is sktime's, with its usual scaler and ridge classifier.
It gets signals of unequal length padded with zeros.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sktime.transformations.rocket import MiniRocketMultivariate

import widelimit as wl
from widelimit.data.load import Images

from timing import keep_to_two_cores, report


def minirocket_accuracy(train: Images, test: Images) -> float:
    length = max(signal.shape[1] for signal in [*train.images, *test.images])
    x, x_test = (
        np.array([np.pad(signal, ((0, 0), (0, length - signal.shape[1]))) for signal in each.images])
        for each in (train, test)
    )
    rocket = MiniRocketMultivariate(random_state=0, n_jobs=2).fit(x)
    ridge = make_pipeline(StandardScaler(with_mean=False), RidgeClassifierCV(np.logspace(-3, 3, 10)))
    return float(ridge.fit(rocket.transform(x), train.labels).score(rocket.transform(x_test), test.labels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--seconds", type=float, default=30)
    options = parser.parse_args()
    keep_to_two_cores()
    print("| set | fit | stated | MiniRocket | took | choice |\n|---|---|---|---|---|---|")
    scores = []
    for path in options.sets:
        train, test = (wl.load_images(path, split=split) for split in ("train", "test"))
        start = time.perf_counter()
        model = wl.AutoGP(seconds=options.seconds, task="classification").fit(train.images, train.labels)
        took = time.perf_counter() - start
        scores.append([model.score(test.images, test.labels), model.expected_.value, minirocket_accuracy(train, test)])
        figures = " | ".join(f"{each:.1%}" for each in scores[-1])
        print(f"| {path.name} | {figures} | {took:.0f} s | {model.choice_.summary} |", flush=True)
    ours, _, theirs = np.mean(scores, axis=0)
    report(f"mean accuracy, beside MiniRocket's {theirs:.3f}", ours, at_least=theirs - 0.01)


if __name__ == "__main__":
    main()
