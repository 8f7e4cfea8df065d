"""The GPU's engine beside neural-tangents on the same GPU, and beside the reference recursion in PyTorch.

Our times are those of whole calls, from images in main memory to a matrix there. The peer's leave out those copies.
"""

import argparse
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch

import widelimit as wl

from kernels import NETWORKS, run_peer
from timing import best_times

# Each entry: the network, the precision, and the sides of the matrices of the engine and of the recursion.
WORKLOADS = [
    ("cnngp14", "float64", 128, 8),
    ("cnngp14", "float32", 256, 8),
    ("myrtle10", "float64", 256, 8),
    ("cnngp14-independent", "float64", 4096, 256),
    ("myrtle10-correlated", "float64", 128, 8),
]


def seconds_per_entry(compute, images, side):
    job = partial(compute, images[:side], images[-side:])
    return best_times({"job": lambda: job().sum().item()}, rounds=3)["job"] / side**2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--peer", type=Path, default=sys.executable, help="a Python with neural-tangents and JAX's CUDA"
    )
    python = parser.parse_args().peer
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or the peer would ask for memory that we hold
    images = np.random.default_rng(0).random((4096, 3, 32, 32))
    tensors = torch.tensor(images, device="cuda")
    print(f"Microseconds per kernel entry, on an {torch.cuda.get_device_name()}:\n")
    print("| workload | widelimit | the recursion | neural-tangents | speed-up | its batch size | values differ by |")
    print("|---|---|---|---|---|---|---|")
    for name, dtype, side, small_side in WORKLOADS:
        kernel = partial(wl.kernel, NETWORKS[name], dtype=dtype)
        ours = seconds_per_entry(partial(kernel, engine="cuda"), images, side)
        recursion = seconds_per_entry(partial(kernel, engine="reference"), tensors, small_side)
        cells = [f"{name} {dtype}", f"{ours * 1e6:.3g}", f"{recursion * 1e6:.3g}"]
        if "correlated" not in name:
            found = run_peer("neural-tangents", python, images, name, dtype)
            assert found["platform"] == "gpu", "the peer's JAX has no CUDA"
            apart = abs(found["value"] / kernel(images[:1], images[-1:], engine="cuda").item() - 1)
            assert apart < 1e-9 or dtype == "float32", (name, apart)
            cells += [f"{found['seconds'] * 1e6:.3g}", f"{found['seconds'] / ours:.3g}", found["batch"], f"{apart:.0e}"]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
