"""Figures of a model's predictions beside the truth."""

import math
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from widelimit.errors import InputError, counted, printable
from widelimit.gp.accuracy import INTERVAL_DEVIATIONS, confusion_matrix
from widelimit.model.images import checked_images
from widelimit.support.disk import PathLike
from widelimit.support.plotting import BLUE, GREY, Figure, saved, tidy

MOST_MISTAKES = 40
SHEET_COLUMNS = 8
MOST_PANELS = 12
PANEL_COLUMNS = 3
MOST_NAMED_CLASSES = 40
MOST_COUNTED_CLASSES = 20
CAPTION_LENGTH = 20
BRIGHT_SHARE = 0.5


def confusion(labels: Any, predictions: Any, path: PathLike | None = None) -> Figure:
    """The confusion matrix, with a row for each label.

    Args:
        labels: The true classes, `(n,)`.
        predictions: The predicted ones, `(n,)`.
        path: A .png, .pdf or .svg file to save it in.

    >>> import widelimit as wl
    >>> figure = wl.plots.confusion(["cat", "cat", "dog"], ["cat", "dog", "dog"], "confusion.png")
    """
    classes, counts = confusion_matrix(*_vectors(labels=labels, predictions=predictions))
    side = min(3 + 0.35 * len(classes), 12)
    figure = Figure((side, side), layout="constrained")
    axes = figure.subplots()
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    if len(classes) <= MOST_NAMED_CLASSES:
        names = [_short(each) for each in classes]
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", parse_math=False)
        axes.set_yticks(range(len(names)), names, parse_math=False)
    for row, column in np.argwhere(counts) if len(classes) <= MOST_COUNTED_CLASSES else ():
        colour = "white" if shares[row, column] > BRIGHT_SHARE else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, fontsize=9)
    axes.set(xlabel="prediction", ylabel="label")
    return saved(figure, path)


def mistakes(
    images: Any,
    labels: Any,
    predictions: Any,
    path: PathLike | None = None,
    *,
    names: Any = None,
    probabilities: Any = None,
) -> Figure:
    """A contact sheet of up to 40 misclassified images, as `widelimit predict` draws it.

    Args:
        images: `(n, channels, *spatial)`. A signal is drawn as a curve, and a volume by its middle slice.
        labels: The true classes, `(n,)`.
        predictions: The predicted ones, `(n,)`.
        path: A .png, .pdf or .svg file to save it in.
        names: Of the images, `(n,)`. By default, their positions.
        probabilities: Those of the predictions, `(n,)`, or of every class. The surest mistakes then come first.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> figure = wl.plots.mistakes(np.ones((3, 1, 8, 8)), ["cat", "cat", "dog"], ["cat", "dog", "dog"])
    """
    images = checked_images("images", images)
    positions = np.arange(len(images))
    sureness = np.zeros(len(images)) if probabilities is None else np.asarray(probabilities, float)
    _, labels, predictions, names, sureness = _vectors(
        images=positions,
        labels=labels,
        predictions=predictions,
        names=positions if names is None else names,
        probabilities=sureness.max(1) if sureness.ndim == 2 else sureness,
    )
    wrong = np.flatnonzero(
        labels.astype(str) != predictions.astype(str) if labels.dtype.kind == "U" else labels != predictions
    )
    wrong = wrong[np.argsort(-sureness[wrong], kind="stable")]
    title = f"{counted(len(wrong), 'mistake', 'mistakes')} in {len(images):,} images"
    if len(wrong) > MOST_MISTAKES:
        title += f"; the {'first' if probabilities is None else 'surest'} {MOST_MISTAKES}"
    wrong = wrong[:MOST_MISTAKES]
    images = images[wrong]
    columns = min(max(len(images), 3), SHEET_COLUMNS)
    rows = max(math.ceil(len(images) / columns), 1)
    figure = Figure((1.5 * columns, 0.5 + 1.9 * rows), layout="constrained")
    figure.suptitle(title, fontsize=11, parse_math=False)
    for index, (image, at) in enumerate(zip(images, wrong)):
        axes = figure.add_subplot(rows, columns, index + 1)
        _draw_image(axes, image, images.min(), images.max())
        said = ["said", predictions[at], *([] if probabilities is None else [f"({sureness[at]:.0%})"])]
        lines = [names[at]], ["label", labels[at]], said  # of words, so that only a long one is cut
        texts = (textwrap.fill(" ".join(map(_short, line)), CAPTION_LENGTH, break_on_hyphens=False) for line in lines)
        axes.set_title("\n".join(texts), fontsize=8, parse_math=False)
        axes.set(xticks=[], yticks=[])
    return saved(figure, path)


