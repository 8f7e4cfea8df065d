"""Both kernels of any PyTorch module, by Monte Carlo."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from widelimit.errors import InputError, optional_package, random_generator, whole_number
from widelimit.frontends.pytorch.averages import RunningMean
from widelimit.frontends.pytorch.inputs import checked_inputs
from widelimit.kernels.task import Kind, checked_kinds, named_by_kind
from widelimit.model.arrays import by_images
from widelimit.support.memory import require_memory
from widelimit.support.progress import progress_counter, showing


@dataclass(frozen=True, repr=False)
class SampledKernel:
    """An estimate of the kernel of one output channel, as `sampled_kernel` gives it.

    Attributes:
        mean: Over the draws, in the shape that `kernel` gives.
        standard_error: Of each entry of the mean. It leaves out the distance of this width from the infinite one.
        draws: How many modules were drawn.
    """

    mean: np.ndarray
    standard_error: np.ndarray
    draws: int

    def __repr__(self) -> str:
        return (
            f"SampledKernel(mean=<{self.mean.shape}>, standard_error=<at most {self.standard_error.max():.2g}>, "
            f"draws={self.draws})"
        )


def sampled_kernel(
    make_module: Callable[[], Any],
    x1: Any,
    x2: Any = None,
    *,
    kind: Kind = "nngp",
    draws: int = 100,
    seed: Any = None,
    progress: bool | None = None,
) -> Any:
    """The NNGP or the NTK of any PyTorch module at its own width, averaged over fresh initialisations.

    The NNGP is the mean product of two outputs in one channel, and the NTK that of their gradients in all trainable
    parameters. A module that couples its images, as batch normalisation does, gets `x1` and `x2` as one batch.
    If the module ends in a linear layer, both come from that layer's input, with far less noise and work. Memory does
    not grow with the draws. For the infinite width, use `limit_kernel`.

    Args:
        make_module: Returns a newly initialised module from `(n, ...)` to `(n, channels, *spatial)`, or to `(n,)`.
        x1: Inputs as the module takes them, `(n1, ...)`. Real numbers are converted to its precision.
        x2: More inputs, `(n2, ...)`. By default `x1`.
        kind: "nngp", "ntk", or `("nngp", "ntk")` for a named pair from the same draws.
        draws: How many modules to draw, at least 2.
        seed: A whole number or a NumPy `Generator`. It seeds PyTorch for each draw, and then restores its state.
        progress: True shows it, and False hides it. By default, long work shows it in a terminal or a notebook.

    Returns:
        A `SampledKernel`, with `.mean` and `.standard_error`: `(n1, n2)`, or `(n1, n2, *spatial, *spatial)`.

    >>> import widelimit as wl
    >>> from torch import nn
    >>> wl.sampled_kernel(lambda: nn.Linear(2, 3), [[1.0, 2.0]], kind="ntk", draws=5, seed=0).mean  # x . x + 1
    array([[6.]])
    """
    torch = optional_package("torch", "torch", "sampled_kernel")
    from widelimit.frontends.pytorch.draws import HeadDraws, OutputDraws
    from widelimit.frontends.pytorch.probe import ModuleMaker, Probe, seeded

    maker = ModuleMaker("make_module", make_module, "x1")
    kinds = checked_kinds(kind)
    draws = whole_number("draws", draws, least=2)
    rng = random_generator(seed)
    inputs = checked_inputs(x1, x2)

    def new_probe(is_steady: bool = False) -> Probe:
        return Probe(maker.make(), torch.from_numpy(inputs.images), maker.name, is_steady=is_steady)

    with seeded(rng):
        trials = [new_probe(), new_probe()]
        for probe in trials:
            maker.check_redrawn(probe.module)
        is_steady = trials[0].is_steady()
        spatial = trials[0].shape[1:]
        entries = len(inputs.first) * len(inputs.second) * math.prod(spatial) ** 2
        require_memory(160 * len(kinds) * entries, "the kernel with its standard errors", "use fewer inputs")
        route = HeadDraws.of(trials[0], trials[1], inputs, kinds) or OutputDraws(inputs, kinds)
    del trials, probe

    def averaged(route: OutputDraws) -> tuple[RunningMean, int]:
        found = RunningMean()
        advance = progress_counter("drawing modules", draws)
        while (version := route.right_version()) is not None:
            if found.count == draws:
                return found, version
            with seeded(rng):
                found.add(route.kernels(new_probe(is_steady), rng))
            if not np.isfinite(found.mean).all():
                raise InputError(
                    f"make_module: draw {found.count} gives NaN or infinity; scale the inputs or weights down"
                )
            advance(1)
        return averaged(OutputDraws(inputs, kinds))

    with showing(progress):
        found, version = averaged(route)
    by_kind = zip(found.mean[version], found.standard_error[version])
    return named_by_kind(
        kinds, [SampledKernel(by_images(mean, spatial), by_images(error, spatial), draws) for mean, error in by_kind]
    )
