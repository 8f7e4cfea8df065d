"""A kept model on new files: reading them as the training files were read, predicting, and scoring."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import r2_score

from widelimit.data.labels import REGRESSION, as_classes
from widelimit.data.load import Loaded
from widelimit.data.second_set import FirstSet, load_like
from widelimit.errors import InputError, counted
from widelimit.gp.accuracy import (
    INTERVAL_DEVIATIONS,
    Accuracy,
    Recalls,
    accuracy,
    area_under_curve,
    confusion_matrix,
    mismatch,
    recalls,
    scored_items,
)
from widelimit.gp.auto.fitted import Fitted, Seen
from widelimit.gp.auto.inputs import new_items
from widelimit.gp.auto.preparation import other_shape
from widelimit.gp.targets import checked_targets
from widelimit.model.shapes import Shape, shape_text

REMEMBERED = ("shape", "layout")


def reading_of(arguments: Mapping[str, Any], loaded: Loaded) -> dict[str, Any]:
    """`arguments` are those of `load_images`. A column belongs to the data, or to a file of labels."""
    reading = {name: arguments[name] for name in REMEMBERED}
    reading["groups"] = None if Path(arguments["groups"] or "").is_file() else arguments["groups"]
    reading["column_of_labels" if arguments["labels"] else "column_of_data"] = arguments["label_column"]
    return reading | {"divisor": loaded.guessed_divisor, "peak": loaded.peak, "rate": loaded.rate}


def target_names(label_column: str | None) -> list[str]:
    """If the columns were given by name."""
    names = [name.strip() for name in (label_column or "").split(",")]
    return names if len(names) > 1 and not any(name.replace("-", "").isdecimal() for name in names) else []


def load_for(model: Fitted, path: Path, arguments: Mapping[str, Any]) -> Loaded:
    """Where the `arguments` say nothing, those of the training files hold. Pictures take the training size."""
    reading = model.reading
    given_shape = model.given_shape
    channels, *spatial = given_shape
    own = dict(arguments) | {name: arguments[name] or reading.get(name) for name in REMEMBERED}
    own["label_column"] = own["label_column"] or reading.get("column_of_labels" if own["labels"] else "column_of_data")
    if model.targets and not own["labels"]:
        own["label_column"] = own["label_column"] or ",".join(model.targets)
    own["groups"] = reading.get("groups")  # so that they are taken neither for labels nor for features
    if not spatial:
        own["shape"] = own["shape"] or str(channels)
    takes_pictures = len(spatial) == 2
    if takes_pictures:
        own["resize"] = own["resize"] or spatial

    def check_axes(shape: Shape) -> None:
        if takes_pictures and len(shape[2:]) != 2:
            raise other_shape(shape[1:], given_shape)

    first = FirstSet(given_shape, model.headings, model.preparation.peak, reading.get("divisor"), reading.get("peak"))
    texts = [model.headings[place] for place in model.encoding.texts] if model.encoding and model.headings else []
    loaded = load_like(
        first._replace(text_columns=texts, rate=reading.get("rate")), path, own, own["labels"], check_axes
    )
    if not takes_pictures:
        return loaded
    summary = f"{loaded.data.summary}. Pictures take the training size, {shape_text(spatial)}"
    return loaded._replace(data=replace(loaded.data, summary=summary))


def items_for(model: Fitted, loaded: Loaded) -> np.ndarray:
    """A table is encoded, and signals may be padded. Images are checked already."""
    items = loaded.data.images
    return new_items(items, model) if model.encoding or model.padding or not isinstance(items, np.ndarray) else items


class Classified(NamedTuple):
    predictions: np.ndarray
    probabilities: np.ndarray  # of every class, (n, classes)
    obstacle: str | None  # to a score
    labels: np.ndarray | None = None  # spelt as the classes are
    accuracy: Accuracy | None = None
    classes: list[Any] | None = None  # of the confusion matrix: the model's, and then any new ones
    confusion: np.ndarray | None = None
    is_known: np.ndarray | None = None  # whether the model holds a copy of each image
    recalls: Recalls | None = None  # of the classes that occur, in the order of their rows in the confusion matrix
    auc: float | None = None


class Regressed(NamedTuple):
    means: np.ndarray
    deviations: np.ndarray
    obstacle: str | None
    targets: np.ndarray | None = None
    scores: dict[str, float | None] | None = None  # over all the targets together
    is_known: np.ndarray | None = None
    scores_of_each: Sequence[dict[str, float | None]] = ()

    @property
    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        margin = INTERVAL_DEVIATIONS * self.deviations
        return self.means - margin, self.means + margin


def classified(model: Fitted, loaded: Loaded, seen: Seen) -> Classified:
    data = loaded.data
    classes = model.classes
    assert classes is not None
    obstacle: str | None = _no_labels(model, loaded)
    if data.labels is not None:
        obstacle = mismatch(data.labels, classes) if data.labels.ndim == 1 else "there are several columns of labels"
    if obstacle and data.labels is not None:
        obstacle += f"; they were taken from {loaded.label_origin}, so check that, or give `labels=`"
    probabilities = model.probabilities(seen)
    predicted = probabilities.argmax(1)
    result = Classified(classes[predicted], probabilities, obstacle)
    if data.labels is None or obstacle:
        return result
    truth = as_classes(data.labels, classes)
    labels = np.where(truth < 0, data.labels.astype(object), classes[truth].astype(object))
    is_known, groups = model.copies_among(seen, truth)
    rows = scored_items(is_known)
    names, counts = confusion_matrix(labels[rows], result.predictions[rows], classes)
    score = accuracy(truth[rows], predicted[rows], groups[rows])
    places = {name: place for place, name in enumerate(names)}  # so that new classes have a recall each
    found = recalls(np.array([places[label] for label in labels[rows]]), predicted[rows], groups[rows])
    result = result._replace(recalls=found, auc=area_under_curve(truth[rows], probabilities[rows]))
    return result._replace(labels=labels, accuracy=score, classes=names, confusion=counts, is_known=is_known)


def regressed(model: Fitted, loaded: Loaded, seen: Seen) -> Regressed:
    data = loaded.data
    targets = None
    obstacle: str | None = _no_labels(model, loaded)
    if data.labels is not None:
        try:
            targets = checked_targets(data.labels, len(data.labels), REGRESSION).values
            obstacle = None
        except InputError:
            obstacle = f"the labels, from {loaded.label_origin}, are not all numbers"
    means, deviations = model.regressed(seen, return_std=True)
    if means.shape[1:] == (1,):
        means = means[:, 0]
        deviations = deviations[:, 0]
    if targets is not None and targets.shape != means.shape:
        obstacle = f"the model has {counted(means[0].size, 'target', 'targets')}, and the files give {targets[0].size}"
    if targets is None or obstacle:
        return Regressed(means, deviations, obstacle)
    is_known, _ = model.copies_among(seen, None)
    scored = [each.reshape(len(means), -1)[scored_items(is_known)] for each in (targets, means, deviations)]
    of_each = [_scores(*columns) for columns in zip(*(each.T for each in scored))]
    return Regressed(means, deviations, None, targets, _scores(*scored), is_known, of_each)


def _no_labels(model: Fitted, loaded: Loaded) -> str:
    return f"not all the {model.noun}s have labels" if loaded.label_origin else f"the {model.noun}s have no labels"


def _scores(targets: np.ndarray, means: np.ndarray, deviations: np.ndarray) -> dict[str, float | None]:
    errors = means - targets
    return {
        "rmse": float(np.sqrt(np.mean(errors**2))),
        "r2": float(r2_score(targets, means)) if np.ptp(targets, axis=0).all() else None,
        "coverage": float(np.mean(np.abs(errors) <= INTERVAL_DEVIATIONS * deviations)),
    }
