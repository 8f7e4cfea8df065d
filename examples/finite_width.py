"""Do correlation, depth and patch overlap really call for more width, as Remark 2.3 of Alesma's thesis predicts?

Prints each network's relative distance from its limit on one digit, beside Theorem 2.1, and draws a figure.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import widelimit as wl

COLOURS = ("#0072B2", "#E69F00", "#009E73")  # which colour-blind readers can tell apart


def network(correlation=None, depth=2, size=3) -> wl.Network:
    """Circular padding keeps every position alike, so that the filter's size changes nothing but the overlap."""
    prior = {"weight_var": 2.0, "bias_var": 0.1, "correlation": correlation}
    return wl.Network(*[wl.Conv(size, padding_mode="circular", **prior), wl.ReLU()] * depth, wl.Dense(**prior))


PANELS = {
    "Correlation, in every layer": {
        "independent": network(),
        "exponential, length 1": network(wl.Exponential(1.0)),
        "mean-pooled": network(wl.MeanPool()),
    },
    "Depth": {f"{depth} convolution{'s' * (depth > 1)}": network(depth=depth) for depth in (1, 2, 4)},
    "Patch overlap": {f"{size}x{size} filters": network(size=size) for size in (1, 3, 5)},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", type=int, nargs="+", default=[16, 32, 64, 128])
    parser.add_argument("--draws", type=int, default=8192)
    parser.add_argument("--figure", type=Path, default=Path("finite_width.png"))
    arguments = parser.parse_args()
    x, widths, measured = load_digits().images[:1, None] / 16, arguments.widths, {}

    print(f"| network | distance / scale at width {widths[-1]} | slopes | Theorem 2.1 / scale |\n|---|---|---|---|")
    figure = Figure((11, 3.6), layout="constrained")
    for axes, (title, nets) in zip(figure.subplots(1, 3, sharey=True), PANELS.items()):
        for (name, net), colour, line in zip(nets.items(), COLOURS, ("-", "-", "--")):
            if net not in measured:
                measured[net] = [wl.wasserstein_gap(net, x, width=w, seed=0, draws=arguments.draws) for w in widths]
            limits = np.array([(gap.lower, gap.upper) for gap in measured[net]]) / measured[net][0].scale
            slopes = np.polyfit(np.log(widths), np.log(limits), 1)[0]
            theorem = wl.wasserstein_bound(net, x, width=widths[-1]).theorem / measured[net][0].scale
            bracket = " to ".join(f"{limit:.4f}" for limit in limits[-1])
            print(f"| {name} | {bracket} | {slopes[0]:.2f}, {slopes[1]:.2f} | {theorem:.3g} |")
            axes.fill_between(widths, *limits.T, facecolor=(colour, 0.2), edgecolor=colour, linestyle=line, label=name)
        axes.set(xscale="log", yscale="log", xlabel="width (channels)")
        axes.set_title(title, loc="left", fontsize=11)
        axes.set_xticks(widths, map(str, widths))
        axes.set_xticks([], minor=True)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25, which="both", linewidth=0.5)
        axes.legend(frameon=False, loc="lower left")
    figure.axes[0].set_ylabel("Wasserstein-2 distance / scale")
    figure.savefig(arguments.figure, dpi=150)


if __name__ == "__main__":
    main()
