"""How often the bracket misses a distance that is known exactly, and how tight it is.

"chains" are dense ReLU chains on one input. Each cell is a depth and a width, and shows its misses, the median upper
limit over the true distance, and a * where most of the brackets were widened for a heavy tail.

"outputs" are two linear layers on 1, 16 and 100 orthogonal inputs. A row shows the misses below and above, and the
median of each limit and of the estimate over the true distance.

"predictions" are random regressions with deep linear networks, whose posterior is known. A row shows how far the means
and the variances of `prediction_gap` lie from it, in their standard errors.
"""

import argparse
import sys
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from scipy import stats

import widelimit as wl
from widelimit.width.bracket.result import limits_in_words

from timing import report

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import deep_linear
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
        used = Counter(map(limits_in_words, gaps)).most_common(1)[0][0]
        print(f"| {size} | {width:,} | {misses[0]}, {misses[1]} | {medians} | {used} |", flush=True)
    print()
    report(f"share of misses in {len(counts) * seeds} runs at level 99%", np.mean(counts) / seeds, at_most=LEVEL)
    report("most misses in one row", max(counts), at_most=stats.binom.ppf(0.95, seeds, LEVEL))


def random_regression(rng):
    """Its inputs may have a low rank, and its noise and output scale may be far from the data's."""
    images, features = rng.choice([8, 32, 100]), rng.choice([1, 3, 10, 40])
    x = rng.normal(size=(images + 1, features)) / np.arange(1, features + 1) ** rng.choice([0, 1])
    y = x @ rng.normal(size=features) / features**0.5 + rng.choice([0, 0.1, 1]) * rng.normal(size=len(x))
    options = {"width": int(2 ** rng.integers(4, 12)), "noise": rng.choice([0.01, 0.1, 1])}
    return (x[:-1], y[:-1], x[-1:]), options | {"output_scale": rng.choice([None, None, 0.03, 0.3, 10])}


def predictions(seeds, draws):
    warnings.filterwarnings("ignore", "neither importance sampling")
    warnings.filterwarnings("ignore", ".* have a near copy")  # inputs of one feature often do
    scores = defaultdict(list)
    for seed in range(seeds):
        data, options = random_regression(np.random.default_rng(seed))
        hidden = 1 + seed % 2
        gap = wl.prediction_gap(deep_linear.network(hidden), *data, **options, seed=seed, draws=draws, progress=False)
        mean, variance = deep_linear.exact_moments(*data, hidden=hidden, **options | {"output_scale": gap.output_scale})
        scores[gap.method].append([(gap.mean - mean) / gap.mean_error, (gap.variance - variance) / gap.variance_error])
    print(f"{len(scores.pop(None, []))} of {seeds} are not trusted.\n")
    print("| method | cases | root mean square | beyond 3 | largest |\n" + "|---" * 5 + "|")
    for method, each in scores.items():
        sizes = np.abs(each)
        usual = np.sqrt(np.mean(sizes**2))
        print(f"| {method} | {len(each)} | {usual:.2f} | {np.mean(sizes > 3):.1%} | {sizes.max():.1f} |")
    print()
    report("share beyond 3 standard errors", np.mean(np.abs(np.concatenate([*scores.values()])) > 3), at_most=LEVEL)


FAMILIES = {"chains": (chains, 10), "outputs": (outputs, 200), "predictions": (predictions, 1000)}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("family", choices=FAMILIES)
parser.add_argument("--seeds", type=int, help="runs in each case; by default 10, 200 and 1,000")
parser.add_argument("--draws", type=int, help="by default, as the pilot chooses")
options = parser.parse_args()
measure, seeds = FAMILIES[options.family]
measure(options.seeds or seeds, options.draws)
