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
from widelimit.kernels.features.moments import Moments
from widelimit.kernels.features.spaces import Directions, Mirror, Space, modes_of, principal_directions, side_by_side
from widelimit.kernels.features.vectors import (
    Vectors,
    appended,
    at_positions,
    flat,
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
    Join,
    Multiply,
    Normalise,
    Step,
    Unroll,
)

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
    advance: Callable[[float], object] = lambda _: None  # counts the activations that have their anchors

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
                case Activate():
                    vectors = self._activated(step, vectors)
                case Multiply():
                    vectors = vectors.times(like(np.tile(step.gains, (vectors.images, 1)), self.model))
                case Normalise():
                    vectors = vectors.times(step.gains(self.variances[step]))
                case Drop():
                    pass  # an image's own mask is orthogonal to all else, so it shows only in the variances
                case Add() | Join():
                    tables, spaces = self.cut(step, vectors)
                    start = replace(Vectors.stored(tables, vectors.positions, spaces), shares=vectors.shares)
                    ends = (self.through(branch, start) for branch in step.branches.values())
                    vectors = appended([end.scaled(math.sqrt(share)) for end, share in zip(ends, step.shares)])
                case _:
                    assert_never(step)
        return vectors

    def cut(self, reader: Step | None, vectors: Vectors) -> tuple[list[Array], list[Space]]:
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
            if table := self.table(reader, f"directions {kind}", how):
                matrix, signs = table
                matrices[kind] = self._here(matrix)
                spaces[kind] = Space(Mirror.of_signs(signs))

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

    def _averaged(self, window: Window, vectors: Vectors) -> Vectors:
        """Windows that overlap, or read padding, need their input stored."""
        if window.patch_counter().max() > 1 or window.patches.max() == window.inputs:
            stored = Vectors.stored(vectors.tables(self.threads), vectors.positions, vectors.spaces)
            vectors = replace(stored, shares=vectors.shares)
        return vectors.averaged(window)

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

        def learn(rng: np.random.Generator) -> list[np.ndarray]:
            count = self.budget.anchors(step.positions)
            sample = vectors.sample(max(PATCHES_PER_ANCHOR * count, FEWEST_SAMPLED), rng, self.threads)
            mirrors = [space.mirror for space in vectors.spaces] if self.mirrors else None
            by_angle = isinstance(step.activation, Rectifier) or not step.activation.is_entrywise
            found = chosen_anchors(sample, count, mirrors, by_angle, rng, self.threads)
            self.advance(1)
            return [each.T for each in found]

        stored = self.table(step, "anchors", learn)
        anchors = list(map(self._here, stored))
        xp = namespace(anchors[0])
        own_variances = xp.sum(anchors[0] ** 2, axis=0)

        def read(images: slice, positions: np.ndarray) -> list[Array]:
            k, *tangents = (flat(each) @ matrix for each, matrix in zip(vectors.read(images, positions), anchors))
            tangents = [each + k if vectors.shares else each for each in tangents]
            of_patches = xp.reshape(at_positions(variances[images, :], positions), (-1,))
            moment, *slopes = moments.across(k, of_patches, own_variances)
            found = [moment, *(tangent * slope for tangent, slope in zip(tangents, slopes))]
            return [xp.reshape(each, (-1, len(positions), k.shape[1])) for each in found]

        count = stored[0].shape[1]
        mirror = Mirror.of_order(np.roll(np.arange(count), count // 2 if self.mirrors else 0))
        grams = functools.cache(lambda: moments.grams([each.T for each in stored], vectors.shares))
        spaces = [Space(mirror, functools.partial(lambda kind: grams()[kind], kind)) for kind in range(len(stored))]
        return replace(vectors, spaces=spaces, read=read, shares=False)
