"""`widelimit classify`."""

import csv
import io
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

import widelimit as wl
from widelimit.cli.display import Report, duration, tell
from widelimit.cli.forecast import Forecast
from widelimit.cli.loading import Loading
from widelimit.cli.options import (
    Cluster,
    Computing,
    Data,
    Model,
    Readout,
    Shuffle,
    Store,
    Whitening,
    check_output,
    load_model,
)
from widelimit.disk import replacing
from widelimit.errors import InputError, real_number, whole_number
from widelimit.labels import as_classes, refuse_regression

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
    shuffle: Shuffle = True,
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
    from widelimit.inference.accuracy import accuracy, mismatch
    from widelimit.inference.base import scalar_task
    from widelimit.inference.classifier import centred_one_hot
    from widelimit.inference.copies import copy_groups
    from widelimit.inference.folds import split_into_folds
    from widelimit.inference.selection import cross_validated_labels
    from widelimit.inference.spectrum import decomposition_seconds, require_room

    if test and test_data:
        raise InputError("the test images are given twice; use TEST or --test")
    test, options = test or test_data, asdict(computing)
    if test_labels and not test:
        raise InputError("--test-labels are those of TEST, and there is none; give TEST, or use --labels")
    check_output(predictions, (".csv",), data, test, loading.labels, test_labels)
    noise = None if noise is None else real_number("--noise", noise, least=0)
    memory = None if memory is None else 1e9 * real_number("--memory", memory, above=0)
    net = load_model(model, readout)
    forecast = Forecast(net, computing, readout_was_chosen=readout is not None)
    training, labels = loading.load_labelled(data, forecast.check)
    x, tested = training.data.images, training
    scalar_task(net, x.shape[1:], computing.kind, computing.dtype)
    refuse_regression(labels)
    classes = centred_one_hot(labels)[0]
    y = as_classes(labels, classes)  # numbers, since scikit-learn takes a label such as 0.5 for a target
    kernels: list[tuple[int, int | None]] = [(len(x), None)]
    if test:
        x, tested = loading.load_beside(training, test, forecast.check, test_labels, split=test_split, limit=test_limit)
        seen, groups = np.split(copy_groups(x, tested.data.images), [len(x)])
        if known := int(np.isin(groups, seen).sum()):
            tell(f"warning: {known:,} test image(s) are also training images, which flatters an accuracy", "yellow")
        kernels.append((len(groups), len(x)))
        solving = decomposition_seconds(len(x))
    else:
        folds = whole_number("--folds", folds, 2, len(x))
        require_room(len(x))
        groups = copy_groups(x)
        splits = split_into_folds(y, groups, folds, shuffle)
        solving = sum(decomposition_seconds(len(train)) for train, _ in splits)
    truth = tested.data.labels
    obstacle = "they have no labels" if truth is None else mismatch(truth, classes)
    if truth is not None and obstacle:
        obstacle += f"; they were taken from {tested.label_origin}, so check that, or give --test-labels"
        tell(f"warning: there will be no accuracy, as {obstacle}", "yellow")
    forecast.announce(x.shape, kernels, cluster, solving_seconds=solving, may_resume=bool(store and store.exists()))

    start, whiten = time.perf_counter(), whitening.fitted_on(x)
    x, result = whiten(x), dict[str, Any](images=len(x), classes=classes.tolist())
    with cluster.client(store) as client:
        stored = None if store is None else wl.store_gram(store, net, x, client=client, **options)
    if test:
        classifier = wl.GPClassifier(net, noise=noise, store=store, memory=memory, **options).fit(x, y)
        probabilities = classifier.predict_proba(whiten(tested.data.images))
        predicted, confidence = probabilities.argmax(1), probabilities.max(1)
        result |= {"test_images": len(predicted), "noise": classifier.noise_}
        how = f"on {len(predicted):,} test images, from {len(x):,} training images at noise {classifier.noise_:.2g}"
    else:
        gram = wl.kernel(net, x, **options) if stored is None else np.asarray(stored)
        predicted, confidence = cross_validated_labels(gram.reshape(len(x), -1), y, groups, splits, noise), None
        result["folds"], how = folds, f"by {folds}-fold cross-validation on {len(x):,} images"
    result |= {"accuracy": None, "seconds": time.perf_counter() - start}

    if truth is None or obstacle:
        result["reason"] = obstacle
        lines = [f"Predicted {how}. There is no accuracy, as {obstacle}."]
    else:
        value, error = accuracy(as_classes(truth, classes), predicted, groups)
        result |= {"accuracy": value, "standard_error": error}
        lines = [f"Accuracy {value:.2%} (standard error {error:.2%}) {how}, in {duration(result['seconds'])}."]
    if predictions:
        columns = {"image": tested.data.sources, "label": truth, "prediction": classes[predicted]}
        _write_predictions(predictions, columns | {"probability": confidence})
        lines.append(f"Predictions are in {predictions}.")
    elif obstacle:
        lines.append("--predictions writes the predictions.")
    return Report(result, lines)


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
