"""The kernels of PyTorch modules on two cores: time, memory, coverage, and speed beside a release and neural-tangents.

The architectures are those of the tests. What is timed or weighed runs in a process of its own.
"""

import argparse
import multiprocessing
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

import widelimit as wl

from kernels import environment, run_peer
from timing import ROOT, best_times, keep_to_two_cores, report, source_at

sys.path.append(str(ROOT / "tests"))
import architectures

RELEASE = "6ba3ac6"
BOTH = ("nngp", "ntk")
SEEDS = 200


def apart(job, *arguments):
    """What the job gives, its seconds, and its process's peak in GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measured, job, *arguments).result()


def measured(job, *arguments):
    torch.manual_seed(0)
    start = time.perf_counter()
    found = job(*arguments)
    peak = int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    return found, time.perf_counter() - start, peak / 1e9


def limit_errors(make, x):
    return [f"{each.relative_error:.1%}" for each in wl.limit_kernel(make(), x, kind=BOTH, seed=0)]


def limits(x):
    errors, seconds, _ = apart(limit_errors, architectures.resnet18, x[:16])
    report(f"seconds for ResNet-18 on 16 images, to {errors}", seconds, at_most=60)
    errors, seconds, peak = apart(limit_errors, architectures.cifar_resnet18, x[:16])
    report(f"seconds with a 3x3 stem and no pooling, to {errors} in {peak:.2f} GB", seconds, at_most=60)


def many_images(x):
    errors, seconds, peak = apart(limit_errors, architectures.resnet18, x[:256])
    report(f"GB for ResNet-18 on 256 images, to {errors} in {seconds:.0f} s", peak, at_most=2)


def empirical_ntk(x, is_training):
    return wl.empirical_kernel(architectures.resnet18().train(is_training), x, kind="ntk")


def empirical(x):
    for mode in ("eval", "training"):
        _, seconds, peak = apart(empirical_ntk, x[:100], mode == "training")
        report(f"GB for the empirical NTK of 100 images in {mode} mode, in {seconds:.0f} s", peak, at_most=2)


def plain(m, x):
    return m.conv(m.conv(x, 3, 2).relu(), 3).relu().mean((2, 3))


def gates(m, x):
    """Squeeze-and-excitation, and a gated linear unit. Finite networks are far from this limit."""
    x = m.conv(x, 3, 2).relu()
    x = x * m.conv(m.conv(x.mean((2, 3), keepdim=True), 1).relu(), 1).sigmoid()
    return (m.conv(x, 1) * nn.functional.gelu(m.conv(x, 1))).mean((2, 3))


def coverage(_):
    from reference_modules import BODIES, IMAGES, Layers  # here, as the release that imports this file cannot

    for body in (plain, BODIES["convnext"], gates):
        torch.manual_seed(0)
        module = Layers(body, 64)
        for kind in BOTH:
            exact = wl.limit_kernel(module, IMAGES, kind=kind)
            assert exact.exact
            found = [wl.limit_kernel(module, IMAGES, kind=kind, method="sampled", seed=seed) for seed in range(SEEDS)]
            held = np.mean([np.abs(each.mean - exact.mean) <= 1.96 * each.standard_error for each in found])
            report(f"share of entries within their 95% intervals, {body.__name__}, {kind}", held, at_least=0.92)


def small_resnet():
    """Batch normalisation, max pooling and two blocks."""
    return architectures.resnet(64, 2, 1, [architectures.conv_bn(3, 64), nn.ReLU(), nn.MaxPool2d(3, 2, 1)])


def seconds_to_one_percent(make, x, kind, draws):
    """From the time and the standard errors of so many draws, after two that load everything."""
    wl.sampled_kernel(make, x[:2], kind=kind, draws=2, seed=0)
    start = time.perf_counter()
    found = wl.sampled_kernel(make, x, kind=kind, draws=draws, seed=0)
    error = np.linalg.norm(found.standard_error) / np.linalg.norm(found.mean)
    return (time.perf_counter() - start) * (error / 0.01) ** 2


def beside_release(release, make, x, kind, draws, their_draws):
    now = apart(seconds_to_one_percent, make, x, kind, draws)[0]
    sys.path.insert(0, release)  # which a new process inherits
    then = apart(seconds_to_one_percent, make, x, kind, their_draws)[0]
    sys.path.remove(release)
    return now, then


def sampled(x):
    small = x[:16].reshape(16, 3, 8, 4, 8, 4).mean((3, 5))
    cases = [(small_resnet, small, 1000, 100, 5), (architectures.resnet18, x[:16], 200, 8, 1)]
    with tempfile.TemporaryDirectory() as scratch:
        release = str(source_at(RELEASE, scratch))
        for make, images, draws, of_their_ntk, rounds in cases:
            for kind, theirs, floor in [("nngp", draws, 30), ("ntk", of_their_ntk, 5)]:
                times = [beside_release(release, make, images, kind, draws, theirs) for _ in range(rounds)]
                now, then = np.min(times, axis=0)
                claim = f"speed-up of sampled_kernel, {make.__name__}, {kind}: {now:.3g} s for 1% against {then:.3g}"
                report(claim, then / now, at_least=floor)


def exact_networks():
    """Those of peers/scripts.py."""
    stem, norm = wl.Conv(2, stride=2, padding="valid"), wl.LayerNorm(eps=1e-6)
    block = wl.Residual([wl.Conv(7, depthwise=True), norm, wl.Conv(1), wl.GELU(), wl.Conv(1)])
    unit = wl.Product([wl.Conv(3)], [wl.Conv(3), wl.GELU()])
    head = wl.GlobalAvgPool(), wl.Dense()
    return {"convnext": wl.Network(stem, norm, block, *head), "gated": wl.Network(stem, wl.ReLU(), unit, unit, *head)}


def beside_peer(x, environments):
    python, x = environment("neural-tangents", environments), x.astype(float)
    for name, net in exact_networks().items():
        theirs = run_peer("neural-tangents", python, x, name, "float64")
        np.testing.assert_allclose(theirs["value"], wl.kernel(net, x[:1], x[-1:]).item(), rtol=1e-8)
        ours = best_times({name: partial(wl.kernel, net, x[:64], x[-64:])})[name] / 64**2
        claim = f"speed-up over neural-tangents, {name}: {ours * 1e3:.3g} ms against {theirs['seconds'] * 1e3:.3g}"
        report(claim, theirs["seconds"] / ours, at_least=20)


def main():
    parts = {each.__name__: each for each in (limits, many_images, empirical, coverage, sampled, beside_peer)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar10", type=Path, help="at least 256 of its images")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--environments", type=Path, default=Path(".peers"), help="where the peer is installed")
    arguments = parser.parse_args()
    parts["beside_peer"] = partial(beside_peer, environments=arguments.environments)
    keep_to_two_cores()
    x = wl.load_images(arguments.cifar10, limit=256).images.astype(np.float32)
    print("| claim | measured | target | |\n|---|---|---|---|")
    for name in arguments.only:
        parts[name]((x - x.mean()) / x.std())


if __name__ == "__main__":
    main()
