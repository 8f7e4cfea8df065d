"""Time and peak memory of reading 60,000 images of 28x28, against a release: reading.py COMMIT. Linux only.

Each read is a fresh process, and includes importing the readers. The versions take turns; the best of five counts.
"""

import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from timing import ROOT, report, source_at

IMAGES = 60_000
READ = r"""
import re, sys, time
import widelimit as wl
start = time.perf_counter()
wl.load_images(sys.argv[1])
print(time.perf_counter() - start, re.search(r"VmHWM:\s+(\d+)", open("/proc/self/status").read())[1])
"""


def write_files(folder: Path) -> list[Path]:
    rng = np.random.default_rng(0)
    (folder / "images-idx3").write_bytes(struct.pack(">4I", 0x803, IMAGES, 28, 28) + rng.bytes(IMAGES * 784))
    (folder / "labels-idx1").write_bytes(struct.pack(">2I", 0x801, IMAGES) + bytes(range(10)) * (IMAGES // 10))
    header = "label," + ",".join(f"pixel{i}" for i in range(784)) + "\n"
    pixels = [",".join(map(str, rng.integers(256, size=784))) for _ in range(1000)] * (IMAGES // 1000)
    for name, label in {"plain.csv": "{}", "quoted.csv": '"café {}"'}.items():
        rows = "".join(f"{label.format(index % 10)},{row}\n" for index, row in enumerate(pixels))
        (folder / name).write_text(header + rows, encoding="cp1252")
    return [folder / name for name in ("images-idx3", "plain.csv", "quoted.csv")]


def cost(source: Path, file: Path) -> list[float]:
    environment = os.environ | {"PYTHONPATH": str(source), "PYTHONDONTWRITEBYTECODE": ""}
    output = subprocess.run([sys.executable, "-c", READ, file], env=environment, check=True, capture_output=True).stdout
    seconds, kibibytes = map(float, output.split())
    return [seconds, kibibytes * 1024 / 1e6]


with tempfile.TemporaryDirectory() as scratch:
    sources = [ROOT / "src", source_at(sys.argv[1], scratch)]
    for file in write_files(Path(scratch)):
        ours, theirs = np.min([[cost(source, file) for source in sources] for _ in range(5)], axis=0)
        for unit, now, then in zip(("s", "MB"), ours, theirs):
            report(f"{file.name}: {now:.3g} {unit} against {then:.3g} {unit}", now / then, at_most=1.3)
