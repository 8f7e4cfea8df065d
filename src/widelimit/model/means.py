"""Where the mean over channels must be followed, so that a later normalisation can take it away.

A random layer's output has the mean 0, and an activation's has some m. The table m m' of two images is that
activation's moment at a covariance of 0. It passes through linear steps and products as second moments do.
"""

from collections.abc import Sequence
from typing import assert_never

from widelimit.model.steps import (
    Activate,
    Add,
    Attend,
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
    Unroll,
)


def steps_with_means(steps: Sequence[Step]) -> set[Step]:
    """Those whose result's mean reaches a step that subtracts it."""
    found: set[Step] = set()
    _is_wanted_before(steps, False, found)
    return found


def _is_wanted_before(steps: Sequence[Step], is_wanted: bool, found: set[Step]) -> bool:
    for step in reversed(steps):
        if is_wanted:
            found.add(step)
        match step:
            case Normalise():
                is_wanted = is_wanted or step.centres
            case Convolve() | Activate() | Unroll() | Attend():
                is_wanted = False
            case Add() | Join() | Gate():
                of_branches = [_is_wanted_before(branch, is_wanted, found) for branch in step.branches.values()]
                is_wanted = any(of_branches)
            case Average() | Resample() | Multiply() | Drop() | SequenceStep():
                pass
            case _:
                assert_never(step)
    return is_wanted
