"""The kernel recursion as the thesis states it, (22) and (23), and the NTK beside it, on the array API."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, assert_never

import numpy as np

from widelimit.model.arrays import Array, is_traced, like, namespace
from widelimit.model.items import unpacked
from widelimit.model.means import steps_with_means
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
    mixes_offsets,
    reads_variances,
    walk,
)


class Kernels(NamedTuple):
    """Shaped (..., positions, positions) if `full`, and otherwise the diagonals (..., positions)."""

    nngp: Array
    ntk: Array | None
    full: bool
    means: Array | None = None  # the products of both images' means over channels, where they matter and are not 0

    def map(self, function: Callable[[Array], Array]) -> "Kernels":
        ntk, means = (None if each is None else function(each) for each in (self.ntk, self.means))
        return Kernels(function(self.nngp), ntk, self.full, means)

    def times(self, factor: Array) -> "Kernels":
        return self.map(lambda each: each * factor)

    def plus(self, other: "Kernels") -> "Kernels":
        """Of uncorrelated terms, at most one of which has a mean."""
        ntk = None if self.ntk is None else self.ntk + other.ntk
        return Kernels(self.nngp + other.nngp, ntk, self.full, other.means if self.means is None else self.means)

    def gated(self, other: "Kernels") -> "Kernels":
        """Of independent factors."""
        ntk = None if self.ntk is None else self.ntk * other.nngp + self.nngp * other.ntk
        means = None if self.means is None or other.means is None else self.means * other.means
        return Kernels(self.nngp * other.nngp, ntk, self.full, means)

    def narrowed(self, full: bool) -> "Kernels":
        if self.full and not full:
            return self.map(namespace(self.nngp).linalg.diagonal)._replace(full=False)
        return self


class Batch(NamedTuple):
    """Images, with what is known of each alone. All arrays have the same leading axes."""

    pixels: Array  # (..., channels, positions)
    own: dict[Step, Array]  # for each step that needs any: its input's variances, its gains or its matrix

    def indexed(self, *index: slice | None) -> "Batch":
        """Along the leading axes."""
        return Batch(self.pixels[(*index, ...)], {step: each[(*index, ...)] for step, each in self.own.items()})


class Pairs(NamedTuple):
    """What a step may know of the pairs of images, beyond their second moments."""

    own: Callable[[Step, Kernels], tuple[Array, Array]]  # as in `Batch`, for each of the two images
    same: Array  # whether a pair is one image with itself, and not with an equal one; it broadcasts over the pairs
    with_means: Collection[Step]

    @classmethod
    def of(cls, steps: Sequence[Step], left: dict[Step, Array], right: dict[Step, Array], same: Array) -> "Pairs":
        return cls(lambda step, _: (left[step], right[step]), same, steps_with_means(steps))


def needs_full(steps: Sequence[Step], full_output: bool) -> list[bool]:
    """For each step's input, and for the output, whether anything later reads beyond the diagonal."""
    needs = [full_output]
    for step in reversed(steps):
        needs.append(needs[-1] or any(map(mixes_offsets, walk([step]))))
    return needs[::-1]


def propagate(steps: Sequence[Step], kernels: Kernels, full_output: bool, pairs: Pairs) -> Kernels:
    needs = needs_full(steps, full_output)
    kernels = kernels.narrowed(needs[0])
    for step, full in zip(steps, needs[1:]):
        match step:
            case Convolve():
                kernels = _convolved(step, kernels)
            case Average() | Resample():
                kernels = kernels.map(step.transport)
            case Activate():
                kernels = _activated(step, kernels, *pairs.own(step, kernels), step in pairs.with_means)
            case Multiply():
                kernels = _multiplied(step, kernels)
            case Normalise():
                if step.centres and kernels.means is not None:
                    kernels = kernels._replace(nngp=kernels.nngp - kernels.means, means=None)
                kernels = _rescaled(kernels, *map(step.gains, pairs.own(step, kernels)))
            case Unroll():
                kernels = _unrolled(kernels)
            case Drop():
                kernels = _dropped(step, kernels, pairs.same)
            case Add() | Join():
                branches = (propagate(branch, kernels, full, pairs) for branch in step.branches.values())
                kernels = functools.reduce(Kernels.plus, map(Kernels.times, branches, step.shares))
            case Gate():
                factors = (propagate(branch, kernels, full, pairs) for branch in step.branches.values())
                kernels = functools.reduce(Kernels.gated, factors)
            case Unpack():
                pass
            case Weigh():
                kernels = _rescaled(kernels, *pairs.own(step, kernels))
            case Mix():
                shared = None if step.matrix is None else (like(step.matrix, kernels.nngp),) * 2
                kernels = mixed(kernels, *(shared or pairs.own(step, kernels)))
            case Embed():
                kernels = _embedded(step, kernels)
            case Attend():
                kernels = mixed(propagate(step.branches["values"], kernels, True, pairs), *pairs.own(step, kernels))
            case _:
                assert_never(step)
        kernels = kernels.narrowed(full)
    return kernels


def _convolved(step: Convolve, kernels: Kernels) -> Kernels:
    def transported(layer: Convolve, moment: Array) -> Array:
        return layer.transport(moment) if kernels.full else layer.transport_diagonal(moment)

    def output_of(layer: Convolve) -> Array:
        return transported(layer, kernels.nngp) + like(layer.bias_var, kernels.nngp)

    result = kernels._replace(nngp=output_of(step), means=None)
    if kernels.ntk is not None:
        own = result.nngp if step.tangent_share is None else output_of(step.share_as_layer)
        result = result._replace(ntk=own + transported(step, kernels.ntk))
    return result.times(like(np.eye(step.positions), result.nngp)) if step.local and kernels.full else result


