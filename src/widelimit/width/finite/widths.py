"""How many channels each random layer of a finite network has."""

from collections.abc import Sequence
from typing import NamedTuple, assert_never

import numpy as np

from widelimit.errors import InputError, counted, whole_number
from widelimit.model.steps import (
    Activate,
    Add,
    Average,
    Convolve,
    Drop,
    Join,
    Multiply,
    Normalise,
    Step,
    Unroll,
    random_steps,
)

Width = int | Sequence[int]


class Channels(NamedTuple):
    inputs: int
    outputs: int


def count_channels(steps: Sequence[Step], inputs: int, width: Width, outputs: int) -> dict[Convolve, Channels]:
    """The last random layer has `outputs` channels; or, if it is summed with another branch, as many as that has."""
    outputs = whole_number("outputs", outputs)
    random = random_steps(steps)
    if not random:
        raise InputError("layers: a finite network needs a random layer; add a Conv or Dense")
    if mixed := _mixed_channels(steps):
        raise InputError(
            f"{mixed.path}: its channels differ in law, so no one of them has the kernel as its covariance; a finite "
            "network needs a Conv or Dense after it"
        )
    leaving = dict(zip(random, _hidden_widths(width, len(random) - 1)))
    entering: dict[Convolve, int | None] = {}

    def follow(branch: Sequence[Step], channels: int | None) -> int | None:
        """None stands for the last random layer's channels, which are still open."""
        for step in branch:
            match step:
                case Convolve():
                    entering[step] = channels
                    channels = leaving.get(step)
                case Add():
                    channels = _common_width(
                        step, {name: follow(each, channels) for name, each in step.branches.items()}
                    )
                case Join():
                    channels = sum(follow(each, channels) or outputs for each in step.branches.values())
                case Unroll():
                    channels = (channels or outputs) * step.window.inputs
                case Normalise():
                    if (channels or outputs) * step.pooled_positions == 1:
                        raise InputError(f"{step.path}: normalising one value gives 0; raise the width, or the outputs")
                case Average() | Multiply() | Activate() | Drop():
                    pass
                case _:
                    assert_never(step)
        return channels

    last = follow(steps, inputs) or outputs
    if last < outputs:
        raise InputError(f"outputs: {outputs} is more than the {last} channels that the network ends with; widen it")
    return {step: Channels(entering[step] or last, leaving.get(step, last)) for step in random}


def _mixed_channels(steps: Sequence[Step], mixed: Step | None = None) -> Step | None:
    """The step that leaves the output's channels with different laws, if there is one."""
    for step in steps:
        if isinstance(step, Convolve):
            mixed = None
        elif isinstance(step, Join) or (isinstance(step, Unroll) and step.window.inputs > 1):
            mixed = step
        elif isinstance(step, Add):
            mixed = next(filter(None, [_mixed_channels(branch, mixed) for branch in step.branches.values()]), None)
    return mixed


def _hidden_widths(width: Width, count: int) -> list[int]:
    if not (isinstance(width, list | tuple) or np.ndim(width)):
        return [whole_number("width", width)] * count
    widths = [whole_number(f"width[{index}]", each) for index, each in enumerate(width)]  # type: ignore[arg-type]
    if len(widths) != count:
        raise InputError(
            f"width: expected one number, or {count} (one for each random layer but the last), got {len(widths)}"
        )
    return widths


def _common_width(step: Add, widths: dict[str, int | None]) -> int | None:
    known = {name: width for name, width in widths.items() if width}
    if len(set(known.values())) > 1:
        listed = " and ".join(
            f"the {name} has {counted(width, 'channel', 'channels')}" for name, width in known.items()
        )
        raise InputError(f"{step.path}: {listed}; give summed branches one width, or put a Conv(1) in the shortcut")
    return next(iter(known.values()), None)
