"""What the GPU's source knows of a node. It refuses all else, so a new field or routine cannot be passed over."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from widelimit.engines.fused import schema
from widelimit.engines.fused.planning.nodes import Contraction, Filter, Node, Pixels, Taps
from widelimit.engines.fused.scope import FusedActivation, Obstacle

KNOWN_FIELDS = {
    Pixels: "shape share from_blas",
    Filter: "source taps weights mixes_offsets shortcut activation borrowed constant tangent_terms",
    Contraction: "source weights pairs",
    Taps: "window first second classes mask",
    FusedActivation: "code cycles gain kink summary expansion is_entrywise after",
}
# The routines of moments.cuh that need no arrays.
CLOSED_FORMS = {
    schema.RECTIFIER: "Rectifier",
    schema.ERF: "Erf",
    schema.GELU: "Gelu",
    schema.SIGN: "Sign",
    schema.NORMALISE: "Normalise",
}
KNOWN_ROUTINES = {schema.LINEAR, schema.HERMITE, schema.ANGULAR, schema.MIXTURE, *CLOSED_FORMS}


def check_known(nodes: Sequence[Node]) -> None:
    for node in nodes:
        if node.activation.code not in KNOWN_ROUTINES:
            raise Obstacle(f"the GPU's engine has no routine for activations of code {node.activation.code}")
        for record in (node, node.activation, *(node.taps if isinstance(node, Filter) else ())):
            for name in _fields_in_use(record):
                if name not in KNOWN_FIELDS.get(type(record), "").split():
                    raise Obstacle(f"the GPU's engine has no rule for {type(record).__name__}.{name}")


def _fields_in_use(record: Any) -> Iterator[str]:
    """Those that are not left at their defaults."""
    if dataclasses.is_dataclass(record):
        defaults = {field.name: field.default for field in dataclasses.fields(record)}
    else:
        defaults = {name: record._field_defaults.get(name, dataclasses.MISSING) for name in record._fields}
    return (name for name, default in defaults.items() if getattr(record, name) is not default)
