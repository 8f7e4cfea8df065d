"""How the products of two images' pixels are made: on the lanes, or for wide inputs by BLAS."""

import enum
import math

from widelimit.kernels.task import Task
from widelimit.model.steps import Convolve, mixes_offsets, walk

# From about these sizes on, BLAS repays the copy of its products into the arena.
FEWEST_FEATURES = 32
FEWEST_CHANNELS = 64
MOST_PAIRED_POSITIONS = 1024  # whose products take 64 MB for one vector of pairs


class InputRoute(enum.Enum):
    LANES = enum.auto()
    FLATTENED = enum.auto()  # one product for a pair of images, which is all that an independent `Dense` reads
    EQUAL_POSITIONS = enum.auto()  # one for each position
    ALL_POSITIONS = enum.auto()  # one for each pair of positions


def input_route(task: Task) -> InputRoute:
    channels, *spatial = task.pixel_shape
    first = task.steps[0]
    is_a_readout = task.readouts and len(task.steps) == 1
    flattens = isinstance(first, Convolve) and first.prior.independent and first.window.covers_input
    if (not spatial or flattens) and not is_a_readout:
        return InputRoute.FLATTENED if task.part or math.prod(task.pixel_shape) >= FEWEST_FEATURES else InputRoute.LANES
    if channels < FEWEST_CHANNELS and not task.part:
        return InputRoute.LANES
    if not task.readouts and task.steps[-1].positions == 1 and not any(map(mixes_offsets, walk(task.steps))):
        return InputRoute.EQUAL_POSITIONS
    return InputRoute.ALL_POSITIONS if math.prod(spatial) <= MOST_PAIRED_POSITIONS else InputRoute.LANES
