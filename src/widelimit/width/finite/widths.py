"""How many channels each random layer of a finite network has."""

from collections.abc import Sequence
from typing import NamedTuple, assert_never

import numpy as np

from widelimit.errors import InputError, counted, whole_number
from widelimit.model.items import pixel_shape
from widelimit.model.shapes import Shape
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
    random_steps,
)

Width = int | Sequence[int]


class Channels(NamedTuple):
    inputs: int
    outputs: int


def count_channels(steps: Sequence[Step], shape: Shape, width: Width, outputs: int) -> dict[Step, Channels]:
    """Of each step with parameters. A depthwise layer keeps its input's, and so takes no width.

    The last random layer has `outputs` channels; or, if it is summed with another branch, as many as that has.
    """
    outputs = whole_number("outputs", outputs)
    random = [step for step in random_steps(steps) if not step.depthwise]
    if not random:
        raise InputError("layers: a finite network needs a random layer; add a Conv or Dense")
    leaving = dict(zip(random, _hidden_widths(width, len(random) - 1)))
    found: dict[Step, tuple[int | None, int | None]] = {}

    def follow(branch: Sequence[Step], channels: int | None, mixed: Step | None) -> tuple[int | None, Step | None]:
        """None stands for the last random layer's channels, which are still open. `mixed` made them differ in law."""
        for step in branch:
            match step:
                case Convolve() if not step.depthwise:
                    found[step] = channels, leaving.get(step)
                    channels, mixed = leaving.get(step), None
                case Convolve() | Multiply():
                    found[step] = channels, channels
                case Add() | Gate():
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
                case Embed():
                    if not found:
                        raise InputError(f"{step.path}: the embedding is as wide as its input; put a Conv(1) before it")
                    found[step] = channels, channels
                case Attend():
                    _, (channels, mixed) = (follow(each, channels, mixed) for each in step.branches.values())
                case Average() | Resample() | Activate() | Drop() | Unpack() | Weigh() | Mix():
                    pass
                case _:
                    assert_never(step)
        return channels, mixed

    last, mixed = follow(steps, pixel_shape(steps, shape)[0], None)
    if mixed:
        raise InputError(
            f"{mixed.path}: its channels differ in law, so no one of them has the kernel as its covariance; a finite "
            "network needs a Conv or Dense after it"
        )
    last = last or outputs
    if last < outputs:
        raise InputError(f"outputs: {outputs} is more than the {last} channels that the network ends with; widen it")
    counted_channels = {step: Channels(entering or last, left or last) for step, (entering, left) in found.items()}
    for step in random:
        if any(count % step.groups for count in counted_channels[step]):
            raise InputError(
                f"{step.path}: its {counted_channels[step].inputs} input and {counted_channels[step].outputs} output "
                f"channels cannot be cut into {step.groups} groups; make both multiples of that"
            )
    return counted_channels


def group_count(step: Convolve, channels: Channels) -> int:
    return channels.inputs if step.depthwise else step.groups


def _hidden_widths(width: Width, count: int) -> list[int]:
    if not (isinstance(width, list | tuple) or np.ndim(width)):
        return [whole_number("width", width)] * count
    widths = [whole_number(f"width[{index}]", each) for index, each in enumerate(width)]  # type: ignore[arg-type]
    if len(widths) != count:
        raise InputError(
            f"width: expected one number, or {count} (one for each random layer but the last), got {len(widths)}"
        )
    return widths


def _common_width(step: Add | Gate, widths: Sequence[int | None]) -> int | None:
    known = {name: width for name, width in zip(step.branches, widths) if width}
    if len(set(known.values())) > 1:
        listed = " and ".join(
            f"the {name} has {counted(width, 'channel', 'channels')}" for name, width in known.items()
        )
        raise InputError(f"{step.path}: {listed}; give these branches one width, or put a Conv(1) in the shortcut")
    return next(iter(known.values()), None)
