"""What the fused engine takes, and by which routine. All else is refused by name, and runs on the reference engine."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from widelimit.errors import order_of_magnitude
from widelimit.kernels.engines.base import Obstacle
from widelimit.kernels.engines.fused import schema
from widelimit.kernels.engines.fused.expanding.choice import contradicting_method, exact_expansions
from widelimit.kernels.engines.fused.expanding.pieces import Expansion
from widelimit.kernels.engines.fused.expanding.ranges import follow_bound, largest_graph_gain, largest_patch_variance
from widelimit.kernels.task import Task
from widelimit.model.activations.powers import RectifiedMonomial, Sign
from widelimit.model.activations.rectifiers import Abs, LeakyReLU, Rectifier, ReLU
from widelimit.model.activations.smooth import GELU, Erf, Sigmoid, Tanh
from widelimit.model.breaks import break_distances
from widelimit.model.nonlinearity import Nonlinearity
from widelimit.model.record import is_built_in
from widelimit.model.steps import Activate, Attend, Mix, Normalise, walk
from widelimit.support.memory import byte_size
from widelimit.support.threads import one_blas_thread

MARGIN = 1.02  # above the bound on the variances
STEPS_PER_DOUBLING = 4  # of the grid on which bounds are rounded up, so that layers and calls share their expansions
NORMALISED_VARIANCES = (4, 12, 36, 100)
MOST_MIXED_POSITIONS = 256  # beyond them, BLAS multiplies the tables faster
MOST_FACTOR_BYTES = 32 * 10**6  # of one image


class FusedActivation(NamedTuple):
    code: int  # of its routine in the machine
    cycles: int  # roughly, for one vector
    gain: float = 1.0  # a factor of its moment that moves into the weights before it
    kink: float = 1.0  # a rectifier's strength: 0 for the identity, 1 for ReLU and 2 for |x|; or a normalisation's eps
    summary: str = ""  # for the user, unless it is a closed form
    expansion: Expansion | None = None
    is_entrywise: bool = True
    after: tuple[float, float] = (1.0, 0.0)  # a factor of its moment, and a term, that need a node of their own

    def stretched(self, amplitude: float, rate: float, shift: float) -> "FusedActivation":
        """For amplitude phi(rate x) + shift. Where phi is odd its mean is 0, so the shift adds only its square."""
        return self._replace(gain=rate**2, after=(amplitude**2, shift**2))


NO_ACTIVATION = FusedActivation(schema.LINEAR, cycles=0)
SIGN = FusedActivation(schema.SIGN, cycles=10)
WEIGHER = FusedActivation(schema.NORMALISE, cycles=2)


def normaliser(step: Normalise) -> FusedActivation:
    return FusedActivation(schema.NORMALISE, cycles=2, kink=step.eps)


def _rectifier(activation: Rectifier) -> FusedActivation:
    slope = activation.slope
    return FusedActivation(schema.RECTIFIER, cycles=8, gain=(1 + slope**2) / 2, kink=(1 - slope) ** 2 / (1 + slope**2))


# By exact type, since a subclass may compute anything. Every other activation is expanded.
CLOSED_FORMS: dict[type, Callable[[Any], FusedActivation]] = {
    ReLU: _rectifier,
    LeakyReLU: _rectifier,
    Abs: _rectifier,
    Erf: lambda erf: FusedActivation(schema.ERF, cycles=25).stretched(erf.amplitude, erf.rate, erf.shift),
    Sign: lambda _: SIGN,
    GELU: lambda _: FusedActivation(schema.GELU, cycles=35),
}
RECTIFIED_MONOMIALS = {0: SIGN.stretched(0.5, 1.0, 0.5), 1: _rectifier(ReLU())}  # by degree


def closed_form(activation: Nonlinearity) -> FusedActivation | None:
    if type(activation) is RectifiedMonomial:
        return RECTIFIED_MONOMIALS.get(activation.degree)
    return CLOSED_FORMS[type(activation)](activation) if type(activation) in CLOSED_FORMS else None


@np.errstate(all="ignore")
def for_patches_of(task: Task, images: Sequence[np.ndarray]) -> Task:
    """The task for these images. Their size matters only where an activation is expanded."""
    if not images or not _expanded_steps(task):
        return task
    largest = max(largest_patch_variance(task.steps, each) for each in images)
    gain = max(largest_graph_gain(task.steps, each) for each in images)
    return dataclasses.replace(task, largest_patch_variance=_on_grid(largest), largest_graph_gain=_on_grid(gain))


def guesses(task: Task) -> list[Task]:
    """With ever wider guesses at the normalised variances, as their proved bound would rule out every fast series."""
    positions = max((step.pooled_positions for step in walk(task.steps) if isinstance(step, Normalise)), default=1)
    variances = [each for each in NORMALISED_VARIANCES if each < positions and _expanded_steps(task)]
    return [dataclasses.replace(task, largest_normalised_variance=each) for each in variances]


@np.errstate(all="ignore")
def fused_activations(task: Task) -> dict[Activate, FusedActivation]:
    """The routine for each activation. Raises `Obstacle` if there is anything that the engine cannot run."""
    routines = {}
    for step in walk(task.steps):
        if isinstance(step, Attend):
            raise Obstacle(f"{step.path} is attention")
        if isinstance(step, Mix) and step.side > MOST_MIXED_POSITIONS:
            raise Obstacle(f"{step.path} is a linear map of more than {MOST_MIXED_POSITIONS} positions")
        if isinstance(step, Activate) and (routine := closed_form(step.activation)):
            routines[step] = routine
    if not (expanded := _expanded_steps(task)):
        return routines

    bounds: dict[Activate, float] = {}
    follow_bound(task.steps, task.largest_patch_variance, task, bounds)
    size = 0
    for step in expanded:
        with one_blas_thread:  # the products are small, and more threads only wait for each other
            routines[step] = _general_routine(step, _on_grid(MARGIN * bounds[step]), task, MOST_FACTOR_BYTES - size)
        if expansion := routines[step].expansion:
            size += expansion.factor_count * step.positions * task.itemsize
    return routines


def _expanded_steps(task: Task) -> list[Activate]:
    activated = (step for step in walk(task.steps) if isinstance(step, Activate))
    return [step for step in activated if not closed_form(step.activation)]


def _on_grid(bound: float) -> float:
    if not 0 < bound < 1e300:
        return bound
    return 2 ** (math.ceil(STEPS_PER_DOUBLING * math.log2(bound)) / STEPS_PER_DOUBLING)


def _general_routine(step: Activate, variance: float, task: Task, room: int) -> FusedActivation:
    """The fastest that is exact up to that variance, and whose factors for one image take no more bytes than `room`."""
    activation = step.activation
    if type(activation) is Sigmoid:
        tanh = _general_routine(dataclasses.replace(step, activation=Tanh()), variance / 4, task, room)
        return tanh.stretched(0.5, 0.5, 0.5)
    if not is_built_in(activation) and (method := contradicting_method(activation, variance, task.kind)):
        raise Obstacle(f"{step.path} is {activation.name}, whose {method} does not follow from its function")
    reason = ""
    for expansion in exact_expansions(activation, variance, task.kind, task.dtype):
        if expansion.factor_count * step.positions * task.itemsize <= room:
            routine = FusedActivation(expansion.code, expansion.cycles, summary=expansion.summary, expansion=expansion)
            return routine._replace(is_entrywise=activation.is_entrywise)
        reason = f"would take over {byte_size(MOST_FACTOR_BYTES)} for each image"
    if type(activation) is Tanh:
        return FusedActivation(schema.MIXTURE, cycles=12_000, summary="a mixture of error functions")
    raise Obstacle(f"{step.path} is {activation.name}, which {reason or _why_no_series(activation, variance)}")


def _why_no_series(activation: Nonlinearity, variance: float) -> str:
    if breaks := break_distances(lambda z: activation.at_deviation(1.0, z)):
        return f"has a kink or a jump at |x| = {breaks[0]:.3g}"
    return (
        f"jumps at 0, or bends too sharply for variances of the order of {order_of_magnitude(variance)} "
        "(images or weights of a smaller scale may help)"
    )
