"""Both kernels of any PyTorch module, by Monte Carlo."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from widelimit.errors import InputError, optional_package, random_generator, whole_number
from widelimit.kernels.task import KINDS, Kernels, Kind, ReversedKernels, checked_kinds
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
    Memory does not grow with the draws, and the gradients are held in blocks.

    Args:
        make_module: Returns a newly initialised module from `(n, ...)` to `(n, channels, *spatial)`, or to `(n,)`.
        x1: Inputs as the module takes them, `(n1, ...)`. Real numbers are converted to its precision.
        x2: More inputs, `(n2, ...)`. By default `x1`.
        kind: "nngp", "ntk", or `("nngp", "ntk")` for a named pair from the same draws.
        draws: How many modules to draw, at least 2. For the NTK, each uses up to 10 of its channels.
        seed: A whole number or a NumPy `Generator`. It seeds PyTorch for each draw, and then restores its state.
        progress: True shows it, and False hides it. By default, long work shows it in a terminal or a notebook.

    Returns:
        A `SampledKernel`, with `.mean` and `.standard_error`: `(n1, n2)`, or `(n1, n2, *spatial, *spatial)`.

    >>> import widelimit as wl
    >>> from torch import nn
    >>> wl.sampled_kernel(lambda: nn.Linear(2, 3), [[1.0, 2.0]], kind="ntk", draws=5, seed=0).mean  # x . x + 1
    array([[6.]])
    """
    optional_package("torch", "torch", "sampled_kernel")
    from widelimit.frontends.pytorch.empirical import EmpiricalKernels, checked_inputs
    from widelimit.frontends.pytorch.probe import ModuleMaker, seeded

    maker = ModuleMaker("make_module", make_module, "x1")
    kinds = checked_kinds(kind)
    draws = whole_number("draws", draws, least=2)
    rng = random_generator(seed)
    inputs = checked_inputs(x1, x2)

    mean: Any = 0.0
    squares: Any = 0.0  # of the deviations from the mean, by Welford's method
    with showing(progress):
        advance = progress_counter("drawing modules", draws)
        for count in range(1, draws + 1):
            with seeded(rng):
                empirical = EmpiricalKernels(maker, inputs, rng)
                maker.check_redrawn(empirical.module)
                values = np.stack([empirical.ntk() if each == "ntk" else empirical.nngp() for each in kinds])
            if not np.isfinite(values).all():
                raise InputError(f"make_module: draw {count} gives NaN or infinity; scale the inputs or weights down")
            deviation = values - mean
            mean = mean + deviation / count
            squares = squares + deviation**2 * (1 - 1 / count)
            advance(1)
    found = [SampledKernel(*each, draws) for each in zip(mean, np.sqrt(squares / (draws * (draws - 1))))]
    if len(kinds) == 1:
        return found[0]
    return Kernels(*found) if kinds == KINDS else ReversedKernels(*found)
