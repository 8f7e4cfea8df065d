"""A network's steps with the tables that were learnt for them: takes images to features, or to the start of a tail."""

import functools
import hashlib
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from widelimit.kernels.engines.fused.planning.costs import BLAS_SECONDS_PER_BYTE
from widelimit.kernels.features.budget import Budget
from widelimit.kernels.features.moments import Moments
from widelimit.kernels.features.recursion import Pass, Tables
from widelimit.kernels.features.variances import dense_positions, most_positions, variance_finder, variance_seconds
from widelimit.kernels.features.vectors import Vectors, flat, joined, largest_of
from widelimit.kernels.task import Task
from widelimit.model.arrays import Array, namespace, take
from widelimit.model.layers.base import Law, Site, chain_law, chain_steps, output_shape
from widelimit.model.mirror import flipped, ignores_joint_flips
from widelimit.model.shapes import SMALLER_IMAGES, Shape
from widelimit.model.steps import Activate, Step, Steps, refuse_sequences, variance_readers, walk
from widelimit.support.memory import require_memory, total_memory
from widelimit.support.progress import progress_counter
from widelimit.support.threads import map_on_threads, one_blas_thread, slices, thread_count

BATCH_POSITIONS = 2**15  # of the images that pass through the steps together
LARGEST_BATCH = 1024
WHOLE_VECTORS = 16  # images, whose variances are found together
LARGEST_JOB = 2**20  # positions
LIVE_TABLES = 4
TRIAL_SECONDS = 2.0  # to plan, and to measure the error
ACTIVATION_SECONDS = 0.06  # to choose one's anchors and directions, and the next for the cube of their number
ANCHOR_CUBE_SECONDS = 5e-10
CLUSTERING_PATCHES = 20  # for each anchor, whose features take as long as k-means does


