"""One candidate on some of the images: what it costs, and how it does by leave-one-out."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from widelimit.automatic.designs import Design
from widelimit.automatic.preparation import Preparation
from widelimit.automatic.workspace import Workspace
from widelimit.engines.task import Engine, Task
from widelimit.errors import counted
from widelimit.gram.fingerprint import fingerprint
from widelimit.gram.problem import engine_for_images
from widelimit.gram.seals import seal_of
from widelimit.gram.tiles import estimated_seconds
from widelimit.inference.classifier import GPClassifier
from widelimit.inference.folds import are_evened_out
from widelimit.inference.groups import Groups
from widelimit.inference.kernels import NetworkKernel
from widelimit.inference.regressor import GPRegressor
from widelimit.inference.solvers.choice import holding_out_seconds, solving_bytes, solving_seconds
from widelimit.inference.solvers.inducing import chosen_basis
from widelimit.model.network import Network
from widelimit.model.shapes import shape_text
from widelimit.runtime import thread_count

FEWEST_INDUCING = 32
WORTH_STORING = 2.0  # seconds
# In the cost model's seconds, as measured beside it.
TRIAL_SECONDS = 0.06  # for planning and checks
PLANNING_SECONDS = 1e-4  # for each position
VALUE_SECONDS = 5e-8  # to prepare one value of an image
ENTRY_SECONDS = 2e-8  # to keep and move one entry of the kernel, and to choose the noise with it
SOLVER_SHARE = 0.6  # of the solvers' own estimates
VALUES_PER_PAIR = 160_000  # of working memory, in the kernel that the machine's pace is timed on


def slowing_by_memory(engine: Engine) -> float:
    """A kernel with more working memory than the timed one misses the caches more often. The power is measured."""
    values_per_pair = engine.bytes_per_thread / engine.lanes / engine.task.itemsize
    return max(values_per_pair / VALUES_PER_PAIR, 1) ** 0.25 if engine.name == "fused" else 1.0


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
    pace: float
    standardise: bool

    def __post_init__(self) -> None:
        self._engines: dict[tuple[Design, str | None], Any] = {}

    def seconds(self, candidate: Candidate, size: int, readouts: int | None = None) -> float:
        """On `size` of the images, with all the design's readouts or with that many."""
        design = candidate.design
        inducing = self._inducing(candidate, size)
        cores = min(thread_count(self.threads), thread_count())
        readouts = readouts or len(design.nets())
        engine = self._engine(candidate)
        kernel = slowing_by_memory(engine) * estimated_seconds(engine, size, inducing, cores)
        solving = SOLVER_SHARE * solving_seconds(size, inducing) + ENTRY_SECONDS * size * (inducing or size)
        if self.groups.are_declared:
            solving += holding_out_seconds(self.groups.held[:: max(round(len(self.x) / size), 1)], inducing)
        preparing = VALUE_SECONDS * size * (self.x[0].size + readouts * math.prod(design.shape))
        planning = TRIAL_SECONDS + PLANNING_SECONDS * math.prod(design.shape[1:])
        return self.pace * (kernel + readouts * solving + preparing + planning)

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
            kernel = NetworkKernel(self._task(candidate), self.threads)
            kernel.check(x)
            store = self._store_for(candidate, kernel.task, x, basis)
            matrices = kernel.training_matrix(x, basis, store)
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
            sample = model._fit(x, y, groups, matrix)
            truth = np.searchsorted(model.classes_, y)
            logs = scipy.special.log_softmax(model._held_out / model.temperature_, axis=1)
            if are_evened_out(self.y):  # only now, so that choices rest on leaving out one image alone
                model._calibrate_evenly(sample, y)
            return -logs[np.arange(len(y)), truth], (model._held_out.argmax(1) != truth).astype(float)
        model._fit(x, y, groups, matrix)
        # A subset may be one group, which nothing predicts.
        squares = getattr(model, "_held_out_errors", np.full((len(y), 1), np.inf)) ** 2
        return (squares / self.y.var(0)).mean(1), squares.mean(1)

    def _inducing(self, candidate: Candidate, size: int) -> int | None:
        if candidate.inducing is None:
            return None
        share = max(round(candidate.inducing * size / len(self.x)), min(FEWEST_INDUCING, candidate.inducing))
        return share if share < size else None

    def _task(self, candidate: Candidate) -> Task:
        design = candidate.design
        return Task.checked(
            design.net, design.shape, self.kind, self.dtype, design.readouts, invariance=candidate.invariance
        )

    def _engine(self, candidate: Candidate) -> Any:
        key = candidate.design, candidate.invariance
        if key not in self._engines:
            examples = np.ones((1, *candidate.design.shape)) if self.standardise else self.x[:64]
            self._engines[key] = engine_for_images(self._task(candidate), "auto", examples)
        return self._engines[key]

    def _store_for(self, candidate: Candidate, task: Task, x: np.ndarray, basis: np.ndarray | None) -> Path | None:
        """Named after the kernel, so that a search that is run again finds it."""
        if self.store is None or self.seconds(candidate, len(x)) < WORTH_STORING:
            return None
        name = seal_of(fingerprint(task, x, None if basis is None else x[basis]))[:16]
        return self.store.folder / f"trial-{name}.zarr"
