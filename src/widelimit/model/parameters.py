"""The continuous fields of a network, by the paths that error messages use."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from widelimit.errors import InputError, one_of, shown
from widelimit.model.layers.base import Layer, named_layers
from widelimit.model.network import Network, steps_of, with_layers
from widelimit.model.record import Record, from_fields
from widelimit.model.shapes import Shape

Values = Mapping[str, np.ndarray]


def parameter_path(net: Network, key: str) -> str:
    """The field that `key` names. A lengthscale or a width may be given with or without "correlation." before it."""
    by_layer = {path: list(dict(_fields(layer, path))) for path, layer in named_layers(net.layers)}
    key = str(key).replace("].lengthscale", "].correlation.lengthscale")
    if (longer := key.replace("].width", "].correlation.width")) in by_layer.get(layer_of(key), ()):
        key = longer
    own = by_layer.get(layer_of(key))
    if own and key not in own:
        raise InputError(f"params: {key!r} is not a field that this layer was built with; it has {', '.join(own)}")
    return one_of("params", key, [path for paths in by_layer.values() for path in paths])


def by_full_path(net: Network, params: Any) -> dict[str, Any]:
    """A user's `params`, by the fields that their keys name."""
    if not isinstance(params, Mapping | None):
        raise InputError(f"params: expected a dict such as {{'layers[0].weight_var': tensor}}, got {shown(params)}")
    values = {parameter_path(net, key): value for key, value in (params or {}).items()}
    if len(values) < len(params or {}):
        raise InputError(f"params: a field is given twice, in two spellings, among {shown(list(params or {}))}")
    return values


def parameter_values(net: Network) -> dict[str, Any]:
    """Every field that can have a gradient, by its path."""
    return {name: value for path, layer in named_layers(net.layers) for name, value in _fields(layer, path)}


def layer_of(path: str) -> str:
    """The place of the layer that has this field."""
    return path[: path.rfind("]") + 1]


def with_parameters(net: Network, values: Values) -> Network:
    """A copy with other values in the given fields, which are checked like any others."""
    return with_layers(net, _replaced_layers(net.layers, "layers", values)) if values else net


def check_all_are_read(net: Network, spatial: Shape, values: Values) -> None:
    """A layer that took a field from itself, and not from its site, would silently get a gradient of 0."""
    unread = set(values)

    class Watched(dict):
        def get(self, path: str, default: Any = None) -> Any:
            unread.discard(path)
            return default

    steps_of(net, spatial, Watched(values))
    if unread:
        raise InputError(f"params: {min(unread)} can have no gradient, as its layer does not read it with site.value")


def _fields(record: Record, path: str) -> Iterator[tuple[str, Any]]:
    for name in record.continuous:
        if (value := getattr(record, name)) is not None:
            yield f"{path}.{name}", value
    for name in record.nested:
        if isinstance(inner := getattr(record, name), Record):
            yield from _fields(inner, f"{path}.{name}")


def _replaced_layers(layers: Sequence[Layer], place: str, values: Values) -> list[Layer]:
    return [_replaced(layer, f"{place}[{index}]", values) for index, layer in enumerate(layers)]


def _replaced(record: Any, path: str, values: Values) -> Any:
    if not any(key.startswith(f"{path}.") for key in values):
        return record
    changes: dict[str, Any] = {}
    for name, base in record.nested.items():
        inner = getattr(record, name)
        if name == record.variadic:
            changes[name] = [_replaced_layers(each, f"{path}.{name}[{at}]", values) for at, each in enumerate(inner)]
        else:
            replace = _replaced_layers if base is Layer else _replaced
            changes[name] = replace(inner, f"{path}.{name}", values)
    for name in record.continuous:
        if (value := values.get(f"{path}.{name}")) is not None:
            is_number = value.size == 1 and not np.ndim(getattr(record, name))
            changes[name] = value.item() if is_number else value
    fields = {field.name: getattr(record, field.name) for field in dataclasses.fields(record) if field.init}
    try:
        return from_fields(type(record), fields | changes)
    except InputError as error:
        raise InputError(f"params: {path}.{error}") from None
