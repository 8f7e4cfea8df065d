"""Whether the accuracy that `AutoGP` states holds for sets with copies or groups, and what finding the copies costs.

    python benchmarks/copies.py copies CIFAR10
    python benchmarks/copies.py clean CIFAR10
    python benchmarks/copies.py groups CIFAR10
    python benchmarks/copies.py time CIFAR10    # all 50,000 images

Photographs are copied at their own size, and then all are shrunk, so that hundreds of searches take minutes.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from unittest import mock

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.model_selection import StratifiedShuffleSplit

import widelimit as wl
from widelimit.gp import copies
from widelimit.gp.auto.choosing import DEFAULT_SECONDS
from widelimit.gp.auto.preparation import resampled

from alterations import KINDS

SIDE = 10
ORIGINALS = 80
TESTED = 300
SECONDS = 2


def picture_sets(path: str) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    photographs = wl.load_images(path, limit=2560)
    digits = load_digits()
    return {
        "CIFAR-10": (photographs.images, photographs.labels),
        "digits": (digits.images[:, None] / 16, digits.target),
    }


def shrunk(x: np.ndarray) -> np.ndarray:
    return resampled(x, (SIDE, SIDE)) if x.shape[-1] > SIDE and x.ndim == 4 else x


def splits(y: np.ndarray, size: int, draws: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    tested = min(TESTED, len(y) - size)
    return StratifiedShuffleSplit(draws, train_size=size, test_size=tested, random_state=0).split(y, y)


def trial(x: np.ndarray, y: np.ndarray, x_test: np.ndarray, y_test: np.ndarray, groups: object = None) -> list[float]:
    model = wl.AutoGP(seconds=SECONDS).fit(shrunk(x), y, groups=groups)
    return [model.expected_.value, model.expected_.standard_error, model.score(shrunk(x_test), y_test), model.copies_]


def print_row(name: str, trials: list[list[float]], plain: list[list[float]]) -> None:
    stated, errors, tested, found = np.transpose(trials)
    gains = tested - np.transpose(plain)[2]
    within = np.mean(abs(stated - tested) < 2 * errors)
    gain = f"{100 * gains.mean():+.1f} ± {100 * gains.std(ddof=1) / len(gains) ** 0.5:.1f}"
    print(
        f"| {name} | {found.mean():.0f} | {stated.mean():.1%} | {tested.mean():.1%} | {within:.0%} | {gain} |",
        flush=True,
    )


def with_copies(path: str, draws: int) -> None:
    print("| set | copies found | stated | tested | within two standard errors | points gained by the copies |")
    rng = np.random.default_rng(0)
    for name, (x, y) in picture_sets(path).items():
        parts = list(splits(y, ORIGINALS, draws))
        plain = [trial(x[train], y[train], x[test], y[test]) for train, test in parts]
        print_row(name, plain, plain)
        for kind, alter in KINDS.items():
            doubled = ((np.concatenate([x[train], alter(x[train], rng)]), train, test) for train, test in parts)
            trials = [trial(both, np.tile(y[train], 2), x[test], y[test]) for both, train, test in doubled]
            print_row(f"{name}, {kind}", trials, plain)


def on_clean_sets(path: str, draws: int) -> None:
    """Against the same fit with only equal images taken for copies."""
    sets = picture_sets(path) | {"wine": load_wine(return_X_y=True), "cancer": load_breast_cancer(return_X_y=True)}
    for name, (x, y) in sets.items():
        for size in (size for size in (50, 150, 500) if size < len(y) - 10):
            moves = np.zeros(draws)
            found = np.zeros(draws)
            for draw, (train, _) in enumerate(splits(y, size, draws)):
                images = shrunk(x[train])
                found[draw] = copies.found_groups(images, y[train], True).copies
                if found[draw]:
                    stated = wl.AutoGP(seconds=SECONDS).fit(images, y[train]).expected_.value
                    with mock.patch.object(copies, "originals_of", lambda x, *_: copies.identical_groups(x)):
                        moves[draw] = stated - wl.AutoGP(seconds=SECONDS).fit(images, y[train]).expected_.value
            print(
                f"{size} of {name}: {found.mean():.1f} taken for copies; the stated accuracy moves by "
                f"{100 * abs(moves).mean():.2f} points on average, and {100 * abs(moves).max():.1f} at most",
                flush=True,
            )


def with_groups(path: str, draws: int) -> None:
    """A simulated person is one picture, and each of their six recordings blends it with another of its class."""
    print("| set | copies found | stated | tested | within two standard errors | points gained by the groups |")
    rng = np.random.default_rng(0)
    for name, (x, y) in picture_sets(path).items():

        def recordings(people: np.ndarray, x: np.ndarray = x, y: np.ndarray = y) -> tuple[np.ndarray, np.ndarray]:
            others = [rng.choice(np.flatnonzero(y == label)) for label in y[people]]
            return (x[people] + x[others]) / 2, y[people]

        plain = []
        grouped = []
        for train, test in splits(y, 30, draws):
            data = *recordings(train.repeat(6)), *recordings(test)
            plain.append(trial(*data))
            grouped.append(trial(*data, groups=train.repeat(6)))
        print_row(f"{name}, no groups given", plain, plain)
        print_row(f"{name}, groups given", grouped, plain)


def timed(path: str, draws: int) -> None:
    data = wl.load_images(path)
    for size in (size for size in (500, 2000, 10_000, 50_000) if size <= len(data.images)):
        start = time.perf_counter()
        found = copies.found_groups(data.images[:size], data.labels[:size], True).copies
        seconds = time.perf_counter() - start
        print(
            f"{size:,} images: {found} copies in {seconds:.2f} s, {seconds / DEFAULT_SECONDS:.1%} of the default budget"
        )
    rng = np.random.default_rng(0)
    half = len(data.images) // 2
    data.images[half : 2 * half] = KINDS["noisier"](KINDS["mirrored"](data.images[:half], rng), rng)
    start = time.perf_counter()
    originals = copies.found_groups(data.images[: 2 * half], np.tile(data.labels[:half], 2), True).originals
    seconds = time.perf_counter() - start
    share = np.mean(originals[:half] == originals[half : 2 * half])
    print(f"With {half:,} noisy mirror images: {share:.1%} found in {seconds:.2f} s")


def main() -> None:
    parts = {"copies": with_copies, "clean": on_clean_sets, "groups": with_groups, "time": timed}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data")
    parser.add_argument("--draws", type=int, default=20)
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # of small classes and weak models
    parts[options.part](options.data, options.draws)


if __name__ == "__main__":
    main()
