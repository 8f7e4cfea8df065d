"""Successive halving by leave-one-out: the preparation first, and then the networks, on growing subsets.

Every decision follows from the cost model and the data, and none from the clock, so a search repeats and resumes.
"""

import bisect
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from widelimit.errors import counted, warn
from widelimit.gp.auto.designs import families, pooled, resolutions
from widelimit.gp.auto.entrants import affordable_entrants, fits, with_most_inducing
from widelimit.gp.auto.expectation import Round
from widelimit.gp.auto.trials import FEWEST_INDUCING, Candidate, Outcome, Trials
from widelimit.gp.folds import fixed_order, stratified_order
from widelimit.support.progress import duration, say

PLANNED_SHARE = 0.85  # of the budget; the rest allows for the cost model's errors
PREPARATION_SHARE = 0.08  # of the plan
SHORTEST_PREPARATION = 1.5  # seconds, as far as a quarter of the plan allows
FINAL_SHARE = 0.75  # of what is then left, for the last fit
SURVIVING_SHARE = 1 / 3
FEWEST_IMAGES = 40  # and three of each class, for a comparison to mean anything
PROBE_IMAGES = (400, 2000)  # the fewest that are worth a lower resolution, and the most that are worth having
PROBE_POSITIONS = 256
WHITENING = 0.02  # its regularization, for photographs
MILD_WHITENING = 0.2
WORTHWHILE = 0.99  # of the loss; whitening loses brightness and flips double the cost, so a tie goes against them


