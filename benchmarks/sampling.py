"""`sample` beside drawing weights and calling PyTorch's convolution: width 1024, three 3x3 layers, one 8x8 image."""

import numpy as np
import torch
from torch.nn import functional

import widelimit as wl

from timing import best_times, report

WIDTH, OUR_DRAWS, THEIR_DRAWS = 1024, 400, 8
net = wl.Network(*[wl.Conv(3, weight_var=2.0), wl.ReLU()] * 3, wl.Dense())
x = np.random.default_rng(0).random((1, 1, 8, 8))


def with_weights() -> None:
    """In float32, where PyTorch is fastest; `sample` works in float64."""
    for _ in range(THEIR_DRAWS):
        z = torch.tensor(x, dtype=torch.float32)
        for _ in range(3):
            z = functional.conv2d(
                z * (2 / 9 / z.shape[1]) ** 0.5, torch.randn(WIDTH, z.shape[1], 3, 3), padding=1
            ).relu()
        z.ravel() @ torch.randn(z.numel()) / z.numel() ** 0.5


times = best_times({"ours": lambda: wl.sample(net, x, width=WIDTH, draws=OUR_DRAWS), "theirs": with_weights})
ours, theirs = times["ours"] / OUR_DRAWS, times["theirs"] / THEIR_DRAWS
print(f"per draw: sample {ours * 1e3:.3g} ms, PyTorch {theirs * 1e3:.3g} ms")
report("speed-up of sample over PyTorch", theirs / ours, at_least=20)
