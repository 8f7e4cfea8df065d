"""The triple (init_fn, apply_fn, kernel_fn) of a node, and what its kernel_fn returns."""

import dataclasses
import functools
import operator
import string
from collections import namedtuple
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from widelimit.errors import InputError, lengths, one_of, random_generator, shown
from widelimit.frontends.values import Translation, Value
from widelimit.kernels.functions import kernel, kernel_diagonal
from widelimit.kernels.task import KINDS
from widelimit.model.images import check_no_gradient, checked_images
from widelimit.model.layers.base import Law
from widelimit.neural_tangents.nodes import NO_PARAMS, Flow, Node
from widelimit.neural_tangents.refusals import UnsupportedError
from widelimit.support.uncompiled import uncompiled

Triple = tuple[Callable, Callable, "KernelFn"]


@dataclass(frozen=True, repr=False)
class Kernel:
    """All that `kernel_fn(x1, x2)` knows.

    Attributes:
        nngp: `(n1, n2)`; or if the output keeps positions, `(n1, n2, H, H, W, W)`.
        ntk: Likewise.
        cov1: The NNGP of each image of `x1` with itself. It is computed when it is read.
        cov2: That of `x2`, or None.
        is_reversed: Whether the spatial axes come in reverse, as `(n1, n2, W, W, H, H)`.
        diagonal_spatial: Whether each position meets only itself, as in `(n1, n2, H, W)`.
        shape1: Of the output for `x1`.
        shape2: Of the output for `x2`.
    """

    nngp: Any
    ntk: Any
    x1_is_x2: bool
    is_gaussian: bool
    is_reversed: bool
    diagonal_batch: bool
    diagonal_spatial: bool
    shape1: tuple[int, ...]
    shape2: tuple[int, ...]
    _covariance: Callable[[int], Any] = field(compare=False)

    @functools.cached_property
    def cov1(self) -> np.ndarray:
        return self._covariance(0)

    @functools.cached_property
    def cov2(self) -> np.ndarray | None:
        return self._covariance(1)

    def replace(self, **fields: Any) -> "Kernel":
        """A copy with other values in those fields."""
        return dataclasses.replace(self, **fields)

    def slice(self, n1_slice: Any, n2_slice: Any) -> "Kernel":
        """The kernel of some of the images, by a slice of each set."""

        def covariance(index: int) -> np.ndarray:
            whole = self.cov2 if index and self.cov2 is not None else self.cov1
            part = (n1_slice, n2_slice)[index]
            return whole[part] if self.diagonal_batch else whole[part][:, part]

        nngp, ntk = (each[n1_slice][:, n2_slice] for each in (self.nngp, self.ntk))
        return self.replace(
            nngp=nngp,
            ntk=ntk,
            x1_is_x2=self.x1_is_x2 and n1_slice == n2_slice,
            shape1=(nngp.shape[0], *self.shape1[1:]),
            shape2=(nngp.shape[1], *self.shape2[1:]),
            _covariance=covariance,
        )

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the covariances themselves, and neither the images nor the network."""
        return vars(self) | {"_covariance": functools.partial(operator.getitem, (self.cov1, self.cov2))}

    def __repr__(self) -> str:
        return f"Kernel(nngp=<{np.shape(self.nngp)}>, ntk=<{np.shape(self.ntk)}>)"


FIELDS = ("cov1", "cov2", *(each.name for each in dataclasses.fields(Kernel) if not each.name.startswith("_")))


def wanted_names(get: Any, choices: Sequence[str]) -> tuple[str, ...]:
    """Those of a `get` that is a string or a tuple. None stands for both kernels."""
    if get is None:
        return KINDS
    names = tuple(one_of("get", each, choices) for each in (get if isinstance(get, list | tuple) else [get]))
    if not names or len(set(names)) < len(names):
        raise InputError(f"get: expected None, a name, or a tuple of different names, got {shown(get)}")
    return names


@functools.cache
def _record_type(name: str, fields: tuple[str, ...]) -> Any:
    def reduce(self: Any) -> tuple:  # pickle cannot import the class, so it makes it again
        return as_asked, (fields, name, self._asdict())

    return type(name, (namedtuple(name, fields),), {"__slots__": (), "__reduce__": reduce})


def as_asked(get: Any, name: str, values: dict[str, Any]) -> Any:
    """The one value for a string, and otherwise a named tuple."""
    return next(iter(values.values())) if isinstance(get, str) else _record_type(name, tuple(values))(**values)


class KernelFn:
    def __init__(self, node: Node) -> None:
        self.node = node
        self._translations: dict[tuple[int, ...], tuple[Flow, Translation]] = {}

    def translated(self, shape: tuple[int, ...]) -> tuple[Flow, Translation]:
        """`shape` is that of one image, with its channels last."""
        if shape not in self._translations:
            node, images = self.node, Flow(Value(shape[-1], shape[:-1]))
            flow, _ = node.walk(lambda leaf, _, x, at: (leaf.translate(x, at), ()), NO_PARAMS, images, node.name)
            if isinstance(flow, list):
                raise UnsupportedError(f"the network has {len(flow)} outputs; end it in FanInSum or FanInConcat")
            self._translations[shape] = flow, flow.value.translation()
        return self._translations[shape]

    @uncompiled
    def __call__(
        self,
        x1_or_kernel: Any,
        x2: Any = None,
        get: Any = None,
        *,
        diagonal_batch: bool | None = None,
        diagonal_spatial: bool | None = None,
        dtype: Any = None,
        threads: int | None = None,
        **others: Any,
    ) -> Any:
        """The exact kernels of the infinitely wide network.

        Args:
            x1_or_kernel: Images, `(n1, *spatial, channels)`.
            x2: Images of the same shape. By default, the first ones.
            get: "nngp", "ntk" or another field of `Kernel`; a tuple of them; or None for a `Kernel`.
            diagonal_batch: With False, `cov1` and `cov2` are whole matrices.
            diagonal_spatial: With True, an output that keeps positions gives each only with itself.
            dtype: "float64", the default, or "float32".
            threads: By default, all cores.
        """
        for name, value in others.items():
            if value is not None or name not in ("pattern", "mask_constant"):
                raise UnsupportedError(f"kernel_fn({name}=...): no such argument is supported, nor graphs or masks")
        names = wanted_names(get, FIELDS)
        x1 = _checked_inputs("x1", x1_or_kernel)
        x2 = None if x2 is None else _checked_inputs("x2", x2)
        if x2 is not None and x1.shape[1:] != x2.shape[1:]:
            raise InputError(f"x2: its images have shape {x2.shape[1:]}, and those of x1 {x1.shape[1:]}")
        flow, translation = self.translated(x1.shape[1:])
        is_diagonal = flow.is_diagonal if diagonal_spatial is None else bool(diagonal_spatial)
        is_reversed = flow.is_reversed and bool(flow.value.spatial) and not is_diagonal
        arranged = functools.partial(_arranged, len(flow.value.spatial), is_diagonal, is_reversed)
        # As in neural-tangents, equal sets are one set, with one dropout mask for each image.
        is_symmetric = x2 is None or (x1.shape == x2.shape and np.array_equal(x1[0], x2[0]) and np.array_equal(x1, x2))
        sets = [np.moveaxis(x, -1, 1) for x in (x1, x2) if x is not None]
        options: dict[str, Any] = {"dtype": dtype, "threads": threads}
        found = {}
        if kinds := [kind for kind in KINDS if kind in names]:
            kind = kinds if len(kinds) > 1 else kinds[0]
            values = kernel(translation.net, sets[0], None if is_symmetric else sets[1], kind=kind, **options)
            found = dict(zip(kinds, map(arranged, values if len(kinds) > 1 else [values])))

        def covariance(index: int) -> np.ndarray | None:
            function = kernel if diagonal_batch is False else kernel_diagonal
            return arranged(function(translation.net, sets[index], **options)) if index < len(sets) else None

        shape = (*flow.value.spatial, flow.value.channels)
        whole = Kernel(
            found.get("nngp"),
            found.get("ntk"),
            x1_is_x2=is_symmetric,
            is_gaussian=Law.GAUSSIAN in flow.value.law,
            is_reversed=is_reversed,
            diagonal_batch=diagonal_batch is not False,
            diagonal_spatial=is_diagonal,
            shape1=(len(x1), *shape),
            shape2=(len(x1 if x2 is None else x2), *shape),
            _covariance=covariance,
        )
        if get is None:
            return whole
        return as_asked(get, "AnalyticKernel", {name: getattr(whole, name) for name in names})


def _arranged(axes: int, is_diagonal: bool, is_reversed: bool, values: np.ndarray) -> np.ndarray:
    """With the positions, along so many spatial axes, where neural-tangents has them."""
    letters = string.ascii_lowercase[:axes]
    if is_diagonal:
        return np.einsum(f"...{letters}{letters}->...{letters}", values).copy()
    pairs = "".join(each + each.upper() for each in (letters[::-1] if is_reversed else letters))
    return np.ascontiguousarray(np.einsum(f"...{letters}{letters.upper()}->...{pairs}", values))


def _checked_inputs(name: str, x: Any) -> np.ndarray:
    if isinstance(x, Kernel):
        raise UnsupportedError(f"{name}: a Kernel as the input is not supported; join the networks with stax.serial")
    if isinstance(x, str):
        raise InputError(f"{name}: expected images or None, got {shown(x)}; write kernel_fn(x1, None, {shown(x)})")
    if type(x).__name__.endswith("Tracer"):
        raise UnsupportedError(f"{name}: JAX cannot trace NumPy; remove jit, and for gradients use kernel_vjp")
    check_no_gradient(name, x, "give to_network(...).net to widelimit.kernel or widelimit.torch_module")
    return checked_images(name, x, check_layout=False)


def _generator(rng: Any) -> np.random.Generator:
    """A key of JAX's is a pair of whole numbers, which serves as a seed."""
    return random_generator(np.asarray(rng).tolist() if hasattr(rng, "shape") else rng)


