"""Takes the best confidence limits that apply, and divides the error rate among them."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats

from widelimit.support.batches import in_batches
from widelimit.width.bracket import costs, tails, upper
from widelimit.width.bracket.advice import judged
from widelimit.width.bracket.estimate import Estimate, Term, leading_order
from widelimit.width.bracket.heat import heat_limit
from widelimit.width.bracket.lower import confidence_limit, lower_limit
from widelimit.width.bracket.networks import Subject
from widelimit.width.bracket.quadratic import quadratic_limit
from widelimit.width.bracket.result import WassersteinGap
from widelimit.width.bracket.sample import Sample
from widelimit.width.centring import contrasts, offset_share

NULL_EIGENVALUE = 1e-11  # relative to the largest; such directions are charged in full to the upper limit
ROUNDING = 1e-14  # of the limit's trace, below which centring has left nothing
WITNESSES = 32  # the leading directions that the eigenvector witness uses
# Shares of the upper limit's error rate. Those of the Bures distance and the null directions matter little.
BURES_SHARE = 0.1
NULL_SHARE = 0.05
OWN_MEAN_SHARE = 0.3  # of the whole error rate, for a limit that is itself a mean of draws


@dataclass
class Bracket:
    subject: Subject
    width: Any
    confidence: float
    rng: np.random.Generator
    threads: int

    def measure(self, draws: int | None) -> WassersteinGap:
        subject = self.subject
        plan = costs.Plan(subject, self.width, draws)
        if subject.is_own_mean:
            draws = draws or min(plan.affordable_draws, costs.USUAL_DRAWS)
        limit = subject.limit(draws or 0, self.rng)
        frame = Frame(limit, contrasts(subject.images, subject.size) if subject.centred else None)
        scale = math.sqrt(subject.outputs * frame.unit * frame.eigenvalues.sum())
        gap = WassersteinGap(
            *(0.0, 0.0, 0.0, scale, self.confidence, 0),
            centred=subject.centred,
            offset_share=0.0 if subject.centred else offset_share(limit, subject.images),
            against_limit=not subject.is_own_mean,
        )
        if plan.source.is_gaussian:
            return gap
        if not frame.unit:
            return self._against_zero(replace(gap, draws=draws or costs.PILOT_DRAWS), plan, frame)
        if draws is None and plan.affordable_draws > 4 * costs.PILOT_DRAWS:
            pilot, _ = self._draw(plan, frame, costs.PILOT_DRAWS)
            draws = plan.enough_draws(pilot, leading_order(pilot))
        return self._measured(replace(gap, draws=draws or plan.affordable_draws), plan, frame)

    def _against_zero(self, gap: WassersteinGap, plan: costs.Plan, frame: "Frame") -> WassersteinGap:
        """Behind a jump, a finite network need not be 0 where its limit is. W2 is then the norm of its output."""
        traces = self._draw(plan, frame, gap.draws)[1].sum(1)
        squares = self.subject.outputs * np.where(traces > frame.rounding, traces, 0)
        miss = (1 - self.confidence) / 2
        lower, estimate, high = (math.sqrt(max(confidence_limit(squares, each), 0)) for each in (1 - miss, 0.5, miss))
        return replace(gap, lower=lower, upper=high, estimate=estimate, lower_method="E", upper_method="A")

    def _measured(self, gap: WassersteinGap, plan: costs.Plan, frame: "Frame") -> WassersteinGap:
        sample, variances = self._draw(plan, frame, gap.draws)
        estimate = leading_order(sample)
        is_heavy = tails.is_heavy(variances, frame.eigenvalues)
        root_unit = math.sqrt(frame.unit)
        miss = 1 - self.confidence
        margin = self.subject.limit_distance()
        if self.subject.is_own_mean:
            margin = root_unit * _distance_of_a_mean(sample, OWN_MEAN_SHARE * miss)
            miss *= 1 - OWN_MEAN_SHARE
            estimate = estimate._replace(second=Term(0.0, 0.0))  # by the definition of the reference

        lowers = self._lower_squares(sample, is_heavy, miss / 2)
        if is_heavy:
            uppers = {"A": self._heavy_square(sample, frame, miss / 2)}
        else:
            uppers = self._upper_squares(sample, estimate, frame, variances, miss / 2)
        lower_method = max(lowers, key=lowers.__getitem__)
        upper_method = min(uppers, key=uppers.__getitem__)
        square = max(estimate.second.value, 0) + max(estimate.fourth.value, 0)
        error = math.hypot(estimate.second.error, estimate.fourth.error)
        gap = replace(
            gap,
            lower=max(root_unit * math.sqrt(lowers[lower_method]) - margin, 0.0),
            upper=root_unit * math.sqrt(uppers[upper_method]) + margin,
            estimate=root_unit * math.sqrt(square),
            estimate_error=root_unit * (math.sqrt(square + error) - math.sqrt(square)),
            eta=estimate.eta,
            heavy_tailed=is_heavy,
            lower_method=lower_method,
            upper_method=upper_method,
        )
        return judged(gap, len(sample.eigenvalues), costs.wanted_draws(sample, estimate, 100 * gap.draws))

    def _draw(self, plan: costs.Plan, frame: "Frame", draws: int) -> tuple[Sample, np.ndarray]:
        """With each draw's variances along all directions, the null ones too."""

        def batch(count: int, rng: np.random.Generator) -> np.ndarray:
            if plan.control:
                return frame.basis.T @ plan.control.covariances(count, rng) @ frame.basis
            return frame.basis.T @ plan.source.covariances(count, rng)[:, None] @ frame.basis

        size = len(frame.eigenvalues)
        shape = (2 if plan.control else 1, size, size)
        drawn = in_batches(batch, draws, shape, plan.bytes, self.rng, self.threads if self.subject.uses_threads else 1)
        kept = drawn[:, :, frame.null :, frame.null :]
        controls = kept[:, 1] if plan.control else None
        sample = Sample(kept[:, 0], frame.eigenvalues[frame.null :], self.subject.outputs, controls, self.threads)
        return sample, np.einsum("sii->si", drawn[:, 0])

    def _lower_squares(self, sample: Sample, is_heavy: bool, miss: float) -> dict[str, float]:
        variances = np.einsum("sii->si", sample.covariances)[:, -WITNESSES:]
        squares = {"E": lower_limit(variances, sample.eigenvalues[-WITNESSES:], sample.outputs, miss / 2)}
        if not is_heavy:
            squares["Q"] = quadratic_limit(sample, miss / 2, self.rng)
        return squares

    def _upper_squares(
        self, sample: Sample, estimate: Estimate, frame: "Frame", variances: np.ndarray, miss: float
    ) -> dict[str, float]:
        arguments = sample.covariances, sample.eigenvalues, sample.outputs
        is_small = len(sample.eigenvalues) <= upper.MAX_FLOW_SIZE
        sharp_miss = (1 - BURES_SHARE - NULL_SHARE) * miss / (2 if is_small else 1)  # whatever the draws show
        squares = {"A": upper.bures_limit(*arguments, BURES_SHARE * miss), "H": heat_limit(sample, sharp_miss)}
        if is_small and (math.isinf(squares["H"]) or costs.suits_flow(sample, estimate, len(variances))):
            squares["F"] = upper.flow_limit(*arguments, sharp_miss, self.rng, self.threads)
        drawn_null_trace = max(confidence_limit(variances[:, : frame.null].sum(1), NULL_SHARE * miss), 0)
        charge = 2 * sample.outputs * (frame.null_trace + drawn_null_trace)
        return {name: square + charge for name, square in squares.items()}

    def _heavy_square(self, sample: Sample, frame: "Frame", miss: float) -> float:
        ceiling = self.subject.trace_ceiling(self.width) / frame.unit
        square = upper.heavy_tail_limit(sample.covariances, sample.eigenvalues, ceiling, sample.outputs, miss)
        return square + sample.outputs * frame.null_trace


