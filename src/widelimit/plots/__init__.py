"""The command's figures as functions. Each returns a Matplotlib `Figure`, which a notebook shows, and may save it."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from widelimit.errors import InputError, counted, shown
from widelimit.gp.accuracy import INTERVAL_DEVIATIONS, confusion_matrix
from widelimit.gp.sweeps import Sweep
from widelimit.model.images import checked_images
from widelimit.plots import curves, results
from widelimit.support import plotting
from widelimit.support.disk import PathLike
from widelimit.support.plotting import Figure
from widelimit.width.bounds.result import WassersteinBound
from widelimit.width.bracket.result import WassersteinGap

__all__ = ["confusion", "gap", "intervals", "mistakes", "sweep"]


def sweep(result: Sweep | Mapping[str, Sweep], path: PathLike | None = None) -> Figure:
    """Accuracy against the readout's lengthscale, as `widelimit sweep` draws it.

    Args:
        result: What `sweep` returned, or several of them by title.
        path: A .png, .pdf or .svg file to save it in.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> x = np.random.default_rng(0).random((8, 1, 4, 4))
    >>> figure = wl.plots.sweep(wl.sweep(wl.preset("digits"), x, [0, 1] * 4, lengthscales=[2]))
    """
    sweeps = result if isinstance(result, Mapping) else {"": result}
    _check_values("result", sweeps, Sweep, "what sweep returned")
    return _saved(curves.sweep_figure(sweeps), path)


def gap(
    gaps: Mapping[int, WassersteinGap],
    path: PathLike | None = None,
    *,
    bounds: Mapping[int, WassersteinBound] | None = None,
) -> Figure:
    """The bracket against the width, as `widelimit gap` draws it.

    Args:
        gaps: What `wasserstein_gap` returned, by width.
        path: A .png, .pdf or .svg file to save it in.
        bounds: What `wasserstein_bound` returned, by width, to draw above it.

    >>> import widelimit as wl
    >>> net = wl.Network(wl.Dense(), wl.ReLU(), wl.Dense())
    >>> figure = wl.plots.gap({width: wl.wasserstein_gap(net, [[1.0]], width=width, seed=0) for width in (16, 64)})
    """
    _check_values("gaps", gaps, WassersteinGap, "{width: wasserstein_gap(...)}")
    rows = []
    for width, each in sorted(gaps.items()):
        proved = {name: getattr((bounds or {}).get(width), name, None) for name in ("theorem", "certified")}
        upper = each.upper if math.isfinite(each.upper) else None
        rows.append(asdict(each) | proved | {"width": width, "upper": upper, "trivial": math.sqrt(2) * each.scale})
    return _saved(curves.gap_figure(rows, ""), path)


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
    return _saved(results.confusion_figure(classes, counts), path)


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
    if len(wrong) > results.MOST_MISTAKES:
        title += f"; the {'first' if probabilities is None else 'surest'} {results.MOST_MISTAKES}"
    wrong = wrong[: results.MOST_MISTAKES]
    captions = [
        (
            [names[at]],
            ["label", labels[at]],
            ["said", predictions[at], *([] if probabilities is None else [f"({sureness[at]:.0%})"])],
        )
        for at in wrong
    ]
    return _saved(results.contact_sheet(images[wrong], captions, title), path)


def intervals(targets: Any, means: Any, deviations: Any, path: PathLike | None = None) -> Figure:
    """A regression's predictions and their 95% intervals against the truth.

    Args:
        targets: The true values, `(n,)`.
        means: The predicted ones, `(n,)`.
        deviations: Their standard deviations, `(n,)`.
        path: A .png, .pdf or .svg file to save it in.

    >>> import widelimit as wl
    >>> figure = wl.plots.intervals([1.0, 2.0], [1.1, 1.8], [0.1, 0.2])
    """
    targets, means, deviations = _vectors(targets=targets, means=means, deviations=deviations)
    return _saved(results.intervals_figure(targets, means, INTERVAL_DEVIATIONS * deviations), path)


def _saved(figure: Figure, path: PathLike | None) -> Figure:
    if path is not None:
        plotting.save(figure, path)
    return figure


def _check_values(place: str, mapping: Any, cls: type, expected: str) -> None:
    if not (isinstance(mapping, Mapping) and mapping and all(isinstance(each, cls) for each in mapping.values())):
        raise InputError(f"{place}: expected {expected}, got {shown(mapping)}")


def _vectors(**named: Any) -> list[np.ndarray]:
    vectors = [np.asarray(each) for each in named.values()]
    for name, vector in zip(named, vectors):
        if vector.ndim != 1 or not 0 < len(vector) == len(vectors[0]):
            raise InputError(f"{name}: expected one value for each image, got shape {vector.shape}")
    return vectors
