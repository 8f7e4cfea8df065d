"""How one rank is spread over the layers, and what that costs."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import assert_never

from widelimit.errors import InputError
from widelimit.model.activations.exponentials import ExpNormalised
from widelimit.model.activations.powers import Sign
from widelimit.model.activations.rectifiers import Rectifier
from widelimit.model.means import steps_with_means
from widelimit.model.prior import Stationary
from widelimit.model.steps import (
    Activate,
    Add,
    Average,
    Convolve,
    Drop,
    Gate,
    Join,
    Multiply,
    Normalise,
    Resample,
    SequenceStep,
    Step,
    Steps,
    Unroll,
    walk,
)

# A layer costs positions * anchors^2, and its error falls about as 1 / anchors. This power is then the best.
SPREAD = 1 / 3
FEW_POSITIONS = 64  # up to which a layer has the whole rank
ANCHOR_UNIT = 16  # whole SIMD vectors
DIRECTIONS_SHARE = 0.6  # of the anchors, over the root of the number of offsets; measured, like the power
FEWEST_DIRECTIONS = 8
ALL = 2**62
RECTIFIER_PRODUCTS = 30  # that take as long as one expectation
OTHER_PRODUCTS = 300
IN_PLACE_PRODUCTS = 70  # of the activations that `Moments` works out in place
POSITION_PRODUCTS = 20_000  # that those spend on a position, whatever its anchors
GATHERING_PRODUCTS = 300  # and on each value of its patch
POOLING_PRODUCTS = 35  # to read one value again, for windows that overlap
MOST_SAMPLED_VALUES = 2**26  # of one layer, over the images that give the anchors
FEWEST_SAMPLED_IMAGES = 128
PATCHES_PER_ANCHOR = 16


@dataclass(frozen=True)
class Budget:
    """The activations with the fewest positions have `rank` anchors."""

    steps: Steps
    rank: int

    def __post_init__(self) -> None:
        for step in walk(self.steps):
            if isinstance(step, Convolve) and step.local:
                raise InputError(
                    f"{step.path}: ConvLocal has no features, as its positions share no weights; use Conv, or the "
                    "exact kernel"
                )

    @functools.cached_property
    def numbers(self) -> dict[Step, int]:
        """Of the steps, depth first."""
        return {step: number for number, step in enumerate(walk(self.steps))}

    @functools.cached_property
    def activations(self) -> list[Activate | Gate]:
        """The steps that have anchors."""
        return [step for step in walk(self.steps) if isinstance(step, Activate | Gate)]

    @functools.cached_property
    def with_means(self) -> set[Step]:
        return steps_with_means(self.steps)

    def anchors(self, positions: int) -> int:
        fewest = max(min((step.positions for step in self.activations), default=positions), FEW_POSITIONS)
        wanted = self.rank * min(fewest / positions, 1) ** SPREAD
        return min(max(round(wanted / ANCHOR_UNIT), 1) * ANCHOR_UNIT if wanted < self.rank else self.rank, self.rank)

    @property
    def modes(self) -> int:
        """Of a correlated filter's Sigma."""
        return max(self.rank, FEW_POSITIONS)

    def directions(self, reader: Step | None, positions: int) -> int:
        """That are kept of a step's input, or of the output. The more offsets a patch has, the fewer each can have."""
        if isinstance(reader, Add | Join | Gate):
            return self.anchors(positions)
        if not isinstance(reader, Convolve | Unroll) or self.is_readout(reader) or _offsets(reader) == 1:
            return ALL
        wanted = DIRECTIONS_SHARE * self.anchors(positions) / math.sqrt(reader.window.offsets)
        return max(round(wanted / FEWEST_DIRECTIONS), 1) * FEWEST_DIRECTIONS

    def is_readout(self, step: Step | None) -> bool:
        """Whether it reads the whole map, and no activation follows."""
        return isinstance(step, Convolve | Unroll) and step.window.covers_input and step in self._ending

    @functools.cached_property
    def _ending(self) -> set[Step]:
        return set(_after_activations(self.steps))

    def sampled_images(self, positions: int) -> int:
        """How many give the anchors, if they have that many positions."""
        counts = [positions, *(step.positions for step in self.activations)]
        wanted = max(PATCHES_PER_ANCHOR * self.rank // min(counts), FEWEST_SAMPLED_IMAGES)
        return max(min(wanted, MOST_SAMPLED_VALUES // max(each * self.anchors(each) for each in counts)), 1)

    def products(self, steps: Steps, width: int) -> tuple[int, int]:
        """Roughly, for one image and one kind; and the width of the result, from that of the input."""
        total = 0
        for step in steps:
            of_step, width = self._products(step, width)
            total += of_step
        return total, width

    def _products(self, step: Step, width: int) -> tuple[int, int]:
        match step:
            case Convolve() | Unroll():
                kept = min(self.directions(step, step.window.inputs), width)
                offsets = _offsets(step)
                return (step.window.inputs if offsets > 1 else step.positions) * width * kept, kept * offsets
            case Activate():
                anchors = self.anchors(step.positions)
                if isinstance(step.activation, ExpNormalised | Sign):
                    fixed = POSITION_PRODUCTS + GATHERING_PRODUCTS * width
                    return step.positions * (anchors * (width + IN_PLACE_PRODUCTS) + fixed), anchors
                expectation = RECTIFIER_PRODUCTS if isinstance(step.activation, Rectifier) else OTHER_PRODUCTS
                return step.positions * anchors * (width + expectation), anchors
            case Add() | Join():
                kept = min(self.anchors(step.positions), width)
                of_branches, widths = zip(*(self.products(branch, kept) for branch in step.branches.values()))
                return step.positions * width * kept + sum(of_branches), sum(widths)
            case Gate():
                anchors = self.anchors(step.positions)
                kept = min(anchors, width)
                of_branches, widths = zip(*(self.products(branch, kept) for branch in step.branches.values()))
                return step.positions * (width * kept + 2 * anchors * sum(widths)) + sum(of_branches), anchors
            case Resample():
                return POOLING_PRODUCTS * width * step.whole.sources.size, width
            case Average():
                reads = step.positions * step.window.offsets
                return POOLING_PRODUCTS * width * reads * (reads > step.window.inputs), width
            case Multiply() | Normalise() | Drop() | SequenceStep():
                return 0, width
            case _:
                assert_never(step)


def _after_activations(steps: Steps) -> Iterator[Step]:
    """The steps whose results reach no activation."""
    for step in reversed(steps):
        yield step
        if isinstance(step, Add | Join):
            for branch in step.branches.values():
                yield from _after_activations(branch)
        if any(isinstance(each, Activate | Gate) for each in walk([step])):
            return


def _offsets(step: Convolve | Unroll) -> int:
    """Equal weights take the patch's mean, as if it had one offset."""
    is_mean = isinstance(step, Convolve) and isinstance(step.prior, Stationary) and step.prior.is_mean
    return 1 if is_mean else step.window.offsets
