"""One model that the search may try, and the kernel that it stands for."""

import math
from typing import NamedTuple

import numpy as np

from widelimit.errors import counted
from widelimit.gp.approximation import USUAL_SIZE
from widelimit.gp.auto.designs import Family, tail_of
from widelimit.gp.auto.efforts import Effort
from widelimit.kernels.exact import ExactKernel
from widelimit.kernels.features.forecast import SIZE_PER_RANK
from widelimit.kernels.features.projection import Projection
from widelimit.model.shapes import shape_text

SLIGHT_FEATURES = 2**24  # of all the items together; few items may so have more each
ANCHORING_POSITIONS = 2**17  # of the items that give anchors
FEWEST_ANCHORING = 12  # items


class Candidate(NamedTuple):
    family: Family
    effort: Effort
    reach: float
    whitening: float | None = None  # its regularization
    invariance: str | None = None

    def __str__(self) -> str:
        shape, rank, has_tail, stride, inducing = self.effort
        seen = shape_text(shape) if len(shape) > 1 else counted(shape[0], "feature", "features")
        parts = [f"{self.family.name} network on {seen}"]
        parts += [f"stride {stride}"] if stride > 1 else []
        parts += ["whitened"] if self.whitening else []
        parts += ["flips"] if self.invariance else []
        parts += [f"rank {rank:,}{' with a tail' if has_tail else ''}"] if rank else []
        parts += [f"{inducing:,} inducing points"] if inducing else []
        return ", ".join(parts)

    def kernel(self, x: np.ndarray, kind: str, dtype: str, threads: int | None) -> ExactKernel:
        """For these prepared items."""
        net = self.family.network(self.effort, self.reach, x)
        return ExactKernel(net, kind, dtype, threads=threads, invariance=self.invariance, predicts=True)


def projection_of(exact: ExactKernel, effort: Effort, items: int) -> Projection:
    """As yet without anchors."""
    assert effort.rank
    size = min(SIZE_PER_RANK * effort.rank, max(USUAL_SIZE, SLIGHT_FEATURES // items))
    return Projection(exact.unpaired_task(effort.shape), effort.rank, size, tail_of(exact.net) * effort.has_tail)


def anchoring_items(blank: Projection, items: int) -> int:
    """How many give the anchors. Large ones have patches enough in few."""
    positions = math.prod(blank.task.shape[1:])
    return min(items, blank.budget.sampled_images(positions), max(ANCHORING_POSITIONS // positions, FEWEST_ANCHORING))
