"""A node's `kernel_fn`. It makes a `Network` for the engines wherever there is one, and else goes layer by layer."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from widelimit.errors import InputError, shown
from widelimit.frontends.values import Translation, Value
from widelimit.kernels.tables import LacksPairs, of_images
from widelimit.model.arrays import is_traced, jax_defaults
from widelimit.model.images import checked_for_jax
from widelimit.model.layers.sequences import Mask
from widelimit.neural_tangents.arguments import (
    as_asked,
    is_tree,
    jax_precision,
    leaves,
    tree_map,
    wanted_names,
)
from widelimit.neural_tangents.by_network import MASK_VALUE, Output, Sets, are_equal, by_network
from widelimit.neural_tangents.finite import as_inputs, check_keywords, checked_shape, finite_network
from widelimit.neural_tangents.kernel_record import FIELDS, Kernel, as_kernel, as_moments
from widelimit.neural_tangents.layouts import Axes, Dims, Flow
from widelimit.neural_tangents.leaves import Flattening
from widelimit.neural_tangents.maps import has_graphs
from widelimit.neural_tangents.moments import Moments
from widelimit.neural_tangents.nodes import At, Leaf, Masked, Node
from widelimit.neural_tangents.own_layers import Foreign
from widelimit.neural_tangents.refusals import NoNetwork
from widelimit.support.uncompiled import uncompiled

Triple = tuple[Callable, Callable, "KernelFn"]


class KernelFn:
    def __init__(self, node: Node, finite: tuple[Callable, Callable]) -> None:
        self.node = node
        self.finite = finite
        self.__name__ = node.name
        self._outputs: dict[tuple, Any] = {}

    @uncompiled
    def __call__(
        self,
        x1_or_kernel: Any,
        x2: Any = None,
        get: Any = None,
        *,
        dtype: Any = None,
        threads: int | None = None,
        **options: Any,
    ) -> Any:
        """The exact kernels of the infinitely wide network.

        Args:
            x1_or_kernel: Images, `(n1, *spatial, channels)`; a `Kernel`; or a tuple of either, for `parallel`.
            x2: Images of the same shape. By default, the first ones.
            get: "nngp", "ntk" or another field of `Kernel`; a tuple of them; or None for a `Kernel`.
            dtype: "float64" or "float32". By default float64, or JAX's precision for its arrays.
            threads: By default, all cores.
            **options: `mask_constant`, the value of the entries that are padding; `pattern`, the graphs of both sets
                as a pair; `diagonal_batch`, False for whole matrices in `cov1` and `cov2`; `diagonal_spatial`, True
                for each position only with itself; and the input's `batch_axis` and `channel_axis`.
        """
        check_keywords(self.node, "kernel_fn", options)
        options = {name: value for name, value in options.items() if value is not None}
        names = FIELDS if get is None else wanted_names(get, FIELDS)
        with jax_defaults():
            if isinstance(next(leaves(x1_or_kernel), None), Kernel):
                if x2 is not None:
                    raise InputError(f"x2: a Kernel holds both sets, so expected None, got {shown(x2)}")
                moments = self._carried(tree_map(as_moments, x1_or_kernel), options)
            else:
                inputs = self._sets(x1_or_kernel, x2, options, dtype)
                outputs = self.outputs(inputs, options)
                if outputs is None:
                    moments = self._layer_by_layer(inputs, names, options)
                else:
                    engine = {"dtype": dtype, "threads": threads}
                    moments = tree_map(lambda each: by_network(each, inputs, names, options, engine), outputs)
            kernels = tree_map(as_kernel, moments)
        if get is None:
            return kernels
        return tree_map(lambda each: as_asked(get, "AnalyticKernel", {n: getattr(each, n) for n in names}), kernels)

    def is_tiled(self, x1: Any, options: Mapping[str, Any]) -> bool:
        """Whether a call goes to the engines, which bound their memory."""
        return self.outputs(self._sets(x1, None, options, None), options) is not None

    def outputs(self, inputs: Any, options: Mapping[str, Any]) -> Any:
        """A tree of them, or None if there is no `Network`."""
        if is_tree(inputs):
            return None
        flow, is_masked, patterns = inputs.flow, inputs.items[0].visible is not None, options.get("pattern")
        key = flow.shape(1), flow.order, is_masked, has_graphs(patterns)
        if key not in self._outputs:
            try:
                self._outputs[key] = self.translated(flow, MASK_VALUE if is_masked else None, key[-1])
            except NoNetwork:
                self._outputs[key] = None
        return self._outputs[key]

    def translated(self, flow: Flow, mask_value: float | None, with_graphs: bool) -> Any:
        if mask_value is not None:
            flow = dataclasses.replace(flow, value=flow.value.then("mask_constant", Mask(mask_value)))
        at = At(self.node.name, options={"pattern": (True, True) if with_graphs else None})
        flows, _ = self.node.walk(lambda leaf, x, at: (leaf.translate(x, at), ()), flow, at)
        return tree_map(lambda each: Output.of(each, at), flows)

    def input_axes(self, inputs: Any, options: Mapping[str, Any]) -> Any:
        """For each of a tree of inputs, those that the caller gives, or else the first layer on its way that says."""
        found: dict[object, Axes] = {}

        def visit(leaf: Leaf, x: Any, at: At) -> tuple[Any, Any]:
            first = next(leaves(x))
            if axes := leaf.expected_axes():
                found.setdefault(first, axes)
            return object() if isinstance(leaf, Flattening) else first, ()

        tokens = tree_map(lambda _: object(), inputs)
        if not any(isinstance(part, Foreign) for part in self.node.parts()):
            self.node.walk(visit, tokens, At(self.node.name))
        given = {
            name: options[f"{name}_axis"] for name in ("batch", "channel") if options.get(f"{name}_axis") is not None
        }
        return tree_map(lambda token: dataclasses.replace(found.get(token, Axes()), **given), tokens)

    def _sets(self, x1: Any, x2: Any, options: Mapping[str, Any], dtype: Any) -> Any:
        if isinstance(x2, str):
            raise InputError(f"x2: expected images or None, got {shown(x2)}; write kernel_fn(x1, None, {shown(x2)})")
        precision = jax_precision(x1, x2, dict(options), dtype=dtype)
        if x2 is None and has_graphs(options.get("pattern")) and not _are_one_pattern(*options["pattern"]):
            x2 = x1

        def read(name: str, x: Any) -> Masked | None:
            return None if x is None else as_inputs(name, x, options.get("mask_constant"), precision, keeps_type=True)

        def sets(axes: Axes, first: Masked, second: Masked | None) -> Sets:
            items = [each.usual(axes) for each in (first, second) if each is not None]
            if (shape := items[-1].values.shape[1:]) != items[0].values.shape[1:]:
                raise InputError(
                    f"x2: its images have shape {shape}, and those of x1 {items[0].values.shape[1:]}; pad both to one "
                    "shape, and give the padding's value as mask_constant"
                )
            is_one_array = second is None or x1 is x2
            return Sets(items[:1] * len(items) if is_one_array else items, axes, is_one_array or are_equal(*items))

        firsts = self.node.inputs(functools.partial(read, "x1"), x1)
        if any(each is None or each.values.ndim < 2 for each in leaves(firsts)):
            raise InputError(f"x1: expected images (n, *spatial, channels), got {shown(x1)}")
        seconds = (
            tree_map(lambda _: None, firsts) if x2 is None else self.node.inputs(functools.partial(read, "x2"), x2)
        )
        return tree_map(sets, self.input_axes(firsts, options), firsts, seconds)

    def _carried(self, moments: Any, options: Mapping[str, Any]) -> Any:
        return self.node.walk(
            lambda leaf, x, at: (leaf.carry(x, at), ()), moments, At(self.node.name, options=options)
        )[0]

    def _layer_by_layer(self, inputs: Any, names: Sequence[str], options: Mapping[str, Any]) -> Any:
        """With diagonals, which are far smaller, until a layer or the output needs more than the caller has fixed."""
        diagonals = {name: options.get(name, True) for name in ("diagonal_batch", "diagonal_spatial")}

        def start(sets: Sets) -> Moments:
            images = [checked_for_jax(f"x{at}", x.values, check_layout=False) for at, x in enumerate(sets.items, 1)]
            full = not (diagonals["diagonal_spatial"] and sets.flow.value.spatial)
            tables = of_images(images, "ntk" in names, full, diagonals["diagonal_batch"])
            return Moments(tables, sets.flow, sets.visible, sets.is_one_set)

        while True:
            try:
                moments = self._carried(tree_map(start, inputs), options)
                for each in leaves(moments):
                    keeps_pairs = bool(each.flow.value.spatial) and not each.flow.is_diagonal
                    each.require_pairs(self.node.name, positions=keeps_pairs and "diagonal_spatial" not in options)
                return moments
            except LacksPairs as error:
                if error.option in options or not diagonals[error.option]:
                    raise
                diagonals[error.option] = False


def _are_one_pattern(first: Any, second: Any) -> bool:
    return second is None or first is second or (not is_traced(first, second) and np.array_equal(first, second))


def triple(node: Node) -> Triple:
    finite = finite_network(node)
    return *finite, KernelFn(node, finite)


def node_of(place: str, layer: Any) -> Node:
    """A triple that has another `init_fn` or `apply_fn` than its `kernel_fn` came with is a layer of the user's own."""
    if not (isinstance(layer, list | tuple) and len(layer) == 3 and all(map(callable, layer))):
        hint = "; call it, as in stax.Relu()" if callable(layer) else ""
        raise InputError(f"{place}: expected a layer, (init_fn, apply_fn, kernel_fn), got {shown(layer)}{hint}")
    init_fn, apply_fn, kernel_fn = map(inspect.unwrap, layer)
    if isinstance(kernel_fn, KernelFn) and kernel_fn.finite == (init_fn, apply_fn):
        return kernel_fn.node
    return Foreign(getattr(layer[2], "__name__", "layer"), *layer)


