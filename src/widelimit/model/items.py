"""What belongs to one item, beyond its pixels: its mask and its graph.

Both travel inside the item's own array, so whatever slices, stores or hashes images carries them along. A mask is a
value that all channels have at a position. A graph lies flat in further channels, after a mark that gives its size.
`unpacked` takes them out again, and gives each step the weights that it needs of each item.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, assert_never

import numpy as np

from widelimit.errors import InputError
from widelimit.model.arrays import Array, common_namespace, is_traced, like, namespace, take
from widelimit.model.patches import Window
from widelimit.model.shapes import Shape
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
    Steps,
    Unpack,
    Unroll,
    Weigh,
    walk,
)


class Items(NamedTuple):
    pixels: Array  # (..., channels, positions), which are 0 where they are masked
    weights: dict[Step, Array]  # of each step that has its own for each item
    visible: Array | None  # (..., positions): 1, or 0 at a masked position of the input


def with_graphs(x: Array, graphs: Array) -> Array:
    """Items that each carry a graph, in one array, for a network with `Aggregate()`.

    The graphs go into further channels, so slices of the result, estimators and stores keep each with its item.
    Do not rescale it. Tensors and JAX's arrays keep their gradients.

    Args:
        x: The features of the nodes, `(n, channels, *spatial)`.
        graphs: `(n, nodes, nodes)`. Entry `[i, p, q]` is the weight of the edge from node p to node q in item i.

    Returns:
        An array `(n, more channels, *spatial)`.

    >>> import widelimit as wl
    >>> items = wl.with_graphs([[[1.0, 2.0]]], [[[0.0, 1.0], [1.0, 1.0]]])  # the nodes become 2 and 1 + 2
    >>> wl.kernel(wl.Network(wl.Aggregate(), wl.GlobalSumPool()), items)
    array([[25.]])
    """
    xp = common_namespace(x, graphs)
    x, graphs = (each if hasattr(each, "shape") else np.asarray(each) for each in (x, graphs))
    if x.ndim < 2 or graphs.ndim != 3 or graphs.shape[0] != x.shape[0] or graphs.shape[1] != graphs.shape[2]:
        raise InputError(
            f"graphs: expected (n, nodes, nodes) beside items (n, channels, *spatial), got {tuple(graphs.shape)} and "
            f"{tuple(x.shape)}"
        )
    x = x if namespace(x) is xp else xp.asarray(x)
    x = x * xp.ones((), dtype=xp.float32)  # whole numbers would cut off the weights
    count, nodes, _ = graphs.shape
    room = graph_channels(nodes, x.shape[2:]) * math.prod(x.shape[2:])
    mark, padding = np.full((count, 1), _graph_mark(nodes)), np.zeros((count, room - nodes**2 - 1))
    flat = xp.concat([like(mark, x), xp.reshape(like(graphs, x), (count, -1)), like(padding, x)], axis=1)
    return xp.concat([x, xp.reshape(flat, (count, -1, *x.shape[2:]))], axis=1)


def _graph_mark(nodes: int) -> float:
    """Small, and exact in float32."""
    return -(nodes + 0.4375) / 4096


def graph_channels(nodes: int, spatial: Shape) -> int:
    return math.ceil((1 + nodes**2) / math.prod(spatial)) if nodes else 0


def _nodes(steps: Sequence[Step]) -> int:
    return steps[0].nodes if isinstance(steps[0], Unpack) else 0


def pixel_shape(steps: Sequence[Step], shape: Shape) -> Shape:
    """That of an item, (channels, *spatial), without its graph."""
    nodes = _nodes(steps)
    if (channels := shape[0] - graph_channels(nodes, shape[1:])) < 1:
        raise _lacking_graphs(nodes)
    return channels, *shape[1:]


def _lacking_graphs(nodes: int) -> InputError:
    return InputError(
        f"the network's Aggregate() needs a graph of {nodes} nodes in each item, and they have none; pass "
        "with_graphs(x, graphs) for x of shape (n, channels, nodes), and do not rescale that; or give Aggregate one "
        "graph for all"
    )


def brightest_item(steps: Sequence[Step], shape: Shape) -> np.ndarray:
    """(1, *shape): as bright as pixels in [0, 1] can be, with a graph that changes nothing."""
    pixels = np.broadcast_to(1.0, (1, *pixel_shape(steps, shape)))
    return with_graphs(pixels, np.eye(_nodes(steps))[None]) if _nodes(steps) else pixels


def check_packing(steps: Sequence[Step], images: np.ndarray) -> None:
    """Refuses graphs and masks that would pass for values."""
    flat = images.reshape(*images.shape[:2], -1)
    channels, positions = flat.shape[1:]
    first_of_graph = channels - graph_channels(positions, (positions,))
    if not _nodes(steps) and first_of_graph > 0 and (flat[:, first_of_graph, 0] == _graph_mark(positions)).all():
        raise InputError(
            "the items carry graphs, and the network has no Aggregate() that reads them; pass the nodes' features alone"
        )
    if isinstance(steps[0], Unpack) and steps[0].mask_value:
        _check_mask_is_intact(steps[0].mask_value, flat[:, : pixel_shape(steps, images.shape[1:])[0]])


@np.errstate(over="ignore")
def _check_mask_is_intact(value: float, pixels: np.ndarray) -> None:
    least, most = pixels.min(1).astype(np.float32), pixels.max(1).astype(np.float32)
    constants = least[least == most]
    mantissa, exponent = math.frexp(value)
    in_bfloat16 = math.ldexp(round(mantissa * 2**8), exponent - 8)
    altered = np.array([np.float16(value), in_bfloat16, value / 255, value / 65535], np.float32)
    if np.float32(value) not in constants and len(found := np.intersect1d(constants, altered)):
        raise InputError(
            f"layers[0]: no position has the mask's value {value:g}, but some have {found[0]:g}, as after rounding to "
            "16 bits or scaling whole numbers; keep the items in float32 or float64"
        )


def unpacked(steps: Sequence[Step], x: Array) -> Items:
    """`x` is (..., channels, positions)."""
    if not steps or not isinstance(first := steps[0], Unpack):
        return Items(x, {}, None)
    xp = namespace(x)
    x = x if xp.isdtype(x.dtype, "real floating") else xp.astype(x, xp.float64)
    graphs = visible = None
    if first.nodes:
        channels, _ = pixel_shape(steps, x.shape[-2:])
        x, flat = x[..., :channels, :], xp.reshape(x[..., channels:, :], (*x.shape[:-2], -1))
        is_marked = flat[..., :1] == _graph_mark(first.nodes)
        if is_traced(x):  # which can raise no error
            flat = flat * xp.where(is_marked, 1, math.nan)
        elif not xp.all(is_marked):
            raise _lacking_graphs(first.nodes)
        graphs = xp.reshape(flat[..., 1 : 1 + first.nodes**2], (*x.shape[:-2], first.nodes, first.nodes))
    if first.mask_value is not None:  # in float32, so that the items' precision does not matter
        with np.errstate(over="ignore"):
            is_visible = xp.any(xp.astype(x, xp.float32) != float(np.float32(first.mask_value)), axis=-2)
        x, visible = xp.where(is_visible[..., None, :], x, xp.zeros_like(x)), xp.astype(is_visible, x.dtype)
    weights: dict[Step, Array] = {step: graphs for step in walk(steps) if isinstance(step, Mix) and step.matrix is None}
    if visible is not None:
        visible_after(steps, visible, weights)
    return Items(x, weights, visible)


def pixels_of(steps: Sequence[Step], images: np.ndarray) -> np.ndarray:
    """Images (n, channels, *spatial) as the layers see them."""
    if not isinstance(steps[0], Unpack):
        return images
    flat = images.reshape(*images.shape[:2], -1)
    return unpacked(steps[:1], flat).pixels.reshape(len(images), -1, *images.shape[2:])


def visible_after(steps: Sequence[Step], visible: Array, weights: dict[Step, Any]) -> Array:
    """Follows a mask, (..., positions), through the steps. What each needs of it joins `weights`."""
    xp = namespace(visible)
    for step in steps:
        match step:
            case Convolve() | Average() | Unroll():
                if not step.spatial:
                    visible = xp.max(visible, axis=-1, keepdims=True)
                elif step.window.is_transposed:
                    unwrapped = Window(tuple(dataclasses.replace(each, circular=False) for each in step.window.axes))
                    visible = 1 - xp.sign(unwrapped.sums(1 - visible, -1))
                else:
                    visible = take(visible, step.window.centres, -1)
            case Resample():
                visible = xp.sign(step.apply(visible))
            case Mix():
                if not step.keeps_mask:
                    visible = xp.sign(visible @ like(step.matrix != 0, visible))
            case Weigh():
                weights[step] = step.gains(visible)
            case Attend():
                weights[step] = visible
            case Add() | Join() | Gate():
                ends = {name: visible_after(branch, visible, weights) for name, branch in step.branches.items()}
                repeated = [ends.pop(name) for name in step.repeated] if isinstance(step, Gate) else []
                visible = math.prod([xp.sign(sum(ends.values())), *repeated] if ends else repeated)
            case Multiply() | Activate() | Normalise() | Drop() | Unpack() | Embed():
                pass
            case _:
                assert_never(step)
    return visible


def with_items(steps: Steps, spatial: Shape, mask_value: float | None) -> Steps:
    """The steps of a whole network, with those that its masks and graphs need."""
    own_graphs = [step for step in walk(steps) if isinstance(step, Mix) and step.matrix is None]
    if other := next((step for step in own_graphs if step.positions != own_graphs[0].positions), None):
        raise InputError(
            f"{other.path}: an item has one graph, of the {own_graphs[0].positions} nodes of {own_graphs[0].path}, and "
            f"here there are {other.positions}; keep the number of positions between them"
        )
    if mask_value is None and not own_graphs:
        return steps
    unpack = Unpack("layers[0]", spatial, mask_value, own_graphs[0].positions if own_graphs else 0)
    return unpack, *(steps if mask_value is None else masked(steps))


def masked(steps: Sequence[Step]) -> Steps:
    """For an input whose masked positions are 0. They become 0 again before any other reads them, and at the end."""
    result: list[Step] = []

    def zero_the_masked() -> None:
        if result and result[-1].spatial and not isinstance(result[-1], Weigh):
            result.append(Weigh(result[-1].path, result[-1].spatial))

    for step in steps:
        if _reads_other_positions(step):
            zero_the_masked()
        if isinstance(step, Add | Join | Gate):
            step = dataclasses.replace(step, branches={name: masked(each) for name, each in step.branches.items()})
        result.append(step)
    zero_the_masked()
    return tuple(result)


def _reads_other_positions(step: Step) -> bool:
    """Attention gives masked positions no weight, and a normalisation comes with steps of its own."""
    if isinstance(step, Convolve):
        return step.window.offsets > 1 or step.window.is_transposed
    return isinstance(step, Average | Unroll | Resample | Mix | Add | Join | Gate)
