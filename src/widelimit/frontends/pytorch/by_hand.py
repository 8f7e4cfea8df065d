"""Finds the normalisations that a module spells out, such as (x - mean) / sqrt(variance + eps), as one call each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor
from torch.fx.node import map_aggregate

from widelimit.frontends.pytorch.calls import Call, leading_to_the_last


def with_whole_normalisations(calls: Sequence[Call]) -> list[Call]:
    new: dict[Call, Call] = {}
    shared: dict[int, Any] = {}  # the parts of one call keep sharing their arguments
    for call in calls:
        given = map_aggregate(
            (call.arguments, call.keywords), lambda each: new[each] if isinstance(each, Call) else each
        )
        copy = replace(call, arguments=shared.setdefault(id(call.arguments), given[0]), keywords=given[1])
        if found := _normalisation(copy):
            copy = replace(copy, name="normalised_by_hand", function=_normalised, arguments=found, keywords={})
        new[call] = copy
    return leading_to_the_last(list(new.values()))


def _normalised(x: Tensor, dims: Any, eps: float, centre: bool) -> Tensor:
    x = x - x.mean(dims, keepdim=True) if centre else x
    return x / (x.square().mean(dims, keepdim=True) + eps).sqrt()


def _normalisation(call: Call) -> tuple | None:
    """The arguments of `_normalised`, if the call is the last step of that."""
    root = {"div": "sqrt", "mul": "rsqrt"}.get(call.operation)
    if root is None or len(call.arguments) != 2 or call.keywords:
        return None
    top, deviation = call.arguments[::-1] if _is(call.arguments[0], "rsqrt") else call.arguments
    if not isinstance(top, Call) or not _is(deviation, root) or not _is(total := deviation.arguments[0], "add"):
        return None
    moment, eps = total.argument(0, "input"), total.argument(1, "other")
    if not isinstance(eps, float) or not (_is(moment, "mean") or _is(moment, "var")) or moment.shape == ():
        return None
    dims, operand = moment.argument(1, "dim"), moment.argument(0, "input")
    source = _centred_from(top, dims)
    if _is(moment, "var"):
        is_biased = moment.argument(2, "unbiased") is False or moment.keywords.get("correction") == 0
        is_its_own = is_biased and source is operand
    else:
        is_square = _is(operand, "square") or (_is(operand, "pow") and operand.arguments[1:] == (2,))
        is_its_own = is_square and (
            operand.arguments[0] is top or (source is not None and _centred_from(operand.arguments[0], dims) is source)
        )
    keeps_axes = len(moment.shape) == len(top.shape) and dims is not None
    return (source or top, dims, eps, source is not None) if is_its_own and keeps_axes else None


def _centred_from(call: Any, dims: Any) -> Call | None:
    """x, if the call is x - x.mean(dims, keepdim=True)."""
    if not _is(call, "sub") or call.name != "sub" or call.keywords or not _is(mean := call.arguments[1], "mean"):
        return None
    x = call.arguments[0]
    is_its_own = mean.argument(0, "input") is x and mean.argument(1, "dim") == dims
    return x if is_its_own and len(mean.shape) == len(call.shape) else None


def _is(value: Any, operation: str) -> bool:
    return isinstance(value, Call) and value.operation == operation
