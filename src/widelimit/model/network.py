"""The immutable description of a network."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from widelimit.disk import PathLike
from widelimit.errors import InputError, lengths, shown
from widelimit.model import files
from widelimit.model.activations.rectifiers import Identity
from widelimit.model.arrays import Array
from widelimit.model.correlations import Correlation
from widelimit.model.layers.base import Law, Layer, Site, chain_law, chain_steps, layer_tuple, named_layers
from widelimit.model.layers.convolution import Dense
from widelimit.model.patches import Window
from widelimit.model.shapes import Shape, shape_text
from widelimit.model.steps import Average, Steps


@dataclass(frozen=True, init=False, repr=False)
class Network:
    """A sequence of layers. It has no widths and needs no input shape: shapes are checked when it meets images.

    Args:
        *layers: In order. An activation needs a Gaussian input, such as a `Conv` or a `Dense` gives.
        input_size: The images' positions, such as `(28, 28)`, if the layers are right for those alone. Others are then
            refused. A network translated from another library has it.

    >>> import widelimit as wl
    >>> wl.Network(wl.Conv(3), wl.ReLU(), wl.Dense(correlation=wl.Matern(4.0)))
    Network(Conv(3), ReLU(), Dense(correlation=Matern(4.0)))
    """

    layers: tuple[Layer, ...]
    input_size: Shape | None = None

    def __init__(self, *layers: Layer, input_size: Sequence[int] | None = None) -> None:
        if not layers:
            raise InputError("layers: a network needs at least one layer, such as Dense()")
        object.__setattr__(self, "layers", layer_tuple("layers", layers))
        object.__setattr__(self, "input_size", None if input_size is None else lengths("input_size", input_size))
        for count, (path, _) in enumerate(named_layers(self.layers), 1):
            files.check_extent(path, count)
        chain_law(self.layers, "layers", Law.ANY)

    def __repr__(self) -> str:
        size = "" if self.input_size is None else f", input_size={self.input_size}"
        return f"Network({', '.join(map(repr, self.layers))}{size})"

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
        return Network(*layers, input_size=self.input_size)

    def to_dict(self) -> dict[str, Any]:
        """The description as plain data, in the structure of a model file.

        >>> import widelimit as wl
        >>> wl.Network(wl.Conv(3), wl.ReLU()).to_dict()
        {'format': 1, 'layers': [{'type': 'conv', 'size': 3}, {'type': 'relu'}]}
        """
        size = {} if self.input_size is None else {"input_size": list(self.input_size)}
        return files.to_dict(self.layers) | size

    @classmethod
    def from_dict(cls, description: Mapping[str, Any]) -> "Network":
        """The network that plain data describes.

        Args:
            description: As `to_dict` gives it.

        >>> import widelimit as wl
        >>> wl.Network.from_dict({"layers": [{"type": "conv", "size": 3}, {"type": "relu"}]})
        Network(Conv(3), ReLU())
        """
        layers, input_size = files.from_dict(description)
        return cls(*layers, input_size=input_size)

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
        remedy = "use Network(...), Network.load, preset, or for a PyTorch module from_torch(...).net"
        raise InputError(
            f"net: expected a Network, got {shown(net)}; {'pass its .net' if hasattr(net, 'net') else remedy}"
        )
    return net


def _check_input_size(net: Network, spatial: Shape) -> None:
    if net.input_size not in (None, spatial):
        wanted, given = (
            f"{shape_text(size)} positions" if size else "no positions" for size in (net.input_size, spatial)
        )
        raise InputError(
            f"input_size: this network was made for images with {wanted} after their channels, and these have {given}; "
            "resize or reshape them, or translate the original network again for their shape"
        )


def steps_of(net: Network, spatial: Shape, overrides: Mapping[str, Array] | None = None) -> Steps:
    """What the interpreters read: at least one step. Shapes are checked here, once.

    `overrides` puts tensors in the place of fields, by paths such as "layers[0].weight_var".
    """
    _check_input_size(checked_network(net), spatial)
    steps = chain_steps(net.layers, Site("layers", spatial, overrides or {}))
    return steps or (Average("layers[0]", spatial, Window.unchanging(spatial)),)
