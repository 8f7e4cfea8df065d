"""The base of the immutable records that make up a description."""

import dataclasses
from typing import Any, ClassVar


@dataclasses.dataclass(frozen=True, repr=False)
class Record:
    """A layer or a correlation. `type` is its name in model files."""

    type: ClassVar[str]

    def _normalise(self, **values: Any) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def stated_fields(self) -> dict[str, Any]:
        """The fields that differ from their defaults, positional ones first."""
        fields = sorted(dataclasses.fields(self), key=lambda field: bool(field.kw_only))
        values = ((field, getattr(self, field.name)) for field in fields)
        return {field.name: value for field, value in values if value != self._default(field)}

    def _default(self, field: dataclasses.Field) -> Any:
        return field.default

    def __repr__(self) -> str:
        keyword = {field.name: field.kw_only for field in dataclasses.fields(self)}
        arguments = (
            f"{name}={value!r}" if keyword[name] else repr(value) for name, value in self.stated_fields().items()
        )
        return f"{type(self).__name__}({', '.join(arguments)})"


class Layer(Record):
    """Anything that a `Network` can hold."""
