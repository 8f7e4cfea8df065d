"""The time of a quarter of each workload of kernels.py, against a release: release.py COMMIT

Each version runs in a process of its own, and they take turns. The release runs twice, which shows the noise.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from kernels import WORKLOADS
from timing import ROOT, report, source_at

ROUNDS = 10
SERVE = """
import sys, time
import numpy as np
import widelimit as wl
from kernels import NETWORKS, WORKLOADS

images = np.random.default_rng(0).random((1024, 3, 32, 32))
for line in sys.stdin:
    name, side, options = WORKLOADS[line.strip()]
    start = time.perf_counter()
    wl.kernel(NETWORKS[name], images[: side // 4], images[-side:], **options)
    print(time.perf_counter() - start, flush=True)
"""


def server(source: Path) -> subprocess.Popen:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(source), str(ROOT / "benchmarks")])}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", SERVE], env=environment, text=True, **pipes)


def seconds(process: subprocess.Popen, workload: str) -> float:
    print(workload, file=process.stdin, flush=True)
    return float(process.stdout.readline())


with tempfile.TemporaryDirectory() as scratch:
    release = source_at(sys.argv[1], scratch)
    with server(ROOT / "src") as ours, server(release) as theirs, server(release) as theirs_again:
        for workload in WORKLOADS:
            rounds = [[seconds(each, workload) for each in (ours, theirs, theirs_again)] for _ in range(ROUNDS)]
            now, then, again = map(min, zip(*rounds))
            report(f"{workload} (the release against itself: {again / then:.2f})", now / then, at_most=1.05)
