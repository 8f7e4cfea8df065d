"""What the search may choose, once the user has settled some of it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from widelimit.errors import true_or_false, whole_number
from widelimit.gp.approximation import check_one_approximation
from widelimit.gp.auto.candidates import Candidate
from widelimit.gp.auto.designs import Family, families, given
from widelimit.gp.auto.efforts import Effort, is_quick_exactly
from widelimit.kernels.features.forecast import LARGEST_RANK
from widelimit.kernels.task import checked_invariance
from widelimit.model.network import Network, check_alterable
from widelimit.model.shapes import Shape

AUTO = "auto"
WHITENINGS = (0.2, 0.01)  # regularizations: a mild one, and one for photographs


class Options(NamedTuple):
    """The plainest or the likeliest of each comes first."""

    families: Sequence[Family]
    whitenings: Sequence[float | None]
    invariances: Sequence[str | None]
    rank: int | None
    inducing: int | None

    @classmethod
    def checked(
        cls, shape: Shape, net: Network | None, whiten: Any, invariance: Any, rank: Any, inducing: Any
    ) -> "Options":
        """From the arguments of `AutoGP`, for items of that shape."""
        is_open = net is None and math.prod(shape[1:]) > 1
        whitenings = [None, *WHITENINGS] if is_open else [None]
        if whiten != AUTO:
            whitenings = [WHITENINGS[-1] if true_or_false("whiten", whiten) else None]
        if net is not None and any(whitenings):
            check_alterable(net, "`whiten=`")
        invariances = [None, "flip"] if is_open and shape[-1] > 1 else [None]
        if invariance != AUTO:
            invariances = [checked_invariance(invariance, shape)]
        check_one_approximation(rank, inducing)
        rank = None if rank is None else whole_number("rank", rank, most=LARGEST_RANK)
        inducing = None if inducing is None else whole_number("inducing", inducing)
        return cls(families(shape) if net is None else [given(net)], whitenings, invariances, rank, inducing)

    @property
    def are_open(self) -> bool:
        return len(self.families) > 1

    def ladders(self, shape: Shape, fewest_inducing: int) -> list[list[Candidate]]:
        """For each family, its plainest candidate with each effort."""
        plainest = self.whitenings[0], self.invariances[0]
        ladders = (
            [Candidate(family, effort, family.reaches[0], *plainest) for effort in self._efforts(family, shape)]
            for family in self.families
        )
        enough = (
            [each for each in rungs if (each.effort.inducing or math.inf) >= fewest_inducing] for rungs in ladders
        )
        return list(filter(None, enough))

    def first_changes(self) -> list[dict[str, Any]]:
        """That are tried on the likeliest family before it meets the others, since it may depend on them."""
        return [{"whitening": self.whitenings[-1]}, {"invariance": self.invariances[-1]}]

    def changes(self, family: Family) -> list[dict[str, Any]]:
        """That are then tried in turn on the best candidate so far."""
        fields = {"whitening": self.whitenings, "reach": family.reaches}
        return [{name: value} for name, values in fields.items() for value in values[1:]]

    def with_any_flips(self, candidate: Candidate) -> Candidate:
        return candidate._replace(invariance=self.invariances[-1])

    def _efforts(self, family: Family, shape: Shape) -> list[Effort]:
        efforts = family.efforts(shape)
        if not self.rank and not self.inducing:
            return efforts
        settled = {Effort(each.shape, self.rank, stride=each.stride, inducing=self.inducing) for each in efforts}
        if self.inducing and self.are_open:
            settled = {each for each in settled if is_quick_exactly(each.shape)}
        return sorted(settled, key=lambda each: (math.prod(each.shape), -each.stride))
