"""Whether a module is one network: it must make the same calls in every pass, however many images there are."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.node import map_aggregate

from widelimit.errors import InputError, counted
from widelimit.frontends.pytorch.calls import Call
from widelimit.frontends.pytorch.recording import REMEDY, ModuleFailure, Recording, record
from widelimit.frontends.pytorch.snapshot import Snapshot

IMAGES = 2
MANY_IMAGES = 100_003  # more than any batch has
MOST_SIZES = 64  # of the batches that are pretended
CHANCES = 200  # passes, which miss an outcome of 5% once in 30,000 times


def check_steady(module: nn.Module, first: Recording, snapshot: Snapshot, images: Callable[[int], Tensor]) -> None:
    """`first` is the pass on IMAGES images that has just run, and `images` makes any number of new ones."""
    own = {id(each): name for name, each in (*module.named_parameters(), *module.named_buffers())}
    expected = _outline(first, IMAGES, own)

    def differs(x: Tensor, pretended: int | None = None) -> bool:
        return _outline(record(module, x, pretended), len(x), own) != expected

    if snapshot.has_drawn and any(differs(images(IMAGES)) for _ in range(CHANCES)):
        raise chance_error()
    if differs(10 * images(IMAGES)):
        raise InputError(
            "module: a second pass computes something else, so it keeps a state, or the images' values steer it. "
            + REMEDY
        )

    # Beyond a few images, passes only pretend: to the numbers that the module's code names, and to very many.
    named = {count + more for count in first.counts for more in (0, 1) if IMAGES < count < MANY_IMAGES}
    for count in (IMAGES + 1, 1, *sorted(named)[:MOST_SIZES], *[MANY_IMAGES] * bool(first.counts)):
        snapshot.restore()
        # A pass that fails gives no wrong value: `squeeze()` fails on one image, and pretence is easily found out.
        with contextlib.suppress(*[ModuleFailure] * (count != IMAGES + 1)):
            if differs(images(count)) if count <= IMAGES + 1 else differs(images(IMAGES), count):
                raise InputError(
                    f"module: its forward depends on the batch size, as it computes something else for "
                    f"{counted(count, 'image', 'images')} than for {IMAGES}; use the batch size only to reshape. "
                    + REMEDY
                )


def chance_error() -> InputError:
    return InputError(
        "module: its forward draws random numbers, as stochastic depth does, so it is no fixed network; call .eval() "
        f"if that switches them off. {REMEDY}"
    )


def _outline(recording: Recording, images: int, own: dict[int, str]) -> list[Any]:
    """The calls as plain data. Reshapes are left out, since they may name the number of images."""
    numbers: dict[Call, int] = {}
    outline: list[Any] = []

    def plain(value: Any) -> Any:
        if isinstance(value, Call):
            return "call", numbers[value]
        if torch.is_tensor(value):
            return own.get(id(value)) or value.unique().tolist()
        return value

    for call in recording.calls:
        if call.operation in ("reshape", "expand") and call.arguments and call.arguments[0] in numbers:
            numbers[call] = numbers[call.arguments[0]]
            continue
        numbers[call] = len(outline)
        size = call.values / images if call.reads_images else call.values
        outline.append((call.name, map_aggregate((call.arguments, call.keywords), plain), size))
    return outline