def _checked_shape(input_shape: Any) -> tuple[int, ...]:
    """Its first entry, the number of images, may be anything."""
    if not isinstance(input_shape, list | tuple) or len(input_shape) < 2:
        raise InputError(f"input_shape: expected (n, *spatial, channels), where n may be -1, got {shown(input_shape)}")
    return input_shape[0], *lengths("input_shape", input_shape[1:])


def triple(node: Node) -> Triple:
    def init_fn(rng: Any, input_shape: Sequence[int]) -> tuple[Any, Any]:
        """The output's shape and the parameters, from a seed and the shape `(n, *spatial, channels)`."""
        generator, shape = _generator(rng), _checked_shape(input_shape)
        return node.walk(lambda leaf, _, x, at: leaf.init(generator, x, at), NO_PARAMS, shape, node.name)

    def apply_fn(params: Any, inputs: Any, rng: Any = None, **others: Any) -> Any:
        """The finite network's outputs. Dropout needs a seed as `rng`."""
        if given := [name for name, value in others.items() if value is not None]:
            raise UnsupportedError(f"apply_fn({given[0]}=...): no such argument is supported, nor graphs or masks")
        x = _checked_inputs("inputs", inputs).astype(float)
        generator = None if rng is None else _generator(rng)
        return node.walk(lambda leaf, own, x, at: (leaf.apply(own, x, generator, at), ()), params, x, node.name)[0]

    return init_fn, apply_fn, KernelFn(node)


