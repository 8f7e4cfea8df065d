"""The binary and Python batches of CIFAR-10 and CIFAR-100."""

import contextlib
import io
import math
import pickle
import pickletools
from collections.abc import Sequence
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
        fields = {
            _text(key): value for key, value in _PlainUnpickler(io.BytesIO(data), encoding="bytes").load().items()
        }
        pixels = fields["data"].array()
        keys = ["labels"] if "labels" in fields else [key for key in ("coarse_labels", "fine_labels") if key in fields]
        labels = np.stack([_vector(fields[key]) for key in keys], axis=1)
    except InputError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(f"it is no whole CIFAR batch ({type(error).__name__}); save other pickles as .npz") from None
    if pixels.dtype != np.uint8 or labels.ndim != 2 or pixels.shape != (len(labels), PIXELS):
        raise InputError(f"expected {PIXELS} bytes for each label, got {pixels.dtype} {pixels.shape} for {len(labels)}")
    return pixels, labels


def _vector(labels: Any) -> np.ndarray:
    if isinstance(labels, _Array):
        return labels.array()
    return np.array([label.array().item() if isinstance(label, _Array) else int(label) for label in labels])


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


def _text(value: Any) -> Any:
    return value.decode("latin1") if isinstance(value, bytes) else value


class _Dtype:
    def __init__(self, code: Any, *_: Any) -> None:
        self.code = _text(code)
        self.order = "|"

    def __setstate__(self, state: tuple) -> None:
        self.order = _text(state[1])


class _Array:
    """Stands in for NumPy's own reconstruction, so that a file's contents reach nothing but `frombuffer`."""

    def __init__(self, data: Any = b"", dtype: Any = None, shape: Any = (), order: Any = "C") -> None:
        self.data = data
        self.dtype = dtype
        self.shape = shape
        self.order = order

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
