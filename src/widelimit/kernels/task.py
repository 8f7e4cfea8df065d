"""Which kernel is wanted, for images of one shape. It is all that an engine is told."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from widelimit.errors import InputError, one_of, shown, warn
from widelimit.kernels.dropout import check_masks
from widelimit.model.arrays import Array, copy_of, largest_magnitude
from widelimit.model.correlations import Correlation
from widelimit.model.items import check_packing, pixel_shape
from widelimit.model.layers.base import Layer, named_layers
from widelimit.model.network import Network, checked_network, steps_on
from widelimit.model.record import is_built_in
from widelimit.model.shapes import SMALLER_IMAGES, shape_text
from widelimit.model.steps import Activate, Average, Convolve, Steps, mixes_offsets, walk
from widelimit.model.underflow import MARGIN, check_underflow
from widelimit.support.memory import TooLarge

KINDS = ("nngp", "ntk")
INVARIANCES = ("flip",)
MAX_PAIRED_POSITIONS = 2**18  # at which one kernel entry takes minutes
DEEPEST_FLOAT32_NTK = 400  # activations, up to which it was measured to be within 1e-3
NO_POSITIONS = (
    "the readout has no positions left, so every correlation gives the same kernel; remove the GlobalAvgPool or Dense "
    "before it (mean pooling is one of the readouts), or use images that keep positions"
)
Kind = str | tuple[str, ...] | list[str]


class Kernels(NamedTuple):
    nngp: Array
    ntk: Array


class ReversedKernels(NamedTuple):
    ntk: Array
    nngp: Array


def checked_kinds(kind: Any) -> tuple[str, ...]:
    """One, or both in the caller's order."""
    if not isinstance(kind, tuple | list) and not (isinstance(kind, str) and kind == "both"):
        return (one_kind(kind),)
    if tuple(kind) not in (KINDS, KINDS[::-1]):
        raise InputError(f"kind: expected 'nngp', 'ntk' or the pair ('nngp', 'ntk'), got {shown(kind)}")
    return tuple(kind)


def one_kind(kind: Any) -> str:
    if isinstance(kind, tuple | list):
        raise InputError(f"kind: this takes one kind at a time, 'nngp' or 'ntk', got {shown(kind)}")
    return one_of("kind", kind, KINDS)


def by_kind(kinds: tuple[str, ...], values: Array, axis: int) -> Any:
    """`values` itself for one kind. Two lie along `axis`, and become a named pair of arrays."""
    if len(kinds) == 1:
        return values
    return named_by_kind(kinds, [copy_of(values[(slice(None),) * axis + (index,)]) for index in range(2)])


def named_by_kind(kinds: tuple[str, ...], results: Sequence[Any]) -> Any:
    """The one result, or the two as a named pair."""
    if len(kinds) == 1:
        return results[0]
    return Kernels(*results) if kinds == KINDS else ReversedKernels(*results)


def checked_precision(dtype: Any) -> str:
    try:
        precision = np.dtype(np.float64 if dtype is None else dtype).name
    except TypeError:
        precision = str(dtype).removeprefix("torch.")
    if precision not in ("float32", "float64"):
        raise InputError(f"dtype: expected float32 or float64, got {shown(dtype)}")
    return precision


def checked_invariance(invariance: Any, shape: Sequence[int]) -> str | None:
    """For images of shape (channels, *spatial)."""
    if invariance is None:
        return None
    invariance = one_of("invariance", invariance, INVARIANCES)
    if len(shape) < 2:
        raise InputError(
            f"invariance: a flip needs a spatial axis, and these are rows of {shape[0]} values; give them the shape "
            "(n, channels, *spatial), or leave it out"
        )
    return invariance


