"""How often the bracket misses a distance that is known exactly, and how tight it is.

"chains" are dense ReLU chains on one input. Each cell is a depth and a width, and shows its misses, the median upper
limit over the true distance, and a * where most of the brackets were widened for a heavy tail.

"outputs" are two linear layers on 1, 16 and 100 orthogonal inputs. A row shows the misses below and above, and the
median of each limit and of the estimate over the true distance.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from scipy import stats

import widelimit as wl

from timing import report

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import relu_chains
import wishart

DEPTHS = (2, 3, 5, 8, 14, 25, 50)
WIDTHS = (2, 4, 8, 16, 32, 64)
OUTPUTS_AND_WIDTHS = ((1, 16), (1, 1024), (16, 16), (16, 1024), (100, 400))
QUADRATURE_ERROR = 1e-9  # of the exact distance
LEVEL = 0.01


def chains(seeds, draws):
    print(f"| depth | {' | '.join(f'width {width}' for width in WIDTHS)} |\n|{'---|' * (len(WIDTHS) + 1)}")
    counts = []
    for depth in DEPTHS:
        cells = []
        for width in WIDTHS:
            exact = relu_chains.exact_distance(depth, width)
            net = relu_chains.chain(depth)
            gaps = [
                wl.wasserstein_gap(net, [[1.0]], width=width, seed=[depth, width, run], draws=draws, progress=False)
                for run in range(seeds)
            ]
            counts.append(
                sum(not gap.lower - QUADRATURE_ERROR <= exact <= gap.upper + QUADRATURE_ERROR for gap in gaps)
            )
            mark = "*" if np.mean([gap.heavy_tailed for gap in gaps]) > 0.5 else ""
            cells.append(f"{counts[-1]}; {np.median([gap.upper for gap in gaps]) / exact:.2f}{mark}")
        print(f"| {depth} | {' | '.join(cells)} |", flush=True)
    print()
    runs = len(counts) * seeds
    report(f"share of misses in {runs} runs at level 99%", sum(counts) / runs, at_most=2 * LEVEL)
    report("most misses in one cell", max(counts), at_most=max(1, seeds // 10))


def outputs(seeds, draws):
    print("| outputs | width | too high, too low | lower | estimate | upper | limits used |\n" + "|---" * 7 + "|")
    counts = []
    for size, width in OUTPUTS_AND_WIDTHS:
        exact = wishart.exact_distance(size, width)
        x = wishart.orthogonal(size)
        gaps = [
            wl.wasserstein_gap(wishart.LINEAR, x, width=width, seed=[size, width, run], draws=draws, progress=False)
            for run in range(seeds)
        ]
        ratios = np.array([(gap.lower, gap.estimate, gap.upper) for gap in gaps]) / exact
        misses = (ratios[:, 0] > 1).sum(), (ratios[:, 2] < 1).sum()
        counts.append(sum(misses))
        medians = " | ".join(f"{each:.2f}" for each in np.median(ratios, 0))
        used = Counter(f"{gap.lower_method} and {gap.upper_method}" for gap in gaps).most_common(1)[0][0]
        print(f"| {size} | {width:,} | {misses[0]}, {misses[1]} | {medians} | {used} |", flush=True)
    print()
    report(f"share of misses in {len(counts) * seeds} runs at level 99%", np.mean(counts) / seeds, at_most=LEVEL)
    report("most misses in one row", max(counts), at_most=stats.binom.ppf(0.95, seeds, LEVEL))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("family", choices=["chains", "outputs"])
parser.add_argument("--seeds", type=int, help="runs in each case; by default 10 for chains and 200 for outputs")
parser.add_argument("--draws", type=int, help="by default, as the pilot chooses")
options = parser.parse_args()
if options.family == "chains":
    chains(options.seeds or 10, options.draws)
else:
    outputs(options.seeds or 200, options.draws)
