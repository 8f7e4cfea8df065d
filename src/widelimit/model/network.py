"""The immutable description of a network."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from widelimit.disk import PathLike
from widelimit.errors import InputError, shown
from widelimit.model import files
from widelimit.model.activations import Identity, Pointwise
from widelimit.model.correlations import Correlation
from widelimit.model.layers import Dense, RandomLayer, Residual, layer_tuple
from widelimit.model.prior import check_covariance
from widelimit.model.record import Layer


@dataclass(frozen=True, init=False, repr=False)
class Network:
    """A sequence of layers. Widths are no part of it: they belong to whatever builds a finite network.

    >>> from widelimit import Conv, Dense, Matern, ReLU
    >>> Network(Conv(3), ReLU(), Dense(correlation=Matern(4.0)))
    Network(Conv(3), ReLU(), Dense(correlation=Matern(4.0)))
    """

    layers: tuple[Layer, ...]

    def __init__(self, *layers: Layer) -> None:
        if not layers:
            raise InputError("layers: a network needs at least one layer, such as Dense()")
        object.__setattr__(self, "layers", layer_tuple("layers", layers))
        for count, (path, layer) in enumerate(named_layers(self.layers), 1):
            files.check_extent(path, count)
            if isinstance(layer, RandomLayer) and layer.covariance is not None:
                check_covariance(f"{path}.covariance", np.array(layer.covariance))
        _gives_gaussian(self.layers, "layers", gaussian=False)

    def __repr__(self) -> str:
        return f"Network({', '.join(map(repr, self.layers))})"

    def with_readout(self, correlation: Correlation) -> "Network":
        """This network with another correlation in its last layer, which must be `Dense`."""
        *body, last = self.layers
        if not isinstance(last, Dense) or last.covariance is not None:
            raise InputError(
                f"layers[{len(body)}]: to vary the readout, the network must end in a Dense without a covariance, "
                f"not in {shown(last)}"
            )
        return Network(*body, dataclasses.replace(last, correlation=correlation))

    def to_dict(self) -> dict[str, Any]:
        return files.to_dict(self.layers)

    @classmethod
    def from_dict(cls, description: Mapping[str, Any]) -> "Network":
        return cls(*files.from_dict(description))

    def save(self, path: PathLike) -> None:
        """Write `to_dict` as TOML."""
        files.write_toml(path, self.to_dict())

    @classmethod
    def load(cls, path: PathLike) -> "Network":
        try:
            return cls.from_dict(files.read_toml(path))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def checked_network(net: object) -> Network:
    if not isinstance(net, Network):
        raise InputError(f"net: expected a Network, got {shown(net)}; use Network(...), Network.load or preset")
    return net


def named_layers(layers: Sequence[Layer], place: str = "layers") -> Iterator[tuple[str, Layer]]:
    """Every layer with its path, depth first."""
    for index, layer in enumerate(layers):
        path = f"{place}[{index}]"
        yield path, layer
        if isinstance(layer, Residual):
            yield from named_layers(layer.body, f"{path}.body")
            yield from named_layers(layer.shortcut, f"{path}.shortcut")


def _gives_gaussian(layers: Sequence[Layer], place: str, gaussian: bool) -> bool:
    """Whether the output is Gaussian in the limit, given whether the input is. Refuses what has no kernel recursion."""
    for index, layer in enumerate(layers):
        path = f"{place}[{index}]"
        match layer:
            case RandomLayer():
                gaussian = True
            case Pointwise() if not gaussian:
                raise InputError(
                    f"{path}: {layer.name} needs a Gaussian input, and gets the images or another activation's "
                    "output, perhaps through pooling or a shortcut; put a Conv or Dense before it"
                )
            case Pointwise():
                gaussian = isinstance(layer, Identity)
            case Residual():
                if not layer.body or not isinstance(layer.body[-1], RandomLayer):
                    raise InputError(
                        f"{path}.body: it must end in a Conv or Dense, to be uncorrelated with the shortcut"
                    )
                _gives_gaussian(layer.body, f"{path}.body", gaussian)
                gaussian = _gives_gaussian(layer.shortcut, f"{path}.shortcut", gaussian)
    return gaussian
