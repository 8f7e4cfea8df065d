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
    leaving = dict(zip(random, _hidden_widths(width, len(random) - 1)))
    entering: dict[Convolve, int | None] = {}

    def follow(branch: Sequence[Step], channels: int | None, mixed: Step | None) -> tuple[int | None, Step | None]:
        """None stands for the last random layer's channels, which are still open. `mixed` made them differ in law."""
        for step in branch:
            match step:
                case Convolve():
                    entering[step] = channels
                    channels, mixed = leaving.get(step), None
                case Add():
                    widths, mixers = zip(*(follow(each, channels, mixed) for each in step.branches.values()))
                    channels = _common_width(step, widths)
                    mixed = next(filter(None, mixers), None)
                case Join():
                    channels = sum(follow(each, channels, mixed)[0] or outputs for each in step.branches.values())
                    mixed = step
                case Unroll():
                    channels = (channels or outputs) * step.window.inputs
                    mixed = step if step.window.inputs > 1 else mixed
                case Normalise():
                    if (channels or outputs) * step.pooled_positions == 1:
                        raise InputError(f"{step.path}: normalising one value gives 0; raise the width, or the outputs")
                case Average() | Multiply() | Activate() | Drop():
                    pass
                case _:
                    assert_never(step)
        return channels, mixed

    last, mixed = follow(steps, inputs, None)
    if mixed:
        raise InputError(
            f"{mixed.path}: its channels differ in law, so no one of them has the kernel as its covariance; a finite "
            "network needs a Conv or Dense after it"
        )
    last = last or outputs
    if last < outputs:
        raise InputError(f"outputs: {outputs} is more than the {last} channels that the network ends with; widen it")
    return {step: Channels(entering[step] or last, leaving.get(step, last)) for step in random}


def _hidden_widths(width: Width, count: int) -> list[int]:
    if not (isinstance(width, list | tuple) or np.ndim(width)):
        return [whole_number("width", width)] * count
    widths = [whole_number(f"width[{index}]", each) for index, each in enumerate(width)]  # type: ignore[arg-type]
    if len(widths) != count:
        raise InputError(
            f"width: expected one number, or {count} (one for each random layer but the last), got {len(widths)}"
        )
    return widths


def _common_width(step: Add, widths: Sequence[int | None]) -> int | None:
    known = {name: width for name, width in zip(step.branches, widths) if width}
    if len(set(known.values())) > 1:
        listed = " and ".join(
            f"the {name} has {counted(width, 'channel', 'channels')}" for name, width in known.items()
        )
        raise InputError(f"{step.path}: {listed}; give summed branches one width, or put a Conv(1) in the shortcut")
    return next(iter(known.values()), None)
