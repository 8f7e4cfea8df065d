"""How wide must a small CNN be on 32 digits: for its prior to be within 5%, and for its predictions to stay put?

Prints the table of docs/how-wide.md, and draws its figure.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import widelimit as wl
from widelimit.support.plotting import BLUE, GREEN, ORANGE, save, tidy

PRIOR_TOLERANCE = 0.05
SHIFT_TOLERANCE = 0.1

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--images", type=int, default=32)
parser.add_argument("--widths", type=int, nargs="+", default=[8, 16, 32, 64, 128, 256])
parser.add_argument("--draws", type=int, help="by default, as each bracket chooses, and 32,768 for predictions")
parser.add_argument("--figure", type=Path, default=Path("how_wide.png"))
arguments = parser.parse_args()

digits = load_digits()
images = digits.images[:, None] / 16
x = images[: arguments.images]
y = np.where(digits.target[: arguments.images] % 2, 1.0, -1.0)  # odd or even
x_new = images[-16:]
conv = wl.Conv(3, stride=2, weight_var=2.0, bias_var=0.1)
net = wl.Network(conv, wl.ReLU(), conv, wl.ReLU(), wl.Dense())
options = {"seed": 0, "draws": arguments.draws}

for centred in (False, True):
    print(wl.required_width(net, x, tolerance=PRIOR_TOLERANCE, centred=centred, **options), flush=True)

print("| width | prior | centred prior | largest shift | method |\n|---|---|---|---|---|")
priors = []  # lower limit, estimate and upper limit over the scale; plain and centred
shifts = []  # the largest, and its standard error
for width in arguments.widths:
    gaps = [wl.wasserstein_gap(net, x, width=width, centred=centred, **options) for centred in (False, True)]
    priors.append([np.array([gap.lower, gap.estimate, gap.upper]) / gap.scale for gap in gaps])
    predictions = wl.prediction_gap(net, x, y, x_new, width=width, noise=0.1, seed=0, draws=arguments.draws or 2**15)
    furthest = np.abs(predictions.shift).argmax()
    shifts.append((abs(predictions.shift[furthest]), predictions.shift_error[furthest]))
    brackets = " | ".join(f"{lower:.1%} to {upper:.1%}" for lower, _, upper in priors[-1])
    shift = f"{shifts[-1][0]:.3f} ± {shifts[-1][1]:.3f}" if predictions.trusted else "unknown"
    print(f"| {width} | {brackets} | {shift} | {predictions.method or 'not trusted'} |", flush=True)

widths = np.array(arguments.widths)
figure = Figure((10, 3.8), layout="constrained")
left, right = figure.subplots(1, 2, sharex=True)
for (lower, estimate, upper), colour, name in zip(
    np.transpose(priors, (1, 2, 0)), (BLUE, ORANGE), ("plain", "centred")
):
    left.fill_between(widths, lower, upper, color=colour, alpha=0.25, linewidth=0, label=f"{name}: bracket")
    left.loglog(widths, estimate, ".:", color=colour, label=f"{name}: estimate")
left.axhline(PRIOR_TOLERANCE, color=GREEN, linewidth=1, label="5%")
tidy(left, "The prior", "width (channels)", "Wasserstein-2 distance / scale")

sizes, errors = np.transpose(shifts)
is_trusted = np.isfinite(errors)
right.errorbar(widths[is_trusted], sizes[is_trusted], 2 * errors[is_trusted], fmt="o-", color=BLUE, label="± 2 errors")
for width in widths[~is_trusted]:
    right.text(
        width, 0.03, "not trusted", rotation=90, ha="center", color="grey", transform=right.get_xaxis_transform()
    )
right.axhline(SHIFT_TOLERANCE, color=GREEN, linewidth=1, label="a tenth of a deviation")
right.set_ylim(bottom=0)
tidy(right, "The predictions on 16 new digits", "width (channels)", "largest shift of a mean, in deviations")
for axes in (left, right):
    axes.set_xticks(widths, map(str, widths))
    axes.set_xticks([], minor=True)
    axes.legend(frameon=False, fontsize=9)
save(figure, arguments.figure)
