"""Whether a function makes its modules anew. One that reuses a layer gives no mean over that layer's weights."""

from torch import nn

from widelimit.errors import InputError, warn

VALUES = 16  # of each parameter, which is enough to tell two draws apart


def marks(module: nn.Module) -> dict[str, list[float]]:
    """Of the parameters that look drawn. Gains of 1 and biases of 0 are meant to be the same in every module."""
    return {
        name: each.ravel()[:VALUES].tolist()
        for name, each in module.named_parameters()
        if each.numel() and each.min() != each.max()
    }


def check_redrawn(place: str, first: dict[str, list[float]], second: dict[str, list[float]]) -> None:
    """From the `marks` of two modules. A trunk may be kept on purpose, and the mean is then over the other layers."""
    drawn = [name for name, values in first.items() if any(values)]
    reused = [name for name in drawn if second.get(name) == first[name]]
    remedy = "make every layer anew in the function, and set no seed there"
    if reused and reused == drawn:
        raise InputError(f"{place}: it gave the same weights twice, so there is nothing to average; {remedy}")
    if reused:
        warn(
            f"{place}: it gave the same weights twice in {reused[0]}, so the result is for those, and no mean over new "
            f"ones; unless you mean that, {remedy}"
        )
