"""widelimit beside neural-tangents, plain jax.jit and the prototype, on 32x32x3 images and two cores.

The first run installs the two JAX peers in environments of their own (3 GB). Compilation is never timed.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import widelimit as wl

from peers import prototype
from timing import best_times, keep_to_two_cores, report

PEERS = Path(__file__).parent / "peers"
CORRELATED_LAYER = [wl.Conv(3, weight_var=2.0, correlation=wl.Matern(1.0)), wl.ReLU()]
NETWORKS = {name: wl.preset(name) for name in ("cnngp14", "myrtle10", "myrtle10-correlated")} | {
    "cnngp14-independent": wl.preset("cnngp14").with_readout(wl.Independent()),
    "cnngp14-correlated": wl.Network(*CORRELATED_LAYER * 14, wl.Dense(correlation=wl.MeanPool())),
}
# Each entry: the network, the side of the matrix that is timed, and the options of `kernel`.
WORKLOADS = {
    "cnngp14 float64": ("cnngp14", 16, {}),
    "cnngp14 float32": ("cnngp14", 32, {"dtype": "float32"}),
    "myrtle10 float64": ("myrtle10", 48, {}),
    "myrtle10 float32": ("myrtle10", 64, {"dtype": "float32"}),
    "cnngp14-independent float64": ("cnngp14-independent", 512, {}),
    "cnngp14-correlated float64": ("cnngp14-correlated", 16, {}),
    "myrtle10-correlated float64": ("myrtle10-correlated", 32, {}),
    "cnngp14 NTK": ("cnngp14", 16, {"kind": "ntk"}),
    "cnngp14 one thread": ("cnngp14", 16, {"threads": 1}),
}
PEER_WORKLOADS = {
    "neural-tangents": ["cnngp14 float64", "cnngp14 float32", "myrtle10 float64", "cnngp14-independent float64"],
    "jax": ["cnngp14 float64", "cnngp14 float32", "cnngp14-independent float64"],
}


def environment(peer: str, folder: Path) -> Path:
    python = folder / peer / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder / peer], check=True)
    subprocess.run([python, "-m", "pip", "install", "-qq", "-r", PEERS / f"{peer}.txt"], check=True)
    return python


def run_peer(peer: str, python: Path, images: np.ndarray, name: str, dtype: str) -> dict:
    """Its `seconds` per entry at its best `batch` size, and a `value` to check."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "images.npy"), images)
        command = [python, PEERS / "run_jax.py", peer, path, name, dtype]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def time_peer(peer: str, python: Path, images: np.ndarray, workload: str) -> float:
    """Seconds per entry at the best batch size, after checking that the peer computes the same kernel."""
    name, dtype = workload.split()
    result = run_peer(peer, python, images, name, dtype)
    ours = wl.kernel(NETWORKS[name], images[:1], images[-1:]).item()
    if dtype == "float64":  # in float32 a peer's long sums lose digits, so its error is only shown
        np.testing.assert_allclose(result["value"], ours, rtol=1e-10)
    error = abs(result["value"] / ours - 1)
    print(f"{peer}, {workload}: {result['seconds'] * 1e3:.4g} ms at batch size {result['batch']}, off by {error:.0e}")
    return result["seconds"]


def time_ours(images: np.ndarray) -> dict:
    jobs, entries = {}, {}
    for workload, (name, side, options) in WORKLOADS.items():
        jobs[workload] = partial(wl.kernel, NETWORKS[name], images[:side], images[-side:], **{"threads": 2} | options)
        entries[workload] = side**2
    for dtype in ("float64", "float32"):
        jobs[f"prototype {dtype}"] = partial(
            prototype.gram, images[:16], images[-16:], 14, np.ones((1, 63, 63)), np.dtype(dtype)
        )
        entries[f"prototype {dtype}"] = 16**2
    seconds = {workload: time / entries[workload] for workload, time in best_times(jobs, rounds=8).items()}
    for workload, time in seconds.items():
        print(f"{workload}: {time * 1e3:.4g} ms", flush=True)
    return seconds


def print_share_of_limit(ours: dict) -> None:
    from peers import multiply_adds  # here, as a release that imports this file need not have what that uses

    for dtype, products in multiply_adds.PER_RELU.items():
        limit = products * multiply_adds.seconds_each(dtype)
        taken = ours[f"cnngp14 {dtype}"] * 2 * multiply_adds.lane_count(dtype) / (14 * 32**4)
        print(
            f"| cnngp14 {dtype}: {taken * 1e9:.2f} ns for a vector and a layer | {limit / taken:.0%} of the limit | | |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--environments", type=Path, default=Path(".peers"), help="where the peers are installed")
    parser.add_argument("--no-jax", action="store_true", help="leave out neural-tangents and jax.jit")
    arguments = parser.parse_args()
    keep_to_two_cores()
    images = np.random.default_rng(0).random((1024, 3, 32, 32))

    print("Time per kernel entry:")
    ours, theirs = time_ours(images), {}
    for peer, workloads in {} if arguments.no_jax else PEER_WORKLOADS.items():
        python = environment(peer, arguments.environments)
        theirs[peer] = {workload: time_peer(peer, python, images, workload) for workload in workloads}

    print("\n| ratio | measured | target | |\n|---|---|---|---|")
    if peer_times := theirs.get("neural-tangents"):
        for workload, floor in zip(PEER_WORKLOADS["neural-tangents"], (30, 90, 20, 12)):
            report(f"speed-up over neural-tangents, {workload}", peer_times[workload] / ours[workload], at_least=floor)
        for workload, time in theirs["jax"].items():
            report(f"speed-up over jax.jit, {workload}", time / ours[workload], at_least=1)
    for slower, faster, ceiling in [
        ("cnngp14 float64", "prototype float64", 1.15),
        ("cnngp14 float32", "prototype float32", 1.15),
        ("cnngp14 NTK", "cnngp14 float64", 1.8),
        ("cnngp14-correlated float64", "cnngp14 float64", 5),
        ("myrtle10-correlated float64", "myrtle10 float64", 3),
    ]:
        report(f"time of {slower} / {faster}", ours[slower] / ours[faster], at_most=ceiling)
    print_share_of_limit(ours)
    report("speed-up of two threads over one", ours["cnngp14 one thread"] / ours["cnngp14 float64"], at_least=1.7)


if __name__ == "__main__":
    main()
