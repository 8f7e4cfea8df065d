"""`widelimit sweep`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import widelimit as wl
from widelimit.cli.display import Report, table
from widelimit.cli.forecast import Forecast
from widelimit.cli.loading import Loading
from widelimit.cli.options import (
    FIGURE_SUFFIXES,
    Cluster,
    Computing,
    Data,
    Model,
    Plot,
    Shuffle,
    Store,
    Whitening,
    check_output,
    load_model,
    numbers,
)
from widelimit.errors import whole_number
from widelimit.labels import refuse_regression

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
    shuffle: Shuffle = True,
    plot: Plot = None,
    store: Store = None,
    computing: Computing,
    whitening: Whitening,
    cluster: Cluster,
    loading: Loading,
) -> Report:
    """Cross-validate readouts from independent to mean-pooled, from one pass of the network."""
    from widelimit.inference.selection import LENGTHSCALES, sweep_sizes
    from widelimit.inference.spectrum import decomposition_seconds

    folds = whole_number("--folds", folds, least=2)
    check_output(plot, FIGURE_SUFFIXES, data)
    options: dict[str, Any] = asdict(computing) | {"sizes": numbers("--sizes", sizes), "folds": folds, "store": store}
    options |= {"lengthscales": numbers("--lengthscales", lengthscales, float)} if lengthscales else {}
    net = load_model(model)
    forecast = Forecast(net, computing, readouts=[wl.Independent(), wl.MeanPool()])
    loaded, y = loading.load_labelled(data, forecast.check)
    x = loaded.data.images
    refuse_regression(y)
    planned = sweep_sizes(options["sizes"], len(x), folds)
    decompositions = (len(options.get("lengthscales", LENGTHSCALES)) + 2) * folds
    forecast.announce(
        x.shape,
        [(planned[-1], None)] * (len(x) // planned[-1]),
        cluster,
        solving_seconds=sum(decompositions * (len(x) // n) * decomposition_seconds(n - n // folds) for n in planned),
        may_resume=store is not None and store.exists(),
    )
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