@dataclass(frozen=True, eq=False)
class Projection:
    """Of all but the last `tail` layers.

    With no tail, an image becomes at most `size` features for each of the output's positions. With one, it becomes what
    `FusedTail` reads.
    """

    task: Task
    rank: int
    size: int
    tail: int = 0
    tables: Tables = field(default_factory=dict)

    def __post_init__(self) -> None:
        refuse_sequences(self.task.steps, "the approximation by features", "use the exact kernel, without `rank=`")

    def __reduce__(self) -> tuple:
        """Without its engines."""
        return Projection, (self.task, self.rank, self.size, self.tail, self.tables)

    @functools.cached_property
    def budget(self) -> Budget:
        return Budget(self.task.steps, self.rank)

    @functools.cached_property
    def trunk(self) -> Steps:
        layers = self.task.net.layers[: -self.tail or None]
        count = len(chain_steps(layers, Site("layers", self.task.shape[1:], {})))
        return self.task.steps[:count] if self.tail else self.task.steps

    @property
    def tail_steps(self) -> Steps:
        return self.task.steps[len(self.trunk) :]

    @property
    def cuts_a_mean_off(self) -> bool:
        """Whether the tail would have to subtract the mean of an activation before it, which vectors do not hand on."""
        if not self.trunk or self.trunk[-1] not in self.budget.with_means:
            return False
        return Law.CENTRED not in chain_law(self.task.net.layers[: -self.tail or None], "layers", Law.ANY)

    @property
    def spatial(self) -> Shape:
        """Of the vectors that it gives."""
        return output_shape(self.trunk, self.task.shape[1:])

    @property
    def widths(self) -> list[int]:
        """Of the features; or with a tail, of each kind of vector."""
        return self.tables["widths"][0].tolist()

    @functools.cached_property
    def mirrors(self) -> bool:
        return bool(self.task.invariance) and ignores_joint_flips(self.task.steps)

    @functools.cached_property
    def anchors(self) -> dict[str, int]:
        """The most that each of its activations gets, by their paths."""
        return {step.path: self.budget.anchors(step.positions) for step in Budget(self.trunk, self.rank).activations}

    @functools.cached_property
    def modelled_widths(self) -> list[int]:
        """`widths` by the cost model, before anything is learnt."""
        width = self.budget.products(self.trunk, self.task.shape[0])[1]
        if self.tail:
            return [min(width, self.budget.directions(self.tail_steps[0], math.prod(self.spatial)))] * self._kinds
        return [min(width * self._kinds // (2 if self.mirrors else 1), self.size)]

    def seconds(self, images: int, learning_from: int = 0) -> float:
        """On one core, by the cost model."""
        sampled = min(self.budget.sampled_images(math.prod(self.task.shape[1:])), learning_from)
        return images * self._seconds_per_image + (self.learning_seconds(sampled) + TRIAL_SECONDS if sampled else 0)

    def learning_seconds(self, images: int) -> float:
        decompositions = sum(ACTIVATION_SECONDS + ANCHOR_CUBE_SECONDS * count**3 for count in self.anchors.values())
        fewest = min((step.positions for step in walk(self.trunk) if isinstance(step, Activate)), default=math.inf)
        return (2 * images + CLUSTERING_PATCHES * self.rank / fewest) * self._seconds_per_image + decompositions

    @functools.cached_property
    def _seconds_per_image(self) -> float:
        products = self.budget.products(self.trunk, self.task.shape[0])[0] * self._kinds
        return self._passes * (products * self.task.itemsize * BLAS_SECONDS_PER_BYTE + variance_seconds(self.task))

    @property
    def bytes_per_thread(self) -> int:
        return self._bytes_per_image * self._batch_size

    @property
    def seal(self) -> str:
        """A hash of the tables."""
        digest = hashlib.sha256()
        for name, table in sorted(self.tables.items()):
            digest.update(b"".join([name.encode(), *(each.tobytes() for each in table)]))
        return digest.hexdigest()

    def learnt(self, images: np.ndarray, rng: np.random.Generator, threads: int | None) -> Self:
        """From all these images at once."""
        require_memory(
            len(images) * self._bytes_per_image, "learning the features", f"lower `rank=`, or {SMALLER_IMAGES}"
        )
        x = images.astype(self.task.dtype)
        x = np.concatenate([x, flipped(x)]) if self._passes > 1 else x
        learnt = replace(self, tables={})
        threads = thread_count(threads)
        advance = progress_counter("anchors", len(self.anchors))
        with one_blas_thread, np.errstate(all="ignore"):
            variances_of = self._variance_finder(x)
            parts = list(map_on_threads(lambda part: variances_of(x[part]), slices(len(x), self._job_size), threads))
            variances = {step: np.concatenate([each[step] for each in parts]) for step in parts[0]}
            each_pass = Pass(
                self.budget, self._moments, learnt.tables, self.mirrors, variances, x, rng, threads, advance
            )
            self.task.check_finite(self._ending(each_pass, x)[0])
        return learnt

    def parts(self, images: np.ndarray, threads: int | None, given: Array = None) -> Iterator[Array]:
        """The results of some images at a time. `given` is the same images in another library, to work in that."""
        x = images if given is None else given
        variances_of = self._variance_finder(images)
        of_flipped = self._variance_finder(flipped(images)) if self._passes > 1 else variances_of
        threads = min(thread_count(threads), max(total_memory() // 2 // self.bytes_per_thread, 1))
        advance = progress_counter("features", len(images))

        @np.errstate(all="ignore")
        def of_job(part: slice) -> Array:
            xp = namespace(x)
            batch = xp.astype(x[part, ...], getattr(xp, self.task.dtype))
            views = self._views(batch, variances_of)
            if self._passes > 1:
                views += self._views(xp.flip(batch, axis=-1), of_flipped)
            found = xp.stack(views, axis=-1) if self.tail else (views[0] + views[-1]) / 2
            self.task.check_finite(largest_of(found))
            return found

        jobs = slices(len(images), self._job_size)
        with one_blas_thread:
            for found in map_on_threads(of_job, jobs, threads) if given is None else map(of_job, jobs):
                advance(found.shape[0])
                yield found

    def of(self, images: np.ndarray, threads: int | None, given: Array = None) -> Array:
        """All the `parts` in one array."""
        parts = self.parts(images, threads, given)
        if given is not None:
            return joined(list(parts), axis=0)
        first = next(parts)
        remedy = "take fewer images at a time, lower `rank=`, or write them to a store"
        require_memory(len(images) * first[0].nbytes, f"holding the features of {len(images):,} images", remedy)
        out = np.empty((len(images), *first.shape[1:]), first.dtype)
        for part, rows in zip(itertools.chain([first], parts), slices(len(images), self._job_size)):
            out[rows] = part
        return out

    @property
    def _kinds(self) -> int:
        return 2 if self.task.kind == "ntk" else 1

    @property
    def _passes(self) -> int:
        return 2 if self.task.invariance and not self.mirrors else 1

    @property
    def _bytes_per_image(self) -> int:
        widest = max([self.budget.anchors(step.positions) * step.positions for step in self.budget.activations] + [0])
        return LIVE_TABLES * self._kinds * self.task.itemsize * max(widest, math.prod(self.task.shape))

    @functools.cached_property
    def _batch_size(self) -> int:
        return min(2 ** (BATCH_POSITIONS // dense_positions(self.task)).bit_length() // 2 or 1, LARGEST_BATCH)

    @property
    def _job_size(self) -> int:
        """It does not depend on the threads, so neither do the roundings."""
        return min(max(self._batch_size, WHOLE_VECTORS), max(LARGEST_JOB // most_positions(self.task), 1))

    def _variance_finder(self, images: np.ndarray) -> Callable[[Array], dict[Step, Array]]:
        find, readers = variance_finder(self.task, self._moments, images), variance_readers(self.task.steps)
        return lambda x: dict(zip(readers, find(x)))

    @functools.cached_property
    def _moments(self) -> dict[Step, Moments]:
        return {step: Moments(self.task, step) for step in self.budget.activations if isinstance(step, Activate)}

    def _views(self, x: Array, variances_of: Callable[[Array], dict[Step, Array]]) -> list[Array]:
        variances = variances_of(x)
        endings = []
        for part in slices(x.shape[0], self._batch_size):
            own = {step: each[part, ...] for step, each in variances.items()}
            endings.append(
                self._ending(Pass(self.budget, self._moments, self.tables, self.mirrors, own, x), x[part, ...])
            )
        return [joined(each, axis=0) for each in zip(*endings)]

    def _ending(self, each_pass: Pass, x: Array) -> list[Array]:
        """The result; and for a tail, that of the mirror images too if it comes free."""
        vectors = each_pass.through(self.trunk, each_pass.pixels(x, self._kinds)).unshared()
        return self._for_tail(each_pass, vectors) if self.tail else [self._features(each_pass, vectors)]

    def _for_tail(self, each_pass: Pass, vectors: Vectors) -> list[Array]:
        tables, spaces = each_pass.cut(self.tail_steps[0], vectors)
        each_pass.table(None, "widths", lambda _: [np.array([space.width for space in spaces])])
        readers = variance_readers(self.tail_steps)
        views = [[*(table[:, :-1] for table in tables), *(each_pass.variances[step] for step in readers)]]
        if self.mirrors:
            order = each_pass.mirror_of(self.spatial).order
            maps = [space.mirror(table[:, order]) for table, space in zip(tables, spaces)]
            views.append(maps + [each_pass.mirror_of(step.spatial)(each_pass.variances[step]) for step in readers])
        return [
            np.hstack([each.reshape(vectors.images, -1) for each in view]).astype(self.task.dtype) for view in views
        ]

    def _features(self, each_pass: Pass, vectors: Vectors) -> Array:
        """Of the mean over flips, if that comes free; and of those, the `size` that hold the most of the kernel."""
        last = replace(vectors.mapped(lambda arrays: arrays[-1:]), spaces=vectors.spaces[-1:])
        (table,), (space,) = each_pass.cut(None, last)
        features = space.mirror.even_part(table[:, :-1, :]) if self.mirrors else table[:, :-1, :]

        def strongest(_: np.random.Generator) -> list[np.ndarray]:
            return [np.sort(np.argsort(-np.square(flat(features)).sum(0), kind="stable")[: self.size])]

        for kept in each_pass.table(None, "kept", strongest if features.shape[-1] > self.size else None):
            features = take(features, kept, -1)
        each_pass.table(None, "widths", lambda _: [np.array(features.shape[-1:])])
        return namespace(features).reshape(features, (vectors.images, *self.spatial, features.shape[-1]))