class Frame:
    """The limit's eigenbasis, in units of its largest eigenvalue. The first `null` directions count as null."""

    def __init__(self, limit: np.ndarray, subspace: np.ndarray | None) -> None:
        values, vectors = np.linalg.eigh(limit if subspace is None else subspace.T @ limit @ subspace)
        self.rounding = ROUNDING * limit.trace()
        self.unit = float(values[-1]) if values[-1] > self.rounding else 0.0
        self.eigenvalues = np.maximum(values, 0) / (self.unit or math.inf)
        self.basis = (vectors if subspace is None else subspace @ vectors) / math.sqrt(self.unit or 1)
        self.null = int((self.eigenvalues <= NULL_EIGENVALUE).sum())
        self.null_trace = float(self.eigenvalues[: self.null].sum())


def _distance_of_a_mean(sample: Sample, miss: float) -> float:
    """An upper confidence limit on the distance between the Gaussians of E Khat and of a mean of as many draws.

    To leading order its square is a quadratic form in normal variables, which is taken as a multiple of a chi-square.
    """
    weights = np.sqrt(sample.outputs / 2 / np.add.outer(sample.eigenvalues, sample.eigenvalues))
    squares = []
    products = []
    for block in sample.blocks():
        changes = weights * sample.drifts(block)
        squares.append(np.einsum("sij,sij->s", changes, changes))
        products.append(np.einsum("sij,sij->s", changes[0::2], changes[1::2]))
    mean = np.concatenate(squares).mean()
    freedom = max(mean**2 / (np.mean(np.concatenate(products) ** 2) or math.inf), 1)
    return math.sqrt(mean / len(sample.covariances) * stats.chi2.isf(miss, freedom) / freedom)
