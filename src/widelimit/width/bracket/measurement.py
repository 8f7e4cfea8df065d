"""Takes the best confidence limits that apply, and divides the error rate among them."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats

from widelimit.support.batches import in_batches
from widelimit.width.bracket import costs, tails, upper
from widelimit.width.bracket.advice import judged
from widelimit.width.bracket.estimate import LeadingOrder, Term, leading_order
from widelimit.width.bracket.heat import heat_limit
from widelimit.width.bracket.lower import confidence_limit, lower_limit
from widelimit.width.bracket.networks import Architecture
from widelimit.width.bracket.quadratic import quadratic_limit
from widelimit.width.bracket.result import WassersteinGap
from widelimit.width.bracket.sample import Sample
from widelimit.width.centring import contrasts, offset_share

NULL_EIGENVALUE = 1e-11  # relative to the largest; such directions are charged in full to the upper limit
ROUNDING = 1e-14  # of the limit's trace, below which centring has left nothing
# Shares of the upper limit's error rate. Those of the Bures distance and the null directions matter little.
BURES_SHARE = 0.1
NULL_SHARE = 0.05
OWN_MEAN_SHARE = 0.3  # of the whole error rate, for a limit that is itself a mean of draws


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


def measure(
    architecture: Architecture, width: Any, draws: int | None, confidence: float, rng: np.random.Generator, threads: int
) -> WassersteinGap:
    budget = costs.DrawBudget(architecture, width, draws)
    if architecture.limit_takes_draws:
        draws = draws or min(budget.affordable_draws, costs.USUAL_DRAWS)
    limit = architecture.limit(draws or 0, rng)
    frame = Frame(limit, contrasts(architecture.images, architecture.size) if architecture.centred else None)
    scale = math.sqrt(architecture.outputs * frame.unit * frame.eigenvalues.sum())
    gap = WassersteinGap(
        *(0.0, 0.0, 0.0, scale, confidence, 0),
        centred=architecture.centred,
        offset_share=0.0 if architecture.centred else offset_share(limit, architecture.images),
        against_limit=architecture.no_limit is None,
        no_limit=architecture.no_limit,
        readout="gaussian" if architecture.redraws_readout else None,
    )
    if budget.source.is_gaussian:
        return gap
    bracket = Bracket(architecture, width, budget, frame, rng, threads)
    if not frame.unit:
        return bracket.against_zero(replace(gap, draws=draws or costs.PILOT_DRAWS))
    if draws is None and budget.affordable_draws > 4 * costs.PILOT_DRAWS:
        pilot, _ = bracket.draw(costs.PILOT_DRAWS)
        draws = budget.enough_draws(pilot, leading_order(pilot))
    return bracket.measured(replace(gap, draws=draws or budget.affordable_draws))


@dataclass
class Bracket:
    """Fills in a result that has only its scale, its confidence and its number of draws."""

    architecture: Architecture
    width: Any
    budget: costs.DrawBudget
    frame: Frame
    rng: np.random.Generator
    threads: int

    def against_zero(self, gap: WassersteinGap) -> WassersteinGap:
        """Behind a jump, a finite network need not be 0 where its limit is. W2 is then the norm of its output."""
        traces = self.draw(gap.draws)[1].sum(1)
        squares = self.architecture.outputs * np.where(traces > self.frame.rounding, traces, 0)
        miss = (1 - gap.confidence) / 2
        lower, estimate, high = (math.sqrt(max(confidence_limit(squares, each), 0)) for each in (1 - miss, 0.5, miss))
        return replace(gap, lower=lower, upper=high, estimate=estimate, lower_method="E", upper_method="A")

    def measured(self, gap: WassersteinGap) -> WassersteinGap:
        sample, variances = self.draw(gap.draws)
        estimate = leading_order(sample)
        is_heavy = tails.is_heavy(variances, self.frame.eigenvalues)
        root_unit = math.sqrt(self.frame.unit)
        miss = 1 - gap.confidence
        margin = self.architecture.limit_distance()
        if averaged := (sample if self.architecture.no_limit else self._draws_of_the_limit(sample)):
            margin += root_unit * _distance_of_a_mean(averaged, OWN_MEAN_SHARE * miss)
            miss *= 1 - OWN_MEAN_SHARE
        if self.architecture.no_limit:
            estimate = estimate._replace(second=Term(0.0, 0.0))  # by the definition of the reference

        lowers = {"E": lower_limit(sample, miss / 4)}
        if is_heavy:
            ceiling = self.architecture.trace_ceiling(self.width) / self.frame.unit
            uppers = {"A": upper.heavy_tail_limit(sample, ceiling, miss / 2) + sample.outputs * self.frame.null_trace}
        else:
            lowers["Q"] = quadratic_limit(sample, miss / 4, self.rng)
            uppers = self._upper_squares(sample, estimate, variances, miss / 2)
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

    def _draws_of_the_limit(self, sample: Sample) -> Sample | None:
        if self.architecture.limit_draws is None:
            return None
        basis = self.frame.basis[:, self.frame.null :]
        return replace(sample, covariances=basis.T @ self.architecture.limit_draws @ basis)

    def draw(self, draws: int) -> tuple[Sample, np.ndarray]:
        """With each draw's variances along all directions, the null ones too."""
        budget, frame = self.budget, self.frame

        def batch(count: int, rng: np.random.Generator) -> np.ndarray:
            if budget.control:
                return frame.basis.T @ budget.control.covariances(count, rng) @ frame.basis
            return frame.basis.T @ budget.source.covariances(count, rng)[:, None] @ frame.basis

        size = len(frame.eigenvalues)
        threads = self.threads if self.architecture.uses_threads else 1
        drawn = in_batches(batch, draws, (2 if budget.control else 1, size, size), budget.bytes, self.rng, threads)
        kept = drawn[:, :, frame.null :, frame.null :]
        controls = kept[:, 1] if budget.control else None
        sample = Sample(kept[:, 0], frame.eigenvalues[frame.null :], self.architecture.outputs, controls, self.threads)
        return sample, np.einsum("sii->si", drawn[:, 0])

    def _upper_squares(
        self, sample: Sample, estimate: LeadingOrder, variances: np.ndarray, miss: float
    ) -> dict[str, float]:
        is_small = len(sample.eigenvalues) <= upper.MAX_FLOW_SIZE
        sharp_miss = (1 - BURES_SHARE - NULL_SHARE) * miss / (2 if is_small else 1)  # whatever the draws show
        squares = {"A": upper.bures_limit(sample, BURES_SHARE * miss), "H": heat_limit(sample, sharp_miss)}
        if is_small and (math.isinf(squares["H"]) or costs.suits_flow(sample, estimate, len(variances))):
            squares["F"] = upper.flow_limit(sample, sharp_miss, self.rng)
        drawn_null_trace = max(confidence_limit(variances[:, : self.frame.null].sum(1), NULL_SHARE * miss), 0)
        charge = 2 * sample.outputs * (self.frame.null_trace + drawn_null_trace)
        return {name: square + charge for name, square in squares.items()}


def _distance_of_a_mean(sample: Sample, miss: float) -> float:
    """An upper confidence limit on the distance between the Gaussians of E Khat and of a mean of as many draws.

    To leading order its square is a quadratic form in normal variables, which is taken as a multiple of a chi-square.
    That multiple is measured on the same draws, which makes it Fisher's F.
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
    others = len(sample.covariances) - 1
    return math.sqrt(mean / others * stats.f.isf(miss, freedom, freedom * others))
