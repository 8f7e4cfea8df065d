"""One pass of a module on real tensors, written down as the calls to PyTorch that its output comes from.

Sizes are plain numbers, so any Python may work on them. What the output does not come from, such as the work of a hook
that only records, is left out.
"""

import contextlib
import inspect
import itertools
import numbers
import traceback
import types
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx.node import map_aggregate
from torch.overrides import TorchFunctionMode

from widelimit.errors import InputError, shown
from widelimit.frontends.pytorch.calls import Call, leading_to_the_last, leaves, tensors_in
from widelimit.frontends.pytorch.probe import logits_of, seed_torch

REMEDY = (
    "Where there is no exact kernel, limit_kernel samples the limit; sampled_kernel takes any module, at its own width"
)
SIZES = ("size", "shape", "len", "numel", "nelement")
READS = (  # that take a tensor's values into Python
    *("item", "tolist", "numpy", "array", "dlpack", "bool", "int", "float", "index"),
    *("contains", "equal", "allclose", "is_nonzero"),
)
IN_PLACE = {"iadd": "add", "isub": "sub", "imul": "mul", "idiv": "div", "itruediv": "div", "ipow": "pow"}
OVERWRITTEN = "overwritten"  # in the place of a tensor that was changed through another
READS_OVERWRITTEN = "it reads a tensor that was changed in place, through a view or by indexing"


@dataclass(frozen=True)
class Recording:
    calls: list[Call]  # from the images to the output
    output: Tensor
    counts: set[int]  # the whole numbers that are named by code which asked for a size


class ModuleFailure(Exception):
    """The module itself raised, in the call `name` if that is not empty."""

    def __init__(self, place: str, name: str, error: Exception) -> None:
        super().__init__(place, name, error)
        self.place, self.name, self.error = place, name, error


def record(module: nn.Module, x: Tensor, pretended: int | None = None, remedy: str = REMEDY) -> Recording:
    """With `pretended`, the module is told that there are so many images, at the cost of those in `x`."""
    for name, each in module.named_parameters():
        if each.is_complex():
            raise InputError(f"module.{name}: it is complex, and the limit has a rule only for real weights. {remedy}")
    x = x.clone()
    recorder = _Recorder(module, x, pretended)
    with _watched(module, recorder), recorder:
        output = logits_of(recorder.entering(module, "module", module, is_forward=True)(x))
    if recorder.refusal:
        raise InputError(f"{recorder.refusal}. {remedy}")
    last = recorder.source(output)
    if not isinstance(last, Call) or not last.reads_images:
        raise InputError(f"module: expected one tensor that depends on the input, got {shown(output)}")
    return Recording(leading_to_the_last(recorder.calls[: recorder.calls.index(last) + 1]), output, recorder.counts)


def run(name: str, function: Callable, arguments: Any, keywords: dict[str, Any]) -> Any:
    """Dropout takes the same masks in every pass, and leaves the generator alone."""
    if "dropout" not in name and "attention" not in name:
        return function(*arguments, **keywords)
    with torch.random.fork_rng():
        seed_torch(0)
        return function(*arguments, **keywords)


