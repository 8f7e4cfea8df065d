"""Graphs, attention, masks, and fixed linear maps."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from widelimit.errors import InputError, one_of, real_number, shown, true_or_false, whole_number
from widelimit.neural_tangents.arguments import numbers, tree_map
from widelimit.neural_tangents.attention import Attending, Embedding
from widelimit.neural_tangents.contraction import Contraction
from widelimit.neural_tangents.finite import MaskedArray
from widelimit.neural_tangents.layouts import Axes
from widelimit.neural_tangents.maps import Aggregation, Dotting, Indexing, Resizing
from widelimit.neural_tangents.nodes import Node
from widelimit.neural_tangents.refusals import UnsupportedError
from widelimit.neural_tangents.stax.options import AttentionMechanism, PositionalEmbedding, deviation, makes_triple

LINEAR_METHODS = ("linear", "bilinear", "trilinear", "triangle")


def _as_it_is(pattern: Any) -> Any:
    return pattern


@makes_triple
def Aggregate(
    aggregate_axis: int | Sequence[int] | None = None,
    batch_axis: int = 0,
    channel_axis: int = -1,
    to_dense: Callable | None = _as_it_is,
    implementation: str = "DENSE",
) -> Node:
    """Each node of a graph becomes the weighted sum of those with an edge to it. The nodes lie along `aggregate_axis`.

    `apply_fn` takes the graphs as `pattern`, and `kernel_fn` a pair of such. With "DENSE", `to_dense(pattern)[i, p, q]`
    is the weight from p to q in item i. With "SPARSE", `pattern[i, e]` is an edge's tail and head, or -1 for none.
    """
    over = [aggregate_axis] if isinstance(aggregate_axis, int) else aggregate_axis
    over = None if over is None else tuple(whole_number("Aggregate(aggregate_axis)", axis, -64, 64) for axis in over)
    is_dense = one_of("Aggregate(implementation)", implementation, ("DENSE", "SPARSE")) == "DENSE"
    axes = Axes.checked("Aggregate", batch_axis, channel_axis)
    return Aggregation("Aggregate", over, (to_dense or _as_it_is) if is_dense else None, axes)


@makes_triple
def GlobalSelfAttention(
    n_chan_out: int,
    n_chan_key: int,
    n_chan_val: int,
    n_heads: int,
    linear_scaling: bool = True,
    W_key_std: float = 1.0,
    W_value_std: float = 1.0,
    W_query_std: float = 1.0,
    W_out_std: float = 1.0,
    b_std: float | None = None,
    attention_mechanism: str = "SOFTMAX",
    pos_emb_type: str = "NONE",
    pos_emb_p_norm: float = 2,
    pos_emb_decay_fn: Callable | None = None,
    n_chan_pos_emb: int | None = None,
    W_pos_emb_std: float = 1.0,
    val_pos_emb: bool = False,
    batch_axis: int = 0,
    channel_axis: int = -1,
) -> Node:
    """Attention over all positions. Its kernel needs `linear_scaling`, and is that of `widelimit.Attention`.

    The embedding of two positions has the covariance `W_pos_emb_std**2 * pos_emb_decay_fn(d)`, where d is the sum over
    the axes of their distance to the power `pos_emb_p_norm`. Without that function, positions are independent.
    """

    def named(argument: str) -> str:
        return f"GlobalSelfAttention({argument})"

    embedding = None
    if (kind := one_of(named("pos_emb_type"), pos_emb_type, PositionalEmbedding.__members__)) != "NONE":
        embedding = Embedding(
            kind == "CONCAT",
            None if n_chan_pos_emb is None else whole_number(named("n_chan_pos_emb"), n_chan_pos_emb),
            real_number(named("W_pos_emb_std"), W_pos_emb_std),
            pos_emb_decay_fn,
            real_number(named("pos_emb_p_norm"), pos_emb_p_norm, above=0),
            true_or_false(named("val_pos_emb"), val_pos_emb),
        )
    return Attending(
        "GlobalSelfAttention",
        whole_number(named("n_chan_out"), n_chan_out),
        whole_number(named("n_chan_key"), n_chan_key),
        whole_number(named("n_chan_val"), n_chan_val),
        whole_number(named("n_heads"), n_heads),
        true_or_false(named("linear_scaling"), linear_scaling),
        deviation(named("W_key_std"), W_key_std) * deviation(named("W_query_std"), W_query_std),
        deviation(named("W_value_std"), W_value_std) * deviation(named("W_out_std"), W_out_std),
        None if b_std is None else deviation(named("b_std"), b_std),
        one_of(named("attention_mechanism"), attention_mechanism, AttentionMechanism.__members__).casefold(),
        embedding,
        Axes.checked("GlobalSelfAttention", batch_axis, channel_axis),
    )


@makes_triple
def DotGeneral(
    *,
    lhs: Any = None,
    rhs: Any = None,
    dimension_numbers: Any = (((), ()), ((), ())),
    precision: Any = None,
    batch_axis: int = 0,
    channel_axis: int = -1,
) -> Node:
    """`jax.lax.dot_general` of the input with a fixed `rhs`, or of a fixed `lhs` with the input."""
    if lhs is not None and rhs is not None:
        raise InputError("DotGeneral: give lhs or rhs, as the input is the other")
    if lhs is None and rhs is None:
        return Node("DotGeneral")
    other = numbers("DotGeneral, its array", rhs if lhs is None else lhs, "use NumPy or JAX")
    contraction = Contraction(dimension_numbers, is_left=lhs is None)
    return Dotting("DotGeneral", other, contraction, Axes.checked("DotGeneral", batch_axis, channel_axis))


@makes_triple
def ImageResize(
    shape: Sequence[int],
    method: Any,
    antialias: bool = True,
    precision: Any = None,
    batch_axis: int = 0,
    channel_axis: int = -1,
) -> Node:
    """`jax.image.resize`, by the `method` "nearest" or "linear". In `shape`, -1 keeps an axis as it is."""
    name = str(method).casefold()
    if name not in ("nearest", *LINEAR_METHODS):
        raise UnsupportedError(f"ImageResize(method={shown(method)}): only 'nearest' and 'linear' have a kernel")
    linear = {"method": "linear", "antialias": true_or_false("ImageResize(antialias)", antialias)}
    sizes = [-1 if size == -1 else whole_number("ImageResize(shape)", size) for size in shape]
    axes = Axes.checked("ImageResize", batch_axis, channel_axis)
    return Resizing("ImageResize", sizes, {"method": "nearest_exact"} if name == "nearest" else linear, axes)


class _Slice:
    """`Slice[:, 0]` is what stands between those brackets, for `Index`."""

    def __getitem__(self, index: Any) -> Any:
        return index


Slice = _Slice()


@makes_triple
def Index(idx: Any, batch_axis: int = 0, channel_axis: int = -1) -> Node:
    """`x[idx]`, for whole numbers, slices and an ellipsis, as `Slice[:, 0]` gives them."""
    parts = idx if isinstance(idx, tuple) else (idx,)
    plain = [
        part if isinstance(part, slice) or part is ... else whole_number("Index(idx)", part, -(10**15))
        for part in parts
    ]
    return Indexing("Index", tuple(plain), Axes.checked("Index", batch_axis, channel_axis))


def unmask_fn(fn: Callable) -> Callable:
    """A function that gives arrays where `fn` gives a `MaskedArray`. They are 0 where they were masked."""

    def unmasked(value: Any) -> Any:
        if not isinstance(value, MaskedArray):
            return value
        return value.masked_value if value.mask is None else value.masked_value * ~value.mask

    def function(*arguments: Any, **keywords: Any) -> Any:
        return tree_map(unmasked, fn(*arguments, **keywords))

    return functools.update_wrapper(function, fn, updated=())
