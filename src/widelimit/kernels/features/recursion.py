"""The rule of each step for features. docs/features.md states it, with the proof that it is a projection.

One pass serves both to learn and to apply. Whatever depends on the data is asked of `Tables` by name, and a pass that
is learning makes it there and then, from the vectors that have got so far.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import assert_never

import numpy as np

from widelimit.kernels.features.anchors import chosen_anchors
from widelimit.kernels.features.budget import PATCHES_PER_ANCHOR, Budget
from widelimit.kernels.features.gates import gated
from widelimit.kernels.features.moments import Moments
from widelimit.kernels.features.spaces import Directions, Mirror, Space, modes_of, principal_directions, side_by_side
from widelimit.kernels.features.vectors import (
    Vectors,
    appended,
    at_positions,
    flat,
    joined,
    multiplied,
    patches_of,
    together,
)
from widelimit.model.activations.rectifiers import Rectifier
from widelimit.model.arrays import Array, like, namespace
from widelimit.model.correlations import Independent
from widelimit.model.mirror import flipped
from widelimit.model.patches import Window
from widelimit.model.prior import Prior, Stationary
from widelimit.model.shapes import Shape
from widelimit.model.steps import (
    Activate,
    Add,
    Average,
    Convolve,
    Drop,
    Gate,
    Join,
    Multiply,
    Normalise,
    Resample,
    SequenceStep,
    Step,
    Unroll,
)
from widelimit.support.progress import Advance

FEWEST_SAMPLED = 4096  # patches

Tables = dict[str, list[np.ndarray]]
Learner = Callable[[np.random.Generator], Sequence[np.ndarray]]


@dataclass
class Pass:
    """Over some images. It learns if it has an `rng`, and then they are NumPy's."""

    budget: Budget
    moments: Mapping[Step, Moments]
    tables: Tables
    mirrors: bool  # whether anchors are closed under flips, so that a flip only reorders a vector and changes signs
    variances: Mapping[Step, Array]
    model: Array  # in whose library, precision and device the work is done
    rng: np.random.Generator | None = None
    threads: int = 1
    advance: Advance = lambda _: None  # counts the activations that have their anchors

    def pixels(self, images: Array, kinds: int) -> Vectors:
        xp = namespace(images)
        count, channels = images.shape[:2]
        by_position = xp.matrix_transpose(xp.reshape(images, (count, channels, -1))) / math.sqrt(channels)
        tables = [by_position, by_position[..., :0]][:kinds]
        return Vectors.stored(tables, by_position.shape[1], [Space.plain(channels), Space.plain(0)][:kinds])

    def through(self, steps: Sequence[Step], vectors: Vectors) -> Vectors:
        for step in steps:
            match step:
                case Convolve():
                    vectors = self._convolved(step, vectors)
                case Unroll():
                    prior = Stationary(step.window.size, 1.0, Independent())
                    by_kind = zip(*self.cut(step, vectors.unshared()))
                    vectors = together([self._patches(step, *each, step.window, prior, 0.0) for each in by_kind])
                case Average():
                    vectors = self._averaged(step.window, vectors)
                case Resample():
                    vectors = self._stored(vectors).resampled(step.whole)
                case Activate():
                    vectors = self._activated(step, vectors)
                case Multiply():
                    vectors = self._multiplied(step, vectors)
                case Normalise():
                    vectors = self._centred(step, vectors).times(step.gains(self.variances[step]))
                case Drop():
                    pass  # an image's own mask is orthogonal to all else, so it shows only in the variances
                case Add() | Join():
                    ends = self._branches(step, vectors)
                    vectors = appended([end.scaled(math.sqrt(share)) for end, share in zip(ends, step.shares)])
                case Gate():
                    vectors = self._gated(step, self._branches(step, vectors))
                case SequenceStep():
                    raise AssertionError(f"{step.path}: a projection refuses this step")
                case _:
                    assert_never(step)
        return vectors

    def cut(self, reader: Step | None, vectors: Vectors, name: str = "directions") -> tuple[list[Array], list[Space]]:
        """Tables in orthonormal coordinates, no wider than the step that reads them can afford; and their spaces."""
        most = self.budget.directions(reader, vectors.positions)
        sorts = vectors.positions > 1 and self.budget.is_readout(reader)  # so that the faintest features can go
        spaces = list(vectors.spaces)
        matrices = {}

        @functools.cache
        def sample(rng: np.random.Generator) -> list[np.ndarray]:
            return vectors.sample(
                max(4 * max(each.width for each in vectors.spaces), FEWEST_SAMPLED), rng, self.threads
            )

        def learn(kind: int, is_sampled: bool, rng: np.random.Generator) -> Directions:
            return principal_directions(spaces[kind], sample(rng)[kind] if is_sampled else None, most)

        for kind, space in enumerate(vectors.spaces):
            is_sampled = space.width > (0 if sorts else most)
            how = functools.partial(learn, kind, is_sampled) if is_sampled or space.gram else None
            if table := self.table(reader, f"{name} {kind}", how):
                matrix, signs = table
                matrices[kind] = self._here(matrix)
                constant = None if space.constant is None else space.constant @ matrices[kind]
                spaces[kind] = Space(Mirror.of_signs(signs), constant=constant)

        def projected(arrays: list[Array]) -> list[Array]:
            return [multiplied(each, matrices[kind]) if kind in matrices else each for kind, each in enumerate(arrays)]

        return (vectors.mapped(projected) if matrices else vectors).tables(self.threads), spaces

    def table(self, step: Step | None, name: str, learn: Learner | None) -> list[np.ndarray]:
        """Empty if there was nothing to learn. So saved tables alone say what is done, whatever the budget now says."""
        key = name if step is None else f"{self.budget.numbers[step]} {name}"
        if learn and self.rng and key not in self.tables:
            found = learn(self.rng)
            self.tables[key] = [
                np.ascontiguousarray(a, self.model.dtype if a.dtype.kind == "f" else None) for a in found
            ]
        return self.tables.get(key, [])

    def mirror_of(self, spatial: Shape) -> Mirror:
        """Of a patch's offsets, or of a map's positions."""
        places = np.arange(math.prod(spatial)).reshape(spatial)
        return Mirror.of_order((flipped(places) if self.mirrors and spatial else places).ravel())

    def _here(self, array: np.ndarray) -> Array:
        return array if isinstance(self.model, np.ndarray) else like(array, self.model)

    def _stored(self, vectors: Vectors) -> Vectors:
        stored = Vectors.stored(vectors.tables(self.threads), vectors.positions, vectors.spaces)
        return replace(stored, shares=vectors.shares)

    def _orthonormal(self, reader: Step, vectors: Vectors, name: str = "directions") -> Vectors:
        tables, spaces = self.cut(reader, vectors, name)
        return replace(Vectors.stored(tables, vectors.positions, spaces), shares=vectors.shares)

    def _branches(self, step: Add | Join | Gate, vectors: Vectors) -> list[Vectors]:
        start = self._orthonormal(step, vectors)
        return [self.through(branch, start) for branch in step.branches.values()]

    def _averaged(self, window: Window, vectors: Vectors) -> Vectors:
        """Windows that overlap, or read padding, need their input stored."""
        if window.patch_counter().max() > 1 or window.patches.max() == window.inputs:
            vectors = self._stored(vectors)
        return vectors.averaged(window)

    def _multiplied(self, step: Multiply, vectors: Vectors) -> Vectors:
        if step.tangent_share is None or len(vectors.spaces) == 1:
            return vectors.times(like(np.tile(step.gains, (vectors.images, 1)), self.model))
        vectors = vectors.unshared()
        of_gain, of_shift = map(math.sqrt, step.tangent_share)

        def with_own_share(both: list[Array]) -> list[Array]:
            values, tangents = both
            shift = namespace(values).full_like(values[..., :1], of_shift)
            return [values * step.factor, joined([tangents * step.factor, values * of_gain, shift])]

        spaces = [vectors.spaces[0], side_by_side([*vectors.spaces[::-1], Space.plain(1)])]
        return replace(vectors.mapped(with_own_share), spaces=spaces)

    def _centred(self, step: Normalise, vectors: Vectors) -> Vectors:
        """Without their part along the constant, they are projections of the values less their mean."""
        if not step.centres or vectors.spaces[0].constant is None:
            return vectors
        vectors = self._orthonormal(step, vectors.unshared())
        first, *others = vectors.spaces
        xp = namespace(first.constant)
        unit = first.constant / (float(xp.linalg.vector_norm(first.constant)) or 1.0)
        centred = vectors.mapped(lambda arrays: [arrays[0] - (arrays[0] @ unit)[..., None] * unit, *arrays[1:]])
        return replace(centred, spaces=[first._replace(constant=None), *others])

    def _gated(self, step: Gate, ends: list[Vectors]) -> Vectors:
        factors = [self._orthonormal(step, end.unshared(), f"factor {at}") for at, end in enumerate(ends)]
        both = appended(factors)
        stored = self.table(step, "anchors", functools.partial(self._anchors, step, both, False))
        has_mean = step in self.budget.with_means and all(each.spaces[0].constant is not None for each in factors)
        mirror = self._anchor_mirror(stored[0].shape[1], int(has_mean))
        return gated(factors, list(map(self._here, stored)), has_mean, mirror)

    def _anchors(self, step: Step, vectors: Vectors, by_angle: bool, rng: np.random.Generator) -> list[np.ndarray]:
        """(width, anchors), for each kind."""
        count = self.budget.anchors(step.positions)
        sample = vectors.sample(max(PATCHES_PER_ANCHOR * count, FEWEST_SAMPLED), rng, self.threads)
        mirrors = [space.mirror for space in vectors.spaces] if self.mirrors else None
        found = chosen_anchors(sample, count, mirrors, by_angle, rng, self.threads)
        self.advance(1)
        return [each.T for each in found]

    def _anchor_mirror(self, count: int, constants: int) -> Mirror:
        """Of so many anchors, and then so many that stand for a constant."""
        order = np.roll(np.arange(count), count // 2 if self.mirrors else 0)
        return Mirror.of_order(np.append(order, count + np.arange(constants)))

    def _convolved(self, step: Convolve, vectors: Vectors) -> Vectors:
        prior, window = step.prior, step.window
        has_ntk = len(vectors.spaces) > 1
        has_own_share = has_ntk and step.tangent_share is not None
        if isinstance(prior, Stationary) and prior.is_mean and not has_own_share:  # then there are fewer vectors to cut
            vectors = self._averaged(window, vectors)
            window = Window.unchanging(window.output_shape)
            prior = replace(prior, size=window.size)
        by_kind = list(zip(*self.cut(step, vectors.unshared())))
        parts = [self._patches(step, *each, window, prior, bias) for each, bias in zip(by_kind, [step.bias_var, 0.0])]
        if has_own_share:
            share = step.share_as_layer
            parts[1] = appended([parts[1], self._patches(step, *by_kind[0], window, share.prior, share.bias_var)])
        return replace(together(parts), shares=has_ntk and not has_own_share)

    def _patches(
        self, step: Step, table: Array, space: Space, window: Window, prior: Prior, bias_var: float
    ) -> Vectors:
        mirror = self.mirror_of(window.size)
        root = None
        if isinstance(prior, Stationary) and prior.independent:
            table = table * math.sqrt(prior.weight_var / window.offsets)
        else:
            root, signs = self.table(step, "modes", lambda _: modes_of(prior, mirror, self.budget.modes))
            root, mirror = self._here(root), Mirror.of_signs(signs)
        space = side_by_side([Space(mirror.with_each(space.mirror)), Space.plain(int(bias_var > 0))])

        def read(images: slice, positions: np.ndarray) -> list[Array]:
            return [patches_of(table[images, ...], window, root, math.sqrt(bias_var), positions)]

        return Vectors(table.shape[0], window.outputs, [space], read)

    def _activated(self, step: Activate, vectors: Vectors) -> Vectors:
        """Each patch's inner products with the anchors' activations. The next `cut` makes them coordinates."""
        moments, variances = self.moments[step], self.variances[step]
        by_angle = isinstance(step.activation, Rectifier) or not step.activation.is_entrywise
        stored = self.table(step, "anchors", functools.partial(self._anchors, step, vectors, by_angle))
        count, has_mean = stored[0].shape[1], step in self.budget.with_means
        exact_variances = np.square(stored[0], dtype=float).sum(0)
        if has_mean:  # an anchor that is uncorrelated even with itself stands for a constant
            stored = [np.pad(each, ((0, 0), (0, 1))) for each in stored]
            exact_variances = np.append(exact_variances, exact_variances.mean())
        anchors = list(map(self._here, stored))
        xp = namespace(anchors[0])
        own_variances = like(exact_variances, self.model)

        def read(images: slice, positions: np.ndarray) -> list[Array]:
            k, *tangents = (flat(each) @ matrix for each, matrix in zip(vectors.read(images, positions), anchors))
            tangents = [each + k if vectors.shares else each for each in tangents]
            of_patches = xp.reshape(at_positions(variances[images, :], positions), (-1,))
            moment, *slopes = moments.across(k, of_patches, own_variances)
            found = [moment, *(tangent * slope for tangent, slope in zip(tangents, slopes))]
            return [xp.reshape(each, (-1, len(positions), k.shape[1])) for each in found]

        mirror = self._anchor_mirror(count, int(has_mean))
        grams = functools.cache(lambda: moments.grams([each.T for each in stored], exact_variances, vectors.shares))
        spaces = [Space(mirror, functools.partial(lambda kind: grams()[kind], kind)) for kind in range(len(stored))]
        if has_mean:
            constant = moments.across(xp.zeros_like(own_variances[None, :]), own_variances[-1:], own_variances)[0]
            spaces[0] = spaces[0]._replace(constant=constant[0, :])
        return replace(vectors, spaces=spaces, read=read, shares=False)