class _Recorder(TorchFunctionMode):
    def __init__(self, module: nn.Module, x: Tensor, pretended: int | None) -> None:
        super().__init__()
        self.calls = [Call("images", "module", shape=tuple(x.shape))]
        self.counts: set[int] = set()
        self.refusal = ""
        self._own = {id(each) for each in itertools.chain(module.parameters(), module.buffers())}
        self._made = {id(x): (weakref.ref(x), self.calls[0], _version(x))}  # by identity
        self._images = len(x)
        self._pretended = pretended
        self._within: list[tuple[str, nn.Module, bool]] = []  # a path, its module, and whether its forward is running
        self._failed = ""

    def entering(self, function: Callable, path: str, part: nn.Module, is_forward: bool) -> Callable:
        def entered(*arguments: Any, **keywords: Any) -> Any:
            self._within.append((path, part, is_forward))
            try:
                return function(*arguments, **keywords)
            except Exception as error:
                if len(self._within) > 1:  # the module may yet catch it
                    vars(error).setdefault("widelimit_place", self._place(self._failed))
                    raise
                raise ModuleFailure(vars(error).get("widelimit_place", self._place("")), self._failed, error) from error
            finally:
                self._within.pop()

        return entered

    def __torch_function__(self, function: Any, _: Any, arguments: tuple = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        name = _name(function)
        if name == "multi_head_attention_forward":
            with self:
                return _opened(function)(*arguments, **keywords)
        recorded = map_aggregate((_without_templates(name, arguments), keywords), self.source)
        reads_images = any(isinstance(each, Call) and each.reads_images for each in leaves(recorded))
        if reads_images and name in SIZES:
            self.counts |= _named_counts()
        if reads_images and self._pretended:
            arguments = self._pretending(name, arguments)
        self._failed = name if reads_images else ""
        result = run(name, function, arguments, keywords)
        self._failed = ""

        results = tensors_in(result)
        if reads_images and name in READS and not results and self._within[-1][2]:
            self.refusal = self.refusal or (
                f"{self._place('')}: its control flow depends on a tensor's values, or may, as it reads them with "
                f"{name}; to record them, use a forward hook"
            )
        if function is torch.autograd.grad and self._within[-1][2]:
            self.refusal = self.refusal or f"{self._place('')}: its forward takes a gradient, which has no rule here"
        if any(isinstance(each, Call) or id(each) in self._own for each in leaves(recorded)):
            for part, each in enumerate(results):
                if not self._is_unchanged(each):
                    place, is_in_place = self._place(name), bool(arguments) and each is arguments[0]
                    call = Call(
                        name,
                        place,
                        function,
                        recorded[0],
                        recorded[1],
                        tuple(each.shape),
                        reads_images,
                        part,
                        is_in_place,
                    )
                    self.calls.append(call)
                    self._made[id(each)] = weakref.ref(each), call, _version(each)
        return result

    def source(self, value: Any) -> Any:
        """The call that made a tensor, or else a parameter, a buffer or a constant."""
        if not torch.is_tensor(value):
            return value.item() if isinstance(value, np.generic) else value
        if id(value) in self._own:
            return value
        # Autograd makes aliases unseen, as for a backward hook.
        alive = ((each[0](), each) for each in reversed(self._made.values()))
        aliases = (each for tensor, each in alive if tensor is not None and _memory(tensor) == _memory(value))
        if (made := self._making_of(value) or next(aliases, None)) is None:
            return value if value.requires_grad else value.clone()
        _, call, version = made
        if version != _version(value):
            call = Call(OVERWRITTEN, self._place(""), shape=call.shape, reads_images=call.reads_images)
            self.calls.append(call)
        return call

    def _making_of(self, tensor: Tensor) -> tuple[Any, Call, int | None] | None:
        """A tensor that has gone may have left its identity to this one."""
        made = self._made.get(id(tensor))
        return made if made and made[0]() is tensor else None

    def _is_unchanged(self, tensor: Tensor) -> bool:
        """Whether a call gave its argument back, as `contiguous` may."""
        made = self._making_of(tensor)
        return made is not None and made[2] is not None and made[2] == _version(tensor)

    def _pretending(self, name: str, arguments: tuple) -> tuple:
        if not arguments or not torch.is_tensor(x := arguments[0]) or x.shape[:1] != (self._images,):
            return arguments
        if name in SIZES:
            return torch.empty(self._pretended, *x.shape[1:], device="meta"), *arguments[1:]
        if name in ("view", "reshape") and (shape := leaves(arguments[1:]))[:1] == [self._pretended]:
            return x, (self._images, *shape[1:])
        return arguments

    def _place(self, name: str) -> str:
        path, part, _ = self._within[-1] if self._within else ("module", None, False)
        place = path if part is None else f"{path} ({type(part).__name__})"
        return f"{place}, {name}" if name and not type(part).__module__.startswith("torch.nn.") else place


@contextlib.contextmanager
def _watched(module: nn.Module, recorder: _Recorder) -> Iterator[None]:
    """A module's `_call_impl` runs its hooks around its `forward`."""
    with contextlib.ExitStack() as undo:
        for (path, part), method in itertools.product(module.named_modules(prefix="module"), ("_call_impl", "forward")):
            if method in vars(part):
                undo.callback(vars(part).update, {method: vars(part)[method]})
            else:
                undo.callback(vars(part).pop, method)
            vars(part)[method] = recorder.entering(getattr(part, method), path, part, method == "forward")
        yield


def _opened(function: Any) -> Callable:
    """A function that PyTorch writes in Python, made to run its own code in the place of handing itself to a mode."""
    scope = function.__globals__ | {"has_torch_function": lambda _: False}
    return types.FunctionType(function.__code__, scope, argdefs=function.__defaults__)


def _name(function: Any) -> str:
    """Of a function, a method or an attribute, whether or not it works in place."""
    name = getattr(function, "__name__", "")
    name = (getattr(function.__self__, "__name__", name) if name == "__get__" else name).strip("_")
    return IN_PLACE.get(name, name)


def _without_templates(name: str, arguments: tuple) -> tuple:
    """With zeros for the tensors that give only their type or shape, so that nothing comes from them."""
    if (
        name in ("to", "type_as", "view_as", "reshape_as", "expand_as")
        and len(arguments) == 2
        and torch.is_tensor(arguments[1])
    ):
        return arguments[0], torch.zeros_like(arguments[1])
    if arguments and (name.startswith("new_") or name.endswith("_like")):
        return torch.zeros_like(arguments[0]), *arguments[1:]
    return arguments


def _version(tensor: Tensor) -> int | None:
    return None if tensor.is_inference() else tensor._version  # noqa: SLF001, as nothing public counts changes in place


def _memory(tensor: Tensor) -> Any:
    is_dense = tensor.layout == torch.strided and tensor.numel()
    return (tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.requires_grad) if is_dense else id(tensor)


def _named_counts() -> set[int]:
    """Those in the module's running code, with any of which it might compare the number of images."""
    named: list[Any] = []
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code is record.__code__:
            break
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("torch", "widelimit"):
            local = list(frame.f_locals.values())
            scopes = [frame.f_globals, *(getattr(each, "__dict__", {}) for each in local)]
            named += [*frame.f_code.co_consts, *local]
            named += [scope[name] for scope in scopes for name in frame.f_code.co_names if name in scope]
    flat = [entry for each in named for entry in (each if isinstance(each, tuple | frozenset) else [each])]
    return {int(each) for each in flat if isinstance(each, numbers.Integral)}
