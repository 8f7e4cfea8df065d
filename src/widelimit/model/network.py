"""The immutable description of a network."""

import copy
import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from widelimit.errors import InputError, shown
from widelimit.model import files
from widelimit.model.activations.rectifiers import Identity
from widelimit.model.arrays import Array
from widelimit.model.correlations import Correlation
from widelimit.model.items import with_items
from widelimit.model.layers.base import Law, Layer, Site, chain_law, chain_steps, layer_tuple, named_layers
from widelimit.model.layers.convolution import Dense
from widelimit.model.layers.sequences import Aggregate, Mask
from widelimit.model.patches import Window
from widelimit.model.shapes import Shape, checked_input_shape, shape_text
from widelimit.model.steps import Average, Steps
from widelimit.support.disk import PathLike


@dataclass(frozen=True, init=False, repr=False)
class Network:
    """A sequence of layers. It has no widths and needs no input shape: shapes are checked when it meets images.

    Args:
        *layers: In order. An activation needs a Gaussian input, such as a `Conv` or a `Dense` gives.
        input_shape: One image's `(channels, *spatial)`, if the layers are right for that alone. Others are then
            refused. A network translated from another library has it.

    >>> import widelimit as wl
    >>> wl.Network(wl.Conv(3), wl.ReLU(), wl.Dense(correlation=wl.Matern(4.0)))
    Network(Conv(3), ReLU(), Dense(correlation=Matern(4.0)))
    """

    layers: tuple[Layer, ...]
    input_shape: Shape | None = None
    # Each takes images and a kind of kernel, and refuses those on which a translation is not right for its original.
    image_checks: tuple[Callable[[Array, str], None], ...] = dataclasses.field(default=(), compare=False)

    def __init__(self, *layers: Layer, input_shape: Sequence[int] | None = None) -> None:
        if not layers:
            raise InputError("layers: a network needs at least one layer, such as Dense()")
        object.__setattr__(self, "layers", layer_tuple("layers", layers))
        object.__setattr__(self, "input_shape", None if input_shape is None else checked_input_shape(input_shape))
        for count, (path, layer) in enumerate(named_layers(self.layers), 1):
            files.check_extent(path, count)
            if isinstance(layer, Mask) and count > 1:
                raise InputError(f"{path}: Mask reads the items themselves, so it must be the network's first layer")
        chain_law(self.layers, "layers", Law.ANY)

    def __repr__(self) -> str:
        shape = "" if self.input_shape is None else f", input_shape={self.input_shape}"
        return f"Network({', '.join(map(repr, self.layers))}{shape})"

    def with_readout(self, correlation: Correlation) -> "Network":
        """This network with another correlation in its last layer, which must be `Dense`.

        Args:
            correlation: Between the readout's weights at different positions.

        >>> import widelimit as wl
        >>> wl.Network(wl.Conv(3), wl.ReLU(), wl.Dense()).with_readout(wl.MeanPool())
        Network(Conv(3), ReLU(), Dense(correlation=MeanPool()))
        """
        layers = list(self.layers)
        index = max((index for index, layer in enumerate(layers) if layer != Identity()), default=0)
        readout = layers[index]
        if not isinstance(readout, Dense) or readout.covariance is not None:
            raise InputError(
                f"layers[{index}]: to vary the readout, the network must end in a Dense without a covariance, "
                f"not in {shown(readout)}"
            )
        layers[index] = dataclasses.replace(readout, correlation=correlation)
        return with_layers(self, layers)

    def to_dict(self) -> dict[str, Any]:
        """The description as plain data, in the structure of a model file.

        >>> import widelimit as wl
        >>> wl.Network(wl.Conv(3), wl.ReLU()).to_dict()
        {'format': 1, 'layers': [{'type': 'conv', 'size': 3}, {'type': 'relu'}]}
        """
        shape = {} if self.input_shape is None else {"input_shape": list(self.input_shape)}
        return files.to_dict(self.layers) | shape

    @classmethod
    def from_dict(cls, description: Mapping[str, Any]) -> "Network":
        """The network that plain data describes.

        Args:
            description: As `to_dict` gives it.

        >>> import widelimit as wl
        >>> wl.Network.from_dict({"layers": [{"type": "conv", "size": 3}, {"type": "relu"}]})
        Network(Conv(3), ReLU())
        """
        layers, input_shape = files.from_dict(description)
        return cls(*layers, input_shape=input_shape)

    def save(self, path: PathLike) -> None:
        """Write the description as TOML.

        Args:
            path: The file, which is replaced whole or not at all.

        >>> import widelimit as wl
        >>> wl.preset("myrtle5").save("myrtle5.toml")
        """
        files.write_toml(path, self.to_dict())

    @classmethod
    def load(cls, path: PathLike) -> "Network":
        """Read a model file.

        Args:
            path: A TOML file, as `save` writes it.

        >>> import widelimit as wl
        >>> wl.Network(wl.Dense(bias_var=0.1)).save("dense.toml")
        >>> wl.Network.load("dense.toml")
        Network(Dense(bias_var=0.1))
        """
        try:
            return cls.from_dict(files.read_toml(path))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def checked_network(net: object) -> Network:
    if not isinstance(net, Network):
        remedy = (
            "use Network(...), Network.load, preset, or for a PyTorch module from_torch(...).net; an estimator takes "
            "'precomputed' here for a kernel of your own, and its matrix in fit"
        )
        raise InputError(
            f"net: expected a Network, got {shown(net)}; {'pass its .net' if hasattr(net, 'net') else remedy}"
        )
    return net


