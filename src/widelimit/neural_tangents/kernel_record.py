"""`nt.Kernel`: the tables of a tensor, arranged as neural-tangents has them."""

import dataclasses
import functools
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from widelimit.errors import InputError
from widelimit.frontends.values import Draw, Value
from widelimit.kernels.tables import Tables
from widelimit.model.arrays import Array, jax_defaults, namespace
from widelimit.model.layers.base import Law
from widelimit.neural_tangents.arguments import as_floats, check_finite, numbers, ready
from widelimit.neural_tangents.contraction import Contraction
from widelimit.neural_tangents.layouts import Axes, Dims, Flow, permuted, unpermuted
from widelimit.neural_tangents.moments import Moments

STATIC = {"pytree_node": False}  # the fields that JAX does not trace
TABLES = ("nngp", "ntk", "cov1", "cov2")


@dataclass(frozen=True, repr=False)
class Kernel:
    """All that `kernel_fn(x1, x2)` knows. Another `kernel_fn` takes it in the place of images, and JAX as a tree.

    Arithmetic with a number acts on the tensor: `kernel * 3` has nine times the kernels, and `kernel + 2` adds a
    random bias of deviation 2.

    Attributes:
        nngp: `(n1, n2)`; or if the output keeps positions, `(n1, n2, H, H, W, W)`.
        ntk: Likewise, or None.
        cov1: The NNGP of each image of `x1` with itself.
        cov2: That of `x2`, or None.
        x1_is_x2: Whether the two sets are one, so that they share their dropout masks.
        is_gaussian: Whether an activation may follow.
        is_reversed: Whether the spatial axes come in reverse, as `(n1, n2, W, W, H, H)`.
        is_input: It has no effect.
        diagonal_batch: Whether `cov1` and `cov2` hold each image only with itself.
        diagonal_spatial: Whether each position meets only itself, as in `(n1, n2, H, W)`.
        shape1: Of the output for `x1`.
        shape2: Of the output for `x2`.
        batch_axis: In those shapes.
        channel_axis: In those shapes.
        mask1: True at the masked positions of the output for `x1`, or None.
        mask2: Likewise for `x2`.
    """

    nngp: Any
    ntk: Any
    cov1: Any
    cov2: Any
    x1_is_x2: Any
    is_gaussian: bool = field(metadata=STATIC)
    is_reversed: bool = field(metadata=STATIC)
    is_input: bool = field(metadata=STATIC)
    diagonal_batch: bool = field(metadata=STATIC)
    diagonal_spatial: bool = field(metadata=STATIC)
    shape1: tuple[int, ...] = field(metadata=STATIC)
    shape2: tuple[int, ...] = field(metadata=STATIC)
    batch_axis: int = field(default=0, metadata=STATIC)
    channel_axis: int = field(default=-1, metadata=STATIC)
    mask1: Any = None
    mask2: Any = None

    def __post_init__(self) -> None:
        if "jax" in sys.modules:
            _register_with_jax()

    def replace(self, **fields: Any) -> "Kernel":
        """A copy with other values in those fields."""
        return dataclasses.replace(self, **fields)

    def asdict(self) -> dict[str, Any]:
        """The fields by name."""
        return {name: getattr(self, name) for name in FIELDS}

    def astuple(self) -> tuple:
        """The fields in order."""
        return tuple(self.asdict().values())

    def slice(self, n1_slice: Any, n2_slice: Any) -> "Kernel":
        """The kernel of some of the images, by a slice of each set."""
        second = "1" if self.cov2 is None else "2"
        before = (slice(None),) * (self.batch_axis % len(self.shape1))
        changes = {
            name: each[n1_slice][:, n2_slice] for name in TABLES[:2] if (each := getattr(self, name)) is not None
        }
        for number, source, part in (("1", "1", n1_slice), ("2", second, n2_slice)):
            own, mask, shape = (getattr(self, name + source) for name in ("cov", "mask", "shape"))
            changes[f"cov{number}"] = own[part] if self.diagonal_batch else own[part][:, part]
            changes[f"mask{number}"] = None if mask is None else mask[(*before, part)]
            changes[f"shape{number}"] = (*shape[: len(before)], len(own[part]), *shape[len(before) + 1 :])
        return self.replace(**changes, x1_is_x2=self.x1_is_x2 & (n1_slice == n2_slice))

    def reverse(self) -> "Kernel":
        """With the tables' spatial axes in the opposite order."""
        return self.transpose(range(len(self.shape1) - 2)[::-1]).replace(is_reversed=not self.is_reversed)

    def transpose(self, axes: Sequence[int] | None = None) -> "Kernel":
        """With the tables' spatial axes in that order, counted from 0."""
        copies = 1 if self.diagonal_spatial else 2
        order = [copies * axis + copy for axis in axes or () for copy in range(copies)]
        return self._each(lambda table: _trailing(permuted, table, order))

    def mask(self, mask1: Any, mask2: Any) -> "Kernel":
        """With zeros where the masks, which broadcast to `shape1` and `shape2`, are true in every channel."""
        masked = self.replace(mask1=mask1, mask2=mask2)
        with jax_defaults():
            return as_kernel(as_moments(masked).masked())

    def dot_general(self, other1: Any, other2: Any, is_lhs: bool, dimension_numbers: Any) -> "Kernel":
        """After `jax.lax.dot_general` of each set with its other array. `is_lhs` says whether that is on the left."""
        others = (
            numbers("other1", other1, "use NumPy"),
            numbers("other2", other1 if other2 is None else other2, "use NumPy"),
        )
        with jax_defaults():
            return as_kernel(Contraction(dimension_numbers, not is_lhs).carry(as_moments(self), others, "dot_general"))

    def _each(self, function: Callable[[Array], Array], names: Sequence[str] = TABLES) -> "Kernel":
        return self.replace(**{name: function(each) for name in names if (each := getattr(self, name)) is not None})

    def __mul__(self, factor: float) -> "Kernel":
        return self._each(lambda table: factor**2 * table)

    def __truediv__(self, divisor: float) -> "Kernel":
        return self * (1 / divisor)

    def __add__(self, deviation: float) -> "Kernel":
        return self._each(lambda table: table + deviation**2, ("nngp", "cov1", "cov2"))

    def __neg__(self) -> "Kernel":
        return self

    __rmul__ = __mul__
    __sub__ = __add__

    def __repr__(self) -> str:
        return f"Kernel(nngp=<{np.shape(self.nngp)}>, ntk=<{np.shape(self.ntk)}>)"


