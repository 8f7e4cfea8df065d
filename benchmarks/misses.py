"""How often the bracket misses a distance that is known exactly: dense ReLU chains on one input.

Each cell is a depth and a width. It shows its misses, the median upper limit over the true distance, and a * where most
of the brackets were widened for a heavy tail.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import widelimit as wl

from timing import report

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from relu_chains import chain, exact_distance

DEPTHS = (2, 3, 5, 8, 14, 25, 50)
WIDTHS = (2, 4, 8, 16, 32, 64)
QUADRATURE_ERROR = 1e-9  # of the exact distance

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, default=10, help="runs in each cell")
parser.add_argument("--draws", type=int, help="by default, as the pilot chooses")
options = parser.parse_args()

print(f"| depth | {' | '.join(f'width {width}' for width in WIDTHS)} |\n|{'---|' * (len(WIDTHS) + 1)}")
counts = []
for depth in DEPTHS:
    cells = []
    for width in WIDTHS:
        exact = exact_distance(depth, width)
        seeds = [[depth, width, run] for run in range(options.seeds)]
        gaps = [
            wl.wasserstein_gap(chain(depth), [[1.0]], width=width, seed=each, draws=options.draws) for each in seeds
        ]
        counts.append(sum(not gap.lower - QUADRATURE_ERROR <= exact <= gap.upper + QUADRATURE_ERROR for gap in gaps))
        mark = "*" if np.mean([gap.heavy_tailed for gap in gaps]) > 0.5 else ""
        cells.append(f"{counts[-1]}; {np.median([gap.upper for gap in gaps]) / exact:.2f}{mark}")
    print(f"| {depth} | {' | '.join(cells)} |", flush=True)
print()
runs = len(counts) * options.seeds
report(f"share of misses in {runs} runs at level 99%", sum(counts) / runs, at_most=0.02)
report("most misses in one cell", max(counts), at_most=max(1, options.seeds // 10))
