"""Chooses a model by leave-one-out: a survey on a subset, one change at a time, and then the best on all the items."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from widelimit.data.items import noun_of
from widelimit.errors import warn
from widelimit.gp.auto.candidates import Candidate
from widelimit.gp.auto.costs import Costs
from widelimit.gp.auto.expectation import Round
from widelimit.gp.auto.options import Options
from widelimit.gp.auto.schedule import Schedule
from widelimit.gp.auto.trials import Outcome
from widelimit.gp.folds import fixed_order, stratified_order
from widelimit.support.progress import duration, say

SURVEY_SHARE = 0.36  # of the plan
SHORTEST_SURVEY = 1.5  # seconds, as far as the plan allows
DEAR_TRIALS = 6  # that the survey has time for; the others are cheaper
AMPLE_TRIAL = 30.0  # seconds, beyond which more effort seldom changes a comparison
STRETCH = 2  # times its share of that time, which a trial may take to see the fewest worthwhile items
SLIGHTLY_MORE = 1.2  # than the least effort takes, where even that is too dear
FEWEST_ITEMS = 40  # and three of each class, for a comparison to mean anything
SURVEYED_ITEMS = (400, 2000)  # the fewest that are worth a lower effort, and the most that are worth having
WORTHWHILE = 0.99  # of the loss, so that a tie goes to the plainer or the likelier
CLOSE = 1.15  # times the best loss, within which another family may still win on all the items
WORTH_STORING = 2.0  # seconds


@dataclass
class Search:
    """After a run, `rounds` holds every comparison that led to its result."""

    costs: Costs
    schedule: Schedule
    options: Options

    def __post_init__(self) -> None:
        self.rounds: list[Round] = []
        self.has_tried_all = True  # every change, and the winner at its best effort
        self._trials = trials = self.costs.trials
        self._count = len(trials.x)
        self._items = f"{noun_of(trials.x.shape[1:])}s"
        self._order = _growing_order(trials.y, trials.is_classification)
        self._ladders = self.options.ladders(trials.x.shape[1:], trials.outputs if trials.is_classification else 1)
        self._cheapest = min((ladder[0] for ladder in self._ladders), key=self._seconds)

    def run(self) -> Outcome:
        least = self._seconds(self._cheapest)
        if self.schedule.overhead + least > self.schedule.seconds:
            advice = f"the least work takes about {duration(self.schedule.overhead + least)}"
            warn(f"`seconds=` is too few for these {self._items} and options; {advice}")
        allowance = min(max(SURVEY_SHARE * self.schedule.left, SHORTEST_SURVEY), self.schedule.left - least)
        surveyed = self._survey(allowance) if self.options.are_open else []
        winner = self._final(surveyed) if surveyed else self._unsurveyed()
        self._trials.measure(winner)
        self.schedule.warn_if_cut_short()
        return winner

    def _survey(self, allowance: float) -> list[Outcome]:
        """The best, and then those of other families that came close. Nothing, if there is no time."""
        each = allowance / min(DEAR_TRIALS, len(self._ladders))
        each = min(each, max(AMPLE_TRIAL, each / 3))
        size = self._survey_size(each)
        dearest = max(self._seconds(self.options.with_any_flips(ladder[-1])) for ladder in self._ladders)
        kept_back = min(self.schedule.left - allowance, dearest)  # for the last fit
        tried: dict[Candidate, Outcome] = {}
        best: Outcome | None = None

        def attempt(candidate: Candidate | None) -> None:
            nonlocal best
            if candidate in tried:
                return
            contenders = filter(None, [candidate, best and best.candidate]) if size < self._count else []
            needed = max([kept_back, *(self._seconds(self._ladder_of(each)[0]) for each in contenders)])
            if candidate is None or not self.costs.fits(candidate, size, self.schedule.left - needed):
                self.has_tried_all = False
                return
            outcome = self._run(candidate, size)
            tried[candidate] = outcome._replace(model=None)  # type: ignore[arg-type]
            if best is None or outcome.loss < WORTHWHILE * best.loss:
                best = outcome

        say(f"Comparing models on {size:,} {self._items}, in up to {duration(max(allowance, 0))}.")
        for ladder in self._ladders:
            is_first = best is None
            least = self.costs.seconds(self.options.with_any_flips(ladder[0]), size)
            entrant = self._best_effort(ladder, size, max(each, SLIGHTLY_MORE * least), may_flip=True)
            attempt(entrant and entrant._replace(invariance=(best.candidate if best else entrant).invariance))
            for change in self.options.first_changes() if is_first else []:
                attempt(best and best.candidate._replace(**change))
        if best is None:
            say("The budget is too small for that, so the likeliest network is fitted as it is.")
            return []
        close = sorted((each for each in tried.values() if each.loss < CLOSE * best.loss), key=lambda each: each.loss)
        rivals = {each.candidate.family: each for each in reversed(close)}
        rivals.pop(best.candidate.family, None)
        for change in self.options.changes(best.candidate.family):
            attempt(best.candidate._replace(**change))
        self.rounds.append(self._round_of(list(tried.values())))
        return [best, *sorted(rivals.values(), key=lambda each: each.loss)]

    def _survey_size(self, seconds: float) -> int:
        """As many items as the likeliest family can take with a good effort, within limits."""
        ladder = self._ladders[0]
        good = ladder[len(ladder) // 2 :]
        fewest = max(FEWEST_ITEMS, 3 * self._trials.outputs * self._trials.is_classification)

        def largest(rungs: Sequence[Candidate], most: int, seconds: float) -> int:
            sizes = range(1, most + 1)
            return bisect.bisect(sizes, False, key=lambda size: not self._best_effort(rungs, size, seconds, True))

        size = max(
            largest(good, SURVEYED_ITEMS[1], seconds), largest(ladder, SURVEYED_ITEMS[0], STRETCH * seconds), fewest
        )
        return min(size, self._count)

    def _final(self, surveyed: list[Outcome]) -> Outcome:
        """The survey's best with all the effort that is affordable; and its rivals, if time is left for their best."""
        best, *rivals = surveyed
        finalists = [best] if len(best.losses) == self._count else []
        finalists += filter(None, [self._improved(best, self._ladder_of(best.candidate))])
        finalists = finalists or [self._run(self._ladder_of(best.candidate)[0], self._count)]
        finalists += filter(None, (self._improved(each, self._ladder_of(each.candidate)[-1:]) for each in rivals))
        self.rounds.append(self._round_of(finalists))
        return min(finalists, key=lambda each: each.loss)

    def _improved(self, outcome: Outcome, ladder: list[Candidate]) -> Outcome | None:
        """On all the items, with the best of those efforts that is affordable and would be news."""
        if len(outcome.losses) == self._count and outcome.candidate in ladder:
            ladder = ladder[ladder.index(outcome.candidate) + 1 :]
        candidate = self._best_effort(ladder, self._count, self.schedule.left)
        self.has_tried_all &= not ladder or candidate == ladder[-1]
        return self._run(candidate, self._count) if candidate else None

    def _unsurveyed(self) -> Outcome:
        """The likeliest family that is affordable, or else the cheapest."""
        affordable = (self._best_effort(ladder, self._count, self.schedule.left) for ladder in self._ladders)
        candidate = next(filter(None, affordable), self._cheapest)
        self.has_tried_all = not self.options.are_open and candidate == self._ladders[0][-1]
        return self._run(candidate, self._count)

    def _ladder_of(self, candidate: Candidate) -> list[Candidate]:
        """The same with each effort."""
        (ladder,) = (each for each in self._ladders if each[0].family == candidate.family)
        return [candidate._replace(effort=rung.effort) for rung in ladder]

    def _best_effort(
        self, ladder: Sequence[Candidate], size: int, seconds: float, may_flip: bool = False
    ) -> Candidate | None:
        """If it `may_flip` later on, it must be affordable with flips too."""
        for rung in reversed(ladder):
            if self.costs.fits(self.options.with_any_flips(rung) if may_flip else rung, size, seconds):
                return rung
        return None

    def _run(self, candidate: Candidate, size: int) -> Outcome:
        planned = self.costs.seconds(candidate, size)
        if planned > WORTH_STORING and size == self._count:
            say(f"Fitting the {candidate} to all {size:,} {self._items}, in about {duration(planned)}.")
        outcome = self._trials.run(candidate, np.sort(self._order[:size]), planned > WORTH_STORING)
        reach = f", lengthscale {candidate.reach:.0%} of the map" if 0 < candidate.reach < math.inf else ""
        say(f"Loss {outcome.loss:.3g}: {candidate}{reach}.")
        self.schedule.spend(planned)
        return outcome

    def _seconds(self, candidate: Candidate) -> float:
        return self.costs.seconds(candidate, self._count)

    def _round_of(self, outcomes: Sequence[Outcome]) -> Round:
        losses = np.array([each.losses for each in outcomes])
        groups = self._trials.groups.of(np.sort(self._order[: losses.shape[1]]))
        return Round(losses, np.array([each.errors for each in outcomes]), groups.held)


def _growing_order(y: np.ndarray, is_classification: bool) -> np.ndarray:
    """A fixed shuffle, whose every start holds each class, and the classes in their proportions."""
    order = fixed_order(len(y), shuffle=True)
    if not is_classification:
        return order
    order = order[stratified_order(y[order])]
    firsts = np.unique(y[order], return_index=True)[1]
    return np.concatenate([order[firsts], np.delete(order, firsts)])