class Search:
    """`overhead` is the time around the search, in the cost model's seconds.

    After a run, `rounds` holds every comparison that led to its result.
    """

    def __init__(self, trials: Trials, seconds: float | None, overhead: float) -> None:
        self.rounds: list[Round] = []
        self.has_tried_all = False  # every preparation, and every network at the highest resolution on all the images
        self._trials = trials
        self._count = len(trials.x)
        self._seconds = seconds
        self._left = (
            math.inf if seconds is None else PLANNED_SHARE * max(seconds - trials.time_factor * overhead, seconds / 2)
        )
        self._order = _growing_order(trials.y, trials.is_classification)
        classes = trials.y.max() + 1 if trials.is_classification else 0
        self._fewest = min(max(FEWEST_IMAGES, 3 * classes), self._count)

    def fit_named(self, candidate: Candidate) -> Outcome:
        """The user's own network, through inducing points if it would otherwise pass the budget or the memory."""
        may_induce = candidate.inducing is None and self._count > 2 * FEWEST_INDUCING
        if may_induce and not fits(self._trials, candidate, self._left):
            candidate = with_most_inducing(self._trials, candidate, self._left)
        say(f"Plan: the {candidate}, on {self._count:,} images.")
        self.has_tried_all = not candidate.inducing
        return self._last_round([candidate])

    def choose(self, whiten: bool | None, invariances: Sequence[str | None], inducing: int | None) -> Outcome:
        """`whiten` is None where it is open, and the first of the `invariances` is the plainest."""
        shape = self._trials.x.shape[1:]
        base = Candidate(families(shape)[-1](shape), WHITENING if whiten else None, invariances[0], inducing)
        changes: list[dict] = [{"whitening": MILD_WHITENING}, {"whitening": WHITENING}] if whiten is None else []
        changes += [{"invariance": each} for each in invariances[1:]]
        allowance = min(max(PREPARATION_SHARE * self._left, SHORTEST_PREPARATION), self._left / 4) if changes else 0
        opening = f"try {', '.join(map(_name_of, changes))} in up to {duration(allowance)}; " if changes else ""
        say(
            f"Plan for {duration(self._seconds or 0)}: {opening}compare networks on growing subsets; "
            f"fit the best to all {self._count:,} images in up to {duration(FINAL_SHARE * (self._left - allowance))}."
        )
        prepared = self._prepared(base, changes, allowance) if changes else base
        if prepared is None:
            say("The budget is too small to test whitening or flips, so only networks are compared.")
        entrants = affordable_entrants(self._trials, prepared or base, FINAL_SHARE * self._left)
        top = resolutions(shape)[-1]
        is_at_best = entrants[0].design.shape == top and not entrants[0].inducing
        self.has_tried_all = prepared is not None and is_at_best and self._affords(entrants)
        while len(entrants) > 1 and not self._affords(entrants):
            entrants = self._narrowed(entrants)
        return self._last_round(entrants)

    def _prepared(self, base: Candidate, changes: list[dict], allowance: float) -> Candidate | None:
        """With each change that helps a cheap network; or None if the allowance is too small to tell."""

        def seconds(probe: Candidate, size: int) -> float:
            tried = [probe, *(probe.at(**change) for change in changes)]
            return sum(self._trials.seconds(each, size) for each in tried)

        shapes = resolutions(self._trials.x.shape[1:])
        shapes = shapes[:1] + [each for each in shapes[1:] if math.prod(each[1:]) <= PROBE_POSITIONS]
        probe = base
        size = 0
        for shape in shapes:
            design = pooled(shape)
            larger = base.at(design=design._replace(readouts=design.readouts[1:2]), inducing=None)
            affordable = self._largest_subset(functools.partial(seconds, larger), allowance)
            if size and affordable < min(PROBE_IMAGES[0], self._count):
                break
            probe = larger
            size = min(affordable, PROBE_IMAGES[1])
        if size < self._fewest:
            return None
        best = self._compare([probe], size)[0]
        for change in changes:
            other = self._compare([best.candidate.at(**change)], size)[0]
            self.rounds.append(self._round_of([best, other]))
            helps = other.losses.mean() < WORTHWHILE * best.losses.mean()
            losses = f"loss {other.losses.mean():.3g} against {best.losses.mean():.3g}"
            say(f"On {size:,} images, {_name_of(change)}: {'kept' if helps else 'declined'} ({losses}).")
            if helps:
                best = other
                base = base.at(**change)
        return base

    def _narrowed(self, entrants: list[Candidate]) -> list[Candidate]:
        """The better ones, after a round on a subset. Time is kept back for the dearest one's last fit."""
        survivors = math.ceil(SURVIVING_SHARE * len(entrants))
        spare = self._left - max(self._trials.seconds(each, self._count, readouts=1) for each in entrants)
        allowance = spare if survivors == 1 else spare / 3  # so that the next round has more images
        size = self._largest_subset(lambda size: sum(self._trials.seconds(each, size) for each in entrants), allowance)
        if size < self._fewest:
            return entrants[:-1]  # the least likely to win
        say(f"Comparing {len(entrants)} networks on {size:,} images, in about {self._duration(entrants, size)}.")
        outcomes = self._compare(entrants, size)
        ranks = np.argsort([_loss(each) for each in outcomes], kind="stable")
        with_all_readouts = [entrants[rank] for rank in ranks]
        with_best_readout = [outcomes[rank].candidate for rank in ranks]
        say(f"Ahead: the {with_best_readout[0]}.")
        if survivors > 1 and not self._affords(with_best_readout[:survivors]):
            return with_all_readouts[:survivors]
        while survivors < len(ranks) and self._affords(with_best_readout[: survivors + 1]):
            survivors += 1
        return (with_all_readouts if self._affords(with_all_readouts[:survivors]) else with_best_readout)[:survivors]

    def _last_round(self, entrants: list[Candidate]) -> Outcome:
        if not self._affords(entrants):  # there is one, and no round has chosen its readout
            readouts = entrants[0].design.readouts
            middle = readouts[len(readouts) // 2 :][:1]
            entrants = [entrants[0].at(design=entrants[0].design._replace(readouts=middle))]
        time = self._duration(entrants, self._count)
        if self._seconds and sum(self._trials.seconds(each, self._count) for each in entrants) > self._seconds:
            warn(f"`seconds=` is too few for these images and options; the least work takes about {time}")
        say(f"Fitting {counted(len(entrants), 'network', 'networks')} to all {self._count:,} images, in about {time}.")
        return self._compare(entrants, self._count, keeps_model=True)[0]

    def _compare(self, entrants: Sequence[Candidate], size: int, keeps_model: bool = False) -> list[Outcome]:
        """Each with its best readout but no model, as those may be large; or with `keeps_model`, the winner whole."""
        rows = np.sort(self._order[:size])
        outcomes: list[Outcome] = []
        bests = []
        winner = None
        for candidate in entrants:
            self._left -= self._trials.seconds(candidate, size)
            own = []
            for outcome in self._trials.run(candidate, rows):
                if keeps_model and (winner is None or _loss(outcome) < _loss(winner)):
                    winner = outcome
                own.append(outcome._replace(model=None))  # type: ignore[arg-type]
            outcomes += own
            bests.append(min(own, key=_loss))
        self.rounds.append(self._round_of(outcomes))
        return [winner] if winner else bests

    def _round_of(self, outcomes: Sequence[Outcome]) -> Round:
        losses = np.array([each.losses for each in outcomes])
        groups = self._trials.groups.of(np.sort(self._order[: losses.shape[1]]))
        return Round(losses, np.array([each.errors for each in outcomes]), groups.held)

    def _affords(self, entrants: Sequence[Candidate]) -> bool:
        return sum(self._trials.seconds(each, self._count) for each in entrants) <= self._left

    def _duration(self, entrants: Sequence[Candidate], size: int) -> str:
        return duration(sum(self._trials.seconds(each, size) for each in entrants))

    def _largest_subset(self, seconds: Callable[[int], float], allowance: float) -> int:
        return bisect.bisect(range(1, self._count + 1), allowance, key=seconds)


def _loss(outcome: Outcome) -> float:
    return float(outcome.losses.mean())


def _name_of(change: dict) -> str:
    return {MILD_WHITENING: "mild whitening", WHITENING: "whitening"}.get(change.get("whitening", 0), "flips")


def _growing_order(y: np.ndarray, is_classification: bool) -> np.ndarray:
    """A fixed shuffle, whose every start holds each class, and the classes in their proportions."""
    order = fixed_order(len(y), shuffle=True)
    if not is_classification:
        return order
    order = order[stratified_order(y[order])]
    firsts = np.unique(y[order], return_index=True)[1]
    return np.concatenate([order[firsts], np.delete(order, firsts)])
