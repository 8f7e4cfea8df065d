"""What the recursion takes for one pair of images, counted in array elements. It sizes tiles and estimates times."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, assert_never

from widelimit.kernels.engines.reference.recursion import needs_full
from widelimit.kernels.task import Task
from widelimit.model.steps import (
    Activate,
    Add,
    Attend,
    Average,
    Convolve,
    Drop,
    Embed,
    Gate,
    Join,
    Mix,
    Multiply,
    Normalise,
    Resample,
    Step,
    Unpack,
    Unroll,
    Weigh,
    mixes_offsets,
)

SECONDS_PER_ELEMENT = 1.5e-9
ELEMENTS_PER_MOMENT = 24
PRODUCTS_PER_ELEMENT = 16  # that a matrix product does in the time of one element
LIVE_ARRAYS = 10


class Footprint(NamedTuple):
    largest_array: int
    touched: int


def footprints(task: Task) -> list[Footprint]:
    """Of the input's products, and of each step."""
    steps = task.steps[:-1] + task.readout_steps if task.readouts else task.steps
    keeps_positions = task.steps[-1].positions > 1
    positions = math.prod(task.shape[1:])
    channels = task.shape[0]
    is_full = needs_full(steps, keeps_positions)[0]
    products = positions**2 * (1 + channels // PRODUCTS_PER_ELEMENT) if is_full else channels * positions
    return [Footprint(products, products), *_of_chain(steps, keeps_positions)]


def work_per_pair(task: Task) -> int:
    return sum(each.touched for each in footprints(task)) * (2 if task.kind == "ntk" else 1)


def _of_chain(steps: Sequence[Step], full_output: bool) -> Iterator[Footprint]:
    needs = needs_full(steps, full_output)
    for step, full_in, full_out in zip(steps, needs, needs[1:]):
        match step:
            case Add() | Join() | Gate():
                for branch in step.branches.values():
                    yield from _of_chain(branch, full_out)
            case Activate():
                size = step.positions**2 if full_in else step.positions
                yield Footprint(size, size * ELEMENTS_PER_MOMENT * step.activation.cost)
            case Mix() | Attend():
                if isinstance(step, Attend):
                    yield from _of_chain(step.branches["values"], True)
                side = step.side if isinstance(step, Mix) else step.positions
                yield Footprint(side**2, 2 * side**2 * (1 + side // PRODUCTS_PER_ELEMENT))
            case Multiply() | Unroll() | Normalise() | Drop() | Unpack() | Weigh() | Embed():
                size = step.positions**2 if full_in else step.positions
                yield Footprint(size, 3 * size)
            case Resample():
                gathered = max(step.whole.length, step.positions) * step.whole.sources.size
                yield Footprint(max(step.whole.length**2, gathered), 4 * gathered)
            case Convolve() | Average():
                yield _of_linear_step(step, full_in)
            case _:
                assert_never(step)


def _of_linear_step(step: Convolve | Average, full: bool) -> Footprint:
    window = step.window
    side = max(window.inputs, window.outputs) if full else 1
    gathered = side * window.outputs * window.offsets
    if not mixes_offsets(step):  # a full table is gathered one offset at a time
        return Footprint(side**2 if full else gathered, 3 * gathered)
    multiplies_by_sigma = isinstance(step, Convolve) and not window.covers_input
    passes = 6 + window.offsets // PRODUCTS_PER_ELEMENT if multiplies_by_sigma else 3
    return Footprint(max(side**2, gathered), passes * gathered)
