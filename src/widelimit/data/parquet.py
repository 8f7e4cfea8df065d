"""Parquet files, as Hugging Face publishes image sets: a column of encoded pictures, and one of labels."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from widelimit.data.columns import (
    INDEX_NAMES,
    LABEL_NAMES,
    from_one_hot,
    label_vector,
    named_columns,
    pixel_columns,
    warn_of_splits,
)
from widelimit.data.contents import Contents, Request, check_extent
from widelimit.data.pictures.stack import PictureStack
from widelimit.errors import InputError, shown
from widelimit.runtime import optional_package, require_memory

PARQUET_LABEL_NAMES = (*LABEL_NAMES, "fine_label")


def read_table(paths: Sequence[Path]) -> Any:
    """The shards as one `pyarrow.Table`."""
    arrow = optional_package("pyarrow", "data", "a Parquet file")
    parquet = optional_package("pyarrow.parquet", "data", "a Parquet file")
    files = [parquet.ParquetFile(path, page_checksum_verification=True) for path in paths]
    groups = [file.metadata.row_group(index) for file in files for index in range(file.num_row_groups)]
    check_extent((sum(group.num_rows for group in groups), files[0].metadata.num_columns), 8)
    require_memory(2 * sum(group.total_byte_size for group in groups), "loading it", "name one shard, or split it")
    table = arrow.concat_tables(file.read(use_threads=False) for file in files)
    table.validate(full=True)
    return table


def read_parquet(paths: Sequence[Path], request: Request) -> Contents:
    table = read_table(paths)
    names = [name.casefold() for name in table.column_names]
    if request.label_column is None:
        labels = [index for index, name in enumerate(names) if name in PARQUET_LABEL_NAMES]
    else:
        labels = named_columns(names, request.label_column)
    others = [index for index in range(len(names)) if index not in labels]
    warn_of_splits(names, others)
    contents = _images(table, others, request)
    if labels:
        contents.read_labels = lambda: _labels(table, labels)
        contents.label_origin = f"column {', '.join(repr(table.column_names[index]) for index in labels)}"
    return contents


def _images(table: Any, columns: list[int], request: Request) -> Contents:
    from pyarrow import types

    def having(*tests: Any) -> list[int]:
        return [index for index in columns if any(test(table.field(index).type) for test in tests)]

    def holds_bytes(kind: Any) -> bool:
        return types.is_struct(kind) and "bytes" in [field.name for field in kind]

    pictures = having(holds_bytes, types.is_binary, types.is_large_binary)
    lists = having(types.is_list, types.is_large_list, types.is_fixed_size_list)
    numbers = [i for i in having(types.is_integer, types.is_floating) if not _is_index(table.column_names[i])]
    if found := pictures or lists:
        named = [index for index in found if table.column_names[index].casefold() in ("image", "img", "pixels")]
        if len(found) > 1 and len(named) != 1:
            choices = shown([table.column_names[index] for index in found])
            raise InputError(f"columns {choices} could each be the images; name one of them image")
        column = (named or found)[0]
        contents = _pictures(table[column], request) if pictures else Contents(_nested(table[column]))
        contents.notes.append(f"images from column {table.column_names[column]!r}")
        return contents
    if len(numbers) < 2:
        raise InputError(f"none of its columns {shown(table.column_names)} holds pictures or pixels")
    pixels = pixel_columns(table.column_names, numbers, request.shape)
    notes = [f"column {table.column_names[index]!r} left out" for index in numbers if index not in pixels]
    values = np.column_stack([table[index].to_numpy() for index in pixels])
    headings = [table.column_names[index].casefold() for index in pixels]
    return Contents(values, notes=notes, is_table=True, headings=headings)


def _is_index(name: str) -> bool:
    return name.casefold() in INDEX_NAMES or name.startswith("__index_level_")  # the second is pandas's


def _pictures(column: Any, request: Request) -> Contents:
    def encoded(row: int) -> io.BytesIO:
        cell = column[row].as_py()
        if not (data := cell["bytes"] if isinstance(cell, dict) else cell):
            raise InputError("it holds no picture, or only a file's name; load the folder of the pictures instead")
        return io.BytesIO(data)

    return Contents(PictureStack([f"row {row}" for row in range(len(column))], encoded, request.size), layout="first")


def _nested(column: Any) -> np.ndarray:
    """Lists, or lists of lists, of one length at each depth."""
    from pyarrow import compute

    values = column.combine_chunks()
    shape = [len(values)]
    while hasattr(values.type, "value_type"):
        lengths = compute.unique(compute.list_value_length(values)).to_pylist()
        if len(lengths) != 1 or None in lengths:
            raise InputError(f"its lists of values have the lengths {shown(lengths)}; give all one size")
        shape.append(lengths[0])
        values = values.flatten()
    return values.to_numpy(zero_copy_only=False).reshape(shape)


def _labels(table: Any, columns: list[int]) -> np.ndarray:
    values = [table[index].to_pylist() for index in columns]
    for cells in values:
        if None in cells:
            raise InputError(f"row {cells.index(None)}: its label is missing; mend or remove it")
    if len(columns) == 1:
        return label_vector(np.array(values[0]), None)
    return from_one_hot(np.transpose(values), [table.column_names[index] for index in columns])
