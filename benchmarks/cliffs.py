"""Gradients, tanh, volumes, dense networks and sparse readouts, beside neural-tangents on two cores.

Times are those of whole calls, with the checks of input and the work on each image, and without compilation.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import widelimit as wl

from kernels import environment, run_peer
from timing import best_times, keep_to_two_cores, report

POOLED = wl.Dense(correlation=wl.MeanPool())
DENSE = wl.Network(*[wl.Dense(weight_var=2.0), wl.ReLU()] * 3, wl.Dense())
INDEPENDENT = wl.preset("cnngp14").with_readout(wl.Independent())
ELU = wl.Activation(lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))), name="elu")


class Workload(NamedTuple):
    compute: Callable  # from two sets of images
    images: np.ndarray
    sides: tuple[int, int]  # of the matrix that is timed
    peer: str | None  # its name in run_jax.py
    dtype: str = "float64"


def three(activation, readout=None):
    return partial(wl.kernel, wl.Network(*[wl.Conv(3, weight_var=2.0), activation] * 3, readout or wl.Dense()))


def gradient(net, x1, x2):
    """The value, and then the gradient of its sum in x1. Returns that gradient's norm."""
    tensor = torch.tensor(x1, requires_grad=True)
    wl.kernel(net, tensor, torch.from_numpy(x2)).sum().backward()
    return tensor.grad.norm().numpy()


def dense_in_numpy(x1, x2):
    """With weight_var 2, a ReLU layer keeps each variance."""
    k = x1 @ x2.T * (2 / x1.shape[1])
    scale = 2 * np.sqrt(np.outer(np.vecdot(x1, x1), np.vecdot(x2, x2))) / x1.shape[1]
    for _ in range(3):
        cosine = np.clip(k / scale, -1, 1)
        k = (scale * np.sqrt(1 - cosine**2) + (np.pi - np.arccos(cosine)) * k) / np.pi
    return k / 2


def workloads(x):
    small = x.reshape(-1, 3, 16, 2, 16, 2).mean((3, 5))
    standardised = (small - small.mean()) / small.std()
    volumes = np.random.default_rng(0).random((64, 1, 8, 8, 8))
    features = x.reshape(len(x), -1)
    myrtle5, cnngp14 = wl.preset("myrtle5"), wl.preset("cnngp14")
    triangular = cnngp14.with_readout(wl.Triangular(8))
    return {
        "myrtle5": Workload(partial(wl.kernel, myrtle5), x, (16, 32), "myrtle5"),
        "myrtle5, gradient": Workload(partial(gradient, myrtle5), x, (16, 32), "myrtle5-gradient"),
        "independent": Workload(partial(wl.kernel, INDEPENDENT), x, (256, 256), "cnngp14-independent"),
        "independent, gradient": Workload(
            partial(gradient, INDEPENDENT), x, (256, 256), "cnngp14-independent-gradient"
        ),
        "ReLU": Workload(three(wl.ReLU()), small, (512, 512), "three-independent"),
        "tanh": Workload(three(wl.Tanh()), small, (512, 512), "three-tanh-independent"),
        "tanh, standardised": Workload(three(wl.Tanh()), standardised, (512, 512), "three-tanh-independent"),
        "tanh, bytes": Workload(three(wl.Tanh()), 255 * small, (64, 128), None),
        "ELU": Workload(three(ELU), small, (128, 128), None),
        "picture": Workload(three(wl.ReLU(), POOLED), volumes.reshape(-1, 1, 16, 32), (32, 64), "three"),
        "volume": Workload(three(wl.ReLU(), POOLED), volumes, (32, 64), "three"),
        "dense": Workload(partial(wl.kernel, DENSE), features, (1280, 1280), "dense"),
        "dense, NumPy": Workload(dense_in_numpy, features, (1280, 1280), None),
        "dense, the product alone": Workload(lambda x1, x2: x1 @ x2.T, features, (1280, 1280), None),
        "cnngp14": Workload(partial(wl.kernel, cnngp14), x, (16, 16), "cnngp14"),
        "float32": Workload(partial(wl.kernel, cnngp14, dtype="float32"), x, (16, 32), "cnngp14", "float32"),
        "triangular": Workload(partial(wl.kernel, triangular), x, (32, 32), "cnngp14-triangular"),
        "myrtle10": Workload(partial(wl.kernel, wl.preset("myrtle10")), x, (32, 32), "myrtle10"),
        "myrtle10-correlated": Workload(partial(wl.kernel, wl.preset("myrtle10-correlated")), x, (16, 32), None),
        "NTK": Workload(partial(wl.kernel, myrtle5, kind="ntk"), x, (16, 32), None),
        "both": Workload(partial(wl.kernel, myrtle5, kind=("ntk", "nngp")), x, (16, 32), "myrtle5-both"),
    }


