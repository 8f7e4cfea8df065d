"""`widelimit predict`."""

import math
import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from typer import Argument, Option

import widelimit as wl
from widelimit.cli.display import Report, table, tell
from widelimit.cli.fit import expectation_text
from widelimit.cli.flags import with_flags
from widelimit.cli.forecast import FEWER, announce
from widelimit.cli.loading import TestLoading
from widelimit.cli.options import Data, Threads
from widelimit.cli.outputs import FIGURE_SUFFIXES, check_output
from widelimit.cli.predictions import (
    MOST_TABULATED,
    balance_text,
    known_text,
    recall_table,
    unfamiliar_text,
    write_predictions,
)
from widelimit.errors import InputError
from widelimit.support.threads import thread_count

if TYPE_CHECKING:
    from widelimit.gp.auto.applying import Classified, Regressed
    from widelimit.gp.auto.fitted import Fitted

MOST_ROWS = 2000
CSV_HELP = "Write the predictions to this .csv file, in the place of the table."
EVERY_HELP = "Give every class's probability, and not only that of the prediction."
PLOT_HELP = "With labels: save the confusion matrix, or the intervals against the targets, as .png, .pdf or .svg."
MISTAKES_HELP = "With class labels: save a contact sheet of the surest mistakes, as .png, .pdf or .svg."


def predict(
    file: Annotated[Path, Argument(metavar="FILE", help="What `fit` wrote, or an estimator that Python saved.")],
    data: Data,
    *,
    output: Annotated[Path | None, Option("--output", "-o", "--predictions", help=CSV_HELP)] = None,
    all_probabilities: Annotated[bool, Option("--all-probabilities", help=EVERY_HELP)] = False,
    plot: Annotated[Path | None, Option(help=PLOT_HELP)] = None,
    mistakes: Annotated[Path | None, Option(help=MISTAKES_HELP)] = None,
    threads: Threads = None,
    loading: TestLoading,
) -> Report:
    """Predict images or rows with a kept model, and score it if they have labels."""
    from widelimit.gp.auto import applying

    check_output(output, (".csv",), file, data, loading.labels)
    for figure in (plot, mistakes):
        check_output(figure, FIGURE_SUFFIXES, file, data, loading.labels)
    if plot and plot == mistakes:
        raise InputError(f"{plot}: --plot and --mistakes are two figures; give each a name of its own")
    if file.is_dir():
        raise InputError(f"FILE: {file} is a folder; name the model's file first, and the data after it")
    model = wl.AutoGP.load(file).fitted_
    model.model.threads = threads
    is_regression = model.classes is None
    if mistakes and is_regression:
        raise InputError("--mistakes shows wrong classes, and this model is a regression; use --plot")
    if all_probabilities and is_regression:
        raise InputError("--all-probabilities is for classes, and this model is a regression; leave it out")
    loaded = applying.load_for(model, data, asdict(loading))
    images = loaded.data
    tell(f"{data}: {images.summary}")
    x = applying.items_for(model, loaded)
    basis, kernel = model.model.X_train_, replace(model.model.kernel_, threads=threads)
    if projected := model.model.projected_:
        threads = thread_count(threads)
        announce(projected.seconds(len(images.images), len(basis), threads), threads, [FEWER], kernel.dtype)
    else:
        cost = kernel.cost(basis.shape[1:], basis)
        announce(cost.seconds(len(images.images), len(basis)), cost.threads, [FEWER], kernel.dtype)

    seen = model.seen(x)
    if seen.factor != 1:
        tell(f"To be on the training values' scale, they are multiplied by {seen.factor:.6g}.")
    outcome = (applying.regressed if is_regression else applying.classified)(model, loaded, seen)
    if isinstance(outcome, applying.Regressed):
        columns, result, parts = _of_regression(outcome, model, plot)
    else:
        columns, result, parts = _of_classes(outcome, model, all_probabilities)
        parts += _figures_of_classes(outcome, x, images.sources, plot, mistakes)
    labels = loaded.labelled.column(len(x)) if loaded.labelled and loaded.labelled.labels.ndim == 1 else None
    columns = {"image": images.sources, "label": labels} | columns | {"unfamiliar": seen.unfamiliar}
    result["unfamiliar"] = seen.unfamiliar.tolist()
    if outcome.is_known is not None:
        result["trained_on"] = int(outcome.is_known.sum())
    parts += known_text(outcome.is_known, model.noun) + unfamiliar_text(seen.unfamiliar, seen.hint, model.noun)
    if output:
        write_predictions(output, columns)
    if outcome.obstacle:
        result["reason"] = with_flags(outcome.obstacle)
        parts.append(f"There is no score{' and no figure' if plot or mistakes else ''}, as {result['reason']}.")
    if outcome.obstacle and model.expectation and not seen.is_foreign:
        parts.append(expectation_text(model.expectation))
    rows = [f"Predictions are in {output}."] if output else _rows(columns, model.noun)
    task = "regression" if is_regression else "classification"
    return Report({"task": task, "images": images.sources.tolist()} | result, [*rows, *parts])


Shown = tuple[dict[str, Any], dict[str, Any], list[Any]]  # the columns, the JSON, and what follows the table


