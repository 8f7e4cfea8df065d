"""`widelimit prediction-gap`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

import widelimit as wl
from widelimit.cli.display import Report, table
from widelimit.cli.flags import with_flags
from widelimit.cli.forecast import size_check
from widelimit.cli.loading import Loading
from widelimit.cli.options import Data, Model, Plot, Readout, Threads, load_model
from widelimit.cli.outputs import FIGURE_SUFFIXES, check_output
from widelimit.data.contents import SPLITS
from widelimit.errors import one_of, whole_number
from widelimit.kernels.exact import ExactKernel

DEFAULT_IMAGES = 32
REGRESSION_HELP = "The labels are numbers to predict. Otherwise each class is a target, or one of two classes."
ARRAYS = ("mean", "variance", "mean_error", "variance_error", "gp_mean", "gp_variance", "shift", "shift_error")
HEADINGS = ("", "image", "target", "GP mean", "GP deviation", "finite mean", "finite deviation", "shift", "its error")
FACTS = ("trusted", "method", "effective_draws", "zeta", "draws", "noise")


def prediction_gap(
    model: Model,
    data: Data,
    test: Annotated[Path, Argument(metavar="TEST", help="Images to predict.")],
    *,
    width: Annotated[int, Option(help="Channels in each hidden layer.")],
    regression: Annotated[bool, Option("--regression", help=REGRESSION_HELP)] = False,
    noise: Annotated[
        float | None, Option(help="Relative to the kernel's diagonal.", show_default="the likeliest")
    ] = None,
    output_scale: Annotated[float | None, Option(help="A factor of the kernel.", show_default="the likeliest")] = None,
    test_split: Annotated[str, Option(help="As --split, for TEST.")] = "test",
    test_limit: Annotated[int, Option(help="As --limit, for TEST.")] = 16,
    draws: Annotated[int | None, Option(help="Finite networks to draw.", show_default="4096 or more")] = None,
    seed: Annotated[int, Option(help="Of the random draws.")] = 0,
    plot: Plot = None,
    readout: Readout = None,
    threads: Threads = None,
    loading: Loading,
) -> Report:
    """Compare a finite Bayesian network's predictions with its limit's, on 32 images unless --limit says so."""
    from widelimit.width.predictions.gap import targets_of

    check_output(plot, FIGURE_SUFFIXES, data, test)
    choice: dict[str, Any] = {"split": one_of("test_split", test_split, SPLITS)}
    choice["limit"] = whole_number("test_limit", test_limit)
    net = load_model(model, readout)
    loading = loading.suited_to(net)
    check = size_check(ExactKernel(net, threads=threads))
    training, labels = loading.load_labelled(
        data, check, limit=DEFAULT_IMAGES if loading.limit is None else loading.limit
    )
    tested = loading.load_beside(training, test, check, **choice)
    names, targets = targets_of(labels, regression, training.task)
    options: dict[str, Any] = {"noise": noise, "output_scale": output_scale, "draws": draws, "threads": threads}
    gap = wl.prediction_gap(net, training.data.images, targets, tested.data.images, width=width, seed=seed, **options)

    sources = tested.data.sources.tolist()
    result: dict[str, Any] = {"images": len(targets), "test_images": sources, "targets": names, "width": width}
    result |= {name: getattr(gap, name) for name in FACTS} | {"output_scale": gap.output_scale.tolist()}
    result["advice"] = gap.advice and with_flags(gap.advice)
    for name in ARRAYS:
        result[name] = getattr(gap, name).tolist() if gap.trusted or not name.endswith("error") else None

    def row(image: int, target: int) -> list[Any]:
        at = image, target
        values = gap.gp_mean[at], np.sqrt(gap.gp_variance[at]), gap.mean[at], np.sqrt(gap.variance[at]), gap.shift[at]
        shown = [*values, gap.shift_error[at]] if gap.trusted else [*values[:2], None, None, None, None]
        return [image, sources[image], names[target], *shown]

    rows = [row(*each) for each in enumerate(gap.gp_mean.argmax(1).tolist())]
    lines = ["The GP is the infinite network's Gaussian process, and the shift is in its deviations."]
    if len(names) > 1:
        lines.append("Each image shows the target with the largest GP mean; --json has them all.")
    lines += [with_flags(finding) for finding in gap.findings()]
    if plot:
        target = int(np.abs(gap.shift).max(0).argmax())
        gap.plot(plot, target=target)
        lines.append(f"The figure is in {plot}. It shows the target that moves most, {names[target]}.")
    return Report(result, [table(HEADINGS, rows, text_columns=3), *lines])
