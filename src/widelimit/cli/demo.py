"""`widelimit demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import widelimit as wl
from widelimit.cli.display import Report, table, tell
from widelimit.cli.gap import LEGEND, gap_rows, gap_table
from widelimit.cli.outputs import FIGURE_SUFFIXES, check_output
from widelimit.cli.sweep import readout_name

FIGURE = Path("widelimit-demo.png")
LENGTHSCALES = (0.3, 0.5, 1, 2, 3, 5, 10, 30, 100)
CORRELATED = wl.Matern(2)
COMPARED = (wl.Independent(), CORRELATED, wl.MeanPool())
WIDTHS = (16, 64, 256)
TRAINING_IMAGES = 500


def demo(output: Annotated[Path, Option("--output", "--plot", "-o", help="Where the figure goes.")] = FIGURE) -> Report:
    """Classify scikit-learn's digits with three readouts, and measure how far finite networks are from the limit."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    from widelimit.gp.sweeps import sweep_readouts
    from widelimit.plots.curves import demo_figure
    from widelimit.support.plotting import save
    from widelimit.width.comparison import bounds_beside

    check_output(output, FIGURE_SUFFIXES)
    tell("Computing kernels on the fused engine. The first run also compiles it, which takes some seconds.")
    digits = load_digits()
    x, x_test, y, y_test = train_test_split(
        digits.images[:, None] / 16, digits.target, train_size=TRAINING_IMAGES, stratify=digits.target, random_state=0
    )
    net = wl.preset("digits")
    readouts = sweep_readouts(LENGTHSCALES)
    grams = wl.readout_kernels(net, x, readouts=readouts)
    crosses = wl.readout_kernels(net, x_test, x, readouts=readouts)
    scores = {
        readout: wl.GPClassifier("precomputed").fit(grams[..., index], y).score(crosses[..., index], y_test)
        for index, readout in enumerate(readouts)
    }
    net = net.with_readout(CORRELATED)
    gaps = {width: wl.wasserstein_gap(net, x[:1], width=width, seed=0, draws=4096) for width in WIDTHS}
    bounds = bounds_beside(net, x[:1], gaps, outputs=1)
    distances = gap_rows(gaps, bounds)

    save(demo_figure(scores, COMPARED, len(x_test), gaps, bounds), output)
    accuracies = {readout_name(each): scores[each] for each in COMPARED}
    return Report(
        {"accuracy": accuracies, "gap": distances, "figure": output},
        [
            f"An infinitely wide two-layer CNN, given {TRAINING_IMAGES} handwritten digits and tested on "
            f"{len(x_test)} others:",
            table(["readout", "accuracy"], [(name, f"{accuracy:.1%}") for name, accuracy in accuracies.items()]),
            "How far the finite network with the Matérn readout is from that limit, on one digit:",
            gap_table(distances),
            LEGEND,
            f"The figure is in {output}.",
        ],
    )
