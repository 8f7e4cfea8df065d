"""The base of the immutable records that make up a description: layers, activations and correlations."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar, dataclass_transform

from widelimit.errors import InputError, unknown_choice

Class = TypeVar("Class", bound=type)

BUILT_IN: dict[str, Any] = {}  # the classes that a model file may name, by their `type`

# What other libraries call our fields.
SQUARE_ROOTS = {"w_std": "weight_var", "b_std": "bias_var"}
SYNONYMS = {
    "kernel_size": "size",
    "filter_shape": "size",
    "window_shape": "size",
    "negative_slope": "slope",
    "alpha": "slope",
    "normalize_edges": "normalise_edges",
}
WIDTHS = ("width", "in_channels", "out_channels", "in_features", "out_features", "out_chan", "out_dim", "features")
NO_WIDTH = "a layer has no width, and its options are keywords, as in Conv(3, stride=2) and Dense(weight_var=2.0)"


class SignatureError(InputError, TypeError):
    """A record was given an argument that it does not have, or lacks one."""


def foreign_name_advice(name: str, fields: Sequence[str]) -> str | None:
    """What to write in the place of another library's name for one of the fields."""
    name = name.casefold()
    if SQUARE_ROOTS.get(name) in fields:
        return f"this is neural-tangents' name; give its square as {SQUARE_ROOTS[name]}"
    if SYNONYMS.get(name) in fields:
        return f"widelimit calls this {SYNONYMS[name]}"
    if name in WIDTHS and "weight_var" in fields:
        return "a layer has no width; remove it"
    return None


def _explaining_mistakes(init: Callable[..., None]) -> Callable[..., None]:
    parameters = list(inspect.signature(init).parameters.values())[1:]
    names = [each.name for each in parameters]
    takes_any_number = any(each.kind is each.VAR_POSITIONAL for each in parameters)
    required = [each.name for each in parameters if each.default is each.empty and not takes_any_number]
    positional = [each.name for each in parameters if each.kind is not each.KEYWORD_ONLY]

    @functools.wraps(init)
    def checked_init(self: Any, *arguments: Any, **keywords: Any) -> None:
        place = type(self).__name__
        if len(arguments) > len(positional) and not takes_any_number:
            advice = f"by position it takes {', '.join(positional) or 'nothing'}"
            if "weight_var" in names:
                advice = NO_WIDTH
            elif by_name := names[len(positional) :]:
                advice += f"; give {' and '.join(by_name[:2])} by name"
                advice += f", as also {' and '.join(by_name[2:])}" if by_name[2:] else ""
            raise SignatureError(f"{place}({', '.join(map(repr, arguments))}): {advice}")
        for name in keywords:
            if name not in names:
                advice = foreign_name_advice(name, names) or unknown_choice(name, names)
                raise SignatureError(f"{place}({name}=...): {advice}")
        if missing := [name for name in required if name not in (*positional[: len(arguments)], *keywords)]:
            raise SignatureError(f"{place}: it needs its {' and '.join(missing)}")
        init(self, *arguments, **keywords)

    return checked_init


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def record(cls: Class) -> Class:
    """A frozen dataclass that answers a wrong keyword with the right one. A class that declares fields needs it."""
    frozen: Any = dataclasses.dataclass(frozen=True, repr=False, eq=False)(cls)
    frozen.__init__ = _explaining_mistakes(frozen.__init__)
    return frozen


def built_in(cls: Class) -> Class:
    """Lets model files name the class by its `type`."""
    BUILT_IN[vars(cls)["type"]] = cls
    # A frozen dataclass leaves its subclasses open to new attributes, so one without fields is frozen here.
    return cls if "__dataclass_fields__" in vars(cls) else record(cls)


def built_in_types(base: type) -> dict[str, Any]:
    """The built-in subclasses of `base`, by their `type`."""
    return {name: cls for name, cls in BUILT_IN.items() if issubclass(cls, base)}


def from_fields(cls: Any, fields: Mapping[str, Any]) -> Any:
    keywords = dict(fields)
    return cls(*keywords.pop(cls.variadic, ()), **keywords)


def is_built_in(value: object) -> bool:
    """By exact type, since a subclass may compute anything."""
    return type(value) in BUILT_IN.values()


@record
class Record:
    """Its fields are its arguments, its repr and its table in a model file."""

    type: ClassVar[str] = ""  # its name in model files
    nested: ClassVar[Mapping[str, Any]] = {}  # the fields that hold records, each with their base class
    variadic: ClassVar[str] = ""  # a nested field that collects the positional arguments, each a list of layers
    continuous: ClassVar[tuple[str, ...]] = ()  # the fields in whose place `params` may put a tensor

    def _normalise(self, **values: Any) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _default(self, field: dataclasses.Field) -> Any:
        return field.default

    def stated_fields(self) -> dict[str, Any]:
        """The fields that differ from their defaults, positional ones first."""
        fields = sorted(dataclasses.fields(self), key=lambda field: bool(field.kw_only))
        values = ((field, getattr(self, field.name)) for field in fields)
        return {field.name: value for field, value in values if value != self._default(field)}

    @property
    def holds_code(self) -> bool:
        """Whether `type` and the fields leave something out, as they do for a subclass that overrides a method."""
        parent = BUILT_IN.get(self.type)
        if parent is None:
            return not self.type
        if type(self) is parent:
            return False
        names = [name for name in dir(parent) if name == "__call__" or not name.startswith("_")]
        find = inspect.getattr_static
        return any(
            name in self._beyond_fields() or find(type(self), name, None) is not find(parent, name) for name in names
        )

    def code_fingerprint(self) -> Any:
        """What stands for a record that holds code in a store's description of the model, as plain data."""
        return [type(self).__qualname__, repr(self)]

    def _beyond_fields(self) -> set[str]:
        """The attributes that a subclass's own `__init__` has set."""
        return vars(self).keys() - {field.name for field in dataclasses.fields(self)}

    def _values(self) -> tuple:
        return tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Record) or type(other) is not type(self):
            return NotImplemented
        if self._beyond_fields() or other._beyond_fields():  # which may be anything
            return self is other
        return self._values() == other._values()

    def __hash__(self) -> int:
        return hash(self._values())

    def __repr__(self) -> str:
        is_keyword = {field.name: field.kw_only for field in dataclasses.fields(self)}
        arguments = []
        for name, value in self.stated_fields().items():
            if name == self.variadic:
                arguments += [repr(list(each)) for each in value]
            else:
                arguments.append(f"{name}={value!r}" if is_keyword[name] else repr(value))
        return f"{type(self).__name__}({', '.join(arguments)})"
