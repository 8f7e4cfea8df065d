"""One candidate on some of the items, and how it does by leave-one-out."""

import math
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from widelimit.gp.auto.candidates import Candidate, anchoring_items, projection_of
from widelimit.gp.auto.efforts import Effort
from widelimit.gp.auto.more_data import squares_left
from widelimit.gp.auto.preparation import Preparation
from widelimit.gp.auto.workspace import Workspace
from widelimit.gp.base import GaussianProcess, adopt, basis_of
from widelimit.gp.classifier import GPClassifier, fit_classifier
from widelimit.gp.folds import are_evened_out
from widelimit.gp.groups import Groups
from widelimit.gp.noise import Observed
from widelimit.gp.regressor import GPRegressor, fit_regressor
from widelimit.gp.targets import centred_one_hot
from widelimit.kernels.exact import ExactKernel
from widelimit.kernels.features.kernel import ProjectedKernel
from widelimit.kernels.features.learning import MOST_POSITIONS, measured
from widelimit.kernels.store.fingerprint import fingerprint
from widelimit.kernels.store.seals import seal_of

MEASURED_ITEMS = 16  # whose exact kernel shows the features' error
LONGEST_MEASURED = 40  # positions along an axis


class Outcome(NamedTuple):
    """`losses` choose and `errors` are reported: both for each item, when it is left out."""

    candidate: Candidate
    preparation: Preparation
    model: GPClassifier | GPRegressor
    losses: np.ndarray
    errors: np.ndarray
    squares_left: float | None  # the share of the squared error that twice the items would leave, if it ran on all
    warnings: list[str]

    @property
    def loss(self) -> float:
        return float(self.losses.mean())


@dataclass
class Trials:
    """`y` holds class numbers, or else floats. A user's own network gets the items as they are."""

    x: np.ndarray
    y: np.ndarray
    groups: Groups
    is_classification: bool
    dtype: str
    kind: str
    threads: int | None
    store: Workspace | None
    standardise: bool

    @property
    def outputs(self) -> int:
        """Classes or targets."""
        return int(self.y.max()) + 1 if self.is_classification else self.y[0].size

    def run(self, candidate: Candidate, rows: np.ndarray, is_worth_storing: bool) -> Outcome:
        x = self.x if len(rows) == len(self.x) else self.x[rows]
        effort = candidate.effort
        with warnings.catch_warnings(record=True, action="always") as caught:
            preparation = Preparation.fitted(x, effort.shape, candidate.whitening, self.standardise)
            x = preparation.applied(x, self.dtype if self.standardise else float)
            exact = candidate.kernel(x, self.kind, self.dtype, self.threads)
            projected = self._projected(candidate, exact, x) if effort.rank else None
            model = self._estimator(exact, effort, projected, len(x))
            model.store = store = self._store_for(candidate, exact, model, x) if is_worth_storing else None
            judged = self._fit_and_judge(model, x, rows, projected)
            model.store = None
        if self.store and store:  # only now has its fingerprint been checked
            self.store.used.add(store)
        return Outcome(candidate, preparation, model, *judged, [str(each.message) for each in caught])

    def measure(self, winner: Outcome) -> None:
        """Gives its features their `error_`, if the exact kernel is quick and enough items gave no anchors."""
        model, spatial = winner.model, winner.preparation.shape[1:]
        if not model.projected_ or math.prod(spatial) > MOST_POSITIONS or max(spatial, default=1) > LONGEST_MEASURED:
            return
        used = anchoring_items(model.projected_.projection, len(self.x))
        if len(held := _anchoring_order(len(self.x))[used:][:MEASURED_ITEMS]) == MEASURED_ITEMS:
            measurement = measured(model.projected_, winner.preparation.applied(self.x[held]))
            model.projected_ = replace(model.projected_, measurement=measurement)
            adopt(model, model.posterior_)

    def _projected(self, candidate: Candidate, exact: ExactKernel, x: np.ndarray) -> ProjectedKernel:
        blank = projection_of(exact, candidate.effort, len(x))
        anchoring = _anchoring_order(len(x))[: anchoring_items(blank, len(x))]
        return ProjectedKernel(
            exact, blank.learnt(x[anchoring], np.random.default_rng(0), self.threads), stands_alone=True
        )

    def _estimator(
        self, exact: ExactKernel, effort: Effort, projected: ProjectedKernel | None, items: int
    ) -> GPClassifier | GPRegressor:
        options: dict[str, Any] = {"kind": self.kind, "dtype": self.dtype, "threads": self.threads}
        options["invariance"] = exact.invariance
        if projected:
            options |= {"rank": effort.rank, "tail": projected.projection.tail}
        if effort.inducing and effort.inducing < items:
            options["inducing"] = effort.inducing
        if self.is_classification:
            return GPClassifier(exact.net, **options)
        return GPRegressor(exact.net, intercept=True, noise="each" if self.y.ndim > 1 else None, **options)

    def _fit_and_judge(
        self, model: GPClassifier | GPRegressor, x: np.ndarray, rows: np.ndarray, projected: ProjectedKernel | None
    ) -> tuple[np.ndarray, np.ndarray, float | None]:
        """The log loss and the mistakes; or the squared error, with and without the targets' variances taken out."""
        y, groups = self.y[rows], self.groups.of(rows)
        looks_ahead = len(y) == len(self.y) and not groups.are_declared  # more groups are not just more items
        if isinstance(model, GPClassifier):
            training = fit_classifier(model, x, y, groups, projected)
            posterior = model.posterior_
            truth = np.searchsorted(model.classes_, y)
            logs = scipy.special.log_softmax(posterior.held_out / posterior.temperature, axis=1)
            targets = centred_one_hot(y)[1]
            if len(y) == len(self.y) and are_evened_out(y):  # only now, so that choices rest on leaving one out alone
                posterior.calibrate_evenly(training, targets)
                adopt(model, posterior)
            seen = Observed(training.spectrum, targets, None, training.solver.unit, training.groups)
            left = squares_left(seen, posterior.ridge) if looks_ahead else None
            return -logs[np.arange(len(y)), truth], (posterior.held_out.argmax(1) != truth).astype(float), left
        seen = fit_regressor(model, x, y, groups, projected)
        errors = model.posterior_.held_out_errors
        squares = np.full((len(y), 1), np.inf) if errors is None else errors**2  # a subset may be one group
        left = squares_left(seen, model.posterior_.ridge) if looks_ahead and errors is not None else None
        return (squares / self.y.var(0)).mean(1), squares.mean(1), left

    def _store_for(
        self, candidate: Candidate, exact: ExactKernel, model: GaussianProcess, x: np.ndarray
    ) -> Path | None:
        """Named after the kernel, so that a search that is run again finds it."""
        if self.store is None:
            return None
        basis = basis_of(model, x)
        kernel = fingerprint(exact.unpaired_task(x.shape[1:]), x, None if basis is None else x[basis])
        name = seal_of([kernel, candidate.effort] if candidate.effort.rank else kernel)
        return self.store.folder / f"trial-{name[:16]}.zarr"


def _anchoring_order(items: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(items)
