"""`widelimit sweep`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import widelimit as wl
from widelimit.cli.display import Report, table
from widelimit.cli.forecast import announce_kernels, size_check
from widelimit.cli.loading import Loading
from widelimit.cli.options import (
    Cluster,
    Computing,
    Data,
    Groups,
    Model,
    OnlyClasses,
    Plot,
    Shuffle,
    Store,
    Whitening,
    load_model,
    numbers,
)
from widelimit.cli.outputs import FIGURE_SUFFIXES, check_output

if TYPE_CHECKING:
    from widelimit.gp.sweeps import Score

CAVEAT = "Each figure is at the best noise on the same folds, and so is slightly optimistic."


def sweep(
    model: Model,
    data: Data,
    *,
    lengthscales: Annotated[
        list[str] | None, Option(help="Of the Matérn-3/2 readout, such as 1,3,10.", show_default="0.1 to 30,000")
    ] = None,
    sizes: Annotated[
        list[str] | None, Option(help="Numbers of images, such as 160,320.", show_default="all, 1/2, 1/4, 1/8")
    ] = None,
    folds: Annotated[int, Option(help="For cross-validation.")] = 4,
    shuffle: Shuffle = True,
    groups: Groups = None,
    task: OnlyClasses = None,
    plot: Plot = None,
    store: Store = None,
    computing: Computing,
    whitening: Whitening,
    cluster: Cluster,
    loading: Loading,
) -> Report:
    """Cross-validate readouts from independent to mean-pooled, from one pass of the network."""
    from widelimit.gp.classification import sweep_work
    from widelimit.gp.copies import copies_text
    from widelimit.gp.sweeps import LENGTHSCALES
    from widelimit.gp.targets import checked_classes

    check_output(plot, FIGURE_SUFFIXES, data)
    plan: dict[str, Any] = {
        "lengthscales": numbers("--lengthscales", lengthscales or None, float) or LENGTHSCALES,
        "sizes": numbers("--sizes", sizes),
        "folds": folds,
    }
    net = load_model(model)
    loading = loading.suited_to(net)
    kernel = computing.kernel(net, readouts=[wl.Independent(), wl.MeanPool()])
    loaded, y = loading.load_labelled(data, size_check(kernel), groups=groups)
    task = task or loaded.task
    checked_classes(y, len(y), task)
    x = loaded.data.images
    announce_kernels(kernel, x, *sweep_work(len(y), **plan), workers=cluster.workers, store=store)
    x = whitening.fitted_on(x, net)(x)
    plan |= {"groups": loaded.data.groups, "task": task}
    with cluster.client(store) as client:
        result = wl.sweep(net, x, y, shuffle=shuffle, store=store, client=client, **plan, **asdict(computing))

    def cell(score: "Score") -> str:
        error = "" if score.standard_error is None else f" ± {score.standard_error:.3f}"
        mark = "* " if score is result.best(score.size) else ""
        return f"{mark}{score.accuracy:.3f}{error}"

    rows = [(readout_name(row[0].readout), *map(cell, row)) for row in zip(*map(result.at, result.sizes))]
    parts: list[Any] = [
        table(["readout", *(f"N = {size:,}" for size in result.sizes)], rows),
        f"{folds}-fold accuracy ± standard error over disjoint subsets; * marks the best. {CAVEAT}",
        *filter(None, [copies_text(result.copies, len(x))]),
    ]
    if plot:
        wl.plots.sweep({Path(model).stem: result}, plot)
        parts.append(f"The figure is in {plot}.")
    scores = [
        vars(score) | {"readout": score.readout.type, "lengthscale": getattr(score.readout, "lengthscale", None)}
        for score in result.scores
    ]
    return Report({"folds": folds, "scores": scores, "note": CAVEAT, "copies": result.copies}, parts)


def readout_name(correlation: object) -> str:
    if isinstance(correlation, wl.Matern):
        return f"Matérn {float(f'{correlation.lengthscale:.3g}'):g}"
    return "mean pooling" if isinstance(correlation, wl.MeanPool) else "independent"