FIELDS = tuple(each.name for each in dataclasses.fields(Kernel))


@functools.cache
def _register_with_jax() -> None:
    static = [each.name for each in dataclasses.fields(Kernel) if each.metadata]
    traced = [name for name in FIELDS if name not in static]
    sys.modules["jax"].tree_util.register_dataclass(Kernel, data_fields=traced, meta_fields=static)


def _trailing(permute: Callable, table: Array, order: Sequence[int]) -> Array:
    leading = table.ndim - len(order)
    return permute(table, (*range(leading), *(leading + axis for axis in order)))


def _in_turns(axes: int, full: bool, is_reversed: bool) -> list[int]:
    """The order in which a `Kernel` has a table's axes, which are all of the first position's and then the second's."""
    if not full:
        return list(range(axes))
    return [copy * axes + axis for axis in range(axes)[:: -1 if is_reversed else 1] for copy in range(2)]


def arranged(table: Array | None, leading: int, flow: Flow, full: bool) -> Any:
    """As a `Kernel` has it, from so many `leading` axes and then flat positions."""
    if table is None:
        return None
    spatial = flow.value.spatial
    grid = table.reshape(*table.shape[:leading], *spatial * (1 + full))
    grid = _trailing(permuted, grid, _in_turns(len(spatial), full, flow.is_reversed))
    return ready(np.ascontiguousarray(grid) if isinstance(grid, np.ndarray) else grid)


def as_kernel(moments: Moments) -> Kernel:
    """What was not computed stays None."""
    flow, (nngp, ntk, covariances, full, of_each, _) = moments.flow, moments.tables
    spatial = flow.value.spatial
    own = [arranged(each, 2 - of_each, flow, full) for each in covariances]
    masks = [flow.axes.outward(each.reshape(-1, *spatial, 1) == 0) for each in moments.visible or ()]
    return Kernel(
        *(arranged(each, 2, flow, full) for each in (nngp, ntk)),
        *[*own, None][:2],
        x1_is_x2=moments.is_one_set,
        is_gaussian=Law.GAUSSIAN in flow.value.law,
        is_reversed=flow.is_reversed and full and bool(spatial),
        is_input=False,
        diagonal_batch=of_each,
        diagonal_spatial=not full and bool(spatial),
        shape1=tuple(flow.shape(moments.counts[0])),
        shape2=tuple(flow.shape(moments.counts[-1])),
        batch_axis=flow.order[0],
        channel_axis=flow.order[-1],
        **dict(zip(("mask1", "mask2"), masks)),
    )  # type: ignore[misc]


def as_moments(kernel: Kernel) -> Moments:
    axes = Axes(kernel.batch_axis, kernel.channel_axis)
    _, *spatial, channels = axes.inward(Dims(kernel.shape1))
    full = not (kernel.diagonal_spatial and spatial)
    order = _in_turns(len(spatial), full, kernel.is_reversed)
    xp = namespace(nngp := numbers("nngp", kernel.nngp, "use NumPy or JAX"))
    precision = None if xp is np else xp.result_type(nngp, xp.float32).name

    def flat(name: str, leading: int) -> Array:
        table = as_floats(numbers(name, getattr(kernel, name), "use NumPy or JAX"), precision)
        check_finite(name, table)
        if table.ndim != leading + len(order) or table.shape[leading:] != tuple((spatial * 2)[at] for at in order):
            raise InputError(f"the Kernel's {name} has shape {table.shape}, which does not fit shape1={kernel.shape1}")
        grid = _trailing(unpermuted, table, order)
        return grid.reshape(*table.shape[:leading], *[math.prod(spatial)] * (1 + full))

    def visible(mask: Any, count: int) -> Array:
        hidden = False if mask is None else xp.all(axes.inward(xp.asarray(mask)), axis=-1)
        return 1 - as_floats(xp.broadcast_to(xp.asarray(hidden), (count, *spatial)).reshape(count, -1), precision)

    own = [flat(name, 2 - kernel.diagonal_batch) for name in TABLES[2:] if getattr(kernel, name) is not None]
    ntk = None if kernel.ntk is None else flat("ntk", 2)
    tables = Tables(flat("nngp", 2), ntk, own, full, kernel.diagonal_batch, list(map(len, own)))
    masks = kernel.mask1, kernel.mask2
    has_masks = any(mask is not None for mask in masks)
    origins = frozenset([Draw("the Kernel", None) if kernel.is_gaussian else None])
    value = Value(channels, tuple(spatial), Law.GAUSSIAN if kernel.is_gaussian else Law.ANY, origins, sources=origins)
    masked = [visible(mask, len(each)) for mask, each in zip(masks, own)] if has_masks else None
    return Moments(tables, Flow(value, axes, kernel.is_reversed), masked, kernel.x1_is_x2)
