"""One pass of all the copies. Each trained parameter has a random tangent, so the output's tangent samples the NTK."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.forward_ad import make_dual
from torch.fx.node import map_aggregate
from torch.nn import functional

from widelimit.errors import InputError
from widelimit.frontends.pytorch.calls import Call, leaves, tensors_in
from widelimit.frontends.pytorch.tangents import signs
from widelimit.frontends.pytorch.wide.batch_norm import batch_normalised
from widelimit.frontends.pytorch.wide.laws import Streams
from widelimit.frontends.pytorch.wide.plan import REMEDY, Plan, Role, bias_of


@dataclass(frozen=True)
class Copies:
    """A tensor that differs between the copies, which lie along its first axis."""

    values: Tensor


def last_readers(calls: Sequence[Call]) -> dict[Call, Call]:
    return {each: call for call in calls for each in call.inputs}


@dataclass
class Pass:
    plan: Plan
    planned: Mapping[Call, Call]  # for each call, the one that the plan knows
    copies: int
    repeats: int  # by which the last layer multiplies the copies
    with_tangent: bool
    seed: int
    _results: dict[Call, Tensor | Copies] = field(default_factory=dict)
    _parameters: dict[int, Tensor | Copies] = field(default_factory=dict)

    def output(self, calls: Sequence[Call], images: Tensor) -> Tensor:
        """(copies, n, ...)."""
        calls = [call for call in calls if self.planned[call] in self.plan.needed]
        ends = last_readers(calls)
        for call in calls:
            try:
                self._results[call] = images if call.function is None else self._result(call)
            except (RuntimeError, NotImplementedError) as error:
                reason = str(error).partition("\n")[0]
                raise InputError(f"{call.place}: PyTorch cannot run this on many copies ({reason}). {REMEDY}") from None
            for each in set(call.inputs):
                if ends[each] is call:
                    self._results.pop(each, None)
        last = self._results[calls[-1]]
        return last.values if isinstance(last, Copies) else last[None]

    def _result(self, call: Call) -> Tensor | Copies:
        planned = self.planned[call]
        role = self.plan.roles[planned]
        if role is Role.DENSE:
            return self._dense(call, planned)
        arguments, keywords = map_aggregate((call.arguments, call.keywords), self._value)
        if role is Role.NORMALISATION:
            return _normalised(call, arguments, keywords)
        if role is Role.MEAN:
            axis = self.plan.axes[planned.inputs[0]][0]
            side_by_side = self._results[call.inputs[0]].values.movedim(0, axis).flatten(axis, axis + 1)
            return _part(call, *_with_copies_as(lambda: side_by_side, arguments, keywords))
        if call.name == "batch_norm" and keywords.get("training"):  # without the running statistics that it would move
            arguments = arguments[0], None, None
            if isinstance(arguments[0], Copies):
                gains, shifts = _own_affine(arguments[0], keywords)
                return Copies(batch_normalised(arguments[0].values, gains, shifts, keywords["eps"]))
        if call.name == "group_norm" and isinstance(arguments[0], Copies):  # for which vmap fails on some layouts
            x = arguments[0].values
            y = functional.group_norm(x.flatten(0, 1).contiguous(), arguments[1], eps=keywords["eps"]).reshape(x.shape)
            return _with_affine(call, y, keywords)
        if call.name == "instance_norm" and keywords.get("use_input_stats"):
            keywords = keywords | {"running_mean": None, "running_var": None}
        return _in_each_copy(call, arguments, keywords)

    def _dense(self, call: Call, planned: Call) -> Copies:
        repeats = self.repeats if planned in self.plan.ending else 1
        sketch = self.plan.sketches[planned]
        streams = self.plan.streams[planned]
        trained = functools.partial(self._trained, streams)
        mixed = sketch(self._results[call.arguments[0]].values, repeats, self._generator(streams.values, 0), trained)
        if (bias := self._value(bias_of(call), len(mixed))) is not None:
            mixed += _along(bias, mixed, sketch.axis)
        return Copies(mixed)

    def _value(self, argument: Any, copies: int | None = None) -> Any:
        if isinstance(argument, Call):
            return self._results[argument]
        if not isinstance(argument, nn.Parameter):
            return argument
        if id(argument) not in self._parameters:
            law = self.plan.laws.by_identity.get(id(argument))
            streams = self.plan.laws.streams[id(argument)]
            generator = self._generator(streams.values, 0)
            values = law.draw(copies or self.copies, generator) if law else argument.detach().clone()
            values = self._trained(streams, values, 1.0) if argument.requires_grad else values
            self._parameters[id(argument)] = Copies(values) if law else values
        return self._parameters[id(argument)]

    def _trained(self, streams: Streams, values: Tensor, rate: float) -> Tensor:
        """Values that change by `rate` for each unit of a trained parameter."""
        if not self.with_tangent:
            return values
        return make_dual(values, rate * signs(values.shape, self._generator(streams.tangent, 1), values))

    def _generator(self, stream: int, use: int) -> torch.Generator:
        return torch.Generator().manual_seed(hash((self.seed, stream, use)))


def _part(call: Call, arguments: Any, keywords: Any) -> Tensor:
    return tensors_in(call.function(*arguments, **keywords))[call.part]


def _with_copies_as(replacement: Callable[[], Tensor], arguments: tuple, keywords: dict) -> Any:
    return map_aggregate((arguments, keywords), lambda each: replacement() if isinstance(each, Copies) else each)


def _repeated(values: Tensor, copies: int) -> Tensor:
    return values if len(values) == copies else values.repeat_interleave(copies // len(values), dim=0)


def _along(vector: Tensor | Copies, model: Tensor, axis: int) -> Tensor:
    """To meet that axis of each copy in the `model`."""
    values = _repeated(vector.values, len(model)) if isinstance(vector, Copies) else vector[None]
    return values.reshape(len(values), *[1] * axis, -1, *[1] * (model.ndim - axis - 2))


def _in_each_copy(call: Call, arguments: tuple, keywords: dict) -> Tensor | Copies:
    differing = [each for each in leaves((arguments, keywords)) if isinstance(each, Copies)]
    copies = max((len(each.values) for each in differing), default=0)
    if call.is_in_place and not isinstance(first := arguments[0], Copies):
        own = Copies(first.expand(copies, *first.shape).clone()) if copies else first.clone()
        arguments = own, *arguments[1:]
        differing = [own, *differing] if copies else []
    if not copies:
        return _part(call, arguments, keywords)

    def in_one_copy(*values: Tensor) -> Tensor:
        waiting = iter(values)
        return _part(call, *_with_copies_as(lambda: next(waiting), arguments, keywords))

    mapped = torch.vmap(in_one_copy, randomness="different")
    values = [_repeated(each.values, copies) for each in differing]
    try:
        return Copies(mapped(*values))
    except RuntimeError:  # a few operations, such as `view`, need the order in memory that the module's own tensor had
        return Copies(mapped(*(each.contiguous() for each in values)))


def _own_affine(x: Copies, keywords: dict) -> list[Tensor]:
    """The gains and the shifts of a batch normalisation: (copies * channels,)."""
    copies, _, channels, *_ = x.values.shape
    found = []
    for name, default in (("weight", 1.0), ("bias", 0.0)):
        given = x.values.new_full((channels,), default) if keywords.get(name) is None else keywords[name]
        found.append(_repeated(given.values if isinstance(given, Copies) else given[None], copies).flatten())
    return found


def _normalised(call: Call, arguments: tuple, keywords: dict) -> Copies:
    """Over the channels of all copies."""
    x, extent = arguments[0].values, call.arguments[1]
    axes = x.ndim - 2 if call.name == "group_norm" else len(extent)
    side_by_side = x.movedim(0, -axes - 1)
    normalise = functional.rms_norm if call.name == "rms_norm" else functional.layer_norm
    y = normalise(side_by_side, side_by_side.shape[-axes - 1 :], eps=call.keywords["eps"]).movedim(-axes - 1, 0)
    return _with_affine(call, y, keywords)


def _with_affine(call: Call, y: Tensor, keywords: dict) -> Copies:
    """After the gains and the shifts of a layer or group normalisation."""

    def aligned(vector: Tensor | Copies) -> Tensor:
        if call.name == "group_norm":
            return _along(vector, y, 1)
        extent = call.arguments[1]
        values = _repeated(vector.values, len(y)) if isinstance(vector, Copies) else vector
        return values.reshape(-1, *[1] * (y.ndim - len(extent) - 1), *extent)

    if (gains := keywords.get("weight")) is not None:
        y = y * aligned(gains)
    return Copies(y if (shifts := keywords.get("bias")) is None else y + aligned(shifts))
