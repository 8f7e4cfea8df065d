"""ARFF files, through SciPy: the UCR archive's are signals, and others are tables."""

import csv
import io
import re
from dataclasses import replace
from typing import Any

import numpy as np

from widelimit.data.contents import Contents, Request
from widelimit.data.csv_text import Table
from widelimit.data.sheets import LABEL_NAMES
from widelimit.data.signals import signal_contents, text_labels
from widelimit.data.table import read_table
from widelimit.errors import InputError


def read_arff(text: list[str], notes: list[str], request: Request) -> Contents:
    from numpy.lib.recfunctions import structured_to_unstructured

    lines = {number: line.strip() for number, line in enumerate(text, 1) if line.strip()[:1] not in ("", "%")}
    records, kinds = _parsed([*lines.values()])
    numbers = list(lines)[-len(records) :]
    names = list(records.dtype.names or ())
    for number in numbers:  # SciPy drops what is left over, and so hides a decimal comma
        if not re.search("['\"]", lines[number]) and lines[number].rstrip(", ").count(",") >= len(names):
            raise InputError(f"line {number} has more values than the {len(names)} attributes; mend or remove it")
    if kinds[0] == "relational" and len(names) <= 2:  # whose rows are the channels
        signals = [structured_to_unstructured(channels, float) for channels in records[names[0]]]
    elif _are_samples(names[:-1]) and {*kinds[:-1]} == {"numeric"} and names[-1] == "target":
        signals = list(structured_to_unstructured(records[names[:-1]], float)[:, None])
    elif "relational" in kinds:
        raise InputError("a relational attribute is read only as signals, alone before the class; remove the others")
    else:
        rows = zip(*(_cells(records[name]) for name in names))
        headings = [_unescaped(name).strip("\"'") for name in names]
        has_usual_label = any(heading.casefold() in LABEL_NAMES for heading in headings)
        if not (has_usual_label or request.label_column or request.has_label_file or headings[-1] in request.headings):
            request = replace(request, label_column="last")  # as Weka takes it
        categories = [i for i, kind in enumerate(kinds) if kind == "nominal"]
        return read_table(Table(",", headings, [*zip(numbers, map(_line, rows))], notes, categories), request)
    labels = text_labels(f"attribute {names[-1]!r}", _cells(records[names[-1]]), numbers, len(names) - 1)
    return signal_contents(signals, labels if len(names) > 1 else None, notes)


def _parsed(lines: list[str]) -> tuple[np.ndarray, list[str]]:
    """The records, and the type of each attribute."""
    from scipy.io.arff import loadarff

    if lines[-1].casefold() == "@data":
        raise InputError("it has no rows after @data")
    if lines[-1].startswith("{"):
        raise InputError("it is sparse ARFF, which is not read; save it as dense ARFF or CSV")
    # SciPy takes only ASCII, and a space beside a comma for part of the value.
    tight = [line if re.search("['\"]", line) else re.sub(r"\s*,\s*", ",", line) for line in lines]
    first = next((i + 1 for i, line in enumerate(tight) if line.casefold() == "@data"), 0)
    quote = re.search("['\"]", "".join(tight[first:]))
    if first and quote and quote[0] not in tight[first]:  # it learns how values are quoted from the first row alone
        tight[first] = quote[0] + tight[first].replace(",", f"{quote[0]},", 1)
    in_ascii = "\n".join(tight).encode("ascii", "xmlcharrefreplace").decode()
    try:
        records, description = loadarff(io.StringIO(in_ascii + "\n"))
    except NotImplementedError:
        raise InputError(
            "its string attributes are not read; declare their values in braces, or save it as CSV"
        ) from None
    except IndexError:
        raise InputError("a row has fewer values than there are attributes; mend or remove it") from None
    return records, description.types()


def _are_samples(names: list[str]) -> bool:
    return all(re.fullmatch(r"att\d+", name) for name in names)


def _cells(values: np.ndarray) -> list[str]:
    if values.dtype.kind == "S":
        return [_unescaped(value.decode()) for value in values.tolist()]
    return ["" if value != value else str(value).removesuffix(".0") for value in values]


def _unescaped(text: str) -> str:
    return re.sub(r"&#(\d{3,6});", lambda found: chr(int(found[1])), text)


def _line(cells: Any) -> str:
    csv.writer(line := io.StringIO()).writerow(cells)
    return line.getvalue()