def node_of(place: str, layer: Any) -> Node:
    kernel_fn = layer[2] if isinstance(layer, list | tuple) and len(layer) == 3 else layer
    if not isinstance(kernel_fn, KernelFn):
        hint = "call it, as in stax.Relu()" if callable(layer) else "layers of your own are not supported"
        raise InputError(f"{place}: expected a layer of this module's stax, got {shown(layer)}; {hint}")
    return kernel_fn.node


def to_network(kernel_fn: Any, input_shape: Sequence[int]) -> Translation:
    """The `Network` behind a `kernel_fn`, for stores, estimators, gradients and questions of finite width.

    Args:
        kernel_fn: As `stax.serial` returns it. The whole triple serves too.
        input_shape: `(n, *spatial, channels)`, as for `init_fn`. The number of images does not matter.

    Returns:
        A `Translation`, with `.net`, `.width` and `.outputs`. That network takes `np.moveaxis(x, -1, 1)`.

    >>> import widelimit.neural_tangents as nt
    >>> from widelimit.neural_tangents import stax
    >>> layers = stax.serial(stax.Conv(32, (3, 3), W_std=2.0), stax.Relu(), stax.Flatten(), stax.Dense(1))
    >>> nt.to_network(layers, (-1, 8, 8, 1)).net
    Network(Conv((3, 3), weight_var=4.0, padding='valid'), ReLU(), Dense(), input_shape=(1, 8, 8))
    """
    return KernelFn(node_of("kernel_fn", kernel_fn)).translated(_checked_shape(input_shape)[1:])[1]
