"""The training set, as the search takes it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import column_or_1d

from widelimit.automatic import checks
from widelimit.errors import warn
from widelimit.inference.copies import copies_text, found_groups, without_spare_copies
from widelimit.inference.groups import Groups
from widelimit.inference.targets import checked_targets
from widelimit.labels import CLASSIFICATION


class Given(NamedTuple):
    """What the user gave."""

    x: Any
    y: Any
    groups: Any
    headings: Sequence[str]
    names: np.ndarray | None = None  # of the images, for messages


class Examples(NamedTuple):
    x: np.ndarray
    y: np.ndarray  # class numbers, or targets
    classes: np.ndarray | None
    groups: Groups
    copies: int  # among all that were given
    wild_value: str | None  # where one lies that drowns its column

    def thinned(self, say: Callable[[str], None]) -> "Examples":
        rows = without_spare_copies(self.x, self.y, self.groups.originals)
        if len(rows) == len(self.x):
            return self
        say(f"Training on {len(rows):,} images, as the other copies would take time and add nothing.")
        return self._replace(x=self.x[rows], y=self.y[rows], groups=self.groups.of(rows))


def examined(given: Given, task: str | None, threads: int | None, say: Callable[[str], None]) -> Examples:
    """What cannot be learnt is refused, and what was found is said. The images are checked already."""
    x = given.x
    targets = checked_targets(given.y, len(x), task)
    if targets.task == CLASSIFICATION:
        column_or_1d(given.y, warn=True)  # as scikit-learn's classifiers do
    classes, y = checks.learnable(targets)
    groups = found_groups(x, y, classes is not None, given.groups, threads)
    checks.check_enough(groups, classes, y)
    if task is None:
        say(f"Taken as a {targets.task} ({targets.reason}); `task=` overrules that.")
    for remark in filter(None, [copies_text(groups.copies, len(x)), checks.blank_images(x, given.names)]):
        say(remark)
    if wild_value := checks.wild_value(x, given.names, given.headings):
        warn(wild_value)
    return Examples(x, y, classes, groups, groups.copies, wild_value)
