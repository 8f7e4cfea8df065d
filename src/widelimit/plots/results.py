"""Figures of a model's predictions beside the truth."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from widelimit.errors import printable
from widelimit.support.plotting import BLUE, GREY, Figure, tidy

MOST_MISTAKES = 40
SHEET_COLUMNS = 8
MOST_NAMED_CLASSES = 40
MOST_COUNTED_CLASSES = 20
CAPTION_LENGTH = 20
BRIGHT_SHARE = 0.5


def confusion_figure(classes: Sequence[object], counts: np.ndarray) -> Figure:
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
    return figure


def contact_sheet(images: np.ndarray, captions: Sequence[Sequence[Sequence[object]]], title: str) -> Figure:
    """The first images, each with its lines of text. A line is a few words, of which only a long one is cut."""
    images = images[:MOST_MISTAKES]
    columns = min(max(len(images), 3), SHEET_COLUMNS)
    rows = max(math.ceil(len(images) / columns), 1)
    figure = Figure((1.5 * columns, 0.5 + 1.9 * rows), layout="constrained")
    figure.suptitle(title, fontsize=11, parse_math=False)
    for index, (image, lines) in enumerate(zip(images, captions)):
        axes = figure.add_subplot(rows, columns, index + 1)
        _draw_image(axes, image, images.min(), images.max())
        texts = (textwrap.fill(" ".join(map(_short, line)), CAPTION_LENGTH, break_on_hyphens=False) for line in lines)
        axes.set_title("\n".join(texts), fontsize=8, parse_math=False)
        axes.set(xticks=[], yticks=[])
    return figure


def intervals_figure(truth: np.ndarray, means: np.ndarray, margins: np.ndarray) -> Figure:
    figure = Figure((5, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.errorbar(truth, means, margins, fmt=".", color=BLUE, ecolor=(BLUE, 0.25), markersize=4, linewidth=1)
    axes.axline((truth[0], truth[0]), slope=1, color=GREY, linewidth=1)
    axes.locator_params(axis="x", nbins=5)  # long numbers would touch
    tidy(axes, "Predictions with 95% intervals", "target", "prediction")
    return figure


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
