"""What a bracket is taken of: a network on its images, a NETSOR program, or a function that makes PyTorch modules."""

import functools
import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from widelimit.errors import InputError, optional_package, whole_number
from widelimit.kernels.exact import ExactKernel
from widelimit.kernels.functions import kernel
from widelimit.model.arrays import as_one_matrix
from widelimit.model.images import checked_images
from widelimit.model.network import Network, checked_network, steps_on
from widelimit.model.steps import gaussian_readout
from widelimit.netsor.limit import Limit
from widelimit.netsor.program import Program
from widelimit.netsor.sampling import FiniteProgram
from widelimit.netsor.variables import AVar
from widelimit.width.arguments import check_inputs
from widelimit.width.bounds.recursions import root_distance
from widelimit.width.bounds.tied import TiedBound
from widelimit.width.bracket import control, tails
from widelimit.width.centring import checked_centred, contrasts, without_last_bias
from widelimit.width.finite.costs import MOVE, NORMAL, PRODUCT
from widelimit.width.finite.sampling import FiniteNetwork
from widelimit.width.finite.widths import Width

MAX_SIZE = 1024  # output positions times images
MOST_OUTPUTS = 10**4
LIMIT_ERRORS = 4  # times the stated error of a program's limit, which its true error is taken not to pass
VARIANCE_ERRORS = 3  # the same for a module's measured variances
CALL_SECONDS = 6e-4  # what Python and PyTorch take for a small module
LEAST_BYTES = 2**19  # of a module's draw; it keeps a batch short, and so Ctrl-C prompt


