"""Parquet files: a column of encoded pictures as Hugging Face publishes them, lists of pixels, or a column for each."""

import io
import json
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from widelimit.data.columns import label_vector
from widelimit.data.contents import Annotation, Contents, Request, check_extent, naming
from widelimit.data.features import holds_features, read_features, text_column
from widelimit.data.kinds import PICTURE_SIGNATURE, kind_of
from widelimit.data.named_arrays import IMAGE_KEYS
from widelimit.data.pictures.stack import PictureStack
from widelimit.data.sheets import LABEL_NAMES, Sheet, in_numbered_order, pixel_columns, roles_in, trained_columns
from widelimit.errors import InputError, optional_package, shown
from widelimit.support.memory import require_memory

FEWEST_PIXELS = 4


def _open(path: Path) -> Any:
    parquet = optional_package("pyarrow.parquet", "data", "a Parquet file")
    return parquet.ParquetFile(path, page_checksum_verification=True)


def row_count(shard: Path) -> int:
    with naming(shard.name):
        kind_of(shard)  # a clone may hold only pointers
        return _open(shard).metadata.num_rows


def read_table(paths: Sequence[Path]) -> Any:
    """The shards as one `pyarrow.Table`."""
    arrow = optional_package("pyarrow", "data", "a Parquet file")
    files = list(map(_open, paths))
    groups = [file.metadata.row_group(index) for file in files for index in range(file.num_row_groups)]
    check_extent((sum(group.num_rows for group in groups), files[0].metadata.num_columns), 8)
    require_memory(2 * sum(group.total_byte_size for group in groups), "loading it", "name one shard, or split it")
    table = arrow.concat_tables([file.read(use_threads=False) for file in files], promote_options="permissive")
    table.validate(full=True)
    return table


def as_sheet(table: Any) -> Sheet:
    def column(index: int) -> list[str]:
        return ["" if cell is None else str(cell) for cell in _cells(table, index)]

    return Sheet(table.column_names, range(1, len(table) + 1), column)


def read_shards(paths: list[Path], request: Request) -> Contents:
    """They must be one whole set."""
    if len({(path.parent, re.sub(r"\d+(?=-of-)|(?<=-of-).*|\d+", "", path.name)) for path in paths}) > 1:
        raise InputError(f"it holds several sets of Parquet files ({shown([*map(str, paths)])}); name one")
    numbered = [(int(found[1]), int(found[2])) for path in paths if (found := re.search(r"(\d+)-of-(\d+)", path.name))]
    if numbered and not all(total == len({*numbered}) == len(paths) for _, total in numbered):
        raise InputError(
            f"it has the shards {shown([number for number, _ in numbered])} of {numbered[0][1]}; download what is "
            "missing, or name one shard"
        )
    return read_parquet(paths, request)


def read_parquet(paths: Sequence[Path], request: Request) -> Contents:
    table = read_table(paths)
    sheet = as_sheet(table)
    roles = roles_in(sheet, request, (*LABEL_NAMES, "fine_label"))
    column = _column_of_images(table, sheet, roles.rest)
    plain = [i for i in roles.rest if not sheet.ids([i])]
    if column is None and holds_features(sheet, plain, request):
        contents = read_features(sheet, roles, request, partial(_features, table, sheet), [])
    else:
        contents, used = _pixels(table, sheet, plain, request) if column is None else _images(table, column, request)
        contents.notes += sheet.left_out(sorted({*roles.rest} - {*used}))
        roles.apply(sheet, contents, request)
    if roles.labels:
        origin = f"column {', '.join(repr(table.column_names[index]) for index in roles.labels)}"
        contents.labels = Annotation(origin, lambda rows: _labels(table, roles.labels, rows, request))
    return contents


def _column_of_images(table: Any, sheet: Sheet, columns: list[int]) -> int | None:
    names = table.column_names
    numbers = [i for i in columns if _is_number(table[i].type) and not sheet.ids([i])]
    encoded = [i for i in columns if re.search(r"binary(_view)?$|^struct<.*\bbytes: ", str(table[i].type))]
    pictures = [i for i in encoded if len(table) and PICTURE_SIGNATURE.match(_encoded(table[i], 0))]
    lists = [i for i in columns if _list_shape(table[i])[0]]
    named = sheet.headed(("image", "img", "pixels"), [i for i in columns if i in encoded or table[i].type.num_fields])
    found = named or pictures or sheet.headed(IMAGE_KEYS, lists)
    if not found and len(numbers) < FEWEST_PIXELS:
        found = [i for i in lists if np.prod(_list_shape(table[i])[1]) > len(numbers)]
    if len(found) > 1:
        raise InputError(f"columns {shown([names[i] for i in found])} could each be the images; name one of them image")
    if not found and (longer := [names[i] for i in lists if np.prod(_list_shape(table[i])[1]) > 4 * len(numbers)]):
        raise InputError(f"its numbers or its lists {longer[0]!r} could be the images; name those image, or drop them")
    return found[0] if found else None


def _images(table: Any, index: int, request: Request) -> tuple[Contents, list[int]]:
    """The contents, and the columns that they were made from."""
    column = table[index]
    contents = Contents(_nested(column)) if hasattr(column.type, "value_type") else _pictures(column, request)
    contents.notes.append(f"images from column {table.column_names[index]!r}")
    return contents, [index]