def intervals(targets: Any, means: Any, deviations: Any, path: PathLike | None = None, *, names: Any = None) -> Figure:
    """A regression's predictions and their 95% intervals against the truth.

    Args:
        targets: The true values, `(n,)`; or `(n, targets)`, for a panel each of the first 12.
        means: The predicted ones, of that shape.
        deviations: Their standard deviations, of that shape.
        path: A .png, .pdf or .svg file to save it in.
        names: Of several targets. By default, their numbers from 1.

    >>> import widelimit as wl
    >>> figure = wl.plots.intervals([1.0, 2.0], [1.1, 1.8], [0.1, 0.2])
    """
    panels = [("Predictions with 95% intervals", targets, means, deviations)]
    if np.ndim(targets) == 2 and np.size(targets):
        count = np.shape(targets)[1]
        names = range(1, count + 1) if names is None else names
        if not np.shape(targets) == np.shape(means) == np.shape(deviations) or len(names) != count:
            raise InputError(f"targets: their shape is {np.shape(targets)}; give as many means, deviations and names")
        titles = [f"Target {_short(name)}, with 95% intervals".replace("$", r"\$") for name in names]
        panels = list(zip(titles, *map(np.transpose, (targets, means, deviations))))[:MOST_PANELS]
    columns = min(len(panels), PANEL_COLUMNS)
    rows = math.ceil(len(panels) / columns)
    figure = Figure((5 * columns, 4.5 * rows), layout="constrained")
    for index, (title, *values) in enumerate(panels):
        truth, centres, widths = _vectors(**dict(zip(("targets", "means", "deviations"), values)))
        axes = figure.add_subplot(rows, columns, index + 1)
        margins = INTERVAL_DEVIATIONS * widths
        axes.errorbar(truth, centres, margins, fmt=".", color=BLUE, ecolor=(BLUE, 0.25), markersize=4, linewidth=1)
        axes.axline((truth[0], truth[0]), slope=1, color=GREY, linewidth=1)
        axes.locator_params(axis="x", nbins=5)  # long numbers would touch
        tidy(axes, title, "target", "prediction")
    return saved(figure, path)


def _vectors(**named: Any) -> list[np.ndarray]:
    vectors = [np.asarray(each) for each in named.values()]
    for name, vector in zip(named, vectors):
        if vector.ndim != 1 or not 0 < len(vector) == len(vectors[0]):
            raise InputError(f"{name}: expected one value for each image, got shape {vector.shape}")
    return vectors


def _draw_image(axes: Axes, image: np.ndarray, darkest: float, brightest: float) -> None:
    """A signal as a curve for each channel, and a volume by its middle slice."""
    while image.ndim > 3:
        image = image[:, image.shape[1] // 2]
    if image.ndim < 3:
        axes.plot(image.T, linewidth=0.8)
        return
    scaled = (image - float(darkest)) / (float(brightest) - float(darkest) or 1)
    axes.imshow(np.moveaxis(scaled, 0, -1) if len(image) == 3 else scaled.mean(0), cmap="gray", vmin=0, vmax=1)


def _short(value: object) -> str:
    """The end, which tells files apart."""
    text = printable(str(value))
    return text if len(text) <= CAPTION_LENGTH else "..." + text[3 - CAPTION_LENGTH :]
