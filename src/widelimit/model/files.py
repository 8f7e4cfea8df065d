"""The model format: records as plain dictionaries, and those as TOML. It knows no layer by name."""

import dataclasses
import itertools
import json
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from widelimit.errors import InputError, one_of, shown, whole_number
from widelimit.model.layers.base import Layer
from widelimit.model.record import Record, built_in_types, foreign_name_advice, from_fields
from widelimit.support.disk import PathLike, local_path, replacing
from widelimit.support.memory import byte_size

FORMAT = 1
MAX_FILE_BYTES = 32_000_000
MAX_LAYERS = 10_000
MAX_NESTING = 32
MAX_KEY_PARTS = 4 * MAX_NESTING  # tomllib takes quadratic time in the parts of a dotted key


def check_extent(path: str, count: int) -> None:
    """Refuse the `count`-th layer, at `path`, if it is one too many or too deep."""
    if count > MAX_LAYERS:
        raise InputError(f"{path}: a network may have at most {MAX_LAYERS:,} layers")
    if path.count(".") > MAX_NESTING:
        raise InputError(f"{path[:40]}...: branches may nest at most {MAX_NESTING} deep")


def _refuse_code(record: Record) -> Any:
    name = getattr(record, "name", type(record).__name__)
    raise InputError(f"{name!r} is Python code of your own, and files never hold code; build this network in Python")


def to_dict(layers: Sequence[Record], describe_code: Callable[[Record], Any] = _refuse_code) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, Record) and value.holds_code:
            return describe_code(value)
        if isinstance(value, Record):
            return {"type": value.type} | {name: plain(field) for name, field in value.stated_fields().items()}
        return [plain(entry) for entry in value] if isinstance(value, tuple) else value

    return {"format": FORMAT, "layers": plain(layers)}


def from_dict(description: Mapping[str, Any]) -> tuple[list[Layer], Any]:
    """The layers, and the input shape if there is one."""
    fields = _fields("the model", description, ("format", "input_shape", "layers"))
    if (version := whole_number("format", fields.get("format", FORMAT))) != FORMAT:
        raise InputError(f"format: this widelimit reads format {FORMAT}, got {shown(version)}; upgrade it")
    if "layers" not in fields:
        raise InputError("the model has no layers; start each with a [[layers]] line")
    return _layers("layers", fields["layers"], itertools.count(1)), fields.get("input_shape")


def _layers(place: str, tables: Any, counter: Iterator[int]) -> list[Any]:
    if not isinstance(tables, list | tuple):
        raise InputError(f"{place}: expected a list of layers ([[layers]], in double brackets), got {shown(tables)}")
    layers = []
    for index, table in enumerate(tables):
        check_extent(f"{place}[{index}]", next(counter))
        layers.append(_record(f"{place}[{index}]", table, Layer, counter))
    return layers


def _branches(place: str, lists: Any, counter: Iterator[int]) -> list[list[Any]]:
    if not isinstance(lists, list | tuple) or not all(isinstance(each, list | tuple) for each in lists):
        example = '[[{ type = "conv", size = 3 }], []]'
        raise InputError(f"{place}: expected a list of lists of layers, as in {example}, got {shown(lists)}")
    return [_layers(f"{place}[{index}]", tables, counter) for index, tables in enumerate(lists)]


def _record(place: str, table: Any, base: type[Record], counter: Iterator[int]) -> Record:
    by_type = built_in_types(base)
    if isinstance(table, str):
        table = {"type": table}
    types = [table[key] for key in table if str(key).casefold() == "type"] if isinstance(table, Mapping) else []
    if not types:
        raise InputError(f"{place}: expected a table with a 'type' ({', '.join(by_type)}), got {shown(table)}")
    cls = by_type[one_of(f"{place}.type", types[0], by_type)]
    fields = _fields(place, table, ["type", *(field.name for field in dataclasses.fields(cls))])
    del fields["type"]
    for field in dataclasses.fields(cls):
        if field.default is dataclasses.MISSING and field.name not in fields:
            raise InputError(f"{place}: {cls.type} needs the field {field.name!r}")
    for name, inner_base in cls.nested.items():
        if name == cls.variadic:
            fields[name] = _branches(f"{place}.{name}", fields[name], counter)
        elif name in fields and inner_base is Layer:
            fields[name] = _layers(f"{place}.{name}", fields[name], counter)
        elif name in fields:
            fields[name] = _record(f"{place}.{name}", fields[name], inner_base, counter)
    try:
        return from_fields(cls, fields)
    except InputError as error:
        raise InputError(f"{place}.{error}") from None


def _fields(place: str, table: Any, names: Sequence[str]) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise InputError(f"{place}: expected a table, got {shown(table)}")
    for key in table:
        if advice := foreign_name_advice(str(key), names):
            raise InputError(f"{place}.{key}: {advice}")
    fields = {one_of(f"{place}, field", key, names): value for key, value in table.items()}
    if len(fields) < len(table):
        raise InputError(f"{place}: a field is given twice, in two spellings, among {shown(list(table))}")
    return fields


def read_toml(path: PathLike) -> dict[str, Any]:
    with local_path(path).open("rb") as file:
        raw = file.read(MAX_FILE_BYTES + 1)
    if len(raw) > MAX_FILE_BYTES:
        raise InputError(f"a model file may hold at most {byte_size(MAX_FILE_BYTES)}")
    # Only comments can hold other than ASCII, so a legacy encoding does no harm.
    text = raw.decode(json.detect_encoding(raw), errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    for number, line in enumerate(text.split("\n"), 1):
        key = line.partition("#")[0].partition("=")[0]
        if key.count(".") > MAX_KEY_PARTS and "," not in key:
            raise InputError(f"line {number}: tables may nest at most {MAX_NESTING} deep")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError(f"tables and lists may nest at most {MAX_NESTING} deep") from None
    except ValueError as error:
        raise InputError(f"not valid TOML: {error}{_offending_line(text, str(error))}") from None


def _offending_line(text: str, message: str) -> str:
    if not (place := re.search(r"at line (\d+)", message)):
        return ""
    line = text.split("\n")[int(place[1]) - 1].strip()
    if re.search(r"=\s*[A-Za-z\u2018-\u201d]", line):
        return f", in {shown(line)}; words need straight quotes"
    return f", in {shown(line)}"


def write_toml(path: PathLike, description: dict[str, Any]) -> None:
    import tomli_w

    text = tomli_w.dumps(description).encode()
    if len(text) > MAX_FILE_BYTES:
        raise InputError(f"{path}: the model would take {byte_size(len(text))}, too much to load; use a correlation")
    with replacing(path) as file:
        file.write(text)