def to_network(kernel_fn: Any, input_shape: Sequence[int], *, mask_constant: float | None = None) -> Translation:
    """The `Network` behind a `kernel_fn`, for stores, estimators, gradients and questions of finite width.

    Args:
        kernel_fn: As `stax.serial` returns it. The whole triple serves too.
        input_shape: `(n, *spatial, channels)`, as for `init_fn`. The number of images does not matter.
        mask_constant: The value that all channels of a masked position have.

    Returns:
        A `Translation`, with `.net`, `.width` and `.outputs`. That network takes `np.moveaxis(x, -1, 1)`, and if it
        aggregates, the graphs with that from `widelimit.with_graphs`.

    >>> import widelimit.neural_tangents as nt
    >>> from widelimit.neural_tangents import stax
    >>> layers = stax.serial(stax.Conv(32, (3, 3), W_std=2.0), stax.Relu(), stax.Flatten(), stax.Dense(1))
    >>> nt.to_network(layers, (-1, 8, 8, 1)).net
    Network(Conv((3, 3), weight_var=4.0, padding='valid'), ReLU(), Dense(), input_shape=(1, 8, 8))
    """
    function = inspect.unwrap(kernel_fn[2] if is_tree(kernel_fn) and len(kernel_fn) == 3 else kernel_fn)
    if not isinstance(function, KernelFn):
        raise InputError(f"kernel_fn: expected one of this module's stax, got {shown(kernel_fn)}")
    shape = checked_shape(input_shape)
    axes = function.input_axes(shape, {})
    _, *spatial, channels = axes.inward(Dims(shape))
    output = function.translated(Flow(Value(channels, tuple(spatial)), axes), mask_constant, with_graphs=True)
    if is_tree(output) or any(output.at.traced.values()):
        raise NoNetwork("kernel_fn", "it has several outputs, or fields that JAX traces")
    return output.translation
