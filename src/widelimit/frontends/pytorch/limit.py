"""The infinite-width kernels of a PyTorch module: exact where they can be, and sampled elsewhere."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from widelimit.errors import InputError, one_of, optional_package, random_generator, real_number, warn
from widelimit.frontends.pytorch.inputs import Inputs, checked_inputs
from widelimit.frontends.pytorch.translation import Translated, check_parts, translated
from widelimit.kernels.exact import ExactKernel
from widelimit.kernels.functions import kernel
from widelimit.kernels.task import Kind, checked_kinds, named_by_kind
from widelimit.model.arrays import by_images
from widelimit.support.memory import require_memory
from widelimit.support.progress import showing

TOLERANCES = {"nngp": 0.01, "ntk": 0.03}
LONGEST_QUADRATURE = 60  # seconds, by the cost model
OF_NORMAL_DRAWS = (
    "its first layer is not normal, and this is the kernel of normal draws with the same variances, which on these "
    "images is within a few percent of its own; method='sampled' keeps that layer's own law"
)
OF_THE_BATCH = (
    "the module couples its inputs, as batch normalisation does, so this kernel belongs to this batch, and another "
    "image would change every entry; to predict, give the training and test images in one call, and use .joint"
)


@dataclass(frozen=True, repr=False)
class LimitKernel:
    """The infinite-width kernel of one output channel of a module, as `limit_kernel` gives it.

    Attributes:
        mean: The kernel, in the shape that `kernel` gives.
        standard_error: Of each entry, and 0 if it is exact. `mean` +- 1.96 times this is a 95% interval.
        exact: Whether it was computed, and not sampled.
        relative_error: What `tolerance` bounds: the standard errors' size over that of the `joint` kernel.
        of_the_batch: Whether each entry depends on all the images that were given.
        width: About the channels that a hidden layer of the sampled networks had. It is infinite if exact.
        runs: How many such networks were drawn.
        variances: The variance of each random parameter by its name, and how that was found.
        notes: Where the kernel may not be what you expect. They are shown with it.
    """

    mean: np.ndarray
    standard_error: np.ndarray
    exact: bool
    _joint: Callable[[], np.ndarray]
    relative_error: float = 0.0
    of_the_batch: bool = False
    width: float = math.inf
    runs: int = 0
    variances: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @functools.cached_property
    def joint(self) -> np.ndarray:
        """The kernel among the images of `x1` and then those of `x2`. It is positive semidefinite, and holds `mean`.

        >>> import widelimit as wl
        >>> from torch import nn
        >>> wl.limit_kernel(nn.Linear(2, 8), [[1.0, 0.0]], [[1.0, 2.0]], kind="ntk").joint
        array([[2., 2.],
               [2., 6.]])
        """
        return self._joint()

    def __repr__(self) -> str:
        sampled = f", relative_error={self.relative_error:.2g}, width={self.width:.0f}, runs={self.runs}"
        notes = "".join(f"\nNote: {note}" for note in self.notes)
        return f"LimitKernel(mean=<{self.mean.shape}>, exact={self.exact}{'' if self.exact else sampled}){notes}"


def limit_kernel(
    module: Any,
    x1: Any,
    x2: Any = None,
    *,
    kind: Kind = "nngp",
    tolerance: float | None = None,
    seed: Any = None,
    method: str = "auto",
    progress: bool | None = None,
) -> Any:
    """The NNGP or the NTK that a PyTorch module tends to at its initialisation, as all its hidden layers grow wide.

    It is exact where `from_torch` can translate the module. Otherwise it is sampled from wide networks, which covers
    max pooling, batch, instance and group normalisation, sums after an activation, depthwise filters and attention.
    The module runs in its present mode, and is left as it was. The NTK is that of its own parameters.

    Args:
        module: A `torch.nn.Module` that has not been trained, from `(n, ...)` to `(n, channels, *spatial)` or `(n,)`.
        x1: Inputs as the module takes them, `(n1, ...)`.
        x2: More inputs, `(n2, ...)`. By default `x1`. Both sets pass through the module as one batch.
        kind: "nngp", "ntk", or `("nngp", "ntk")` for a named pair.
        tolerance: The standard error to reach, relative to the kernel of all the inputs, both in the Frobenius norm and
            in the largest entry. By default 0.01 for the NNGP and 0.03 for the NTK. Halving it takes 4 times as long.
        seed: A whole number or a NumPy `Generator`.
        method: "auto", or "sampled" to sample even where there is an exact kernel.
        progress: True shows it, and False hides it. By default, long work shows it in a terminal or a notebook.

    Returns:
        A `LimitKernel`, with `.mean`, `.standard_error` and `.exact`.

    >>> import widelimit as wl
    >>> from torch import nn
    >>> module = nn.Sequential(nn.Linear(2, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 1))
    >>> found = wl.limit_kernel(module, [[1.0, 0.0], [0.0, 1.0]], seed=0)
    >>> found.exact, found.of_the_batch, found.mean.round(1).tolist()
    (False, True, [[0.2, 0.0], [0.0, 0.2]])
    """
    optional_package("torch", "torch", "limit_kernel")
    check_parts(module)
    kinds = checked_kinds(kind)
    tolerances = [
        TOLERANCES[each] if tolerance is None else real_number("tolerance", tolerance, above=0) for each in kinds
    ]
    rng = random_generator(seed)
    inputs = checked_inputs(x1, x2)
    may_be_exact = one_of("method", method, ("auto", "sampled")) == "auto"
    with showing(progress):
        if may_be_exact and (found := exact_translation(module, inputs.images, kinds)):
            caveats, results = found.caveats, _exact(found, inputs, kinds)
        else:
            caveats, results = _sampled(module, inputs, kinds, tolerances, rng)
    for caveat in caveats:
        warn(caveat)
    return named_by_kind(kinds, results)


def exact_translation(
    module: Any, images: np.ndarray, kinds: tuple[str, ...], pooled: Mapping | None = None
) -> Translated | None:
    """If it gives these kernels on these images, and not by so much quadrature that sampling is far quicker."""
    try:
        found = translated(module, images.shape[1:], pooled=pooled, lists_all=False)
        x = found.arranged(images)
        exact = ExactKernel(found.translation.net, kind=kinds[0] if len(kinds) == 1 else kinds)
        exact.task(x.shape[1:]).check_images(x)
        cost = exact.cost(x.shape[1:], x)
    except InputError:
        return None
    is_slow = cost.chosen.engine.is_slow and cost.seconds(len(x), None, threads=1) > LONGEST_QUADRATURE
    return found if (found.has_whole_ntk or "ntk" not in kinds) and not is_slow else None


def _exact(found: Translated, inputs: Inputs, kinds: tuple[str, ...]) -> list[LimitKernel]:
    translation, x = found.translation, found.arranged(inputs.images)
    sets = [x] if inputs.first == inputs.second else [x[inputs.first], x[inputs.second]]
    means = (
        kernel(translation.net, *sets, kind=kinds)
        if len(kinds) > 1
        else [kernel(translation.net, *sets, kind=kinds[0])]
    )
    notes = (*found.caveats, *[OF_NORMAL_DRAWS] * bool(translation.net.image_checks))
    results = []
    for kind, mean in zip(kinds, means):
        joint = mean.copy if len(sets) == 1 else functools.partial(kernel, translation.net, x, kind=kind)
        results.append(
            LimitKernel(mean, np.zeros_like(mean), True, joint, variances=translation.variances, notes=notes)
        )
    return results


def _sampled(
    module: Any, inputs: Inputs, kinds: tuple[str, ...], tolerances: list[float], rng: np.random.Generator
) -> tuple[list[str], list[LimitKernel]]:
    from widelimit.frontends.pytorch.wide.network import wide_network
    from widelimit.frontends.pytorch.wide.widening import sampled_limit

    network = wide_network(module, inputs.images, with_ntk="ntk" in kinds)
    size = len(inputs.images) * math.prod(network.spatial)
    require_memory(100 * size**2, "the kernel with its standard errors", "use fewer inputs")
    caveats, results = list(network.caveats), []
    for kind, tolerance in zip(kinds, tolerances):
        limit = sampled_limit(network, kind, tolerance, rng)
        if limit.relative_error > tolerance:
            caveats.append(
                f"the widest network that fits, of about {limit.runs.width:,.0f} channels, is still biased. The "
                f"{kind.upper()}'s standard error counts that, and so is {limit.relative_error:.2g} of it; with fewer "
                "or smaller images a wider one fits"
            )
        joint, errors = (by_images(each, network.spatial) for each in (limit.runs.mean, limit.error))
        block = np.ix_(inputs.first, inputs.second)
        found = LimitKernel(
            joint[block],
            errors[block],
            False,
            joint.copy,
            relative_error=limit.relative_error,
            of_the_batch=network.is_coupled,
            width=limit.runs.width,
            runs=limit.runs.count,
            variances=network.variances,
            notes=(*caveats, *[OF_THE_BATCH] * network.is_coupled),
        )
        results.append(found)
    return caveats, results
