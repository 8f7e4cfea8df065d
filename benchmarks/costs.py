"""Wall time and peak memory of whole jobs, each in a fresh process. Name jobs to run only those. Linux only."""

import subprocess
import sys
import tempfile

PRELUDE = """
import re, time
import numpy as np
import widelimit as wl

rng = np.random.default_rng(0)
correlated = wl.Conv(3, weight_var=2.0, bias_var=0.1, correlation=wl.Exponential(1.0)), wl.ReLU()

def digits(n):
    from sklearn.datasets import load_digits
    return load_digits().images[:n, None] / 16
"""
EPILOGUE = """
peak = int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
print(f"{time.perf_counter() - start:.3g} s | {peak / 1e6:.0f} MB |", "" if result is None else result, "|")
"""
# Each job: its set-up, and what is timed.
JOBS = {
    "pooled-32x32": (
        "x = rng.random((3000, 3, 32, 32), np.float32)",
        "wl.kernel(wl.preset('myrtle10'), x[:4], x, dtype='float32')",
    ),
    "pooled-64x64": ("x = rng.random((16, 3, 64, 64))", "wl.kernel(wl.preset('myrtle10'), x)"),
    "gradient-16x64": (
        "x = rng.random((64, 3, 32, 32))",
        "wl.kernel_vjp(wl.preset('myrtle10'), x[:16], x, cotangent=np.ones((16, 64)), params='all')",
    ),
    "gradient-16x64-torch": (
        "import torch; x = torch.rand(80, 3, 32, 32, dtype=torch.float64, requires_grad=True)",
        "wl.kernel(wl.preset('myrtle10'), x[:16], x[16:]).sum().backward()",
    ),
    "first-kernel": (
        "import os; os.environ['NUMBA_CACHE_DIR'] = 'empty'",
        "wl.kernel(wl.preset('digits'), np.ones((1, 1, 8, 8)))",
    ),
    "first-kernel-tanh": (
        "import os; os.environ['NUMBA_CACHE_DIR'] = 'empty'",
        "wl.kernel(wl.Network(wl.Dense(), wl.Tanh()), [[1.0]], kind='ntk')",
    ),
    "store-20000": (
        "x = rng.random((20_000, 1, 8, 8))",
        "wl.store_gram('k.zarr', wl.Network(wl.Conv(3), wl.ReLU(), wl.Dense()), x)",
    ),
    "bracket-2-digits": (
        "x = digits(2)",
        "result = wl.wasserstein_gap(wl.Network(*correlated * 2, wl.Dense()), x, width=128, seed=0)",
    ),
    "bracket-myrtle5": (
        "x = rng.random((1, 3, 32, 32))",
        "result = wl.wasserstein_gap(wl.preset('myrtle5'), x, width=256, seed=0)",
    ),
    "netsor": (
        "x = digits(4)",
        "wl.netsor.from_network(wl.Network(*correlated * 3, wl.Dense(correlation=wl.Matern(2))), x).limit()",
    ),
}

print("| job | time | peak memory | result |\n|---|---|---|---|")
for name in sys.argv[1:] or JOBS:
    script = "\n".join([PRELUDE, JOBS[name][0], "result, start = None, time.perf_counter()", JOBS[name][1], EPILOGUE])
    print(f"| {name} | ", end="", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)
