"""`widelimit sweep`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import widelimit as wl
from widelimit.cli.display import Report, table
from widelimit.cli.options import (
    FIGURE_SUFFIXES,
    Cluster,
    Computing,
    Data,
    Loading,
    Model,
    Plot,
    Store,
    Whitening,
    check_output,
    load_model,
    numbers,
)

if TYPE_CHECKING:
    from widelimit.inference.selection import Score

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
    shuffle: Annotated[bool, Option(help="Shuffle the images, always in the same way, before dividing them.")] = True,
    plot: Plot = None,
    store: Store = None,
    computing: Computing,
    whitening: Whitening,
    cluster: Cluster,
    loading: Loading,
) -> Report:
    """Cross-validate readouts from independent to mean-pooled, from one pass of the network."""
    check_output(plot, FIGURE_SUFFIXES, data)
    options: dict[str, Any] = asdict(computing) | {"sizes": numbers("--sizes", sizes), "folds": folds, "store": store}
    options |= {"lengthscales": numbers("--lengthscales", lengthscales, float)} if lengthscales else {}
    net, (x, y, _) = load_model(model), loading.load_labelled(data)
    with cluster.client(store) as client:
        result = wl.sweep(net, whitening.fitted_on(x)(x), y, shuffle=shuffle, client=client, **options)

    def cell(score: "Score") -> str:
        error = "" if score.standard_error is None else f" ± {score.standard_error:.3f}"
        return f"{'* ' * (score is result.best(score.size))}{score.accuracy:.3f}{error}"

    rows = [(readout_name(row[0].readout), *map(cell, row)) for row in zip(*map(result.at, result.sizes))]
    parts: list[Any] = [
        table(["readout", *(f"N = {size:,}" for size in result.sizes)], rows),
        f"{folds}-fold accuracy ± standard error over disjoint subsets; * marks the best. {CAVEAT}",
    ]
    if plot:
        from widelimit.cli.figures import save, sweep_figure

        save(sweep_figure({Path(model).stem: result}), plot)
        parts.append(f"The figure is in {plot}.")
    scores = [
        vars(score) | {"readout": score.readout.type, "lengthscale": getattr(score.readout, "lengthscale", None)}
        for score in result.scores
    ]
    return Report({"folds": folds, "scores": scores, "note": CAVEAT}, parts)


def readout_name(correlation: object) -> str:
    if isinstance(correlation, wl.Matern):
        return f"Matérn {float(f'{correlation.lengthscale:.3g}'):g}"
    return "mean pooling" if isinstance(correlation, wl.MeanPool) else "independent"
