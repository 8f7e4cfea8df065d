"""A kept model on new files: reading them as the training files were read, predicting, and scoring."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import r2_score

from widelimit.data.columns import Labelled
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
    labelled: Labelled | None = None  # spelt as the classes are
    accuracy: Accuracy | None = None
    classes: list[Any] | None = None  # of the confusion matrix: the model's, and then any new ones
    confusion: np.ndarray | None = None
    is_known: np.ndarray | None = None  # whether the model holds a copy of each labelled image
    recalls: Recalls | None = None  # of the classes that occur, in the order of their rows in the confusion matrix
    auc: float | None = None


class Regressed(NamedTuple):
    means: np.ndarray
    deviations: np.ndarray
    obstacle: str | None
    labelled: Labelled | None = None
    scores: dict[str, float | None] | None = None  # over all the targets together
    is_known: np.ndarray | None = None
    scores_of_each: Sequence[dict[str, float | None]] = ()

    @property
    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        margin = INTERVAL_DEVIATIONS * self.deviations
        return self.means - margin, self.means + margin


def classified(model: Fitted, loaded: Loaded, seen: Seen) -> Classified:
    classes = model.classes
    assert classes is not None
    probabilities = model.probabilities(seen)
    result = Classified(classes[probabilities.argmax(1)], probabilities, None)
    if loaded.labelled is None:
        return result._replace(obstacle=f"the {model.noun}s have no labels")
    rows, given = loaded.labelled
    if reason := mismatch(given, classes) if given.ndim == 1 else "there are several columns of labels":
        advice = f"they were taken from {loaded.label_origin}, so check that, or give `labels=`"
        return result._replace(obstacle=f"{reason}; {advice}")
    truth = as_classes(given, classes)
    labels = np.where(truth < 0, given.astype(object), classes[truth].astype(object))
    is_known, groups = model.copies_among(seen, rows, truth)
    result = result._replace(labelled=Labelled(rows, labels), is_known=is_known)

    scored = scored_items(is_known)
    truth, labels, groups, probabilities = truth[scored], labels[scored], groups[scored], probabilities[rows[scored]]
    predicted = probabilities.argmax(1)
    names, counts = confusion_matrix(labels, classes[predicted], classes)
    places = {name: place for place, name in enumerate(names)}  # so that new classes have a recall each
    return result._replace(
        accuracy=accuracy(truth, predicted, groups),
        classes=names,
        confusion=counts,
        recalls=recalls(np.array([places[label] for label in labels]), predicted, groups),
        auc=area_under_curve(truth, probabilities),
    )


def regressed(model: Fitted, loaded: Loaded, seen: Seen) -> Regressed:
    means, deviations = model.regressed(seen, return_std=True)
    if means.shape[1:] == (1,):
        means = means[:, 0]
        deviations = deviations[:, 0]
    if loaded.labelled is None:
        return Regressed(means, deviations, f"the {model.noun}s have no labels")
    rows, given = loaded.labelled
    try:
        targets = checked_targets(given, len(given), REGRESSION).values
    except InputError:
        return Regressed(means, deviations, f"the labels, from {loaded.label_origin}, are not all numbers")
    if targets.shape[1:] != means.shape[1:]:
        obstacle = f"the model has {counted(means[0].size, 'target', 'targets')}, and the files give {targets[0].size}"
        return Regressed(means, deviations, obstacle)
    is_known, _ = model.copies_among(seen, rows, None)
    scored = [each.reshape(len(rows), -1)[scored_items(is_known)] for each in (targets, means[rows], deviations[rows])]
    of_each = [_scores(*columns) for columns in zip(*(each.T for each in scored))]
    return Regressed(means, deviations, None, Labelled(rows, targets), _scores(*scored), is_known, of_each)


def _scores(targets: np.ndarray, means: np.ndarray, deviations: np.ndarray) -> dict[str, float | None]:
    errors = means - targets
    return {
        "rmse": float(np.sqrt(np.mean(errors**2))),
        "r2": float(r2_score(targets, means)) if np.ptp(targets, axis=0).all() else None,
        "coverage": float(np.mean(np.abs(errors) <= INTERVAL_DEVIATIONS * deviations)),
    }
