"""Makes an estimator's `fit` all or nothing."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

Estimator = TypeVar("Estimator")


@contextmanager
def all_or_nothing(estimator: Estimator) -> Iterator[Estimator]:
    """A copy to fit, whose state the estimator takes in one step, and only if nothing was refused or interrupted."""
    draft = copy.copy(estimator)
    yield draft
    estimator.__dict__ = draft.__dict__
