"""What many readouts, a store and Dask cost, each beside a plain kernel in memory (`myrtle10`, 32x32x3, float32)."""

import tempfile
from pathlib import Path

import numpy as np

import widelimit as wl
from widelimit.kernels.store.cluster import connected

from timing import best_times, report


def main() -> None:
    net, x = wl.preset("myrtle10"), np.random.default_rng(0).random((192, 3, 32, 32))
    readouts = [wl.Matern(scale) for scale in np.logspace(-1, 3, 25)]

    def stored(**options) -> None:
        with tempfile.TemporaryDirectory() as folder:
            wl.store_gram(Path(folder, "k.zarr"), net, x, dtype="float32", threads=2, **options)

    with connected(None, workers=2) as client:
        jobs = {
            "memory": lambda: wl.kernel(net, x, dtype="float32", threads=2),
            "readouts": lambda: wl.readout_kernels(net, x, readouts=readouts, dtype="float32", threads=2),
            "store": stored,
            "dask": lambda: stored(client=client, tile=48),  # ten tiles, so that two workers can share them
        }
        times = best_times(jobs, rounds=3)
    report("time of 25 readouts / one", times["readouts"] / times["memory"], at_most=1.1)
    report("time of a stored run / in memory", times["store"] / times["memory"], at_most=1.1)
    report("throughput of two Dask workers / two threads", times["memory"] / times["dask"], at_least=0.8)


if __name__ == "__main__":
    main()