def _pixels(table: Any, sheet: Sheet, columns: list[int], request: Request) -> tuple[Contents, list[int]]:
    """As `_images`, from a column for each pixel."""
    names = table.column_names
    numbers = [i for i in columns if _is_number(table[i].type)]
    if len(numbers) < 2:
        raise InputError(f"none of its columns {shown(names)} holds pictures, or pixels of one number in every row")
    notes: list[str] = []
    pixels = trained_columns(sheet, numbers, request, notes)
    pixels = pixels or in_numbered_order(names, pixel_columns(names, numbers, request.shape), notes)
    values = np.column_stack([_numbers(table[i]) for i in pixels])
    return Contents(values, notes=notes, headings=[names[i] for i in pixels]), pixels


def _features(table: Any, sheet: Sheet, columns: list[int]) -> Any:
    """Lists, bytes and times are no features, so their columns come empty."""
    import pandas as pd
    from pyarrow import types

    def values(index: int) -> Any:
        column = table[index]
        if types.is_boolean(column.type):
            return pd.Series(column.to_pylist(), dtype="boolean" if column.null_count else bool)
        if not _is_number(column.type):
            is_text = types.is_dictionary(column.type) or re.fullmatch(r"(large_)?string(_view)?", str(column.type))
            return text_column(sheet.column(index)) if is_text else np.nan
        if np.isinf(numbers := _numbers(column)).any():
            row = np.isinf(numbers).argmax() + 1
            raise InputError(f"row {row}, {sheet.described([index])}: it is infinite; mend it, or leave the cell empty")
        return numbers

    return pd.DataFrame({index: values(index) for index in columns}, index=range(len(table)))


def _is_number(kind: Any) -> bool:
    from pyarrow import types

    return any(test(kind) for test in (types.is_integer, types.is_floating, types.is_boolean, types.is_decimal))


def _numbers(values: Any) -> np.ndarray:
    array = values.to_numpy(zero_copy_only=False)
    return array.astype(float) if array.dtype == object else array  # decimals, or truths of which one is missing


def _encoded(column: Any, row: int) -> bytes:
    cell = column[row].as_py()
    data = cell.get("bytes") if isinstance(cell, dict) else cell
    return data if isinstance(data, bytes) else b""


def _pictures(column: Any, request: Request) -> Contents:
    def encoded(row: int) -> io.BytesIO:
        if not (data := _encoded(column, row)):
            raise InputError("it holds no picture, or only a file's name; load the folder of the pictures instead")
        return io.BytesIO(data)

    stack = PictureStack([f"row {row}" for row in range(len(column))], encoded, request.size)
    contents = Contents(stack, layout="first")
    fields = [column.type.field(i).name for i in range(column.type.num_fields)]
    if "path" in fields and any(paths := column.flatten()[fields.index("path")].to_pylist()):
        contents.ids["file"] = lambda: [path or f"row {row}" for row, path in enumerate(paths)]
    return contents


def _list_shape(values: Any) -> tuple[bool, list[int]]:
    """Whether these are lists of numbers with one length at each depth, and those lengths."""
    from pyarrow import compute

    shape = []
    while hasattr(values.type, "value_field"):
        lengths = compute.unique(compute.list_value_length(values)).to_pylist()
        if len(lengths) != 1 or None in lengths:
            return False, lengths
        shape += lengths
        values = compute.list_flatten(values)
    return bool(shape) and _is_number(values.type), shape


def _nested(column: Any) -> np.ndarray:
    from pyarrow import compute

    is_regular, shape = _list_shape(column)
    if not is_regular:
        raise InputError(f"its lists have the lengths {shown(shape)}; give all one size, and only numbers")
    return _numbers(compute.list_flatten(column, recursive=True)).reshape(len(column), *shape)


def _cells(table: Any, index: int) -> list[Any]:
    """Hugging Face writes -1 where a row has no class. Without its description, its pictures show whose file it is."""
    cells = table[index].to_pylist()
    described = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features")
    if described:
        feature = described.get(table.column_names[index])
        are_classes = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    else:
        has_pictures = any(str(kind).startswith("struct<bytes") for kind in table.schema.types)
        is_whole = str(table[index].type).startswith("int") and None not in cells
        are_classes = has_pictures and is_whole and min(cells) == -1 and {*cells} != {-1, 1}
    return [None if cell == -1 else cell for cell in cells] if are_classes else cells


def _labels(table: Any, columns: list[int], rows: np.ndarray, request: Request) -> np.ndarray:
    """Masked where a row has none."""
    if len(columns) > 1:
        return as_sheet(table).only(rows).labels(columns, request)
    cells = [None if cell != cell else cell for cell in _cells(table, columns[0])]  # NaN is missing too
    filler = next((cell for cell in cells if cell is not None), 0)
    labels = np.array([filler if cells[row] is None else cells[row] for row in rows])
    labels = label_vector(labels.astype(float) if labels.dtype == object else labels, None)
    return np.ma.array(labels, mask=[cells[row] is None for row in rows])
