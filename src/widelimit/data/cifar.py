"""The binary and Python batches of CIFAR-10 and CIFAR-100."""

import contextlib
import io
import math
import pickle
import pickletools
import re
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from widelimit.data.columns import named_columns
from widelimit.data.contents import Annotation, Contents, Request, check_extent, naming
from widelimit.errors import InputError

SHAPE = (3, 32, 32)
PIXELS = math.prod(SHAPE)
# The number of classes of each label that starts a record.
CIFAR_10 = (10,)
CIFAR_100 = (20, 100)
PICKLE_STARTS = (b"\x80", b"(d", b"}q")
NUMPY_NAMES = ("ndarray", "dtype", "_reconstruct", "_frombuffer", "scalar")
MAX_TUPLES = 50_000  # hashing a far deeper nest of them would overflow the stack


def fits_records(size: int) -> bool:
    return size > 0 and any(size % (len(classes) + PIXELS) == 0 for classes in (CIFAR_10, CIFAR_100))


def may_be_batch(path: Path) -> bool:
    """A name as plain as "train" needs more than itself."""
    with path.open("rb") as file:
        return "batch" in path.name.casefold() or path.suffix == ".bin" or file.read(2).startswith(PICKLE_STARTS)


def read_batches(paths: Sequence[Path], request: Request) -> Contents:
    check_extent([sum(path.stat().st_size for path in paths)], 2)
    batches = []
    for path in paths:
        with naming(path.name) if len(paths) > 1 else contextlib.nullcontext():
            data = path.read_bytes()
            batches.append(_pickled(data) if data.startswith(PICKLE_STARTS) else _binary(data))
    pixels, labels = map(np.concatenate, zip(*batches))
    column, origin, name = 0, "the batches", "CIFAR-10"
    if labels.shape[1] == 2:
        wanted = (request.label_column or "fine").casefold().removesuffix("s").removesuffix("_label")
        column = (named_columns(["coarse", "fine"], wanted) or [1])[0]
        origin, name = f"the batches' {wanted} classes", "CIFAR-100"
    annotation = Annotation(origin, lambda rows: labels[rows, column])
    return Contents(pixels.reshape(-1, *SHAPE), annotation, layout="first", notes=[name])


def _binary(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """The pixels, and one column of labels, or a coarse and a fine one."""
    problem = f"{len(data):,} bytes are no CIFAR records of 3,073 or 3,074; download it again, or save it as .npz"
    for classes in (CIFAR_10, CIFAR_100):
        if len(data) % (len(classes) + PIXELS) == 0:
            records = np.frombuffer(data, np.uint8).reshape(-1, len(classes) + PIXELS)
            labels, pixels = np.hsplit(records, [len(classes)])
            if not (wrong := np.flatnonzero((labels >= classes).any(1))).size:
                return pixels, labels
            problem = f"record {wrong[0]} has the label {labels[wrong[0]].tolist()}, so it is no CIFAR batch"
    raise InputError(problem)


def _pickled(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    try:
        _check_opcodes(data)
        batch = _PlainUnpickler(io.BytesIO(data), encoding="bytes").load()
        fields = {_text(key): value for key, value in batch.items()}
        pixels = _array(fields["data"])
        keys = ["labels"] if "labels" in fields else [key for key in ("coarse_labels", "fine_labels") if key in fields]
        labels = np.stack([_vector(fields[key]) for key in keys], axis=1)
    except InputError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(f"it is no whole CIFAR batch ({type(error).__name__}); save other pickles as .npz") from None
    if pixels.dtype != np.uint8 or labels.ndim != 2 or pixels.shape != (len(labels), PIXELS):
        raise InputError(f"expected {PIXELS} bytes for each label, got {pixels.dtype} {pixels.shape} for {len(labels)}")
    return pixels, labels


def _check_opcodes(data: bytes) -> None:
    """The unpickler allocates whatever lengths and memo indices it is told, so they are checked first."""
    tuples = 0
    for count, (opcode, argument, _) in enumerate(pickletools.genops(data)):
        if opcode.name.startswith("TUPLE"):
            tuples += 1
        index_is_too_far = opcode.name.endswith("PUT") and int(argument or 0) > count + 1
        frame_is_too_long = opcode.name == "FRAME" and int(argument or 0) > len(data)
        if index_is_too_far or frame_is_too_long or tuples > MAX_TUPLES:
            raise pickle.UnpicklingError


class _Call:
    """Stands in for each of NumPy's functions and classes, and only keeps what the pickle gives it."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments[:4]  # or many calls could each keep a copy of one long tuple

    def __setstate__(self, state: tuple) -> None:
        self.state = state


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):  # Python 3's bytes in the older protocols
            return lambda text, _: self.encoded(text)
        if module.partition(".")[0] == "numpy" and name in NUMPY_NAMES:
            return _Call
        raise InputError(f"this pickle asks for {module}.{name}; only arrays and plain containers are ever loaded")

    @cached_property
    def encoded(self) -> Callable[[str], bytes]:
        """Once for each text, however often the pickle asks."""
        return cache(lambda text: text.encode("latin1"))


def _text(value: Any) -> Any:
    return value.decode("latin1") if isinstance(value, bytes) else value


def _array(call: _Call) -> np.ndarray:
    """An array or a scalar, made by `frombuffer` alone: NumPy's own unpickling trusts the file's shapes and types."""
    match getattr(call, "state", call.arguments):
        case _, shape, dtype, is_fortran, data:
            order = "F" if is_fortran else "C"
        case dtype, data:
            shape, order = (), "C"
        case arguments:
            data, dtype, shape, order = arguments
    code = _text(dtype.state[1]) + _text(dtype.arguments[0])
    if not re.fullmatch("[<>|=][ui][1248]", code):
        raise pickle.UnpicklingError
    return np.frombuffer(data, code).reshape(shape, order=order)  # type: ignore[call-overload]


def _vector(labels: Any) -> np.ndarray:
    if isinstance(labels, _Call):
        return _array(labels)
    return np.array([_array(label).item() if isinstance(label, _Call) else int(label) for label in labels])