def _multiplied(step: Multiply, kernels: Kernels) -> Kernels:
    gains = like(step.gains, kernels.nngp)
    result = _rescaled(kernels, gains, gains)
    if result.ntk is None or step.tangent_share is None:
        return result
    return result._replace(ntk=result.ntk + step.tangent_share.fan_in * kernels.nngp + step.tangent_share.bias)


def _rescaled(kernels: Kernels, gains1: Array, gains2: Array) -> Kernels:
    return kernels.times(gains1[..., :, None] * gains2[..., None, :] if kernels.full else gains1 * gains2)


def mixed(kernels: Kernels, matrix1: Array, matrix2: Array) -> Kernels:
    return kernels.map(lambda each: matrix1.mT @ each @ matrix2)


def _embedded(step: Embed, kernels: Kernels) -> Kernels:
    added = like(step.covariance if kernels.full else step.covariance.diagonal(), kernels.nngp)
    return kernels.map(lambda each: each + added)._replace(means=kernels.means)


def _unrolled(kernels: Kernels) -> Kernels:
    xp = namespace(kernels.nngp)
    means = kernels.narrowed(full=False).map(lambda each: xp.mean(each, axis=-1, keepdims=True))
    return means.map(lambda each: each[..., None])._replace(full=True) if kernels.full else means


def _dropped(step: Drop, kernels: Kernels, same: Array) -> Kernels:
    if not is_traced(same) and not np.any(same):
        return kernels
    same = same if is_traced(same) else np.asarray(same)
    is_one_value = same[..., None, None] * np.eye(step.positions) if kernels.full else same[..., None]
    return kernels.times(like(1 + step.excess * is_one_value, kernels.nngp))._replace(means=kernels.means)


def _activated(step: Activate, kernels: Kernels, v1: Array, v2: Array, with_means: bool) -> Kernels:
    if kernels.full:
        v1 = v1[..., :, None]
        v2 = v2[..., None, :]
    nngp = step.activation.moment(kernels.nngp, v1, v2)
    ntk = None if kernels.ntk is None else kernels.ntk * step.activation.slope_moment(kernels.nngp, v1, v2)
    return Kernels(nngp, ntk, kernels.full, step.activation.moment(0 * kernels.nngp, v1, v2) if with_means else None)


def input_kernels(x1: Array, x2: Array, ntk: bool, full: bool) -> Kernels:
    """The mean over channels of products of pixels. Images are (..., channels, positions) and broadcast."""
    xp = namespace(x1)
    nngp = (x1.mT / x1.shape[-2]) @ x2 if full else xp.mean(x1 * x2, axis=-2)
    return Kernels(nngp, xp.zeros_like(nngp) if ntk else None, full)


def with_own(steps: Sequence[Step], x: Array) -> Batch:
    """Takes each image against itself, as far as the last step that reads variances."""
    pixels, own, _ = unpacked(steps, x)
    readers = [index for index, step in enumerate(steps) if any(map(reads_variances, walk([step])))]
    steps = steps[: max(readers, default=-1) + 1]
    start = input_kernels(pixels, pixels, ntk=False, full=needs_full(steps, False)[0])
    each_with_itself(steps, start, False, own)
    return Batch(pixels, own)


def each_with_itself(steps: Sequence[Step], start: Kernels, full_output: bool, own: dict[Step, Array]) -> Kernels:
    return propagate(steps, start, full_output, own_pairs(steps, own))


def own_pairs(steps: Sequence[Step], own: dict[Step, Array]) -> Pairs:
    """`own` holds what masks and graphs give, and gains what comes from each image's own second moments."""

    def record(step: Step, kernels: Kernels) -> tuple[Array, Array]:
        if isinstance(step, Attend):
            own[step] = step.matrix(propagate(step.branches["keys"], kernels, True, pairs).nngp, own.get(step))
        elif reads_variances(step):
            own[step] = kernels.narrowed(full=False).nngp
        return own[step], own[step]

    pairs = Pairs(record, True, steps_with_means(steps))
    return pairs


def paired_kernel(
    steps: Sequence[Step],
    left: Batch,
    right: Batch,
    same: Array,
    kinds: Sequence[str],
    readouts: Sequence[Convolve] = (),
) -> Array:
    """The kernel of two batches whose leading axes broadcast, shaped (..., entries).

    The entries are those of each of the `kinds` in turn. Within a kind, each of the `readouts` takes the last step's
    place in turn.
    """
    xp = namespace(left.pixels)
    pairs = Pairs.of(steps, left.own, right.own, same)
    trunk = steps[:-1] if readouts else steps
    ends = [[step] for step in readouts] or [[]]
    keeps_positions = steps[-1].positions > 1
    full = any(needs_full(end, keeps_positions)[0] for end in ends)
    start = input_kernels(left.pixels, right.pixels, "ntk" in kinds, needs_full(trunk, full)[0])
    shared = propagate(trunk, start, full, pairs)
    results = [propagate(end, shared, keeps_positions, pairs) for end in ends]
    values = [getattr(result, kind) for kind in kinds for result in results]
    return xp.concat(
        [xp.reshape(each, (*each.shape[:-2], -1)) if keeps_positions else each for each in values], axis=-1
    )


def cross_kernel(
    steps: Sequence[Step],
    left: Batch,
    right: Batch,
    same: Array,
    kinds: Sequence[str],
    readouts: Sequence[Convolve] = (),
) -> Array:
    """Every image of `left` against every image of `right`, shaped (n1, n2, entries)."""
    return paired_kernel(steps, left.indexed(slice(None), None), right.indexed(None), same, kinds, readouts)
