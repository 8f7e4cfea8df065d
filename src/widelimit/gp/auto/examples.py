"""The training set, as the search takes it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.preprocessing import minmax_scale
from sklearn.utils.validation import column_or_1d

from widelimit.data.items import noun_of
from widelimit.data.labels import CLASSIFICATION
from widelimit.errors import warn
from widelimit.gp.auto import checks
from widelimit.gp.auto.cells import column_names
from widelimit.gp.auto.encoding import Encoding
from widelimit.gp.copies import copies_text, found_groups, without_spare_copies
from widelimit.gp.groups import Groups
from widelimit.gp.targets import checked_targets
from widelimit.support.progress import say

LARGE_SET = 2**26  # values
MOST_KEPT = 0.95


class FromFiles(NamedTuple):
    """Images with what the command knows of them. `AutoGP.fit` takes this as its `X`."""

    x: Any
    headings: Sequence[str]
    names: np.ndarray | None = None  # of the images, for messages
    reading: dict[str, Any] | None = None  # as `Fitted` keeps it
    start_seconds: float = 0.0  # of the budget, that the command takes around the fit
    targets: Sequence[str] = ()  # their names


class Examples(NamedTuple):
    x: np.ndarray
    y: np.ndarray  # class numbers, or targets
    classes: np.ndarray | None
    groups: Groups
    copies: int  # among all that were given
    wild_value: str | None  # where one lies that drowns its column

    @property
    def noun(self) -> str:
        """What messages call one of them: "row", "signal" or "image"."""
        return noun_of(self.x.shape[1:])

    def thinned(self) -> "Examples":
        rows = without_spare_copies(self.x, self.y, self.groups.originals)
        is_large = self.x.size > LARGE_SET  # and then not worth holding twice, for a few items less
        if len(rows) >= (MOST_KEPT if is_large else 1) * len(self.x):
            return self
        say(f"Training on {len(rows):,} {self.noun}s, as the other copies would take time and add nothing.")
        return self._replace(x=self.x[rows], y=self.y[rows], groups=self.groups.of(rows))


def examined(
    given: FromFiles, encoding: Encoding | None, labels: Any, declared: Any, task: str | None, threads: int | None
) -> Examples:
    """What cannot be learnt is refused, and what was found is said. The items are checked and encoded already."""
    x = given.x
    noun = noun_of(x.shape[1:])
    targets = checked_targets(labels, len(x), task)
    if targets.task == CLASSIFICATION:
        column_or_1d(labels, warn=True)  # as scikit-learn's classifiers do
    classes, y = checks.learnable(targets, noun)
    is_exact = bool(encoding and encoding.categories)  # rows that share their categories would pass for near copies
    groups = found_groups(minmax_scale(x) if is_exact else x, y, classes is not None, declared, threads, is_exact)
    checks.check_enough(groups, classes, y, noun)
    if task is None:
        say(f"Taken as a {targets.task} ({targets.reason}); `task=` overrules that.")
    copies = copies_text(groups.copies, len(x), noun)
    for remark in filter(None, [copies, checks.blank_images(x, given.names)]):
        say(remark)
    columns = encoding.names(given.headings) if encoding else column_names((), x.shape[1])
    if wild_value := checks.wild_value(x, given.names, columns):
        warn(wild_value)
    return Examples(x, y, classes, groups, groups.copies, wild_value)