def mask_value_of(net: Network) -> float | None:
    first = checked_network(net).layers[0]
    return first.value if isinstance(first, Mask) else None


def reads_packed_items(net: Network) -> bool:
    """Whether its items' arrays hold masks or graphs too."""
    has_own_graphs = any(isinstance(layer, Aggregate) and layer.graph is None for _, layer in named_layers(net.layers))
    return has_own_graphs or mask_value_of(net) is not None


def check_alterable(net: Network, option: str) -> None:
    """For an option that changes the items' values."""
    if reads_packed_items(net):
        raise InputError(f"{option} would destroy the masks or graphs that the network reads; leave it out")


def with_layers(net: Network, layers: Iterable[Layer]) -> Network:
    """A copy with other layers, for the same images."""
    return with_image_checks(Network(*layers, input_shape=net.input_shape), net.image_checks)


def with_image_checks(net: Network, checks: Iterable[Callable[[Array, str], None]]) -> Network:
    checked = copy.copy(net)
    object.__setattr__(checked, "image_checks", tuple(checks))
    return checked


def steps_on(net: Network, shape: Shape) -> Steps:
    """The steps for a user's images, each of shape (channels, *spatial)."""
    wanted = checked_network(net).input_shape
    if wanted is not None and wanted != shape:
        remedy = "make them so, as `shape=`, `layout=` and `resize=` do on loading"
        if shape == (math.prod(wanted),):
            remedy = "reshape these rows, as an estimator's input_shape does"
        raise InputError(
            f"the network was made for {_inputs_text(wanted)}, and got {_inputs_text(shape)}; {remedy}, "
            "or translate the original network again for this shape"
        )
    return steps_of(net, shape[1:])


def _inputs_text(shape: Shape) -> str:
    return f"images of {shape_text(shape)} (channels first)" if len(shape) > 1 else f"rows of {shape[0]} values"


def steps_of(net: Network, spatial: Shape, overrides: Mapping[str, Array] | None = None) -> Steps:
    """What the interpreters read: at least one step. Shapes are checked here, once.

    `overrides` puts tensors in the place of fields, by paths such as "layers[0].weight_var".
    """
    mask_value = mask_value_of(net)
    steps = chain_steps(net.layers, Site("layers", spatial, overrides or {}, is_masked=mask_value is not None))
    return with_items(steps or (Average("layers[0]", spatial, Window.unchanging(spatial)),), spatial, mask_value)