def _of_classes(outcome: "Classified", model: "Fitted", all_probabilities: bool) -> Shown:
    assert model.classes is not None
    surest = outcome.probabilities.max(1)
    columns = {"prediction": outcome.predictions, "probability": surest}
    result: dict[str, Any] = {"predictions": outcome.predictions.tolist()}
    result |= {"probabilities": surest.tolist(), "confidence": float(surest.mean())}
    if all_probabilities:
        of_each = dict(zip(map(str, model.classes.tolist()), outcome.probabilities.T))
        columns |= {f"probability: {name}": values for name, values in of_each.items()}
        result["all_probabilities"] = {name: values.tolist() for name, values in of_each.items()}
    if outcome.accuracy is None or outcome.classes is None or outcome.confusion is None or outcome.recalls is None:
        return columns, result | {"accuracy": None}, []
    value, error = outcome.accuracy
    counts = outcome.confusion.tolist()
    result |= {"accuracy": value, "standard_error": error, "classes": outcome.classes, "confusion": counts}
    occurring = iter(outcome.recalls.each.tolist())
    _, balanced, balanced_error = outcome.recalls
    result["recalls"] = [next(occurring) if any(row) else None for row in counts]
    result |= {"balanced_accuracy": balanced, "balanced_standard_error": balanced_error, "auc": outcome.auc}
    parts: list[Any] = []
    if len(counts) <= MOST_TABULATED:
        rows = [(str(name), *row) for name, row in zip(outcome.classes, counts)]
        parts.append(table(["label \\ prediction", *map(str, outcome.classes)], rows))
    parts += recall_table(outcome.classes, result["recalls"], "recall")
    parts.append(
        f"Accuracy {value:.2%} (standard error {error:.2%}) on {outcome.confusion.sum():,} {model.noun}s, at a mean "
        f"confidence of {result['confidence']:.1%}. The {balance_text(balanced, balanced_error, outcome.auc)}."
    )
    return columns, result, parts


def _figures_of_classes(
    outcome: "Classified", x: np.ndarray, names: np.ndarray, plot: Path | None, mistakes: Path | None
) -> list[str]:
    if outcome.accuracy is None or outcome.labelled is None:
        return []
    rows, labels = outcome.labelled
    parts = []
    if plot:
        wl.plots.confusion(labels, outcome.predictions[rows], plot)
        parts.append(f"The confusion matrix is in {plot}.")
    if mistakes:
        about = {"names": names[rows], "probabilities": outcome.probabilities[rows]}
        wl.plots.mistakes(x[rows], labels, outcome.predictions[rows], mistakes, **about)
        parts.append(f"The mistakes are in {mistakes}.")
    elif outcome.accuracy.value < 1 and x.ndim > 2:
        parts.append("--mistakes FILE.png saves a contact sheet of the mistakes.")
    return parts


def _of_regression(outcome: "Regressed", model: "Fitted", plot: Path | None) -> Shown:
    lower, upper = outcome.interval
    columns = {"prediction": outcome.means, "deviation": outcome.deviations, "lower": lower, "upper": upper}
    names = model.targets or range(1, outcome.means[0].size + 1)
    if len(names) > 1:
        arrays = {"label": outcome.labelled.column(len(lower))} | columns if outcome.labelled else columns
        ends = [f": {name}" if model.targets else f" {name}" for name in names]
        columns = {kind + end: values[:, at] for at, end in enumerate(ends) for kind, values in arrays.items()}
    result: dict[str, Any] = {"predictions": outcome.means.tolist(), "deviations": outcome.deviations.tolist()}
    result |= {"lower": lower.tolist(), "upper": upper.tolist()}
    if len(names) > 1:
        of_each = outcome.scores_of_each or [{"rmse": None}] * len(names)
        result["targets"] = [{"name": name, **scores} for name, scores in zip(names, of_each)]
    parts = ["Each interval holds a new observation with a probability of 95%."]
    if outcome.scores is None or outcome.labelled is None:
        return columns, result | {"rmse": None}, parts
    if 1 < len(names) <= MOST_TABULATED:
        parts += [f"Target {name}: {_scores_text(scores)}" for name, scores in zip(names, outcome.scores_of_each)]
    else:
        parts.append(_scores_text(outcome.scores))
    if plot:
        rows, targets = outcome.labelled
        wl.plots.intervals(targets, outcome.means[rows], outcome.deviations[rows], plot, names=model.targets or None)
        parts.append(f"The figure is in {plot}.")
    return columns, result | outcome.scores, parts


def _scores_text(scores: dict[str, float | None]) -> str:
    explained = "" if scores["r2"] is None else f", R^2 {scores['r2']:.3f}"
    return (
        f"Root-mean-square error {scores['rmse']:.3g}{explained}; the intervals hold {scores['coverage']:.0%} of the "
        "targets."
    )


def _rows(columns: dict[str, np.ndarray | None], noun: str) -> list[Any]:
    given = {name: values for name, values in columns.items() if values is not None}
    if (marks := given.pop("unfamiliar")).any():
        given["unfamiliar"] = np.where(marks, "yes", "")
    cells = []
    for name, values in given.items():
        deviations = given.get(re.sub(r"^[a-z]+", "deviation", name))  # of the same target
        cells.append(_cells(values[:MOST_ROWS], 3 if deviations is None else _decimals(deviations.min())))
    rest = len(given["image"]) - MOST_ROWS
    headings = [noun, *list(given)[1:]]
    return [table(headings, zip(*cells)), *([f"... and {rest:,} more; -o FILE.csv writes them all."] * (rest > 0))]


def _decimals(deviation: float) -> int:
    """As many as show it to three digits."""
    return max(2 - math.floor(math.log10(deviation or 1)), 0)


def _cells(values: np.ndarray, decimals: int) -> list[str]:
    if values.dtype.kind != "f":
        return list(map(str, values.tolist()))
    return [f"{value:.{decimals}f}" for value in values.tolist()]
