"""Which kernel is wanted, and what an engine must offer to compute it."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from widelimit.errors import InputError, one_of, shown, warn
from widelimit.model.arrays import largest_magnitude
from widelimit.model.correlations import Correlation
from widelimit.model.layers.base import Layer, named_layers
from widelimit.model.network import Network, checked_network, steps_on
from widelimit.model.record import is_built_in
from widelimit.model.shapes import SMALLER_IMAGES
from widelimit.model.steps import Activate, Average, Convolve, Steps, mixes_offsets, walk
from widelimit.model.underflow import MARGIN

KINDS = ("nngp", "ntk")
INVARIANCES = ("flip",)
MAX_PAIRED_POSITIONS = 2**18  # at which one kernel entry takes minutes
DEEPEST_FLOAT32_NTK = 400  # activations, up to which it was measured to be within 1e-3
NO_POSITIONS = (
    "the readout has no positions left, so every correlation gives the same kernel; remove the GlobalAvgPool or Dense "
    "before it (mean pooling is one of the readouts), or use images that keep positions"
)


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
    brightness: float = 1.0  # a bound on the mean square of the images' patches, by which activations are expanded
    unevenness: float = math.inf  # likewise, on the variances after a normalisation over several positions

    @classmethod
    def checked(
        cls,
        net: Network,
        shape: Sequence[int],
        kind: str,
        dtype: Any,
        readouts: Sequence[Correlation] = (),
        both_kinds: tuple[str, ...] = (),
        invariance: str | None = None,
    ) -> "Task":
        precision = checked_precision(dtype)
        kind = one_kind(kind)
        invariance = checked_invariance(invariance, shape)
        task = cls(checked_network(net), tuple(shape), kind, precision, tuple(readouts), both_kinds, invariance)
        task._check_readouts()
        task._check_positions()
        task._check_depth()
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

    def _check_positions(self) -> None:
        """Before any planning, which is itself slow at such sizes."""
        last_steps = self.readout_steps if self.readouts else self.steps[-1:]
        for step in walk(self.steps[:-1] + last_steps):
            positions = step.window.inputs if isinstance(step, Convolve | Average) else step.positions
            if mixes_offsets(step) and positions > MAX_PAIRED_POSITIONS:
                raise InputError(
                    f"{step.path}: pooling and correlated weights need every pair of its {positions:,} "
                    f"positions, and take at most {MAX_PAIRED_POSITIONS:,} (512x512); {SMALLER_IMAGES}"
                )

    @functools.cached_property
    def steps(self) -> Steps:
        return steps_on(self.net, self.shape)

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


class Engine(Protocol):
    """Work on one image (`prepare`) is done once for a panel of images, and work on pairs (`tile`) reuses it."""

    name: str
    task: Task
    seconds_per_pair: float  # on one core, roughly
    lanes: int  # pairs that are computed together
    bytes_per_image: int  # in a prepared panel
    panel_scale: int  # times the usual memory, for a panel
    bytes_per_thread: int
    tile_shape: tuple[int, int]  # that takes a fraction of a second

    @property
    def reason(self) -> str:
        """Why this engine runs, or how."""

    def prepare(self, images: np.ndarray, threads: int) -> Any: ...

    def tile(self, left: Any, rows: slice, right: Any, columns: slice, stop: np.ndarray) -> np.ndarray:
        """Shape (rows, columns, entries). Gives up early once another thread sets stop[0].

        Where `left is right`, the panel meets itself, and a row and a column of one index are one image.
        """

    def diagonal(self, images: np.ndarray, threads: int) -> np.ndarray:
        """Shape (images, entries)."""


def one_kind(kind: Any) -> str:
    if isinstance(kind, tuple | list):
        raise InputError(f"kind: this takes one kind at a time, 'nngp' or 'ntk', got {shown(kind)}")
    return one_of("kind", kind, KINDS)
