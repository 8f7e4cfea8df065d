"""One candidate on some of the images: what it costs, and how it does by leave-one-out."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from widelimit.errors import counted
from widelimit.gp.auto.designs import Design
from widelimit.gp.auto.preparation import Preparation
from widelimit.gp.auto.workspace import Workspace
from widelimit.gp.base import adopt
from widelimit.gp.classifier import GPClassifier, fit_classifier
from widelimit.gp.folds import are_evened_out
from widelimit.gp.groups import Groups
from widelimit.gp.regressor import GPRegressor, fit_regressor
from widelimit.gp.solvers.choice import holding_out_seconds, solving_bytes, solving_seconds
from widelimit.gp.solvers.inducing import chosen_basis
from widelimit.gp.targets import centred_one_hot
from widelimit.kernels.exact import Cost, ExactKernel
from widelimit.kernels.store.fingerprint import fingerprint
from widelimit.kernels.store.seals import seal_of
from widelimit.model.network import Network
from widelimit.model.shapes import shape_text
from widelimit.support.threads import thread_count

FEWEST_INDUCING = 32
WORTH_STORING = 2.0  # seconds
# In the cost model's seconds, as measured beside it.
TRIAL_SECONDS = 0.06  # for planning and checks
PLANNING_SECONDS = 1e-4  # for each position
VALUE_SECONDS = 5e-8  # to prepare one value of an image
ENTRY_SECONDS = 2e-8  # to keep and move one entry of the kernel, and to choose the noise with it
SOLVER_SHARE = 0.6  # of the solvers' own estimates


@dataclass(frozen=True)
class Candidate:
    design: Design
    whitening: float | None = None  # its regularization
    invariance: str | None = None
    inducing: int | None = None  # for all the images; a subset gets its share

    def __str__(self) -> str:
        shape = self.design.shape
        seen = shape_text(shape) if len(shape) > 1 else counted(shape[0], "feature", "features")
        parts = [f"{self.design.name} network on {seen}"]
        parts += [f"readout {each!r}" for each in self.design.readouts if len(self.design.readouts) == 1]
        parts += ["whitened"] if self.whitening else []
        parts += ["flips"] if self.invariance else []
        parts += [f"{self.inducing:,} inducing points"] if self.inducing else []
        return ", ".join(parts)

    def at(self, **changes: Any) -> "Candidate":
        return replace(self, **changes)


class Outcome(NamedTuple):
    """Of one readout. `losses` choose and `errors` are reported: both for each image, when it is left out."""

    candidate: Candidate
    preparation: Preparation
    model: GPClassifier | GPRegressor
    losses: np.ndarray
    errors: np.ndarray
    warnings: list[str]


@dataclass
class Trials:
    """`y` holds class numbers, or else floats. A user's own network gets the images as they are."""

    x: np.ndarray
    y: np.ndarray
    groups: Groups
    is_classification: bool
    dtype: str
    kind: str
    threads: int | None
    store: Workspace | None
    time_factor: float
    standardise: bool

    def __post_init__(self) -> None:
        self._costs: dict[tuple[Design, str | None], Cost] = {}

    def seconds(self, candidate: Candidate, size: int, readouts: int | None = None) -> float:
        """On `size` of the images, with all the design's readouts or with that many."""
        design = candidate.design
        inducing = self._inducing(candidate, size)
        cores = min(thread_count(self.threads), thread_count())
        readouts = readouts or len(design.nets())
        kernel = self._cost(candidate).seconds(size, inducing, cores)
        solving = SOLVER_SHARE * solving_seconds(size, inducing) + ENTRY_SECONDS * size * (inducing or size)
        if self.groups.are_declared:
            solving += holding_out_seconds(self.groups.held[:: max(round(len(self.x) / size), 1)], inducing)
        preparing = VALUE_SECONDS * size * (self.x[0].size + readouts * math.prod(design.shape))
        planning = TRIAL_SECONDS + PLANNING_SECONDS * math.prod(design.shape[1:])
        return self.time_factor * (kernel + readouts * solving + preparing + planning)

    def bytes(self, candidate: Candidate, size: int) -> int:
        inducing = self._inducing(candidate, size)
        matrices = len(candidate.design.nets()) * size * (inducing or size) * np.dtype(self.dtype).itemsize
        return matrices + solving_bytes(size, inducing)

    def run(self, candidate: Candidate, rows: np.ndarray) -> Iterator[Outcome]:
        """An outcome for each readout."""
        design = candidate.design
        x = self.x if len(rows) == len(self.x) else self.x[rows]
        y = self.y[rows]
        inducing = self._inducing(candidate, len(rows))
        with warnings.catch_warnings(action="ignore"):  # each fit repeats them
            preparation = Preparation.fitted(x, design.shape, candidate.whitening, self.standardise)
            x = preparation.applied(x)
            basis = chosen_basis(x, inducing)
            columns = None if basis is None else x[basis]
            kernel = self._kernel(candidate)
            store = self._store_for(candidate, kernel, x, columns)
            matrices = kernel.matrix(x, columns, store)
        if self.store and store:  # only now has its fingerprint been checked
            self.store.used.add(store)
        groups = self.groups.of(rows)
        for index, net in enumerate(design.nets()):
            model = self._estimator(net, candidate.invariance, inducing)
            with warnings.catch_warnings(record=True, action="always") as caught:
                matrix = matrices[..., index] if design.readouts else matrices
                losses, errors = self._fit_and_judge(model, x, y, groups, matrix)
            narrowed = candidate.at(design=design._replace(readouts=design.readouts[index : index + 1]))
            yield Outcome(narrowed, preparation, model, losses, errors, [str(each.message) for each in caught])

    def _estimator(self, net: Network, invariance: str | None, inducing: int | None) -> GPClassifier | GPRegressor:
        options: dict[str, Any] = {"kind": self.kind, "dtype": self.dtype, "threads": self.threads}
        options |= {"invariance": invariance, "inducing": inducing}
        if self.is_classification:
            return GPClassifier(net, **options)
        return GPRegressor(net, intercept=True, noise="each" if self.y.ndim > 1 else None, **options)

    def _fit_and_judge(
        self, model: GPClassifier | GPRegressor, x: np.ndarray, y: np.ndarray, groups: Groups, matrix: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log loss and the mistakes; or the squared error, with and without the targets' variances taken out."""
        if isinstance(model, GPClassifier):
            training = fit_classifier(model, x, y, groups, matrix)
            posterior = model.posterior_
            truth = np.searchsorted(model.classes_, y)
            logs = scipy.special.log_softmax(posterior.held_out / posterior.temperature, axis=1)
            if are_evened_out(self.y):  # only now, so that choices rest on leaving out one image alone
                posterior.calibrate_evenly(training, centred_one_hot(y)[1])
                adopt(model, posterior)
            return -logs[np.arange(len(y)), truth], (posterior.held_out.argmax(1) != truth).astype(float)
        fit_regressor(model, x, y, groups, matrix)
        errors = model.posterior_.held_out_errors
        squares = np.full((len(y), 1), np.inf) if errors is None else errors**2  # a subset may be one group
        return (squares / self.y.var(0)).mean(1), squares.mean(1)

    def _inducing(self, candidate: Candidate, size: int) -> int | None:
        if candidate.inducing is None:
            return None
        share = max(round(candidate.inducing * size / len(self.x)), min(FEWEST_INDUCING, candidate.inducing))
        return share if share < size else None

    def _kernel(self, candidate: Candidate) -> ExactKernel:
        design = candidate.design
        options: dict[str, Any] = {"threads": self.threads, "invariance": candidate.invariance}
        return ExactKernel(design.net, self.kind, self.dtype, readouts=design.readouts, predicts=True, **options)

    def _cost(self, candidate: Candidate) -> Cost:
        key = candidate.design, candidate.invariance
        if key not in self._costs:
            examples = np.ones((1, *candidate.design.shape)) if self.standardise else self.x[:64]
            self._costs[key] = self._kernel(candidate).cost(candidate.design.shape, examples)
        return self._costs[key]

    def _store_for(
        self, candidate: Candidate, kernel: ExactKernel, x: np.ndarray, columns: np.ndarray | None
    ) -> Path | None:
        """Named after the kernel, so that a search that is run again finds it."""
        if self.store is None or self.seconds(candidate, len(x)) < WORTH_STORING:
            return None
        name = seal_of(fingerprint(kernel.task(x.shape[1:]), x, columns))[:16]
        return self.store.folder / f"trial-{name}.zarr"
