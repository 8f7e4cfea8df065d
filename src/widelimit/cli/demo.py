"""`widelimit demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from widelimit.cli.display import Report, table, tell
from widelimit.cli.gap import LEGEND, gap_table
from widelimit.cli.outputs import FIGURE_SUFFIXES, check_output
from widelimit.cli.sweep import readout_name

FIGURE = Path("widelimit-demo.png")


def demo(output: Annotated[Path, Option("--output", "--plot", "-o", help="Where the figure goes.")] = FIGURE) -> Report:
    """Classify scikit-learn's digits with three readouts, and measure how far finite networks are from the limit."""
    from widelimit.plots.curves import demo_figure
    from widelimit.plotting import save
    from widelimit.workflows.demo import COMPARED, TRAINING_IMAGES, run_demo

    check_output(output, FIGURE_SUFFIXES)
    tell("Computing kernels on the fused engine. The first run also compiles it, which takes some seconds.")
    result = run_demo()
    save(demo_figure(result.accuracies, COMPARED, result.test_images, result.distances), output)
    accuracies = {readout_name(each): result.accuracies[each] for each in COMPARED}
    return Report(
        {"accuracy": accuracies, "gap": result.distances, "figure": output},
        [
            f"An infinitely wide two-layer CNN, given {TRAINING_IMAGES} handwritten digits and tested on "
            f"{result.test_images} others:",
            table(["readout", "accuracy"], [(name, f"{accuracy:.1%}") for name, accuracy in accuracies.items()]),
            "How far the finite network with the Matérn readout is from that limit, on one digit:",
            gap_table(result.distances),
            LEGEND,
            f"The figure is in {output}.",
        ],
    )
