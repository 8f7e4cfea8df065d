"""Classification as regression on centred one-hot targets."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import scipy.optimize
import scipy.special

from widelimit.gp.evidence import Evidence
from widelimit.gp.familiarity import faded
from widelimit.gp.folds import stratified_parts
from widelimit.gp.groups import first_members, renumbered
from widelimit.gp.posteriors.base import TRANSIENT, NewItems, Posterior, noise_and_jitter
from widelimit.gp.solvers.choice import Training
from widelimit.gp.solvers.decomposition import Decomposition

MOST_PARTS = 200  # to leave out; each then takes too few images away to matter
LOG_TEMPERATURES = (-12, 5)  # the bounds, for scores of size 1


@dataclass(kw_only=True, eq=False, repr=False)
class ClassPosterior(Posterior):
    temperature: float = 1.0
    shares: np.ndarray | None = None  # of the classes; files have these two from format 3 on
    labels: np.ndarray | None = None  # the class number of each item that has a weight
    held_out: np.ndarray = field(init=False, metadata=TRANSIENT)  # each training item's scores, from the others

    @classmethod
    def fitted(cls, training: Training, targets: np.ndarray, given_noise: float | None) -> Self:
        solver = training.solver
        known = targets[training.rows]
        wanted = training.spectrum.noise_for_classes(known, training.groups) if given_noise is None else given_noise
        noise, jitter = noise_and_jitter(training, wanted, is_given=given_noise is not None)
        solution = solver.solve(targets, noise + jitter)
        posterior = cls(
            weights=solver.weights(solution, targets, noise + jitter),
            noise=noise,
            jitter=jitter,
            output_scale=np.where(targets.any(0), (targets * solution).mean(0), 1.0),
            shares=(targets > 0).mean(0),
            labels=solver.of_basis(targets.argmax(1)),
        )
        if isinstance(solver, Decomposition):
            evidence = Evidence(solver, targets)
            posterior.log_marginal_likelihood = evidence.log_likelihood(posterior.ridge, posterior.output_scale)
        posterior._calibrate(training, known, training.groups.held)
        return posterior

    def calibrate_evenly(self, training: Training, targets: np.ndarray) -> None:
        """Anew, leaving out one image of every class at a time.

        Where the classes are equal in size, one image left out alone always belongs to the smallest, so it does worse
        than a new one would.
        """
        known = targets[training.rows]
        groups = training.groups.held
        labels = known.argmax(1)[first_members(groups)]
        count = min(len(labels) // known.shape[1], MOST_PARTS)
        if count > 1 and np.mean(labels[groups] == known.argmax(1)) > 0.9:  # groups of mixed classes need no evening
            parts = np.empty(len(labels), int)
            for number, part in enumerate(stratified_parts(labels, count, shuffle=True)):
                parts[part] = number
            self._calibrate(training, known, renumbered(parts[groups]))

    def probabilities(self, new: NewItems, strangeness: np.ndarray) -> np.ndarray:
        classes = self.weights.shape[1]
        shares = np.full(classes, 1 / classes) if self.shares is None else self.shares
        return faded(scipy.special.softmax(self.means(new) / self.temperature, axis=1), strangeness, shares)

    def _calibrate(self, training: Training, known: np.ndarray, parts: np.ndarray) -> None:
        """On each image as predicted from those outside its part."""
        self.held_out = known - training.spectrum.held_out(known, np.array([self.ridge]), parts).errors[:, 0]
        self.temperature = _temperature(self.held_out, known > 0, training.groups.weights)


def _temperature(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
    # As in Platt scaling, one imagined error keeps a perfect record from giving certainty.
    smoothed = weights[:, None] * (truth * weights.sum() + 1 / truth.shape[1]) / (weights.sum() + 1)
    size = np.abs(scores).max() or 1.0

    def loss(log_temperature: float) -> float:
        return -(smoothed * scipy.special.log_softmax(scores / size / np.exp(log_temperature), axis=1)).sum()

    return float(size * np.exp(scipy.optimize.minimize_scalar(loss, bounds=LOG_TEMPERATURES).x))
