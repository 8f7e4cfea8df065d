"""All that a prediction needs, and the one road from new images to what the model sees."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from widelimit.data.items import noun_of
from widelimit.gp.auto.calibration import Calibration, own_calibration
from widelimit.gp.auto.cells import column_names
from widelimit.gp.auto.encoding import Encoding
from widelimit.gp.auto.expectation import Expectation
from widelimit.gp.auto.preparation import Preparation
from widelimit.gp.base import forget_images, new_items
from widelimit.gp.classifier import GPClassifier
from widelimit.gp.copies import identical_groups, seen_before
from widelimit.gp.familiarity import Described, Familiarity, described, faded, sampled_rows
from widelimit.gp.groups import renumbered
from widelimit.gp.regressor import GPRegressor
from widelimit.gp.views import sketches
from widelimit.model.shapes import Shape

DEPTH_FACTORS = (1 / 255, 255, 1 / 65535, 65535)  # between pixels as files store them and as they are read
TRIED_ITEMS = 64  # on another scale


class Seen(NamedTuple):
    """New images."""

    x: np.ndarray  # as the network takes them
    given: np.ndarray  # in the training images' shape and scale
    strangeness: np.ndarray  # above 1, one is unfamiliar
    factor: float  # that brought them to the training scale
    hint: str  # at what makes them unfamiliar, or ""

    @property
    def unfamiliar(self) -> np.ndarray:
        return self.strangeness > 1

    @property
    def is_foreign(self) -> bool:
        """Whether most are unfamiliar."""
        return bool(self.unfamiliar.mean() > 0.5)


class Traces(NamedTuple):
    """What a model without training images keeps of each, to know its copies."""

    sketches: np.ndarray
    labels: np.ndarray | None  # class numbers


@dataclass
class Fitted:
    model: GPClassifier | GPRegressor  # a classifier's classes stand for `classes`, in order
    preparation: Preparation
    classes: np.ndarray | None
    familiarity: Familiarity | None = None  # of the images before whitening, which files have from format 3 on
    expectation: Expectation | None = None
    summary: str = ""
    is_complete: bool = False  # more time would have bought nothing
    headings: list[str] = field(default_factory=list)  # of the training table, with "" where there is none
    reading: dict[str, Any] = field(default_factory=dict)  # how the command read the training files
    encoding: Encoding | None = None  # of a table, whose encoded rows are what `preparation` is given
    padding: list[float] | None = None  # that follows each channel, if the signals were of unequal length
    traces: Traces | None = None
    calibration: Calibration | None = None  # in the place of the classifier's own
    targets: list[str] = field(default_factory=list)  # their names, if there are several and they have any

    @property
    def noun(self) -> str:
        return noun_of(self.preparation.given_shape)

    @property
    def given_shape(self) -> Shape:
        """Of one item as the user gives it."""
        return (self.encoding.width,) if self.encoding else self.preparation.given_shape

    def remember(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> None:
        """What the training images are like. A model of features throughout then lets go of the images themselves."""
        if self.model.projected_ and not self.model.tail_:
            self.traces = Traces(sketches(x), None if self.classes is None else y)
            forget_images(self.model)
        rows = sampled_rows(len(x))
        self.familiarity = Familiarity(partial(Described, *described(self.preparation.judged(x[rows]), groups[rows])))

    def seen(self, images: np.ndarray) -> Seen:
        """Values that are unfamiliar as they are, and familiar on a scale that files are known to have, take that."""
        x = self.preparation.matched(images)
        strangeness = self._strangeness(x)
        factor = 1.0
        if np.median(strangeness) > 1:
            tried = x[:: len(x) // TRIED_ITEMS + 1]
            fitting = (each for each in self._factors() if np.median(self._strangeness(tried * each)) <= 1)
            if (factor := next(fitting, 1.0)) != 1:
                x = x * factor
                strangeness = self._strangeness(x)
        hint = self._hint(x) if (strangeness > 1).any() else ""
        return Seen(self.preparation.applied(x), x, strangeness, factor, hint)

    def copies_among(self, seen: Seen, rows: np.ndarray, truth: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """As `seen_before`. `truth` holds the class numbers of those `rows` of the new items."""
        training, labels = self.traces or (self.model.X_train_, getattr(self.model.posterior_, "labels", None))
        new = sketches(seen.given)[rows] if self.traces else seen.x[rows].astype(training.dtype, copy=False)
        if self.encoding and self.encoding.categories:  # rows that share those lie near each other
            known, found = np.split(identical_groups(np.concatenate([training, new])), [len(training)])
            return np.isin(found, known), renumbered(found)
        return seen_before(training, new, None if labels is None or truth is None else np.r_[labels, truth])

    def probabilities(self, seen: Seen) -> np.ndarray:
        calibration = self.calibration or own_calibration(self.model.posterior_)
        scores = self.model.posterior_.means(new_items(self.model, seen.x))
        return faded(calibration.probabilities(scores), seen.strangeness, calibration.shares)

    def regressed(self, seen: Seen, return_std: bool) -> Any:
        new = new_items(self.model, seen.x)
        return self.model.posterior_.with_deviations(new, True) if return_std else self.model.posterior_.means(new)

    def _factors(self) -> list[float]:
        if self.encoding and (self.encoding.categories or len(self.encoding.gapped)):  # indicators have no scale
            return []
        remembered = 1 / (self.reading.get("divisor") or 1) / (self.reading.get("peak") or 1)
        may_be_pixels = self.reading or len(self.preparation.given_shape) > 1
        return [remembered, *(DEPTH_FACTORS if may_be_pixels else ())]

    def _strangeness(self, x: np.ndarray) -> np.ndarray:
        if self.familiarity is None:
            return self.model.familiarity_.strangeness(self.preparation.applied(x))
        return self.familiarity.strangeness(self.preparation.judged(x))

    def _hint(self, x: np.ndarray) -> str:
        column = self.familiarity.strangest_column(x) if self.familiarity else None
        if column is not None:
            names = self.encoding.names(self.headings) if self.encoding else column_names(self.headings, x.shape[1])
            return f"most values of column {names[column]} lie outside its training range, so check its units"
        peak = float(np.median(np.abs(x).reshape(len(x), -1).max(1)))
        if self.preparation.whitening is None and not self.preparation.peak / 8 < peak < self.preparation.peak * 2:
            return f"their values reach about {peak:.3g}, and the training ones' {self.preparation.peak:.3g}"
        return ""
