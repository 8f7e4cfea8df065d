"""`widelimit demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import widelimit as wl
from widelimit.cli.display import Report, table, tell
from widelimit.cli.gap import LEGEND, gap_rows, gap_table
from widelimit.cli.options import FIGURE_SUFFIXES, check_output
from widelimit.cli.sweep import readout_name

LENGTHSCALES = (0.3, 0.5, 1, 2, 3, 5, 10, 30, 100)
SHOWN_LENGTHSCALE = 2
WIDTHS = (16, 64, 256)
TRAINING_IMAGES = 500
FIGURE = Path("widelimit-demo.png")


def demo(output: Annotated[Path, Option("--output", "--plot", "-o", help="Where the figure goes.")] = FIGURE) -> Report:
    """Classify scikit-learn's digits with three readouts, and measure how far finite networks are from the limit."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    from widelimit.cli.figures import demo_figure, save
    from widelimit.inference.classifier import centred_one_hot
    from widelimit.inference.copies import copy_groups
    from widelimit.inference.spectrum import Spectrum

    check_output(output, FIGURE_SUFFIXES)
    digits, net = load_digits(), wl.preset("digits")
    x, x_test, y, y_test = train_test_split(
        digits.images[:, None] / 16, digits.target, train_size=TRAINING_IMAGES, stratify=digits.target, random_state=0
    )
    tell("Computing kernels on the fused engine. The first run also compiles it, which takes some seconds.")
    readouts = [wl.Independent(), *map(wl.Matern, LENGTHSCALES), wl.MeanPool()]
    grams = wl.readout_kernels(net, x, readouts=readouts)
    crosses = wl.readout_kernels(net, x_test, x, readouts=readouts)
    (classes, targets), accuracies = centred_one_hot(y), {}
    groups = copy_groups(x)
    for index, readout in enumerate(readouts):
        spectrum = Spectrum(grams[..., index])
        scores = crosses[..., index] @ spectrum.solve(targets, spectrum.noise_by_leave_one_out(targets, groups))
        accuracies[readout] = float((classes[scores.argmax(1)] == y_test).mean())
    compared = [wl.Independent(), wl.Matern(SHOWN_LENGTHSCALE), wl.MeanPool()]

    correlated = net.with_readout(compared[1])
    gaps = [wl.wasserstein_gap(correlated, x[:1], width=width, seed=0, draws=4096) for width in WIDTHS]
    rows = gap_rows(correlated, x[:1], WIDTHS, gaps, outputs=1)
    save(demo_figure(accuracies, compared, len(x_test), rows), output)
    return Report(
        {"accuracy": {readout_name(each): accuracies[each] for each in compared}, "gap": rows, "figure": output},
        [
            f"An infinitely wide two-layer CNN, given {len(x)} handwritten digits and tested on {len(x_test)} others:",
            table(["readout", "accuracy"], [(readout_name(each), f"{accuracies[each]:.1%}") for each in compared]),
            "How far the finite network with the Matérn readout is from that limit, on one digit:",
            gap_table(rows),
            LEGEND,
            f"The figure is in {output}.",
        ],
    )
