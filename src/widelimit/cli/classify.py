"""`widelimit classify`."""

import csv
import io
import math
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

import widelimit as wl
from widelimit.cli.display import Report, duration, tell
from widelimit.cli.options import (
    Cluster,
    Computing,
    Data,
    Loading,
    Model,
    Readout,
    Store,
    Whitening,
    check_output,
    load_model,
)
from widelimit.disk import replacing
from widelimit.errors import InputError, real_number, whole_number

TEST_HELP = "Images to predict. Without them, DATA is cross-validated."
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def classify(
    model: Model,
    data: Data,
    test_data: Annotated[Path | None, Argument(metavar="[TEST]", help=TEST_HELP)] = None,
    *,
    test: Annotated[Path | None, Option(help="The same as TEST.")] = None,
    test_split: Annotated[str, Option(help="As --split, for TEST.")] = "test",
    test_limit: Annotated[int | None, Option(help="As --limit, for TEST.")] = None,
    test_labels: Annotated[Path | None, Option(help="As --labels, for TEST.")] = None,
    folds: Annotated[int, Option(help="For cross-validation.")] = 4,
    noise: Annotated[
        float | None, Option(help="Relative to the kernel's diagonal.", show_default="by leave-one-out")
    ] = None,
    predictions: Annotated[Path | None, Option(help="Write each image's prediction to this .csv file.")] = None,
    readout: Readout = None,
    store: Store = None,
    memory: Annotated[float | None, Option(help="GB for the solver; past it, the store is solved iteratively.")] = None,
    computing: Computing,
    whitening: Whitening,
    cluster: Cluster,
    loading: Loading,
) -> Report:
    """Classify images with the infinite network, and report the accuracy."""
    from widelimit.inference.base import scalar_task
    from widelimit.inference.classifier import centred_one_hot
    from widelimit.inference.selection import cross_validated_labels
    from widelimit.inference.spectrum import require_room

    if test and test_data:
        raise InputError("the test images are given twice; use TEST or --test")
    test, options = test or test_data, asdict(computing)
    check_output(predictions, (".csv",), data, test)
    noise = None if noise is None else real_number("--noise", noise, least=0)
    memory = None if memory is None else 1e9 * real_number("--memory", memory, above=0)
    net, (x, y, sources) = load_model(model, readout), loading.load_labelled(data)
    scalar_task(net, x.shape[1:], computing.kind, computing.dtype)
    classes = centred_one_hot(y)[0]
    if test:
        x, new = loading.load_beside(x, test, split=test_split, limit=test_limit, labels=test_labels)
        sources = new.sources
    else:
        folds = whole_number("--folds", folds, 2, len(x))
        require_room(len(x))

    start, whiten = time.perf_counter(), whitening.fitted_on(x)
    x, result = whiten(x), dict[str, Any](images=len(x), classes=classes.tolist())
    with cluster.client(store) as client:
        stored = None if store is None else wl.store_gram(store, net, x, client=client, **options)
    if test:
        classifier = wl.GPClassifier(net, noise=noise, store=store, memory=memory, **options).fit(x, y)
        probabilities = classifier.predict_proba(whiten(new.images))
        truth, predicted, confidence = new.labels, classes[probabilities.argmax(1)], probabilities.max(1)
        result |= {"test_images": len(predicted), "noise": classifier.noise_}
        how = f"on {len(predicted):,} test images, from {len(x):,} training images at noise {classifier.noise_:.2g}"
    else:
        gram = wl.kernel(net, x, **options) if stored is None else np.asarray(stored)
        truth, predicted, confidence = y, cross_validated_labels(gram.reshape(len(x), -1), y, folds, noise), None
        result["folds"], how = folds, f"by {folds}-fold cross-validation on {len(x):,} images"
    result |= {"accuracy": _accuracy(truth, predicted, classes), "seconds": time.perf_counter() - start}

    if (accuracy := result["accuracy"]) is None:
        lines = [
            f"Predicted {how}. They have no labels, so there is no accuracy; --predictions writes the predictions."
        ]
    else:
        result["standard_error"] = error = math.sqrt(accuracy * (1 - accuracy) / len(predicted))
        lines = [f"Accuracy {accuracy:.2%} (standard error {error:.2%}) {how}, in {duration(result['seconds'])}."]
    if predictions:
        _write_predictions(
            predictions, {"image": sources, "label": truth, "prediction": predicted, "probability": confidence}
        )
        lines.append(f"Predictions are in {predictions}.")
    return Report(result, lines)


def _accuracy(truth: np.ndarray | None, predicted: np.ndarray, classes: np.ndarray) -> float | None:
    """Labels are compared as text, since a folder's "7" is a CSV file's 7."""
    if truth is None:
        return None
    if len(unseen := np.setdiff1d(truth.astype(str), classes.astype(str))):
        tell(f"warning: {len(unseen)} test class(es), such as {str(unseen[0])!r}, have no training images", "yellow")
    return float(np.mean(truth.astype(str) == predicted.astype(str)))


def _write_predictions(path: Path, columns: dict[str, np.ndarray | None]) -> None:
    given = {name: values.tolist() for name, values in columns.items() if values is not None}
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(given)
    writer.writerows(map(_as_text, row) for row in zip(*given.values()))
    with replacing(path) as file:
        # Spreadsheets need the byte-order mark to read anything but ASCII.
        file.write(text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig", "replace"))


def _as_text(cell: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running a label as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS) else cell