@dataclass(frozen=True)
class Task:
    """A kernel, apart from the images. With `readouts`, the last layer takes each of those correlations in turn."""

    net: Network
    shape: tuple[int, ...]  # of one image
    kind: str
    dtype: str
    readouts: tuple[Correlation, ...] = ()
    both_kinds: tuple[str, ...] = ()  # in the caller's order, if both are wanted; then `kind` is "ntk"
    invariance: str | None = None
    # Bounds, up to which an engine may expand activations in series.
    largest_patch_variance: float = 1.0  # the mean square of any patch of the images
    largest_graph_gain: float = 1.0  # the sum of the sizes of a node's weights, in any item's own graph
    largest_normalised_variance: float = math.inf  # after a normalisation over several positions
    part: Steps = ()  # steps that stand for the network's, and start from products that are given

    @classmethod
    def checked(
        cls,
        net: Network,
        shape: Sequence[int],
        kind: Kind,
        dtype: Any,
        readouts: Sequence[Correlation] = (),
        invariance: str | None = None,
    ) -> "Task":
        precision = checked_precision(dtype)
        kinds = checked_kinds(kind)
        kind, both_kinds = ("ntk", kinds) if len(kinds) > 1 else (kinds[0], ())
        invariance = checked_invariance(invariance, shape)
        task = cls(checked_network(net), tuple(shape), kind, precision, tuple(readouts), both_kinds, invariance)
        task._check_readouts()
        task._check_depth()
        task._check_graphs()
        return task

    def _check_readouts(self) -> None:
        if len(set(self.readouts)) < 2:
            return
        window = self.readout_steps[0].window
        place = self.steps[-1].path
        if not window.axes:
            raise InputError(f"{place}: {NO_POSITIONS}")
        if window.inputs == 1:  # the network is sound, for larger images
            warn(f"{place}: {NO_POSITIONS}")

    def _check_depth(self) -> None:
        """Depth makes all images nearly parallel, where the NTK's square root magnifies rounding."""
        depth = sum(isinstance(step, Activate) for step in walk(self.steps))
        if self.kind == "ntk" and self.dtype == "float32" and depth > DEEPEST_FLOAT32_NTK:
            raise InputError(
                f"dtype: the NTK in float32 is accurate for up to {DEEPEST_FLOAT32_NTK} activations, and the network "
                f"has {depth:,}; use `dtype='float64'`"
            )

    def _check_graphs(self) -> None:
        if self.pixel_shape != self.shape and self.invariance:
            raise InputError("invariance: items that carry a graph have no mirror image; leave it out")

    def check_positions(self) -> None:
        """Before any planning, which is itself slow at such sizes."""
        last_steps = self.readout_steps if self.readouts else self.steps[-1:]
        for step in walk(self.steps[:-1] + last_steps):
            positions = step.window.inputs if isinstance(step, Convolve | Average) else step.positions
            if mixes_offsets(step) and positions > MAX_PAIRED_POSITIONS:
                raise TooLarge(
                    f"{step.path}: pooling and correlated weights need every pair of its {positions:,} "
                    f"positions, and take at most {MAX_PAIRED_POSITIONS:,} (512x512); {SMALLER_IMAGES}"
                )

    @functools.cached_property
    def steps(self) -> Steps:
        return self.part or steps_on(self.net, self.shape)

    @property
    def pixel_shape(self) -> tuple[int, ...]:
        """That of an image without the graph that it may carry."""
        return pixel_shape(self.steps, self.shape)

    @functools.cached_property
    def readout_steps(self) -> tuple[Convolve, ...]:
        """The alternatives to the last step."""
        nets = (self.net.with_readout(correlation) for correlation in self.readouts)
        last_steps = (steps_on(net, self.shape)[-1] for net in nets)
        return tuple(step for step in last_steps if isinstance(step, Convolve))

    @property
    def kinds(self) -> tuple[str, ...]:
        return self.both_kinds or (self.kind,)

    @property
    def entry_shape(self) -> tuple[int, ...]:
        """What the kernel holds for one pair of images. With both kinds, the first axis is theirs."""
        of_one_kind = (len(self.readouts),) if self.readouts else self.steps[-1].spatial * 2
        return (len(self.both_kinds), *of_one_kind) if self.both_kinds else of_one_kind

    @property
    def is_built_in(self) -> bool:
        """Whether its fields say all about it, as they need not for a user's own classes."""
        layers = [layer for _, layer in named_layers(self.net.layers)]
        inner = [getattr(layer, name) for layer in layers for name, base in layer.nested.items() if base is not Layer]
        return all(map(is_built_in, filter(None, [*layers, *inner, *self.readouts])))

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def entries(self) -> int:
        return math.prod(self.entry_shape)

    def check_images(self, images: np.ndarray) -> None:
        """Refuse those on which the recursion would not give this kernel."""
        check_packing(self.steps, images)
        check_underflow(self.steps, images, self.dtype)
        check_masks(self.steps, images)
        for check in self.net.image_checks:
            check(images, self.kind)

    def check_finite(self, values: Any) -> None:
        if not np.isfinite(values).all():
            raise InputError(
                f"the kernel overflows {self.dtype}; scale the images or weight_var down{self._or_float64}"
            )

    def check_gradient(self, values: Any) -> None:
        if not np.isfinite(values).all():
            raise InputError(f"the kernel's gradient overflows {self.dtype}; bring the images' scale closer to 1")

    def check_scale(self, kernel: np.ndarray) -> None:
        """Refuse a whole kernel that has sunk to where floating point loses digits."""
        if 0 < largest_magnitude(kernel) < MARGIN * np.finfo(self.dtype).tiny:
            raise InputError(f"the kernel underflows {self.dtype}; scale the images or weight_var up{self._or_float64}")

    @property
    def _or_float64(self) -> str:
        return ", or use `dtype='float64'`" if self.dtype == "float32" else ""


def check_one_output(steps: Steps) -> None:
    last = steps[-1]
    if last.positions > 1:
        raise InputError(
            f"{last.path}: the output keeps {shape_text(last.spatial)} positions, and prediction needs one; "
            "end the network in Dense"
        )
