"""The GPU's engine beside the same recursion in plain jax.jit on the same GPU, and beside the reference one in PyTorch.

Our times are those of whole calls, from images in main memory to a matrix there. The peer's leave out those copies.
"""

import argparse
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cupy
import numpy as np
import torch

import widelimit as wl

from kernels import NETWORKS, run_peer
from peers.multiply_adds import PER_RELU
from timing import best_times

# Each entry: the network, the precision, and the sides of the matrices of the engine and of the recursion.
WORKLOADS = [
    ("myrtle10", "float64", 256, 6),
    ("myrtle10", "float32", 384, 6),
    ("cnngp14", "float64", 128, 4),
    ("cnngp14", "float32", 192, 4),
    ("cnngp14-independent", "float64", 4096, 256),
    ("myrtle10-correlated", "float64", 128, 4),
]
ACTIVATIONS = {"myrtle10": 3 * (32**4 + 16**4 + 8**4), "cnngp14": 14 * 32**4, "cnngp14-independent": 14 * 32**2}
CHAINS = """
extern "C" __global__ void chains(REAL* values, REAL factor) {
    REAL x[8];
    for (int i = 0; i < 8; i++) x[i] = values[i] + threadIdx.x;
    for (int round = 0; round < 8192; round++)
        for (int i = 0; i < 8; i++) x[i] = fma(x[i], factor, REAL(0.25));
    values[8 + blockIdx.x] = x[0] + x[1] + x[2] + x[3] + x[4] + x[5] + x[6] + x[7];
}"""


def multiply_add_seconds(dtype: str) -> float:
    """Of one, when the whole GPU does nothing else."""
    chains = cupy.RawKernel(CHAINS.replace("REAL", "float" if dtype == "float32" else "double"), "chains")
    blocks = 512 * cupy.cuda.Device().attributes["MultiProcessorCount"]
    values = cupy.ones(8 + blocks, dtype)

    def run() -> None:
        chains((blocks,), (256,), (values, np.dtype(dtype).type(0.9)))
        cupy.cuda.Device().synchronize()

    return best_times({"run": run}, rounds=3)["run"] / (blocks * 256 * 8 * 8192)


def seconds_per_entry(compute: Callable, images: np.ndarray | torch.Tensor, side: int) -> float:
    return best_times({"job": lambda: compute(images[:side], images[-side:]).sum().item()}, rounds=3)["job"] / side**2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, default=sys.executable, help="a Python with JAX's CUDA build")
    python = parser.parse_args().peer
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or the peer would ask for memory that we hold
    images = np.random.default_rng(0).random((4096, 3, 32, 32))
    tensors = torch.tensor(images, device="cuda")
    limits = {dtype: products * multiply_add_seconds(dtype) for dtype, products in PER_RELU.items()}
    print(f"Microseconds per kernel entry, on an {torch.cuda.get_device_name()}:\n")
    print("| workload | engine | reference recursion | jax.jit | speed-up | share of the limit | values differ by |")
    for name, dtype, side, small_side in WORKLOADS:
        kernel = partial(wl.kernel, NETWORKS[name], dtype=dtype)
        ours = seconds_per_entry(partial(kernel, engine="cuda"), images, side)
        recursion = seconds_per_entry(partial(kernel, engine="reference"), tensors, small_side)
        torch.cuda.empty_cache()
        cells = [f"{name} {dtype}", f"{ours * 1e6:.3g}", f"{recursion * 1e6:.3g}"]
        if name in ACTIVATIONS:
            found = run_peer("jax", python, images[:1024], name, dtype)
            assert found["platform"] == "gpu", "the peer's JAX has no CUDA"
            apart = abs(found["value"] / kernel(images[:1], images[1023:1024], engine="cuda").item() - 1)
            assert apart < 1e-9 or dtype == "float32", (name, apart)
            cells += [f"{found['seconds'] * 1e6:.3g}", f"{found['seconds'] / ours:.3g}"]
            cells += [f"{ACTIVATIONS[name] * limits[dtype] / ours:.0%}", f"{apart:.0e}"]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
