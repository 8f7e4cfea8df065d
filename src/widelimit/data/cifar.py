"""CIFAR-10's binary and Python batches."""

import io
import math
import pickle
import pickletools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from widelimit.data.contents import Contents, check_extent
from widelimit.errors import InputError

SHAPE = (3, 32, 32)
PIXELS = math.prod(SHAPE)
MAX_TUPLES = 50_000  # hashing a far deeper nest of them would overflow the stack


def read_batches(paths: Sequence[Path]) -> Contents:
    check_extent([sum(path.stat().st_size for path in paths)], 2)
    batches = []
    for path in paths:
        try:
            batches.append((_binary if path.suffix.casefold() == ".bin" else _pickled)(path.read_bytes()))
        except InputError as error:
            raise InputError(f"{path.name}: {error}" if len(paths) > 1 else str(error)) from None
    pixels, labels = map(np.concatenate, zip(*batches))
    return Contents(pixels.reshape(-1, *SHAPE), labels, "first", ["CIFAR-10 batches"])


def _binary(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    if len(data) % (1 + PIXELS):
        raise InputError(f"{len(data):,} bytes are no whole number of CIFAR-10 records of 3,073; download it again")
    records = np.frombuffer(data, np.uint8).reshape(-1, 1 + PIXELS)
    if (wrong := np.flatnonzero(records[:, 0] > 9)).size:
        raise InputError(f"record {wrong[0]} has the label {records[wrong[0], 0]}, so it is damaged or not CIFAR-10")
    return records[:, 1:], records[:, 0]


def _pickled(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    try:
        _check_opcodes(data)
        fields = {
            _text(key): value for key, value in _PlainUnpickler(io.BytesIO(data), encoding="bytes").load().items()
        }
        pixels, labels = fields["data"].array(), fields["labels"]
        if isinstance(labels, _Array):
            labels = labels.array()
        else:
            labels = np.array([label.array().item() if isinstance(label, _Array) else int(label) for label in labels])
    except InputError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(f"not a CIFAR-10 Python batch, or a damaged one ({type(error).__name__})") from None
    if pixels.dtype != np.uint8 or labels.ndim != 1 or pixels.shape != (len(labels), PIXELS):
        raise InputError(
            f"expected {PIXELS} bytes for each label, got {pixels.dtype} {pixels.shape} for {labels.shape}"
        )
    return pixels, labels


def _check_opcodes(data: bytes) -> None:
    """The unpickler allocates whatever lengths and memo indices it is told, so they are checked first."""
    tuples = 0
    for count, (opcode, argument, _) in enumerate(pickletools.genops(data)):
        tuples += opcode.name.startswith("TUPLE")
        limit = count + 1 if opcode.name.endswith("PUT") else len(data) if opcode.name == "FRAME" else None
        if (limit is not None and int(argument or 0) > limit) or tuples > MAX_TUPLES:
            raise pickle.UnpicklingError


def _text(value: Any) -> Any:
    return value.decode("latin1") if isinstance(value, bytes) else value


class _Dtype:
    def __init__(self, code: Any, *_: Any) -> None:
        self.code, self.order = _text(code), "|"

    def __setstate__(self, state: tuple) -> None:
        self.order = _text(state[1])


class _Array:
    """Stands in for NumPy's own reconstruction, so that a file's contents reach nothing but `frombuffer`."""

    def __init__(self, data: Any = b"", dtype: Any = None, shape: Any = (), order: Any = "C") -> None:
        self.data, self.dtype, self.shape, self.order = data, dtype, shape, order

    def __setstate__(self, state: tuple) -> None:
        _, self.shape, self.dtype, fortran, self.data = state
        self.order = "F" if fortran else "C"

    def array(self) -> np.ndarray:
        if self.dtype.code not in ("u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8"):
            raise pickle.UnpicklingError
        return np.frombuffer(self.data, self.dtype.order + self.dtype.code).reshape(self.shape, order=self.order)


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_ins = {
            ("numpy", "ndarray"): None,
            ("numpy", "dtype"): _Dtype,
            ("numpy", "_reconstruct"): lambda *_: _Array(),
            ("numpy", "_frombuffer"): _Array,
            ("numpy", "scalar"): lambda dtype, data: _Array(data, dtype),
            ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
        }
        if (key := (module.partition(".")[0], name)) not in stand_ins:
            raise InputError(f"this pickle asks for {module}.{name}; only arrays and plain containers are ever loaded")
        return stand_ins[key]