class CovarianceSource(Protocol):
    """A network whose last layer is linear and Gaussian, so that its output is Gaussian given all before it."""

    is_gaussian: bool  # whether that covariance is fixed, so that the network equals its limit
    covariance_seconds: float  # for one draw on one core, by a fixed cost model
    covariance_bytes: int

    def covariances(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        """One batch of independent draws of Khat, the covariance of one output channel: (draws, size, size)."""


class Architecture:
    """A network on its inputs, at any width and in the limit. Outputs are indexed by image * positions + position."""

    limit_seconds = 0.0
    limit_takes_draws = False  # as many as the bracket does
    # Known after `limit`: the draws of which that is the mean, if it was sampled; or why it is the mean of Khat itself.
    limit_draws: np.ndarray | None = None
    no_limit: str | None = None
    redraws_readout = False
    uses_threads = True

    def __init__(self, images: int, size: int, outputs: int, centred: bool) -> None:
        self.images = images
        self.size = size
        self.outputs = whole_number("outputs", outputs, most=MOST_OUTPUTS)
        self.centred = checked_centred(centred, images)
        if size > MAX_SIZE:
            raise InputError(
                f"the output has {size:,} values (images times positions), past the limit of {MAX_SIZE:,}; "
                "use fewer images, or end the network in Dense"
            )

    def at(self, width: Any) -> CovarianceSource:
        raise NotImplementedError

    def limit(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        """K, (size, size). Only one that takes draws uses the arguments."""
        raise NotImplementedError

    def limit_distance(self) -> float:
        """How far the Gaussian with that K may be from the true limit, if K is not exact."""
        return 0.0

    def trace_ceiling(self, width: Any) -> float:
        """A proved bound on the mean of tr Khat, for when the draws' tail is heavy."""
        return math.inf

    def controlled(self, width: Any) -> control.ControlledChain | None:
        return None


def architecture_of(
    net: Any, x: Any, outputs: int, centred: bool, threads: int | None, redraws_readout: bool = False
) -> Architecture:
    check_inputs(net, x)
    if isinstance(net, Program):
        return ProgramArchitecture(net, outputs, centred)
    if callable(net):
        return ModuleArchitecture(net, x, outputs, centred, redraws_readout)
    return LayeredArchitecture(checked_network(net), x, outputs, centred, threads)


def required_width_argument(width: Any) -> Any:
    if width is None:
        raise InputError("width: give the channels of the hidden layers, as in `width=64`")
    return width


class LayeredArchitecture(Architecture):
    def __init__(self, net: Network, x: Any, outputs: int, centred: bool, threads: int | None) -> None:
        self._x = checked_images("x", x)
        self._threads = threads
        cost = ExactKernel(net, engine="reference").cost(self._x.shape[1:])  # which refuses images that are too large
        steps = steps_on(net, self._x.shape[1:])
        last = steps[-1]
        if gaussian_readout(steps) is None:
            raise InputError(
                f"{last.path}: the distance needs the network to end in a random layer that mixes all channels, "
                "perhaps pooled; add a Dense"
            )
        super().__init__(len(self._x), len(self._x) * last.positions, outputs, centred)
        self._net = without_last_bias(net, self._x.shape[2:]) if centred else net
        self.limit_seconds = cost.seconds(self.images, None, threads=1)

    def at(self, width: Width) -> FiniteNetwork:
        return FiniteNetwork(self._net, self._x, required_width_argument(width), self.outputs)

    def limit(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        return self._kernel

    @functools.cached_property
    def _kernel(self) -> np.ndarray:
        blocks = kernel(self._net, self._x, engine="reference", threads=self._threads)
        return as_one_matrix(blocks, self.size // self.images)

    def trace_ceiling(self, width: Width) -> float:
        return tails.trace_ceiling(steps_on(self._net, self._x.shape[1:]), self._x)

    def controlled(self, width: Width) -> control.ControlledChain | None:
        network = self.at(width)
        if network.is_gaussian or not control.has_control(network.steps, self.images):
            return None
        return control.ControlledChain(network, self.images)


class ProgramArchitecture(Architecture):
    """Each of its outputs counts as an image, and further channels are independent copies of its O-vars."""

    def __init__(self, program: Program, outputs: int, centred: bool) -> None:
        self._tape = program.tape.needed()
        super().__init__(len(self._tape.outputs), len(self._tape.outputs), outputs, centred)

    @functools.cached_property
    def _limit(self) -> Limit:
        return Limit(self._tape)

    def at(self, width: int) -> FiniteProgram:
        return FiniteProgram(self._tape, required_width_argument(width))

    def limit(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        return self._limit.covariance

    def limit_distance(self) -> float:
        spectrum = np.maximum(np.linalg.eigvalsh(self._limit.covariance), 0)
        error = LIMIT_ERRORS * float(np.linalg.norm(self._limit.error))
        return math.sqrt(self.outputs) * root_distance(spectrum, error)

    def trace_ceiling(self, width: int) -> float:
        """Without an A-var the rows have the limit's law. With one, the triangle inequality gives a bound."""
        trace = float(self._limit.covariance.trace())
        if not any(isinstance(line, AVar) for line in self._tape.lines):
            return trace
        return (math.sqrt(trace) + TiedBound(self._tape, self._limit).at(width)) ** 2


class ModuleArchitecture(Architecture):
    """Where a module has no limit, the Gaussian with its own covariance stands for that."""

    limit_takes_draws = True
    uses_threads = False  # PyTorch has one generator, and threads of its own
    is_gaussian = False

    def __init__(
        self, make_module: Callable[[], Any], x: Any, outputs: int, centred: bool, redraws_readout: bool
    ) -> None:
        optional_package("torch", "torch", "the gap of a module")
        from widelimit.frontends.pytorch.covariances import ModuleCovariances

        self._x = checked_images("x", x, check_layout=False)
        self._source = source = ModuleCovariances(make_module, self._x, redraws_readout)
        self.redraws_readout = redraws_readout
        if outputs not in (1, self._source.channels):
            raise InputError(f"outputs: the module has {self._source.channels}, and all of them count; leave this out")
        super().__init__(self._source.images, self._source.size, self._source.channels, centred)
        self.covariance_seconds = CALL_SECONDS + NORMAL * source.weights + PRODUCT * source.flops
        self.covariance_seconds += (3 * MOVE + PRODUCT * self.size) * source.slopes
        self.covariance_bytes = max(4 * source.weights + 16 * source.slopes + 16 * self.size**2, LEAST_BYTES)

    def at(self, width: None) -> CovarianceSource:
        if width is not None:
            raise InputError("width: a module has its own widths; leave this out, and set them where it is made")
        return self

    def covariances(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        return self._source.covariances(draws, rng)

    def limit(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        from widelimit.frontends.pytorch.reference import reference_of

        self._reference = reference_of(self._source, self._x, draws, rng)
        self.limit_draws, self.no_limit = self._reference.runs, self._reference.no_limit
        return self._reference.covariance

    def limit_distance(self) -> float:
        covariance, _, _, bias, scale_error = self._reference
        kept = contrasts(self.images, self.size) if self.centred else np.eye(self.size)
        spectrum = np.maximum(np.linalg.eigvalsh(kept.T @ covariance @ kept), 0)
        of_scale = VARIANCE_ERRORS * scale_error / 2 * math.sqrt(spectrum.sum())
        return math.sqrt(self.outputs) * (of_scale + (root_distance(spectrum, bias) if bias else 0.0))
