"""How many channels each random layer of a finite network has."""

from collections.abc import Sequence

import numpy as np

from widelimit.errors import InputError, whole_number
from widelimit.model.steps import Add, Convolve, Step, walk

Width = int | Sequence[int]
Channels = dict[str, tuple[int, int]]  # into and out of each random layer, by its path


def count_channels(steps: Sequence[Step], inputs: int, width: Width, outputs: int) -> Channels:
    """The last random layer has `outputs` channels; or, if it is summed with another branch, as many as that has."""
    outputs = whole_number("outputs", outputs)
    paths = [step.path for step in walk(tuple(steps)) if isinstance(step, Convolve)]
    if not paths:
        raise InputError("layers: a finite network needs a random layer; add a Conv or Dense")
    if isinstance(width, list | tuple) or np.ndim(width):
        widths = [whole_number(f"width[{index}]", each) for index, each in enumerate(width)]  # type: ignore[arg-type]
        if len(widths) != len(paths) - 1:
            raise InputError(
                f"width: expected one number, or {len(paths) - 1} (one for each random layer but the last), "
                f"got {len(widths)}"
            )
    else:
        widths = [whole_number("width", width)] * (len(paths) - 1)
    leaving, entering = dict(zip(paths, widths)), {}

    def follow(branch: Sequence[Step], channels: int | None) -> int | None:
        for step in branch:
            if isinstance(step, Convolve):
                entering[step.path], channels = channels, leaving.get(step.path)
            elif isinstance(step, Add):
                body, shortcut = follow(step.body, channels), follow(step.shortcut, channels)
                if body and shortcut and body != shortcut:
                    raise InputError(
                        f"{step.path}: the body has {body} channels and the shortcut {shortcut}; give summed branches "
                        "one width, or put a Conv(1) in the shortcut"
                    )
                channels = body or shortcut
        return channels

    leaving[paths[-1]] = last = follow(steps, inputs) or outputs
    if last < outputs:
        raise InputError(f"outputs: {outputs} is more than the {last} channels that the network ends with; widen it")
    return {path: (entering[path] or last, leaving[path]) for path in paths}
