"""What a projection would cost, by the cost model, and so how long a tail it gets."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from widelimit.errors import InputError, shown, whole_number
from widelimit.kernels.engines import tiles
from widelimit.kernels.exact import ExactKernel
from widelimit.kernels.features.kernel import tail_engine
from widelimit.kernels.features.learning import is_quick_to_plan
from widelimit.kernels.features.projection import Projection
from widelimit.kernels.speed import expected_seconds
from widelimit.model.shapes import SMALLER_IMAGES, Shape
from widelimit.model.steps import Add, Convolve, Join, Unroll
from widelimit.support.memory import TooLarge, require_memory
from widelimit.support.progress import duration
from widelimit.support.threads import thread_count

AUTO = "auto"
USUAL_RANK = 256
LARGEST_RANK = 2**15
SIZE_PER_RANK = 16
WORTH_OF_A_TAIL = 4  # times the work of features throughout
SLIGHT_SECONDS = 5.0  # on one core; any tail is worth that
MOST_TAIL_POSITIONS = 256

# For some images and their number of features, or None for a matrix of pairs. It is infinite for what does not fit.
Solving = Callable[[int, int | None], float]


class Forecast(NamedTuple):
    projection: Projection | None  # as yet without tables; None if the exact kernel is to be used
    kernel_seconds: float  # on one core
    solving_seconds: float

    @property
    def has_features(self) -> bool:
        return self.projection is not None and not self.projection.tail

    @property
    def work(self) -> float:
        return self.kernel_seconds + self.solving_seconds

    def seconds(self, threads: int) -> float:
        return self.kernel_seconds / threads + self.solving_seconds


def blank_projection(exact: ExactKernel, shape: Shape, rank: Any, size: Any = None) -> Projection:
    """All that can be refused without images is refused here."""
    rank = whole_number("rank", rank, most=LARGEST_RANK)
    size = SIZE_PER_RANK * rank if size is None else whole_number("size", size)
    projection = Projection(exact.unpaired_task(shape), rank, size)
    if projection.budget.activations:
        require_memory(64 * rank**2, f"`rank={rank}`", "lower it")
    require_memory(projection.bytes_per_thread, "making one image's features", f"lower `rank=`, or {SMALLER_IMAGES}")
    return projection


def checked_tail(tail: Any, layers: int) -> int | str:
    if isinstance(tail, str) and tail != AUTO:
        raise InputError(f"tail: expected auto, or a number of layers from 0 to {layers}, got {shown(tail)}")
    return tail if isinstance(tail, str) else whole_number("tail", tail, least=0, most=layers)


@dataclass(frozen=True)
class Workload:
    """The kernel among some images, and between those and some new ones."""

    exact: ExactKernel
    shape: Shape
    images: int
    new: int = 0
    solving: Solving = lambda images, features: 0.0

    def forecast(self, rank: Any, tail: Any = AUTO, size: Any = None) -> Forecast:
        """An automatic tail is the longest that costs little more than none."""
        blank = blank_projection(self.exact, self.shape, rank, size)
        layers = len(self.exact.net.layers)
        if (tail := checked_tail(tail, layers)) != AUTO:
            return self._with_tail(blank, int(tail))
        chosen = self._with_tail(blank, 0)
        most = max(WORTH_OF_A_TAIL * chosen.work, SLIGHT_SECONDS)
        if self.solving(self.images, None) > most:
            return chosen
        for tail in range(layers, 0, -1):
            if self._is_candidate(dataclasses.replace(blank, tail=tail)):
                with contextlib.suppress(InputError):  # the engine cannot take it
                    if (longer := self._with_tail(blank, tail)).work <= most:
                        return longer
        return chosen

    def with_tail_of(self, other: Forecast) -> Forecast:
        """Where another workload has made the choice."""
        if other.projection:
            return self._with_tail(dataclasses.replace(other.projection, tail=0), other.projection.tail)
        return self._with_tail(blank_projection(self.exact, self.shape, 1), len(self.exact.net.layers))

    def advice(self, exact_seconds: float = math.inf) -> str | None:
        """Of `rank=`, if it applies, and is far quicker than the exact job's modelled seconds."""
        try:
            seconds = self.forecast(USUAL_RANK).seconds(thread_count(self.exact.threads))
        except InputError:
            return None
        if not 3 * seconds < exact_seconds:
            return None
        time = duration(expected_seconds(seconds, self.exact.dtype))
        return f"`rank={USUAL_RANK}`, an approximation that takes roughly {time}"

    @contextlib.contextmanager
    def advising(self, where: str = "") -> Iterator[None]:
        """Exact work that is refused as too large is told of `rank=`."""
        try:
            yield
        except TooLarge as error:
            if advice := self.advice():
                raise InputError(f"{error}; or use {where}{advice}") from None
            raise

    def _is_candidate(self, projection: Projection) -> bool:
        if not projection.trunk:
            return is_quick_to_plan(projection)
        starts_narrow = any(isinstance(step, Convolve | Unroll | Add | Join) for step in projection.tail_steps[:1])
        return (
            starts_narrow
            and not projection.cuts_a_mean_off
            and 1 < math.prod(projection.spatial) <= MOST_TAIL_POSITIONS
        )

    def _with_tail(self, blank: Projection, tail: int) -> Forecast:
        projection = dataclasses.replace(blank, tail=tail)
        n, new = self.images, self.new
        if not projection.tail_steps:
            return Forecast(blank, blank.seconds(n + new, n), self.solving(n, blank.modelled_widths[0]))
        engine = tail_engine(projection) if projection.trunk else self.exact.cost(self.shape).chosen.engine
        pairs = tiles.modelled_seconds(engine, n, None, 1) + tiles.modelled_seconds(engine, new, n, 1)
        if not projection.trunk:
            return Forecast(None, pairs, self.solving(n, None))
        return Forecast(projection, projection.seconds(n + new, n) + pairs, self.solving(n, None))
