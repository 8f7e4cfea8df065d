"""Where a module's kernel is right for the module as it is, which may not be what the user means."""

from collections.abc import Mapping, Sequence

from torch import nn

from widelimit.frontends.pytorch.calls import NORMALISATIONS, WEIGHT_LAYERS, Call, leaves, tensors_behind
from widelimit.frontends.pytorch.weight_laws import Variance

ROUGH = 0.1  # the relative standard error of a measured variance, from which it is named
TINY_GAIN = 1e-3


def caveats_of(module: nn.Module, calls: Sequence[Call], variances: Mapping[str, Variance]) -> list[str]:
    names = {id(each): name for name, each in module.named_parameters()}
    found = [_unnormalised(calls), _zero_head(calls, names), _tiny_gains(calls, names), _rough_variance(variances)]
    return [caveat for caveat in found if caveat]


def first_of(names: Sequence[str]) -> str:
    return names[0] + f" and {len(names) - 1} more" * (len(names) > 1)


def is_in_eval_mode(call: Call) -> bool:
    """Whether it is a batch normalisation that takes its running statistics."""
    return call.name == "batch_norm" and not call.argument(5, "training")


def _unnormalised(calls: Sequence[Call]) -> str | None:
    in_eval_mode = filter(is_in_eval_mode, calls)
    places = [call.place for call in in_eval_mode if not any(each.any() for each in tensors_behind(call.arguments[1]))]
    if not places:
        return None
    return (
        f"{first_of(places)}: in eval mode a fresh BatchNorm does not normalise, so these are not the kernels of the "
        "module as it trains; for those, use limit_kernel or sampled_kernel on modules in training mode"
    )


def _zero_head(calls: Sequence[Call], names: Mapping[int, str]) -> str | None:
    weights = [
        tensor
        for call in calls
        if call.operation in WEIGHT_LAYERS
        for tensor in tensors_behind(call.argument(1, "weight"))
        if id(tensor) in names
    ]
    if len(weights) < 2 or weights[-1].any():
        return None
    return (
        f"{names[id(weights[-1])]}: the last layer's weights are all 0, so nothing before it shows in the NNGP, and "
        "the NTK is that layer's alone; for the kernels of the whole module, draw them, as reset_parameters() does"
    )


def _tiny_gains(calls: Sequence[Call], names: Mapping[int, str]) -> str | None:
    gains = {}
    for call in calls:
        if call.reads_images and call.operation in ("mul", *NORMALISATIONS):
            behind = (each for argument in leaves((call.arguments, call.keywords)) for each in tensors_behind(argument))
            first = next((each for each in behind if id(each) in names), None)  # a shift comes after the gain
            if first is not None and (size := first.abs().max().item()) <= TINY_GAIN:
                gains[names[id(first)]] = size
    if not gains:
        return None
    return (
        f"{first_of(list(gains))}: this scale starts at {next(iter(gains.values())):.2g}, so its branch all but "
        "vanishes from the NNGP, and enters the NTK only through the scale's own gradient; for the kernels with the "
        "branch, set it to 1"
    )


def _rough_variance(variances: Mapping[str, Variance]) -> str | None:
    errors = {name: each.relative_error for name, each in variances.items() if each.relative_error > ROUGH}
    if not errors:
        return None
    name = max(errors, key=errors.__getitem__)
    return (
        f"{name}: its variance is measured from few values, with a standard error of {errors[name]:.0%}; see "
        ".variances, and if you know better, scale those values to the variance that you mean"
    )
