"""What the fused engine takes. All else is refused by name, and runs on the reference engine."""

from collections.abc import Callable
from typing import Any, NamedTuple, assert_never

from widelimit.engines.fused import schema
from widelimit.engines.task import Task
from widelimit.model.activations.rectifiers import Abs, LeakyReLU, Rectifier, ReLU
from widelimit.model.activations.smooth import GELU, Erf
from widelimit.model.steps import Activate, Add, Average, Convolve, Step, walk

MAX_SPATIAL_AXES = 2


class FusedActivation(NamedTuple):
    code: int  # of its routine in the machine
    cycles: int  # roughly, for one vector
    gain: float = 1.0  # a factor of its moment that moves into the weights before it
    kink: float = 0.0  # a rectifier's strength: 0 for the identity, 1 for ReLU and 2 for |x|


NO_ACTIVATION = FusedActivation(schema.LINEAR, cycles=0)


def _rectifier(activation: Rectifier) -> FusedActivation:
    slope = activation.slope
    return FusedActivation(schema.RECTIFIER, cycles=10, gain=(1 + slope**2) / 2, kink=(1 - slope) ** 2 / (1 + slope**2))


# By exact type, since a subclass may compute anything.
FUSED_ACTIVATIONS: dict[type, Callable[[Any], FusedActivation]] = {
    ReLU: _rectifier,
    LeakyReLU: _rectifier,
    Abs: _rectifier,
    Erf: lambda _: FusedActivation(schema.ERF, cycles=25),
    GELU: lambda _: FusedActivation(schema.GELU, cycles=35),
}


def fused_obstacle(task: Task) -> str | None:
    """Why the fused engine cannot run this task, or None if it can."""
    axes = len(task.shape) - 1
    if axes > MAX_SPATIAL_AXES:
        return f"the images have {axes} spatial axes, and the fused engine takes at most {MAX_SPATIAL_AXES}"
    return next(filter(None, (_obstacle_in(step, task) for step in walk(task.steps))), None)


def _obstacle_in(step: Step, task: Task) -> str | None:
    match step:
        case Activate():
            if type(step.activation) not in FUSED_ACTIVATIONS:
                return f"{step.path} is {step.activation.name}, for which the fused engine has no routine"
        case Convolve():
            if step.tangent_share is not None and task.kind == "ntk":
                return f"{step.path} is not in the NTK parameterisation, which alone the fused engine has"
        case Average() | Add():
            pass
        case _:
            assert_never(step)
    return None
