"""JAX scripts on widelimit and on neural-tangents, on two cores; and what `jit` adds to the time of a kernel."""

import argparse
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np

import widelimit as wl
import widelimit.neural_tangents as nt

from kernels import PEERS, environment
from peers import run_scripts
from peers.scripts import flat
from timing import best_times, keep_to_two_cores, report

LEAST_SPEED_UPS = {"distillation": 20, "text": 5, "graphs": 5} | dict.fromkeys(
    ["attention", "empirical_dense", "empirical_convolutional"], 1 / 1.2
)


def compare_with_kernel():
    x = np.random.default_rng(0).normal(size=(512, 32, 32, 3)).astype("float32")
    for script, count in [(run_scripts.myrtle5, 32), (flat, 256)]:
        kernel_fn = script(nt.stax)[2]
        sets = x[:count], x[-count:]
        compiled = partial(jax.jit(kernel_fn, static_argnums=2), *map(jax.numpy.asarray, sets), "nngp")
        images = [np.ascontiguousarray(np.moveaxis(each, -1, 1)) for each in sets]
        jobs = {
            "jit": lambda compiled=compiled: compiled().block_until_ready(),
            "kernel": partial(wl.kernel, nt.to_network(kernel_fn, x.shape).net, *images, dtype="float32"),
        }
        times = best_times(jobs, rounds=15)
        claim = f"{script.__name__}, {count} x {count}, {times['kernel'] * 1e3:.0f} ms: jit(kernel_fn) / kernel"
        report(claim, times["jit"] / times["kernel"], at_most=1.1)


def timed(python, module, workload):
    command = [python, PEERS / "run_scripts.py", module, workload]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=LEAST_SPEED_UPS, help=", ".join(LEAST_SPEED_UPS))
    parser.add_argument("--environments", type=Path, default=Path(".peers"), help="where the peer is installed")
    arguments = parser.parse_args()
    keep_to_two_cores()
    python = environment("neural-tangents", arguments.environments)
    print("| measure | measured | target | |\n|---|---|---|---|")
    compare_with_kernel()
    for workload in arguments.workloads:
        ours, theirs = timed(sys.executable, nt.__name__, workload), timed(python, "neural_tangents", workload)
        np.testing.assert_allclose(ours["value"], theirs["value"], rtol=5e-3)  # in float32, through a solve
        seconds = min(theirs["seconds"]), min(ours["seconds"])
        claim = f"{workload}: speed-up, from {seconds[0]:.3g} s to {seconds[1]:.3g} s"
        report(claim, seconds[0] / seconds[1], at_least=round(LEAST_SPEED_UPS[workload], 2))


if __name__ == "__main__":
    main()
