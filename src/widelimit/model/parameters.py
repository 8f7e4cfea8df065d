"""The continuous fields of a network, by the paths that error messages use."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from widelimit.errors import InputError, one_of
from widelimit.model.correlations import Decaying
from widelimit.model.layers import RandomLayer, Residual
from widelimit.model.network import Network, named_layers
from widelimit.model.record import Layer


def parameter_path(net: Network, key: str) -> str:
    """The field that `key` names. A lengthscale may be given with or without "correlation." before it."""
    paths = []
    for path, layer in named_layers(net.layers):
        if isinstance(layer, RandomLayer):
            paths += [f"{path}.bias_var", f"{path}.weight_var" if layer.correlation else f"{path}.covariance"]
            paths += [f"{path}.correlation.lengthscale"] * isinstance(layer.correlation, Decaying)
    key = str(key).replace("].lengthscale", "].correlation.lengthscale")
    layer_path = key[: key.rfind("]") + 1]
    if key not in paths and (own := [path for path in paths if path[: path.rfind("]") + 1] == layer_path]):
        raise InputError(f"params: {key!r} is not a field that this layer was built with; it has {', '.join(own)}")
    return one_of("params", key, paths)


def with_parameters(net: Network, values: Mapping[str, np.ndarray]) -> Network:
    """A copy with other values in the given fields, which are checked like any others."""
    return Network(*_replaced(net.layers, "layers", values)) if values else net


def _replaced(layers: Sequence[Layer], place: str, values: Mapping[str, np.ndarray]) -> list[Layer]:
    def changed(record: Any, path: str, **changes: Any) -> Any:
        for field in dataclasses.fields(record):
            if (value := values.get(f"{path}.{field.name}")) is not None:
                changes[field.name] = value.item() if value.size == 1 and field.name != "covariance" else value
        try:
            return dataclasses.replace(record, **changes)
        except InputError as error:
            raise InputError(f"params: {path}.{error}") from None

    result = []
    for index, layer in enumerate(layers):
        path = f"{place}[{index}]"
        if isinstance(layer, Residual):
            layer = Residual(
                *(_replaced(getattr(layer, name), f"{path}.{name}", values) for name in ("body", "shortcut"))
            )
        elif isinstance(layer, RandomLayer):
            layer = changed(
                layer, path, correlation=layer.correlation and changed(layer.correlation, f"{path}.correlation")
            )
        result.append(layer)
    return result