def time_ours(table):
    jobs = {
        name: partial(each.compute, each.images[: each.sides[0]], each.images[-each.sides[1] :])
        for name, each in table.items()
    }
    return {name: time / np.prod(table[name].sides) for name, time in best_times(jobs, rounds=4).items()}


def print_beside_peer(table, ours, python):
    """Returns the peer's times."""
    theirs = {}
    print("| workload | widelimit, ms | neural-tangents, ms | speed-up | its batch size | values differ by |")
    print("|---|---|---|---|---|---|")
    for name, each in table.items():
        cells = [name, f"{ours[name] * 1e3:.3g}"]
        if each.peer and python:
            found = run_peer("neural-tangents", python, each.images, each.peer, each.dtype)
            theirs[name] = found["seconds"]
            apart = abs(found["value"] / np.ravel(each.compute(each.images[:1], each.images[-1:]))[0] - 1)
            is_rough = "tanh" in name or each.dtype == "float32"  # the peer's quadrature, and its long sums
            assert apart < 1e-7 or is_rough, (name, apart)
            cells += [f"{theirs[name] * 1e3:.3g}", f"{theirs[name] / ours[name]:.3g}", found["batch"], f"{apart:.0e}"]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    return theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar10", type=Path, help="at least 2,560 of its images")
    parser.add_argument("--environments", type=Path, default=Path(".peers"), help="where the peer is installed")
    parser.add_argument("--no-jax", action="store_true", help="leave out neural-tangents")
    arguments = parser.parse_args()
    keep_to_two_cores()
    python = None if arguments.no_jax else environment("neural-tangents", arguments.environments)
    table = workloads(wl.load_images(arguments.cifar10, limit=2560).images.astype(float))
    ours = time_ours(table)
    theirs = print_beside_peer(table, ours, python)

    print("\n| ratio | measured | target | |\n|---|---|---|---|")
    for slower, faster, ceiling in [
        ("myrtle5, gradient", "myrtle5", 6),
        ("independent, gradient", "independent", 6),
        ("tanh", "ReLU", 20),
        ("volume", "picture", 3),
        ("dense", "dense, NumPy", 1),
        ("dense", "dense, the product alone", float("inf")),
        ("myrtle10-correlated", "myrtle10", 3),
        ("both", "NTK", 1.1),
    ]:
        report(f"time of {slower} / {faster}", ours[slower] / ours[faster], at_most=ceiling)
    report("speed-up of Triangular(8) over mean pooling", ours["cnngp14"] / ours["triangular"], at_least=4)
    for name, floor in [("myrtle5, gradient", 10), ("independent, gradient", 10), ("dense", 1)] if theirs else []:
        report(f"speed-up over neural-tangents, {name}", theirs[name] / ours[name], at_least=floor)
    for name in ("tanh", "tanh, standardised"):
        compute, images = table[name][:2]
        error = np.abs(compute(images[:8]) / compute(images[:8], engine="reference") - 1).max()
        report(f"error of {name}, against the reference engine", error, at_most=1e-8)


if __name__ == "__main__":
    main()
