"""The kernel recursion as the thesis states it, (22) and (23), and the NTK beside it, on the array API."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from widelimit.model.arrays import Array, like, namespace
from widelimit.model.steps import Activate, Add, Average, Convolve, Step, walk

Variances = dict[str, Array]  # of each activation's input, by its path: (images, positions)


class Kernels(NamedTuple):
    """Shaped (..., positions, positions) if `full`, and otherwise the diagonals (..., positions)."""

    nngp: Array
    ntk: Array | None
    full: bool

    def map(self, function: Callable[[Array], Array]) -> "Kernels":
        return Kernels(function(self.nngp), None if self.ntk is None else function(self.ntk), self.full)

    def narrowed(self, full: bool) -> "Kernels":
        if self.full and not full:
            return self.map(namespace(self.nngp).linalg.diagonal)._replace(full=False)
        return self


VarianceSource = Callable[[Activate, Kernels], tuple[Array, Array]]


def needs_full(steps: Sequence[Step], full_output: bool) -> list[bool]:
    """For each step's input, and for the output, whether anything later reads beyond the diagonal."""
    needs = [full_output]
    for step in reversed(steps):
        match step:
            case Add():
                needs.append(needs_full(step.body, needs[-1])[0] or needs_full(step.shortcut, needs[-1])[0])
            case Convolve() | Average():
                needs.append(needs[-1] or step.mixes_offsets)
            case _:
                needs.append(needs[-1])
    return needs[::-1]


def propagate(steps: Sequence[Step], kernels: Kernels, full_output: bool, variances: VarianceSource) -> Kernels:
    needs = needs_full(steps, full_output)
    kernels = kernels.narrowed(needs[0])
    for step, full in zip(steps, needs[1:]):
        match step:
            case Convolve():
                nngp, ntk, _ = kernels.map(step.transport if kernels.full else step.transport_diagonal)
                nngp = nngp + like(step.bias_var, nngp)
                ntk = None if ntk is None else nngp + ntk
            case Average():
                nngp, ntk, _ = kernels.map(step.transport)
            case Activate():
                v1, v2 = variances(step, kernels)
                pair = (kernels.nngp, v1[..., :, None], v2[..., None, :]) if kernels.full else (kernels.nngp, v1, v2)
                nngp = step.activation.moment(*pair)
                ntk = None if kernels.ntk is None else kernels.ntk * step.activation.slope_moment(*pair)
            case Add():
                body, shortcut = (propagate(branch, kernels, full, variances) for branch in (step.body, step.shortcut))
                nngp, kernels = body.nngp + shortcut.nngp, body
                ntk = None if body.ntk is None else body.ntk + shortcut.ntk
        kernels = Kernels(nngp, ntk, kernels.full).narrowed(full)
    return kernels


def input_kernels(x1: Array, x2: Array, ntk: bool, full: bool) -> Kernels:
    """The mean over channels of products of pixels. Images are (..., channels, positions) and broadcast."""
    xp = namespace(x1)
    nngp = xp.mean(x1[..., :, None] * x2[..., None, :], axis=-3) if full else xp.mean(x1 * x2, axis=-2)
    return Kernels(nngp, xp.zeros_like(nngp) if ntk else None, full)


def variances_of(steps: Sequence[Step], x: Array) -> Variances:
    """Each image against itself, as far as the last activation."""
    found: Variances = {}

    def record(step: Activate, kernels: Kernels) -> tuple[Array, Array]:
        found[step.path] = kernels.narrowed(False).nngp
        return found[step.path], found[step.path]

    active = [index for index, step in enumerate(steps) if any(isinstance(s, Activate) for s in walk((step,)))]
    steps = steps[: max(active, default=-1) + 1]
    propagate(steps, input_kernels(x, x, False, needs_full(steps, False)[0]), False, record)
    return found


def paired_kernel(
    steps: Sequence[Step],
    x1: Array,
    x2: Array,
    variances1: Variances,
    variances2: Variances,
    ntk: bool,
    readouts: Sequence[Convolve] = (),
) -> Array:
    """The kernel of images whose leading axes broadcast, like those of their variances, shaped (..., entries)."""

    def variances(step: Activate, _: Kernels) -> tuple[Array, Array]:
        return variances1[step.path], variances2[step.path]

    xp = namespace(x1)
    trunk, ends = (steps[:-1], [(step,) for step in readouts]) if readouts else (steps, [()])
    keeps_positions = steps[-1].positions > 1
    full = any(needs_full(end, keeps_positions)[0] for end in ends)
    shared = propagate(trunk, input_kernels(x1, x2, ntk, needs_full(trunk, full)[0]), full, variances)
    results = [propagate(end, shared, keeps_positions, variances) for end in ends]
    values = xp.concat([result.ntk if ntk else result.nngp for result in results], axis=-1)
    return xp.reshape(values, (*values.shape[:-2], -1)) if keeps_positions else values


def cross_kernel(
    steps: Sequence[Step],
    x1: Array,
    x2: Array,
    variances1: Variances,
    variances2: Variances,
    ntk: bool,
    readouts: Sequence[Convolve] = (),
) -> Array:
    """Every image of x1 against every image of x2, shaped (n1, n2, entries)."""
    down = {path: variance[:, None, :] for path, variance in variances1.items()}
    across = {path: variance[None, :, :] for path, variance in variances2.items()}
    return paired_kernel(steps, x1[:, None, :, :], x2[None, :, :, :], down, across, ntk, readouts)
