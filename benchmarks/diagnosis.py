"""What docs/performance.md says of `diagnose`, `spectrum` and the forecast of `fit`: their times and their accuracy."""

import argparse
import sys
import time
import warnings

import numpy as np
import torch
from sklearn.datasets import load_digits

import widelimit as wl

from timing import ROOT, best_times, keep_to_two_cores, report

sys.path.append(str(ROOT / "tests"))
import architectures

SIZES = [30, 60, 125, 250, 500, 1000]
NETWORKS = 12
CONVOLUTIONS = wl.Network(*[wl.Conv(3, weight_var=2.0), wl.ReLU()] * 3, wl.Dense())


def times(x):
    net = wl.preset("myrtle10")
    jobs = {
        "myrtle10": lambda: wl.diagnose(net, x),
        "myrtle10 with widths": lambda: wl.diagnose(net, x, width=64, seed=0),
        "both kernels of myrtle10": lambda: wl.kernel(net, x, kind=("nngp", "ntk")),
    }
    best = best_times(jobs, rounds=3)
    for name, seconds in best.items():
        print(f"{name}: {seconds:.1f} s, {seconds / best['both kernels of myrtle10']:.1f} times its kernels")
    torch.manual_seed(0)
    start = time.perf_counter()
    found = wl.diagnose(architectures.resnet18(), (x - x.mean()) / x.std(), seed=0)
    print(f"ResNet-18: {time.perf_counter() - start:.0f} s\n{found}")


def seeded_cnn(rng):
    layers = []
    for _ in range(depth := rng.integers(2, 5)):
        correlation = wl.Matern(rng.uniform(1, 3)) if rng.random() < 0.3 else None
        layers.append(wl.Conv(3, weight_var=2.0, bias_var=rng.choice([0, 0.05]), correlation=correlation))
        layers.append(rng.choice([wl.ReLU(), wl.ReLU(), wl.GELU(), wl.Erf()]))
        layers += [wl.AvgPool(2, padding="same")] * int(rng.random() < 0.4)
    return wl.Network(*layers, wl.Dense(correlation=rng.choice([None, wl.MeanPool(), wl.Matern(2.0)]))), depth


def gap_of(net, x, width):
    """With more draws where its own standard error passes 5%."""
    gap = wl.wasserstein_gap(net, x, width=width, draws=12_000, seed=0)
    if gap.estimate_error > 0.05 * gap.estimate:
        gap = wl.wasserstein_gap(net, x, width=width, draws=60_000, seed=0)
    return gap


def shares(digits):
    """From the estimate at 32 channels throughout, that at three other sets of widths."""
    misses, trusted = [], []
    for seed in range(NETWORKS):
        rng = np.random.default_rng(seed)
        net, depth = seeded_cnn(rng)
        x = digits[rng.choice(len(digits), rng.integers(1, 4))]
        found = wl.diagnose(net, x, width=32, seed=seed).width_share
        widths = rng.choice([12, 24, 48, 96], (3, depth))
        even, *others = (gap_of(net, x, each) for each in (32, *widths))
        misses += list(even.estimate * (32 / widths) @ found / [each.estimate for each in others] - 1)
        trusted += [even.trusted and each.trusted for each in others]
        print(f"network {seed}: shares {found.round(2)}, off by {np.round(misses[-3:], 2)}", flush=True)
    sizes = np.abs(misses)
    print(f"Of all {len(sizes)}: median {np.median(sizes):.1%}, largest {np.sort(sizes)[-2:].round(3)}")
    report(f"The largest error where the estimates are trusted ({sum(trusted)})", sizes[trusted].max(), at_most=0.15)


def errors(name, kernel, labels):
    """From the spectra of five sets of 500 items, against real training sets."""
    y, rng = np.eye(10)[labels] - 0.1, np.random.default_rng(0)

    def measured(size, noise):
        known, new = np.split(rng.permutation(len(y)), [size])
        model = wl.GPRegressor("precomputed", noise=noise, intercept=False).fit(kernel[np.ix_(known, known)], y[known])
        return np.mean((model.predict(kernel[np.ix_(new, known)]) - y[new]) ** 2)

    spectra = [
        wl.spectrum(kernel[np.ix_(rows, rows)], y[rows]) for rows in (rng.permutation(len(y))[:500] for _ in range(5))
    ]
    ratios = []
    for noise in (1e-6, 1e-3, 0.1):
        truth = [np.mean([measured(size, noise) for _ in range(max(3000 // size, 6))]) for size in SIZES]
        ratios += [each.error_at(SIZES, noise=noise) / truth for each in spectra]
    print(f"{name}: the largest errors at {SIZES} are {np.abs(np.array(ratios) - 1).max(0).round(3)}", flush=True)


def doubling(name, x, labels, size):
    """The mistakes of `fit` with so many items: stated, foreseen for twice as many, and stated with twice as many."""
    rng = np.random.default_rng(0)

    def expected(count):
        rows = rng.permutation(len(x))[:count]
        return wl.AutoGP(CONVOLUTIONS, whiten=False, invariance=None).fit(x[rows], labels[rows]).expected_

    runs = [(each.value, each.with_twice_the_data, expected(2 * size).value) for each in map(expected, [size] * 10)]
    print(f"{name}, {size}: " + ", ".join(f"{each:.1%}" for each in np.mean(runs, 0)), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar10", help="a file or folder with at least 2,560 of its images")
    parser.add_argument("parts", nargs="*", default=["times", "shares", "errors", "doubling"])
    arguments = parser.parse_args()
    keep_to_two_cores()
    warnings.simplefilter("ignore")
    cifar, digits = wl.load_images(arguments.cifar10, limit=2560), load_digits()
    sets = {"digits": (digits.images[:, None] / 16, digits.target), "CIFAR-10": (cifar.images, cifar.labels)}
    if "times" in arguments.parts:
        times(cifar.images[:16])
    if "shares" in arguments.parts:
        shares(sets["digits"][0])
    for name, (x, labels) in sets.items():
        if "errors" in arguments.parts:
            errors(name, wl.kernel(CONVOLUTIONS, x), labels)
        for size in (200, 800) * ("doubling" in arguments.parts):
            doubling(name, x, labels, size)
